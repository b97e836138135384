//! Finds a consumer's topics and partitions, at the start and as more appear.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;

use super::attachment::{Attachment, Start};
use super::source::Source;
use super::{Shared, partition};
use crate::admin::Admin;
use crate::cluster::{Cluster, Topic};
use crate::position::Resolved;
use crate::{Error, ErrorCode, NamespaceName, Position, Remedy, Result, TopicName};

/// The topics of a namespace whose names match.
pub(super) struct Pattern {
    namespace: NamespaceName,
    regex: Regex,
    /// A consumer must not be fed its own dead letters.
    except: Option<TopicName>,
}

impl Pattern {
    pub fn new(namespace: &str, pattern: &str, except: Option<TopicName>) -> Result<Self> {
        let regex =
            Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
                let error = error.to_string();
                let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Error::invalid(format!("{pattern:?} is not a regular expression: {why}"))
            })?;
        Ok(Self { namespace: namespace.parse()?, regex, except })
    }

    /// The matching topics that are not `known`.
    pub async fn find(
        &self,
        cluster: &Arc<Cluster>,
        known: impl Fn(&TopicName) -> bool,
    ) -> Result<Vec<Arc<Topic>>> {
        let mut topics = Vec::new();
        for name in Admin::new(cluster.clone()).list_topics(self.namespace.as_str()).await? {
            if self.regex.is_match(name.local_name()) && Some(&name) != self.except.as_ref() && !known(&name)
            {
                match Topic::open(cluster, name, false).await {
                    Err(error) if error.code() == ErrorCode::NOT_FOUND => {}
                    opened => topics.push(opened?),
                }
            }
        }
        Ok(topics)
    }
}

/// Attaches to a topic's partitions from `first` on: to all of them, or to none.
pub(super) async fn attach(
    shared: &Arc<Shared>,
    topic: &Arc<Topic>,
    first: u32,
    start: &Position,
) -> Result<()> {
    if let (Some(schema), 0) = (&shared.options.schema, first) {
        topic.consumer_schema(schema).await?;
    }
    let stay = shared.cluster.stay();
    let position = Resolved::new(topic, start).await?.for_topic();
    let start = &Start { during: matches!(position, Position::Offset(_)).then_some(stay), position };
    let attach_to = |index| async move {
        let source =
            Arc::new(Source::new(topic.clone(), index, shared.subscription.clone(), shared.consumer.kind));
        Attachment::new(shared, &source, start, shared.cluster.patience())
            .await
            .map(|attached| (source, attached))
    };
    let attached = Topic::fan_out(first..topic.partitions(), attach_to).await?;
    let mut sources = shared.sources.lock();
    if !shared.is_closed() {
        for (source, attached) in attached {
            let start = Start { during: start.during.or(Some(attached.0.stay)), ..start.clone() };
            sources.push(source.clone());
            tokio::spawn(partition::run(shared.clone(), source, start, attached));
        }
    }
    Ok(())
}

pub(super) async fn run(shared: Arc<Shared>, pattern: Option<Pattern>) {
    loop {
        tokio::time::sleep(shared.cluster.settings.discovery_interval).await;
        let mut topics = BTreeMap::new();
        for source in shared.sources.lock().iter() {
            topics.insert(source.topic.name.clone(), (source.topic.clone(), source.partition + 1));
        }
        for (topic, _) in topics.values() {
            // A topic that is gone is noticed by its partitions' tasks.
            let _ = topic.refresh().await;
        }
        if let Some(pattern) = &pattern {
            match pattern.find(&shared.cluster, |name| topics.contains_key(name)).await {
                Ok(found) => topics.extend(found.into_iter().map(|topic| (topic.name.clone(), (topic, 0)))),
                Err(error) => tracing::debug!("cannot look for new topics: {error}"),
            }
        }
        for (topic, known) in topics.values() {
            // All that is in a new partition was published after the consumer began.
            match attach(&shared, topic, *known, &Position::Earliest).await {
                Err(error) if error.remedy() != Remedy::Retry && error.code() != ErrorCode::NOT_FOUND => {
                    return shared.fail(error);
                }
                Err(error) => tracing::debug!("cannot consume all of {} yet: {error}", topic.name),
                Ok(()) => {}
            }
        }
    }
}
