//! What a partition of a namespace with a home remembers, as it is stored.

use geminga_log::LogId;
use geminga_protocol::{Error, Result};

use super::tagged::{Origin, name, required};
use crate::state::{self, Cut};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct SharedLog {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(fixed64, tag = "2")]
    home: u64,
    #[prost(message, optional, tag = "3")]
    log: Option<Origin>,
    #[prost(int64, tag = "4")]
    number: i64,
    #[prost(int64, optional, tag = "5")]
    earlier_number: Option<i64>,
    #[prost(uint64, tag = "6")]
    earlier_end: u64,
    #[prost(message, optional, tag = "7")]
    producer_scope: Option<Origin>,
    #[prost(uint64, tag = "8")]
    term: u64,
    #[prost(fixed64, tag = "9")]
    writer: u64,
    #[prost(message, required, tag = "10")]
    step: Step,
    #[prost(uint64, tag = "11")]
    earlier_namesakes: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Step {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(uint64, tag = "2")]
    pub confirmed_to: u64,
}

impl From<&state::SharedLog> for SharedLog {
    fn from(shared: &state::SharedLog) -> Self {
        Self {
            namespace: shared.namespace.to_string(),
            home: shared.home,
            log: Some((&shared.log.0).into()),
            number: shared.number,
            earlier_number: shared.earlier.map(|(number, _)| number),
            earlier_end: shared.earlier.map_or(0, |(_, end)| end),
            producer_scope: Some((&shared.producer_scope).into()),
            earlier_namesakes: shared.earlier_namesakes,
            term: shared.term,
            writer: shared.writer,
            step: Step { number: shared.step, confirmed_to: shared.confirmed_to },
        }
    }
}

impl TryFrom<SharedLog> for state::SharedLog {
    type Error = Error;

    fn try_from(stored: SharedLog) -> Result<Self> {
        Ok(Self {
            namespace: name(&stored.namespace)?,
            home: stored.home,
            log: LogId(required(stored.log, "log")?.try_into()?),
            number: stored.number,
            earlier: stored.earlier_number.map(|number| (number, stored.earlier_end)),
            producer_scope: required(stored.producer_scope, "scope of producers")?.try_into()?,
            earlier_namesakes: stored.earlier_namesakes,
            term: stored.term,
            writer: stored.writer,
            step: stored.step.number,
            confirmed_to: stored.step.confirmed_to,
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Repair {
    #[prost(fixed64, tag = "1")]
    home: u64,
    #[prost(uint64, tag = "2")]
    tombstones_from: u64,
    #[prost(bool, tag = "3")]
    has_losses: bool,
    /// Where the log is to end, if it is to be cut.
    #[prost(uint64, optional, tag = "4")]
    cut_at: Option<u64>,
    /// It is absent if the cut keeps nothing.
    #[prost(uint64, optional, tag = "5")]
    kept_from: Option<u64>,
}

impl From<&state::Repair> for Repair {
    fn from(&state::Repair { home, tombstones_from, has_losses, cut }: &state::Repair) -> Self {
        let (cut_at, kept_from) = match cut {
            None => (None, None),
            Some(Cut::Back { end, earliest }) => (Some(end), Some(earliest)),
            Some(Cut::Restart(start)) => (Some(start), None),
        };
        Self { home, tombstones_from, has_losses, cut_at, kept_from }
    }
}

impl From<Repair> for state::Repair {
    fn from(Repair { home, tombstones_from, has_losses, cut_at, kept_from }: Repair) -> Self {
        let cut =
            cut_at.map(|end| kept_from.map_or(Cut::Restart(end), |earliest| Cut::Back { end, earliest }));
        Self { home, tombstones_from, has_losses, cut }
    }
}
