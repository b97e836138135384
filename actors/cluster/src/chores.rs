//! The catalog's chores, which the region's first broker does.

use geminga_catalog::{Chore, ChoreKind, Scope};
use geminga_metadata::{Metadata, Txn};
use geminga_protocol::{Result, TopicId};

use crate::RegionServices;
use crate::records::{AWAKE, CHAINS, OWNERS, Ownership, PartitionKey, Wake, linked_ledger};

/// Does all that are due, if this broker is the first.
pub async fn do_chores(services: &RegionServices) -> Result<()> {
    let mut last: Option<Chore> = None;
    while services.cluster.is_first() {
        let chores = services.catalog.chores(last.as_ref()).await?;
        for chore in &chores {
            match &chore.kind {
                ChoreKind::TopicDeleted { id } => remove_topic(services, *id).await?,
                ChoreKind::Review(scope) => review(services, scope).await?,
            }
            services.catalog.finish_chore(chore).await?;
        }
        last = chores.into_iter().next_back();
        if last.is_none() {
            break;
        }
    }
    Ok(())
}

/// Removes what a deleted topic left. Each step is a transaction, so it can stop anywhere and start over.
async fn remove_topic(services: &RegionServices, topic: TopicId) -> Result<()> {
    // Without its ownership record no owner can add a ledger, and a deleted topic cannot be acquired.
    let metadata = &services.metadata;
    loop {
        let prefix = format!("{OWNERS}{topic}/");
        let page = metadata.list::<Ownership>(&prefix, None, Txn::OPS_MAX / 4).await?;
        let mut txn = metadata.txn();
        for (index, stored) in &page.items {
            txn =
                txn.when_at(&format!("{prefix}{index}"), stored.revision).delete(&format!("{prefix}{index}"));
            if let Ok(index) = index.parse() {
                let key = PartitionKey { topic, index };
                txn = txn
                    .delete(&key.backlog_key())
                    .delete(&key.wake_key(AWAKE))
                    .delete(&key.wake_key(stored.value.wake.unwrap_or(AWAKE)));
            }
        }
        if page.items.is_empty() {
            break;
        }
        // After a conflict, the next page holds the same records.
        let _ = txn.commit().await?;
    }
    loop {
        let prefix = format!("{CHAINS}{topic}/");
        let page = metadata.list_keys(&prefix, None, Metadata::PAGE_MAX).await?;
        let links =
            page.items.iter().filter_map(|(key, _)| Some((format!("{prefix}{key}"), linked_ledger(key)?)));
        for (key, ledger) in links {
            services.ledgers.delete(ledger, None, metadata.txn().delete(&key)).await?;
        }
        if page.next.is_none() {
            return Ok(());
        }
    }
}

/// Wakes every partition of a scope that has ever been loaded, so that it applies its new policies.
async fn review(services: &RegionServices, scope: &Scope) -> Result<()> {
    for topic in services.catalog.internal_topic_ids(scope).await? {
        wake_all(services, topic).await?;
    }
    let mut after = None;
    loop {
        let page = services.catalog.topic_ids(scope, after.as_ref()).await?;
        for topic in page.ids {
            wake_all(services, topic).await?;
        }
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}

async fn wake_all(services: &RegionServices, topic: TopicId) -> Result<()> {
    let mut next = None;
    loop {
        let owners =
            services.metadata.list::<Ownership>(&format!("{OWNERS}{topic}/"), next.as_deref(), 100).await?;
        let mut txn = services.metadata.txn().when(services.catalog.alive(topic));
        for (index, stored) in &owners.items {
            let wake = Wake { broker: stored.value.owner.as_ref().map(|owner| owner.address.clone()) };
            if let Ok(index) = index.parse() {
                txn = txn.put(&PartitionKey { topic, index }.wake_key(AWAKE), &wake);
            }
        }
        if !owners.items.is_empty() {
            // A conflict means that the topic has been deleted.
            let _ = txn.commit().await?;
        }
        next = owners.next;
        if next.is_none() {
            return Ok(());
        }
    }
}
