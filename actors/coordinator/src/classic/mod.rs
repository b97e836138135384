//! Kafka's `classic` protocol, in which one member shares the work out for each generation.

mod embedded;
mod format;
mod member;
mod membership;
mod messages;
mod rebalance;
#[cfg(test)]
mod tests;

pub use self::embedded::{CONSUMER, assigned_partitions};
pub use self::membership::Membership;
pub use self::messages::{GroupInfo, Join, Joined, MemberInfo, Phase};
pub use self::rebalance::GATHER;
