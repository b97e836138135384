//! What people see: notes and progress on stderr, reports and tables on stdout.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Whether it would move the cursor, change colours or reorder text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells those characters out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unprintable(c) {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// Spells those characters out as JSON does, so that JSON keeps its meaning. Line feeds and tabs stay, and a byte
/// that is not UTF-8 becomes `\xff`.
pub fn printable_lines(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match is_unprintable(c) && !matches!(c, '\n' | '\t') {
                true => shown += &format!("\\u{:04x}", c as u32),
                false => shown.push(c),
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// One line on stderr. If that is closed there is nobody to tell.
pub fn note(line: impl Display) {
    drop(io::stderr().write_all((printable(&line.to_string()) + "\n").as_bytes()));
}

/// A bar if the total is known and else a spinner. It is drawn only on a terminal, and clears when dropped.
pub fn progress(total: Option<u64>, template: &str) -> ProgressBar {
    let start = if total.is_some() { "{wide_bar} {eta} " } else { "{spinner} " };
    let style = ProgressStyle::with_template(&format!("{start}{template}")).expect("templates are constants");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// Prints a report: one JSON document, or else the text.
pub fn report(json: bool, document: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string_pretty(document)? } else { text() };
    if text.is_empty() {
        return Ok(());
    }
    print(format!("{}\n", text.trim_end()).as_bytes())
}

/// Writes to stdout. A reader that has seen enough and left is no failure.
pub fn print(bytes: &[u8]) -> anyhow::Result<()> {
    write_out(bytes).map(drop)
}

/// Writes to stdout and flushes, and tells whether the reader is still there. A terminal is given only text.
pub fn write_out(bytes: &[u8]) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    let shown = stdout.is_terminal().then(|| printable_lines(bytes));
    let bytes = shown.as_ref().map_or(bytes, String::as_bytes);
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => anyhow::bail!("cannot write to stdout: {error}"),
    }
}

/// Aligned columns and a blank line, or nothing if there are no rows. Empty headings are left out.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| if text.is_empty() { "-".into() } else { printable(&text) };
    let mut rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(cell)).collect();
    if rows.is_empty() {
        return String::new();
    }
    if headings.iter().any(|heading| !heading.is_empty()) {
        rows.insert(0, headings.map(String::from));
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100)
    });
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect::<String>() + "\n"
}

/// Labelled values, a line each.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(["", ""], fields.into_iter().map(|(label, value)| [label.to_owned(), value]))
}

/// `a,b,c`.
pub fn joined(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_aligned_and_holds_no_control_characters() {
        let rows = [["a\x1b[2J\u{202e}".to_owned(), String::new()], ["é".to_owned(), "1".to_owned()]];
        let expected = "NAME                N\na\\u{1b}[2J\\u{202e}  -\né                   1\n\n";
        assert_eq!(table(["NAME", "N"], rows), expected);
    }
}
