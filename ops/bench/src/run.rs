//! One run from start to finish: the server, the topic, the disk, the load, and cleaning up.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use futures::future::{try_join, try_join_all};
use geminga_client::admin::{Limit, Policies};
use geminga_client::{Bytes, Client, Consumer, ErrorCode, Position, SubscriptionType, TopicName};
use tempfile::TempDir;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::Instant;

use crate::report::{FSYNC, Tally};
use crate::server::Server;
use crate::{Flow, MESSAGE_BYTES_MIN, Machine, Plan, Progress, Report, Target, consume, disk, publish};

const DISK_TIME_MAX: Duration = Duration::from_secs(5);
pub(crate) const SUBSCRIPTION: &str = "bench";
/// Enough that the bytes of prefetch, and not this, hold a consumer back.
const PREFETCH_MESSAGES: u32 = 200_000;

/// What the producers and consumers of a run share.
pub(crate) struct Load {
    pub plan: Plan,
    pub progress: Arc<Progress>,
    /// How many messages were published, once that is over.
    pub total: OnceLock<u64>,
    start: Instant,
}

impl Load {
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }
}

/// Runs the benchmark, and removes whatever it made, also when it fails.
pub async fn run(plan: Plan, target: Target, command: String, progress: Arc<Progress>) -> Result<Report> {
    ensure!(
        plan.message_bytes >= MESSAGE_BYTES_MIN,
        "a message needs {MESSAGE_BYTES_MIN} bytes for its send time"
    );
    // Declared in this order, the server ends before its directory is removed.
    let (scratch, server);
    let (url, consume_url, kept) = match target {
        Target::Own { mut command, directory } => {
            command.args(["--region", "bench"]);
            scratch = Some(make_scratch(&directory, &plan)?);
            let data = scratch.as_ref().map(|scratch| scratch.path().join("server")).unwrap_or_default();
            let started = spawn_blocking(move || Server::start(command, 1, &data)).await??;
            let url = started.urls[0].clone();
            server = Some(started);
            (url, None, None)
        }
        Target::Running { url, consume_url, topic, directory } => {
            scratch = directory.map(|directory| make_scratch(&directory, &plan)).transpose()?;
            server = None;
            (url, consume_url, topic)
        }
    };
    let topic = kept.clone().unwrap_or_else(|| format!("bench-{:016x}", rand::random::<u64>()));
    let bench = Bench { plan, progress, consume_url: consume_url.unwrap_or_else(|| url.clone()), url, topic };

    let report = bench.measure(command, scratch.as_ref().map(TempDir::path)).await;
    if let Some(server) = &server {
        return Ok(Report { server_peak_memory_bytes: server.peak_memory_bytes(), ..report? });
    }
    let deleted = if kept.is_some() { Ok(()) } else { bench.delete_topics().await };
    report.and_then(|report| deleted.map(|()| report))
}

pub(crate) fn make_scratch(directory: &Path, plan: &Plan) -> Result<TempDir> {
    let unusable = || format!("cannot use the directory {}", directory.display());
    // The plain writes and the messages, and as much as either again to spare.
    let (needed, free) =
        (plan.bytes_max().saturating_mul(3), disk::free_bytes(directory).with_context(unusable)?);
    let (shown, needed_size, free_size) = (directory.display(), ByteSize(needed), ByteSize(free));
    ensure!(needed <= free, "{shown} has {free_size} free and the run needs {needed_size}: lower --amount");
    TempDir::with_prefix_in("geminga-bench-", directory).with_context(unusable)
}

impl Plan {
    fn bytes_max(&self) -> u64 {
        let paced = self.rate.map_or(u64::MAX, |rate| rate.saturating_mul(self.time_max.as_secs() + 1));
        self.messages_max.min(paced).saturating_mul(self.message_bytes as u64)
    }
}

#[derive(Clone)]
pub(crate) struct Bench {
    pub plan: Plan,
    pub progress: Arc<Progress>,
    pub url: String,
    pub consume_url: String,
    pub topic: String,
}

impl Bench {
    pub async fn connect(&self, url: &str) -> Result<Client> {
        Ok(self.plan.client.clone().addresses(url).timeout(self.plan.timeout).connect().await?)
    }

    /// The topic is replicated only as far as the load needs, whatever its namespace does, unless that has a home.
    pub async fn policies(&self) -> Result<Policies> {
        let mut policies = Policies::default();
        (policies.replicas, policies.ack_quorum) = self.plan.quorum.unzip();
        policies.unacked_messages = Some(Limit::Unlimited);
        // The next run needs the space.
        policies.trash_ms = Some(Limit::Max(0));
        let admin = self.connect(&self.url).await?.admin();
        let namespace = self.topic.parse::<TopicName>()?.namespace();
        if admin.describe_namespace(namespace.as_str()).await?.home.is_some() {
            return Ok(policies);
        }
        let here = admin.cluster_status().await?;
        let there = self.connect(&self.consume_url).await?.admin().cluster_status().await?;
        let wanted =
            if let geminga_client::Acks::Regions(count) = self.plan.acks { usize::from(count) } else { 1 };
        let mut regions = vec![here.region, there.region];
        regions.dedup();
        let others: Vec<_> = here.regions.into_iter().filter(|region| !regions.contains(region)).collect();
        regions.extend(others.into_iter().take(wanted.saturating_sub(regions.len())));
        policies.regions = Some(regions);
        Ok(policies)
    }

    async fn measure(&self, command: String, scratch: Option<&Path>) -> Result<Report> {
        tokio::select! {
            biased;
            made = self.make_topics() => made?,
            interrupted = cancelled(&self.progress) => return Err(interrupted),
        }
        let (admin, topic) =
            (self.connect(&self.url).await?.admin(), self.topics().next().unwrap_or_default());
        let policies = admin.topic_config(&topic).await?.effective;
        let server_version = admin.cluster_status().await?.version;
        let (directory, bytes) = (scratch.map(Path::to_owned), self.plan.bytes_max());
        let disk = spawn_blocking(move || {
            directory.map(|directory| disk::measure(&directory, bytes, DISK_TIME_MAX))
        });
        let disk = disk.await?.transpose().context("cannot measure the disk")?;

        let (publish, consume) = unless_cancelled(&self.progress, self.load()).await?;
        Ok(Report {
            command,
            version: env!("CARGO_PKG_VERSION"),
            release_build: !cfg!(debug_assertions),
            server_version,
            machine: Machine::describe(scratch),
            plan: self.plan.clone(),
            fsync: FSYNC,
            replicas: policies.replicas,
            ack_quorum: policies.ack_quorum,
            share_of_disk: disk.as_ref().map(|disk| publish.mb_per_s / disk.mb_per_s),
            publish,
            consume,
            disk,
            server_peak_memory_bytes: None,
        })
    }

    pub async fn load(&self) -> Result<(Flow, Option<Flow>)> {
        let plan = &self.plan;
        let mut producers = Vec::new();
        for topic in self.topics().flat_map(|topic| std::iter::repeat_n(topic, plan.producers as usize)) {
            let builder = self.connect(&self.url).await?.producer::<Bytes>(&topic);
            let builder = builder.acks(plan.acks).compression(plan.compression).send_timeout(plan.timeout);
            let builder =
                builder.batch_bytes(plan.batch_bytes).linger(plan.linger).memory_bytes(plan.window_bytes);
            producers.push(builder.batch_messages(plan.batch_messages.unwrap_or(u32::MAX)).open().await?);
        }
        let teams = publish::Team::divide(plan, producers);
        let live_consumers = if plan.backlog { Vec::new() } else { self.open_consumers().await? };

        let (progress, total) = (self.progress.clone(), OnceLock::new());
        let load = Arc::new(Load { plan: plan.clone(), progress, total, start: Instant::now() });
        let consume_all = |consumers: Vec<Consumer>| {
            gather(consumers.into_iter().map(|consumer| consume::consume(load.clone(), consumer)).collect())
        };
        let publishing = teams.into_iter().map(|team| team.publish(load.clone()));
        let publish_all = async {
            let flow = Flow::of(&gather(publishing.collect()).await?, 0, plan.message_bytes);
            load.total.get_or_init(|| flow.messages);
            Ok(flow)
        };
        let (published, live) = try_join(publish_all, consume_all(live_consumers)).await?;
        let consumed = if plan.backlog {
            let start_ns = load.now_ns();
            let tallies = consume_all(self.open_consumers().await?).await?;
            Flow { latency_ms: None, ..Flow::of(&tallies, start_ns, plan.message_bytes) }
        } else {
            Flow::of(&live, 0, plan.message_bytes)
        };
        Ok((published, (plan.consumers > 0).then_some(consumed)))
    }

    async fn open_consumers(&self) -> Result<Vec<Consumer>> {
        let kind = match (self.plan.keys, self.plan.consumers) {
            (Some(_), _) => SubscriptionType::KeyShared,
            (None, 1) => SubscriptionType::Exclusive,
            (None, _) => SubscriptionType::Shared,
        };
        let open = async |_| {
            let client = self.connect(&self.consume_url).await?;
            self.await_topic(&client).await?;
            let mut topics = self.topics();
            let builder = client.consumer::<Bytes>(&topics.next().unwrap_or_default(), SUBSCRIPTION);
            let builder = topics.fold(builder, |builder, topic| builder.topic(&topic));
            let builder = builder.kind(kind).start(Position::Earliest);
            Ok(builder.prefetch_messages(PREFETCH_MESSAGES).open().await?)
        };
        try_join_all((0..self.plan.consumers).map(open)).await
    }

    /// Another region hears of the topic a moment later, and a consumer that came first would make its own.
    pub async fn await_topic(&self, client: &Client) -> Result<()> {
        let deadline = Instant::now() + self.plan.timeout;
        for topic in self.topics() {
            while let Err(error) = client.admin().topic_config(&topic).await {
                if error.code() != ErrorCode::NOT_FOUND || Instant::now() >= deadline {
                    return Err(error).context("the consumers' region does not have the topic");
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }
}

/// Ctrl-C reaches the benchmark's own server too, so the load cannot be left to wind down.
pub(crate) async fn unless_cancelled<T>(
    progress: &Progress,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        interrupted = cancelled(progress) => Err(interrupted),
    };
    // After a failure, this is what ends the producers' threads.
    ensure!(!progress.cancelled.swap(true, Relaxed), "interrupted");
    outcome
}

async fn cancelled(progress: &Progress) -> anyhow::Error {
    while !progress.cancelled.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    anyhow!("interrupted")
}

/// Waits for all, or for the first failure, which ends the others.
async fn gather(mut tasks: JoinSet<Result<Tally>>) -> Result<Vec<Tally>> {
    let mut tallies = Vec::new();
    while let Some(tally) = tasks.join_next().await {
        tallies.push(tally??);
    }
    Ok(tallies)
}
