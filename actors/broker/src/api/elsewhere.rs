//! Whether a consumer group that starts here is still running in another region.
//!
//! That a group has members there does not say so: one that has crashed stays until its session ends, and Kafka Streams
//! never leaves. It is running only if a member is heard from after the question was first asked.

use std::collections::BTreeSet;

use futures::future::join_all;
use geminga_coordinator::group::{GroupId, WAITING_SILENCE_MAX};
use geminga_protocol::{Error, Result, TopicName};
use tokio::time::{Duration, Instant, sleep, timeout};

use super::Broker;
use super::commits::PATIENCE;

/// A region that takes longer than this to answer is taken to have failed.
const ANSWER_WAIT: Duration = Duration::from_secs(2);
/// Members that are all silent for longer have stopped. Clients send a heartbeat every 3 s by default.
const SILENCE_MAX: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(100);

// A member that waits in a rebalance counts neither as running nor as stopped.
const _: () = assert!(
    PATIENCE.as_secs() < WAITING_SILENCE_MAX.as_secs()
        && WAITING_SILENCE_MAX.as_secs() < SILENCE_MAX.as_secs()
);

/// Asks the other regions of some topics. It fails if one has members that may yet be heard from after the deadline.
pub(super) async fn runs_elsewhere(
    broker: &Broker,
    group: &GroupId,
    topics: &BTreeSet<TopicName>,
    deadline: Instant,
) -> Result<bool> {
    let mut regions = BTreeSet::new();
    for name in topics {
        if let Ok(topic) = broker.catalog().topic(name).await {
            regions.extend(broker.remotes().names(&topic));
        }
    }
    let answers = join_all(regions.iter().map(|region| runs_in(region, broker, group, deadline))).await;
    if answers.contains(&Ok(true)) {
        return Ok(true);
    }
    answers.into_iter().find(Result::is_err).unwrap_or(Ok(false))
}

async fn runs_in(region: &str, broker: &Broker, group: &GroupId, deadline: Instant) -> Result<bool> {
    let mut first_answered = None::<Instant>;
    loop {
        let watched = first_answered.map_or(Duration::ZERO, |at| at.elapsed());
        let asked = broker.remotes().group_silence(region, &group.namespace, &group.name);
        match timeout(ANSWER_WAIT, asked).await {
            Ok(Ok(Some(silence))) if silence < watched => return Ok(true),
            Ok(Ok(Some(silence))) if silence <= SILENCE_MAX => {}
            _ => return Ok(false),
        }
        first_answered.get_or_insert_with(Instant::now);
        if Instant::now() + ASK_EVERY >= deadline {
            return Err(Error::unavailable(format!("group {} may still be running in {region}", group.name)));
        }
        sleep(ASK_EVERY).await;
    }
}
