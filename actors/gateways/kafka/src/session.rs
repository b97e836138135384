//! What one connection sees: one namespace's topics under their bare names, and brokers under numbers.

use geminga_broker::Broker;
use geminga_catalog::Topic;
use geminga_protocol::{Error, NamespaceName, TopicName, keys};
use geminga_runtime::{Env, Share};

use crate::errors::{Code, Refusal};

#[derive(Clone)]
pub(crate) struct Session {
    pub broker: Broker,
    pub env: Env,
    pub namespace: NamespaceName,
    pub peer_host: String,
    /// The connection's part of the node's share for reads.
    pub reads: Share,
    /// The name of the listener that the client came in on.
    listener: &'static str,
}

/// A broker as Kafka's clients know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node {
    pub id: i32,
    pub host: String,
    pub port: i32,
}

impl Session {
    pub fn new(broker: Broker, env: Env, listener: &'static str, peer: &str) -> Self {
        let peer_host = split_address(peer).map_or(peer, |(host, _)| host).into();
        let reads = broker.budget().reads.part(2);
        Self { broker, env, namespace: NamespaceName::public_default(), peer_host, reads, listener }
    }

    /// The topic that a Kafka name means here.
    pub fn topic_name(&self, name: &str) -> Result<TopicName, Refusal> {
        let invalid = |message| Refusal::new(Code::InvalidTopic, message);
        if name.contains('/') {
            return Err(invalid(format!(
                "a topic's name has no slash: names here are in {}",
                self.namespace
            )));
        }
        format!("{}/{name}", self.namespace).parse().map_err(|error: Error| invalid(error.to_string()))
    }

    /// Likewise, if it exists.
    pub async fn topic(&self, name: &str) -> Result<Topic, Refusal> {
        Ok(self.broker.catalog().topic(&self.topic_name(name)?).await?)
    }

    /// The broker that has this native address, if it has the listener that the client came in on.
    pub fn node(&self, broker: &str) -> Option<Node> {
        let address = self.broker.listener_of(broker, self.listener)?;
        let (host, port) = split_address(&address)?;
        Some(Node { id: node_id(broker), host: host.into(), port: port.into() })
    }
}

/// A broker's number is a hash of its native address, so every broker knows it and it outlasts a restart.
pub(crate) fn node_id(broker: &str) -> i32 {
    // Java's consumer calls its coordinator `i32::MAX - id`, which must be no broker's id.
    keys::partition_for(broker.as_bytes(), 1 << 30) as i32
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_start_matches('[').trim_end_matches(']'), port.parse().ok()?))
}
