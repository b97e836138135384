//! `geminga consume`: prints a subscription's messages, and acks each only once it is written out.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use geminga_client::{Bytes, ChunkOverflow, Client, ClientName, Consumer, Delivery, NamespaceName, Position};
use geminga_client::{SubscriptionName, SubscriptionType, TopicName};
use geminga_runtime::trace::{Span, Tracer};
use tokio::time::Instant;

use super::output::{Format, Output};
use crate::connect::Connection;
use crate::schema::SchemaFlags;
use crate::signals::first_stop;
use crate::terminal::note;
use crate::usage::refuse_if;
use crate::values::{choice, duration, position, size};

pub const SUBSCRIPTION_TYPES: &[(&str, SubscriptionType)] = &[
    ("exclusive", SubscriptionType::Exclusive),
    ("failover", SubscriptionType::Failover),
    ("shared", SubscriptionType::Shared),
    ("key-shared", SubscriptionType::KeyShared),
];
const OVERFLOWS: &[(&str, ChunkOverflow)] =
    &[("redeliver", ChunkOverflow::Redeliver), ("drop", ChunkOverflow::Drop)];

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga consume orders --subscription audit --from earliest --idle-timeout 2s
  geminga consume jobs -s workers --type shared --count 1 --format json
  geminga consume --pattern 'logs-.*' -s archive > logs.txt")]
pub struct Consume {
    /// One or more topics
    #[arg(value_name = "TOPIC", required_unless_present = "pattern")]
    topics: Vec<TopicName>,
    /// The subscription, made if it is new
    #[arg(long, short, value_name = "NAME")]
    subscription: SubscriptionName,
    /// How it shares messages among its consumers
    #[arg(long = "type", value_name = "TYPE", default_value = "exclusive", value_parser = choice(SUBSCRIPTION_TYPES))]
    kind: SubscriptionType,
    /// Where a new subscription starts: earliest, latest, an offset, a message id or a time. An existing one stays put
    #[arg(long, value_name = "POSITION", default_value = "latest", value_parser = position)]
    from: Position,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle_timeout: Option<Duration>,
    /// How a message is printed
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    /// Also consume every topic, present or future, whose whole name matches this regular expression
    #[arg(long, value_name = "REGEX")]
    pattern: Option<String>,
    /// Where --pattern looks
    #[arg(long, default_value = "public/default", requires = "pattern")]
    namespace: NamespaceName,
    /// Read only each key's latest value where the topic is compacted
    #[arg(long)]
    compacted: bool,
    /// Keep a new subscription's acks from crossing to other regions
    #[arg(long)]
    local: bool,

    /// What to do with a message once it is written out
    #[arg(long, value_enum, value_name = "MODE", default_value = "individual", help_heading = "Acks")]
    ack: AckMode,
    /// Have a message delivered again if it is not acked within this time
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Acks")]
    ack_timeout: Option<Duration>,
    /// How long a nacked message waits. It doubles with each redelivery
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration, help_heading = "Acks")]
    nack_delay: Duration,
    /// The longest that it waits
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration, help_heading = "Acks")]
    max_nack_delay: Duration,
    /// Move a message here in place of redelivering it more than --max-redeliveries times
    #[arg(long, value_name = "TOPIC", requires = "max_redeliveries", help_heading = "Acks")]
    dead_letter_topic: Option<TopicName>,
    /// See --dead-letter-topic
    #[arg(long, value_name = "N", requires = "dead_letter_topic", help_heading = "Acks")]
    max_redeliveries: Option<u32>,
    /// Pause a partition at this many unacked messages
    #[arg(long, value_name = "N", help_heading = "Acks")]
    max_unacked: Option<u64>,

    /// This consumer's name, which orders failover consumers [default: random]
    #[arg(long, value_name = "NAME", help_heading = "Consumer")]
    consumer_name: Option<ClientName>,
    /// Shared and failover subscriptions prefer the lowest number
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Consumer")]
    priority: u32,
    /// The key slots that a key-shared consumer takes, such as 0-32767 [default: the broker divides them]
    #[arg(long, value_name = "RANGES", value_delimiter = ',', value_parser = slots, help_heading = "Consumer")]
    key_slots: Vec<RangeInclusive<u16>>,
    /// How many messages to fetch ahead
    #[arg(long, value_name = "N", help_heading = "Consumer")]
    prefetch: Option<u32>,
    /// The most chunked messages that may be only partly here
    #[arg(long, value_name = "N", default_value_t = 100, help_heading = "Consumer")]
    pending_chunked: usize,
    /// The most that their sizes may add up to
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = size, help_heading = "Consumer")]
    pending_chunked_size: u64,
    /// What becomes of the oldest beyond that
    #[arg(long, value_name = "ACTION", default_value = "redeliver", value_parser = choice(OVERFLOWS))]
    #[arg(help_heading = "Consumer")]
    chunk_overflow: ChunkOverflow,
    #[command(flatten)]
    schema: SchemaFlags,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum AckMode {
    /// Ack it
    Individual,
    /// Ack it and all before it in its partition
    Cumulative,
    /// Ask for it again
    Nack,
    /// Leave it for the next consumer
    None,
}

/// A server that takes longer than this and the idle time-out to answer may have been frozen.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(1);

impl Consume {
    pub async fn run(self, tracer: Tracer) -> Result<()> {
        let is_shared = matches!(self.kind, SubscriptionType::Shared | SubscriptionType::KeyShared);
        let (cumulative, has_slots) = (self.ack == AckMode::Cumulative, !self.key_slots.is_empty());
        refuse_if(cumulative && is_shared, "--ack cumulative needs --type exclusive or failover")?;
        refuse_if(self.compacted && is_shared, "--compacted needs --type exclusive or failover")?;
        refuse_if(
            has_slots && self.kind != SubscriptionType::KeyShared,
            "--key-slots needs --type key-shared",
        )?;

        let client = self.connection.open().await?;
        let mut consumer = self.open(&client).await?;
        let printed = self.print(&client, &mut consumer, &tracer).await;
        let dropped = consumer.stats().chunked_dropped;
        let closed =
            consumer.close().await.context("the last acks may be lost, so their messages may come again");
        if dropped > 0 {
            note(format!("note: {dropped} chunked messages were dropped under --chunk-overflow drop"));
        }
        printed.and(closed)
    }

    /// Whether silence meant that there was nothing to get. A script must not take a server that is away,
    /// or was, for an empty topic. `attached` is when the consumer was last seen to be.
    async fn is_idle(&self, client: &Client, consumer: &Consumer, attached: &mut Instant) -> Result<bool> {
        let (idle, asked) = (self.idle_timeout.unwrap_or_default(), Instant::now());
        if self.connection.open().await.is_err() {
            client.admin().list_tenants().await.context("messages stopped because the server is away")?;
        }
        let Some(span) = consumer.attached_for().await else {
            ensure!(
                attached.elapsed() < idle + self.connection.timeout,
                "messages stopped because a partition is unavailable: see `geminga cluster status`"
            );
            return Ok(false);
        };
        *attached = Instant::now();
        Ok(span >= idle && asked.elapsed() < idle.max(ANSWER_TIME_MAX))
    }

    async fn print(&self, client: &Client, consumer: &mut Consumer, tracer: &Tracer) -> Result<()> {
        let mut attached = Instant::now();
        let (mut output, mut unsettled) = (Output::new(self.format, client), Vec::new());
        let (mut interrupted, counter) = (first_stop()?, super::counter(self.count));
        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 {
            let mut next = tokio::select! {
                biased;
                () = &mut interrupted => break,
                delivery = consumer.receive() => Some(delivery?),
                () = tokio::time::sleep(self.idle_timeout.unwrap_or(Duration::MAX)) => None,
            };
            if next.is_some() {
                attached = Instant::now();
            } else if self.is_idle(client, consumer, &mut attached).await? {
                break;
            }
            let (mut readable, mut spans) = (Ok(()), Vec::new());
            while let Some(delivery) = next.take() {
                let span =
                    tracer.is_on().then(|| crate::trace::process(tracer, &delivery, &self.subscription));
                readable = output.push(&delivery).await;
                match span.flatten() {
                    Some(span) if readable.is_ok() => spans.push(span),
                    Some(span) => span.end_as(&readable),
                    None => {}
                }
                if readable.is_ok() {
                    unsettled.push(delivery);
                    left -= 1;
                    next = (left > 0 && !output.is_full()).then(|| consumer.try_receive()).flatten();
                }
            }
            if !output.flush()? {
                break;
            }
            counter.inc(unsettled.len() as u64);
            unsettled.drain(..).try_for_each(|delivery| self.settle(&delivery))?;
            spans.into_iter().for_each(Span::end);
            readable?;
        }
        Ok(())
    }

    #[inline]
    fn settle(&self, delivery: &Delivery) -> geminga_client::Result<()> {
        match self.ack {
            AckMode::Individual => delivery.ack(),
            AckMode::Cumulative => delivery.ack_cumulative()?,
            AckMode::Nack => delivery.nack(),
            AckMode::None => {}
        }
        Ok(())
    }

    async fn open(&self, client: &Client) -> Result<Consumer> {
        let (subscription, mut topics) =
            (self.subscription.as_str(), self.topics.iter().map(TopicName::as_str));
        let builder = match &self.pattern {
            Some(pattern) => client.pattern_consumer::<Bytes>(self.namespace.as_str(), pattern, subscription),
            None => client.consumer(topics.next().context("name a topic")?, subscription),
        };
        let mut builder = topics
            .fold(builder, |builder, topic| builder.topic(topic))
            .kind(self.kind)
            .start(self.from.clone())
            .priority(self.priority)
            .key_slots(self.key_slots.clone())
            .nack_backoff(self.nack_delay, self.max_nack_delay)
            .compacted(self.compacted)
            .replicated(!self.local)
            .pending_chunked(self.pending_chunked, self.pending_chunked_size, self.chunk_overflow);
        if let Some(schema) = self.schema.load()? {
            builder = builder.schema(schema);
        }
        if let Some(name) = &self.consumer_name {
            builder = builder.name(name.as_str());
        }
        if let Some(timeout) = self.ack_timeout {
            builder = builder.ack_timeout(timeout);
        }
        if let Some((topic, redeliveries)) = self.dead_letter_topic.as_ref().zip(self.max_redeliveries) {
            builder = builder.dead_letter(topic.as_str(), redeliveries);
        }
        if let Some(messages) = self.max_unacked {
            builder = builder.unacked_max(messages);
        }
        // Fetching far past a small count would keep messages from other consumers.
        let small_count = self.count.filter(|count| *count < 1000).map(|count| count as u32);
        if let Some(messages) = self.prefetch.or(small_count) {
            builder = builder.prefetch_messages(messages);
        }
        if self.kind == SubscriptionType::Failover {
            builder = builder.on_activity(|change| {
                let state = if change.active { "active" } else { "standing by" };
                note(format!("{state} on partition {} of {}", change.partition, change.topic));
            });
        }
        Ok(builder.open().await?)
    }
}

fn slots(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write ranges within 0-65535, such as 0-16383,49152-65535"),
    }
}
