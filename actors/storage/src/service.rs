//! The node's listener side: remote calls in, calls on the local node out.

use std::sync::Arc;

use futures::FutureExt;
use geminga_protocol::rpc::{Listener, ServiceId, Socket, Tagged, context, handshake};
use geminga_runtime::server::{Admission, Arrival, ServeConnection, serve_calls};
use geminga_runtime::{Budget, MemoryPool};
use tarpc::context::Context;
use tarpc::server::Serve;

use crate::wire::{self, AppendCall, DeleteCall, Done, Entries, FenceReply, HeldReply, LedgerCall, ListCall};
use crate::wire::{ListReply, ReadCall, ReadReply, Reply, Sent, StatusCall, StatusReply, StorageService};
use crate::{
    Answer, LedgerId, LocalNode, NodeId, READ_BYTES_MAX, Read, ReadOutcome, StorageError, StorageNode,
};

type Result<T> = std::result::Result<T, StorageError>;

#[derive(Clone)]
pub(crate) struct Service {
    listener: Arc<dyn Listener>,
    admission: Admission,
    node: LocalNode,
    /// A part of the storage share, so that readers cannot starve appends.
    reads: MemoryPool,
}

impl Service {
    pub(crate) fn new(node: LocalNode, listener: Arc<dyn Listener>, budget: &Budget) -> Self {
        let admission = Admission {
            payloads: budget.storage.clone(),
            control: budget.control.clone(),
            replies: budget.storage.clone(),
        };
        Self { listener, admission, node, reads: budget.storage.part(2) }
    }

    pub(crate) fn listener(&self) -> Arc<dyn Listener> {
        self.listener.clone()
    }

    pub(crate) fn connections(&self) -> ServeConnection {
        let this = Arc::new(self.clone());
        Arc::new(move |socket, arrival| Calls(this.clone()).connection(socket, arrival).boxed())
    }
}

#[derive(Clone)]
struct Calls(Arc<Service>);

impl Calls {
    async fn connection(self, mut socket: Box<dyn Socket>, arrival: Arrival) -> std::io::Result<()> {
        handshake::answer(&mut socket, &[ServiceId::STORAGE]).await?;
        // A port that has TLS lets only nodes get this far.
        arrival.admit();
        serve_calls(socket, &self.0.admission, |request, credit| {
            self.clone().serve().serve(context(), request).inspect(move |_| drop(credit))
        })
        .await
    }

    fn node(&self, expected: u64) -> Result<&LocalNode> {
        let (expected, found) = (NodeId(expected), self.0.node.id());
        if found == expected { Ok(&self.0.node) } else { Err(StorageError::WrongNode { expected, found }) }
    }

    /// Makes a call on the node, if it is the one that is meant.
    async fn reply<R: Reply>(&self, node: u64, call: impl FnOnce(&LocalNode) -> Answer<R::Value>) -> Sent<R> {
        let result = match self.node(node) {
            Ok(node) => call(node).await,
            Err(error) => Err(error),
        };
        Ok(Tagged(R::from_result(result)))
    }

    async fn read_with_credit(&self, node: u64, read: Read) -> Result<ReadOutcome> {
        let node = self.node(node)?;
        // The fence keeps its place among the connection's writes, so it comes before the wait for credit.
        if read.fence {
            node.fence(read.ledger).await?;
        }
        let mut credit = self.0.reads.take(read.bytes_max.clamp(64 << 10, READ_BYTES_MAX)).await;
        let mut outcome = node.read(read).await?;
        if let ReadOutcome::Entries(entries) = &mut outcome {
            credit.shrink_to(entries.iter().map(|entry| entry.len()).sum());
            // The last body leaves for the socket last.
            if let Some(last) = entries.last_mut() {
                last.body = Arc::new(credit).cover(last.body.clone());
            }
        }
        Ok(outcome)
    }
}

impl StorageService for Calls {
    async fn append(self, _: Context, Tagged(call): Tagged<AppendCall>, entries: Entries) -> Sent<Done> {
        let node = call.node;
        match call.into_append(entries) {
            Ok(append) => self.reply(node, |node| node.append(append)).await,
            Err(error) => Ok(Tagged(Done::from_result(Err(error)))),
        }
    }

    async fn read(
        self,
        _: Context,
        Tagged(call): Tagged<ReadCall>,
    ) -> geminga_protocol::Result<(Tagged<ReadReply>, Entries)> {
        let (reply, entries) = ReadReply::new(self.read_with_credit(call.node, call.to_read()).await);
        Ok((Tagged(reply), entries))
    }

    async fn fence(self, _: Context, Tagged(call): Tagged<LedgerCall>) -> Sent<FenceReply> {
        self.reply(call.node, |node| node.fence(LedgerId(call.ledger))).await
    }

    async fn held(self, _: Context, Tagged(call): Tagged<LedgerCall>) -> Sent<HeldReply> {
        self.reply(call.node, |node| node.held(LedgerId(call.ledger))).await
    }

    async fn repaired(self, _: Context, Tagged(call): Tagged<LedgerCall>) -> Sent<Done> {
        self.reply(call.node, |node| node.repaired(LedgerId(call.ledger))).await
    }

    async fn delete(self, _: Context, Tagged(call): Tagged<DeleteCall>) -> Sent<Done> {
        self.reply(call.node, |node| node.delete(wire::ledgers(call.ledgers))).await
    }

    async fn ledgers(self, _: Context, Tagged(call): Tagged<ListCall>) -> Sent<ListReply> {
        let limit = usize::try_from(call.limit).unwrap_or(usize::MAX);
        self.reply(call.node, |node| node.ledgers(call.after.map(LedgerId), limit)).await
    }

    async fn status(self, _: Context, Tagged(call): Tagged<StatusCall>) -> Sent<StatusReply> {
        self.reply(call.node, |node| node.status()).await
    }

    async fn erase(self, _: Context, Tagged(call): Tagged<DeleteCall>) -> Sent<Done> {
        self.reply(call.node, |node| node.erase(wire::ledgers(call.ledgers))).await
    }
}
