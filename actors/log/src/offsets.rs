//! A compressed set of offsets.

use std::borrow::Cow;
use std::ops::{BitAnd, BitOrAssign, Range, SubAssign};

use geminga_protocol::Offset;
use roaring::RoaringTreemap;

use self::Form::{Many, Run};

/// A set of offsets that takes a few bytes per run, and at most about two per offset.
#[derive(Clone)]
pub struct OffsetSet(Form);

/// Dispatch makes several sets for each entry, and nearly all are one run, which needs no allocation.
#[derive(Clone)]
enum Form {
    /// It may be empty, and is never backwards.
    Run(Range<Offset>),
    Many(RoaringTreemap),
}

fn overlap(one: &Range<Offset>, other: &Range<Offset>) -> Range<Offset> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

impl OffsetSet {
    fn bitmap(&self) -> Cow<'_, RoaringTreemap> {
        match &self.0 {
            Many(bitmap) => Cow::Borrowed(bitmap),
            Run(run) => {
                let mut bitmap = RoaringTreemap::new();
                bitmap.insert_range(run.clone());
                Cow::Owned(bitmap)
            }
        }
    }

    fn change_bitmap<T>(&mut self, change: impl FnOnce(&mut RoaringTreemap) -> T) -> T {
        if let Many(bitmap) = &mut self.0 {
            return change(bitmap);
        }
        let mut bitmap = self.bitmap().into_owned();
        let result = change(&mut bitmap);
        self.0 = Many(bitmap);
        result
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        match &self.0 {
            Run(run) => run.is_empty(),
            Many(bitmap) => bitmap.is_empty(),
        }
    }

    /// How many offsets it holds.
    pub fn len(&self) -> u64 {
        match &self.0 {
            Run(run) => run.end - run.start,
            Many(bitmap) => bitmap.len(),
        }
    }

    /// Whether it holds this offset.
    pub fn contains(&self, offset: Offset) -> bool {
        match &self.0 {
            Run(run) => run.contains(&offset),
            Many(bitmap) => bitmap.contains(offset),
        }
    }

    /// The lowest offset.
    pub fn first(&self) -> Option<Offset> {
        match &self.0 {
            Run(run) => run.clone().next(),
            Many(bitmap) => bitmap.min(),
        }
    }

    /// The highest offset.
    pub fn last(&self) -> Option<Offset> {
        match &self.0 {
            Run(run) => run.clone().next_back(),
            Many(bitmap) => bitmap.max(),
        }
    }

    /// Adds an offset, which is below `Offset::MAX`.
    pub fn insert(&mut self, offset: Offset) {
        self.insert_range(offset..offset.saturating_add(1));
    }

    /// Adds a range.
    pub fn insert_range(&mut self, range: Range<Offset>) {
        if range.is_empty() {
            return;
        }
        if self.is_empty() {
            self.0 = Run(range);
        } else if let Run(run) = &mut self.0
            && range.start <= run.end
            && run.start <= range.end
        {
            *run = run.start.min(range.start)..run.end.max(range.end);
        } else if range.end - range.start == 1 {
            self.change_bitmap(|bitmap| bitmap.insert(range.start));
        } else {
            self.change_bitmap(|bitmap| bitmap.insert_range(range));
        }
    }

    /// Removes an offset, and says whether it was there.
    pub fn remove(&mut self, offset: Offset) -> bool {
        self.remove_range(offset..offset.saturating_add(1)) > 0
    }

    /// Removes a range, and says how many of its offsets were there.
    pub fn remove_range(&mut self, range: Range<Offset>) -> u64 {
        if let Run(run) = &mut self.0 {
            let gone = overlap(run, &range);
            if gone.is_empty() {
                return 0;
            } else if gone.start == run.start || gone.end == run.end {
                *run = if gone.start == run.start { gone.end..run.end } else { run.start..gone.start };
                return gone.end - gone.start;
            }
        }
        match range.end.saturating_sub(range.start) {
            0 => 0,
            1 => self.change_bitmap(|bitmap| bitmap.remove(range.start).into()),
            _ => self.change_bitmap(|bitmap| bitmap.remove_range(range)),
        }
    }

    /// How many offsets of a range it holds.
    pub fn count_in(&self, range: Range<Offset>) -> u64 {
        match (&self.0, range.end.saturating_sub(range.start)) {
            (_, 0) => 0,
            (_, 1) => self.contains(range.start).into(),
            (Run(run), _) => Self(Run(overlap(run, &range))).len(),
            (Many(bitmap), _) => bitmap.range_cardinality(range),
        }
    }

    /// Each offset, ascending.
    pub fn iter(&self) -> impl Iterator<Item = Offset> {
        self.ranges().flatten()
    }

    /// Its runs, ascending.
    pub fn ranges(&self) -> impl Iterator<Item = Range<Offset>> {
        self.ranges_in(0..Offset::MAX)
    }

    /// Its runs within a range, ascending. A run may be cut at a multiple of 2^32.
    pub fn ranges_in(&self, within: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let (mut run, mut runs) = match &self.0 {
            Run(run) => (Some(overlap(run, &within)).filter(|run| !run.is_empty()), None),
            Many(bitmap) if bitmap.is_empty() => (None, None),
            // Its state is too large to move about for every set.
            Many(bitmap) => (None, Some(Box::new(runs_of(bitmap, within)))),
        };
        std::iter::from_fn(move || run.take().or_else(|| runs.as_mut()?.next()))
    }

    /// The first offset from `from` on that it does not hold.
    pub fn first_absent(&self, mut from: Offset) -> Offset {
        while self.contains(from)
            && let Some(run) = self.ranges_in(from..Offset::MAX).next()
        {
            from = run.end;
        }
        from
    }

    /// Its lowest offsets, up to `count` of them.
    pub fn lowest(&self, count: u64) -> Self {
        let first_beyond = match &self.0 {
            Run(run) => run.start.checked_add(count),
            Many(bitmap) => bitmap.select(count),
        };
        let mut lowest = self.clone();
        lowest.remove_range(first_beyond.unwrap_or(Offset::MAX)..Offset::MAX);
        lowest
    }

    /// Its size when serialized.
    pub fn bytes(&self) -> usize {
        self.bitmap().serialized_size()
    }

    /// It in the portable 64-bit Roaring format.
    pub fn to_roaring(&self) -> Vec<u8> {
        let bitmap = self.bitmap();
        let mut bytes = Vec::with_capacity(bitmap.serialized_size());
        bitmap.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    /// Reads what [`Self::to_roaring`] wrote.
    pub fn from_roaring(bytes: &[u8]) -> std::io::Result<Self> {
        RoaringTreemap::deserialize_from(bytes).map(|bitmap| Self(Many(bitmap)))
    }

    /// Turns dense stretches into runs, which adding offsets one at a time does not.
    pub fn shrink(&mut self) {
        if let Many(bitmap) = &mut self.0 {
            bitmap.optimize();
        }
    }
}

fn runs_of(bitmap: &RoaringTreemap, within: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
    bitmap.bitmaps().flat_map(move |(high, bitmap)| {
        let base = u64::from(high) << 32;
        let first = u32::try_from(within.start.saturating_sub(base)).ok();
        let last = within.end.checked_sub(base + 1).map(|last| last.min(u32::MAX.into()) as u32);
        let bounds = first.zip(last).filter(|(first, last)| first <= last);
        let mut offsets = bounds.map(|(first, last)| bitmap.range(first..=last));
        std::iter::from_fn(move || offsets.as_mut()?.next_range())
            .map(move |run| base + u64::from(*run.start())..base + u64::from(*run.end()) + 1)
    })
}

impl Default for OffsetSet {
    fn default() -> Self {
        Self(Run(0..0))
    }
}

impl PartialEq for OffsetSet {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && (self & other).len() == self.len()
    }
}

impl From<Range<Offset>> for OffsetSet {
    fn from(range: Range<Offset>) -> Self {
        Self(Run(range.start..range.end.max(range.start)))
    }
}

impl FromIterator<Range<Offset>> for OffsetSet {
    fn from_iter<I: IntoIterator<Item = Range<Offset>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert_range(range));
        set
    }
}

impl BitOrAssign<&Self> for OffsetSet {
    fn bitor_assign(&mut self, other: &Self) {
        match &other.0 {
            Run(run) => self.insert_range(run.clone()),
            Many(others) if others.is_empty() => {}
            Many(others) => self.change_bitmap(|bitmap| *bitmap |= others),
        }
    }
}

impl SubAssign<&Self> for OffsetSet {
    fn sub_assign(&mut self, other: &Self) {
        match (&self.0, &other.0) {
            (_, Run(run)) => _ = self.remove_range(run.clone()),
            (Run(run), Many(_)) if other.count_in(run.clone()) == 0 => {}
            (_, Many(others)) => self.change_bitmap(|bitmap| *bitmap -= others),
        }
    }
}

impl BitAnd for &OffsetSet {
    type Output = OffsetSet;

    fn bitand(self, other: Self) -> OffsetSet {
        match (&self.0, &other.0) {
            (Run(one), Run(other)) => overlap(one, other).into(),
            (Run(run), Many(_)) if other.count_in(run.clone()) == self.len() => self.clone(),
            (Many(_), Run(run)) if self.count_in(run.clone()) == other.len() => other.clone(),
            _ => OffsetSet(Many(&*self.bitmap() & &*other.bitmap())),
        }
    }
}

impl std::fmt::Debug for OffsetSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.ranges()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    /// Close to where a bitmap is cut, and sometimes backwards.
    fn range() -> impl Strategy<Value = Range<Offset>> {
        let offset = (1u64 << 32) - 12..(1 << 32) + 12;
        (offset, -1..8i64).prop_map(|(start, length)| start..start.saturating_add_signed(length))
    }

    fn both(ranges: Vec<Range<Offset>>) -> (OffsetSet, BTreeSet<Offset>) {
        (ranges.iter().cloned().collect(), ranges.into_iter().flatten().collect())
    }

    proptest! {
        #![proptest_config(seeded(1024))]

        #[test]
        fn either_form_acts_as_a_plain_set(
            steps in prop::collection::vec((0..6, prop::collection::vec(range(), 0..3), range()), 1..8),
        ) {
            let (mut set, mut plain) = both(Vec::new());
            for (step, ranges, range) in steps {
                let (other, others) = both(ranges);
                prop_assert_eq!(set == other, plain == others);
                match step {
                    0 | 1 => {
                        set |= &other;
                        plain.extend(others);
                    }
                    2 => {
                        set -= &other;
                        plain = &plain - &others;
                    }
                    3 => (set, plain) = (&set & &other, &plain & &others),
                    4 => (set, plain) = (set.lowest(other.len()), plain.into_iter().take(others.len()).collect()),
                    _ => {
                        let removed = range.clone().filter(|offset| plain.remove(offset)).count();
                        prop_assert_eq!(set.remove_range(range.clone()), removed as u64);
                    }
                }
                prop_assert!(set.iter().eq(plain.iter().copied()), "{set:?} is not {plain:?}");
                prop_assert_eq!((set.len(), set.is_empty()), (plain.len() as u64, plain.is_empty()));
                prop_assert_eq!((set.first(), set.last()), (plain.first().copied(), plain.last().copied()));
                let within: Vec<_> = range.clone().filter(|offset| plain.contains(offset)).collect();
                prop_assert_eq!(set.count_in(range.clone()), within.len() as u64);
                prop_assert_eq!(Vec::from_iter(set.ranges_in(range.clone()).flatten()), within);
                prop_assert_eq!(Some(set.first_absent(range.start)), (range.start..).find(|at| !plain.contains(at)));
                prop_assert_eq!(&OffsetSet::from_roaring(&set.to_roaring()).unwrap(), &set);
            }
        }
    }
}
