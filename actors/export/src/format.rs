//! What an export stores and hands out, as JSON. The names in [`Shape`] and [`Plan`] are part of it.

use std::collections::BTreeMap;

use geminga_protocol::{MessageId, Offset, Origin, TopicId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::data::Shape;
use crate::plan::Plan;

pub(crate) const CHECKPOINT_VERSION: u64 = 1;
pub(crate) const TICKET_VERSION: u64 = 1;

/// The state of an export's directory.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub version: u64,
    /// The part of the request that must stay the same.
    pub options: Map<String, Value>,
    pub topic_id: TopicId,
    pub marks: BTreeMap<u32, Mark>,
    /// The type of `data` in the latest files.
    pub data: Option<Shape>,
    /// How many file numbers have been used.
    pub files: u64,
    /// The last commit's files, which may still be in staging.
    pub pending: Vec<Part>,
}

/// How far a partition has been written.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub origin: Origin,
    pub next_offset: Offset,
    /// The offset and id of one of the last messages, by which a restore of the region is noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landmark: Option<(Offset, MessageId)>,
}

/// One Parquet file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub number: u64,
    pub date: String,
}

/// A Flight ticket. Any broker takes it, so it may outlive the release that issued it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Issued {
    pub ticket_version: u64,
    pub plan: Plan,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn pinned<T: Serialize + DeserializeOwned>(golden: Value) {
        assert_eq!(serde_json::to_value(T::deserialize(&golden).unwrap()).unwrap(), golden);
    }

    #[test]
    fn a_checkpoint_keeps_its_json() {
        let origin = json!({"region": "us", "epoch": 1});
        let landmark = json!([2, {"origin": origin, "partition": 1, "sequence": 3}]);
        pinned::<Checkpoint>(json!({
            "version": 1,
            "options": {"topic": "a/b/c", "since": null},
            "topic_id": 4,
            "marks": {
                "0": {"origin": origin, "next_offset": 5},
                "1": {"origin": origin, "next_offset": 6, "landmark": landmark},
            },
            "data": "json",
            "files": 7,
            "pending": [{"number": 6, "date": "2026-03-01"}],
        }));
    }

    #[test]
    fn every_shape_keeps_its_json() {
        let plain = "null bool int32 int64 u_int64 float32 float64 text bytes date json";
        plain.split(' ').for_each(|shape| pinned::<Shape>(shape.into()));
        for width in ["Double", "Signed", "Unsigned", "Wider"] {
            let numbers = json!({"digits": [1, 2], "width": width, "has_negative": true, "has_float": false});
            pinned::<Shape>(json!({"numbers": numbers}));
        }
        pinned::<Vec<Shape>>(json!([
            {"decimal": [9, 2]},
            {"time": "millis"},
            {"timestamp": "micros"},
            {"local_timestamp": "nanos"},
            {"list": {"map": "text"}},
            {"struct": [
                {"name": "a", "keys": ["a", "A"], "shape": "bool"},
                {"name": "b", "keys": ["b"], "shape": "int32", "required": true, "default": "1"},
                {"name": "_map", "keys": [], "shape": {"map": "json"}},
            ]},
        ]));
    }

    #[test]
    fn a_ticket_keeps_its_json() {
        let origin = json!({"region": "us", "epoch": 1});
        let columns =
            "partition offset id origin producer publish_time event_time key headers value data error";
        for source in [json!("Registered"), json!("Inferred"), json!({"Given": "\"long\""})] {
            let plan = json!({
                "topic": "a/b/c",
                "topic_id": 2,
                "slices": [{"partition": 3, "origin": origin, "offsets": {"start": 4, "end": 5}, "view_end": 6}],
                "filter": {"since": 7, "until": 8, "origins": ["eu"]},
                "columns": Vec::from_iter(columns.split(' ')),
                "typing": {"shape": "int64", "source": source},
                "skip_expired": true,
                "refuses_unreadable": true,
            });
            pinned::<Issued>(json!({"ticket_version": 1, "plan": plan}));
        }
    }
}
