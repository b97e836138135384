//! Sharing partitions out among members, for groups in which the coordinator does that.

mod assignors;
mod format;
mod overlap;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};

pub use self::assignors::{Assignor, Subscriber};
pub(crate) use self::format::{StoredPartitions, decode_topics, encode_topics};
pub use self::overlap::OVERLAPPING_ASSIGNOR;
pub(crate) use self::overlap::{OVERLAP_BYTES, overlapping};
pub use self::subscription::{Pattern, Subscription, TopicShape, Topics, Wanted};

/// The id by which clients know a topic. One that is deleted and made again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicUuid(pub u128);

pub type Partition = (TopicUuid, u32);

/// A set of partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment(BTreeMap<TopicUuid, BTreeSet<u32>>);

impl Assignment {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }

    pub fn contains(&self, (topic, index): Partition) -> bool {
        self.0.get(&topic).is_some_and(|indexes| indexes.contains(&index))
    }

    /// Says whether it is new.
    pub fn insert(&mut self, (topic, index): Partition) -> bool {
        self.0.entry(topic).or_default().insert(index)
    }

    pub fn remove(&mut self, (topic, index): Partition) {
        if let Some(indexes) = self.0.get_mut(&topic) {
            indexes.remove(&index);
            if indexes.is_empty() {
                self.0.remove(&topic);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Partition> {
        self.0.iter().flat_map(|(topic, indexes)| indexes.iter().map(|index| (*topic, *index)))
    }

    /// Each topic of which it has some.
    pub fn topics(&self) -> impl Iterator<Item = (TopicUuid, &BTreeSet<u32>)> {
        self.0.iter().map(|(topic, indexes)| (*topic, indexes))
    }

    pub fn without(&self, other: &Self) -> Self {
        self.iter().filter(|partition| !other.contains(*partition)).collect()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|partition| other.contains(partition))
    }
}

impl FromIterator<Partition> for Assignment {
    fn from_iter<I: IntoIterator<Item = Partition>>(partitions: I) -> Self {
        let mut assignment = Self::default();
        for partition in partitions {
            assignment.insert(partition);
        }
        assignment
    }
}
