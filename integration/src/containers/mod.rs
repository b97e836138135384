//! Nodes and etcd in containers on a private network, whose links a test can cut.
//!
//! Every call blocks the thread, so clients that must go on need a multi-thread runtime. Clients run in
//! this process, and reach every container that has not been silenced.

mod claim;
mod compose;
mod docker;
mod images;
mod region;
mod subnet;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use geminga_client::{Client, ClientBuilder, DEFAULT_PORT};

use self::claim::Claim;
pub use self::compose::Compose;
use self::docker::{docker, insist};
use self::images::IMAGES;
pub use self::region::ContainerRegion;
use self::subnet::Subnet;
use crate::{Ended, Process};

const ETCD_PORT: u16 = 2379;
/// Listeners are below this, and the ports that the kernel gives to callers are not.
const CALLER_PORTS_START: u16 = 32_768;

/// One container of a [`Testbed`]. It keeps its address when it is restarted or wiped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(u8);

struct Container {
    name: String,
    /// The end of its `docker create` line: flags, image and arguments.
    recipe: String,
    is_etcd: bool,
    /// The `docker start` that follows its output while it runs.
    attached: Option<Process>,
    /// The callers whose packets it drops.
    deaf_to: BTreeSet<Host>,
    /// Whether it drops every packet, in and out.
    is_silent: bool,
}

impl Container {
    /// It says whether any was cut.
    fn restore_links(&mut self) -> bool {
        let was_deaf = !std::mem::take(&mut self.deaf_to).is_empty();
        std::mem::take(&mut self.is_silent) || was_deaf
    }
}

/// A private network and its containers, all removed when this is dropped.
pub struct Testbed {
    containers: Vec<Container>,
    subnet: Subnet,
    claim: Claim,
}

impl Testbed {
    /// Makes the network. With no Docker engine it says so and returns `None`, or under `CI=true` panics.
    pub fn new() -> Option<Self> {
        docker::is_running().then(|| {
            claim::sweep();
            let claim = Claim::new();
            Self { containers: Vec::new(), subnet: Subnet::create(&claim), claim }
        })
    }

    /// Adds an etcd of one member, which is not started.
    pub fn add_etcd(&mut self, name: &str) -> Host {
        let url = self.etcd_url(self.next_host());
        let urls = format!("--listen-client-urls {url} --advertise-client-urls {url}");
        self.add(name, format!("--volume /data {} etcd --data-dir /data/etcd {urls}", IMAGES.tools), true)
    }

    /// Adds `geminga serve` with these flags, which is not started.
    pub fn add_node(&mut self, name: &str, flags: &str) -> Host {
        let address = self.address(self.next_host());
        self.add(name, format!("{} serve --insecure --advertise {address} {flags}", IMAGES.node), false)
    }

    fn next_host(&self) -> Host {
        Host(self.containers.len().try_into().expect("a network has room for 250 containers"))
    }

    fn add(&mut self, name: &str, recipe: String, is_etcd: bool) -> Host {
        let (host, name) = (self.next_host(), format!("{}-{name}", self.claim.name()));
        self.containers.push(Container {
            name,
            recipe,
            is_etcd,
            attached: None,
            deaf_to: BTreeSet::new(),
            is_silent: false,
        });
        self.create(host);
        host
    }

    fn create(&self, host: Host) {
        let (Container { name, recipe, .. }, network) = (self.container(host), self.claim.name());
        let place = format!("--name {name} --network {network} --ip {}", self.address(host));
        let mut create = docker(&format!("create --pull never --cap-drop ALL --read-only {place}"));
        insist(create.arg(self.claim.flag()).args(recipe.split_whitespace()));
    }

    fn container(&self, host: Host) -> &Container {
        &self.containers[usize::from(host.0)]
    }

    fn container_mut(&mut self, host: Host) -> &mut Container {
        &mut self.containers[usize::from(host.0)]
    }

    fn names(&self, hosts: &[Host]) -> Vec<&str> {
        hosts.iter().map(|host| self.container(*host).name.as_str()).collect()
    }

    /// A container's name in Docker.
    pub fn name(&self, host: Host) -> &str {
        &self.container(host).name
    }

    /// A container's address.
    pub fn address(&self, host: Host) -> Ipv4Addr {
        self.subnet.address(host.0 + 2)
    }

    /// Where nodes reach an etcd.
    pub fn etcd_url(&self, host: Host) -> String {
        format!("http://{}:{ETCD_PORT}", self.address(host))
    }

    /// A client of these brokers, which connects on first use.
    pub fn client(&self, brokers: &[Host]) -> Client {
        self.client_builder(brokers).connect_lazily().expect("the addresses are well formed")
    }

    /// Like [`Testbed::client`], for other settings.
    pub fn client_builder(&self, brokers: &[Host]) -> ClientBuilder {
        Client::builder(&self.urls(brokers)).network(Arc::new(self.subnet))
    }

    /// Where clients reach these brokers.
    pub fn urls(&self, brokers: &[Host]) -> String {
        let urls: Vec<_> =
            brokers.iter().map(|host| format!("{}:{DEFAULT_PORT}", self.address(*host))).collect();
        urls.join(",")
    }

    /// Runs a client command inside a broker's container.
    #[track_caller]
    pub fn run(&self, broker: Host, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        Process::run(
            &mut docker(&format!("exec --interactive {} geminga {arguments}", self.name(broker))),
            input,
        )
    }

    /// Starts containers together, and waits until all are ready. Each starts out hearing everyone.
    pub fn start(&mut self, hosts: &[Host]) {
        for &host in hosts {
            let container = self.container_mut(host);
            container.attached =
                Some(Process::spawn(&mut docker(&format!("start --attach {}", container.name))));
        }
        for container in hosts.iter().map(|host| self.container(*host)) {
            let process = container.attached.as_ref().expect("it was just started");
            match container.is_etcd {
                true => process.wait_for_stderr("ready to serve client requests"),
                false => process.wait_for_stdout(" is ready"),
            };
        }
    }

    /// Kills running containers at once. Their addresses go silent, as those of dead machines do.
    pub fn kill(&mut self, hosts: &[Host]) {
        insist(docker("kill").args(self.names(hosts)));
        hosts.iter().for_each(|host| drop(self.reap(*host)));
    }

    /// Stops a running container with SIGTERM.
    pub fn stop(&mut self, host: Host) -> Ended {
        insist(&mut docker(&format!("kill --signal TERM {}", self.name(host))));
        self.reap(host)
    }

    fn reap(&mut self, host: Host) -> Ended {
        let container = self.container_mut(host);
        container.restore_links();
        container.attached.take().expect("the container runs").wait()
    }

    /// Replaces containers that are not running with new ones that have no data.
    pub fn wipe(&mut self, hosts: &[Host]) {
        insist(docker("rm --volumes").args(self.names(hosts)));
        hosts.iter().for_each(|host| self.create(*host));
    }

    /// Silently drops all traffic between two groups of running containers.
    pub fn cut(&mut self, these: &[Host], those: &[Host]) {
        self.cut_one_way(these, those);
        self.cut_one_way(those, these);
    }

    /// Silently drops what `callers` send on connections that they make or have made to `callees`.
    /// Connections made the other way still work.
    pub fn cut_one_way(&mut self, callers: &[Host], callees: &[Host]) {
        callees.iter().for_each(|host| self.container_mut(*host).deaf_to.extend(callers));
        self.load_filters(callees);
    }

    /// Silently drops all traffic of running containers, that with this machine's clients too.
    pub fn silence(&mut self, hosts: &[Host]) {
        hosts.iter().for_each(|host| self.container_mut(*host).is_silent = true);
        self.load_filters(hosts);
    }

    /// Restores every link.
    pub fn heal(&mut self) {
        let hosts = (0..self.next_host().0).map(Host);
        let deaf: Vec<_> = hosts.filter(|host| self.container_mut(*host).restore_links()).collect();
        self.load_filters(&deaf);
    }

    /// The rules live in each container's own network namespace, so they go with it.
    fn load_filters(&self, hosts: &[Host]) {
        let load = |host: &Host| {
            let Container { name, deaf_to, is_silent, .. } = self.container(*host);
            let rule = |caller: &Host| {
                format!("ip saddr {} tcp dport < {CALLER_PORTS_START} drop;", self.address(*caller))
            };
            let rules: String = deaf_to.iter().map(rule).collect();
            let policy = if *is_silent { "drop" } else { "accept" };
            let chain = |hook, rules| {
                format!("chain {hook} {{ type filter hook {hook} priority 0; policy {policy}; {rules} }};")
            };
            let chains = chain("input", rules.as_str()) + &chain("output", "");
            let script = format!("add table ip cuts; delete table ip cuts; table ip cuts {{ {chains} }}");
            let mut run =
                docker(&format!("run --rm --pull never --cap-add NET_ADMIN --network container:{name}"));
            Process::spawn(run.args([&self.claim.flag(), &IMAGES.tools, "nft", &script]))
        };
        hosts.iter().map(load).collect::<Vec<_>>().into_iter().for_each(|nft| drop(nft.wait().ok()));
    }

    /// Makes this look like the testbed of a test that was killed, to test that the next one removes it.
    pub fn abandon(&self) {
        self.claim.abandon();
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        for Container { name, attached, .. } in self.containers.iter().filter(|_| std::thread::panicking()) {
            attached.as_ref().inspect(|process| eprintln!("the log of {name}:\n{}", process.stderr()));
        }
    }
}
