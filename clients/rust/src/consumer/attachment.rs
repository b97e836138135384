//! A consumer's handle at one partition's broker.

use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_protocol::messaging::{Handle, MessagingClient, Subscribe, Subscribed};
use geminga_protocol::rpc::{self, context};
use tarpc::client::RpcError;

use super::Shared;
use super::source::Source;
use crate::cluster::{Link, Patience, RegionSession, Repeat, answer};
use crate::tasks::detach;
use crate::{Position, Result};

/// It is closed when this is dropped.
pub(super) struct Attachment {
    link: Link<MessagingClient>,
    handle: Handle,
    open: bool,
    pub stay: RegionSession,
}

/// Where a subscription starts if the broker does not have it.
#[derive(Clone)]
pub(super) struct Start {
    pub position: Position,
    /// If set, the position is for this stay. Afterwards only the oldest message is sure to skip nothing.
    pub during: Option<RegionSession>,
}

impl Attachment {
    pub async fn new(
        shared: &Shared,
        source: &Source,
        start: &Start,
        patience: Patience,
    ) -> Result<(Self, Subscribed)> {
        let call = |link: Link<MessagingClient>, partition, stay| async move {
            let holds = start.during.is_none_or(|during| during == stay);
            let start = if holds { start.position.clone() } else { Position::Earliest };
            let mut consumer = shared.consumer.clone();
            consumer.instance.attempt = shared.attempts.fetch_add(1, Ordering::Relaxed);
            let (subscription, replicated) = (shared.subscription.clone(), shared.options.replicated);
            let request = Subscribe { partition, subscription, start, replicated, consumer };
            let attachment = Self { link, handle: shared.cluster.new_handle(), open: true, stay };
            let subscribed = answer(attachment.link.subscribe(context(), attachment.handle, request).await)?;
            Ok((attachment, subscribed))
        };
        source.topic.attach(source.partition, patience, Repeat::Safe, call).await
    }

    /// Puts a call on the wire now, behind those started before it.
    pub fn start<T: Send + 'static, F>(
        &self,
        call: impl FnOnce(Link<MessagingClient>, Handle) -> F,
    ) -> BoxFuture<'static, Result<T>>
    where
        F: Future<Output = Result<Result<T>, RpcError>> + Send + 'static,
    {
        rpc::start(call(self.link.clone(), self.handle)).map(answer).boxed()
    }

    pub async fn close(mut self) {
        self.open = false;
        // If this fails, the handle has gone with its connection or its partition.
        let _ = self.link.close_consumer(context(), self.handle).await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if self.open && !self.link.is_closed() {
            let (link, handle) = (self.link.clone(), self.handle);
            detach(async move { drop(link.close_consumer(context(), handle).await) });
        }
    }
}
