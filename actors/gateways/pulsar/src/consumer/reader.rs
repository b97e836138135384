//! A subscription that is not durable, which is how Pulsar's clients read: a place in the log, kept here.

use std::ops::RangeInclusive;
use std::time::Duration;

use geminga_broker::{Dispatched, OffsetSet, Page, Read};
use geminga_protocol::messaging::{Ack, PartitionRef};
use geminga_protocol::{Offset, Result};

use crate::connection::Link;

/// What is read and has no permit is read again, so this is small.
const READ_BYTES: usize = 256 << 10;
/// Asking for the partition again after this long keeps it loaded.
const READ_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    /// The first offset that is not acked.
    pub floor: Offset,
    acked: OffsetSet,
    next: Offset,
    view_end: Offset,
    /// The only key slots that it wants, unless there are none.
    slots: Vec<RangeInclusive<u16>>,
}

impl Reader {
    pub fn new(start: Offset, slots: Vec<RangeInclusive<u16>>) -> Self {
        Self { floor: start, acked: OffsetSet::default(), next: start, view_end: Offset::MAX, slots }
    }

    pub fn read(
        &self,
        link: &Link,
        partition: &PartitionRef,
        compacted: bool,
    ) -> impl Future<Output = Result<Page>> + use<> {
        let (link, partition) = (link.clone(), partition.clone());
        let read =
            Read { from: self.next, bytes_max: READ_BYTES, compacted: compacted.then_some(self.view_end) };
        async move { link.gateway.broker.partition(&partition).await?.read(read, READ_WAIT, &link.reads).await }
    }

    /// Takes a page's entries while there are permits.
    pub fn take(&mut self, page: Page, mut permits: i64) -> Vec<Dispatched> {
        let mut taken = Vec::new();
        self.view_end = page.view_end.unwrap_or(self.view_end);
        self.next = self.next.max(page.deleted_to);
        for entry in page.entries {
            if permits <= 0 {
                return taken;
            }
            let mut wanted: OffsetSet = entry.envelope.offsets_from(self.next).into_iter().collect();
            wanted -= &self.acked;
            if !self.slots.is_empty() {
                for (offset, slot) in (entry.envelope.offset..).zip(entry.key_slots().unwrap_or_default()) {
                    if !self.slots.iter().any(|range| range.contains(&slot)) {
                        wanted.remove(offset);
                    }
                }
            }
            self.next = self.next.max(entry.envelope.end());
            permits -= wanted.len() as i64;
            if !wanted.is_empty() {
                let (wanted, credit) = (wanted.ranges().collect(), page.credit.clone());
                taken.push(Dispatched { entry, wanted, redeliveries: 0, exhausted: false, credit });
            }
        }
        self.next = self.next.max(page.span.end);
        taken
    }

    pub fn ack(&mut self, ack: Ack) {
        match ack {
            Ack::Individual(ranges) => ranges.into_iter().for_each(|range| self.acked.insert_range(range)),
            Ack::Cumulative(last) => self.floor = self.floor.max(last + 1),
        }
        self.floor = self.acked.first_absent(self.floor);
        self.acked.remove_range(0..self.floor);
    }

    /// Goes back to the first message that is not acked.
    pub fn rewind(&mut self) {
        self.next = self.floor;
    }
}
