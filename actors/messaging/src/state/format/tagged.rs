//! Replicated acks as Protocol Buffers messages, which state ledgers store and links carry, beside the log's own.
//!
//! Each is made with `From` a reference to its working type, and turned back with `TryFrom`.

use geminga_catalog::SubscriptionKind;
pub use geminga_log::format::tagged::{Frontier, IdSet, Offsets, Origin, malformed, name, required};
use geminga_protocol::{Error, Result, Timestamp};

use super::unknown;
use crate::state::Cause;

/// [`crate::state::Generation`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Generation {
    #[prost(uint64, tag = "1")]
    deletions: u64,
    #[prost(bool, tag = "2")]
    alive: bool,
    #[prost(message, optional, tag = "3")]
    seek: Option<Seek>,
    #[prost(uint64, tag = "4")]
    deleted: u64,
    #[prost(bool, tag = "5")]
    group: bool,
    #[prost(uint32, tag = "6")]
    cause: u32,
    #[prost(bool, tag = "7")]
    is_share_group: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Seek {
    #[prost(uint64, tag = "1")]
    stamp: u64,
    #[prost(string, tag = "2")]
    region: String,
}

impl From<&crate::state::Generation> for Generation {
    fn from(
        crate::state::Generation { deletions, alive, seek, deleted, kind, cause }: &crate::state::Generation,
    ) -> Self {
        let seek = seek.as_ref().map(|(stamp, region)| Seek { stamp: *stamp, region: region.to_string() });
        let cause = match cause {
            Cause::Seek => 0,
            Cause::Switchover => 1,
            Cause::Split => 2,
        };
        let (group, is_share_group) = (kind.is_group(), *kind == SubscriptionKind::ShareGroup);
        Self { deletions: *deletions, alive: *alive, seek, deleted: deleted.0, group, cause, is_share_group }
    }
}

impl TryFrom<Generation> for crate::state::Generation {
    type Error = Error;

    fn try_from(
        Generation { deletions, alive, seek, deleted, group, cause, is_share_group }: Generation,
    ) -> Result<Self> {
        let seek = seek.map(|seek| name(&seek.region).map(|region| (seek.stamp, region))).transpose()?;
        let cause = match cause {
            0 => Cause::Seek,
            1 => Cause::Switchover,
            2 => Cause::Split,
            other => return Err(unknown(format_args!("a generation of kind {other}"))),
        };
        let kind = SubscriptionKind::of(group, is_share_group);
        Ok(Self { deletions, alive, seek, deleted: Timestamp(deleted), kind, cause })
    }
}

/// [`crate::state::AckUpdate`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct AckUpdate {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(message, required, tag = "2")]
    generation: Generation,
    #[prost(message, optional, tag = "3")]
    start: Option<Frontier>,
    #[prost(message, required, tag = "4")]
    acked: IdSet,
}

impl From<&crate::state::AckUpdate> for AckUpdate {
    fn from(
        crate::state::AckUpdate { subscription, generation, start, acked }: &crate::state::AckUpdate,
    ) -> Self {
        Self {
            subscription: subscription.to_string(),
            generation: generation.into(),
            start: start.as_ref().map(Frontier::from),
            acked: acked.into(),
        }
    }
}

impl TryFrom<AckUpdate> for crate::state::AckUpdate {
    type Error = Error;

    fn try_from(update: AckUpdate) -> Result<Self> {
        Ok(Self {
            subscription: name(&update.subscription)?,
            generation: update.generation.try_into()?,
            start: update.start.map(TryInto::try_into).transpose()?,
            acked: update.acked.try_into()?,
        })
    }
}
