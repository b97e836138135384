//! A topic's `/stats` and `/partitioned-stats`. A figure that brokers do not keep is left out, not given as 0.

use std::collections::BTreeMap;

use geminga_catalog::pulsar::partition_name;
use geminga_catalog::{Registration, Topic};
use geminga_client::admin::{ConsumerInfo, PartitionInfo, ProducerInfo, SubscriptionInfo};
use geminga_protocol::SubscriptionName;
use geminga_protocol::admin::{LinkState, LinkStatus};
use geminga_protocol::messaging::{AccessMode, SubscriptionType};
use serde_json::{Value, json};

use crate::Api;
use crate::reply::{Answer, ok};
use crate::request::Request;
use crate::target::Target;

type Registrations = BTreeMap<SubscriptionName, Registration>;

impl Api {
    pub(crate) async fn stats(&self, target: &Target) -> Answer {
        target.expect_partitioned(false, "/partitioned-stats, or name a partition")?;
        let registered = self.catalog.registrations(target.topic.id).await?;
        let stats = topic_stats(&target.topic, &registered, &self.describe(target).await?);
        ok(self.with_replication(target, stats).await?)
    }

    pub(crate) async fn partitioned_stats(&self, request: &Request, target: &Target) -> Answer {
        target.expect_partitioned(true, "/stats")?;
        let (topic, each) = (&target.topic, request.parameter("perPartition")?.unwrap_or(true));
        let (registered, partitions) =
            (self.catalog.registrations(topic.id).await?, self.describe(target).await?);
        let mut stats = topic_stats(topic, &registered, &partitions);
        stats["metadata"] = json!({"partitions": partitions.len()});
        let alone = |one: &PartitionInfo| {
            (partition_name(topic, one.index), topic_stats(topic, &registered, std::slice::from_ref(one)))
        };
        stats["partitions"] = Value::Object(partitions.iter().filter(|_| each).map(alone).collect());
        ok(self.with_replication(target, stats).await?)
    }

    /// Lag is kept by topic, not by partition. It is left out while a broker's part of it is unknown.
    async fn with_replication(&self, target: &Target, mut stats: Value) -> Answer<Value> {
        if target.partition.is_some() {
            return Ok(stats);
        }
        let status = self.admin.geo_status(Some(target.name())).await?;
        let links = status.links.iter().filter(|link| target.topic.policies.regions.contains(&link.region));
        let describe = |link: &LinkStatus| {
            let figures = json!({
                "connected": link.state == LinkState::Up,
                "replicationBacklog": link.lag.messages,
                "replicationDelayInSeconds": link.lag.oldest_ms / 1000,
            });
            (link.region.to_string(), figures)
        };
        if status.unknown.is_empty() {
            stats["replication"] = Value::Object(links.map(describe).collect());
        }
        Ok(stats)
    }
}

/// The sum of some partitions.
fn topic_stats(topic: &Topic, registered: &Registrations, partitions: &[PartitionInfo]) -> Value {
    let mut subscriptions = BTreeMap::<_, Vec<_>>::new();
    for subscription in partitions.iter().flat_map(|partition| &partition.subscriptions) {
        subscriptions.entry(&subscription.name).or_default().push(subscription);
    }
    let subscriptions: BTreeMap<_, _> = subscriptions
        .into_iter()
        .map(|(name, parts)| (name, subscription_stats(registered.get(name), &parts)))
        .collect();
    let mut producers = BTreeMap::new();
    for producer in partitions.iter().flat_map(|partition| &partition.producers) {
        producers.insert(&producer.name, producer);
    }
    let (waiting, publishing): (Vec<&ProducerInfo>, Vec<_>) =
        producers.values().partition(|producer| producer.waiting);
    let mut stats = json!({
        "msgInCounter": partitions.iter().map(|partition| partition.end_offset).sum::<u64>(),
        "storageSize": partitions.iter().map(|partition| partition.bytes).sum::<u64>(),
        "publishers": publishing.into_iter().map(publisher_stats).collect::<Value>(),
        "waitingPublishers": waiting.len(),
        "subscriptions": subscriptions,
        "deduplicationStatus": if topic.policies.deduplication { "Enabled" } else { "Disabled" },
    });
    if let [only] = partitions {
        stats["ownerBroker"] = json!(only.owner);
    }
    stats
}

fn publisher_stats(producer: &ProducerInfo) -> Value {
    let access = match producer.access {
        AccessMode::Exclusive => "Exclusive",
        AccessMode::WaitForExclusive => "WaitForExclusive",
        AccessMode::ExclusiveWithFencing => "ExclusiveWithFencing",
        _ => "Shared",
    };
    json!({"producerName": producer.name, "accessMode": access})
}

fn subscription_stats(registered: Option<&Registration>, parts: &[&SubscriptionInfo]) -> Value {
    let sum = |figure: fn(&SubscriptionInfo) -> u64| parts.iter().map(|part| figure(part)).sum::<u64>();
    let mut consumers = BTreeMap::<_, Vec<&ConsumerInfo>>::new();
    for consumer in parts.iter().flat_map(|part| &part.consumers) {
        consumers.entry(&consumer.name).or_default().push(consumer);
    }
    let consumers = consumers.into_iter().map(|(name, parts)| {
        json!({
            "consumerName": name,
            "availablePermits": parts.iter().map(|part| part.credit).sum::<i64>().min(i32::MAX.into()),
            "unackedMessages": parts.iter().map(|part| part.unacked).sum::<u64>(),
        })
    });
    let kind = match parts.iter().find_map(|part| part.kind) {
        Some(SubscriptionType::Exclusive) => "Exclusive",
        Some(SubscriptionType::Failover) => "Failover",
        Some(SubscriptionType::Shared) => "Shared",
        Some(SubscriptionType::KeyShared) => "Key_Shared",
        Some(SubscriptionType::Group) => "Group",
        _ => "None",
    };
    let mut stats = json!({
        "type": kind,
        "msgBacklog": sum(|part| part.backlog),
        "msgBacklogNoDelayed": sum(|part| part.backlog.saturating_sub(part.delayed)),
        "msgDelayed": sum(|part| part.delayed),
        "unackedMessages": sum(|part| part.consumers.iter().map(|consumer| consumer.unacked).sum()),
        "earliestMsgPublishTimeInBacklog": parts.iter().filter_map(|part| part.oldest_unacked).min().unwrap_or_default(),
        "isDurable": registered.is_some(),
        "isReplicated": registered.is_some_and(|registered| registered.replicated),
        "consumers": consumers.collect::<Value>(),
    });
    if let ([only], "Exclusive" | "Failover") = (parts, kind)
        && let Some(active) = only.consumers.iter().find(|consumer| consumer.active)
    {
        stats["activeConsumerName"] = json!(active.name);
    }
    stats
}
