//! One broker's share of the status: its links, and what its loaded partitions have yet to send.

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt, stream};
use geminga_broker::{Broker, PartitionHandle};
use geminga_catalog::Home;
use geminga_protocol::admin::{GapInfo, Lag, PartlyShipped, TopicLag};
use geminga_protocol::{NamespaceName, Origin, Region, Timestamp, TopicId, TopicName};
use serde::{Deserialize, Serialize};

use super::{Rows, add, keep_latest};
use crate::gaps;
use crate::geo::Shared;
use crate::home::levelling;
use crate::replicator::Blockers;
use crate::replicator::note::{Note, divergence, shipped_regions};

const READS_AT_ONCE: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BrokerStatus {
    /// Why each region that it cannot reach cannot be.
    pub unreachable: BTreeMap<Region, String>,
    /// The partitions that it speaks for.
    pub partitions: Vec<(TopicId, u32)>,
    /// What those have yet to send.
    pub rows: Rows,
    /// The gaps that are not recorded yet.
    pub gaps: Vec<GapInfo>,
    /// Of the regions that are lost, as far as it can tell.
    pub partly_shipped: Vec<PartlyShipped>,
    /// The standbys that may lack something of an idle partition, each with its namespace.
    pub uncompared: Vec<(NamespaceName, Region)>,
}

pub(crate) async fn share(geo: &Shared, broker: &Broker, topic: Option<&TopicName>) -> BrokerStatus {
    let (mut share, links) = (BrokerStatus::default(), geo.links.lock().clone());
    for region in geo.regions.borrow().keys().filter(|region| **region != geo.region) {
        let failure = match links.get(region) {
            Some(link) => link.contact.borrow().as_ref().err().map(ToString::to_string),
            None => Some("it is starting".into()),
        };
        share.unreachable.extend(failure.map(|failure| (region.clone(), failure)));
    }
    share.uncompared = levelling::uncompared(geo, broker);
    share.uncompared.retain(|(namespace, _)| topic.is_none_or(|topic| topic.namespace() == *namespace));
    let is_lost = |region: &Region| share.unreachable.contains_key(region) || geo.is_retired(region);
    let regions = Vec::from_iter(geo.regions.borrow().keys().cloned());
    let lost = Vec::from_iter(regions.into_iter().filter(is_lost));
    let (mut rows, mut arrivals) = (Vec::new(), Vec::new());
    for partition in broker.serving() {
        let (of, index) = (partition.topic(), partition.index());
        if topic.is_some_and(|topic| *topic != of.name) {
            continue;
        }
        share.partitions.push((of.id, index));
        if of.policies.regions.iter().any(|region| lost.contains(region)) {
            let partition = partition.clone();
            arrivals.push(async move { partition.partly_arrived().await.unwrap_or_default() });
        }
        let standbys = |home: &Home| Vec::from_iter(home.standbys().cloned());
        let standbys = geo.homes.look_at(&of.name.namespace(), standbys).filter(|_| !partition.is_standby());
        for region in standbys.into_iter().flatten().filter(|_| of.name.is_persistent()) {
            rows.push(standby_row(geo, partition.clone(), region).boxed());
        }
        for region in geo.peers(&of) {
            let blockers =
                links.get(&region).and_then(|link| link.hindrances.lock().get(&(of.id, index)).cloned());
            let blockers = blockers.unwrap_or_default();
            share.gaps.extend(blockers.gap.iter().map(|gap| gaps::describe(&partition, &region, gap)));
            rows.push(row(geo, partition.clone(), region, blockers).boxed());
        }
    }
    let rows = stream::iter(rows).buffered(READS_AT_ONCE).collect::<Vec<_>>();
    let (rows, arrivals) = futures::join!(rows, stream::iter(arrivals).buffered(READS_AT_ONCE).concat());
    share.partly_shipped = arrivals;
    share.partly_shipped.retain(|partial| lost.contains(&partial.region));
    keep_latest(&mut share.partly_shipped);
    rows.into_iter().for_each(|(region, row)| add(&mut share.rows, region, row));
    share
}

/// What a standby that is not being sent to has is not known, so all of the log counts.
async fn standby_row(geo: &Shared, partition: PartitionHandle, region: Region) -> (Region, TopicLag) {
    let (progress, offsets) = (partition.standby(&region), partition.extent().offsets);
    let from = progress.lacks_from().unwrap_or(0).clamp(offsets.start, offsets.end);
    let mut lag = Lag { messages: offsets.end - from, bytes: partition.bytes_from(from), ..Lag::default() };
    if lag.messages > 0 {
        let age = |time: Timestamp| (geo.env.clock.now().since(time).as_millis() as u64).max(1);
        lag.oldest_ms = partition.stored_at(from).await.map_or(0, age);
    } else {
        lag.ack_lag_ms = (!progress.is_level()).into();
    }
    (region, TopicLag { topic: partition.topic().name.clone(), lag, stuck: None, refuses_producers: false })
}

/// It is worked out from the partition, so it is right even while no replicator runs.
async fn row(
    geo: &Shared,
    partition: PartitionHandle,
    region: Region,
    blockers: Blockers,
) -> (Region, TopicLag) {
    let topic = partition.topic();
    let progress = partition.remote(region.as_str()).progress().unwrap_or_default();
    let (mut from, mut note) = Note::read(geo, &partition, &region).unwrap_or_default();
    let log = partition.extent_past(from);
    note.set_regions(shipped_regions(geo, &partition, &log), &region, &mut from, &log);
    note.track(&log.recent);
    let lacked =
        |(origin, settled): (_, &u64)| log.marks.get(origin).map_or(0, |mark| mark.saturating_sub(*settled));
    let mut unsettled: u64 = note.settled.iter().map(lacked).sum();
    // Until the other region has answered in its present incarnation, it may lack even its own messages.
    if note.remote.is_none() {
        let is_untracked = |origin: &Origin| origin.region == region && !note.settled.contains_key(origin);
        unsettled +=
            log.marks.iter().filter(|(origin, _)| is_untracked(origin)).map(|(_, mark)| mark).sum::<u64>();
    }
    let from = from.clamp(log.offsets.start, log.offsets.end);
    let (later, mut lag) = (log.offsets.end - from, Lag::default());
    let age = |time: Timestamp| (geo.env.clock.now().since(time).as_millis() as u64).max(1);
    let gone = blockers.gap.as_ref().map_or(0, |gap| gap.sequences.end - gap.sequences.start);
    lag.messages = unsettled.saturating_sub(gone).min(later);
    if lag.messages > 0 {
        lag.bytes =
            (u128::from(partition.bytes_from(from)) * u128::from(lag.messages) / u128::from(later)) as u64;
        lag.oldest_ms = partition.stored_at(from).await.map_or(0, age);
    }
    // A region that has just come back empty lacks every ack, which the partition is about to learn.
    let is_reborn =
        progress.incarnation.is_some() && progress.incarnation != geo.records.link(&region).incarnation;
    (lag.ack_lag_ms, lag.gap_messages) = (progress.acks_since.map_or(is_reborn.into(), age), gone);

    let failures =
        [blockers.error.filter(|_| lag.messages > 0), blockers.acks.filter(|_| lag.ack_lag_ms > 0)];
    let stuck = match topic.incarnation {
        None => Some("the global store has not adopted the topic yet".into()),
        Some(_) if note.diverged => Some(divergence(&partition, &region).to_string()),
        Some(_) => failures.into_iter().flatten().next().map(|error| error.to_string()),
    };
    (region, TopicLag { topic: topic.name.clone(), lag, stuck, refuses_producers: progress.over_quota })
}
