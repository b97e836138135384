use geminga_protocol::batch::{Batch, BatchBuilder, BatchHeader, Compression, Draft, PackedValue};
use geminga_protocol::keys;

use super::metadata::{FIELDS_MAX, KeyValue, SingleMessageMetadata};
use super::*;

fn region(name: &str) -> Region {
    name.parse().unwrap()
}

fn origin() -> Origin {
    Origin { region: region("us"), epoch: 1 }
}

fn store(metadata: MessageMetadata, payload: Vec<u8>) -> Result<Entry> {
    let body = Body::receive(Parts::new(&metadata, payload.into()).joined())?;
    let mut entry = body.into_entry("p".parse().unwrap(), origin(), true)?;
    entry.envelope.offset = 1000;
    Ok(entry)
}

fn packed(packing: Option<Packing>, plain: Vec<u8>) -> (MessageMetadata, Vec<u8>) {
    let metadata = MessageMetadata {
        sequence_id: 10,
        publish_time: 77,
        compression: packing.map(|packing| packing as i32),
        uncompressed_size: Some(plain.len() as u32),
        ..Default::default()
    };
    (metadata, packing.map_or(plain.clone(), |packing| packing.pack(&plain).unwrap()))
}

/// Each message is a sequence, a key and a value.
fn batch(
    packing: Option<Packing>,
    messages: &[(u64, &'static str, Option<&str>)],
) -> (MessageMetadata, Vec<u8>) {
    let mut plain = Vec::new();
    for (sequence, key, value) in messages {
        let single = SingleMessageMetadata {
            properties: vec![KeyValue { key: "h".into(), value: (*key).into() }],
            partition_key: Some((*key).into()),
            payload_size: value.map_or(0, str::len) as i32,
            event_time: Some(5),
            sequence_id: Some(*sequence),
            null_value: value.is_none().then_some(true),
            ..Default::default()
        };
        plain.put_u32(single.encoded_len() as u32);
        plain.extend(single.encode_to_vec());
        plain.extend(value.unwrap_or_default().as_bytes());
    }
    let (metadata, payload) = packed(packing, plain);
    (MessageMetadata { num_messages_in_batch: Some(messages.len() as i32), ..metadata }, payload)
}

fn abc(packing: Option<Packing>) -> Entry {
    let (metadata, payload) = batch(packing, &[(10, "a", Some("1")), (11, "b", Some("")), (12, "c", None)]);
    store(metadata, payload).unwrap()
}

fn values(entry: &Entry) -> Vec<Option<Vec<u8>>> {
    Batch::open(&entry.native_body()).unwrap().records().map(|record| record.value.map(Vec::from)).collect()
}

fn every_packing() -> impl Iterator<Item = Option<Packing>> {
    Packing::ALL.into_iter().map(Some).chain([None])
}

#[test]
fn a_batch_in_any_compression_reads_as_a_native_one() {
    for entry in every_packing().map(abc) {
        assert_eq!(values(&entry), [Some(b"1".into()), Some(vec![]), None]);
        let batch = Batch::open(&entry.native_body()).unwrap();
        let second = batch.records().nth(1).unwrap();
        assert_eq!((second.sequence, second.key), (11, Some(&b"b"[..])));
        assert_eq!((second.publish_time, second.event_time), (Timestamp(77), Some(Timestamp(5))));
        assert_eq!(second.headers.collect::<Vec<_>>(), [("h", Some(&b"b"[..]))]);
        assert_eq!(entry.key_slots().unwrap(), [b"a", b"b", b"c"].map(|key| keys::slot_for(Some(key))));
    }
}

#[test]
fn a_zlib_stream_need_not_be_finished() {
    // As Java's client writes it: a stored block of "abc", and the empty block of a sync flush.
    let stream = [0x78, 0x01, 0, 3, 0, 0xfc, 0xff, b'a', b'b', b'c', 0, 0, 0, 0xff, 0xff];
    assert_eq!(Packing::Zlib.unpack(&stream, 3).unwrap(), b"abc");
    assert!(Packing::Zlib.unpack(&stream, 4).is_err());
}

#[test]
fn a_native_message_keeps_every_field_as_a_pulsar_one() {
    let headers = [("text", Some("é".into())), ("raw", Some(Bytes::from_static(b"\xff"))), ("none", None)];
    let headers = headers.map(|(name, value)| (name.to_owned(), value));
    let mut builder = BatchBuilder::with_capacity(0);
    builder.push(&Draft {
        sequence: 1,
        publish_time: Timestamp(8),
        value: Some(b"skipped"),
        ..Draft::default()
    });
    builder.push(&Draft {
        sequence: 4,
        publish_time: Timestamp(9),
        event_time: Some(Timestamp(3)),
        key: Some(b"\xfe"),
        ordering_key: Some(b"o"),
        headers: &headers,
        value: None,
    });
    let body = builder.finish(Compression::Zstd);
    let envelope = Envelope::native(&BatchHeader::parse(&body).unwrap(), "p".parse().unwrap(), origin());
    let entry = Entry { envelope: Envelope { schema: Some(2), ..envelope }, body };
    let body =
        Body::receive(entry.pulsar_singles(&region("eu")).unwrap().take(1).unwrap().body.joined()).unwrap();

    let message = body.messages().unwrap().next().unwrap().unwrap();
    let metadata = &message.metadata;
    assert_eq!((metadata.sequence_id(), body.metadata.publish_time, metadata.event_time), (4, 9, Some(3)));
    assert_eq!(
        (metadata.null_value(), metadata.ordering_key(), body.metadata.replicated_from()),
        (true, &b"o"[..], "us")
    );
    assert_eq!(message.key().unwrap(), b"\xfe"[..]);
    let properties: Vec<_> =
        metadata.properties.iter().map(|pair| [&pair.key[..], &pair.value].join(&b'=')).collect();
    assert_eq!(properties, ["text=é", "raw.base64=/w==", "none.null="].map(str::as_bytes));
    assert_eq!(body.into_entry("p".parse().unwrap(), origin(), true).unwrap().envelope.schema, Some(2));
}

#[test]
fn a_body_goes_out_untouched_here_and_names_its_region_elsewhere() {
    let entry = abc(Some(Packing::Snappy));
    assert_eq!(entry.pulsar_body(&region("us")).unwrap().joined(), entry.body);
    let copy = Body::receive(entry.pulsar_body(&region("eu")).unwrap().joined()).unwrap();
    assert_eq!(copy.metadata.replicated_from(), "us");
    assert_eq!(copy.payload(), Body::parse(entry.body).unwrap().payload());
}

#[test]
fn only_consecutive_sequences_raise_the_mark_past_a_batch_s_own() {
    let last = |sequences: [u64; 2], highest_sequence_id| {
        let (metadata, payload) = batch(None, &sequences.map(|sequence| (sequence, "k", None)));
        store(MessageMetadata { highest_sequence_id, ..metadata }, payload).unwrap().envelope.last_sequence
    };
    assert_eq!([last([10, 11], None), last([10, 12], None), last([10, 10], None)], [11, 10, 10]);
    assert_eq!(last([10, 12], Some(12)), 12);
}

#[test]
fn an_overlap_is_cut_off_and_compaction_leaves_blanks() {
    for entry in every_packing().map(abc) {
        let rest = entry.after_sequence(10).unwrap().unwrap();
        assert_eq!((rest.envelope.count, rest.envelope.first_sequence), (2, 11));
        assert_eq!(values(&rest), [Some(vec![]), None]);
        assert_eq!(entry.after_sequence(12).unwrap(), None);

        let tombstones: Vec<_> = entry.keys().unwrap().iter().map(|key| key.tombstone).collect();
        assert_eq!(tombstones, [false, true, true]);
        let kept = entry.keeping(&[1002]).unwrap().unwrap();
        assert_eq!(values(&kept), [Some(vec![]), Some(vec![]), None]);
        assert_eq!(kept.keys().unwrap().into_iter().map(|key| key.key.unwrap()).collect::<Vec<_>>(), ["c"]);
    }
}

#[test]
fn the_first_chunk_of_a_compressed_message_says_how_to_unpack_it() {
    let (metadata, payload) = packed(Some(Packing::Zlib), vec![7; 9000]);
    let chunk = MessageMetadata {
        uuid: Some("p-10".into()),
        num_chunks_from_msg: Some(2),
        total_chunk_msg_size: Some(payload.len() as i32),
        chunk_id: Some(0),
        ..metadata
    };
    let batch = Batch::open(&store(chunk, payload[..5].into()).unwrap().native_body()).unwrap();
    let record = batch.records().next().unwrap();
    assert_eq!(record.value, Some(&payload[..5]));
    assert_eq!(PackedValue::of(&record).unwrap().unpack(&payload).unwrap(), [7; 9000]);
}

#[test]
fn what_has_no_native_form_says_why() {
    let why = |metadata, payload| {
        Batch::open(&store(metadata, payload).unwrap().native_body()).unwrap_err().to_string()
    };
    let (metadata, payload) = batch(Some(Packing::Zstd), &[(10, "a", None), (11, "b", None)]);
    let encrypted = MessageMetadata { encryption_keys: vec![Bytes::new()], ..metadata.clone() };
    assert!(why(encrypted, payload.clone()).contains("encrypted"));
    let bomb = MessageMetadata { uncompressed_size: Some(u32::MAX), ..metadata.clone() };
    assert!(why(bomb, payload.clone()).contains("uncompressed"));
    assert!(
        why(MessageMetadata { num_messages_in_batch: Some(3), ..metadata }, payload).contains("cut short")
    );
}

#[test]
fn the_largest_message_converts_and_a_well_compressed_one_stays_small() {
    let (metadata, payload) = packed(None, vec![1; MESSAGE_BYTES_MAX]);
    assert!(values(&store(metadata, payload).unwrap()) == [Some(vec![1; MESSAGE_BYTES_MAX])]);
    let (metadata, payload) = packed(Some(Packing::Zstd), vec![1; 4 << 20]);
    let entry = store(metadata, payload).unwrap();
    assert!(entry.native_body().len() < 1000);
    assert!(values(&entry) == [Some(vec![1; 4 << 20])]);
}

#[test]
fn a_bad_checksum_or_count_is_refused_and_a_missing_checksum_is_added() {
    let body = abc(None).body;
    assert_eq!(Body::receive(body.slice(CHECKSUM_BYTES..)).unwrap().bytes, body);
    assert_eq!(Body::receive(body.slice(..body.len() - 1)).unwrap_err().code(), ErrorCode::DAMAGED);
    for count in [0, -1, 1000] {
        let (metadata, payload) = batch(None, &[(10, "a", None)]);
        assert!(store(MessageMetadata { num_messages_in_batch: Some(count), ..metadata }, payload).is_err());
    }
    let crowded = MessageMetadata { properties: vec![KeyValue::default(); FIELDS_MAX], ..Default::default() };
    assert!(store(crowded, vec![]).unwrap_err().to_string().contains("fields"));
}

#[test]
fn an_empty_or_oversized_body_is_sent_in_a_form_that_clients_take() {
    let stored_unchecked = |(metadata, payload): (MessageMetadata, Vec<u8>)| {
        let body = Body::parse(Parts::new(&metadata, payload.into()).joined()).unwrap();
        body.into_entry("p".parse().unwrap(), origin(), true).unwrap()
    };
    let single = |entry: &Entry| entry.pulsar_singles(&region("us")).unwrap().take(0).unwrap();
    for packing in every_packing() {
        let empty = stored_unchecked(packed(packing, vec![]));
        assert!(empty.is_dropped_by_pulsar_clients() && single(&empty).is_batch);
        assert!(!stored_unchecked(packed(packing, vec![1])).is_dropped_by_pulsar_clients());
    }
    let (metadata, payload) = packed(None, vec![1; MESSAGE_BYTES_MAX + 1]);
    let oversized = stored_unchecked((metadata.clone(), payload.clone()));
    assert!(oversized.is_dropped_by_pulsar_clients());
    assert!(single(&oversized).body.payload.len() <= MESSAGE_BYTES_MAX);
    let encrypted = MessageMetadata { encryption_keys: vec![Bytes::new()], ..metadata };
    assert!(!stored_unchecked((encrypted, payload)).is_dropped_by_pulsar_clients());
}
