//! A standby's copies of its home's registrations.
//!
//! A partition drops a cursor that has no registration. So a standby is given the registration before any of its partitions
//! is given the cursor, and has both if it becomes the home. Each partition sends what it reads at the time, so they may
//! come out of order.

use geminga_metadata::retry_conflicts;
use geminga_protocol::{Result, SubscriptionName, TopicId};
use serde::{Deserialize, Serialize};

use crate::subscriptions::prefix;
use crate::{Catalog, Registration};

/// What a home has of one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopiedRegistration {
    /// The name.
    pub name: SubscriptionName,
    /// The id of the cursor that a partition has gained or lost.
    pub cursor: u64,
    /// If there is none, that cursor's is deleted.
    pub registration: Option<Registration>,
}

impl Catalog {
    /// Reads a registration for a standby, in a home of this term.
    pub async fn copy_registration(
        &self,
        topic: TopicId,
        name: SubscriptionName,
        cursor: u64,
        term: u64,
    ) -> Result<CopiedRegistration> {
        let stored = self.0.local.metadata.get::<Registration>(&format!("{}{name}", prefix(topic))).await?;
        let registration = stored.map(|it| Registration { copied: Some((term, it.revision.0)), ..it.value });
        Ok(CopiedRegistration { name, cursor, registration })
    }

    /// Takes in what the home has read, unless a later reading has come already.
    pub async fn keep_registration(&self, topic: TopicId, copy: &CopiedRegistration) -> Result<()> {
        let (local, name) = (&self.0.local, copy.name.as_str());
        let key = format!("{}{name}", prefix(topic));
        retry_conflicts(format!("subscription {name}"), || async {
            let stored = local.metadata.get::<Registration>(&key).await?;
            let old = stored.as_ref().map(|stored| &stored.value);
            let is_news = match &copy.registration {
                Some(new) => old.is_none_or(|old| old.copied < new.copied),
                None => old.is_some_and(|old| old.id == copy.cursor),
            };
            if !is_news {
                return Ok(Some(()));
            }
            if self.topic_by_id_fresh(topic).await?.is_none() {
                return Err(geminga_protocol::Error::unavailable("the topic has been deleted"));
            }
            let revision = stored.as_ref().map(|stored| stored.revision);
            let mut txn = local.touch(local.metadata.txn()).when(self.alive(topic)).when_at(&key, revision);
            if let Some(old) =
                old.filter(|old| copy.registration.as_ref().is_none_or(|new| new.group != old.group))
            {
                txn = old.unindex(topic, name, txn);
            }
            txn = match &copy.registration {
                Some(new) => new.index(topic, name, txn).put(&key, new),
                None => txn.delete(&key),
            };
            Ok(txn.commit().await?.committed().map(drop))
        })
        .await
    }
}
