//! What a decoder writes its JSON to.

use std::io::{self, Write};

use serde::Serialize;

/// Why a value has no text.
pub(crate) enum Fault {
    Malformed(String),
    TooLarge,
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::TooLarge
    }
}

pub(crate) type Decoded<T = ()> = Result<T, Fault>;

/// JSON text that may only grow so far.
pub(crate) struct Text {
    pub bytes: Vec<u8>,
    room: usize,
}

impl Text {
    pub fn new(room: usize) -> Self {
        Self { bytes: Vec::new(), room }
    }

    /// The text, if all the input has been used.
    pub fn finish(self, left: usize) -> Decoded<String> {
        match left {
            0 => String::from_utf8(self.bytes).map_err(malformed),
            left => Err(malformed(format!("{left} bytes are left over"))),
        }
    }

    pub fn charge(&mut self, bytes: usize) -> io::Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(())
    }

    pub fn json(&mut self, value: &(impl Serialize + ?Sized)) -> Decoded {
        serde_json::to_writer(self, value).map_err(|_| Fault::TooLarge)
    }

    pub fn mark(&mut self, mark: u8) -> Decoded {
        Ok(self.write_all(&[mark])?)
    }

    /// Starts an item of the list or object whose items start at `first`.
    pub fn item(&mut self, first: usize, key: Option<&str>) -> Decoded {
        if self.bytes.len() > first {
            self.mark(b',')?;
        }
        key.map_or(Ok(()), |key| self.json(key).and_then(|()| self.mark(b':')))
    }

    /// Opens a list or an object, and returns where its items start.
    pub fn open(&mut self, mark: u8) -> Decoded<usize> {
        self.mark(mark).map(|()| self.bytes.len())
    }

    pub fn latin(&mut self, bytes: &[u8]) -> Decoded {
        if bytes.len() > self.room {
            return Err(Fault::TooLarge);
        }
        self.json(&bytes.iter().copied().map(char::from).collect::<String>())
    }
}

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.charge(bytes.len())?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn malformed(why: impl ToString) -> Fault {
    Fault::Malformed(why.to_string())
}
