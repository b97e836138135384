//! An Avro schema's parts, and its one spelling.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Sources, in_reference, parse_json, parse_json_exactly};
use crate::Why;

/// The attributes that come first, in this order. The others are sorted only by normalising.
const ORDER: [&str; 10] =
    ["namespace", "doc", "fields", "symbols", "items", "values", "size", "default", "order", "aliases"];
const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

/// The JSON of each schema that is referred to, and last that of the schema itself.
pub(super) fn parts(sources: &Sources) -> Why<Vec<Value>> {
    let (mut parts, mut seen) = (Vec::new(), BTreeSet::new());
    // One schema may define several of the types that are referred to.
    for (name, text) in sources.referenced.iter().filter(|(_, text)| seen.insert(text)) {
        parts.push(parse_json(text).map_err(in_reference(name))?);
    }
    let own = parse_json(&sources.text)?;
    if own["type"] == "object" {
        return Err("it looks like JSON Schema: give the schemaType JSON".into());
    }
    parts.push(own);
    Ok(parts)
}

pub(super) fn canonical(text: &str, normalize: bool) -> Why<String> {
    Ok(Spelling { normalize }.of_type(parse_json_exactly(text)?, "").to_string())
}

/// Spells names as Avro's Java library does: a namespace is given only where it differs from the enclosing one.
struct Spelling {
    normalize: bool,
}

impl Spelling {
    /// The JSON parser has bounded the depth.
    fn of_type(&self, schema: Value, enclosing: &str) -> Value {
        let mut object = match schema {
            Value::String(name) => return shortened(&name, enclosing).into(),
            Value::Array(union) => {
                return union.into_iter().map(|branch| self.of_type(branch, enclosing)).collect();
            }
            Value::Object(object) => object,
            other => return other,
        };
        let kind = self.of_type(object.shift_remove("type").unwrap_or_default(), enclosing);
        object.retain(|key, value| says_something(key, value));
        if object.is_empty() {
            return kind;
        }
        let is_record = kind == "record" || kind == "error";
        let is_named = is_record || kind == "enum" || kind == "fixed";
        let inner = [("array", "items"), ("map", "values")].into_iter().find(|(name, _)| kind == *name);
        if let Some(inner) = inner.and_then(|(_, key)| object.get_mut(key)) {
            *inner = self.of_type(inner.take(), enclosing);
        }
        let mut first = Map::from_iter([("type".into(), kind)]);
        if is_named {
            let (name, given) =
                (object.shift_remove("name").unwrap_or_default(), object.shift_remove("namespace"));
            let name = name.as_str().unwrap_or_default();
            let given = given.as_ref().and_then(Value::as_str).unwrap_or(enclosing);
            let (namespace, name) = name.rsplit_once('.').unwrap_or((given, name));
            first.insert("name".into(), name.into());
            if namespace != enclosing {
                object.insert("namespace".into(), namespace.into());
            }
            for alias in object.get_mut("aliases").and_then(Value::as_array_mut).into_iter().flatten() {
                if let Value::String(alias) = alias {
                    *alias = shortened(alias, namespace).to_owned();
                }
            }
            if let Some(Value::Array(fields)) = object.get_mut("fields").filter(|_| is_record) {
                for field in fields {
                    *field = self.of_field(field.take(), namespace);
                }
            }
        }
        self.in_order(first, object)
    }

    fn of_field(&self, field: Value, enclosing: &str) -> Value {
        let Value::Object(mut object) = field else { return field };
        object.retain(|key, value| says_something(key, value));
        let name = object.shift_remove("name").unwrap_or_default();
        let kind = self.of_type(object.shift_remove("type").unwrap_or_default(), enclosing);
        self.in_order(Map::from_iter([("name".into(), name), ("type".into(), kind)]), object)
    }

    fn in_order(&self, mut first: Map<String, Value>, mut rest: Map<String, Value>) -> Value {
        first.extend(ORDER.iter().filter_map(|key| rest.shift_remove_entry(*key)));
        if self.normalize {
            rest.sort_keys();
            rest.values_mut().for_each(Value::sort_all_objects);
        }
        first.extend(rest);
        first.into()
    }
}

/// Java's library leaves the other attributes out, so its serializers look a schema up without them.
fn says_something(key: &str, value: &Value) -> bool {
    match key {
        "doc" => !value.is_null(),
        "aliases" => value.as_array().is_none_or(|aliases| !aliases.is_empty()),
        "order" => *value != "ascending",
        _ => true,
    }
}

fn shortened<'a>(name: &'a str, enclosing: &str) -> &'a str {
    match name.rsplit_once('.') {
        Some((namespace, short)) if namespace == enclosing && !is_keyword(short) => short,
        _ => name,
    }
}

fn is_keyword(name: &str) -> bool {
    PRIMITIVES.contains(&name) || ["record", "error", "enum", "fixed", "array", "map"].contains(&name)
}
