//! What a partition says of each of its ledgers on the storage nodes, as a tagged message.
//!
//! It is enough to put the ledger back in its place, should the metadata store lose it.

use geminga_catalog::Topic;
use geminga_protocol::policy::Limit;
use geminga_protocol::{Timestamp, TopicId, TopicName};
use prost::Message;

use super::records::{Link, PartitionKey};

/// A ledger's place, and its topic as it was when the ledger was made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Description {
    pub key: PartitionKey,
    pub position: u64,
    /// It has no summary.
    pub link: Link,
    pub made: Timestamp,
    pub name: TopicName,
    pub incarnation: Option<TopicId>,
    pub partitions: u32,
    pub partitioned: bool,
    pub retention_ms: Limit,
    pub retention_bytes: Limit,
    pub replicas: u8,
    pub ack_quorum: u8,
}

#[derive(Message)]
struct Stored {
    #[prost(fixed64, tag = "1")]
    topic: u64,
    #[prost(uint32, tag = "2")]
    index: u32,
    #[prost(uint64, tag = "3")]
    position: u64,
    /// 1 for data, 2 for state, 3 for a compacted view.
    #[prost(uint32, tag = "4")]
    role: u32,
    #[prost(uint64, tag = "5")]
    made: u64,
    #[prost(string, tag = "6")]
    name: String,
    #[prost(fixed64, optional, tag = "7")]
    incarnation: Option<u64>,
    #[prost(uint32, tag = "8")]
    partitions: u32,
    #[prost(bool, tag = "9")]
    partitioned: bool,
    #[prost(uint64, optional, tag = "10")]
    retention_ms: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    retention_bytes: Option<u64>,
    #[prost(uint32, tag = "12")]
    replicas: u32,
    #[prost(uint32, tag = "13")]
    ack_quorum: u32,
}

impl Description {
    pub fn new(topic: &Topic, index: u32, position: u64, link: Link, made: Timestamp) -> Self {
        Self {
            key: PartitionKey { topic: topic.id, index },
            position,
            link,
            made,
            name: topic.name.clone(),
            incarnation: topic.incarnation,
            partitions: topic.partitions,
            partitioned: topic.partitioned,
            retention_ms: topic.policies.retention_ms,
            retention_bytes: topic.policies.retention_bytes,
            replicas: topic.policies.replicas,
            ack_quorum: topic.policies.ack_quorum,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let stored = Stored {
            topic: self.key.topic.0,
            index: self.key.index,
            position: self.position,
            role: match self.link {
                Link::Data(_) => 1,
                Link::State => 2,
                Link::Compacted(_) => 3,
            },
            made: self.made.0,
            name: self.name.to_string(),
            incarnation: self.incarnation.map(|id| id.0),
            partitions: self.partitions,
            partitioned: self.partitioned,
            retention_ms: self.retention_ms.get(),
            retention_bytes: self.retention_bytes.get(),
            replicas: self.replicas.into(),
            ack_quorum: self.ack_quorum.into(),
        };
        stored.encode_to_vec()
    }

    /// `None` for one that this build cannot place.
    #[cfg(test)]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let stored = Stored::decode(bytes).ok()?;
        Some(Self {
            key: PartitionKey { topic: TopicId(stored.topic), index: stored.index },
            position: stored.position,
            link: match stored.role {
                1 => Link::Data(None),
                2 => Link::State,
                3 => Link::Compacted(None),
                _ => return None,
            },
            made: Timestamp(stored.made),
            name: stored.name.parse().ok()?,
            incarnation: stored.incarnation.map(TopicId),
            partitions: stored.partitions,
            partitioned: stored.partitioned,
            retention_ms: stored.retention_ms.map_or(Limit::Unlimited, Limit::Max),
            retention_bytes: stored.retention_bytes.map_or(Limit::Unlimited, Limit::Max),
            replicas: stored.replicas.try_into().ok()?,
            ack_quorum: stored.ack_quorum.try_into().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_keeps_its_bytes() {
        let description = Description {
            key: PartitionKey { topic: TopicId(1), index: 2 },
            position: 3,
            link: Link::State,
            made: Timestamp(5),
            name: "a/b/c".parse().unwrap(),
            incarnation: Some(TopicId(7)),
            partitions: 8,
            partitioned: true,
            retention_ms: Limit::Max(0),
            retention_bytes: Limit::Unlimited,
            replicas: 3,
            ack_quorum: 2,
        };
        let golden = b"\x09\x01\0\0\0\0\0\0\0\x10\x02\x18\x03\x20\x02\x28\x05\x32\x05a/b/c\
                       \x39\x07\0\0\0\0\0\0\0\x40\x08\x48\x01\x50\x00\x60\x03\x68\x02";
        assert_eq!(description.encode(), &golden[..]);
        assert_eq!(Description::decode(golden), Some(description));
    }
}
