use geminga_protocol::batch::{Batch, BatchBuilder, BatchHeader, Compression, Draft};
use geminga_protocol::keys;
use geminga_protocol::limits::OPENED_BYTES_MAX;
use geminga_protocol::messaging::Chunk;

use super::*;

fn origin() -> Origin {
    Origin { region: "us".parse().unwrap(), epoch: 1 }
}

fn store(batch: Bytes) -> Result<Entry> {
    let mut entry = Body::receive(batch)?.into_entry("p".parse().unwrap(), origin());
    entry.envelope.offset = 1000;
    Ok(entry)
}

/// Keys a, b and c, with times that fall, and one that is missing.
fn abc(codec: Codec) -> Bytes {
    let mut writer = BatchWriter::new(3);
    writer.header(b"h", Some(b"1"));
    writer.header(b"h", None);
    writer.push(0, 500, Some(b"a"), Some(&[7; 100_000]));
    writer.push(1, -1, Some(b"b"), Some(b""));
    writer.push(2, 900, Some(b"c"), None);
    writer.finish(codec).unwrap()
}

/// The batch with some of its bytes replaced, and a size and checksum that fit.
fn with(batch: &[u8], range: impl std::ops::RangeBounds<usize>, bytes: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch.splice(range, bytes.iter().copied());
    let (size, sum) = ((batch.len() - SIZED_FROM) as u32, crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]));
    batch[8..SIZED_FROM].copy_from_slice(&size.to_be_bytes());
    batch[MAGIC_AT + 1..CHECKED_FROM].copy_from_slice(&sum.to_be_bytes());
    batch.into()
}

/// The batch as sarama sends it, with no largest time.
fn untimed(batch: &[u8]) -> Bytes {
    with(batch, 35..43, &[0xff; 8])
}

/// A small batch of one record of many zeros.
fn zeros(bytes: usize) -> Bytes {
    let mut writer = BatchWriter::new(1);
    writer.push(0, 500, None, Some(&vec![0; bytes]));
    writer.finish(Codec::Zstd).unwrap()
}

fn read(placed: &Placed) -> (Offset, Opened) {
    let opened = Body::parse([&placed.front[..], &placed.rest].concat().into()).unwrap().open().unwrap();
    ((&placed.front[..]).get_u64(), opened)
}

fn native(drafts: &[Draft<'_>]) -> Entry {
    let mut builder = BatchBuilder::with_capacity(0);
    drafts.iter().for_each(|draft| builder.push(draft));
    let body = builder.finish(Compression::Zstd);
    Entry {
        envelope: Envelope::native(&BatchHeader::parse(&body).unwrap(), "p".parse().unwrap(), origin()),
        body,
    }
}

#[test]
fn a_stored_batch_gets_its_offset_and_is_not_copied() {
    let entry = store(abc(Codec::None)).unwrap();
    let placed = entry.kafka_batch();
    assert_eq!((read(&placed).0, placed.rest.as_ptr()), (1000, entry.body[MAGIC_AT..].as_ptr()));
    Body::receive([&placed.front[..], &placed.rest].concat().into()).unwrap();
}

#[test]
fn every_codec_opens_for_keys_slots_times_and_native_readers() {
    for codec in Codec::ALL {
        let entry = store(abc(codec)).unwrap();
        assert_eq!(entry.key_slots().unwrap(), [b"a", b"b", b"c"].map(|key| keys::slot_for(Some(key))));
        assert!(entry.keys().unwrap().iter().map(|key| key.tombstone).eq([false, false, true]));
        let found = [500, 501, 901].map(|time| entry.first_published(Timestamp(time), 0).unwrap());
        assert_eq!(found, [Some((1000, Timestamp(500))), Some((1002, Timestamp(900))), None]);

        let batch = Batch::open(&entry.native_body()).unwrap();
        let fields: Vec<_> =
            batch.records().map(|it| (it.publish_time.0, it.value.map(<[u8]>::len))).collect();
        assert_eq!(fields, [(500, Some(100_000)), (0, Some(0)), (900, None)]);
        assert!(batch.records().next().unwrap().headers.eq([("h", Some(&b"1"[..])), ("h", None)]));
    }
}

#[test]
fn times_are_the_records_own_where_the_header_gives_none() {
    for codec in Codec::ALL {
        for stated in [-1_i64, 0, 499] {
            let entry = store(with(&abc(codec), 35..43, &stated.to_be_bytes())).unwrap();
            assert_eq!(entry.envelope.max_time, Timestamp(900), "{codec:?} with {stated}");
        }
    }
}

#[test]
fn only_a_batch_with_no_largest_time_is_decompressed_and_that_takes_room() {
    let (batch, mut room) = (abc(Codec::Zstd), 150_000);
    let mut receive = |batch| Body::receive_within(batch, &mut room).map(|body| body.max_time);
    assert_eq!(receive(batch.clone()).unwrap(), 900);
    assert_eq!(receive(untimed(&batch)).unwrap(), 900);
    assert_eq!(receive(untimed(&batch)).unwrap_err().code(), ErrorCode::TOO_LARGE);
    assert_eq!(receive(batch).unwrap(), 900);
}

#[test]
fn a_batch_whose_time_cannot_be_found_is_refused() {
    assert_eq!(store(untimed(&zeros(OPENED_BYTES_MAX))).unwrap_err().code(), ErrorCode::TOO_LARGE);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_small_batch_that_opens_large_lets_other_tasks_run() {
    let batch = untimed(&zeros(8 << 20));
    assert!(batch.len() < 4 << 10);
    let receiving = tokio::spawn(async move {
        let other = tokio::spawn(async {});
        (0..1000).any(|_| store(batch.clone()).is_ok() && other.is_finished())
    });
    assert!(receiving.await.unwrap());
}

#[test]
fn compaction_leaves_gaps_for_kafka_and_blanks_for_others() {
    for codec in Codec::ALL {
        let entry = store(abc(codec)).unwrap();
        let kept = entry.keeping(&[1000, 1002]).unwrap().unwrap();
        let (whole, thinned) = (read(&entry.kafka_batch()).1, read(&kept.kafka_batch()).1);
        assert!(thinned.records().eq(whole.records().step_by(2)));
        assert!(kept.keys().unwrap().iter().map(|key| key.offset).eq([1000, 1002]));
        let batch = Batch::open(&kept.native_body()).unwrap();
        assert!(batch.records().map(|record| record.key).eq([Some(&b"a"[..]), None, Some(b"c")]));
    }
}

#[test]
fn compaction_never_makes_an_entry_too_large_to_store() {
    let noise = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let value: Vec<_> =
        std::iter::successors(Some(1), noise).map(|state| (state >> 56) as u8).take(2 << 20).collect();
    let mut writer = BatchWriter::new(4);
    (0..4).for_each(|index| writer.push(index, 0, Some(&[index as u8]), Some(&value)));
    let plain = writer.finish(Codec::None).unwrap();
    // With a window that reaches the value before.
    let mut packer = zstd::bulk::Compressor::new(1).unwrap();
    packer.set_parameter(zstd::zstd_safe::CParameter::WindowLog(23)).unwrap();
    packer.set_parameter(zstd::zstd_safe::CParameter::EnableLongDistanceMatching(true)).unwrap();
    let packed = with(&plain, HEADER_BYTES.., &packer.compress(&plain[HEADER_BYTES..]).unwrap());
    let entry = store(with(&packed, 22..23, &[Codec::Zstd as u8])).unwrap();

    let kept = entry.keeping(&[1000, 1002, 1003]).unwrap().unwrap();
    assert!(kept.body == entry.body);
    assert!(read(&kept.kafka_batch()).1.records().map(|record| record.index).eq([0, 2, 3]));
    assert!(kept.keys().unwrap().iter().map(|key| key.offset).eq([1000, 1002, 1003]));
}

#[test]
fn a_batch_that_lies_is_refused() {
    let good = abc(Codec::None);
    let code = |batch| store(batch).unwrap_err().code();
    assert_eq!(code([&good[..good.len() - 1], &[1]].concat().into()), ErrorCode::DAMAGED);
    assert_eq!(code(with(&good, 22..23, &[TRANSACTIONAL as u8])), ErrorCode::INVALID);
    let two_records = with(&with(&good, 26..27, &[1]), 60..61, &[2]);
    for bad in [
        [&good[..], &good].concat().into(),
        with(&good, MAGIC_AT..=MAGIC_AT, &[1]),
        with(&good, 22..23, &[CONTROL as u8]),
        with(&good, 22..23, &[5]),
        with(&good, 26..27, &[3]),
        with(&good, 43..51, &[0; 8]),
        with(&good, good.len() - 1.., &[]),
        two_records,
        untimed(&with(&abc(Codec::Gzip), HEADER_BYTES.., b"not gzip")),
    ] {
        assert_eq!(code(bad), ErrorCode::INVALID);
    }
}

#[test]
fn decompression_stops_at_the_cap_and_readers_are_told() {
    let plain = vec![0; OPENED_BYTES_MAX + 1];
    for codec in [Codec::Lz4, Codec::Zstd] {
        let entry = store(with(&abc(codec), HEADER_BYTES.., &codec.pack(&plain).unwrap())).unwrap();
        assert_eq!(entry.keys().unwrap_err().code(), ErrorCode::TOO_LARGE);
        let told = Batch::open(&entry.native_body()).unwrap_err().to_string();
        assert!(told.contains("bytes uncompressed"), "{told}");
    }
    let claims_4_gib = with(&abc(Codec::Snappy), HEADER_BYTES.., &[0xff, 0xff, 0xff, 0xff, 0x0f]);
    assert_eq!(store(untimed(&claims_4_gib)).unwrap_err().code(), ErrorCode::INVALID);
}

#[test]
fn snappy_may_be_framed_and_lz4_blocks_may_be_linked() {
    let plain = b"the same words, and the same words".repeat(20);
    let (first, second) = plain.split_at(100);
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in [first, second].map(|part| Codec::Snappy.pack(part).unwrap()) {
        framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    assert_eq!(Codec::Snappy.unpack(&framed, plain.len()).unwrap(), plain);

    // With a checksum after each block, and the size of the content.
    let mut linked = [&[0x04, 0x22, 0x4d, 0x18, 0x58, 0x40][..], &[0; 9]].concat();
    for block in [lz4_flex::block::compress(first), lz4_flex::block::compress_with_dict(second, first)] {
        linked.extend((block.len() as u32).to_le_bytes().into_iter().chain(block).chain([0; 4]));
    }
    linked.extend([0; 4]);
    assert_eq!(Codec::Lz4.unpack(&linked, plain.len()).unwrap(), plain);
}

#[test]
fn what_kafka_has_no_field_for_goes_in_headers() {
    let headers = [("h".into(), None)];
    let (event_time, ordering_key) = (Some(Timestamp(12)), Some(&b"o"[..]));
    let full = Draft {
        publish_time: Timestamp(u64::MAX),
        event_time,
        ordering_key,
        headers: &headers,
        ..Draft::default()
    };
    let (_, opened) = read(&native(&[full]).kafka_batch());
    let record = opened.records().next().unwrap();
    assert_eq!((record.time, record.key, record.value), (i64::MAX, None, None));
    let expected: [(&[u8], Option<&[u8]>); 3] =
        [(b"h", None), (b"geminga.event_time", Some(b"12")), (b"geminga.ordering_key", Some(b"o"))];
    assert!(record.headers().eq(expected));
}

#[test]
fn those_headers_become_fields_again_if_they_fit() {
    let mut writer = BatchWriter::new(2);
    for (index, time, key) in [(0, &b"12"[..], Some(&b"o"[..])), (1, b"noon", None)] {
        writer.header(b"geminga.event_time", Some(time));
        writer.header(b"geminga.ordering_key", key);
        writer.header(b"h", None);
        writer.push(index, 0, Some(b"k"), None);
    }
    let entry = store(writer.finish(Codec::None).unwrap()).unwrap();
    let batch = Batch::open(&entry.native_body()).unwrap();
    let fields: Vec<_> =
        batch.records().map(|it| (it.event_time, it.ordering_key, it.headers.count())).collect();
    assert_eq!(fields, [(Some(Timestamp(12)), Some(&b"o"[..]), 1), (None, None, 3)]);
    assert_eq!(entry.key_slots().unwrap(), [b"o", b"k"].map(|key| keys::slot_for(Some(key))));
}

#[test]
fn a_message_that_no_pulsar_frame_holds_is_reported_and_spares_its_neighbours() {
    let mut writer = BatchWriter::new(2);
    writer.header(b"h", Some(&vec![0xff; 4 << 20]));
    writer.push(0, 0, None, Some(b"its header grows in base64"));
    writer.push(1, 0, None, Some(b"next"));
    let entry = store(writer.finish(Codec::None).unwrap()).unwrap();
    let mut singles = entry.pulsar_singles(&origin().region).unwrap();
    let told = singles.take(1000).unwrap().body.joined();
    assert!(told.len() < 1000 && String::from_utf8_lossy(&told).contains("larger than a Pulsar message"));
    assert_eq!(singles.take(1001).unwrap().body.payload, "next");
}

#[test]
fn chunks_are_joined_among_others_and_after_a_restart() {
    let chunk = |message, index, piece: &str| {
        let mut entry =
            native(&[Draft { key: Some(b"k"), value: Some(piece.as_bytes()), ..Draft::default() }]);
        (entry.envelope.offset, entry.envelope.chunk) =
            (9, Some(Chunk { message, index, count: 3, total_bytes: 6 }));
        entry
    };
    let join = |before: &[Entry], last: &str| {
        let last = chunk(1, 2, last);
        let mut joiner = Joiner::new(&last).unwrap();
        before.iter().for_each(|entry| joiner.push(entry));
        let (offset, opened) = read(&joiner.finish()?);
        let record = opened.records().next().unwrap();
        Some((offset, record.value.map(<[u8]>::to_vec), record.headers().count()))
    };
    let before = [
        chunk(1, 0, "xx"),
        chunk(1, 0, "ab"),
        chunk(2, 0, "yy"),
        native(&[Draft::default()]),
        chunk(1, 1, "cd"),
    ];
    assert_eq!(join(&before, "ef"), Some((9, Some(b"abcdef".to_vec()), 0)));
    assert_eq!(join(&before, "e"), Some((9, None, 1)));
    assert_eq!(join(&before[2..], "ef"), None);
}
