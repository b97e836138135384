//! Avro values from plain JSON: a union is its branch's value, and bytes are a string of U+0000 to U+00FF.

use apache_avro::Schema;
use apache_avro::schema::RecordSchema;
use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::{Map, Value};

use super::{Avro, default_of, describe};
use crate::{DEPTH_MAX, Why};

impl Avro {
    pub fn check(&self, json: &Value) -> Why {
        self.datum(&self.root, json, 0).map(drop)
    }

    pub fn encode(&self, json: &Value) -> Why<Vec<u8>> {
        let datum = self.datum(&self.root, json, 0)?;
        let writer = GenericDatumWriter::builder(&self.root).validate(false).build();
        writer.and_then(|writer| writer.write_value_to_vec(datum)).map_err(|error| error.to_string())
    }

    /// Unlike the library's conversion, this refuses what it would have to drop or round.
    fn datum(&self, schema: &Schema, json: &Value, depth: usize) -> Why<Datum> {
        if depth >= DEPTH_MAX {
            return Err(format!("it nests more than {DEPTH_MAX} deep"));
        }
        let (schema, inner) = (self.follow(schema), |schema, json| self.datum(schema, json, depth + 1));
        let datum = match (schema, json) {
            (Schema::Null, Value::Null) => Some(Datum::Null),
            (Schema::Boolean, _) => json.as_bool().map(Datum::Boolean),
            (Schema::Int, _) => json.as_i64().and_then(|number| number.try_into().ok()).map(Datum::Int),
            (Schema::Long, _) => json.as_i64().map(Datum::Long),
            (Schema::Float, _) => number(json)
                .filter(|number| (*number as f32).is_finite() == number.is_finite())
                .map(|number| Datum::Float(number as f32)),
            (Schema::Double, _) => number(json).map(Datum::Double),
            (Schema::String, Value::String(text)) => Some(Datum::String(text.clone())),
            (Schema::Bytes, Value::String(text)) => bytes(text).map(Datum::Bytes),
            (Schema::Fixed(fixed), Value::String(text)) => bytes(text)
                .filter(|bytes| bytes.len() == fixed.size)
                .map(|bytes| Datum::Fixed(fixed.size, bytes)),
            (Schema::Enum(known), Value::String(text)) => {
                let index = known.symbols.iter().position(|symbol| symbol == text);
                index.map(|index| Datum::Enum(index as u32, text.clone()))
            }
            (Schema::Array(array), Value::Array(items)) => {
                Some(Datum::Array(items.iter().map(|item| inner(&array.items, item)).collect::<Why<_>>()?))
            }
            (Schema::Map(map), Value::Object(entries)) => {
                let entries = entries.iter().map(|(key, value)| Ok((key.clone(), inner(&map.types, value)?)));
                Some(Datum::Map(entries.collect::<Why<_>>()?))
            }
            (Schema::Record(record), Value::Object(given)) => Some(self.record(record, given, depth)?),
            (Schema::Union(union), _) => {
                // A whole number or a string takes a branch of its own type before a floating one.
                let mut branches: Vec<_> = (0..).zip(union.variants()).collect();
                branches.sort_by_key(|(_, branch)| matches!(branch, Schema::Float | Schema::Double));
                let mut failures = Vec::new();
                for (index, branch) in branches {
                    match inner(branch, json) {
                        Ok(datum) => return Ok(Datum::Union(index, Box::new(datum))),
                        Err(why) if *branch != Schema::Null => failures.push(why),
                        Err(_) => {}
                    }
                }
                // With one branch that could have been meant, its own reason says more.
                if let [why] = &mut *failures {
                    return Err(std::mem::take(why));
                }
                None
            }
            _ => None,
        };
        datum.ok_or_else(|| format!("{:.60} is not {}", json.to_string(), describe(schema)))
    }

    fn record(&self, record: &RecordSchema, given: &Map<String, Value>, depth: usize) -> Why<Datum> {
        let has =
            |name: &String| record.lookup.get(name).is_some_and(|index| record.fields[*index].name == *name);
        if let Some(name) = given.keys().find(|name| !has(name)) {
            return Err(format!("{} has no field {name}", record.name.name()));
        }
        let fields = record.fields.iter().map(|field| {
            let convert = |json| self.datum(&field.schema, json, depth + 1);
            let datum = match given.get(&field.name) {
                Some(json) => convert(json).map_err(|why| format!("in field {}, {why}", field.name)),
                None => convert(default_of(field).unwrap_or(&Value::Null))
                    .map_err(|_| format!("field {} is missing", field.name)),
            };
            Ok((field.name.clone(), datum?))
        });
        fields.collect::<Why<_>>().map(Datum::Record)
    }
}

fn number(json: &Value) -> Option<f64> {
    match json.as_str() {
        Some(text @ ("NaN" | "Infinity" | "-Infinity")) => text.parse().ok(),
        _ => json.as_f64(),
    }
}

fn bytes(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|c| c.try_into().ok()).collect()
}
