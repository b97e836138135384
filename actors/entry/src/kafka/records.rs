//! Opens a Kafka batch into its records. Nothing here trusts the bytes.
//!
//! A record is its size, an unused byte, the deltas of its time and offset, its key, its value and its headers.
//! Integers and lengths are zigzag varints, and a length of -1 is a null.

use bytes::Bytes;
use geminga_protocol::limits::OPENED_BYTES_MAX;
use geminga_protocol::{ErrorCode, Result, Timestamp, varint};

use super::{APPEND_TIME, Body, Codec, GROWTH, HEADER_BYTES, ORDERING_KEY, malformed, publish_time};
use crate::offload::{INLINE_BYTES_MAX, offload};

/// The most headers of one record. A converted header is far larger than an encoded one.
const HEADERS_MAX: i64 = 1 << 15;

/// A decompressed batch whose records are known to be whole and to agree with its header.
#[derive(Clone, Debug)]
pub struct Opened {
    plain: Bytes,
    base_time: i64,
    /// The broker's time, which stands for every record's own.
    append_time: Option<i64>,
    pub(super) min_time: i64,
    pub(super) max_time: i64,
}

/// One record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its offset above the batch's.
    pub index: u32,
    /// Its timestamp, which can be anything.
    pub time: i64,
    /// Null differs from empty.
    pub key: Option<&'a [u8]>,
    /// Likewise.
    pub value: Option<&'a [u8]>,
    /// As they are encoded, with their count.
    headers: &'a [u8],
}

impl Body {
    /// Decompresses and checks it.
    pub fn open(&self) -> Result<Opened> {
        self.open_within(OPENED_BYTES_MAX)
    }

    /// No codec states its size, and 1 KiB can open to 32 MiB. So a small batch is tried here with a small cap, and
    /// opened again away from other tasks if it is over that.
    pub(super) fn open_within(&self, bytes_max: usize) -> Result<Opened> {
        let stored = self.bytes.slice(HEADER_BYTES..);
        if self.codec == Codec::None {
            return self.check_records(stored);
        }
        let open = |bytes_max: usize| self.check_records(self.codec.unpack(&stored, bytes_max)?.into());
        if GROWTH * stored.len() <= INLINE_BYTES_MAX {
            match open(bytes_max.min(INLINE_BYTES_MAX)) {
                Err(error) if error.code() == ErrorCode::TOO_LARGE => {}
                opened => return opened,
            }
        }
        offload(bytes_max, || open(bytes_max))
    }

    fn check_records(&self, plain: Bytes) -> Result<Opened> {
        let (mut rest, mut next, mut min_time, mut max_time) = (&plain[..], 0, i64::MAX, i64::MIN);
        for _ in 0..self.count {
            let record = take_record(&mut rest, self.base_time).filter(Record::has_whole_headers);
            let record = record.ok_or_else(|| malformed("a record is broken or missing"))?;
            if !(next..self.span).contains(&record.index) {
                return Err(malformed("its records' offsets are out of order"));
            }
            (next, min_time, max_time) =
                (record.index + 1, min_time.min(record.time), max_time.max(record.time));
        }
        if !rest.is_empty() {
            return Err(malformed("it has more records than it states"));
        }
        let append_time = Some(self.max_time).filter(|_| self.attributes & APPEND_TIME != 0);
        Ok(Opened { plain, base_time: self.base_time, append_time, min_time, max_time })
    }
}

impl Opened {
    /// The records, in order.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.plain[..];
        let records = std::iter::from_fn(move || take_record(&mut rest, self.base_time));
        records.map(|record| Record { time: self.append_time.unwrap_or(record.time), ..record })
    }

    /// The records as they are encoded.
    pub(super) fn plain(&self) -> &[u8] {
        &self.plain
    }

    /// The size of the records.
    pub(super) fn bytes(&self) -> usize {
        self.plain.len()
    }

    /// Something for each of the `span` offsets that the batch takes, some of which may have no record.
    pub(crate) fn by_index(&self, span: u32) -> impl Iterator<Item = Option<Record<'_>>> {
        let mut records = self.records().peekable();
        (0..span).map(move |index| records.next_if(|record| record.index == index))
    }

    /// A field of one of its records as shared bytes, with no copy.
    pub(crate) fn share(&self, field: &[u8]) -> Bytes {
        self.plain.slice_ref(field)
    }
}

impl<'a> Record<'a> {
    /// Names and nullable values, in order. A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        take_signed(&mut rest);
        std::iter::from_fn(move || take_header(&mut rest))
    }

    pub(crate) fn ordering_key(&self) -> Option<&'a [u8]> {
        self.headers().filter(|(name, _)| *name == ORDERING_KEY.as_bytes()).last()?.1
    }

    pub(crate) fn publish_time(&self) -> Timestamp {
        publish_time(self.time)
    }

    #[inline]
    fn has_whole_headers(&self) -> bool {
        let mut rest = self.headers;
        let count = take_signed(&mut rest).filter(|count| (0..=HEADERS_MAX).contains(count));
        count.is_some_and(|count| (0..count).all(|_| take_header(&mut rest).is_some())) && rest.is_empty()
    }
}

#[inline]
fn take_record<'a>(input: &mut &'a [u8], base_time: i64) -> Option<Record<'a>> {
    let rest = &mut take_field(input)??.get(1..)?;
    let time = base_time.wrapping_add(take_signed(rest)?);
    let index = take_signed(rest)?.try_into().ok()?;
    Some(Record { index, time, key: take_field(rest)?, value: take_field(rest)?, headers: rest })
}

#[inline]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_field(input)??, take_field(input)?))
}

#[inline]
fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_signed(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[inline]
fn take_signed(input: &mut &[u8]) -> Option<i64> {
    varint::take(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
