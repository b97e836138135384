//! A set of offsets that is cheap to copy and then change.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use geminga_protocol::Offset;

use crate::OffsetSet;

/// A page covers 2^18 offsets, and so takes 32 KiB at most.
const PAGE_BITS: u32 = 18;

/// Copies share their pages, and a change copies only the pages that it touches. A partition with millions of delayed
/// messages can so give its readers a new set with each commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedOffsets {
    /// None is empty.
    pages: Arc<BTreeMap<u64, Arc<OffsetSet>>>,
}

/// The parts of a set that lie in each page.
fn by_page(offsets: &OffsetSet) -> impl Iterator<Item = (u64, Range<Offset>)> {
    offsets.ranges().flat_map(|run| {
        let pages = run.start >> PAGE_BITS..=(run.end - 1) >> PAGE_BITS;
        pages.map(move |page| {
            let first = page << PAGE_BITS;
            (page, run.start.max(first)..run.end.min(first.saturating_add(1 << PAGE_BITS)))
        })
    })
}

impl SharedOffsets {
    pub fn contains(&self, offset: Offset) -> bool {
        self.pages.get(&(offset >> PAGE_BITS)).is_some_and(|page| page.contains(offset))
    }

    pub fn first(&self) -> Option<Offset> {
        self.pages.values().next()?.first()
    }

    /// The first offset from `from` on that it does not hold.
    pub fn first_absent(&self, mut from: Offset) -> Offset {
        while let Some(page) = self.pages.get(&(from >> PAGE_BITS)).filter(|page| page.contains(from)) {
            from = page.first_absent(from);
        }
        from
    }

    /// What it holds of a range.
    pub fn within(&self, range: Range<Offset>) -> OffsetSet {
        let mut held = OffsetSet::default();
        for (_, page) in self.pages.range(range.start >> PAGE_BITS..=range.end.max(range.start) >> PAGE_BITS)
        {
            held |= page;
        }
        held.remove_range(0..range.start);
        held.remove_range(range.end..Offset::MAX);
        held
    }

    pub fn to_set(&self) -> OffsetSet {
        self.within(0..Offset::MAX)
    }

    pub(crate) fn insert(&mut self, offsets: &OffsetSet) {
        for (page, run) in by_page(offsets) {
            Arc::make_mut(Arc::make_mut(&mut self.pages).entry(page).or_default()).insert_range(run);
        }
    }

    pub(crate) fn remove(&mut self, offsets: &OffsetSet) {
        for (page, run) in by_page(offsets) {
            if self.pages.contains_key(&page) {
                self.remove_in_page(page, run);
            }
        }
    }

    pub(crate) fn remove_below(&mut self, offset: Offset) {
        let page = offset >> PAGE_BITS;
        if self.pages.first_key_value().is_some_and(|(first, _)| *first <= page) {
            self.pages = Arc::new(Arc::make_mut(&mut self.pages).split_off(&page));
            self.remove_in_page(page, page << PAGE_BITS..offset);
        }
    }

    fn remove_in_page(&mut self, page: u64, run: Range<Offset>) {
        let pages = Arc::make_mut(&mut self.pages);
        if let Some(held) = pages.get_mut(&page) {
            Arc::make_mut(held).remove_range(run);
            if held.is_empty() {
                pages.remove(&page);
            }
        }
    }
}

impl From<&OffsetSet> for SharedOffsets {
    fn from(offsets: &OffsetSet) -> Self {
        let mut shared = Self::default();
        shared.insert(offsets);
        shared
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    /// Offsets near the edges of the first pages.
    fn offset() -> impl Strategy<Value = Offset> {
        (1..4u64, 0..8u64).prop_map(|(page, step)| (page << PAGE_BITS) + step - 4)
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn it_agrees_with_a_plain_set_and_leaves_its_copies_alone(
            steps in prop::collection::vec((0..5u8, offset(), offset()), 1..20),
        ) {
            let (mut shared, mut plain) = (SharedOffsets::default(), OffsetSet::default());
            for (step, one, other) in steps {
                let (copy, before) = (shared.clone(), plain.clone());
                let range = one.min(other)..one.max(other);
                match step {
                    0 => {
                        shared.remove_below(one);
                        plain.remove_range(0..one);
                    }
                    1 => {
                        shared.remove(&range.clone().into());
                        plain.remove_range(range.clone());
                    }
                    _ => {
                        shared.insert(&range.clone().into());
                        plain.insert_range(range.clone());
                    }
                }
                prop_assert_eq!(&shared.to_set(), &plain);
                prop_assert_eq!(copy.to_set(), before);
                prop_assert_eq!(shared.contains(other), plain.contains(other));
                prop_assert_eq!(shared.first_absent(other), plain.first_absent(other));
                prop_assert_eq!(shared.within(range.clone()), &plain & &range.into());
            }
        }
    }
}
