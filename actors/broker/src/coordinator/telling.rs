//! Tells a decided transaction's partitions how it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_coordinator::transactions::Ending;
use geminga_protocol::transaction::{End, Outcome, Portion, TransactionId};
use geminga_protocol::{ErrorCode, TopicId, TopicName};
use geminga_runtime::Backoff;
use tokio::time::Instant;

use crate::api::Shared;
use crate::api::commits::{CALLS_AT_ONCE, until};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// How long the other partitions' readers wait for one that does not say what its portion is. A move takes less.
const PORTION_WAIT: Duration = Duration::from_secs(10);

type Place = (TopicName, u32);

/// It takes however long that takes. Returns whether a topic that was in the transaction is not there to be told.
pub(super) async fn tell(shared: Arc<Shared>, Ending { id, outcome, partitions, topic_ids }: Ending) -> bool {
    let mut places = Vec::new();
    for (topic, indexes) in partitions {
        places.extend(indexes.into_iter().map(|index| (topic.clone(), index)));
    }
    let mut next = match outcome {
        Outcome::Commit => next_in_rings(&shared, id, &places).await,
        Outcome::Abort => BTreeMap::new(),
    };
    let (shared, topic_ids) = (&shared, &topic_ids);
    let tell = |place: Place| {
        let end = End { id, outcome, next: Vec::from_iter(next.remove(&place).unwrap_or_default()) };
        async move {
            let told = tell_one(shared, &place, end).await;
            told.is_none_or(|told| topic_ids.get(&place.0).is_some_and(|joined| *joined != told))
        }
    };
    let missed: Vec<bool> = stream::iter(places).map(tell).buffer_unordered(CALLS_AT_ONCE).collect().await;
    missed.contains(&true)
}

/// Returns the topic that has the name now, unless none has.
async fn tell_one(shared: &Arc<Shared>, (topic, index): &Place, end: End) -> Option<TopicId> {
    let mut backoff = RETRIES;
    loop {
        let attempt = async {
            let broker = shared.broker().ok_or_else(crate::moved)?;
            let (owner, partition) = broker.owning_peer(topic, *index).await?;
            owner.end_transaction(&partition, end.clone()).await.map(|()| partition.topic_id)
        };
        match attempt.await {
            Err(error) if error.code() != ErrorCode::NOT_FOUND => {
                tracing::debug!(
                    "partition {index} of {topic} will be told again of transaction {}: {error}",
                    end.id
                );
                backoff.wait().await;
            }
            told => return told.ok(),
        }
    }
}

/// For each other region, the portions that go there form a ring: see [`geminga_log::Arrivals`]. Returns what follows
/// each partition in those. A transaction that stays in its region, or has one partition, costs no call.
async fn next_in_rings(
    shared: &Arc<Shared>,
    id: TransactionId,
    places: &[Place],
) -> BTreeMap<Place, BTreeSet<Portion>> {
    let Some(broker) = &shared.broker().filter(|_| places.len() > 1) else { return BTreeMap::new() };
    let deadline = Instant::now() + PORTION_WAIT;
    let find = |(name, index): Place| async move {
        let attempt = || async {
            let remotes = shared.remotes.names(&broker.catalog().topic(&name).await?);
            if remotes.is_empty() {
                return Ok(None);
            }
            let (owner, partition) = broker.owning_peer(&name, index).await?;
            Ok(owner.portion(&partition, id).await?.map(|portion| (remotes, portion)))
        };
        until(deadline, attempt).await.ok().flatten()
    };
    let found: Vec<_> = stream::iter(places.to_vec()).map(find).buffered(CALLS_AT_ONCE).collect().await;
    let mut rings = BTreeMap::<&String, Vec<&Portion>>::new();
    for (remotes, portion) in found.iter().flatten() {
        for remote in remotes {
            rings.entry(remote).or_default().push(portion);
        }
    }
    let mut next = BTreeMap::<Place, BTreeSet<Portion>>::new();
    for ring in rings.values().filter(|ring| ring.len() > 1) {
        for (own, following) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            next.entry((own.topic.clone(), own.partition)).or_default().insert((*following).clone());
        }
    }
    next
}
