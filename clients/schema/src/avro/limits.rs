//! What a schema must keep to before the library sees it, which keeps a copy of each named type with all that is within it.

use serde_json::{Map, Value};

use super::each_object;
use crate::Why;

/// The most JSON values in those copies together. Each takes up to about 100 bytes.
const COPIED_MAX: usize = 1_000_000;
/// How much text counts as one value.
const TEXT_BYTES_EACH: usize = 100;

pub(super) fn check_copies(json: &mut Value) -> Why {
    let mut copied = 0;
    each_object(json, &mut |object, is_field| {
        if !is_field && object.contains_key("name") {
            copied += weight_of_object(object);
        }
    });
    if copied > COPIED_MAX {
        return Err("too much of it is within many named types: define the inner ones apart".into());
    }
    Ok(())
}

/// The JSON parser has bounded the depth.
fn weight(json: &Value) -> usize {
    1 + match json {
        Value::String(text) => text.len() / TEXT_BYTES_EACH,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(object) => weight_of_object(object),
        _ => 0,
    }
}

fn weight_of_object(object: &Map<String, Value>) -> usize {
    object.iter().map(|(key, value)| key.len() / TEXT_BYTES_EACH + weight(value)).sum()
}
