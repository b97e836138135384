//! The record of messages that a region will never get. It is kept both there and where that was found.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_broker::PartitionHandle;
use geminga_catalog::Catalog;
use geminga_metadata::{Outcome, Record};
use geminga_protocol::admin::GapInfo;
use geminga_protocol::{Error, MessageId, Region, Result, TopicId};
use geminga_runtime::{ProblemKind, Severity};
use serde::{Deserialize, Serialize};

use crate::geo::Shared;
use crate::replicator::shipper::Gap;

const GAPS: &str = "gaps/";
/// How many of its gaps are listed for one partition and region.
const LISTED_MAX: usize = 32;

const RECENT_GAPS: ProblemKind = ProblemKind { name: "replication-gaps", severity: Severity::Warning };
/// Nothing ends a gap, so it counts as a problem for this long. The status lists it for as long as its topic lives.
const PROBLEM_FOR: Duration = Duration::from_secs(24 * 3600);
const LOOK_EVERY: Duration = Duration::from_secs(60);

/// What one region has missed of one partition.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Missed {
    /// Oldest first.
    pub latest: Vec<GapInfo>,
    /// The messages in the gaps before those.
    pub earlier: u64,
}

impl Record for Missed {
    const KIND: &'static str = "gaps";
}

impl Missed {
    /// A gap is known by its first message, so adding it again only widens it.
    fn add(&mut self, gap: GapInfo) {
        self.latest.retain(|known| known.first != gap.first);
        self.latest.push(gap);
        let excess = self.latest.len().saturating_sub(LISTED_MAX);
        self.earlier += self.latest.drain(..excess).map(|gap| gap.messages).sum::<u64>();
    }
}

pub(crate) fn describe(partition: &PartitionHandle, to: &Region, Gap { origin, sequences }: &Gap) -> GapInfo {
    let id =
        |sequence| MessageId { origin: origin.clone(), partition: partition.index(), sequence }.to_string();
    GapInfo {
        topic: partition.topic().name.clone(),
        region: to.clone(),
        first: id(sequences.start),
        last: id(sequences.end - 1),
        messages: sequences.end - sequences.start,
        recorded: None,
    }
}

pub(crate) async fn record(geo: &Shared, partition: &PartitionHandle, to: &Region, gap: &Gap) -> Result<()> {
    let gap = GapInfo { recorded: Some(geo.env.clock.now()), ..describe(partition, to, gap) };
    tracing::warn!(
        "{to} will not get {} to {} of {}: the region that would send them does not have them",
        gap.first,
        gap.last,
        gap.topic
    );
    let (metadata, key) =
        (&geo.records.metadata, format!("{GAPS}{}/{to}/{}", partition.topic().id, partition.index()));
    let stored = metadata.get::<Missed>(&key).await?;
    let txn = metadata.txn().when_at(&key, stored.as_ref().map(|stored| stored.revision));
    let mut missed = stored.map(|stored| stored.value).unwrap_or_default();
    missed.add(gap);
    match txn.put(&key, &missed).commit().await? {
        Outcome::Committed(_) => {
            geo.gap_recorded.notify_one();
            Ok(())
        }
        Outcome::Conflict => {
            Err(Error::unavailable("another broker is recording a gap in the same partition"))
        }
    }
}

/// Keeps recent gaps among the node's problems, for as long as it is polled.
pub(crate) async fn report(geo: &Shared, catalog: &Catalog) {
    loop {
        match list(geo, catalog, None).await {
            Ok(records) => raise_recent(geo, records.iter().flat_map(|missed| &missed.latest)),
            Err(error) => tracing::debug!("cannot look for gaps yet: {error}"),
        }
        drop(tokio::time::timeout(LOOK_EVERY, geo.gap_recorded.notified()).await);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn raise_recent<'a>(geo: &Shared, gaps: impl Iterator<Item = &'a GapInfo>) {
    let time = geo.env.clock.time();
    let recent: Vec<_> =
        gaps.filter(|gap| gap.recorded.is_some_and(|at| time.age(at) < PROBLEM_FOR)).collect();
    let Some(example) = recent.first() else { return geo.env.problems.clear(RECENT_GAPS, "") };
    let messages: u64 = recent.iter().map(|gap| gap.messages).sum();
    let topics = recent.iter().map(|gap| &gap.topic).collect::<BTreeSet<_>>().len();
    let message = format!(
        "{messages} message(s) of {topics} topic(s) will not reach a region, such as {} for {}: `geminga geo status` \
         lists them",
        example.region, example.topic
    );
    geo.env.problems.raise(RECENT_GAPS, "", message);
}

/// The records of one topic or of all. Those of deleted topics are removed as they are found.
pub(crate) async fn list(geo: &Shared, catalog: &Catalog, topic: Option<TopicId>) -> Result<Vec<Missed>> {
    let (metadata, mut found) = (&geo.records.metadata, Vec::new());
    let prefix = topic.map_or(GAPS.into(), |topic| format!("{GAPS}{topic}/"));
    for (key, stored) in metadata.list_all::<Missed>(&prefix).await? {
        let named = || u64::from_str_radix(key.split('/').next()?, 16).ok().map(TopicId);
        let Some(topic) = topic.or_else(named) else { continue };
        match catalog.topic_by_id(topic).await? {
            Some(_) => found.push(stored.value),
            None => metadata.txn().delete(&format!("{prefix}{key}")).commit().await.map(drop)?,
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn records_keep_their_text() {
        let gap = r#"{"topic":"a/b/c","region":"eu","first":"f","last":"l","messages":1,"recorded":2}"#;
        pinned::<Missed>(&format!(r#"1 {{"latest":[{gap}],"earlier":3}}"#));
    }
}
