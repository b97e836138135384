//! Finds the shape of JSON values from all of them, in memory that does not grow with their number.

use serde_json::value::RawValue;

use super::json::{self, Kind};
use super::numbers::Numbers;
use super::shape::{DEPTH_MAX, Member, Shape, find, has_map};

/// Beyond this many fields in all, the widest object is taken to have data for keys, and becomes a map.
pub(super) const FIELDS_MAX: usize = 1000;
/// A longer key is taken for data too.
const KEY_BYTES_MAX: usize = 255;
/// The name of a struct's [map](has_map).
const MAP_FIELD: &str = "_map";

pub(crate) struct Inference {
    shape: Shape,
    is_settled: bool,
    /// Never below the number of fields.
    fields: usize,
}

/// There is no room for another field.
struct Full;

impl Inference {
    /// Starts from what earlier files have, if there are any.
    pub fn new(settled: Option<Shape>) -> Self {
        let is_settled = settled.is_some();
        let shape = settled.unwrap_or(Shape::Struct(Vec::new()));
        Self { fields: count_fields(&shape, false), shape, is_settled }
    }

    /// Takes in a value. One that is not an object says nothing, and will not fit.
    pub fn observe(&mut self, json: &RawValue) {
        if json::kind(json) != Kind::Object {
            return;
        }
        while observe(&mut self.shape, json, self.is_settled, 0, &mut self.fields).is_err() {
            if count_fields(&self.shape, false) >= FIELDS_MAX {
                let Some(widest) = widest(&self.shape) else { return };
                fold_width(&mut self.shape, self.is_settled, widest);
            }
            self.fields = count_fields(&self.shape, false);
        }
    }

    pub fn finish(self) -> Shape {
        self.shape
    }
}

fn observe(
    shape: &mut Shape,
    json: &RawValue,
    settled: bool,
    depth: usize,
    fields: &mut usize,
) -> Result<(), Full> {
    let kind = json::kind(json);
    let seen = match (kind, &*shape) {
        (Kind::Null, _) | (_, Shape::Json) => return Ok(()),
        (Kind::Bool, _) => Shape::Bool,
        (Kind::Number, _) => Shape::Numbers(Numbers::of(&json::as_sent(json))),
        (Kind::Text, _) => Shape::Text,
        (Kind::List, Shape::List(_)) | (Kind::Object, Shape::Struct(_) | Shape::Map(_)) => Shape::Null,
        _ if depth >= DEPTH_MAX => Shape::Json,
        (Kind::List, _) => Shape::List(Box::new(Shape::Null)),
        (Kind::Object, _) => Shape::Struct(Vec::new()),
    };
    shape.merge(seen, settled);
    // A part that does not open is passed over: its value will not fit, unless the part becomes JSON text.
    match (kind, &mut *shape) {
        (Kind::List, Shape::List(inner)) => {
            json::each_item(json, |item| observe(inner, item, settled, depth + 1, fields))
        }
        (Kind::Object, Shape::Map(inner)) => {
            let entries = json::entries(json).unwrap_or_default();
            entries.into_iter().try_for_each(|(_, value)| observe(inner, value, settled, depth + 1, fields))
        }
        (Kind::Object, Shape::Struct(members)) => {
            for (likely, (key, value)) in json::entries(json).unwrap_or_default().into_iter().enumerate() {
                let at = match find(members, &key, likely) {
                    Some(at) => at,
                    None if has_map(members) => continue,
                    None if key.len() > KEY_BYTES_MAX => {
                        fold(shape, settled);
                        return observe(shape, json, settled, depth, fields);
                    }
                    None if *fields >= FIELDS_MAX => return Err(Full),
                    None => {
                        *fields += 1;
                        Member::new(&key, Shape::Null).join(members);
                        members.len() - 1
                    }
                };
                let member = &mut members[at];
                observe(&mut member.shape, value, member.settled, depth + 1, fields)?;
            }
            match (has_map(members), members.last_mut()) {
                (true, Some(map)) => observe(&mut map.shape, json, map.settled, depth, fields),
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// Leaves out the fields that are only kept because files have them: those beside a map, and below those.
fn count_fields(shape: &Shape, is_beside_map: bool) -> usize {
    match shape {
        Shape::List(inner) | Shape::Map(inner) => count_fields(inner, is_beside_map),
        Shape::Struct(members) => {
            let count = |member: &Member| {
                let is_beside_map = is_beside_map || has_map(members) && !member.keys.is_empty();
                usize::from(!(is_beside_map && member.settled)) + count_fields(&member.shape, is_beside_map)
            };
            members.iter().map(count).sum()
        }
        _ => 0,
    }
}

/// The most members of a struct that has not been folded.
fn widest(shape: &Shape) -> Option<usize> {
    match shape {
        Shape::List(inner) | Shape::Map(inner) => widest(inner),
        Shape::Struct(members) => {
            let below = members.iter().filter_map(|member| widest(&member.shape));
            below.chain((!has_map(members)).then_some(members.len())).max()
        }
        _ => None,
    }
}

/// Folds the first such struct of this width, and returns whether there was one.
fn fold_width(shape: &mut Shape, settled: bool, width: usize) -> bool {
    match shape {
        Shape::List(inner) | Shape::Map(inner) => fold_width(inner, settled, width),
        Shape::Struct(members) if !has_map(members) && members.len() == width => {
            fold(shape, settled);
            true
        }
        Shape::Struct(members) => {
            members.iter_mut().any(|member| fold_width(&mut member.shape, member.settled, width))
        }
        _ => false,
    }
}

/// Turns a struct into a map that holds any of its members, or if it is settled, adds that map to it.
fn fold(shape: &mut Shape, settled: bool) {
    let Shape::Struct(members) = shape else { return };
    let mut values = Shape::Null;
    for member in members.iter() {
        values.merge(unsettled(&member.shape), false);
    }
    let map = Shape::Map(Box::new(values));
    if !settled {
        *shape = map;
        return;
    }
    members.retain(|member| member.settled);
    Member::new(MAP_FIELD, map).join(members);
    members.last_mut().expect("a member has just joined").keys.clear();
}

/// What a shape would be if no files had it.
fn unsettled(shape: &Shape) -> Shape {
    match shape {
        Shape::List(inner) => Shape::List(Box::new(unsettled(inner))),
        Shape::Map(inner) => Shape::Map(Box::new(unsettled(inner))),
        Shape::Struct(members) if has_map(members) => unsettled(&members[members.len() - 1].shape),
        Shape::Struct(members) => {
            let free = |member: &Member| Member {
                shape: unsettled(&member.shape),
                settled: false,
                ..member.clone()
            };
            Shape::Struct(members.iter().map(free).collect())
        }
        other => other.clone(),
    }
}
