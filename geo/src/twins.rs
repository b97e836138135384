//! Compares the mark of this region's global store with that of each region which it has a link to.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use geminga_protocol::rpc::{Connection, context};
use geminga_protocol::{Error, Region, Result};
use tokio::time::{Instant, sleep};

use crate::geo::Shared;
use crate::link::Link;
use crate::link::connections::promptly;
use crate::wire::PeerClient;

const LOOK_EVERY: Duration = Duration::from_secs(3);
/// The other region may change stores under its running brokers, which shows here in no other way.
const ASK_EVERY: Duration = Duration::from_secs(300);

/// That another region read the same mark. Asking is costly, so it holds while the mark and the connection last.
struct Agreement {
    mark: u64,
    peer: Weak<Connection<PeerClient>>,
    until: Instant,
}

/// Does the work for as long as it is polled.
pub(crate) async fn compare_marks(geo: Arc<Shared>) {
    let mut agreements = BTreeMap::new();
    loop {
        sleep(LOOK_EVERY).await;
        let links: Vec<_> = geo.links.lock().values().cloned().collect();
        for link in links {
            // A region that cannot be asked is not held against this one, or its loss would stop all changes.
            let is_apart = differs(&geo, &link, &mut agreements).await.unwrap_or(false);
            geo.global.twins().set_apart(&link.region, is_apart);
        }
    }
}

async fn differs(geo: &Shared, link: &Link, agreements: &mut BTreeMap<Region, Agreement>) -> Result<bool> {
    let (twins, peer) = (geo.global.twins(), link.control(geo).await?);
    let mark = twins.mark().await?;
    let holds = |known: &Agreement| {
        known.mark == mark && known.peer.ptr_eq(&Arc::downgrade(&peer)) && Instant::now() < known.until
    };
    if agreements.get(&link.region).is_some_and(holds) {
        return Ok(false);
    }
    agreements.remove(&link.region);
    let theirs = promptly(peer.outline(context())).await?.0.global_store_mark;
    let theirs = theirs.ok_or_else(|| Error::unavailable("it cannot read its global store"))?;
    if theirs == mark {
        let (peer, until) = (Arc::downgrade(&peer), Instant::now() + ASK_EVERY);
        agreements.insert(link.region.clone(), Agreement { mark, peer, until });
        return Ok(false);
    }
    // Their reading lies between these two. So if it was of this store, the mark has changed meanwhile.
    Ok(twins.mark().await? == mark)
}
