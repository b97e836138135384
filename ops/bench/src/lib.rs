//! The benchmark behind `geminga bench`: a load through the ordinary client, beside the bare disk.

mod consume;
mod disk;
mod export;
mod latency;
mod link;
mod machine;
mod payload;
mod publish;
mod report;
mod run;
mod server;
mod topics;

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use geminga_client::{Acks, Compression};
use serde::Serialize;

pub use disk::DiskSpeed;
pub use export::{ExportReport, Exported, run_export};
pub use latency::Percentiles;
pub use link::{LinkReport, run_link};
pub use machine::{Machine, peak_memory_bytes};
pub use payload::MESSAGE_BYTES_MIN;
pub use report::{Flow, Report};
pub use run::run;

/// The load.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// The size of each value, at least [`MESSAGE_BYTES_MIN`].
    pub message_bytes: usize,
    /// Publishing ends after this many messages, or after `time_max`.
    pub messages_max: u64,
    /// See `messages_max`.
    pub time_max: Duration,
    /// Messages a second over all producers. `None` sends as fast as the client takes them.
    pub rate: Option<u64>,
    /// Whether a producer waits for each message's confirmation before it sends the next.
    pub one_at_a_time: bool,
    /// How many keys the messages take turns with. With keys, the subscription is Key_Shared.
    pub keys: Option<u32>,
    /// The topics that share the load.
    pub topics: u32,
    /// Further topics, which get one message each before the load.
    pub idle_topics: u32,
    /// Each topic's partitions.
    pub partitions: u32,
    /// The producers of each topic, each with a connection.
    pub producers: u32,
    /// Consumers of one subscription, each with a connection.
    pub consumers: u32,
    /// Whether the consumers start only once all is published.
    pub backlog: bool,
    /// The size at which a batch goes at once.
    pub batch_bytes: usize,
    /// The count at which it does.
    pub batch_messages: Option<u32>,
    /// How long a batch waits to fill.
    pub linger: Duration,
    /// The unconfirmed bytes at which a producer waits.
    pub window_bytes: usize,
    /// When a send is confirmed.
    pub acks: Acks,
    /// How batches are compressed.
    pub compression: Compression,
    /// The topic's replicas and ack quorum, unless it inherits them.
    pub quorum: Option<(u8, u8)>,
    /// How long to wait for a server that does nothing.
    pub timeout: Duration,
    /// The credentials and TLS settings of its clients. The addresses are replaced.
    #[serde(skip)]
    pub client: geminga_client::ClientBuilder,
}

/// What takes the load.
#[derive(Debug)]
pub enum Target {
    /// A server that is started for the run, and removed with its data afterwards.
    Own {
        /// `geminga serve`, to which a data directory and ports are added.
        command: Command,
        /// Where to make the scratch directory.
        directory: PathBuf,
    },
    /// A running region, in which topics are made and then deleted.
    Running {
        /// Where to publish.
        url: String,
        /// Where to consume, if that is another region.
        consume_url: Option<String>,
        /// The name of a topic that may exist, and is kept.
        topic: Option<String>,
        /// A directory on the server's disk, to measure that too.
        directory: Option<PathBuf>,
    },
}

/// How far a run is, and the way to end it early.
#[derive(Debug, Default)]
pub struct Progress {
    /// Messages confirmed.
    pub published: AtomicU64,
    /// Messages received.
    pub consumed: AtomicU64,
    /// Set it, and the run cleans up and fails.
    pub cancelled: AtomicBool,
}
