//! Has the `csv` crate split lines into rows, and refuses the broken quotes that it would let pass.

use std::io::{self, Read};

use bytesize::ByteSize;
use csv::{ReaderBuilder, StringRecord};

use crate::input::{InputError, Result};

/// A line's number and text.
pub type Line = (u64, String);

pub struct Rows<'a> {
    reader: csv::Reader<Feed<'a>>,
    pub cells: StringRecord,
}

/// Gives the reader a line at a time, so that what it has been given is exactly its present row.
struct Feed<'a> {
    lines: Box<dyn Iterator<Item = Result<Line>> + 'a>,
    /// Set where a space follows each delimiter. The reader sees a quote only right after a delimiter, so the space
    /// goes before it, as a zero byte, which no line holds: `1, "a, b"` is given as `1\0,"a\0,b"`.
    spacing: Option<(String, String)>,
    bytes_max: usize,
    first_line: u64,
    row: String,
    given: usize,
}

impl<'a> Rows<'a> {
    pub fn new(
        lines: impl Iterator<Item = Result<Line>> + 'a,
        delimiter: u8,
        is_spaced: bool,
        bytes_max: usize,
    ) -> Self {
        let mark = char::from(delimiter);
        let spacing = is_spaced.then(|| (format!("{mark} "), format!("\0{mark}")));
        let feed =
            Feed { lines: Box::new(lines), spacing, bytes_max, first_line: 0, row: String::new(), given: 0 };
        let reader =
            ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(feed);
        Self { reader, cells: StringRecord::new() }
    }

    /// Reads the next row, and returns the line that it starts on. An empty line is no row.
    pub fn advance(&mut self) -> Result<Option<u64>> {
        let feed = self.reader.get_mut();
        feed.row.clear();
        feed.given = 0;
        let read = self.reader.read_record(&mut self.cells);
        let feed = self.reader.get_ref();
        let is_row = read.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.downcast().expect("the feed fails with nothing else"),
            other => unreachable!("rows of any width are read, from text: {other:?}"),
        });
        if let Some((spaced, moved)) = feed.spacing.as_ref().filter(|_| feed.row.contains('\0')) {
            self.cells =
                self.cells.iter().map(|cell| cell.trim_end_matches('\0').replace(moved, spaced)).collect();
        }
        is_row.map(|is_row| is_row.then_some(feed.first_line))
    }

    /// The present row as it is written, with its last line break.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        let feed = self.reader.get_ref();
        feed.spacing
            .as_ref()
            .map_or((&feed.row).into(), |(spaced, moved)| feed.row.replace(moved, spaced).into())
    }

    /// Fails unless each cell that opens with a quote is written as its parts in quotes: `"a""b"` for `a"b`.
    pub fn check_quotes(&self) -> Result<()> {
        let (feed, text) = (self.reader.get_ref(), self.text());
        let mut rest = &*text;
        for (index, cell) in self.cells.iter().enumerate() {
            if rest.starts_with(' ') && cell.trim_start().starts_with('"') {
                let problem = format!("a space comes before the quote of field {}: remove it", index + 1);
                return Err(InputError::at(feed.first_line, problem));
            }
            let after = match rest.starts_with('"') {
                true => cell.split('"').try_fold(rest, |rest, part| {
                    rest.strip_prefix('"')?.strip_prefix(part)?.strip_prefix('"')
                }),
                false => rest.strip_prefix(cell),
            };
            rest = after.and_then(|after| after.get(1..)).ok_or_else(|| {
                let (field, advice) = (index + 1, "inside quotes, write a quote twice");
                InputError::at(
                    feed.first_line,
                    format!("text follows the closing quote of field {field}: {advice}"),
                )
            })?;
            rest = rest.strip_prefix(' ').filter(|_| feed.spacing.is_some()).unwrap_or(rest);
        }
        Ok(())
    }

    pub fn is_blank(&self) -> bool {
        self.cells.as_slice().trim().is_empty()
    }
}

impl Feed<'_> {
    fn take_line(&mut self) -> Result<()> {
        while let Some((number, text)) = self.lines.next().transpose()? {
            if self.row.is_empty() {
                self.first_line = number;
                if text.is_empty() {
                    continue;
                }
            }
            if self.row.len() + text.len() > self.bytes_max {
                let limit = ByteSize(self.bytes_max as u64);
                let advice = "look for a quote that never closes, or raise --max-line-size";
                return Err(InputError::at(
                    self.first_line,
                    format!("the row is longer than {limit}: {advice}"),
                ));
            }
            self.row += &match &self.spacing {
                Some((spaced, moved)) => text.replace(spaced, moved),
                None => text,
            };
            self.row.push('\n');
            return Ok(());
        }
        // Only inside quotes does the reader ask for more after a line break.
        let unclosed = "a quote opens in this row and never closes: close it, or write it twice";
        if self.row.is_empty() { Ok(()) } else { Err(InputError::at(self.first_line, unclosed)) }
    }
}

impl Read for Feed<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.given == self.row.len() {
            self.take_line().map_err(io::Error::other)?;
        }
        let given = (&self.row.as_bytes()[self.given..]).read(out)?;
        self.given += given;
        Ok(given)
    }
}
