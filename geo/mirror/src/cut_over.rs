//! Decides whether a mirror can end with nothing lost or repeated.
//!
//! It takes a snapshot of the source, and works out the digests that the brokers' reports add up to once every partition
//! has the same end and the same commits. When they do, and the source is still as in the snapshot, all of it is here.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_protocol::admin::{Commit, CutOver, MirrorProblem};
use geminga_protocol::{Error, ErrorCode, Offset, Result, TopicId};
use ring::digest::{SHA256, digest};
use tokio::time::{Instant, sleep};

use crate::findings::Kind;
use crate::format::Report;
use crate::kafka::groups;
use crate::kafka::partitions::{Bound, Place};
use crate::plan::{Pair, Plan};
use crate::schemas;
use crate::source::Source;
use crate::status::current_reports;
use crate::store::Store;
use crate::topics::Topics;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long the copy is given to catch up, once the source has been quiet for long enough.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);

/// The source at one moment, with no open transaction and no running group.
struct Snapshot {
    plan: Plan,
    ends: BTreeMap<Place, Offset>,
    /// By group, and then by topic and partition.
    commits: BTreeMap<String, BTreeMap<(String, u32), Commit>>,
}

/// Fails with `BUSY` and the reason, unless the mirror has all that a quiet source has.
pub(crate) async fn check(source: &Source, store: &Store, run: u64, terms: CutOver) -> Result<()> {
    watch(source, store, run, terms).await.map_err(|error| {
        let advice = match error.code() {
            ErrorCode::BUSY => "",
            _ => ". If Kafka is gone for good, --force goes on with what is here",
        };
        refusal(format!("cannot cut {} over: {error}{advice}", source.namespace))
    })
}

async fn watch(source: &Source, store: &Store, run: u64, terms: CutOver) -> Result<()> {
    let first = Snapshot::take(source).await?;
    let quiet_at = Instant::now() + Duration::from_millis(terms.quiet_ms);
    let mut last = Snapshot::take(source).await?;
    loop {
        first.check_same(&last)?;
        refuse_problems(last.plan.findings.iter(), terms)?;
        let reports = Vec::from_iter(current_reports(source, store, run).await?.into_values().flatten());
        let problems = reports.iter().flat_map(|report| &report.problems);
        // The rest is either checked anew below, or keeps the digests from matching.
        refuse_problems(problems.filter(|it| Kind::Truncated.is_of(it) || Kind::Missed.is_of(it)), terms)?;
        let lacking = last.lacking(&reports);
        match lacking {
            None if Instant::now() >= quiet_at => break,
            Some(what) if Instant::now() >= quiet_at + CATCH_UP_TIME => {
                let advice = format!("see `geminga mirror status {}`", source.namespace);
                return Err(refusal(format!("not all of Kafka's {what} are here yet: {advice}")));
            }
            _ => sleep(LOOK_EVERY).await,
        }
        last = Snapshot::take(source).await?;
    }
    refuse_problems(Topics::default().copy(source, &last.plan).await?.iter(), terms)?;
    if let Some(endpoint) = &source.registry {
        refuse_problems(schemas::copy(source, endpoint, true).await?.1.iter(), terms)?;
    }
    first.check_same(&Snapshot::take(source).await?)
}

fn refuse_problems<'a>(problems: impl Iterator<Item = &'a MirrorProblem>, terms: CutOver) -> Result<()> {
    for problem in problems.filter(|it| !Kind::LeftOut.is_of(it)) {
        if !Kind::Missed.is_of(problem) && !Kind::Deleted.is_of(problem) {
            return Err(refusal(problem.message.clone()));
        }
        if !terms.accept_loss {
            return Err(refusal(format!("{}. To cut over all the same, add --accept-loss", problem.message)));
        }
    }
    Ok(())
}

impl Snapshot {
    async fn take(source: &Source) -> Result<Self> {
        let plan = Plan::read(source).await?;
        if plan.lacks_a_coordinator {
            return Err(refusal("some of Kafka's groups have no coordinator: bring its brokers back".into()));
        }
        let is_mirrored = |topic: &str, index| plan.has(topic, index);
        let mut commits = BTreeMap::new();
        for group in groups::read(&source.kafka, &plan.brokers, &is_mirrored, true).await? {
            let name = &group.name;
            if group.is_undecided {
                return Err(refusal(format!(
                    "group {name:.255} has commits in an open transaction: let it end"
                )));
            }
            if group.is_running
                && (!group.commits.is_empty()
                    || groups::may_read(&source.kafka, &group, &is_mirrored).await?)
            {
                return Err(refusal(format!("group {name:.255} is running in Kafka: stop its consumers")));
            }
            if !group.commits.is_empty() {
                commits.insert(group.name, group.commits);
            }
        }
        // In this order, a stable offset below its end is an open transaction and not a write in between.
        let ends = plan.offsets(source, plan.places(), Bound::End).await?;
        let stable = plan.offsets(source, plan.places(), Bound::Stable).await?;
        if let Some((place, _)) = ends.iter().find(|(place, end)| stable[*place] < **end) {
            return Err(refusal(format!(
                "{place} has an open transaction in Kafka, or writes that its replicas lack: let that end, and stop its producers"
            )));
        }
        Ok(Self { plan, ends, commits })
    }

    fn check_same(&self, later: &Self) -> Result<()> {
        let is_same_topic = |((name, pair), (later_name, later)): ((_, &Pair), (_, &Pair))| {
            (name, &pair.there) == (later_name, &later.there)
        };
        let (topics, later_topics) = (&self.plan.topics, &later.plan.topics);
        if topics.len() != later_topics.len() || !topics.iter().zip(later_topics).all(is_same_topic) {
            return Err(refusal("Kafka's topics or their leaders are changing: try again".into()));
        }
        if let Some((place, _)) = self.ends.iter().find(|(place, end)| later.ends.get(place) != Some(end)) {
            return Err(refusal(format!(
                "topic {} still gets writes in Kafka: stop its producers",
                place.topic
            )));
        }
        match later.commits.iter().find(|(group, commits)| self.commits.get(*group) != Some(commits)) {
            Some((group, _)) => {
                Err(refusal(format!("group {group:.255} still commits in Kafka: stop its consumers")))
            }
            None if self.commits.len() != later.commits.len() => {
                Err(refusal("Kafka's groups are changing: try again".into()))
            }
            None => Ok(()),
        }
    }

    /// What the brokers have yet to copy, if anything.
    fn lacking(&self, reports: &[Report]) -> Option<&'static str> {
        let id_of = |topic: &str| Some(self.plan.topics[topic].here.as_ref()?.id);
        if self.plan.topics.keys().any(|topic| id_of(topic).is_none()) {
            return Some("topics");
        }
        let ends =
            self.ends.iter().filter_map(|(place, end)| Some(end_digest(id_of(&place.topic)?, place, *end)));
        if sum(ends) != sum(reports.iter().map(|report| report.messages.digest)) {
            return Some("messages");
        }
        let commits = self.commits.iter().flat_map(|(group, commits)| {
            commits.iter().filter_map(move |((topic, index), commit)| {
                Some(commit_digest(id_of(topic)?, *index, group, commit))
            })
        });
        (sum(commits) != sum(reports.iter().map(|report| report.commits_digest))).then_some("commits")
    }
}

/// It covers the leader's epoch, under which the copy has been checked for truncation.
pub(crate) fn end_digest(topic: TopicId, place: &Place, end: Offset) -> u64 {
    hash(&format!("{topic} {} {} {end}", place.index, place.leader_epoch))
}

pub(crate) fn commit_digest(topic: TopicId, index: u32, group: &str, commit: &Commit) -> u64 {
    hash(&format!("{topic} {index} {} {group}\0{}", commit.offset, commit.metadata))
}

fn hash(text: &str) -> u64 {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn sum(digests: impl Iterator<Item = u64>) -> u64 {
    digests.fold(0, u64::wrapping_add)
}

fn refusal(message: String) -> Error {
    Error::new(ErrorCode::BUSY, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Brokers of different versions add these up together.
    #[test]
    fn digests_keep_their_values() {
        let place = Place { topic: "t".into(), index: 2, leader_epoch: 3 };
        assert_eq!(end_digest(TopicId(1), &place, 4), 0x4abb_b6a7_8c3c_2e7b);
        assert_eq!(
            commit_digest(TopicId(1), 2, "g", &Commit { offset: 4, metadata: "m".into() }),
            0x07a4_7d78_5177_6e80
        );
    }
}
