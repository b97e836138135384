//! Assignments and topics as they are stored.

use bytes::Bytes;
use geminga_protocol::Result;

use super::{Assignment, TopicShape, TopicUuid, Topics};
use crate::format::{decode, encode};

#[derive(Clone, Copy, prost::Message)]
struct StoredUuid {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl From<TopicUuid> for StoredUuid {
    fn from(uuid: TopicUuid) -> Self {
        Self { high: (uuid.0 >> 64) as u64, low: uuid.0 as u64 }
    }
}

impl From<StoredUuid> for TopicUuid {
    fn from(StoredUuid { high, low }: StoredUuid) -> Self {
        Self(u128::from(high) << 64 | u128::from(low))
    }
}

/// The part of an [`Assignment`] that is in one topic.
#[derive(prost::Message)]
pub(crate) struct StoredPartitions {
    #[prost(message, required, tag = "1")]
    topic: StoredUuid,
    #[prost(uint32, repeated, tag = "2")]
    indexes: Vec<u32>,
}

impl StoredPartitions {
    pub fn of(assignment: &Assignment) -> Vec<Self> {
        let topics = assignment.topics();
        topics
            .map(|(topic, of)| Self { topic: topic.into(), indexes: of.iter().copied().collect() })
            .collect()
    }

    pub fn join(stored: Vec<Self>) -> Assignment {
        let each = |Self { topic, indexes }| indexes.into_iter().map(move |index| (topic.into(), index));
        stored.into_iter().flat_map(each).collect()
    }
}

#[derive(prost::Message)]
struct StoredTopics {
    #[prost(message, repeated, tag = "1")]
    by_name: Vec<StoredTopic>,
    #[prost(message, repeated, tag = "2")]
    matches: Vec<StoredMatches>,
}

#[derive(prost::Message)]
struct StoredTopic {
    #[prost(string, tag = "1")]
    name: String,
    /// It is absent if there is no such topic.
    #[prost(message, optional, tag = "2")]
    uuid: Option<StoredUuid>,
    #[prost(uint32, tag = "3")]
    partitions: u32,
}

#[derive(prost::Message)]
struct StoredMatches {
    #[prost(string, tag = "1")]
    pattern: String,
    #[prost(string, repeated, tag = "2")]
    names: Vec<String>,
}

pub(crate) fn encode_topics(topics: &Topics) -> Bytes {
    let by_name = topics.by_name.iter().map(|(name, shape)| StoredTopic {
        name: name.clone(),
        uuid: shape.map(|shape| shape.uuid.into()),
        partitions: shape.map_or(0, |shape| shape.partitions),
    });
    let matches = topics.matches.iter().map(|(pattern, names)| StoredMatches {
        pattern: pattern.clone(),
        names: names.iter().cloned().collect(),
    });
    encode(StoredTopics { by_name: by_name.collect(), matches: matches.collect() })
}

pub(crate) fn decode_topics(value: &[u8]) -> Result<Topics> {
    let StoredTopics { by_name, matches } = decode(value)?;
    let by_name = by_name.into_iter().map(|StoredTopic { name, uuid, partitions }| {
        (name, uuid.map(|uuid| TopicShape { uuid: uuid.into(), partitions }))
    });
    let matches = matches.into_iter().map(|it| (it.pattern, it.names.into_iter().collect()));
    Ok(Topics { by_name: by_name.collect(), matches: matches.collect() })
}
