//! A store in memory, on tokio's clock, with seeded faults for tests and simulations.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use geminga_runtime::{Rng, watch};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::handle::CALL_TIME_MAX;
use crate::keyspace::{Keyspace, Stored};
use crate::{Changes, Error, LeaseId, MetadataStore, Outcome, RawPage, Result, Transaction, Versioned};

/// Whether a client's calls get to the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// They do.
    #[default]
    Connected,
    /// They fail at once, as when the store's process is down.
    Refused,
    /// They get no answer, as when the network is cut.
    CutOff,
}

/// What goes wrong for one client. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Whether calls get through. A client that cannot reach the store also loses its watches.
    pub reach: Reach,
    /// Each request and each reply takes a random time up to this.
    pub delay_max: Duration,
    /// The share of calls that take effect and whose reply is lost.
    pub lost_reply_percent: u8,
    /// The share of transactions that fail as unknown and reach the store only afterwards.
    pub late_percent: u8,
    /// Those arrive a random time up to this later.
    pub late_max: Duration,
}

/// One client's connection to a store in memory. Clones share the connection and its faults.
#[derive(Clone)]
pub struct MemoryStore {
    state: Arc<Mutex<State>>,
    faults: Arc<watch::Sender<Faults>>,
    keys_read: Arc<AtomicU64>,
    rng: Rng,
}

struct State {
    keyspace: Keyspace,
    table: BTreeMap<String, Stored>,
}

/// All that a [`MemoryStore`] held at one moment. Like a snapshot of etcd, it has the leases too.
pub struct Snapshot(State);

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryStore {
    /// An empty store, and a first client of it.
    pub fn new() -> Self {
        let state = State { keyspace: Keyspace::starting_after(1), table: BTreeMap::new() };
        Self {
            state: Arc::new(Mutex::new(state)),
            faults: Arc::default(),
            keys_read: Arc::default(),
            rng: Rng::seeded(0),
        }
    }

    /// Another client of the same store, with faults of its own that the seed fixes.
    #[must_use]
    pub fn client(&self, seed: u64) -> Self {
        Self {
            state: self.state.clone(),
            faults: Arc::default(),
            keys_read: Arc::default(),
            rng: Rng::seeded(seed),
        }
    }

    /// How many keys this client has asked for or been given in lists.
    pub fn keys_read(&self) -> u64 {
        self.keys_read.load(Ordering::Relaxed)
    }

    /// Replaces this client's faults.
    pub fn set_faults(&self, faults: Faults) {
        self.faults.send_replace(faults);
    }

    /// Cuts this client off or connects it again, and leaves its other faults alone.
    pub fn set_reach(&self, reach: Reach) {
        self.faults.send_modify(|faults| faults.reach = reach);
    }

    /// Expires every lease of every client now.
    pub fn expire_leases(&self) {
        self.state.lock().keyspace.expire(|_| true);
    }

    /// A copy of the store as it is now.
    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        Snapshot(State { keyspace: state.keyspace.copy(), table: state.table.clone() })
    }

    /// Puts a snapshot, of this store or another, in its place for every client.
    pub fn restore(&self, snapshot: &Snapshot) {
        let mut state = self.state.lock();
        state.table.clone_from(&snapshot.0.table);
        for lease in state.keyspace.restore(&snapshot.0.keyspace, Instant::now()) {
            tokio::spawn(expire_when_due(Arc::downgrade(&self.state), lease));
        }
    }

    fn chance(&self, percent: u8) -> bool {
        percent > 0 && self.rng.below(100) < percent.into()
    }

    fn span_up_to(&self, max: Duration) -> Duration {
        Duration::from_micros(self.rng.below(max.as_micros() as u64))
    }

    /// One way of a call. If the message is lost, `lost` says what that means for the caller.
    async fn travel(&self, refused: fn(String) -> Error, lost: fn(String) -> Error) -> Result<()> {
        let delay_max = self.faults.borrow().delay_max;
        if delay_max.is_zero() {
            // A real call always waits, and a caller's retry loop must not be able to starve other tasks.
            tokio::task::yield_now().await;
        } else {
            sleep(self.span_up_to(delay_max)).await;
        }
        let reach = self.faults.borrow().reach;
        match reach {
            Reach::Connected => Ok(()),
            Reach::Refused => Err(refused("connection refused".into())),
            Reach::CutOff => {
                sleep(CALL_TIME_MAX).await;
                Err(lost("no answer".into()))
            }
        }
    }

    async fn call<T>(
        &self,
        lost: fn(String) -> Error,
        serve: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        self.travel(Error::Unavailable, lost).await?;
        let answer = serve(&mut self.state.lock());
        if self.chance(self.faults.borrow().lost_reply_percent) {
            return Err(lost("the reply was lost".into()));
        }
        self.travel(lost, lost).await?;
        answer
    }
}

async fn expire_when_due(state: Weak<Mutex<State>>, lease: LeaseId) {
    let expiry = |state: Arc<Mutex<State>>| {
        let keyspace = &mut state.lock().keyspace;
        keyspace.expire(|expires| expires <= Instant::now());
        keyspace.expiry(lease)
    };
    while let Some(expires) = state.upgrade().and_then(expiry) {
        sleep_until(expires).await;
    }
}

#[async_trait]
impl MetadataStore for MemoryStore {
    async fn get(&self, key: &str) -> Result<Option<Versioned<Bytes>>> {
        self.keys_read.fetch_add(1, Ordering::Relaxed);
        self.call(Error::Unavailable, |state| state.keyspace.get(&state.table, key)).await
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<RawPage> {
        let list = |state: &mut State| state.keyspace.list(&state.table, prefix, after, limit);
        let page = self.call(Error::Unavailable, list).await?;
        self.keys_read.fetch_add(page.items.len() as u64, Ordering::Relaxed);
        Ok(page)
    }

    async fn transact(&self, transaction: &Transaction) -> Result<Outcome> {
        let faults = *self.faults.borrow();
        if faults.reach == Reach::Connected && self.chance(faults.late_percent) {
            let (state, transaction) = (self.state.clone(), transaction.clone());
            let wait = self.span_up_to(faults.late_max);
            tokio::spawn(async move {
                sleep(wait).await;
                let State { keyspace, table } = &mut *state.lock();
                drop(keyspace.transact(table, &transaction));
            });
            return Err(Error::Unknown("the request is delayed".into()));
        }
        self.call(Error::Unknown, |state| state.keyspace.transact(&mut state.table, transaction)).await
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        self.call(Error::Unavailable, |state| {
            let lease = state.keyspace.grant(ttl, Instant::now());
            tokio::spawn(expire_when_due(Arc::downgrade(&self.state), lease));
            Ok(lease)
        })
        .await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<()> {
        self.call(Error::Unavailable, |state| state.keyspace.keep_alive(lease, Instant::now())).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.call(Error::Unavailable, |state| {
            state.keyspace.revoke(lease);
            Ok(())
        })
        .await
    }

    async fn watch(&self, prefix: &str) -> Result<Changes> {
        let changes = self.call(Error::Unavailable, |state| Ok(state.keyspace.watch(prefix))).await?;
        let mut faults = self.faults.subscribe();
        let lost = async move { drop(faults.wait_for(|faults| faults.reach != Reach::Connected).await) };
        Ok(changes.take_until(lost).boxed())
    }
}
