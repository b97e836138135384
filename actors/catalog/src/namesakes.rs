//! Counts the topics that have had one name in this region, so that the ids of each can follow those of the last.
//!
//! A name's count is forgotten once no topic has the name, live or in the trash, and many others have been deleted.

use geminga_metadata::Txn;
use geminga_protocol::{Result, TopicId, TopicName};

use crate::catalog::Read;
use crate::format::{LastNamesake, NamesakeSweep};
use crate::{Catalog, Config, Scope, Topic};

const NAMESAKES: &str = "namesakes/";
const SWEEP: &str = "namesake-sweep";
/// For how many later deletions in the region a name that is out of use keeps its count.
const REMEMBERED_DELETIONS: u64 = 10_000;
/// Each deletion adds one record at most, and looks at this many.
const SWEPT_PER_DELETION: usize = 4;

fn key(name: &TopicName) -> String {
    format!("{NAMESAKES}{}", Scope::Topic(name.clone()).key())
}

async fn last_sweep(config: &Config) -> Result<NamesakeSweep> {
    Ok(config.metadata.get(SWEEP).await?.map(|stored| stored.value).unwrap_or_default())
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
    let deletion = last_sweep(config).await?.deletions;
    Ok(txn.put(&key(name), &LastNamesake { topic: name.clone(), id, earlier, deletion }))
}

/// Follows a deletion, and forgets those of the next few names that are long out of use. Two sweeps at once count
/// as one, which only has names remembered for longer.
pub(crate) async fn sweep(config: &Config) -> Result<()> {
    let NamesakeSweep { deletions, after } = last_sweep(config).await?;
    let page = config.metadata.list::<LastNamesake>(NAMESAKES, after.as_deref(), SWEPT_PER_DELETION).await?;
    for (_, stored) in page.items {
        let name = &stored.value.topic;
        let is_old = deletions.saturating_sub(stored.value.deletion) > REMEMBERED_DELETIONS;
        if is_old && config.bin().of_name(name).await?.is_empty() {
            let unused = config.metadata.txn().when_absent(&Scope::Topic(name.clone()).key());
            unused.when_at(&key(name), stored.revision).delete(&key(name)).commit().await?.committed();
        }
    }
    let swept = NamesakeSweep { deletions: deletions.saturating_add(1), after: page.next };
    config.metadata.txn().put(SWEEP, &swept).commit().await.map(drop).map_err(Into::into)
}

impl Catalog {
    /// How many topics had a topic's name before it, from the store. That is fixed for as long as it lives.
    pub async fn earlier_namesakes(&self, topic: &Topic) -> Result<u64> {
        count_before(&self.0.local, &topic.name, topic.id).await
    }

    /// A topic's incarnation, whether or not other regions know of it. Cached like [`Catalog::topic`].
    ///
    /// A topic that is restored from the trash keeps its id, but gets a new incarnation, and may have more namesakes.
    pub async fn local_incarnation(&self, topic: &Topic) -> Result<TopicId> {
        let scope = Scope::Topic(topic.name.clone());
        let lineage = self.local_lineage(&scope, Read::Cached).await?;
        let shape = lineage.get(2).and_then(|definition| definition.topic);
        Ok(shape.filter(|shape| shape.id == topic.id).ok_or_else(|| scope.not_found())?.incarnation)
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::policy::{Limit, Policies};

    use super::*;

    #[tokio::test]
    async fn a_name_that_is_long_out_of_use_is_forgotten_and_no_other() {
        let catalog = crate::tests::catalog();
        let config = &catalog.0.local;
        let names = ["gone", "live", "trashed", "recent"].map(|name| name.parse::<TopicName>().unwrap());
        let [gone, live, trashed, recent] = &names;
        let make_and_delete = async |name: &TopicName, trash_ms| {
            let mut policies = Policies::default();
            policies.trash_ms = Some(Limit::Max(trash_ms));
            catalog.create_topic(name, None, policies).await.unwrap();
            catalog.delete_topic(name).await.unwrap();
        };
        for (name, trash_ms) in [(gone, 0), (live, 0), (trashed, 86_400_000)] {
            make_and_delete(name, trash_ms).await;
        }
        catalog.topic_or_create(live).await.unwrap();
        let much_later = NamesakeSweep { deletions: 2 * REMEMBERED_DELETIONS, after: None };
        config.metadata.txn().put(SWEEP, &much_later).commit().await.unwrap().committed().unwrap();
        make_and_delete(recent, 0).await;

        let kept = config.metadata.list_all::<LastNamesake>(NAMESAKES).await.unwrap();
        let kept: Vec<_> = kept.iter().map(|(_, stored)| &stored.value.topic).collect();
        assert_eq!(kept, [live, recent, trashed]);
    }
}
