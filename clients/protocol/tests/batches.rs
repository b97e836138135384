//! The native batch: round trips, its fixed layout, and bytes that cannot be trusted.

use bytes::Bytes;
use geminga_protocol::batch::{
    self, Batch, BatchBuilder, BatchHeader, Compression, Draft, HEADER_BYTES, Record,
};
use geminga_protocol::keys::slot_for;
use geminga_protocol::limits::{CONVERTED_BYTES_MAX, ENTRY_BYTES_MAX, OPENED_BYTES_MAX};
use geminga_protocol::{ErrorCode, Timestamp, varint};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

#[derive(Clone, Debug, Default, PartialEq)]
struct Message {
    sequence: u64,
    publish_time: Timestamp,
    event_time: Option<Timestamp>,
    key: Option<Bytes>,
    ordering_key: Option<Bytes>,
    headers: Vec<(String, Option<Bytes>)>,
    value: Option<Bytes>,
}

impl Message {
    fn draft(&self) -> Draft<'_> {
        Draft {
            sequence: self.sequence,
            publish_time: self.publish_time,
            event_time: self.event_time,
            key: self.key.as_deref(),
            ordering_key: self.ordering_key.as_deref(),
            headers: &self.headers,
            value: self.value.as_deref(),
        }
    }
}

impl From<Record<'_>> for Message {
    fn from(record: Record<'_>) -> Self {
        let own = |field: Option<&[u8]>| field.map(Bytes::copy_from_slice);
        Self {
            sequence: record.sequence,
            publish_time: record.publish_time,
            event_time: record.event_time,
            key: own(record.key),
            ordering_key: own(record.ordering_key),
            headers: record.headers.map(|(name, value)| (name.into(), own(value))).collect(),
            value: own(record.value),
        }
    }
}

fn build(messages: &[Message], compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::with_capacity(0);
    for draft in messages.iter().map(Message::draft) {
        let before = builder.bytes();
        builder.push(&draft);
        assert!(builder.bytes() - before <= draft.bytes_max());
    }
    builder.finish(compression)
}

fn read(batch: &Bytes) -> Vec<Message> {
    Batch::open(batch).unwrap().records().map(Message::from).collect()
}

fn messages() -> impl Strategy<Value = Vec<Message>> {
    let field = |length_max| option::of(vec(0..2u8, 0..length_max).prop_map(Bytes::from));
    let time = || prop_oneof![0..3u64, any::<u64>()].prop_map(Timestamp);
    let step = prop_oneof![Just(1), 1..1u64 << 50];
    let fields = (
        step,
        time(),
        option::of(time()),
        field(2),
        field(2),
        vec(("[aé]{0,2}", field(3)), 0..3),
        field(200),
    );
    vec(fields, 1..8).prop_map(|all| {
        let mut sequence = 0;
        let message = |(step, publish_time, event_time, key, ordering_key, headers, value)| {
            sequence += step;
            Message { sequence, publish_time, event_time, key, ordering_key, headers, value }
        };
        all.into_iter().map(message).collect()
    })
}

fn compression() -> impl Strategy<Value = Compression> {
    select(vec![Compression::None, Compression::Lz4, Compression::Zstd])
}

#[test]
fn the_layout_is_fixed() {
    let first =
        Message { sequence: 5, publish_time: Timestamp(9), value: Some("v".into()), ..Message::default() };
    let second = Message {
        sequence: 8,
        publish_time: Timestamp(8),
        event_time: Some(Timestamp(300)),
        key: Some("k".into()),
        ordering_key: Some("".into()),
        headers: vec![("h".into(), None)],
        value: None,
    };
    let mut expected = vec![1, 0, 2, 0, 0, 0, 0, 0, 2, 0, 0, 0, 15, 0, 0, 0];
    expected.extend([5u64, 8, 9, 9].into_iter().flat_map(u64::to_le_bytes));
    expected.extend([0x40, 1, b'v']);
    expected.extend([0x3f, 1, 2, 0xac, 0x02, 1, b'k', 0, 1, 1, b'h', 0]);
    assert_eq!(build(&[first, second], Compression::None), expected);
}

/// Only reading is pinned, since a codec's library may compress differently one day.
#[test]
fn compressed_batches_of_the_first_release_are_read() {
    let message =
        Message { key: Some("k".into()), value: Some("v".repeat(100).into()), ..Message::default() };
    let lz4 = "01010100d1a500000100000068000000000000000000000000000000000000000000000000000000\
               00000000000000005f48016b647601004a60767676767676";
    let zstd = "01020100d1a500000100000068000000000000000000000000000000000000000000000000000000\
                000000000000000028b52ffd20685d00002848016b6476010020055a";
    for (compression, golden) in [(Compression::Lz4, lz4), (Compression::Zstd, zstd)] {
        let byte = |at| u8::from_str_radix(&golden[at..at + 2], 16).unwrap();
        let stored: Bytes = (0..golden.len()).step_by(2).map(byte).collect();
        assert_eq!(read(&stored), std::slice::from_ref(&message));
        let header = BatchHeader::parse(&stored).unwrap();
        assert_eq!(header.compression, compression);
        assert_eq!(header.key_slot, Some(slot_for(Some(b"k"))));
    }
}

#[test]
fn compression_is_kept_only_where_it_helps() {
    for compression in [Compression::Lz4, Compression::Zstd] {
        let used = |value: Vec<u8>| {
            let batch = build(&[Message { value: Some(value.into()), ..Message::default() }], compression);
            BatchHeader::parse(&batch).unwrap().compression
        };
        assert_eq!((used(vec![0; 1000]), used(vec![0])), (compression, Compression::None));
    }
}

#[test]
fn an_unknown_version_and_an_oversized_batch_are_refused_by_name() {
    let mut batch = build(&[Message::default()], Compression::None).to_vec();
    batch[0] = 9;
    let error = BatchHeader::parse(&batch).unwrap_err();
    assert!(error.code() == ErrorCode::UNSUPPORTED && error.to_string().contains("version 9"), "{error}");
    assert_eq!(batch::check(&vec![1; ENTRY_BYTES_MAX + 1].into()).unwrap_err().code(), ErrorCode::TOO_LARGE);
    let unreadable = BatchHeader::parse(&vec![1; CONVERTED_BYTES_MAX + 1]).unwrap_err();
    assert_eq!(unreadable.code(), ErrorCode::TOO_LARGE);
}

#[test]
fn a_batch_cannot_expand_past_the_limits_or_its_stated_size() {
    for compression in [Compression::Lz4, Compression::Zstd] {
        let bomb = build(
            &[Message { value: Some(vec![0; ENTRY_BYTES_MAX].into()), ..Message::default() }],
            compression,
        );
        assert!(bomb.len() < 100_000 && batch::check(&bomb).is_err());
        assert!(Batch::open(&bomb).is_ok(), "another protocol's batch may convert to this");
        let mut overstated = bomb.to_vec();
        overstated[12..16].copy_from_slice(&(OPENED_BYTES_MAX as u32 + 1).to_le_bytes());
        assert!(BatchHeader::parse(&overstated).is_err());
        let mut understated = bomb.to_vec();
        understated[12..16].copy_from_slice(&1000u32.to_le_bytes());
        assert!(Batch::open(&understated.into()).is_err());
    }
}

#[test]
fn a_varint_that_is_cut_short_or_overflows_is_refused() {
    let overflowing = [[0xff; 9].as_slice(), &[2]].concat();
    for mut input in [&[][..], &[0x80], &[0x80; 11], &overflowing] {
        assert_eq!(varint::take(&mut input), None);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_varint_round_trips(value: u64, shift in 0..64u32) {
        let mut bytes = Vec::new();
        varint::put(&mut bytes, value >> shift);
        let input = &mut &bytes[..];
        prop_assert_eq!((varint::take(input), input.len()), (Some(value >> shift), 0));
    }

    #[test]
    fn messages_round_trip_and_the_header_describes_them(messages in messages(), compression in compression()) {
        let batch = build(&messages, compression);
        prop_assert_eq!(&read(&batch), &messages);

        let header = batch::check(&batch).unwrap();
        let routing_key = |message: &Message| message.ordering_key.clone().or(message.key.clone());
        let shared = messages.iter().all(|message| routing_key(message) == routing_key(&messages[0]));
        prop_assert_eq!(header.key_slot, shared.then(|| slot_for(routing_key(&messages[0]).as_deref())));
        prop_assert_eq!(header.count as usize, messages.len());
        prop_assert_eq!(Some(header.max_time), messages.iter().map(|message| message.publish_time).max());
        let earliest = messages.iter().map(|message| message.publish_time).min().unwrap();
        prop_assert_eq!(header.min_time().0, if earliest == messages[0].publish_time { earliest.0 } else { 0 });
    }

    #[test]
    fn a_walk_resumes_from_any_place(messages in messages(), at: Index) {
        let (batch, at) = (Batch::open(&build(&messages, Compression::None)).unwrap(), at.index(messages.len()));
        let mut records = batch.records();
        records.by_ref().take(at).for_each(drop);
        prop_assert_eq!(batch.records_from(records.place()).map(Message::from).collect::<Vec<_>>(), &messages[at..]);
    }

    #[test]
    fn filtering_keeps_the_chosen_messages_unchanged(mut messages in messages(), compression in compression()) {
        let filtered = Batch::open(&build(&messages, compression)).unwrap().filter(|record| record.sequence % 2 == 0);
        messages.retain(|message| message.sequence % 2 == 0);
        prop_assert_eq!(filtered.as_ref().map(read).unwrap_or_default(), messages);
    }

    #[test]
    fn a_batch_that_is_cut_short_or_padded_is_refused(messages in messages(), compression in compression(), at: Index) {
        let batch = build(&messages, compression);
        prop_assert!(Batch::open(&batch.slice(..at.index(batch.len()))).is_err());
        prop_assert!(Batch::open(&[&batch[..], &[0]].concat().into()).is_err());
    }

    #[test]
    fn a_damaged_batch_is_refused_or_agrees_with_its_header(
        messages in messages(),
        compression in compression(),
        damage in vec((any::<Index>(), any::<u8>(), any::<bool>()), 16),
    ) {
        for (at, byte, in_header) in damage {
            let mut bytes = build(&messages, compression).to_vec();
            let at = at.index(if in_header { HEADER_BYTES } else { bytes.len() });
            bytes[at] = byte;
            let Ok(batch) = Batch::open(&bytes.into()) else { continue };
            let found: Vec<_> = batch.records().map(Message::from).collect();
            prop_assert_eq!(found.len(), batch.header().count as usize);
            prop_assert!(found.is_sorted_by(|a, b| a.sequence < b.sequence));
            prop_assert_eq!(found.last().map(|last| last.sequence), Some(batch.header().last_sequence));
            // A broker rebuilds batches that it splits, which must not trip the builder's checks.
            prop_assert_eq!(read(&batch.filter(|_| true).unwrap()), found);
        }
    }
}
