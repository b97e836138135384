//! Builds the column `data`. A value goes in whole, or is taken back and becomes a null with a reason.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{BooleanArray, ListArray, MapArray, NullArray, StructArray};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use geminga_protocol::{Error, ErrorCode, Result};
use serde_json::value::RawValue;

use super::json::{self, Kind, is_not};
use super::numbers::DIGITS_MAX;
use super::shape::{DEPTH_MAX, Member, Shape, Unit, find, has_map};
use super::{Decoder, Room, Source, Typing, Why, scalars};
use crate::rows::buffers::{Blobs, Built, Ends, take_numbers};

/// Parquet cannot hold a struct with no fields, so one gets this, which is always null.
const PLACEHOLDER: &str = "_empty";
/// What a cell takes while it is built, apart from its string.
const CELL_BYTES: usize = size_of::<i128>();

pub(crate) struct Typed {
    root: Node,
    source: Source,
}

impl Typed {
    /// The shape may come from a ticket, and so is checked.
    pub fn new(typing: &Typing) -> Result<Self> {
        let root =
            Node::new(&typing.shape, 0).ok_or_else(|| Error::invalid("the type of data is malformed"))?;
        Ok(Self { root, source: typing.source.clone() })
    }

    pub fn data_type(&self) -> DataType {
        self.root.data_type.clone()
    }

    /// Adds a row and returns about how many bytes it took, or adds none and says why the value does not fit.
    pub fn push(&mut self, value: &[u8], decoder: &Decoder, room: Room) -> Result<usize> {
        let (row, json) = (self.root.valid.len(), decoder.json(value, room)?);
        let mut fit =
            Fit { source: &self.source, bytes: 0, bytes_max: room.grown_bytes(), path: String::new() };
        let Err(why) = self.root.push(&json, decoder.written.as_ref(), &mut fit) else {
            return Ok(fit.bytes);
        };
        self.root.truncate(row);
        let code = if fit.bytes > fit.bytes_max { ErrorCode::TOO_LARGE } else { ErrorCode::INVALID };
        Err(Error::new(code, format!("in data{:.200}, {why}", fit.path)))
    }

    /// Returns about how many bytes it took.
    pub fn push_null(&mut self) -> usize {
        self.root.push_null();
        self.root.null_bytes
    }

    pub fn take(&mut self) -> Built {
        self.root.take()
    }
}

/// The state of one value's way in.
struct Fit<'a> {
    source: &'a Source,
    bytes: usize,
    bytes_max: usize,
    /// Where it failed, built on the way back up.
    path: String,
}

impl Fit<'_> {
    fn charge(&mut self, bytes: usize) -> Why {
        self.bytes += bytes;
        if self.bytes > self.bytes_max {
            return Err(format!("the value needs more than {} bytes as columns", self.bytes_max));
        }
        Ok(())
    }

    fn within(&mut self, outcome: Why, step: impl FnOnce() -> String) -> Why {
        outcome.inspect_err(|_| self.path.insert_str(0, &step()))
    }
}

/// One array and those below it. It uses the buffers that its shape needs.
struct Node {
    /// Never `Numbers`.
    shape: Shape,
    data_type: DataType,
    /// What a null takes, here and below.
    null_bytes: usize,
    valid: NullBufferBuilder,
    /// Every scalar of fixed size. A float is its bits.
    scalars: Vec<i128>,
    /// Strings, or a map's keys.
    blobs: Blobs,
    ends: Ends,
    children: Vec<Node>,
}

impl Node {
    fn new(shape: &Shape, depth: usize) -> Option<Self> {
        let children: Vec<_> = match shape {
            _ if depth > DEPTH_MAX => return None,
            Shape::Numbers(numbers) => return Self::new(&numbers.shape(), depth),
            Shape::Decimal(precision, scale)
                if !(1..=DIGITS_MAX).contains(precision) || scale > precision =>
            {
                return None;
            }
            Shape::List(inner) | Shape::Map(inner) => vec![Self::new(inner, depth + 1)?],
            Shape::Struct(members) if members.is_empty() => vec![Self::new(&Shape::Null, depth)?],
            Shape::Struct(members) => {
                // A struct's map stands in for it, at the same depth.
                let child = |member: &Member| match member.shape {
                    Shape::Map(_) if member.keys.is_empty() => Self::new(&member.shape, depth),
                    _ => Self::new(&member.shape, depth + 1),
                };
                members.iter().map(child).collect::<Option<_>>()?
            }
            _ => Vec::new(),
        };
        let below =
            children.iter().filter(|_| matches!(shape, Shape::Struct(_))).map(|child| child.null_bytes);
        let (scalars, blobs, ends) = Default::default();
        Some(Self {
            shape: shape.clone(),
            data_type: data_type(shape, &children),
            null_bytes: below.sum::<usize>() + CELL_BYTES,
            valid: NullBufferBuilder::new(0),
            scalars,
            blobs,
            ends,
            children,
        })
    }

    /// `written` is what the value's own schema has at this place. After an error, truncate.
    fn push(&mut self, json: &RawValue, written: Option<&Shape>, fit: &mut Fit<'_>) -> Why {
        let kind = json::kind(json);
        if kind == Kind::Null {
            self.push_null();
            return fit.charge(self.null_bytes);
        }
        fit.charge(CELL_BYTES)?;
        let inner = match written {
            Some(Shape::List(inner) | Shape::Map(inner)) => Some(&**inner),
            _ => None,
        };
        match &self.shape {
            Shape::Text | Shape::Bytes | Shape::Json => {
                fit.charge(json.get().len())?;
                let pushed = match (&self.shape, written) {
                    (Shape::Text, Some(Shape::Json)) if kind != Kind::Text => {
                        Some(json::as_sent(json)).map(|text| self.blobs.push(text.as_bytes()))
                    }
                    (Shape::Text, _) | (Shape::Bytes, Some(Shape::Text)) => {
                        json::text(json).map(|text| self.blobs.push(text.as_bytes()))
                    }
                    (Shape::Bytes, _) => scalars::bytes(json).map(|bytes| self.blobs.push(&bytes)),
                    _ => Some(json::as_sent(json)).map(|text| self.blobs.push(text.as_bytes())),
                };
                pushed.ok_or_else(|| is_not(json, &describe(&self.shape)))?;
            }
            Shape::List(_) if kind != Kind::List => return Err(is_not(json, "a list")),
            Shape::List(_) => {
                let (items, first) = (&mut self.children[0], self.ends.last());
                json::each_item(json, |item| {
                    let (index, pushed) = (items.valid.len() - first, items.push(item, inner, fit));
                    fit.within(pushed, || format!("[{index}]"))
                })?;
                self.ends.push(self.children[0].valid.len());
            }
            Shape::Map(_) => {
                for (key, value) in json::entries(json)? {
                    fit.charge(key.len() + CELL_BYTES)?;
                    self.blobs.push(key.as_bytes());
                    let pushed = self.children[0].push(value, inner, fit);
                    fit.within(pushed, || format!(".{key}"))?;
                }
                self.ends.push(self.children[0].valid.len());
            }
            Shape::Struct(members) => {
                push_members(members, &mut self.children, self.valid.len(), json, written, fit)?
            }
            shape => {
                self.scalars.push(scalar(shape, json, written).ok_or_else(|| is_not(json, &describe(shape)))?)
            }
        }
        self.valid.append_non_null();
        Ok(())
    }

    fn push_null(&mut self) {
        self.valid.append_null();
        match self.shape {
            Shape::Null => {}
            Shape::Text | Shape::Bytes | Shape::Json => self.blobs.push(&[]),
            Shape::List(_) | Shape::Map(_) => self.ends.push(self.children[0].valid.len()),
            Shape::Struct(_) => self.children.iter_mut().for_each(Self::push_null),
            _ => self.scalars.push(0),
        }
    }

    fn truncate(&mut self, rows: usize) {
        let items = if matches!(self.shape, Shape::List(_) | Shape::Map(_)) {
            self.ends.truncate(rows)
        } else {
            rows
        };
        self.valid.truncate(rows);
        self.scalars.truncate(rows);
        self.blobs.truncate(items);
        self.children.iter_mut().for_each(|child| child.truncate(items));
    }

    fn take(&mut self) -> Built {
        let (rows, data_type, scalars) =
            (self.valid.len(), self.data_type.clone(), std::mem::take(&mut self.scalars));
        let nulls = std::mem::replace(&mut self.valid, NullBufferBuilder::new(0)).finish();
        let mut children = self.children.iter_mut().map(Self::take).collect::<Result<Vec<_>, _>>()?;
        macro_rules! numbers {
            ($arrow:ty, $convert:expr) => {
                take_numbers::<$arrow>(&mut scalars.into_iter().map($convert).collect(), data_type, nulls)
            };
        }
        match &self.data_type {
            DataType::Boolean => {
                Ok(Arc::new(BooleanArray::new(scalars.iter().map(|bit| *bit != 0).collect(), nulls)))
            }
            DataType::Int32 => numbers!(Int32Type, |number| number as i32),
            DataType::Int64 => numbers!(Int64Type, |number| number as i64),
            DataType::UInt64 => numbers!(UInt64Type, |number| number as u64),
            DataType::Float32 => numbers!(Float32Type, |bits| f32::from_bits(bits as u32)),
            DataType::Float64 => numbers!(Float64Type, |bits| f64::from_bits(bits as u64)),
            DataType::Decimal128(..) => numbers!(Decimal128Type, |number| number),
            DataType::Date32 => numbers!(Date32Type, |days| days as i32),
            DataType::Time64(_) => numbers!(Time64MicrosecondType, |count| count as i64),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                numbers!(TimestampMillisecondType, |count| count as i64)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                numbers!(TimestampMicrosecondType, |count| count as i64)
            }
            DataType::Timestamp(..) => numbers!(TimestampNanosecondType, |count| count as i64),
            DataType::Utf8 => self.blobs.take_text(nulls),
            DataType::Binary => self.blobs.take_binary(nulls),
            DataType::List(item) => {
                Ok(Arc::new(ListArray::try_new(item.clone(), self.ends.take(), children.remove(0), nulls)?))
            }
            DataType::Map(entry, _) => {
                children.insert(0, self.blobs.take_text(None)?);
                let entries = StructArray::try_new(entry_fields(&self.children[0]), children, None)?;
                Ok(Arc::new(MapArray::try_new(entry.clone(), self.ends.take(), entries, nulls, false)?))
            }
            DataType::Struct(fields) => Ok(Arc::new(StructArray::try_new(fields.clone(), children, nulls)?)),
            _ => Ok(Arc::new(NullArray::new(rows))),
        }
    }
}

fn push_members(
    members: &[Member],
    children: &mut [Node],
    row: usize,
    json: &RawValue,
    written: Option<&Shape>,
    fit: &mut Fit<'_>,
) -> Why {
    let declared = if let Some(Shape::Struct(declared)) = written { &declared[..] } else { &[] };
    for (likely, (key, value)) in json::entries(json)?.into_iter().enumerate() {
        let written = find(declared, &key, likely).map(|at| &declared[at].shape);
        let Some(at) = find(members, &key, likely) else {
            // A schema says which fields are wanted, but must not lose one that it was meant to cover.
            match (fit.source, written) {
                _ if has_map(members) => continue,
                (Source::Given(_), _) | (Source::Registered, None) => continue,
                _ => return Err(format!("the field {key:.60} has no column")),
            }
        };
        let pushed = match () {
            () if children[at].valid.len() > row => Err("the field is there under two of its names".into()),
            () if members[at].required && json::kind(value) == Kind::Null => {
                Err("null is not allowed".into())
            }
            () => children[at].push(value, written, fit),
        };
        fit.within(pushed, || format!(".{key}"))?;
    }
    if has_map(members) {
        children[members.len() - 1].push(json, None, fit)?;
    }
    for (at, child) in children.iter_mut().enumerate().filter(|(_, child)| child.valid.len() == row) {
        let member = members.get(at);
        if let Some(member) = member.filter(|member| member.required) {
            return Err(format!("the field {} is missing", member.name));
        }
        // Clients register defaults that do not fit their types.
        let default = member
            .and_then(|member| Some((serde_json::from_str(member.default.as_ref()?).ok()?, &member.shape)));
        if default.is_none_or(|(json, shape)| child.push(json, Some(shape), fit).is_err()) {
            fit.path.clear();
            child.truncate(row);
            child.push(RawValue::NULL, None, fit)?;
        }
    }
    Ok(())
}

fn scalar(shape: &Shape, json: &RawValue, written: Option<&Shape>) -> Option<i128> {
    let within = |number: i128, low: i64, high: u64| {
        (i128::from(low)..=high.into()).contains(&number).then_some(number)
    };
    let small = |number| within(number, i32::MIN.into(), i32::MAX as u64);
    let large = |number| within(number, i64::MIN, i64::MAX as u64);
    match shape {
        Shape::Bool => json.get().parse::<bool>().ok().map(i128::from),
        Shape::Int32 => small(scalars::integer(json)?),
        Shape::Int64 => large(scalars::integer(json)?),
        Shape::UInt64 => within(scalars::integer(json)?, 0, u64::MAX),
        Shape::Float32 => scalars::float::<f32>(json).map(|number| number.to_bits().into()),
        Shape::Float64 => scalars::float::<f64>(json).map(|number| number.to_bits().into()),
        Shape::Decimal(precision, scale) => scalars::decimal(json, *precision, *scale, written),
        Shape::Date => small(scalars::moment(json, shape, written)?),
        Shape::Time(_) | Shape::Timestamp(_) | Shape::LocalTimestamp(_) => {
            large(scalars::moment(json, shape, written)?)
        }
        _ => None,
    }
}

/// A scalar's type, as a reason names it.
fn describe(shape: &Shape) -> String {
    match shape {
        Shape::Text => "a string".into(),
        Shape::Bytes => "bytes".into(),
        Shape::Timestamp(unit) => {
            format!("a timestamp of the years 1 to 9999, in {unit:?} or with its zone").to_lowercase()
        }
        Shape::Null => "null".into(),
        _ => format!("of the type {shape:?}").to_lowercase(),
    }
}

fn entry_fields(values: &Node) -> Fields {
    [Field::new("key", DataType::Utf8, false), Field::new("value", values.data_type.clone(), true)]
        .into_iter()
        .collect()
}

fn data_type(shape: &Shape, children: &[Node]) -> DataType {
    let unit = |unit: &Unit| match unit {
        Unit::Millis => TimeUnit::Millisecond,
        Unit::Micros => TimeUnit::Microsecond,
        Unit::Nanos => TimeUnit::Nanosecond,
    };
    match shape {
        Shape::Null | Shape::Numbers(_) => DataType::Null,
        Shape::Bool => DataType::Boolean,
        Shape::Int32 => DataType::Int32,
        Shape::Int64 => DataType::Int64,
        Shape::UInt64 => DataType::UInt64,
        Shape::Float32 => DataType::Float32,
        Shape::Float64 => DataType::Float64,
        Shape::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
        Shape::Text | Shape::Json => DataType::Utf8,
        Shape::Bytes => DataType::Binary,
        Shape::Date => DataType::Date32,
        Shape::Time(_) => DataType::Time64(TimeUnit::Microsecond),
        Shape::Timestamp(of) => DataType::Timestamp(unit(of), Some("UTC".into())),
        Shape::LocalTimestamp(of) => DataType::Timestamp(unit(of), None),
        Shape::List(_) => DataType::new_list(children[0].data_type.clone(), true),
        Shape::Map(_) => DataType::Map(
            Arc::new(Field::new("entries", DataType::Struct(entry_fields(&children[0])), false)),
            false,
        ),
        Shape::Struct(members) => {
            let names = members.iter().map(|member| member.name.as_str()).chain([PLACEHOLDER]);
            DataType::Struct(
                names
                    .zip(children)
                    .map(|(name, child)| Field::new(name, child.data_type.clone(), true))
                    .collect(),
            )
        }
    }
}
