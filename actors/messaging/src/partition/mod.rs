//! One loaded partition, as a plain value.
//!
//! [`Request`]s and [`Event`]s go in, and [`Effect`]s come out. Each part of it owns its fields, and has the one
//! `Context` in which it records changes and emits effects. A part never calls back: a request that has to wait
//! leaves a `Pending` step with it, which it hands back when the wait is over.
//!
//! A partition never repairs its own memory. When a ledger fails under it, it is dropped, and loaded again from what
//! was committed.

mod access;
mod acks;
mod appender;
mod compaction;
mod contests;
mod context;
mod core;
mod delays;
mod deletion;
mod effect;
mod event;
mod groups;
mod holds;
pub mod home;
mod journal;
mod ledger_slot;
mod pending;
mod producers;
mod quota;
mod refresh;
mod remotes;
mod request;
mod retention;
mod retention_rules;
mod sequencer;
mod subscriptions;
#[cfg(test)]
mod tests;
mod transactions;
mod ttl;
mod write_clock;

pub use self::access::ProducerId;
pub use self::acks::Translation;
pub use self::core::{Loaded, PartitionCore};
pub use self::effect::{
    Closing, CursorUpdate, Effect, Job, LedgerEffect, Notice, Parting, Seek, SubscriptionEffect,
};
pub use self::event::{ClientUse, Event, NewSubscription, Reading, Report, Upkeep};
pub use self::holds::{Holder, Holds};
pub use self::ledger_slot::Role;
pub use self::refresh::Stale;
pub use self::request::{
    AckRequest, Answer, Committed, Deletion, Feed, FindSubscription, MemberStarted, Outline, Publication,
    Published, Replicated, Request, Rewind, TakenAcks, Token,
};
pub use self::ttl::{Expired, Search};
