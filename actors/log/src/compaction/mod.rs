//! Compaction, in two steps. A round of [`Marking`] finds the messages that a later write of their key supersedes, and
//! from then on readers of the table pass over those. A [`Rewriter`] later copies sealed segments without them, which
//! returns the space. Offsets and ids never change.
//!
//! All of this is plain values, which are given the entries in order.

mod keys;
mod marking;
mod rewriting;
mod rivals;
mod state;
#[cfg(test)]
mod tests;

pub use self::marking::{Marking, Marks};
pub use self::rewriting::{Rewrite, Rewriter, RunEnds, removed_ids};
pub use self::rivals::Rivals;
pub use self::state::{Compacted, ReaderKey};
