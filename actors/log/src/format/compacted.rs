//! What compaction has found out about a log, as it is stored.

use geminga_protocol::{Error, Result, Timestamp};

use super::tagged::{Frontier, Offsets};
use crate::compaction::ReaderKey;
use crate::{self as log, OffsetSet, SharedOffsets};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Compacted {
    #[prost(uint64, optional, tag = "1")]
    keeps_from: Option<u64>,
    #[prost(uint64, tag = "2")]
    to: u64,
    #[prost(uint64, tag = "3")]
    cleaned_to: u64,
    #[prost(message, required, tag = "4")]
    superseded: Offsets,
    #[prost(message, required, tag = "5")]
    tombstones: Offsets,
    #[prost(message, repeated, tag = "6")]
    rounds: Vec<Round>,
    #[prost(uint64, tag = "7")]
    expired_to: u64,
    #[prost(message, required, tag = "8")]
    expired_ids: Frontier,
    #[prost(message, repeated, tag = "9")]
    readers: Vec<Reader>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Round {
    #[prost(uint64, tag = "1")]
    end: u64,
    #[prost(uint64, tag = "2")]
    time: u64,
}

/// One of [`log::Compacted::readers`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reader {
    #[prost(fixed64, tag = "1")]
    pub key: u64,
    #[prost(uint64, tag = "2")]
    pub tombstones_from: u64,
}

fn stored(offsets: &SharedOffsets) -> Offsets {
    let mut set = offsets.to_set();
    set.shrink();
    (&set).into()
}

impl From<&log::Compacted> for Compacted {
    fn from(compacted: &log::Compacted) -> Self {
        let reader = |&(ReaderKey(key), tombstones_from)| Reader { key, tombstones_from };
        Self {
            keeps_from: compacted.keeps_from,
            to: compacted.to,
            cleaned_to: compacted.cleaned_to,
            superseded: stored(&compacted.superseded),
            tombstones: stored(&compacted.tombstones),
            rounds: compacted.rounds.iter().map(|&(end, Timestamp(time))| Round { end, time }).collect(),
            expired_to: compacted.expired_to,
            expired_ids: (&compacted.expired_ids).into(),
            readers: compacted.readers.iter().map(reader).collect(),
        }
    }
}

impl TryFrom<Compacted> for log::Compacted {
    type Error = Error;

    fn try_from(compacted: Compacted) -> Result<Self> {
        Ok(Self {
            keeps_from: compacted.keeps_from,
            to: compacted.to,
            cleaned_to: compacted.cleaned_to,
            superseded: (&OffsetSet::try_from(compacted.superseded)?).into(),
            tombstones: (&OffsetSet::try_from(compacted.tombstones)?).into(),
            rounds: compacted.rounds.iter().map(|round| (round.end, Timestamp(round.time))).collect(),
            expired_to: compacted.expired_to,
            expired_ids: compacted.expired_ids.try_into()?,
            readers: compacted.readers.iter().map(|it| (ReaderKey(it.key), it.tombstones_from)).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::fixtures::origin;

    #[test]
    fn it_keeps_its_bytes() {
        let compacted = log::Compacted {
            keeps_from: Some(0),
            to: 2,
            cleaned_to: 3,
            superseded: (&OffsetSet::from(4..9)).into(),
            tombstones: (&OffsetSet::from(10..11)).into(),
            rounds: [(12, Timestamp(13))].into(),
            expired_to: 14,
            expired_ids: [(origin("us"), 15)].into(),
            readers: [(ReaderKey(16), 17)].into(),
        };
        let golden =
            b"\x08\0\x10\x02\x18\x03\x22\x04\x08\x04\x10\x05\x2a\x04\x08\x0a\x10\x01\x32\x04\x08\x0c\x10\x0d\
                       \x38\x0e\x42\x13\x0a\x11\x0a\x0d\x0a\x02us\x11\x01\0\0\0\0\0\0\0\x10\x0f\
                       \x4a\x0b\x09\x10\0\0\0\0\0\0\0\x10\x11";
        assert_eq!(Compacted::from(&compacted).encode_to_vec(), golden);
        assert_eq!(log::Compacted::try_from(Compacted::decode(&golden[..]).unwrap()).unwrap(), compacted);
        assert_eq!(ReaderKey::of_reader("abc"), ReaderKey(0xeacf_018f_bf16_78ba));
    }
}
