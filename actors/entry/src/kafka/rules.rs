//! What a topic's configs ask of the batches that Kafka's producers send to it.

use bytes::BufMut;
use geminga_protocol::Error;

use super::{APPEND_TIME, Body, CHECKED_FROM, CODEC_BITS, Codec, HEADER_BYTES, MAGIC_AT, SIZED_FROM};
use crate::offload::offload;

/// Where the header has its largest time.
const MAX_TIME_AT: usize = 35;
/// In place of a record's timestamp.
const NO_TIME: i64 = -1;

/// One topic's rules.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The largest batch, as it is sent and as it is stored.
    pub bytes_max: usize,
    /// How batches are stored, unless that is as they come.
    pub codec: Option<Codec>,
    /// Whose timestamps records have.
    pub times: Times,
}

/// Whose timestamps records have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Times {
    /// Their producer's, whatever those are.
    Any,
    /// Their producer's, which must be near the broker's time.
    Within {
        /// How far behind it they may be.
        before_ms: i64,
        /// How far ahead.
        after_ms: i64,
    },
    /// The broker's.
    Append,
}

/// Why a batch is not stored.
#[derive(Debug)]
pub enum Breach {
    /// Its size, which is over the topic's limit.
    Size(usize),
    /// A record's timestamp, which is too far from the broker's time.
    Time(i64),
    /// It had to be opened, and does not open.
    Unreadable(Error),
}

impl Rules {
    /// Whether a batch is compressed anew, and so may grow to [`Rules::bytes_max`].
    pub fn repacks(&self, body: &Body) -> bool {
        self.codec.is_some_and(|codec| codec != body.codec)
    }

    /// The batch as it is to be stored. What is decompressed for that is taken from `room`.
    pub fn apply(&self, mut body: Body, now: i64, room: &mut usize) -> Result<Body, Breach> {
        self.check_size(body.stored_bytes())?;
        let mut repacked = None;
        if self.repacks(&body) || matches!(self.times, Times::Within { .. }) {
            let opened =
                body.open_in(room, "has to be opened for its topic's configs").map_err(Breach::Unreadable)?;
            if let Times::Within { before_ms, after_ms } = self.times {
                let allowed = now.saturating_sub(before_ms)..=now.saturating_add(after_ms);
                let mut times = opened.records().map(|record| record.time);
                if let Some(time) = times.find(|time| *time != NO_TIME && !allowed.contains(time)) {
                    return Err(Breach::Time(time));
                }
            }
            (body.min_time, body.max_time) = (opened.min_time, opened.max_time);
            if let Some(codec) = self.codec.filter(|codec| *codec != body.codec) {
                let packed =
                    offload(opened.bytes(), || codec.pack(opened.plain())).map_err(Breach::Unreadable)?;
                self.check_size(HEADER_BYTES + packed.len())?;
                body.codec = codec;
                body.attributes = body.attributes & !CODEC_BITS | codec as i16;
                repacked = Some(packed);
            }
        }
        if self.times == Times::Append {
            body.attributes |= APPEND_TIME;
            (body.min_time, body.max_time) = (now, now);
        } else if repacked.is_none() {
            return Ok(body);
        }
        let batch = sealed(&body, repacked.as_deref().unwrap_or(&body.bytes[HEADER_BYTES..]));
        Ok(Body { bytes: batch.into(), ..body })
    }

    fn check_size(&self, bytes: usize) -> Result<(), Breach> {
        if bytes <= self.bytes_max { Ok(()) } else { Err(Breach::Size(bytes)) }
    }
}

/// The records behind a header that says what `body` does, and otherwise what its producer sent.
fn sealed(body: &Body, records: &[u8]) -> Vec<u8> {
    let mut batch = [&body.bytes[..HEADER_BYTES], records].concat();
    let size = batch.len() - SIZED_FROM;
    (&mut batch[SIZED_FROM - 4..]).put_u32(size as u32);
    (&mut batch[CHECKED_FROM..]).put_i16(body.attributes);
    (&mut batch[MAX_TIME_AT..]).put_i64(body.max_time);
    let sum = crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]);
    (&mut batch[MAGIC_AT + 1..]).put_u32(sum);
    batch
}
