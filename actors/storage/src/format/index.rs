//! Where a segment's entries are: in memory while it is written, then a file of a root frame, pages, and
//! a frame of displaced runs, which the first release did not write.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::group::RecordHeader;
use super::{Salt, frame};
use crate::ranges::Ranges;
use crate::{EntryId, LedgerId};

/// Adjacent records share a run up to this size, which is the most that a read fetches in vain.
const RUN_BYTES_MAX: u32 = 32 << 10;
const PAGE_RUNS: usize = 256;

/// Whole records that lie back to back in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) offset: u32,
    pub(crate) bytes: u32,
}

impl Span {
    pub(crate) fn end(self) -> u32 {
        self.offset + self.bytes
    }
}

/// Consecutive entries of one ledger, and a span that holds them. It may also hold older copies of others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) ledger: LedgerId,
    pub(crate) entries: Range<EntryId>,
    pub(crate) span: Span,
}

/// The latest copy of each entry in one segment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    ledgers: BTreeMap<LedgerId, Ranges<Span>>,
    /// Records that no read is led to: those that were written again in this segment, and damaged ones.
    displaced: Vec<Run>,
    runs: usize,
}

impl Index {
    pub(crate) fn add(&mut self, record: &RecordHeader, offset: u32) {
        let runs = self.ledgers.entry(record.ledger).or_default();
        let before = runs.len();
        if let Some((entries, span)) = runs.get(record.entry)
            && self.displaced.last().is_none_or(|last| last.span != *span)
        {
            self.displaced.push(Run { ledger: record.ledger, entries: entries.clone(), span: *span });
        }
        let span = Span { offset, bytes: record.record_bytes() as u32 };
        runs.insert(record.entry..record.entry + 1, span, |old, new| {
            let bytes = old.bytes + new.bytes;
            (old.end() == new.offset && bytes <= RUN_BYTES_MAX).then_some(Span { bytes, ..old })
        });
        self.runs = self.runs + runs.len() - before;
    }

    pub(crate) fn add_damaged(&mut self, record: &RecordHeader, offset: u32) {
        let span = Span { offset, bytes: record.record_bytes() as u32 };
        self.displaced.push(Run { ledger: record.ledger, entries: record.entry..record.entry + 1, span });
    }

    pub(crate) fn run_count(&self) -> usize {
        self.runs + self.displaced.len()
    }

    /// Runs that together cover every record, and may overlap.
    pub(crate) fn copies(&self) -> impl Iterator<Item = Run> {
        self.runs().chain(self.displaced.iter().cloned())
    }

    /// Every run, by ledger and entry.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Run> {
        self.ledgers.keys().flat_map(|ledger| self.ledger_runs(*ledger, 0))
    }

    /// The first of a ledger's runs that end after `entry`: as many as a page might give.
    pub(crate) fn runs_from(&self, ledger: LedgerId, entry: EntryId) -> Vec<Run> {
        self.ledger_runs(ledger, entry).take(PAGE_RUNS).collect()
    }

    fn ledger_runs(&self, ledger: LedgerId, entry: EntryId) -> impl Iterator<Item = Run> {
        let runs = self.ledgers.get(&ledger).map_or(&[][..], |runs| runs.from(entry));
        runs.iter().map(move |(entries, span)| Run { ledger, entries: entries.clone(), span: *span })
    }

    pub(crate) fn encode(&self, salt: Salt) -> Vec<u8> {
        let (mut root, mut pages) = (Vec::new(), Vec::new());
        for runs in self.runs().collect::<Vec<_>>().chunks(PAGE_RUNS) {
            let (last, page) = (&runs[runs.len() - 1], frame::encode(&runs, Some(salt)));
            let span = Span { offset: pages.len() as u32, bytes: page.len() as u32 };
            root.push(PageRef { last: (last.ledger, last.entries.end), span });
            pages.extend(page);
        }
        [frame::encode(&root, Some(salt)), pages, frame::encode(&self.displaced, Some(salt))].concat()
    }
}

/// A page, as the root lists it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PageRef {
    /// The ledger and the end of its last run.
    pub(crate) last: (LedgerId, EntryId),
    /// Where it is, counted from the end of the root.
    pub(crate) span: Span,
}
