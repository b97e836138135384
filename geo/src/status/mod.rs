//! The region's status, gathered from all its brokers. What cannot be learned is named, never shown as zero.

pub(crate) mod outline;
pub(crate) mod share;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use geminga_broker::Broker;
use geminga_catalog::{ChoreKind, Topic};
use geminga_protocol::admin::{
    GeoStatus, Lag, LinkState, LinkStatus, PartlyShipped, SetAside, TopicLag, TrashedTopic,
};
use geminga_protocol::rpc::{Tagged, context};
use geminga_protocol::{Error, Region, Result, TopicId, TopicName};
use tokio::time::timeout;

use self::share::{BrokerStatus, share};
use crate::gaps::{self, Missed};
use crate::geo::Shared;
use crate::home;
use crate::link::connections::{Lane, answer};
use crate::wire::StatusScope;

/// How long a report waits for another broker or for the region's store.
const ANSWER_WAIT: Duration = Duration::from_secs(4);
const GAPS_LISTED_MAX: usize = 1000;
const TRANSACTIONS_LISTED_MAX: usize = 1000;

type Rows = BTreeMap<Region, BTreeMap<TopicName, TopicLag>>;

pub(crate) async fn status(geo: &Shared, broker: &Broker, name: Option<TopicName>) -> Result<GeoStatus> {
    let topic = match &name {
        Some(name) => Some(broker.catalog().topic(name).await?),
        None => None,
    };
    let only = topic.as_ref().map(|topic| topic.id);
    let mut status = GeoStatus::alone(geo.region.clone());
    status.global_store_reachable = Some(geo.global.is_reachable());

    // In this order, a partition that is left with something to ship is either reported or found missing.
    let stored = soon(Stored::read(geo, broker, only)).await.unwrap_or_else(|error| {
        status.unknown.push(format!("gaps and partitions that are not loaded: {error}"));
        Stored::default()
    });
    let (ours, theirs) = futures::join!(share(geo, broker, name.as_ref()), ask_others(geo, broker, &name));
    let (mut rows, mut unreachable, mut reported) = (Rows::new(), BTreeMap::new(), BTreeSet::new());
    let mut uncompared = BTreeMap::new();
    for answer in theirs.into_iter().chain([Ok(ours)]) {
        let Ok(share) = answer.map_err(|why| status.unknown.push(why)) else { continue };
        for (region, topics) in share.rows {
            topics.into_values().for_each(|row| add(&mut rows, region.clone(), row));
        }
        unreachable.extend(share.unreachable);
        reported.extend(share.partitions);
        uncompared.extend(share.uncompared.into_iter().map(|(namespace, region)| (region, namespace)));
        status.gaps.extend(share.gaps);
        status.partly_shipped.extend(share.partly_shipped);
    }
    keep_latest(&mut status.partly_shipped);
    status.unknown.extend(stored.unknown(&reported));
    status.trashed.clone_from(&stored.trashed);
    status.homes = home::status::all(geo);
    status.set_aside.clone_from(&stored.set_aside);
    if let Some(name) = &name {
        status.homes.retain(|home| home.namespace == name.namespace());
        status.set_aside.retain(|aside| aside.topic == *name);
    }
    for Missed { latest, earlier } in stored.gaps {
        let Some(first) = latest.first() else { continue };
        let gap_messages = earlier + latest.iter().map(|gap| gap.messages).sum::<u64>();
        if first.region == geo.region {
            status.missing_messages += gap_messages;
        } else {
            let row = TopicLag { lag: Lag { gap_messages, ..Lag::default() }, ..level(&first.topic) };
            add(&mut rows, first.region.clone(), row);
        }
        status.gaps.extend(latest);
    }
    status.gaps.sort_by_key(|gap| (gap.recorded.is_none(), gap.recorded));
    status.gaps.drain(..status.gaps.len().saturating_sub(GAPS_LISTED_MAX));

    let mut regions: BTreeSet<_> = geo.regions.borrow().keys().cloned().collect();
    if let Some(topic) = &topic {
        regions = topic.policies.regions.iter().cloned().collect();
        geo.peers(topic).into_iter().for_each(|region| add(&mut rows, region, level(&topic.name)));
    }
    regions.extend(rows.keys().cloned());
    for region in regions.into_iter().filter(|region| *region != geo.region) {
        let topics = rows.remove(&region).unwrap_or_default().into_values().collect();
        let mut link = link(geo, unreachable.remove(&region), region, topics);
        if let Some(namespace) = uncompared.get(&link.region) {
            link.lag.ack_lag_ms = link.lag.ack_lag_ms.max(1);
            link.stuck.get_or_insert(format!(
                "its copy of {namespace} has yet to be compared, so it may lack more"
            ));
        }
        status.links.push(link);
    }
    Ok(status)
}

/// What the region's store adds to what its brokers say.
#[derive(Default)]
struct Stored {
    gaps: Vec<Missed>,
    /// The partitions of replicated topics that are loaded or due to be.
    awake: Vec<(Topic, Vec<u32>)>,
    waking: bool,
    /// The topics that were deleted while the region was out of touch.
    trashed: Vec<TrashedTopic>,
    set_aside: Vec<SetAside>,
}

impl Stored {
    async fn read(geo: &Shared, broker: &Broker, only: Option<TopicId>) -> Result<Self> {
        let (catalog, regions) = (broker.catalog(), geo.regions.borrow().clone());
        let links = geo.records.links.refresh().await?;
        let unreviewed = regions.iter().any(|(region, info)| {
            let link = links.get(region.as_str()).map(|stored| stored.value.clone()).unwrap_or_default();
            *region != geo.region && (link.reviewed < link.changes || link.retired != info.retired)
        });
        let chores = catalog.chores(None).await?;
        let waking = unreviewed || chores.iter().any(|chore| matches!(chore.kind, ChoreKind::Review(_)));
        let (mut by_topic, mut awake) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (topic, index) in broker.awake_partitions().await? {
            by_topic.entry(topic).or_default().push(index);
        }
        let is_shipped = |topic: &Topic| {
            let is_home = geo.homes.look_at(&topic.name.namespace(), |home| home.region == geo.region);
            !geo.peers(topic).is_empty() || (is_home == Some(true) && topic.name.is_persistent())
        };
        for (id, indexes) in by_topic.into_iter().filter(|(id, _)| only.is_none_or(|only| only == *id)) {
            let topic = catalog.topic_by_id(id).await?.filter(is_shipped);
            awake.extend(topic.map(|topic| (topic, indexes)));
        }
        // Rights on one topic say nothing about those that had its name.
        let mut trashed = if only.is_none() { catalog.trash().reports().await? } else { Vec::new() };
        trashed.retain(|topic| topic.heard_late);
        let set_aside = catalog.trash().set_aside().await?;
        Ok(Self { gaps: gaps::list(geo, catalog, only).await?, awake, waking, trashed, set_aside })
    }

    fn unknown(&self, reported: &BTreeSet<(TopicId, u32)>) -> Vec<String> {
        let unreported = self.awake.iter().filter_map(|(topic, indexes)| {
            let missing = indexes.iter().filter(|index| !reported.contains(&(topic.id, **index))).count();
            (missing > 0)
                .then(|| format!("{missing} partition(s) of {}: no broker has them loaded yet", topic.name))
        });
        let waking = self.waking.then(|| "idle partitions: they are being woken after a change".into());
        unreported.chain(waking).collect()
    }
}

async fn ask_others(
    geo: &Shared,
    broker: &Broker,
    topic: &Option<TopicName>,
) -> Vec<Result<BrokerStatus, String>> {
    let mut others = geo.global.brokers();
    others.remove(broker.address());
    let ask = async |(name, address): (String, String)| {
        let call = async {
            let peer = geo.neighbours.get(geo, &address, Lane::Control).await?;
            Ok(answer(
                peer.share(context(), Tagged(StatusScope { topic: topic.as_ref().map(ToString::to_string) }))
                    .await,
            )?
            .0)
        };
        soon(call).await.map_err(|error| format!("the partitions of broker {name}: {error}"))
    };
    join_all(others.into_iter().map(ask)).await
}

async fn soon<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::unavailable(format!("no answer came within {ANSWER_WAIT:?}"));
    timeout(ANSWER_WAIT, work).await.map_err(late)?
}

fn keep_latest(transactions: &mut Vec<PartlyShipped>) {
    transactions.sort_by_key(|partial| (partial.written, partial.transaction));
    transactions.drain(..transactions.len().saturating_sub(TRANSACTIONS_LISTED_MAX));
}

fn level(topic: &TopicName) -> TopicLag {
    TopicLag { topic: topic.clone(), lag: Lag::default(), stuck: None, refuses_producers: false }
}

fn add(rows: &mut Rows, region: Region, more: TopicLag) {
    let row = rows.entry(region).or_default().entry(more.topic.clone()).or_insert_with(|| level(&more.topic));
    row.lag = row.lag.plus(more.lag);
    row.stuck = row.stuck.take().or(more.stuck);
    row.refuses_producers |= more.refuses_producers;
}

fn link(geo: &Shared, unreachable: Option<String>, region: Region, topics: Vec<TopicLag>) -> LinkStatus {
    let record = geo.records.link(&region);
    let (state, stuck) = if geo.is_retired(&region) {
        (LinkState::Retired, None)
    } else if record.paused {
        (LinkState::Paused, Some(format!("it is paused: run `geminga geo resume {region}`")))
    } else if unreachable.is_some() {
        (LinkState::Down, unreachable)
    } else {
        (LinkState::Up, topics.iter().find_map(|row| row.stuck.clone()))
    };
    let lag = topics.iter().fold(Lag::default(), |sum, row| sum.plus(row.lag));
    LinkStatus { region, state, stuck, bytes_per_s: record.bytes_per_s, lag, topics }
}
