//! Binds a node's ports, before anything else starts.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;

use geminga_protocol::rpc::{Listener, Network};
use geminga_runtime::server::Port;
use geminga_security::Audience;

use crate::ports::{OpenOn, Tls};
use crate::{Endpoint, NodeConfig, NodeError, Ports, Resources};

/// A bound port.
#[derive(Clone)]
pub struct Bound {
    pub listener: Arc<dyn Listener>,
    /// The `host:port` that others are told.
    pub advertised: String,
    /// The `host:port` that reaches it from this machine, as the advertised one may not.
    pub local: String,
}

/// The ports that the node's role needs and that are not turned off.
#[derive(Clone)]
pub struct Listeners(BTreeMap<Endpoint, Bound>);

impl Listeners {
    /// The ports that a node opens, if they are enough for it.
    pub fn wanted(config: &NodeConfig, has_global_store: bool) -> Result<Ports, NodeError> {
        let NodeConfig { role, security, .. } = config;
        let is_linked = role.has_broker() && has_global_store;
        let ports = config.ports.only(|endpoint| {
            let row = endpoint.row();
            let is_needed = match row.open_on {
                OpenOn::Brokers => role.has_broker(),
                OpenOn::LinkedBrokers => is_linked,
                OpenOn::StorageNodes => role.has_storage(),
                OpenOn::All => true,
            };
            is_needed && (row.tls != Tls::Always || security.has_tls(Audience::Clients))
        });
        let lacks = |endpoint| role.has_broker() && ports[endpoint].is_none();
        let calls_securely = security.settings().has_peers && security.settings().authenticates();
        let faults = [
            (
                lacks(Endpoint::Native) && lacks(Endpoint::NativeTls),
                "a broker is known by its native address: give it a --native-port",
            ),
            (
                lacks(Endpoint::NativeTls) && calls_securely,
                "brokers show each other their certificates: give this one a --native-tls-port",
            ),
            (
                lacks(Endpoint::Peer) && is_linked,
                "other regions must be able to reach a broker: give it a --peer-port",
            ),
        ];
        if let Some((_, why)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(NodeError::new(why));
        }
        let mut taken = BTreeMap::new();
        for endpoint in Endpoint::ALL {
            if let Some(port @ 1..) = ports[endpoint]
                && let Some(other) = taken.insert(port, endpoint.name())
            {
                let name = endpoint.name();
                return Err(NodeError::new(format!(
                    "--{name}-port and --{other}-port are both {port}: change one"
                )));
            }
        }
        Ok(ports)
    }

    pub async fn bind(config: &NodeConfig, resources: &Resources) -> Result<Self, NodeError> {
        let (ports, mut bound) = (Self::wanted(config, resources.global.is_some())?, BTreeMap::new());
        for endpoint in Endpoint::ALL {
            if let Some(port) = ports[endpoint] {
                bound.insert(endpoint, bind(config, &*resources.env.network, endpoint, port).await?);
            }
        }
        Ok(Self(bound))
    }

    pub fn get(&self, endpoint: Endpoint) -> Option<&Bound> {
        self.0.get(&endpoint)
    }

    /// Those of them that are open, for an acceptor.
    pub fn ports(&self, endpoints: &[Endpoint]) -> Vec<Port> {
        let port = |endpoint: &Endpoint| Some((endpoint.name(), self.get(*endpoint)?.listener.clone()));
        endpoints.iter().filter_map(port).collect()
    }

    /// What the other brokers know this one by, if the node is a broker.
    pub fn broker_name(&self) -> Option<&str> {
        self.get(Endpoint::Native).or(self.get(Endpoint::NativeTls)).map(|bound| &*bound.advertised)
    }

    /// The port at which the node reaches brokers.
    pub fn between_brokers(&self) -> Endpoint {
        if self.get(Endpoint::NativeTls).is_some() { Endpoint::NativeTls } else { Endpoint::Native }
    }

    /// Each open listener's name and advertised address.
    pub fn addresses(&self) -> Vec<(&'static str, String)> {
        self.0.iter().map(|(endpoint, bound)| (endpoint.name(), bound.advertised.clone())).collect()
    }
}

async fn bind(
    config: &NodeConfig,
    network: &dyn Network,
    endpoint: Endpoint,
    port: u16,
) -> Result<Bound, NodeError> {
    let (address, name) = (join(&config.bind, port), endpoint.name());
    let listener = network.listen(&address).await.map_err(|error| {
        NodeError::new(match error.kind() {
            ErrorKind::AddrInUse => {
                format!("{address} is in use: stop what has it, or pass --{name}-port or --port-offset")
            }
            _ => format!("cannot listen on {address}: {error}: check --bind and --{name}-port"),
        })
    })?;
    let listener = match endpoint.row().tls {
        Tls::Always if matches!(endpoint, Endpoint::PulsarTls | Endpoint::KafkaTls) => {
            config.security.secure(listener, Audience::OtherProtocols)
        }
        Tls::Always => config.security.secure(listener, Audience::Clients),
        Tls::IfAble(audience) if config.security.has_tls(audience) => {
            config.security.secure(listener, audience)
        }
        _ => listener,
    };
    // Nobody can connect to "every interface", and a client on this machine can to loopback.
    let is_wildcard = config.bind.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let local = if is_wildcard { "localhost" } else { &config.bind };
    let host = config.advertise.as_deref().unwrap_or(local);
    let advertised = config.advertised.get(&endpoint).cloned().unwrap_or_else(|| join(host, listener.port()));
    Ok(Bound { advertised, local: join(local, listener.port()), listener: listener.into() })
}

fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
