//! Holds other regions' entries back until it is known which of their messages are overruled. See [`Rivals`].
//!
//! A job reads the log for that, and producers go on meanwhile. What they have added is taken in at the moment at which
//! the entries get their places, so no write slips between the judgement and the log.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_entry::Entry;
use geminga_log::compaction::Rivals;
use geminga_protocol::{Error, Offset};

use super::context::Context;
use super::write_clock::WriteClock;
use super::{Job, Replicated, Token};

/// If producers add more than this during a job, another is needed.
const RECENT_BYTES_MAX: usize = 4 << 20;
/// Rivals are kept for the next contest, but not for long: they hold memory that a round may be waiting for.
const KEPT_UPKEEPS_MAX: u8 = 10;

pub(super) type Shipment = (Token, Vec<Replicated>);

#[derive(Default)]
enum Search {
    #[default]
    Idle,
    Running,
    Ended(Box<Rivals>),
}

/// Its queues are bounded by the credit that each shipment's caller holds.
#[derive(Default)]
pub(super) struct Contests {
    /// The shipments that the search is for, and those that came since.
    contested: Vec<Shipment>,
    waiting: Vec<Shipment>,
    search: Search,
    kept: Option<Box<Rivals>>,
    kept_upkeeps: u8,
    /// The latest entries that were committed during the search.
    recent: VecDeque<Arc<Entry>>,
    recent_bytes: usize,
}

impl Contests {
    pub fn is_empty(&self) -> bool {
        self.contested.is_empty() && self.waiting.is_empty()
    }

    /// Whether a shipment has to wait here. One whose entries are each later than all before them does not.
    pub fn concern(&self, entries: &[Replicated], clock: &WriteClock, cx: &Context) -> bool {
        let is_table = cx.policies().compacts() || (cx.log().is_table() && !cx.policies().compacted_expires);
        let is_in_order = || {
            let mut clock = clock.clone();
            entries.iter().all(|Replicated { entry, .. }| {
                let is_latest = clock.is_latest(&entry.envelope);
                clock.note(&entry.envelope, &cx.time);
                is_latest
            })
        };
        !self.is_empty() || (is_table && !is_in_order())
    }

    pub fn push(&mut self, shipment: Shipment) {
        self.waiting.push(shipment);
    }

    pub fn note_committed(&mut self, entries: &[Arc<Entry>]) {
        if self.contested.is_empty() {
            return;
        }
        self.recent.extend(entries.iter().cloned());
        self.recent_bytes += entries.iter().map(|entry| entry.memory_bytes()).sum::<usize>();
        while self.recent_bytes > RECENT_BYTES_MAX
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.memory_bytes();
        }
    }

    /// Starts a search for the shipments that wait, unless one is under way.
    pub fn advance(&mut self, cx: &mut Context) {
        if matches!(self.search, Search::Idle) && !self.waiting.is_empty() {
            self.contested = std::mem::take(&mut self.waiting);
            let arrivals = self.arrivals();
            let covers_all =
                |kept: &Rivals| arrivals.iter().all(|entry| kept.covers(entry.envelope.write_time()));
            let kept = self.kept.take().filter(|kept| covers_all(kept));
            if kept.is_none() {
                self.kept_upkeeps = 0;
            }
            self.search = Search::Running;
            cx.start(Job::FindRivals(arrivals, kept));
        }
    }

    fn arrivals(&self) -> Vec<Entry> {
        self.contested.iter().flat_map(|(_, entries)| entries).map(|it| it.entry.clone()).collect()
    }

    pub fn found(&mut self, rivals: Result<Box<Rivals>, Error>, cx: &mut Context) {
        assert!(matches!(self.search, Search::Running), "a search for rivals ended that had not begun");
        self.search = Search::Idle;
        match rivals {
            // They have been refused meanwhile.
            _ if self.contested.is_empty() => {}
            Ok(rivals) => self.search = Search::Ended(rivals),
            Err(error) => self.refuse(&error, cx),
        }
    }

    /// Gives up the shipments that can be judged now, with rivals that have taken in every entry which has a place.
    /// Those are to be [given back](Self::keep).
    pub fn take_ready(
        &mut self,
        uncommitted: &VecDeque<Arc<Entry>>,
        cx: &mut Context,
    ) -> Option<(Vec<Shipment>, Box<Rivals>)> {
        let mut rivals = match std::mem::take(&mut self.search) {
            Search::Ended(rivals) => rivals,
            other => {
                self.search = other;
                return None;
            }
        };
        let next: Offset = rivals.next;
        if self.recent.front().map_or(cx.log().end(), |oldest| oldest.envelope.offset) > next {
            self.search = Search::Running;
            cx.start(Job::FindRivals(self.arrivals(), Some(rivals)));
            return None;
        }
        for entry in self.recent.iter().chain(uncommitted).filter(|entry| entry.envelope.offset >= next) {
            rivals.note(entry);
        }
        self.forget_recent();
        Some((std::mem::take(&mut self.contested), rivals))
    }

    pub fn keep(&mut self, rivals: Box<Rivals>) {
        self.kept = Some(rivals).filter(|_| self.kept_upkeeps < KEPT_UPKEEPS_MAX);
    }

    pub fn upkeep(&mut self) {
        self.kept_upkeeps = self.kept_upkeeps.saturating_add(1);
        self.kept.take_if(|_| self.kept_upkeeps >= KEPT_UPKEEPS_MAX);
    }

    pub fn refuse(&mut self, error: &Error, cx: &mut Context) {
        for (token, _) in self.contested.drain(..).chain(self.waiting.drain(..)) {
            cx.answer(token, Err(error.clone()));
        }
        self.forget_recent();
        if matches!(self.search, Search::Ended(_)) {
            self.search = Search::Idle;
        }
    }

    fn forget_recent(&mut self) {
        self.recent.clear();
        self.recent_bytes = 0;
    }
}
