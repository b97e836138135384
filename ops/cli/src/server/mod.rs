//! `geminga dev` and `geminga serve`.

mod check;
mod flags;
mod listeners;
mod security;
pub mod settings;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use geminga_client::Region;
use geminga_node::{Endpoint, Host, Node, NodeConfig, NodeError, RegionSwitch, Role};
use geminga_security::Security;

pub use check::ConfigCommand;
use flags::{NodeFlags, byte_rate};
pub use flags::{host, memory_budget};
use security::EtcdFlags;

use crate::signals::Stop;
use crate::terminal::{joined, note, print};
use crate::usage::{Usage, refuse_if};
use crate::values::{choice, duration};

const ROLES: &[(&str, Role)] = &[("broker", Role::Broker), ("storage", Role::Storage), ("both", Role::Both)];

#[derive(Debug, clap::Args)]
#[command(after_help = "Each further region's ports are 10 higher: us 7650, eu 7660, ap 7670.")]
pub struct Dev {
    /// The regions to run
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "us,eu,ap")]
    regions: Vec<Region>,
    /// Link the regions through a proxy that adds this round trip, as if they were far apart
    #[arg(long, value_name = "TIME", value_parser = duration)]
    round_trip: Option<Duration>,
    #[command(flatten)]
    pub node: NodeFlags,
    #[command(subcommand)]
    turn: Option<Turn>,
}

#[derive(Debug, clap::Subcommand)]
enum Turn {
    /// Stop one region of the `dev` that is running on the same data directory
    Stop { region: Region },
    /// Start such a region again
    Start { region: Region },
}

impl Dev {
    fn config(&self) -> Result<NodeConfig> {
        let regions = &self.regions;
        refuse_if(regions.is_empty(), "--regions needs at least one name")?;
        refuse_if(
            (1..regions.len()).any(|at| regions[..at].contains(&regions[at])),
            "--regions names a region twice",
        )?;
        refuse_if(
            regions.len() > 1 && !self.node.listeners.advertised.is_empty(),
            "regions cannot share an address: use --advertise in place of --NAME-advertise",
        )?;
        let mut config = self.node.node_config(regions[0].clone())?;
        config.security = security::load(self.node.security.settings(&self.node.bind)?)?;
        config.link_delay = self.round_trip.map(|round_trip| round_trip / 2);
        Ok(config)
    }

    /// Says what it would run, if it can.
    fn check(&self) -> Result<String> {
        Host::check_dev(self.config()?, &self.regions)?;
        Ok(format!("regions {} on {}", joined(&self.regions), self.node.bind))
    }

    pub async fn run(self) -> Result<()> {
        if let Some(turn @ (Turn::Stop { region } | Turn::Start { region })) = &self.turn {
            let on = matches!(turn, Turn::Start { .. });
            RegionSwitch::of(&self.node.data_dir, region).turn(on).await?;
            note(format!("{} region {region}", if on { "started" } else { "stopped" }));
            return Ok(());
        }
        let (config, regions) = (self.config()?, &self.regions);
        Host::check_dev(config.clone(), regions).map_err(|error| Usage(error.to_string()))?;
        self.node.watch_stdin();
        run(config.security.clone(), Host::dev(config, regions, &self.node.data_dir), |nodes| {
            self.advice(nodes)
        })
        .await
    }

    fn advice(&self, nodes: &[Node]) -> String {
        let url_of = |node: &Node| match node.address("native") {
            Some(address) => address.to_owned(),
            None => format!("{} --tls", node.address("native-tls").unwrap_or_default()),
        };
        let (url, other) = (url_of(&nodes[0]), url_of(nodes.get(1).unwrap_or(&nodes[0])));
        let console = ["http", "https"].into_iter().find_map(|scheme| {
            Some(format!("The console is at {scheme}://{}/\n", nodes[0].address(scheme)?))
        });
        let console = console.unwrap_or_default();
        format!(
            "\nData is in {}. Stop with Ctrl-C. In another terminal, try:\n  \
             echo hello | geminga produce orders --url {url}\n  \
             geminga consume orders --url {other} --subscription audit --from earliest --idle-timeout 2s\n  \
             geminga topic describe orders --url {url}\n  \
             geminga geo status --url {url}\n{console}",
            self.node.data_dir.display()
        )
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga serve --region us --data-dir /var/lib/geminga
  geminga serve --region us --role storage --etcd etcd1:2379,etcd2:2379 --bind 10.0.0.7 --insecure
  geminga serve --config /etc/geminga.toml")]
pub struct Serve {
    /// The region that this node is part of
    #[arg(long, value_name = "NAME")]
    region: Region,
    #[command(flatten)]
    pub node: NodeFlags,
    /// The region's etcd. Without it this node is the whole region, on an embedded store
    #[arg(long, value_name = "URL,...", value_delimiter = ',', help_heading = "Cluster")]
    etcd: Vec<String>,
    /// The etcd that all regions of the instance share. With it this region joins them
    #[arg(long, value_name = "URL,...", value_delimiter = ',', help_heading = "Cluster")]
    global_etcd: Vec<String>,
    /// What this node does
    #[arg(long, default_value = "both", value_parser = choice(ROLES), help_heading = "Cluster")]
    role: Role,
    /// Its rack or zone. A ledger's copies are spread over zones
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    zone: Option<String>,
    /// The copies of a topic that sets none, of which a majority commit. Give all of a region's brokers the same [default: 3]
    #[arg(long, value_name = "N", help_heading = "Cluster")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=9))]
    default_replicas: Option<u8>,
    /// How long a storage node may be away before its copies are made again elsewhere
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Cluster")]
    repair_delay: Duration,
    /// Bytes a second that such repair copies
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = byte_rate(), help_heading = "Cluster")]
    repair_rate: u64,
    #[command(flatten)]
    etcd_files: EtcdFlags,
}

impl Serve {
    fn config(&self) -> Result<NodeConfig> {
        let (node, is_alone) = (&self.node, self.etcd.is_empty());
        refuse_if(
            is_alone && self.role != Role::Both,
            "a node with one --role needs --etcd to find the others",
        )?;
        refuse_if(
            is_alone && self.default_replicas > Some(1),
            "a node without --etcd keeps one copy, so it cannot have more --default-replicas",
        )?;
        let is_wildcard = node.bind.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let is_nameless =
            !(is_alone && self.global_etcd.is_empty()) && is_wildcard && node.advertise.is_none();
        refuse_if(
            is_nameless,
            "--bind names every interface, so say with --advertise where others reach this node",
        )?;
        let is_unreachable = self.role == Role::Storage && node.listeners.ports[Endpoint::Storage].is_none();
        refuse_if(is_unreachable, "--role storage needs a --storage-port")?;

        let mut config = node.node_config(self.region.clone())?;
        let mut settings = node.security.settings(&node.bind)?;
        self.etcd_files.extend(&mut settings, &self.etcd, &self.global_etcd)?;
        config.security = security::load(settings)?;
        config.role = self.role;
        if let Some(replicas) = self.default_replicas {
            (config.defaults.replicas, config.defaults.ack_quorum) = (replicas, replicas / 2 + 1);
        }
        config.zone = self.zone.clone().unwrap_or_default();
        config.ledgers.repair_delay = self.repair_delay;
        config.ledgers.repair_bytes_per_second = self.repair_rate;
        Ok(config)
    }

    /// Says what it would run, if it can.
    async fn check(&self) -> Result<String> {
        Host::check(&self.config()?, &self.etcd, &self.global_etcd).await?;
        let role: String =
            ROLES.iter().filter(|(_, role)| *role == self.role).map(|(name, _)| *name).collect();
        let store = if self.etcd.is_empty() { "the embedded store" } else { "etcd" };
        Ok(format!("region {}, role {role}, on {}, with {store}", self.region, self.node.bind))
    }

    pub async fn run(self) -> Result<()> {
        let (config, node) = (self.config()?, &self.node);
        Host::check(&config, &self.etcd, &self.global_etcd)
            .await
            .map_err(|error| Usage(error.to_string()))?;
        let security = config.security.clone();
        node.watch_stdin();
        match self.etcd.is_empty() {
            true => {
                run(security, Host::single(config, &node.data_dir, &self.global_etcd), |_| String::new())
                    .await
            }
            false => {
                run(security, Host::clustered(config, &node.data_dir, &self.etcd, &self.global_etcd), |_| {
                    String::new()
                })
                .await
            }
        }
    }
}

/// Starts, says on stdout when all is ready, and drains at a signal.
async fn run(
    security: Security,
    start: impl Future<Output = Result<Host, NodeError>>,
    advice: impl FnOnce(&[Node]) -> String,
) -> Result<()> {
    let mut stop = Stop::listen()?;
    security::reload_at_hangup(security)?;
    allow_more_open_files();
    let mut host = tokio::select! {
        biased;
        () = stop.next() => return Ok(()),
        host = start => host?,
    };
    let serve = async {
        host.ready().await?;
        let ready: String = host.nodes().iter().map(ready_line).collect();
        // A server does not stop for want of someone to tell.
        drop(print((ready + &advice(host.nodes())).as_bytes()));
        Err(host.failed().await)
    };
    let served = tokio::select! {
        biased;
        () = stop.next() => Ok(()),
        failed = serve => failed,
    };
    tokio::select! {
        biased;
        drained = host.shutdown() => Ok(served.and(drained)?),
        () = stop.next() => bail!("stopped without draining: the next start recovers as after a crash"),
    }
}

fn ready_line(node: &Node) -> String {
    let addresses: Vec<_> =
        node.addresses().iter().map(|(name, address)| format!("{name} {address}")).collect();
    format!("region {} is ready: {}\n", node.region(), addresses.join(", "))
}

/// The usual soft limit of 1,024 is far below the connections and segments that a node may have.
fn allow_more_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
