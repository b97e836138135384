//! Where a message id has a consumer start.

use geminga_broker::{PartitionHandle, Scope};
use geminga_catalog::pulsar::{ledger, position};
use geminga_protocol::messaging::{ConsumerOptions, Position, SubscriptionType};
use geminga_protocol::{Offset, Result};

use super::outgoing::is_split;
use crate::commands::MessageId;

#[derive(Clone, Copy)]
pub(super) struct Start {
    pub offset: Offset,
    /// The client may have had the messages below this offset.
    pub had_to: Offset,
    /// The id of the batch that `offset` lies within, if the client masked the messages before it. That client looks
    /// for its place by that id, so the batch goes to it whole, under a mask.
    pub masked_batch: Option<Offset>,
}

impl Start {
    pub async fn at(partition: &PartitionHandle, position: &Position) -> Result<Self> {
        let offset = partition.locate(position).await?;
        let had_to = if *position == Position::Earliest { 0 } else { offset };
        Ok(Self { offset, had_to, masked_batch: None })
    }

    /// An id's batch index is the client's own business, unless the batch will not reach it as one.
    pub async fn at_id(
        partition: &PartitionHandle,
        id: &MessageId,
        consumer: &ConsumerOptions,
    ) -> Result<Self> {
        let position = position(id.ledger, id.entry, ledger(partition.earlier_namesakes()))?;
        let mut start = Self::at(partition, &position).await?;
        if let Position::Offset(named) = position {
            start.had_to = named.saturating_add(id.batch_index().max(0) as u64 + 1);
        }
        let is_within = !id.ack_set.is_empty() || id.batch_index() > 0;
        if !is_within || position != Position::Offset(start.offset) || start.offset >= partition.range().end {
            return Ok(start);
        }
        let entry = partition.entry(start.offset, Scope::resumed(consumer.compacted)).await?;
        let Some(batch) = entry.filter(|entry| entry.envelope.offset == start.offset) else {
            return Ok(start);
        };
        let count = u64::from(batch.envelope.count);
        let is_split = is_split(&batch, consumer.kind == SubscriptionType::KeyShared);
        let skipped = match &id.ack_set[..] {
            [] if is_split => id.batch_index() as u64,
            [] => 0,
            mask => first_outstanding(mask).unwrap_or(count),
        };
        let masked_batch = (!is_split && (1..count).contains(&skipped)).then_some(start.offset);
        Ok(Self { offset: start.offset + skipped.min(count), masked_batch, ..start })
    }
}

fn first_outstanding(mask: &[i64]) -> Option<u64> {
    let word = mask.iter().position(|word| *word != 0)?;
    Some(64 * word as u64 + u64::from(mask[word].trailing_zeros()))
}
