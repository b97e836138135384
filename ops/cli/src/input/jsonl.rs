//! JSON lines: each is checked and sent as it is, and one of its fields may be the key.

use std::borrow::Cow;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::lines::Lines;
use super::{InputError, Item, Options, Result, same_name};

pub struct Jsonl<'a> {
    lines: Lines<'a>,
    key_field: Option<String>,
    key: String,
}

impl<'a> Jsonl<'a> {
    pub fn new(lines: Lines<'a>, options: &Options) -> Self {
        Self { lines, key_field: options.key_field.clone(), key: String::new() }
    }

    pub fn next(&mut self) -> Result<Option<Item<'_>>> {
        loop {
            if !self.lines.advance()? {
                return Ok(None);
            }
            if !self.lines.line().trim_ascii().is_empty() {
                break;
            }
        }
        let line = self.lines.number();
        let text = self.lines.text()?;
        let key = match &self.key_field {
            Some(field) => key_of(text, field, &mut self.key),
            None => serde_json::from_str(text).map(|IgnoredAny| None).map_err(|error| not_json(&error)),
        };
        Ok(Some(Item {
            line,
            key: key.map_err(|problem| InputError::at(line, problem))?,
            value: text.as_bytes(),
        }))
    }
}

fn not_json(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let reason = text.rsplit_once(" at line ").map_or(&*text, |(reason, _)| reason);
    let advice = match error.is_eof() {
        true => "each line must hold a whole value, as `jq -c` writes",
        false => "fix the line, or send it unchecked with --format lines",
    };
    format!("it is not JSON ({reason} at column {}): {advice}", error.column())
}

/// A string's text, a number or a boolean as it is written, or no key for null.
fn key_of<'a>(text: &str, field: &str, key: &'a mut String) -> std::result::Result<Option<&'a [u8]>, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let found = (&mut parser).deserialize_map(Find(field)).and_then(|found| parser.end().map(|()| found));
    let value = match found {
        Ok((1, Some(value))) => value.get(),
        Ok((0, _)) => return Err(format!("it has no field {field:?} to take the key from")),
        Ok((count, _)) => {
            return Err(format!("it has {count} fields named {field:?}, so its key is ambiguous"));
        }
        Err(error) if error.is_data() => {
            return Err(format!("it is not an object, so it has no field {field:?}"));
        }
        Err(error) => return Err(not_json(&error)),
    };
    key.clear();
    match value.as_bytes().first() {
        Some(b'n') => return Ok(None),
        Some(b'{' | b'[') => {
            return Err(format!("its field {field:?} is not a string or a number, as a key must be"));
        }
        Some(b'"') => key.push_str(&serde_json::from_str::<Name>(value).map_err(|error| not_json(&error))?.0),
        _ => key.push_str(value),
    }
    Ok(Some(key.as_bytes()))
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// Counts the fields with exactly this name, or else those that differ in case, and keeps the last.
struct Find<'a>(&'a str);

impl<'de> Visitor<'de> for Find<'_> {
    type Value = (usize, Option<&'de RawValue>);

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Self::Value, A::Error> {
        let (mut exact, mut loose) = ((0, None), (0, None));
        while let Some((Name(name), value)) = map.next_entry()? {
            if name == self.0 {
                exact = (exact.0 + 1, Some(value));
            } else if same_name(&name, self.0) {
                loose = (loose.0 + 1, Some(value));
            }
        }
        Ok(if exact.0 > 0 { exact } else { loose })
    }
}
