//! A set of offsets, sequences or entry ids as ranges, which is cheapest when they come in order.

use std::collections::BTreeMap;
use std::ops::Range;

/// No two of its ranges overlap or touch.
#[derive(Clone, Debug, Default)]
pub struct RangeSet {
    /// The end of each range, by its start.
    ends: BTreeMap<u64, u64>,
}

impl RangeSet {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Adds the numbers of a range.
    #[inline]
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        match self.ends.last_entry() {
            Some(mut last) if *last.get() == range.start => *last.get_mut() = range.end,
            _ => self.merge(range),
        }
    }

    fn merge(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&other_start, &other_end)) = self.ends.range(..=end).next_back()
            && other_end >= start
        {
            self.ends.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.ends.insert(start, end);
    }

    /// Takes the numbers of a range out.
    pub fn remove(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.ends.range(..range.end).next_back()
            && end > range.start
        {
            self.ends.remove(&start);
            self.ends
                .extend([(start, range.start), (range.end, end)].into_iter().filter(|(from, to)| from < to));
        }
    }

    /// How many ranges there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether it holds a number.
    pub fn contains(&self, number: u64) -> bool {
        self.ends.range(..=number).next_back().is_some_and(|(_, end)| number < *end)
    }

    /// The number after the highest, or 0.
    pub fn end(&self) -> u64 {
        self.ends.last_key_value().map_or(0, |(_, end)| *end)
    }

    /// The ranges, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.ends.iter().map(|(start, end)| *start..*end)
    }

    /// The parts of `wanted` that it does not hold.
    #[must_use]
    pub fn gaps(&self, wanted: Range<u64>) -> Self {
        let mut gaps = Self::from_iter([wanted]);
        for held in self.iter() {
            gaps.remove(held);
        }
        gaps
    }

    /// How many numbers it holds.
    pub fn count(&self) -> u64 {
        self.ends.iter().map(|(start, end)| end - start).sum()
    }

    /// Removes the lowest ranges, up to `count` of them.
    pub fn take(&mut self, count: usize) -> Vec<Range<u64>> {
        std::iter::from_fn(|| self.ends.pop_first()).take(count).map(|(start, end)| start..end).collect()
    }
}

impl Extend<Range<u64>> for RangeSet {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        for range in ranges {
            self.insert(range);
        }
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}
