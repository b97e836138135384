//! The partition actor: the one writer of a partition's ledgers, and the parent of its subscriptions.
//!
//! It never repairs its own memory. When a ledger fails under it, it fails too, and is loaded again from
//! what was committed.

mod access;
mod claims;
mod compaction;
mod deletion;
mod followers;
mod groups;
#[cfg(test)]
mod idempotence_tests;
mod journal;
mod ledgers;
mod load;
mod message;
mod origins;
mod publishing;
mod refresh;
mod retention;
mod salvage;
mod sequencer;
mod store;
mod subscriptions;
#[cfg(test)]
mod tests;
mod ttl;
mod upkeep;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use geminga_catalog::Topic;
use geminga_ledger::{LedgerError, LedgerEvent, LedgerId, OpenLedger};
use geminga_protocol::admin::ProducerInfo;
use geminga_protocol::messaging::{OpenProducer, ProducerOpened};
use geminga_protocol::policy::BacklogAction;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::{Actor, Failure, Reply};

use self::access::Access;
pub(crate) use self::access::ProducerId;
use self::claims::Claims;
pub(crate) use self::claims::{ClaimsMsg, Feed};
use self::compaction::Compaction;
pub(crate) use self::deletion::Deletion;
pub(crate) use self::groups::{CommitsMsg, Committed};
use self::journal::Journal;
use self::ledgers::{Appending, LedgerActors, Successor};
use self::load::Loaded;
pub(crate) use self::message::{Outline, PartitionMsg, Role};
pub(crate) use self::publishing::Publication;
use self::refresh::Refresh;
use self::store::Store;
pub(crate) use self::subscriptions::Attachable;
use self::subscriptions::Subscriptions;
use self::ttl::Ttl;
use self::writer::Writer;
use crate::PartitionHandle;
use crate::alarm::Alarm;
use crate::api::health::partitions::PartitionProblems;
use crate::api::{Contacts, Served, Shared};
use crate::cluster::records::{Link, PartitionKey};
use crate::log::{Log, ReadAhead};
use crate::state::{Change, State};
use crate::subscription::SubscriptionMsg;

type Cx = geminga_runtime::Cx<PartitionActor>;
type Asker = (Box<Topic>, Reply<Result<PartitionHandle>>);

pub(crate) struct PartitionActor(Phase);

enum Phase {
    Loading { shared: Arc<Shared>, ledgers: LedgerActors, askers: Vec<Asker>, problems: PartitionProblems },
    Loaded(Box<Partition>),
}

impl PartitionActor {
    pub fn start(shared: Arc<Shared>, key: PartitionKey, problems: PartitionProblems, cx: &mut Cx) -> Self {
        let (loader, address) = (shared.clone(), cx.address().clone());
        let loading = async move {
            loader.timekeeper.checked().await;
            load::load(loader, key, address).await
        };
        cx.run(loading.map(|loaded| PartitionMsg::Loaded(loaded.map(Box::new))));
        Self(Phase::Loading {
            ledgers: LedgerActors::new(shared.ledgers.clone()),
            shared,
            askers: Vec::new(),
            problems,
        })
    }
}

impl Actor for PartitionActor {
    type Msg = PartitionMsg;
    const KIND: &'static str = "partition";

    fn handle(&mut self, message: PartitionMsg, cx: &mut Cx) -> Result<(), Failure> {
        let (shared, ledgers, askers, problems) = match &mut self.0 {
            Phase::Loaded(partition) => return partition.handle(message, cx),
            Phase::Loading { shared, ledgers, askers, problems } => (shared, ledgers, askers, problems),
        };
        match message {
            PartitionMsg::Ready(topic, reply) => {
                askers.retain(|(_, reply)| !reply.is_closed());
                askers.push((topic, reply));
            }
            PartitionMsg::Ledger(id, entries, reply) => drop(reply.send(ledgers.borrow(id, entries, cx))),
            PartitionMsg::LedgerEnded(id, exit) => ledgers.ended(id, exit)?,
            PartitionMsg::MembersChanged if shared.cluster.is_draining() => cx.address().stop(),
            PartitionMsg::Loaded(Ok(loaded)) => {
                let ledgers = std::mem::replace(ledgers, LedgerActors::new(shared.ledgers.clone()));
                let partition =
                    Partition::new(*loaded, ledgers, std::mem::take(askers), problems.clone(), cx);
                self.0 = Phase::Loaded(Box::new(partition));
            }
            PartitionMsg::Loaded(Err(mut error)) => {
                // A producer or consumer that is following its partition waits for the store, as it does in an outage.
                if error.code() == ErrorCode::METADATA_REFUSED {
                    error = Error::unavailable(error.to_string());
                }
                askers.drain(..).for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
                if !matches!(error.code(), ErrorCode::NOT_OWNER | ErrorCode::NOT_FOUND) {
                    problems.failed_to_load(&error);
                    return Err(format!("it cannot be loaded: {error}").into());
                }
                cx.address().stop();
            }
            // No handle exists yet, so the rest are hints, and loading ends with a refresh.
            _ => {}
        }
        Ok(())
    }

    fn settle(&mut self, cx: &mut Cx) {
        if let Phase::Loaded(partition) = &mut self.0 {
            partition.advance_writes(cx);
        }
    }
}

/// A loaded partition. The files beside this one each add the methods of one job.
struct Partition {
    shared: Arc<Shared>,
    handle: PartitionHandle,
    store: Store,
    topic: Arc<Topic>,
    /// The topic as the latest state ledger describes it, unless making that has failed.
    described: Option<Arc<Topic>>,
    persistent: bool,
    log: Arc<Log>,
    /// As it will be once the journal has written what it holds.
    state: State,
    ledgers: LedgerActors,
    writer: Writer,
    journal: Journal,
    access: Access,
    /// The producers that wait for an answer to attaching.
    opening: BTreeMap<ProducerId, Reply<Result<ProducerOpened>>>,
    subscriptions: Subscriptions,
    claims: Claims,
    /// Why producers are refused until a follower catches up.
    held_up: Option<Error>,
    refresh: Refresh,
    compaction: Compaction,
    delay_alarm: Alarm,
    /// Those who wait for it to be `ready`.
    askers: Vec<Asker>,
    /// Whether its subscriptions are in place, so that handles may be given out.
    ready: bool,
    closing: bool,
    ttl: Ttl,
    trimming: bool,
    /// Whether retention waits to hear of a follower's subscriptions.
    awaits_subscriptions: bool,
    upkeeps: u64,
    problems: PartitionProblems,
}

impl Partition {
    fn new(
        loaded: Loaded,
        ledgers: LedgerActors,
        askers: Vec<Asker>,
        problems: PartitionProblems,
        cx: &mut Cx,
    ) -> Self {
        let Loaded { store, topic, earlier_namesakes, state, index, superseded, garbage, forgotten } = loaded;
        let (shared, topic, address) = (store.shared.clone(), Arc::new(topic), cx.address().clone());
        let unsealed: Vec<_> = index.segments.iter().filter(|segment| !segment.sealed).cloned().collect();
        let writer = Writer::new(&index.marks, shared.catalog.region());
        let lender = address.clone();
        let borrow = Box::new(move |id, entries| {
            lender.ask(move |reply| PartitionMsg::Ledger(id, entries, reply)).boxed()
        });
        let origin = store.origin(&index.marks.origins);
        let ahead = ReadAhead::new(shared.budget.read_ahead.clone());
        let log = Arc::new(Log::new(index, origin, shared.cache.tail(), ahead, borrow));
        let served = Served {
            shared: shared.clone(),
            index: store.key.index,
            address,
            log: log.clone(),
            log_id: store.ownership.log.clone(),
            earlier_namesakes,
            partition_count: geminga_runtime::watch::Sender::new(topic.partitions),
            contacts: Contacts::new(store.stamp, store.ownership.unchecked),
            topic: topic.clone().into(),
            followers: Default::default(),
            last_used: Default::default(),
            waiting: Default::default(),
            counters: shared.traffic.counters(&topic.name),
            stored_at: Default::default(),
            publish_rate: Default::default(),
        };
        let mut partition = Self {
            handle: PartitionHandle(Arc::new(served)),
            persistent: topic.name.is_persistent(),
            journal: Journal::new(superseded),
            access: Access::new(state.epoch, shared.env.clock.steady()),
            opening: BTreeMap::new(),
            subscriptions: Subscriptions::default(),
            claims: Claims::default(),
            held_up: None,
            refresh: Refresh::default(),
            compaction: Compaction::default(),
            delay_alarm: Alarm::default(),
            ready: false,
            closing: false,
            ttl: Ttl::default(),
            trimming: false,
            awaits_subscriptions: false,
            described: None,
            upkeeps: 0,
            shared,
            store,
            topic,
            log,
            state,
            ledgers,
            writer,
            askers,
            problems,
        };
        unsealed.into_iter().for_each(|segment| partition.seal(segment, None, cx));
        partition.delete_ledgers(garbage, cx);
        let ids: Vec<_> = partition.state.subscriptions.keys().copied().collect();
        ids.into_iter().for_each(|id| partition.start_subscription(id, cx));
        // Both ledgers open now, so that an outage of the metadata store finds them open.
        if partition.persistent {
            partition.create(Role::Data, cx);
            partition.create(Role::State, cx);
        }
        // These must be in the first snapshot, after which nothing shows that the state was lost.
        if let Some(forgotten) = forgotten {
            partition.refreshed(Ok(forgotten), cx).expect("only a reading that failed is refused");
        }
        // A subscription that starts at the end must have that in writing before the end moves.
        partition.after_refresh(cx, |partition, _, cx| {
            partition.record([], partition.tell_self(|_| PartitionMsg::Serve), cx);
        });
        partition
    }

    fn handle(&mut self, message: PartitionMsg, cx: &mut Cx) -> Result<(), Failure> {
        match message {
            PartitionMsg::LedgerEvent(id, LedgerEvent::Committed(entries)) => {
                if self.writer.ledger.as_ref().is_some_and(|ledger| ledger.id == id) {
                    self.data_committed(entries, cx);
                } else if self.journal.ledger.as_ref().is_some_and(|ledger| ledger.id == id) {
                    self.state_committed(entries, cx);
                }
            }
            PartitionMsg::LedgerEvent(id, LedgerEvent::Failed(error)) => {
                // A state ledger that has been replaced is of no more concern.
                if self.ledgers.is_writing(id) {
                    return Err(format!("ledger {} cannot be written: {error}", id.0).into());
                }
            }
            PartitionMsg::LedgerEnded(id, exit) => self.ledgers.ended(id, exit)?,
            PartitionMsg::Ledger(id, entries, reply) => {
                drop(reply.send(self.ledgers.borrow(id, entries, cx)))
            }
            PartitionMsg::Created(role, quorum, result) => self.created(role, quorum, result, cx)?,
            PartitionMsg::Sealed(id, result) => result.map(|()| self.sealed(id))?,
            PartitionMsg::Deleted(result) => result?,
            PartitionMsg::Release(wake) => self.release(wake, cx),
            PartitionMsg::Closed => cx.address().stop(),
            PartitionMsg::Standings(reply) => drop(reply.send(self.standings())),
            PartitionMsg::Publish(batches) if self.closing => {
                batches.into_iter().for_each(|batch| drop(batch.reply.send(Err(crate::moved()))))
            }
            // Dropping a reply tells its asker to look the partition up again.
            _ if self.closing => {}

            PartitionMsg::Publish(batches) => batches.into_iter().for_each(|batch| self.publish(batch, cx)),
            PartitionMsg::Replicate(entries, credit, reply) => self.replicate(entries, credit, reply, cx),
            PartitionMsg::Persist(id, changes, durable) => {
                self.note_acks(id, &changes);
                self.record(changes.into_iter().map(|change| Change::Cursor(id, change)), durable, cx);
                self.advance_claims(cx);
            }
            PartitionMsg::FollowersChanged => self.adopt_followers(cx),
            PartitionMsg::Claims(message) => self.handle_claims(message, cx),
            PartitionMsg::Commits(message) => self.handle_commits(message, cx),
            PartitionMsg::Ready(topic, reply) => self.answer_when_ready(topic, reply, cx),
            PartitionMsg::Serve => self.serve(cx),
            PartitionMsg::OpenProducer(id, request, reply) => self.open_producer(id, *request, reply, cx),
            PartitionMsg::RetireProducer(id) => self.retire_producer(id, cx),
            PartitionMsg::CloseProducer(id) => self.close_producer(id, cx),
            PartitionMsg::Subscription(name, registered, reply) => {
                self.find_subscription(name, registered, reply, cx)
            }
            PartitionMsg::SubscriptionEnded(id, exit) => self.subscription_ended(id, &exit, cx),
            PartitionMsg::Describe(reply) => self.after_refresh(cx, |partition, refreshed, cx| {
                let outline = refreshed.map(|()| partition.outline());
                partition.record([], Some(Box::new(|_| drop(reply.send(outline)))), cx);
            }),
            PartitionMsg::Probe(reply) => self.probe(Some(Box::new(|owned| drop(reply.send(owned)))), cx),
            PartitionMsg::HasRoom(reply) => drop(reply.send(Ok(self.has_room()))),
            PartitionMsg::Compact(reply) => self.compact(reply, cx),
            PartitionMsg::Delete(deletion, reply) => self.delete(deletion, reply, cx),
            PartitionMsg::Unload => self.unload(cx),
            PartitionMsg::WriteCompacted(open, progress, reply) => {
                drop(reply.send(self.write_compacted(open, progress, cx)))
            }
            PartitionMsg::Compacted(result) => self.compacted(result, cx),
            PartitionMsg::MembersChanged => self.hand_over_if_due(cx),
            PartitionMsg::Refresh => self.refresh(cx),
            PartitionMsg::Refreshed(reading) => self.refreshed(reading, cx)?,
            PartitionMsg::Upkeep => self.upkeep(cx),
            PartitionMsg::DelaysDue => {
                self.delay_alarm.rang();
                self.open_delays(cx);
            }
            PartitionMsg::Expired(expiry) => {
                if let Some((end, spared)) = self.ttl.end_search(*expiry) {
                    self.subscriptions.tell_all(|| SubscriptionMsg::Expire(end, spared.clone()));
                }
            }
            PartitionMsg::Trim(start) => self.delete_below(start.unwrap_or(0), cx),
            PartitionMsg::Trimmed(result) => result.map(|()| self.trimming = false)?,
            PartitionMsg::Loaded(_) => {}
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        let policies = &self.topic.policies;
        let quota = policies.backlog_bytes.get().filter(|_| policies.backlog_action == BacklogAction::Refuse);
        self.held_up.is_none()
            && quota.is_none_or(|quota| self.over_quota(&self.log.index.read(), quota).is_none())
    }

    fn serve(&mut self, cx: &mut Cx) {
        self.ready = true;
        self.problems.loaded();
        self.shared.serving.lock().insert(self.store.key, self.handle.clone());
        self.shared.backlogs.loaded.lock().insert(self.store.key, self.handle.clone());
        // From here on it is told of changes, and one may have come since its refresh.
        self.adopt_followers(cx);
        for (topic, reply) in std::mem::take(&mut self.askers) {
            self.answer_when_ready(topic, reply, cx);
        }
        self.upkeep(cx);
    }

    fn answer_when_ready(&mut self, topic: Box<Topic>, reply: Reply<Result<PartitionHandle>>, cx: &mut Cx) {
        if !self.ready {
            self.askers.push((topic, reply));
        } else if *self.topic == *topic {
            drop(reply.send(Ok(self.handle.clone())));
        } else {
            self.after_refresh(cx, |partition, _, _| drop(reply.send(Ok(partition.handle.clone()))));
        }
    }

    /// Stops new requests from finding this life of the partition.
    fn withdraw(&self) {
        let mut serving = self.shared.serving.lock();
        if serving.get(&self.store.key) == Some(&self.handle) {
            serving.remove(&self.store.key);
        }
    }

    fn outline(&self) -> Outline {
        let index = self.log.index.read();
        let describe = |(request, waiting): (&OpenProducer, bool)| ProducerInfo {
            name: request.name.clone(),
            access: request.access,
            waiting,
            last_sequence: index.marks.producers.get(&request.name).and_then(|mark| mark.sequence),
        };
        Outline {
            data_ledger: self.writer.ledger.as_ref().map(|ledger| ledger.id),
            state_ledger: self.journal.ledger.as_ref().map(|ledger| ledger.id),
            compacting: self.compaction.is_running(),
            producers: self.access.list().map(describe).collect(),
            subscriptions: self.subscriptions.addresses().cloned().collect(),
            groups: self.describe_groups(),
        }
    }

    fn successor(&mut self, role: Role) -> &mut Successor {
        match role {
            Role::Data => &mut self.writer.successor,
            Role::State => &mut self.journal.successor,
        }
    }

    /// Starts making the next ledger of a role.
    fn create(&mut self, role: Role, cx: &mut Cx) {
        *self.successor(role) = Successor::Creating;
        let (store, topic) = (self.store.clone(), self.topic.clone());
        if role == Role::State {
            self.described = Some(topic.clone());
        }
        let link = if role == Role::Data { Link::Data(None) } else { Link::State };
        let quorum = (topic.policies.replicas, topic.policies.ack_quorum);
        cx.run(async move { PartitionMsg::Created(role, quorum, store.create(&topic, link).await) });
    }

    fn created(
        &mut self,
        role: Role,
        quorum: (u8, u8),
        result: Result<OpenLedger, LedgerError>,
        cx: &mut Cx,
    ) -> Result<(), Failure> {
        match result {
            Ok(open) => {
                if role == Role::Data {
                    self.problems.opened_data_ledger();
                }
                *self.successor(role) = Successor::Ready(Box::new(open), quorum);
            }
            Err(LedgerError::Fenced) => return Err("another broker has claimed it".into()),
            Err(error) => {
                *self.successor(role) = Successor::Refused;
                if role == Role::State {
                    self.described = None;
                }
                let error = Error::from(error);
                match role {
                    Role::Data if self.writer.ledger.is_none() => {
                        self.problems.failed_to_open_ledger(&error);
                        self.refuse_waiting(None, &error, cx);
                    }
                    Role::State if self.journal.ledger.is_none() => self.refuse_waiters(&error),
                    _ => {}
                }
            }
        }
        self.advance_writes(cx);
        self.advance_journal(cx);
        Ok(())
    }

    fn start_appending(&mut self, open: OpenLedger, quorum: (u8, u8), cx: &mut Cx) -> Appending {
        let (id, address) = (open.id(), cx.address().clone());
        let placement = open.placement();
        let handle =
            self.ledgers.writer(open, move |event| address.send(PartitionMsg::LedgerEvent(id, event)), cx);
        Appending { id, handle, entries: 0, bytes: 0, quorum, placement }
    }

    fn delete_ledgers(&mut self, ledgers: Vec<LedgerId>, cx: &mut Cx) {
        if !ledgers.is_empty() {
            ledgers.iter().for_each(|ledger| self.ledgers.stop(*ledger));
            let store = self.store.clone();
            cx.run(async move { PartitionMsg::Deleted(store.delete(ledgers).await) });
        }
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.withdraw();
        self.log.ahead.clear();
        let (key, mut loaded) = (self.store.key, self.shared.backlogs.loaded.lock());
        loaded.extract_if(key..=key, |_, handle| *handle == self.handle).for_each(drop);
    }
}
