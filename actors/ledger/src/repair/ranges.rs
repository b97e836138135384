//! Sets of entries, as ranges in ascending order.

use std::ops::Range;

use geminga_storage::EntryId;

pub(crate) type Ranges = Vec<Range<EntryId>>;

/// The parts of `wanted` that are not in `held`.
pub(crate) fn missing(wanted: Range<EntryId>, held: &[Range<EntryId>]) -> Ranges {
    let (mut gaps, mut from) = (Vec::new(), wanted.start);
    for run in held {
        gaps.push(from..run.start.min(wanted.end));
        from = from.max(run.end);
    }
    gaps.push(from..wanted.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// The entries from `first` on that are in any of the runs.
pub(crate) fn union(first: EntryId, mut runs: Ranges) -> Ranges {
    runs.sort_by_key(|run| run.start);
    missing(first..EntryId::MAX, &missing(first..EntryId::MAX, &runs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_cut_to_what_is_wanted() {
        assert_eq!(missing(3..20, &[0..2, 2..5, 8..9, 25..30]), [5..8, 9..20]);
        assert!(missing(3..5, &[0..4, 4..9]).is_empty());
    }

    #[test]
    fn a_union_joins_runs_that_overlap() {
        assert_eq!(union(2, vec![7..9, 0..4, 3..5, 7..8]), [2..5, 7..9]);
    }
}
