//! `geminga read`: prints a topic with no subscription.

use anyhow::Result;
use futures::FutureExt;
use geminga_client::{Bytes, Position, Reader, TopicName};

use super::output::{Format, Output};
use crate::connect::Connection;
use crate::schema::SchemaFlags;
use crate::values::position;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga read orders
  geminga read orders --from '10m ago' --follow --format json
  geminga read orders --partition 3 --from 1042 --count 1")]
pub struct Read {
    /// The topic
    topic: TopicName,
    /// Where to start: earliest, latest, an offset, a message id, or a time such as 2026-03-01T09:30:00Z or '10m ago'
    #[arg(long, value_name = "POSITION", default_value = "earliest", value_parser = position)]
    from: Position,
    /// Wait for new messages in place of stopping at the end
    #[arg(long)]
    follow: bool,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Read only these partitions
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    partition: Vec<u32>,
    /// Read only each key's latest value where the topic is compacted
    #[arg(long)]
    compacted: bool,
    /// How a message is printed
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    #[command(flatten)]
    schema: SchemaFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Read {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.open().await?;
        let builder = client.reader::<Bytes>(self.topic.as_str());
        let mut builder = builder.start(self.from.clone()).follow(self.follow).compacted(self.compacted);
        if let Some(schema) = self.schema.load()? {
            builder = builder.schema(schema);
        }
        if !self.partition.is_empty() {
            builder = builder.partitions(self.partition.iter().copied());
        }
        let mut output = Output::new(self.format, &client);
        let result = self.print(builder.open().await?, &mut output).await;
        // What came before an error is printed too.
        result.and(output.flush().map(drop))
    }

    async fn print(&self, mut reader: Reader, output: &mut Output) -> Result<()> {
        let counter = super::counter(self.count);
        for printed in 0..self.count.unwrap_or(u64::MAX) {
            let at_hand = reader.receive().now_or_never();
            if at_hand.is_none() || output.is_full() {
                counter.set_position(printed);
                if !output.flush()? {
                    break;
                }
            }
            let next = match at_hand {
                Some(next) => next?,
                None => reader.receive().await?,
            };
            let Some(message) = next else { break };
            output.push(&message).await?;
        }
        Ok(())
    }
}
