//! The settings that `dev` and `serve` share.

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use geminga_client::Region;
use geminga_node::{Host, NodeConfig};
use geminga_runtime::Budget;

use super::listeners::ListenerFlags;
use super::security::SecurityFlags;
use crate::usage::Usage;
use crate::values::{duration, size_in, threads};

#[derive(Debug, clap::Args)]
pub struct NodeFlags {
    /// A TOML file whose keys are these flags' names. A flag wins over its variable, and that over the file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where data is kept. A broker keeps none
    #[arg(long, value_name = "DIR", global = true, default_value = "./geminga-data", value_parser = crate::values::local_path())]
    pub data_dir: PathBuf,
    /// What to log on stderr: a level, or a list such as warn,geminga_broker=debug
    #[arg(long, value_name = "FILTER", default_value = "warn", value_parser = crate::log::filter)]
    pub log: String,
    /// How log lines are written
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    pub log_format: crate::log::LogFormat,
    /// How many threads run actors and connections [default: one for each core]
    #[arg(long, value_name = "N", value_parser = threads())]
    pub threads: Option<u16>,
    /// Exit when stdin closes. This is how the benchmark's server cannot outlive the benchmark
    #[arg(long, hide = true)]
    exit_with_stdin: bool,

    /// The address to listen on
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", value_parser = host, help_heading = "Network")]
    pub bind: String,
    /// The name or address that clients and other nodes are told [default: --bind]
    #[arg(long, value_name = "HOST", value_parser = host, help_heading = "Network")]
    pub advertise: Option<String>,
    /// Added to every port
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Network")]
    port_offset: u16,

    /// The memory of the whole process
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = memory_budget(), help_heading = "Limits")]
    memory_budget: u64,
    /// The most disk space for messages. Publishes are refused when it is full [default: the file system's]
    #[arg(long, value_name = "SIZE", value_parser = size_in(16 << 20..=1 << 60), help_heading = "Limits")]
    storage_limit: Option<u64>,
    /// The size of a log segment, at most a sixteenth of the disk
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = size_in(16 << 10..=1 << 30))]
    #[arg(help_heading = "Limits")]
    segment_size: u64,
    /// Bytes a second copied out of sparse segments
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = byte_rate(), help_heading = "Limits")]
    reclaim_rate: u64,
    /// Bytes a second read back and checked
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = byte_rate(), help_heading = "Limits")]
    scrub_rate: u64,
    /// The pause between two such passes
    #[arg(long, value_name = "TIME", default_value = "1d", value_parser = duration, help_heading = "Limits")]
    scrub_interval: Duration,
    /// How long a partition that no client uses stays loaded
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration, help_heading = "Limits")]
    unload_after: Duration,
    /// The longest that draining takes after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration, help_heading = "Limits")]
    shutdown_timeout: Duration,

    #[command(flatten)]
    pub listeners: ListenerFlags,
    #[command(flatten)]
    pub security: SecurityFlags,
}

impl NodeFlags {
    pub fn watch_stdin(&self) {
        if self.exit_with_stdin {
            std::thread::spawn(|| {
                drop(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
                std::process::exit(1)
            });
        }
    }

    /// All but its [`NodeConfig::security`].
    pub fn node_config(&self, region: Region) -> Result<NodeConfig, Usage> {
        let ports = self.listeners.ports.only(|endpoint| !(self.security.tls_only && endpoint.is_plain()));
        let mut config = NodeConfig {
            bind: self.bind.clone(),
            advertise: self.advertise.clone(),
            advertised: self.listeners.advertised.clone(),
            http_hosts: self.security.http_hosts.clone(),
            ports: ports.offset(self.port_offset).map_err(|error| Usage(error.to_string()))?,
            memory_bytes: self.memory_budget as usize - Host::PROGRAM_BYTES,
            idle_timeout: self.unload_after,
            telemetry: crate::trace::settings()?,
            shutdown_time_max: self.shutdown_timeout,
            ..NodeConfig::clustered(region)
        };
        config.storage.bytes_max = self.storage_limit;
        config.storage.segment_bytes_max = self.segment_size;
        config.storage.reclaim_bytes_per_second = self.reclaim_rate;
        config.storage.scrub_bytes_per_second = self.scrub_rate;
        config.storage.scrub_interval = self.scrub_interval;
        Ok(config)
    }
}

pub fn memory_budget() -> impl Fn(&str) -> Result<u64, String> + Clone {
    size_in((Host::PROGRAM_BYTES + Budget::BYTES_MIN) as u64..=1 << 40)
}

pub fn byte_rate() -> impl Fn(&str) -> Result<u64, String> + Clone {
    size_in(1 << 10..=1 << 40)
}

pub fn address(text: &str) -> Result<String, &'static str> {
    let is_address =
        |(name, port): (&str, &str)| host(name).is_ok() && matches!(port.parse(), Ok(1..=u16::MAX));
    text.rsplit_once(':').is_some_and(is_address).then(|| text.into()).ok_or("use HOST:PORT")
}

pub fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match is_name || bare.parse::<Ipv6Addr>().is_ok() {
        true => Ok(bare.into()),
        false => Err("use a host name or an IP address, with no port"),
    }
}
