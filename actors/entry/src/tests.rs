use geminga_protocol::batch::{Batch, BatchBuilder, BatchHeader, Compression, Draft};
use geminga_protocol::messaging::Chunk;
use geminga_protocol::transaction::{Outcome, Portion, TransactionId};
use geminga_protocol::{ErrorCode, Origin, Timestamp, keys};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Messages with sequences from 10 and publish times from 100, at offsets from 1000.
fn entry(messages: &[(&str, Option<&str>)]) -> Entry {
    let mut builder = BatchBuilder::with_capacity(0);
    for (index, (key, value)) in (0..).zip(messages) {
        builder.push(&Draft {
            sequence: 10 + index,
            publish_time: Timestamp(100 + index),
            key: Some(key.as_bytes()),
            value: value.map(str::as_bytes),
            ..Draft::default()
        });
    }
    let body = builder.finish(Compression::Lz4);
    let origin = Origin { region: "us".parse().unwrap(), epoch: u64::MAX };
    let mut envelope = Envelope::native(&BatchHeader::parse(&body).unwrap(), "p".parse().unwrap(), origin);
    envelope.offset = 1000;
    Entry { envelope, body }
}

fn values(entry: &Entry) -> Vec<Option<String>> {
    let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
    Batch::open(&entry.body).unwrap().records().map(|record| record.value.map(text)).collect()
}

#[test]
fn every_field_survives_encoding() {
    let mut entry = entry(&[("a", Some("1")), ("a", Some("2")), ("a", None)]);
    assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    (entry.envelope.format, entry.envelope.deduplicated) = (Format::Pulsar, false);
    entry.envelope.kafka_sequence = Some(KafkaSequence { producer: u64::MAX, epoch: 3, sequence: 9 });
    entry.envelope.time_mark = Timestamp(u64::MAX);
    (entry.envelope.min_time, entry.envelope.max_time) = (Timestamp(3), Timestamp(5));
    entry.envelope.deliver_at = Some(Timestamp(7));
    entry.envelope.chunk = Some(Chunk { message: u64::MAX, index: 1, count: 2, total_bytes: 9 });
    entry.envelope.kept = Some(vec![0..1, 2..3]);
    entry.envelope.schema = Some(0);
    entry.envelope.origin_time = Some(Timestamp(0));
    entry.envelope.overruled = vec![0, 2];
    (entry.envelope.origin_sequence, entry.envelope.compacted_before) = (9, 9);
    entry.envelope.trace = Some("00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01".parse().unwrap());
    for regions in [vec![], vec!["eu".parse().unwrap(), "ap".parse().unwrap()]] {
        entry.envelope.regions = Some(regions);
        assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    }
}

#[test]
fn unknown_tags_survive_being_stored_again_cut_and_compacted() {
    const TAGS: &[u8] = &[99, 2, 7, 7, 31, 0, 0x80, 1, 1, 9];
    let known = entry(&[("a", Some("1")), ("b", Some("2"))]);
    let head = Bytes::from([&known.encode().head[..], TAGS].concat());
    let newer = Entry::decode(EntryData { head: head.clone(), body: known.body }).unwrap();
    assert_eq!(Envelope { unknown_tags: UnknownTags::default(), ..newer.envelope.clone() }, known.envelope);
    assert_eq!(newer.encode().head, head);
    for rewritten in [newer.keeping(&[1001]), newer.after_sequence(10)] {
        let rewritten = rewritten.unwrap().unwrap().encode().head;
        assert!(rewritten != head && rewritten.ends_with(TAGS), "{rewritten:?}");
    }
}

#[test]
fn an_unknown_tag_that_must_be_understood_is_refused_by_name() {
    let head = [&entry(&[("a", Some("1"))]).encode().head[..], &[99, 1, 63, 63, 1, 7]].concat();
    let error = format::decode(&head).unwrap_err();
    assert_eq!(error.code(), ErrorCode::UNSUPPORTED);
    assert!(error.to_string().contains("envelope tag 63"), "{error}");
}

#[test]
fn the_tags_of_compaction_keep_their_bytes() {
    let mut entry = entry(&[("a", Some("1")), ("b", Some("2"))]);
    entry.envelope.origin_sequence = 9;
    let plain = entry.encode().head;
    entry.envelope.origin_time = Some(Timestamp(7));
    entry.envelope.compacted_before = 8;
    entry.envelope.overruled = vec![1];
    assert_eq!(entry.emptied().encode().head, [&plain[..], &[13, 1, 7, 14, 1, 8, 15, 1, 1, 5, 0]].concat());
}

#[test]
fn an_unknown_version_is_refused_by_name() {
    let mut head = entry(&[("a", Some("1"))]).encode().head.to_vec();
    head[0] = 9;
    let error = format::decode(&head).unwrap_err();
    assert_eq!(error.code(), ErrorCode::UNSUPPORTED);
    assert!(error.to_string().contains("envelope version 9"), "{error}");
}

#[test]
fn mixed_keys_get_a_slot_each() {
    let slot = |key: &str| keys::slot_for(Some(key.as_bytes()));
    assert_eq!(entry(&[("a", None), ("b", None)]).key_slots().unwrap(), [slot("a"), slot("b")]);
    assert_eq!(entry(&[("a", None), ("a", None)]).envelope.key_slot, Some(slot("a")));
}

#[test]
fn an_overlap_is_cut_off_the_front() {
    let whole = entry(&[("a", Some("1")), ("b", Some("2")), ("b", Some("3"))]);
    let rest = whole.after_sequence(10).unwrap().unwrap();
    assert_eq!((rest.envelope.count, rest.envelope.first_sequence), (2, 11));
    assert_eq!(values(&rest), [Some("2".into()), Some("3".into())]);
    assert_eq!(whole.after_sequence(12).unwrap(), None);
}

#[test]
fn compaction_masks_messages_and_keeps_their_places() {
    let whole = entry(&[("a", Some("1")), ("b", Some("2")), ("c", None), ("d", Some("4"))]);
    let kept = whole.keeping(&[1001, 1002]).unwrap().unwrap();
    assert_eq!(values(&kept), [None, Some("2".into()), None, None]);
    assert_eq!((kept.envelope.end(), kept.envelope.offsets_from(0).pop()), (1004, Some(1001..1003)));
    let keys: Vec<_> = kept.keys().unwrap().iter().map(|key| (key.offset, key.tombstone)).collect();
    assert_eq!(keys, [(1001, false), (1002, true)]);
    assert_eq!(whole.first_published(Timestamp(102), 0).unwrap(), Some((1002, Timestamp(102))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_envelope_is_refused_or_still_coherent(edits in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let mut head = entry(&[("a", Some("1"))]).encode().head.to_vec();
        for (at, byte) in edits {
            let at = at % head.len();
            head[at] = byte;
        }
        if let Ok(envelope) = format::decode(&head) {
            prop_assert!(envelope.end() > envelope.offset);
            prop_assert_eq!(format::decode(&format::encode(&envelope)).unwrap(), envelope);
        }
    }
}

#[test]
fn an_envelope_keeps_its_bytes() {
    let mut entry = entry(&[("a", Some("1")), ("b", Some("2")), ("c", None)]);
    let envelope = &mut entry.envelope;
    envelope.append_time = Timestamp(11);
    envelope.min_time = Timestamp(16);
    envelope.max_time = Timestamp(20);
    envelope.time_mark = Timestamp(25);
    envelope.producer_epoch = 12;
    envelope.origin.epoch = 13;
    envelope.origin_sequence = 14;
    envelope.deduplicated = false;
    envelope.kafka_sequence = Some(KafkaSequence { producer: 21, epoch: 22, sequence: 23 });
    envelope.key_slot = Some(24);
    envelope.deliver_at = Some(Timestamp(26));
    envelope.chunk = Some(Chunk { message: 27, index: 28, count: 29, total_bytes: 30 });
    envelope.regions = Some(vec!["eu".parse().unwrap()]);
    envelope.restricted_before = vec![("ap".parse().unwrap(), 34)];
    envelope.returned = true;
    envelope.kept = Some(vec![0..1, 2..3]);
    envelope.schema = Some(31);
    envelope.trace = Some(geminga_protocol::trace::TraceContext::new([32; 16], [33; 8], true));
    for (format, number) in [(Format::Native, 0), (Format::Pulsar, 1), (Format::Kafka, 2)] {
        entry.envelope.format = format;
        let golden: &[&[u8]] = &[
            &[1, number, 0xe8, 0x07, 3, 11, 20, 5],
            &[1, b'p', 12, 10, 2],
            &[2, b'u', b's', 13, 14],
            // Each tag, with its length and its value.
            &[10, 1, 4],
            &[7, 0],
            &[9, 3, 21, 22, 23],
            &[1, 1, 24],
            &[2, 1, 26],
            &[3, 4, 27, 28, 29, 30],
            &[4, 3, 2, b'e', b'u'],
            &[11, 4, 2, b'a', b'p', 34],
            &[12, 0],
            &[5, 4, 0, 1, 2, 3],
            &[6, 1, 31],
            &[8, 24],
            &[32; 16],
            &[33; 8],
        ];
        assert_eq!(entry.encode().head, golden.concat());
        assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    }
}

#[test]
fn a_part_in_a_transaction_keeps_its_tag() {
    let (mut entry, id) = (entry(&[("k", None)]), TransactionId(9));
    let plain = entry.encode().head;
    for (part, tag) in [
        (Transactional::Messages(id), 32),
        (Transactional::Marker(id, Outcome::Commit), 33),
        (Transactional::Marker(id, Outcome::Abort), 34),
    ] {
        entry.envelope.transaction = Some(part);
        assert_eq!(entry.encode().head, [&plain[..], &[tag, 1, 9]].concat());
        assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    }
}

#[test]
fn what_other_regions_are_told_of_a_transaction_keeps_its_tags() {
    let (mut entry, id) = (entry(&[("k", None)]), TransactionId(9));
    let plain = entry.encode().head;
    let origin = Origin { region: "us".parse().unwrap(), epoch: 3 };
    let next = Portion { topic: "a/b/c".parse().unwrap(), partition: 4, origin, end: 5 };
    for (crossing, tagged) in [
        (Crossing::Messages(id), &b"\x10\x01\x09"[..]),
        (Crossing::Marker(id, vec![next]), b"\x11\x0d\x09\x05a/b/c\x02us\x03\x04\x05"),
    ] {
        entry.envelope.crossing = Some(crossing.into());
        assert_eq!(entry.encode().head, [&plain[..], tagged].concat());
        assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    }
}
