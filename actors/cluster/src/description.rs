//! What a partition says of each of its ledgers on the storage nodes, as a tagged message.
//!
//! It is enough to put the ledger back in its place, should the metadata store lose it.

use geminga_catalog::Topic;
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Timestamp, TopicId, TopicName};
use prost::Message;
use serde_json::json;

use super::records::{ChainEntry, PartitionKey};

/// A ledger's place, and its topic as it was when the ledger was made.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub key: PartitionKey,
    pub position: u64,
    /// It has no summary.
    pub link: ChainEntry,
    pub made: Timestamp,
    pub topic: Topic,
}

#[derive(Message)]
struct Stored {
    #[prost(fixed64, tag = "1")]
    topic: u64,
    #[prost(uint32, tag = "2")]
    index: u32,
    #[prost(uint64, tag = "3")]
    position: u64,
    /// 1 for data, 2 for state, and 3 for what compaction wrote.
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
    /// The policies in force that differ from the built-in defaults, as a JSON object.
    #[prost(string, tag = "10")]
    policies: String,
    /// With role 3, its link as JSON.
    #[prost(string, tag = "11")]
    link: String,
}

impl Description {
    pub fn new(topic: &Topic, index: u32, position: u64, link: ChainEntry, made: Timestamp) -> Self {
        Self { key: PartitionKey { topic: topic.id, index }, position, link, made, topic: topic.clone() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let stored = Stored {
            topic: self.key.topic.0,
            index: self.key.index,
            position: self.position,
            role: match self.link {
                ChainEntry::Data(_) => 1,
                ChainEntry::State => 2,
                ChainEntry::Rewriting(_) | ChainEntry::Compacted(_) => 3,
            },
            link: match self.link {
                ChainEntry::Data(_) | ChainEntry::State => String::new(),
                ChainEntry::Rewriting(_) | ChainEntry::Compacted(_) => json!(self.link).to_string(),
            },
            made: self.made.0,
            name: self.topic.name.to_string(),
            incarnation: self.topic.incarnation.map(|id| id.0),
            partitions: self.topic.partitions,
            partitioned: self.topic.partitioned,
            policies: unusual(&self.topic.policies),
        };
        stored.encode_to_vec()
    }

    /// `None` for one that this build cannot place.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let stored = Stored::decode(bytes).ok()?;
        Some(Self {
            key: PartitionKey { topic: TopicId(stored.topic), index: stored.index },
            position: stored.position,
            link: match stored.role {
                1 => ChainEntry::Data(None),
                2 => ChainEntry::State,
                3 => serde_json::from_str(&stored.link).ok()?,
                _ => return None,
            },
            made: Timestamp(stored.made),
            topic: Topic {
                name: TopicName::parse_stored(&stored.name).ok()?,
                id: TopicId(stored.topic),
                incarnation: stored.incarnation.map(TopicId),
                partitions: stored.partitions,
                partitioned: stored.partitioned,
                policies: serde_json::from_str(&stored.policies).ok()?,
            },
        })
    }
}

fn unusual(policies: &EffectivePolicies) -> String {
    let (mut policies, defaults) = (json!(policies), json!(EffectivePolicies::default()));
    if let Some(policies) = policies.as_object_mut() {
        policies.retain(|name, value| defaults.get(name) != Some(value));
    }
    policies.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_keeps_its_bytes() {
        let mut policies = EffectivePolicies::default();
        policies.retention_ms = geminga_protocol::policy::Limit::Max(0);
        let topic = Topic {
            name: "a/b/c".parse().unwrap(),
            id: TopicId(1),
            incarnation: Some(TopicId(7)),
            partitions: 8,
            partitioned: true,
            policies,
        };
        let description = Description::new(&topic, 2, 3, ChainEntry::State, Timestamp(5));
        let golden = b"\x09\x01\0\0\0\0\0\0\0\x10\x02\x18\x03\x20\x02\x28\x05\x32\x05a/b/c\
                       \x39\x07\0\0\0\0\0\0\0\x40\x08\x48\x01\x52\x12{\"retention_ms\":0}";
        assert_eq!(description.encode(), &golden[..]);
        assert_eq!(Description::decode(golden), Some(description));
    }
}
