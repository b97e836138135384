//! The loop: every process runs for one tick, in turn, and then the network delivers.

use std::pin::pin;
use std::time::Duration;

use geminga_client::Client;
use geminga_node::{Endpoint, NodeConfig, Ports};
use geminga_runtime::Rng;
use tokio::time::timeout_at;

use super::faults::Cure;
use super::machine::Machine;
use super::network::{HostId, SimNetwork};
use super::process::Process;
use super::store::Store;
use crate::check::{Gateways, Site};

pub struct World {
    pub rng: Rng,
    pub network: SimNetwork,
    pub regions: Vec<Region>,
    pub machines: Vec<Machine>,
    /// The machines that clients call from. They share one process, which never fails.
    pub client_hosts: Vec<HostId>,
    /// What went wrong that no client could see.
    pub complaints: Vec<String>,
    pub global: Option<Store>,
    clients: Process,
    now: Duration,
    tick: Duration,
}

pub struct Region {
    pub name: String,
    pub store: Store,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (rng, now) = (Rng::seeded(seed), Duration::ZERO);
        let (network, clients) = (SimNetwork::new(rng.u64()), Process::start("clients", now));
        let tick = Duration::from_millis([4, 10, 10, 20][rng.below(4) as usize]);
        let (regions, machines, client_hosts, complaints, global) = Default::default();
        Self { rng, network, regions, machines, client_hosts, complaints, clients, global, now, tick }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// Makes the regions that are added from now on an instance.
    pub fn start_global_store(&mut self) {
        self.global = Some(Store::start("global", self.now));
    }

    /// Cuts a region's power, and gives it empty disks, an empty store and another name as a site. It stays
    /// off until it is cured.
    pub fn wipe(&mut self, region: usize) -> Cure {
        let name = format!("{}-again", self.regions[region].name);
        let store = Store::start(&format!("{name}-metadata"), self.now);
        for machine in self.machines.iter_mut().filter(|machine| machine.region == region) {
            machine.replace_disk();
            machine.wall_error_ms = Default::default();
            (machine.metadata, machine.held_off) =
                (store.memory.client(self.rng.u64()), machine.held_off + 1);
        }
        self.regions[region] = Region { name, store };
        Box::new(move |world| {
            world
                .machines
                .iter_mut()
                .filter(|it| it.region == region)
                .for_each(|machine| machine.held_off -= 1)
        })
    }

    /// Adds a region with these nodes, which start with the next tick.
    pub fn add_region(&mut self, nodes: Vec<NodeConfig>) -> usize {
        let (index, name) = (self.regions.len(), nodes[0].region.to_string());
        let store = Store::start(&format!("{name}-metadata"), self.now);
        for config in nodes {
            let mut machine = Machine::new(index, config, &self.network, &store, Rng::seeded(self.rng.u64()));
            machine.global = self.global.as_ref().map(|global| {
                let client = global.memory.client(self.rng.u64());
                (client.clone(), global.through(&client))
            });
            self.machines.push(machine);
        }
        self.regions.push(Region { name, store });
        index
    }

    /// A new client of a region, on a machine of its own.
    pub fn site(&mut self, region: usize) -> Site {
        self.site_of(&self.regions[region].name.clone(), &[region])
    }

    /// The same, with the addresses of these regions in this order.
    pub fn site_of(&mut self, name: &str, regions: &[usize]) -> Site {
        let host = self.network.add_host(&format!("{name}-client{}", self.client_hosts.len()));
        self.client_hosts.push(host);
        let machines =
            regions.iter().flat_map(|region| self.machines.iter().filter(|it| it.region == *region));
        let brokers = machines.filter(|it| it.config.role.has_broker());
        let has_gateways = brokers.clone().all(|machine| machine.config.ports[Endpoint::Kafka].is_some());
        let hosts: Vec<_> = brokers.map(|machine| machine.name.clone()).collect();
        let (builder, clock) = (Client::builder(&hosts.join(",")), self.clients.clock());
        let builder =
            builder.network(self.network.interface(host)).seed(self.rng.u64()).clock(move || clock.now());
        let _inside = self.clients.handle().enter();
        let client = builder.timeout(Duration::from_secs(10)).connect_lazily();
        let site = Site::new(name, client.expect("the addresses are valid"));
        if !has_gateways {
            return site;
        }
        let (network, clock) = (self.network.interface(host), self.clients.clock());
        site.with_gateways(Gateways { network, hosts, clock, rng: Rng::seeded(self.rng.u64()) })
    }

    /// Has the brokers, which have not started, serve Kafka's and Pulsar's clients.
    pub fn open_gateways(&mut self) {
        for machine in &mut self.machines {
            for endpoint in [Endpoint::Kafka, Endpoint::Pulsar] {
                machine.config.ports[endpoint] = Ports::default()[endpoint];
            }
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.clients.run(self.now, self.now + self.tick);
            self.run_servers();
        }
    }

    /// Runs `work` in the clients' process, and the world with it, until it ends.
    pub fn complete<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let poll = async |end| timeout_at(end, &mut work).await;
            let output = self.clients.run_beside(self.now, self.now + self.tick, poll);
            self.run_servers();
            if let Ok(output) = output {
                return output;
            }
        }
    }

    /// Starts `work` in the clients' process.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> tokio::task::JoinHandle<()> {
        self.clients.handle().spawn(work)
    }

    /// Runs the world until `check` passes. If that takes longer than `patience`, it complains.
    pub fn demand(
        &mut self,
        what: &str,
        patience: Duration,
        mut check: impl FnMut(&mut Self) -> Result<(), String>,
    ) {
        let end = self.now + patience;
        while let Err(why) = check(self) {
            if self.now >= end {
                return self.complaints.push(format!("it never happened that {what}: {why}"));
            }
            self.run_for(Duration::from_millis(500));
        }
    }

    pub fn one_in(&self, odds: u64) -> bool {
        self.rng.below(odds) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len() as u64) as usize].clone()
    }

    fn run_servers(&mut self) {
        let (from, to) = (self.now, self.now + self.tick);
        for machine in &mut self.machines {
            if let Err(why) = machine.run(&self.regions[machine.region].store, from, to) {
                self.complaints.push(format!("at {from:?}, {} exited: {why}", machine.name));
            }
        }
        let stores = self.regions.iter().map(|region| &region.store).chain(&self.global);
        stores.for_each(|store| store.process.run(from, to));
        self.network.tick();
        self.now = to;
    }
}
