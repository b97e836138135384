//! `geminga produce`: a thread reads the input and queues it, while the runtime sends and shows progress.

mod flags;

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use geminga_client::{Bytes, Client, Producer, Routing, Schema, TraceContext, Transaction};
use geminga_runtime::trace::Tracer;
use indicatif::ProgressBar;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, oneshot};

pub use flags::{ACCESS_MODES, Produce};
use flags::{MessageFlags, Spread};

use crate::input::{Format, Input, Item};
use crate::schema::Encoder;
use crate::signals::first_stop;
use crate::terminal::{note, progress, report};
use crate::trace::Sends;
use crate::values::plural;

impl Produce {
    pub async fn run(self, tracer: Tracer) -> Result<()> {
        let options = self.input.options()?;
        let (name, source, bytes) = self.open_input()?;
        let (mut schema, client) = (self.schema.load()?, self.connection.open().await?);
        self.check_regions(&client).await?;
        if self.topic_schema {
            schema = Some(client.admin().schema(self.topic.as_str(), None).await?.schema);
        }
        let encoder =
            schema.as_ref().map(|schema| Encoder::new(schema, options.format == Format::Raw)).transpose()?;
        let producer = Arc::new(self.open_producer(&client, schema).await?);
        let (mut interrupted, numbered) = (first_stop()?, self.message.first_sequence.is_some());
        let mut transaction = None;
        if self.transaction {
            let begun = client.transaction().timeout(self.transaction_timeout).begin().await?;
            transaction = Some(Arc::new(RwLock::new(Some(begun))));
        }
        let bar = progress(bytes, "{binary_bytes} read, {binary_bytes_per_sec}, {msg}");

        let (sends, confirmations) = Sends::start(tracer, self.topic.clone(), &self.message.headers).unzip();
        let feed = Feed {
            producer: producer.clone(),
            transaction: transaction.clone(),
            flags: self.message,
            encoder,
            sends,
            name,
            stop: Arc::default(),
        };
        let (stop, runtime, reading) = (feed.stop.clone(), Handle::current(), bar.clone());
        let (done, mut fed) = oneshot::channel();
        // Not a task: a read of stdin cannot be cancelled, and must not keep the process from ending.
        std::thread::spawn(move || {
            let source = reading.wrap_read(source);
            let input =
                Input::open(source, &options, |line| reading.suspend(|| note(format!("note: {line}"))));
            let result =
                input.with_context(|| feed.name.clone()).and_then(|input| runtime.block_on(feed.run(input)));
            drop(feed);
            drop(done.send(result));
        });

        let finish = async {
            let fed = tokio::select! {
                biased;
                fed = &mut fed => fed.unwrap_or_else(|_| Err(anyhow!("reading the input failed"))),
                () = &mut interrupted => Err(anyhow!("interrupted")),
                () = producer.failed() => Err(anyhow!("a message failed")),
            };
            stop.store(true, Ordering::Relaxed);
            // A failed send comes first: it concerns an earlier message than whatever stopped the reading.
            let sent = producer.flush().await.context("some messages failed").and(fed);
            match &transaction {
                Some(shared) => end(shared.write().await.take().expect("it is ended once"), sent).await,
                None => sent,
            }
        };
        let result = tokio::select! {
            biased;
            result = finish => result,
            never = show_confirmed(&bar, &producer) => match never {},
        };
        bar.finish_and_clear();
        if let Some(confirmations) = confirmations {
            confirmations.end().await;
        }

        let (confirmed, duplicates) = (producer.confirmed(), producer.duplicates());
        if let Some(producer) = Arc::into_inner(producer).filter(|_| result.is_ok()) {
            producer.close().await?;
        }
        let messages = plural(confirmed, "message");
        if let Err(error) = result {
            if transaction.is_some() {
                return Err(error);
            }
            bail!("{error:#} ({messages} {} confirmed)", if confirmed == 1 { "was" } else { "were" });
        }
        if !self.json {
            let already = format!(", of which it had {duplicates} already under their sequences");
            let rerun = duplicates > 0 && numbered;
            note(format!("{messages} confirmed by {}{}", self.topic, if rerun { &already } else { "" }));
        }
        report(self.json, &serde_json::json!({"topic": self.topic, "messages": confirmed}), String::new)
    }

    /// A misspelt region would turn replication off in silence.
    async fn check_regions(&self, client: &Client) -> Result<()> {
        let Some(named) = &self.message.regions else { return Ok(()) };
        let known = client.admin().cluster_status().await?.regions;
        match named.iter().find(|region| !known.contains(region)) {
            Some(region) => bail!("there is no region {region}: see `geminga region list`"),
            None => Ok(()),
        }
    }

    /// The input's name in errors, its bytes, and their count if it is known.
    fn open_input(&self) -> Result<(String, Box<dyn Read + Send>, Option<u64>)> {
        let Some(path) = self.input.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok(("stdin".into(), Box::new(std::io::stdin()), None));
        };
        let name = path.display().to_string();
        let open = || File::open(path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = open().with_context(|| format!("cannot read {name}"))?;
        if metadata.is_dir() {
            bail!("cannot read {name}: it is a directory");
        }
        Ok((name, Box::new(file), metadata.is_file().then_some(metadata.len())))
    }

    async fn open_producer(&self, client: &Client, schema: Option<Schema>) -> Result<Producer> {
        let flags = &self.producer;
        let routing = match (flags.partition, flags.routing) {
            (Some(index), _) => Routing::partition(index),
            (None, Spread::RoundRobin) => Routing::round_robin(),
            (None, Spread::Single) => Routing::single_partition(),
        };
        let mut builder = client
            .producer::<Bytes>(self.topic.as_str())
            .acks(flags.acks)
            .compression(flags.compression)
            .routing(routing)
            .access(flags.access)
            .linger(flags.linger)
            .memory_bytes(flags.window as usize)
            .send_timeout(self.connection.timeout);
        if let Some(schema) = schema {
            builder = builder.schema(schema);
        }
        if let Some(name) = &flags.producer_name {
            builder = builder.name(name.as_str());
        }
        if let Some(bytes) = flags.batch_size {
            builder = builder.batch_bytes(bytes as usize);
        }
        if let Some(messages) = flags.batch_messages {
            builder = builder.batch_messages(messages);
        }
        Ok(builder.open().await?)
    }
}

/// Commits if all of the input was sent, and aborts if not.
async fn end(transaction: Transaction, sent: Result<()>) -> Result<()> {
    let Err(error) = sent else { return Ok(transaction.commit().await?) };
    if let Err(error) = transaction.abort().await {
        note(format!("note: the topic's readers wait until the transaction has timed out: {error}"));
    }
    bail!("{error:#} (nothing was published)")
}

async fn show_confirmed(bar: &ProgressBar, producer: &Producer) -> std::convert::Infallible {
    while !bar.is_hidden() {
        bar.set_message(format!("{} confirmed", producer.confirmed()));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    std::future::pending().await
}

/// The reading thread's work.
struct Feed {
    producer: Arc<Producer>,
    /// It is taken away to be ended, which cannot wait for a read of stdin.
    transaction: Option<Arc<RwLock<Option<Transaction>>>>,
    flags: MessageFlags,
    encoder: Option<Encoder>,
    sends: Option<Sends>,
    name: String,
    stop: Arc<AtomicBool>,
}

impl Feed {
    async fn run(&self, mut input: Input<'_>) -> Result<()> {
        let mut index = 0;
        while let Some(item) = input.next().with_context(|| self.name.clone())? {
            if self.stop.load(Ordering::Relaxed) {
                break;
            }
            self.send(&item, index).await.with_context(|| format!("{}: line {}", self.name, item.line))?;
            index += 1;
        }
        Ok(())
    }

    #[inline]
    async fn send(&self, item: &Item<'_>, index: u64) -> Result<()> {
        let flags = &self.flags;
        let key = item.key.or(flags.key.as_deref().map(str::as_bytes));
        let value = match &self.encoder {
            Some(encoder) if !flags.tombstones => encoder.encode(item.value)?,
            _ => item.value.into(),
        };
        let mut message = match flags.tombstones {
            true => self.producer.null_message().key(key.unwrap_or(item.value)),
            false => self.producer.message(&value),
        };
        if let Some(key) = key {
            message = message.key(key);
        }
        if let Some(key) = &flags.ordering_key {
            message = message.ordering_key(key);
        }
        let traced = self.sends.as_ref().and_then(|sends| Some((sends, sends.begin()?)));
        for (name, value) in &flags.headers {
            if traced.is_none() || name != TraceContext::HEADER {
                message = message.header(name, value);
            }
        }
        if let Some((_, span)) = &traced {
            message = message.trace_context(span.context());
        }
        if let Some(time) = flags.event_time {
            message = message.event_time(time);
        }
        if let Some(delay) = flags.deliver_after {
            message = message.deliver_after(delay);
        }
        if let Some(time) = flags.deliver_at {
            message = message.deliver_at(time);
        }
        if let Some(regions) = &flags.regions {
            message = message.regions(regions.iter().map(|region| region.as_str()));
        }
        if let Some(first) = flags.first_sequence {
            message =
                message.sequence(first.checked_add(index).context("the sequence has run out of numbers")?);
        }
        let confirmation = match &self.transaction {
            Some(shared) => {
                let transaction = shared.read().await;
                let transaction = transaction.as_ref().context("the transaction has ended")?;
                let confirmation = message.transaction(transaction).send().await?;
                // Once it has timed out, the rest of the input would be sent for nothing.
                if !transaction.is_open() {
                    bail!("the transaction was aborted, or has timed out: see --transaction-timeout");
                }
                confirmation
            }
            None => message.send().await?,
        };
        if let Some((sends, span)) = traced {
            sends.queued(span, &confirmation);
        }
        Ok(())
    }
}
