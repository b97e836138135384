//! A short status that any region of the instance may ask of another, for a picture of them all.

use std::cmp::Reverse;

use geminga_broker::Broker;
use geminga_protocol::admin::GeoStatus;
use geminga_protocol::rpc::context;
use geminga_protocol::{Region, Result};

use super::{soon, status};
use crate::geo::Shared;
use crate::link::connections::answer;

const TOPICS_LISTED_MAX: usize = 5;

/// This region's status with no gaps, and of each link's topics only those that are furthest behind.
pub(crate) async fn own(geo: &Shared, broker: &Broker) -> Result<GeoStatus> {
    let mut status = status(geo, broker, None).await?;
    status.gaps.clear();
    status.trashed.clear();
    status.partly_shipped.clear();
    status.homes.clear();
    status.set_aside.clear();
    if geo.global.is_reachable() {
        status.global_store_mark = soon(geo.global.twins().mark()).await.ok();
    }
    for link in &mut status.links {
        link.topics.retain(|topic| !topic.lag.is_level());
        link.topics.sort_by_key(|topic| Reverse(topic.lag.oldest_ms.max(topic.lag.ack_lag_ms)));
        link.topics.truncate(TOPICS_LISTED_MAX);
    }
    Ok(status)
}

/// Another region's, over the link to it.
pub(crate) async fn of(geo: &Shared, region: &Region) -> Result<GeoStatus> {
    let link = geo.link(region)?;
    soon(async { Ok(answer(link.control(geo).await?.outline(context()).await)?.0) }).await
}
