//! What can go wrong. Each fault is made together with the way to heal it.

use std::time::Duration;

use geminga_metadata::{Faults, Reach};

use super::clocks;
use super::machine::{DISK_BYTES, Machine};
use super::network::HostId;
use super::world::World;

/// Undoes a fault.
pub type Cure = Box<dyn FnOnce(&mut World)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    PowerLoss,
    /// Every machine of a region loses power at once.
    Blackout,
    CleanStop,
    Freeze,
    /// A wall clock steps ahead or back, by an hour or by years.
    ClockJump,
    /// A node is killed, and starts again with such a clock.
    WrongBoot,
    /// That, and its region has forgotten the time. Only a sabotage uses it.
    UncheckedBoot,
    Panic,
    /// A storage node comes back with an empty disk.
    EmptyDisk,
    /// A bit flips in a segment, or its end is cut off.
    Rot,
    FullDisk,
    FullDisks,
    FailedSyncs,
    SlowDisk,
    Cut,
    OneWayCut,
    /// A machine is cut from every other, and from the metadata store.
    Isolation,
    SlowNetwork,
    Resets,
    BlackHoles,
    MetadataCut,
    MetadataDown,
    /// Calls on the store are slow, lose their replies, and commit after they have failed.
    FlakyMetadata,
    LeaseExpiry,
    /// The machines of two regions are cut from each other.
    LinkCut,
    OneWayLinkCut,
    /// Every process of a region is killed.
    RegionDown,
    /// One region cannot reach the global store.
    GlobalCut,
    GlobalDown,
}

impl Fault {
    /// What a region of one node, with one copy and the embedded store, must survive.
    pub const ALONE: &[Self] = &[
        Self::Kill,
        Self::PowerLoss,
        Self::CleanStop,
        Self::Freeze,
        Self::ClockJump,
        Self::WrongBoot,
        Self::Panic,
        Self::FullDisk,
        Self::FailedSyncs,
        Self::SlowDisk,
        Self::Cut,
        Self::OneWayCut,
        Self::SlowNetwork,
        Self::Resets,
        Self::BlackHoles,
    ];

    /// What a cluster must survive as well.
    pub const CLUSTERED: &[Self] = &[
        Self::Blackout,
        Self::EmptyDisk,
        Self::Rot,
        Self::FullDisks,
        Self::Isolation,
        Self::MetadataCut,
        Self::MetadataDown,
        Self::FlakyMetadata,
        Self::LeaseExpiry,
    ];

    /// What any region must survive as part of an instance.
    pub const BETWEEN_REGIONS: &[Self] =
        &[Self::LinkCut, Self::OneWayLinkCut, Self::RegionDown, Self::GlobalCut, Self::GlobalDown];

    /// Whether it destroys copies that were synced.
    pub fn destroys(self) -> bool {
        matches!(self, Self::EmptyDisk | Self::Rot)
    }

    pub fn suits(self, machine: &Machine) -> bool {
        let on_disk = self.destroys() || matches!(self, Self::FullDisk | Self::FailedSyncs | Self::SlowDisk);
        let alone = machine.config.ports[geminga_node::Endpoint::Storage].is_none();
        (!on_disk || machine.config.role.has_storage()) && (!alone || !Self::CLUSTERED.contains(&self))
    }

    /// Makes the fault, at the machine with this index or in its region.
    pub fn strike(self, world: &mut World, victim: usize) -> Cure {
        let region = world.machines[victim].region;
        let neighbours: Vec<_> =
            (0..world.machines.len()).filter(|it| world.machines[*it].region == region).collect();
        let everywhere = |fault: Self, world: &mut World| {
            all(neighbours.iter().map(|victim| fault.strike(world, *victim)).collect())
        };
        let (host, rng, network) = (world.machines[victim].host, world.rng.clone(), world.network.clone());
        let others =
            world.machines.iter().map(|machine| machine.host).chain(world.client_hosts.iter().copied());
        let others: Vec<_> = others.filter(|other| *other != host).collect();
        let (other, refused) = (world.pick(&others), world.pick(&[Reach::Refused, Reach::CutOff]));
        let machine = &mut world.machines[victim];
        let undo = |cure: fn(&mut Machine)| {
            Box::new(move |world: &mut World| cure(&mut world.machines[victim])) as Cure
        };
        match self {
            Self::Kill | Self::PowerLoss | Self::CleanStop | Self::EmptyDisk => {
                match self {
                    Self::Kill => machine.kill(),
                    Self::PowerLoss => machine.cut_power(),
                    Self::CleanStop => machine.ask_to_stop(),
                    _ => machine.replace_disk(),
                }
                machine.held_off += 1;
                return undo(|machine| machine.held_off -= 1);
            }
            Self::Freeze => {
                machine.held_frozen += 1;
                return undo(|machine| machine.held_frozen -= 1);
            }
            Self::ClockJump => return clocks::jump(world, victim),
            Self::WrongBoot => return clocks::boot_wrong(world, victim),
            Self::UncheckedBoot => return clocks::boot_wrong_unchecked(world, victim),
            Self::Panic => panic_somewhere(world, victim),
            Self::Rot => rot(world, victim),
            Self::FullDisk => {
                machine.disk.set_capacity(machine.disk.used_bytes() + rng.below(4) * rng.below(1 << 20));
                return undo(|machine| machine.disk.set_capacity(DISK_BYTES));
            }
            Self::FailedSyncs => {
                machine.disk.fail_syncs(true);
                // A node never writes again after a failed sync, so its operator restarts it.
                return undo(|machine| {
                    machine.disk.fail_syncs(false);
                    machine.ask_to_stop();
                });
            }
            Self::SlowDisk => {
                machine.disk.set_sync_time(Duration::from_millis(20 << rng.below(8)));
                return undo(|machine| machine.disk.set_sync_time(Duration::from_millis(1)));
            }
            Self::Cut => return cut(world, vec![(host, other), (other, host)]),
            Self::OneWayCut => return cut(world, vec![world.pick(&[(host, other), (other, host)])]),
            Self::Isolation => {
                let links = others.iter().flat_map(|other| [(host, *other), (*other, host)]).collect();
                return all(vec![cut(world, links), Self::MetadataCut.strike(world, victim)]);
            }
            Self::SlowNetwork => {
                network.set_delay(host, 2 << rng.below(6));
                return Box::new(move |world| world.network.set_delay(host, 0));
            }
            Self::Resets => network.reset_some(host),
            Self::BlackHoles => network.swallow_some(host),
            Self::MetadataCut => {
                machine.metadata.set_reach(refused);
                return undo(|machine| machine.metadata.set_reach(Reach::Connected));
            }
            Self::FlakyMetadata => {
                machine.metadata.set_faults(Faults {
                    delay_max: Duration::from_millis(rng.below(3) * rng.below(200)),
                    lost_reply_percent: rng.below(40) as u8,
                    late_percent: rng.below(40) as u8,
                    late_max: Duration::from_millis(50 << rng.below(8)),
                    ..Faults::default()
                });
                return undo(|machine| machine.metadata.set_faults(Faults::default()));
            }
            Self::LeaseExpiry => world.regions[region].store.memory.expire_leases(),
            Self::LinkCut | Self::OneWayLinkCut => {
                let far =
                    (region + 1 + rng.below(world.regions.len() as u64 - 1) as usize) % world.regions.len();
                let hosts =
                    |of: usize| world.machines.iter().filter(move |it| it.region == of).map(|it| it.host);
                let out = hosts(region).flat_map(|near| hosts(far).map(move |far| (near, far)));
                let back = out.clone().map(|(near, far)| (far, near)).filter(|_| self == Self::LinkCut);
                return cut(world, out.chain(back).collect());
            }
            Self::GlobalCut | Self::GlobalDown => {
                let machines =
                    world.machines.iter().filter(|it| it.region == region || self == Self::GlobalDown);
                let clients: Vec<_> =
                    machines.flat_map(|it| &it.global).map(|(client, _)| client.clone()).collect();
                clients.iter().for_each(|client| client.set_reach(refused));
                return Box::new(move |_| {
                    clients.iter().for_each(|client| client.set_reach(Reach::Connected))
                });
            }
            Self::RegionDown => return everywhere(Self::Kill, world),
            Self::Blackout => return everywhere(Self::PowerLoss, world),
            Self::FullDisks => return everywhere(Self::FullDisk, world),
            Self::MetadataDown => return everywhere(Self::MetadataCut, world),
        }
        all(Vec::new())
    }
}

pub fn all(cures: Vec<Cure>) -> Cure {
    Box::new(|world| cures.into_iter().for_each(|cure| cure(world)))
}

pub fn cut(world: &World, links: Vec<(HostId, HostId)>) -> Cure {
    links.iter().for_each(|(from, to)| world.network.cut(*from, *to));
    Box::new(|world| links.into_iter().for_each(|(from, to)| world.network.mend(from, to)))
}

/// Holds back all that a region sends to the others.
pub fn cut_off(world: &World, region: usize) -> Cure {
    cut(world, ways_out(world, region))
}

/// The same, both ways.
pub fn isolate(world: &World, region: usize) -> Cure {
    let ways = ways_out(world, region).into_iter().flat_map(|(near, far)| [(near, far), (far, near)]);
    cut(world, ways.collect())
}

fn ways_out(world: &World, region: usize) -> Vec<(HostId, HostId)> {
    let (near, far): (Vec<_>, Vec<_>) = world.machines.iter().partition(|machine| machine.region == region);
    near.iter().flat_map(|near| far.iter().map(|far| (near.host, far.host))).collect()
}

/// Picks a kind of actor first, so that the rare kinds get their turn. The top one has no supervisor.
fn panic_somewhere(world: &World, victim: usize) {
    let Some(parts) = world.machines[victim].parts() else { return };
    let mut actors = parts.tree.walk().split_off(1);
    let mut kinds: Vec<_> = actors.iter().map(|actor| actor.kind()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    if !kinds.is_empty() {
        let kind = world.pick(&kinds);
        actors.retain(|actor| actor.kind() == kind);
        let actor = world.pick(&actors);
        tracing::info!(target: "sim", "{actor:?} panics");
        actor.inject_panic();
    }
}

fn rot(world: &World, victim: usize) {
    let disk = &world.machines[victim].disk;
    let mut files = disk.files();
    files.retain(|(name, bytes)| *bytes > 0 && (name.ends_with(".log") || name.ends_with(".index")));
    if !files.is_empty() {
        let (name, bytes) = world.pick(&files);
        let (bit, cut) = (world.rng.below(8 * bytes), world.one_in(3));
        let done = if cut { disk.truncate(&name, bit / 8) } else { disk.flip_bit(&name, bit) };
        tracing::info!(target: "sim", cut, done, "{name} rots at byte {}", bit / 8);
    }
}
