//! What a mirror stores: its record and its brokers' reports in a metadata store, and notes in each partition's state.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use geminga_metadata::Record;
use geminga_protocol::admin::{MirrorProblem, MirrorSource};
use geminga_protocol::{Error, ErrorCode, Offset, Region, Result, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// One namespace's mirror.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mirror {
    /// Random, and new at each start.
    pub run: u64,
    pub phase: Phase,
    /// Where it runs, unless its namespace has a home.
    pub region: Region,
    /// The source's, so that another cluster at the same address is not taken for it.
    pub cluster_id: String,
    /// It has credentials only while it is followed.
    pub source: MirrorSource,
}

impl Record for Mirror {
    const KIND: &'static str = "mirror";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Following,
    Stopped,
    CutOver,
}

/// How far one broker has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// [`Mirror::run`].
    pub run: u64,
    /// When it last went through its partitions.
    pub as_of: Option<Timestamp>,
    /// How many topics and partitions the whole mirror has.
    pub topics: u64,
    pub partitions: u64,
    pub messages: Progress,
    /// The sum of a hash of each commit that its partitions have as the source does.
    pub commits_digest: u64,
    /// How many groups have commits in the whole mirror.
    pub groups: u64,
    pub schemas: u64,
    pub problems: Vec<MirrorProblem>,
    pub notes: Vec<MirrorProblem>,
}

impl Record for Report {
    const KIND: &'static str = "mirror's report";
}

/// The partitions of one broker whose end at the source it knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    pub partitions: u64,
    /// The sum of their ends here.
    pub ends: u64,
    /// The sum of a hash of each end.
    pub digest: u64,
    pub lag: u64,
    /// For some of the topics that have any.
    pub lag_by_topic: BTreeMap<String, u64>,
}

/// What a partition knows of its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// No batch that was copied is of a later leader's epoch.
    pub epoch: Option<i32>,
    /// The offsets below this that it lacks are from before the mirror, or are counted in `missed`.
    pub settled_to: Offset,
    /// How many offsets the source removed before they were copied, and the last run of them.
    pub missed: u64,
    pub last_missed: Range<Offset>,
    /// Whether the source has lost messages that were copied. It may have others at their offsets by now.
    pub is_truncated: bool,
}

/// A note is a version, a space and JSON, like a metadata record.
pub(crate) fn encode_note(note: &impl Serialize) -> Bytes {
    format!("1 {}", serde_json::to_string(note).expect("a note can be written as JSON")).into()
}

pub(crate) fn decode_note<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    stored.strip_prefix(b"1 ").and_then(|json| serde_json::from_slice(json).ok()).ok_or_else(|| {
        Error::new(ErrorCode::UNSUPPORTED, "a later version has written the mirror's note: upgrade this node")
    })
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;
    use geminga_protocol::admin::Commit;

    use super::*;

    #[test]
    fn records_keep_their_text_and_show_no_credentials() {
        let mirror: Mirror = pinned(concat!(
            r#"1 {"run":1,"phase":"following","region":"us","cluster_id":"c","source":{"brokers":["k:1"],"topics":"t","#,
            r#""tls":{"ca":"a","identity":["c","hidden"]},"#,
            r#""sasl":{"mechanism":"SCRAM-SHA-512","user":"hidden","password":"hidden"},"#,
            r#""registry":{"url":"http://r","tls":{},"basic_auth":["hidden","hidden"]}}}"#
        ));
        assert!(!format!("{mirror:?}").contains("hidden"));
        for phase in ["stopped", "cut_over"] {
            pinned::<Mirror>(&format!(
                r#"1 {{"run":1,"phase":"{phase}","region":"us","cluster_id":"c","source":{{"brokers":["k:1"]}}}}"#
            ));
        }
        pinned::<Report>(concat!(
            r#"1 {"run":1,"as_of":2,"topics":3,"partitions":4,"#,
            r#""messages":{"partitions":5,"ends":6,"digest":7,"lag":8,"lag_by_topic":{"t":8}},"#,
            r#""commits_digest":9,"groups":10,"schemas":11,"problems":[{"kind":"k","message":"m"}],"notes":[]}"#
        ));
    }

    #[test]
    fn notes_keep_their_text_and_a_later_version_is_refused() {
        let history = r#"1 {"epoch":1,"settled_to":9,"missed":3,"last_missed":{"start":6,"end":9},"is_truncated":true}"#;
        assert_eq!(encode_note(&decode_note::<History>(history.as_bytes()).unwrap()), history);
        assert_eq!(
            encode_note(&Commit { offset: 4, metadata: "m".into() }),
            r#"1 {"offset":4,"metadata":"m"}"#
        );
        assert_eq!(decode_note::<History>(b"2 {}").unwrap_err().code(), ErrorCode::UNSUPPORTED);
    }
}
