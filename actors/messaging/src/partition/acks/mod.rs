//! Replicated subscriptions: acks made here go to the remote regions, and theirs move the cursors here.
//!
//! Offsets differ between regions, so acks cross as message ids. Say us has `u0 u1 e0` at offsets 0, 1 and 2, and eu
//! has `e0 u0`, with `u1` still on its way. A consumer in us acks offsets 1 and 2.
//!
//! 1. The cursor in us changes, and the two offsets are *untranslated*. The consumer is answered once that is durable.
//! 2. A [round](Rounds) in us translates them into `u1` and `e0`, and puts those in eu's [outbox](Outboxes).
//! 3. A round in eu merges them. It translates `e0` into offset 0, and moves its cursor. `u1` is left *waiting*.
//! 4. When `u1` is committed in eu, at offset 2, the subscription there is told before it can read that offset.
//!
//! Whatever is new in an update is passed on to the other remote regions, so an ack that reached any reaches all.

pub(super) mod commits;
pub(super) mod generations;
mod outbox;
mod outboxes;
mod pruning;
mod rounds;
pub(super) mod switchovers;
mod translation;
mod unsettled;

pub(super) use self::outboxes::Outboxes;
pub(super) use self::pruning::Pruning;
pub(super) use self::rounds::Rounds;
pub use self::translation::Translation;
pub(super) use self::unsettled::Unsettled;
