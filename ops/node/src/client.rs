//! A node's own client of its region. Brokers know it for a node, so it may do everything.

use geminga_client::Client;
use geminga_runtime::Env;
use geminga_security::Security;

use crate::listen::Listeners;
use crate::{Endpoint, NodeError};

/// `None` if the node is no broker. Nothing connects until it is used.
pub fn own_client(
    listeners: &Listeners,
    security: &Security,
    env: &Env,
) -> Result<Option<Client>, NodeError> {
    let (endpoint, clock) = (listeners.between_brokers(), env.clock.clone());
    let Some(own) = listeners.get(endpoint) else { return Ok(None) };
    let client = Client::builder(&own.local).seed(env.rng.u64()).clock(move || clock.now());
    let mut client = client.network(match endpoint {
        Endpoint::NativeTls => security.between_nodes(env.network.clone()),
        _ => env.network.clone(),
    });
    // With no node's certificate to show it can be known only to its own process, which is then the whole region.
    let shows_certificate = endpoint == Endpoint::NativeTls && security.settings().node_ca.is_some();
    if security.settings().authenticates() && !shows_certificate {
        client = client.token(security.own_token().clone());
    }
    client.connect_lazily().map(Some).map_err(NodeError::new)
}
