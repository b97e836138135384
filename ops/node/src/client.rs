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
    let client = match endpoint {
        Endpoint::NativeTls => client.network(security.between_nodes(env.network.clone())),
        // With no certificate to show it can be known only to its own process, which is then the whole region.
        _ if security.settings().authenticates() => {
            client.network(env.network.clone()).token(security.own_token().clone())
        }
        _ => client.network(env.network.clone()),
    };
    client.connect_lazily().map(Some).map_err(NodeError::new)
}
