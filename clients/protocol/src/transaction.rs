//! Transactions: what names one, how it ends, and how it is described.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Origin, Result, Timestamp, TopicName};

/// The longest that a transaction may stay open. It is what Flink asks for by default.
pub const TIMEOUT_MAX: Duration = Duration::from_secs(3600);
/// The most partitions in one transaction, counting those in which it only commits or acks.
pub const PARTITIONS_MAX: usize = 10_000;
/// The most topics that those may be of.
pub const TOPICS_MAX: usize = 1000;

/// Partitions, by topic.
pub type Partitions = BTreeMap<TopicName, BTreeSet<u32>>;

/// Names one transaction of a namespace. It is random, so no store that is restored gives it out again.
///
/// It is sent as its 16 hex digits, since many readers of JSON round so large a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TransactionId(pub u64);

impl Display for TransactionId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TransactionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        number.map(Self).ok_or_else(|| {
            Error::invalid(format!("{text:?} is no transaction's id, which has 16 hex digits"))
        })
    }
}

impl From<TransactionId> for String {
    fn from(id: TransactionId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for TransactionId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// All that it did takes effect.
    Commit,
    /// None of it does.
    Abort,
}

/// What a partition is told when a transaction ends.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub id: TransactionId,
    pub outcome: Outcome,
    /// The portions that other regions are to look for, once they have this partition's.
    pub next: Vec<Portion>,
}

impl End {
    /// One that names no other partition.
    pub fn new(id: TransactionId, outcome: Outcome) -> Self {
        Self { id, outcome, next: Vec::new() }
    }
}

/// What a transaction has written to one partition, by where that ends.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Portion {
    pub topic: TopicName,
    pub partition: u32,
    pub origin: Origin,
    /// The origin's sequence after its last message.
    pub end: u64,
}

/// How far a transaction has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It is undecided.
    Open,
    /// It is decided, and its partitions are being told.
    Ending(Outcome),
    /// They all have the outcome.
    Ended(Outcome),
}

impl Stage {
    /// How it ends, once that is decided.
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Open => None,
            Self::Ending(outcome) | Self::Ended(outcome) => Some(outcome),
        }
    }
}

/// A transaction as its coordinator knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TransactionInfo {
    /// Its id.
    pub id: TransactionId,
    /// The `transactional.id` of its producer, if that is one of Kafka's.
    pub transactional_id: Option<String>,
    /// How far it has got.
    pub stage: Stage,
    /// When it began.
    pub began: Timestamp,
    /// It is aborted if it is still open after this long.
    pub timeout_ms: u64,
    /// The partitions in which it has written, committed or acked.
    pub partitions: Partitions,
}
