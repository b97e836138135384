//! A storage node in another process, behind a connection that is remade when it breaks.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::ready;
use geminga_protocol::rpc::{self, Connection, Network, ServiceId, Tagged, context};
use parking_lot::Mutex;
use tarpc::client::RpcError;
use tokio::sync::oneshot;

use crate::api::check_deletion;
use crate::wire::{self, Reply, StorageServiceClient as Client};
use crate::{
    Answer, Append, EntryId, LedgerId, NodeId, Read, ReadOutcome, Status, StorageError, StorageNode,
};

/// The most calls that wait for a connection. More fail at once.
const WAITING_MAX: usize = 1 << 16;

/// A [`StorageNode`] reached over the network. Clones share its connections.
///
/// It connects when it is first called, and again on the first call after a connection broke. A call is
/// sent at most once: if its connection breaks or cannot be made, it fails as `Unreachable`.
#[derive(Clone)]
pub struct RemoteNode {
    id: NodeId,
    writes: Arc<Link>,
    /// Reads have a connection of their own, so that a confirmation never waits behind their data.
    reads: Arc<Link>,
}

impl RemoteNode {
    /// The node `id`, expected at `address` (`host:port`).
    pub fn new(id: NodeId, address: impl Into<String>, network: Arc<dyn Network>) -> Self {
        let address = address.into();
        let link = || {
            let state = Mutex::new(State::Idle);
            Arc::new(Link { address: address.clone(), network: network.clone(), state })
        };
        Self { id, writes: link(), reads: link() }
    }

    /// Where it is expected.
    pub fn address(&self) -> &str {
        &self.writes.address
    }

    fn about(&self, ledger: LedgerId) -> Tagged<wire::LedgerCall> {
        Tagged(wire::LedgerCall { node: self.id.0, ledger: ledger.0 })
    }
}

impl fmt::Debug for RemoteNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "storage node {} at {}", self.id, self.address())
    }
}

impl StorageNode for RemoteNode {
    fn id(&self) -> NodeId {
        self.id
    }

    fn append(&self, append: Append) -> Answer<()> {
        // An oversized frame would break the connection for every ledger on it.
        if let Err(error) = append.check() {
            return ready(Err(error)).boxed();
        }
        let (call, entries) = wire::AppendCall::new(self.id, append);
        self.writes.call(move |client| async move {
            Ok(taken(client.append(context(), Tagged(call), entries).await?))
        })
    }

    fn read(&self, read: Read) -> Answer<ReadOutcome> {
        let call = Tagged(wire::ReadCall::new(self.id, read));
        let link = if read.fence { &self.writes } else { &self.reads };
        link.call(move |client| async move {
            let reply = client.read(context(), call).await?.map_err(refused);
            Ok(reply.and_then(|(Tagged(reply), entries)| reply.into_outcome(entries)))
        })
    }

    fn fence(&self, ledger: LedgerId) -> Answer<Option<EntryId>> {
        let call = self.about(ledger);
        self.writes.call(move |client| async move { Ok(taken(client.fence(context(), call).await?)) })
    }

    fn held(&self, ledger: LedgerId) -> Answer<Vec<Range<EntryId>>> {
        let call = self.about(ledger);
        self.writes.call(move |client| async move { Ok(taken(client.held(context(), call).await?)) })
    }

    fn repaired(&self, ledger: LedgerId) -> Answer<()> {
        let call = self.about(ledger);
        self.writes.call(move |client| async move { Ok(taken(client.repaired(context(), call).await?)) })
    }

    fn delete(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        if let Err(error) = check_deletion(&ledgers) {
            return ready(Err(error)).boxed();
        }
        let call = Tagged(wire::DeleteCall { node: self.id.0, ledgers: wire::numbers(ledgers) });
        self.writes.call(move |client| async move { Ok(taken(client.delete(context(), call).await?)) })
    }

    fn erase(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        if let Err(error) = check_deletion(&ledgers) {
            return ready(Err(error)).boxed();
        }
        let call = Tagged(wire::DeleteCall { node: self.id.0, ledgers: wire::numbers(ledgers) });
        self.writes.call(move |client| async move { Ok(taken(client.erase(context(), call).await?)) })
    }

    fn ledgers(&self, after: Option<LedgerId>, limit: usize) -> Answer<Vec<LedgerId>> {
        let call =
            Tagged(wire::ListCall { node: self.id.0, after: after.map(|id| id.0), limit: limit as u64 });
        self.writes.call(move |client| async move { Ok(taken(client.ledgers(context(), call).await?)) })
    }

    fn status(&self) -> Answer<Status> {
        let call = Tagged(wire::StatusCall { node: self.id.0 });
        self.writes.call(move |client| async move { Ok(taken(client.status(context(), call).await?)) })
    }
}

/// What a reply says.
fn taken<R: Reply>(reply: geminga_protocol::Result<Tagged<R>>) -> Result<R::Value, StorageError> {
    reply.map_err(refused)?.0.into_result()
}

/// The node did not take the call at all, as when it does not know the method.
fn refused(error: geminga_protocol::Error) -> StorageError {
    StorageError::Unreachable(error.to_string())
}

struct Link {
    address: String,
    network: Arc<dyn Network>,
    state: Mutex<State>,
}

type Open = Arc<Connection<Client>>;
type Waiting = Box<dyn FnOnce(Result<&Open, StorageError>) + Send>;

enum State {
    Idle,
    Connecting(Vec<Waiting>),
    Open(Open),
}

impl Link {
    /// Queues a call. The lock is held meanwhile, so none overtakes those that waited for the connection.
    fn call<T, F>(self: &Arc<Self>, make: impl FnOnce(Open) -> F + Send + 'static) -> Answer<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<Result<T, StorageError>, RpcError>> + Send + 'static,
    {
        let mut state = self.state.lock();
        if let State::Open(open) = &*state
            && !open.is_closed()
        {
            return self.start(make(open.clone()));
        }
        let (started, answer) = oneshot::channel();
        let link = Arc::downgrade(self);
        let waiting: Waiting = Box::new(move |open| {
            let Some(link) = link.upgrade() else { return };
            drop(started.send(open.map(|open| link.start(make(open.clone())))));
        });
        match &mut *state {
            State::Connecting(queue) if queue.len() >= WAITING_MAX => {}
            State::Connecting(queue) => queue.push(waiting),
            _ => {
                *state = State::Connecting(vec![waiting]);
                tokio::spawn(self.clone().connect());
            }
        }
        let link = self.clone();
        async move { answer.await.map_err(|_| link.unreachable("too many calls wait for it"))??.await }
            .boxed()
    }

    fn start<T: Send + 'static>(
        self: &Arc<Self>,
        call: impl Future<Output = Result<Result<T, StorageError>, RpcError>> + Send + 'static,
    ) -> Answer<T> {
        let link = self.clone();
        rpc::start(call).map(move |result| result.map_err(|error| link.unreachable(error))?).boxed()
    }

    async fn connect(self: Arc<Self>) {
        let connected = rpc::connect(&*self.network, &self.address, ServiceId::STORAGE).await;
        let connected = connected.map(Arc::new).map_err(|error| self.unreachable(error));
        let mut state = self.state.lock();
        let next = connected.clone().map_or(State::Idle, State::Open);
        if let State::Connecting(queue) = std::mem::replace(&mut *state, next) {
            for waiting in queue {
                waiting(connected.as_ref().map_err(Clone::clone));
            }
        }
    }

    fn unreachable(&self, reason: impl fmt::Display) -> StorageError {
        StorageError::Unreachable(format!("{}: {reason}", self.address))
    }
}
