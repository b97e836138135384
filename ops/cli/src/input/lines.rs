//! Splits a stream into lines inside one reused buffer.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use bytesize::ByteSize;
use memchr::{memchr, memchr2};

use super::{InputError, Result};

const READ_BYTES: usize = 256 << 10;

/// What ends a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endings {
    /// LF or CRLF.
    Newline,
    /// CR alone, as spreadsheets on a Mac write.
    Return,
    /// Whichever of those ends the first line.
    Undecided,
    /// Whichever ends the first row of a table, where a break inside quotes ends nothing.
    UndecidedRow { quoted: bool },
}

pub struct Lines<R> {
    source: R,
    endings: Endings,
    bytes_max: usize,
    buffer: Vec<u8>,
    line: Range<usize>,
    unread: Range<usize>,
    /// No line ends before this place in the buffer, so a long line is searched once.
    searched: usize,
    number: u64,
    ended: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R, endings: Endings, bytes_max: usize) -> Self {
        let buffer = Vec::new();
        Self {
            source,
            endings,
            bytes_max,
            buffer,
            line: 0..0,
            unread: 0..0,
            searched: 0,
            number: 0,
            ended: false,
        }
    }

    /// The present line, without its ending.
    #[inline]
    pub fn line(&self) -> &[u8] {
        &self.buffer[self.line.clone()]
    }

    /// The present line's number, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether [`Lines::advance`] would return without reading.
    pub fn is_ready(&mut self) -> bool {
        self.ended || self.find_end().is_some()
    }

    /// Moves to the next line, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        self.line = loop {
            let start = self.unread.start;
            if let Some(end) = self.find_end() {
                (self.unread.start, self.searched) = (end + 1, end + 1);
                break start..end - usize::from(self.buffer[start..end].ends_with(b"\r"));
            }
            if self.ended {
                if self.unread.is_empty() {
                    return Ok(false);
                }
                (self.unread.start, self.searched) = (self.unread.end, self.unread.end);
                break start..self.unread.end - usize::from(self.buffer[self.unread.end - 1] == b'\r');
            }
            self.fill()?;
        };
        if self.line.len() > self.bytes_max {
            return Err(self.too_long());
        }
        self.number += 1;
        Ok(true)
    }

    #[inline]
    fn find_end(&mut self) -> Option<usize> {
        if !matches!(self.endings, Endings::Newline | Endings::Return) {
            self.pass_quotes()?;
            (self.endings, self.searched) = (self.first_ending()?, self.unread.start);
        }
        let byte = if self.endings == Endings::Return { b'\r' } else { b'\n' };
        let found = memchr(byte, &self.buffer[self.searched..self.unread.end]).map(|at| self.searched + at);
        self.searched = found.unwrap_or(self.unread.end);
        found
    }

    /// Searches on to the first break that is outside quotes, if one has arrived.
    fn pass_quotes(&mut self) -> Option<()> {
        let Endings::UndecidedRow { quoted } = &mut self.endings else { return Some(()) };
        loop {
            let before = &self.buffer[self.unread.start..self.searched];
            match self.buffer[self.searched..self.unread.end].first()? {
                b'\r' | b'\n' if !*quoted => return Some(()),
                // A quote opens only where a field begins, or where it is written twice.
                b'"' => *quoted = !*quoted && before.last().is_none_or(|last| b",;\t| \"".contains(last)),
                _ => {}
            }
            self.searched += 1;
        }
    }

    fn first_ending(&mut self) -> Option<Endings> {
        let rest = &self.buffer[self.searched..self.unread.end];
        let at = memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
        self.searched += at;
        let after_returns = rest[at..].iter().find(|byte| **byte != b'\r')?;
        Some(if *after_returns == b'\n' { Endings::Newline } else { Endings::Return })
    }

    fn fill(&mut self) -> Result<()> {
        let held = self.unread.len();
        // One more byte may be the CR of a CRLF.
        if held > self.bytes_max + 1 {
            return Err(self.too_long());
        }
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.searched -= self.unread.start;
            (self.line, self.unread) = (0..0, 0..held);
        }
        if self.buffer.len() < held + READ_BYTES {
            self.buffer.resize(held + READ_BYTES, 0);
        }
        match self.source.read(&mut self.buffer[held..]) {
            Ok(0) => self.ended = true,
            Ok(read) => self.unread.end += read,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(InputError::at(self.number + 1, error.to_string())),
        }
        Ok(())
    }

    fn too_long(&self) -> InputError {
        let limit = ByteSize(self.bytes_max as u64);
        let advice = "raise --max-line-size, or send the input as one message with --format raw";
        InputError::at(self.number + 1, format!("it is longer than {limit}: {advice}"))
    }
}
