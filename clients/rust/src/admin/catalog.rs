//! The calls that any broker answers.

use geminga_protocol::admin::AdminClient;
use geminga_protocol::rpc::{Json, context};

use super::{Admin, ClusterStatus, NamespaceInfo, Policies, PolicyChange, TenantInfo, TopicInfo};
use crate::cluster::{Link, Repeat, answer};
use crate::{NamespaceName, Region, Result, SubscriptionName, TenantName, TopicName};

/// A closure that makes one call of the admin service with copies of these arguments.
macro_rules! call {
    ($method:ident($($argument:ident),*)) => {
        |link| {
            $(let $argument = $argument.clone();)*
            async move { link.$method(context(), $($argument),*).await }
        }
    };
}
pub(super) use call;

/// The cluster.
impl Admin {
    /// Describes the region: its brokers, its storage nodes and what is under-replicated.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        Ok(self.read(call!(cluster_status())).await?.0)
    }

    /// Checks once that the region can store, by a synced write, and returns its name.
    pub async fn check_health(&self) -> Result<Region> {
        let call = |link: Link<AdminClient>| async move { answer(link.check_health(context()).await) };
        Ok(self.cluster.ask_any(call).await?.1)
    }

    /// Starts moving every ledger off a storage node. [`Self::cluster_status`] shows when it has left.
    pub async fn decommission(&self, node: &str) -> Result<()> {
        self.set_leaving(node.into(), true).await
    }

    /// Puts a storage node that was decommissioned back in service.
    pub async fn recommission(&self, node: &str) -> Result<()> {
        self.set_leaving(node.into(), false).await
    }

    async fn set_leaving(&self, node: String, leaving: bool) -> Result<()> {
        self.write(Repeat::Safe, call!(decommission(node, leaving))).await
    }
}

/// Tenants.
impl Admin {
    /// Creates a tenant that may use the `allowed` regions, or with `None` every region.
    pub async fn create_tenant(
        &self,
        tenant: &str,
        allowed: Option<&[&str]>,
        policies: Policies,
    ) -> Result<()> {
        let (name, allowed, policies) = (tenant.parse::<TenantName>()?, regions(allowed)?, Json(policies));
        self.write(Repeat::Unsafe, call!(create_tenant(name, allowed, policies))).await
    }

    /// Changes a tenant's policies.
    pub async fn update_tenant(&self, tenant: &str, change: impl Into<PolicyChange>) -> Result<()> {
        self.change_tenant(tenant.parse()?, None, Json(change.into())).await
    }

    /// Sets the regions that a tenant may use. `None` allows every region.
    pub async fn allow_regions(&self, tenant: &str, allowed: Option<&[&str]>) -> Result<()> {
        self.change_tenant(tenant.parse()?, Some(regions(allowed)?), Json::default()).await
    }

    async fn change_tenant(
        &self,
        name: TenantName,
        allowed: Option<Option<Vec<Region>>>,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        self.write(Repeat::Safe, call!(update_tenant(name, allowed, change))).await
    }

    /// Describes a tenant.
    pub async fn describe_tenant(&self, tenant: &str) -> Result<TenantInfo> {
        let name: TenantName = tenant.parse()?;
        Ok(self.read(call!(describe_tenant(name))).await?.0)
    }

    /// Every tenant, in order.
    pub async fn list_tenants(&self) -> Result<Vec<TenantName>> {
        self.list(|link, after| async move { link.list_tenants(context(), after).await }).await
    }

    /// Deletes a tenant that has no namespaces.
    pub async fn delete_tenant(&self, tenant: &str) -> Result<()> {
        let name: TenantName = tenant.parse()?;
        self.write(Repeat::Unsafe, call!(delete_tenant(name))).await
    }
}

/// Namespaces, which are named `tenant/namespace`.
impl Admin {
    /// Creates a namespace.
    pub async fn create_namespace(&self, namespace: &str, policies: Policies) -> Result<()> {
        let (name, policies) = (namespace.parse::<NamespaceName>()?, Json(policies));
        self.write(Repeat::Unsafe, call!(create_namespace(name, policies))).await
    }

    /// Changes a namespace's policies.
    pub async fn update_namespace(&self, namespace: &str, change: impl Into<PolicyChange>) -> Result<()> {
        let (name, change) = (namespace.parse::<NamespaceName>()?, Json(change.into()));
        self.write(Repeat::Safe, call!(update_namespace(name, change))).await
    }

    /// Describes a namespace.
    pub async fn describe_namespace(&self, namespace: &str) -> Result<NamespaceInfo> {
        let name: NamespaceName = namespace.parse()?;
        Ok(self.read(call!(describe_namespace(name))).await?.0)
    }

    /// Every namespace of a tenant, in order.
    pub async fn list_namespaces(&self, tenant: &str) -> Result<Vec<NamespaceName>> {
        let name: &TenantName = &tenant.parse()?;
        self.list(|link, after| async move { link.list_namespaces(context(), name.clone(), after).await })
            .await
    }

    /// Deletes a namespace that has no topics.
    pub async fn delete_namespace(&self, namespace: &str) -> Result<()> {
        let name: NamespaceName = namespace.parse()?;
        self.write(Repeat::Unsafe, call!(delete_namespace(name))).await
    }
}

/// Topics and subscriptions.
impl Admin {
    /// Creates a topic. With `None` it has one partition and is not marked as partitioned.
    pub async fn create_topic(&self, topic: &str, partitions: Option<u32>, policies: Policies) -> Result<()> {
        let (name, policies) = (topic.parse::<TopicName>()?, Json(policies));
        self.write(Repeat::Unsafe, call!(create_topic(name, partitions, policies))).await
    }

    /// Changes a topic's policies, and grows it to `partitions`.
    pub async fn update_topic(
        &self,
        topic: &str,
        partitions: Option<u32>,
        change: impl Into<PolicyChange>,
    ) -> Result<()> {
        let (name, change) = (topic.parse::<TopicName>()?, Json(change.into()));
        self.write(Repeat::Safe, call!(update_topic(name, partitions, change))).await
    }

    /// A topic's configuration. Unlike [`Self::describe_topic`], it loads no partition.
    pub async fn topic_config(&self, topic: &str) -> Result<TopicInfo> {
        let name: TopicName = topic.parse()?;
        Ok(self.read(call!(describe_topic(name))).await?.0)
    }

    /// Every topic of a namespace, in order.
    pub async fn list_topics(&self, namespace: &str) -> Result<Vec<TopicName>> {
        let name: &NamespaceName = &namespace.parse()?;
        self.list(|link, after| async move { link.list_topics(context(), name.clone(), after).await }).await
    }

    /// Deletes a topic in every region. For its trash time, [`Self::restore_topic`] can bring it back.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        let name: TopicName = topic.parse()?;
        self.write(Repeat::Unsafe, call!(delete_topic(name))).await
    }

    /// The name of every subscription of a topic, in order.
    pub async fn list_subscriptions(&self, topic: &str) -> Result<Vec<SubscriptionName>> {
        let name: &TopicName = &topic.parse()?;
        self.list(|link, after| async move { link.list_subscriptions(context(), name.clone(), after).await })
            .await
    }

    /// Deletes a subscription, and ends its consumers with `NOT_FOUND`.
    pub async fn delete_subscription(&self, topic: &str, subscription: &str) -> Result<()> {
        let (topic, name) = (topic.parse::<TopicName>()?, subscription.parse::<SubscriptionName>()?);
        self.at_home(&topic.namespace(), Some(Repeat::Unsafe), call!(delete_subscription(topic, name))).await
    }
}

fn regions(names: Option<&[&str]>) -> Result<Option<Vec<Region>>> {
    names.map(|names| names.iter().map(|name| name.parse()).collect()).transpose()
}
