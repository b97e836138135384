//! Turns messages into the rows of record batches of bounded size.

pub(crate) mod buffers;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type, TimestampMillisecondType};
use arrow_array::{ListArray, RecordBatch, StructArray};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use geminga_protocol::batch::Headers;
use geminga_protocol::{Error, Result, Timestamp};

use self::buffers::{Blobs, Built, Ends, take_numbers};
use crate::data::Typed;
use crate::feed::{Limits, Row, Walk};
use crate::plan::Plan;
use crate::{Column, Summary};

/// What a row is taken to need in a column, apart from its strings.
const CELL_BYTES: usize = 8;

/// The years 1 to 9999, in milliseconds since 1970. Python has no others, and DuckDB fails a whole file for a time
/// far beyond them, such as one that was stamped in nanoseconds.
pub(crate) const READABLE_MILLIS: RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

/// A time in milliseconds, if readers can take it.
#[inline]
pub(crate) fn readable(time: Timestamp) -> Option<i64> {
    i64::try_from(time.0).ok().filter(|millis| READABLE_MILLIS.contains(millis))
}

/// A publish time in milliseconds, if there is one that readers can take. Kafka's -1, "no time", arrives as 0.
#[inline]
pub(crate) fn readable_publish_time(time: Timestamp) -> Option<i64> {
    readable(time).filter(|millis| *millis != 0)
}

/// The rows of the next record batch.
pub(crate) struct Rows {
    plan: Arc<Plan>,
    limits: Limits,
    schema: SchemaRef,
    columns: Vec<(Column, Cells)>,
    data: Option<Typed>,
    count: usize,
    bytes: usize,
    has_turn: bool,
    wants_turn: bool,
}

/// A column uses the buffers that its type needs.
struct Cells {
    valid: NullBufferBuilder,
    small: Vec<i32>,
    numbers: Vec<i64>,
    blobs: Blobs,
    /// Of headers, whose values are in `valid` and `blobs`.
    names: Blobs,
    ends: Ends,
}

impl Rows {
    pub fn new(plan: Arc<Plan>, limits: Limits) -> Result<Self> {
        let data = plan.typing.as_ref().map(Typed::new).transpose()?;
        if data.is_some() != plan.columns.contains(&Column::Data) || plan.columns.len() > Column::ALL.len() {
            return Err(Error::invalid("the columns of the export do not agree with its types"));
        }
        let field = |column: &Column| {
            let (data_type, nullable) = match column {
                Column::Partition => (DataType::Int32, false),
                Column::Offset => (DataType::Int64, false),
                Column::Id | Column::Origin | Column::Producer => (DataType::Utf8, false),
                Column::PublishTime | Column::EventTime => (time_type(), true),
                Column::Key | Column::Value => (DataType::Binary, true),
                Column::Headers => (DataType::List(header_field()), false),
                Column::Data => (data.as_ref().map_or(DataType::Null, Typed::data_type), true),
                Column::Error => (DataType::Utf8, true),
            };
            Field::new(column.name(), data_type, nullable)
        };
        let schema = Arc::new(Schema::new(plan.columns.iter().map(field).collect::<Fields>()));
        let columns = plan.columns.iter().map(|column| (*column, Cells::new())).collect();
        Ok(Self {
            plan,
            limits,
            schema,
            columns,
            data,
            count: 0,
            bytes: 0,
            has_turn: false,
            wants_turn: false,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// About how large the batch is.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether no row can follow. Taking the batch at once keeps a large row from being held beside the next.
    pub fn is_full(&self) -> bool {
        self.bytes >= self.limits.batch_bytes
    }

    /// Whether it paused at a value that is parsed only with a turn.
    pub fn wants_turn(&self) -> bool {
        self.wants_turn
    }

    pub fn set_turn(&mut self, has_turn: bool) {
        (self.has_turn, self.wants_turn) = (has_turn, false);
    }

    /// Adds a row and counts it, or pauses because the batch must be taken first, or for a turn.
    #[inline]
    pub fn push(&mut self, row: &Row<'_>, summary: &mut Summary) -> Result<Walk> {
        let (entry, record) = (row.entry, row.record.as_ref());
        let (key, value) = (record.and_then(|record| record.key), row.value());
        let headers = record.map(|record| record.headers.clone()).unwrap_or_default();
        let value_bytes = value.map_or(0, <[u8]>::len);
        let size = |(column, _): &(Column, Cells)| match column {
            Column::Id => entry.id_prefix.len() + 2 * CELL_BYTES,
            Column::Origin => entry.delivery.origin.region.as_str().len() + CELL_BYTES,
            Column::Producer => entry.delivery.producer.as_str().len() + CELL_BYTES,
            Column::Key => key.map_or(0, <[u8]>::len) + CELL_BYTES,
            Column::Headers => headers.clone().fold(CELL_BYTES, |sum, (name, value)| {
                sum + name.len() + value.map_or(0, <[u8]>::len) + CELL_BYTES
            }),
            Column::Value => value_bytes + CELL_BYTES,
            _ => CELL_BYTES,
        };
        let bytes: usize = self.columns.iter().map(size).sum();
        // The size of `data` is known only afterwards, and the value's stands in for it.
        let foreseen = bytes + if self.data.is_some() { value_bytes } else { 0 };
        if self.count > 0 && self.bytes + foreseen > self.limits.batch_bytes {
            return Ok(Walk::Pause);
        }

        let mut error = row.unreadable.map(|why| self.unreadable(row, why, summary)).transpose()?;
        if let Some(data) = &mut self.data {
            let room = self.limits.room(self.has_turn);
            self.bytes += match value.map(|value| data.push(value, row.decoder(), room)) {
                Some(Ok(bytes)) => bytes,
                Some(Err(why)) if room.is_short_for(&why) => {
                    self.wants_turn = true;
                    return Ok(Walk::Pause);
                }
                Some(Err(why)) => {
                    summary.misfits.add(1, || format!("{}: {why}", row.place()));
                    error = Some(why.to_string());
                    data.push_null()
                }
                None => data.push_null(),
            };
        }
        let (publish_time, event_time) =
            (record.map(|record| record.publish_time), record.and_then(|record| record.event_time));
        let (publish_millis, event_millis) =
            (publish_time.and_then(readable_publish_time), event_time.and_then(readable));
        for (column, time, millis) in [
            (Column::PublishTime, publish_time, publish_millis),
            (Column::EventTime, event_time, event_millis),
        ] {
            if let (Some(Timestamp(time)), None) = (time, millis)
                && self.plan.columns.contains(&column)
            {
                let why = match time {
                    0 => format!("{} was not given, or is not after the start of 1970", column.name()),
                    _ => format!("{} is {time} ms since 1970, which is past the year 9999", column.name()),
                };
                summary.times_out_of_range.add(1, || format!("{}: {why}", row.place()));
                error = Some(error.map(|earlier| earlier + "; ").unwrap_or_default() + &why);
            }
        }
        for (column, cells) in &mut self.columns {
            match column {
                Column::Partition => cells.small.push(entry.partition as i32),
                Column::Offset => cells.numbers.push(row.offset as i64),
                Column::Id => {
                    cells.blobs.extend(entry.id_prefix.as_bytes());
                    cells.blobs.push(itoa::Buffer::new().format(row.sequence()).as_bytes());
                }
                Column::Origin => cells.blobs.push(entry.delivery.origin.region.as_str().as_bytes()),
                Column::Producer => cells.blobs.push(entry.delivery.producer.as_str().as_bytes()),
                Column::PublishTime => cells.push_time(publish_millis),
                Column::EventTime => cells.push_time(event_millis),
                Column::Key => cells.push_blob(key),
                Column::Headers => cells.push_headers(headers.clone()),
                Column::Value => cells.push_blob(value),
                Column::Data => {}
                Column::Error => cells.push_blob(error.as_deref().map(str::as_bytes)),
            }
        }
        self.bytes += bytes + error.map_or(0, |error| error.len());
        self.count += 1;
        summary.rows += 1;
        Ok(Walk::On)
    }

    /// Without a column for the reason, its null value would pass for a tombstone.
    #[cold]
    fn unreadable(&self, row: &Row<'_>, why: &Error, summary: &mut Summary) -> Result<String> {
        if self.plan.refuses_unreadable || !self.plan.columns.contains(&Column::Error) {
            let advice = "keep such rows, with the reason in the column error, by --keep-unreadable \
                          (in Flight, \"keep_unreadable\": true)";
            let message = format!("cannot read {}, {}: {why}; {advice}", self.plan.topic, row.place());
            return Err(Error::new(why.code(), message));
        }
        summary.unreadable.add(1, || format!("{}: {why}", row.place()));
        Ok(format!("unreadable: {why}"))
    }

    /// The rows so far, if there are any.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        if self.count == 0 {
            return Ok(None);
        }
        (self.count, self.bytes) = (0, 0);
        let take = |(column, cells): &mut (Column, Cells)| match (*column, &mut self.data) {
            (Column::Data, Some(data)) => data.take(),
            _ => cells.take(*column),
        };
        let arrays: Result<Vec<_>, _> = self.columns.iter_mut().map(take).collect();
        arrays
            .and_then(|arrays| RecordBatch::try_new(self.schema.clone(), arrays))
            .map(Some)
            .map_err(from_arrow)
    }
}

impl Cells {
    fn new() -> Self {
        let (small, numbers, blobs, names, ends) = Default::default();
        Self { valid: NullBufferBuilder::new(0), small, numbers, blobs, names, ends }
    }

    #[inline]
    fn push_time(&mut self, millis: Option<i64>) {
        self.valid.append(millis.is_some());
        self.numbers.push(millis.unwrap_or(0));
    }

    #[inline]
    fn push_blob(&mut self, blob: Option<&[u8]>) {
        self.valid.append(blob.is_some());
        self.blobs.push(blob.unwrap_or_default());
    }

    #[inline]
    fn push_headers(&mut self, headers: Headers<'_>) {
        for (name, value) in headers {
            self.names.push(name.as_bytes());
            self.push_blob(value);
        }
        self.ends.push(self.valid.len());
    }

    fn take(&mut self, column: Column) -> Built {
        let nulls = self.valid.finish();
        match column {
            Column::Partition => take_numbers::<Int32Type>(&mut self.small, DataType::Int32, None),
            Column::Offset => take_numbers::<Int64Type>(&mut self.numbers, DataType::Int64, None),
            Column::PublishTime | Column::EventTime => {
                take_numbers::<TimestampMillisecondType>(&mut self.numbers, time_type(), nulls)
            }
            Column::Key | Column::Value => self.blobs.take_binary(nulls),
            Column::Headers => {
                let halves = vec![self.names.take_text(None)?, self.blobs.take_binary(nulls)?];
                let headers = Arc::new(StructArray::try_new(header_halves(), halves, None)?);
                Ok(Arc::new(ListArray::try_new(header_field(), self.ends.take(), headers, None)?))
            }
            Column::Id | Column::Origin | Column::Producer | Column::Data | Column::Error => {
                self.blobs.take_text(nulls)
            }
        }
    }
}

fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))
}

/// A list and not a map, since names may repeat.
fn header_field() -> Arc<Field> {
    Arc::new(Field::new_list_field(DataType::Struct(header_halves()), true))
}

fn header_halves() -> Fields {
    [Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Binary, true)]
        .into_iter()
        .collect()
}

pub(crate) fn from_arrow(error: ArrowError) -> Error {
    Error::invalid(format!("cannot make a record batch: {error}"))
}
