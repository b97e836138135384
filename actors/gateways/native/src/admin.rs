//! The admin service, which is the catalog's and the broker's calls, each behind the right that it needs.

use geminga_broker::MirrorControl;
use geminga_protocol::access::{Grants, Realm, Right};
use geminga_protocol::admin::*;
use geminga_protocol::messaging::{PartitionRef, Position};
use geminga_protocol::policy::{Policies, PolicyChange};
use geminga_protocol::rpc::{Json, Retired};
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaVersion};
use geminga_protocol::transaction::{TransactionId, TransactionInfo};
use geminga_protocol::{
    NamespaceName, Region, Result, RoleName, SubscriptionName, TenantName, TopicId, TopicName,
};
use geminga_security::Action::{self, Consume, Describe, Monitor};
use geminga_security::Resource;
use tarpc::context::Context;

use crate::caller::Caller;
use crate::trash;

pub(crate) struct Call<'a> {
    pub caller: &'a Caller,
    pub mirrors: &'a dyn MirrorControl,
}

impl Admin for Call<'_> {
    async fn cluster_status(self, _: Context) -> Result<Json<ClusterStatus>> {
        self.caller.may(Monitor, Resource::Region).await?.cluster_status().await.map(Json)
    }

    async fn list_regions(self, _: Context) -> Result<Json<Vec<RegionStatus>>> {
        let broker = self.caller.may(Describe, Resource::Region).await?;
        Ok(Json(broker.remotes().regions(broker)))
    }

    async fn geo_status(self, _: Context, topic: Option<TopicName>) -> Result<Json<GeoStatus>> {
        let broker = match &topic {
            Some(topic) => self.caller.may(Describe, topic).await?,
            None => self.caller.may(Monitor, Resource::Region).await?,
        };
        broker.geo_status(topic).await.map(Json)
    }

    async fn change_geo(self, _: Context, change: Json<GeoChange>) -> Result<()> {
        let broker = self.caller.may(Action::Admin, Resource::Region).await?;
        broker.remotes().change(broker, change.0).await
    }

    async fn check_health(self, _: Context) -> Result<Region> {
        let broker = self.caller.may(Describe, Resource::Region).await?;
        broker.check_health().await.map(|()| broker.catalog().region().clone())
    }

    async fn health_report(self, _: Context) -> Result<Json<HealthReport>> {
        let mut report = self.caller.may(Describe, Resource::Region).await?.health_report().await;
        // A problem may name any tenant's topics.
        if self.caller.may(Monitor, Resource::Region).await.is_err() {
            for problem in &mut report.problems {
                problem.subject.clear();
                problem.message = "only a role that may monitor the region sees more".into();
            }
            report.problems.dedup();
        }
        Ok(Json(report))
    }

    async fn retired_group_call(self, _: Context, retired: Retired) -> Result<()> {
        match retired {}
    }

    async fn retired_list_brokers(self, _: Context, retired: Retired) -> Result<()> {
        match retired {}
    }

    async fn upgrade(self, _: Context) -> Result<Json<LevelChange>> {
        self.caller.may(Action::Admin, Resource::Region).await?.upgrade().await.map(Json)
    }

    async fn decommission(self, _: Context, node: String, leaving: bool) -> Result<()> {
        self.caller.may(Action::Admin, Resource::Region).await?.decommission(&node, leaving).await
    }

    async fn give_up(self, _: Context, nodes: Vec<String>, accept_loss: bool) -> Result<Json<LossReport>> {
        self.caller.may(Action::Admin, Resource::Region).await?.give_up(&nodes, accept_loss).await.map(Json)
    }

    async fn list_losses(self, _: Context) -> Result<Json<LossReport>> {
        self.caller.may(Monitor, Resource::Region).await?.losses().await.map(Json)
    }

    async fn recover_cluster(self, _: Context, force: bool) -> Result<Json<RecoveryReport>> {
        self.caller.may(Action::Admin, Resource::Region).await?.recover_cluster(force).await.map(Json)
    }

    async fn create_tenant(
        self,
        _: Context,
        name: TenantName,
        allowed: Option<Vec<Region>>,
        policies: Json<Policies>,
    ) -> Result<()> {
        self.caller
            .may(Action::Admin, Resource::Region)
            .await?
            .catalog()
            .create_tenant(&name, allowed, policies.0)
            .await
    }

    async fn update_tenant(
        self,
        _: Context,
        name: TenantName,
        allowed: Option<Option<Vec<Region>>>,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        let resource = if allowed.is_some() { Resource::Region } else { (&name).into() };
        self.caller
            .may(Action::Admin, resource)
            .await?
            .catalog()
            .update_tenant(&name, allowed, &change.0)
            .await
    }

    async fn describe_tenant(self, _: Context, name: TenantName) -> Result<Json<TenantInfo>> {
        self.caller.may(Describe, &name).await?.catalog().describe_tenant(&name).await.map(Json)
    }

    async fn list_tenants(self, _: Context, after: Option<TenantName>) -> Result<Vec<TenantName>> {
        self.caller
            .may(Describe, Resource::Region)
            .await?
            .guard()
            .tenants(&self.caller.principal, after)
            .await
    }

    async fn delete_tenant(self, _: Context, name: TenantName) -> Result<()> {
        self.caller.may(Action::Admin, Resource::Region).await?.catalog().delete_tenant(&name).await
    }

    async fn create_namespace(self, _: Context, name: NamespaceName, policies: Json<Policies>) -> Result<()> {
        self.caller
            .may(Action::Admin, &name.tenant())
            .await?
            .catalog()
            .create_namespace(&name, policies.0)
            .await
    }

    async fn update_namespace(
        self,
        _: Context,
        name: NamespaceName,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        self.caller.may(Action::Admin, &name).await?.catalog().update_namespace(&name, &change.0).await
    }

    async fn describe_namespace(self, _: Context, name: NamespaceName) -> Result<Json<NamespaceInfo>> {
        let broker = self.caller.may(Describe, &name).await?;
        let home = broker.remotes().homes().into_iter().find(|home| home.namespace == name);
        Ok(Json(NamespaceInfo { home, ..broker.catalog().describe_namespace(&name).await? }))
    }

    async fn list_namespaces(
        self,
        _: Context,
        tenant: TenantName,
        after: Option<NamespaceName>,
    ) -> Result<Vec<NamespaceName>> {
        self.caller
            .may(Describe, &tenant)
            .await?
            .guard()
            .namespaces(&self.caller.principal, &tenant, after)
            .await
    }

    async fn delete_namespace(self, _: Context, name: NamespaceName) -> Result<()> {
        self.caller.may(Action::Admin, &name.tenant()).await?.catalog().delete_namespace(&name).await
    }

    async fn create_topic(
        self,
        _: Context,
        name: TopicName,
        partitions: Option<u32>,
        policies: Json<Policies>,
    ) -> Result<()> {
        self.caller
            .may(Action::Admin, &name)
            .await?
            .catalog()
            .create_topic(&name, partitions, policies.0)
            .await
    }

    async fn update_topic(
        self,
        _: Context,
        name: TopicName,
        partitions: Option<u32>,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        self.caller
            .may(Action::Admin, &name)
            .await?
            .catalog()
            .update_topic(&name, partitions, &change.0)
            .await
    }

    async fn describe_topic(self, _: Context, name: TopicName) -> Result<Json<TopicInfo>> {
        self.caller.may(Describe, &name).await?.catalog().describe_topic(&name).await.map(Json)
    }

    async fn list_topics(
        self,
        _: Context,
        namespace: NamespaceName,
        after: Option<TopicName>,
    ) -> Result<Vec<TopicName>> {
        self.caller.may(Describe, &namespace).await?.catalog().list_topics(&namespace, after.as_ref()).await
    }

    async fn delete_topic(self, _: Context, name: TopicName) -> Result<()> {
        self.caller.may(Action::Admin, &name).await?.catalog().delete_topic(&name).await
    }

    async fn list_trash(self, _: Context, after: Option<String>) -> Result<Json<TrashPage>> {
        trash::list(self.caller, after).await.map(Json)
    }

    async fn restore_topic(
        self,
        _: Context,
        name: TopicName,
        id: Option<TopicId>,
        new_name: Option<TopicName>,
    ) -> Result<()> {
        trash::restore(self.caller, name, id, new_name).await
    }

    async fn purge_topic(self, _: Context, name: TopicName, id: Option<TopicId>) -> Result<()> {
        trash::purge(self.caller, name, id).await
    }

    async fn create_subscription(
        self,
        _: Context,
        topic: TopicName,
        name: SubscriptionName,
        start: Position,
        replicated: bool,
    ) -> Result<()> {
        self.caller
            .may(Consume, &topic)
            .await?
            .catalog()
            .create_subscription(&topic, &name, start, replicated)
            .await
            .map(drop)
    }

    async fn list_subscriptions(
        self,
        _: Context,
        topic: TopicName,
        after: Option<SubscriptionName>,
    ) -> Result<Vec<SubscriptionName>> {
        self.caller.may(Describe, &topic).await?.catalog().list_subscriptions(&topic, after.as_ref()).await
    }

    async fn delete_subscription(self, _: Context, topic: TopicName, name: SubscriptionName) -> Result<()> {
        self.caller.may(Consume, &topic).await?.delete_subscription(&topic, &name).await
    }

    async fn list_groups(
        self,
        _: Context,
        namespace: NamespaceName,
        after: Option<SubscriptionName>,
    ) -> Result<Json<Vec<GroupSummary>>> {
        self.caller.may(Describe, &namespace).await?.list_groups(&namespace, after.as_ref()).await.map(Json)
    }

    async fn describe_group(
        self,
        _: Context,
        namespace: NamespaceName,
        name: SubscriptionName,
    ) -> Result<Json<GroupDetails>> {
        self.caller.may(Describe, &namespace).await?.group(&namespace, name).details().await.map(Json)
    }

    async fn delete_group(self, _: Context, namespace: NamespaceName, name: SubscriptionName) -> Result<()> {
        self.caller.may(Consume, &namespace).await?.group(&namespace, name).delete_anywhere().await
    }

    async fn list_transactions(
        self,
        _: Context,
        namespace: NamespaceName,
        after: Option<TransactionId>,
    ) -> Result<Json<Vec<TransactionInfo>>> {
        let broker = self.caller.may(Describe, &namespace).await?;
        broker.catalog().describe_namespace(&namespace).await?;
        broker.transactions(&namespace).list(after).await.map(Json)
    }

    async fn abort_transaction(self, _: Context, namespace: NamespaceName, id: TransactionId) -> Result<()> {
        self.caller.may(Action::Admin, &namespace).await?.transactions(&namespace).abort(id).await
    }

    async fn start_mirror(
        self,
        _: Context,
        namespace: NamespaceName,
        source: Json<MirrorSource>,
    ) -> Result<()> {
        // The brokers connect to whatever address it names, which is not for a tenant to choose.
        self.caller.may(Action::Admin, Resource::Region).await?;
        self.mirrors.start(&namespace, source.0).await
    }

    async fn mirror_status(self, _: Context, namespace: NamespaceName) -> Result<Json<MirrorStatus>> {
        self.caller.may(Describe, &namespace).await?;
        self.mirrors.status(&namespace).await.map(Json)
    }

    async fn stop_mirror(self, _: Context, namespace: NamespaceName) -> Result<()> {
        self.caller.may(Action::Admin, &namespace).await?;
        self.mirrors.stop(&namespace).await
    }

    async fn cut_over_mirror(self, _: Context, namespace: NamespaceName, terms: Json<CutOver>) -> Result<()> {
        self.caller.may(Action::Admin, &namespace).await?;
        self.mirrors.cut_over(&namespace, terms.0).await
    }

    async fn describe_partition(self, _: Context, partition: PartitionRef) -> Result<Json<PartitionInfo>> {
        self.caller.partition(Describe, &partition).await?.describe().await.map(Json)
    }

    async fn move_cursor(
        self,
        _: Context,
        partition: PartitionRef,
        name: SubscriptionName,
        change: CursorMove,
    ) -> Result<()> {
        self.caller.partition(Consume, &partition).await?.move_cursor(&name, change).await
    }

    async fn compact(self, _: Context, partition: PartitionRef) -> Result<()> {
        self.caller.partition(Action::Admin, &partition).await?.compact().await
    }

    async fn unload(self, _: Context, partition: PartitionRef) -> Result<()> {
        self.caller.partition(Action::Admin, &partition).await?.unload().await;
        Ok(())
    }

    async fn upload_schema(self, _: Context, topic: TopicName, schema: Schema) -> Result<SchemaVersion> {
        self.caller.may(Action::Admin, &topic).await?.catalog().upload_schema(&topic, &schema).await
    }

    async fn check_schema(
        self,
        _: Context,
        topic: TopicName,
        schema: Schema,
    ) -> Result<Option<SchemaVersion>> {
        self.caller.may(Describe, &topic).await?.catalog().check_schema(&topic, &schema).await
    }

    async fn get_schema(
        self,
        _: Context,
        topic: TopicName,
        version: Option<SchemaVersion>,
    ) -> Result<SchemaInfo> {
        self.caller.may(Describe, &topic).await?.catalog().schema(&topic, version).await
    }

    async fn list_schemas(
        self,
        _: Context,
        topic: TopicName,
        after: Option<SchemaVersion>,
    ) -> Result<Vec<SchemaInfo>> {
        self.caller.may(Describe, &topic).await?.catalog().list_schemas(&topic, after).await
    }

    async fn delete_schemas(self, _: Context, topic: TopicName) -> Result<SchemaVersion> {
        self.caller.may(Action::Admin, &topic).await?.catalog().delete_schemas(&topic).await
    }

    async fn list_grants(self, _: Context, realm: Realm) -> Result<Json<Grants>> {
        self.caller.may(Action::Admin, &realm).await?.catalog().grants(&realm).await.map(Json)
    }

    async fn change_rights(
        self,
        _: Context,
        realm: Realm,
        role: RoleName,
        granted: Vec<Right>,
        revoked: Vec<Right>,
    ) -> Result<()> {
        self.caller
            .may(Action::Admin, &realm)
            .await?
            .catalog()
            .change_rights(&realm, &role, &granted, &revoked)
            .await
    }
}
