//! How a region finds out that it has only part of another's transaction. [`geminga_log::Arrivals`] has the idea.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use geminga_log::{Arrival, ids};
use geminga_messaging::partition::{Event, Request};
use geminga_protocol::admin::PartlyShipped;
use geminga_protocol::transaction::{Portion, TransactionId};
use geminga_protocol::{ErrorCode, Origin, Result, TopicName};
use tokio::time::timeout;

use super::{Broker, PartitionHandle};
use crate::partition::Asker;

/// A partition that has not answered by then counts as lacking its portion.
const ANSWER_WAIT: Duration = Duration::from_secs(2);

/// An origin in a partition.
type Source<'a> = (&'a TopicName, u32, &'a Origin);

fn source(portion: &Portion) -> Source<'_> {
    (&portion.topic, portion.partition, &portion.origin)
}

impl PartitionHandle {
    pub(super) async fn portion(&self, id: TransactionId) -> Result<Option<Portion>> {
        let open = self.0.log.snapshot().transactions.open().get(&id).cloned();
        let Some(last) = open.and_then(|open| open.offsets.to_set().last()) else { return Ok(None) };
        Ok(self.0.log.entry_at(last).await?.map(|entry| Portion {
            topic: self.topic().name.clone(),
            partition: self.index(),
            origin: entry.envelope.origin.clone(),
            end: entry.envelope.origin_end(),
        }))
    }

    pub(super) fn reached(&self, origin: &Origin) -> u64 {
        ids::at(&self.0.log.snapshot().origins, origin)
    }

    /// The transactions that have begun to arrive here, and that this partition or the next lacks some of. It forgets the rest.
    pub async fn partly_arrived(&self) -> Result<Vec<PartlyShipped>> {
        let arrivals = self.request(Request::Arrivals, Asker::Arrivals).await?;
        let broker = &self.0.shared.broker().ok_or_else(crate::moved)?;
        let sources: BTreeSet<_> =
            arrivals.iter().flat_map(|it| it.next.iter().flatten().map(source)).collect();
        let asks = sources.into_iter().map(|source| async move { (source, reached(broker, source).await) });
        let reached = BTreeMap::from_iter(join_all(asks).await);

        let (mut partial, mut whole) = (Vec::new(), BTreeSet::new());
        for Arrival { transaction, region, written, next } in &arrivals {
            let lacking = match next {
                None => Some((self.topic().name.clone(), self.index())),
                Some(next) => next
                    .iter()
                    .find(|portion| reached[&source(portion)] < portion.end)
                    .map(|portion| (portion.topic.clone(), portion.partition)),
            };
            match lacking {
                Some((topic, partition)) => partial.push(PartlyShipped {
                    transaction: *transaction,
                    region: region.clone(),
                    written: *written,
                    topic,
                    partition,
                }),
                None => _ = whole.insert(*transaction),
            }
        }
        if !whole.is_empty() {
            self.tell(Event::Arrived(whole));
        }
        Ok(partial)
    }
}

/// A topic that is deleted, or is not replicated to this region, lacks nothing.
async fn reached(broker: &Broker, (topic, index, origin): Source<'_>) -> u64 {
    let ask = async {
        let catalog = broker.catalog();
        if !catalog.topic(topic).await?.policies.regions.contains(catalog.region()) {
            return Ok(u64::MAX);
        }
        let (owner, partition) = broker.owning_peer(topic, index).await?;
        owner.reached(&partition, origin).await
    };
    match timeout(ANSWER_WAIT, ask).await {
        Ok(Ok(sequence)) => sequence,
        // The second is for a tenant that is not allowed in this region.
        Ok(Err(error)) if matches!(error.code(), ErrorCode::NOT_FOUND | ErrorCode::INVALID) => u64::MAX,
        _ => 0,
    }
}
