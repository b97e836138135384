//! The admin service, which is the catalog's and the broker's calls under other names.

use geminga_broker::Broker;
use geminga_protocol::admin::*;
use geminga_protocol::messaging::{PartitionRef, Position};
use geminga_protocol::policy::{Policies, PolicyChange};
use geminga_protocol::rpc::Json;
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaVersion};
use geminga_protocol::{NamespaceName, Region, Result, SubscriptionName, TenantName, TopicName};
use tarpc::context::Context;

pub(crate) struct Call<'a>(pub &'a Broker);

impl Admin for Call<'_> {
    async fn cluster_status(self, _: Context) -> Result<Json<ClusterStatus>> {
        self.0.cluster_status().await.map(Json)
    }

    async fn list_regions(self, _: Context) -> Result<Json<Vec<RegionStatus>>> {
        Ok(Json(self.0.followers().regions(self.0)))
    }

    async fn geo_status(self, _: Context, topic: Option<TopicName>) -> Result<Json<GeoStatus>> {
        self.0.followers().status(self.0, topic).await.map(Json)
    }

    async fn change_geo(self, _: Context, change: Json<GeoChange>) -> Result<()> {
        self.0.followers().change(change.0).await
    }

    async fn check_health(self, _: Context) -> Result<Region> {
        self.0.check_health().await.map(|()| self.0.catalog().region().clone())
    }

    async fn group_call(self, _: Context, _: GroupCall) -> Result<Option<Commit>> {
        Err(geminga_protocol::Error::invalid("this broker has no consumer groups"))
    }

    async fn decommission(self, _: Context, node: String, leaving: bool) -> Result<()> {
        self.0.decommission(&node, leaving).await
    }

    async fn create_tenant(
        self,
        _: Context,
        name: TenantName,
        allowed: Option<Vec<Region>>,
        policies: Json<Policies>,
    ) -> Result<()> {
        self.0.catalog().create_tenant(&name, allowed, policies.0).await
    }

    async fn update_tenant(
        self,
        _: Context,
        name: TenantName,
        allowed: Option<Option<Vec<Region>>>,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        self.0.catalog().update_tenant(&name, allowed, &change.0).await
    }

    async fn describe_tenant(self, _: Context, name: TenantName) -> Result<Json<TenantInfo>> {
        self.0.catalog().describe_tenant(&name).await.map(Json)
    }

    async fn list_tenants(self, _: Context, after: Option<TenantName>) -> Result<Vec<TenantName>> {
        self.0.catalog().list_tenants(after.as_ref()).await
    }

    async fn delete_tenant(self, _: Context, name: TenantName) -> Result<()> {
        self.0.catalog().delete_tenant(&name).await
    }

    async fn create_namespace(self, _: Context, name: NamespaceName, policies: Json<Policies>) -> Result<()> {
        self.0.catalog().create_namespace(&name, policies.0).await
    }

    async fn update_namespace(
        self,
        _: Context,
        name: NamespaceName,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        self.0.catalog().update_namespace(&name, &change.0).await
    }

    async fn describe_namespace(self, _: Context, name: NamespaceName) -> Result<Json<NamespaceInfo>> {
        self.0.catalog().describe_namespace(&name).await.map(Json)
    }

    async fn list_namespaces(
        self,
        _: Context,
        tenant: TenantName,
        after: Option<NamespaceName>,
    ) -> Result<Vec<NamespaceName>> {
        self.0.catalog().list_namespaces(&tenant, after.as_ref()).await
    }

    async fn delete_namespace(self, _: Context, name: NamespaceName) -> Result<()> {
        self.0.catalog().delete_namespace(&name).await
    }

    async fn create_topic(
        self,
        _: Context,
        name: TopicName,
        partitions: Option<u32>,
        policies: Json<Policies>,
    ) -> Result<()> {
        self.0.catalog().create_topic(&name, partitions, policies.0).await
    }

    async fn update_topic(
        self,
        _: Context,
        name: TopicName,
        partitions: Option<u32>,
        change: Json<PolicyChange>,
    ) -> Result<()> {
        self.0.catalog().update_topic(&name, partitions, &change.0).await
    }

    async fn describe_topic(self, _: Context, name: TopicName) -> Result<Json<TopicInfo>> {
        self.0.catalog().describe_topic(&name).await.map(Json)
    }

    async fn list_topics(
        self,
        _: Context,
        namespace: NamespaceName,
        after: Option<TopicName>,
    ) -> Result<Vec<TopicName>> {
        self.0.catalog().list_topics(&namespace, after.as_ref()).await
    }

    async fn delete_topic(self, _: Context, name: TopicName) -> Result<()> {
        self.0.catalog().delete_topic(&name).await
    }

    async fn create_subscription(
        self,
        _: Context,
        topic: TopicName,
        name: SubscriptionName,
        start: Position,
        replicated: bool,
    ) -> Result<()> {
        self.0.catalog().create_subscription(&topic, &name, start, replicated).await.map(drop)
    }

    async fn list_subscriptions(
        self,
        _: Context,
        topic: TopicName,
        after: Option<SubscriptionName>,
    ) -> Result<Vec<SubscriptionName>> {
        self.0.catalog().list_subscriptions(&topic, after.as_ref()).await
    }

    async fn delete_subscription(self, _: Context, topic: TopicName, name: SubscriptionName) -> Result<()> {
        self.0.catalog().delete_subscription(&topic, &name).await
    }

    async fn describe_partition(self, _: Context, partition: PartitionRef) -> Result<Json<PartitionInfo>> {
        self.0.partition(&partition).await?.describe().await.map(Json)
    }

    async fn move_cursor(
        self,
        _: Context,
        partition: PartitionRef,
        name: SubscriptionName,
        change: CursorMove,
    ) -> Result<()> {
        self.0.partition(&partition).await?.move_cursor(&name, change).await
    }

    async fn compact(self, _: Context, partition: PartitionRef) -> Result<()> {
        self.0.partition(&partition).await?.compact().await
    }

    async fn unload(self, _: Context, partition: PartitionRef) -> Result<()> {
        self.0.partition(&partition).await?.unload().await;
        Ok(())
    }

    async fn upload_schema(self, _: Context, topic: TopicName, schema: Schema) -> Result<SchemaVersion> {
        self.0.catalog().upload_schema(&topic, &schema).await
    }

    async fn check_schema(
        self,
        _: Context,
        topic: TopicName,
        schema: Schema,
    ) -> Result<Option<SchemaVersion>> {
        self.0.catalog().check_schema(&topic, &schema).await
    }

    async fn get_schema(
        self,
        _: Context,
        topic: TopicName,
        version: Option<SchemaVersion>,
    ) -> Result<SchemaInfo> {
        self.0.catalog().schema(&topic, version).await
    }

    async fn list_schemas(
        self,
        _: Context,
        topic: TopicName,
        after: Option<SchemaVersion>,
    ) -> Result<Vec<SchemaInfo>> {
        self.0.catalog().list_schemas(&topic, after).await
    }

    async fn delete_schemas(self, _: Context, topic: TopicName) -> Result<SchemaVersion> {
        self.0.catalog().delete_schemas(&topic).await
    }
}
