//! The janitor: it wakes idle partitions whose time has come, does the catalog's chores, and keeps the trash.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_catalog::{Chore, ChoreKind, Scope};
use geminga_metadata::{Metadata, Txn};
use geminga_protocol::{Result, Timestamp, TopicId};
use geminga_runtime::{Actor, Address, Cx, Failure};

use super::records::{AWAKE, CHAINS, OWNERS, Ownership, PartitionKey, WAKE, Wake, linked_ledger};
use crate::actor::BrokerMsg;
use crate::api::Shared;

/// Hints bring a round sooner.
const ROUND_EVERY: Duration = Duration::from_secs(5);
const WAKES_AT_ONCE: usize = 16;

pub(crate) enum JanitorMsg {
    /// Something has changed that may give it work.
    Hint,
    RoundEnded,
}

pub(crate) struct Janitor {
    shared: Arc<Shared>,
    broker: Address<BrokerMsg>,
    /// While a round runs, whether another is due after it.
    again: Option<bool>,
}

impl Janitor {
    pub fn start(shared: Arc<Shared>, broker: Address<BrokerMsg>, cx: &mut Cx<Self>) -> Self {
        let address = cx.address().clone();
        cx.spawn(async move {
            loop {
                address.send(JanitorMsg::Hint);
                tokio::time::sleep(ROUND_EVERY).await;
            }
        });
        let for_trash = shared.clone();
        cx.spawn(async move { super::trash::keep(&for_trash).await });
        Self { shared, broker, again: None }
    }
}

impl Actor for Janitor {
    type Msg = JanitorMsg;
    const KIND: &'static str = "janitor";

    fn handle(&mut self, message: JanitorMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        self.again = match (message, self.again) {
            (JanitorMsg::Hint, Some(_)) => Some(true),
            (JanitorMsg::RoundEnded, Some(false) | None) => None,
            (JanitorMsg::Hint, None) | (JanitorMsg::RoundEnded, Some(true)) => {
                let (shared, broker) = (self.shared.clone(), self.broker.clone());
                cx.run(async move {
                    for result in [do_chores(&shared).await, wake_due(&shared, &broker).await] {
                        result.unwrap_or_else(|error| tracing::debug!("the janitor will try again: {error}"));
                    }
                    JanitorMsg::RoundEnded
                });
                Some(false)
            }
        };
        Ok(())
    }
}

async fn wake_due(shared: &Shared, broker: &Address<BrokerMsg>) -> Result<()> {
    let mut after = None;
    loop {
        let page = shared.metadata.list_keys(WAKE, after.as_deref(), 128).await?;
        let now = shared.env.clock.time().earliest();
        let parse = |(key, _): &(String, _)| {
            let (time, partition) = key.split_once('/')?;
            PartitionKey::parse(partition).filter(|_| time.parse().is_ok_and(|time| Timestamp(time) <= now))
        };
        let due: Vec<_> = page.items.iter().map_while(parse).collect();
        after = page.next.filter(|_| due.len() == page.items.len());
        let wakes = stream::iter(due).map(|key| wake(shared, broker, key));
        wakes.buffer_unordered(WAKES_AT_ONCE).try_collect::<()>().await?;
        if after.is_none() {
            return Ok(());
        }
    }
}

async fn wake(shared: &Shared, broker: &Address<BrokerMsg>, key: PartitionKey) -> Result<()> {
    if shared.serving.lock().contains_key(&key) {
        return Ok(());
    }
    if let Some(topic) = shared.catalog.topic_by_id(key.topic).await?
        && shared.cluster.is_mine(&topic, key.index)
    {
        // Waiting paces the round. A partition that fails to load keeps trying by itself.
        drop(crate::api::load(broker, topic, key).await);
    }
    Ok(())
}

async fn do_chores(shared: &Shared) -> Result<()> {
    let mut last: Option<Chore> = None;
    while shared.cluster.is_first() {
        let chores = shared.catalog.chores(last.as_ref()).await?;
        for chore in &chores {
            match &chore.kind {
                ChoreKind::TopicDeleted { id } => remove_topic(shared, *id).await?,
                ChoreKind::Review(scope) => review(shared, scope).await?,
            }
            shared.catalog.finish_chore(chore).await?;
        }
        last = chores.into_iter().next_back();
        if last.is_none() {
            break;
        }
    }
    Ok(())
}

/// Removes what a deleted topic left. Each step is a transaction, so it can stop anywhere and start over.
async fn remove_topic(shared: &Shared, topic: TopicId) -> Result<()> {
    // Without its ownership record no owner can add a ledger, and a deleted topic cannot be claimed.
    let metadata = &shared.metadata;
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
            shared.ledgers.delete(ledger, None, metadata.txn().delete(&key)).await?;
        }
        if page.next.is_none() {
            return Ok(());
        }
    }
}

/// Wakes every partition of a scope that has ever been loaded, so that it applies its new policies.
async fn review(shared: &Shared, scope: &Scope) -> Result<()> {
    let mut after = None;
    loop {
        let page = shared.catalog.topic_ids(scope, after.as_ref()).await?;
        for topic in page.ids {
            let mut next = None;
            loop {
                let owners = shared
                    .metadata
                    .list::<Ownership>(&format!("{OWNERS}{topic}/"), next.as_deref(), 100)
                    .await?;
                let mut txn = shared.metadata.txn().when(shared.catalog.alive(topic));
                for (index, stored) in &owners.items {
                    let wake =
                        Wake { broker: stored.value.owner.as_ref().map(|owner| owner.address.clone()) };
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
                    break;
                }
            }
        }
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}
