//! Group commit: whatever arrived during one sync goes into the next.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Log;
use super::files::Name;
use super::queue::{Chore, GROUP_BYTES_MAX, Group};
use super::segments::Segment;
use super::sizes::Fill;
use super::table::SegmentUse;
use crate::StorageError;
use crate::disk::BLOCK;
use crate::format::group::GroupBuffer;

use crate::format::{Mark, SegmentId, frame};

/// A segment ends early with this many runs, which bounds its index in memory at about 8 MiB.
const SEGMENT_RUNS_MAX: usize = 1 << 18;
/// A resting node keeps a segment with no more unused space than this.
const RESTING_ROOM_MAX: u32 = 8 << 20;

/// The end of the log. Each step leaves it valid, so the loop can carry on after a panic.
#[derive(Default)]
pub(super) struct Tail {
    active: Option<Active>,
    /// The other of the two buffers, which becomes the open group's at the next swap.
    idle_buffer: GroupBuffer,
}

struct Active {
    segment: Segment,
    length: u32,
    marks_length: u64,
    /// Until the first group is written.
    begun: Option<Mark>,
    groups: u64,
    runs: usize,
    since: Instant,
    sealed: bool,
    spare_asked: bool,
}

impl Active {
    /// What groups may still take. The last block is kept for a seal.
    fn room(&self) -> u32 {
        self.segment.capacity.saturating_sub(self.length + BLOCK as u32)
    }

    fn fill(&self) -> Fill {
        Fill { capacity: self.segment.capacity.into(), length: self.length.into(), groups: self.groups }
    }

    fn successor(&self, log: &Log) -> u64 {
        log.sizes.after(self.fill(), self.since.elapsed())
    }
}

impl Log {
    /// Writes groups until `stop`'s sender is dropped.
    pub(crate) async fn commit_until(&self, mut stop: oneshot::Receiver<()>) {
        loop {
            while self.commit_next(&mut *self.tail.lock().await).await {
                if stop.try_recv() != Err(oneshot::error::TryRecvError::Empty) {
                    return;
                }
            }
            tokio::select! {
                biased;
                _ = &mut stop => return,
                () = self.wake.commit.notified() => {}
            }
        }
    }

    /// Writes one group or does one chore. False if there was neither.
    async fn commit_next(&self, tail: &mut Tail) -> bool {
        let (group, chore) = {
            let mut queue = self.queue.lock();
            self.pack(&mut queue);
            self.priority
                .note(queue.has_waiting() || queue.open.buffer.records_bytes() > GROUP_BYTES_MAX / 2);
            let idle = queue.open.replies.is_empty();
            let chore = queue.chore.take_if(|chore| idle || *chore == Chore::Close);
            let group = (!idle && chore.is_none()).then(|| {
                let next = Group { buffer: mem::take(&mut tail.idle_buffer), ..Group::default() };
                queue.writing_bytes = queue.open.buffer.records_bytes() as u64;
                mem::replace(&mut queue.open, next)
            });
            if queue.has_waiting() {
                self.wake.writer.notify_one();
            }
            (group, chore)
        };
        match (group, chore) {
            (Some(group), _) => self.commit(tail, group).await,
            // A failure here shows in the node's health.
            (None, Some(chore)) => drop(self.do_chore(tail, chore).await),
            (None, None) => return false,
        }
        true
    }

    async fn commit(&self, tail: &mut Tail, mut group: Group) {
        let began = Instant::now();
        let written = self.write(tail, &mut group).await;
        if let Ok((segment, offset, length)) = written {
            self.syncs.record(began.elapsed());
            let runs = self.apply(&group, segment, offset, length);
            tail.active.iter_mut().for_each(|active| active.runs = runs);
        } else {
            self.table.lock().torn = tail.active.as_ref().map(|active| active.segment.id);
        }
        let mut queue = self.queue.lock();
        queue.groups += 1;
        queue.writing_bytes = 0;
        if let Some(active) = &mut tail.active {
            queue.active_room = active.room().into();
            if !active.spare_asked && active.fill().wants_spare() {
                active.spare_asked = true;
                queue.spare_wanted = Some(active.successor(self));
                self.wake.writer.notify_one();
            }
        }
        for mark in group.marks.iter().filter(|_| written.is_ok()) {
            match mark {
                Mark::Fenced(ledger) => _ = queue.fencing.remove(ledger),
                Mark::Deleted(_) | Mark::Erased(_) => self.wake.reclaimer.notify_one(),
                Mark::Begun { .. } | Mark::Opened(_) => {}
            }
        }
        if written.is_ok() && !group.marks.is_empty() {
            queue.open.repeat_erasures(&group);
        }
        self.assess(&mut queue);
        drop(queue);
        self.wake.written.notify_one();
        if !group.marks.is_empty() {
            self.wake.marked.notify_one();
        }

        for (reply, ledger) in group.replies {
            let deleted = ledger.filter(|ledger| self.table.lock().is_deleted(*ledger));
            drop(reply.send(
                deleted.map_or_else(|| written.clone().map(drop), |id| Err(StorageError::Deleted(id))),
            ));
        }
        group.buffer.clear();
        tail.idle_buffer = group.buffer;
        tail.active.iter().for_each(|active| self.prime_spare(active.fill()));
    }

    /// Makes a group durable, and returns its segment, its offset and where it ends.
    async fn write(&self, tail: &mut Tail, group: &mut Group) -> Result<(SegmentId, u32, u32), StorageError> {
        // No mark takes more than 11 bytes, nor the frame and a `Begun` more than 64.
        let needed = group.buffer.padded_bytes(group.marks.len() * 11 + 64);
        let active = match tail
            .active
            .take_if(|active| active.room() as usize >= needed && active.runs < SEGMENT_RUNS_MAX)
        {
            Some(active) => active,
            None => self.roll(tail, (needed + BLOCK) as u64).await?,
        };
        let active = tail.active.insert(active);
        let (id, offset) = (active.segment.id, active.length);

        // The marks file goes first, so it always has every mark that the segment has.
        let marks: BTreeSet<_> = group.marks.iter().chain(&active.begun).collect();
        let marks = if marks.is_empty() { Vec::new() } else { frame::encode(&marks, Some(self.salt(id))) };
        if !marks.is_empty() {
            self.files.extend(Name::Marks(id), &*active.segment.marks, active.marks_length, &marks)?;
            self.files.sync(Name::Marks(id), &*active.segment.marks).await?;
            active.marks_length += marks.len() as u64;
        }
        let bytes = group.buffer.finish(self.salt(id), offset, &marks);
        // A write that finds no space may still destroy the seal. The next group or seal takes its place.
        active.sealed = false;
        self.files.overwrite(Name::Log(id), &*active.segment.log, offset.into(), bytes).await?;
        active.length += bytes.len() as u32;
        active.groups += 1;
        active.begun = None;
        Ok((id, offset, active.length))
    }

    /// Shows a synced group to readers. Returns the size of its segment's index.
    fn apply(&self, group: &Group, segment: SegmentId, offset: u32, length: u32) -> usize {
        let table = &mut *self.table.lock();
        group.marks.iter().for_each(|mark| table.apply(mark));
        for (_, record) in group.buffer.records() {
            table.store(record.ledger, record.entry..record.entry + 1, segment);
            table.note_committed(record.ledger, record.committed);
        }
        let usage = table.segments.entry(segment).or_default();
        usage.length = length;
        usage.live += group.buffer.records_bytes() as u32;
        let index = Arc::make_mut(table.indexes.entry(segment).or_default());
        group.buffer.records().for_each(|(at, record)| index.add(&record, offset + at as u32));
        index.run_count()
    }

    /// Begins the next segment. If there is no room for one, the present one stays.
    async fn roll(&self, tail: &mut Tail, needed: u64) -> Result<Active, StorageError> {
        let mut spare = self.spare.lock().await;
        let segment = match spare.take_if(|spare| u64::from(spare.capacity) >= needed) {
            Some(segment) => segment,
            None => {
                self.discard(spare.take())?;
                let first = self.sizes.segment_min;
                let bytes = tail.active.as_ref().map_or(first, |active| active.successor(self));
                let mut segment = self.make_segment(bytes, needed).await?;
                // The first has no segment before it to keep pace with, and is small.
                let capacity = u64::from(segment.capacity);
                if capacity <= first {
                    self.prime(&mut segment, 0..capacity);
                }
                segment
            }
        };
        self.close_active(tail);
        let mut queue = self.queue.lock();
        (queue.active_room, queue.spare_room) = (segment.capacity.into(), 0);
        let mut table = self.table.lock();
        let previous = segment.id.checked_sub(1).and_then(|id| table.segments.get(&id));
        let previous_length = previous.map_or(0, |previous| previous.length);
        table.segments.insert(segment.id, SegmentUse::default());
        table.indexes.insert(segment.id, Arc::default());
        (table.active, table.next_segment) = (Some(segment.id), segment.id + 1);
        Ok(Active {
            begun: Some(Mark::Begun { capacity: segment.capacity, previous_length }),
            segment,
            length: 0,
            marks_length: 0,
            groups: 0,
            runs: 0,
            since: Instant::now(),
            sealed: true,
            spare_asked: false,
        })
    }

    fn close_active(&self, tail: &mut Tail) {
        tail.active = None;
        let mut queue = self.queue.lock();
        (queue.active_room, queue.spare_wanted) = (0, None);
        self.table.lock().active = None;
        self.wake.reclaimer.notify_one();
    }

    async fn do_chore(&self, tail: &mut Tail, chore: Chore) -> Result<(), StorageError> {
        if let Some(active) = tail.active.as_mut().filter(|active| !active.sealed) {
            let Segment { id, log, .. } = &active.segment;
            let seal = tail.idle_buffer.finish(self.salt(*id), active.length, &[]);
            let written = self.files.overwrite(Name::Log(*id), &**log, active.length.into(), seal).await;
            self.assess(&mut self.queue.lock());
            // A seal only helps to tell damage from a tear, and closing a segment is how a full node gets room.
            active.sealed = written.is_ok();
            written.or_else(unless_full)?;
        }
        let mut close = chore == Chore::Close;
        if chore == Chore::Rest {
            tail.idle_buffer = GroupBuffer::default();
            let mut queue = self.queue.lock();
            if queue.open.replies.is_empty() {
                queue.open = Group::default();
            }
            close = queue.active_room + queue.spare_room > RESTING_ROOM_MAX.into();
        }
        if close {
            self.close_active(tail);
            self.discard(self.spare.lock().await.take())?;
        }
        Ok(())
    }

    /// Writes what is queued, seals the log, and leaves nothing for the next start to scan.
    pub(crate) async fn close(&self) -> Result<(), StorageError> {
        let _chores = self.chores.lock().await;
        if mem::replace(&mut self.queue.lock().closed, true) {
            return self.files.failure().map_or(Ok(()), Err);
        }
        let mut tail = self.tail.lock().await;
        while self.commit_next(&mut tail).await {}
        let sealed = self.do_chore(&mut tail, Chore::Close).await;
        let saved = self.save_indexes().await.and(self.checkpoint().await);
        self.disk().release();
        // With no room for a checkpoint, the next start scans the tail and finds the seal.
        sealed.and(saved.or_else(unless_full))
    }
}

fn unless_full(error: StorageError) -> Result<(), StorageError> {
    if error == StorageError::Full { Ok(()) } else { Err(error) }
}
