//! A cluster's brokers and topics, and the topics' configs.

use std::collections::BTreeMap;

use geminga_gateway_kafka::Code;
use geminga_gateway_kafka::messages::cluster::{MetadataRequest, TopicMetadata, TopicToFind};
use geminga_gateway_kafka::messages::configs::{DescribeConfigsRequest, DescribedConfig, ResourceToDescribe};
use geminga_gateway_kafka::wire::Uuid;
use geminga_protocol::limits::PARTITIONS_MAX;
use geminga_protocol::{Error, Result};

use super::{BROKERS_MAX, Kafka, check, malformed};

const TOPIC_RESOURCE: i8 = 2;
const COMMITS_TOPIC: &str = "__consumer_offsets";
const HOST_BYTES_MAX: usize = 255;

pub(crate) struct Layout {
    pub cluster_id: String,
    /// Their addresses.
    pub brokers: Vec<String>,
    /// Whether some groups have no coordinator. No broker lists those, and none says so.
    pub lacks_a_coordinator: bool,
    /// All that the user may see, apart from Kafka's own.
    pub topics: BTreeMap<String, Result<SourceTopic>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SourceTopic {
    /// It is new when the topic is made again.
    pub id: String,
    /// Of each partition.
    pub leaders: Vec<Leader>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    /// `None` while there is none.
    pub address: Option<String>,
    pub epoch: i32,
}

pub(crate) async fn read(kafka: &Kafka) -> Result<Layout> {
    let reply = kafka.call_any(&request(None)).await?;
    if reply.brokers.len() > BROKERS_MAX || reply.brokers.iter().any(|it| it.host.len() > HOST_BYTES_MAX) {
        return Err(malformed("it names too many brokers, or too long a host"));
    }
    let address = |host: &str, port| {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    };
    let brokers =
        BTreeMap::from_iter(reply.brokers.iter().map(|it| (it.node_id, address(&it.host, it.port))));
    let commits = reply.topics.iter().filter(|topic| topic.name.as_deref() == Some(COMMITS_TOPIC));
    let lacks_a_coordinator = commits
        .flat_map(|topic| &topic.partitions)
        .any(|partition| !brokers.contains_key(&partition.leader_id));
    let topics = reply.topics.into_iter().filter(|topic| !topic.is_internal);
    let topics = topics.filter_map(|topic| Some((topic.name.clone()?, topic_of(topic, &brokers)))).collect();
    let brokers = Vec::from_iter(brokers.into_values());
    kafka.note_brokers(brokers.clone());
    Ok(Layout { cluster_id: reply.cluster_id.unwrap_or_default(), brokers, lacks_a_coordinator, topics })
}

/// The ids of those of some topics that exist, as one broker or else any has them.
pub(crate) async fn ids(
    kafka: &Kafka,
    broker: Option<&str>,
    topics: Vec<String>,
) -> Result<BTreeMap<String, String>> {
    let wanted = topics.into_iter().map(|name| TopicToFind { name: Some(name), ..Default::default() });
    let request = request(Some(wanted.collect()));
    let reply = match broker {
        Some(broker) => kafka.call(broker, &request).await?,
        None => kafka.call_any(&request).await?,
    };
    let found = reply.topics.into_iter().filter(|topic| topic.error_code == Code::None);
    Ok(found.filter_map(|topic| Some((topic.name?, format!("{:?}", topic.topic_id)))).collect())
}

pub(crate) async fn configs(
    kafka: &Kafka,
    topics: Vec<String>,
) -> Result<BTreeMap<String, Result<Vec<DescribedConfig>>>> {
    let resource = |resource_name| ResourceToDescribe {
        resource_type: TOPIC_RESOURCE,
        resource_name,
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest {
        resources: topics.into_iter().map(resource).collect(),
        ..Default::default()
    };
    let described = kafka.call_any(&request).await?.results.into_iter().map(|topic| {
        let checked = check(topic.error_code, format_args!("the configs of topic {}", topic.resource_name));
        (topic.resource_name, checked.map(|()| topic.configs))
    });
    Ok(described.collect())
}

fn request(topics: Option<Vec<TopicToFind>>) -> MetadataRequest {
    MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() }
}

fn topic_of(mut topic: TopicMetadata, brokers: &BTreeMap<i32, String>) -> Result<SourceTopic> {
    check(topic.error_code, "its description")?;
    if topic.topic_id == Uuid::default() {
        return Err(Error::invalid(
            "it has no id: raise Kafka's inter.broker.protocol.version to 2.8 or later",
        ));
    }
    if topic.partitions.len() > PARTITIONS_MAX as usize {
        return Err(Error::invalid(format!(
            "it has over {PARTITIONS_MAX} partitions: leave it out with --topics"
        )));
    }
    topic.partitions.sort_by_key(|partition| partition.partition_index);
    if topic.partitions.is_empty()
        || (0..).zip(&topic.partitions).any(|(index, it)| it.partition_index != index)
    {
        return Err(Error::unavailable("Kafka does not list all its partitions"));
    }
    let leaders = topic.partitions.iter().map(|partition| Leader {
        address: brokers.get(&partition.leader_id).cloned(),
        epoch: partition.leader_epoch,
    });
    Ok(SourceTopic { id: format!("{:?}", topic.topic_id), leaders: leaders.collect() })
}
