//! One connection per broker and service, shared by all who need it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use geminga_protocol::access::Credentials;
use geminga_protocol::admin::AdminClient;
use geminga_protocol::messaging::MessagingClient;
use geminga_protocol::rpc::{self, Connection, Network, ServiceId, handshake};
use parking_lot::Mutex;
use tarpc::client::RpcError;

use super::{Cluster, CredentialSource, Settings};
use crate::{Error, ErrorCode, Result};

pub(crate) type Link<S> = Arc<Connection<S>>;

/// The client of a tarpc service.
pub(crate) trait Service: Sized + Send + Sync + 'static {
    fn pool(cluster: &Cluster) -> &Pool<Self>;

    fn connect<'a>(
        network: &'a dyn Network,
        address: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, io::Result<Connection<Self>>>;
}

impl Service for MessagingClient {
    fn pool(cluster: &Cluster) -> &Pool<Self> {
        &cluster.messaging
    }

    fn connect<'a>(
        network: &'a dyn Network,
        address: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, io::Result<Connection<Self>>> {
        rpc::connect_as(network, address, ServiceId::MESSAGING, credentials).boxed()
    }
}

impl Service for AdminClient {
    fn pool(cluster: &Cluster) -> &Pool<Self> {
        &cluster.admin
    }

    fn connect<'a>(
        network: &'a dyn Network,
        address: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, io::Result<Connection<Self>>> {
        rpc::connect_as(network, address, ServiceId::ADMIN, credentials).boxed()
    }
}

/// A call's answer. One that never came leaves the call's effect unknown.
pub(crate) fn answer<T>(reply: Result<Result<T>, RpcError>) -> Result<T> {
    reply.unwrap_or_else(|_| {
        Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, "the connection to the broker broke before it answered"))
    })
}

type Opening<S> = Shared<BoxFuture<'static, Result<Link<S>>>>;

pub(crate) struct Pool<S>(Mutex<BTreeMap<Arc<str>, Opening<S>>>);

impl<S> Default for Pool<S> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S: Service> Pool<S> {
    /// The open connection to `address`, or else the outcome of one try at making it.
    pub fn get(&self, settings: &Settings, address: &Arc<str>) -> Opening<S> {
        let mut links = self.0.lock();
        if let Some(opening) = links.get(address).filter(|opening| is_alive(opening)) {
            return opening.clone();
        }
        links.retain(|_, opening| is_alive(opening));
        let opening =
            open(settings.network.clone(), settings.credentials.clone(), address.clone()).boxed().shared();
        links.insert(address.clone(), opening.clone());
        // A caller may lose interest, and a handshake left half done would fail the next one.
        tokio::spawn(opening.clone().map(drop));
        opening
    }
}

fn is_alive<S>(opening: &Opening<S>) -> bool {
    opening.peek().is_none_or(|opened| opened.as_ref().is_ok_and(|link| !link.is_closed()))
}

async fn open<S: Service>(
    network: Arc<dyn Network>,
    credentials: CredentialSource,
    address: Arc<str>,
) -> Result<Link<S>> {
    S::connect(&*network, &address, &credentials()).await.map(Arc::new).map_err(|error| {
        if let Some(refusal) = handshake::refusal(&error) {
            return Error::new(refusal.code(), format!("{address} turned the client away: {refusal}"));
        }
        let why = match error.kind() {
            io::ErrorKind::ConnectionRefused => "connection refused".into(),
            io::ErrorKind::TimedOut => "it does not answer".into(),
            io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
            _ => error.to_string(),
        };
        Error::unavailable(format!("cannot connect to {address} ({why})"))
    })
}
