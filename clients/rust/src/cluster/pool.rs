//! The services that a client calls, each with its pool of connections.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_protocol::access::Credentials;
use geminga_protocol::admin::AdminClient;
use geminga_protocol::messaging::MessagingClient;
use geminga_protocol::rpc::{self, Connection, Network, Pool, ServiceId};

use super::Cluster;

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
