//! How a [`Note`] is stored: a version byte, and then a tagged message.

use std::collections::{BTreeMap, BTreeSet};

use geminga_broker::{LogId, tagged};
use geminga_protocol::{Error, ErrorCode, Origin, Result, TopicId};
use prost::Message;
use serde::Deserialize;

use super::Note;

const VERSION: u8 = 2;

#[derive(Message)]
struct Stored {
    #[prost(fixed64, optional, tag = "1")]
    incarnation: Option<u64>,
    #[prost(message, optional, tag = "2")]
    remote: Option<tagged::Origin>,
    #[prost(string, repeated, tag = "3")]
    regions: Vec<String>,
    #[prost(message, optional, tag = "4")]
    settled: Option<tagged::Frontier>,
    #[prost(message, optional, tag = "5")]
    confirmed: Option<tagged::Frontier>,
    #[prost(bool, tag = "6")]
    diverged: bool,
    #[prost(fixed64, optional, tag = "7")]
    topic: Option<u64>,
}

/// Version 1, in postcard. It tracked every origin that was shipped, so it named no regions.
#[derive(Deserialize)]
struct Version1 {
    incarnation: Option<u64>,
    remote: Option<Origin>,
    settled: BTreeMap<Origin, u64>,
    confirmed: BTreeMap<Origin, u64>,
    diverged: bool,
}

pub(super) fn encode(note: &Note) -> Vec<u8> {
    let stored = Stored {
        incarnation: note.incarnation,
        remote: note.remote.as_ref().map(|log| (&log.0).into()),
        regions: note.regions.iter().map(ToString::to_string).collect(),
        settled: Some((&note.settled).into()),
        confirmed: Some((&note.confirmed).into()),
        diverged: note.diverged,
        topic: note.topic.map(|topic| topic.0),
    };
    let mut bytes = vec![VERSION];
    stored.encode(&mut bytes).expect("a vector has room for any message");
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Result<Note> {
    let malformed = || Error::new(ErrorCode::DAMAGED, "a replicator's note is malformed");
    match bytes.split_first() {
        None => Ok(Note::default()),
        Some((1, rest)) => {
            let Version1 { incarnation, remote, settled, confirmed, diverged } =
                postcard::from_bytes(rest).map_err(|_| malformed())?;
            let remote = remote.map(LogId);
            Ok(Note {
                incarnation,
                topic: None,
                remote,
                regions: BTreeSet::new(),
                settled,
                confirmed,
                diverged,
            })
        }
        Some((&VERSION, rest)) => {
            let stored = Stored::decode(rest).map_err(|_| malformed())?;
            Ok(Note {
                incarnation: stored.incarnation,
                remote: stored.remote.map(TryInto::try_into).transpose()?.map(LogId),
                regions: stored.regions.iter().map(|region| region.parse()).collect::<Result<_>>()?,
                settled: stored.settled.unwrap_or_default().try_into()?,
                confirmed: stored.confirmed.unwrap_or_default().try_into()?,
                diverged: stored.diverged,
                topic: stored.topic.map(TopicId),
            })
        }
        Some((version, _)) => {
            let message = format!("replicator note version {version} is unknown: upgrade Geminga");
            Err(Error::new(ErrorCode::UNSUPPORTED, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note() -> Note {
        let origin = |region: &str, epoch| Origin { region: region.parse().unwrap(), epoch };
        Note {
            incarnation: Some(7),
            topic: None,
            remote: Some(LogId(origin("eu", 2))),
            regions: BTreeSet::new(),
            settled: [(origin("us", 1), 9)].into(),
            confirmed: [(origin("us", 1), 8)].into(),
            diverged: true,
        }
    }

    #[test]
    fn version_1_is_read() {
        let stored = b"\x01\x01\x07\x01\x02eu\x02\x01\x02us\x01\x09\x01\x02us\x01\x08\x01";
        assert_eq!(decode(stored).unwrap(), note());
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        let note = Note { regions: ["us".parse().unwrap()].into(), topic: Some(TopicId(3)), ..note() };
        let stored = encode(&note);
        let golden = b"\x02\x09\x07\0\0\0\0\0\0\0\x12\x0d\x0a\x02eu\x11\x02\0\0\0\0\0\0\0\x1a\x02us\
                       \x22\x13\x0a\x11\x0a\x0d\x0a\x02us\x11\x01\0\0\0\0\0\0\0\x10\x09\
                       \x2a\x13\x0a\x11\x0a\x0d\x0a\x02us\x11\x01\0\0\0\0\0\0\0\x10\x08\
                       \x30\x01\x39\x03\0\0\0\0\0\0\0";
        assert_eq!(stored, golden);
        assert_eq!(decode(&stored).unwrap(), note);
    }

    #[test]
    fn a_later_version_is_refused_by_name() {
        assert_eq!(decode(&[3]).unwrap_err().code(), ErrorCode::UNSUPPORTED);
    }
}
