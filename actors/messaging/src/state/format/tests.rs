//! The stored bytes, pinned. Those of version 1 were written by Geminga 0.1.0's code.

#![allow(clippy::needless_update, reason = "a working type can gain a field with no change here")]

use std::ops::Range;

use geminga_catalog::SubscriptionKind;
use geminga_ledger::LedgerId;
use geminga_log::fixtures::seeded;
use geminga_log::{
    Checkpoint, ChunkSpans, Delays, Frontier, IdSet, KafkaProducerState, OffsetSet, ProducerState,
    ProducerStates, Segment, StoredBatch, Watermarks,
};
use geminga_protocol::admin::Commit;
use geminga_protocol::{Origin, Timestamp};
use proptest::prelude::*;

use super::*;
use crate::state::{
    AckChange, Cursor, CursorChange, Epoch, Grant, GroupChange, GroupState, ReplicatedAcks, State,
    SubscriptionId, SubscriptionState,
};
use crate::state::{AckUpdate, Cause, Generation, Progress, Reached};

const VERSION_1: &[u8] = include_bytes!("golden/state-1.bin");
const VERSION_2: &[u8] = include_bytes!("golden/state-2.bin");

fn origin(region: &str, epoch: u64) -> Origin {
    Origin { region: region.parse().unwrap(), epoch }
}

fn offsets(runs: &[Range<u64>]) -> OffsetSet {
    runs.iter().cloned().collect()
}

fn frontier(us: u64) -> Frontier {
    [(origin("us", u64::MAX), us), (origin("eu", 2), us + 1)].into()
}

fn ids(first: u64) -> IdSet {
    let mut ids = IdSet::default();
    ids.insert_range(&origin("us", u64::MAX), first..first + 3);
    ids.insert_range(&origin("eu", 2), 1..2);
    ids.insert_range(&origin("eu", 2), first + 5..first + 7);
    ids
}

fn generation() -> Generation {
    let seek = Some((41, "eu".parse().unwrap()));
    Generation { deletions: 40, alive: true, seek, deleted: Timestamp(42), ..Default::default() }
}

fn progress() -> Progress {
    Progress {
        offset: 50,
        note: vec![1, 200],
        lost_below: 51,
        acks_since: Some(Timestamp(52)),
        incarnation: Some(53),
        over_quota: true,
        ..Default::default()
    }
}

fn commit() -> Commit {
    Commit { offset: -2, metadata: "note".into() }
}

fn subscription(name: &str, group: Option<GroupState>) -> SubscriptionState {
    let cursor = Cursor {
        floor: 10,
        above: offsets(&[12..15, 1 << 33..(1 << 33) + 2]),
        redeliveries: [(1, offsets(&[10..11])), (3, offsets(&[16..18]))].into(),
        seeks: 19,
        acked_from: 10,
        ..Default::default()
    };
    SubscriptionState {
        name: name.parse().unwrap(),
        replicated: group.is_none(),
        cursor,
        group,
        is_share_group: false,
    }
}

fn state() -> State {
    let group =
        GroupState { commit: Some(commit()), covered_to: 20, is_overtaken: true, ..Default::default() };
    let acks = |seek_due: bool| ReplicatedAcks {
        generation: Generation {
            kind: SubscriptionKind::of(seek_due, false),
            alive: !seek_due,
            ..generation()
        },
        start: seek_due.then(|| frontier(30)),
        start_offset: 32,
        acked: ids(33),
        untranslated: offsets(&[34..35]),
        seek_due,
        skipping: frontier(36),
        waiting: ids(38),
        overruled: !seek_due,
        ..Default::default()
    };
    let subscriptions = [(1, subscription("s", None)), (u64::MAX, subscription("g", Some(group)))];
    State {
        subscriptions: subscriptions.into_iter().map(|(id, state)| (SubscriptionId(id), state)).collect(),
        remotes: [("ap".into(), Progress::default()), ("eu".into(), progress())].into(),
        epoch: Epoch { number: 4, grant: Grant::Held },
        replicated_acks: [
            ("g".parse().unwrap(), acks(true).into()),
            ("s".parse().unwrap(), acks(false).into()),
        ]
        .into(),
        absent: ["sa".into()].into(),
        ..Default::default()
    }
}

fn segment() -> Segment {
    Segment {
        end: 82,
        entries: 83,
        bytes: 84,
        first_append: Timestamp(85),
        last_append: Timestamp(86),
        min_time: Timestamp(87),
        max_time: Timestamp(88),
        lateness_ms: 89,
        origins: vec![(origin("us", 1), 90..91)],
        ..Segment::empty(LedgerId(80), 81)
    }
}

fn checkpoint() -> Checkpoint {
    let whole = ProducerState { sequence: Some(0), seen: Timestamp(66), ..Default::default() };
    let chunked = ProducerState { chunks: Some((67, 68)), ..Default::default() };
    let batches = [StoredBatch { sequence: 71, count: 72, offset: 73 }].into();
    Checkpoint {
        watermarks: Watermarks { start: 60, deleted_to: 61, committed: 62 },
        unsealed: vec![segment()],
        last_append: Timestamp(63),
        origins: frontier(64),
        producers: ProducerStates {
            named: [("p".parse().unwrap(), whole), ("q".parse().unwrap(), chunked)].into(),
            kafka: [(
                69,
                KafkaProducerState { epoch: 70, batches, seen: Timestamp(74), ..Default::default() },
            )]
            .into(),
        },
        delays: Delays { pages: [(Timestamp(75), offsets(&[5..7]))].into(), all: offsets(&[5..7, 9..10]) },
        out_of_order: offsets(&[76..77]),
        chunk_spans: ChunkSpans::from_iter([(77, (78, 79))]),
        ..Default::default()
    }
}

/// Every kind of change that version 1 has, with another value in every field.
fn changes() -> Vec<Change> {
    let id = SubscriptionId(7);
    let mut changes = vec![
        Change::Snapshot(Box::new(state())),
        Change::Checkpoint(Box::new(checkpoint())),
        Change::Subscribed(id, subscription("t", Some(GroupState::default()))),
        Change::Unsubscribed(SubscriptionId(0)),
        Change::Remote("eu".into(), Some(progress())),
        Change::Remote("eu".into(), Some(Progress::default())),
        Change::Remote("eu".into(), None),
        Change::Epoch(Epoch { number: 0, grant: Grant::Shared }),
        Change::Epoch(Epoch { number: 5, grant: Grant::Left }),
        Change::ProducerRetired("p".parse().unwrap()),
        Change::Start(0),
        Change::Start(8),
        Change::Acks("s".parse().unwrap(), None),
    ];
    let of_cursors = [
        CursorChange::Acked(offsets(&[0..1])),
        CursorChange::Skipped(offsets(&[])),
        CursorChange::Redelivered(offsets(&[1..2, 4..9])),
        CursorChange::Sought(0),
        CursorChange::AckedElsewhere(offsets(&[3..4])),
        CursorChange::Stamped(9),
    ];
    let of_claims = [
        AckChange::Began(generation(), Some(0)),
        AckChange::Began(Generation::default(), None),
        AckChange::Started(Frontier::new()),
        AckChange::Received(ids(1)),
        AckChange::Translated(offsets(&[2..3]), ids(3)),
        AckChange::Applied(frontier(4)),
        AckChange::Pruned(frontier(6)),
        AckChange::Renewed(8),
        AckChange::Committed(offsets(&[9..10])),
        AckChange::Passed(frontier(11)),
    ];
    let of_groups = [
        GroupChange::Committed(commit(), 3),
        GroupChange::Reset,
        GroupChange::AckedElsewhere(offsets(&[4..5]), 6),
    ];
    changes.extend(of_cursors.map(|change| Change::Cursor(id, change)));
    changes.extend(of_claims.map(|change| Change::Acks("s".parse().unwrap(), Some(change))));
    changes.extend(of_groups.map(|change| Change::Group(id, change)));
    changes
}

fn read(version: u8, record: &[u8]) -> Result<Vec<Change>> {
    Decoder::default().push(&EntryData { head: vec![version, 1].into(), body: record.to_vec().into() })
}

#[test]
fn version_1_is_read_whole() {
    assert_eq!(read(1, VERSION_1).unwrap(), changes());
    assert_eq!(read(1, &[0]).unwrap(), []);
}

#[test]
fn version_2_keeps_its_bytes() {
    assert_eq!(encode(&changes()), [EntryData { head: vec![2, 1].into(), body: VERSION_2.into() }]);
    assert_eq!(read(2, VERSION_2).unwrap(), changes());
}

#[test]
fn deleted_ids_keep_their_bytes() {
    let mut checkpoint = Checkpoint::default();
    checkpoint.deleted.insert_range(&origin("us", 1), 5..8);
    let changes = [Change::Checkpoint(Box::new(checkpoint))];
    let body = encode(&changes).remove(0).body;
    let field = b"\x62\x17\x0a\x15\x0a\x0d\x0a\x02us\x11\x01\0\0\0\0\0\0\0\x12\x04\x08\x05\x10\x03";
    assert!(body.ends_with(field), "{body:x}");
    assert_eq!(read(2, &body).unwrap(), changes);
}

#[test]
fn values_keep_their_bytes() {
    let state = State { values: [("k".into(), "v".into())].into(), ..State::default() };
    let changes = [
        Change::Snapshot(Box::new(state)),
        Change::Value("k".into(), Some(Bytes::new())),
        Change::Value("k".into(), None),
    ];
    let golden = b"\x0a\x0c\x0a\x0a\x1a\0\x32\x06\x0a\x01k\x12\x01v\
                   \x0a\x07\x6a\x05\x0a\x01k\x12\0\x0a\x05\x6a\x03\x0a\x01k";
    assert_eq!(encode(&changes)[0].body, golden[..]);
    assert_eq!(read(2, golden).unwrap(), changes);
}

#[test]
fn staged_commits_keep_their_bytes() {
    use geminga_protocol::transaction::{Outcome, TransactionId};

    use crate::state::{Staged, StagedCommit, commit_at};

    let (transaction, group) = (TransactionId(1), SubscriptionId(2));
    let staged = StagedCommit { transaction, group, commit: commit_at(0), is_from_outside: true };
    let changes = [
        Change::Snapshot(Box::new(State { staged: Staged(vec![staged.clone()]), ..State::default() })),
        Change::Staged(staged),
        Change::Unstaged(transaction, group, Outcome::Commit),
    ];
    let golden = b"\x0a\x15\x0a\x13\x1a\0\x3a\x0f\x09\x01\0\0\0\0\0\0\0\x10\x02\x1a\0\x20\x01\
                   \x0a\x11\x72\x0f\x09\x01\0\0\0\0\0\0\0\x10\x02\x1a\0\x20\x01\
                   \x0a\x0f\x7a\x0d\x09\x01\0\0\0\0\0\0\0\x10\x02\x18\x01";
    assert_eq!(encode(&changes)[0].body, golden[..]);
    assert_eq!(read(2, golden).unwrap(), changes);
}

#[test]
fn what_a_home_and_a_standby_record_keeps_its_bytes() {
    use crate::state::{Cut, Repair, SharedLog};

    let shared = SharedLog {
        namespace: "a/b".parse().unwrap(),
        home: 1,
        log: geminga_log::LogId(origin("us", 2)),
        number: 3,
        earlier: Some((4, 5)),
        earlier_namesakes: 6,
        producer_scope: origin("us", 7),
        term: 8,
        writer: 9,
        step: 10,
        confirmed_to: 11,
    };
    let repair = |cut| Repair { home: 12, tombstones_from: 13, has_losses: true, cut };
    let state = State { shared: Some(shared.into()), repair: Some(repair(None)), ..State::default() };
    let changes = [
        Change::Snapshot(Box::new(state)),
        Change::Step(14, 15),
        Change::Repair(repair(Some(Cut::Back { end: 16, earliest: 17 }))),
        Change::Repair(repair(Some(Cut::Restart(0)))),
    ];
    let golden = include_bytes!("golden/home.bin");
    assert_eq!(encode(&changes)[0].body, golden[..]);
    assert_eq!(read(2, golden).unwrap(), changes);
}

#[test]
fn where_a_reader_began_keeps_its_bytes() {
    let changes = [Change::ReaderBegan(geminga_log::compaction::ReaderKey(1), 2)];
    let golden = b"\x0a\x0d\x62\x0b\x09\x01\0\0\0\0\0\0\0\x10\x02";
    assert_eq!(encode(&changes)[0].body, golden[..]);
    assert_eq!(read(2, golden).unwrap(), changes);
}

#[test]
fn a_record_with_no_changes_is_still_an_entry() {
    assert_eq!(encode(&[]), [EntryData { head: vec![2, 1].into(), body: Bytes::new() }]);
    assert_eq!(read(2, &[]).unwrap(), []);
}

#[test]
fn an_unknown_field_is_passed_over() {
    // An epoch whose number is 5, and whose field 15 is 1.
    let changes = read(2, &[0x0a, 6, 0x3a, 4, 0x08, 5, 0x78, 1]).unwrap();
    assert_eq!(changes, [Change::Epoch(Epoch { number: 5, grant: Grant::Shared })]);
}

#[test]
fn what_a_later_version_means_is_refused_by_name_and_not_as_damage() {
    // 0xf8 0x07 starts field 127.
    for (version, record, named) in [
        (7, &[0][..], "a record of version 7"),
        (2, &[0x0a, 3, 0xf8, 0x07, 1], "a kind of change that"),
        (2, &[0x0a, 5, 0x2a, 3, 0xf8, 0x07, 1], "a kind of change to a cursor"),
        (2, &[0x0a, 5, 0x52, 3, 0xf8, 0x07, 1], "a kind of change to replicated acks"),
        (2, &[0x0a, 5, 0x5a, 3, 0xf8, 0x07, 1], "a kind of change to a group"),
        (2, &[0x0a, 4, 0x3a, 2, 0x10, 9], "a grant to producers of kind 9"),
    ] {
        let error = read(version, record).unwrap_err();
        assert_eq!(error.code(), ErrorCode::UNSUPPORTED, "{error}");
        assert!(error.to_string().contains(named), "{error}");
    }
    assert_eq!(read(2, &VERSION_2[..100]).unwrap_err().code(), ErrorCode::DAMAGED);
}

#[test]
fn a_run_too_long_for_a_few_bytes_is_stored_as_a_bitmap_and_refused_as_a_run() {
    let change = [Change::Cursor(SubscriptionId(1), CursorChange::Skipped((5..(1 << 32) + 6).into()))];
    assert_eq!(read(2, &encode(&change)[0].body).unwrap(), change);
    let run_of_two_to_the_35 = [0x0a, 11, 0x2a, 9, 0x12, 7, 0x10, 0x80, 0x80, 0x80, 0x80, 0x80, 1];
    assert!(read(2, &run_of_two_to_the_35).unwrap_err().to_string().contains("too long"));
}

#[test]
fn a_claim_keeps_its_bytes() {
    let update = AckUpdate {
        subscription: "s".parse().unwrap(),
        generation: generation(),
        start: Some(frontier(1)),
        acked: ids(3),
    };
    let golden = include_bytes!("golden/update.bin");
    assert_eq!(tagged::AckUpdate::from(&update).encode_to_vec(), golden);
    assert_eq!(AckUpdate::try_from(tagged::AckUpdate::decode(&golden[..]).unwrap()).unwrap(), update);
}

#[test]
fn a_cursor_keeps_where_its_acks_begin() {
    let mut state = subscription("s", None);
    state.cursor = Cursor { floor: 7, acked_from: 3, ..Cursor::default() };
    let changes = [Change::Subscribed(SubscriptionId(1), state)];
    let record = encode(&changes).swap_remove(0).body;
    assert!(record.ends_with(&[0x08, 7, 0x12, 0, 0x28, 3]), "{record:x?}");
    assert_eq!(read(2, &record).unwrap(), changes);
}

#[test]
fn acks_in_a_transaction_keep_their_bytes() {
    let (id, acked) = (geminga_protocol::transaction::TransactionId(9), offsets(&[7..8]));
    let set = tagged::Offsets::from(&acked).encode_length_delimited_to_vec();
    let staged = [b"\x09\x09\0\0\0\0\0\0\0\x12", &set[..]].concat();
    let field = |key: u8| [&[key, staged.len() as u8], &staged[..]].concat();
    let mut state = subscription("s", None);
    state.cursor = Cursor::default();
    state.cursor.apply(&CursorChange::Staged(id, acked.clone()));
    for (change, end) in [
        (Change::Cursor(SubscriptionId(1), CursorChange::Staged(id, acked)), field(0x42)),
        (Change::Cursor(SubscriptionId(1), CursorChange::Unstaged(id)), b"\x49\x09\0\0\0\0\0\0\0".to_vec()),
        (Change::Subscribed(SubscriptionId(1), state), field(0x32)),
    ] {
        let changes = [change];
        let record = encode(&changes).swap_remove(0).body;
        assert!(record.ends_with(&end), "{record:x?}");
        assert_eq!(read(2, &record).unwrap(), changes);
    }
}

#[test]
fn a_switchover_a_split_and_how_far_a_group_has_got_keep_their_bytes() {
    let continued = |cause| {
        let generation = Generation { cause, ..Generation::default() };
        Change::Acks("s".parse().unwrap(), Some(AckChange::Continued(generation)))
    };
    let reached = Reached { offset: 7, at: Some(Timestamp(8)) };
    let group = GroupState { reached: Some(Reached { at: None, ..reached }), ..GroupState::default() };
    for (change, end) in [
        (continued(Cause::Switchover), &[0x6a, 2, 0x30, 1][..]),
        (continued(Cause::Split), &[0x6a, 2, 0x30, 2]),
        (Change::Group(SubscriptionId(1), GroupChange::Reached(reached)), &[0x2a, 4, 0x08, 7, 0x10, 8]),
        (Change::Subscribed(SubscriptionId(1), subscription("g", Some(group))), &[0x2a, 4, 0x22, 2, 0x08, 7]),
    ] {
        let changes = [change];
        let record = encode(&changes).swap_remove(0).body;
        assert!(record.ends_with(end), "{record:x?}");
        assert_eq!(read(2, &record).unwrap(), changes);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_damaged_record_is_refused_or_can_be_stored_again(
        version in 1..=2u8,
        edits in prop::collection::vec(any::<(usize, u8)>(), 1..4),
    ) {
        let mut record = [VERSION_1, VERSION_2][usize::from(version) - 1].to_vec();
        for (at, byte) in edits {
            let at = at % record.len();
            record[at] = byte;
        }
        if let Ok(changes) = read(version, &record) {
            prop_assert_eq!(read(2, &encode(&changes)[0].body).unwrap().len(), changes.len());
        }
    }
}
