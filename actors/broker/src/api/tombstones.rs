//! What regions ask of each other's partitions, so that a tombstone can expire and its key stay deleted everywhere.

use geminga_log::compaction::removed_ids;
use geminga_log::{Frontier, IdSet, ids};
use geminga_messaging::partition::{Event, Request};
use geminga_protocol::{Offset, Result};

use super::PartitionHandle;
use crate::partition::{Asker, Scan};

/// From [`PartitionHandle::tombstones`].
#[derive(Clone, Copy)]
pub struct Tombstones<'a> {
    pub(super) partition: &'a PartitionHandle,
}

impl Tombstones<'_> {
    /// Waits until tombstones would expire below some offset past `offset`, and returns that one.
    pub async fn expire_past(self, offset: Offset) -> Offset {
        let mut wanted = self.partition.0.remotes.clean_wanted.subscribe();
        // The partition has the sender, so the wait cannot fail.
        drop(wanted.wait_for(|wanted| *wanted > offset).await);
        *wanted.borrow()
    }

    /// For each origin, the sequence after its last tombstone below an offset.
    pub async fn below(self, offset: Offset) -> Result<Frontier> {
        let tombstones = self.partition.0.log.snapshot().compacted.tombstones.within(0..offset);
        let ids = self.partition.translator().ids_of(&tombstones).await?;
        Ok(ids.iter().filter_map(|(origin, held)| Some((origin.clone(), held.last()? + 1))).collect())
    }

    /// Whether it has the messages behind a frontier, and all is gone that they supersede. If not, it sees to that.
    pub async fn has_cleaned(self, frontier: &Frontier) -> Result<bool> {
        let (log, topic) = (self.partition.0.log.snapshot(), self.partition.topic());
        if !log.is_table() && !topic.policies.compacts() {
            return Ok(true);
        }
        let mut lasts = IdSet::default();
        for (origin, end) in frontier.iter().filter(|(origin, _)| topic.policies.is_source(&origin.region)) {
            // If its own region is lost, the one that asks is the only one left to send it.
            if ids::at(&log.origins, origin) < *end {
                return Ok(false);
            }
            lasts.insert_range(origin, end.saturating_sub(1)..*end);
        }
        // One that is not found was compacted away, has expired, or was never meant for this region.
        let mut wanted_to =
            self.partition.translator().offsets_of(&lasts, 0).await?.last().map_or(0, |last| last + 1);
        for (origin, last) in lasts.iter().filter_map(|(origin, last)| Some((origin, last.first()?))) {
            let before = self.partition.offset_before(origin, last);
            if before < log.end() {
                wanted_to = wanted_to.max(before);
            }
        }
        self.partition.tell(Event::CleanWanted(wanted_to));
        Ok(log.compacted.cleaned_to.max(log.earliest()) >= wanted_to)
    }

    /// Has each key's latest message outlive retention. It holds for the entries that are replicated after it.
    pub fn keep_keys(self) {
        if !self.partition.0.log.snapshot().is_table() {
            self.partition.tell(Event::KeepKeys);
        }
    }

    /// If a copy with these marks can lack a tombstone that has expired here, the ids that it has and should not.
    pub async fn removed_behind(self, marks: &Frontier) -> Result<IdSet> {
        let (log, topic) = (self.partition.0.log.snapshot(), self.partition.topic());
        let mut expired = log.compacted.expired_ids.iter();
        let lacks_any = expired
            .any(|(origin, end)| topic.policies.is_source(&origin.region) && ids::at(marks, origin) < *end);
        if marks.is_empty() || !lacks_any {
            return Ok(IdSet::default());
        }
        Ok(self.removed().await?.below(marks))
    }

    /// Takes in the ids that a remote region has compacted away, and ends once that is durable.
    pub async fn supersede(self, mut ids: IdSet) -> Result<()> {
        ids -= &self.removed().await?;
        let offsets = self.partition.translator().offsets_of(&ids, 0).await?;
        self.partition.request(Request::Supersede(offsets), Asker::done).await
    }

    /// The ids of the messages that compaction has removed, here or before they were sent here.
    async fn removed(self) -> Result<IdSet> {
        let (mut scan, mut removed) =
            (Scan::new(self.partition, self.partition.0.log.stored()), IdSet::default());
        while let Some(entries) = scan.next().await? {
            for entry in entries {
                removed_ids(&entry.envelope, &mut removed);
            }
        }
        removed.shrink();
        Ok(removed)
    }
}
