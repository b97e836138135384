//! A message that is to be acked or nacked.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;

use super::source::Receipt;
use crate::{Error, Message, Result, SubscriptionType};

/// A [`Message`] from a [`Consumer`](crate::Consumer). It can be moved to another task and acked there.
///
/// One that is dropped with no ack comes again when its consumer reconnects or closes, or at the
/// [ack time-out](crate::ConsumerBuilder::ack_timeout).
pub struct Delivery<T = Bytes>(pub(super) Message<T>);

impl<T> Delivery<T> {
    /// Says that the message is done with. Acks are sent in the background, many at a time, and again after
    /// a reconnection. [`Consumer::flush`](crate::Consumer::flush) waits until they are durable.
    #[inline]
    pub fn ack(&self) {
        // A broker that has just loaded the partition does not know yet which chunks belong together.
        self.chunk_offsets().iter().for_each(|offset| self.receipt().ack_chunk(*offset));
        self.receipt().ack(self, false);
    }

    /// Acks the message, and waits until that and its partition's earlier acks are durable.
    pub async fn ack_durably(&self) -> Result<()> {
        self.ack();
        self.receipt().flush().await
    }

    /// Acks the message and all before it in its partition. Refused on Shared and Key_Shared subscriptions,
    /// where other consumers hold some of those.
    #[inline]
    pub fn ack_cumulative(&self) -> Result<()> {
        if !matches!(self.receipt().source.kind, SubscriptionType::Exclusive | SubscriptionType::Failover) {
            return Err(Error::invalid(
                "a cumulative ack needs an Exclusive or Failover subscription: ack each message",
            ));
        }
        if self.is_out_of_order() {
            // Cumulative acks merge into the highest, which would leave this message out.
            self.ack();
        }
        self.receipt().ack(self, true);
        Ok(())
    }

    /// Asks for the message again after the consumer's [back-off](crate::ConsumerBuilder::nack_backoff).
    pub fn nack(&self) {
        self.receipt().nack(self.offset(), None);
    }

    /// Asks for the message again after `delay`.
    pub fn nack_after(&self, delay: Duration) {
        self.receipt().nack(self.offset(), Some(delay));
    }

    /// How often the message was nacked, timed out, or held by a consumer that vanished.
    pub fn redeliveries(&self) -> u32 {
        self.0.redeliveries()
    }

    #[inline]
    pub(super) fn receipt(&self) -> &Receipt {
        self.0.receipt().expect("a consumer gives every batch a receipt")
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Message<T>;

    fn deref(&self) -> &Message<T> {
        &self.0
    }
}

impl<T> Clone for Delivery<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
