//! What `.proto` text must keep to before the parser sees it, which makes many copies of two things.

use std::iter::from_fn;

use super::limits::fits;
use crate::Why;

pub(super) fn screen(text: &str) -> Why {
    let mut tokens = tokens(text).peekable();
    while let Some(token) = tokens.next() {
        if token == "extend" {
            // Each field in the block gets a copy of the name.
            fits(from_fn(|| tokens.next_if(|next| next.starts_with(is_of_name))).map(str::len).sum())?;
        } else if token == "extensions" {
            // Each range gets a copy of the options.
            let is_of_ranges = |next: &&str| {
                next.starts_with(|first: char| first.is_ascii_digit()) || ["to", "max", ","].contains(next)
            };
            let commas = from_fn(|| tokens.next_if(is_of_ranges)).filter(|token| *token == ",").count();
            if commas > 0 && tokens.peek() == Some(&"[") {
                return Err("several ranges of extensions share their options: declare each apart".into());
            }
        }
    }
    Ok(())
}

fn is_of_name(character: char) -> bool {
    is_of_word(character) || character == '.'
}

fn is_of_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Words, strings and marks. It need only be right for text in which the parser finds no fault.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let each = from_fn(move || {
        text = text.trim_start();
        let after = |from: usize, end: &str| text[from..].find(end).map(|at| from + at + end.len());
        let length = match text.chars().next()? {
            '#' => after(1, "\n"),
            '/' if text.starts_with("//") => after(2, "\n"),
            '/' if text.starts_with("/*") => after(2, "*/"),
            '"' | '\'' => string_length(text.as_bytes()),
            first if is_of_word(first) => text.find(|character| !is_of_word(character)),
            mark => Some(mark.len_utf8()),
        };
        let token;
        (token, text) = text.split_at(length.unwrap_or(text.len()));
        Some(token)
    });
    each.filter(|token| !["#", "//", "/*"].iter().any(|comment| token.starts_with(comment)))
}

/// With both its quotes.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != text[0] {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}
