//! Keeps retention from removing a message that a subscription in another region wants, and that this one has not
//! heard of yet.
//!
//! Say a queue's subscription is made in us while nothing crosses from us to eu. What is published in eu reaches us
//! and waits there for the subscription, but eu has no reason of its own to keep it, and after a failover it would be
//! gone. So before a partition lets a message expire, it asks each other region for its subscriptions, and waits until
//! word of them all has come.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_broker::PartitionHandle;
use geminga_protocol::rpc::{Tagged, context};
use geminga_protocol::{Offset, Result, SubscriptionName};
use geminga_runtime::Backoff;

use crate::geo::Shared;
use crate::link::connections::promptly;
use crate::link::{Channel, Link};

/// How long to wait for word of a subscription, or for the other region to confirm more, before asking again.
const ASK_AGAIN: Duration = Duration::from_millis(500);

pub(super) struct SubscriptionCheck {
    pub geo: Arc<Shared>,
    pub link: Arc<Link>,
    pub partition: PartitionHandle,
}

impl SubscriptionCheck {
    pub async fn run(self) {
        let (mut known_to, mut backoff) = (0, Backoff::default());
        loop {
            let Err(error) = self.ask_when_due(&mut known_to, &mut backoff).await;
            tracing::debug!("cannot ask {} for its subscriptions yet: {error}", self.link.region);
            backoff.wait().await;
        }
    }

    async fn ask_when_due(&self, known_to: &mut Offset, backoff: &mut Backoff) -> Result<Infallible> {
        let (partition, region) = (&self.partition, self.link.region.as_str());
        partition.expiry_passes(*known_to).await;
        let channel = self.link.open(&self.geo, partition).await?.channel;
        loop {
            // A message that has not arrived there yet may be wanted by a subscription that is made before it does.
            let arrived_to = partition.remote(region).progress().map_or(0, |progress| progress.offset);
            if self.are_all_known(&channel).await? {
                *known_to = arrived_to.max(*known_to);
                partition.remote(region).report_subscriptions_known(*known_to);
            }
            backoff.reset();
            tokio::time::sleep(ASK_AGAIN).await;
            partition.expiry_passes(*known_to).await;
        }
    }

    async fn are_all_known(&self, Channel { target, control, .. }: &Channel) -> Result<bool> {
        let Tagged(theirs) = promptly(control.subscriptions(context(), Tagged(target.clone()))).await?;
        let ours = self.partition.generations().await?;
        for wanted in theirs.alive {
            let name: SubscriptionName = wanted.name.parse()?;
            if ours.get(&name).is_none_or(|known| (known.deletions, known.alive) < (wanted.deletions, true)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
