//! Writes options and constants as `.proto` text. The library's own text has a map's entries in no fixed order.

use std::collections::BTreeMap;

use prost_reflect::{DynamicMessage, Kind, Value};

/// Each option as `name = value`. One that is repeated comes once for each value.
pub(super) fn assignments(options: &DynamicMessage) -> Vec<String> {
    let fields = parts(options, |extension| format!("({extension})"));
    fields.into_iter().map(|(name, value)| format!("{name} = {value}")).collect()
}

/// The name and text of each value in a message. Decoding it has bounded the depth.
fn parts(message: &DynamicMessage, bracketed: fn(&str) -> String) -> Vec<(String, String)> {
    let fields = message.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let extensions =
        message.extensions().map(|(field, value)| (bracketed(field.full_name()), field.kind(), value));
    let mut parts = Vec::new();
    for (name, kind, value) in fields.chain(extensions) {
        let values = match (value, &kind) {
            (Value::List(items), _) => items.iter().map(|item| constant(item, &kind)).collect(),
            (Value::Map(entries), Kind::Message(entry)) => {
                let (keys, values) =
                    (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
                let entries =
                    entries.iter().map(|(key, value)| (constant(&key.clone().into(), &keys), value));
                let in_order: BTreeMap<_, _> = entries.collect();
                let entry = |(key, value)| format!("{{ key: {key} value: {} }}", constant(value, &values));
                in_order.into_iter().map(entry).collect()
            }
            _ => vec![constant(value, &kind)],
        };
        parts.extend(values.into_iter().map(|value| (name.clone(), value)));
    }
    parts
}

pub(super) fn constant(value: &Value, kind: &Kind) -> String {
    match value {
        Value::String(text) => quoted(text.as_bytes()),
        Value::Bytes(bytes) => quoted(bytes),
        Value::F32(number) => format!("{number:?}").to_lowercase(),
        Value::F64(number) => format!("{number:?}").to_lowercase(),
        Value::EnumNumber(number) => {
            let known = kind.as_enum().and_then(|known| known.get_value(*number));
            known.map_or_else(|| number.to_string(), |value| value.name().into())
        }
        Value::Message(message) => {
            let fields = parts(message, |extension| format!("[{extension}]"));
            let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}: {value}")).collect();
            format!("{{ {} }}", fields.join(", "))
        }
        plain => plain.to_string(),
    }
}

pub(super) fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => text.extend(['\\', character]),
                '\n' => text.push_str("\\n"),
                control if control.is_ascii_control() => {
                    text.push_str(&format!("\\{:03o}", u32::from(control)))
                }
                plain => text.push(plain),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
    }
    text + "\""
}
