//! The assignment of a share group, in which many members may hold one partition.

use std::collections::BTreeMap;

use super::{Assignment, Subscriber};

/// Kafka's name for the one assignor that its share groups have.
pub const OVERLAPPING_ASSIGNOR: &str = "simple";
/// A member reads at least this many partitions of a topic, or all of them. So a slow or crashed member holds up no
/// partition of a small topic, and a large one does not cost its partitions times its readers.
const RUN_MIN: u64 = 16;
/// What that costs for each member and topic, in a target and in an assignment.
pub(crate) const OVERLAP_BYTES: usize = 512;

/// The readers of a topic get runs of it that begin evenly apart, and wrap round. Of 40 partitions, four readers get
/// 0..16, 10..26, 20..36, and 30..40 with 0..6.
pub(crate) fn overlapping(members: &[Subscriber]) -> Vec<Assignment> {
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for (place, member) in members.iter().enumerate() {
        for topic in member.topics {
            readers.entry(topic).or_default().push(place);
        }
    }
    let mut shares = vec![Assignment::default(); members.len()];
    for ((topic, count), readers) in readers {
        let (count, reader_count) = (u64::from(*count), readers.len() as u64);
        let run = count.div_ceil(reader_count).max(RUN_MIN).min(count);
        for (rank, reader) in (0..).zip(readers) {
            let first = rank * count / reader_count;
            for index in first..first + run {
                shares[reader].insert((*topic, (index % count) as u32));
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assignment::TopicUuid;

    #[test]
    fn every_partition_has_a_reader_and_every_reader_a_bounded_run() {
        for (count, size) in
            [1, 16, 17, 40, 1000].into_iter().flat_map(|count| [1, 3, 7, 200].map(|it| (count, it)))
        {
            let (topics, had) = (BTreeMap::from([(TopicUuid(1), count)]), Assignment::default());
            let shares =
                overlapping(&Vec::from_iter((0..size).map(|_| Subscriber { topics: &topics, had: &had })));
            let read: Assignment = shares.iter().flat_map(Assignment::iter).collect();
            assert_eq!(read, (0..count).map(|index| (TopicUuid(1), index)).collect());
            let runs = count.min(16) as usize..=count.div_ceil(size).max(16) as usize;
            assert!(shares.iter().all(|share| runs.contains(&share.len())), "{count} among {size}");
        }
    }
}
