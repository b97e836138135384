//! The admin calls on tenants, namespaces and topics. A `list_*` call gives one page, and an empty one is the end.

use geminga_protocol::admin::{NamespaceInfo, TenantInfo, TopicInfo};
use geminga_protocol::policy::{Policies, PolicyChange};
use geminga_protocol::{NamespaceName, Region, Result, TenantName, TopicId, TopicName};

use crate::catalog::Read;
use crate::{Catalog, Definition, Scope, Shape, mirrors, quorum, rules};

impl Catalog {
    /// Creates a tenant. `None` allows it in every region.
    pub async fn create_tenant(
        &self,
        name: &TenantName,
        allowed: Option<Vec<Region>>,
        policies: Policies,
    ) -> Result<()> {
        let definition = Definition { policies, allowed_regions: allowed, ..Definition::default() };
        self.create(Scope::Tenant(name.clone()), definition).await
    }

    /// Changes a tenant. `allowed` is left alone when the outer option is `None`.
    pub async fn update_tenant(
        &self,
        name: &TenantName,
        allowed: Option<Option<Vec<Region>>>,
        change: &PolicyChange,
    ) -> Result<()> {
        let edit = |tenant: &mut Definition| {
            if let Some(allowed) = &allowed {
                tenant.allowed_regions.clone_from(allowed);
            }
        };
        self.update(Scope::Tenant(name.clone()), change, edit).await
    }

    /// Describes a tenant.
    pub async fn describe_tenant(&self, name: &TenantName) -> Result<TenantInfo> {
        let lineage = self.lineage(&Scope::Tenant(name.clone()), Read::Fresh).await?;
        let Definition { policies, allowed_regions, .. } = (*lineage[0]).clone();
        Ok(TenantInfo { name: name.clone(), allowed_regions, policies })
    }

    /// Lists tenants.
    pub async fn list_tenants(&self, after: Option<&TenantName>) -> Result<Vec<TenantName>> {
        self.ready().await?;
        let page = self.0.local.scopes(Scope::LEVELS[0], after.cloned().map(Scope::Tenant).as_ref()).await?;
        Ok(page
            .into_iter()
            .filter_map(|scope| if let Scope::Tenant(name) = scope { Some(name) } else { None })
            .collect())
    }

    /// Deletes a tenant that has no namespaces.
    pub async fn delete_tenant(&self, name: &TenantName) -> Result<()> {
        self.change(&Scope::Tenant(name.clone()), |_| Ok(None)).await
    }

    /// Creates a namespace.
    pub async fn create_namespace(&self, name: &NamespaceName, policies: Policies) -> Result<()> {
        self.create(Scope::Namespace(name.clone()), Definition { policies, ..Definition::default() }).await
    }

    /// Changes a namespace's policies.
    pub async fn update_namespace(&self, name: &NamespaceName, change: &PolicyChange) -> Result<()> {
        self.update(Scope::Namespace(name.clone()), change, |_| {}).await
    }

    /// Describes a namespace.
    pub async fn describe_namespace(&self, name: &NamespaceName) -> Result<NamespaceInfo> {
        let lineage = self.lineage(&Scope::Namespace(name.clone()), Read::Fresh).await?;
        Ok(NamespaceInfo {
            home: None,
            name: name.clone(),
            policies: lineage[1].policies.clone(),
            effective: self.effective(&lineage),
        })
    }

    /// Lists a tenant's namespaces.
    pub async fn list_namespaces(
        &self,
        tenant: &TenantName,
        after: Option<&NamespaceName>,
    ) -> Result<Vec<NamespaceName>> {
        let page = self.children(Scope::Tenant(tenant.clone()), after.cloned().map(Scope::Namespace)).await?;
        Ok(page
            .into_iter()
            .filter_map(|scope| if let Scope::Namespace(name) = scope { Some(name) } else { None })
            .collect())
    }

    /// Deletes a namespace that has no topics, and its schema registry.
    pub async fn delete_namespace(&self, name: &NamespaceName) -> Result<()> {
        let delete = |old: Option<&Definition>| {
            let source = old.and_then(|old| old.policies.mirror_of.as_deref());
            mirrors::refuse(name, source.unwrap_or_default(), "cannot be deleted").map(|()| None)
        };
        self.change(&Scope::Namespace(name.clone()), delete).await?;
        // The note of it stays until it is done, so a later pass makes up for a failure.
        drop(self.0.local.erase_ended_registries().await);
        Ok(())
    }

    /// Creates a topic. With `None` it has one partition and is not marked as partitioned.
    pub async fn create_topic(
        &self,
        name: &TopicName,
        partitions: Option<u32>,
        policies: Policies,
    ) -> Result<()> {
        self.create(Scope::Topic(name.clone()), self.new_topic(partitions, policies)).await
    }

    /// Changes a topic's policies, and grows it to `partitions`.
    pub async fn update_topic(
        &self,
        name: &TopicName,
        partitions: Option<u32>,
        change: &PolicyChange,
    ) -> Result<()> {
        self.check_may_grow(name, partitions).await?;
        self.update(Scope::Topic(name.clone()), change, |definition| grow(definition, partitions)).await
    }

    /// Checks a topic as [`Catalog::create_topic`] or [`Catalog::update_topic`] would leave it, and changes nothing.
    pub async fn check_topic(
        &self,
        name: &TopicName,
        partitions: Option<u32>,
        change: &PolicyChange,
    ) -> Result<()> {
        let scope = Scope::Topic(name.clone());
        let above = self.lineage(&Scope::Namespace(name.namespace()), Read::Fresh).await?;
        let above: Vec<_> = above.iter().map(|level| (**level).clone()).collect();
        let old = self.known_lineage(&scope, Read::Fresh).await?.get(2).cloned();
        let mut new = old.as_deref().cloned().unwrap_or_else(|| self.new_topic(None, Policies::default()));
        new.policies.apply(change)?;
        grow(&mut new, partitions);
        rules::check(&scope, self.defaults(), &above, old.as_deref(), &new)
    }

    /// Describes a topic's configuration.
    pub async fn describe_topic(&self, name: &TopicName) -> Result<TopicInfo> {
        let lineage = self.lineage(&Scope::Topic(name.clone()), Read::Fresh).await?;
        let topic = self.compose(name, &lineage)?;
        Ok(TopicInfo {
            name: topic.name,
            id: topic.id,
            partitions: topic.partitions,
            partitioned: topic.partitioned,
            policies: lineage[2].policies.clone(),
            effective: topic.policies,
        })
    }

    /// Lists a namespace's topics.
    pub async fn list_topics(
        &self,
        namespace: &NamespaceName,
        after: Option<&TopicName>,
    ) -> Result<Vec<TopicName>> {
        let page =
            self.children(Scope::Namespace(namespace.clone()), after.cloned().map(Scope::Topic)).await?;
        Ok(page
            .into_iter()
            .filter_map(|scope| if let Scope::Topic(name) = scope { Some(name) } else { None })
            .collect())
    }

    /// Deletes a topic in every region. It goes to the trash, unless its trash time is 0.
    pub async fn delete_topic(&self, name: &TopicName) -> Result<()> {
        self.trash().delete(name).await
    }

    pub(crate) fn new_topic(&self, partitions: Option<u32>, policies: Policies) -> Definition {
        let id = TopicId(self.0.env.rng.u64());
        let shape = Shape {
            id,
            incarnation: id,
            partitions: partitions.unwrap_or(1),
            partitioned: partitions.is_some(),
        };
        Definition { policies, topic: Some(shape), ..Definition::default() }
    }

    pub(crate) async fn create(&self, scope: Scope, mut definition: Definition) -> Result<()> {
        mirrors::check_left_alone(&definition.policies, &[])?;
        definition.quorum_is_chosen = definition.policies.ack_quorum.is_some();
        self.change(&scope, |old| {
            if old.is_some() { Err(scope.already_exists()) } else { Ok(Some(definition.clone())) }
        })
        .await
    }

    pub(crate) async fn update(
        &self,
        scope: Scope,
        change: &PolicyChange,
        edit: impl Fn(&mut Definition),
    ) -> Result<()> {
        mirrors::check_left_alone(&change.set, &change.unset)?;
        let decide = |old: Option<&Definition>| {
            let mut definition = old.cloned().ok_or_else(|| scope.not_found())?;
            definition.policies.apply(change)?;
            quorum::note_choice(&mut definition, change);
            edit(&mut definition);
            Ok(Some(definition))
        };
        self.change(&scope, decide).await
    }

    async fn children(&self, parent: Scope, after: Option<Scope>) -> Result<Vec<Scope>> {
        self.lineage(&parent, Read::Fresh).await?;
        Ok(self.0.local.children(&parent, after.as_ref()).await?)
    }
}

pub(crate) fn grow(definition: &mut Definition, partitions: Option<u32>) {
    if let (Some(topic), Some(partitions)) = (&mut definition.topic, partitions) {
        topic.partitions = partitions;
        // Its consumers are started again under a count of 1, and then follow it as it grows.
        topic.partitioned |= partitions > 1 || std::mem::take(&mut definition.has_unpartitioned_consumers);
    }
}
