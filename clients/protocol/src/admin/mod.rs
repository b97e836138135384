//! The service that manages tenants, namespaces, topics, subscriptions and the cluster.
//!
//! Any broker answers a call that names no [`PartitionRef`]; the others go to the partition's owner.

mod geo;
mod groups;
mod health;
mod homes;
mod losses;
mod mirror;
mod recovery;
mod reports;
mod trash;

use serde::{Deserialize, Serialize};

pub use geo::*;
pub use groups::*;
pub use health::*;
pub use homes::*;
pub use losses::*;
pub use mirror::*;
pub use recovery::*;
pub use reports::*;
pub use service::*;
pub use trash::*;

use crate::access::{Grants, Realm, Right};
use crate::messaging::{PartitionRef, Position};
use crate::policy::{Policies, PolicyChange};
use crate::rpc::{Json, Retired};
use crate::schema::{Schema, SchemaInfo, SchemaVersion};
use crate::transaction::{TransactionId, TransactionInfo};
use crate::{NamespaceName, Region, Result, RoleName, SubscriptionName, TenantName, TopicId, TopicName};

#[allow(missing_docs)] // tarpc generates items that cannot be documented.
mod service {
    use super::*;

    /// Administration. Methods are only ever appended.
    ///
    /// A `list_*` call returns one page of names in order, starting after `after`. An empty page is the end.
    #[tarpc::service]
    pub trait Admin {
        /// Describes the region: its brokers, its storage nodes and what is under-replicated.
        async fn cluster_status() -> Result<Json<ClusterStatus>>;
        /// Starts moving every ledger off a storage node, or with `false` puts it back in service.
        async fn decommission(node: String, leaving: bool) -> Result<()>;

        /// Creates a tenant. `None` allows it in every region.
        async fn create_tenant(
            name: TenantName,
            allowed: Option<Vec<Region>>,
            policies: Json<Policies>,
        ) -> Result<()>;
        /// Changes a tenant. `allowed` is left alone when the outer option is `None`.
        async fn update_tenant(
            name: TenantName,
            allowed: Option<Option<Vec<Region>>>,
            change: Json<PolicyChange>,
        ) -> Result<()>;
        /// Describes a tenant.
        async fn describe_tenant(name: TenantName) -> Result<Json<TenantInfo>>;
        /// Lists tenants.
        async fn list_tenants(after: Option<TenantName>) -> Result<Vec<TenantName>>;
        /// Deletes a tenant that has no namespaces.
        async fn delete_tenant(name: TenantName) -> Result<()>;

        /// Creates a namespace.
        async fn create_namespace(name: NamespaceName, policies: Json<Policies>) -> Result<()>;
        /// Changes a namespace's policies.
        async fn update_namespace(name: NamespaceName, change: Json<PolicyChange>) -> Result<()>;
        /// Describes a namespace.
        async fn describe_namespace(name: NamespaceName) -> Result<Json<NamespaceInfo>>;
        /// Lists a tenant's namespaces.
        async fn list_namespaces(
            tenant: TenantName,
            after: Option<NamespaceName>,
        ) -> Result<Vec<NamespaceName>>;
        /// Deletes a namespace that has no topics.
        async fn delete_namespace(name: NamespaceName) -> Result<()>;

        /// Creates a topic. With `None` it has one partition and is not marked as partitioned.
        async fn create_topic(
            name: TopicName,
            partitions: Option<u32>,
            policies: Json<Policies>,
        ) -> Result<()>;
        /// Changes a topic's policies, and grows it to `partitions`.
        async fn update_topic(
            name: TopicName,
            partitions: Option<u32>,
            change: Json<PolicyChange>,
        ) -> Result<()>;
        /// Describes a topic's configuration.
        async fn describe_topic(name: TopicName) -> Result<Json<TopicInfo>>;
        /// Lists a namespace's topics.
        async fn list_topics(namespace: NamespaceName, after: Option<TopicName>) -> Result<Vec<TopicName>>;
        /// Deletes a topic. It goes to the trash with its messages and subscriptions, unless its trash time is 0.
        async fn delete_topic(name: TopicName) -> Result<()>;

        /// Registers a subscription. `Latest` is fixed on each partition when its owner next hears of the
        /// subscription, which [`Admin::describe_partition`] forces.
        async fn create_subscription(
            topic: TopicName,
            name: SubscriptionName,
            start: Position,
            replicated: bool,
        ) -> Result<()>;
        /// Lists a topic's subscriptions.
        async fn list_subscriptions(
            topic: TopicName,
            after: Option<SubscriptionName>,
        ) -> Result<Vec<SubscriptionName>>;
        /// Deletes a subscription, and ends its consumers with `NOT_FOUND`.
        async fn delete_subscription(topic: TopicName, name: SubscriptionName) -> Result<()>;

        /// Describes a partition's ledgers, producers and subscriptions, loading it if it is idle.
        async fn describe_partition(partition: PartitionRef) -> Result<Json<PartitionInfo>>;
        /// Moves a subscription in one partition. The answer comes once that is durable.
        async fn move_cursor(
            partition: PartitionRef,
            name: SubscriptionName,
            change: CursorMove,
        ) -> Result<()>;
        /// Compacts a partition up to its present end. The answer comes when that is done.
        async fn compact(partition: PartitionRef) -> Result<()>;
        /// Closes a partition as for a move, so that its clients attach again.
        async fn unload(partition: PartitionRef) -> Result<()>;

        /// Registers a schema, or finds the version that it is already.
        async fn upload_schema(topic: TopicName, schema: Schema) -> Result<SchemaVersion>;
        /// Fails as an upload would, and changes nothing. The answer is the version that it is already.
        async fn check_schema(topic: TopicName, schema: Schema) -> Result<Option<SchemaVersion>>;
        /// One version of a topic's schema, or the latest.
        async fn get_schema(topic: TopicName, version: Option<SchemaVersion>) -> Result<SchemaInfo>;
        /// Lists the versions that are not deleted.
        async fn list_schemas(topic: TopicName, after: Option<SchemaVersion>) -> Result<Vec<SchemaInfo>>;
        /// Deletes every version, and answers with the last. Messages that name one still find it.
        async fn delete_schemas(topic: TopicName) -> Result<SchemaVersion>;

        /// Lists the instance's regions.
        async fn list_regions() -> Result<Json<Vec<RegionStatus>>>;
        /// Says what the other regions lack of this one, in one topic or in all.
        async fn geo_status(topic: Option<TopicName>) -> Result<Json<GeoStatus>>;
        /// Changes a link or a region's standing.
        async fn change_geo(change: Json<GeoChange>) -> Result<()>;

        /// Checks that the region can store, by a synced write, and returns its name.
        async fn check_health() -> Result<Region>;

        /// Keeps a place.
        async fn retired_group_call(retired: Retired) -> Result<()>;

        /// The rights that are given on a tenant or a namespace itself.
        async fn list_grants(realm: Realm) -> Result<Json<Grants>>;
        /// Takes the `revoked` rights from a role, and gives it the `granted`.
        async fn change_rights(
            realm: Realm,
            role: RoleName,
            granted: Vec<Right>,
            revoked: Vec<Right>,
        ) -> Result<()>;

        /// Checks that the region can store, as [`Admin::check_health`] does, and gathers its nodes' problems.
        async fn health_report() -> Result<Json<HealthReport>>;
        /// Keeps a place.
        async fn retired_list_brokers(retired: Retired) -> Result<()>;

        /// Lists the deleted topics that the region still has.
        async fn list_trash(after: Option<String>) -> Result<Json<TrashPage>>;
        /// Brings a deleted topic back in every region. With no `id` it is the one that was deleted last.
        async fn restore_topic(
            name: TopicName,
            id: Option<TopicId>,
            new_name: Option<TopicName>,
        ) -> Result<()>;
        /// Erases a deleted topic in every region. With no `id` it erases all of that name.
        async fn purge_topic(name: TopicName, id: Option<TopicId>) -> Result<()>;

        /// Says what giving up these storage nodes would lose, and with `accept_loss` does it.
        async fn give_up(nodes: Vec<String>, accept_loss: bool) -> Result<Json<LossReport>>;
        /// Lists what was lost with storage nodes that were given up.
        async fn list_losses() -> Result<Json<LossReport>>;

        /// Rebuilds the region's metadata store from its storage nodes, if they refuse it or `force` is set.
        async fn recover_cluster(force: bool) -> Result<Json<RecoveryReport>>;

        /// Raises the active format level, or fails with `BUSY` and names who does not read the new one.
        async fn upgrade() -> Result<Json<LevelChange>>;

        /// Lists a namespace's consumer groups.
        async fn list_groups(
            namespace: NamespaceName,
            after: Option<SubscriptionName>,
        ) -> Result<Json<Vec<GroupSummary>>>;
        /// Describes a consumer group's members and what they hold.
        async fn describe_group(
            namespace: NamespaceName,
            name: SubscriptionName,
        ) -> Result<Json<GroupDetails>>;
        /// Deletes a consumer group's commits in every region, or fails with `BUSY` if it has members in this one.
        async fn delete_group(namespace: NamespaceName, name: SubscriptionName) -> Result<()>;

        /// Lists a page of a namespace's transactions that have not ended. An empty one is the end.
        async fn list_transactions(
            namespace: NamespaceName,
            after: Option<TransactionId>,
        ) -> Result<Json<Vec<TransactionInfo>>>;
        /// Aborts a transaction and fences its producer, or fails with `NOT_OPEN` if it has been committed.
        async fn abort_transaction(namespace: NamespaceName, id: TransactionId) -> Result<()>;

        /// Makes a namespace that has no topics a mirror of an outside Kafka, or gives a mirror new settings.
        async fn start_mirror(namespace: NamespaceName, source: Json<MirrorSource>) -> Result<()>;
        /// Says how far behind a mirror is, and what is wrong with it.
        async fn mirror_status(namespace: NamespaceName) -> Result<Json<MirrorStatus>>;
        /// Has a mirror stop copying and forget its credentials. The namespace still takes no writes.
        async fn stop_mirror(namespace: NamespaceName) -> Result<()>;
        /// Ends a mirror and lets clients write, or fails with `BUSY` and says what would be lost or repeated.
        async fn cut_over_mirror(namespace: NamespaceName, terms: Json<CutOver>) -> Result<()>;
    }
}

/// A move of a subscription that is not an ack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub enum CursorMove {
    /// Everything before the position counts as done and everything from it on as not. Attached consumers
    /// get `DETACHED`, so that they drop what they prefetched. The position is not [`Position::Id`] of
    /// another partition: the client turns that into a time.
    Seek(Position),
    /// The oldest unacked messages count as done, up to this many.
    Skip(u64),
}
