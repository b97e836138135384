//! Reports that the client puts together from a topic's partitions.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{PartitionInfo, SubscriptionInfo, TopicInfo};
use crate::{SubscriptionName, SubscriptionType, Timestamp};

/// A topic in one region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TopicReport {
    /// Its name, partition count and policies.
    pub config: TopicInfo,
    /// Each partition, in order.
    pub partitions: Vec<PartitionInfo>,
    /// Each subscription, in order of name.
    pub subscriptions: Vec<SubscriptionReport>,
    /// The partitions that [`Admin::describe_topic_partly`](super::Admin::describe_topic_partly) left out of those two.
    pub unavailable: Vec<UnavailablePartition>,
}

/// A partition that could not be described.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnavailablePartition {
    /// Its number.
    pub index: u32,
    /// Why not.
    pub reason: String,
}

/// A subscription over all partitions of its topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SubscriptionReport {
    /// Its name.
    pub name: SubscriptionName,
    /// The type of its consumers, if any is attached.
    pub kind: Option<SubscriptionType>,
    /// How many messages and chunks are unacked.
    pub backlog: u64,
    /// How long ago the oldest of them was stored.
    pub backlog_age_ms: Option<u64>,
    /// How many of them are not due yet.
    pub delayed: u64,
    /// The most consumers on any one partition.
    pub consumers: u64,
    /// Each partition, in order.
    pub partitions: Vec<PartitionBacklog>,
}

/// A subscription in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionBacklog {
    /// The partition's number.
    pub partition: u32,
    /// The subscription's cursor and consumers there.
    #[serde(flatten)]
    pub info: SubscriptionInfo,
}

pub(super) fn summarize(partitions: &[PartitionInfo], now: Timestamp) -> Vec<SubscriptionReport> {
    let mut reports = BTreeMap::new();
    for partition in partitions {
        for info in &partition.subscriptions {
            let report = reports.entry(&info.name).or_insert_with(|| SubscriptionReport {
                name: info.name.clone(),
                kind: None,
                backlog: 0,
                backlog_age_ms: None,
                delayed: 0,
                consumers: 0,
                partitions: Vec::new(),
            });
            report.kind = report.kind.or(info.kind);
            report.backlog += info.backlog;
            report.backlog_age_ms =
                report.backlog_age_ms.max(info.oldest_unacked.map(|time| now.0.saturating_sub(time.0)));
            report.delayed += info.delayed;
            report.consumers = report.consumers.max(info.consumers.len() as u64);
            report.partitions.push(PartitionBacklog { partition: partition.index, info: info.clone() });
        }
    }
    reports.into_values().collect()
}
