//! What a standby had and its new home had not. It goes to the standby's trash, as a topic of its own.

use futures::TryStreamExt;
use geminga_metadata::Txn;
use geminga_protocol::admin::{SetAside, SetAsidePart};
use geminga_protocol::policy::Limit;
use geminga_protocol::{Result, TopicId};

use super::Trash;
use crate::config::id_key;
use crate::format::SetAsideFrom;
use crate::{ChoreKind, Definition, Scope, Shape, Topic, Trashed};

/// Where one partition's messages go.
pub enum Aside {
    /// They are in the trash already.
    Done,
    /// This transaction notes them in the entry whose data is kept under this id.
    Into(TopicId, Box<Txn>),
}

impl Trash<'_> {
    /// Finds the entry that a topic's partitions share, for what they give up to the home of a term.
    pub async fn aside(&self, topic: &Topic, term: u64, part: &SetAsidePart) -> Result<Aside> {
        let (local, bin) = (&self.0.0.local, self.bin());
        let name = format!("{}-set-aside-{term}", topic.name).parse().unwrap_or_else(|_| topic.name.clone());
        let entries = bin.of_name(&name).await?;
        let parts = |entry: &Trashed| entry.set_aside.as_ref().map(|from| from.partitions.clone());
        if entries.iter().filter_map(|entry| parts(&entry.value)).any(|parts| parts.contains(part)) {
            return Ok(Aside::Done);
        }
        // Partitions that begin at once must come to the same id.
        let mut id = TopicId(topic.id.0.wrapping_add(term.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let old = loop {
            let old = entries.iter().find(|entry| entry.value.id == id);
            let has_room = match old {
                Some(old) => {
                    parts(&old.value).is_some_and(|all| all.iter().all(|it| it.partition != part.partition))
                }
                None => {
                    self.0.topic_by_id_fresh(id).await?.is_none()
                        && !bin.holds(id).await?
                        && !ChoreKind::TopicDeleted { id }.is_queued(&local.metadata).await?
                }
            };
            if has_room {
                break old;
            }
            id.0 = id.0.wrapping_add(1);
        };
        let mut entry = match old {
            Some(old) => old.value.clone(),
            None => self.new_aside(topic, name, id).await?,
        };
        entry.set_aside.iter_mut().for_each(|from| from.partitions.push(part.clone()));
        entry.size = None;
        let txn = bin.rewrite(old, &entry).when_absent(&id_key(id));
        Ok(Aside::Into(id, Box::new(txn)))
    }

    async fn new_aside(
        &self,
        topic: &Topic,
        name: geminga_protocol::TopicName,
        id: TopicId,
    ) -> Result<Trashed> {
        let catalog = self.0;
        let scope = Scope::Topic(topic.name.clone());
        let live = catalog.0.local.get(&scope).await?.ok_or_else(|| scope.not_found())?.value;
        let shape = live.topic.map(|shape| Shape { id, incarnation: id, ..shape });
        let mut entry = Trashed {
            topic: name,
            id,
            incarnation: id,
            definition: Definition { topic: shape, restored_from: Vec::new(), ..live },
            inherited: Default::default(),
            parents: [0; 2],
            // Nobody has asked for these to go, and they may be the only copy of what was confirmed.
            trash_ms: Limit::Unlimited,
            at: catalog.0.env.clock.now(),
            region: Some(catalog.region().clone()),
            late: false,
            deleted: None,
            order: catalog.0.local.version().await?.map_or(0, |version| version.0),
            seen: None,
            size: None,
            set_aside: Some(SetAsideFrom { topic: topic.name.clone(), partitions: Vec::new() }),
        };
        self.bin().inherit(&mut entry).await?;
        Ok(entry)
    }

    /// All that is set aside in this region.
    pub async fn set_aside(&self) -> Result<Vec<SetAside>> {
        let (mut pages, mut all) = (self.bin().pages(), Vec::new());
        while let Some(page) = pages.try_next().await? {
            for (_, entry) in page.items {
                let Trashed { topic: trashed_as, incarnation: id, set_aside, .. } = entry.value;
                all.extend(set_aside.map(|SetAsideFrom { topic, partitions }| SetAside {
                    topic,
                    trashed_as,
                    id,
                    partitions,
                }));
            }
        }
        Ok(all)
    }
}
