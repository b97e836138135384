//! Validity, spelling, compatibility and values, format by format.

mod avro;
mod inclusion;
mod json;
mod proto;

use super::*;

fn sources(format: Format, text: impl ToString, referenced: &[(&str, &str)]) -> Sources {
    let referenced = referenced.iter().map(|(name, text)| ((*name).into(), (*text).into())).collect();
    Sources { format, text: text.to_string(), referenced }
}

#[track_caller]
fn linked(format: Format, text: impl ToString) -> Linked {
    Linked::new(&sources(format, text, &[])).unwrap()
}

/// `refusal` is a part of the reason, or empty if there must be none.
#[track_caller]
fn expect<T>(verdict: std::result::Result<T, impl ToString>, refusal: &str) {
    match verdict.map_err(|why| why.to_string()) {
        Ok(_) => assert_eq!(refusal, "", "it was taken"),
        Err(why) => assert!(!refusal.is_empty() && why.contains(refusal), "{refusal:?} is not in {why:?}"),
    }
}
