//! Kafka's `consumer` protocol (KIP-848), in which the coordinator assigns partitions and members only send heartbeats.
//!
//! A change of members, subscriptions or topics raises the group's **epoch**, and a **target** is worked out for each member.
//! Each then gets there by itself. Say A has 0 and 1 in epoch 1, and B joins:
//!
//! | Heartbeat of | Its answer | Because |
//! |---|---|---|
//! | B | epoch 2, nothing | its target is 1, which A still holds |
//! | A | epoch 1, partition 0 | it has to give 1 up first |
//! | A, which owns only 0 | epoch 2, partition 0 | 1 is free now |
//! | B | epoch 2, partition 1 | |

mod format;
mod member;
mod membership;
mod messages;
#[cfg(test)]
mod tests;

pub use self::membership::Membership;
pub use self::messages::{Beat, GroupInfo, Heartbeat, JOIN, LEAVE, MemberInfo, STEP_OUT, State};
