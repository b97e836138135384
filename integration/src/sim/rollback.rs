//! A snapshot of a whole running region, and putting the region back to it with no word to any node.

use geminga_metadata::Snapshot;
use geminga_storage::disk::SimDisk;

use super::machine::DISK_BYTES;
use super::world::World;

pub struct RegionSnapshot {
    pub region: usize,
    store: Snapshot,
    disks: Vec<SimDisk>,
}

impl RegionSnapshot {
    /// Takes the store and every disk at one instant, as a snapshot of a group of volumes does.
    pub fn take(world: &World, region: usize) -> Self {
        let machines = world.machines.iter().filter(|machine| machine.region == region);
        let disks = machines.map(|machine| machine.disk.snapshot(world.rng.u64())).collect();
        Self { region, store: world.regions[region].store.memory.snapshot(), disks }
    }

    /// Fills the store and the disks of the region, which has just been wiped.
    pub fn restore(self, world: &mut World) {
        let machines = world.machines.iter_mut().filter(|machine| machine.region == self.region);
        for (machine, disk) in machines.zip(self.disks) {
            disk.set_capacity(DISK_BYTES);
            machine.disk = disk;
        }
        let store = &world.regions[self.region].store;
        let _inside = store.process.handle().enter();
        store.memory.restore(&self.store);
    }
}
