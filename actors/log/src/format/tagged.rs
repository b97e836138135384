//! Origins and sets of offsets and ids as Protocol Buffers messages, which state ledgers store and links carry.
//!
//! Each is made with `From` a reference to its working type, and turned back with `TryFrom`.

use std::str::FromStr;

use geminga_protocol::{self as protocol, Error, ErrorCode, Result};

use crate::OffsetSet;

/// A longer run is written as a bitmap, so that a few bytes never stand for more than a few megabytes of one.
const RUN_MAX: u64 = 1 << 32;

/// A field that every writer sets. `what` names it in the error.
pub fn required<T>(field: Option<T>, what: &str) -> Result<T> {
    field.ok_or_else(|| malformed(format_args!("it has no {what}")))
}

pub fn malformed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::DAMAGED, format!("a record of a partition's state is malformed: {why}"))
}

pub fn name<T: FromStr<Err = Error>>(text: &str) -> Result<T> {
    text.parse().map_err(malformed)
}

/// [`protocol::Origin`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Origin {
    #[prost(string, tag = "1")]
    region: String,
    #[prost(fixed64, tag = "2")]
    epoch: u64,
}

impl From<&protocol::Origin> for Origin {
    fn from(origin: &protocol::Origin) -> Self {
        Self { region: origin.region.to_string(), epoch: origin.epoch }
    }
}

impl TryFrom<Origin> for protocol::Origin {
    type Error = Error;

    fn try_from(origin: Origin) -> Result<Self> {
        Ok(Self { region: name(&origin.region)?, epoch: origin.epoch })
    }
}

/// [`OffsetSet`]: one run, which nearly every ack is, or else a bitmap.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Offsets {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    length: u64,
    /// In the portable 64-bit Roaring format.
    #[prost(bytes = "vec", tag = "3")]
    bitmap: Vec<u8>,
}

impl From<&OffsetSet> for Offsets {
    fn from(set: &OffsetSet) -> Self {
        let Some((first, last)) = set.first().zip(set.last()) else { return Self::default() };
        let length = set.len();
        if last - first == length - 1 && length <= RUN_MAX {
            return Self { start: first, length, bitmap: Vec::new() };
        }
        Self { start: 0, length: 0, bitmap: set.to_roaring() }
    }
}

impl TryFrom<Offsets> for OffsetSet {
    type Error = Error;

    fn try_from(Offsets { start, length, bitmap }: Offsets) -> Result<Self> {
        if !bitmap.is_empty() {
            return Self::from_roaring(&bitmap).map_err(malformed);
        }
        let end = start.checked_add(length).filter(|_| length <= RUN_MAX);
        end.map(|end| (start..end).into()).ok_or_else(|| malformed("a run of offsets is too long"))
    }
}

/// [`crate::Frontier`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Frontier {
    #[prost(message, repeated, tag = "1")]
    marks: Vec<OriginMark>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct OriginMark {
    #[prost(message, required, tag = "1")]
    origin: Origin,
    #[prost(uint64, tag = "2")]
    sequence: u64,
}

impl From<&crate::Frontier> for Frontier {
    fn from(frontier: &crate::Frontier) -> Self {
        let marks = frontier.iter().map(|(origin, &sequence)| OriginMark { origin: origin.into(), sequence });
        Self { marks: marks.collect() }
    }
}

impl TryFrom<Frontier> for crate::Frontier {
    type Error = Error;

    fn try_from(frontier: Frontier) -> Result<Self> {
        frontier.marks.into_iter().map(|mark| Ok((mark.origin.try_into()?, mark.sequence))).collect()
    }
}

/// [`crate::IdSet`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct IdSet {
    #[prost(message, repeated, tag = "1")]
    origins: Vec<OriginSequences>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct OriginSequences {
    #[prost(message, required, tag = "1")]
    origin: Origin,
    #[prost(message, required, tag = "2")]
    sequences: Offsets,
}

impl From<&crate::IdSet> for IdSet {
    fn from(ids: &crate::IdSet) -> Self {
        let origins = ids
            .iter()
            .map(|(origin, held)| OriginSequences { origin: origin.into(), sequences: held.into() });
        Self { origins: origins.collect() }
    }
}

impl TryFrom<IdSet> for crate::IdSet {
    type Error = Error;

    fn try_from(ids: IdSet) -> Result<Self> {
        ids.origins
            .into_iter()
            .map(|held| Ok((held.origin.try_into()?, held.sequences.try_into()?)))
            .collect()
    }
}
