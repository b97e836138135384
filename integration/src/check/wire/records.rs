//! Kafka's record batches, uncompressed. It shares no code with the broker's reader and writer of them.

use bytes::{Buf, BufMut, Bytes};
use geminga_client::Offset;
use geminga_protocol::{Timestamp, varint};

const MAGIC: u8 = 2;
const CODEC_BITS: i16 = 7;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// A batch of an idempotent producer, in its first epoch.
pub fn encode(producer: i64, sequence: i32, time: Timestamp, records: &[Record]) -> Vec<u8> {
    encode_with(0, producer, 0, sequence, time, records)
}

pub fn encode_transactional(
    producer: i64,
    epoch: i16,
    sequence: i32,
    time: Timestamp,
    records: &[Record],
) -> Vec<u8> {
    encode_with(TRANSACTIONAL, producer, epoch, sequence, time, records)
}

fn encode_with(
    attributes: i16,
    producer: i64,
    epoch: i16,
    sequence: i32,
    time: Timestamp,
    records: &[Record],
) -> Vec<u8> {
    let mut checked = Vec::new();
    checked.put_i16(attributes);
    checked.put_i32(records.len() as i32 - 1);
    checked.put_u64(time.0);
    checked.put_u64(time.0);
    checked.put_i64(producer);
    checked.put_i16(epoch);
    checked.put_i32(sequence);
    checked.put_i32(records.len() as i32);
    for (index, record) in (0..).zip(records) {
        // No attributes, and the batch's own time.
        let mut out = vec![0, 0];
        put_signed(&mut out, index);
        put_field(&mut out, record.key.as_deref());
        put_field(&mut out, record.value.as_deref());
        put_signed(&mut out, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_field(&mut out, Some(name));
            put_field(&mut out, value.as_deref());
        }
        put_field(&mut checked, Some(&out));
    }
    let mut batch = Vec::new();
    batch.put_i64(0);
    batch.put_i32(9 + checked.len() as i32);
    batch.put_i32(-1);
    batch.put_u8(MAGIC);
    batch.put_u32(crc_fast::crc32_iscsi(&checked));
    batch.put_slice(&checked);
    batch
}

/// The records from offset `from` on, and the offset to ask for next.
pub fn decode(mut batches: Bytes, from: Offset) -> (Vec<(Offset, Record)>, Offset) {
    let (mut records, mut next) = (Vec::new(), from);
    while batches.has_remaining() {
        let base = batches.get_u64();
        let size = batches.get_u32();
        let mut batch = &batches.split_to(size as usize)[..];
        let _leader_epoch = batch.get_i32();
        assert_eq!(batch.get_u8(), MAGIC);
        let checksum = batch.get_u32();
        assert_eq!(checksum, crc_fast::crc32_iscsi(batch), "the checksum of the batch at {base}");
        let attributes = batch.get_i16();
        assert_eq!(attributes & CODEC_BITS, 0, "no Kafka producer of the workload compresses");
        next = next.max(base + u64::from(batch.get_u32()) + 1);
        // Two times, and the producer's id, epoch and sequence.
        batch.advance(30);
        for _ in 0..batch.get_u32() {
            let (index, record) = decode_record(&take_field(&mut batch).expect("a record is not null"));
            if attributes & CONTROL == 0 && base + index >= from {
                records.push((base + index, record));
            }
        }
    }
    (records, next)
}

fn decode_record(mut input: &[u8]) -> (u64, Record) {
    let input = &mut input;
    let _attributes = input.get_u8();
    let _time = take_signed(input);
    let index = take_signed(input) as u64;
    let (key, value) = (take_field(input), take_field(input));
    let count = take_signed(input);
    let headers = (0..count).map(|_| (take_field(input).unwrap_or_default(), take_field(input))).collect();
    (index, Record { key, value, headers })
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |field| field.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn put_signed(out: &mut Vec<u8>, value: i64) {
    varint::put(out, ((value << 1) ^ (value >> 63)) as u64);
}

fn take_field(input: &mut &[u8]) -> Option<Vec<u8>> {
    let length = take_signed(input).try_into().ok()?;
    Some(input.split_off(..length).expect("a field is whole").to_vec())
}

fn take_signed(input: &mut &[u8]) -> i64 {
    let zigzag = varint::take(input).expect("a number is whole");
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}
