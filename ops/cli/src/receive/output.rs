//! Messages on their way to stdout, gathered so that many share one write.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use geminga_client::{Client, Message, MessageId, Offset, Region, SchemaVersion, TopicName};
use geminga_schema::registry::SchemaId;
use serde::{Serialize, Serializer};

use super::decoder::Decoder;
use crate::terminal::write_out;
use crate::values::show_time;

/// A pipe's capacity. What is gathered beyond it would only delay acks behind a slow reader.
const FULL_BYTES: usize = 64 << 10;
const FULL_MESSAGES: usize = 8192;

/// How a message is printed.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// Its value and a line feed
    Lines,
    /// A JSON object on one line, with its place, id, key, headers and time
    Json,
    /// Its value alone, not decoded by its schema
    Raw,
}

pub struct Output {
    format: Format,
    decoder: Decoder,
    bytes: Vec<u8>,
    messages: usize,
}

impl Output {
    pub fn new(format: Format, client: &Client) -> Self {
        Self { format, decoder: Decoder::new(client.clone()), bytes: Vec::new(), messages: 0 }
    }

    #[inline]
    pub async fn push(&mut self, message: &Message) -> Result<()> {
        let (value, mut text, mut schema_id) = (message.bytes()?, None, None);
        match (value, message.schema_version(), self.format) {
            (_, _, Format::Raw) => {}
            (Some(value), Some(_), _) => text = self.decoder.text(message, value).await?,
            (Some(value @ [0, ..]), None, _) => {
                (schema_id, text) = self.decoder.prefixed(message, value).await.unzip()
            }
            _ => {}
        }
        let value = text.as_deref().or(value);
        match self.format {
            Format::Lines | Format::Raw => self.bytes.extend_from_slice(value.unwrap_or_default()),
            Format::Json => serde_json::to_writer(&mut self.bytes, &Object::of(message, value, schema_id))?,
        }
        if !matches!(self.format, Format::Raw) {
            self.bytes.push(b'\n');
        }
        self.messages += 1;
        Ok(())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.messages >= FULL_MESSAGES
    }

    /// Blocks until all is written. False means that the reader has left, and some of it was not.
    pub fn flush(&mut self) -> Result<bool> {
        let written = write_out(&self.bytes);
        self.bytes.clear();
        self.messages = 0;
        written
    }
}

#[derive(Serialize)]
struct Object<'a> {
    topic: &'a TopicName,
    partition: u32,
    offset: Offset,
    #[serde(serialize_with = "as_text")]
    id: MessageId,
    origin: &'a Region,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Option<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Option<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    /// Pairs and not an object, because a name may repeat.
    headers: Vec<(&'a str, HeaderValue<'a>)>,
    publish_time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_version: Option<SchemaVersion>,
    /// Of a value that was decoded by the schema registry's prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_id: Option<SchemaId>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum HeaderValue<'a> {
    Text(Option<&'a str>),
    Binary { base64: String },
}

impl<'a> Object<'a> {
    fn of(message: &'a Message, value: Option<&'a [u8]>, schema_id: Option<SchemaId>) -> Self {
        let (key, value) = (text_or_base64(message.key()), text_or_base64(value));
        let header = |value| {
            text_or_base64(value).map_or_else(|base64| HeaderValue::Binary { base64 }, HeaderValue::Text)
        };
        Self {
            topic: message.topic(),
            partition: message.partition(),
            offset: message.offset(),
            id: message.id(),
            origin: &message.origin().region,
            key: key.as_ref().ok().copied(),
            key_base64: key.err(),
            value: value.as_ref().ok().copied(),
            value_base64: value.err(),
            headers: message.headers().map(|(name, value)| (name, header(value))).collect(),
            publish_time: show_time(message.publish_time()),
            event_time: message.event_time().map(show_time),
            schema_version: message.schema_version(),
            schema_id,
        }
    }
}

fn text_or_base64(bytes: Option<&[u8]>) -> Result<Option<&str>, String> {
    bytes.map(|bytes| std::str::from_utf8(bytes).map_err(|_| BASE64_STANDARD.encode(bytes))).transpose()
}

fn as_text<S: Serializer>(id: &MessageId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}
