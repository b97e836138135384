//! Every messaging rule, as plain values: events and the time go in, and effects come out.
//!
//! A [`PartitionCore`] is one loaded partition, and a [`Dispatcher`] is one subscription in it. Nothing here waits,
//! locks or reads a clock, so the tests need no runtime. The broker's actors carry the effects out.

#![expect(
    missing_docs,
    reason = "it is internal to the broker, so an item whose name says all has no comment"
)]

mod attachment;
mod dispatch;
mod halt;
pub mod partition;
mod rate;
pub mod state;

pub use self::dispatch::{
    Acquire, ConsumerId, Conventions, Dispatched, Dispatcher, ShareRules, Verdict, detached,
};
pub use self::halt::Halt;
pub use self::partition::PartitionCore;
pub use self::rate::{PublishRate, RateLimit};
