//! Turns JSON Schema into its graph, and checks each keyword's value on the way.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::references::{Place, Targets};
use super::*;
use crate::registry::{Sources, in_reference};

/// The most schemas within one. Each takes about 500 bytes.
const NODES_MAX: usize = 20_000;

impl Graph {
    pub fn compile(sources: &Sources) -> Why<Self> {
        let own = parse_json(&sources.text)?;
        let referenced = sources.referenced.iter();
        let referenced =
            referenced.map(|(name, text)| Ok((name, parse_json(text).map_err(in_reference(name))?)));
        let referenced: Vec<_> = referenced.collect::<Why<_>>()?;
        let mut targets = Targets::default();
        for (name, document) in &referenced {
            targets.add_name(name, Place::of(document));
        }
        for document in [&own].into_iter().chain(referenced.iter().map(|(_, document)| document)) {
            targets.index(Place::of(document));
        }
        let nothing = Plain { excluded: EVERY_TYPE, ..Plain::default() };
        let nodes = vec![Node::Plain(Box::default()), Node::Plain(Box::new(nothing))];
        let mut compiler = Compiler { targets, nodes, known: HashMap::new(), due: Vec::new() };
        let root = compiler.node_of(Place::of(&own))?;
        while let Some((id, place, keywords)) = compiler.due.pop() {
            compiler.nodes[id] = compiler.compile(place, keywords)?;
        }
        Ok(Self { nodes: compiler.nodes, root })
    }
}

type Keywords = Map<String, Value>;

/// It works from a list and does not recurse, since references can chain without end.
struct Compiler<'a> {
    targets: Targets<'a>,
    nodes: Vec<Node>,
    known: HashMap<*const Value, NodeId>,
    due: Vec<(NodeId, Place<'a>, &'a Keywords)>,
}

impl<'a> Compiler<'a> {
    fn node_of(&mut self, place: Place<'a>) -> Why<NodeId> {
        let keywords = match place.schema {
            Value::Bool(true) => return Ok(ANYTHING),
            Value::Bool(false) => return Ok(NOTHING),
            Value::Object(keywords) => keywords,
            other => {
                return Err(format!("a schema is an object or a boolean, and not {:.60}", other.to_string()));
            }
        };
        if let Some(id) = self.known.get(&(place.schema as *const Value)) {
            return Ok(*id);
        }
        let id = self.add(Node::All(Vec::new()))?;
        self.known.insert(place.schema, id);
        self.due.push((id, place, keywords));
        Ok(id)
    }

    fn add(&mut self, node: Node) -> Why<NodeId> {
        if self.nodes.len() >= NODES_MAX {
            return Err(format!("it has more than {NODES_MAX} schemas within it"));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn each_node(&mut self, place: Place<'a>, keyword: &str, list: &'a Value) -> Why<Vec<NodeId>> {
        let list = list.as_array().ok_or_else(|| must_be(keyword, "a list of schemas"))?;
        list.iter().map(|schema| self.node_of(place.inner(schema))).collect()
    }

    fn compile(&mut self, place: Place<'a>, keywords: &'a Keywords) -> Why<Node> {
        let mut parts = Vec::new();
        let plain = self.plain(place, keywords)?;
        if plain != Plain::default() {
            parts.push(Node::Plain(Box::new(plain)));
        }
        for (keyword, value) in keywords {
            parts.push(match keyword.as_str() {
                "$ref" | "$recursiveRef" | "$dynamicRef" => {
                    let reference = value.as_str().ok_or_else(|| must_be(keyword, "a string"))?;
                    Node::All(vec![self.node_of(self.targets.resolve(reference, place)?)?])
                }
                "allOf" => Node::All(self.each_node(place, keyword, value)?),
                "anyOf" | "oneOf" => Node::Either {
                    branches: self.each_node(place, keyword, value)?,
                    is_exclusive: keyword == "oneOf",
                },
                "not" => Node::Not(self.node_of(place.inner(value))?),
                _ => continue,
            });
        }
        if parts.len() > 1 {
            return parts.into_iter().map(|part| self.add(part)).collect::<Why<_>>().map(Node::All);
        }
        Ok(parts.pop().unwrap_or_else(|| Node::Plain(Box::default())))
    }

    fn plain(&mut self, place: Place<'a>, keywords: &'a Keywords) -> Why<Plain> {
        let mut plain = scalar_demands(keywords)?;
        let either = |first: &str, second: &str| keywords.get(first).or(keywords.get(second));
        // Before 2020-12, a list under `items` is the prefix.
        let (prefix, items) = match keywords.get("items") {
            Some(list @ Value::Array(_)) => (Some(list), either("additionalItems", "unevaluatedItems")),
            _ => (keywords.get("prefixItems"), either("items", "unevaluatedItems")),
        };
        if let Some(prefix) = prefix {
            plain.prefix = self.each_node(place, "prefixItems", prefix)?;
        }
        if let Some(items) = items {
            plain.items = self.node_of(place.inner(items))?;
        }
        if let Some(additional) = either("additionalProperties", "unevaluatedProperties") {
            plain.additional = self.node_of(place.inner(additional))?;
        }
        for (name, schema) in entries(keywords, "properties")? {
            plain.properties.insert(name.clone(), self.node_of(place.inner(schema))?);
            plain.order.push(name.clone());
            if schema.get("default").is_some() {
                plain.defaulted.insert(name.clone());
            }
        }
        for (pattern, schema) in entries(keywords, "patternProperties")? {
            plain.pattern_properties.insert(pattern.clone(), self.node_of(place.inner(schema))?);
        }
        for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
            for (name, demand) in entries(keywords, keyword)? {
                if demand.is_array() {
                    plain.dependent.entry(name.clone()).or_default().extend(names(keyword, demand)?);
                } else {
                    plain
                        .conditional
                        .insert(("dependentSchemas", name.clone()), self.node_of(place.inner(demand))?);
                }
            }
        }
        if let Some(condition) = keywords.get("if") {
            plain.condition = Some(self.node_of(place.inner(condition))?);
        }
        for keyword in ["contains", "propertyNames", "then", "else"] {
            if let Some(schema) = keywords.get(keyword) {
                plain.conditional.insert((keyword, String::new()), self.node_of(place.inner(schema))?);
            }
        }
        Ok(plain)
    }
}

/// The demands that have no schema within them.
fn scalar_demands(keywords: &Keywords) -> Why<Plain> {
    let mut plain = Plain::default();
    if let Some(kind) = keywords.get("type") {
        let mut types = 0;
        for name in kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice) {
            let known = TYPE_NAMES.iter().find(|(known, _)| name == known);
            types |= known.ok_or_else(|| format!("{:.60} is not a type", name.to_string()))?.1;
        }
        plain.excluded = EVERY_TYPE & !types;
    }
    let values = match (keywords.get("const"), keywords.get("enum")) {
        (Some(only), _) => Some(std::slice::from_ref(only)),
        (None, Some(list)) => Some(list.as_array().ok_or_else(|| must_be("enum", "a list"))?.as_slice()),
        (None, None) => None,
    };
    if let Some(values) = values {
        plain.excluded |= EVERY_TYPE & !values.iter().fold(0, |types, value| types | type_of(value));
        plain.values = Some(values.iter().map(spelling).collect());
    }
    plain.bounds = [
        bound(keywords, "minimum", "exclusiveMinimum", -1.0)?,
        bound(keywords, "maximum", "exclusiveMaximum", 1.0)?,
    ];
    plain.multiple_of =
        read(keywords, "multipleOf", "above 0", |value| value.as_f64().filter(|step| *step > 0.0))?;
    for keyword in COUNTS.iter().flat_map(|(lower, upper, _)| [*lower, *upper]) {
        let whole = |value: &Value| value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
        plain.counts.extend(read(keywords, keyword, "a count", whole)?.map(|count| (keyword, count as u64)));
    }
    plain.pattern = read(keywords, "pattern", "a string", Value::as_str)?.map(String::from);
    plain.is_unique = read(keywords, "uniqueItems", "a boolean", Value::as_bool)?.unwrap_or(false);
    if let Some(required) = keywords.get("required") {
        plain.required = names("required", required)?;
    }
    Ok(plain)
}

/// In draft 4 the exclusive keyword is a flag on the other.
fn bound(keywords: &Keywords, inclusive: &str, exclusive: &str, sign: f64) -> Why<Option<Bound>> {
    let limit = read(keywords, inclusive, "a number", Value::as_f64)?;
    if let Some(Value::Bool(is_exclusive)) = keywords.get(exclusive) {
        return Ok(limit.map(|limit| (sign * limit, !is_exclusive)));
    }
    let open = read(keywords, exclusive, "a number", Value::as_f64)?.map(|limit| (sign * limit, false));
    let bounds = limit.map(|limit| (sign * limit, true)).into_iter().chain(open);
    Ok(bounds.reduce(|one, other| if one < other { one } else { other }))
}

fn read<'a, T>(
    keywords: &'a Keywords,
    keyword: &str,
    what: &str,
    convert: impl Fn(&'a Value) -> Option<T>,
) -> Why<Option<T>> {
    keywords.get(keyword).map(|value| convert(value).ok_or_else(|| must_be(keyword, what))).transpose()
}

fn entries<'a>(
    keywords: &'a Keywords,
    keyword: &str,
) -> Why<impl Iterator<Item = (&'a String, &'a Value)> + use<'a>> {
    Ok(read(keywords, keyword, "an object", Value::as_object)?.into_iter().flatten())
}

fn names(keyword: &str, list: &Value) -> Why<BTreeSet<String>> {
    let names =
        list.as_array().and_then(|list| list.iter().map(|name| name.as_str().map(String::from)).collect());
    names.ok_or_else(|| must_be(keyword, "a list of names"))
}

fn type_of(value: &Value) -> Types {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => INTEGER,
        Value::Number(_) => FRACTION,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

fn spelling(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

fn must_be(keyword: &str, what: &str) -> String {
    format!("{keyword} must be {what}")
}
