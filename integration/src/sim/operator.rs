//! An operator's bad day: a topic is deleted by mistake and restored, and the global store comes back older,
//! empty or twice. The clients go on throughout, and the checker demands that they lose nothing.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies, Right};
use geminga_client::{ErrorCode, Result};
use geminga_metadata::{MemoryStore, Metadata, Snapshot};

use super::Sabotage;
use super::faults::Fault;
use super::storm::Storm;
use super::world::World;
use crate::check::Site;

const NAMESPACE: &str = "public/default";
const PATIENCE: Duration = Duration::from_secs(90);
/// How often a call is tried amid faults before they are healed to let it through.
const TRIES_MAX: usize = 3;

/// What strikes meanwhile. No disk fills, since that rightly empties the trash.
const FAULTS: &[Fault] = &[
    Fault::Kill,
    Fault::PowerLoss,
    Fault::CleanStop,
    Fault::Freeze,
    Fault::ClockJump,
    Fault::WrongBoot,
    Fault::Panic,
    Fault::Cut,
    Fault::Resets,
    Fault::Isolation,
    Fault::MetadataCut,
    Fault::FlakyMetadata,
    Fault::LeaseExpiry,
];

pub struct Operator {
    /// Of the global store. There are none if the region stands alone.
    backups: Vec<Snapshot>,
    sabotage: Option<Sabotage>,
}

impl Operator {
    pub fn new(sabotage: Option<Sabotage>) -> Self {
        Self { backups: Vec::new(), sabotage }
    }

    /// Backs the global store up while it says things that must not come back: that `topic` is deleted, that
    /// another exists, that nothing is retained, and that a role has rights. Then changes all of that.
    pub fn keep_misleading_backup(&mut self, world: &mut World, sites: &[Site], topic: &str) {
        let admin = world.pick(sites).client().admin();
        let early = world.complete(async {
            admin.update_namespace(NAMESPACE, retaining(Limit::Max(0))).await?;
            admin.grant("dismissed", NAMESPACE, &[Right::Consume]).await?;
            admin.create_topic("obsolete", None, Policies::default()).await?;
            admin.create_topic(topic, None, Policies::default()).await?;
            admin.delete_topic(topic).await
        });
        self.backups = vec![global(world).snapshot(), MemoryStore::new().snapshot()];
        let late = world.complete(async {
            admin.update_namespace(NAMESPACE, retaining(Limit::Unlimited)).await?;
            admin.revoke("dismissed", NAMESPACE, Right::ALL).await?;
            admin.delete_topic("obsolete").await
        });
        if let Err(error) = early.and(late) {
            world.complaints.push(format!("with no fault, the configuration was not changed: {error}"));
        }
        self.demand_nothing_undone(world, sites);
    }

    /// Makes some mistakes, and returns how many faults struck.
    pub fn blunder(&mut self, world: &mut World, sites: &[Site], topic: &str) -> usize {
        let between_regions = if self.backups.is_empty() { &[] } else { Fault::BETWEEN_REGIONS };
        let mut storm = Storm::of_some(world, &[FAULTS, between_regions].concat());
        storm.rage(world, Duration::from_secs(2));
        self.meddle(world, &mut storm, sites);
        if self.backups.is_empty() || world.one_in(2) {
            self.delete_and_restore(world, &mut storm, sites, topic);
        }
        self.meddle(world, &mut storm, sites);
        storm.calm(world);
        for site in sites {
            world.demand("every region has the topic", PATIENCE, |world| {
                world
                    .complete(site.client().admin().topic_config(topic))
                    .map(drop)
                    .map_err(|it| it.to_string())
            });
        }
        storm.struck
    }

    pub fn demand_nothing_undone(&self, world: &mut World, sites: &[Site]) {
        for admin in sites.iter().map(|site| site.client().admin()) {
            let read = async || {
                let retention = admin.describe_namespace(NAMESPACE).await?.effective.retention_ms;
                let has_obsolete = admin.list_topics(NAMESPACE).await?.contains(&"obsolete".parse()?);
                Result::<_>::Ok((retention, admin.list_grants(NAMESPACE).await?.len(), has_obsolete))
            };
            world.demand("every region has the latest configuration", PATIENCE, |world| {
                match world.complete(read()) {
                    Ok((Limit::Unlimited, 0, false)) => Ok(()),
                    found => Err(format!("the retention, the roles and the deleted topic are {found:?}")),
                }
            });
        }
    }

    fn delete_and_restore(&mut self, world: &mut World, storm: &mut Storm, sites: &[Site], topic: &str) {
        let admin = world.pick(sites).client().admin();
        let mut id = String::new();
        insist(world, storm, "the topic is described", async || {
            id = admin.topic_config(topic).await?.id.to_string();
            Ok(())
        });
        tracing::info!(target: "sim", "{topic} is deleted by mistake");
        insist(world, storm, "the topic is deleted", async || match admin.delete_topic(topic).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => Ok(()),
            deleted => deleted,
        });
        storm.struck += 1;
        storm.rage(world, Duration::from_millis(world.pick(&[0, 300, 3000])));
        self.meddle(world, storm, sites);
        tracing::info!(target: "sim", "{topic} is restored");
        insist(world, storm, "the topic is restored", async || {
            // The answer to an earlier try may have been lost.
            match admin.restore_topic(topic, Some(&id), None).await {
                Err(error) => admin.topic_config(topic).await.map(drop).map_err(|_| error),
                restored => restored,
            }
        });
    }

    /// May back the global store up, put any backup in its place, or give one region a copy of it for a while.
    fn meddle(&mut self, world: &mut World, storm: &mut Storm, sites: &[Site]) {
        if self.backups.is_empty() {
            return;
        }
        self.backups.push(global(world).snapshot());
        let at = world.rng.below(self.backups.len() as u64) as usize;
        let span = Duration::from_millis(world.pick(&[100, 1000, 4000]));
        match world.rng.below(4) {
            0 => return,
            1 => {
                let (region, copy) =
                    (world.rng.below(world.regions.len() as u64) as usize, MemoryStore::new());
                tracing::info!(target: "sim", "{} uses a copy of backup {at}", world.regions[region].name);
                put_back(world, &copy, &self.backups[at]);
                connect(world, region, &copy);
                storm.rage(world, span);
                if world.one_in(2) {
                    storm.calm(world);
                    self.demand_refusal(world, &sites[region], &copy);
                }
                connect(world, region, &global(world));
            }
            _ => {
                tracing::info!(target: "sim", "the global store is restored from backup {at}");
                if self.sabotage == Some(Sabotage::NoDeletions) {
                    for store in
                        world.regions.iter().map(|region| region.store.memory.clone()).collect::<Vec<_>>()
                    {
                        forget(world, &store, "catalog/deletions/");
                    }
                }
                put_back(world, &global(world), &self.backups[at]);
                storm.rage(world, span);
            }
        }
        storm.struck += 1;
    }

    /// A region that uses a copy must notice that, and refuse even a change that would do nothing.
    fn demand_refusal(&self, world: &mut World, site: &Site, copy: &MemoryStore) {
        world.demand("a region on a copy of the global store refuses changes", PATIENCE, |world| {
            if self.sabotage == Some(Sabotage::NoMark) {
                forget(world, copy, "mark");
                forget(world, &global(world), "mark");
            }
            match world.complete(site.client().admin().update_namespace(NAMESPACE, Policies::default())) {
                Err(error) if error.code() == ErrorCode::METADATA_REFUSED => Ok(()),
                answer => Err(format!("it answers {answer:?}")),
            }
        });
    }
}

/// Deletes the keys under a prefix.
fn forget(world: &mut World, store: &MemoryStore, prefix: &str) {
    let metadata = world.global.as_ref().expect("an instance has a global store").through(store);
    let forgotten = world.complete(async {
        let page = metadata.list_keys(prefix, None, Metadata::PAGE_MAX).await?;
        let delete =
            |txn: geminga_metadata::Txn, (key, _): &(String, _)| txn.delete(&format!("{prefix}{key}"));
        page.items.iter().fold(metadata.txn(), delete).commit().await
    });
    world.complaints.extend(forgotten.err().map(|error| format!("the sabotage failed: {error}")));
}

fn retaining(time: Limit) -> Policies {
    let mut policies = Policies::default();
    policies.retention_ms = Some(time);
    policies
}

fn global(world: &World) -> MemoryStore {
    world.global.as_ref().expect("an instance has a global store").memory.clone()
}

/// The leases in a backup expire in the store's own process.
fn put_back(world: &World, store: &MemoryStore, backup: &Snapshot) {
    let _inside = world.global.as_ref().expect("an instance has a global store").process.handle().enter();
    store.restore(backup);
}

/// Restarts a region's brokers with another global store.
fn connect(world: &mut World, region: usize, store: &MemoryStore) {
    let server = world.global.as_ref().expect("an instance has a global store");
    for machine in world.machines.iter_mut().filter(|it| it.region == region && it.config.role.has_broker()) {
        let client = store.client(world.rng.u64());
        machine.global = Some((client.clone(), server.through(&client)));
        machine.kill();
    }
}

fn insist(world: &mut World, storm: &mut Storm, what: &str, mut call: impl AsyncFnMut() -> Result<()>) {
    for _ in 0..TRIES_MAX {
        storm.rage(world, Duration::from_millis(300));
        if world.complete(call()).is_ok() {
            return;
        }
    }
    storm.calm(world);
    world.demand(what, PATIENCE, |world| world.complete(call()).map_err(|error| error.to_string()));
}
