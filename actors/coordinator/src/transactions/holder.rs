//! The rules for one transactional id, or for one transaction that has none.
//!
//! A producer has one transaction at a time, and the next begins only when every partition has the outcome of the last.

use std::time::Duration;

use geminga_protocol::transaction::{Outcome, PARTITIONS_MAX, Partitions, Stage, TOPICS_MAX, TransactionId};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Timestamp};

use super::{Adding, Lease, Refusal, Reply, TopicIds, Turn, spans_a_home};

/// Kafka's epochs have 15 bits. A producer that has got to this one gets a new id.
const EPOCH_MAX: u16 = i16::MAX as u16 - 1;
/// About what a holder takes in memory, with its indexes and its stored copy, and what each topic and partition adds.
pub(super) const HOLDER_BYTES: usize = 512;
const TOPIC_BYTES: usize = 160;
const PARTITION_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Transaction {
    pub id: TransactionId,
    pub stage: Stage,
    pub began: Timestamp,
    /// It has none once it has ended.
    pub partitions: Partitions,
    pub topic_ids: TopicIds,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Holder {
    pub lease: Lease,
    /// The lease before, if its own producer asked for this one, and may ask again for want of the answer.
    pub previous: Option<Lease>,
    pub timeout: Duration,
    /// Who began it, if it has no transactional id. It is empty where there is no authentication.
    pub role: String,
    pub transaction: Option<Transaction>,
    /// The namespace whose coordinator has taken the transaction over. Here it then counts as aborted.
    pub handed_to: Option<NamespaceName>,
    /// When it last changed.
    pub used: Timestamp,
    /// Whether it has changed since this was last cleared.
    pub has_changed: bool,
}

impl Holder {
    pub fn new(timeout: Duration, turn: &Turn) -> Self {
        let (lease, used) = (new_lease(turn), turn.time.now());
        Self {
            lease,
            previous: None,
            timeout,
            role: String::new(),
            transaction: None,
            handed_to: None,
            used,
            has_changed: true,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.transaction.as_ref().map(|transaction| transaction.stage)
    }

    /// Whether it has no transaction that is open or ending.
    pub fn is_idle(&self) -> bool {
        matches!(self.stage(), None | Some(Stage::Ended(_)))
    }

    pub fn bytes(&self) -> usize {
        HOLDER_BYTES
            + self.role.len()
            + self.transaction.as_ref().map_or(0, |transaction| bytes_of(&transaction.partitions))
    }

    /// What some partitions would add to that.
    pub fn bytes_to_add(&self, partitions: &Partitions) -> usize {
        self.transaction
            .as_ref()
            .map_or(0, |transaction| bytes_of(&without(partitions.clone(), &transaction.partitions)))
    }

    pub fn check(&self, lease: Lease) -> Result<(), Refusal> {
        if lease.producer != self.lease.producer {
            let message = format!("producer {} does not have the transactional id", lease.producer);
            return Err(Error::new(ErrorCode::NOT_FOUND, message).into());
        }
        if lease.epoch != self.lease.epoch {
            return Err(fenced());
        }
        Ok(())
    }

    fn check_not_ending(&self) -> Result<(), Refusal> {
        match &self.transaction {
            Some(Transaction { id, stage: Stage::Ending(_), .. }) => Err(Refusal::Ending(*id)),
            _ => Ok(()),
        }
    }

    /// Gives the transactional id to a new producer, or a new epoch to the one that `has` it.
    pub fn lease(&mut self, timeout: Duration, has: Option<Lease>, turn: &Turn) -> Result<Lease, Refusal> {
        let is_repeat = has.is_some() && has == self.previous;
        if has.is_some_and(|has| has != self.lease) && !is_repeat {
            return Err(fenced());
        }
        self.check_not_ending()?;
        if is_repeat {
            return Ok(self.lease);
        }
        self.renew(has, turn);
        self.timeout = timeout;
        if self.stage() == Some(Stage::Open) {
            self.decide(Outcome::Abort);
            self.check_not_ending()?;
        }
        self.transaction = None;
        Ok(self.lease)
    }

    fn renew(&mut self, previous: Option<Lease>, turn: &Turn) {
        self.lease = match self.lease {
            Lease { epoch: EPOCH_MAX.., .. } => new_lease(turn),
            Lease { producer, epoch } => Lease { producer, epoch: epoch + 1 },
        };
        self.previous = previous;
        self.has_changed = true;
    }

    pub fn begin(&mut self, id: TransactionId, turn: &Turn) {
        let began = turn.time.now();
        self.transaction = Some(Transaction {
            id,
            stage: Stage::Open,
            began,
            partitions: Partitions::new(),
            topic_ids: TopicIds::new(),
        });
        self.has_changed = true;
    }

    /// Gives up the transaction, unless it has done so already.
    pub fn hand_over(&mut self, to: NamespaceName) -> Result<(), Refusal> {
        match &mut self.transaction {
            _ if self.handed_to.is_some() => return Ok(()),
            Some(open) if open.stage == Stage::Open && open.partitions.is_empty() => {
                open.stage = Stage::Ended(Outcome::Abort);
            }
            Some(open) if open.stage == Stage::Open => return Err(spans_a_home(&to).into()),
            _ => return Err(not_open("the transaction has ended")),
        }
        self.handed_to = Some(to);
        self.has_changed = true;
        Ok(())
    }

    /// The reply that says where its transaction has gone, if it has.
    pub fn whereabouts(&self, turn: &Turn) -> Option<Reply> {
        let (to, transaction) = self.handed_to.clone().zip(self.transaction.as_ref())?;
        let left = self.timeout.saturating_sub(turn.time.age(transaction.began));
        Some(Reply::HandedOver { to, left_ms: left.as_millis() as u64 })
    }

    /// It adds all the partitions or none.
    pub fn join(
        &mut self,
        partitions: Partitions,
        topic_ids: &TopicIds,
        adding: Adding,
        turn: &Turn,
    ) -> Result<TransactionId, Refusal> {
        let open = self.transaction.as_ref().filter(|transaction| transaction.stage == Stage::Open);
        let none = Partitions::new();
        let had = match open {
            Some(open) => &open.partitions,
            None if adding == Adding::Anything => self.check_not_ending().map(|()| &none)?,
            None => return Err(not_open("the transaction has ended, or has not begun")),
        };
        let partitions = without(partitions, had);
        if !partitions.is_empty() {
            if adding == Adding::Nothing {
                return Err(not_open("the partition has not been added to the transaction"));
            }
            check_room(had, &partitions, turn.room)?;
        }
        if open.is_none() {
            self.begin(turn.new_id(false), turn);
        }
        let transaction = self.transaction.as_mut().expect("it is open");
        for (topic, indexes) in partitions {
            if let Some(id) = topic_ids.get(&topic) {
                transaction.topic_ids.entry(topic.clone()).or_insert(*id);
            }
            transaction.partitions.entry(topic).or_default().extend(indexes);
            self.has_changed = true;
        }
        Ok(transaction.id)
    }

    /// Decides the open transaction. Asking for the outcome that the last one had is a repeat.
    pub fn end(&mut self, outcome: Outcome) -> Result<(), Refusal> {
        match self.stage().map(Stage::outcome) {
            Some(None) => self.decide(outcome),
            Some(Some(decided)) if decided == outcome => {}
            Some(Some(Outcome::Abort)) => {
                return Err(not_open("the transaction was aborted, or has timed out"));
            }
            Some(Some(Outcome::Commit)) => return Err(not_open("the transaction has been committed")),
            None => return Err(not_open("no transaction has begun")),
        }
        Ok(())
    }

    /// Likewise, and moves on to the next epoch, so that no request of this transaction can touch the next one.
    pub fn end_and_renew(&mut self, lease: Lease, outcome: Outcome, turn: &Turn) -> Result<(), Refusal> {
        if self.previous == Some(lease) {
            return match self.stage() {
                Some(Stage::Open) => Err(fenced()),
                None if outcome == Outcome::Abort => Ok(()),
                _ => self.end(outcome),
            };
        }
        self.check(lease)?;
        self.check_not_ending()?;
        match (self.is_idle(), outcome) {
            (true, Outcome::Commit) => return Err(not_open("no transaction has begun")),
            // The producer cannot know whether a request of its own has begun one.
            (true, Outcome::Abort) => self.transaction = None,
            (false, _) => self.decide(outcome),
        }
        self.renew(Some(lease), turn);
        Ok(())
    }

    /// Aborts the open transaction behind its producer's back. The producer is fenced, or what it sent next would begin
    /// another transaction with only the rest of this one's work.
    pub fn force_abort(&mut self, turn: &Turn) {
        self.decide(Outcome::Abort);
        self.renew(None, turn);
    }

    fn decide(&mut self, outcome: Outcome) {
        let transaction = self.transaction.as_mut().filter(|transaction| transaction.stage == Stage::Open);
        transaction.expect("only an open transaction is decided").stage = Stage::Ending(outcome);
        self.has_changed = true;
    }

    /// Takes in that every partition has the outcome.
    pub fn finish(&mut self) {
        if let Some(transaction) = &mut self.transaction
            && let Stage::Ending(outcome) = transaction.stage
        {
            transaction.stage = Stage::Ended(outcome);
            transaction.partitions.clear();
            transaction.topic_ids.clear();
            self.has_changed = true;
        }
    }
}

/// An id is 63 random bits, like that of any other Kafka producer.
fn new_lease(turn: &Turn) -> Lease {
    Lease { producer: turn.rng.u64() >> 1, epoch: 0 }
}

fn without(mut partitions: Partitions, had: &Partitions) -> Partitions {
    partitions.retain(|topic, indexes| {
        indexes.retain(|index| had.get(topic).is_none_or(|had| !had.contains(index)));
        !indexes.is_empty()
    });
    partitions
}

fn bytes_of(partitions: &Partitions) -> usize {
    let each = partitions.iter();
    each.map(|(topic, indexes)| TOPIC_BYTES + 2 * topic.as_str().len() + PARTITION_BYTES * indexes.len())
        .sum()
}

fn check_room(had: &Partitions, new: &Partitions, room: usize) -> Result<(), Error> {
    let partitions: usize = had.values().chain(new.values()).map(|indexes| indexes.len()).sum();
    let topics = had.len() + new.keys().filter(|topic| !had.contains_key(*topic)).count();
    if partitions > PARTITIONS_MAX || topics > TOPICS_MAX {
        let message =
            format!("a transaction has at most {PARTITIONS_MAX} partitions, of at most {TOPICS_MAX} topics");
        return Err(Error::new(ErrorCode::TOO_LARGE, message));
    }
    if bytes_of(new) > room { Err(no_room()) } else { Ok(()) }
}

pub(super) fn no_room() -> Error {
    let message =
        "the coordinator has no room for more transactions: end some, or raise the broker's --memory-budget";
    Error::new(ErrorCode::QUOTA_EXCEEDED, message)
}

fn fenced() -> Refusal {
    let message =
        "a newer producer has the transactional id, or the transaction has timed out or was aborted";
    Error::new(ErrorCode::FENCED, message).into()
}

fn not_open(message: &str) -> Refusal {
    Error::new(ErrorCode::NOT_OPEN, message).into()
}
