//! A consumer group's starts and commits at a partition's owner.

use geminga_catalog::Topic;
use geminga_cluster::MemberStart;
use geminga_messaging::partition::{AckRequest, Committed, MemberStarted, Request};
use geminga_messaging::state::{SubscriptionId, commit_at, within};
use geminga_protocol::admin::{Commit, CursorMove};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Error, Offset, Remedy, Result, SubscriptionName, TopicName};
use geminga_runtime::Backoff;
use tokio::time::{Duration, Instant, timeout_at};

use super::deadline::{Deadline, for_each};
use super::{Broker, PartitionHandle};
use crate::partition::Asker;

/// How long a request keeps trying while a partition moves. Clients wait longer than this for an answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);
pub(super) const RETRIES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
/// How many partitions one request deals with at a time.
pub(crate) const CALLS_AT_ONCE: usize = 256;
/// Workers that commit out of order often go back this far or less. It is not worth a bookmark, which can take
/// half a ledger's reading.
const SHORT_STEP: Offset = 10_000;

impl Broker {
    /// Deletes a subscription, or the commits that an empty group has in one topic.
    pub async fn delete_subscription(&self, topic: &TopicName, name: &SubscriptionName) -> Result<()> {
        let catalog = self.catalog();
        let id = catalog.describe_topic(topic).await?.id;
        if catalog.registration(id, name).await?.is_some_and(|found| found.group.is_some()) {
            self.group(&topic.namespace(), name.clone()).check_empty().await?;
        } else if self.homes().of(&topic.namespace()).is_none() {
            return catalog.delete_subscription(topic, name).await;
        }
        self.delete_commits(&catalog.topic(topic).await?, name).await
    }

    /// Commits do not read the catalog, so the owners are told: one made after this must not go with the old ones.
    /// It is also the owners that tell a home's standbys.
    pub(super) async fn delete_commits(&self, topic: &Topic, name: &SubscriptionName) -> Result<()> {
        self.catalog().delete_subscription(&topic.name, name).await?;
        let deadline = &Deadline::new();
        let refresh = |index| async move {
            let attempt = || async {
                let (owner, partition) = self.owning_peer(&topic.name, index).await?;
                owner.refresh(&partition, name).await
            };
            // An owner that cannot be reached learns of it from the catalog.
            drop(deadline.repeat(attempt).await);
        };
        for_each((0..topic.partitions).collect(), refresh).await;
        Ok(())
    }
}

/// Repeats a try that may go better, until a deadline.
pub(crate) async fn until<T, F: Future<Output = Result<T>>>(
    deadline: Instant,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (mut backoff, mut last) = (RETRIES, Error::unavailable("the partition's owner has not answered"));
    // A try that began after the deadline would be cut off, and could still land after the client's next commit.
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Err(error)) if error.remedy() == Remedy::Retry => last = error,
            Ok(result) => return result,
            Err(_) => break,
        }
        backoff.wait().await;
    }
    Err(last)
}

fn being_deleted(group: &SubscriptionName) -> Error {
    Error::unavailable(format!("group {group} is being deleted"))
}

impl PartitionHandle {
    pub(crate) async fn commit(
        &self,
        group: &SubscriptionName,
        commit: Commit,
        from_outside: bool,
        transaction: Option<TransactionId>,
    ) -> Result<()> {
        let offer = || {
            let (group, commit, is_from_outside) = (group.clone(), commit.clone(), from_outside);
            let request = match transaction {
                Some(transaction) => Request::StageCommit { transaction, group, commit, is_from_outside },
                None => Request::Commit { group, commit, is_from_outside },
            };
            self.request(request, Asker::Committed)
        };
        let mut committed = offer().await?;
        if matches!(committed, Committed::Unregistered) {
            self.register_group(group).await?;
            committed = offer().await?;
        }
        match committed {
            Committed::Durable => Ok(()),
            Committed::Unregistered => Err(being_deleted(group)),
            Committed::Resets(id, from) => self.reset(id, commit, Some(from), !from_outside).await,
        }
    }

    pub(super) async fn start_member(
        &self,
        group: &SubscriptionName,
        runs_elsewhere: Option<bool>,
    ) -> Result<MemberStart> {
        let offer =
            || self.request(Request::StartMember(group.clone(), runs_elsewhere), Asker::MemberStarted);
        let mut started = offer().await?;
        if started == MemberStarted::Unregistered {
            self.register_group(group).await?;
            started = offer().await?;
        }
        // The group may have run in another region while this one was out of touch, and its own position be stale.
        if runs_elsewhere.is_none()
            && matches!(started, MemberStarted::At(_))
            && !self.topic().policies.keeps_group_local(group)
            && self.0.shared.remotes.await_missed_acks(self).await
        {
            started = offer().await?;
        }
        match started {
            MemberStarted::At(position) => Ok(MemberStart::At(position.map(|commit| self.in_log(commit)))),
            MemberStarted::Undecided => Ok(MemberStart::Undecided),
            MemberStarted::Unregistered => Err(being_deleted(group)),
        }
    }

    async fn register_group(&self, group: &SubscriptionName) -> Result<()> {
        self.0.shared.services.catalog.ensure_group(&self.topic(), group).await?;
        self.refresh(group).await
    }

    pub(crate) async fn position(&self, group: &SubscriptionName) -> Result<Option<Commit>> {
        self.request(Request::Position(group.clone()), Asker::Position).await
    }

    /// Takes in what the catalog has of one name.
    pub(super) async fn refresh(&self, name: &SubscriptionName) -> Result<()> {
        self.request(Request::Refresh(name.clone()), Asker::done).await
    }

    /// Leaves a group with no position here. To other regions, that is a reset to the oldest message.
    pub(super) async fn forget_commit(&self, group: &SubscriptionName) -> Result<()> {
        let registration = self.0.shared.services.catalog.registration(self.topic().id, group).await?;
        if let Some(registration) = registration
            && self.position(group).await?.is_some()
        {
            let id = SubscriptionId(registration.id);
            self.reset(id, commit_at(0), None, false).await?;
            self.request(Request::ForgetCommit(id), Asker::done).await?;
        }
        Ok(())
    }

    /// Moves a group in every region. A commit that goes back gives the offset that it comes `from`.
    pub(super) async fn reset(
        &self,
        id: SubscriptionId,
        commit: Commit,
        from: Option<Offset>,
        is_by_member: bool,
    ) -> Result<()> {
        let offset = within(&commit, self.high_watermark());
        let undone_from = match from.filter(|from| from.saturating_sub(offset) <= SHORT_STEP) {
            Some(from) => self.translator().frontier_before(offset..from).await?,
            None => self.bookmark(offset).await?,
        };
        let reset = AckRequest::Reset { group: id, commit, undone_from, is_by_member };
        self.request(Request::ChangeAcks(reset), Asker::done).await
    }

    /// Moves a group that has no members.
    pub(super) async fn move_group(
        &self,
        id: SubscriptionId,
        name: &SubscriptionName,
        change: CursorMove,
    ) -> Result<()> {
        self.refresh(name).await?;
        match change {
            CursorMove::Seek(position) => {
                self.reset(id, commit_at(self.locate(&position).await?), None, false).await
            }
            CursorMove::Skip(count) => {
                let position = self.position(name).await?.unwrap_or_default();
                // A group that reads uncommitted messages may be past the stable offset.
                let log = self.readable().start..self.high_watermark();
                let from = within(&position, log.end).max(log.start);
                self.commit(name, commit_at(from.saturating_add(count).min(log.end)), true, None).await
            }
        }
    }
}
