//! Getting space back: counting what is live, copying it out of sparse segments, and retiring dead ones.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use geminga_runtime::time_at_rate;
use tokio::time::Instant;

use super::erase::Erasing;
use super::files::Name;
use super::lookup::Located;
use super::table::SegmentUse;
use super::{Chore, Chores, Class, Log};
use crate::format::SegmentId;
use crate::format::group::RECORD_HEADER_BYTES;
use crate::{Append, AppendClass, EntryId, Health, LedgerId, Read, ReadOutcome, StorageError};

/// What one step copies, which is the most that it adds to a producer's group.
const STEP_BYTES: usize = 256 << 10;
/// Counting pauses this long for each run that it has read, so that a stream of deletions cannot take a core.
pub(super) const COUNT_PAUSE_PER_RUN: Duration = Duration::from_micros(1);
/// What one step counts.
const STEP_SEGMENTS: usize = 8;
/// Checkpoints take no more of the disk than this, however many ledgers there are.
const CHECKPOINT_BYTES_PER_SECOND: u64 = 8 << 20;
const CHECKPOINT_GAP_MIN: Duration = Duration::from_millis(100);
/// What one step frees. A file system that discards holds every sync up meanwhile, for about 0.4 ms a MiB.
const FREE_BYTES: u64 = 8 << 20;
const FREE_PAUSE: Duration = Duration::from_millis(8);

type Entries = (LedgerId, Range<EntryId>);

/// The reclaimer's progress. Losing it costs only time: what was copied is not copied again.
#[derive(Default)]
pub(crate) struct Reclaim {
    /// The segment being emptied, and the entries still to look at.
    emptying: Option<(SegmentId, VecDeque<Entries>)>,
    erasing: Erasing,
    checkpoint_not_before: Option<Instant>,
    /// Whether the ballast is known to hold bytes, and not just to have been allocated.
    has_written_ballast: bool,
}

/// Whether copying out a segment's live part frees enough to be worth it.
fn is_sparse(segment: &SegmentUse, full: bool) -> bool {
    let eighths = if full { 7 } else { 4 };
    !segment.uncounted && u64::from(segment.live) * 8 < u64::from(segment.length) * eighths
}

impl Log {
    /// Does a little work. Returns how long to pause before the next step, or `None` if there is none.
    pub(crate) async fn reclaim(&self, progress: &mut Reclaim) -> Result<Option<Duration>, StorageError> {
        let Chores { dead } = &mut *self.chores.lock().await;
        self.files.measure();
        let room = self.assess(&mut self.queue.lock());
        let health = *self.health.borrow();
        if self.is_closed() || health == Health::Failed {
            return Ok(None);
        }
        let full = health == Health::Full;
        let freeing = self.free_some(dead, full, room)?;
        // A lack of room for an index must not stop the deletions that would make some.
        let saved = self.save_indexes().await;
        let counted = self.count().await?;
        self.retire_dead(full);

        let mut pause = counted.map(|runs| if full { Duration::ZERO } else { COUNT_PAUSE_PER_RUN * runs });
        pause = pause.max(freeing.then_some(FREE_PAUSE));
        if self.table.lock().wants_checkpoint {
            let wait = progress.checkpoint_not_before.map(|at| at.saturating_duration_since(Instant::now()));
            if let Some(wait) = wait.filter(|wait| !wait.is_zero() && !full) {
                pause = pause.or(Some(wait.min(CHECKPOINT_GAP_MIN)));
            } else {
                let bytes;
                (bytes, *dead) = self.checkpoint_leaving_logs().await?;
                self.free_some(dead, full, room)?;
                let gap = time_at_rate(bytes as u64, CHECKPOINT_BYTES_PER_SECOND);
                progress.checkpoint_not_before = Some(Instant::now() + gap.max(CHECKPOINT_GAP_MIN));
                return Ok(pause.or(Some(Duration::ZERO)));
            }
        }
        // Where overwriting takes space, a lack of it must not stop the copying that would make some.
        let erased = self.erase_some(&mut progress.erasing).await;
        pause = pause.max(erased.clone().unwrap_or(None));
        saved?;
        let may_be_hollow = !self.files.reserves() && !progress.has_written_ballast;
        if !full && (may_be_hollow || self.files.length(Name::Ballast) != Some(self.sizes.ballast)) {
            self.files.make_ballast(self.sizes.ballast)?;
            progress.has_written_ballast = !self.files.reserves();
        }
        let Some(copied) = self.copy_some(progress, full, room).await? else { return erased.and(Ok(pause)) };
        let paced = time_at_rate(copied as u64, self.config.reclaim_bytes_per_second);
        Ok(pause.max(Some(if full { Duration::ZERO } else { paced })))
    }

    /// Gives back some of the dead segments' space, or on a full node all of it. True if any is left.
    fn free_some(&self, dead: &mut Vec<SegmentId>, full: bool, room: u64) -> Result<bool, StorageError> {
        // Writes may outrun small steps, so those are only for while the dead take less than is left.
        let is_tight = dead.len() as u64 * self.sizes.segment_max > room.saturating_sub(self.sizes.reserve);
        let step = if is_tight { self.sizes.segment_max.max(FREE_BYTES) } else { FREE_BYTES };
        let mut allowed = if full { u64::MAX } else { step };
        while let Some(name) = dead.last().copied().map(Name::Log) {
            let length = self.files.length(name).unwrap_or(0);
            if length > allowed && self.files.trim(name, length - allowed) {
                break;
            }
            self.files.remove(name)?;
            allowed = allowed.saturating_sub(length);
            dead.pop();
        }
        Ok(!dead.is_empty())
    }

    /// Counts the live bytes of some segments that need it. Returns how many runs they had, if any did.
    async fn count(&self) -> Result<Option<u32>, StorageError> {
        let mut total = None;
        for _ in 0..STEP_SEGMENTS {
            let (id, before) = {
                let mut table = self.table.lock();
                let uncounted = table.segments.iter_mut().find(|(_, segment)| segment.uncounted);
                let Some((id, segment)) = uncounted else { break };
                segment.uncounted = false;
                (*id, *segment)
            };
            let runs = self.all_runs(id).await;
            *total.get_or_insert(0) += runs.as_ref().map_or(0, Vec::len) as u32;
            let table = &mut *self.table.lock();
            let live = runs.as_ref().map(|runs| {
                // Groups that were applied after `before` keep the share that they added.
                let counted = runs.iter().filter(|run| run.span.offset < before.length);
                let live = counted.filter(|run| table.ledgers.contains_key(&run.ledger));
                live.map(|run| u64::from(run.span.bytes)).sum::<u64>().min(before.live.into()) as u32
            });
            let Some(segment) = table.segments.get_mut(&id) else { continue };
            segment.uncounted |= live.is_err();
            let dead = before.live - live.map_err(Clone::clone)?;
            segment.live -= dead;
            segment.had_deletion |= dead > 0;
        }
        Ok(total)
    }

    fn retire_dead(&self, full: bool) {
        let mut table = self.table.lock();
        let closed = table.segments.range(..table.replay_from);
        let dead: Vec<_> = closed.filter(|(_, segment)| segment.live == 0).map(|(id, _)| *id).collect();
        // On a node with little traffic, the active segment would hold its dead bytes for a long time.
        let close = table.active.and_then(|id| table.segments.get(&id)).is_some_and(|active| {
            let waste = u64::from(active.length - active.live);
            active.had_deletion && is_sparse(active, full) && waste >= self.sizes.segment_min / 2
        });
        dead.into_iter().for_each(|id| table.retire(id));
        drop(table);
        if close {
            self.request(Chore::Close);
        }
    }

    /// Copies some live entries out of the sparsest segment. Returns their size, or `None` if none is sparse.
    async fn copy_some(
        &self,
        progress: &mut Reclaim,
        full: bool,
        room: u64,
    ) -> Result<Option<usize>, StorageError> {
        // After an error this starts over, since entries have left the list that were not copied.
        let (id, mut rest) = match progress.emptying.take() {
            Some(emptying) => emptying,
            None => {
                let Some(id) = self.sparsest(full, room) else { return Ok(None) };
                (id, self.all_runs(id).await?.into_iter().map(|run| (run.ledger, run.entries)).collect())
            }
        };
        let (mut copied, mut copies) = (0, Vec::new());
        while copied < STEP_BYTES
            && let Some((ledger, mut entries)) = rest.pop_front()
        {
            while let Some((_, next)) =
                rest.pop_front_if(|(other, next)| *other == ledger && next.start == entries.end)
            {
                entries.end = next.end;
            }
            match self.next_copy(id, ledger, &mut entries).await {
                Ok(Some(append)) => {
                    copied += append.bytes() + append.entries.len() * RECORD_HEADER_BYTES;
                    copies.push(append);
                }
                Ok(None) => {}
                Err(StorageError::Deleted(_)) => continue,
                Err(error) => return Err(error),
            }
            if !entries.is_empty() {
                rest.push_front((ledger, entries));
            }
        }
        let answers: Vec<_> =
            copies.into_iter().map(|append| self.append(append, Class::Relocation)).collect();
        for answer in answers {
            match answer.await {
                Ok(()) | Err(StorageError::Deleted(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if rest.is_empty() {
            self.table.lock().retire(id);
        } else {
            progress.emptying = Some((id, rest));
        }
        Ok(Some(copied))
    }

    fn sparsest(&self, full: bool, room: u64) -> Option<SegmentId> {
        let table = self.table.lock();
        let closed = table.segments.range(..table.replay_from);
        closed
            .filter(|(_, segment)| is_sparse(segment, full) && u64::from(segment.live) < room / 4 * 3)
            .min_by_key(|(_, segment)| (u64::from(segment.live) << 20) / u64::from(segment.length))
            .map(|(id, _)| *id)
    }

    /// Takes entries off the front of `entries`, and returns them if their latest copy is in `from`.
    async fn next_copy(
        &self,
        from: SegmentId,
        ledger: LedgerId,
        entries: &mut Range<EntryId>,
    ) -> Result<Option<Append>, StorageError> {
        let first = entries.start;
        match self.locate(ledger, first).await? {
            Located::At { segment, runs, .. } => {
                let end = runs[runs.len() - 1].entries.end.min(entries.end);
                if segment != from {
                    entries.start = end;
                    return Ok(None);
                }
                let read = Read { ledger, first, last: end - 1, bytes_max: STEP_BYTES, fence: false };
                if let ReadOutcome::Entries(copies) = self.read(read).await? {
                    entries.start += copies.len() as u64;
                    let class = AppendClass::Repair;
                    return Ok(Some(Append {
                        ledger,
                        first,
                        entries: copies,
                        committed: None,
                        class,
                        recoveries: None,
                        traces: Vec::new(),
                    }));
                }
            }
            Located::Vanished { entries, moves } => self.report(ledger, entries, moves),
            Located::Lacking(_) => entries.start += 1,
        }
        Ok(None)
    }
}
