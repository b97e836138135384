//! Finds the shape of JSON values from all of them, in memory that does not grow with their number.

use serde_json::value::RawValue;

use super::json::{self, Kind};
use super::numbers::Numbers;
use super::shape::{DEPTH_MAX, Member, Shape, find};

/// Beyond this many fields in all, the widest object is taken to have data for keys, and becomes a map.
pub(super) const FIELDS_MAX: usize = 1000;
/// A longer key is taken for data too.
const KEY_BYTES_MAX: usize = 255;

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
        let mut shape = settled.unwrap_or(Shape::Struct(Vec::new()));
        Self { fields: count_fields(&mut shape), shape, is_settled }
    }

    /// Takes in a value. One that is not an object says nothing, and will not fit.
    pub fn observe(&mut self, json: &RawValue) {
        if json::kind(json) != Kind::Object {
            return;
        }
        while observe(&mut self.shape, json, self.is_settled, 0, &mut self.fields).is_err() {
            if count_fields(&mut self.shape) >= FIELDS_MAX {
                let Some(widest) = widest(&self.shape, self.is_settled) else { return };
                fold_width(&mut self.shape, self.is_settled, widest);
            }
            self.fields = count_fields(&mut self.shape);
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
        (Kind::Number, _) => Shape::Numbers(Numbers::of(json.get())),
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
                    None if key.len() > KEY_BYTES_MAX && settled => continue,
                    None if key.len() > KEY_BYTES_MAX => {
                        fold(shape);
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
            Ok(())
        }
        _ => Ok(()),
    }
}

fn count_fields(shape: &mut Shape) -> usize {
    let mut fields = 0;
    shape.each_member(&mut |_| fields += 1);
    fields
}

/// The most members of a struct that may still become a map.
fn widest(shape: &Shape, settled: bool) -> Option<usize> {
    match shape {
        Shape::List(inner) | Shape::Map(inner) => widest(inner, settled),
        Shape::Struct(members) => {
            let below = members.iter().filter_map(|member| widest(&member.shape, member.settled));
            below.chain((!settled).then_some(members.len())).max()
        }
        _ => None,
    }
}

/// Folds the first such struct of this width, and returns whether there was one.
fn fold_width(shape: &mut Shape, settled: bool, width: usize) -> bool {
    match shape {
        Shape::List(inner) | Shape::Map(inner) => fold_width(inner, settled, width),
        Shape::Struct(members) if !settled && members.len() == width => {
            fold(shape);
            true
        }
        Shape::Struct(members) => {
            members.iter_mut().any(|member| fold_width(&mut member.shape, member.settled, width))
        }
        _ => false,
    }
}

/// Turns a struct into a map that holds any of its members.
fn fold(shape: &mut Shape) {
    if let Shape::Struct(members) = shape {
        let mut values = Shape::Null;
        for member in members.drain(..) {
            values.merge(member.shape, false);
        }
        *shape = Shape::Map(Box::new(values));
    }
}
