//! `geminga export`: its flags, progress and summary. The export itself is `geminga-export`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use geminga_client::{Offset, Region, SchemaKind, Timestamp, TopicName};
use geminga_export::{Column, Count, Format, Output, Parse, Progress, Request, Summary};
use serde::Serialize;
use tokio::time::Instant;

use crate::connect::Connection;
use crate::signals::first_stop;
use crate::terminal::{note, progress, report};
use crate::usage::{Usage, refuse_if};
use crate::values::{choice, local_path, millis, plural, show_size, size_in, time};

const FORMATS: &[(&str, Format)] =
    &[("arrow", Format::Arrow), ("arrow-stream", Format::ArrowStream), ("parquet", Format::Parquet)];
const PARSES: &[(&str, Parse)] = &[("json", Parse::Json), ("avro", Parse::Avro), ("none", Parse::None)];
const COMMIT_BYTES_DEFAULT: u64 = 512 << 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga export orders --output orders.parquet --parse json
  geminga export orders --output last-hour.arrow --since '1h ago' --columns offset,key,value
  geminga export orders --output - | python analyse.py
  geminga export orders --output lake/orders --incremental")]
pub struct Export {
    /// The topic
    topic: TopicName,
    /// The file to write, - for stdout, or with --incremental a directory
    #[arg(long, short, value_name = "PATH", value_parser = local_path())]
    output: PathBuf,
    /// On stdout, arrow is a stream [default: by the extension, or else arrow]
    #[arg(long, value_parser = choice(FORMATS))]
    format: Option<Format>,
    /// Add what is new since the last run to a directory of Parquet files, with a folder for each date
    #[arg(long, conflicts_with_all = ["until", "end_offset", "compacted"])]
    incremental: bool,
    /// With --incremental, close the files and commit after this much, before compression [default: 512MiB]
    #[arg(long, value_name = "SIZE", requires = "incremental", value_parser = size_in(1..=1 << 40))]
    checkpoint_size: Option<u64>,
    /// Print the summary as JSON, on stdout unless the data goes there
    #[arg(long)]
    json: bool,

    /// Only these partitions
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Messages")]
    partition: Option<Vec<u32>>,
    /// Start at this offset, in each partition
    #[arg(long, value_name = "OFFSET", help_heading = "Messages")]
    start_offset: Option<Offset>,
    /// End before this offset
    #[arg(long, value_name = "OFFSET", help_heading = "Messages")]
    end_offset: Option<Offset>,
    /// Published at or after this time, such as 2026-03-01T09:30:00Z or '10m ago'
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Messages")]
    since: Option<Timestamp>,
    /// Published before this time
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Messages")]
    until: Option<Timestamp>,
    /// Stop at the first message that is this far past --until [default: miss no late message]
    #[arg(long, value_name = "TIME", requires = "until", value_parser = millis, help_heading = "Messages")]
    lateness: Option<u64>,
    /// First published in these regions
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Messages")]
    origin: Option<Vec<Region>>,
    /// Only each key's latest value where the topic is compacted
    #[arg(long, help_heading = "Messages")]
    compacted: bool,

    /// Any of partition, offset, id, origin, producer, publish_time, event_time, key, headers, value, data, error
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Columns")]
    columns: Option<Vec<Column>>,
    /// Read values into the column data: JSON's types are inferred unless --schema gives them [default: by the topic's schema]
    #[arg(long, value_name = "ENCODING", value_parser = choice(PARSES), help_heading = "Columns")]
    parse: Option<Parse>,
    /// An Avro schema that gives the fields of data
    #[arg(long, value_name = "FILE", help_heading = "Columns")]
    schema: Option<PathBuf>,
    /// Keep a row for a message that cannot be read, such as an encrypted one, with the reason in the column error
    #[arg(long, help_heading = "Columns")]
    keep_unreadable: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Report<'a> {
    topic: &'a TopicName,
    #[serde(flatten)]
    summary: Summary,
    seconds: f64,
    peak_memory_bytes: Option<u64>,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let output =
            if self.output == Path::new("-") { Output::Stdout } else { Output::Path(self.output.clone()) };
        let (format, request, start) = (self.format(&output)?, self.request()?, Instant::now());
        // Nothing is left behind on stdout, so there a signal may end the process at once, even in a write.
        let interrupted = (output != Output::Stdout).then(first_stop).transpose()?;
        let state = Progress::default();
        let export = async {
            let client = self.connection.open().await?;
            if !self.incremental {
                return geminga_export::to_file(&client, &request, &output, format, &state).await;
            }
            let commit_bytes = self.checkpoint_size.unwrap_or(COMMIT_BYTES_DEFAULT);
            geminga_export::to_directory(&client, &request, &self.output, commit_bytes, &state)
                .await
                .map(Some)
        };
        let summary = tokio::select! {
            biased;
            Some(()) = futures::future::OptionFuture::from(interrupted) => match self.incremental {
                true => bail!("interrupted: run it again to go on from the last checkpoint"),
                false => bail!("interrupted, so {} was not written", self.output.display()),
            },
            summary = Box::pin(export) => summary?,
            never = show(&state) => never,
        };
        let Some(summary) = summary else { return Ok(()) };
        let (seconds, peak_memory_bytes) =
            (start.elapsed().as_secs_f64(), geminga_bench::peak_memory_bytes());
        self.tell(&Report { topic: &self.topic, summary, seconds, peak_memory_bytes }, &output)
    }

    fn format(&self, output: &Output) -> Result<Format, Usage> {
        let is_stdout = *output == Output::Stdout;
        if self.incremental {
            let is_other = is_stdout || self.format.is_some_and(|format| format != Format::Parquet);
            return refuse_if(is_other, "--incremental writes a directory of Parquet files")
                .map(|()| Format::Parquet);
        }
        let advice = "stdout is a terminal, and the output is binary: pipe it on, or give --output a file";
        refuse_if(is_stdout && std::io::stdout().is_terminal(), advice)?;
        let extension = self.output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Ok(match (self.format, &*extension) {
            (None | Some(Format::Arrow), _) if is_stdout => Format::ArrowStream,
            (Some(format), _) => format,
            (None, "parquet" | "parq" | "pq") => Format::Parquet,
            (None, "arrows") => Format::ArrowStream,
            (
                None,
                "csv" | "tsv" | "txt" | "json" | "jsonl" | "ndjson" | "avro" | "orc" | "xlsx" | "gz" | "zst",
            ) => {
                let advice = "end the name with .parquet or .arrow, or for text use geminga read";
                return Err(Usage(format!("export does not write .{extension} files: {advice}")));
            }
            (None, _) => Format::Arrow,
        })
    }

    fn request(&self) -> Result<Request> {
        let schema =
            self.schema.as_ref().map(|path| crate::schema::read(path, SchemaKind::Avro, Default::default()));
        let request = Request {
            partitions: self.partition.clone().map(FromIterator::from_iter),
            start_offset: self.start_offset,
            end_offset: self.end_offset,
            since: self.since,
            until: self.until,
            lateness_ms: self.lateness,
            origins: self.origin.clone().map(FromIterator::from_iter),
            compacted: self.compacted,
            columns: self.columns.clone(),
            parse: self.parse,
            schema: schema.transpose()?.map(|schema| String::from_utf8_lossy(&schema.data).into()),
            keep_unreadable: self.keep_unreadable,
            ..Request::new(self.topic.clone())
        };
        request.check().map_err(|error| Usage(error.to_string()))?;
        Ok(request)
    }

    fn tell(&self, done: &Report<'_>, output: &Output) -> Result<()> {
        let Summary {
            rows, bytes, files, misfits, unreadable, times_out_of_range, expired, json_fields, ..
        } = &done.summary;
        let place = match output {
            Output::Stdout if self.json => {
                return Ok(writeln!(std::io::stderr(), "{}", serde_json::to_string_pretty(done)?)?);
            }
            _ if self.json => return report(true, done, String::new),
            Output::Stdout => "stdout".into(),
            Output::Path(path) if self.incremental => {
                format!("{} in {}", plural(files.len() as u64, "new file"), path.display())
            }
            Output::Path(path) => path.display().to_string(),
        };
        let (messages, size) = (plural(*rows, "message"), show_size(*bytes));
        note(format!("exported {messages} of {} to {place} ({size} in {:.1} s)", self.topic, done.seconds));
        let warnings = [
            (misfits, "value", "did not fit data, and the column error says why"),
            (unreadable, "message", "could not be read, and the column error says why"),
            (times_out_of_range, "time", "did not exist or lay past the year 9999 and became null"),
            (expired, "offset", "expired before the export got there"),
        ];
        for (Count { count, first }, noun, what) in warnings {
            first.iter().for_each(|first| {
                note(format!("warning: {} {what}. The first: {first}", plural(*count, noun)))
            });
        }
        if !json_fields.is_empty() {
            note(format!("note: kept as JSON text, since no one type fits: {:.500}", json_fields.join(", ")));
        }
        Ok(())
    }
}

/// The bar clears when this is dropped.
async fn show<T>(state: &Progress) -> T {
    let bar = progress(Some(1), "{msg} {human_pos} of {human_len}");
    loop {
        bar.set_message(if state.inferring.load(Relaxed) { "finding types:" } else { "exporting:" });
        bar.set_length(state.total.load(Relaxed).max(1));
        bar.set_position(state.done.load(Relaxed));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
