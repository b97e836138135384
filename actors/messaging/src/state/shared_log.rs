//! What a partition remembers when its namespace has a home, and every region keeps the same log.

use geminga_log::LogId;
use geminga_protocol::{NamespaceName, Offset, Origin};

/// The part that is the same in every region. Only the home changes it.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedLog {
    pub namespace: NamespaceName,
    /// The id of the namespace's home record.
    pub home: u64,
    /// What its offsets belong to, and that log's number for Kafka's clients.
    pub log: LogId,
    pub number: i64,
    /// The number of the log before it, and the offset up to which the two agree.
    pub earlier: Option<(i64, Offset)>,
    /// How many topics had its topic's name before, in the region that began it.
    pub earlier_namesakes: u64,
    /// What its producers' sequences belong to.
    pub producer_scope: Origin,
    /// The term of the last step.
    pub term: u64,
    /// These two are as in [`geminga_log::CopyVersion`].
    pub writer: u64,
    pub step: u64,
    /// As of that step, every region in sync had the log below this offset.
    pub confirmed_to: Offset,
}

/// Says that a standby's copy is not whole. It has the home's offsets, and lacks the home's state or a checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repair {
    /// The id of the home record whose offsets it has, or 0 if that is not known.
    pub home: u64,
    /// The home had removed all that a tombstone below this offset deletes before the copy began.
    pub tombstones_from: Offset,
    /// Whether it has lost entries with a storage node.
    pub has_losses: bool,
    /// What the next load is to drop.
    pub cut: Option<Cut>,
}

/// How a standby's log goes back. A partition never rolls its memory back, so a load does it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// It drops the ledgers from `end` on, and keeps all from `earliest` on.
    Back { end: Offset, earliest: Offset },
    /// It drops everything, and begins at this offset.
    Restart(Offset),
}
