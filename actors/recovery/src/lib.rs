//! `cluster recover`: rebuilds an older or empty metadata store from what the storage nodes hold.
//!
//! 1. Close the store to every node. The storage nodes join, and take no more writes.
//! 2. Fence and measure every ledger. One that the store does not list says itself where it belongs.
//! 3. Work out each partition's chain (`chain`), which writes nothing.
//! 4. Write the topics and their subscriptions, and only then the ledgers, so that it can start over from anywhere.
//! 5. Open the store under a new id, with a new incarnation of the region.

mod chain;
mod order;
mod reader;
mod rewrites;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_cluster::Description;
use geminga_cluster::RegionServices;
use geminga_cluster::records::{AWAKE, CHAINS, ChainEntry, Ownership, PartitionKey, Wake};
use geminga_cluster::records::{linked_ledger, linked_position};
use geminga_ledger::{Found, LedgerId, Salvage};
use geminga_metadata::{Gate, Metadata, Refusal, StoreRecovery};
use geminga_protocol::admin::RecoveryReport;
use geminga_protocol::{Error, ErrorCode, Result};
use tokio::time::timeout;

use self::chain::{Member, Plan, Step};
use self::topics::Topics;

const PARTITIONS_AT_ONCE: usize = 8;
const TOPICS_LISTED_MAX: usize = 1000;
/// How long the global store may keep the region closed.
const CATCH_UP_WAIT: Duration = Duration::from_secs(10);
const REJOIN_WAIT: Duration = Duration::from_secs(5);

/// Brings the configuration in a store that is being recovered up to date with the instance's.
pub type CatchUp = dyn for<'a> Fn(&'a Metadata) -> BoxFuture<'a, Result<()>> + Send + Sync;

/// Rebuilds the region's metadata store, if it is refused or `force` is set. The region stands still until it ends.
pub async fn recover(services: &RegionServices, catch_up: &CatchUp, force: bool) -> Result<RecoveryReport> {
    let mut report = RecoveryReport {
        region: services.catalog.region().clone(),
        recovered: false,
        storage_nodes: Vec::new(),
        absent_nodes: Vec::new(),
        ledgers_put_back: 0,
        ledgers_unplaced: 0,
        topics: Vec::new(),
    };
    let gate =
        services.metadata.gate().ok_or_else(|| Error::invalid("this broker does not check its store"))?;
    if !force && !is_needed(services, gate).await? {
        return Ok(report);
    }
    tracing::warn!("recovering the metadata store: every node stops writing until that is done");
    let recovery = StoreRecovery::begin(gate, force).await?;
    let salvage = Salvage::muster(&services.ledgers, gate, &recovery).await?;
    require_nodes(&salvage, salvage.absent([]), force)?;
    let found = salvage.survey().await?;
    report.storage_nodes = salvage.present();
    report.absent_nodes = salvage.absent(found.values());
    require_nodes(&salvage, report.absent_nodes.clone(), force)?;

    let metadata = recovery.metadata();
    let (partitions, nameless) = sort_into_partitions(metadata, &found).await?;
    let mut topics = Topics::new(services, &recovery, &partitions).await?;
    let stale = partitions.iter().filter(|(_, members)| !chain::is_as_listed(members));
    let plans: Vec<_> = stale.map(|(key, members)| chain::plan(&salvage, *key, members)).collect();
    let mut plans: Vec<Plan> = stream::iter(plans).buffered(PARTITIONS_AT_ONCE).try_collect().await?;
    topics.reinstate(&partitions, &plans).await?;

    let mut displaced = Vec::new();
    for plan in &mut plans {
        for members in std::mem::take(&mut plan.displaced) {
            let key = topics.make_room_in_trash(plan.key, &members).await?;
            displaced.push(chain::plan(&salvage, key, &members).await?);
        }
    }
    for found in nameless {
        if found.is_void() && report.absent_nodes.is_empty() {
            salvage.delete(found, metadata.txn()).await?;
        } else if let Some(step) = chain::plan_nameless(&salvage, found).await? {
            displaced.push(Plan::of_one(topics.make_room_for_nameless(found.id).await?, step));
        } else {
            report.ledgers_unplaced += 1;
        }
    }
    plans.append(&mut displaced);
    let writes: Vec<_> =
        plans.iter().map(|plan| write(&salvage, metadata, plan, topics.is_live(plan.key))).collect();
    let put_back: Vec<u64> = stream::iter(writes).buffered(PARTITIONS_AT_ONCE).try_collect().await?;
    report.ledgers_put_back = put_back.iter().sum();
    report.topics = topics.into_outcomes();

    // Otherwise clients would meet the backup's topics and rights until the two stores were next compared.
    if !matches!(timeout(CATCH_UP_WAIT, catch_up(metadata)).await, Ok(Ok(()))) {
        tracing::warn!(
            "the store is opened before the global store has brought its configuration up to date"
        );
    }
    let renewal = services.lineage.renewal(metadata.txn());
    recovery.finish(renewal).await?;
    for found in &report.topics {
        tracing::warn!("recovered topic {}: {}", found.topic, found.outcome.advice());
    }
    tracing::warn!("the metadata store is recovered, and lists {} more ledgers", report.ledgers_put_back);
    // Whoever asked looks at the region's health next.
    drop(timeout(REJOIN_WAIT, services.cluster.session.synced()).await);
    report.topics.truncate(TOPICS_LISTED_MAX);
    report.recovered = true;
    Ok(report)
}

async fn is_needed(services: &RegionServices, gate: &Gate) -> Result<bool> {
    // If the storage nodes know better than this broker, the gate says so afterwards.
    drop(services.ledgers.check_store().await);
    match gate.check().await?.or_else(|| gate.refusal()) {
        Some(refusal @ Refusal::Foreign) => Err(Error::invalid(refusal.to_string())),
        Some(_) => Ok(true),
        // A broker that started on an empty store has nothing to compare it with.
        None => Ok(gate.remembered().is_none()),
    }
}

fn require_nodes(salvage: &Salvage, absent: Vec<String>, force: bool) -> Result<()> {
    let message = if salvage.present().is_empty() {
        "no storage node has joined the recovery: start them, see their logs, and run this again".to_owned()
    } else if !absent.is_empty() && !force {
        format!(
            "the recovery lacks storage node {}: start every one, and run this again. For one that is lost for \
             good, add --force",
            absent.join(", ")
        )
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorCode::BUSY, message))
}

type Partitions<'a> = BTreeMap<PartitionKey, Vec<Member<'a>>>;

/// Each partition's ledgers in order, and the ledgers of which neither the store nor they themselves name one.
async fn sort_into_partitions<'a>(
    metadata: &Metadata,
    found: &'a BTreeMap<LedgerId, Found>,
) -> Result<(Partitions<'a>, Vec<&'a Found>)> {
    let mut partitions = Partitions::new();
    for (key, link) in metadata.list_all::<ChainEntry>(CHAINS).await? {
        let partition = key.match_indices('/').nth(1).and_then(|(end, _)| PartitionKey::parse(&key[..end]));
        if let Some((partition, found)) = partition.zip(linked_ledger(&key).and_then(|id| found.get(&id))) {
            let member =
                Member { found, position: linked_position(&key), link: link.value, description: None };
            partitions.entry(partition).or_default().push(member);
        }
    }
    let mut nameless = Vec::new();
    for found in found.values().filter(|found| !found.is_listed() && !found.is_deleted) {
        let Some(description) = found.description().and_then(|bytes| Description::decode(bytes)) else {
            nameless.push(found);
            continue;
        };
        let (key, position, link) = (description.key, description.position, description.link.clone());
        let member = Member { found, position, link, description: Some(Arc::new(description)) };
        partitions.entry(key).or_default().push(member);
    }
    for members in partitions.values_mut() {
        members.sort_by_key(|member| (member.position, member.found.id));
    }
    Ok((partitions, nameless))
}

/// Writes a partition's chain, and returns how many ledgers the store has gained.
async fn write(salvage: &Salvage, metadata: &Metadata, plan: &Plan<'_>, is_live: bool) -> Result<u64> {
    if is_live {
        wake_with_no_owner(metadata, plan.key).await?;
    }
    let mut gained = 0;
    for (member, step) in &plan.steps {
        let (found, key) = (member.found, plan.key.link_key(member.position, member.found.id));
        match step {
            Step::Close(entries, link) => {
                salvage.close(found, *entries, metadata.txn().put(&key, link)).await?
            }
            Step::LeaveUndecided(link) => {
                salvage.leave_undecided(found, metadata.txn().put(&key, link)).await?
            }
            Step::Delete => salvage.delete(found, metadata.txn().delete(&key)).await?,
        }
        gained += u64::from(!found.is_listed() && *step != Step::Delete);
    }
    Ok(gained)
}

/// Has a partition loaded unasked, so that it ships what it holds and applies its policies.
async fn wake_with_no_owner(metadata: &Metadata, key: PartitionKey) -> Result<()> {
    let mut txn = metadata.txn();
    if let Some(stored) = metadata.get::<Ownership>(&key.owner_key()).await? {
        txn = txn
            .when_at(&key.owner_key(), stored.revision)
            .delete(&key.wake_key(stored.value.wake.unwrap_or(AWAKE)));
        txn = txn.put(
            &key.owner_key(),
            &Ownership { owner: None, wake: Some(AWAKE), version: None, ..stored.value },
        );
    }
    let outcome = txn.put(&key.wake_key(AWAKE), &Wake::default()).commit().await?;
    outcome.committed().map(drop).ok_or_else(|| Error::unavailable("another recovery has taken over"))
}
