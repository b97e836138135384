//! Opens well-formed JSON one level at a time.
//!
//! A whole tree would lose what typing needs: the digits of numbers, keys that repeat, and the text of a part.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Why;

/// Up to this many keys are compared pair by pair.
const FEW_KEYS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Bool,
    Number,
    Text,
    List,
    Object,
}

pub(super) fn kind(json: &RawValue) -> Kind {
    match json.get().as_bytes().first() {
        Some(b'n') | None => Kind::Null,
        Some(b't' | b'f') => Kind::Bool,
        Some(b'"') => Kind::Text,
        Some(b'[') => Kind::List,
        Some(b'{') => Kind::Object,
        Some(_) => Kind::Number,
    }
}

pub(super) fn text(json: &RawValue) -> Option<Cow<'_, str>> {
    serde_json::from_str(json.get()).ok().map(|Text(text)| text)
}

/// Visits a list's items until `visit` fails. They are not collected, since each may be only two bytes.
pub(super) fn each_item<'a, E>(
    json: &'a RawValue,
    mut visit: impl FnMut(&'a RawValue) -> Result<(), E>,
) -> Result<(), E> {
    let mut outcome = Ok(());
    let items = Items(|item| {
        outcome = visit(item);
        outcome.is_ok()
    });
    // It is well formed, so this fails only if it is left early or is no list.
    drop(serde_json::Deserializer::from_str(json.get()).deserialize_seq(items));
    outcome
}

pub(super) type Entries<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// An object's entries. One that has a key twice is refused, since either value would be a guess.
pub(super) fn entries(json: &RawValue) -> Why<Entries<'_>> {
    let Object(entries) = serde_json::from_str(json.get()).map_err(|_| is_not(json, "an object"))?;
    let mut seen = BTreeSet::new();
    let repeated = entries.iter().enumerate().find(|(at, (key, _))| match entries.len() <= FEW_KEYS {
        true => entries[..*at].iter().any(|(earlier, _)| earlier == key),
        false => !seen.insert(&**key),
    });
    match repeated {
        Some((_, (key, _))) => Err(format!("the key \"{key:.60}\" comes twice")),
        None => Ok(entries),
    }
}

pub(super) fn is_not(json: &RawValue, what: &str) -> String {
    format!("{:.60} is not {what}", json.get())
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Hands on each item while that returns true.
struct Items<F>(F);

impl<'a, F: FnMut(&'a RawValue) -> bool> Visitor<'a> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut items: S) -> Result<(), S::Error> {
        while items.next_element()?.is_some_and(&mut self.0) {}
        Ok(())
    }
}

struct Object<'a>(Entries<'a>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Object(Vec::with_capacity(FEW_KEYS)))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}
