//! Topics as a broker looks them up.

use std::sync::Arc;

use geminga_metadata::{Condition, Expect};
use geminga_protocol::policy::{EffectivePolicies, Policies};
use geminga_protocol::{Error, ErrorCode, Remedy, Result, TopicId, TopicName, keys};

use crate::catalog::Read;
use crate::config::id_key;
use crate::format::Named;
use crate::{Catalog, Definition, Scope, rules};

/// A topic in this region, with the policies in force on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Its name.
    pub name: TopicName,
    /// What this region keeps its data under.
    pub id: TopicId,
    /// What all regions know this incarnation of the name by. Regions compare this, never `id`. It is `None` while
    /// only this region knows the topic, and nothing is replicated meanwhile.
    pub incarnation: Option<TopicId>,
    /// How many partitions it has.
    pub partitions: u32,
    /// Whether it was given a partition count.
    pub partitioned: bool,
    /// The policies in force.
    pub policies: EffectivePolicies,
}

impl Topic {
    /// The id by which Kafka's clients and groups know it. The upper half is its incarnation, which is the same in every
    /// region and new for a topic that is made again. The lower half is [`Topic::name_hash`].
    pub fn uuid(&self) -> u128 {
        u128::from(self.incarnation.unwrap_or(self.id).0) << 64 | u128::from(Self::name_hash(&self.name))
    }

    /// Whether a client may mean it by an id. One whose namespace has a home is known by its incarnation.
    pub fn is_known_as(&self, id: TopicId) -> bool {
        self.id == id || self.incarnation == Some(id)
    }

    /// With it, a list of names is enough to find the topic of a [`Topic::uuid`].
    pub fn name_hash(name: &TopicName) -> u64 {
        keys::partition_for(name.local_name().as_bytes(), u32::MAX).into()
    }

    /// Fails if its namespace mirrors an outside Kafka, so that clients may not write to it.
    pub fn check_not_mirrored(&self) -> Result<()> {
        match self.policies.mirror_of.as_str() {
            "" => Ok(()),
            source => crate::mirrors::refuse(&self.name.namespace(), source, "takes no writes"),
        }
    }
}

impl Catalog {
    /// A topic, or `NOT_FOUND`. One that is cached is served at once, even while the store is down.
    ///
    /// Like [`Catalog::topic_or_create`], it refuses a topic whose tenant is not allowed in this region.
    pub async fn topic(&self, name: &TopicName) -> Result<Topic> {
        self.usable_topic(name, Read::Cached).await
    }

    /// Like [`Catalog::topic`], from the store.
    pub async fn topic_fresh(&self, name: &TopicName) -> Result<Topic> {
        self.usable_topic(name, Read::Fresh).await
    }

    /// Like [`Catalog::topic`], and creates a missing topic if its namespace's policy says so.
    pub async fn topic_or_create(&self, name: &TopicName) -> Result<Topic> {
        let scope = Scope::Topic(name.clone());
        let lineage = self.known_lineage(&scope, Read::Cached).await?;
        self.check_allowed_here(name, &lineage)?;
        if lineage.len() != 2 {
            return self.compose(name, &lineage);
        }
        // The cached policy could be behind a change made a moment ago through another broker.
        let policies = self.effective(&self.lineage(&Scope::Namespace(name.namespace()), Read::Fresh).await?);
        if !policies.mirror_of.is_empty() {
            let message = format!("{scope} does not exist, and its namespace mirrors Kafka: create it there");
            return Err(Error::new(ErrorCode::NOT_FOUND, message));
        }
        if !policies.auto_create {
            let message = format!("{scope} does not exist, and its namespace has auto_create off: create it");
            return Err(Error::new(ErrorCode::NOT_FOUND, message));
        }
        let partitions = Some(policies.auto_create_partitions).filter(|count| *count > 1);
        self.create_on_first_use(&scope, partitions).await?;
        self.topic(name).await
    }

    /// The topic that has this id, or `None` once it is deleted. Cached like [`Catalog::topic`].
    pub async fn topic_by_id(&self, id: TopicId) -> Result<Option<Topic>> {
        match self.0.cache.name_of(id) {
            Some(name) => self.topic_if_id(&name, id, Read::Cached).await,
            None => self.topic_by_id_fresh(id).await,
        }
    }

    /// Like [`Catalog::topic_by_id`], from the store.
    pub async fn topic_by_id_fresh(&self, id: TopicId) -> Result<Option<Topic>> {
        let stored = self.0.local.metadata.get::<Named>(&id_key(id)).await?;
        match stored.map(|named| named.value.0).or_else(|| self.0.cache.name_of(id)) {
            Some(name) => self.topic_if_id(&name, id, Read::Fresh).await,
            None => Ok(None),
        }
    }

    /// Fails with `NOT_FOUND` unless a name still belongs to the topic with this id.
    pub async fn check_topic_id(&self, name: &TopicName, id: TopicId) -> Result<()> {
        if self.topic(name).await?.is_known_as(id) || self.topic_fresh(name).await?.is_known_as(id) {
            return Ok(());
        }
        let message = format!("topic {name} was deleted, and its name is now another topic's");
        Err(Error::new(ErrorCode::NOT_FOUND, message))
    }

    /// Notes that a topic with no partition count has a consumer that will never look for more partitions, so
    /// that it does not grow under that one. While the store that decides is away, this is left to the next.
    pub async fn note_unpartitioned_consumer(&self, name: &TopicName) -> Result<()> {
        let scope = Scope::Topic(name.clone());
        let is_news = |definition: &Definition| {
            !definition.has_unpartitioned_consumers
                && definition.topic.is_some_and(|shape| !shape.partitioned)
        };
        let known = self.local_lineage(&scope, Read::Cached).await?;
        if !known.last().is_some_and(|definition| is_news(definition)) || !self.0.authority.is_reachable() {
            return Ok(());
        }
        let note = |old: Option<&Definition>| {
            let mut definition = old.cloned().ok_or_else(|| scope.not_found())?;
            definition.has_unpartitioned_consumers |= is_news(&definition);
            Ok(Some(definition))
        };
        self.change(&scope, note).await
    }

    /// A condition that holds only until the topic with this id is deleted.
    pub fn alive(&self, id: TopicId) -> Condition {
        self.0.local.metadata.condition(&id_key(id), Expect::Exists)
    }

    pub(crate) fn compose(&self, name: &TopicName, lineage: &[Arc<Definition>]) -> Result<Topic> {
        let Some(definition) = lineage.get(2) else {
            return Err(Scope::Topic(name.clone()).lineage()[lineage.len()].not_found());
        };
        let shape = definition.topic.ok_or_else(|| {
            Error::new(ErrorCode::DAMAGED, format!("the record of topic {name} has no id: delete the topic"))
        })?;
        Ok(Topic {
            name: name.clone(),
            id: shape.id,
            incarnation: definition.shared.then_some(shape.incarnation),
            partitions: shape.partitions,
            partitioned: shape.partitioned,
            policies: self.effective(lineage),
        })
    }

    async fn usable_topic(&self, name: &TopicName, read: Read) -> Result<Topic> {
        let lineage = self.known_lineage(&Scope::Topic(name.clone()), read).await?;
        self.check_allowed_here(name, &lineage)?;
        self.compose(name, &lineage)
    }

    async fn topic_if_id(&self, name: &TopicName, id: TopicId, read: Read) -> Result<Option<Topic>> {
        if name.is_internal() {
            let namespace = name.namespace();
            if namespace.is_of_region() {
                return Ok(Some(self.compose_internal(&namespace, id, &[])));
            }
            let lineage = self.local_lineage(&Scope::Namespace(namespace.clone()), read).await?;
            return Ok((lineage.len() == 2).then(|| self.compose_internal(&namespace, id, &lineage)));
        }
        let lineage = self.local_lineage(&Scope::Topic(name.clone()), read).await?;
        let topic = (lineage.len() == 3).then(|| self.compose(name, &lineage)).transpose()?;
        Ok(topic.filter(|topic| topic.id == id))
    }

    pub(crate) fn check_allowed_here(&self, name: &TopicName, lineage: &[Arc<Definition>]) -> Result<()> {
        match lineage.first().and_then(|tenant| tenant.allowed_regions.as_ref()) {
            Some(allowed) if !allowed.contains(self.region()) => Err(Error::invalid(format!(
                "the tenant of topic {name} is not allowed in region {}: connect to one of {}",
                self.region(),
                rules::join(allowed)
            ))),
            _ => Ok(()),
        }
    }

    /// While the global store is away, the topic is made in this region alone, to be adopted later.
    async fn create_on_first_use(&self, scope: &Scope, partitions: Option<u32>) -> Result<()> {
        // Each attempt has its own id: an earlier one's may have been used and buried since.
        let make = |old: Option<&Definition>| match old {
            Some(_) => Err(scope.already_exists()),
            None => Ok(Some(self.new_topic(partitions, Policies::default()))),
        };
        let authority = &self.0.authority;
        let is_outage = |error: &Error| error.remedy() == Remedy::Retry && authority.config().is_global();
        let shared = if authority.is_reachable() { Some(self.change(scope, make).await) } else { None };
        let result = match shared.filter(|result| !result.as_ref().is_err_and(is_outage)) {
            Some(result) => result,
            None => {
                self.0.local.check_has_no_home(scope).await?;
                self.change_in(&self.0.local, scope, make).await
            }
        };
        result.or_else(|error| if error.code() == ErrorCode::ALREADY_EXISTS { Ok(()) } else { Err(error) })
    }
}
