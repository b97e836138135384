//! Which broker should own each partition of a topic, and which internal partition has each key.
//!
//! Every broker computes the same answer from the same members, so a lookup needs no metadata read.

use geminga_catalog::INTERNAL_PARTITIONS;
use geminga_protocol::{NamespaceName, TopicId};

/// For each partition, an index into `brokers`, which is not empty.
///
/// This is rendezvous hashing with a cap: shares differ by at most one partition, and a broker that joins
/// or leaves moves few beyond its own.
pub fn assign(topic: TopicId, partitions: u32, brokers: &[String]) -> Vec<u32> {
    let seeds: Vec<u64> = brokers.iter().map(|name| hash(topic.0, name)).collect();
    let count = seeds.len().max(1) as u32;
    let (share, mut spare) = (partitions / count, partitions % count);
    let mut loads = vec![0; seeds.len()];
    let mut place = |partition: u32| {
        let open = (0..seeds.len()).filter(|broker| loads[*broker] < share + u32::from(spare > 0));
        let broker = open.max_by_key(|broker| mix(seeds[*broker] ^ u64::from(partition)))?;
        loads[broker] += 1;
        spare -= u32::from(loads[broker] > share);
        Some(broker as u32)
    };
    (0..partitions).map_while(&mut place).collect()
}

/// The internal partition that keeps a key, such as a group's name. Stored state depends on it.
pub fn internal_partition(key: &str) -> u32 {
    (hash(0, key) % u64::from(INTERNAL_PARTITIONS)) as u32
}

/// What a namespace's internal partitions are assigned by in place of an id, so that finding a coordinator reads nothing.
pub fn internal_seed(namespace: &NamespaceName) -> TopicId {
    TopicId(hash(0, namespace.as_str()))
}

fn hash(seed: u64, name: &str) -> u64 {
    name.bytes().fold(seed, |seed, byte| mix(seed ^ u64::from(byte)))
}

/// The SplitMix64 step. Brokers of different versions must agree on it.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brokers(count: usize) -> Vec<String> {
        (0..count).map(|index| format!("broker-{index}:7650")).collect()
    }

    #[test]
    fn a_key_keeps_its_internal_partition() {
        assert_eq!(["a", "billing", "audit"].map(internal_partition), [1, 11, 9]);
    }

    #[test]
    fn shares_differ_by_at_most_one() {
        for (partitions, count) in [(1, 3), (4, 2), (7, 3), (1000, 7)] {
            let owners = assign(TopicId(5), partitions, &brokers(count));
            let loads: Vec<_> =
                (0..count as u32).map(|of| owners.iter().filter(|owner| **owner == of).count()).collect();
            assert_eq!(owners.len(), partitions as usize);
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{loads:?}");
        }
    }

    #[test]
    fn a_new_broker_moves_little_beyond_its_share() {
        let (before, after) = (assign(TopicId(5), 1000, &brokers(4)), assign(TopicId(5), 1000, &brokers(5)));
        let moved = before.iter().zip(&after).filter(|(before, after)| before != after).count();
        assert!((200..300).contains(&moved), "{moved}");
    }

    #[test]
    fn single_partition_topics_spread_over_all_brokers() {
        let on_first = (0..900).filter(|topic| assign(TopicId(*topic), 1, &brokers(3)) == [0]).count();
        assert!((250..350).contains(&on_first), "{on_first}");
    }
}
