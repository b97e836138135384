//! What a partition offers to clients that keep their own offsets and poll, as Kafka's do.

use std::ops::Range;

use geminga_entry::{Entry, Envelope};
use geminga_log::{Scope, View};
use geminga_messaging::partition::Request;
use geminga_protocol::{Offset, Result, Timestamp};

use super::PartitionHandle;
use crate::partition::Asker;
use crate::users::Use;

/// A reader's wait. The partition counts as used until its end, however that comes.
struct Waiting<'a> {
    partition: &'a PartitionHandle,
    _use: Use,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.partition.touch();
    }
}

impl PartitionHandle {
    /// Whether its policies compact it beside its log, so that such a client reads the compacted view.
    pub fn has_view(&self) -> bool {
        let policies = &self.0.topic.read().policies;
        policies.compacts() && !policies.compaction_in_place
    }

    /// The offsets that such a client may read.
    pub fn readable(&self) -> Range<Offset> {
        self.readable_as(Scope::resumed(self.has_view()))
    }

    /// Likewise for a client that chooses what it reads.
    pub fn readable_as(&self, scope: Scope) -> Range<Offset> {
        self.0.log.snapshot().readable(scope)
    }

    /// Fails if a reader of the table that goes on at an offset would miss a tombstone.
    pub fn check_view(&self, view: View, from: Offset) -> Result<()> {
        view.check(from, &self.0.log.snapshot())
    }

    /// See [`geminga_log::LogReader::read_chunks_before`].
    pub async fn read_chunks_before(
        &self,
        last: &Envelope,
        scope: Scope,
        take: impl FnMut(&Entry) -> bool,
    ) -> Result<()> {
        self.0.log.read_chunks_before(last, scope, take).await
    }

    /// Waits until a scope reaches past an offset. It is false if this load of the partition ends first.
    pub async fn reaches(&self, offset: Offset, scope: Scope) -> bool {
        let _waiting = Waiting { partition: self, _use: self.0.waiting_readers.enter() };
        tokio::select! {
            biased;
            () = self.0.log.wait_for(offset, scope) => true,
            () = self.ended() => false,
        }
    }

    /// The offset and publish time of the first readable message before `end` that was published at or after a time.
    pub async fn first_published(&self, time: Timestamp, end: Offset) -> Result<Option<(Offset, Timestamp)>> {
        self.0.log.first_published(time, self.readable().start..end).await
    }

    /// Fails if another broker has taken the partition, and so may have offsets that this one lacks.
    pub async fn confirm_owner(&self) -> Result<()> {
        self.request(Request::Probe, Asker::done).await
    }
}
