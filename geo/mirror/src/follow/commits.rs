//! Copies groups' commits to one broker's partitions.
//!
//! A partition notes what it last copied for each group, and a commit is copied only if the source's has changed. So a
//! group's consumers can move here before the cut-over, and what they commit here stays.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use geminga_broker::{GroupPosition, Identity, Mirrored, PartitionHandle};
use geminga_catalog::Topic;
use geminga_protocol::admin::Commit;
use geminga_protocol::{Offset, Result, SubscriptionName, TopicName};
use tokio::time::Instant;

use crate::cut_over::commit_digest;
use crate::findings::Findings;
use crate::format::encode_note;
use crate::kafka::groups;
use crate::kafka::partitions::{Bound, Place};
use crate::plan::Plan;
use crate::source::Source;

const NOTES: &str = "commit/";
const PARTITIONS_AT_ONCE: usize = 32;
const GROUPS_AT_ONCE: usize = 32;
/// How often a group that the source still has counts as used, so that its commits here do not expire.
const USE_EVERY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Commits {
    last_used: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Pass {
    pub digest: u64,
    pub groups: u64,
    pub findings: Findings,
}

type ByGroup = BTreeMap<SubscriptionName, Commit>;

impl Commits {
    pub async fn copy(&mut self, source: &Source, plan: &Plan) -> Result<Pass> {
        let mut pass = Pass::default();
        let mut wanted = BTreeMap::<(String, u32), ByGroup>::new();
        let mut names = Vec::new();
        for group in
            groups::read(&source.kafka, &plan.brokers, &|topic, index| plan.has(topic, index), false).await?
        {
            if group.commits.is_empty() {
                continue;
            }
            pass.groups += 1;
            match group.name.parse::<SubscriptionName>() {
                Ok(name) => {
                    for (partition, commit) in group.commits {
                        wanted.entry(partition).or_default().insert(name.clone(), commit);
                    }
                    names.push(name);
                }
                Err(error) => pass.findings.fail("a group", &error),
            }
        }

        let mut own = Vec::new();
        for (place, topic) in plan.own_places(source).await? {
            let commits = wanted.remove(&(place.topic.clone(), place.index)).unwrap_or_default();
            own.push((place, topic, commits));
        }
        let with_commits = own.iter().filter(|(.., commits)| !commits.is_empty());
        let places = with_commits.map(|(place, ..)| place.clone()).filter(|place| plan.leader(place).is_ok());
        let ends = plan.offsets(source, Vec::from_iter(places), Bound::End).await?;
        let mut copies = Vec::new();
        for (place, topic, commits) in own {
            let source_end = ends.get(&place).copied().unwrap_or(Offset::MAX);
            copies.push(async move { (copy_to(source, topic, &place, commits, source_end).await, place) });
        }
        let mut copies = stream::iter(copies).buffer_unordered(PARTITIONS_AT_ONCE);
        while let Some((outcomes, place)) = copies.next().await {
            for outcome in outcomes.unwrap_or_else(|error| vec![Err(error)]) {
                match outcome {
                    Ok(digest) => pass.digest = pass.digest.wrapping_add(digest),
                    Err(error) => pass.findings.fail(format_args!("a commit in {place}"), &error),
                }
            }
        }
        self.keep_from_expiring(source, names).await;
        Ok(pass)
    }

    async fn keep_from_expiring(&mut self, source: &Source, names: Vec<SubscriptionName>) {
        if self.last_used.is_some_and(|at| at.elapsed() < USE_EVERY) {
            return;
        }
        self.last_used = Some(Instant::now());
        for name in names {
            let group = source.broker.group(&source.namespace, name);
            if group.coordinator().is_ok_and(|coordinator| coordinator == source.broker.address()) {
                // It is refused if the group has members here, and then it is in use anyway.
                drop(
                    group
                        .commit(&Identity::default(), -1, Vec::<(TopicName, u32, GroupPosition)>::new())
                        .await,
                );
            }
        }
    }
}

/// Gives the digest of each commit that is now as in the source, and 0 for one that waits for its messages.
async fn copy_to(
    source: &Source,
    topic: &Topic,
    place: &Place,
    commits: ByGroup,
    source_end: Offset,
) -> Result<Vec<Result<u64>>> {
    let partition = source.broker.partition_of(topic, place.index).await?;
    let mirrored = Mirrored(&partition);
    let mut notes = BTreeMap::from_iter(mirrored.notes(NOTES).await?);
    let mut outcomes = Vec::new();
    for some in Vec::from_iter(commits).chunks(GROUPS_AT_ONCE) {
        let mut copies = Vec::new();
        for (group, commit) in some {
            copies.push(copy_one(&partition, place, group, commit, notes.remove(group.as_str()), source_end));
        }
        outcomes.extend(join_all(copies).await);
    }
    // A group that the source no longer has keeps its commit until that expires here.
    for group in notes.into_keys() {
        if mirrored.position(&group.parse()?).await.is_ok_and(|position| position.is_none()) {
            mirrored.set_note(&format!("{NOTES}{group}"), None).await?;
        }
    }
    Ok(outcomes)
}

async fn copy_one(
    partition: &PartitionHandle,
    place: &Place,
    group: &SubscriptionName,
    commit: &Commit,
    noted: Option<bytes::Bytes>,
    source_end: Offset,
) -> Result<u64> {
    // A consumer that started past the end would be reset. Until the copy has caught up, the group is at its end.
    let end = partition.high_watermark();
    let is_early = end < source_end && commit.offset as Offset > end;
    let wanted = if is_early { Commit { offset: end as i64, ..commit.clone() } } else { commit.clone() };
    let (mirrored, note) = (Mirrored(partition), encode_note(&wanted));
    if noted.as_ref() != Some(&note) || mirrored.position(group).await?.is_none() {
        mirrored.commit(group, wanted).await?;
        mirrored.set_note(&format!("{NOTES}{group}"), Some(note)).await?;
    }
    Ok(if is_early { 0 } else { commit_digest(partition.topic().id, place.index, group.as_str(), commit) })
}
