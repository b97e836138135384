//! The topics of a run: their names, making them, and deleting them.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use geminga_client::{Bytes, ErrorCode};

use crate::payload::random_bytes;
use crate::run::Bench;

/// How many topics are made or deleted at once.
const AT_ONCE: usize = 256;

impl Bench {
    /// Those that take the load.
    pub fn topics(&self) -> impl Iterator<Item = String> {
        (0..self.plan.topics).map(|index| match self.plan.topics {
            1 => self.topic.clone(),
            _ => format!("{}-{index}", self.topic),
        })
    }

    fn idle_topics(&self) -> impl Iterator<Item = String> {
        (0..self.plan.idle_topics).map(|index| format!("{}-idle-{index}", self.topic))
    }

    /// Makes those that do not exist, and gives each idle one a message.
    pub async fn make_topics(&self) -> Result<()> {
        let (client, policies) = (self.connect(&self.url).await?, self.policies().await?);
        let make = async |topic: &str, partitions| match client
            .admin()
            .create_topic(topic, Some(partitions), policies.clone())
            .await
        {
            Err(error) if error.code() != ErrorCode::ALREADY_EXISTS => Err(error.into()),
            _ => Ok(()),
        };
        let value = random_bytes(self.plan.message_bytes);
        for_all(self.idle_topics(), async |topic| {
            make(&topic, 1).await?;
            let producer = client.producer::<Bytes>(&topic).send_timeout(self.plan.timeout).open().await?;
            producer.send(&value).await?;
            Ok(producer.close().await?)
        })
        .await?;
        for_all(self.topics(), async |topic| make(&topic, self.plan.partitions).await).await
    }

    pub async fn delete_topics(&self) -> Result<()> {
        let admin = self.connect(&self.url).await?.admin();
        for_all(self.topics().chain(self.idle_topics()), async |topic| {
            match admin.delete_topic(&topic).await {
                Err(error) if error.code() == ErrorCode::NOT_FOUND => Ok(()),
                deleted => deleted.with_context(|| format!("topic {topic} is left over")),
            }
        })
        .await
    }
}

async fn for_all(
    topics: impl Iterator<Item = String>,
    each: impl AsyncFn(String) -> Result<()>,
) -> Result<()> {
    stream::iter(topics).map(|topic| each(topic)).buffer_unordered(AT_ONCE).try_collect().await
}
