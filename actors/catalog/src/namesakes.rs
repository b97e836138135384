//! Counts the topics that have had one name in this region, so that the ids of each can follow those of the last.

use geminga_metadata::Txn;
use geminga_protocol::{Result, TopicId, TopicName};

use crate::format::LastNamesake;
use crate::{Catalog, Config, Scope, Topic};

fn key(name: &TopicName) -> String {
    format!("namesakes/{}", Scope::Topic(name.clone()).key())
}

async fn count_before(config: &Config, name: &TopicName, id: TopicId) -> Result<u64> {
    Ok(match config.metadata.get::<LastNamesake>(&key(name)).await?.map(|stored| stored.value) {
        None => 0,
        // It is back from the trash, with the messages that it had.
        Some(last) if last.id == id => last.earlier,
        Some(last) => last.earlier.saturating_add(1),
    })
}

/// Makes the transaction that deletes a topic count it.
pub(crate) async fn count_deleted(config: &Config, name: &TopicName, id: TopicId, txn: Txn) -> Result<Txn> {
    let earlier = count_before(config, name, id).await?;
    Ok(txn.put(&key(name), &LastNamesake { id, earlier }))
}

impl Catalog {
    /// How many topics had a topic's name before it, from the store. That is fixed for as long as it lives.
    pub async fn earlier_namesakes(&self, topic: &Topic) -> Result<u64> {
        count_before(&self.0.local, &topic.name, topic.id).await
    }
}
