//! Which of a log's messages a reader is given.

use std::sync::Arc;

use geminga_entry::Entry;
use geminga_protocol::{Error, Offset, Result};

use crate::{Compacted, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All that retention keeps or, where the log is compacted in place, all that nothing supersedes.
    Log,
    /// The latest message of each key, and then the log.
    Table(View),
    /// Like [`Self::Log`], with the messages of open and aborted transactions.
    Uncommitted,
    /// All that is kept, superseded or not, up to the stable offset. It is what other regions are sent.
    Decided,
    /// The same up to the end of the log. It is what acks are translated by.
    Stored,
    /// The same, and what has expired or is deleted but is still in a ledger.
    Ledgers,
    /// Like [`Self::Stored`], with the markers of transactions. It is what a standby is sent.
    Copy,
}

/// A reader's table. It is fixed at the first read, so the reader gets every change from then on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// Below this offset, it has only the latest message of each key.
    pub end: Offset,
    /// Below this offset it has no tombstones, since its reader never saw what they delete.
    pub tombstones_from: Offset,
}

impl View {
    /// For a reader that begins with nothing.
    pub const FRESH: Self = Self { end: Offset::MAX, tombstones_from: Offset::MAX };
    /// For one that may have seen any earlier message.
    pub const RESUMED: Self = Self { end: Offset::MAX, tombstones_from: 0 };
    /// For one that is to get the whole log wherever that is kept.
    pub const WHOLE: Self = Self { end: 0, tombstones_from: 0 };

    /// The same, as far as the log has been compacted.
    #[must_use]
    pub fn fixed(self, log: &Snapshot) -> Self {
        Self {
            end: self.end.min(log.compacted.to),
            tombstones_from: self.tombstones_from.min(log.compacted.to),
        }
    }

    /// Fails if a tombstone has expired that its reader needs, when that goes on at `from`.
    pub fn check(self, from: Offset, log: &Snapshot) -> Result<()> {
        let expired_to = log.compacted.expired_to.min(log.compacted.to);
        if from.max(self.tombstones_from) >= expired_to {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the table cannot be continued at offset {from}, since tombstones up to offset {expired_to} have expired: \
             discard what was read and start at the earliest message, or raise --tombstone-time"
        )))
    }
}

impl Scope {
    /// Whether it ends at the stable offset, and not at the end of the log.
    pub fn is_stable(self) -> bool {
        matches!(self, Self::Log | Self::Table(_) | Self::Decided)
    }

    /// That of a reader which may have seen any earlier message.
    pub fn resumed(compacted: bool) -> Self {
        if compacted { Self::Table(View::RESUMED) } else { Self::Log }
    }

    #[must_use]
    pub fn fixed(self, log: &Snapshot) -> Self {
        match self {
            Self::Table(view) => Self::Table(view.fixed(log)),
            other => other,
        }
    }
}

/// Takes what is not in a scope out of entries.
pub(crate) struct Sieve<'a> {
    compacted: &'a Compacted,
    superseded_below: Offset,
    tombstones_below: Offset,
    /// Whether it takes anything out.
    pub is_active: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(log: &'a Snapshot, scope: Scope) -> Self {
        let (is_for_the_table, superseded_below, tombstones_below) = match scope {
            Scope::Log | Scope::Uncommitted if log.is_compacted_in_place => (true, Offset::MAX, 0),
            Scope::Table(view) if log.is_compacted_in_place => (true, Offset::MAX, view.tombstones_from),
            Scope::Table(view) => (true, view.end.max(log.start()), view.tombstones_from),
            Scope::Log
            | Scope::Uncommitted
            | Scope::Decided
            | Scope::Stored
            | Scope::Ledgers
            | Scope::Copy => (false, 0, 0),
        };
        let compacted = &*log.compacted;
        let has_marks = compacted.keeps_from.is_some() || compacted.superseded.first().is_some();
        Self { compacted, superseded_below, tombstones_below, is_active: is_for_the_table && has_marks }
    }

    /// Whether an offset is known to be hidden without a look at its entry.
    pub fn hides(&self, offset: Offset) -> bool {
        (offset < self.superseded_below && self.compacted.superseded.contains(offset))
            || (offset < self.tombstones_below && self.compacted.tombstones.contains(offset))
    }

    /// The first offset from `from` on that it does not [hide](Self::hides).
    pub fn first_shown(&self, mut from: Offset) -> Offset {
        while self.is_active && self.hides(from) {
            let past_superseded = self.compacted.superseded.first_absent(from).min(self.superseded_below);
            let past_tombstones = self.compacted.tombstones.first_absent(from).min(self.tombstones_below);
            from = past_superseded.max(past_tombstones);
        }
        from
    }

    /// What is left of an entry, if any message is.
    pub fn sift(&self, entry: Arc<Entry>) -> Result<Option<Arc<Entry>>> {
        let envelope = &entry.envelope;
        if !self.is_active {
            return Ok(Some(entry).filter(|entry| !entry.envelope.is_emptied()));
        }
        let is_hidden = |offset: &Offset| {
            self.hides(*offset)
                || envelope.overruled.binary_search(&((offset - envelope.offset) as u32)).is_ok()
        };
        let (hidden, shown): (Vec<_>, Vec<_>) =
            envelope.offsets_from(0).into_iter().flatten().partition(is_hidden);
        if hidden.is_empty() && !shown.is_empty() {
            return Ok(Some(entry));
        }
        Ok(entry.keeping(&shown)?.map(Arc::new))
    }
}
