//! What brokers keep in the metadata store.
//!
//! | Key | Record |
//! |---|---|
//! | `brokers/<address>` | [`Member`], under the broker's lease |
//! | `owners/<topic id>/<partition>` | [`Ownership`]. Its revision guards every other write for the partition |
//! | `chains/<topic id>/<partition>/p<position>/<ledger id>` | [`Link`], for each ledger that the partition has. The first release wrote no position |
//! | `wake/<time>/<topic id>/<partition>` | [`Wake`]: from this time on, the partition must be loaded |
//! | `backlogs/<topic id>/<partition>` | [`crate::Backlogs`], as they were when it was last unloaded |

use std::collections::BTreeMap;

use geminga_ledger::LedgerId;
use geminga_metadata::Record;
use geminga_protocol::{Origin, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::positions::UNPOSITIONED;
use crate::LogId;
use crate::log::Segment;
use crate::state::format::link;

pub(crate) const MEMBERS: &str = "brokers/";
pub(crate) const OWNERS: &str = "owners/";
pub(crate) const CHAINS: &str = "chains/";
pub(crate) const WAKE: &str = "wake/";
pub(crate) const BACKLOGS: &str = "backlogs/";

/// The wake time of a partition that is loaded. It stays if the owner dies or hands over, so another
/// broker loads the partition with no client asking, and ships what was not shipped.
pub(crate) const AWAKE: Timestamp = Timestamp(0);

/// One partition of one life of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionKey {
    pub topic: TopicId,
    pub index: u32,
}

impl std::fmt::Display for PartitionKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.topic, self.index)
    }
}

impl PartitionKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (topic, index) = text.split_once('/')?;
        Some(Self { topic: TopicId(u64::from_str_radix(topic, 16).ok()?), index: index.parse().ok()? })
    }

    pub fn owner_key(self) -> String {
        format!("{OWNERS}{self}")
    }

    pub fn backlog_key(self) -> String {
        format!("{BACKLOGS}{self}")
    }

    pub fn chain_prefix(self) -> String {
        format!("{CHAINS}{self}/")
    }

    pub fn link_key(self, position: u64, ledger: LedgerId) -> String {
        match position {
            UNPOSITIONED => format!("{CHAINS}{self}/{:020}", ledger.0),
            _ => format!("{CHAINS}{self}/p{position:020}/{:020}", ledger.0),
        }
    }

    pub fn wake_key(self, time: Timestamp) -> String {
        format!("{}{self}", wake_prefix(time))
    }
}

pub(crate) fn wake_prefix(time: Timestamp) -> String {
    format!("{WAKE}{:020}/", time.0)
}

/// The ledger that a key under [`CHAINS`] names.
pub(crate) fn linked_ledger(key: &str) -> Option<LedgerId> {
    key.rsplit('/').next()?.parse().ok().map(LedgerId)
}

/// The position that such a key has.
pub(crate) fn linked_position(key: &str) -> u64 {
    let position = key.rsplit('/').nth(1).and_then(|part| part.strip_prefix('p')?.parse().ok());
    position.unwrap_or(UNPOSITIONED)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Random, and new each time the process starts.
    pub life: u64,
    pub draining: bool,
    /// The advertised `host:port` of each of its listeners, by name.
    pub listeners: BTreeMap<String, String>,
}

impl Record for Member {
    const KIND: &'static str = "broker";
}

/// One life of a broker. It is alive while the member at its address has the same `life`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub address: String,
    pub life: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ownership {
    pub owner: Option<Owner>,
    #[serde(rename = "origin")]
    pub log: LogId,
    /// How often the partition was loaded before.
    pub loads: u64,
    /// The time in its key under [`WAKE`].
    pub wake: Option<Timestamp>,
    /// The region's incarnation that `log` belongs to. If it is absent, that is the first.
    #[serde(default)]
    pub incarnation: Option<u64>,
    /// The first `log` that it had, if that may have been another. Its producers' marks go back to then.
    #[serde(default)]
    pub first_log: Option<LogId>,
    /// Where its last owner left off, if that gave it up in good order.
    #[serde(default)]
    pub resume: Option<Resume>,
    /// Whether it was given up before every follower had been asked if it has lost anything.
    #[serde(default)]
    pub unchecked: bool,
}

/// An origin that one life of a broker may go on in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Resume {
    pub life: u64,
    pub origin: Origin,
    pub next_sequence: u64,
}

impl Ownership {
    /// What its producers' marks belong to. Unlike its offsets, they hold across the region's incarnations.
    pub fn first_log(&self) -> &LogId {
        self.first_log.as_ref().unwrap_or(&self.log)
    }
}

impl Record for Ownership {
    const KIND: &'static str = "partition";
}

/// What a ledger is to its partition. A summary is there once the ledger is complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "link::Link", into = "link::Link")]
pub(crate) enum Link {
    Data(Option<Segment>),
    State,
    Compacted(Option<Segment>),
}

impl Record for Link {
    const KIND: &'static str = "ledger link";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wake {
    /// The broker that loaded it last, if this is why it is awake.
    pub broker: Option<String>,
}

impl Record for Wake {
    const KIND: &'static str = "wake-up";
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::{migrated, pinned};

    use super::*;

    #[test]
    fn members_and_wake_ups_keep_their_text() {
        pinned::<Member>(r#"1 {"life":1,"draining":true,"listeners":{"kafka":"k:1"}}"#);
        pinned::<Wake>(r#"1 {"broker":"b:1"}"#);
        let first =
            r#"1 {"owner":{"address":"a","life":1},"origin":{"region":"us","epoch":2},"loads":3,"wake":4"#;
        migrated::<Ownership>(
            &format!("{first}}}"),
            &format!(r#"{first},"incarnation":null,"first_log":null,"resume":null,"unchecked":false}}"#),
        );
        let origin = r#"{"region":"us","epoch":7}"#;
        let resume = format!(r#"{{"life":6,"origin":{origin},"next_sequence":8}}"#);
        pinned::<Ownership>(&format!(
            r#"{first},"incarnation":5,"first_log":{origin},"resume":{resume},"unchecked":true}}"#
        ));
    }

    #[test]
    fn keys_keep_their_text() {
        let key = PartitionKey { topic: TopicId(0xab), index: 2 };
        assert_eq!(key.owner_key(), "owners/00000000000000ab/2");
        assert_eq!(key.backlog_key(), "backlogs/00000000000000ab/2");
        assert_eq!(key.wake_key(Timestamp(3)), "wake/00000000000000000003/00000000000000ab/2");
        let link = |position| key.link_key(position, LedgerId(4));
        assert_eq!(link(UNPOSITIONED), "chains/00000000000000ab/2/00000000000000000004");
        assert_eq!(link(5), "chains/00000000000000ab/2/p00000000000000000005/00000000000000000004");
    }
}
