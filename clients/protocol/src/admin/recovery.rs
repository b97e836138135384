//! What came of rebuilding a region's metadata from its storage nodes.

use serde::{Deserialize, Serialize};

use crate::{Region, TopicName};

/// What a recovery did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct RecoveryReport {
    /// The region that answered.
    pub region: Region,
    /// False if its store was in order, and nothing was done.
    pub recovered: bool,
    /// The storage nodes that took part, each as its id and address.
    pub storage_nodes: Vec<String>,
    /// Those that it went on without.
    pub absent_nodes: Vec<String>,
    /// How many ledgers the store did not list, and now does.
    pub ledgers_put_back: u64,
    /// How many say nothing of where they belong. They stay on their storage nodes.
    pub ledgers_unplaced: u64,
    /// The topics that need an operator's look, the gravest first. It has at most 1,000, and the log has all.
    pub topics: Vec<RecoveredTopic>,
}

/// One thing that a recovery found of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct RecoveredTopic {
    /// What it found.
    pub outcome: RecoveryOutcome,
    /// Of which. It may be the one that has a namespace's groups, `TENANT/NAMESPACE/$coordinators`.
    #[serde(deserialize_with = "TopicName::deserialize_stored")]
    pub topic: TopicName,
}

/// What a recovery can find of a topic, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
#[serde(rename_all = "kebab-case")]
pub enum RecoveryOutcome {
    /// Some of it may be only on storage nodes that took no part.
    Incomplete,
    /// Messages that have no place in the topic of this name are in the trash.
    Trashed,
    /// A partition's acks do not fit its messages, so subscriptions start over there.
    AcksLost,
    /// The store did not have it.
    Recreated,
    /// The store had it with policies that keep less than it last did.
    PoliciesRaised,
}

impl RecoveryOutcome {
    /// What it means, and what to do.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Incomplete => {
                "part of it may be only on storage nodes that took no part: bring them back and run `geminga cluster \
                 recover --force`, or see `geminga cluster give-up`"
            }
            Self::Trashed => {
                "messages that have no place under this name are in the trash: see `geminga trash list`, and restore \
                 them with --as"
            }
            Self::AcksLost => "some of its acks are lost, so subscriptions get messages again",
            Self::Recreated => "it was made again from its ledgers: check its rights and schemas",
            Self::PoliciesRaised => {
                "it was given the policies by which it last kept more: see `geminga topic describe`"
            }
        }
    }
}
