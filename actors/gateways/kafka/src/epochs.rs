//! Leader epochs, by which a consumer finds out that its offset is another log's. All their rules are here.
//!
//! A consumer remembers the epoch of the last batch that it read. When Metadata gives its partition another epoch or
//! leader, it asks where the remembered epoch ends, and goes back to there if it is past that. So there are two numbers:
//!
//! - A **log's epoch** is in its batches. It is a hash of the region's name plus the [log's number](log_number).
//!   A group's position is given out with it, and a commit that comes with another log's is dropped.
//! - The **leader's epoch** is in Metadata and in requests. It is that of a log which would begin now, so any broker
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
//!
//! A namespace that has a home has one log in all regions, under the hash of its first home. Its leader's epoch rises with the
//! term. So after a failover a consumer asks where its log's epoch ends, is told the log's end, and stays where it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_broker::{PartitionHandle, log_number};
use geminga_catalog::{Home, Topic};
use geminga_protocol::{Offset, Region, Result, TopicId, keys};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::errors::{Code, Refusal};
use crate::session::Session;

pub(crate) const NO_EPOCH: i32 = -1;
/// Lower epochs are those of Kafka itself, which a tool may copy along with a group's offsets.
const LOGS_FROM: i32 = 1 << 24;
const LEADERS_FROM: i32 = 1 << 30;
const REGION_HASHES: u32 = 1 << 27;
/// sarama goes up to version 8 of OffsetFetch. It checks no position, and would commit under that epoch for good.
const POSITION_EPOCH_VERSION_MIN: i16 = 9;
/// It is more than the 3 s between a member's heartbeats.
const REJOINING_TIME: Duration = Duration::from_secs(5);
const NAMESAKES_MAX: usize = 100_000;
const STRAYS_MAX: usize = 20_000;

/// The epoch of a region's log number 0.
fn first_of(region: &Region) -> i32 {
    LOGS_FROM + keys::partition_for(region.as_str().as_bytes(), REGION_HASHES) as i32
}

fn epoch_of(session: &Session, log: i64) -> i32 {
    (i64::from(first_of(&session.cluster())) + log).min(i64::from(LEADERS_FROM) - 1) as i32
}

fn log_of(session: &Session, epoch: i32) -> i64 {
    i64::from(epoch) - i64::from(first_of(&session.cluster()))
}

/// The epoch of a partition's batches.
pub(crate) fn of_log(session: &Session, partition: &PartitionHandle) -> i32 {
    epoch_of(session, partition.log_number())
}

/// The epoch that goes with a group's position, so that a consumer which has yet to read anything has one too.
pub(crate) fn of_position(session: &Session, log: Option<i64>, version: i16) -> i32 {
    match log {
        Some(log) if version >= POSITION_EPOCH_VERSION_MIN => epoch_of(session, log),
        _ => NO_EPOCH,
    }
}

/// The number of the log that a commit's offset is of, if its epoch says so.
pub(crate) fn log_of_commit(session: &Session, epoch: i32) -> Option<i64> {
    (LOGS_FROM..LEADERS_FROM).contains(&epoch).then(|| log_of(session, epoch))
}

/// The epoch that Metadata gives each partition of a topic. There is none if that takes a store which is away.
pub(crate) async fn of_leader(session: &Session, topic: &Topic) -> i32 {
    let broker = &session.broker;
    if let Some(era) = broker.homes().look_at(&session.namespace, Home::era) {
        return LEADERS_FROM + epoch_of(session, era.into());
    }
    let Ok(era) = broker.era().await else { return NO_EPOCH };
    let Ok(incarnation) = broker.catalog().local_incarnation(topic).await else { return NO_EPOCH };
    let as_of = CountedIn { incarnation, era };
    let namesakes = match session.namesakes.get(topic.id, as_of) {
        Some(count) => count,
        None if !broker.is_in_touch() => return NO_EPOCH,
        None => {
            let Ok(count) = broker.catalog().earlier_namesakes(topic).await else { return NO_EPOCH };
            session.namesakes.insert(topic.id, as_of, count);
            count
        }
    };
    LEADERS_FROM + epoch_of(session, log_number(namesakes, era))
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
    let present = LEADERS_FROM + epoch_of(session, partition.next_log_number()?);
    if known == present {
        return Ok(());
    }
    if known > present {
        insert_bounded(&mut session.strays.0.lock().ahead, partition.topic().id);
    }
    // Kafka has another code for a client that is ahead, at which Java waits for the broker and asks for no Metadata.
    Err(Refusal::new(Code::FencedLeaderEpoch, format!("the leader's epoch is {present}, not {known}")))
}

/// The offset from which a reader whose last batch had this epoch may lack messages of this log.
pub(crate) async fn end_of(session: &Session, partition: &PartitionHandle, epoch: i32) -> Result<Offset> {
    if epoch == of_log(session, partition) {
        // An owner that has been replaced has an older end, and would make the reader repeat messages. Every member
        // asks this of every partition as it starts, so the write that proves ownership is spent only in doubt.
        if !session.broker.is_in_touch() {
            partition.confirm_owner().await?;
        }
        return Ok(partition.high_watermark());
    }
    if let Some(end) = partition.parts_from(log_of(session, epoch)) {
        return Ok(end);
    }
    if !(0..partition.log_number()).contains(&log_of(session, epoch)) {
        // It comes from another region. If it is a group's member, it learns meanwhile that it has to join again, and goes on
        // from the group's position. Otherwise it would read from the start until its next heartbeat.
        let arrived = *session.strays.0.lock().arrived.get_or_insert_with(Instant::now);
        sleep_until(arrived + REJOINING_TIME).await;
    }
    insert_bounded(&mut session.strays.0.lock().foreign, (partition.topic().id, partition.index()));
    Ok(partition.readable().start)
}

/// For all connections: how many topics had each topic's name before it.
#[derive(Default)]
pub(crate) struct Namesakes(Mutex<BTreeMap<TopicId, (CountedIn, u64)>>);

/// A topic's count can change only with one of these: when it is restored from the trash, or its region is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CountedIn {
    incarnation: TopicId,
    era: u32,
}

impl Namesakes {
    fn get(&self, topic: TopicId, as_of: CountedIn) -> Option<u64> {
        self.0.lock().get(&topic).filter(|(counted, _)| *counted == as_of).map(|(_, count)| *count)
    }

    fn insert(&self, topic: TopicId, as_of: CountedIn, count: u64) {
        let mut known = self.0.lock();
        if known.len() == NAMESAKES_MAX {
            known.pop_first();
        }
        known.insert(topic, (as_of, count));
    }
}

/// Where one connection's client has come with another log's epochs, and needs more help than the protocol gives.
#[derive(Default)]
pub(crate) struct Strays(Mutex<StraySets>);

#[derive(Default)]
struct StraySets {
    /// The topics for which it knows a higher leader's epoch than ours.
    ahead: BTreeSet<TopicId>,
    /// Those that its last Metadata gave no epochs.
    forgotten: BTreeSet<TopicId>,
    /// The partitions in which it has been sent to the start.
    foreign: BTreeSet<(TopicId, u32)>,
    /// When it first asked about another region's epoch.
    arrived: Option<Instant>,
}

impl Strays {
    /// Whether this Metadata is to give a topic no leaders and no epochs. That makes the client forget the epoch that
    /// it knew, for which it would otherwise ignore ours, as when one address has come to lead to another region.
    ///
    /// It is never so twice in a row. Java goes on fetching under the old epoch until it has been given a new one.
    pub fn must_forget(&self, topic: TopicId) -> bool {
        let StraySets { ahead, forgotten, .. } = &mut *self.0.lock();
        let (is_ahead, has_forgotten) = (ahead.remove(&topic), forgotten.remove(&topic));
        if is_ahead && !has_forgotten {
            insert_bounded(forgotten, topic);
        }
        is_ahead && !has_forgotten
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_keeps_fetching_under_a_higher_epoch_is_told_ours_once_it_has_forgotten_that() {
        let (strays, topic) = (Strays::default(), TopicId(1));
        let fetch_and_ask = |()| {
            strays.0.lock().ahead.insert(topic);
            strays.must_forget(topic)
        };
        assert_eq!([(); 2].map(fetch_and_ask), [true, false]);
        assert!(!strays.must_forget(topic));
    }
}
