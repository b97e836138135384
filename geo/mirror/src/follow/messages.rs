//! Copies the messages of one broker's partitions, in rounds. Each round goes by the latest plan.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use geminga_catalog::Topic;
use geminga_protocol::{Result, TopicId};
use geminga_runtime::MemoryPool;
use tokio::time::{Instant, sleep_until};

use super::copy::PartitionCopy;
use super::pull::Pull;
use crate::findings::Findings;
use crate::format::Progress;
use crate::kafka::partitions::Place;
use crate::plan::Plan;
use crate::source::Source;

const ROUND: Duration = Duration::from_millis(500);
const LOADS_AT_ONCE: usize = 16;
/// How many topics' lags a report names.
const TOPICS_MAX: usize = 100;

pub(super) struct Messages {
    copies: BTreeMap<(TopicId, u32), PartitionCopy>,
    memory: MemoryPool,
}

impl Messages {
    pub fn new(source: &Source) -> Self {
        // Its batches stand in for producers', and leave room for those of other namespaces.
        Self { copies: BTreeMap::new(), memory: source.broker.budget().publish.part(2) }
    }

    pub async fn round(&mut self, source: &Source, plan: &Plan) -> Result<(Progress, Findings)> {
        let mut findings = Findings::default();
        self.load(source, plan, &mut findings).await?;
        let until = Instant::now() + ROUND;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for copy in self.copies.values_mut() {
            match plan.leader(&copy.place) {
                Ok(leader) => by_leader.entry(leader).or_default().push(copy),
                Err(error) => copy.failure = Some(error),
            }
        }
        // A leader that is slow to answer makes the round longer, and the others go on meanwhile.
        let unanswered = &AtomicUsize::new(by_leader.len());
        let mut pulls = Vec::new();
        for (leader, copies) in by_leader {
            let mut pull = Pull { source, plan, leader, copies, memory: &self.memory };
            pulls.push(async move {
                let mut goes_on = pull.step().await;
                unanswered.fetch_sub(1, Ordering::Relaxed);
                while goes_on && (Instant::now() < until || unanswered.load(Ordering::Relaxed) > 0) {
                    goes_on = pull.step().await;
                }
            });
        }
        join_all(pulls).await;
        sleep_until(until).await;
        let progress = self.progress(&mut findings);
        Ok((progress, findings))
    }

    /// Keeps the partitions that are still this broker's, and loads those that have become so.
    async fn load(&mut self, source: &Source, plan: &Plan, findings: &mut Findings) -> Result<()> {
        let mut loads = Vec::new();
        for (place, topic) in plan.own_places(source).await? {
            let known = self.copies.remove(&(topic.id, place.index));
            loads.push(async move { ((topic.id, place.clone()), load(source, topic, place, known).await) });
        }
        self.copies.clear();
        let mut loads = stream::iter(loads).buffer_unordered(LOADS_AT_ONCE);
        while let Some(((topic, place), loaded)) = loads.next().await {
            match loaded {
                Ok(copy) => drop(self.copies.insert((topic, place.index), copy)),
                Err(error) => findings.fail(place, &error),
            }
        }
        Ok(())
    }

    fn progress(&self, findings: &mut Findings) -> Progress {
        let mut progress = Progress::default();
        let mut lags = BTreeMap::<&str, u64>::new();
        for copy in self.copies.values() {
            copy.describe(findings);
            let Some(standing) = copy.standing() else { continue };
            progress.partitions += 1;
            progress.ends = progress.ends.saturating_add(standing.end);
            progress.digest = progress.digest.wrapping_add(standing.digest);
            progress.lag = progress.lag.saturating_add(standing.lag);
            let lag = lags.entry(&copy.place.topic).or_default();
            *lag = lag.saturating_add(standing.lag);
        }
        let mut lags = Vec::from_iter(lags.into_iter().filter(|(_, lag)| *lag > 0));
        lags.sort_by_key(|(_, lag)| Reverse(*lag));
        progress.lag_by_topic =
            lags.into_iter().take(TOPICS_MAX).map(|(topic, lag)| (topic.into(), lag)).collect();
        progress
    }
}

async fn load(
    source: &Source,
    topic: &Topic,
    place: Place,
    known: Option<PartitionCopy>,
) -> Result<PartitionCopy> {
    let partition = source.broker.partition_of(topic, place.index).await?;
    match known.and_then(|copy| copy.go_on(&partition, &place)) {
        Some(copy) => Ok(copy),
        None => PartitionCopy::load(partition, place).await,
    }
}
