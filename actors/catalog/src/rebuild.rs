//! Putting back topics and subscriptions that the store has lost, from what their ledgers say of them.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use geminga_metadata::{Metadata, Txn, Versioned};
use geminga_protocol::messaging::Position;
use geminga_protocol::policy::Limit;
use geminga_protocol::{Error, Result, SubscriptionName, Timestamp, TopicId, TopicName};

use crate::config::id_key;
use crate::format::Named;
use crate::{Catalog, ChoreKind, Config, Definition, Deletion, Fate, Hearing, Incarnation, Registration};
use crate::{Scope, Settings, Shape, Topic, Trashed, internal, rules, subscriptions};

/// A region's catalog while its store is closed to every node. [`Catalog::rebuild`] makes one.
pub struct Rebuild<'a> {
    catalog: &'a Catalog,
    config: Config,
    /// The name under which each id is in the trash.
    trashed: BTreeMap<TopicId, TopicName>,
}

/// Where a topic's data belongs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// It is the topic of this name.
    Live(TopicName),
    /// It is in the trash under this name.
    Trash(TopicName),
    /// It has been purged, and is being erased.
    Purged,
}

/// What had to be done for a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reinstated {
    /// The store had it, and at most its partitions were too few.
    Known,
    /// The store had it with policies that keep less.
    PoliciesRaised,
    /// It was made again.
    Recreated,
    /// It cannot have its name.
    Trashed,
}

/// A subscription as a partition's state has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribed {
    /// Its name.
    pub name: SubscriptionName,
    /// See [`Registration::id`].
    pub id: u64,
    /// See [`Registration::replicated`].
    pub replicated: bool,
    /// See [`Registration::deletions`].
    pub deletions: u64,
    /// See [`Registration::kind`].
    pub kind: crate::SubscriptionKind,
}

impl Catalog {
    /// The catalog in `metadata`, whose transactions conflict only if another recovery has taken over.
    pub async fn rebuild(&self, metadata: &Metadata) -> Result<Rebuild<'_>> {
        let config = Config::local(metadata).keeping_to(self.0.env.levels.clone());
        config.initialize().await?;
        let mut trashed = BTreeMap::new();
        let mut pages = config.bin().pages();
        while let Some(page) = pages.try_next().await? {
            trashed.extend(page.items.into_iter().map(|(_, entry)| (entry.value.id, entry.value.topic)));
        }
        drop(pages);
        Ok(Rebuild { catalog: self, config, trashed })
    }
}

impl Rebuild<'_> {
    /// What the store says of an id.
    pub async fn whereabouts(&self, id: TopicId) -> Result<Option<Whereabouts>> {
        if let Some(named) = self.config.metadata.get::<Named>(&id_key(id)).await? {
            return Ok(Some(Whereabouts::Live(named.value.0)));
        }
        if let Some(name) = self.trashed.get(&id) {
            return Ok(Some(Whereabouts::Trash(name.clone())));
        }
        Ok(ChoreKind::TopicDeleted { id }
            .is_queued(&self.config.metadata)
            .await?
            .then_some(Whereabouts::Purged))
    }

    /// Takes in that `topic` was live later than the store knows.
    ///
    /// If another topic has its name, `keeps_name` says whether that one keeps it or goes to the trash.
    pub async fn reinstate(
        &mut self,
        topic: &Topic,
        keeps_name: impl FnOnce(TopicId) -> bool,
    ) -> Result<Reinstated> {
        match self.whereabouts(topic.id).await? {
            Some(Whereabouts::Purged) => return Ok(Reinstated::Known),
            Some(Whereabouts::Live(name)) if name == topic.name => return self.widen(topic).await,
            // It was restored under another name since, which other roles may have the rights to.
            Some(Whereabouts::Live(name)) => self.set_aside(&name).await?,
            Some(Whereabouts::Trash(_)) | None => {}
        }
        let scope = Scope::Topic(topic.name.clone());
        let holder = self.config.get(&scope).await?.and_then(|stored| stored.value.topic);
        let incarnation =
            Incarnation { topic: topic.name.clone(), id: topic.incarnation.unwrap_or(topic.id) };
        let is_deleted = self.config.deletions().get(&incarnation).await?.is_some();
        if is_deleted || holder.is_some_and(|holder| keeps_name(holder.id)) {
            self.put_in_trash(topic, false).await?;
            return Ok(Reinstated::Trashed);
        }
        if holder.is_some() {
            self.set_aside(&topic.name).await?;
        }
        self.ensure_parents(topic).await?;
        let entry = self.entry(topic.id).await?;
        let definition = self.definition(topic, entry.as_ref().map(|entry| &entry.value.definition)).await?;
        commit(match &entry {
            Some(entry) => self.config.bin().revive(entry, &topic.name, &definition),
            None => self.config.put(&scope, None, &definition),
        })
        .await?;
        self.trashed.remove(&topic.id);
        Ok(Reinstated::Recreated)
    }

    /// Takes in that a ledger is of a namespace's internal topic. It comes after the namespace's other topics.
    ///
    /// The namespace has had two if it was deleted and made again, and then `is_later_than` says whether this one came
    /// after the one that the store has. The other holds only the members of groups that are gone, and is deleted.
    pub async fn reinstate_internal(
        &self,
        topic: &Topic,
        is_later_than: impl FnOnce(TopicId) -> bool,
    ) -> Result<()> {
        if self.whereabouts(topic.id).await?.is_some() {
            return Ok(());
        }
        let (namespace, txn) = (topic.name.namespace(), self.config.metadata.txn());
        let has_namespace = namespace.is_of_region()
            || self.config.get(&Scope::Namespace(namespace.clone())).await?.is_some();
        commit(match internal::id_of(&self.config, &namespace).await? {
            None if has_namespace => internal::put(&namespace, topic.id, txn),
            Some(known) if is_later_than(known) => {
                internal::put(&namespace, topic.id, internal::retire(known, txn))
            }
            _ => internal::retire(topic.id, txn),
        })
        .await
    }

    /// Puts a topic that is not live in the trash, where it stays until it is restored or purged.
    ///
    /// With `is_orphan`, rights on the namespace of its name give none on it.
    pub async fn put_in_trash(&mut self, topic: &Topic, is_orphan: bool) -> Result<()> {
        let old = self.entry(topic.id).await?;
        let definition = self.definition(topic, old.as_ref().map(|old| &old.value.definition)).await?;
        let mut entry = Trashed {
            set_aside: None,
            topic: topic.name.clone(),
            id: topic.id,
            incarnation: definition.incarnation().unwrap_or(topic.id),
            definition,
            inherited: Default::default(),
            parents: [0; 2],
            trash_ms: Limit::Unlimited,
            at: self.catalog.0.env.clock.now(),
            region: None,
            late: false,
            deleted: None,
            order: self.config.version().await?.map_or(0, |version| version.0),
            seen: None,
            size: None,
        };
        self.config.bin().inherit(&mut entry).await?;
        if is_orphan {
            entry.parents = [self.catalog.0.env.rng.u64(); 2];
        }
        commit(self.config.bin().replace(old.as_ref(), &entry)).await?;
        self.trashed.insert(topic.id, topic.name.clone());
        Ok(())
    }

    /// Registers a subscription of a live or trashed topic, in place of any other of its name.
    pub async fn register(&self, topic: TopicId, subscribed: &Subscribed) -> Result<()> {
        let (name, definition) = match self.whereabouts(topic).await? {
            Some(Whereabouts::Live(name)) => {
                (name.clone(), self.config.get(&Scope::Topic(name)).await?.map(|stored| stored.value))
            }
            Some(Whereabouts::Trash(name)) => (name, self.entry(topic).await?.map(|it| it.value.definition)),
            Some(Whereabouts::Purged) | None => return Ok(()),
        };
        let key = format!("{}{}", subscriptions::prefix(topic), subscribed.name);
        let mut txn = self.config.touch(self.config.metadata.txn());
        match self.config.metadata.get::<Registration>(&key).await? {
            // An older record may lack a partition that has a cursor by now, or that it is replicated.
            Some(stored)
                if stored.value.id == subscribed.id
                    && stored.value.only.is_none()
                    && (stored.value.replicated || !subscribed.replicated) =>
            {
                return Ok(());
            }
            Some(stored) => txn = stored.value.unindex(topic, subscribed.name.as_str(), txn),
            None => {}
        }
        let registration = Registration {
            copied: None,
            id: subscribed.id,
            // That is for a partition that has no cursor of it.
            start: Position::Earliest,
            partitions: definition.and_then(|it| it.topic).map_or(1, |shape| shape.partitions),
            replicated: subscribed.replicated,
            deletions: subscribed.deletions,
            only: None,
            other_starts: Default::default(),
            created: Timestamp(0),
            group: subscribed.kind.is_group().then(|| name.namespace()),
            is_share_group: subscribed.kind == crate::SubscriptionKind::ShareGroup,
        };
        commit(registration.index(topic, subscribed.name.as_str(), txn).put(&key, &registration)).await
    }

    /// Has a topic's subscriptions start at the oldest message wherever they have lost their cursors.
    pub async fn start_at_earliest(&self, topic: TopicId) -> Result<()> {
        let (metadata, prefix) = (&self.config.metadata, subscriptions::prefix(topic));
        for (name, stored) in metadata.list_all::<Registration>(&prefix).await? {
            let key = format!("{prefix}{name}");
            let registration =
                Registration { start: Position::Earliest, other_starts: Default::default(), ..stored.value };
            commit(metadata.txn().when_at(&key, stored.revision).put(&key, &registration)).await?;
        }
        Ok(())
    }

    /// Gives a live topic the partitions that it has had since, and policies that keep as much as it did.
    async fn widen(&self, topic: &Topic) -> Result<Reinstated> {
        let scope = Scope::Topic(topic.name.clone());
        let stored = self.config.get(&scope).await?.ok_or_else(superseded)?;
        let mut new = self.definition(topic, Some(&stored.value)).await?;
        new.shared = stored.value.shared;
        if let Some((shape, incarnation)) = new.topic.as_mut().zip(stored.value.incarnation()) {
            // The instance says what has become of the one that the store knows.
            shape.incarnation = incarnation;
        }
        if new != stored.value {
            commit(self.config.put(&scope, Some(&stored), &new)).await?;
        }
        Ok(if new.policies == stored.value.policies { Reinstated::Known } else { Reinstated::PoliciesRaised })
    }

    /// A definition under which `topic` is as it was, or with an `old` one keeps at least as much.
    async fn definition(&self, topic: &Topic, old: Option<&Definition>) -> Result<Definition> {
        let mut lineage = Vec::new();
        for level in Scope::Namespace(topic.name.namespace()).lineage() {
            lineage.extend(self.config.get(&level).await?.map(|stored| stored.value));
        }
        let mut new = old.cloned().unwrap_or_default();
        let in_force =
            Settings::from(&rules::effective(self.catalog.defaults(), lineage.iter().chain([&new])));
        let had = Settings::from(&topic.policies);
        let mut settings = new.settings();
        let changed = match old {
            Some(_) => Settings::shortfall(&had, &in_force),
            None => {
                let value = |name: String| had.get(&name).cloned().map(|value| (name, value));
                had.differences(&in_force).into_iter().filter_map(value).collect()
            }
        };
        for (name, value) in &changed {
            settings.set(name, Some(value.clone()));
        }
        settings.store_in(&mut new);

        let known = new.topic;
        new.topic = Some(Shape {
            id: topic.id,
            incarnation: topic.incarnation.or(new.incarnation()).unwrap_or(topic.id),
            partitions: known.map_or(0, |shape| shape.partitions).max(topic.partitions),
            partitioned: topic.partitioned || known.is_some_and(|shape| shape.partitioned),
        });
        new.shared = topic.incarnation.is_some();
        new.is_stand_in |= old.is_none() && new.shared;
        if !changed.is_empty() && !new.is_stand_in {
            new.note_merge(changed.into_keys().collect(), self.catalog.0.env.rng.u64());
        }
        Ok(new)
    }

    /// Makes a topic's tenant and namespace if they are missing. They give no role any right.
    async fn ensure_parents(&self, topic: &Topic) -> Result<()> {
        let shared = topic.incarnation.is_some();
        let new = Definition { shared, is_stand_in: shared, ..Definition::default() };
        for level in Scope::Namespace(topic.name.namespace()).lineage() {
            let stored = self.config.get(&level).await?;
            // The built-in ones are there in a store that was empty, and know nothing of the instance.
            if stored.as_ref().is_none_or(|stored| shared && stored.value == Definition::default()) {
                commit(self.config.put(&level, stored.as_ref(), &new)).await?;
            }
        }
        Ok(())
    }

    /// Moves a live topic to the trash, in this region alone.
    async fn set_aside(&mut self, name: &TopicName) -> Result<()> {
        let stored = self.config.get(&Scope::Topic(name.clone())).await?.ok_or_else(superseded)?;
        let deletion = Deletion { fate: Fate::Trashed, trash_ms: None, at: None, region: None };
        let hearing = Hearing { at: self.catalog.0.env.clock.now(), late: false };
        if !self.config.bin().set_aside(name, &stored, &deletion, hearing).await? {
            return Err(superseded());
        }
        self.trashed.extend(stored.value.topic.map(|shape| (shape.id, name.clone())));
        Ok(())
    }

    async fn entry(&self, id: TopicId) -> Result<Option<Versioned<Trashed>>> {
        let Some(name) = self.trashed.get(&id) else { return Ok(None) };
        Ok(self.config.bin().of_name(name).await?.into_iter().find(|entry| entry.value.id == id))
    }
}

async fn commit(txn: Txn) -> Result<()> {
    txn.commit().await?.committed().map(drop).ok_or_else(superseded)
}

fn superseded() -> Error {
    Error::unavailable("another recovery has taken over")
}
