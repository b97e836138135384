//! `geminga dev` and `geminga serve`.

mod flags;
pub mod settings;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use geminga_client::Region;
use geminga_node::{Host, Node, NodeError, Role};

pub use flags::memory_budget;
use flags::{NodeFlags, Port, address, byte_rate, port};

use crate::signals::{Stop, ignore_hangup};
use crate::terminal::print;
use crate::usage::refuse_if;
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
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        let regions = &self.regions;
        refuse_if(regions.is_empty(), "--regions needs at least one name")?;
        refuse_if(
            (1..regions.len()).any(|at| regions[..at].contains(&regions[at])),
            "--regions names a region twice",
        )?;
        let mut config = self.node.node_config(regions[0].clone(), None)?;
        config.link_delay = self.round_trip.map(|round_trip| round_trip / 2);
        self.node.watch_stdin();
        run(Host::dev(config, regions, &self.node.data_dir), |nodes| self.advice(nodes)).await
    }

    fn advice(&self, nodes: &[Node]) -> String {
        let url = nodes[0].address("native").unwrap_or_default();
        let other = nodes.get(1).and_then(|node| node.address("native")).unwrap_or(url);
        format!(
            "\nData is in {}. Stop with Ctrl-C. In another terminal, try:\n  \
             echo hello | geminga produce orders --url {url}\n  \
             geminga consume orders --url {other} --subscription audit --from earliest --idle-timeout 2s\n  \
             geminga topic describe orders --url {url}\n  \
             geminga geo status --url {url}\n",
            self.node.data_dir.display()
        )
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga serve --region us --data-dir /var/lib/geminga
  geminga serve --region us --role storage --etcd etcd1:2379,etcd2:2379 --bind 10.0.0.7 --zone rack2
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
    /// For the brokers of other nodes, or `off`. Open only with --etcd
    #[arg(long, value_name = "PORT", default_value = "7652", value_parser = port, help_heading = "Network")]
    storage_port: Port,
    /// The address that Pulsar's clients are told, such as from outside a NAT [default: --advertise and the port]
    #[arg(long, value_name = "HOST:PORT", value_parser = address, help_heading = "Network")]
    pulsar_advertise: Option<String>,
    /// Likewise for Kafka's clients
    #[arg(long, value_name = "HOST:PORT", value_parser = address, help_heading = "Network")]
    kafka_advertise: Option<String>,
    /// Likewise for Arrow Flight
    #[arg(long, value_name = "HOST:PORT", value_parser = address, help_heading = "Network")]
    flight_advertise: Option<String>,
    /// The copies of a topic that sets none, of which a majority commit. Give all of a region's brokers the same
    #[arg(long, value_name = "N", default_value_t = 3, help_heading = "Cluster")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=9))]
    default_replicas: u8,
    /// How long a storage node may be away before its copies are made again elsewhere
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Cluster")]
    repair_delay: Duration,
    /// Bytes a second that such repair copies
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = byte_rate(), help_heading = "Cluster")]
    repair_rate: u64,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let (node, is_alone) = (&self.node, self.etcd.is_empty());
        refuse_if(
            is_alone && self.role != Role::Both,
            "a node with one role needs --etcd to find the others",
        )?;
        let is_wildcard = node.bind.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let is_nameless =
            !(is_alone && self.global_etcd.is_empty()) && is_wildcard && node.advertise.is_none();
        refuse_if(
            is_nameless,
            "--bind names every interface, so say with --advertise where others reach this node",
        )?;
        let is_unreachable = self.role == Role::Storage && self.storage_port.is_none();
        refuse_if(is_unreachable, "--role storage needs a --storage-port")?;

        node.watch_stdin();
        let mut config = node.node_config(self.region, self.storage_port)?;
        config.role = self.role;
        (config.defaults.replicas, config.defaults.ack_quorum) =
            (self.default_replicas, self.default_replicas / 2 + 1);
        let told = [
            ("pulsar", self.pulsar_advertise),
            ("kafka", self.kafka_advertise),
            ("flight", self.flight_advertise),
        ];
        config.advertised.extend(told.into_iter().filter_map(|(name, at)| Some((name.into(), at?))));
        config.zone = self.zone.unwrap_or_default();
        config.ledgers.repair_delay = self.repair_delay;
        config.ledgers.repair_bytes_per_second = self.repair_rate;
        match is_alone {
            true => run(Host::single(config, &node.data_dir, &self.global_etcd), |_| String::new()).await,
            false => {
                run(Host::clustered(config, &node.data_dir, &self.etcd, &self.global_etcd), |_| String::new())
                    .await
            }
        }
    }
}

/// Starts, says on stdout when all is ready, and drains at a signal.
async fn run(
    start: impl Future<Output = Result<Host, NodeError>>,
    advice: impl FnOnce(&[Node]) -> String,
) -> Result<()> {
    let mut stop = Stop::listen()?;
    ignore_hangup()?;
    allow_more_open_files();
    let host = tokio::select! {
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
