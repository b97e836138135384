//! A map from ranges of ids to values, in which a later range overrides what it overlaps.

use std::ops::Range;

/// Ranges that are sorted, not empty, and do not overlap. Most have one or two, and grow at the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ranges<V>(Vec<(Range<u64>, V)>);

impl<V> Default for Ranges<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: Copy> Ranges<V> {
    /// Takes back what [`Ranges::from`] listed.
    pub(crate) fn of_sorted(ranges: impl Iterator<Item = (Range<u64>, V)>) -> Self {
        Self(ranges.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The ranges that end after `id`.
    pub(crate) fn from(&self, id: u64) -> &[(Range<u64>, V)] {
        &self.0[self.0.partition_point(|(range, _)| range.end <= id)..]
    }

    pub(crate) fn get(&self, id: u64) -> Option<&(Range<u64>, V)> {
        self.from(id).first().filter(|(range, _)| range.start <= id)
    }

    /// Takes `cut` out, and says whether any of it was there. A range that is split keeps its value.
    pub(crate) fn remove(&mut self, cut: &Range<u64>) -> bool {
        let from = self.0.partition_point(|(range, _)| range.end <= cut.start);
        let to = self.0.partition_point(|(range, _)| range.start < cut.end);
        if from >= to || cut.is_empty() {
            return false;
        }
        let (first, last) = (&self.0[from], &self.0[to - 1]);
        let ends = [(first.0.start..cut.start, first.1), (cut.end..last.0.end, last.1)];
        self.0.splice(from..to, ends.into_iter().filter(|(range, _)| !range.is_empty()));
        true
    }

    /// Puts a range in, and says whether it overrode any. It joins the one that ends where it starts if
    /// `join` gives a value for both.
    pub(crate) fn insert(&mut self, new: Range<u64>, value: V, join: impl Fn(V, V) -> Option<V>) -> bool {
        let overrode = self.remove(&new);
        let at = self.0.partition_point(|(range, _)| range.end <= new.start);
        if let Some((range, old)) = self.0[..at].last_mut()
            && range.end == new.start
            && let Some(joined) = join(*old, value)
        {
            (range.end, *old) = (new.end, joined);
        } else if !new.is_empty() {
            if self.0.is_empty() {
                self.0.reserve_exact(1);
            }
            self.0.insert(at, (new, value));
        }
        overrode
    }

    /// The ids, as few ranges as can hold them.
    pub(crate) fn ids(&self) -> Vec<Range<u64>> {
        let mut ids: Vec<Range<u64>> = Vec::new();
        for (range, _) in &self.0 {
            match ids.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ids.push(range.clone()),
            }
        }
        ids
    }
}
