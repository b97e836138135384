//! The node's listener side: remote calls in, calls on the local node out.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use geminga_protocol::rpc::{Listener, ServiceId, Socket, context, handshake};
use geminga_runtime::server::{Admission, Arrival, ServeConnection, serve_calls};
use geminga_runtime::{Budget, Share};
use tarpc::context::Context;
use tarpc::server::Serve;

use crate::wire::{StorageService, WireAppend, WireOutcome};
use crate::{
    EntryId, LedgerId, LocalNode, NodeId, READ_BYTES_MAX, Read, ReadOutcome, Status, StorageError,
    StorageNode,
};

type Result<T> = std::result::Result<T, StorageError>;

#[derive(Clone)]
pub(crate) struct Service {
    listener: Arc<dyn Listener>,
    admission: Admission,
    node: LocalNode,
    /// A part of the storage share, so that readers cannot starve appends.
    reads: Share,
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

    fn node(&self, expected: NodeId) -> Result<&LocalNode> {
        let found = self.0.node.id();
        if found == expected { Ok(&self.0.node) } else { Err(StorageError::WrongNode { expected, found }) }
    }
}

impl StorageService for Calls {
    async fn append(self, _: Context, node: NodeId, append: WireAppend) -> Result<()> {
        self.node(node)?.append(append.into()).await
    }

    async fn read(self, _: Context, node: NodeId, read: Read) -> Result<WireOutcome> {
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
        Ok(outcome.into())
    }

    async fn fence(self, _: Context, node: NodeId, ledger: LedgerId) -> Result<Option<EntryId>> {
        self.node(node)?.fence(ledger).await
    }

    async fn held(self, _: Context, node: NodeId, ledger: LedgerId) -> Result<Vec<Range<EntryId>>> {
        self.node(node)?.held(ledger).await
    }

    async fn repaired(self, _: Context, node: NodeId, ledger: LedgerId) -> Result<()> {
        self.node(node)?.repaired(ledger).await
    }

    async fn delete(self, _: Context, node: NodeId, ledgers: Vec<LedgerId>) -> Result<()> {
        self.node(node)?.delete(ledgers).await
    }

    async fn ledgers(
        self,
        _: Context,
        node: NodeId,
        after: Option<LedgerId>,
        limit: usize,
    ) -> Result<Vec<LedgerId>> {
        self.node(node)?.ledgers(after, limit).await
    }

    async fn status(self, _: Context, node: NodeId) -> Result<Status> {
        self.node(node)?.status().await
    }
}
