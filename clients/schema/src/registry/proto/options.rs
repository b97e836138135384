//! Writes options and constants as `.proto` text. The library's own text has a map's entries in no fixed order.

use std::cell::Cell;
use std::collections::BTreeMap;

use prost_reflect::{DynamicMessage, Kind, Value};

/// The most text that the values of a file's options may become. One byte of a descriptor can be a value with two long
/// names, so this is counted as they are written.
const TEXT_BYTES_MAX: usize = 4 << 20;

/// How much text a file's options have become. Past the limit they are cut short.
#[derive(Default)]
pub(super) struct Spent(Cell<usize>);

impl Spent {
    pub fn is_too_much(&self) -> bool {
        self.0.get() > TEXT_BYTES_MAX
    }

    /// False once that is too much.
    fn add(&self, bytes: usize) -> bool {
        self.0.set(self.0.get() + bytes);
        !self.is_too_much()
    }
}

/// Each option as `name = value`. One that is repeated comes once for each value.
pub(super) fn assignments(options: &DynamicMessage, spent: &Spent) -> Vec<String> {
    let fields = parts(options, |extension| format!("({extension})"), spent);
    fields.into_iter().map(|(name, value)| format!("{name} = {value}")).collect()
}

/// The name and text of each value in a message. Decoding it has bounded the depth.
fn parts(message: &DynamicMessage, bracketed: fn(&str) -> String, spent: &Spent) -> Vec<(String, String)> {
    let fields = message.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let extensions =
        message.extensions().map(|(field, value)| (bracketed(field.full_name()), field.kind(), value));
    let mut parts = Vec::new();
    for (name, kind, value) in fields.chain(extensions) {
        let values: Box<dyn Iterator<Item = String>> = match (value, &kind) {
            (Value::List(items), _) => Box::new(items.iter().map(|item| constant(item, &kind, spent))),
            (Value::Map(entries), Kind::Message(entry)) => {
                let (keys, values) =
                    (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
                let entries =
                    entries.iter().map(|(key, value)| (constant(&key.clone().into(), &keys, spent), value));
                let in_order: BTreeMap<_, _> = entries.collect();
                let entry = move |(key, value)| {
                    format!("{{ key: {key} value: {} }}", constant(value, &values, spent))
                };
                Box::new(in_order.into_iter().map(entry))
            }
            _ => Box::new(std::iter::once(constant(value, &kind, spent))),
        };
        let values = values.take_while(|value| spent.add(name.len() + value.len()));
        parts.extend(values.map(|value| (name.clone(), value)));
    }
    parts
}

pub(super) fn constant(value: &Value, kind: &Kind, spent: &Spent) -> String {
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
            let fields = parts(message, |extension| format!("[{extension}]"), spent);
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
