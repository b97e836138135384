//! Binds a node's ports, before anything else starts.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;

use geminga_protocol::rpc::{Listener, Network};

use crate::{NodeConfig, NodeError, Resources};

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
pub struct Listeners {
    pub native: Option<Bound>,
    pub pulsar: Option<Bound>,
    pub kafka: Option<Bound>,
    pub flight: Option<Bound>,
    pub storage: Option<Bound>,
    pub peer: Option<Bound>,
    pub http: Option<Bound>,
}

impl Listeners {
    pub async fn bind(config: &NodeConfig, resources: &Resources) -> Result<Self, NodeError> {
        let NodeConfig { ports, role, .. } = config;
        if role.has_broker() && ports.native.is_none() {
            return Err(NodeError::new("a broker is known by its native address: give it a --native-port"));
        }
        let (network, is_linked) = (&*resources.env.network, role.has_broker() && resources.global.is_some());
        if is_linked && ports.peer.is_none() {
            return Err(NodeError::new(
                "other regions must be able to reach a broker: give it a --peer-port",
            ));
        }
        Ok(Self {
            native: bind(config, network, "native", ports.native.filter(|_| role.has_broker())).await?,
            pulsar: bind(config, network, "pulsar", ports.pulsar.filter(|_| role.has_broker())).await?,
            kafka: bind(config, network, "kafka", ports.kafka.filter(|_| role.has_broker())).await?,
            flight: bind(config, network, "flight", ports.flight.filter(|_| role.has_broker())).await?,
            storage: bind(config, network, "storage", ports.storage.filter(|_| role.has_storage())).await?,
            peer: bind(config, network, "peer", ports.peer.filter(|_| is_linked)).await?,
            http: bind(config, network, "http", ports.http).await?,
        })
    }

    /// Each open listener's name and advertised address.
    pub fn addresses(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("native", &self.native),
            ("pulsar", &self.pulsar),
            ("kafka", &self.kafka),
            ("flight", &self.flight),
            ("storage", &self.storage),
            ("peer", &self.peer),
            ("http", &self.http),
        ];
        all.into_iter().filter_map(|(name, bound)| Some((name, bound.as_ref()?.advertised.clone()))).collect()
    }
}

async fn bind(
    config: &NodeConfig,
    network: &dyn Network,
    name: &str,
    port: Option<u16>,
) -> Result<Option<Bound>, NodeError> {
    let Some(port) = port else { return Ok(None) };
    let address = join(&config.bind, port);
    let listener = network.listen(&address).await.map_err(|error| {
        NodeError::new(match error.kind() {
            ErrorKind::AddrInUse => {
                format!("{address} is in use: stop what has it, or pass --{name}-port or --port-offset")
            }
            _ => format!("cannot listen on {address}: {error}: check --bind and --{name}-port"),
        })
    })?;
    // Nobody can connect to "every interface", and a client on this machine can to loopback.
    let is_wildcard = config.bind.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let local = if is_wildcard { "localhost" } else { &config.bind };
    let host = config.advertise.as_deref().unwrap_or(local);
    let advertised = config.advertised.get(name).cloned().unwrap_or_else(|| join(host, listener.port()));
    Ok(Some(Bound { advertised, local: join(local, listener.port()), listener: listener.into() }))
}

fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
