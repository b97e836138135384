//! The storage nodes of a region: finding them in metadata, calling them, and asking how they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, ready};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_metadata::Metadata;
use geminga_protocol::RangeSet;
use geminga_runtime::{Backoff, Env};
use geminga_storage::{
    Answer, LedgerId, NodeId, NodeLiveness, NodeRecord, RemoteNode, StorageError, StorageNode,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::roster::{Listing, Roster, Seen, Standing};
use crate::{Connector, LedgerConfig, LedgerError};

/// What the keys of nodes, of their liveness and of their markers all start with.
const STORAGE: &str = "storage/";
/// A marker for each node that is being decommissioned, or has been.
pub(crate) const LEAVING: &str = "storage/leaving/";
/// A marker for each node that an operator has given up.
pub(crate) const GIVEN_UP: &str = "storage/given-up/";
pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
/// The longest that any call on a node is waited for, other than a writer's.
pub(crate) const CALL_TIME_MAX: Duration = Duration::from_secs(5);
const RELIST_EVERY: Duration = Duration::from_secs(10);
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// How long a survey waits for a status. A slower node keeps the standing that it had.
const SURVEY_TIME_MAX: Duration = Duration::from_millis(300);

type Client = Arc<dyn StorageNode>;
pub(crate) type Standings = BTreeMap<NodeId, Standing>;

pub(crate) struct Directory {
    metadata: Metadata,
    env: Env,
    local: Option<Client>,
    connector: Option<Connector>,
    roster: Mutex<Roster>,
    clients: RwLock<BTreeMap<NodeId, (NodeRecord, Client)>>,
    /// How many times they have changed, and what they are.
    standings: Mutex<(u64, Standings)>,
    /// Not a `watch`, which wakes its receivers in a random order that no seed replays.
    standings_changed: Notify,
    /// Listings take turns, so that an older one cannot overwrite a newer.
    listing: Turns,
    surveying: Turns,
}

/// Lets callers that arrive together share one run of some work, which starts after they all arrived.
#[derive(Default)]
struct Turns {
    started: Mutex<u64>,
    last: tokio::sync::Mutex<Option<(u64, Result<(), LedgerError>)>>,
}

impl Turns {
    async fn share(&self, work: impl Future<Output = Result<(), LedgerError>>) -> Result<(), LedgerError> {
        let arrived = *self.started.lock();
        let mut last = self.last.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(turn, _)| *turn > arrived) {
            return result.clone();
        }
        let turn = {
            let mut started = self.started.lock();
            *started += 1;
            *started
        };
        last.insert((turn, work.await)).1.clone()
    }
}

impl Directory {
    pub fn new(metadata: Metadata, env: Env, config: &LedgerConfig) -> Self {
        let mut roster = Roster::new(config.repair_delay);
        roster.nodes_min = config.nodes_min;
        Self {
            metadata,
            env,
            local: config.local.clone(),
            connector: config.connector.clone(),
            roster: Mutex::new(roster),
            clients: RwLock::default(),
            standings: Mutex::default(),
            standings_changed: Notify::new(),
            listing: Turns::default(),
            surveying: Turns::default(),
        }
    }

    /// Queues a call on a node, with no time-out.
    pub fn send<T: Send + 'static>(
        &self,
        id: NodeId,
        call: impl FnOnce(&dyn StorageNode) -> Answer<T>,
    ) -> Answer<T> {
        let client = self.clients.read().get(&id).map(|(_, client)| client.clone());
        match client {
            Some(client) => call(&*client),
            None => ready(Err(StorageError::Unreachable(format!("node {id} has no known address")))).boxed(),
        }
    }

    /// Calls a node, for up to [`CALL_TIME_MAX`].
    pub fn call<T: Send + 'static>(
        &self,
        id: NodeId,
        call: impl FnOnce(&dyn StorageNode) -> Answer<T>,
    ) -> Answer<T> {
        let silent = move |_| StorageError::Unreachable(format!("node {id} took over {CALL_TIME_MAX:?}"));
        timeout(CALL_TIME_MAX, self.send(id, call)).map(move |answer| answer.map_err(silent)?).boxed()
    }

    /// What a node holds of a ledger. One that is known to be silent is not asked, which would cost a time-out.
    pub async fn held(&self, id: NodeId, ledger: LedgerId) -> Option<RangeSet> {
        self.standing(id).serves_reads().then_some(())?;
        self.call(id, |node| node.held(ledger)).await.ok().map(RangeSet::from_iter)
    }

    pub fn is_local(&self, id: NodeId) -> bool {
        self.local.as_ref().is_some_and(|local| local.id() == id)
    }

    /// Reads the roster, or takes turns from it.
    pub fn roster<T>(&self, read: impl FnOnce(&mut Roster) -> T) -> T {
        read(&mut self.roster.lock())
    }

    /// Changes the roster, and tells those who follow it if a standing changed.
    pub fn revise(&self, change: impl FnOnce(&mut Roster)) {
        let mut roster = self.roster.lock();
        change(&mut roster);
        let fresh: Standings = roster.nodes.iter().map(|(id, node)| (*id, node.standing)).collect();
        let mut standings = self.standings.lock();
        if standings.1 != fresh {
            *standings = (standings.0 + 1, fresh);
            self.standings_changed.notify_waiters();
        }
    }

    pub fn standing(&self, id: NodeId) -> Standing {
        self.roster.lock().standing(id)
    }

    pub fn standings(&self) -> Standings {
        self.standings.lock().1.clone()
    }

    /// How many times the standings have changed.
    pub fn changes(&self) -> u64 {
        self.standings.lock().0
    }

    /// Waits until the standings are newer than `seen`, which starts at 0 and is kept up to date.
    pub async fn changed(&self, seen: &mut u64) {
        loop {
            let notified = self.standings_changed.notified();
            let changes = self.changes();
            if std::mem::replace(seen, changes) != changes {
                return;
            }
            notified.await;
        }
    }

    pub fn has_unasked(&self) -> bool {
        self.standings.lock().1.values().any(|standing| standing.seen == Seen::NotAsked)
    }

    /// Lists the nodes again if any of these is new here.
    pub async fn learn(&self, nodes: &BTreeSet<NodeId>) -> Result<(), LedgerError> {
        let known = self.roster(|roster| nodes.iter().all(|id| roster.nodes.contains_key(id)));
        if known { Ok(()) } else { self.list().await }
    }

    /// Brings the roster up to date, for a caller that cannot act on an old one.
    pub async fn survey(&self) -> Result<(), LedgerError> {
        let survey = async {
            self.list().await?;
            let probes = self.ids().into_iter().map(|id| self.probe(id));
            drop(timeout(SURVEY_TIME_MAX, join_all(probes)).await);
            Ok(())
        };
        self.surveying.share(survey).await
    }

    /// Keeps the roster up to date for as long as it is polled.
    pub async fn follow(&self) {
        let listed = Notify::new();
        let lists = async {
            let mut hints = self.metadata.watch(STORAGE).ready_chunks(1024);
            loop {
                let mut backoff = RETRY;
                while self.list().await.is_err() {
                    backoff.wait().await;
                }
                listed.notify_one();
                drop(timeout(RELIST_EVERY, hints.next()).await);
            }
        };
        let probes = async {
            let mut ticks = interval(PROBE_EVERY);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let (mut probes, mut asked) = (FuturesUnordered::new(), BTreeSet::new());
            loop {
                tokio::select! {
                    biased;
                    Some(id) = probes.next() => {
                        asked.remove(&id);
                        continue;
                    }
                    () = listed.notified() => {}
                    _ = ticks.tick() => {}
                }
                probes.extend(self.ids().into_iter().filter(|id| asked.insert(*id)).map(|id| self.probe(id)));
            }
        };
        futures::join!(lists, probes);
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.standings.lock().1.keys().copied().collect()
    }

    pub async fn probe(&self, id: NodeId) -> NodeId {
        let asked = self.env.clock.steady();
        let answer = self.call(id, |node| node.status()).await;
        // A node in this process has this very clock, so it is no witness.
        if let Ok(status) = &answer
            && !self.is_local(id)
        {
            self.env.clock.hear(&format!("storage node {id}"), status.clock, asked);
        }
        self.revise(|roster| roster.probed(id, answer, Instant::now()));
        id
    }

    pub async fn list(&self) -> Result<(), LedgerError> {
        let list = async {
            let (records, live, leaving, given_up) = futures::try_join!(
                self.metadata.list_all::<NodeRecord>(NodeRecord::PREFIX),
                self.metadata.list_all::<NodeLiveness>(NodeLiveness::PREFIX),
                self.metadata.list_all::<()>(LEAVING),
                self.metadata.list_all::<()>(GIVEN_UP),
            )?;
            let listings = records.into_iter().map(|(key, record)| Listing {
                life: live.iter().find(|(id, _)| *id == key).map(|(_, live)| live.revision.0),
                leaving: leaving.iter().any(|(id, _)| *id == key),
                given_up_at: given_up.iter().find(|(id, _)| *id == key).map(|(_, marker)| marker.revision.0),
                record: record.value,
            });
            let listings: Vec<_> = listings.inspect(|listing| self.connect(&listing.record)).collect();
            let chance = || self.env.rng.u64() as u32;
            self.revise(|roster| listings.into_iter().for_each(|listing| roster.list(listing, chance)));
            Ok(())
        };
        self.listing.share(list).await
    }

    fn connect(&self, record: &NodeRecord) {
        if self.clients.read().get(&record.id).is_some_and(|(known, _)| known == record) {
            return;
        }
        let remote = |address: &String| {
            Arc::new(RemoteNode::new(record.id, address, self.env.network.clone())) as Client
        };
        let local = self.local.clone().filter(|local| local.id() == record.id);
        let Some(client) = local.or_else(|| record.address.as_ref().map(remote)) else { return };
        let client = match &self.connector {
            Some(connector) => connector(record, client),
            None => client,
        };
        self.clients.write().insert(record.id, (record.clone(), client));
    }
}
