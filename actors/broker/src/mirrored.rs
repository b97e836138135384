//! What the broker has for mirrors of an outside Kafka. It does not know how that is reached.

use async_trait::async_trait;
use bytes::Bytes;
use geminga_messaging::partition::{Deletion, Request};
use geminga_protocol::admin::{Commit, CutOver, MirrorSource, MirrorStatus};
use geminga_protocol::{NamespaceName, Offset, Result, SubscriptionName};

use crate::PartitionHandle;
use crate::partition::Asker;

/// What a mirror's keys begin with, among a partition's values.
const PREFIX: &str = "mirror/";

/// What an operator asks of mirrors. Each method is that of [`geminga_protocol::admin::Admin`].
#[async_trait]
pub trait MirrorControl: Send + Sync + 'static {
    /// Starts one, or gives it new settings.
    async fn start(&self, namespace: &NamespaceName, source: MirrorSource) -> Result<()>;

    /// Describes one.
    async fn status(&self, namespace: &NamespaceName) -> Result<MirrorStatus>;

    /// Has one stop copying.
    async fn stop(&self, namespace: &NamespaceName) -> Result<()>;

    /// Ends one.
    async fn cut_over(&self, namespace: &NamespaceName, terms: CutOver) -> Result<()>;
}

/// A partition as its mirror uses it, apart from its entries.
pub struct Mirrored<'a>(pub &'a PartitionHandle);

impl Mirrored<'_> {
    /// The mirror's notes whose keys begin with `prefix`, which is left out of the keys.
    pub async fn notes(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        let prefix = format!("{PREFIX}{prefix}");
        let values = self.0.request(Request::Values(prefix.clone()), Asker::Values).await?;
        Ok(values.into_iter().map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect())
    }

    /// Keeps a note in the partition's state, or deletes one, and ends once that is durable.
    pub async fn set_note(&self, key: &str, value: Option<Bytes>) -> Result<()> {
        self.0.request(Request::ChangeValues(vec![(format!("{PREFIX}{key}"), value)]), Asker::done).await
    }

    /// Deletes what is below an offset, and ends once that is durable.
    ///
    /// It names no ids, which a standby does not need. Those of a log that starts at 10^11 would take 20 MB in every
    /// checkpoint.
    pub async fn move_start(&self, below: Offset) -> Result<()> {
        self.0.request(Request::Delete(Deletion { below, ..Deletion::default() }), Asker::done).await
    }

    /// Where a group goes on.
    pub async fn position(&self, group: &SubscriptionName) -> Result<Option<Commit>> {
        self.0.position(group).await
    }

    /// Stores a commit that was made at the source, and ends once it is durable.
    pub async fn commit(&self, group: &SubscriptionName, commit: Commit) -> Result<()> {
        self.0.commit(group, commit, true, None).await
    }
}
