//! JSON Schema, of drafts 4 to 2020-12, as a graph of what it demands. Values are never validated against it.

mod compile;
mod inclusion;
mod references;

use std::collections::{BTreeMap, BTreeSet};

use super::{parse_json, parse_json_exactly};
use crate::Why;

/// A place in [`Graph::nodes`].
pub(super) type NodeId = usize;

/// The schema `true`.
pub(super) const ANYTHING: NodeId = 0;
/// The schema `false`.
const NOTHING: NodeId = 1;

/// A set of JSON's types, as bits.
pub(super) type Types = u8;

pub(super) const NULL: Types = 1;
pub(super) const BOOLEAN: Types = 2;
pub(super) const INTEGER: Types = 4;
/// The numbers that are not integers.
pub(super) const FRACTION: Types = 8;
pub(super) const STRING: Types = 16;
pub(super) const ARRAY: Types = 32;
pub(super) const OBJECT: Types = 64;
pub(super) const NUMBER: Types = INTEGER | FRACTION;
pub(super) const EVERY_TYPE: Types = 127;

const TYPE_NAMES: [(&str, Types); 7] = [
    ("null", NULL),
    ("boolean", BOOLEAN),
    ("integer", INTEGER),
    ("number", NUMBER),
    ("string", STRING),
    ("array", ARRAY),
    ("object", OBJECT),
];

/// The keywords that bound a count from below and from above, and the type that they apply to.
const COUNTS: [(&str, &str, Types); 4] = [
    ("minLength", "maxLength", STRING),
    ("minItems", "maxItems", ARRAY),
    ("minContains", "maxContains", ARRAY),
    ("minProperties", "maxProperties", OBJECT),
];

#[derive(Debug)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub root: NodeId,
}

#[derive(Debug)]
pub(super) enum Node {
    Plain(Box<Plain>),
    /// `allOf`, a `$ref`, or a schema that has several kinds of demand.
    All(Vec<NodeId>),
    /// `anyOf`, or `oneOf` if it is exclusive.
    Either {
        branches: Vec<NodeId>,
        is_exclusive: bool,
    },
    Not(NodeId),
}

/// The demands of one schema that are not made by combining others. The default makes none.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Plain {
    pub excluded: Types,
    /// `enum` or `const`, as text with its keys in order.
    values: Option<BTreeSet<String>>,
    /// The lower bound with its sign turned, and the upper. So of each, the lesser is the stricter.
    bounds: [Option<Bound>; 2],
    multiple_of: Option<f64>,
    counts: BTreeMap<&'static str, u64>,
    pattern: Option<String>,
    is_unique: bool,
    /// The items at fixed places.
    pub prefix: Vec<NodeId>,
    pub items: NodeId,
    pub properties: BTreeMap<String, NodeId>,
    /// The names of the properties, as they were declared.
    pub order: Vec<String>,
    pub pattern_properties: BTreeMap<String, NodeId>,
    pub additional: NodeId,
    required: BTreeSet<String>,
    /// The properties that have a default.
    defaulted: BTreeSet<String>,
    /// The properties that each property requires.
    dependent: BTreeMap<String, BTreeSet<String>>,
    /// Schemas that apply in some cases, such as `contains` and `then`, by keyword and for some a property.
    conditional: BTreeMap<(&'static str, String), NodeId>,
    /// `if`.
    condition: Option<NodeId>,
}

/// A number, and whether a value may equal it.
type Bound = (f64, bool);

impl Plain {
    pub fn types(&self) -> Types {
        EVERY_TYPE & !self.excluded
    }
}

pub(super) fn canonical(text: &str, normalize: bool) -> Why<String> {
    let mut json = parse_json_exactly(text)?;
    if normalize {
        json.sort_all_objects();
    }
    Ok(json.to_string())
}
