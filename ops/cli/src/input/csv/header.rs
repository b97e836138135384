//! Tells a header from the title above it and the data below it.

use csv::StringRecord;

use crate::input::{InputError, Result};

/// What stands for a missing value.
const NO_VALUE: [&str; 6] = ["na", "n/a", "nan", "nil", "none", "null"];
/// The most rows with text that may be above a header.
const TITLE_ROWS_MAX: usize = 10;

/// One of a table's first rows that is not blank.
pub struct Row {
    pub line: u64,
    pub after_gap: bool,
    pub text: String,
    /// Trimmed.
    pub cells: StringRecord,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The width without the empty cells at the end.
    fn reach(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.is_empty()).count()
    }

    fn has_value(&self) -> bool {
        self.cells.iter().any(is_value)
    }
}

/// Where a table of several columns starts: at the first row of several cells, unless a gap and then a wider row of
/// names show that to be a title too. `,name` above `0,Ada` is no title, but one column's name beside an index.
pub fn below_title(rows: &[Row]) -> Option<usize> {
    let rows = &rows[..rows.len().min(TITLE_ROWS_MAX + 1)];
    // A spreadsheet pads one column with empty ones, if those were ever used.
    let full = (rows.iter().position(|row| row.filled() > 1))
        .or(rows.iter().position(|row| row.reach() > 1))
        .or(rows.iter().all(|row| row.cells.len() > 1).then_some(0))?;
    let is_as_full = |row: &Row| row.reach() >= rows[full].reach() && row.filled() + 1 >= rows[full].filled();
    let first = rows.iter().position(is_as_full)?;
    let ends_title = |&at: &usize| {
        let is_narrower =
            |above: &Row| above.filled() < rows[at].filled() && above.reach() < rows[at].reach();
        rows[at].after_gap && !rows[at].has_value() && rows[..at].iter().all(is_narrower)
    };
    Some((first + 1..rows.len()).find(ends_title).unwrap_or(first))
}

/// Whether quoted names are followed by rows that each have a quoted name more, as R's `write.table` saves them. One
/// name alone may be a title, unless it `is_header` or the rows are numbered.
pub fn lacks_corner(rows: &[Row], is_header: bool) -> bool {
    let [names, below @ ..] = rows else { return false };
    let width = names.cells.len() + 1;
    rows.iter().all(|row| row.text.starts_with('"'))
        && below.iter().all(|row| row.cells.len() == width)
        && below.iter().any(|row| row.reach() == width)
        && (width > 2 || is_header || cells(below, 0).all(is_value))
}

/// Whether the first row has a word over a column of values.
pub fn names_values(rows: &[Row]) -> bool {
    (0..rows[0].cells.len()).any(|column| values_named(rows, column) > 0)
}

/// Fails unless the row at `top` is the only one that looks like the header.
pub fn check(rows: &[Row], top: usize, delimiter: u8) -> Result<()> {
    let (table, header) = (&rows[top..], &rows[top]);
    let is_under_one_cell = top > 0 && header.cells.len() > 1 && rows[top - 1].cells.len() == 1;
    let or_else =
        if is_under_one_cell { ". If it is all one column, pass a --delimiter that it lacks" } else { "" };
    let either = |first: &Row, second: &Row| {
        let problem =
            format!("either this or line {} is the header: choose with --header-line{or_else}", second.line);
        Err(InputError::at(first.line, problem))
    };
    if let Some(rival) = (1..table.len().min(TITLE_ROWS_MAX + 1)).find(|at| is_rival(table, *at)) {
        return either(header, &table[rival]);
    }
    if let Some(cell) = data_cell(table).filter(|_| !is_counting(table)) {
        let advice =
            "pass --no-header or --columns if the table has no header, or else its line as --header-line";
        return Err(InputError::at(
            header.line,
            format!("{cell:.60} looks like data, not a column's name: {advice}{or_else}"),
        ));
    }
    if names_values(table) {
        return Ok(());
    }
    // `tags` above `a;b` and `c;d` may be one column, whose writer had no reason to quote these.
    let is_mostly_one_column = 2 * table.iter().filter(|row| row.filled() == 1).count() > table.len();
    let may_be_text = delimiter != b','
        || header.text.contains(", ")
        || rows[0].text.starts_with('"')
        || is_mostly_one_column;
    let is_name = |row: &Row| {
        let is_comment = row.text.starts_with('#') && header.cells.len() > 1;
        !is_comment && (row.cells.len() == 1 || is_mostly_one_column && row.filled() == 1)
    };
    if top > 0
        && may_be_text
        && !rows[1..=top].iter().any(|row| row.after_gap)
        && rows[..top].iter().all(is_name)
    {
        return either(&rows[0], header);
    }
    let is_label = |cell: &str| cell.ends_with(':') || cell.contains(": ");
    // `,Staff` is a title in the second cell, unless it names a column beside an index of numbers.
    let is_off_centre = header.cells[0].is_empty()
        && header.filled() == 1
        && table.get(1).is_some_and(|next| is_word(&next.cells[0]));
    let is_note = is_off_centre
        || header.text.starts_with("# ")
        || is_label(&header.cells[0]) && !header.cells.iter().skip(1).any(is_label);
    table.get(1).filter(|_| is_note).map_or(Ok(()), |next| either(header, next))
}

/// Whether a later row could be the header, with notes above it.
fn is_rival(table: &[Row], at: usize) -> bool {
    let follows_lone_gap = table[at].after_gap
        && table.get(at + 1).is_some_and(|next| !next.after_gap)
        && (at == 1 || table[1..at].iter().any(Row::has_value) && !table[at..].iter().any(Row::has_value));
    let starts_values = |column: usize| {
        values_named(&table[at..], column) >= at.min(2) && !cells(&table[1..at], column).any(is_value)
    };
    let row = &table[at];
    !row.has_value()
        && (follows_lone_gap || row.filled() >= table[0].filled() && (0..row.cells.len()).any(starts_values))
}

/// A cell of the first row that is a value, comes again in its column, or differs from all below only in its digits.
fn data_cell(table: &[Row]) -> Option<&str> {
    let pattern = |cell: &str| cell.replace(|c: char| c.is_ascii_digit(), "");
    let others: Vec<_> = table.iter().filter(|row| row.cells != table[0].cells).collect();
    let is_data = |(column, cell): &(usize, &str)| {
        let below = || others.iter().filter_map(|row| row.cells.get(*column));
        let is_serial = || pattern(cell) != *cell && below().all(|other| pattern(other) == pattern(cell));
        let comes_again = || below().any(|other| other == *cell) || others.len() > 1 && is_serial();
        is_value(cell) || !cell.is_empty() && comes_again() && !names_values(table)
    };
    table[0].cells.iter().enumerate().find(is_data).map(|(_, cell)| cell)
}

/// Whether the first row's values count columns: 0, 1, 2 as pandas names them, or years over what are not years.
fn is_counting(table: &[Row]) -> bool {
    let names = &table[0].cells;
    let Some(start) = names.iter().position(is_value) else { return false };
    let Ok(first) = names[start].parse::<u16>() else { return false };
    let is_year = |cell: &str| cell.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
    let has_corner = start == 1 && names[0].is_empty();
    let is_over_words =
        start == 0 && table.len() > 1 && (0..names.len()).any(|at| cells(&table[1..], at).all(is_word));
    let are_years =
        is_year(&names[start]) && names.len() > start + 1 && !cells(&table[1..], start).any(is_year);
    names.iter().skip(start).zip(u64::from(first)..).all(|(name, number)| name == number.to_string())
        && (first == 0 && (has_corner || is_over_words) || are_years)
}

/// How many values are under a word in the first row, if no other word is.
fn values_named(rows: &[Row], column: usize) -> usize {
    let is_named = is_word(&rows[0].cells[column]) && !cells(&rows[1..], column).any(is_word);
    if is_named { cells(&rows[1..], column).filter(|cell| is_value(cell)).count() } else { 0 }
}

fn cells(rows: &[Row], column: usize) -> impl Iterator<Item = &str> {
    rows.iter().filter_map(move |row| row.cells.get(column))
}

fn is_word(cell: &str) -> bool {
    cell.contains(char::is_alphabetic)
        && !is_value(cell)
        && !NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// What nobody names a column: a number, date or time in any local spelling, a long id, an address, a boolean or a
/// spreadsheet's error.
fn is_value(cell: &str) -> bool {
    let digits = cell.bytes().filter(u8::is_ascii_digit).count();
    let is_address =
        cell.contains("://") || cell.find('@').is_some_and(|at| at > 0 && cell[at..].contains('.'));
    let numbers = cell.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).count();
    digits > 0 && !cell.contains(char::is_alphabetic)
        || cell.starts_with(|c: char| c.is_ascii_digit()) && numbers > 1
        || cell.parse().is_ok_and(|number: f64| !number.is_nan())
        || cell.starts_with('#') && cell.ends_with(['!', '?']) && !cell.contains(' ')
        || !cell.contains(' ') && (is_address || digits >= 12)
        || ["true", "false", "#n/a"].iter().any(|word| word.eq_ignore_ascii_case(cell))
}
