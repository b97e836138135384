//! Offsets that wait for a time.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_entry::Envelope;
use geminga_protocol::{Offset, Timestamp};
use geminga_runtime::Time;

use crate::offsets::OffsetSet;

/// Offsets in pages by the time at which to look at them again.
///
/// It stores no time per offset. A page spans about 1/256 of the wait that was left when it was chosen and
/// opens at its start, so there are a few thousand pages at most, and an offset costs a few bytes or, in a
/// run, none. Whoever takes an offset from an open page reads its entry, and files it again if it is early.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delays {
    pub pages: BTreeMap<Timestamp, OffsetSet>,
    pub all: OffsetSet,
}

impl Delays {
    /// When the page for `due` opens: after `now` if `due` is, and never after `due`.
    pub fn page_for(due: Timestamp, now: Timestamp) -> Timestamp {
        let width_bits = (due.0.saturating_sub(now.0) >> 8).max(1).ilog2();
        Timestamp(due.0 >> width_bits << width_bits)
    }

    pub fn insert(&mut self, offsets: &OffsetSet, opens: Timestamp) {
        *self.pages.entry(opens).or_default() |= offsets;
        self.all |= offsets;
    }

    /// Every offset in a page that has not opened.
    pub fn waiting(&self) -> &OffsetSet {
        &self.all
    }

    pub fn next_opening(&self) -> Option<Timestamp> {
        self.pages.keys().next().copied()
    }

    /// Takes the offsets of the pages that are open by `now`.
    pub fn open(&mut self, now: Timestamp) -> OffsetSet {
        let mut opened = OffsetSet::default();
        while let Some(page) = self.pages.first_entry().filter(|page| *page.key() <= now) {
            opened |= &page.remove();
        }
        self.all -= &opened;
        opened
    }

    /// Takes the offsets that may be due, for subscriptions to judge one by one.
    ///
    /// While the time is in doubt, those are the pages that every clock has reached, and the pages that a later
    /// clock is just passing: producers that go by that clock are filling them. The pages in between wait.
    pub fn open_at(&mut self, time: &Time) -> OffsetSet {
        let mut opened = self.open(time.earliest());
        if time.is_in_doubt() {
            // A page is as wide as 1/256 of the difference between the producer's clock and the node's.
            let reach = time.latest().since(time.earliest()) / 128 + Duration::from_secs(60);
            for reading in [time.now(), time.latest()] {
                let passing = self.pages.extract_if(..=reading, |opens, _| reading.since(*opens) <= reach);
                for (_, page) in passing {
                    opened |= &page;
                }
            }
        }
        // Version 0.1 filed messages under times that now count as none.
        let first_absurd = Self::page_for(Timestamp(Envelope::DELIVER_AT_MAX.0 + 1), Timestamp(0));
        for page in self.pages.split_off(&first_absurd).values() {
            opened |= page;
        }
        self.all -= &opened;
        opened
    }

    /// Forgets the offsets below `start`.
    pub fn trim(&mut self, start: Offset) {
        if self.all.remove_range(0..start) > 0 {
            self.pages.retain(|_, page| {
                page.remove_range(0..start);
                !page.is_empty()
            });
        }
    }

    pub fn shrink(&mut self) {
        self.pages.values_mut().chain([&mut self.all]).for_each(OffsetSet::shrink);
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::{Checkpoint, format};

    #[test]
    fn two_million_messages_due_tomorrow_cost_a_few_bytes_each_and_none_opens_late() {
        const COUNT: u64 = 2_000_000;
        let (now, mut delays) = (Timestamp(1 << 40), Delays::default());
        let due = |offset: Offset| Timestamp(now.0 + 86_400_000 + offset * 7_654_321 % 86_400_000);
        let mut pages: BTreeMap<_, OffsetSet> = BTreeMap::new();
        (0..COUNT)
            .for_each(|offset| pages.entry(Delays::page_for(due(offset), now)).or_default().insert(offset));
        pages.iter().for_each(|(opens, offsets)| delays.insert(offsets, *opens));
        delays.shrink();
        let stored =
            format::Checkpoint::from(&Checkpoint { delays, ..Checkpoint::default() }).encode_to_vec();
        assert!(stored.len() as u64 <= 3 * COUNT, "{} bytes", stored.len());

        let mut delays =
            Checkpoint::try_from(format::Checkpoint::decode(&stored[..]).unwrap()).unwrap().delays;
        assert_eq!((delays.waiting().len(), delays.open(Timestamp(now.0 + 85_000_000)).len()), (COUNT, 0));
        assert!(delays.open(due(12_345)).contains(12_345));
    }
}
