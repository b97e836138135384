//! Decodes a stream and splits it into lines of bounded length.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use bytesize::ByteSize;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr2, memmem};

use super::{Format, InputError, Options, Result};

const READ_BYTES: usize = 256 << 10;

pub struct Lines<'a> {
    text: BufReader<Box<dyn Read + 'a>>,
    /// A terminal tells of its end only once.
    has_ended: bool,
    /// Whether it is decoded from another encoding, in which case U+FFFD stands for what could not be.
    is_decoded: bool,
    /// CR where that ends a line as LF does, and otherwise LF again.
    other_end: u8,
    /// Whether the last line ended at a CR, so that an LF now ends no other.
    after_return: bool,
    bytes_max: usize,
    line: Vec<u8>,
    number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(source: impl Read + 'a, options: &Options) -> Self {
        // UTF-8 passes through unchecked: `lines` takes any bytes, and the other formats name the line of a bad one.
        let named = options.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        let mut source = BufReader::with_capacity(READ_BYTES, source);
        let first = source.fill_buf().map(|held| held.first().copied());
        let text: Box<dyn Read> = match first {
            // The decoder waits for three bytes, which would hold back a first line of one letter.
            Ok(Some(byte)) if byte.is_ascii() && named.is_none() => Box::new(source),
            _ => Box::new(
                DecodeReaderBytesBuilder::new()
                    .encoding(named)
                    .utf8_passthru(named.is_none())
                    .bom_override(true)
                    .strip_bom(true)
                    .build_with_buffer(source, vec![0; READ_BYTES])
                    .expect("the buffer holds a character"),
            ),
        };
        Self {
            text: BufReader::with_capacity(READ_BYTES, text),
            has_ended: matches!(first, Ok(None)),
            is_decoded: named.is_some() || matches!(first, Ok(Some(0xfe | 0xff))),
            other_end: if options.format == Format::Lines { b'\n' } else { b'\r' },
            after_return: false,
            bytes_max: options.bytes_max,
            line: Vec::new(),
            number: 0,
        }
    }

    /// The present line, without its ending.
    #[inline]
    pub fn line(&self) -> &[u8] {
        self.line.strip_suffix(b"\r").unwrap_or(&self.line)
    }

    /// The present line, which must be text. Files that were joined keep their marks at the start of a line.
    pub fn text(&self) -> Result<&str> {
        let problem = match std::str::from_utf8(self.line()) {
            _ if memchr(0, self.line()).is_some() => {
                "it holds a zero byte: if the file is UTF-16 with no byte-order mark, pass --encoding utf-16le; \
                 if it is UTF-32, compressed or a workbook, convert it to UTF-8 text"
                    .into()
            }
            Ok(text) => return Ok(text.trim_start_matches('\u{feff}')),
            Err(error) => format!(
                "byte 0x{:02x} is not UTF-8: name the file's encoding, such as --encoding windows-1252",
                self.line[error.valid_up_to()]
            ),
        };
        Err(InputError::at(self.number, problem))
    }

    /// The present line's number, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether the next line has arrived.
    pub fn is_ready(&self) -> bool {
        let held = self.text.buffer();
        memchr2(b'\n', self.other_end, held.strip_prefix(b"\n").filter(|_| self.after_return).unwrap_or(held))
            .is_some()
    }

    /// Moves to the next line, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        self.number += 1;
        while !self.has_ended {
            let held = match self.text.fill_buf() {
                Ok([]) => break,
                Ok(held) => held,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(InputError::at(self.number, error.to_string())),
            };
            let start = usize::from(self.after_return && held[0] == b'\n');
            let end = memchr2(b'\n', self.other_end, &held[start..]).map(|at| start + at);
            self.line.extend_from_slice(&held[start..end.unwrap_or(held.len())]);
            self.after_return = end.is_some_and(|end| held[end] == b'\r');
            let used = end.map_or(held.len(), |end| end + 1);
            self.text.consume(used);
            if self.line().len() > self.bytes_max {
                let limit = ByteSize(self.bytes_max as u64);
                let advice = "raise --max-line-size, or send the input as one message with --format raw";
                return Err(InputError::at(self.number, format!("it is longer than {limit}: {advice}")));
            }
            if end.is_some() {
                return self.check_decoding().map(|()| true);
            }
        }
        self.has_ended = true;
        self.check_decoding().map(|()| !self.line.is_empty())
    }

    fn check_decoding(&self) -> Result<()> {
        if !self.is_decoded {
            return Ok(());
        }
        if memchr(0, &self.line).is_some() {
            // UTF-32's mark begins with that of UTF-16.
            return self.text().map(drop);
        }
        if memmem::find(&self.line, "\u{fffd}".as_bytes()).is_some() {
            let problem = "a character is damaged, or is not in this encoding: check --encoding, or save the file as UTF-8";
            return Err(InputError::at(self.number, problem));
        }
        Ok(())
    }
}
