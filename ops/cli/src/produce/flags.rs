//! What `produce` can be told.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;
use geminga_client::limits::MESSAGE_BYTES_MAX;
use geminga_client::{AccessMode, Acks, ClientName, Compression, Timestamp, TopicName};

use crate::admin::policy::{Regions, regions};
use crate::connect::Connection;
use crate::input::{self, Format};
use crate::schema::SchemaFlags;
use crate::usage::{Usage, refuse_if};
use crate::values::{acks, choice, compression, duration, size, size_in, time};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga produce orders --file /var/log/dpkg.log
  geminga produce orders --file orders.csv --format csv --key-field customer
  tail -f app.log | geminga produce logs --compression zstd --header host=web1")]
pub struct Produce {
    /// The topic, made on first use if its namespace allows that
    pub topic: TopicName,
    /// Print the count as JSON on stdout
    #[arg(long)]
    pub json: bool,
    /// Publish all of the input or none of it. The topic's readers wait meanwhile
    #[arg(long, conflicts_with = "first_sequence")]
    pub transaction: bool,
    /// Abort the transaction if it is still open after this long, up to 1h
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration, requires = "transaction")]
    pub transaction_timeout: Duration,
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    pub message: MessageFlags,
    #[command(flatten)]
    pub producer: ProducerFlags,
    #[command(flatten)]
    pub schema: SchemaFlags,
    /// Check and encode the input with the topic's latest schema
    #[arg(long, conflicts_with_all = ["schema", "schema_type"], help_heading = "Schema")]
    pub topic_schema: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// Read this file in place of stdin
    #[arg(long, short)]
    pub file: Option<PathBuf>,
    /// How the input divides into messages
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Take each message's key from this column or top-level field, spelled in any case
    #[arg(long, value_name = "NAME", conflicts_with = "key")]
    key_field: Option<String>,
    /// The encoding of text that has no byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// What separates CSV columns: one character, or `tab` [default: whichever of , ; tab | fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The line of the CSV header. Lines above it are left out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
    /// The CSV has no header. Its columns are column_1, column_2 and so on, unless --columns names them
    #[arg(long, conflicts_with = "header_line")]
    no_header: bool,
    /// The names of the columns of a CSV that has no header, or in place of the one at --header-line
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Stop at a line or row that is longer than this
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size_in(1..=MESSAGE_BYTES_MAX))]
    max_line_size: u64,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Messages")]
pub struct MessageFlags {
    /// The key of every message
    #[arg(long)]
    pub key: Option<String>,
    /// Send no values, to delete keys from a compacted topic. Each line is a key, unless one is named
    #[arg(long)]
    pub tombstones: bool,
    /// Takes the key's place in choosing a key-shared consumer
    #[arg(long, value_name = "KEY")]
    pub ordering_key: Option<String>,
    /// A header of every message. May be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
    pub headers: Vec<(String, String)>,
    /// When the events happened
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub event_time: Option<Timestamp>,
    /// Keep each message from subscriptions for this long
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "deliver_at")]
    pub deliver_after: Option<Duration>,
    /// Keep the messages from subscriptions until then, such as 2026-03-01T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub deliver_at: Option<Timestamp>,
    /// Replicate only to these of the topic's regions. '' keeps the messages in this one
    #[arg(long, value_name = "LIST", value_parser = regions)]
    pub regions: Option<Regions>,
    /// Number the messages from this, so that running the command again stores none twice
    #[arg(long, value_name = "N", requires = "producer_name")]
    pub first_sequence: Option<u64>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Producer")]
pub struct ProducerFlags {
    /// When a message counts as confirmed: none, leader, all or regions:N
    #[arg(long, value_name = "LEVEL", default_value = "all", value_parser = acks)]
    pub acks: Acks,
    /// How batches are compressed
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = compression())]
    pub compression: Compression,
    /// Where messages with no key go: a batch to each partition in turn, or all to one, in order
    #[arg(long, value_enum, default_value = "round-robin", conflicts_with = "partition")]
    pub routing: Spread,
    /// Send every message to this partition
    #[arg(long, value_name = "N")]
    pub partition: Option<u32>,
    /// Who else may publish meanwhile
    #[arg(long, value_name = "MODE", default_value = "shared", value_parser = choice(ACCESS_MODES))]
    pub access: AccessMode,
    /// The name that sequences are deduplicated under [default: random]
    #[arg(long, value_name = "NAME")]
    pub producer_name: Option<ClientName>,
    /// The size at which a batch goes at once
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub batch_size: Option<u64>,
    /// The count at which a batch goes at once. 1 turns batching off
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub batch_messages: Option<u32>,
    /// How long a batch waits to fill
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    pub linger: Duration,
    /// The unconfirmed bytes at which reading waits
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size_in(1..=1 << 32))]
    pub window: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Spread {
    RoundRobin,
    Single,
}

pub const ACCESS_MODES: &[(&str, AccessMode)] = &[
    ("shared", AccessMode::Shared),
    ("exclusive", AccessMode::Exclusive),
    ("wait-for-exclusive", AccessMode::WaitForExclusive),
    ("exclusive-with-fencing", AccessMode::ExclusiveWithFencing),
];

impl InputFlags {
    pub fn options(&self) -> Result<input::Options, Usage> {
        let Self { format, encoding, delimiter, header_line, no_header, .. } = *self;
        let (has_fields, is_raw) = (matches!(format, Format::Csv | Format::Jsonl), format == Format::Raw);
        refuse_if(self.key_field.is_some() && !has_fields, "--key-field needs --format csv or jsonl")?;
        let describes_table =
            delimiter.is_some() || header_line.is_some() || no_header || self.columns.is_some();
        refuse_if(
            describes_table && format != Format::Csv,
            "--delimiter, --header-line, --no-header and --columns need --format csv",
        )?;
        let columns: Option<Vec<String>> =
            self.columns.as_ref().map(|names| names.iter().map(|name| name.trim().into()).collect());
        refuse_if(columns.iter().flatten().any(String::is_empty), "--columns has an empty name")?;
        refuse_if(encoding.is_some() && is_raw, "--format raw changes no byte, so it takes no --encoding")?;
        let bytes_max = if is_raw { MESSAGE_BYTES_MAX } else { self.max_line_size } as usize;
        Ok(input::Options {
            format,
            key_field: self.key_field.clone(),
            encoding,
            delimiter,
            header_line,
            no_header,
            columns,
            bytes_max,
        })
    }
}

fn encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or("use a name such as windows-1252, utf-16le or shift_jis")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\" \r\n".contains(byte) => Ok(*byte),
        _ => Err("use one ASCII character other than a quote or a space, or `tab`"),
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}
