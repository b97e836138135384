//! Metadata and DescribeCluster: the brokers, and which of them owns each partition.
//!
//! Tools count a partition's replicas, and those in sync, so the counts are the storage nodes' own. The ids have
//! to be brokers', which keep no copies: the owner's, and then those of the brokers after it.

use std::collections::BTreeSet;
use std::io;

use futures::{StreamExt, stream};
use geminga_security::Action;

use crate::api::Request;
use crate::epochs::{self, NO_EPOCH};
use crate::errors::{Code, Refusal};
use crate::messages::cluster::{
    BrokerMetadata, DescribeClusterRequest, DescribeClusterResponse, DescribedBroker, MetadataRequest,
    MetadataResponse, PartitionMetadata, TopicMetadata,
};
use crate::session::{NODE_IDS, Node, Session, is_reserved, node_id};
use crate::topic_ids::{topic_id, topics_with_ids};
use crate::wire::Uuid;

const LOOKUPS_AT_ONCE: usize = 16;
/// The kinds of endpoint.
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(crate) async fn handle(
    session: &Session,
    request: Request<MetadataRequest>,
) -> io::Result<MetadataResponse> {
    let MetadataRequest { topics, allow_auto_topic_creation, .. } = request.body;
    let wanted = topics.filter(|topics| request.version > 0 || !topics.is_empty());
    let is_listing = wanted.is_none();
    let allowed = session.may(Action::Describe).await;
    let mut names = BTreeSet::new();
    let mut ids = BTreeSet::new();
    for topic in wanted.into_iter().flatten() {
        // Java leaves the name empty where it gives an id.
        match topic.topic_id == Uuid::default() {
            true => names.insert(topic.name.unwrap_or_default()),
            false => ids.insert(topic.topic_id),
        };
    }
    let create = allow_auto_topic_creation && !is_listing && ids.is_empty();
    let create = create && allowed.is_ok() && session.may(Action::AutoCreate).await.is_ok();
    match &allowed {
        Ok(()) if is_listing => {
            let all = session.topic_names().await.map_err(io::Error::other)?;
            names.extend(all.iter().map(|name| name.local_name().into()));
        }
        Ok(()) => {
            for (id, topic) in topics_with_ids(session, ids.clone()).await.map_err(io::Error::other)? {
                ids.remove(&id);
                names.insert(topic.name.local_name().into());
            }
        }
        // The reply has no room for these errors, and an empty list would be believed.
        Err(refusal) if is_listing && refusal.code != Code::TopicAuthorizationFailed => {
            return Err(io::Error::other(refusal.message.clone()));
        }
        Err(_) => {}
    }

    let nodes = session.nodes();
    let lookups = stream::iter(names).map(|name| describe(session, &nodes, name, &allowed, create));
    let mut topics: Vec<_> = lookups.buffered(LOOKUPS_AT_ONCE).collect().await;
    topics.retain(|topic| !is_listing || topic.error_code != Code::UnknownTopicOrPartition);
    let error_code = allowed.map_or_else(for_metadata, |()| Code::UnknownTopicId);
    topics.extend(ids.into_iter().map(|topic_id| TopicMetadata {
        error_code,
        topic_id,
        ..Default::default()
    }));

    let broker =
        |node: Node| BrokerMetadata { node_id: node.id, host: node.host, port: node.port, rack: node.rack };
    Ok(MetadataResponse {
        cluster_id: Some(cluster_id(session)),
        controller_id: controller(session, &nodes),
        brokers: nodes.into_iter().map(broker).collect(),
        topics,
        ..Default::default()
    })
}

pub(crate) async fn describe_cluster(
    session: &Session,
    request: Request<DescribeClusterRequest>,
) -> DescribeClusterResponse {
    let refused = |error_code| DescribeClusterResponse {
        error_code,
        error_message: Some("Geminga has only brokers: use bootstrap.servers".into()),
        ..Default::default()
    };
    match request.body.endpoint_type {
        BROKERS => {}
        CONTROLLERS => return refused(Code::MismatchedEndpointType),
        _ => return refused(Code::UnsupportedEndpointType),
    }
    let nodes = session.nodes();
    let broker =
        |Node { id, host, port, rack }| DescribedBroker { broker_id: id, host, port, rack, is_fenced: false };
    DescribeClusterResponse {
        cluster_id: cluster_id(session),
        controller_id: controller(session, &nodes),
        brokers: nodes.into_iter().map(broker).collect(),
        ..Default::default()
    }
}

fn cluster_id(session: &Session) -> String {
    format!("geminga-{}", session.cluster())
}

/// Every broker serves the admin calls, and this one is known to be alive.
fn controller(session: &Session, nodes: &[Node]) -> i32 {
    let own = node_id(session.broker.address());
    nodes.iter().find(|node| node.id == own).or(nodes.first()).map_or(-1, |node| node.id)
}

async fn describe(
    session: &Session,
    nodes: &[Node],
    name: String,
    allowed: &Result<(), Refusal>,
    create: bool,
) -> TopicMetadata {
    let found = async {
        allowed.clone()?;
        find(session, nodes, &name, create).await
    };
    let found = found
        .await
        .unwrap_or_else(|refusal| TopicMetadata { error_code: for_metadata(refusal), ..Default::default() });
    TopicMetadata { name: Some(name), ..found }
}

fn for_metadata(refusal: Refusal) -> Code {
    match refusal.code {
        Code::NotLeaderOrFollower | Code::RequestTimedOut => Code::LeaderNotAvailable,
        code => code,
    }
}

async fn find(session: &Session, nodes: &[Node], name: &str, create: bool) -> Result<TopicMetadata, Refusal> {
    let name = session.topic_name(name)?;
    let route = session.broker.lookup(&name, create && !is_reserved(name.local_name())).await?;
    let topic = session.broker.catalog().topic(&name).await?;
    let must_forget = session.strays.must_forget(topic.id);
    let leader_epoch = if must_forget { NO_EPOCH } else { epochs::of_leader(session, &topic).await };
    let place_of = |broker: &String| {
        let id = node_id(broker);
        nodes.iter().position(|node| node.id == id).filter(|_| !must_forget)
    };
    let places: Vec<_> = route.brokers.iter().map(place_of).collect();
    let in_sync_max = session.broker.writable_storage_nodes();
    let partition = |(partition_index, owner)| {
        let place: Option<usize> = places[owner];
        let (before, after) = nodes.split_at(place.unwrap_or(0));
        let ids = after.iter().chain(before).map(|node| node.id).chain(NODE_IDS..);
        let replica_nodes: Vec<_> = ids.take(topic.policies.replicas.into()).collect();
        PartitionMetadata {
            error_code: if place.is_some() { Code::None } else { Code::LeaderNotAvailable },
            partition_index,
            leader_id: place.map_or(-1, |place| nodes[place].id),
            leader_epoch,
            isr_nodes: replica_nodes.iter().copied().take(in_sync_max).collect(),
            replica_nodes,
            ..Default::default()
        }
    };
    let partitions = (0..).zip(route.owners.iter().map(|owner| *owner as usize)).map(partition).collect();
    Ok(TopicMetadata { topic_id: topic_id(&topic), partitions, ..Default::default() })
}
