//! Making segments, ahead of need where there is time.

use std::ops::Range;
use std::sync::Arc;

use super::Log;
use super::files::Name;
use super::sizes::Fill;
use crate::StorageError;
use crate::disk::File;
use crate::format::SegmentId;

/// A segment's two files, allocated and durable in the directory.
pub(super) struct Segment {
    pub(super) id: SegmentId,
    pub(super) log: Arc<dyn File>,
    pub(super) marks: Arc<dyn File>,
    pub(super) capacity: u32,
    /// How much of it was [primed](File::prime) before it was begun.
    primed: u64,
}

impl Log {
    /// Makes the next segment, with room for `needed` bytes. The caller holds `spare`.
    pub(super) async fn make_segment(&self, bytes: u64, needed: u64) -> Result<Segment, StorageError> {
        let id = self.table.lock().next_segment;
        self.files.measure();
        let bytes = self.sizes.fit(bytes, needed, self.files.free_bytes());
        let marks = self.files.create(Name::Marks(id), 0, |_| Ok(()))?;
        let log = self.files.allocate(Name::Log(id), bytes)?;
        self.queue.lock().spare_room = bytes;
        self.files.sync(Name::Log(id), &*log).await?;
        self.files.sync_directory(Name::Log(id)).await?;
        Ok(Segment { id, log, marks, capacity: bytes as u32, primed: 0 })
    }

    /// Primes blocks of a segment that is not begun. If that fails, its syncs are slower or the node has failed.
    pub(super) fn prime(&self, segment: &mut Segment, blocks: Range<u64>) {
        segment.primed = blocks.end;
        drop(self.files.prime(Name::Log(segment.id), &*segment.log, blocks));
    }

    /// Primes as much of the spare as is due. It is for the commit loop to call, once a group is answered.
    pub(super) fn prime_spare(&self, active: Fill) {
        if let Ok(mut spare) = self.spare.try_lock()
            && let Some(spare) = spare.as_mut()
            && let Some(piece) = active.piece(spare.capacity.into(), spare.primed)
        {
            self.prime(spare, piece);
        }
    }

    /// Removes a segment that was never begun.
    pub(super) fn discard(&self, spare: Option<Segment>) -> Result<(), StorageError> {
        let Some(Segment { id, .. }) = spare else { return Ok(()) };
        self.queue.lock().spare_room = 0;
        self.files.remove(Name::Log(id))?;
        self.files.remove(Name::Marks(id))
    }

    pub(crate) fn wants_spare(&self) -> bool {
        self.queue.lock().spare_wanted.is_some()
    }

    /// Makes the segment that the commit loop asked for. If that fails, the loop tries when it must.
    pub(crate) async fn prepare_spare(&self) {
        let mut spare = self.spare.lock().await;
        let bytes = self.queue.lock().spare_wanted.take();
        if let Some(bytes) = bytes.filter(|_| spare.is_none() && !self.is_closed()) {
            *spare = self.make_segment(bytes, crate::disk::BLOCK as u64).await.ok();
        }
    }
}
