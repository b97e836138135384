//! Opens a batch. Nothing here trusts the bytes.

use bytes::Bytes;

use super::*;
use crate::varint;

/// Checks a producer's batch as far as is possible without decompressing it, and returns its header.
pub fn check(batch: &Bytes) -> Result<BatchHeader> {
    check_size(batch, ENTRY_BYTES_MAX)?;
    let header = BatchHeader::parse(batch)?;
    if header.records_bytes as usize > ENTRY_BYTES_MAX - HEADER_BYTES {
        return Err(malformed("its records are over the size limit"));
    }
    if header.compression == Compression::None {
        Batch::open(batch)?;
    }
    Ok(header)
}

/// A decompressed batch whose records are known to be whole and to agree with its header.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) header: BatchHeader,
    pub(super) records: Bytes,
}

impl Batch {
    /// Decompresses and checks a batch.
    pub fn open(batch: &Bytes) -> Result<Self> {
        let header = BatchHeader::parse(batch)?;
        let stored = batch.slice(HEADER_BYTES..);
        let size = header.records_bytes as usize;
        let records = match header.compression {
            Compression::None => Some(stored),
            Compression::Lz4 => lz4_flex::block::decompress(&stored, size).ok().map(Bytes::from),
            Compression::Zstd => zstd::bulk::decompress(&stored, size).ok().map(Bytes::from),
        };
        let records = records
            .filter(|records| records.len() == size)
            .ok_or_else(|| malformed("its records are not the size that it states"))?;
        let batch = Self { header, records };

        let mut records = batch.records();
        let (mut count, mut last_sequence, mut max_time) = (0, 0, Timestamp(0));
        for record in &mut records {
            count += 1;
            last_sequence = record.sequence;
            max_time = max_time.max(record.publish_time);
        }
        let found = (count, last_sequence, max_time, records.input.len());
        if found != (header.count, header.last_sequence, header.max_time, 0) {
            return Err(malformed("its records do not agree with its header"));
        }
        Ok(batch)
    }

    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The messages, in order.
    pub fn records(&self) -> Records<'_> {
        Records {
            input: &self.records,
            sequence: Some(self.header.first_sequence),
            time: self.header.first_time,
        }
    }

    /// The messages from a place that [`Records::place`] gave for this batch.
    #[inline]
    pub fn records_from(&self, place: Place) -> Records<'_> {
        let input = &self.records[self.records.len().saturating_sub(place.bytes_left)..];
        Records { input, sequence: place.sequence, time: place.time }
    }

    /// A field of one of this batch's records as shared bytes, with no copy.
    ///
    /// # Panics
    /// If `field` is not part of this batch.
    #[inline]
    pub fn share(&self, field: &[u8]) -> Bytes {
        self.records.slice_ref(field)
    }

    /// A new batch of the messages that `keep` accepts, or `None` if it accepts none.
    pub fn filter(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Option<Bytes> {
        let mut builder = BatchBuilder::with_capacity(HEADER_BYTES + self.records.len());
        for record in self.records().filter(|record| keep(record)) {
            builder.push_record(self, record);
        }
        (builder.count() > 0).then(|| builder.finish(self.header.compression))
    }
}

/// One message of a batch. The fields mean what they do in [`Draft`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Record<'a> {
    pub sequence: u64,
    pub publish_time: Timestamp,
    pub event_time: Option<Timestamp>,
    pub key: Option<&'a [u8]>,
    pub ordering_key: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub value: Option<&'a [u8]>,
}

/// Walks the messages of a batch.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    input: &'a [u8],
    sequence: Option<u64>,
    time: Timestamp,
}

/// Where a walk of a batch stands. It borrows nothing, so it can be kept beside the batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    bytes_left: usize,
    sequence: Option<u64>,
    time: Timestamp,
}

impl Records<'_> {
    /// The place of the next message, for [`Batch::records_from`].
    #[inline]
    pub fn place(&self) -> Place {
        Place { bytes_left: self.input.len(), sequence: self.sequence, time: self.time }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        // A broken record leaves `self.input` where it is, which is how `Batch::open` sees it.
        let input = &mut { self.input };
        let flags = varint::take_byte(input).filter(|flags| *flags < HAS_VALUE << 1)?;
        let mut number = |flag| if flags & flag == 0 { Some(None) } else { varint::take(input).map(Some) };
        let step = number(HAS_TIME_STEP)?.unwrap_or(0);
        let sequence = self.sequence?.checked_add(number(HAS_SEQUENCE_GAP)?.unwrap_or(0))?;
        let event_time = number(HAS_EVENT_TIME)?.map(Timestamp);
        let key = field(flags & HAS_KEY != 0, input)?;
        let ordering_key = field(flags & HAS_ORDERING_KEY != 0, input)?;
        let headers = if flags & HAS_HEADERS == 0 { Headers::default() } else { Headers::take(input)? };
        let value = field(flags & HAS_VALUE != 0, input)?;

        self.input = input;
        self.sequence = sequence.checked_add(1);
        self.time.0 = self.time.0.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
        Some(Record { sequence, publish_time: self.time, event_time, key, ordering_key, headers, value })
    }
}

#[inline]
fn field<'a>(present: bool, input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    if present { varint::take_bytes(input).map(Some) } else { Some(None) }
}

/// Walks a message's headers: names and nullable values, in order.
#[derive(Clone, Debug, Default)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let count = varint::take(input)?;
        let mut rest = Self(input);
        for _ in 0..count {
            rest.next()?;
        }
        input.split_off(..input.len() - rest.0.len()).map(Self)
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a str, Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        let name = str::from_utf8(varint::take_bytes(&mut self.0)?).ok()?;
        let present = varint::take_byte(&mut self.0)? != 0;
        Some((name, field(present, &mut self.0)?))
    }
}
