//! A reader's settings, and opening it.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Reader;
use super::partition::Plan;
use crate::chunks::Caps;
use crate::cluster::{Cluster, Topic};
use crate::{Codec, Position, Result, Schema};

/// The settings of a [`Reader`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `open`"]
pub struct ReaderBuilder<T> {
    cluster: Arc<Cluster>,
    topic: String,
    start: Position,
    partitions: Option<BTreeSet<u32>>,
    follow: bool,
    compacted: bool,
    caps: Caps,
    schema: Option<Schema>,
    codec: PhantomData<fn() -> T>,
}

impl<T: Codec> ReaderBuilder<T> {
    pub(crate) fn new(cluster: Arc<Cluster>, topic: &str) -> Self {
        let (topic, start) = (topic.into(), Position::Earliest);
        Self {
            cluster,
            topic,
            start,
            partitions: None,
            follow: false,
            compacted: false,
            caps: Caps::default(),
            schema: None,
            codec: PhantomData,
        }
    }

    /// Where to start. The oldest message by default. An offset applies to each partition, and a message id
    /// stands for that message's publish time in the partitions other than its own.
    pub fn start(mut self, start: Position) -> Self {
        self.start = start;
        self
    }

    /// Reads only these partitions.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u32>) -> Self {
        self.partitions = Some(partitions.into_iter().collect());
        self
    }

    /// Waits for new messages and partitions for ever. By default a reader ends where the topic did when the
    /// reader was opened, and fails if a partition cannot be reached within the client's time-out.
    pub fn follow(mut self, follow: bool) -> Self {
        self.follow = follow;
        self
    }

    /// Reads only each key's latest value where the topic is compacted.
    pub fn compacted(mut self, compacted: bool) -> Self {
        self.compacted = compacted;
        self
    }

    /// Joins no chunked message that is larger than this. Such a message still comes, and its value is an error.
    pub fn joined_bytes_max(mut self, bytes: u64) -> Self {
        self.caps.value_bytes = bytes;
        self
    }

    /// Declares the schema that the application reads with, as [a consumer does](crate::ConsumerBuilder::schema).
    pub fn schema(mut self, schema: impl Into<Schema>) -> Self {
        self.schema = Some(schema.into());
        self
    }

    /// Fixes the start, and the end if there is one, and begins to fetch.
    pub async fn open(self) -> Result<Reader<T>> {
        let Self { cluster, topic, start, partitions, follow, compacted, caps, schema, .. } = self;
        let topic = Topic::open_for_reading(&cluster, topic.parse()?).await?;
        if let Some(schema) = &schema {
            topic.consumer_schema(schema).await?;
        }
        let plan = Arc::new(Plan { topic, partitions, follow, compacted, caps });
        let spans = plan.locate(&start, !follow).await?;
        Ok(Reader::start(plan, spans))
    }
}
