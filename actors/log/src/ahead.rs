//! Reading ahead of those who go through a ledger in order, so that the disk works while they do, in large reads.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_ledger::{EntryData, EntryId, LedgerId};
use geminga_runtime::{Credit, MemoryPool};
use parking_lot::Mutex;

use crate::reader::{READ_BYTES_MAX, fitting};

/// One log's reads ahead. They are only ever a short cut: where there is none, the reader asks the ledger itself.
pub struct ReadAhead {
    share: MemoryPool,
    /// Each holds credit.
    runs: Mutex<Vec<Run>>,
}

/// The entries of a ledger that one reader is expected to ask for next.
struct Run {
    ledger: LedgerId,
    first: EntryId,
    state: State,
    credit: Arc<Credit>,
    /// Whether it was there at the last upkeep.
    is_old: bool,
}

enum State {
    /// The read goes on whether or not this is polled, and gives nothing if it fails.
    Asked(BoxFuture<'static, Vec<EntryData>>),
    Ready(VecDeque<EntryData>),
}

impl ReadAhead {
    pub fn new(share: MemoryPool) -> Self {
        Self { share, runs: Mutex::default() }
    }

    /// Entries from `first` on, if they were read ahead: no more than `count_max`, and as [`fitting`] counts them.
    pub async fn take(
        &self,
        ledger: LedgerId,
        first: EntryId,
        count_max: usize,
        bytes_max: usize,
    ) -> Option<Vec<EntryData>> {
        let Run { state, credit, .. } =
            self.runs.lock().extract_if(.., |run| (run.ledger, run.first) == (ledger, first)).next()?;
        let is_untouched = matches!(state, State::Asked(_));
        let mut entries = match state {
            State::Asked(reading) => reading.await.into(),
            State::Ready(entries) => entries,
        };
        let count = fitting(entries.iter().take(count_max), bytes_max);
        if is_untouched && count == entries.len() {
            return (count > 0).then(|| entries.into());
        }
        // A part keeps the memory of the whole alive, which the reader's own credit does not count.
        let cover = |entry: EntryData| EntryData { body: credit.cover(entry.body), ..entry };
        let taken = entries.drain(..count).map(cover).collect();
        if !entries.is_empty() {
            let (first, state) = (first + count as u64, State::Ready(entries));
            self.runs.lock().push(Run { ledger, first, state, credit, is_old: false });
        }
        Some(taken)
    }

    /// Credit for a read from `first`, unless that is being read already or there is none to be had at once.
    pub fn wants(&self, ledger: LedgerId, first: EntryId) -> Option<Credit> {
        let is_there = self.runs.lock().iter().any(|run| (run.ledger, run.first) == (ledger, first));
        (!is_there).then(|| self.share.take(READ_BYTES_MAX).now_or_never())?
    }

    /// Keeps a read that has begun.
    pub fn keep(
        &self,
        ledger: LedgerId,
        first: EntryId,
        credit: Credit,
        reading: BoxFuture<'static, Vec<EntryData>>,
    ) {
        let (state, credit) = (State::Asked(reading), Arc::new(credit));
        self.runs.lock().push(Run { ledger, first, state, credit, is_old: false });
    }

    /// Drops all, for a log that gets no more upkeep.
    pub fn clear(&self) {
        self.runs.lock().clear();
    }

    /// Drops what nobody has taken from since the last call.
    pub fn upkeep(&self) {
        self.runs.lock().retain_mut(|run| !std::mem::replace(&mut run.is_old, true));
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    const LEDGER: LedgerId = LedgerId(1);
    const ALL: usize = usize::MAX;

    fn entries(ids: std::ops::Range<u8>) -> Vec<EntryData> {
        ids.map(|id| EntryData { head: Bytes::new(), body: vec![id; 10_000].into() }).collect()
    }

    /// It has credit for one read, which is of entries 10 to 19.
    fn reading(answer: Vec<EntryData>) -> ReadAhead {
        let ahead = ReadAhead::new(MemoryPool::new(READ_BYTES_MAX));
        ahead.keep(LEDGER, 10, ahead.wants(LEDGER, 10).unwrap(), async { answer }.boxed());
        ahead
    }

    #[tokio::test]
    async fn one_read_serves_several_and_its_credit_stays_out_while_any_part_is_held() {
        let ahead = reading(entries(10..20));
        assert_eq!(ahead.take(LedgerId(2), 10, ALL, ALL).await, None);
        assert_eq!(ahead.take(LEDGER, 11, ALL, ALL).await, None);
        let held = ahead.take(LEDGER, 10, ALL, 35_000).await;
        assert_eq!(held, Some(entries(10..13)));
        assert_eq!(ahead.take(LEDGER, 13, ALL, 1).await, Some(entries(13..14)));
        assert_eq!(ahead.take(LEDGER, 14, 2, ALL).await, Some(entries(14..16)));
        assert_eq!(ahead.take(LEDGER, 16, ALL, ALL).await, Some(entries(16..20)));
        assert!(ahead.wants(LEDGER, 20).is_none());
        drop(held);
        assert!(ahead.wants(LEDGER, 20).is_some());
    }

    #[tokio::test]
    async fn a_read_that_is_taken_whole_or_fails_gives_its_credit_back() {
        for answer in [entries(10..20), Vec::new()] {
            let ahead = reading(answer.clone());
            let taken = ahead.take(LEDGER, 10, ALL, ALL).await;
            assert_eq!((ahead.share.used(), taken), (0, Some(answer).filter(|it| !it.is_empty())));
        }
    }

    #[tokio::test]
    async fn what_is_left_untaken_between_two_upkeeps_is_dropped() {
        let ahead = reading(entries(10..20));
        for first in 10..12 {
            ahead.upkeep();
            assert!(ahead.take(LEDGER, first, 1, ALL).await.is_some());
        }
        ahead.upkeep();
        ahead.upkeep();
        assert_eq!((ahead.take(LEDGER, 12, 1, ALL).await, ahead.share.used()), (None, 0));
    }
}
