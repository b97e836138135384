//! A partition's records in the metadata store. Every write holds only while this broker is the owner.

use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::Topic;
use geminga_ledger::{LedgerClass, LedgerError, LedgerHandle, LedgerId, LedgerSpec, OpenLedger};
use geminga_log::origins::new_origin;
use geminga_log::{CopyVersion, Frontier, LogId, Segment, ids, moved};
use geminga_metadata::{Condition, Outcome, Revision, Txn};
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Result, Timestamp, TopicId};
use geminga_runtime::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Description;
use crate::RegionServices;
use crate::positions::Positions;
use crate::records::{AWAKE, ChainEntry, EarlierLog, MEMBERS, Ownership, PartitionKey, Resume, Wake};
use crate::records::{linked_ledger, linked_position};
use crate::{Backlogs, LoadStamp};

/// How long a live owner gets to hand over before it is fenced.
const HANDOVER_WAIT: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub struct OwnedPartition {
    pub services: Arc<RegionServices>,
    pub key: PartitionKey,
    pub ownership: Ownership,
    pub stamp: LoadStamp,
    /// What this broker left when it last gave the partition up, if nobody has loaded it since.
    resume: Option<Resume>,
    /// The region's when the partition was acquired.
    era: u32,
    revision: Revision,
    positions: Arc<Mutex<Positions>>,
}

/// What a partition leaves behind when it is given up.
pub struct Leaving {
    /// When it must be loaded again at the latest.
    pub wake: Option<Timestamp>,
    pub backlogs: Option<Backlogs>,
    pub resume: Option<Resume>,
    pub unchecked: bool,
    pub bytes: u64,
    pub version: Option<CopyVersion>,
}

/// When a deleted ledger's bytes leave the storage nodes' files.
#[derive(Clone, Copy, Debug)]
pub enum Removal {
    /// When that is worth its cost.
    Lazy,
    Prompt,
}

impl Removal {
    /// How a ledger with a topic's messages goes. Compaction in place erases even with no largest lag: one may be set
    /// later, and by then nothing says where a deleted ledger's bytes are.
    pub fn of_data(topic: &Topic) -> Self {
        if topic.policies.compaction_in_place { Self::Prompt } else { Self::Lazy }
    }
}

impl OwnedPartition {
    /// Becomes the partition's owner, if this broker should be.
    pub async fn acquire(services: Arc<RegionServices>, key: PartitionKey) -> Result<(Self, Topic)> {
        let (cluster, metadata) = (&services.cluster, &services.metadata);
        let patience = Instant::now() + HANDOVER_WAIT;
        let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(100));
        loop {
            let topic = services.catalog.topic_by_id_fresh(key.topic).await?.ok_or_else(deleted)?;
            let members = cluster.members.refresh().await?;
            if !cluster.is_mine(&topic, key.index) {
                return Err(moved());
            }
            let stored = metadata.get::<Ownership>(&key.owner_key()).await?;
            let revision = stored.as_ref().map(|stored| stored.revision);
            let mut txn =
                metadata.txn().when(services.catalog.alive(key.topic)).when_at(&key.owner_key(), revision);
            let before = stored.map(|stored| stored.value);
            if let Some(owner) = before.as_ref().and_then(|before| before.owner.as_ref()) {
                match members.get(&owner.address).map(|member| member.value.boot_id) {
                    _ if *owner == cluster.me => {}
                    None => txn = txn.when_absent(&format!("{MEMBERS}{}", owner.address)),
                    Some(boot_id) if boot_id == owner.boot_id && Instant::now() < patience => {
                        backoff.wait().await;
                        continue;
                    }
                    Some(_) => {}
                }
            }
            if let Some(time) = before.as_ref().and_then(|before| before.wake) {
                txn = txn.delete(&key.wake_key(time));
            }
            // Its own record stands in while it loads. Another broker would go on reporting its own.
            if !services.idle_backlogs.was_left_by(key, &cluster.me.address) {
                txn = txn.delete(&key.backlog_key());
            }
            let present = services.lineage.present().await?;
            txn = present.note_load(txn);
            // The offsets of a topic that stores nothing mean nothing at the next load, and those of a region that has
            // lost something may have been given out before.
            let continued = before.as_ref().filter(|before| {
                topic.name.is_persistent()
                    && before.incarnation.unwrap_or(present.first_incarnation) == present.incarnation
            });
            let resume = continued
                .and_then(|before| before.resume.clone())
                .filter(|it| it.boot_id == cluster.me.boot_id);
            let is_intact = |before: &Ownership| {
                !before.unchecked && before.owner.as_ref().is_none_or(|owner| *owner == cluster.me)
            };
            let new_log = || LogId::new(services.catalog.region(), &services.env.rng);
            let ownership = Ownership {
                owner: Some(cluster.me.clone()),
                loads: before.as_ref().map_or(0, |before| before.loads + 1),
                log: continued.map_or_else(new_log, |before| before.log.clone()),
                wake: Some(AWAKE),
                incarnation: Some(present.incarnation),
                first_log: before
                    .as_ref()
                    .filter(|_| topic.name.is_persistent())
                    .map(|it| it.first_log().clone()),
                resume: None,
                unchecked: !continued.is_some_and(is_intact),
                log_era: continued.map_or(present.era, |before| before.log_era),
                earlier_log: match continued {
                    Some(before) => before.earlier_log,
                    None => before
                        .as_ref()
                        .filter(|before| topic.name.is_persistent() && before.log_era >= present.restored_in)
                        .map(|before| EarlierLog { era: before.log_era, end: None }),
                },
                bytes: None,
                version: None,
                losses: services.lineage.losses(),
            };
            let wake = Wake { broker: Some(cluster.me.address.clone()) };
            let txn = txn.put(&key.owner_key(), &ownership).put(&key.wake_key(AWAKE), &wake);
            if let Outcome::Committed(revision) = txn.commit().await? {
                let stamp = LoadStamp { incarnation: present.incarnation, start: present.start, revision };
                let era = present.era;
                let store = Self {
                    services,
                    key,
                    ownership,
                    stamp,
                    resume,
                    era,
                    revision,
                    positions: Arc::default(),
                };
                return Ok((store, topic));
            }
            services.lineage.refresh().await?;
            backoff.wait().await;
        }
    }

    /// Gives the partition's offsets a new name and its messages a new origin, since it has lost some of both and
    /// may give them out again. Remote regions then send what it lacks.
    pub async fn begin_new_log(&mut self) -> Result<()> {
        let log = LogId::new(self.services.catalog.region(), &self.services.env.rng);
        // A log that began with this load has had no reader, so the one before it is still the one to remember.
        let unread = self.ownership.earlier_log.filter(|earlier| earlier.end.is_none());
        let ownership = Ownership {
            log,
            first_log: Some(self.ownership.first_log().clone()),
            unchecked: true,
            log_era: self.services.lineage.era_after(self.era).await?,
            earlier_log: unread.or(Some(EarlierLog { era: self.ownership.log_era, end: None })),
            ..self.ownership.clone()
        };
        self.resume = None;
        self.rewrite(ownership).await
    }

    /// Takes in where the log ends as it is loaded. If the log is new, that is where it parts from the one before it.
    pub async fn note_end(&mut self, end: Offset) -> Result<()> {
        let Some(EarlierLog { era, end: None }) = self.ownership.earlier_log else { return Ok(()) };
        let earlier_log = Some(EarlierLog { era, end: Some(end) });
        self.rewrite(Ownership { earlier_log, ..self.ownership.clone() }).await
    }

    async fn rewrite(&mut self, ownership: Ownership) -> Result<()> {
        let wake = Wake { broker: Some(self.services.cluster.me.address.clone()) };
        let txn = self.txn().put(&self.key.owner_key(), &ownership).put(&self.key.wake_key(AWAKE), &wake);
        self.revision = txn.commit().await?.committed().ok_or_else(moved)?;
        self.ownership = ownership;
        Ok(())
    }

    /// The origin to write under, given how far the log has got with each.
    pub fn origin(&self, origins: &Frontier) -> Origin {
        match &self.resume {
            Some(resume) if ids::at(origins, &resume.origin) == resume.next_sequence => resume.origin.clone(),
            _ => new_origin(self.services.catalog.region(), origins, &self.services.env.rng),
        }
    }

    /// Whether the region has taken a new incarnation since the load.
    pub fn is_outdated(&self) -> bool {
        self.services.lineage.known().is_some_and(|incarnation| incarnation != self.stamp.incarnation)
    }

    fn guard(&self) -> Condition {
        self.services.metadata.condition(&self.key.owner_key(), self.revision)
    }

    fn txn(&self) -> Txn {
        self.services.metadata.txn().when(self.guard())
    }

    pub async fn is_owner(&self) -> Result<bool> {
        let stored = self.services.metadata.get::<Ownership>(&self.key.owner_key()).await?;
        Ok(stored.is_some_and(|stored| stored.revision == self.revision))
    }

    /// The partition's ledgers, oldest first.
    pub async fn links(&self) -> Result<Vec<(LedgerId, ChainEntry)>> {
        let stored = self.services.metadata.list_all::<ChainEntry>(&self.key.chain_prefix()).await?;
        let mut links = Vec::new();
        for (key, link) in stored {
            let Some(ledger) = linked_ledger(&key) else { continue };
            self.positions.lock().insert(ledger, linked_position(&key));
            links.push((ledger, link.value));
        }
        Ok(links)
    }

    fn link_key(&self, ledger: LedgerId) -> String {
        self.key.link_key(self.positions.lock().of(ledger), ledger)
    }

    pub async fn create(&self, topic: &Topic, link: ChainEntry) -> Result<OpenLedger, LedgerError> {
        let (class, role) = match link {
            ChainEntry::Data(_) => (LedgerClass::Data, "data"),
            ChainEntry::State => (LedgerClass::State, "state"),
            ChainEntry::Rewriting(_) | ChainEntry::Compacted(_) => (LedgerClass::Data, "compacted"),
        };
        let (replicas, ack_quorum) = (topic.policies.replicas, topic.policies.ack_quorum);
        let spec = LedgerSpec {
            replicas,
            ack_quorum,
            class,
            label: format!("{}/{} {role}", topic.name, self.key.index),
        };
        let store = self.services.metadata.gate().and_then(|gate| gate.remembered());
        let position = self.positions.lock().next(store.map_or(0, |store| store.lineage.recoveries));
        let put_link = |id, txn: Txn| txn.put(&self.key.link_key(position, id), &link);
        let open = self.services.ledgers.create(spec, self.guard(), put_link).await?;
        self.positions.lock().insert(open.id(), position);
        let description =
            Description::new(topic, self.key.index, position, link, self.services.env.clock.now());
        Ok(open.described(description.encode()))
    }

    /// Fences a ledger's old writer, and returns how many entries it has.
    pub async fn recover(&self, ledger: LedgerId) -> Result<u64> {
        Ok(self.services.ledgers.recover(ledger, self.guard()).await?)
    }

    /// Closes a ledger, if its `writer` is given, and records its summary. It waits while the store is away.
    pub async fn seal(&self, ledger: LedgerId, writer: Option<LedgerHandle>, link: ChainEntry) -> Result<()> {
        if let Some(writer) = writer {
            writer.close().await?;
        }
        let txn = self.txn().put(&self.link_key(ledger), &link);
        txn.commit_retrying().await?.committed().map(drop).ok_or_else(moved)
    }

    /// Commits `txn` with what makes a sealed ledger the only one of the same partition of another topic. False if
    /// another write got in first.
    pub async fn give_away(&self, segment: Segment, topic: TopicId, txn: Txn) -> Result<bool> {
        let (ledger, to) = (segment.ledger, PartitionKey { topic, ..self.key });
        let link = to.link_key(self.positions.lock().of(ledger), ledger);
        let own = self.txn().delete(&self.link_key(ledger)).put(&link, &ChainEntry::Data(Some(segment)));
        // With this the other topic counts as having been loaded, so it is woken and replicated once it is restored.
        let log = LogId::new(self.services.catalog.region(), &self.services.env.rng);
        let (first_log, earlier_log, wake) = (None, None, None);
        let idle = Ownership { owner: None, log, first_log, earlier_log, wake, ..self.ownership.clone() };
        let own = own.put(&to.owner_key(), &idle);
        if own.and(txn).commit().await? == Outcome::Conflict {
            return if self.is_owner().await? { Ok(false) } else { Err(moved()) };
        }
        self.positions.lock().remove(ledger);
        Ok(true)
    }

    /// Deletes ledgers in order. It waits while the store is away.
    pub async fn delete(&self, ledgers: Vec<LedgerId>, removal: Removal) -> Result<()> {
        let mut backoff = Backoff::default();
        for ledger in ledgers {
            loop {
                let unlink = self.services.metadata.txn().delete(&self.link_key(ledger));
                let deleted = match removal {
                    Removal::Lazy => self.services.ledgers.delete(ledger, Some(self.guard()), unlink).await,
                    Removal::Prompt => self.services.ledgers.erase(ledger, Some(self.guard()), unlink).await,
                };
                match deleted {
                    Err(LedgerError::Unavailable(_)) => backoff.wait().await,
                    result => break result?,
                }
            }
            self.positions.lock().remove(ledger);
        }
        Ok(())
    }

    /// Gives the partition up.
    pub async fn release(&self, leaving: Leaving) -> Result<()> {
        let Leaving { wake, backlogs, resume, unchecked, bytes, version } = leaving;
        let leaving = || match &backlogs {
            Some(backlogs) => self.txn().put(&self.key.backlog_key(), backlogs),
            None => self.txn().delete(&self.key.backlog_key()),
        };
        // The watch will say the same, but only after the partition has stopped answering for itself.
        let left = || self.services.idle_backlogs.set_idle(self.key, backlogs.clone());
        let (awake, owner_key) = (self.key.wake_key(AWAKE), self.key.owner_key());
        let released = |wake| Ownership {
            owner: None,
            wake,
            resume: resume.clone(),
            unchecked,
            bytes: Some(bytes),
            version,
            ..self.ownership.clone()
        };
        if wake != Some(AWAKE) {
            // The janitor writes this key to ask for another look, and then the partition stays awake.
            let txn =
                leaving().when_at(&awake, self.revision).delete(&awake).put(&owner_key, &released(wake));
            let txn =
                wake.into_iter().fold(txn, |txn, time| txn.put(&self.key.wake_key(time), &Wake::default()));
            if txn.commit().await?.committed().is_some() {
                left();
                return Ok(());
            }
        }
        let txn = leaving().put(&owner_key, &released(Some(AWAKE))).put(&awake, &Wake::default());
        txn.commit().await?.committed().map(|_| left()).ok_or_else(moved)
    }
}

fn deleted() -> Error {
    Error::new(ErrorCode::NOT_FOUND, "the topic has been deleted")
}
