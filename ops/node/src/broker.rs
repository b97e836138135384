//! Puts the broker role together: catalog, ledgers, broker, replication and gateways.

use std::sync::Arc;

use geminga_broker::{Broker, BrokerParts, Homes, Lineage, Peers};
use geminga_catalog::Catalog;
use geminga_client::Client;
use geminga_geo::{Alone, Geo, GeoParts, Global};
use geminga_ledger::{LedgerConfig, Ledgers, Repairer};
use geminga_mirror::Mirrors;
use geminga_runtime::{Budget, Cx};
use geminga_security::Guard;
use geminga_storage::LocalNode;

use crate::listen::Listeners;
use crate::root::Top;
use crate::{Endpoint, NodeConfig, Resources};

/// What the role is made from.
pub struct BrokerRole {
    pub config: NodeConfig,
    pub resources: Resources,
    pub budget: Budget,
    pub storage: Option<LocalNode>,
    pub guard: Guard,
    pub listeners: Listeners,
    /// The node's own client of the region, which may do everything.
    pub client: Client,
    pub peers: Peers,
    /// Replication, in a region that is part of an instance.
    pub geo: Option<Geo>,
}

/// Prepares replication, if there is a global store.
pub fn geo(config: &NodeConfig, resources: &Resources, budget: &Budget) -> Option<Geo> {
    let (Resources { env, metadata, global, .. }, region) = (resources.clone(), config.region.clone());
    let global = Global::new(metadata.clone(), global?, env.clone(), region.clone());
    let lineage = Arc::new(Lineage::new(metadata.clone(), env.rng.clone(), env.clock.clone()));
    Some(Geo::new(GeoParts { region, env, metadata, global, lineage, budget: budget.clone() }))
}

impl BrokerRole {
    pub fn start(self, cx: &mut Cx<Top>) -> Broker {
        let Self {
            config,
            resources: Resources { env, metadata, global, .. },
            budget,
            storage,
            guard,
            listeners,
            client,
            peers,
            geo,
        } = self;
        let local = storage.map(|storage| Arc::new(storage) as _);
        let ledger_config = LedgerConfig { local, nodes_min: config.defaults.replicas, ..config.ledgers };
        let ledgers = Ledgers::new(metadata.clone(), env.clone(), ledger_config);
        let repaired = ledgers.clone();
        cx.supervise("ledgers", move |cx| Repairer::start(repaired.clone(), cx));
        let lineage = match &geo {
            Some(geo) => geo.lineage().clone(),
            None => Arc::new(Lineage::new(metadata.clone(), env.rng.clone(), env.clock.clone())),
        };
        let parts = BrokerParts {
            address: listeners.broker_name().unwrap_or_default().into(),
            listeners: listeners
                .addresses()
                .into_iter()
                .map(|(name, address)| (name.into(), address))
                .collect(),
            zone: Some(config.zone.clone()).filter(|zone| !zone.is_empty()),
            catalog: match &geo {
                Some(geo) => geo.global().catalog(config.defaults),
                None => Catalog::new(metadata.clone(), env.clone(), config.region.clone(), config.defaults),
            },
            homes: match &geo {
                Some(geo) => geo.homes().clone(),
                None => Arc::new(Homes::new(&metadata, config.region.clone(), lineage.clone())),
            },
            lineage,
            remotes: match &geo {
                Some(geo) => Arc::new(geo.clone()),
                None => Arc::new(Alone::new(metadata.clone(), config.region.clone())),
            },
            peers,
            idle_timeout: config.idle_timeout,
            env: env.clone(),
            metadata: metadata.clone(),
            global: global.clone(),
            guard,
            ledgers,
            budget,
        };
        let broker = Broker::start(parts, cx);
        if let Some((geo, port)) = geo.zip(listeners.get(Endpoint::Peer)) {
            geo.start(broker.clone(), port.listener.clone(), &port.advertised, cx);
        }
        let ports = listeners.ports(&[Endpoint::Flight]);
        geminga_export::flight::start(broker.clone(), client, ports, cx);
        let mirrors = Mirrors::supervise(broker.clone(), env.clone(), &metadata, global.as_ref(), cx);
        let ports = listeners.ports(&[Endpoint::Native, Endpoint::NativeTls]);
        geminga_gateway_native::start(broker.clone(), Arc::new(mirrors), ports, cx);
        let ports = listeners.ports(&[Endpoint::Pulsar, Endpoint::PulsarTls]);
        geminga_gateway_pulsar::start(broker.clone(), env.clone(), ports, cx);
        let ports = listeners.ports(&[Endpoint::Kafka, Endpoint::KafkaTls]);
        geminga_gateway_kafka::start(broker.clone(), env.clone(), ports, cx);
        broker
    }
}
