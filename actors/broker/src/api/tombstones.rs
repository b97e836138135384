//! What regions ask of each other's partitions, so that a tombstone can expire and its key stay deleted everywhere.

use geminga_log::compaction::removed_ids;
use geminga_log::{Frontier, IdSet, ids};
use geminga_messaging::partition::{Event, Request};
use geminga_protocol::{Offset, Result};

use super::PartitionHandle;
use crate::partition::{Asker, Scan};

impl PartitionHandle {
    /// Waits until tombstones would expire below some offset past `offset`, and returns that one.
    pub async fn tombstones_expire_past(&self, offset: Offset) -> Offset {
        let mut wanted = self.0.remotes.clean_wanted.subscribe();
        // The sender is in `self`, so the wait cannot fail.
        drop(wanted.wait_for(|wanted| *wanted > offset).await);
        *wanted.borrow()
    }

    /// Waits until a remote region needs nothing below an offset.
    pub async fn shipped_to(&self, remote: &str, offset: Offset) {
        let mut progress = self.0.remotes.progress.subscribe();
        drop(
            progress.wait_for(|all| all.get(remote).is_some_and(|progress| progress.offset >= offset)).await,
        );
    }

    /// Says that a remote region has removed all that a message below an offset supersedes.
    pub fn report_cleaned(&self, remote: &str, offset: Offset) {
        self.0.remotes.with_contact(remote, |contact| contact.cleaned_to = offset);
    }

    /// For each origin, the sequence after its last tombstone below an offset.
    pub async fn tombstones_below(&self, offset: Offset) -> Result<Frontier> {
        let tombstones = self.0.log.snapshot().compacted.tombstones.within(0..offset);
        let ids = self.translator().ids_of(&tombstones).await?;
        Ok(ids.iter().filter_map(|(origin, held)| Some((origin.clone(), held.last()? + 1))).collect())
    }

    /// Whether it has the messages behind a frontier, and all is gone that they supersede. If not, it sees to that.
    pub async fn has_cleaned(&self, frontier: &Frontier) -> Result<bool> {
        let (log, topic) = (self.0.log.snapshot(), self.topic());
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
        let mut wanted_to = self.translator().offsets_of(&lasts, 0).await?.last().map_or(0, |last| last + 1);
        for (origin, last) in lasts.iter().filter_map(|(origin, last)| Some((origin, last.first()?))) {
            let before = self.offset_before(origin, last);
            if before < log.end() {
                wanted_to = wanted_to.max(before);
            }
        }
        self.tell(Event::CleanWanted(wanted_to));
        Ok(log.compacted.cleaned_to.max(log.earliest()) >= wanted_to)
    }

    /// Has each key's latest message outlive retention. It holds for the entries that are replicated after it.
    pub fn keep_keys(&self) {
        if !self.0.log.snapshot().is_table() {
            self.tell(Event::KeepKeys);
        }
    }

    /// If a copy with these marks can lack a tombstone that has expired here, the ids that it has and should not.
    pub async fn removed_behind(&self, marks: &Frontier) -> Result<IdSet> {
        let (log, topic) = (self.0.log.snapshot(), self.topic());
        let mut expired = log.compacted.expired_ids.iter();
        let lacks_any = expired
            .any(|(origin, end)| topic.policies.is_source(&origin.region) && ids::at(marks, origin) < *end);
        if marks.is_empty() || !lacks_any {
            return Ok(IdSet::default());
        }
        Ok(self.removed().await?.below(marks))
    }

    /// Takes in the ids that a remote region has compacted away, and ends once that is durable.
    pub async fn supersede(&self, mut ids: IdSet) -> Result<()> {
        ids -= &self.removed().await?;
        let offsets = self.translator().offsets_of(&ids, 0).await?;
        self.request(Request::Supersede(offsets), Asker::done).await
    }

    /// The ids of the messages that compaction has removed, here or before they were sent here.
    async fn removed(&self) -> Result<IdSet> {
        let (mut scan, mut removed) = (Scan::new(self, self.0.log.stored()), IdSet::default());
        while let Some(entries) = scan.next().await? {
            for entry in entries {
                removed_ids(&entry.envelope, &mut removed);
            }
        }
        removed.shrink();
        Ok(removed)
    }
}
