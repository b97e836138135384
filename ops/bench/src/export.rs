//! The benchmark of exports: their speed and memory at two sizes, and what one does to publishing.

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures::future::try_join;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::report::{FSYNC, build_note, latency_table};
use crate::run::{Bench, make_scratch, unless_cancelled};
use crate::server::Server;
use crate::{Flow, Machine, Percentiles, Plan, Progress};

/// The rate of the latency runs, unless the plan has one.
const RATE_DEFAULT: u64 = 10_000;
/// Filling a topic ends by its count, and not by time.
const FILL_TIME_MAX: Duration = Duration::from_secs(86_400);

/// What was measured of exports, and under what conditions.
#[derive(Clone, Debug, Serialize)]
pub struct ExportReport {
    /// The command line.
    pub command: String,
    /// The version of the exporter and the server.
    pub version: &'static str,
    /// Whether they were built with optimisation.
    pub release_build: bool,
    /// Where both ran.
    pub machine: Machine,
    /// The load. Its rate applies only to the latencies.
    pub plan: Plan,
    /// When the server syncs.
    pub fsync: &'static str,
    /// The export of a tenth of the plan's messages.
    pub tenth: Exported,
    /// The export of all of them.
    pub whole: Exported,
    /// Publishing with no export.
    pub publish_alone_ms: Percentiles,
    /// Publishing while the whole is exported over and over.
    pub publish_beside_ms: Percentiles,
    /// Those exports, together.
    pub beside: Flow,
}

/// One run of `geminga export`, from its start as a process to its end. Only the values count as bytes.
#[derive(Clone, Debug, Serialize)]
pub struct Exported {
    /// How fast it went.
    #[serde(flatten)]
    pub flow: Flow,
    /// The most memory that its process held.
    pub peak_memory_bytes: Option<u64>,
}

/// What the command reports.
#[derive(Deserialize)]
struct Summary {
    rows: u64,
    peak_memory_bytes: Option<u64>,
}

/// Fills two topics on a server of its own, and exports them as Arrow streams that are discarded. `serve` and `export`
/// make those commands of `geminga`.
pub async fn run_export(
    plan: Plan,
    mut serve: Command,
    export: impl Fn() -> Result<Command>,
    directory: &Path,
    command: String,
    progress: Arc<Progress>,
) -> Result<ExportReport> {
    let fill = |messages_max| Plan {
        messages_max,
        rate: None,
        time_max: FILL_TIME_MAX,
        consumers: 0,
        ..plan.clone()
    };
    let paced = Plan { rate: plan.rate.or(Some(RATE_DEFAULT)), consumers: 0, ..plan.clone() };
    // Declared in this order, the server ends before its directory is removed.
    let scratch = make_scratch(directory, &fill(plan.messages_max))?;
    let data = scratch.path().join("server");
    serve.args(["--region", "bench"]);
    let server = spawn_blocking(move || Server::start(serve, 1, &data)).await??;
    let url = &server.urls[0];

    let publish = async |topic: &str, plan: Plan| {
        let bench = Bench {
            plan,
            progress: progress.clone(),
            url: url.clone(),
            consume_url: url.clone(),
            topic: topic.into(),
        };
        let admin = bench.connect(url).await?.admin();
        admin.create_topic(topic, Some(bench.plan.partitions), bench.policies().await?).await?;
        anyhow::Ok(bench.load().await?.0)
    };
    let export = async |topic: &str, messages| {
        let mut command = export()?;
        command.args([topic, "--output", "-", "--json", "--url", url]).stdout(Stdio::null());
        let start = Instant::now();
        let ended = spawn_blocking(move || command.output()).await?.context("cannot start an export")?;
        let flow = Flow::over(messages, start.elapsed(), plan.message_bytes);
        let said = || format!("an export failed: {}", String::from_utf8_lossy(&ended.stderr).trim());
        ensure!(ended.status.success(), said());
        // Warnings may come before the report.
        let report = ended.stderr.windows(2).position(|pair| pair == b"{\n").unwrap_or(0);
        let Summary { rows, peak_memory_bytes } =
            serde_json::from_slice(&ended.stderr[report..]).with_context(said)?;
        ensure!(rows == messages, "an export wrote {rows} of {messages} messages");
        progress.consumed.fetch_add(rows, Relaxed);
        Ok(Exported { flow, peak_memory_bytes })
    };
    let measure = async {
        // The smaller goes first, so that the larger pushes it out of the broker's cache.
        let few = publish("tenth", fill(plan.messages_max.div_ceil(10))).await?.messages;
        let many = publish("whole", fill(plan.messages_max)).await?.messages;
        let (tenth, whole) = (export("tenth", few).await?, export("whole", many).await?);
        let alone = publish("alone", paced.clone()).await?;
        let is_over = AtomicBool::new(false);
        let publishing =
            async { publish("beside", paced.clone()).await.inspect(|_| is_over.store(true, Relaxed)) };
        let exporting = async {
            let (start, mut messages) = (Instant::now(), 0);
            while messages == 0 || !is_over.load(Relaxed) {
                messages += export("whole", many).await?.flow.messages;
            }
            Ok(Flow::over(messages, start.elapsed(), plan.message_bytes))
        };
        let (beside, published) = try_join(exporting, publishing).await?;
        Ok(ExportReport {
            command,
            version: env!("CARGO_PKG_VERSION"),
            release_build: !cfg!(debug_assertions),
            machine: Machine::describe(Some(directory)),
            plan: paced.clone(),
            fsync: FSYNC,
            tenth,
            whole,
            publish_alone_ms: alone.latency_ms.context("nothing was published")?,
            publish_beside_ms: published.latency_ms.context("nothing was published")?,
            beside,
        })
    };
    unless_cancelled(&progress, Box::pin(measure)).await
}

impl fmt::Display for ExportReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, text: String| writeln!(f, "{label:14}{text}");
        row("Command", self.command.clone())?;
        row("Version", format!("{}{}", self.version, build_note(self.release_build)))?;
        row("Machine", self.machine.to_string())?;
        let Plan { message_bytes, partitions, rate, .. } = self.plan;
        let rate = rate.unwrap_or_default();
        row(
            "Load",
            format!(
                "{message_bytes} random bytes a message, partitions {partitions}; {rate} a second for latency"
            ),
        )?;
        row("Export", "every column, to an Arrow stream that is discarded\n".into())?;
        let speed = |Flow { messages, seconds, mb_per_s, .. }: &Flow| {
            format!("{:.3} GB/s ({messages} messages in {seconds:.2} s)", mb_per_s / 1e3)
        };
        for (label, Exported { flow, peak_memory_bytes }) in
            [("A tenth", &self.tenth), ("The whole", &self.whole)]
        {
            let memory =
                peak_memory_bytes.map(|bytes| format!(", with at most {} of memory", ByteSize(bytes)));
            row(label, speed(flow) + &memory.unwrap_or_default())?;
        }
        row("With publish", speed(&self.beside))?;
        latency_table(
            f,
            [("Publish alone", &self.publish_alone_ms), ("With export", &self.publish_beside_ms)],
        )
    }
}
