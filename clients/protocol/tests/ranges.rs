//! The set of ranges, against a plain set.

use std::collections::BTreeSet;

use geminga_protocol::RangeSet;
use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn ranges_agree_with_a_set(
        steps in vec((any::<bool>(), 0..60u64, 0..10u64), 0..40),
        wanted in (0..70u64, 0..70u64),
    ) {
        let mut ranges = RangeSet::default();
        let mut model = BTreeSet::new();
        for (adds, start, length) in steps {
            let range = start..start + length;
            if adds {
                ranges.insert(range.clone());
                model.extend(range);
            } else {
                ranges.remove(range.clone());
                model.retain(|number| !range.contains(number));
            }
            prop_assert!(ranges.iter().flatten().eq(model.iter().copied()));
        }
        prop_assert!((0..70).all(|number| ranges.contains(number) == model.contains(&number)));
        prop_assert_eq!(ranges.count(), model.len() as u64);
        prop_assert_eq!(ranges.end(), model.last().map_or(0, |last| last + 1));
        let lacking = (wanted.0..wanted.1).filter(|number| !model.contains(number));
        prop_assert!(ranges.gaps(wanted.0..wanted.1).iter().flatten().eq(lacking));

        let all = ranges.take(usize::MAX);
        prop_assert!(all.windows(2).all(|pair| pair[0].end < pair[1].start), "{all:?}");
        prop_assert!(all.into_iter().flatten().eq(model));
    }
}
