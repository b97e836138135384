//! What one connection sees: one namespace's topics under their bare names, and brokers under numbers.

use std::sync::Arc;

use futures::{StreamExt, stream};
use geminga_broker::{Broker, PartitionHandle};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, TopicName, keys};
use geminga_runtime::server::Arrival;
use geminga_runtime::{Env, MemoryPool};
use geminga_security::{Action, Principal};

use crate::Gateway;
use crate::epochs::{Namesakes, Strays};
use crate::errors::{Code, Refusal};
use crate::fetch::Views;
use crate::groups::Searches;
use crate::shares::OpenedSessions;
use crate::transactions::Seniority;
use crate::wire::Topics;

/// Every broker's id is below this. Java's consumer calls its coordinator `i32::MAX - id`, which must be none.
pub(crate) const NODE_IDS: i32 = 1 << 30;
const TOPICS_AT_ONCE: usize = 8;
const PARTITIONS_AT_ONCE: usize = 16;

pub(crate) struct Session {
    pub broker: Broker,
    pub env: Env,
    pub namespace: NamespaceName,
    pub peer_host: String,
    /// The connection's part of the node's share for reads.
    pub reads: MemoryPool,
    /// For the fetches that wait, on all connections.
    pub waits: MemoryPool,
    /// For the batches that have been compressed anew, on all connections.
    pub repacked: MemoryPool,
    pub views: Views,
    pub namesakes: Arc<Namesakes>,
    pub strays: Strays,
    pub searches: Searches,
    pub shares: OpenedSessions,
    pub seniority: Seniority,
    pub arrival: Arrival,
    principal: Principal,
}

/// A broker as Kafka's clients know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node {
    pub id: i32,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

impl Session {
    pub fn new(gateway: Gateway, arrival: &Arrival, principal: Principal, namespace: NamespaceName) -> Self {
        let Gateway { broker, env, waits, repacked, namesakes, shares, connections, .. } = gateway;
        let peer_host = split_address(arrival.peer()).map_or(arrival.peer(), |(host, _)| host).into();
        let (reads, views) = (broker.budget().reads.part(2), Views::default());
        Self {
            broker,
            env,
            namespace,
            peer_host,
            reads,
            waits,
            repacked,
            views,
            namesakes,
            strays: Strays::default(),
            searches: Searches::default(),
            shares: OpenedSessions::new(shares),
            seniority: Seniority::new(connections),
            arrival: arrival.clone(),
            principal,
        }
    }

    /// Checks a right. Rights are given on namespaces, so one answer holds for all topics of a request.
    pub async fn may(&self, action: Action) -> Result<(), Refusal> {
        let guard = self.broker.guard();
        if guard.is_on() {
            Ok(Box::pin(guard.check(&self.principal, action, &self.namespace)).await?)
        } else {
            Ok(())
        }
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

    /// The names of all the topics that can be seen here.
    pub async fn topic_names(&self) -> Result<Vec<TopicName>, Error> {
        let mut names = Vec::new();
        loop {
            let page = match self.broker.catalog().list_topics(&self.namespace, names.last()).await {
                Err(error) if error.code() == ErrorCode::NOT_FOUND => Vec::new(),
                page => page?,
            };
            if page.is_empty() {
                names.retain(TopicName::is_persistent);
                return Ok(names);
            }
            names.extend(page);
        }
    }

    /// Loads the partitions that a request names by number, and does something with each.
    pub async fn each_partition<T, U, Work>(
        &self,
        action: Action,
        topics: Topics<(i32, T)>,
        work: impl Fn(PartitionHandle, T) -> Work,
    ) -> Topics<(i32, Result<U, Refusal>)>
    where
        Work: Future<Output = Result<U, Refusal>>,
    {
        let (work, allowed) = (&work, &self.may(action).await);
        let topics = stream::iter(topics).map(|(name, partitions)| async move {
            let topic = async {
                let name =
                    allowed.clone().and_then(|()| self.topic_name(&name)).map_err(Refusal::for_partition)?;
                Ok(self.broker.catalog().topic(&name).await?)
            };
            let topic: &Result<_, Refusal> = &topic.await;
            let partitions = stream::iter(partitions).map(|(index, asked)| async move {
                let done = async {
                    let topic = topic.as_ref().map_err(Refusal::clone)?;
                    work(self.broker.partition_of(topic, index as u32).await?, asked).await
                };
                (index, done.await)
            });
            let partitions = partitions.buffered(PARTITIONS_AT_ONCE).collect().await;
            (name, partitions)
        });
        topics.buffered(TOPICS_AT_ONCE).collect().await
    }

    /// The region that the client's cluster id and epochs are of. With a home, that stays the same wherever the home goes.
    pub fn cluster(&self) -> Region {
        let first_home = self.broker.homes().look_at(&self.namespace, |home| home.first_region.clone());
        first_home.unwrap_or_else(|| self.broker.catalog().region().clone())
    }

    /// Ends when the connection has to close for its client to follow the namespace's home, and says why.
    ///
    /// - This region may have been deposed. Clients go on asking a broker that answers, whatever it says: Java's transactional
    ///   producer would ask it for a coordinator for good.
    /// - The namespace has gained a standby, as when it is first given a home or the old one returns. A client that loses a connection asks for
    ///   Metadata. An idle one would otherwise know only the home's brokers for minutes, and could not follow if it lost those.
    pub async fn dismissal(&self) -> &'static str {
        let homes = self.broker.homes();
        let mut changes = homes.watch();
        let listed = || {
            let mut regions = homes.look_at(&self.namespace, |home| home.regions.clone()).unwrap_or_default();
            regions.retain(|region| !homes.brokers_of(region).is_empty());
            regions
        };
        let mut known = listed();
        loop {
            if homes.is_doubted(&self.namespace) {
                return "this region is cut off, and may no longer be the namespace's home";
            }
            let before = std::mem::replace(&mut known, listed());
            if known.iter().any(|region| !before.contains(region)) {
                return "the client has yet to learn of a standby";
            }
            changes.changed().await;
        }
    }

    /// The brokers that the client can reach.
    pub fn nodes(&self) -> Vec<Node> {
        self.broker.brokers_for(&self.namespace).iter().filter_map(|broker| self.node(broker)).collect()
    }

    /// The broker that has this native address, if it has the listener that the client came in on.
    pub fn node(&self, broker: &str) -> Option<Node> {
        let address = self.broker.listener_of(broker, self.arrival.listener())?;
        let (host, port) = split_address(&address)?;
        Some(Node {
            id: node_id(broker),
            host: host.into(),
            port: port.into(),
            rack: self.broker.zone_of(broker),
        })
    }
}

/// Whether Kafka keeps its own state under this name. Tools that look for such a topic must not make one.
pub(crate) fn is_reserved(topic: &str) -> bool {
    ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&topic)
}

/// A broker's number is a hash of its native address, so every broker knows it and it outlasts a restart.
pub(crate) fn node_id(broker: &str) -> i32 {
    keys::partition_for(broker.as_bytes(), NODE_IDS as u32) as i32
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_start_matches('[').trim_end_matches(']'), port.parse().ok()?))
}
