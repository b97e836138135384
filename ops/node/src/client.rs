//! A node's own ways to its region's brokers. They know it for a node, so it may do everything.

use std::sync::Arc;

use geminga_broker::Peers;
use geminga_client::Client;
use geminga_protocol::access::Credentials;
use geminga_protocol::rpc::Network;
use geminga_runtime::Env;
use geminga_security::Security;

use crate::listen::Listeners;
use crate::{Endpoint, NodeError};

/// A client for the clients' services, and the way to the service between brokers. `None` if the node is no broker.
/// Nothing connects until it is used.
pub fn own_clients(
    listeners: &Listeners,
    security: &Security,
    env: &Env,
) -> Result<Option<(Client, Peers)>, NodeError> {
    let endpoint = listeners.between_brokers();
    let Some(own) = listeners.get(endpoint) else { return Ok(None) };
    let network: Arc<dyn Network> = match endpoint {
        Endpoint::NativeTls => security.between_nodes(env.network.clone()),
        _ => env.network.clone(),
    };
    let clock = env.clock.clone();
    let mut client =
        Client::builder(&own.local).seed(env.rng.u64()).clock(move || clock.now()).network(network.clone());
    let mut credentials = Credentials::None;
    // With no node's certificate to show it can be known only to its own process, which is then the whole region.
    let shows_certificate = endpoint == Endpoint::NativeTls && security.settings().node_ca.is_some();
    if security.settings().authenticates() && !shows_certificate {
        client = client.token(security.own_token().clone());
        credentials = Credentials::Token(security.own_token().clone());
    }
    let client = client.connect_lazily().map_err(NodeError::new)?;
    Ok(Some((client, Peers::new(endpoint.name(), network, credentials))))
}
