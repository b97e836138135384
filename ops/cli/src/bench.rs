//! `geminga bench`: its flags and its progress. The benchmark itself is `geminga-bench`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use geminga_bench::{MESSAGE_BYTES_MIN, Plan, Progress, Target};
use geminga_client::limits::ENTRY_BYTES_MAX;
use geminga_client::{Acks, Compression};
use geminga_runtime::Budget;

use crate::credentials::{CredentialFlags, command_line};
use crate::server::memory_budget;
use crate::signals::first_stop;
use crate::terminal::{progress, report};
use crate::values::{acks, compression, duration, size_in, threads};

/// The default budget of a node, for each.
const TWO_REGIONS_MEMORY_BYTES: u64 = 2 * Budget::BYTES_DEFAULT as u64;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga bench                                 # 1 KiB messages at full speed, beside the bare disk
  geminga bench --size 100 --consumers 0
  geminga bench --rate 50000 --duration 30s     # latency
  geminga bench --one-at-a-time --consumers 0
  geminga bench --backlog
  geminga bench --export                        # exports, and publishing beside one
  geminga bench --url 127.0.0.1:7650 --consume-url 127.0.0.1:7660 --rate 1000
  geminga bench --round-trip 150ms              # a link between two regions")]
pub struct Bench {
    /// The size of each message
    #[arg(long, default_value = "1KiB", value_parser = size_in(MESSAGE_BYTES_MIN as u64..=256 << 20))]
    size: u64,
    /// Stop after this many bytes of messages
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size_in(1..=1 << 50))]
    amount: u64,
    /// Stop after this many messages, in place of --amount
    #[arg(long, value_name = "N", conflicts_with = "amount", value_parser = value_parser!(u64).range(1..1 << 40))]
    messages: Option<u64>,
    /// Stop after this long, if that comes first
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// Messages a second over all producers [default: full speed]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// Have each producer wait for a message's confirmation before it sends the next
    #[arg(long, conflicts_with_all = ["rate", "round_trip", "export"])]
    one_at_a_time: bool,
    /// How many threads run the clients, and the server if it starts one [default: one for each core]
    #[arg(long, value_name = "N", value_parser = threads())]
    pub threads: Option<u16>,
    /// Give the messages this many keys, and make the subscription Key_Shared
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
    /// Spread the load over this many topics
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=4096))]
    #[arg(conflicts_with_all = ["round_trip", "export"])]
    topics: u32,
    /// First make this many more topics, with one message each
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=1 << 24))]
    #[arg(conflicts_with_all = ["round_trip", "export"])]
    idle_topics: u32,
    /// Name the topic, which may exist, and keep it. With --topics they are NAME-0, NAME-1 and so on
    #[arg(long, value_name = "NAME", requires = "url")]
    topic: Option<String>,
    /// Each topic's partitions
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    partitions: u32,
    /// Producers for each topic, each with a connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=4096))]
    producers: u32,
    /// Consumers that share one subscription. 0 measures publishing alone
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=256))]
    consumers: u32,
    /// Publish everything first, then measure reading it back
    #[arg(long)]
    backlog: bool,
    /// The size at which a batch goes at once
    #[arg(long, value_name = "SIZE", default_value = "512KiB", value_parser = size_in(1..=ENTRY_BYTES_MAX as u64))]
    batch_size: u64,
    /// The count at which a batch goes at once. 1 turns batching off
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    batch_messages: Option<u32>,
    /// How long a batch waits to fill
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    linger: Duration,
    /// The unconfirmed bytes at which a producer waits
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size_in(1..=1 << 32))]
    window: u64,
    /// When a message counts as confirmed: none, leader, all or regions:N
    #[arg(long, value_name = "LEVEL", default_value = "all", value_parser = acks)]
    acks: Acks,
    /// How batches are compressed. The payloads do not shrink, so this shows only the cost
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = compression())]
    compression: Compression,
    /// The topic's replicas [default: inherited]
    #[arg(long, value_name = "N", requires = "ack_quorum")]
    replicas: Option<u8>,
    /// The topic's ack quorum [default: inherited]
    #[arg(long, value_name = "N", requires = "replicas")]
    ack_quorum: Option<u8>,
    /// Use this running region in place of a server of the benchmark's own
    #[arg(long, env = "GEMINGA_URL", value_name = "HOST:PORT[,...]")]
    url: Option<String>,
    /// Replicate the topic to the region at this address, and consume there
    #[arg(long, value_name = "HOST:PORT[,...]", requires = "url")]
    consume_url: Option<String>,
    /// Measure a link between two regions of the benchmark's own, through a proxy that adds this round trip
    #[arg(long, value_name = "TIME", value_parser = duration)]
    #[arg(conflicts_with_all = ["url", "backlog", "consumers", "acks", "replicas"])]
    round_trip: Option<Duration>,
    /// Measure exports of a tenth of the messages and of all, and publishing at --rate with and without one
    #[arg(long, conflicts_with_all = ["url", "backlog", "consumers", "round_trip"])]
    export: bool,
    /// A directory on the disk to measure, for scratch files [default: . without --url]
    #[arg(long, value_name = "DIR", value_parser = crate::values::local_path())]
    data_dir: Option<PathBuf>,
    /// The memory budget of the benchmark's own server
    #[arg(long, value_name = "SIZE", conflicts_with = "url", value_parser = memory_budget())]
    memory_budget: Option<u64>,
    /// How long to wait for a server that does nothing
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: CredentialFlags,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        crate::usage::refuse_if(self.backlog && self.consumers == 0, "--backlog needs a consumer")?;
        // Its consumers would count what an earlier run left in the topic.
        crate::usage::refuse_if(self.topic.is_some() && self.consumers > 0, "--topic needs --consumers 0")?;
        let (state, mut interrupted) = (Arc::new(Progress::default()), first_stop()?);
        let command = command_line();
        let bar = progress(None, "{elapsed} {msg}");
        let show = async {
            while tokio::time::timeout(Duration::from_millis(200), &mut interrupted).await.is_err() {
                let (published, consumed) = (state.published.load(Relaxed), state.consumed.load(Relaxed));
                bar.set_message(format!("{published} confirmed, {consumed} consumed"));
            }
            state.cancelled.store(true, Relaxed);
            std::future::pending().await
        };
        let run = async {
            let (plan, state) = (self.plan()?, state.clone());
            if self.export {
                let (serve, export) =
                    (self.own_server("serve", self.memory_budget)?, || this_program("export"));
                let result =
                    geminga_bench::run_export(plan, serve, export, &self.own_directory(), command, state)
                        .await?;
                bar.finish_and_clear();
                return report(self.json, &result, || result.to_string());
            }
            let Some(round_trip) = self.round_trip else {
                let result = geminga_bench::run(plan, self.target()?, command, state).await?;
                bar.finish_and_clear();
                return report(self.json, &result, || result.to_string());
            };
            let dev = || self.own_server("dev", Some(self.memory_budget.unwrap_or(TWO_REGIONS_MEMORY_BYTES)));
            let result =
                geminga_bench::run_link(plan, round_trip, dev, &self.own_directory(), command, state).await?;
            bar.finish_and_clear();
            report(self.json, &result, || result.to_string())
        };
        tokio::select! {
            biased;
            done = run => done,
            never = show => never,
        }
    }

    fn plan(&self) -> Result<Plan> {
        let client = geminga_client::Client::builder("");
        Ok(Plan {
            // The benchmark's own server takes anyone.
            client: if self.url.is_some() { self.credentials.apply(client)? } else { client },
            message_bytes: self.size as usize,
            messages_max: self.messages.unwrap_or(self.amount.div_ceil(self.size)),
            time_max: self.duration,
            rate: self.rate,
            one_at_a_time: self.one_at_a_time,
            keys: self.keys,
            topics: self.topics,
            idle_topics: self.idle_topics,
            partitions: self.partitions,
            producers: self.producers,
            consumers: self.consumers,
            backlog: self.backlog,
            batch_bytes: self.batch_size as usize,
            batch_messages: self.batch_messages,
            linger: self.linger,
            window_bytes: self.window as usize,
            acks: self.acks,
            compression: self.compression,
            quorum: self.replicas.zip(self.ack_quorum),
            timeout: self.timeout,
        })
    }

    fn target(&self) -> Result<Target> {
        let directory = self.data_dir.clone();
        if let Some(url) = self.url.clone() {
            let (consume_url, topic) = (self.consume_url.clone(), self.topic.clone());
            return Ok(Target::Running { url, consume_url, topic, directory });
        }
        Ok(Target::Own {
            command: self.own_server("serve", self.memory_budget)?,
            directory: self.own_directory(),
        })
    }

    fn own_server(&self, kind: &str, memory_budget: Option<u64>) -> Result<Command> {
        let mut command = this_program(kind)?;
        command.args(memory_budget.map(|bytes| format!("--memory-budget={bytes}")));
        command.args(self.threads.map(|threads| format!("--threads={threads}")));
        Ok(command)
    }

    /// The temporary directory is often in memory, where a sync does nothing.
    fn own_directory(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| ".".into())
    }
}

fn this_program(kind: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().context("cannot find this program")?);
    command.arg(kind);
    // Settings meant for a real server must neither change the result nor lead into its cluster.
    let is_setting = |name: &str| name.starts_with("GEMINGA_") && name != "GEMINGA_LOG";
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting)) {
        command.env_remove(name);
    }
    Ok(command)
}
