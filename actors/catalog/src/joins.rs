//! What a consumer's attaching to one partition changes in its subscription's registration.

use std::sync::{Arc, Weak};

use geminga_metadata::retry_conflicts_among;
use geminga_protocol::messaging::Position;
use geminga_protocol::{Result, SubscriptionName};
use parking_lot::Mutex;

use crate::subscriptions::{Holder, prefix};
use crate::{Catalog, ChoreKind, Registration, Scope, SubscriptionKind, Topic};

/// What a consumer asks of its subscription, in one partition.
#[derive(Clone, Debug)]
pub struct Join {
    /// The partition.
    pub partition: u32,
    /// Where the subscription starts there, if it is new there.
    pub start: Position,
    /// Whether a new subscription's acks cross to other regions.
    pub replicated: bool,
    /// Whether an existing one's are to, from now on.
    pub turns_replication_on: bool,
    /// Whether a new subscription is this partition's alone. A replicated one never is: the other regions have it
    /// on every partition, and its end here would take all their backlogs.
    pub is_partition_only: bool,
}

impl Join {
    fn is_met_by(&self, registration: &Registration) -> bool {
        registration.covers(self.partition) && (registration.replicated || !self.turns_replication_on)
    }
}

/// A client joins or leaves all partitions at once, and each changes the same record. So they take turns, and
/// whoever has the turn writes all the joins of its subscription that wait.
#[derive(Default)]
pub(crate) struct Joins {
    pub turn: tokio::sync::Mutex<()>,
    /// Each with its registration's key. They are requests in progress, which their connections bound.
    waiting: Mutex<Vec<Weak<(String, Join)>>>,
}

impl Joins {
    fn take(&self, key: &str) -> Vec<Join> {
        let mut waiting = self.waiting.lock();
        let taken = waiting.extract_if(.., |join| join.upgrade().is_none_or(|join| join.0 == key));
        taken.filter_map(|join| Some(join.upgrade()?.1.clone())).collect()
    }
}

impl Catalog {
    /// A subscription's registration, once it has been made or extended as a consumer asks.
    pub async fn join_subscription(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        join: Join,
    ) -> Result<Registration> {
        let is_partition_only = join.is_partition_only && !join.replicated;
        let holder = if is_partition_only { Holder::Partition(join.partition) } else { Holder::Topic };
        let (joins, key) = (&self.0.joins, format!("{}{name}", prefix(topic.id)));
        // Each other partition can get in first once.
        retry_conflicts_among(topic.partitions as usize, format!("subscription {name}"), || async {
            let (found, _) = self.register(topic, name, join.start.clone(), join.replicated, holder).await?;
            let found = found.expect_kind(SubscriptionKind::Subscription, &topic.name, name)?;
            if join.is_met_by(&found) {
                return Ok(Some(found));
            }
            let own = Arc::new((key.clone(), join.clone()));
            joins.waiting.lock().push(Arc::downgrade(&own));
            let _turn = joins.turn.lock().await;
            let is_still_waiting = Arc::weak_count(&own) > 0;
            if is_still_waiting {
                self.write_joins(topic, name, &key, joins.take(&key)).await?;
            }
            Ok(None)
        })
        .await
    }

    /// Tries once. Each who asked reads the registration again to learn how that went.
    async fn write_joins(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        key: &str,
        joins: Vec<Join>,
    ) -> Result<()> {
        let local = &self.0.local;
        let Some(stored) = local.metadata.get::<Registration>(key).await? else { return Ok(()) };
        let mut txn = local.metadata.txn().when_at(key, stored.revision);
        let mut registration = stored.value.clone();
        let mut covered = registration.covered(topic.partitions);
        let turning_on = joins.iter().find(|join| join.turns_replication_on && !stored.value.replicated);
        let asked = joins.iter().map(|join| (join.partition, &join.start));
        let all =
            turning_on.into_iter().flat_map(|join| (0..topic.partitions).map(|index| (index, &join.start)));
        for (partition, start) in asked.chain(all).filter(|(partition, _)| !stored.value.covers(*partition)) {
            if covered.insert(partition) && registration.start_in(partition) != start {
                registration.other_starts.insert(partition, start.clone());
            }
        }
        registration.cover(&covered, topic.partitions);
        if turning_on.is_some() {
            // To the other regions it is a subscription that is made now.
            let (count, now) = (self.deletion_count(topic.id, name).await?, self.0.env.clock.now());
            registration =
                Registration { replicated: true, deletions: count.deletions, created: now, ..registration };
            txn = count.raise_to(count.deletions, now, local.touch(txn));
            txn = ChoreKind::Review(Scope::Topic(topic.name.clone())).queue(txn);
        }
        txn.put(key, &registration).commit().await.map(drop).map_err(Into::into)
    }
}
