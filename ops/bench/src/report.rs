//! The result of a run, as data and as text.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use crate::latency::Latencies;
use crate::{DiskSpeed, Machine, Percentiles, Plan};

/// The storage node has no other mode.
pub const FSYNC: &str = "on: an entry commits only after fdatasync";

/// What was measured, and under what conditions.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The command line.
    pub command: String,
    /// The version of the client.
    pub version: &'static str,
    /// Whether the client was built with optimisation.
    pub release_build: bool,
    /// The version of the server.
    pub server_version: String,
    /// Where the load came from.
    pub machine: Machine,
    /// The load.
    pub plan: Plan,
    /// When the server syncs.
    pub fsync: &'static str,
    /// How many storage nodes hold each entry.
    pub replicas: u8,
    /// How many of them sync it before it commits.
    pub ack_quorum: u8,
    /// From the first send to the last confirmation.
    pub publish: Flow,
    /// From the consumers' start to the last message, or for a backlog until its ack is durable. Its latency is end to
    /// end, and a backlog has none.
    pub consume: Option<Flow>,
    /// The bare disk, just before the load.
    pub disk: Option<DiskSpeed>,
    /// The values published a second, as a fraction of the bare disk's bytes.
    pub share_of_disk: Option<f64>,
    /// The most memory that the benchmark's own server held.
    pub server_peak_memory_bytes: Option<u64>,
}

/// The messages that went one way.
#[derive(Clone, Debug, Serialize)]
pub struct Flow {
    /// How many.
    pub messages: u64,
    /// In what time.
    pub seconds: f64,
    /// Their rate.
    pub messages_per_s: f64,
    /// Millions of bytes a second, counting values alone.
    pub mb_per_s: f64,
    /// At a fixed rate, from the time a message was meant to be sent. Otherwise from the call to send.
    pub latency_ms: Option<Percentiles>,
}

/// What one producer or consumer saw.
#[derive(Default)]
pub(crate) struct Tally {
    pub latencies: Latencies,
    /// The time of its last confirmation or message.
    pub last_ns: u64,
}

impl Flow {
    pub(crate) fn of(tallies: &[Tally], start_ns: u64, message_bytes: usize) -> Self {
        let mut latencies = Latencies::default();
        tallies.iter().for_each(|tally| latencies.merge(&tally.latencies));
        let end_ns = tallies.iter().map(|tally| tally.last_ns).max().unwrap_or(0);
        let span = Duration::from_nanos(end_ns.saturating_sub(start_ns));
        Self {
            latency_ms: Some(latencies.percentiles()),
            ..Self::over(latencies.count(), span, message_bytes)
        }
    }

    pub(crate) fn over(messages: u64, span: Duration, message_bytes: usize) -> Self {
        let seconds = span.as_secs_f64().max(1e-9);
        let messages_per_s = messages as f64 / seconds;
        let mb_per_s = messages_per_s * message_bytes as f64 / 1e6;
        Self { messages, seconds, messages_per_s, mb_per_s, latency_ms: None }
    }
}

pub(crate) fn build_note(release_build: bool) -> &'static str {
    if release_build { "" } else { ", a debug build: expect a fraction of the speed" }
}

pub(crate) fn latency_table<'a>(
    f: &mut fmt::Formatter<'_>,
    rows: impl IntoIterator<Item = (&'a str, &'a Percentiles)>,
) -> fmt::Result {
    writeln!(f, "\nLatency, ms   {:>10}{:>10}{:>10}{:>10}{:>10}", "p50", "p90", "p99", "p99.9", "max")?;
    rows.into_iter().try_for_each(|(label, Percentiles { p50, p90, p99, p999, max })| {
        writeln!(f, "{label:14}{p50:10.2}{p90:10.2}{p99:10.2}{p999:10.2}{max:10.2}")
    })
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = self.memory_bytes.map(|bytes| ByteSize(bytes).to_string());
        let cores = Some(format!("{} cores", self.cores));
        let parts = [self.cpu.clone(), cores, memory, Some(self.system.clone()), self.file_system.clone()];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, machine, .. } = self;
        let mut row = |label: &str, text: String| writeln!(f, "{label:14}{text}");
        row("Command", self.command.clone())?;
        let build = build_note(self.release_build);
        row("Version", format!("{} (server {}){build}", self.version, self.server_version))?;
        row("Machine", machine.to_string())?;
        let unpaced = if plan.one_at_a_time { "one at a time" } else { "at full speed" };
        let pace = plan.rate.map_or_else(|| unpaced.into(), |rate| format!("{rate} a second"));
        let Plan { message_bytes, topics, idle_topics, partitions, producers, consumers, .. } = plan;
        let mut parties = format!("partitions {partitions}, producers {producers}, consumers {consumers}");
        if topics + idle_topics > 1 {
            parties = format!("topics {topics} and {idle_topics} idle, {parties}");
        }
        parties.extend(plan.keys.map(|keys| format!(", keys {keys}")));
        row("Load", format!("{message_bytes} random bytes a message, {pace}; {parties}"))?;
        let (batch, window) = (ByteSize(plan.batch_bytes as u64), ByteSize(plan.window_bytes as u64));
        let (linger, compression) = (plan.linger, plan.compression);
        let count = plan.batch_messages.map(|count| format!(" or {count} messages")).unwrap_or_default();
        row(
            "Batches",
            format!("up to {batch}{count}, linger {linger:?}, window {window}, compression {compression:?}"),
        )?;
        let quorum = format!("replicas {}, ack quorum {}", self.replicas, self.ack_quorum);
        row("Durability", format!("acks {:?}, {quorum}, fsync {}\n", plan.acks, self.fsync))?;

        let consume_label = if plan.backlog { "Backlog read" } else { "Consume" };
        for (label, flow) in [("Publish", Some(&self.publish)), (consume_label, self.consume.as_ref())] {
            if let Some(Flow { messages, seconds, messages_per_s, mb_per_s, .. }) = flow {
                let rates = format!("{messages_per_s:.0} messages/s, {mb_per_s:.1} MB/s");
                row(label, format!("{rates} ({messages} messages in {seconds:.2} s)"))?;
            }
        }
        let disk = self.disk.as_ref().zip(self.share_of_disk).map(|(DiskSpeed { mb_per_s, .. }, share)| {
            format!(
                "{mb_per_s:.1} MB/s with 4 MiB writes and fdatasync; publishing reached {:.0}%",
                100.0 * share
            )
        });
        row(
            "Bare disk",
            disk.unwrap_or_else(|| "not measured: pass --data-dir on the server's disk".into()),
        )?;
        if let Some(bytes) = self.server_peak_memory_bytes {
            row("Server memory", format!("{} at most", ByteSize(bytes)))?;
        }

        let flows = [("Publish", Some(&self.publish)), ("End to end", self.consume.as_ref())];
        latency_table(
            f,
            flows.into_iter().filter_map(|(label, flow)| Some((label, flow?.latency_ms.as_ref()?))),
        )?;
        f.write_str(match plan.rate {
            Some(_) => "Measured from the time that each message was meant to be sent.",
            None if plan.one_at_a_time => "Measured from the call to send.",
            None => "At full speed these are mostly time in queues. For latency, pass --rate.",
        })
    }
}
