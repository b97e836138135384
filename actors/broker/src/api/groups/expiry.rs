//! Deleting the commits of a group that nobody has used for its retention time.
//!
//! That takes an age which the clock can vouch for, and the word of every other region that the deletion would reach. One
//! that does not answer may be where the group runs.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_catalog::{SubscriptionKind, Topic};
use geminga_cluster::GroupActivity;
use geminga_coordinator::{GroupError, Usage};
use geminga_protocol::{Error, Result};
use tokio::time::timeout;

use super::Group;
use crate::coordinator::{GroupCoordinator, Store};

/// How soon a group is looked at again if something could not be asked.
const RETRY_WAIT: Duration = Duration::from_secs(600);
const ANSWER_WAIT: Duration = Duration::from_secs(10);

enum Verdict {
    Gone,
    /// It stays, and need not be looked at before its time here is up, nor for this long.
    Stays(Option<Duration>),
}

impl Group<'_> {
    /// Looks whether an idle group can go, and tells its coordinator. `retention` is its namespace's.
    pub(crate) async fn review(
        &self,
        usage: Usage,
        retention: Option<Duration>,
        store: &Store,
        coordinator: &GroupCoordinator,
    ) {
        let verdict = self.expire(&usage, retention, store, coordinator).await.unwrap_or_else(|error| {
            tracing::debug!("group {} stays for now: {error}", self.id.name);
            Verdict::Stays(Some(RETRY_WAIT))
        });
        coordinator.tell(&self.id.name, move |group, turn| {
            let outcome = match verdict {
                Verdict::Gone => None,
                Verdict::Stays(wait) => {
                    Some(usage.kept(wait.zip(retention).map(|(wait, most)| wait.min(most)), turn.time))
                }
            };
            group.note_reviewed(&usage, outcome);
        });
    }

    async fn expire(
        &self,
        usage: &Usage,
        retention: Option<Duration>,
        store: &Store,
        coordinator: &GroupCoordinator,
    ) -> Result<Verdict> {
        let (topics, kinds): (Vec<_>, Vec<_>) = self.registered().await?.into_iter().unzip();
        if topics.is_empty() {
            return Ok(Verdict::Gone);
        }
        let idle = usage.idle(&self.broker.shared.services.env.clock.time());
        let Some(retention) = retention else { return Ok(Verdict::Stays(None)) };
        if idle < retention {
            // A region where it has never run counts from when it is first asked.
            drop(self.idle_elsewhere(&topics).await);
            return Ok(Verdict::Stays(None));
        }
        // As in Kafka, a share group stays until it is deleted.
        if kinds.contains(&SubscriptionKind::ShareGroup) {
            return Ok(Verdict::Stays(Some(retention)));
        }
        let of_topic = |topic: &Topic| {
            topic.policies.group_retention_ms.get().map_or(Duration::MAX, Duration::from_millis)
        };
        let longest = topics.iter().map(of_topic).fold(retention, Duration::max);
        let idle = if idle < longest { idle } else { idle.min(self.idle_elsewhere(&topics).await?) };
        if idle < longest {
            return Ok(Verdict::Stays(Some(longest - idle)));
        }

        let positions = self.list_positions(&topics).await?;
        let reviewed = usage.clone();
        let is_unused = move |group: &geminga_coordinator::Group| {
            if group.idle_usage() == Some(&reviewed) { Ok(()) } else { Err(GroupError::NotEmpty) }
        };
        let Ok(deletion) = coordinator.begin_deletion(&self.id.name, is_unused).await? else {
            return Ok(Verdict::Stays(None));
        };
        // A coordinator that has been replaced would not know of members that have joined its successor.
        store.confirm().await?;
        let (name, hours) = (&self.id.name, idle.as_secs() / 3600);
        for (topic, positions) in topics.iter().zip(positions) {
            tracing::warn!(
                "group {name} has not been used for {hours} hours, so its commits in {} expire. As PARTITION=OFFSET they \
                 were: {positions}",
                topic.name
            );
        }
        self.delete_commits(&topics).await?;
        deletion.finish().await.map(|()| Verdict::Gone)
    }

    /// The least time for which it has been idle in the other regions that share its commits.
    async fn idle_elsewhere(&self, topics: &[Topic]) -> Result<Duration> {
        let (remotes, mut idle) = (self.broker.remotes(), Duration::MAX);
        remotes.check_known().await?;
        let shared = topics.iter().filter(|topic| !topic.policies.keeps_group_local(&self.id.name));
        for region in BTreeSet::from_iter(shared.flat_map(|topic| remotes.names(topic))) {
            let asked =
                timeout(ANSWER_WAIT, remotes.group_activity(&region, &self.id.namespace, &self.id.name));
            match asked.await.map_err(|_| Error::unavailable(format!("{region} does not answer")))?? {
                GroupActivity::Silent(_) => idle = Duration::ZERO,
                GroupActivity::Idle(there) => idle = idle.min(there),
            }
        }
        Ok(idle)
    }

    /// For each topic, the text by which an operator can put its commits back.
    async fn list_positions(&self, topics: &[Topic]) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for topic in topics {
            let partitions = (0..topic.partitions).map(|index| (topic.name.clone(), index)).collect();
            let mut listed = Vec::new();
            for (index, position) in self.positions(partitions).await.into_iter().enumerate() {
                listed.extend(position?.map(|commit| format!("{index}={}", commit.offset)));
            }
            texts.push(listed.join(" "));
        }
        Ok(texts)
    }
}
