//! Erasing: overwriting a deleted ledger's entries with zeros, where they lie.
//!
//! Copying everything else out of their segments would not do. The copies would land among newer entries that are
//! erased in their turn, so a node with one busy compacted topic would move all that it holds, again and again.
//! Zeros cost what was erased, and the reclaimer gets the space back as after any deletion.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use geminga_runtime::time_at_rate;
use tokio::time::Instant;

use super::files::Name;
use super::read::{extent, neighbours};
use super::reclaim::COUNT_PAUSE_PER_RUN;
use super::{Chore, Log};
use crate::format::SegmentId;
use crate::format::group::blank_entries;
use crate::format::index::Run;
use crate::{LedgerId, StorageError};

/// How long an erasure waits for others, which then share one visit to each segment.
const GATHER: Duration = Duration::from_secs(1);
/// What one step reads, and so the most that it writes before it syncs.
const STEP_BYTES: u32 = 4 << 20;

/// The progress of erasing. Losing it costs only time, since the table keeps each erasure until it is done.
#[derive(Default)]
pub(super) enum Erasing {
    #[default]
    Idle,
    Gathering(Instant),
    Round(Round),
}

/// Ledgers that are erased together.
pub(super) struct Round {
    ledgers: BTreeSet<LedgerId>,
    /// The segments that may still have their bytes.
    segments: VecDeque<SegmentId>,
    /// What is left to overwrite in the first of those, in file order, once it has been looked at.
    runs: VecDeque<Run>,
}

impl Log {
    /// Does a little work. Returns how long to pause before the next step, or `None` if it has nothing to do yet.
    ///
    /// The caller holds `chores`, so no segment goes meanwhile. A step that fails can be taken again.
    pub(super) async fn erase_some(&self, progress: &mut Erasing) -> Result<Option<Duration>, StorageError> {
        match progress {
            Erasing::Idle if self.table.lock().erasures.is_empty() => Ok(None),
            Erasing::Idle => {
                *progress = Erasing::Gathering(Instant::now() + GATHER);
                Ok(None)
            }
            Erasing::Gathering(until) if Instant::now() < *until => Ok(None),
            Erasing::Gathering(_) => {
                *progress = Erasing::Round(self.begin_round());
                Ok(Some(Duration::ZERO))
            }
            Erasing::Round(round) => match round.segments.front().copied() {
                Some(segment) if round.runs.is_empty() => self.find_runs(segment, round),
                Some(segment) => self.blank_some(segment, round).await.map(Some),
                None => {
                    self.table.lock().finish_erasures();
                    *progress = Erasing::Idle;
                    Ok(Some(Duration::ZERO))
                }
            },
        }
    }

    fn begin_round(&self) -> Round {
        let mut table = self.table.lock();
        let (ledgers, segments) = table.begin_erasures();
        let has_torn_end = table.torn.is_some() && table.torn == table.active;
        drop(table);
        if has_torn_end {
            // No index says what a failed write left there. A closed segment is cut to its length.
            self.request(Chore::Close);
        }
        Round { ledgers, segments, runs: VecDeque::new() }
    }

    fn find_runs(&self, segment: SegmentId, round: &mut Round) -> Result<Option<Duration>, StorageError> {
        let mut runs = self.all_copies(segment)?;
        let pause = COUNT_PAUSE_PER_RUN * runs.len() as u32;
        runs.retain(|run| round.ledgers.contains(&run.ledger));
        if runs.is_empty() {
            round.segments.pop_front();
            return Ok(Some(pause));
        }
        let table = self.table.lock();
        let (is_active, would_be_replayed) =
            (table.active == Some(segment), segment >= table.checkpointed_to);
        drop(table);
        if is_active {
            self.request(Chore::Close);
        }
        // A start would take the zeros for damage, or for a tear that cuts other ledgers' entries off.
        if would_be_replayed {
            return Ok(None);
        }
        runs.sort_by_key(|run| run.span.offset);
        runs.dedup_by_key(|run| run.span);
        round.runs = runs.into();
        Ok(Some(pause))
    }

    async fn blank_some(&self, segment: SegmentId, round: &mut Round) -> Result<Duration, StorageError> {
        let (mut done, mut covered, mut pieces) = (0, 0, Vec::new());
        let runs = &*round.runs.make_contiguous();
        if !self.table.lock().segments.contains_key(&segment) {
            // It has been retired, and its file goes.
            done = runs.len();
        }
        while done < runs.len() && covered < STEP_BYTES {
            let batch = &runs[done..][..neighbours(&runs[done..], STEP_BYTES - covered)];
            for (run, bytes) in batch.iter().zip(self.fetch(segment, batch)?) {
                let mut bytes = bytes.to_vec();
                blank_entries(&mut bytes, self.salt(segment), run.span.offset);
                pieces.push((u64::from(run.span.offset), bytes));
            }
            done += batch.len();
            covered += extent(batch).bytes.next_multiple_of(crate::disk::BLOCK as u32);
        }
        // What cannot be read, as from a file that is lost, is not written either.
        pieces.retain(|(_, bytes)| !bytes.is_empty());
        if !pieces.is_empty() {
            self.files.patch(Name::Log(segment), &pieces).await?;
        }
        round.runs.drain(..done);
        if round.runs.is_empty() {
            round.segments.pop_front();
        }
        Ok(time_at_rate(covered.into(), self.config.reclaim_bytes_per_second))
    }
}
