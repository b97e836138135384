//! A broker's share sessions, and the epochs that put a session's requests in order.
//!
//! A session ends with the connection that opened it, so a member that crashes releases its messages at once. Its later
//! requests may come over another connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use geminga_catalog::GroupConfigs;
use geminga_protocol::{ClientName, NamespaceName, SubscriptionName};
use geminga_runtime::{Credit, MemoryPool};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::share_session::ShareSession;
use crate::errors::{Code, Refusal};
use crate::groups;
use crate::session::Session;

/// The epoch of a request that opens a session, and that of one which closes it.
pub(super) const OPEN: i32 = 0;
pub(super) const CLOSE: i32 = -1;
/// About what a session costs in memory, apart from its partitions.
const SESSION_BYTES: usize = 2 << 10;

type Key = (NamespaceName, SubscriptionName, ClientName);

struct Slot {
    /// The connection that opened it last.
    connection: u64,
    /// That of its next request.
    epoch: i32,
    session: Arc<tokio::sync::Mutex<ShareSession>>,
    _credit: Credit,
}

#[derive(Default)]
struct Slots {
    by_key: BTreeMap<Key, Slot>,
    by_connection: BTreeMap<u64, BTreeSet<Key>>,
}

impl Slots {
    fn insert(&mut self, key: Key, slot: Slot) {
        self.by_connection.entry(slot.connection).or_default().insert(key.clone());
        self.by_key.insert(key, slot);
    }

    fn remove(&mut self, key: &Key) -> Option<Slot> {
        let slot = self.by_key.remove(key)?;
        self.by_connection.entry(slot.connection).or_default().remove(key);
        Some(slot)
    }
}

/// Those of all connections.
pub(crate) struct ShareSessions {
    slots: Mutex<Slots>,
    memory: MemoryPool,
    connections: AtomicU64,
}

impl ShareSessions {
    pub fn new(bytes: usize) -> Self {
        Self { slots: Mutex::default(), memory: MemoryPool::new(bytes), connections: AtomicU64::new(0) }
    }
}

/// One connection's way to them. The sessions that it has opened end when this is dropped.
pub(crate) struct OpenedSessions {
    all: Arc<ShareSessions>,
    connection: u64,
    memory: MemoryPool,
}

/// One request's turn with its session.
pub(super) struct Turn {
    pub share: OwnedMutexGuard<ShareSession>,
    pub configs: GroupConfigs,
    key: Key,
}

impl OpenedSessions {
    pub fn new(all: Arc<ShareSessions>) -> Self {
        Self { connection: all.connections.fetch_add(1, Ordering::Relaxed), memory: all.memory.part(2), all }
    }

    /// Checks a request's right and its epoch, and waits until the session's last request has ended.
    pub(super) async fn enter(
        &self,
        session: &Session,
        group: Option<String>,
        member: Option<String>,
        epoch: i32,
    ) -> Result<Turn, Refusal> {
        let group = groups::open(session, &group.unwrap_or_default()).await?;
        let invalid =
            |_| Refusal::new(Code::InvalidRequest, "a member's id is 1 to 255 bytes of printable text");
        let key = (
            session.namespace.clone(),
            group.name().clone(),
            member.unwrap_or_default().parse().map_err(invalid)?,
        );
        let configs = group.configs().await?;
        let found = if epoch == OPEN { self.open(&key)? } else { self.resume(&key, epoch)? };
        Ok(Turn { share: found.lock_owned().await, configs, key })
    }

    /// A member that opens its session again still holds what it has acquired.
    fn open(&self, key: &Key) -> Result<Arc<tokio::sync::Mutex<ShareSession>>, Refusal> {
        let mut slots = self.all.slots.lock();
        let fresh = || Arc::new(tokio::sync::Mutex::new(ShareSession::new(key.1.clone(), key.2.clone())));
        let session = slots.remove(key).map_or_else(fresh, |slot| slot.session);
        let credit = self.reserve(SESSION_BYTES)?;
        slots.insert(
            key.clone(),
            Slot { connection: self.connection, epoch: 1, session: session.clone(), _credit: credit },
        );
        Ok(session)
    }

    fn resume(&self, key: &Key, epoch: i32) -> Result<Arc<tokio::sync::Mutex<ShareSession>>, Refusal> {
        let mut slots = self.all.slots.lock();
        let unknown =
            || Refusal::new(Code::ShareSessionNotFound, "the member has no share session with this broker");
        if epoch == CLOSE {
            return slots.remove(key).map(|slot| slot.session).ok_or_else(unknown);
        }
        let slot = slots.by_key.get_mut(key).ok_or_else(unknown)?;
        if epoch != slot.epoch {
            let message = format!("the share session's next epoch is {}, and not {epoch}", slot.epoch);
            return Err(Refusal::new(Code::InvalidShareSessionEpoch, message));
        }
        slot.epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(slot.session.clone())
    }

    /// Ends a session that cannot go on.
    pub(super) fn abandon(&self, turn: Turn) {
        self.all.slots.lock().remove(&turn.key);
    }

    /// Takes memory for a session, and does not wait for any.
    pub(super) fn reserve(&self, bytes: usize) -> Result<Credit, Refusal> {
        // A task that has used up its turn on the runtime would otherwise find nothing free.
        let credit = tokio::task::coop::unconstrained(self.memory.take(bytes)).now_or_never();
        credit.filter(|_| bytes <= self.memory.size()).ok_or_else(|| {
            let message =
                "the broker has no room for more share sessions or partitions: raise its --memory-budget";
            Refusal::new(Code::ShareSessionLimitReached, message)
        })
    }
}

impl Drop for OpenedSessions {
    fn drop(&mut self) {
        let mut slots = self.all.slots.lock();
        for key in slots.by_connection.remove(&self.connection).unwrap_or_default() {
            slots.by_key.remove(&key);
        }
    }
}
