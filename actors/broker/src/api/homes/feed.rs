//! A home partition, as the task that sends to one of its standbys sees it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use geminga_catalog::Home;
use geminga_cluster::Post;
use geminga_entry::Entry;
use geminga_log::{Frontier, Read, Scope, ids};
use geminga_messaging::partition::Request;
use geminga_messaging::partition::home::{Offer, Record, Stored};
use geminga_protocol::{Error, Offset, Region, Result};
use geminga_runtime::{Credit, MemoryPool, watch};

use super::outgoing::{Outbound, Recipient, bytes_of};
use crate::PartitionHandle;
use crate::partition::{Asker, PartitionMsg};

/// From [`PartitionHandle::feed`]. While it lives, the partition keeps what the standby lacks.
pub struct StandbyFeed {
    partition: PartitionHandle,
    region: Region,
    changes: watch::Receiver<Outbound>,
}

/// All that the home has at some offsets.
pub struct Shippable {
    /// Those that no entry has were compacted away, or are lost.
    pub offsets: Range<Offset>,
    /// In order.
    pub entries: Vec<Arc<Entry>>,
    /// It covers the entries, and is to be kept until they have left.
    pub credit: Arc<Credit>,
}

/// From [`PartitionHandle::standby`].
pub struct StandbyProgress<'a> {
    partition: &'a PartitionHandle,
    region: &'a Region,
}

impl PartitionHandle {
    /// Begins sending to a standby. There may be one feed for each at a time.
    pub fn feed(&self, region: &Region) -> StandbyFeed {
        let feed = StandbyFeed {
            partition: self.clone(),
            region: region.clone(),
            changes: self.0.outbound.subscribe(),
        };
        feed.report(Stored { end: self.0.log.stored().start, step: 0 });
        feed
    }

    /// What the region was to its namespace as it was loaded.
    pub fn post(&self) -> Post {
        self.0.post
    }

    /// How far one of its standbys has got.
    pub fn standby<'a>(&'a self, region: &'a Region) -> StandbyProgress<'a> {
        StandbyProgress { partition: self, region }
    }
}

impl StandbyProgress<'_> {
    /// What it has, if it is being sent to and has the state.
    fn has(&self, outbound: &Outbound) -> Option<Stored> {
        outbound.standbys.get(self.region).map(|standby| standby.has).filter(|has| has.step > 0)
    }

    /// The offset from which it may lack entries, unless nothing is being sent to it.
    pub fn lacks_from(&self) -> Option<Offset> {
        self.partition.0.outbound.borrow().standbys.get(self.region).map(|standby| standby.has.end)
    }

    /// Whether it has all that is stored here now.
    pub fn is_level(&self) -> bool {
        let outbound = self.partition.0.outbound.borrow();
        self.has(&outbound) == Some(outbound.stored)
    }

    /// Waits until it lacks something.
    pub async fn behind(&self) {
        self.until(|outbound| self.has(outbound) != Some(outbound.stored)).await;
    }

    /// Waits until it has all that is stored here now.
    pub async fn caught_up(&self) {
        let Stored { end, step } = self.partition.0.outbound.borrow().stored;
        self.until(|outbound| self.has(outbound).is_some_and(|has| has.end >= end && has.step >= step)).await;
    }

    /// Waits until it has the log below an offset.
    pub async fn reaches(&self, end: Offset) {
        self.until(|outbound| self.has(outbound).is_some_and(|has| has.end >= end)).await;
    }

    async fn until(&self, holds: impl Fn(&Outbound) -> bool) {
        let mut changes = self.partition.0.outbound.subscribe();
        while !holds(&changes.borrow_and_update()) {
            // The sender is in the partition, which this borrows.
            changes.changed().await.ok();
        }
    }
}

impl StandbyFeed {
    /// What the standby is to compare its copy with.
    pub async fn offer(&self, home: &Home) -> Result<Offer> {
        let reader = &self.partition.0.log;
        let earliest = reader.stored().start;
        let first_entry = self.partition.entry(earliest, Scope::Copy).await?;
        // In this order, an entry that is committed meanwhile is in one of the two.
        let mut origins = Frontier::new();
        let stored = {
            let outbound = self.changes.borrow();
            for entry in &outbound.entries {
                ids::raise(&mut origins, &entry.envelope.origin, entry.envelope.origin_end());
            }
            outbound.stored
        };
        let log = reader.snapshot();
        for (origin, sequence) in log.origins.iter() {
            ids::raise(&mut origins, origin, *sequence);
        }
        Ok(Offer {
            home: home.id,
            term: home.term,
            lossy_term: home.lossy_term,
            step: stored.step,
            origins,
            end: stored.end.max(log.end()),
            earliest,
            first_entry: first_entry.map_or(earliest, |entry| entry.envelope.offset.min(earliest)),
            rewritten_to: log.rewritten_to(),
            expired_to: log.compacted.expired_to,
            cleaned_to: log.compacted.cleaned_to,
        })
    }

    /// Whether this broker still owns the partition.
    pub async fn is_owner(&self) -> Result<bool> {
        self.partition.ask(PartitionMsg::IsOwner).await
    }

    /// All of the state, and with `with_index` a checkpoint. [`Self::next_record`] goes on after it.
    pub async fn copy(&self, with_index: bool) -> Result<Arc<Record>> {
        self.change(|standby| {
            *standby = Recipient { has: standby.has, records: Some(VecDeque::new()), record_bytes: 0 }
        });
        let copy = self.partition.request(Request::Copy(with_index), Asker::Copy).await?;
        while self.take_record(|record| record.head.step <= copy.head.step)?.is_some() {}
        Ok(copy.into())
    }

    /// The next record, if there is one. It fails once too many have waited.
    pub fn next_record(&self) -> Result<Option<Arc<Record>>> {
        self.take_record(|_| true)
    }

    fn take_record(&self, is_wanted: impl FnOnce(&Record) -> bool) -> Result<Option<Arc<Record>>> {
        let mut taken = Err(Error::unavailable("it has fallen behind the changes of state"));
        self.change(|standby| {
            let Some(records) = &mut standby.records else { return };
            let record = records.pop_front_if(|record| is_wanted(record));
            standby.record_bytes -= record.as_deref().map_or(0, bytes_of);
            taken = Ok(record);
        });
        taken
    }

    /// Changes what only this feed reads, so that nobody is woken.
    fn change(&self, change: impl FnOnce(&mut Recipient)) {
        self.partition.0.outbound.send_if_modified(|outbound| {
            change(outbound.standbys.entry(self.region.clone()).or_default());
            false
        });
    }

    /// Where the stored entries end, and the offset below which all is confirmed.
    pub fn ends(&mut self) -> (Offset, Offset) {
        let outbound = self.changes.borrow_and_update();
        (outbound.stored.end, outbound.confirmed_to)
    }

    /// The second of those, with no effect on [`Self::changed`].
    pub fn confirmed_to(&self) -> Offset {
        self.changes.borrow().confirmed_to
    }

    /// Waits until anything has changed since the last call of [`Self::ends`].
    pub async fn changed(&mut self) {
        // The sender is in the partition, which this holds.
        self.changes.changed().await.ok();
    }

    /// About `bytes_max` of the first of some offsets, which must be stored. It fails if compaction or retention has passed
    /// them since an offer, which then no longer says what the standby needs.
    pub async fn read(
        &self,
        wanted: Range<Offset>,
        bytes_max: usize,
        share: &MemoryPool,
        offer: &Offer,
    ) -> Result<Shippable> {
        let from = wanted.start;
        if let Some(entries) = self.uncommitted(&wanted, bytes_max) {
            let end = entries.last().map_or(from, |last| last.envelope.end());
            // Once they are committed their writers' credit is gone, and a standby that is not awaited may still be sent them.
            let credit = share.take(entries.iter().map(|entry| entry.memory_bytes()).sum()).await;
            return Ok(Shippable { offsets: from..end, entries, credit: Arc::new(credit) });
        }
        let reader = &self.partition.0.log;
        let mut page = reader.read(Read { from, bytes_max, scope: Scope::Copy }, share).await?;
        page.entries.retain(|entry| entry.envelope.offset < wanted.end);
        let log = reader.snapshot();
        let first = page.entries.first().map_or(page.span.end, |first| first.envelope.offset);
        let was_rewritten = log.rewritten_to() > from.max(offer.rewritten_to);
        let has_expired = log.compacted.expired_to > from.max(offer.expired_to);
        if was_rewritten || has_expired || (first > from && page.readable_from > from) {
            return Err(Error::unavailable("compaction or retention has overtaken it"));
        }
        Ok(Shippable {
            offsets: from..page.span.end.min(wanted.end),
            entries: page.entries,
            credit: page.credit,
        })
    }

    fn uncommitted(&self, wanted: &Range<Offset>, bytes_max: usize) -> Option<Vec<Arc<Entry>>> {
        let outbound = self.changes.borrow();
        let first =
            outbound.entries.binary_search_by_key(&wanted.start, |entry| entry.envelope.offset).ok()?;
        let mut bytes = 0;
        let fits = |entry: &&Arc<Entry>| {
            let has_room = bytes < bytes_max;
            bytes += entry.memory_bytes();
            has_room && entry.envelope.offset < wanted.end
        };
        Some(outbound.entries.range(first..).take_while(fits).cloned().collect())
    }

    /// Says what the standby has stored.
    pub fn report(&self, has: Stored) {
        self.partition
            .0
            .outbound
            .send_modify(|outbound| outbound.standbys.entry(self.region.clone()).or_default().has = has);
        self.partition.0.address.send(PartitionMsg::StandbysReported);
    }
}

impl Drop for StandbyFeed {
    fn drop(&mut self) {
        self.partition.0.outbound.send_modify(|outbound| drop(outbound.standbys.remove(&self.region)));
        self.partition.0.address.send(PartitionMsg::StandbysReported);
    }
}
