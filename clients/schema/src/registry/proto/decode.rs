//! Writes a Protobuf value as JSON text, in bounded memory and time. The library's decoder would build a tree that is
//! some fifty times the value's size, and would keep quiet about a field that the schema lacks.
//!
//! Fields have their names from the file. One that was not written has its zero value, or null where that can be told
//! from zero.

use std::collections::BTreeMap;

use geminga_protocol::varint;
use prost::encoding::WireType;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use super::{WellKnown, well_known};
use crate::text::{Decoded, Fault, Text, malformed};
use crate::{DEPTH_MAX, primitive};

pub(super) fn to_json(message: &MessageDescriptor, bytes: &[u8], room: usize) -> Decoded<String> {
    let mut decoding = Decoding { text: Text::new(room), depth: 0 };
    decoding.message(message, &[Wire::Bytes(bytes)])?;
    decoding.text.finish(0)
}

/// One value as it is stored.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(WireType, u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    fn take(input: &mut &'a [u8], wire_type: WireType) -> Decoded<Self> {
        let fixed = |bytes: &[u8]| bytes.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let taken = match wire_type {
            WireType::Varint => varint::take(input).map(|number| Self::Number(wire_type, number)),
            WireType::ThirtyTwoBit => input.split_off(..4).map(|bytes| Self::Number(wire_type, fixed(bytes))),
            WireType::SixtyFourBit => input.split_off(..8).map(|bytes| Self::Number(wire_type, fixed(bytes))),
            WireType::LengthDelimited => varint::take(input)
                .and_then(|length| input.split_off(..length.try_into().ok()?))
                .map(Self::Bytes),
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("it has a group")),
        };
        taken.ok_or_else(|| malformed("it is cut short"))
    }

    fn zero(kind: &Kind) -> Self {
        match kind.wire_type() {
            WireType::LengthDelimited => Self::Bytes(&[]),
            other => Self::Number(other, 0),
        }
    }
}

/// What was written for each field of a message, by number.
struct Fields<'a>(BTreeMap<u32, Vec<Wire<'a>>>);

impl<'a> Fields<'a> {
    fn of(&self, number: u32) -> &[Wire<'a>] {
        self.0.get(&number).map_or(&[], Vec::as_slice)
    }
}

struct Decoding {
    text: Text,
    depth: usize,
}

impl Decoding {
    /// A message that was written in several parts has the fields of them all.
    fn split<'a>(&mut self, message: &MessageDescriptor, parts: &[Wire<'a>]) -> Decoded<Fields<'a>> {
        let (mut fields, mut cases) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for part in parts {
            let Wire::Bytes(mut input) = *part else { return Err(mismatch(message.name())) };
            while !input.is_empty() {
                let (number, wire_type) = prost::encoding::decode_key(&mut input).map_err(malformed)?;
                let unknown = || malformed(format!("{} has no field {number}", message.name()));
                let oneof =
                    message.get_field(number).ok_or_else(unknown)?.field_descriptor_proto().oneof_index;
                // Of a oneof, the last that was written counts.
                if let Some(earlier) =
                    oneof.and_then(|oneof| cases.insert(oneof, number)).filter(|it| *it != number)
                {
                    fields.remove(&earlier);
                }
                self.text.charge(size_of::<Wire<'_>>())?;
                fields.entry(number).or_default().push(Wire::take(&mut input, wire_type)?);
            }
        }
        Ok(Fields(fields))
    }

    fn message(&mut self, message: &MessageDescriptor, parts: &[Wire<'_>]) -> Decoded {
        if self.depth >= DEPTH_MAX {
            return Err(malformed(format!("it nests more than {DEPTH_MAX} deep")));
        }
        self.depth += 1;
        let fields = self.split(message, parts)?;
        match well_known(message) {
            Some(WellKnown::Timestamp) => self.text.json(&timestamp(&fields)?)?,
            Some(WellKnown::Wrapper(value)) => self.single(&value, fields.of(1))?,
            None => {
                let first = self.text.open(b'{')?;
                for field in message.fields() {
                    self.text.item(first, Some(field.name()))?;
                    self.field(&field, fields.of(field.number()))?;
                }
                self.text.mark(b'}')?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn field(&mut self, field: &FieldDescriptor, written: &[Wire<'_>]) -> Decoded {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => self.map(&entry, written),
            kind if field.is_list() => self.list(field, kind.wire_type(), written),
            _ if written.is_empty() && field.supports_presence() => self.text.json(&()),
            _ => self.single(field, written),
        }
    }

    fn list(&mut self, field: &FieldDescriptor, wire_type: WireType, written: &[Wire<'_>]) -> Decoded {
        let first = self.text.open(b'[')?;
        let mut item = |wire| self.text.item(first, None).and_then(|()| self.single(field, &[wire]));
        for wire in written {
            match *wire {
                Wire::Bytes(mut packed) if wire_type != WireType::LengthDelimited => {
                    while !packed.is_empty() {
                        item(Wire::take(&mut packed, wire_type)?)?;
                    }
                }
                wire => item(wire)?,
            }
        }
        self.text.mark(b']')
    }

    /// In order of keys. Of one that repeats, the last counts.
    fn map(&mut self, entry: &MessageDescriptor, written: &[Wire<'_>]) -> Decoded {
        let (keys, values, mut entries) =
            (entry.map_entry_key_field(), entry.map_entry_value_field(), BTreeMap::new());
        for wire in written {
            let mut halves = self.split(entry, &[*wire])?;
            let key = match scalar(&keys, halves.of(1))? {
                Value::String(text) => text,
                other => other.to_string(),
            };
            entries.insert(key, halves.0.remove(&2).unwrap_or_default());
        }
        let first = self.text.open(b'{')?;
        for (key, value) in entries {
            self.text.item(first, Some(&key))?;
            self.single(&values, &value)?;
        }
        self.text.mark(b'}')
    }

    fn single(&mut self, field: &FieldDescriptor, written: &[Wire<'_>]) -> Decoded {
        match (field.kind(), written.last()) {
            (Kind::Message(message), _) => self.message(&message, written),
            (Kind::Bytes, Some(Wire::Bytes(bytes))) => self.text.latin(bytes),
            _ => self.text.json(&scalar(field, written)?),
        }
    }
}

/// Of a field that was written twice, the last counts.
fn scalar(field: &FieldDescriptor, written: &[Wire<'_>]) -> Decoded<Value> {
    let kind = field.kind();
    let bits = match written.last().copied().unwrap_or_else(|| Wire::zero(&kind)) {
        Wire::Number(wire_type, bits) if wire_type == kind.wire_type() => bits,
        Wire::Bytes(bytes) if kind.wire_type() == WireType::LengthDelimited => {
            return str::from_utf8(bytes).map(Value::from).map_err(|_| malformed("a string is not UTF-8"));
        }
        _ => return Err(mismatch(field.name())),
    };
    Ok(match kind {
        Kind::Double => primitive::double(f64::from_bits(bits)),
        Kind::Float => primitive::float(f32::from_bits(bits as u32)),
        Kind::Int32 | Kind::Sfixed32 => (bits as i32).into(),
        Kind::Int64 | Kind::Sfixed64 => (bits as i64).into(),
        Kind::Sint32 | Kind::Sint64 => ((bits >> 1) as i64 ^ -((bits & 1) as i64)).into(),
        Kind::Bool => (bits != 0).into(),
        Kind::Enum(known) => match known.get_value(bits as i32) {
            Some(value) => value.name().into(),
            None => (bits as i32).to_string().into(),
        },
        _ => bits.into(),
    })
}

fn timestamp(fields: &Fields<'_>) -> Decoded<String> {
    let part = |number| match fields.of(number).last() {
        None => Ok(0),
        Some(Wire::Number(WireType::Varint, bits)) => Ok(*bits as i64),
        Some(_) => Err(mismatch("a timestamp")),
    };
    let nanos = i32::try_from(part(2)?).map_err(malformed)?;
    // A date with no zone has the whole range of Protobuf's, up to the end of the year 9999.
    let since =
        jiff::SignedDuration::from_secs(part(1)?).checked_add(jiff::SignedDuration::from_nanos(nanos.into()));
    let time = since.and_then(|since| jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).ok());
    time.map(|time| format!("{time}Z")).ok_or_else(|| malformed("a timestamp is out of range"))
}

fn mismatch(name: &str) -> Fault {
    malformed(format!("{name} was written in another encoding"))
}
