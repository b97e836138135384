//! A transaction's acks, from the application's word until their brokers have staged them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use geminga_protocol::RangeSet;
use geminga_protocol::limits::ACK_RANGES_MAX;
use geminga_protocol::messaging::Ack;
use geminga_protocol::transaction::TransactionId;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Delivery;
use super::source::Receipt;
use crate::tasks::until;
use crate::{Error, ErrorCode, Remedy, Result, SubscriptionName, TopicName};

/// An ack that waits for its partition's session, which alone knows that its offsets still mean the same.
pub(super) struct Staging {
    pub transaction: TransactionId,
    /// That of the attachment which delivered its messages.
    pub generation: u64,
    pub ack: Ack,
    pub reply: oneshot::Sender<Result<()>>,
}

#[derive(Default)]
pub(crate) struct TransactionAcks {
    /// What no broker has staged. A partition has several sets if several attachments delivered its messages.
    unstaged: BTreeMap<(u32, TopicName, SubscriptionName), Vec<(Receipt, RangeSet)>>,
    conflict: Option<Error>,
}

impl TransactionAcks {
    pub fn add<T>(&mut self, message: &Delivery<T>) {
        let (receipt, offset) = (message.receipt(), message.offset());
        let source = &receipt.source;
        let sets = self
            .unstaged
            .entry((source.partition, source.topic.name.clone(), source.subscription.clone()))
            .or_default();
        if sets.iter().any(|(_, offsets)| offsets.contains(offset)) {
            let why = format!(
                "the transaction has acked message {} twice, so it may have processed it twice",
                message.id()
            );
            self.conflict.get_or_insert(Error::new(ErrorCode::CONFLICT, why));
        }
        let place = sets.iter().position(|(known, _)| known == receipt).unwrap_or_else(|| {
            sets.push((receipt.clone(), RangeSet::default()));
            sets.len() - 1
        });
        for offset in message.chunk_offsets().iter().copied().chain([offset]) {
            sets[place].1.insert(offset..offset + 1);
        }
    }

    /// Has the brokers keep the acks until the transaction ends.
    pub async fn stage(&mut self, transaction: TransactionId) -> Result<()> {
        if let Some(conflict) = self.conflict.take() {
            return Err(conflict);
        }
        let sets = self.unstaged.values_mut().flatten();
        join_all(sets.map(|(receipt, offsets)| stage(transaction, receipt, offsets)))
            .await
            .into_iter()
            .collect()
    }

    /// The brokers send the others again when they hear of the abort.
    pub fn nack_unstaged(&mut self) {
        for (receipt, offsets) in std::mem::take(&mut self.unstaged).into_values().flatten() {
            for offset in offsets.iter().flatten() {
                receipt.nack(offset, Some(Duration::ZERO));
            }
        }
    }
}

/// It takes those out of `offsets` that are staged.
async fn stage(transaction: TransactionId, receipt: &Receipt, offsets: &mut RangeSet) -> Result<()> {
    let source = &receipt.source;
    let calls = async {
        while !offsets.is_empty() {
            let ack = Ack::Individual(offsets.iter().take(ACK_RANGES_MAX).collect());
            let (reply, answer) = oneshot::channel();
            source.change(|state| {
                state.stagings.retain(|staging| !staging.reply.is_closed());
                state.stagings.push(Staging { transaction, generation: receipt.generation, ack, reply });
            });
            match answer.await {
                Ok(Ok(())) => drop(offsets.take(ACK_RANGES_MAX)),
                Ok(Err(error)) if error.remedy() != Remedy::Retry => return Err(error),
                // The session has ended, and the next takes it once it is attached.
                _ => {}
            }
        }
        Ok(())
    };
    let ended = until(&source.progress, || source.state.lock().ended.clone());
    tokio::select! {
        biased;
        staged = timeout(source.topic.cluster.settings.timeout, calls) => staged.unwrap_or_else(|_| {
            let (partition, topic) = (source.partition, &source.topic.name);
            Err(Error::unavailable(format!("timed out: partition {partition} of {topic} has not taken the acks")))
        }),
        why = ended => Err(why),
    }
}
