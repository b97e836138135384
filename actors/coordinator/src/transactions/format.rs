//! How transactions are kept in an internal partition. Each value is a Protocol Buffers message.
//!
//! | Key, after `transactions/` | Value |
//! |---|---|
//! | `named/<transactional id>` | a Kafka producer, with its latest transaction |
//! | `unnamed/<transaction's id>` | a transaction that has no transactional id |
//! | `missed/<transaction's id>` | when a commit was made that has missed a deleted topic |

use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::transaction::{Outcome, Partitions, Stage, TransactionId};
use geminga_protocol::{Result, Timestamp, TopicId, TopicName};

use super::{Key, Lease, TopicIds, holder};
use crate::format::{decode, encode, unknown};

/// What the keys of all transactions begin with.
pub const KEY_PREFIX: &str = "transactions/";

/// In the order of their stored numbers, which start at 1.
const STAGES: [Stage; 5] = [
    Stage::Open,
    Stage::Ending(Outcome::Commit),
    Stage::Ending(Outcome::Abort),
    Stage::Ended(Outcome::Commit),
    Stage::Ended(Outcome::Abort),
];

#[derive(prost::Message)]
struct Holder {
    #[prost(message, required, tag = "1")]
    lease: StoredLease,
    #[prost(message, optional, tag = "2")]
    previous: Option<StoredLease>,
    #[prost(uint64, tag = "3")]
    timeout_ms: u64,
    #[prost(uint64, tag = "4")]
    used: u64,
    #[prost(message, optional, tag = "5")]
    transaction: Option<Transaction>,
    #[prost(string, tag = "6")]
    role: String,
    #[prost(string, optional, tag = "7")]
    handed_to: Option<String>,
}

#[derive(prost::Message)]
struct StoredLease {
    #[prost(fixed64, tag = "1")]
    producer: u64,
    #[prost(uint32, tag = "2")]
    epoch: u32,
}

#[derive(prost::Message)]
struct Transaction {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint32, tag = "2")]
    stage: u32,
    #[prost(uint64, tag = "3")]
    began: u64,
    #[prost(message, repeated, tag = "4")]
    topics: Vec<Topic>,
}

#[derive(prost::Message)]
struct Topic {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, repeated, tag = "2")]
    partitions: Vec<u32>,
    #[prost(fixed64, optional, tag = "3")]
    id: Option<u64>,
}

pub(super) fn key(key: &Key) -> String {
    match key {
        Key::Named(name) => format!("{KEY_PREFIX}named/{name}"),
        Key::Unnamed(id) => format!("{KEY_PREFIX}unnamed/{id}"),
        Key::Missed(id) => format!("{KEY_PREFIX}missed/{id}"),
    }
}

pub(super) fn value(holder: &holder::Holder) -> Bytes {
    let lease = |Lease { producer, epoch }| StoredLease { producer, epoch: epoch.into() };
    let transaction = holder.transaction.as_ref().map(|transaction| {
        let topics = transaction.partitions.iter();
        Transaction {
            id: transaction.id.0,
            stage: (1..)
                .zip(STAGES)
                .find(|(_, stage)| *stage == transaction.stage)
                .expect("all are listed")
                .0,
            began: transaction.began.0,
            topics: topics
                .map(|(name, indexes)| Topic {
                    name: name.to_string(),
                    partitions: indexes.iter().copied().collect(),
                    id: transaction.topic_ids.get(name).map(|id| id.0),
                })
                .collect(),
        }
    });
    encode(Holder {
        lease: lease(holder.lease),
        previous: holder.previous.map(lease),
        timeout_ms: holder.timeout.as_millis() as u64,
        used: holder.used.0,
        role: holder.role.clone(),
        handed_to: holder.handed_to.as_ref().map(ToString::to_string),
        transaction,
    })
}

pub(super) fn read(key: &str, value: &[u8]) -> Result<(Key, holder::Holder)> {
    let key = match key.strip_prefix(KEY_PREFIX).and_then(|rest| rest.split_once('/')) {
        Some(("named", name)) => Key::Named(name.parse()?),
        Some(("unnamed", id)) => Key::Unnamed(id.parse()?),
        Some(("missed", id)) => Key::Missed(id.parse()?),
        _ => return Err(unknown(format_args!("the key {key:?}"))),
    };
    let Holder { lease, previous, timeout_ms, used, transaction, role, handed_to } = decode(value)?;
    let holder = holder::Holder {
        lease: read_lease(lease)?,
        previous: previous.map(read_lease).transpose()?,
        timeout: Duration::from_millis(timeout_ms),
        transaction: transaction.map(read_transaction).transpose()?,
        used: Timestamp(used),
        role,
        handed_to: handed_to.map(|namespace| namespace.parse()).transpose()?,
        has_changed: false,
    };
    Ok((key, holder))
}

fn read_lease(StoredLease { producer, epoch }: StoredLease) -> Result<Lease> {
    Ok(Lease { producer, epoch: epoch.try_into().map_err(|_| unknown(format_args!("the epoch {epoch}")))? })
}

fn read_transaction(Transaction { id, stage, began, topics }: Transaction) -> Result<holder::Transaction> {
    let known = (1..).zip(STAGES).find(|(number, _)| *number == stage);
    let (mut partitions, mut topic_ids) = (Partitions::new(), TopicIds::new());
    for topic in topics {
        let name: TopicName = topic.name.parse()?;
        topic_ids.extend(topic.id.map(|id| (name.clone(), TopicId(id))));
        partitions.insert(name, topic.partitions.into_iter().collect());
    }
    Ok(holder::Transaction {
        id: TransactionId(id),
        stage: known.ok_or_else(|| unknown(format_args!("a transaction at stage {stage}")))?.1,
        began: Timestamp(began),
        partitions,
        topic_ids,
    })
}
