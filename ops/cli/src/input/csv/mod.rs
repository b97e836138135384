//! Tables: each row becomes a JSON object of strings, named by the header.

mod header;
mod layout;
mod rows;

use std::collections::BTreeSet;

use csv::StringRecord;

use self::layout::Layout;
use self::rows::{Line, Rows};
use super::lines::Lines;
use super::{InputError, Item, Options, Result, same_name};

/// How much is looked at to find the layout.
const SAMPLE_LINES_MAX: usize = 200;
const SAMPLE_BYTES_MAX: usize = 1 << 20;

pub struct Csv<'a> {
    rows: Rows<'a>,
    columns: Columns,
    /// The line of a row that has been read and not yet given.
    held: Option<u64>,
    json: Vec<u8>,
}

struct Columns {
    /// What says how many there are, for errors.
    origin: String,
    /// Up to the last column that has a name.
    names: Vec<String>,
    /// For each of those, its name as JSON with the colon.
    labels: Vec<String>,
    key: Option<usize>,
}

impl<'a> Csv<'a> {
    /// Reads up to the first row. There is no table in an input that is blank.
    pub fn open(
        mut lines: Lines<'a>,
        options: &Options,
        mut note: impl FnMut(String),
    ) -> Result<Option<Self>> {
        let (mut sample, mut failure) = (Vec::new(), None);
        let Some(layout) = read_sample(&mut lines, options, &mut sample, &mut failure)? else {
            return Ok(None);
        };
        let delimiter = char::from(layout.delimiter);
        for (line, text) in sample.extract_if(.., |(line, _)| *line < layout.first_line) {
            let title = text.trim_matches(|c: char| c.is_whitespace() || c == delimiter);
            if !title.is_empty() {
                note(format!("line {line} is left out as a title above the header: {title:.60}"));
            }
        }
        let top = &mut sample[0].1;
        let is_spaced =
            top.contains(delimiter) && top.split(delimiter).skip(1).all(|cell| cell.starts_with(' '));
        if layout.lacks_corner {
            top.insert(0, delimiter);
        }
        let rest = std::iter::from_fn(move || next_line(&mut lines).transpose());
        let all = sample.into_iter().map(Ok).chain(failure.map(Err)).chain(rest);
        let mut rows = Rows::new(all, layout.delimiter, is_spaced, options.bytes_max);
        let Some(line) = next_row(&mut rows, !options.has_header() && layout.support == 0)? else {
            return Ok(None);
        };

        let written: Vec<String> = rows.cells.iter().map(|name| name.trim().into()).collect();
        let is_header = options.has_header() || !options.no_header && options.has_columns(&rows.cells);
        if layout.is_assumed {
            note(format!(
                "line {line} is taken as the header, unless you pass --no-header: {:.60}",
                written.join(", ")
            ));
        }
        let (names, origin) = match &options.columns {
            Some(names) => (names.clone(), "--columns".into()),
            None if is_header => (written, format!("the header on line {line}")),
            None => ((0..written.len()).map(unnamed).collect(), format!("the first row, on line {line},")),
        };
        let columns =
            Columns::new(names, origin, options).map_err(|problem| InputError::at(line, problem))?;
        Ok(Some(Self { rows, columns, held: (!is_header).then_some(line), json: Vec::new() }))
    }

    pub fn next(&mut self) -> Result<Option<Item<'_>>> {
        if self.held.is_none() {
            self.held = next_row(&mut self.rows, self.columns.names.len() == 1)?;
        }
        let Some(line) = self.held.take() else { return Ok(None) };
        let (columns, cells) = (&self.columns, &self.rows.cells);
        columns.check(cells).map_err(|problem| InputError::at(line, problem))?;
        self.json.clear();
        self.json.push(b'{');
        for ((name, label), value) in columns.names.iter().zip(&columns.labels).zip(cells) {
            if name.is_empty() && value.is_empty() {
                continue;
            }
            if self.json.len() > 1 {
                self.json.push(b',');
            }
            self.json.extend_from_slice(label.as_bytes());
            serde_json::to_writer(&mut self.json, value).expect("a string can be written to memory");
        }
        self.json.push(b'}');
        Ok(Some(Item { line, key: columns.key.map(|column| cells[column].as_bytes()), value: &self.json }))
    }
}

/// Looks at all that has arrived, and waits for more only while the layout is in doubt. A `failure` to read is kept
/// for after the rows before it.
fn read_sample(
    lines: &mut Lines<'_>,
    options: &Options,
    sample: &mut Vec<Line>,
    failure: &mut Option<InputError>,
) -> Result<Option<Layout>> {
    let (mut options, mut bytes) = (options.clone(), 0);
    while sample.len() < SAMPLE_LINES_MAX && (bytes < SAMPLE_BYTES_MAX || sample.len() < 2) {
        let is_told = options.delimiter.is_some() && (options.header_line.is_some() || options.no_header);
        if !sample.is_empty()
            && !lines.is_ready()
            && let Ok(layout) = layout::find(sample, &options)
            && (layout.support > 0 || is_told)
        {
            return Ok(Some(layout));
        }
        let (line, text) = match next_line(lines) {
            Ok(Some(next)) => next,
            Ok(None) => break,
            Err(error) if sample.is_empty() => return Err(error),
            Err(error) => {
                *failure = Some(error);
                break;
            }
        };
        // Excel's way to name the delimiter.
        if let (1, [b's', b'e', b'p', b'=', named]) = (line, text.as_bytes()) {
            options.delimiter.get_or_insert(*named);
        } else if line >= options.header_line.unwrap_or(0) && !(sample.is_empty() && text.trim().is_empty()) {
            bytes += text.len();
            sample.push((line, text));
        }
    }
    match (sample.is_empty(), options.header_line) {
        (true, Some(line)) => {
            Err(InputError::at(line, "the input ends before this line: check --header-line"))
        }
        (true, None) => Ok(None),
        // What could not be read might have settled it.
        (false, _) => {
            layout::find(sample, &options).map(Some).map_err(|doubt| failure.take().unwrap_or(doubt))
        }
    }
}

impl Options {
    /// Whether a row has the names that `--columns` gives.
    fn has_columns(&self, row: &StringRecord) -> bool {
        self.columns.as_ref().is_some_and(|names| {
            names.len() == row.len() && names.iter().zip(row).all(|(name, cell)| same_name(name, cell.trim()))
        })
    }
}

fn next_line(lines: &mut Lines<'_>) -> Result<Option<Line>> {
    Ok(if lines.advance()? { Some((lines.number(), lines.text()?.into())) } else { None })
}

/// Reads the next row that is not blank. In a table of one column, `""` is how a missing value is written.
fn next_row(rows: &mut Rows<'_>, is_one_column: bool) -> Result<Option<u64>> {
    while let Some(line) = rows.advance()? {
        if !rows.is_blank() || is_one_column && rows.text() == "\"\"\n" {
            return rows.check_quotes().map(|()| Some(line));
        }
    }
    Ok(None)
}

fn unnamed(index: usize) -> String {
    format!("column_{}", index + 1)
}

impl Columns {
    fn new(mut names: Vec<String>, origin: String, options: &Options) -> std::result::Result<Self, String> {
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let show =
            |(index, name): (usize, &String)| if name.is_empty() { unnamed(index) } else { name.clone() };
        let shown: Vec<String> = names.iter().enumerate().map(show).collect();
        let mut seen = BTreeSet::new();
        if let Some(name) = shown.iter().find(|name| !seen.insert(*name)) {
            return Err(format!(
                "two columns are named {name:?}: rename one, or pass --no-header if this is data"
            ));
        }
        let key = options.key_field.as_ref().map(|field| key_column(&shown, field.trim())).transpose()?;
        let labels = shown.into_iter().map(|name| format!("{}:", serde_json::Value::from(name))).collect();
        Ok(Self { origin, names, labels, key })
    }

    fn check(&self, cells: &StringRecord) -> std::result::Result<(), String> {
        let (width, columns, origin) = (cells.len(), self.names.len(), &self.origin);
        if width < columns || cells.iter().skip(columns).any(|extra| !extra.trim().is_empty()) {
            let advice = "fix the row, or check --delimiter and --header-line";
            let fields = if width == 1 { "field" } else { "fields" };
            return Err(format!("it has {width} {fields} but {origin} has {columns}: {advice}"));
        }
        if columns > 1 && cells.iter().zip(&self.names).all(|(cell, name)| cell.trim() == name) {
            return Err(format!("it repeats {origin}: remove it, or send each file by itself"));
        }
        Ok(())
    }
}

fn key_column(names: &[String], field: &str) -> std::result::Result<usize, String> {
    let loose: Vec<usize> = (0..names.len()).filter(|&column| same_name(&names[column], field)).collect();
    match (names.iter().position(|name| name == field), loose.as_slice()) {
        (Some(column), _) | (None, &[column]) => Ok(column),
        (None, []) => Err(format!("no column is named {field:?}: use one of {:.200}", names.join(", "))),
        (None, &[a, b, ..]) => Err(format!(
            "both {:?} and {:?} match --key-field {field}: spell it as one of them",
            names[a], names[b]
        )),
    }
}
