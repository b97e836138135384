//! What brokers keep in the metadata store.
//!
//! | Key | Record |
//! |---|---|
//! | `brokers/<address>` | [`Member`], under the broker's lease |
//! | `owners/<topic id>/<partition>` | [`Ownership`]. Its revision guards every other write for the partition |
//! | `chains/<topic id>/<partition>/p<position>/<ledger id>` | [`ChainEntry`], for each ledger that the partition has. The first release wrote no position |
//! | `wake/<time>/<topic id>/<partition>` | [`Wake`]: from this time on, the partition must be loaded |
//! | `backlogs/<topic id>/<partition>` | [`crate::Backlogs`], as they were when it was last unloaded |

use std::collections::BTreeMap;

use geminga_ledger::LedgerId;
use geminga_log::Segment;
use geminga_log::compaction::Rewrite;
use geminga_log::{CopyVersion, LogId};
use geminga_metadata::Record;
use geminga_protocol::{Offset, Origin, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::positions::UNPOSITIONED;
use crate::chain_format;

pub const MEMBERS: &str = "brokers/";
pub const OWNERS: &str = "owners/";
pub const CHAINS: &str = "chains/";
pub const WAKE: &str = "wake/";
pub const BACKLOGS: &str = "backlogs/";

/// The wake time of a partition that is loaded. It stays if the owner dies or hands over, so another
/// broker loads the partition with no client asking, and ships what was not shipped.
pub const AWAKE: Timestamp = Timestamp(0);

/// One partition of one incarnation of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionKey {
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

pub fn wake_prefix(time: Timestamp) -> String {
    format!("{WAKE}{:020}/", time.0)
}

/// The ledger that a key under [`CHAINS`] names.
pub fn linked_ledger(key: &str) -> Option<LedgerId> {
    key.rsplit('/').next()?.parse().ok().map(LedgerId)
}

/// The position that such a key has.
pub fn linked_position(key: &str) -> u64 {
    let position = key.rsplit('/').nth(1).and_then(|part| part.strip_prefix('p')?.parse().ok());
    position.unwrap_or(UNPOSITIONED)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Random, and new each time the process starts.
    #[serde(rename = "life")]
    pub boot_id: u64,
    pub draining: bool,
    /// The advertised `host:port` of each of its listeners, by name.
    pub listeners: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl Record for Member {
    const KIND: &'static str = "broker";
}

/// One run of a broker's process. It is alive while the member at its address has the same `boot_id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub address: String,
    #[serde(rename = "life")]
    pub boot_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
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
    /// Whether it was given up before every remote region had been asked if it has lost anything.
    #[serde(default)]
    pub unchecked: bool,
    /// The region's era when `log` began.
    #[serde(default)]
    pub log_era: u32,
    /// The log that `log` continues, if their offsets agree up to some point.
    #[serde(default)]
    pub earlier_log: Option<EarlierLog>,
    /// The size of its messages, if it was given up in good order.
    #[serde(default)]
    pub bytes: Option<u64>,
    /// Likewise the version of its copy, if its namespace has a home.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<CopyVersion>,
    /// The region's [losses](crate::Lineage::losses) when it was loaded. After another, `version` may promise too much.
    #[serde(default, skip_serializing_if = "crate::lineage::is_zero")]
    pub losses: u32,
}

/// A log that a partition had before its present one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierLog {
    /// The region's era when it began.
    pub era: u32,
    /// Below this, its offsets mean what they mean now. The first load of the present log finds that out.
    pub end: Option<Offset>,
}

/// An origin that one run of a broker may go on in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    #[serde(rename = "life")]
    pub boot_id: u64,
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
#[serde(from = "chain_format::ChainEntry", into = "chain_format::ChainEntry")]
pub enum ChainEntry {
    Data(Option<Segment>),
    State,
    /// Compaction is writing it. It becomes data once it is complete.
    Rewriting(Rewrite),
    /// The compacted view of version 0.1, which a load migrates.
    Compacted(Option<Segment>),
}

impl Record for ChainEntry {
    const KIND: &'static str = "ledger link";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wake {
    /// The broker that loaded it last, if this is why it is awake.
    pub broker: Option<String>,
}

impl Record for Wake {
    const KIND: &'static str = "wake-up";
}

#[cfg(test)]
mod tests {
    use geminga_log::SegmentKind;
    use geminga_metadata::testing::{migrated, pinned};

    use super::*;

    #[test]
    fn members_and_wake_ups_keep_their_text() {
        pinned::<Member>(r#"1 {"life":1,"draining":true,"listeners":{"kafka":"k:1"}}"#);
        pinned::<Member>(r#"1 {"life":1,"draining":true,"listeners":{},"zone":"z"}"#);
        pinned::<Wake>(r#"1 {"broker":"b:1"}"#);
        let first =
            r#"1 {"owner":{"address":"a","life":1},"origin":{"region":"us","epoch":2},"loads":3,"wake":4"#;
        let unset = r#""log_era":0,"earlier_log":null,"bytes":null"#;
        migrated::<Ownership>(
            &format!("{first}}}"),
            &format!(
                r#"{first},"incarnation":null,"first_log":null,"resume":null,"unchecked":false,{unset}}}"#
            ),
        );
        let origin = r#"{"region":"us","epoch":7}"#;
        let resume = format!(r#"{{"life":6,"origin":{origin},"next_sequence":8}}"#);
        let second =
            format!(r#"{first},"incarnation":5,"first_log":{origin},"resume":{resume},"unchecked":true"#);
        migrated::<Ownership>(&format!("{second}}}"), &format!("{second},{unset}}}"));
        pinned::<Ownership>(&format!(
            r#"{second},"log_era":9,"earlier_log":{{"era":8,"end":10}},"bytes":11}}"#
        ));
        pinned::<Ownership>(&format!(
            r#"{second},{unset},"version":{{"writer":1,"step":2,"end":3}},"losses":4}}"#
        ));
    }

    #[test]
    fn a_chain_entry_keeps_its_json() {
        let summary = r#"{"ledger":80,"start":81,"end":82,"entries":83,"bytes":84,"first_append":85,"last_append":86,"min_time":87,"max_time":88,"lateness_ms":89,"origins":[[{"region":"us","epoch":1},{"start":90,"end":91}]]}"#;
        let segment = || Segment {
            end: 82,
            entries: 83,
            bytes: 84,
            first_append: Timestamp(85),
            last_append: Timestamp(86),
            min_time: Timestamp(87),
            max_time: Timestamp(88),
            lateness_ms: 89,
            origins: vec![(geminga_log::fixtures::origin("us"), 90..91)],
            ..Segment::empty(LedgerId(80), 81)
        };
        for (link, json) in [
            (ChainEntry::State, r#""state""#.into()),
            (ChainEntry::Data(None), r#"{"data":null}"#.into()),
            (ChainEntry::Data(Some(segment())), format!(r#"{{"data":{summary}}}"#)),
            (ChainEntry::Compacted(Some(segment())), format!(r#"{{"compacted":{summary}}}"#)),
            (
                ChainEntry::Data(Some(Segment {
                    lead_ms: 1,
                    kind: SegmentKind::View,
                    has_losses: true,
                    ..segment()
                })),
                format!(
                    r#"{{"data":{},"lead_ms":1,"kind":"view","has_losses":true}}}}"#,
                    summary.trim_end_matches('}')
                ),
            ),
            (
                ChainEntry::Rewriting(Rewrite {
                    offsets: 1..3,
                    last_end: 2,
                    kind: SegmentKind::Rewritten,
                    has_losses: false,
                }),
                r#"{"rewriting":{"start":1,"end":3,"last_end":2,"kind":"rewritten","has_losses":false}}"#
                    .into(),
            ),
        ] {
            assert_eq!(serde_json::to_string(&link).unwrap(), json);
            assert_eq!(serde_json::from_str::<ChainEntry>(&json).unwrap(), link);
        }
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
