//! An attached consumer.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryFutureExt;
use geminga_log::Scope;
use geminga_messaging::{ConsumerId, Conventions, Dispatched, detached};
use geminga_protocol::admin::SubscriptionInfo;
use geminga_protocol::messaging::{Ack, ConsumerOptions, SubscriptionType};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Error, ErrorCode, Offset, Result};
use geminga_runtime::{Credit, Reply};

use super::PartitionHandle;
use crate::partition::Attachable;
use crate::subscription::{NewConsumer, SubscriptionMsg};

/// What [`Consumer::receive`] returns.
#[derive(Clone, Debug)]
pub struct Deliveries {
    /// In the order of dispatch.
    pub entries: Vec<Dispatched>,
    /// False while a Failover consumer stands by.
    pub active: bool,
}

/// A consumer attached to one partition. Dropping it detaches it, as a lost connection does.
///
/// Each call is queued as it is made, so calls take effect in order without being awaited in turn.
pub struct Consumer {
    partition: PartitionHandle,
    subscription: Attachable,
    id: ConsumerId,
    conventions: Conventions,
    seeks: u64,
    scope: Scope,
}

impl Consumer {
    pub(super) async fn attach(
        partition: PartitionHandle,
        subscription: Attachable,
        options: ConsumerOptions,
        conventions: Conventions,
    ) -> Result<Self> {
        let id = ConsumerId(partition.0.shared.next_id());
        let new = NewConsumer { id, options, conventions, crosses_regions: subscription.crosses_regions };
        let mut consumer = Self { partition, subscription, id, conventions, seeks: 0, scope: Scope::Log };
        (consumer.seeks, consumer.scope) =
            consumer.ask(|_, reply| SubscriptionMsg::Attach(Box::new(new), reply)).await?;
        Ok(consumer)
    }

    pub(super) fn tell(&self, message: impl FnOnce(ConsumerId) -> SubscriptionMsg) {
        self.subscription.address.send(message(self.id));
    }

    pub(super) fn ask<T, F>(&self, message: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(ConsumerId, Reply<Result<T>>) -> SubscriptionMsg,
    {
        let (reply, answer) = tokio::sync::oneshot::channel();
        self.subscription.address.send(message(self.id, reply));
        let deleted = self.subscription.deleted.clone();
        async move { answer.await.map_err(|_| ended(&deleted))? }
    }

    /// The stamp of the subscription's latest seek in this partition when the consumer attached, or 0. A later
    /// seek has a higher one, whichever region made it.
    pub fn seeks(&self) -> u64 {
        self.seeks
    }

    /// Which messages it is given.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The load of the partition that it is attached to.
    pub fn partition(&self) -> &PartitionHandle {
        &self.partition
    }

    /// Adds credit. Entries go out while both balances are above zero.
    pub fn flow(&self, messages: u32, bytes: u32) {
        self.subscription.address.send(SubscriptionMsg::Flow(self.id, messages, bytes));
    }

    /// Gives back byte credit that was charged for stored bodies and not used by converted ones, or takes more.
    pub fn refund(&self, bytes: i64) {
        self.subscription.address.send(SubscriptionMsg::Refund(self.id, bytes));
    }

    /// Describes its subscription in this partition, but for the age of the backlog.
    pub fn describe(&self) -> impl Future<Output = Result<SubscriptionInfo>> + use<> {
        let (answer, deleted) =
            (self.subscription.address.ask(SubscriptionMsg::Describe), self.subscription.deleted.clone());
        async move { answer.await.ok_or_else(|| ended(&deleted)) }
    }

    /// Replaces this attachment, as a reconnection does: all that it holds goes out again, and its credit is void. On a
    /// shared subscription that counts as a nack. It fails if there has been a seek, of which its client must hear.
    pub async fn rewind(&mut self, options: ConsumerOptions) -> Result<()> {
        if matches!(options.kind, SubscriptionType::Shared | SubscriptionType::KeyShared) {
            self.subscription.address.send(SubscriptionMsg::NackAll(self.id));
        }
        let again =
            Self::attach(self.partition.clone(), self.subscription.another(), options, self.conventions)
                .await?;
        if again.seeks() != self.seeks() {
            return Err(Error::unavailable("the subscription has been sought"));
        }
        *self = again;
        Ok(())
    }

    /// Takes its subscription off this partition, with the backlog. Unless `force` is set, that fails as `BUSY` while
    /// the subscription has other consumers. One that is not durable needs nothing, since it ends with its consumers.
    pub async fn unsubscribe(&self, force: bool) -> Result<()> {
        if self.subscription.is_of_a_reader || !self.partition.topic().name.is_persistent() {
            return Ok(());
        }
        let unsubscribed = match self.describe().await {
            Ok(info) if info.consumers.len() > 1 && !force => {
                Err(Error::new(ErrorCode::BUSY, "the subscription has other consumers: close them first"))
            }
            Ok(_) => self.partition.unsubscribe(&self.subscription.name).await,
            Err(error) => Err(error),
        };
        match unsubscribed {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => Ok(()),
            unsubscribed => unsubscribed,
        }
    }

    /// Waits until there are deliveries or the consumer's activity changes.
    pub fn receive(&self) -> impl Future<Output = Result<Deliveries>> + use<> {
        let (partition, name) = (self.partition.clone(), self.subscription.name.clone());
        self.ask(SubscriptionMsg::Receive).inspect_ok(move |deliveries| {
            for dispatched in &deliveries.entries {
                partition.delivered_to(Some(&name), &dispatched.entry, dispatched.messages());
            }
        })
    }

    /// Acknowledges messages, and waits until that is durable. `credit` is held until then.
    pub fn ack(&self, ack: Ack, credit: Credit) -> impl Future<Output = Result<()>> + use<> {
        self.ask(|id, reply| SubscriptionMsg::Ack(id, ack, credit, reply))
    }

    /// Like [`Consumer::ack`], in a transaction that the partition [has joined](super::Membership::join).
    pub fn ack_in(
        &self,
        transaction: TransactionId,
        ack: Ack,
        credit: Credit,
    ) -> impl Future<Output = Result<()>> + use<> {
        let is_durable = !self.subscription.is_of_a_reader;
        let staged = is_durable.then(|| {
            self.ask(move |id, reply| SubscriptionMsg::StageAck(id, transaction, ack, credit, reply))
        });
        async {
            staged
                .ok_or_else(|| Error::invalid("only a durable subscription takes acks in a transaction"))?
                .await
        }
    }

    /// Asks for messages again, after `delay` or else the consumer's back-off.
    pub fn nack(
        &self,
        offsets: Vec<Range<Offset>>,
        delay: Option<Duration>,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.ask(move |id, reply| SubscriptionMsg::Nack(id, offsets, delay, reply))
    }

    /// Detaches, and waits until its acks are durable. What it holds is not counted as redelivered.
    pub fn close(self) -> impl Future<Output = Result<()>> {
        self.ask(|id, reply| SubscriptionMsg::Detach(id, Some(reply)))
    }
}

fn ended(deleted: &AtomicBool) -> Error {
    match deleted.load(Ordering::Acquire) {
        true => Error::new(ErrorCode::NOT_FOUND, "the subscription has been deleted"),
        false => detached(),
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.partition.touch();
        self.subscription.address.send(SubscriptionMsg::Detach(self.id, None));
    }
}
