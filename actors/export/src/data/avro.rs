//! The shape that an Avro schema describes.
//!
//! It is read from the schema's JSON, since the parsed form drops logical types.

use std::collections::BTreeMap;

use geminga_schema::registry::UINT64;
use serde_json::Value;

use super::numbers::{DIGITS_MAX, Digits};
use super::shape::{DEPTH_MAX, Member, Shape, Unit};

/// A named type is spelt out wherever it is used, which can double the fields at each level. Records beyond this
/// many fields are kept as JSON text.
const FIELDS_MAX: usize = 4000;
/// These many bytes of a field's names and default, or branches of a union, count as one more.
const FIELD_BYTES: usize = 1024;
const FIELD_BRANCHES: usize = 64;

/// `definition` has been found valid. With `as_json`, this is what a client that writes plain JSON puts in each place:
/// Python's gives bytes as the text that they spell in UTF-8, and an enum as its member's value, which may be anything.
pub(super) fn shape_of(definition: &[u8], as_json: bool) -> Shape {
    shape_of_parts(&[serde_json::from_slice(definition).unwrap_or_default()], as_json)
}

/// Likewise for the last of some schemas, which may use the types that the others define.
pub(super) fn shape_of_parts(parts: &[Value], as_json: bool) -> Shape {
    let mut reading = Reading { named: BTreeMap::new(), open: Vec::new(), fields: 0, as_json };
    parts.iter().for_each(|part| reading.collect(part, ""));
    parts.last().map_or(Shape::Json, |schema| reading.shape(schema, "", 0))
}

struct Reading<'a> {
    named: BTreeMap<String, &'a Value>,
    /// The records that the present type is within.
    open: Vec<String>,
    fields: usize,
    as_json: bool,
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

/// The full name of a record, enum or fixed.
pub(super) fn name_of(schema: &Value, namespace: &str) -> Option<String> {
    let name = schema["name"].as_str()?;
    let is_named = matches!(schema["type"].as_str()?, "record" | "error" | "enum" | "fixed");
    is_named.then(|| full_name(name, schema["namespace"].as_str().unwrap_or(namespace)))
}

fn namespace_of(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Reading<'a> {
    fn collect(&mut self, schema: &'a Value, namespace: &str) {
        list(schema).iter().for_each(|branch| self.collect(branch, namespace));
        if !schema.is_object() {
            return;
        }
        let name = name_of(schema, namespace);
        let namespace = name.as_deref().map_or(namespace, namespace_of);
        let fields = list(&schema["fields"]).iter().map(|field| &field["type"]);
        for inner in fields.chain(["type", "items", "values"].map(|key| &schema[key])) {
            self.collect(inner, namespace);
        }
        self.named.extend(name.map(|name| (name, schema)));
    }

    fn shape(&mut self, schema: &'a Value, namespace: &str, depth: usize) -> Shape {
        if let Value::Array(branches) = schema {
            return self.union(branches, namespace, depth);
        }
        let Some(kind) = schema.as_str().or(schema["type"].as_str()) else {
            return schema.get("type").map_or(Shape::Json, |inner| self.shape(inner, namespace, depth));
        };
        match (kind, schema["logicalType"].as_str().unwrap_or_default()) {
            ("int", "date") => Shape::Date,
            ("int", "time-millis") => Shape::Time(Unit::Millis),
            ("long", "time-micros") => Shape::Time(Unit::Micros),
            ("long", "timestamp-millis") => Shape::Timestamp(Unit::Millis),
            ("long", "timestamp-micros") => Shape::Timestamp(Unit::Micros),
            ("long", "timestamp-nanos") => Shape::Timestamp(Unit::Nanos),
            ("long", "local-timestamp-millis") => Shape::LocalTimestamp(Unit::Millis),
            ("long", "local-timestamp-micros") => Shape::LocalTimestamp(Unit::Micros),
            ("long", "local-timestamp-nanos") => Shape::LocalTimestamp(Unit::Nanos),
            ("bytes" | "fixed", "decimal") => decimal(schema).unwrap_or(Shape::Bytes),
            ("null", _) => Shape::Null,
            ("boolean", _) => Shape::Bool,
            ("int", _) => Shape::Int32,
            ("long", _) => Shape::Int64,
            (UINT64, _) => Shape::UInt64,
            ("float", _) => Shape::Float32,
            ("double", _) => Shape::Float64,
            ("enum", _) if self.as_json => Shape::Json,
            ("bytes" | "fixed", _) if self.as_json => Shape::Text,
            ("string" | "enum", _) => Shape::Text,
            ("bytes" | "fixed", _) => Shape::Bytes,
            ("array" | "map" | "record" | "error", _) if depth >= DEPTH_MAX => Shape::Json,
            ("array", _) => Shape::List(Box::new(self.shape(&schema["items"], namespace, depth + 1))),
            ("map", _) => Shape::Map(Box::new(self.shape(&schema["values"], namespace, depth + 1))),
            ("record" | "error", _) => self.record(schema, namespace, depth),
            (name, _) => {
                let found =
                    self.named.get_key_value(&full_name(name, namespace)).or(self.named.get_key_value(name));
                let found = found.map(|(name, schema)| (namespace_of(name).to_owned(), *schema));
                found.map_or(Shape::Json, |(namespace, schema)| self.shape(schema, &namespace, depth))
            }
        }
    }

    /// Parquet has no unions. Numbers widen and records pool their fields, and any other mix is JSON text.
    fn union(&mut self, branches: &'a [Value], namespace: &str, depth: usize) -> Shape {
        self.fields += branches.len() / FIELD_BRANCHES;
        let mut shapes: Vec<_> = branches.iter().map(|branch| self.shape(branch, namespace, depth)).collect();
        shapes.retain(|shape| *shape != Shape::Null);
        let has_time = |shape: &Shape| {
            matches!(shape, Shape::Date | Shape::Time(_) | Shape::Timestamp(_) | Shape::LocalTimestamp(_))
        };
        // A double would round some longs, and a plain number would pass for a time.
        let rounds = shapes.contains(&Shape::Int64)
            && shapes.iter().any(|shape| matches!(shape, Shape::Float32 | Shape::Float64));
        if rounds || (shapes.len() > 1 && shapes.iter().any(has_time)) {
            return Shape::Json;
        }
        let (mut union, is_mix) = (Shape::Null, shapes.len() > 1);
        for mut shape in shapes {
            if is_mix {
                shape.drop_defaults();
            }
            union.merge(shape, false);
        }
        union
    }

    /// One that contains itself is JSON text from there on.
    fn record(&mut self, schema: &'a Value, namespace: &str, depth: usize) -> Shape {
        let (name, fields) = (name_of(schema, namespace).unwrap_or_default(), list(&schema["fields"]));
        if self.open.contains(&name) || self.fields + fields.len() > FIELDS_MAX {
            return Shape::Json;
        }
        self.fields += fields.len();
        self.open.push(name.clone());
        let mut members = Vec::new();
        for field in fields {
            let shape = self.shape(&field["type"], namespace_of(&name), depth + 1);
            let mut member = Member::new(field["name"].as_str().unwrap_or_default(), shape);
            member.keys.extend(list(&field["aliases"]).iter().filter_map(Value::as_str).map(String::from));
            member.default = field.get("default").filter(|json| !json.is_null()).map(Value::to_string);
            let keys: usize = member.keys.iter().map(|key| size_of::<String>() + key.len()).sum();
            self.fields += (keys + member.default.as_ref().map_or(0, String::len)) / FIELD_BYTES;
            member.required = !is_nullable(&field["type"]) && field.get("default").is_none();
            member.join(&mut members);
        }
        self.open.pop();
        Shape::Struct(members)
    }
}

fn is_nullable(schema: &Value) -> bool {
    *schema == "null" || list(schema).iter().any(is_nullable) || schema.get("type").is_some_and(is_nullable)
}

/// A scale that is there and cannot be read must not pass for 0.
fn decimal(schema: &Value) -> Option<Shape> {
    let number = |json: &Value| u8::try_from(Digits::of(json.to_string().trim_matches('"'))?.scaled(0)?).ok();
    let (precision, scale) = (number(&schema["precision"])?, schema.get("scale").map_or(Some(0), number)?);
    ((1..=DIGITS_MAX).contains(&precision) && scale <= precision).then_some(Shape::Decimal(precision, scale))
}
