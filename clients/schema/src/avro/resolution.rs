//! Avro's rules of schema resolution, asked of every value at once.
//!
//! The library's own check does not follow a type's name to its definition, and refuses a renamed record,
//! which Pulsar takes.

use std::collections::HashSet;
use std::ptr;

use apache_avro::Schema;
use serde_json::Value;

use super::{ALIASES, Avro, default_of, describe};
use crate::{COMPARISONS_MAX, Why};

/// A reader's type, the writer's in its place, and the record and field that they are in.
type Pair<'a> = (&'a Schema, &'a Schema, Option<(&'a str, &'a str)>);

/// What a record needs to read one of another name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Renaming {
    /// Nothing, as in Pulsar.
    Free,
    /// An alias, as in Avro's specification and Confluent's registry.
    ByAlias,
}

impl Avro {
    /// It counts its steps in `compared`, which starts at 0.
    pub fn can_read(&self, writer: &Self, renaming: Renaming, compared: &mut usize) -> Why {
        let mut due: Vec<Pair<'_>> = vec![(&self.root, &writer.root, None)];
        let mut seen = HashSet::new();
        while let Some((read, written, place)) = due.pop() {
            let (read, written) = (self.follow(read), writer.follow(written));
            if !seen.insert((ptr::from_ref(read), ptr::from_ref(written))) {
                continue;
            }
            *compared += self.width(read) + writer.width(written);
            if *compared > COMPARISONS_MAX {
                return Err("the two are too intricate to compare".into());
            }
            self.compare((read, written, place), renaming, &mut due).map_err(|why| match place {
                Some((record, field)) => format!("in field {field} of {record}, {why}"),
                None => why,
            })?;
        }
        Ok(())
    }

    /// Whether a default is the kind of JSON that its type takes.
    fn fits(&self, schema: &Schema, default: &Value) -> bool {
        match self.follow(schema) {
            Schema::Union(union) => union.variants().iter().any(|branch| self.fits(branch, default)),
            Schema::Null => default.is_null(),
            Schema::Boolean => default.is_boolean(),
            Schema::Int | Schema::Long => default.is_i64(),
            // Java takes "NaN" and the infinities as text.
            Schema::Float | Schema::Double => default.is_number() || default.is_string(),
            Schema::Array(_) => default.is_array(),
            Schema::Map(_) | Schema::Record(_) => default.is_object(),
            _ => default.is_string(),
        }
    }

    /// Compares two types' outermost level, and adds what is inside them to `due`.
    fn compare<'a>(
        &'a self,
        (read, written, place): Pair<'a>,
        renaming: Renaming,
        due: &mut Vec<Pair<'a>>,
    ) -> Why {
        let mismatch = || format!("{} cannot be read as {}", describe(written), describe(read));
        match (read, written) {
            (_, Schema::Union(union)) => {
                due.extend(union.variants().iter().map(|branch| (read, branch, place)))
            }
            (Schema::Union(union), _) => {
                let branches = || union.variants().iter().map(|branch| self.follow(branch));
                let branch = branches()
                    .find(|branch| branch.name().is_some() && branch.name() == written.name())
                    .or_else(|| branches().find(|branch| matches(branch, written)));
                due.push((branch.ok_or_else(mismatch)?, written, place));
            }
            (Schema::Record(record), Schema::Record(old))
                if renaming == Renaming::Free || matches(read, written) =>
            {
                for field in &record.fields {
                    let mut names = std::iter::once(&field.name).chain(&field.aliases);
                    let named =
                        |name| old.fields.get(*old.lookup.get(name)?).filter(|found| found.name == *name);
                    match names.find_map(|name: &String| named(name)) {
                        Some(found) => {
                            due.push((&field.schema, &found.schema, Some((record.name.name(), &field.name))))
                        }
                        None if default_of(field)
                            .is_some_and(|it| !self.checks_defaults || self.fits(&field.schema, it)) => {}
                        None => {
                            let (field, record) = (&field.name, record.name.name());
                            return Err(format!(
                                "field {field} of {record} was not written, and has no default of its type"
                            ));
                        }
                    }
                }
            }
            _ if !matches(read, written) => return Err(mismatch()),
            (Schema::Array(array), Schema::Array(old)) => due.push((&array.items, &old.items, place)),
            (Schema::Map(map), Schema::Map(old)) => due.push((&map.types, &old.types, place)),
            (Schema::Enum(known), Schema::Enum(old)) if known.default.is_none() => {
                let symbols: HashSet<_> = known.symbols.iter().collect();
                if let Some(symbol) = old.symbols.iter().find(|symbol| !symbols.contains(symbol)) {
                    return Err(format!("{} lacks the symbol {symbol}, and has no default", describe(read)));
                }
            }
            (Schema::Fixed(fixed), Schema::Fixed(old)) if fixed.size != old.size => {
                return Err(format!(
                    "{} was written with {} bytes, not {}",
                    describe(read),
                    old.size,
                    fixed.size
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// What comparing a type's outermost level costs.
    fn width(&self, schema: &Schema) -> usize {
        let names = |schema: &Schema| 1 + aliases_of(schema).len();
        names(schema)
            + match schema {
                Schema::Record(record) => record.fields.iter().map(|field| 1 + field.aliases.len()).sum(),
                Schema::Union(union) => {
                    union.variants().iter().map(|branch| names(self.follow(branch))).sum()
                }
                Schema::Enum(symbols) => symbols.symbols.len(),
                _ => 0,
            }
    }
}

fn aliases_of(schema: &Schema) -> &[Value] {
    let attributes = match schema {
        Schema::Record(record) => &record.attributes,
        Schema::Enum(known) => &known.attributes,
        Schema::Fixed(fixed) => &fixed.attributes,
        _ => return &[],
    };
    attributes.get(ALIASES).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Whether a reader's type is the writer's or a promotion of it, whatever is inside the two.
fn matches(read: &Schema, written: &Schema) -> bool {
    use Schema::*;
    let name = match (read, written) {
        (Record(read), Record(_)) => &read.name,
        (Enum(read), Enum(_)) => &read.name,
        (Fixed(read), Fixed(_)) => &read.name,
        (Long, Int)
        | (Float, Int | Long)
        | (Double, Int | Long | Float)
        | (Bytes, String)
        | (String, Bytes) => return true,
        _ => return std::mem::discriminant(read) == std::mem::discriminant(written),
    };
    let aliases = aliases_of(read).iter();
    let mut names =
        std::iter::once(name.name()).chain(aliases.filter_map(|alias| alias.as_str()?.rsplit('.').next()));
    names.any(|name| Some(name) == written.name().map(|written| written.name()))
}
