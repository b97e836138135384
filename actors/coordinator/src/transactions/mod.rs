//! The transactions that one internal partition coordinates, for every protocol.
//!
//! A transaction is **open** until it is decided, and that decision, once stored, is what makes it atomic. It is then
//! **ending** while its partitions are told, which a new coordinator does again, and at last it has **ended**.

mod calls;
mod format;
mod holder;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::transaction::{
    Outcome, Partitions, Stage, TIMEOUT_MAX, TransactionId, TransactionInfo,
};
use geminga_protocol::{ClientName, Error, ErrorCode, NamespaceName, Result, Timestamp};
use geminga_runtime::{Rng, Time};

pub use self::calls::{Adding, Call, Caller, Lease, ProducerInfo, Refusal, Reply, TopicIds};
pub use self::format::KEY_PREFIX;
use self::holder::{HOLDER_BYTES, Holder, no_room};
use crate::Change;

/// How long an idle transactional id is kept, as in Kafka, and how long it is kept even if its room is wanted.
const NAME_MEMORY: Duration = Duration::from_secs(7 * 86_400);
const NAME_MEMORY_MIN: Duration = Duration::from_secs(600);
/// How long the outcome of a transaction with no name is kept, for a client that has missed the answer.
const OUTCOME_MEMORY: Duration = Duration::from_secs(600);
/// How long a commit is kept that has missed a deleted topic, which asks for it if it comes back from the trash.
const MISSED_MEMORY: Duration = Duration::from_secs(366 * 86_400);
/// A page of a listing ends once it is about this large.
const PAGE_BYTES: usize = 256 << 10;
/// So many of an id's lowest bits are the number of its internal partition.
const INDEX_BITS: u32 = 4;
/// The next says that it has no transactional id.
const UNNAMED_BIT: u64 = 1 << INDEX_BITS;
/// One role's transactions take at most one part in so many of a coordinator's memory, which leaves room for the others.
const ROLE_PARTS: usize = 4;

/// The internal partition that coordinates a transaction.
pub fn coordinated_in(id: TransactionId) -> u32 {
    (id.0 % (1 << INDEX_BITS)) as u32
}

/// Whether a transaction has no transactional id. Then it names no namespace as it begins, and so the region's own internal
/// topic coordinates it, unless it is [handed over](Call::HandOver).
pub fn is_unnamed(id: TransactionId) -> bool {
    id.0 & UNNAMED_BIT != 0
}

/// The refusal of a transaction that would be partly in a namespace that has a home. Only that part would fail over.
pub fn spans_a_home(namespace: &NamespaceName) -> Error {
    Error::invalid(format!(
        "{namespace} has a home, so a transaction that reaches into it can reach into no other namespace"
    ))
}

/// What a call has to go by.
pub struct Turn<'a> {
    pub time: &'a Time,
    pub rng: &'a Rng,
    /// The number of the internal partition.
    pub index: u32,
    /// How many more bytes its transactions may take.
    pub room: usize,
}

impl Turn<'_> {
    fn new_id(&self, is_unnamed: bool) -> TransactionId {
        assert!(self.index < 1 << INDEX_BITS, "an id has no room for partition {}", self.index);
        let kind = if is_unnamed { UNNAMED_BIT } else { 0 };
        // Pulsar's Java client takes a negative id for none.
        TransactionId((self.rng.u64() << (INDEX_BITS + 2) >> 1) | kind | u64::from(self.index))
    }
}

/// A transaction whose partitions are to be told, once its decision is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub id: TransactionId,
    pub outcome: Outcome,
    pub partitions: Partitions,
    pub topic_ids: TopicIds,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Named(ClientName),
    Unnamed(TransactionId),
    /// It only says that this transaction was committed. Its holder has none.
    Missed(TransactionId),
}

/// A holder, with what the indexes have of it.
struct Slot {
    holder: Holder,
    bytes: usize,
    /// The steady time at which it is aborted if it is open, or forgotten if it is idle.
    deadline: Option<Timestamp>,
}

#[derive(Default)]
pub struct Transactions {
    slots: BTreeMap<Key, Slot>,
    /// By each holder's latest transaction.
    keys: BTreeMap<TransactionId, Key>,
    open: BTreeSet<(Timestamp, Key)>,
    idle: BTreeSet<(Timestamp, Key)>,
    bytes: usize,
    /// Of those, what each role's open and ending transactions take.
    role_bytes: BTreeMap<String, usize>,
    unstored: BTreeSet<Key>,
    /// Whether some answer depends on what is unstored. That a transaction has ended can wait for a later write.
    is_write_due: bool,
    endings: Vec<Ending>,
}

impl Transactions {
    pub fn restore(values: Vec<(String, Bytes)>, time: &Time) -> Result<Self> {
        let mut all = Self::default();
        for (key, value) in values {
            let (key, holder) = format::read(&key, &value)?;
            all.put(key, holder, None, time);
        }
        Ok(all)
    }

    /// A reply is not to be given before all that has changed is stored.
    pub fn call(&mut self, call: Call, turn: &Turn) -> Result<Reply, Refusal> {
        self.tick(turn);
        if let Call::Join { caller: caller @ Caller::Client(..), .. }
        | Call::End { caller: caller @ Caller::Client(..), .. } = &call
            && let Some(elsewhere) = self.slots[&self.key_of(caller)?].holder.whereabouts(turn)
        {
            return Ok(elsewhere);
        }
        match call {
            Call::Lease { name, timeout_ms, has } => {
                let (key, timeout) = (Key::Named(name), checked_timeout(timeout_ms)?);
                let lease = match self.slots.contains_key(&key) {
                    true => self.edit(&key, turn, |holder, turn| holder.lease(timeout, has, turn))?,
                    false => self.add(key, Holder::new(timeout, turn), turn)?,
                };
                Ok(Reply::Leased(lease))
            }
            Call::Begin { timeout_ms, role } => self.begin(turn.new_id(true), role, timeout_ms, turn),
            Call::HandOver { id, role, to } => {
                let key = self.key_of(&Caller::Client(id, role))?;
                self.edit(&key, turn, |holder, _| holder.hand_over(to))?;
                Ok(self.slots[&key].holder.whereabouts(turn).expect("it has been handed over"))
            }
            Call::Adopt { id, .. } if self.keys.contains_key(&id) => Ok(Reply::Open(id)),
            Call::Adopt { id, role, timeout_ms } => self.begin(id, role, timeout_ms, turn),
            Call::Join { caller, partitions, topic_ids, adding } => {
                let key = self.key_of(&caller)?;
                let holder = &self.slots[&key].holder;
                self.check_room_for(&holder.role, holder.bytes_to_add(&partitions), turn)?;
                let join = |holder: &mut Holder, turn: &Turn| {
                    let adding = match &caller {
                        Caller::Producer(_, lease) => holder.check(*lease).map(|()| adding)?,
                        _ if adding == Adding::Nothing => adding,
                        _ => Adding::Partitions,
                    };
                    holder.join(partitions, &topic_ids, adding, turn)
                };
                self.edit(&key, turn, join).map(Reply::Open)
            }
            Call::End { caller, outcome, renews } => self.end(&caller, outcome, renews, turn),
            Call::Outcome(id) if self.slots.contains_key(&Key::Missed(id)) => {
                Ok(Reply::Outcome(Some(Outcome::Commit)))
            }
            Call::Outcome(id) => {
                Ok(Reply::Outcome(self.stage_of(id).map_or(Some(Outcome::Abort), Stage::outcome)))
            }
            Call::List { namespace, after } => Ok(Reply::Listed(self.list(&namespace, after))),
        }
    }

    fn begin(
        &mut self,
        id: TransactionId,
        role: String,
        timeout_ms: u64,
        turn: &Turn,
    ) -> Result<Reply, Refusal> {
        self.check_room_for(&role, HOLDER_BYTES, turn)?;
        let mut holder = Holder { role, ..Holder::new(checked_timeout(timeout_ms)?, turn) };
        holder.begin(id, turn);
        self.add(Key::Unnamed(id), holder, turn)?;
        Ok(Reply::Open(id))
    }

    fn check_room_for(&self, role: &str, more_bytes: usize, turn: &Turn) -> Result<()> {
        let (has, share) = (self.role_bytes.get(role).unwrap_or(&0), (self.bytes + turn.room) / ROLE_PARTS);
        if role.is_empty() || more_bytes == 0 || has + more_bytes <= share {
            return Ok(());
        }
        let message = format!(
            "role {role} has its share of the coordinator's room for transactions: end some, or raise the broker's --memory-budget"
        );
        Err(Error::new(ErrorCode::QUOTA_EXCEEDED, message))
    }

    fn end(
        &mut self,
        caller: &Caller,
        outcome: Outcome,
        renews: bool,
        turn: &Turn,
    ) -> Result<Reply, Refusal> {
        let key = self.key_of(caller)?;
        let end = |holder: &mut Holder, turn: &Turn| {
            match (caller, &key) {
                (Caller::Producer(_, lease), _) if renews => holder.end_and_renew(*lease, outcome, turn)?,
                (Caller::Producer(_, lease), _) => holder.check(*lease).and_then(|()| holder.end(outcome))?,
                (Caller::Operator(..), _) if outcome == Outcome::Commit => {
                    return Err(
                        Error::invalid("only the client that began a transaction can commit it").into()
                    );
                }
                (Caller::Operator(..), Key::Named(_)) if holder.stage() == Some(Stage::Open) => {
                    holder.force_abort(turn)
                }
                (Caller::Client(..) | Caller::Operator(..), _) => holder.end(outcome)?,
            }
            let ending =
                holder.transaction.as_ref().filter(|_| !holder.is_idle()).map(|transaction| transaction.id);
            Ok(Reply::Decided { ending, lease: holder.lease })
        };
        self.edit(&key, turn, end)
    }

    fn key_of(&self, caller: &Caller) -> Result<Key> {
        let unknown = |what| {
            Error::new(ErrorCode::NOT_FOUND, format!("{what} is not known: it may have ended long ago"))
        };
        let by_id = |id: &TransactionId, is_the_callers: &dyn Fn(&Key, &Holder) -> bool| {
            let key = self.keys.get(id).filter(|key| is_the_callers(key, &self.slots[*key].holder));
            key.cloned().ok_or_else(|| unknown(format!("transaction {id}")))
        };
        match caller {
            Caller::Producer(name, _) => Some(Key::Named(name.clone()))
                .filter(|key| self.slots.contains_key(key))
                .ok_or_else(|| unknown(format!("the transactional id {name}"))),
            Caller::Client(id, role) => {
                by_id(id, &|key, holder| matches!(key, Key::Unnamed(_)) && holder.role == *role)
            }
            Caller::Operator(id, namespace) => {
                by_id(id, &|key, holder| holder.is_idle() || describe_to(namespace, key, holder).is_some())
            }
        }
    }

    pub fn stage_of(&self, id: TransactionId) -> Option<Stage> {
        self.slots[self.keys.get(&id)?].holder.stage()
    }

    /// Makes room for a new holder, at the cost of the idle ones that would be forgotten first.
    fn add(&mut self, key: Key, holder: Holder, turn: &Turn) -> Result<Lease> {
        let (needed, mut room) = (HOLDER_BYTES + key_bytes(&key), turn.room);
        while room < needed {
            room += self.forget_idlest(turn.time).ok_or_else(no_room)?;
        }
        let lease = holder.lease;
        self.put(key, holder, None, turn.time);
        Ok(lease)
    }

    /// Forgets the idle holder that would go first, if it may go early. Returns the bytes that this frees.
    pub fn forget_idlest(&mut self, time: &Time) -> Option<usize> {
        let (_, idlest) = self.idle.iter().find(|(_, key)| !matches!(key, Key::Missed(_)))?.clone();
        let may_go =
            matches!(idlest, Key::Unnamed(_)) || time.age(self.slots[&idlest].holder.used) >= NAME_MEMORY_MIN;
        may_go.then(|| self.forget(&idlest))
    }

    /// Changes a holder that is there, and brings the indexes up to date with it.
    fn edit<T>(&mut self, key: &Key, turn: &Turn, edit: impl FnOnce(&mut Holder, &Turn) -> T) -> T {
        // A transaction that has begun may take the room of idle holders, which the next new one then evicts.
        let room = turn.room + self.idle.len() * HOLDER_BYTES;
        let Slot { mut holder, deadline, .. } = self.take(key);
        let before = holder.transaction.as_ref().map(|transaction| (transaction.id, transaction.stage));
        let outcome = edit(&mut holder, &Turn { room, ..*turn });
        let is_same =
            before == holder.transaction.as_ref().map(|transaction| (transaction.id, transaction.stage));
        // Partitions that are added give a transaction no more time.
        let kept = (is_same && !(holder.has_changed && holder.is_idle())).then_some(deadline);
        self.put(key.clone(), holder, kept, turn.time);
        outcome
    }

    fn take(&mut self, key: &Key) -> Slot {
        let slot = self.slots.remove(key).expect("the key was just found");
        if let Some(transaction) = &slot.holder.transaction {
            self.keys.remove(&transaction.id);
        }
        if let Some(deadline) = slot.deadline {
            let timed = if slot.holder.is_idle() { &mut self.idle } else { &mut self.open };
            timed.remove(&(deadline, key.clone()));
        }
        self.bytes -= slot.bytes;
        if let Some(bytes) = self.role_bytes.get_mut(&slot.holder.role).filter(|_| !slot.holder.is_idle()) {
            *bytes -= slot.bytes;
            if *bytes == 0 {
                self.role_bytes.remove(&slot.holder.role);
            }
        }
        slot
    }

    /// `kept` is its deadline, if its transaction is at the stage at which it was taken out.
    fn put(&mut self, key: Key, mut holder: Holder, kept: Option<Option<Timestamp>>, time: &Time) {
        if std::mem::take(&mut holder.has_changed) {
            holder.used = time.now();
            self.unstored.insert(key.clone());
            let has_only_finished =
                matches!(holder.stage(), Some(Stage::Ended(_))) && holder.handed_to.is_none();
            self.is_write_due |= kept.is_some() || !has_only_finished;
        }
        let when_aged = |stamp, age: Duration| Some(time.steady() + age.saturating_sub(time.age(stamp)));
        let deadline = kept.unwrap_or_else(|| match &holder.transaction {
            Some(open) if open.stage == Stage::Open => when_aged(open.began, holder.timeout),
            Some(holder::Transaction {
                id, stage: Stage::Ending(outcome), partitions, topic_ids, ..
            }) => {
                let (partitions, topic_ids) = (partitions.clone(), topic_ids.clone());
                self.endings.push(Ending { id: *id, outcome: *outcome, partitions, topic_ids });
                None
            }
            _ => when_aged(
                holder.used,
                match key {
                    Key::Named(_) => NAME_MEMORY,
                    Key::Unnamed(_) => OUTCOME_MEMORY,
                    Key::Missed(_) => MISSED_MEMORY,
                },
            ),
        });
        if let Some(deadline) = deadline {
            let timed = if holder.is_idle() { &mut self.idle } else { &mut self.open };
            timed.insert((deadline, key.clone()));
        }
        if let Some(transaction) = &holder.transaction {
            self.keys.insert(transaction.id, key.clone());
        }
        let bytes = holder.bytes() + key_bytes(&key);
        self.bytes += bytes;
        if !holder.role.is_empty() && !holder.is_idle() {
            *self.role_bytes.entry(holder.role.clone()).or_default() += bytes;
        }
        self.slots.insert(key, Slot { holder, bytes, deadline });
    }

    /// Returns the bytes that this frees.
    fn forget(&mut self, key: &Key) -> usize {
        self.unstored.insert(key.clone());
        self.take(key).bytes
    }

    /// Takes in that every partition of an [`Ending`] has its outcome.
    pub fn finish(&mut self, id: TransactionId, turn: &Turn) {
        let key = self.keys.get(&id).cloned().expect("a transaction is kept until it has ended");
        self.edit(&key, turn, |holder, _| holder.finish());
    }

    /// Takes in that a topic of an [`Ending`] has been deleted. An unknown transaction counts as aborted, so only a
    /// commit has to be kept for it.
    pub fn miss(&mut self, id: TransactionId, turn: &Turn) {
        if self.stage_of(id) == Some(Stage::Ending(Outcome::Commit))
            && !self.slots.contains_key(&Key::Missed(id))
        {
            self.put(Key::Missed(id), Holder::new(Duration::ZERO, turn), None, turn.time);
        }
    }

    /// The steady time at which [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.open.first().into_iter().chain(self.idle.first()).map(|(deadline, _)| *deadline).min()
    }

    /// Aborts the transactions that have timed out, and forgets the holders that have been idle for long enough.
    pub fn tick(&mut self, turn: &Turn) {
        let due = |timed: &BTreeSet<(Timestamp, Key)>| {
            timed.first().filter(|(deadline, _)| *deadline <= turn.time.steady()).map(|(_, key)| key.clone())
        };
        while let Some(key) = due(&self.open) {
            self.edit(&key, turn, Holder::force_abort);
        }
        while let Some(key) = due(&self.idle) {
            self.forget(&key);
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// When the oldest open transaction began, among those that have a partition.
    pub fn oldest_open(&self) -> Option<Timestamp> {
        let open = self.open.iter().filter_map(|(_, key)| self.slots[key].holder.transaction.as_ref());
        open.filter(|open| !open.partitions.is_empty()).map(|open| open.began).min()
    }

    /// Whether a transaction is open or ending.
    pub fn is_busy(&self) -> bool {
        self.idle.len() < self.slots.len()
    }

    pub fn has_changes(&self) -> bool {
        !self.unstored.is_empty()
    }

    /// Whether a reply may depend on those.
    pub fn is_write_due(&self) -> bool {
        self.is_write_due
    }

    /// What is to be stored, in one write.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.is_write_due = false;
        let change =
            |key: Key| (format::key(&key), self.slots.get(&key).map(|slot| format::value(&slot.holder)));
        std::mem::take(&mut self.unstored).into_iter().map(change).collect()
    }

    /// The transactions that have been decided, or found decided, since the last call.
    pub fn take_endings(&mut self) -> Vec<Ending> {
        std::mem::take(&mut self.endings)
    }

    fn list(&self, namespace: &NamespaceName, after: Option<TransactionId>) -> Vec<TransactionInfo> {
        let later = self
            .keys
            .range((after.map_or(Unbounded, Excluded), Unbounded))
            .map(|(_, key)| (key, &self.slots[key]));
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (key, slot) in later.filter(|(_, slot)| !slot.holder.is_idle()) {
            let Some(info) = describe_to(namespace, key, &slot.holder) else { continue };
            page.push(info);
            bytes += slot.bytes;
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        page
    }

    /// One transactional id, or with `None` all.
    pub fn producers(&self, only: Option<ClientName>) -> Vec<ProducerInfo> {
        let info = |(key, Slot { holder, .. }): (&Key, &Slot)| match key {
            Key::Named(name) => Some(ProducerInfo {
                name: name.clone(),
                lease: holder.lease,
                timeout_ms: holder.timeout.as_millis() as u64,
                transaction: describe(key, holder),
            }),
            Key::Unnamed(_) | Key::Missed(_) => None,
        };
        match only {
            Some(name) => Vec::from_iter(self.slots.get_key_value(&Key::Named(name)).and_then(info)),
            None => self.slots.iter().filter_map(info).collect(),
        }
    }
}

/// One that has no transactional id may span namespaces, and each sees only its own part.
fn describe_to(namespace: &NamespaceName, key: &Key, holder: &Holder) -> Option<TransactionInfo> {
    let mut info = describe(key, holder)?;
    info.partitions.retain(|topic, _| topic.namespace() == *namespace);
    (matches!(key, Key::Named(_)) || !info.partitions.is_empty()).then_some(info)
}

fn describe(key: &Key, holder: &Holder) -> Option<TransactionInfo> {
    let holder::Transaction { id, stage, began, partitions, .. } = holder.transaction.clone()?;
    let transactional_id = if let Key::Named(name) = key { Some(name.to_string()) } else { None };
    Some(TransactionInfo {
        id,
        transactional_id,
        stage,
        began,
        timeout_ms: holder.timeout.as_millis() as u64,
        partitions,
    })
}

fn key_bytes(key: &Key) -> usize {
    if let Key::Named(name) = key { 2 * name.as_str().len() } else { 0 }
}

fn checked_timeout(timeout_ms: u64) -> Result<Duration> {
    let timeout = Some(Duration::from_millis(timeout_ms)).filter(|it| !it.is_zero() && *it <= TIMEOUT_MAX);
    timeout.ok_or_else(|| {
        Error::invalid(format!(
            "a transaction's time-out is 1 to {} ms, and not {timeout_ms}",
            TIMEOUT_MAX.as_millis()
        ))
    })
}
