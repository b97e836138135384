//! Finds the delimiter and the header in the first lines of a table, or says why they are ambiguous.

use super::header::{self, Row};
use super::rows::{Line, Rows};
use crate::input::{InputError, Options, Result};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// How to read a table.
#[derive(Clone, Copy)]
pub struct Layout {
    pub delimiter: u8,
    /// That of the header, or of the first row if there is none.
    pub first_line: u64,
    /// How many rows below have its width. More lines could overturn a layout with none.
    pub support: usize,
    /// Whether the header has no cell over the first column, as R's `write.table` leaves out the row numbers' name.
    pub lacks_corner: bool,
    /// Whether the header is one only for coming first: nothing sets it apart from the rows.
    pub is_assumed: bool,
}

/// `lines` are not empty, and start at `--header-line` if that is given.
pub fn find(lines: &[Line], options: &Options) -> Result<Layout> {
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let seeks_header = options.header_line.is_none() && options.has_header();
    let splits: Vec<_> = delimiters.iter().map(|&delimiter| (delimiter, split(lines, delimiter))).collect();
    let mut readings: Vec<_> = splits
        .iter()
        .filter_map(|(delimiter, rows)| {
            let lacks_corner = options.has_header() && header::lacks_corner(rows, !seeks_header);
            let top = if seeks_header && !lacks_corner { header::below_title(rows)? } else { 0 };
            let width = rows.get(top)?.cells.len() + usize::from(lacks_corner);
            let support = rows[top + 1..].iter().filter(|row| row.cells.len() == width).count();
            // Rows are left out as a title only for what is clearly a table.
            let is_table = width > 1 && (top == 0 || 2 * support >= rows.len() - top);
            is_table.then_some((support, *delimiter, rows, top, lacks_corner))
        })
        .collect();
    readings.sort_by_key(|(support, ..)| std::cmp::Reverse(*support));
    let (support, delimiter, rows, top, lacks_corner) = match readings[..] {
        [(best, a, rows, top, _), (next, b, ..), ..] if best == next => {
            let (a, b) = (char::from(a), char::from(b));
            let problem = format!("both {a:?} and {b:?} could separate the columns: choose with --delimiter");
            return Err(InputError::at(rows[top].line, problem));
        }
        [best, ..] => best,
        [] => {
            if options.header_line.is_none() {
                splits.iter().try_for_each(|(delimiter, rows)| check_one_column(rows, *delimiter))?;
            }
            let (delimiter, rows) = &splits[0];
            let top = rows.iter().position(|row| !(seeks_header && row.cells[0].starts_with("# ")));
            (0, *delimiter, rows, top.unwrap_or(0), false)
        }
    };
    let is_judged = !rows.is_empty() && !lacks_corner && options.header_line.is_none() && !options.no_header;
    let is_named = is_judged && header::names_values(&rows[top..]);
    if is_judged && seeks_header {
        header::check(rows, top, delimiter)?;
    } else if is_named && !options.has_columns(&rows[0].cells) {
        let line = rows[0].line;
        let advice =
            format!("pass --header-line {line} to replace it by --columns, or --no-header to send it");
        return Err(InputError::at(line, format!("it looks like a header: {advice}")));
    }
    let first_line = rows.get(top).map_or(lines[0].0, |row| row.line);
    Ok(Layout {
        delimiter,
        first_line,
        support,
        lacks_corner,
        is_assumed: is_judged && seeks_header && !is_named && !rows[top].cells[0].is_empty(),
    })
}

/// Refuses to read as one column what this delimiter splits in most rows.
fn check_one_column(rows: &[Row], delimiter: u8) -> Result<()> {
    let wide: Vec<_> = rows.iter().filter(|row| row.cells.len() > 1).collect();
    if 2 * wide.len() <= rows.len() {
        return Ok(());
    }
    let (delimiter, advice) = (char::from(delimiter), "choose with --delimiter and --header-line");
    Err(InputError::at(
        wide[0].line,
        format!("most rows from here hold {delimiter:?}, but no header fits them: {advice}"),
    ))
}

/// The rows that are not blank, up to one whose quotes are broken. A title of one cell is free to use quotes as prose does.
fn split(lines: &[Line], delimiter: u8) -> Vec<Row> {
    let mut reader = Rows::new(lines.iter().cloned().map(Ok), delimiter, true, usize::MAX);
    let (mut rows, mut next_line) = (Vec::new(), lines[0].0);
    while let Ok(Some(line)) = reader.advance() {
        if reader.cells.len() > 1 && reader.check_quotes().is_err() {
            break;
        }
        if !reader.is_blank() {
            let (text, cells) = (reader.text().into_owned(), reader.cells.iter().map(str::trim).collect());
            let after_gap = line > next_line;
            next_line = line + text.lines().count() as u64;
            rows.push(Row { line, after_gap, text, cells });
        }
    }
    rows
}
