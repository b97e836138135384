//! A namespace's internal topic, in whose partitions its coordinators keep their state.
//!
//! It has an id like any topic, so its partitions are owned, fenced, repaired and recovered like any. It has no
//! [`Definition`], so it is in no listing, no other region and no trash, and does not keep its namespace from being
//! deleted. It is made on first use, and goes with the namespace.
//!
//! The region has one of its own, under [`NamespaceName::of_region`], for the transactions that may span namespaces. It is
//! stored by the region's defaults, and is never deleted.

use std::sync::Arc;

use geminga_metadata::{Txn, retry_conflicts};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{NamespaceName, Result, TopicId, TopicName};

use crate::catalog::Read;
use crate::config::id_key;
use crate::format::{InternalTopic, Named};
use crate::{Catalog, ChoreKind, Config, Definition, Scope, Topic};

/// How many partitions it has. Keys are placed by a hash over these, so the number is part of the format.
pub const INTERNAL_PARTITIONS: u32 = 16;

const INTERNAL: &str = "internal/";

fn key(namespace: &NamespaceName) -> String {
    format!("{INTERNAL}{namespace}")
}

/// Makes a transaction give a namespace's internal topic an id.
pub(crate) fn put(namespace: &NamespaceName, id: TopicId, txn: Txn) -> Txn {
    txn.put(&key(namespace), &InternalTopic { id }).put(&id_key(id), &Named(TopicName::internal(namespace)))
}

/// Makes a transaction end an id, and have its ledgers deleted.
pub(crate) fn retire(id: TopicId, txn: Txn) -> Txn {
    ChoreKind::TopicDeleted { id }.queue(txn.delete(&id_key(id)))
}

pub(crate) async fn id_of(
    config: &Config,
    namespace: &NamespaceName,
) -> geminga_metadata::Result<Option<TopicId>> {
    Ok(config.metadata.get::<InternalTopic>(&key(namespace)).await?.map(|stored| stored.value.id))
}

/// Makes the transaction that deletes a namespace from a region's store delete its internal topic too.
pub(crate) async fn delete(
    config: &Config,
    namespace: &NamespaceName,
    txn: Txn,
) -> geminga_metadata::Result<Txn> {
    let key = key(namespace);
    Ok(match config.metadata.get::<InternalTopic>(&key).await? {
        Some(stored) => retire(stored.value.id, txn.when_at(&key, stored.revision).delete(&key)),
        None => txn.when_absent(&key),
    })
}

impl Catalog {
    /// A namespace's internal topic, from the store. It is made if there is none, and its tenant is allowed here.
    pub async fn internal_topic(&self, namespace: &NamespaceName) -> Result<Topic> {
        let (local, scope) = (&self.0.local, Scope::Namespace(namespace.clone()));
        retry_conflicts(format!("the coordinators of {scope}"), || async {
            let lineage = self.internal_lineage(namespace).await?;
            if let Some(id) = id_of(local, namespace).await? {
                return Ok(Some(self.compose_internal(namespace, id, &lineage)));
            }
            self.check_allowed_here(&TopicName::internal(namespace), &lineage)?;
            let id = TopicId(self.0.env.rng.u64());
            let mut is_new = local.metadata.txn().when_absent(&key(namespace));
            if !namespace.is_of_region() {
                is_new = is_new.when_exists(&scope.key());
            }
            let made = put(namespace, id, is_new.when_absent(&id_key(id))).commit().await?;
            Ok(made.committed().map(|_| self.compose_internal(namespace, id, &lineage)))
        })
        .await
    }

    /// Whether a namespace has needed its internal topic yet. It fails if there is no such namespace.
    pub async fn has_internal_topic(&self, namespace: &NamespaceName) -> Result<bool> {
        self.internal_lineage(namespace).await?;
        Ok(id_of(&self.0.local, namespace).await?.is_some())
    }

    async fn internal_lineage(&self, namespace: &NamespaceName) -> Result<Vec<Arc<Definition>>> {
        if namespace.is_of_region() {
            return self.ready().await.map(|()| Vec::new());
        }
        self.lineage(&Scope::Namespace(namespace.clone()), Read::Fresh).await
    }

    /// The ids of the internal topics that a scope's policies apply to, from the store.
    pub async fn internal_topic_ids(&self, scope: &Scope) -> Result<Vec<TopicId>> {
        let local = &self.0.local;
        Ok(match scope {
            Scope::Tenant(name) => {
                let all = local.metadata.list_all::<InternalTopic>(&format!("{INTERNAL}{name}/")).await?;
                all.into_iter().map(|(_, stored)| stored.value.id).collect()
            }
            Scope::Namespace(name) => Vec::from_iter(id_of(local, name).await?),
            Scope::Topic(_) => Vec::new(),
        })
    }

    /// It is stored as its namespace's topics are, and no quota, rate or list of regions applies to it.
    pub(crate) fn compose_internal(
        &self,
        namespace: &NamespaceName,
        id: TopicId,
        lineage: &[Arc<Definition>],
    ) -> Topic {
        let inherited = self.effective(lineage);
        let mut policies = EffectivePolicies::default();
        policies.replicas = inherited.replicas;
        policies.ack_quorum = inherited.ack_quorum;
        policies.min_ack_quorum = inherited.min_ack_quorum;
        policies.group_retention_ms = inherited.group_retention_ms;
        Topic {
            name: TopicName::internal(namespace),
            id,
            incarnation: None,
            partitions: INTERNAL_PARTITIONS,
            partitioned: true,
            policies,
        }
    }
}
