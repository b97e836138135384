//! The metrics of the whole region, which every broker reports alike: its stores, ledgers, trash and links.

use futures::future::{OptionFuture, join_all};
use geminga_broker::Broker;
use geminga_metadata::Metadata;
use geminga_protocol::admin::{ClusterStatus, GeoStatus, Lag, LinkState, LinkStatus};
use geminga_protocol::admin::{StorageNodeState, TrashedTopic};
use geminga_telemetry::Metrics;
use tokio::time::{Instant, timeout_at};

use super::homes;
use super::slow::Slow;
use super::{Figure, OTHER, take_overflow};
use crate::Resources;

const OF_LINKS: [Figure<LinkStatus, bool>; 3] = [
    ("up", "Whether every broker reaches the region, and the link is not paused", |link| {
        link.state == LinkState::Up
    }),
    ("paused", "Whether the link is paused", |link| link.state == LinkState::Paused),
    ("stuck", "Whether something stops the link or one of its topics", |link| link.stuck.is_some()),
];

const OF_LAG: [Figure<Lag, f64>; 5] = [
    ("unshipped_messages", "Messages that the region has not confirmed", |lag| lag.messages as f64),
    ("unshipped_bytes", "Bytes that the region has not confirmed", |lag| lag.bytes as f64),
    ("oldest_unshipped_seconds", "The age of the oldest unconfirmed message", |lag| {
        lag.oldest_ms as f64 / 1e3
    }),
    ("ack_lag_seconds", "The age of the oldest unconfirmed ack", |lag| lag.ack_lag_ms as f64 / 1e3),
    ("gap_messages", "Messages that were removed before the region got them", |lag| lag.gap_messages as f64),
];

const STATES: [(&str, StorageNodeState); 7] = [
    ("up", StorageNodeState::Up),
    ("full", StorageNodeState::Full),
    ("failed", StorageNodeState::Failed),
    ("down", StorageNodeState::Down),
    ("leaving", StorageNodeState::Leaving),
    ("left", StorageNodeState::Left),
    ("given-up", StorageNodeState::GivenUp),
];

pub(super) struct Surveys {
    stores: Vec<(&'static str, Metadata)>,
    cluster: Slow<ClusterStatus>,
    geo: Slow<GeoStatus>,
    trash: Slow<Vec<TrashedTopic>>,
}

impl Surveys {
    pub fn new(Resources { metadata, global, .. }: &Resources) -> Self {
        let global = global.clone().map(|global| ("global", global));
        let stores = [("region", metadata.clone())].into_iter().chain(global).collect();
        Self { stores, cluster: Slow::new(), geo: Slow::new(), trash: Slow::new() }
    }

    /// What cannot be learned is left out, never shown as zero.
    pub async fn report(&self, broker: Option<&Broker>, until: Instant, metrics: &mut Metrics) {
        // Only brokers use the global store.
        let stores = &self.stores[..if broker.is_some() { self.stores.len() } else { 1 }];
        let cluster =
            broker.cloned().map(|it| self.cluster.get(until, async move { it.cluster_status().await }));
        let geo = broker
            .cloned()
            .map(|it| self.geo.get(until, async move { it.remotes().status(&it, None).await }));
        let trashed = broker
            .cloned()
            .map(|it| self.trash.get(until, async move { it.catalog().trash().reports().await }));
        let (probed, cluster, geo, trashed) = futures::join!(
            join_all(stores.iter().map(|(name, store)| probe(name, store, until))),
            OptionFuture::from(cluster),
            OptionFuture::from(geo),
            OptionFuture::from(trashed),
        );
        let family = metrics.gauge("metadata_reachable", "Whether the metadata store answers this node");
        probed.iter().for_each(|(name, answers, _)| family.add([("store", name)], *answers));
        let family = metrics.gauge("metadata_database_bytes", "The size of etcd's database");
        for (name, _, bytes) in probed {
            bytes.into_iter().for_each(|bytes| family.add([("store", name)], bytes));
        }
        if let Some(Some(status)) = cluster {
            members(&status, metrics);
        }
        if let Some(broker) = broker {
            homes::report(&broker.remotes().homes(), metrics);
        }
        if let Some(Some(topics)) = trashed {
            trash(&topics, metrics);
        }
        if let Some(status) = geo {
            let is_complete = status.as_ref().is_some_and(|status| status.unknown.is_empty());
            metrics
                .gauge("geo_status_complete", "Whether the figures cover every partition")
                .add([], is_complete);
            status.inspect(|status| links(status, metrics));
        }
    }
}

/// Whether it answers a read, and its size.
async fn probe(name: &'static str, store: &Metadata, until: Instant) -> (&'static str, bool, Option<u64>) {
    let (read, bytes) =
        futures::join!(timeout_at(until, store.get::<()>("probe")), timeout_at(until, store.bytes()));
    (name, matches!(read, Ok(Ok(_))), bytes.ok().and_then(Result::ok).flatten())
}

fn members(status: &ClusterStatus, metrics: &mut Metrics) {
    metrics.gauge("brokers", "The region's live brokers").add([], status.brokers.len() as u64);
    let family = metrics.gauge("storage_nodes", "The region's storage nodes");
    for (name, state) in STATES {
        family.add(
            [("state", name)],
            status.storage_nodes.iter().filter(|it| it.state == state).count() as u64,
        );
    }
    metrics.gauge("ledgers", "The region's ledgers").add([], status.ledgers);
    let family =
        metrics.gauge("under_replicated_ledgers", "Ledgers with fewer good copies than they should have");
    family.add([], status.under_replicated_ledgers);
    let family =
        metrics.gauge("reduced_ledgers", "Ledgers with more replicas asked for than there are nodes");
    family.add([], status.reduced_ledgers);
}

fn trash(topics: &[TrashedTopic], metrics: &mut Metrics) {
    metrics.gauge("trash_topics", "Deleted topics that can be restored").add([], topics.len() as u64);
    let bytes: u64 = topics.iter().filter_map(|topic| topic.bytes).sum();
    metrics.gauge("trash_bytes", "About the size of the trash, in one copy").add([], bytes);
    let family = metrics
        .gauge("trash_heard_late_topics", "Topics that were deleted while the region was out of touch");
    family.add([], topics.iter().filter(|topic| topic.heard_late).count() as u64);
}

fn links(status: &GeoStatus, metrics: &mut Metrics) {
    homes::report_set_aside(&status.set_aside, metrics);
    let family = metrics.gauge("geo_global_store_reachable", "Whether the global store answers");
    status.global_store_reachable.into_iter().for_each(|reachable| family.add([], reachable));
    let links: Vec<_> = status.links.iter().filter(|link| link.state != LinkState::Retired).collect();
    let topics: Vec<_> = links.iter().flat_map(|link| topics(link)).collect();
    for (name, help, value) in OF_LINKS {
        let family = metrics.gauge(&format!("geo_link_{name}"), help);
        links.iter().for_each(|link| family.add([("to", link.region.as_str())], value(link)));
    }
    for (name, help, value) in OF_LAG {
        let family = metrics.gauge(&format!("geo_link_{name}"), help);
        links.iter().for_each(|link| family.add_real([("to", link.region.as_str())], value(&link.lag)));
        let family = metrics.gauge(&format!("geo_topic_{name}"), help);
        topics.iter().for_each(|(labels, lag, _)| family.add_real(*labels, value(lag)));
    }
    let family =
        metrics.gauge("geo_topic_refuses_producers", "Whether the topic holds its quota for the region");
    topics.iter().for_each(|(labels, _, refuses)| family.add(*labels, *refuses));
}

/// Labels, the lag, and whether producers are refused.
type Row<'a> = ([(&'static str, &'a str); 2], Lag, bool);

fn topics(link: &LinkStatus) -> Vec<Row<'_>> {
    let labels = |topic| [("to", link.region.as_str()), ("topic", topic)];
    let mut rows: Vec<_> =
        link.topics.iter().map(|it| (labels(it.topic.as_str()), it.lag, it.refuses_producers)).collect();
    let overflow = take_overflow(&mut rows, |(_, lag, refuses)| (*refuses, lag.messages));
    let others = overflow.into_iter().map(|(_, lag, refuses)| (labels(OTHER), lag, refuses));
    rows.extend(others.reduce(|sum, row| (sum.0, sum.1.plus(row.1), sum.2 || row.2)));
    rows
}
