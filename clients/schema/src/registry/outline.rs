//! Describes the JSON of a Protobuf message or a JSON Schema as an Avro schema, from which an export takes its types.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::UINT64;
use super::json::{self, Graph, Node, NodeId, Plain, Types};
use super::proto::{self, WellKnown};

/// The type of whatever is not described.
const ANY: &str = "geminga.any";
/// A type is spelt out wherever it is used, which can double the size at each level. What is beyond these is any JSON.
const DEPTH_MAX: usize = 40;
const TYPES_MAX: usize = 8000;

/// Bounds an outline, and stops where a type contains itself.
struct Walk<T> {
    open: Vec<T>,
    types: usize,
}

impl<T: PartialEq> Walk<T> {
    fn new() -> Self {
        Self { open: Vec::new(), types: 0 }
    }

    /// `width` is how many types are directly within it.
    fn enter(&mut self, id: T, width: usize, describe: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.open.len() >= DEPTH_MAX || self.types + width >= TYPES_MAX || self.open.contains(&id) {
            return ANY.into();
        }
        self.types += 1 + width;
        self.open.push(id);
        let outline = describe(self);
        self.open.pop();
        outline
    }

    /// Any field may be missing.
    fn record<'a, F>(
        &mut self,
        fields: impl Iterator<Item = (&'a str, F)>,
        of: impl Fn(&mut Self, F) -> Value,
    ) -> Value {
        let name = format!("record{}", self.types);
        let mut field = |name: &str, kind| {
            self.types += name.len() / 16;
            json!({"name": name, "type": of(self, kind), "default": null})
        };
        let fields: Vec<_> = fields.map(|(name, kind)| field(name, kind)).collect();
        json!({"type": "record", "name": name, "fields": fields})
    }
}

pub(super) fn of_protobuf(message: &MessageDescriptor) -> Value {
    protobuf_message(&mut Walk::new(), message)
}

fn protobuf_message(walk: &mut Walk<MessageDescriptor>, message: &MessageDescriptor) -> Value {
    let fields: Vec<_> = message.fields().collect();
    walk.enter(message.clone(), fields.len(), |walk| match proto::well_known(message) {
        Some(WellKnown::Timestamp) => json!({"type": "long", "logicalType": "timestamp-nanos"}),
        Some(WellKnown::Wrapper(value)) => protobuf_field(walk, &value),
        None => walk.record(fields.iter().map(|field| (field.name(), field)), protobuf_field),
    })
}

fn protobuf_field(walk: &mut Walk<MessageDescriptor>, field: &FieldDescriptor) -> Value {
    let single = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            return json!({"type": "map", "values": protobuf_field(walk, &entry.map_entry_value_field())});
        }
        Kind::Message(message) => protobuf_message(walk, &message),
        Kind::Double => "double".into(),
        Kind::Float => "float".into(),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => "int".into(),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => "long".into(),
        Kind::Uint64 | Kind::Fixed64 => UINT64.into(),
        Kind::Bool => "boolean".into(),
        Kind::String | Kind::Enum(_) => "string".into(),
        Kind::Bytes => "bytes".into(),
    };
    if field.is_list() { json!({"type": "array", "items": single}) } else { single }
}

pub(super) fn of_json(graph: &Graph) -> Value {
    json_node(&mut Walk::new(), graph, graph.root)
}

fn json_node(walk: &mut Walk<NodeId>, graph: &Graph, id: NodeId) -> Value {
    match &graph.nodes[id] {
        Node::Plain(plain) => walk.enter(id, plain.order.len(), |walk| json_plain(walk, graph, plain)),
        Node::Either { branches, .. } => walk.enter(id, branches.len(), |walk| {
            branches.iter().map(|branch| json_node(walk, graph, *branch)).collect()
        }),
        // Every part holds, so one that says nothing of the type is left out. Records pool their fields, as in a union.
        Node::All(parts) => walk.enter(id, parts.len(), |walk| {
            let parts = parts.iter().map(|part| json_node(walk, graph, *part));
            let typed: Vec<_> = parts.filter(|part| !is_untyped(part)).collect();
            if typed.is_empty() { ANY.into() } else { typed.into() }
        }),
        Node::Not(_) => ANY.into(),
    }
}

fn is_untyped(outline: &Value) -> bool {
    *outline == ANY || outline.as_array().is_some_and(|union| union.iter().any(is_untyped))
}

fn json_plain(walk: &mut Walk<NodeId>, graph: &Graph, plain: &Plain) -> Value {
    let types: Types = match plain.types() {
        json::EVERY_TYPE if !plain.order.is_empty() => json::OBJECT,
        types => types & !json::NULL,
    };
    let is_map = plain.additional != json::ANYTHING && plain.pattern_properties.is_empty();
    match types {
        0 => "null".into(),
        json::BOOLEAN => "boolean".into(),
        json::INTEGER => "long".into(),
        json::FRACTION | json::NUMBER => "double".into(),
        json::STRING => "string".into(),
        json::ARRAY if plain.prefix.is_empty() => {
            json!({"type": "array", "items": json_node(walk, graph, plain.items)})
        }
        json::OBJECT if !plain.order.is_empty() => {
            let fields = plain.order.iter().map(|name| (name.as_str(), plain.properties[name]));
            walk.record(fields, |walk, id| json_node(walk, graph, id))
        }
        json::OBJECT if is_map => json!({"type": "map", "values": json_node(walk, graph, plain.additional)}),
        _ => ANY.into(),
    }
}
