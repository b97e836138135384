//! What to export, as the command line and Flight's JSON command both say it.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use geminga_protocol::{Error, Offset, Region, Result, Timestamp, TopicName};
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Which messages, and which columns of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// The topic, which must exist.
    pub topic: TopicName,
    /// `None` is all of them.
    pub partitions: Option<BTreeSet<u32>>,
    /// The first offset, in each partition.
    pub start_offset: Option<Offset>,
    /// The first offset that is left out.
    pub end_offset: Option<Offset>,
    /// The first publish time.
    #[serde(default, deserialize_with = "time")]
    pub since: Option<Timestamp>,
    /// The first publish time that is left out.
    #[serde(default, deserialize_with = "time")]
    pub until: Option<Timestamp>,
    /// Ends each partition at its first message that is this much past `until`, so that the rest is not read.
    pub lateness_ms: Option<u64>,
    /// Only messages first published in these regions.
    pub origins: Option<BTreeSet<Region>>,
    /// Reads the compacted view, and the log after it.
    #[serde(default)]
    pub compacted: bool,
    /// `None` is the usual ones.
    pub columns: Option<Vec<Column>>,
    /// How values are read for [`Column::Data`]. `None` goes by `schema`, or else by the topic's.
    pub parse: Option<Parse>,
    /// An Avro schema of [`Column::Data`].
    #[serde(default, deserialize_with = "definition")]
    pub schema: Option<String>,
    /// Gives a message that cannot be read a row, with the reason in [`Column::Error`], where it would fail the export.
    #[serde(default)]
    pub keep_unreadable: bool,
    /// Lets a Flight stream go on when retention has removed some of its offsets. A file's summary counts them.
    #[serde(default)]
    pub skip_expired: bool,
}

impl Request {
    /// All of a topic.
    pub fn new(topic: TopicName) -> Self {
        Self {
            topic,
            partitions: None,
            start_offset: None,
            end_offset: None,
            since: None,
            until: None,
            lateness_ms: None,
            origins: None,
            compacted: false,
            columns: None,
            parse: None,
            schema: None,
            keep_unreadable: false,
            skip_expired: false,
        }
    }

    /// Fails if it cannot be right, whatever the topic holds.
    pub fn check(&self) -> Result<()> {
        let columns = self.columns.as_deref().unwrap_or(&Column::ALL);
        let wants_data = self.schema.is_some() || self.parse.is_some_and(|parse| parse != Parse::None);
        let faults = [
            (!self.topic.is_persistent(), "a non-persistent topic stores nothing to export"),
            (
                self.start_offset.zip(self.end_offset).is_some_and(|(start, end)| start > end),
                "the start offset is past the end offset",
            ),
            (
                self.since.zip(self.until).is_some_and(|(since, until)| since > until),
                "since is later than until",
            ),
            (self.lateness_ms.is_some() && self.until.is_none(), "a lateness needs an until"),
            (columns.is_empty(), "the list of columns is empty"),
            (BTreeSet::from_iter(columns).len() < columns.len(), "a column is listed twice"),
            (
                wants_data && !columns.contains(&Column::Data),
                "values are to be parsed, so add data to the columns",
            ),
            (self.parse == Some(Parse::Avro) && self.schema.is_none(), "parsing as Avro needs a schema"),
            (
                self.parse == Some(Parse::None) && self.schema.is_some(),
                "a schema is of no use when nothing is parsed",
            ),
        ];
        faults.iter().find(|(is_wrong, _)| *is_wrong).map_or(Ok(()), |(_, why)| Err(Error::invalid(*why)))
    }

    /// The publish time whose first message ends a partition.
    pub(crate) fn horizon(&self) -> Option<Timestamp> {
        Some(self.until? + Duration::from_millis(self.lateness_ms?))
    }
}

/// How values are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parse {
    /// Not at all, even if the topic has a schema.
    None,
    /// As JSON. With no schema given, the types are inferred.
    Json,
    /// As Avro of the given schema.
    Avro,
}

/// A column, in the usual order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Column {
    Partition,
    Offset,
    Id,
    Origin,
    Producer,
    PublishTime,
    EventTime,
    Key,
    Headers,
    Value,
    /// The value, typed.
    Data,
    /// Why the value cannot be read or does not fit `data`, or why a time is null.
    Error,
}

impl Column {
    pub(crate) const ALL: [Self; 12] = {
        use Column::*;
        [Partition, Offset, Id, Origin, Producer, PublishTime, EventTime, Key, Headers, Value, Data, Error]
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Partition => "partition",
            Self::Offset => "offset",
            Self::Id => "id",
            Self::Origin => "origin",
            Self::Producer => "producer",
            Self::PublishTime => "publish_time",
            Self::EventTime => "event_time",
            Self::Key => "key",
            Self::Headers => "headers",
            Self::Value => "value",
            Self::Data => "data",
            Self::Error => "error",
        }
    }
}

impl FromStr for Column {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::deserialize(text.trim().into_deserializer()).map_err(|_: serde::de::value::Error| {
            format!("use any of {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

/// Milliseconds, or RFC 3339.
fn time<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Timestamp>, D::Error> {
    let Some(given) = Option::<Value>::deserialize(input)? else { return Ok(None) };
    let written =
        || given.as_str()?.parse().ok().map(|time: jiff::Timestamp| time.as_millisecond().max(0) as u64);
    let advice =
        "is not a time: give milliseconds since 1970, or one with its zone, such as 2026-03-01T09:30:00Z";
    let millis =
        given.as_u64().or_else(written).ok_or_else(|| D::Error::custom(format!("{given} {advice}")))?;
    Ok(Some(Timestamp(millis)))
}

/// A schema as JSON, or as the text of that.
fn definition<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Value>::deserialize(input)?.map(|given| match given {
        Value::String(text) if text.trim_start().starts_with(['{', '[', '"']) => text,
        json => json.to_string(),
    }))
}
