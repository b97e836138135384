//! What a broker does while it cannot reach the metadata store: it asks the others whether they can.
//!
//! | The others | So | The broker |
//! |---|---|---|
//! | one reaches the store | only this broker is cut off, and its partitions are being taken | answers lookups from that one's list, and is not ready |
//! | those that answer are all cut off too | the store is down, and nothing can move | goes on as it was, and stays ready |
//! | none answers, or it knows of none | brokers may have joined of which it knows nothing | is not ready |
//!
//! Staying ready in the second case matters: a load balancer would otherwise turn an outage of the store, which loaded
//! partitions ride out, into an outage of every broker.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_runtime::{ProblemKind, Severity};
use tokio::time::{Instant, timeout};

use crate::{BrokerList, Peer, RegionServices};

const CUT_OFF: ProblemKind = ProblemKind { name: "broker-cut-off", severity: Severity::NotReady };
const STORE_DOWN: ProblemKind = ProblemKind { name: "metadata-down", severity: Severity::Critical };

/// How often the others are asked, and how long each has to answer. Replacing a lease takes less.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// How long a broker gets to take a new lease once its store is no longer refused.
const REJOIN_TIME: Duration = Duration::from_secs(5);

/// Runs for as long as it is polled.
pub async fn follow_peers(services: Arc<RegionServices>) {
    let (cluster, problems) = (&services.cluster, &services.env.problems);
    let mut session = cluster.session.watch();
    loop {
        // The session lives as long as `services`, so no wait can fail.
        drop(session.wait_for(|status| status.confirmed).await);
        *cluster.told_by_peer.lock() = None;
        problems.clear(CUT_OFF, "");
        problems.clear(STORE_DOWN, "");

        drop(session.wait_for(|status| !status.confirmed).await);
        let mut refused_at: Option<Instant> = None;
        while timeout(ASK_EVERY, session.wait_for(|status| status.confirmed)).await.is_err() {
            if services.metadata.gate().is_some_and(|gate| gate.refusal().is_some()) {
                // The store does answer. Its refusal is a problem of its own, with other advice.
                problems.clear(CUT_OFF, "");
                problems.clear(STORE_DOWN, "");
                refused_at = Some(Instant::now());
            } else if !cluster.is_draining() && refused_at.is_none_or(|at| at.elapsed() > REJOIN_TIME) {
                weigh(&services, ask_peers(&services).await);
            }
        }
    }
}

/// The answers of those that gave one.
async fn ask_peers(services: &RegionServices) -> Vec<BrokerList> {
    let cluster = &services.cluster;
    let ask = async |broker: String| {
        let peer = services.peer(&broker).ok()?;
        timeout(ASK_EVERY, peer.list_brokers()).await.ok()?.ok()
    };
    let others = cluster.brokers().into_iter().filter(|broker| *broker != cluster.me.address);
    join_all(others.map(ask)).await.into_iter().flatten().collect()
}

fn weigh(services: &RegionServices, answers: Vec<BrokerList>) {
    let (me, problems) = (&services.cluster.me.address, &services.env.problems);
    let any_answered = !answers.is_empty();
    let mut told = services.cluster.told_by_peer.lock();
    if let Some(list) = answers.into_iter().find(|list| list.in_touch) {
        *told = Some(list.brokers);
    }
    // Once another was seen in touch, this broker has been replaced, whatever happens to the store afterwards.
    let others_are_in_touch = told.is_some();
    drop(told);

    if any_answered && !others_are_in_touch {
        let message = "no broker reaches the region's metadata store, so no partition can load or move: \
                       restore etcd's quorum or the way to it";
        problems.raise(STORE_DOWN, "", message);
        problems.clear(CUT_OFF, "");
        return;
    }
    let others = if others_are_in_touch { "though it answers others" } else { "nor does another broker" };
    let message =
        format!("the metadata store does not answer broker {me}, {others}: restore the broker's way to etcd");
    problems.raise(CUT_OFF, "", message);
    problems.clear(STORE_DOWN, "");
}
