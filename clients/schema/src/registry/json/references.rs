//! Finds what a `$ref` names, among the schema and its references. Nothing is ever fetched.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::Why;

/// What a reference to one of the specification's own schemas stands for.
static META_SCHEMA: Value = Value::Bool(true);

/// A schema, and what the fragments within it are relative to.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub schema: &'a Value,
    /// The nearest schema around it that has an `$id`.
    resource: &'a Value,
    document: &'a Value,
}

impl<'a> Place<'a> {
    pub fn of(document: &'a Value) -> Self {
        Self { schema: document, resource: document, document }
    }

    pub fn inner(self, schema: &'a Value) -> Self {
        let is_resource = id_of(schema).is_some_and(|id| !id.starts_with('#'));
        Self { schema, resource: if is_resource { schema } else { self.resource }, ..self }
    }
}

#[derive(Default)]
pub(super) struct Targets<'a> {
    /// By a reference's name or an `$id`.
    resources: BTreeMap<&'a str, Place<'a>>,
    /// The same by the last part of their paths, for a `$ref` that is relative.
    files: BTreeMap<&'a str, Place<'a>>,
    /// By their document's address in memory, and their name.
    anchors: BTreeMap<(*const Value, &'a str), Place<'a>>,
}

impl<'a> Targets<'a> {
    pub fn add_name(&mut self, name: &'a str, place: Place<'a>) {
        let name = name.trim_end_matches('#');
        self.resources.entry(name).or_insert(place);
        self.files.entry(file_of(name)).or_insert(place);
    }

    /// Takes in every `$id` and anchor within a place. The JSON parser has bounded the depth.
    pub fn index(&mut self, place: Place<'a>) {
        let id = id_of(place.schema);
        let anchors = ["$anchor", "$dynamicAnchor"].map(|key| place.schema[key].as_str());
        for anchor in anchors.into_iter().chain([id.and_then(|id| id.strip_prefix('#'))]).flatten() {
            self.anchors.entry((place.document, anchor)).or_insert(place);
        }
        if let Some(id) = id.filter(|id| !id.starts_with('#')) {
            self.add_name(id, place);
        }
        match place.schema {
            Value::Array(items) => items.iter().for_each(|item| self.index(place.inner(item))),
            Value::Object(fields) => fields.values().for_each(|field| self.index(place.inner(field))),
            _ => {}
        }
    }

    pub fn resolve(&self, reference: &str, from: Place<'a>) -> Why<Place<'a>> {
        let (base, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let start = match self.resources.get(base) {
            _ if base.is_empty() => Some(from),
            Some(place) => Some(*place),
            None if base.contains("://json-schema.org/") => return Ok(Place::of(&META_SCHEMA)),
            None => self.files.get(file_of(base)).copied(),
        };
        let start = start.ok_or_else(|| format!("$ref {reference:.200} names none of its references"))?;
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let found = if fragment.is_empty() || fragment.starts_with('/') {
            let within =
                |resource: &'a Value| Some(Place { resource, ..start }.inner(resource.pointer(&fragment)?));
            within(start.resource).or_else(|| within(start.document))
        } else {
            self.anchors.get(&(start.document as *const Value, &*fragment)).copied()
        };
        found.ok_or_else(|| format!("$ref {reference:.200} points to nothing"))
    }
}

fn id_of(schema: &Value) -> Option<&str> {
    schema["$id"].as_str().or(schema["id"].as_str())
}

fn file_of(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}
