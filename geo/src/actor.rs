//! The geo actor: the parent of a link to each other region of the instance.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use geminga_broker::{Broker, PartitionHandle};
use geminga_protocol::{Region, Result};
use geminga_runtime::{Actor, Address, Backoff, Cx, Failure, ProblemKind, Severity};

use crate::geo::Shared;
use crate::link::{LinkActor, LinkMsg};
use crate::sole::Seat;
use crate::{gaps, home};

const RETIRED: ProblemKind = ProblemKind { name: "region-retired", severity: Severity::Warning };

pub(crate) enum GeoMsg {
    /// A partition has begun to serve, or something that decides what it ships has changed.
    Attach(PartitionHandle),
    /// The regions or the links' records have.
    Changed,
    LinkEnded(Region),
}

pub(crate) struct GeoActor {
    geo: Arc<Shared>,
    broker: Broker,
    links: BTreeMap<Region, Address<LinkMsg>>,
}

impl GeoActor {
    pub fn start(geo: Arc<Shared>, broker: Broker, cx: &mut Cx<Self>) -> Self {
        cx.spawn(geo.records.links.run());
        cx.spawn(take_part(geo.clone(), broker.clone()));
        cx.spawn(crate::twins::compare_marks(geo.clone()));
        let address = cx.address().clone();
        let follow = follow(geo.clone(), broker.clone(), address);
        cx.spawn(async { match follow.await {} });
        Self { geo, broker, links: BTreeMap::new() }
    }

    fn start_links(&mut self, cx: &mut Cx<Self>) {
        // A link that did not know its record could take the other region for a new one, or ignore a pause.
        if !self.geo.records.links.is_loaded() {
            return;
        }
        let regions: Vec<_> = self.geo.regions.borrow().keys().cloned().collect();
        for region in regions.into_iter().filter(|region| *region != self.geo.region) {
            self.links.entry(region.clone()).or_insert_with(|| {
                let (geo, broker, remote) = (self.geo.clone(), self.broker.clone(), region.clone());
                let make = move |cx: &mut _| LinkActor::start(geo, broker, remote, cx);
                cx.child(region.to_string(), make, |_| GeoMsg::LinkEnded(region))
            });
        }
    }
}

impl Actor for GeoActor {
    type Msg = GeoMsg;
    const KIND: &'static str = "geo";

    fn handle(&mut self, message: GeoMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        match message {
            GeoMsg::Attach(partition) => {
                self.links.values().for_each(|link| link.send(LinkMsg::Attach(partition.clone())));
            }
            GeoMsg::Changed => {
                self.broker.serving().iter().for_each(PartitionHandle::remotes_changed);
                self.links.values().for_each(|link| link.send(LinkMsg::Changed));
                self.start_links(cx);
            }
            GeoMsg::LinkEnded(region) => {
                self.links.remove(&region);
                self.start_links(cx);
            }
        }
        Ok(())
    }
}

/// A second copy of the region stays out of the instance's records, so that no link is led to it.
async fn take_part(geo: Arc<Shared>, broker: Broker) {
    let seat = Seat {
        global: geo.global.store(),
        lineage: &geo.lineage,
        region: &geo.region,
        broker: broker.address(),
    };
    let is_ours = |name: &str| broker.has_member(name);
    let follow = async {
        geo.sole.cleared().await;
        futures::join!(geo.global.run(), home::run(&geo, &broker));
    };
    futures::join!(
        geo.sole.run(seat, is_ours),
        geo.witness.run(),
        gaps::report(&geo, broker.catalog()),
        follow
    );
}

async fn follow(geo: Arc<Shared>, broker: Broker, actor: Address<GeoMsg>) -> Infallible {
    let (mut regions, mut links) = (geo.global.regions(), geo.records.links.watch());
    let mut backoff = Backoff::default();
    loop {
        actor.send(GeoMsg::Changed);
        report_retirement(&geo);
        while let Err(error) = review(&geo, &broker).await {
            tracing::debug!("cannot wake idle partitions yet: {error}");
            backoff.wait().await;
        }
        backoff.reset();
        tokio::select! {
            biased;
            _ = regions.changed() => {}
            _ = links.changed() => {}
        }
    }
}

fn report_retirement(geo: &Shared) {
    let (region, problems) = (&geo.region, &geo.env.problems);
    if !geo.is_retired(region) {
        return problems.clear(RETIRED, "");
    }
    let message = format!(
        "region {region} is retired, so nothing is replicated to it or from it: if it is not lost after all, run \
         `geminga region reinstate {region}`"
    );
    problems.raise(RETIRED, "", message);
}

/// When a region is retired or takes a new incarnation, idle partitions have something to ship again.
async fn review(geo: &Shared, broker: &Broker) -> Result<()> {
    let regions = geo.regions.borrow().clone();
    for (region, info) in regions.iter().filter(|(region, _)| **region != geo.region) {
        if geo.records.link(region).retired != info.retired {
            geo.records.update(region, |link| link.retired = info.retired).await?;
        }
        let link = geo.records.link(region);
        if link.reviewed < link.changes {
            broker.catalog().review_all().await?;
            geo.records.update(region, |stored| stored.reviewed = stored.reviewed.max(link.changes)).await?;
        }
    }
    Ok(())
}
