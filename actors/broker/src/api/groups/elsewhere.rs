//! Whether a consumer group that starts here is still running in another region.
//!
//! That a group has members there does not say so: one that has crashed stays until its session ends, and Kafka Streams
//! never leaves. It is running only if a member is heard from after the question was first asked.
//!
//! Members cannot be heard while their coordinator moves. They then count as silent since the first question that it did
//! not answer, so a move is not taken for a failover, and a region whose coordinator never comes back does not hold one up.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use geminga_cluster::GroupActivity;
use geminga_coordinator::{GroupId, WAITING_SILENCE_MAX};
use geminga_protocol::{Error, NamespaceName, Remedy, Result, TopicName};
use parking_lot::Mutex;
use tokio::time::{Duration, Instant, sleep, timeout};

use super::Group;
use crate::Broker;
use crate::api::commits::{PATIENCE, until};

/// A region that takes longer than this to answer is taken to have failed.
const ANSWER_WAIT: Duration = Duration::from_secs(2);
/// How long the region that is asked waits for its own coordinator.
const COORDINATOR_WAIT: Duration = Duration::from_secs(1);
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
        let asked = broker.remotes().group_activity(region, &group.namespace, &group.name);
        match timeout(ANSWER_WAIT, asked).await {
            Ok(Ok(GroupActivity::Silent(silence))) if silence < watched => return Ok(true),
            Ok(Ok(GroupActivity::Silent(silence))) if silence <= SILENCE_MAX => {}
            _ => return Ok(false),
        }
        first_answered.get_or_insert_with(Instant::now);
        if Instant::now() + ASK_EVERY >= deadline {
            return Err(Error::unavailable(format!("group {} may still be running in {region}", group.name)));
        }
        sleep(ASK_EVERY).await;
    }
}

/// For each internal partition whose coordinator has not answered lately, the first and the last time that it did not.
#[derive(Default)]
pub(crate) struct Outages(Mutex<BTreeMap<(NamespaceName, u32), (Instant, Instant)>>);

impl Outages {
    /// Notes a question that was not answered, and says for how long none has been.
    fn extend(&self, place: (NamespaceName, u32), asked: Instant) -> Duration {
        let mut outages = self.0.lock();
        outages.retain(|_, (_, last)| last.elapsed() < SILENCE_MAX);
        let (first, last) = outages.entry(place).or_insert((asked, asked));
        *last = Instant::now();
        first.elapsed()
    }
}

impl Group<'_> {
    /// Whether it is in use in this region, as another is told. Any broker answers.
    pub async fn activity(&self) -> Result<GroupActivity> {
        let (asked, place) = (Instant::now(), (self.id.namespace.clone(), self.internal_partition()));
        let attempt =
            || async { self.coordinating_peer()?.activity(&self.id.namespace, &self.id.name).await };
        let outages = &self.broker.shared.coordinator_outages;
        match until(asked + COORDINATOR_WAIT, attempt).await {
            Err(error) if error.remedy() == Remedy::Retry => {
                Ok(GroupActivity::Silent(outages.extend(place, asked).max(WAITING_SILENCE_MAX)))
            }
            answer => {
                outages.0.lock().remove(&place);
                answer
            }
        }
    }

    pub(in crate::api) async fn activity_here(&self) -> Result<GroupActivity> {
        let activity = self.ask(|group, turn| {
            // That it knows of no use does not show that there was none, as before an upgrade or a recovery.
            group.note_found(turn.time);
            Ok(match group.silence(turn.time.steady()) {
                Some(silence) => GroupActivity::Silent(silence),
                None => GroupActivity::Idle(group.idle(turn.time).unwrap_or_default()),
            })
        });
        activity.await.map_err(|refusal| self.error(refusal))
    }
}
