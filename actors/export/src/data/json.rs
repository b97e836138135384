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

/// The numbers that Python writes and JSON lacks. Each passes through the parser as a string with a needless escape,
/// by which it is told from a string that says the same.
pub(super) const NOT_FINITE: [(&str, &str); 3] =
    [("NaN", r#""\u004eaN""#), ("Infinity", r#""\u0049nfinity""#), ("-Infinity", r#""-\u0049nfinity""#)];

/// Checks that a value is JSON, which may have those numbers.
pub(super) fn parse(value: &[u8]) -> serde_json::Result<Cow<'_, RawValue>> {
    if let Ok(json) = serde_json::from_slice(value) {
        return Ok(Cow::Borrowed(json));
    }
    let (mut quoted, mut rest, mut in_string) = (Vec::with_capacity(value.len()), value, false);
    while let Some(&byte) = rest.first() {
        let word = NOT_FINITE.iter().find(|(bare, _)| !in_string && rest.starts_with(bare.as_bytes()));
        let length = word.map_or(if byte == b'\\' { rest.len().min(2) } else { 1 }, |(bare, _)| bare.len());
        quoted.extend_from_slice(word.map_or(&rest[..length], |(_, string)| string.as_bytes()));
        in_string ^= byte == b'"';
        rest = &rest[length..];
    }
    serde_json::from_slice(&quoted).map(Cow::Owned)
}

/// A part's text, with those numbers as they were written.
pub(super) fn as_sent(json: &RawValue) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(json.get());
    if text.contains('\\') {
        for (bare, string) in NOT_FINITE {
            text = text.replace(string, bare).into();
        }
    }
    text
}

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
        Some(b'"') if NOT_FINITE.iter().any(|(_, string)| *string == json.get()) => Kind::Number,
        Some(b'"') => Kind::Text,
        Some(b'[') => Kind::List,
        Some(b'{') => Kind::Object,
        Some(_) => Kind::Number,
    }
}

pub(super) fn text(json: &RawValue) -> Option<Cow<'_, str>> {
    serde_json::from_str(json.get()).ok().filter(|_| kind(json) == Kind::Text).map(|Text(text)| text)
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
    format!("{:.60} is not {what}", as_sent(json))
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
