//! Leader epochs, by which a consumer finds out that its offset is another log's. All their rules are here.
//!
//! A consumer remembers the epoch of the last batch that it read. When Metadata gives its partition another epoch or
//! leader, it asks where the remembered epoch ends, and goes back to there if it is past that. So there are two numbers:
//!
//! - A **log's epoch** is in its batches. It is the sum of a hash of the region's name, the number of topics that had
//!   the topic's name before, and the region's era when the log began.
//! - The **leader's epoch** is in Metadata and in requests. It is the same sum with the present era, so any broker
//!   knows it, plus 2^30.
//!
//! Both rise within a region, since clients ignore a leader's epoch that falls, and librdkafka does not commit past a
//! log's epoch that has. Between regions they may fall, which clients accept once they have lost the old brokers. Every
//! leader's epoch is above every log's, or Java, which raises the former to what it commits, would ignore Metadata for good.
//!
//! Say a consumer has read to offset 100 in us, and us is lost. eu's Metadata has another epoch, so it asks eu where
//! us's ends. eu has never had that epoch, and cannot tell which of its messages the consumer lacks. It answers with
//! its first offset, and the consumer reads again from there. Had us come back with only 80 of the messages and begun a
//! new log after them, it would have answered 80.

use std::collections::{BTreeMap, BTreeSet};

use geminga_broker::PartitionHandle;
use geminga_catalog::Topic;
use geminga_protocol::{Offset, Region, Result, TopicId, keys};
use parking_lot::Mutex;

use crate::errors::{Code, Refusal};
use crate::session::Session;

pub(crate) const NO_EPOCH: i32 = -1;
const LEADERS_FROM: i32 = 1 << 30;
const REGION_HASHES: u32 = 1 << 27;
const NAMESAKES_MAX: usize = 100_000;
const STRAYS_MAX: usize = 20_000;

fn log_epoch(region: &Region, earlier_namesakes: u64, era: u32) -> i32 {
    let hash = keys::partition_for(region.as_str().as_bytes(), REGION_HASHES);
    let sum = earlier_namesakes.saturating_add(u64::from(hash) + u64::from(era));
    sum.min(LEADERS_FROM as u64 - 1) as i32
}

fn in_era(partition: &PartitionHandle, era: u32) -> i32 {
    log_epoch(&partition.log_id().0.region, partition.earlier_namesakes(), era)
}

/// The epoch of a partition's batches.
pub(crate) fn of_log(partition: &PartitionHandle) -> i32 {
    in_era(partition, partition.log_era())
}

/// The epoch that Metadata gives each partition of a topic. There is none if that takes a store which is away.
pub(crate) async fn of_leader(session: &Session, topic: &Topic) -> i32 {
    let broker = &session.broker;
    let Ok(era) = broker.era().await else { return NO_EPOCH };
    let namesakes = match session.namesakes.get(topic.id, era) {
        Some(count) => count,
        None if !broker.is_in_touch() => return NO_EPOCH,
        None => {
            let Ok(count) = broker.catalog().earlier_namesakes(topic).await else { return NO_EPOCH };
            session.namesakes.insert(topic.id, era, count);
            count
        }
    };
    LEADERS_FROM + log_epoch(broker.catalog().region(), namesakes, era)
}

/// Refuses a request whose client has not seen the present Metadata, and so has not checked its position.
pub(crate) fn check_leader(
    session: &Session,
    partition: &PartitionHandle,
    known: i32,
) -> Result<(), Refusal> {
    // librdkafka sends 0 if it has been told none.
    if known <= 0 {
        return Ok(());
    }
    let present = LEADERS_FROM + in_era(partition, partition.era()?);
    if known == present {
        return Ok(());
    }
    let message = format!("the leader's epoch is {present}, not {known}");
    if known < present {
        return Err(Refusal::new(Code::FencedLeaderEpoch, message));
    }
    insert_bounded(&mut session.strays.0.lock().ahead, partition.topic().id);
    Err(Refusal::new(Code::UnknownLeaderEpoch, message))
}

/// The offset from which a reader whose last batch had this epoch may lack messages of this log.
pub(crate) async fn end_of(session: &Session, partition: &PartitionHandle, epoch: i32) -> Result<Offset> {
    if epoch == of_log(partition) {
        // An owner that has been replaced has an older end, and would send the reader back.
        partition.confirm_owner().await?;
        return Ok(partition.readable().end);
    }
    match partition.earlier_log() {
        Some((era, end)) if epoch == in_era(partition, era) => Ok(end),
        _ => {
            insert_bounded(&mut session.strays.0.lock().foreign, (partition.topic().id, partition.index()));
            Ok(partition.readable().start)
        }
    }
}

/// For all connections: how many topics had each topic's name before it. Only a new era can change that.
#[derive(Default)]
pub(crate) struct Namesakes(Mutex<BTreeMap<TopicId, (u32, u64)>>);

impl Namesakes {
    fn get(&self, topic: TopicId, era: u32) -> Option<u64> {
        self.0.lock().get(&topic).filter(|(of, _)| *of == era).map(|(_, count)| *count)
    }

    fn insert(&self, topic: TopicId, era: u32, count: u64) {
        let mut known = self.0.lock();
        if known.len() == NAMESAKES_MAX {
            known.pop_first();
        }
        known.insert(topic, (era, count));
    }
}

/// Where one connection's client has come with another log's epochs, and needs more help than the protocol gives.
#[derive(Default)]
pub(crate) struct Strays(Mutex<StraySets>);

#[derive(Default)]
struct StraySets {
    /// The topics for which it knows a higher leader's epoch than ours.
    ahead: BTreeSet<TopicId>,
    /// The partitions in which it has been sent to the start.
    foreign: BTreeSet<(TopicId, u32)>,
}

impl Strays {
    /// Whether this Metadata is to give a topic no leaders and no epochs. That makes the client forget the epoch that
    /// it knew, for which it would otherwise ignore ours, as when one address has come to lead to another region.
    pub fn must_forget(&self, topic: TopicId) -> bool {
        self.0.lock().ahead.remove(&topic)
    }

    /// Whether a fetch is that of a reader which has been sent to the start.
    ///
    /// Its offset is below the start if it was already, since a client only ever goes back. Told that this is out of
    /// range, it might go on at the end.
    pub fn starts_again(&self, partition: &PartitionHandle, from: Offset) -> bool {
        let foreign = &mut self.0.lock().foreign;
        if foreign.is_empty() {
            return false;
        }
        let key = (partition.topic().id, partition.index());
        if from > partition.readable().start {
            foreign.remove(&key);
        }
        foreign.contains(&key)
    }
}

fn insert_bounded<T: Ord>(set: &mut BTreeSet<T>, item: T) {
    if set.len() == STRAYS_MAX {
        set.pop_first();
    }
    set.insert(item);
}
