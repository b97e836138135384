//! Turns what `produce` is given into messages, one at a time and in bounded memory.
//!
//! No reader waits for more input than its next message needs, so a slow pipe is served promptly.

mod csv;
mod jsonl;
mod lines;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Read;

use bytesize::ByteSize;
use encoding_rs::Encoding;

use self::csv::Csv;
use self::jsonl::Jsonl;
use self::lines::Lines;

/// How input divides into messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A message per line that is not empty
    #[default]
    Lines,
    /// A message per line, checked to be JSON
    Jsonl,
    /// A JSON object per row, named by the header, with values as strings
    Csv,
    /// The whole input as one message, no byte changed
    Raw,
}

/// What the user said about the input.
#[derive(Clone, Debug)]
pub struct Options {
    pub format: Format,
    pub key_field: Option<String>,
    /// Applies to text that has no byte-order mark.
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub header_line: Option<u64>,
    pub no_header: bool,
    /// The names of a table's columns, in place of its header's.
    pub columns: Option<Vec<String>>,
    /// The longest line or row, or with [`Format::Raw`] the longest input.
    pub bytes_max: usize,
}

impl Options {
    fn has_header(&self) -> bool {
        self.header_line.is_some() || !self.no_header && self.columns.is_none()
    }
}

/// One message, borrowed from the reader's buffers.
#[derive(Debug)]
pub struct Item<'a> {
    pub line: u64,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
}

/// Why the input cannot be read on.
#[derive(Debug, PartialEq, Eq)]
pub struct InputError {
    line: Option<u64>,
    problem: String,
}

impl InputError {
    fn at(line: u64, problem: impl Into<String>) -> Self {
        Self { line: Some(line), problem: problem.into() }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl std::error::Error for InputError {}

type Result<T> = std::result::Result<T, InputError>;

/// The messages of one input.
pub struct Input<'a>(Reader<'a>);

enum Reader<'a> {
    Lines(Lines<'a>),
    Jsonl(Jsonl<'a>),
    Csv(Option<Box<Csv<'a>>>),
    Raw { source: Option<Box<dyn Read + 'a>>, value: Vec<u8>, bytes_max: usize },
}

impl<'a> Input<'a> {
    /// Waits for the start of text, and for a table's first row. `note` hears what is made of the lines up to that.
    pub fn open(source: impl Read + 'a, options: &Options, note: impl FnMut(String)) -> Result<Self> {
        Ok(Self(match options.format {
            Format::Lines => Reader::Lines(Lines::new(source, options)),
            Format::Jsonl => Reader::Jsonl(Jsonl::new(Lines::new(source, options), options)),
            Format::Csv => Reader::Csv(Csv::open(Lines::new(source, options), options, note)?.map(Box::new)),
            Format::Raw => Reader::Raw {
                source: Some(Box::new(source)),
                value: Vec::new(),
                bytes_max: options.bytes_max,
            },
        }))
    }

    /// Blocks until the next message or the end.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Item<'_>>> {
        match &mut self.0 {
            Reader::Lines(lines) => {
                while lines.advance()? {
                    if !lines.line().is_empty() {
                        return Ok(Some(Item { line: lines.number(), key: None, value: lines.line() }));
                    }
                }
                Ok(None)
            }
            Reader::Jsonl(jsonl) => jsonl.next(),
            Reader::Csv(csv) => csv.as_mut().map_or(Ok(None), |csv| csv.next()),
            Reader::Raw { source, value, bytes_max } => {
                let Some(source) = source.take() else { return Ok(None) };
                let fail = |problem| InputError { line: None, problem };
                let read = source.take(*bytes_max as u64 + 1).read_to_end(value);
                if read.map_err(|error| fail(error.to_string()))? > *bytes_max {
                    let limit = ByteSize(*bytes_max as u64);
                    return Err(fail(format!("it is over the limit of {limit} for one message: split it")));
                }
                Ok(Some(Item { line: 1, key: None, value }))
            }
        }
    }
}

/// Whether two field names differ at most in case.
fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}
