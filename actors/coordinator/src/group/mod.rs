//! A consumer group's members, and how they share its work out.

mod member;
mod membership;
mod messages;
mod rebalance;
#[cfg(test)]
mod tests;

use geminga_protocol::{NamespaceName, SubscriptionName};

pub use self::member::WAITING_SILENCE_MAX;
pub use self::membership::Membership;
pub use self::messages::{Answer, GroupError, GroupInfo, Identity, Join, Joined, MemberInfo, Phase, Request};
pub use self::rebalance::GATHER;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId {
    pub namespace: NamespaceName,
    pub name: SubscriptionName,
}
