//! The rules of what spans partitions, as plain values. A broker's actor drives each.
//!
//! [`Groups`] is all that one internal partition coordinates. A [`Group`] has members of the [`classic`] protocol, who
//! share the work out themselves, or of the [`consumer`] protocol, for whom the [`assignment`] is made here. Those of a share
//! group follow that protocol too, and hold their partitions together. The same partition keeps some of its namespace's
//! [`transactions`].

#![expect(
    missing_docs,
    reason = "it is internal to the broker, so an item whose name says all has no comment"
)]

pub mod assignment;
pub mod classic;
pub mod consumer;
mod error;
mod format;
mod group;
mod groups;
mod member;
#[cfg(test)]
mod tests;
pub mod transactions;
mod usage;

use geminga_protocol::{NamespaceName, SubscriptionName};

pub use self::error::{Answer, GroupError};
pub use self::format::{Change, KEY_PREFIX};
pub use self::group::{Description, Group, Protocol, Summary, Turn};
pub use self::groups::{Groups, Room};
pub use self::member::{Identity, WAITING_SILENCE_MAX};
pub use self::usage::Usage;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId {
    pub namespace: NamespaceName,
    pub name: SubscriptionName,
}
