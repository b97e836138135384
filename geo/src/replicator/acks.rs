//! Sends one partition's acks to one region. It shares nothing with shipping, so that acks cross while entries
//! are refused or wait their turn.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryFutureExt};
use geminga_broker::{AckBatch, AckFeed, AckUpdate, IdSet, PartitionHandle};
use geminga_protocol::rpc::{self, Tagged, context};
use geminga_protocol::{ErrorCode, Result};
use geminga_runtime::{Address, Backoff};

use super::ReplicatorMsg;
use super::note::{Note, divergence, has_diverged};
use crate::geo::Shared;
use crate::link::connections::answer;
use crate::link::{Channel, Link, Meeting};
use crate::wire::Acks;

/// Acks that come this soon after a batch share the next.
const GATHER: Duration = Duration::from_millis(10);
/// Enough that no ack waits for an answer, up to a round trip of 640 ms.
const FLIGHTS_MAX: usize = 64;

pub(super) struct AckSender {
    pub geo: Arc<Shared>,
    pub link: Arc<Link>,
    pub partition: PartitionHandle,
    pub feed: AckFeed,
    pub replicator: Address<ReplicatorMsg>,
}

impl AckSender {
    pub async fn run(self) {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.send(&mut backoff).await;
            tracing::debug!("{:?} will send its acks again: {error}", self.replicator);
            self.replicator
                .send(ReplicatorMsg::Acks(Some(error).filter(|it| it.code() != ErrorCode::NOT_OWNER)));
            self.feed.restart();
            backoff.wait().await;
        }
    }

    async fn send(&self, backoff: &mut Backoff) -> Result<Infallible> {
        let Self { geo, link, partition, feed, .. } = self;
        let Meeting { channel: Channel { target, control, .. }, remote } = link.open(geo, partition).await?;
        // The ids in its acks would name other messages there.
        if has_diverged(partition, &remote.holdings.marks)
            || Note::read(geo, partition, &link.region).is_ok_and(|(_, note)| note.diverged)
        {
            return Err(divergence(partition, &link.region));
        }
        let next = async |wait| {
            tokio::time::sleep(wait).await;
            feed.next().await
        };
        let call = async |acks: Vec<AckUpdate>, deleted: Option<IdSet>| {
            let acks = Acks {
                target: Some(target.clone()),
                acks: acks.iter().map(Into::into).collect(),
                deleted: deleted.as_ref().map(Into::into),
            };
            answer(control.ack(context(), Tagged(acks)).await)
        };
        let (mut batch, mut flights, mut proven) =
            (pin!(next(Duration::ZERO)), FuturesUnordered::new(), false);
        loop {
            tokio::select! {
                biased;
                Some(number) = flights.next() => {
                    feed.confirm(number?);
                    if !std::mem::replace(&mut proven, true) {
                        backoff.reset();
                        self.replicator.send(ReplicatorMsg::Acks(None));
                    }
                }
                taken = &mut batch, if flights.len() < FLIGHTS_MAX => {
                    let AckBatch { number, parcels, deleted } = taken?;
                    let deletion = deleted.map(|deleted| call(Vec::new(), Some(deleted)));
                    let calls = parcels.into_iter().map(|acks| call(acks, None)).chain(deletion);
                    let calls: Vec<_> = calls.map(rpc::start).collect();
                    flights.push(try_join_all(calls).map_ok(move |_| number));
                    batch.set(next(GATHER));
                }
            }
        }
    }
}
