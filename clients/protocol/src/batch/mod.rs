//! The native batch: the body of an entry, built by the producer and passed on untouched.
//!
//! ```text
//! header   version u8, compression u8, flags u8, 0u8, key slot u16, 0u16, count u32, records' size u32,
//!          first sequence u64, last sequence u64, first publish time u64, largest publish time u64
//! records  compressed as a whole; each is a flags byte and then, where flagged: the step in publish time
//!          (zigzag), skipped sequences, event time, key, ordering key, headers, value
//! ```
//! The header is little-endian. In records, integers and lengths are [varints](crate::varint).

mod build;
mod foreign;
mod read;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

pub use build::{BatchBuilder, Draft};
pub use foreign::{PackedValue, Packing, unreadable};
pub use read::{Batch, Headers, Place, Record, Records, check};

use crate::limits::{BATCH_MESSAGES_MAX, CONVERTED_BYTES_MAX, ENTRY_BYTES_MAX, OPENED_BYTES_MAX};
use crate::{Error, ErrorCode, Result, Timestamp};

const VERSION: u8 = 1;

/// The size of the header in front of the records.
pub const HEADER_BYTES: usize = 48;

const HAS_KEY_SLOT: u16 = 1;
const GOES_BACK: u16 = 1 << 1;

const HAS_TIME_STEP: u8 = 1;
const HAS_SEQUENCE_GAP: u8 = 1 << 1;
const HAS_EVENT_TIME: u8 = 1 << 2;
const HAS_KEY: u8 = 1 << 3;
const HAS_ORDERING_KEY: u8 = 1 << 4;
const HAS_HEADERS: u8 = 1 << 5;
const HAS_VALUE: u8 = 1 << 6;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// LZ4 block format: the fastest.
    Lz4 = 1,
    /// Zstandard: smaller and slower.
    Zstd = 2,
}

/// What a batch says of itself without being opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// How the records are compressed.
    pub compression: Compression,
    /// The Key_Shared slot of every message, or `None` when their keys differ.
    pub key_slot: Option<u16>,
    /// The number of messages, at least 1.
    pub count: u32,
    /// The size of the records when not compressed.
    pub records_bytes: u32,
    /// The producer's sequence number of the first message.
    pub first_sequence: u64,
    /// The producer's sequence number of the last message.
    pub last_sequence: u64,
    /// The publish time of the first message.
    pub first_time: Timestamp,
    /// The largest publish time.
    pub max_time: Timestamp,
    /// Whether a publish time is before the first, as when a clock is set back.
    pub goes_back: bool,
}

impl BatchHeader {
    /// No message was published before this.
    pub fn min_time(&self) -> Timestamp {
        if self.goes_back { Timestamp(0) } else { self.first_time }
    }

    /// Reads the header at the front of a batch.
    pub fn parse(batch: &[u8]) -> Result<Self> {
        check_size(batch, CONVERTED_BYTES_MAX)?;
        if let [foreign::UNREADABLE, why @ ..] = batch {
            return Err(foreign::why_unreadable(why));
        }
        let mut input = batch.get(..HEADER_BYTES).ok_or_else(|| malformed("its header is cut short"))?;
        let version = input.get_u8();
        if version != VERSION {
            let message = format!("batch format version {version} is unknown: this build reads {VERSION}");
            return Err(Error::new(ErrorCode::UNSUPPORTED, message));
        }
        let compression = match input.get_u8() {
            0 => Compression::None,
            1 => Compression::Lz4,
            2 => Compression::Zstd,
            _ => return Err(malformed("its compression is unknown")),
        };
        let flags = input.get_u16_le();
        let header = Self {
            compression,
            key_slot: (flags & HAS_KEY_SLOT != 0).then_some(input.get_u32_le() as u16),
            count: input.get_u32_le(),
            records_bytes: input.get_u32_le(),
            first_sequence: input.get_u64_le(),
            last_sequence: input.get_u64_le(),
            first_time: Timestamp(input.get_u64_le()),
            max_time: Timestamp(input.get_u64_le()),
            goes_back: flags & GOES_BACK != 0,
        };
        if !(1..=BATCH_MESSAGES_MAX.min(header.records_bytes)).contains(&header.count) {
            return Err(malformed("its count is out of range"));
        }
        if header.records_bytes as usize > OPENED_BYTES_MAX {
            return Err(malformed("its records are over the size limit"));
        }
        let span = header.last_sequence.checked_sub(header.first_sequence);
        if span.is_none_or(|span| span < u64::from(header.count - 1)) {
            return Err(malformed("its sequences do not rise"));
        }
        Ok(header)
    }

    fn write(&self, mut out: &mut [u8]) {
        out.put_u8(VERSION);
        out.put_u8(self.compression as u8);
        out.put_u16_le(
            self.key_slot.map_or(0, |_| HAS_KEY_SLOT) | if self.goes_back { GOES_BACK } else { 0 },
        );
        out.put_u32_le(self.key_slot.unwrap_or(0).into());
        out.put_u32_le(self.count);
        out.put_u32_le(self.records_bytes);
        out.put_u64_le(self.first_sequence);
        out.put_u64_le(self.last_sequence);
        out.put_u64_le(self.first_time.0);
        out.put_u64_le(self.max_time.0);
    }
}

fn check_size(batch: &[u8], bytes_max: usize) -> Result<()> {
    if batch.len() > bytes_max {
        let message = format!("a batch of {} bytes is over the limit of {bytes_max}", batch.len());
        return Err(Error::new(ErrorCode::TOO_LARGE, message));
    }
    Ok(())
}

fn malformed(why: &str) -> Error {
    Error::invalid(format!("malformed batch: {why}"))
}
