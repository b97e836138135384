//! The serving side: calls from the wire, passed to this broker.

use std::io;

use futures::FutureExt;
use geminga_coordinator::transactions::Reply;
use geminga_protocol::admin::{GroupDetails, GroupSummary};
use geminga_protocol::rpc::{Json, Socket, Tagged, context};
use geminga_protocol::transaction::{End, Portion, TransactionId};
use geminga_protocol::{NamespaceName, Origin, Result};
use geminga_runtime::server::{Admission, serve_calls};
use tarpc::context::Context;
use tarpc::server::Serve;

use super::Peer;
use super::wire::{
    ActivityReply, BrokerService, BrokersReply, ClientCall, CommitCall, CoordinatorCall, Empty, GroupCall,
    ListCall, MoveCall, PartitionCall, PositionCall, PositionReply, StandingReply, StartCall, StartReply,
    TopicsReply,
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
        let commit =
            self.0.position(&call.partition.try_into()?, &call.group.parse()?, call.must_be_decided).await?;
        Ok(Tagged(PositionReply { commit: commit.map(Into::into) }))
    }

    async fn refresh(self, _: Context, Tagged(call): Tagged<PositionCall>) -> Result<Tagged<Empty>> {
        self.0.refresh(&call.partition.try_into()?, &call.group.parse()?).await?;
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
        let start = self
            .0
            .start(
                &call.partition.try_into()?,
                &call.group.parse()?,
                call.runs_elsewhere,
                call.must_be_decided,
            )
            .await?;
        Ok(Tagged(start.into()))
    }

    async fn activity(self, _: Context, Tagged(call): Tagged<GroupCall>) -> Result<Tagged<ActivityReply>> {
        let activity = self.0.activity(&call.namespace.parse()?, &call.group.parse()?).await?;
        let (silent_ms, idle_ms) = activity.to_millis();
        Ok(Tagged(ActivityReply { silent_ms, idle_ms }))
    }

    async fn forget(self, _: Context, Tagged(call): Tagged<PositionCall>) -> Result<Tagged<Empty>> {
        self.0.forget(&call.partition.try_into()?, &call.group.parse()?).await?;
        Ok(Tagged(Empty {}))
    }

    async fn list_groups(
        self,
        _: Context,
        Tagged(call): Tagged<ListCall>,
    ) -> Result<Json<Vec<GroupSummary>>> {
        let after = call.after.map(|after| after.parse()).transpose()?;
        self.0.list_groups(&call.namespace.parse()?, after.as_ref()).await.map(Json)
    }

    async fn describe_group(self, _: Context, Tagged(call): Tagged<GroupCall>) -> Result<Json<GroupDetails>> {
        self.0.describe_group(&call.namespace.parse()?, &call.group.parse()?).await.map(Json)
    }

    async fn delete_group(self, _: Context, Tagged(call): Tagged<GroupCall>) -> Result<Tagged<Empty>> {
        self.0.delete_group(&call.namespace.parse()?, &call.group.parse()?).await?;
        Ok(Tagged(Empty {}))
    }

    async fn subscribed(self, _: Context, Tagged(call): Tagged<ClientCall>) -> Result<Tagged<TopicsReply>> {
        let names =
            self.0.subscribed(&call.namespace.parse()?, &call.group.parse()?, &call.client_id).await?;
        Ok(Tagged(TopicsReply { names: names.into_iter().collect() }))
    }

    async fn share_standing(
        self,
        _: Context,
        Tagged(call): Tagged<PositionCall>,
    ) -> Result<Tagged<StandingReply>> {
        let standing = self.0.share_standing(&call.partition.try_into()?, &call.group.parse()?).await?;
        Ok(Tagged(StandingReply { start: standing.map(|it| it.start), lag: standing.map_or(0, |it| it.lag) }))
    }

    async fn move_share_group(self, _: Context, Tagged(call): Tagged<MoveCall>) -> Result<Tagged<Empty>> {
        self.0.move_share_group(&call.partition.try_into()?, &call.group.parse()?, call.to).await?;
        Ok(Tagged(Empty {}))
    }

    async fn coordinate(self, _: Context, Json(call): Json<CoordinatorCall>) -> Result<Json<Reply>> {
        self.0
            .coordinate(&NamespaceName::parse_stored(&call.namespace)?, call.index, call.call)
            .await
            .map(Json)
    }

    async fn end_transaction(
        self,
        _: Context,
        Json(call): Json<PartitionCall<End>>,
    ) -> Result<Tagged<Empty>> {
        self.0.end_transaction(&call.partition, call.about).await?;
        Ok(Tagged(Empty {}))
    }

    async fn portion(
        self,
        _: Context,
        Json(call): Json<PartitionCall<TransactionId>>,
    ) -> Result<Json<Option<Portion>>> {
        self.0.portion(&call.partition, call.about).await.map(Json)
    }

    async fn reached(self, _: Context, Json(call): Json<PartitionCall<Origin>>) -> Result<Json<u64>> {
        self.0.reached(&call.partition, &call.about).await.map(Json)
    }
}
