//! A region's store comes back older, empty or twice, and so does a storage node's directory. The operator runs
//! `cluster recover` when the region does not mend itself. The clients go on throughout, and must lose nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::executor::block_on;
use geminga_client::admin::RecoveryOutcome;
use geminga_metadata::{MemoryStore, Metadata, MetadataStore, Snapshot};
use geminga_node::{Endpoint, NodeConfig, Role};
use geminga_runtime::Rng;
use geminga_storage::disk::SimDisk;
use geminga_storage::{NodeId, StorageNode, Witness};
use tokio::time::timeout;

use super::faults::Fault;
use super::machine::{DISK_BYTES, Machine};
use super::sabotage::{self, Sabotage};
use super::storm::Storm;
use super::world::World;
use crate::check::Site;

const PATIENCE: Duration = Duration::from_secs(120);
/// A call has no time-out of its own, and a fault can swallow its answer.
const RECOVERY_WAIT: Duration = Duration::from_secs(30);

/// What strikes meanwhile. None destroys a copy, since a directory that is restored has used that allowance up.
pub const FAULTS: &[Fault] = &[
    Fault::Kill,
    Fault::PowerLoss,
    Fault::Blackout,
    Fault::CleanStop,
    Fault::Freeze,
    Fault::Panic,
    Fault::SlowDisk,
    Fault::Cut,
    Fault::OneWayCut,
    Fault::Resets,
    Fault::Isolation,
    Fault::MetadataCut,
    Fault::FlakyMetadata,
    Fault::LeaseExpiry,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mishap {
    OlderStore,
    EmptyStore,
    /// Some machines are restarted on a backup of the store, while the others go on with the real one.
    StoreTwice,
    OlderDirectory,
    DirectoryTwice,
}

struct DirectoryBackup {
    disk: SimDisk,
    node: NodeId,
    /// The count of the node's witness.
    count: u64,
    /// The store at that moment.
    store: Snapshot,
}

struct Restores<'a> {
    site: &'a Site,
    sabotage: Option<Sabotage>,
    is_alone: bool,
    stores: Vec<Snapshot>,
    /// The one machine whose directory is restored or copied.
    doomed: usize,
    directories: Vec<DirectoryBackup>,
}

/// Takes the only region through a few mishaps, amid the storm's faults.
pub fn inflict(world: &mut World, storm: &mut Storm, site: &Site, sabotage: Option<Sabotage>) {
    let is_alone = world.machines[0].config.ports[Endpoint::Storage].is_none();
    let mishaps = match sabotage {
        Some(Sabotage::NoStoreCheck | Sabotage::NoSalvage) => vec![Mishap::OlderStore],
        Some(Sabotage::NoWitness) => vec![Mishap::OlderDirectory],
        Some(Sabotage::NoVouching) => vec![Mishap::StoreTwice],
        // Its directory has the only copy.
        _ if is_alone => vec![Mishap::OlderStore, Mishap::EmptyStore],
        _ => {
            use Mishap::*;
            vec![OlderStore, OlderStore, EmptyStore, StoreTwice, OlderDirectory, DirectoryTwice]
        }
    };
    let doomed = world.pick(&storage_machines(world));
    let mut restores =
        Restores { site, sabotage, is_alone, stores: Vec::new(), doomed, directories: Vec::new() };
    for _ in 0..world.pick(&[1, 2, 3]) {
        restores.back_up(world);
        storm.rage(world, Duration::from_millis(world.pick(&[1500, 4000, 8000])));
        let mishap = world.pick(&mishaps);
        tracing::info!(target: "sim", "{mishap:?}");
        match mishap {
            Mishap::OlderStore | Mishap::EmptyStore => restores.replace_store(world, storm, mishap),
            Mishap::StoreTwice => restores.run_store_twice(world, storm),
            Mishap::OlderDirectory => restores.restore_directory(world, storm),
            Mishap::DirectoryTwice => restores.run_directory_twice(world, storm),
        }
    }
}

impl Restores<'_> {
    fn back_up(&mut self, world: &mut World) {
        self.stores.push(store(world).snapshot());
        let machine = &world.machines[self.doomed];
        let Some(node) = machine.parts().and_then(|parts| parts.storage).map(|storage| storage.id()) else {
            return;
        };
        let Some(status) = machine.ask_storage(|node| node.status()) else { return };
        // A frozen node gives no answer.
        let answer = world.complete(async { timeout(Duration::from_millis(50), status).await });
        if let Ok(Ok(Ok(status))) = answer
            && let Some((_, count)) = status.witnessed
        {
            let disk = world.machines[self.doomed].disk.snapshot(world.rng.u64());
            self.directories.push(DirectoryBackup { disk, node, count, store: store(world).snapshot() });
        }
    }

    fn replace_store(&mut self, world: &mut World, storm: &mut Storm, mishap: Mishap) {
        let real = store(world).snapshot();
        let empty = MemoryStore::new().snapshot();
        let backup = &self.stores[world.rng.below(self.stores.len() as u64) as usize];
        if mishap == Mishap::OlderStore && !self.is_known_to_be_older(world, backup) {
            return;
        }
        let wrong = if mishap == Mishap::EmptyStore { &empty } else { backup };
        if self.sabotage.is_none() && !self.is_alone && world.one_in(4) {
            return self.recover_unnoticed(world, storm, wrong);
        }
        self.put_back(world, wrong);
        if self.sabotage == Some(Sabotage::NoStoreCheck) {
            sabotage::pass_off(&store(world), &started_from(world, &real));
            return storm.rage(world, Duration::from_secs(5));
        }
        storm.struck += 1;
        for _ in 0..world.pick(&[0, 0, 1, 3]) {
            world.machines.iter_mut().for_each(Machine::kill);
            storm.rage(world, Duration::from_millis(700));
        }
        storm.rage(world, Duration::from_millis(world.pick(&[0, 500, 4000])));
        if self.sabotage.is_some() || !world.one_in(3) {
            return self.recover(world, storm);
        }
        tracing::info!(target: "sim", "the real store returns");
        self.put_back(world, &real);
        storm.calm(world);
        self.demand_health(world, "the region goes on by itself", |_| {});
    }

    /// One broker is cut off from the store from before the mishap until after the recovery, and goes on writing.
    fn recover_unnoticed(&self, world: &mut World, storm: &mut Storm, wrong: &Snapshot) {
        storm.calm(world);
        storm.struck += 1;
        world.run_for(Duration::from_secs(2));
        let broker = (0..world.machines.len()).rfind(|at| !world.machines[*at].config.role.has_storage());
        let cure = broker.map(|broker| Fault::MetadataCut.strike(world, broker));
        self.put_back(world, wrong);
        let admin = self.site.client().admin();
        let call = world.spawn(async move { drop(admin.recover_cluster(false).await) });
        world.run_for(Duration::from_secs(12));
        call.abort();
        cure.into_iter().for_each(|cure| cure(world));
        self.recover(world, storm);
    }

    fn run_store_twice(&mut self, world: &mut World, storm: &mut Storm) {
        let backup = &self.stores[world.rng.below(self.stores.len() as u64) as usize];
        if !self.is_known_to_be_older(world, backup) {
            return;
        }
        storm.calm(world);
        let copy = started_from(world, backup);
        // With no storage node among them, nothing marks the copy as older.
        let are_brokers = self.sabotage.is_some() || world.one_in(3);
        let is_stray = |at: &usize| match are_brokers {
            true => !world.machines[*at].config.role.has_storage(),
            false => world.one_in(2),
        };
        let strays: Vec<_> = (0..world.machines.len()).filter(is_stray).collect();
        connect(world, &strays, &copy);
        storm.struck += 1;
        storm.rage(world, Duration::from_millis(world.pick(&[500, 5000])));
        storm.calm(world);
        connect(world, &strays, &store(world));
        self.recover(world, storm);
    }

    /// Whether some node of every quorum has written a witness since a backup of the store.
    ///
    /// If none that runs has, a partition can fork. The side that loses goes to the trash, where the checker does
    /// not look.
    fn is_known_to_be_older(&self, world: &World, backup: &Snapshot) -> bool {
        let then = witness_counts(&started_from(world, backup));
        let now = witness_counts(&store(world));
        let knowing =
            now.iter().filter(|(node, count)| then.get(*node).is_none_or(|then| **count > then + 1));
        knowing.count() >= if self.is_alone { 1 } else { 3 }
    }

    fn restore_directory(&mut self, world: &mut World, storm: &mut Storm) {
        let Some(at) = self.older_directory(world) else { return };
        if world.one_in(2) {
            // The last entries are then on two nodes, of which one is about to forget them.
            let others: Vec<_> =
                storage_machines(world).into_iter().filter(|it| *it != self.doomed).collect();
            let cure = Fault::PowerLoss.strike(world, world.pick(&others));
            world.run_for(Duration::from_millis(700));
            world.machines.iter_mut().for_each(Machine::kill);
            cure(world);
        }
        let backup = &self.directories[at];
        let disk = copy_of(world, backup);
        world.machines[self.doomed].cut_power();
        world.machines[self.doomed].disk = disk;
        if self.sabotage == Some(Sabotage::NoWitness) {
            sabotage::copy_keys(
                &started_from(world, &backup.store),
                &store(world),
                &Witness::key_of(backup.node),
            );
        }
        storm.struck += 1;
        storm.rage(world, Duration::from_secs(2));
    }

    fn run_directory_twice(&mut self, world: &mut World, storm: &mut Storm) {
        let Some(at) = self.older_directory(world) else { return };
        let (original, twin) = (&world.machines[self.doomed], world.machines.len());
        let bind = format!("{}-copy{twin}", original.name);
        let config = NodeConfig { role: Role::Storage, bind, ..original.config.clone() };
        let rng = Rng::seeded(world.rng.u64());
        let mut machine = Machine::new(0, config, &world.network, &world.regions[0].store, rng);
        machine.disk = copy_of(world, &self.directories[at]);
        machine.has_twin = true;
        world.machines[self.doomed].has_twin = true;
        world.machines.push(machine);
        storm.struck += 1;
        // While the first is away, the copy takes its place.
        let fault = world.pick(&[Fault::Resets, Fault::Kill, Fault::Freeze, Fault::Isolation]);
        let cure = fault.strike(world, self.doomed);
        storm.rage(world, Duration::from_millis(world.pick(&[1000, 6000])));
        cure(world);
        storm.rage(world, Duration::from_millis(world.pick(&[1000, 6000])));
        tracing::info!(target: "sim", "the copy is turned off");
        world.machines[twin].cut_power();
        world.machines[twin].held_off += 1;
    }

    /// A backup that the node has told its store of a change since. Nothing can tell a later one from the latest.
    fn older_directory(&self, world: &World) -> Option<usize> {
        let now = witness_counts(&store(world));
        let is_older =
            |backup: &DirectoryBackup| now.get(&Witness::key_of(backup.node)) > Some(&(backup.count + 1));
        let older: Vec<_> =
            (0..self.directories.len()).filter(|at| is_older(&self.directories[*at])).collect();
        (!older.is_empty()).then(|| world.pick(&older))
    }

    /// A node that is alone has its store in its own process.
    fn put_back(&self, world: &mut World, snapshot: &Snapshot) {
        if self.is_alone {
            world.machines[0].kill();
        }
        restore(world, &store(world), snapshot);
    }

    /// The operator tries amid the faults, and then for as long as it takes without them.
    fn recover(&self, world: &mut World, storm: &mut Storm) {
        for _ in 0..world.pick(&[0, 1, 2]) {
            let admin = self.site.client().admin();
            let call = world.spawn(async move { drop(admin.recover_cluster(false).await) });
            storm.rage(world, Duration::from_millis(world.pick(&[1000, 3200, 6000])));
            call.abort();
        }
        storm.calm(world);
        self.demand_health(world, "the region is recovered", |world| {
            let admin = self.site.client().admin();
            let recovery =
                world.complete(async { timeout(RECOVERY_WAIT, admin.recover_cluster(false)).await });
            tracing::info!(target: "sim", "the operator is told {recovery:?}");
            let topics = recovery.into_iter().flatten().flat_map(|report| report.topics);
            let lost = topics
                .filter(|it| matches!(it.outcome, RecoveryOutcome::Incomplete | RecoveryOutcome::AcksLost));
            world.complaints.extend(lost.map(|it| format!("with every node there, a recovery found {it:?}")));
        });
    }

    /// It must last, since a node may take a moment to notice what is wrong.
    fn demand_health(&self, world: &mut World, what: &str, mut mend: impl FnMut(&mut World)) {
        world.demand(what, PATIENCE, |world| {
            mend(world);
            world.run_for(Duration::from_secs(2));
            let admin = self.site.client().admin();
            let health = world.complete(async { timeout(Duration::from_secs(10), admin.health()).await });
            match health {
                Ok(Ok(health)) if health.cannot_store.is_none() => Ok(()),
                health => Err(format!("{health:?}")),
            }
        });
    }
}

fn store(world: &World) -> MemoryStore {
    world.regions[0].store.memory.clone()
}

/// The leases in a backup expire in the store's own process.
fn restore(world: &World, store: &MemoryStore, backup: &Snapshot) {
    let _inside = world.regions[0].store.process.handle().enter();
    store.restore(backup);
}

fn started_from(world: &World, backup: &Snapshot) -> MemoryStore {
    let store = MemoryStore::new();
    restore(world, &store, backup);
    store
}

/// Restarts some machines on a store.
fn connect(world: &mut World, machines: &[usize], store: &MemoryStore) {
    for at in machines {
        world.machines[*at].metadata = store.client(world.rng.u64());
        world.machines[*at].kill();
    }
}

fn storage_machines(world: &World) -> Vec<usize> {
    (0..world.machines.len()).filter(|at| world.machines[*at].config.role.has_storage()).collect()
}

/// The count of each storage node's witness, by its key.
fn witness_counts(store: &MemoryStore) -> BTreeMap<String, u64> {
    let witnesses =
        block_on(store.list("witnesses/", None, Metadata::PAGE_MAX)).expect("no fault touches it");
    let count = |value: &[u8]| {
        let json = value.splitn(2, |byte| *byte == b' ').last()?;
        serde_json::from_slice::<Witness>(json).ok().map(|witness| witness.count)
    };
    witnesses
        .items
        .into_iter()
        .map(|(key, stored)| (key, count(&stored.value).expect("it is a witness")))
        .collect()
}

fn copy_of(world: &World, backup: &DirectoryBackup) -> SimDisk {
    let disk = backup.disk.snapshot(world.rng.u64());
    disk.set_capacity(DISK_BYTES);
    disk
}
