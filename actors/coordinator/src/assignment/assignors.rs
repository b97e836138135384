//! The ways of giving each partition to one of the members that subscribe to its topic.

use std::collections::{BTreeMap, BTreeSet};

use super::{Assignment, Partition, TopicUuid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    /// Shares are as even as the subscriptions allow, and few partitions move.
    #[default]
    Uniform,
    /// Each topic is cut into runs, so members with the same topics get the same numbers of each.
    Range,
}

/// A member, as an assignor sees it.
pub struct Subscriber<'a> {
    /// Its topics, each with its count of partitions.
    pub topics: &'a BTreeMap<TopicUuid, u32>,
    /// What the last assignment gave it.
    pub had: &'a Assignment,
}

impl Subscriber<'_> {
    fn reads(&self, (topic, index): Partition) -> bool {
        self.topics.get(&topic).is_some_and(|count| index < *count)
    }
}

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|assignor| assignor.name() == name)
    }

    /// Each member's share, in the members' order.
    pub fn assign(self, members: &[Subscriber]) -> Vec<Assignment> {
        match self {
            Self::Uniform => uniform(members),
            Self::Range => range(members),
        }
    }
}

/// Every topic that some member reads. Members with one subscription share its map, which is gone through once.
fn all_topics(members: &[Subscriber]) -> BTreeMap<TopicUuid, u32> {
    let mut seen = BTreeSet::new();
    let distinct = members.iter().filter(|member| seen.insert(std::ptr::from_ref(member.topics)));
    distinct.flat_map(|member| member.topics).map(|(topic, count)| (*topic, *count)).collect()
}

fn readers_of(topic: TopicUuid, members: &[Subscriber]) -> Vec<usize> {
    (0..members.len()).filter(|member| members[*member].topics.contains_key(&topic)).collect()
}

/// 7 partitions among 3 readers go as 0..3, 3..5 and 5..7.
fn range(members: &[Subscriber]) -> Vec<Assignment> {
    let mut shares = vec![Assignment::default(); members.len()];
    for (topic, count) in all_topics(members) {
        let readers = readers_of(topic, members);
        let (each, spare) = (count as usize / readers.len(), count as usize % readers.len());
        let mut indexes = 0..count;
        for (place, reader) in readers.into_iter().enumerate() {
            for index in indexes.by_ref().take(each + usize::from(place < spare)) {
                shares[reader].insert((topic, index));
            }
        }
    }
    shares
}

/// Each member keeps what it had and still reads. The rest goes to whoever has least, and then shares are evened out.
fn uniform(members: &[Subscriber]) -> Vec<Assignment> {
    let kept = |member: &Subscriber| member.had.iter().filter(|it| member.reads(*it)).collect();
    let mut shares: Vec<Assignment> = members.iter().map(kept).collect();
    let mut sizes: Vec<_> = shares.iter().map(Assignment::len).collect();

    let taken: Assignment = shares.iter().flat_map(Assignment::iter).collect();
    let mut unassigned = Vec::new();
    for (topic, count) in all_topics(members) {
        let free: Vec<_> = (0..count).map(|index| (topic, index)).filter(|it| !taken.contains(*it)).collect();
        if !free.is_empty() {
            unassigned.push((readers_of(topic, members).len(), topic, free));
        }
    }
    // Topics with few readers leave the least choice, so they come first.
    unassigned.sort_unstable();
    for (_, topic, free) in unassigned {
        let mut by_size: BTreeSet<_> =
            readers_of(topic, members).into_iter().map(|it| (sizes[it], it)).collect();
        for partition in free {
            let (_, reader) = by_size.pop_first().expect("a topic is listed because it has a reader");
            shares[reader].insert(partition);
            sizes[reader] += 1;
            by_size.insert((sizes[reader], reader));
        }
    }
    while even_out(members, &mut shares) {}
    shares
}

/// Moves partitions from the largest shares to those that have two or more fewer. Says whether it moved any.
///
/// Each move lowers the sum of the sizes' squares, so this comes to an end.
fn even_out(members: &[Subscriber], shares: &mut [Assignment]) -> bool {
    let mut by_size: BTreeSet<_> = shares.iter().map(Assignment::len).zip(0..).collect();
    let mut has_moved = false;
    // A member that can give nothing is not put back.
    while let Some((size, giver)) = by_size.pop_last() {
        let mut smaller = by_size.iter().copied().take_while(|(other, _)| other + 2 <= size);
        let found = smaller.find_map(|(other, taker): (usize, usize)| {
            let (topic, indexes) =
                shares[giver].topics().find(|(it, _)| members[taker].topics.contains_key(it))?;
            Some((other, taker, (topic, *indexes.last()?)))
        });
        if let Some((other, taker, partition)) = found {
            shares[giver].remove(partition);
            shares[taker].insert(partition);
            by_size.remove(&(other, taker));
            by_size.extend([(other + 1, taker), (size - 1, giver)]);
            has_moved = true;
        }
    }
    has_moved
}

#[cfg(test)]
mod tests {
    use geminga_log::fixtures::seeded;
    use proptest::prelude::*;

    use super::*;

    type Reads = BTreeMap<TopicUuid, u32>;

    fn assign(assignor: Assignor, reads: &[Reads], had: &[Assignment]) -> Vec<Assignment> {
        let nothing = Assignment::default();
        let member = |(place, topics)| Subscriber { topics, had: had.get(place).unwrap_or(&nothing) };
        assignor.assign(&Vec::from_iter(reads.iter().enumerate().map(member)))
    }

    fn topics(counts: &[u32]) -> Reads {
        (0..).map(TopicUuid).zip(counts.iter().copied()).collect()
    }

    #[test]
    fn range_gives_a_member_the_same_run_of_each_topic() {
        let shares = assign(Assignor::Range, &vec![topics(&[7, 7]); 3], &[]);
        for (share, run) in shares.iter().zip([0..3, 3..5, 5..7]) {
            let runs: Vec<_> = share.topics().map(|(_, indexes)| indexes.clone()).collect();
            assert_eq!(runs, vec![BTreeSet::from_iter(run); 2]);
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn uniform_moves_only_what_a_newcomer_gets_or_a_leaver_had(
            counts in prop::collection::vec(1..30u32, 1..5),
            size in 1..8usize,
        ) {
            let before = assign(Assignor::Uniform, &vec![topics(&counts); size], &[]);
            let after = assign(Assignor::Uniform, &vec![topics(&counts); size + 1], &before);
            let moved: usize = before.iter().zip(&after).map(|(before, after)| before.without(after).len()).sum();
            prop_assert_eq!(moved, counts.iter().sum::<u32>() as usize / (size + 1));
            let rest = assign(Assignor::Uniform, &vec![topics(&counts); size], &after[1..]);
            prop_assert!(after[1..].iter().zip(&rest).all(|(had, has)| had.without(has).is_empty()));
        }

        #[test]
        fn each_partition_goes_to_one_of_its_readers(
            counts in prop::collection::vec(1..12u32, 5),
            rounds in prop::collection::vec(prop::collection::vec(0..32u8, 1..7), 1..4),
        ) {
            for assignor in Assignor::ALL {
                let mut shares = Vec::new();
                for masks in &rounds {
                    let chosen = |mask: &u8| topics(&counts).into_iter().filter(|(it, _)| mask >> it.0 & 1 == 1).collect();
                    let reads: Vec<Reads> = masks.iter().map(chosen).collect();
                    shares = assign(assignor, &reads, &shares);
                    let mut given: Vec<_> = shares.iter().flat_map(Assignment::iter).collect();
                    given.sort();
                    let read: BTreeSet<_> =
                        reads.iter().flatten().flat_map(|(topic, count)| (0..*count).map(|index| (*topic, index))).collect();
                    prop_assert_eq!(given, Vec::from_iter(read));
                    for (share, own) in shares.iter().zip(&reads) {
                        for (topic, _) in share.topics() {
                            prop_assert!(own.contains_key(&topic));
                            let mut rivals = shares.iter().zip(&reads).filter(|(_, its)| its.contains_key(&topic));
                            prop_assert!(assignor == Assignor::Range || rivals.all(|(its, _)| its.len() + 1 >= share.len()));
                        }
                    }
                }
            }
        }
    }
}
