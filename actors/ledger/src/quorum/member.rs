//! One node of an ensemble: what it has confirmed, what is on its way, and when to try it again.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use geminga_runtime::Backoff;
use geminga_storage::{EntryId, NodeId};
use tokio::time::Instant;

/// With this many runs unanswered, entries gather into a larger one.
pub(crate) const RUNS_IN_FLIGHT_MAX: usize = 16;
const BYTES_IN_FLIGHT_MAX: u64 = 8 << 20;
const RETRY: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));

/// Why a node did not confirm a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// No answer came, which a restart or a broken connection explains.
    Unreachable,
    /// It has no space.
    Full,
    /// Its disk has failed, or another node has its address.
    Broken,
}

#[derive(Debug)]
pub(super) struct Member {
    pub node: NodeId,
    /// It has synced every entry below this that is not committed, and needs none of those that are.
    pub synced: EntryId,
    /// It is in a proposed ensemble that metadata may not hold yet.
    pub joining: bool,
    /// It fell too far behind and has missed committed entries.
    pub skipped: bool,
    /// How long its confirmed runs have taken lately. It falls by a quarter at most with each, so that one quick run
    /// does not make its peers look slow.
    pub latency: Duration,
    sent: EntryId,
    in_flight: VecDeque<(Range<EntryId>, u64, Instant)>,
    bytes_in_flight: u64,
    /// Since when it has owed an answer and confirmed nothing.
    owing_since: Option<Instant>,
    refusal: Option<Refusal>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Member {
    pub fn new(node: NodeId, first: EntryId, joining: bool, now: Instant) -> Self {
        Self {
            node,
            synced: first,
            joining,
            skipped: false,
            latency: Duration::ZERO,
            sent: first,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            owing_since: joining.then_some(now),
            refusal: None,
            retry_at: None,
            backoff: RETRY,
        }
    }

    pub fn joined(&mut self) {
        if std::mem::take(&mut self.joining) {
            self.owing_since = None;
        }
    }

    /// Where its next run starts, if it may have one now.
    pub fn next_wanted(&mut self, now: Instant) -> Option<EntryId> {
        if let Some(at) = self.retry_at {
            if now < at || !self.in_flight.is_empty() {
                return None;
            }
            (self.retry_at, self.sent) = (None, self.synced);
        }
        // A connection keeps what it was given, so a node that may be frozen gets one run at a time.
        let runs_max = if self.is_unwell() { 1 } else { RUNS_IN_FLIGHT_MAX };
        let has_room = self.in_flight.len() < runs_max && self.bytes_in_flight < BYTES_IN_FLIGHT_MAX;
        (has_room && !self.joining).then_some(self.sent.max(self.synced))
    }

    pub fn sent(&mut self, run: Range<EntryId>, bytes: u64, now: Instant) {
        self.sent = run.end;
        self.bytes_in_flight += bytes;
        self.in_flight.push_back((run, bytes, now));
        self.owing_since.get_or_insert(now);
    }

    pub fn answered(&mut self, answer: Result<(), Refusal>, now: Instant) {
        let Some((run, bytes, sent_at)) = self.in_flight.pop_front() else { return };
        self.bytes_in_flight -= bytes;
        match answer {
            // A run behind one that failed leaves a hole, so it proves nothing and is sent again.
            Ok(()) if run.start > self.synced => {}
            Ok(()) => {
                self.synced = self.synced.max(run.end);
                self.latency = (now - sent_at).max(self.latency * 3 / 4);
                self.owing_since = (!self.in_flight.is_empty()).then_some(now);
                self.refusal = None;
                self.backoff.reset();
            }
            Err(refusal) => {
                self.refusal = Some(refusal);
                self.retry_at.get_or_insert_with(|| now + self.backoff.step());
            }
        }
    }

    /// Gives up on sending it the entries below `entry`, which are committed.
    pub fn skip_to(&mut self, entry: EntryId) {
        (self.synced, self.skipped) = (entry, true);
    }

    pub fn waited(&self, now: Instant) -> Duration {
        self.owing_since.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn is_full(&self) -> bool {
        self.refusal == Some(Refusal::Full)
    }

    /// Whether its last answer was one that waiting does not cure.
    pub fn is_refusing(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Full | Refusal::Broken))
    }

    /// Whether it should leave at once.
    pub fn is_out(&self) -> bool {
        self.skipped || self.is_refusing()
    }

    /// Whether nothing should wait for it.
    pub fn is_unwell(&self) -> bool {
        self.skipped || self.refusal.is_some()
    }
}
