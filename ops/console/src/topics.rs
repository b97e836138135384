//! Topics: a page of them with their totals, and one in full. The pages work out rates from the totals.

use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_client::admin::TopicReport;
use geminga_protocol::{Error, NamespaceName, Region, Result, TopicName};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Backend;

/// Describing a topic loads its partitions, so a page is short.
const PAGE_TOPICS: usize = 20;
/// How long one topic may hold up the others of its page.
const ROW_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Totals<'a> {
    partitions: usize,
    /// The offsets ever taken, which only grows.
    published: u64,
    messages: u64,
    bytes: u64,
    subscriptions: usize,
    backlog: u64,
    regions: &'a [Region],
}

fn totals(TopicReport { config, partitions, subscriptions, .. }: &TopicReport) -> Totals<'_> {
    Totals {
        partitions: partitions.len(),
        published: partitions.iter().map(|partition| partition.end_offset).sum(),
        messages: partitions.iter().map(|partition| partition.end_offset - partition.start_offset).sum(),
        bytes: partitions.iter().map(|partition| partition.bytes).sum(),
        subscriptions: subscriptions.len(),
        backlog: subscriptions.iter().map(|subscription| subscription.backlog).sum(),
        regions: &config.effective.regions,
    }
}

impl Backend {
    pub(crate) async fn topics(&self, namespace: &NamespaceName, after: Option<TopicName>) -> Result<Value> {
        let mut names = self.broker.catalog().list_topics(namespace, after.as_ref()).await?;
        let more = names.len() > PAGE_TOPICS;
        names.truncate(PAGE_TOPICS);
        let row = |name: TopicName| async move {
            let described = timeout(ROW_TIME_MAX, self.client.admin().describe_topic(name.as_str())).await;
            match described.unwrap_or_else(|_| Err(Error::unavailable("a partition does not answer"))) {
                Ok(report) => json!({"name": name, "totals": totals(&report)}),
                Err(error) => json!({"name": name, "problem": error.to_string()}),
            }
        };
        let topics: Vec<_> = stream::iter(names).map(row).buffered(PAGE_TOPICS / 2).collect().await;
        Ok(json!({"topics": topics, "more": more}))
    }

    pub(crate) async fn topic(&self, name: &TopicName) -> Result<Value> {
        let report = self.client.admin().describe_topic(name.as_str()).await?;
        let TopicReport { partitions, subscriptions, .. } = &report;
        Ok(json!({"totals": totals(&report), "partitions": partitions, "subscriptions": subscriptions}))
    }
}
