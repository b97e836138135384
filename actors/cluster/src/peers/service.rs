//! The serving side: calls from the wire, passed to this broker.

use std::io;

use futures::FutureExt;
use geminga_protocol::Result;
use geminga_protocol::rpc::{Socket, Tagged, context};
use geminga_runtime::server::{Admission, serve_calls};
use tarpc::context::Context;
use tarpc::server::Serve;

use super::Peer;
use super::wire::{
    BrokerService, BrokersReply, CommitCall, Empty, GroupCall, PositionCall, PositionReply, RefreshCall,
    SilenceReply, StartCall, StartReply,
};

/// Answers another broker's calls from `local` until the connection ends. The caller is known to be a node.
pub async fn serve_peer(socket: Box<dyn Socket>, admission: &Admission, local: &impl Peer) -> io::Result<()> {
    serve_calls(socket, admission, |request, credit| {
        Calls(local).serve().serve(context(), request).inspect(move |_| drop(credit))
    })
    .await
}

struct Calls<'a, P>(&'a P);

impl<P: Peer> BrokerService for Calls<'_, P> {
    async fn commit(self, _: Context, Tagged(call): Tagged<CommitCall>) -> Result<Tagged<Empty>> {
        self.0.commit(call.try_into()?).await?;
        Ok(Tagged(Empty {}))
    }

    async fn position(self, _: Context, Tagged(call): Tagged<PositionCall>) -> Result<Tagged<PositionReply>> {
        let commit = self.0.position(&call.partition.try_into()?, &call.group.parse()?).await?;
        Ok(Tagged(PositionReply { commit: commit.map(Into::into) }))
    }

    async fn refresh(self, _: Context, Tagged(call): Tagged<RefreshCall>) -> Result<Tagged<Empty>> {
        self.0.refresh(&call.partition.try_into()?).await?;
        Ok(Tagged(Empty {}))
    }

    async fn check_empty(self, _: Context, Tagged(call): Tagged<GroupCall>) -> Result<Tagged<Empty>> {
        self.0.check_empty(&call.namespace.parse()?, &call.group.parse()?).await?;
        Ok(Tagged(Empty {}))
    }

    async fn list_brokers(self, _: Context, _: Tagged<Empty>) -> Result<Tagged<BrokersReply>> {
        Ok(Tagged(self.0.list_brokers().await?.into()))
    }

    async fn start(self, _: Context, Tagged(call): Tagged<StartCall>) -> Result<Tagged<StartReply>> {
        let start =
            self.0.start(&call.partition.try_into()?, &call.group.parse()?, call.runs_elsewhere).await?;
        Ok(Tagged(start.into()))
    }

    async fn silence(self, _: Context, Tagged(call): Tagged<GroupCall>) -> Result<Tagged<SilenceReply>> {
        let silence = self.0.silence(&call.namespace.parse()?, &call.group.parse()?).await?;
        Ok(Tagged(SilenceReply { millis: silence.map(|silence| silence.as_millis() as u64) }))
    }
}
