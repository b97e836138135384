//! How a client finds out that a partition was restored from a backup.
//!
//! The offsets after the backup then go to other messages, and the region may not know that anything has happened.
//! So a client that connects again first looks whether the last message that it got is still where it was.

use geminga_protocol::messaging::{Delivery, Fetch};

use crate::cluster::{Patience, Topic};
use crate::position::fetch;
use crate::{Offset, Origin, Result};

/// A message, and the offset that it had.
#[derive(Clone, Debug)]
pub(crate) struct Landmark {
    offset: Offset,
    origin: Origin,
    sequence: u64,
}

impl Landmark {
    /// Moves `landmark` to the last message of a batch, unless it is past that.
    pub fn advance(landmark: &mut Option<Self>, delivery: &Delivery) {
        let Some(offset) = delivery.wanted.last().and_then(|wanted| wanted.end.checked_sub(1)) else {
            return;
        };
        if landmark.as_ref().is_none_or(|before| before.offset < offset) {
            *landmark = Some(Self {
                offset,
                origin: delivery.origin.clone(),
                sequence: sequence_at(delivery, offset),
            });
        }
    }

    /// Whether the log named `log` still has the message there. One that has expired counts as there.
    pub async fn stands(&self, topic: &Topic, index: u32, log: &Origin, patience: Patience) -> Result<bool> {
        let request = |partition| Fetch {
            partition,
            from: self.offset,
            bytes_max: 1,
            wait_ms: 0,
            compacted: None,
            origin: Some(log.clone()),
        };
        let (fetched, _) = fetch(topic, index, patience, request).await?;
        let is_another = |found: &Delivery| {
            found.offset <= self.offset
                && (found.origin != self.origin || sequence_at(found, self.offset) != self.sequence)
        };
        Ok(fetched.origin == *log
            && fetched.end > self.offset
            && !fetched.deliveries.first().is_some_and(is_another))
    }
}

fn sequence_at(delivery: &Delivery, offset: Offset) -> u64 {
    delivery.sequence.wrapping_add(offset.wrapping_sub(delivery.offset))
}
