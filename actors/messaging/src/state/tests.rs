use std::collections::{BTreeMap, BTreeSet};

use geminga_log::OffsetSet;
use geminga_log::fixtures::seeded;
use proptest::prelude::*;

use super::format::{Decoder, encode};
use super::*;

/// Offsets around this one cross from one 32-bit half of the set to the next.
const BASE: u64 = (1 << 32) - 100;

fn change() -> impl Strategy<Value = CursorChange> {
    let range = (0..200u64, 0..30u64).prop_map(|(start, length)| BASE + start..BASE + start + length);
    let offsets = prop::collection::vec(range, 0..4).prop_map(OffsetSet::from_iter);
    prop_oneof![
        6 => offsets.clone().prop_map(CursorChange::Acked),
        1 => offsets.clone().prop_map(CursorChange::Skipped),
        1 => (0..2u64, offsets.clone()).prop_map(|(id, offsets)| {
            // No offset is in two transactions.
            let own = offsets.iter().filter(|offset| offset % 2 == id).map(|offset| offset..offset + 1);
            CursorChange::Staged(TransactionId(id), own.collect())
        }),
        1 => (0..2u64).prop_map(|id| CursorChange::Unstaged(TransactionId(id))),
        3 => offsets.prop_map(CursorChange::Redelivered),
        1 => (BASE..BASE + 200).prop_map(CursorChange::Sought),
    ]
}

fn decode(entries: &[geminga_ledger::EntryData]) -> Vec<Change> {
    let mut decoder = Decoder::default();
    entries.iter().flat_map(|entry| decoder.push(entry).unwrap()).collect()
}

fn subscribed(cursor: Cursor) -> Change {
    Change::Subscribed(
        SubscriptionId(1),
        SubscriptionState {
            name: "s".parse().unwrap(),
            replicated: false,
            cursor,
            group: None,
            is_share_group: false,
        },
    )
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_cursor_agrees_with_a_plain_set(changes in prop::collection::vec(change(), 1..40)) {
        let window = BASE..BASE + 240;
        let mut cursor = Cursor::at(BASE);
        let (mut done, mut counts) = (BTreeSet::new(), BTreeMap::<u64, u32>::new());
        for change in &changes {
            cursor.apply(change);
            match change {
                CursorChange::Acked(offsets) | CursorChange::Skipped(offsets) | CursorChange::AckedElsewhere(offsets) => {
                    done.extend(offsets.iter())
                }
                CursorChange::Redelivered(offsets) => offsets.iter().for_each(|at| *counts.entry(at).or_default() += 1),
                CursorChange::Sought(offset) => (done, counts) = ((BASE..*offset).collect(), BTreeMap::new()),
                CursorChange::Stamped(_) | CursorChange::Staged(..) | CursorChange::Unstaged(_) => {}
            }
            let open: Vec<_> = window.clone().filter(|offset| !done.contains(offset)).collect();
            prop_assert_eq!(cursor.floor(), open[0]);
            prop_assert_eq!(cursor.backlog(window.clone()), open.len() as u64);
            prop_assert_eq!(&cursor.open_in(window.clone()).ranges().flatten().collect::<Vec<_>>(), &open);
            prop_assert_eq!(Some(&cursor.next_open(BASE + 99)), open.iter().find(|offset| **offset >= BASE + 99));
            for (count, part) in cursor.by_redeliveries(cursor.open_in(window.clone())) {
                prop_assert!(part.iter().all(|offset| counts.get(&offset).copied().unwrap_or(0) == count));
            }
        }
    }

    #[test]
    fn a_snapshot_and_its_deltas_rebuild_the_state(changes in prop::collection::vec(change(), 1..20), cut in 0..20usize) {
        let (mut live, mut ledger) = (State::default(), Vec::new());
        live.apply(&subscribed(Cursor::at(BASE)));
        for (index, change) in changes.into_iter().enumerate() {
            if index == 0 || index == cut {
                ledger = encode(&[Change::Snapshot(Box::new(live.clone()))]);
            }
            let change = Change::Cursor(SubscriptionId(1), change);
            live.apply(&change);
            ledger.extend(encode(&[change]));
        }
        let mut loaded = State::default();
        decode(&ledger).iter().for_each(|change| loaded.apply(change));
        prop_assert_eq!(loaded, live);
    }
}

#[test]
fn a_record_counts_only_once_it_is_complete() {
    let mut cursor = Cursor::at(0);
    cursor.apply(&CursorChange::Acked((1..40_000).map(|index| index << 32..(index << 32) + 1).collect()));
    let changes = [subscribed(cursor.clone()), subscribed(cursor)];
    let entries = encode(&changes);
    assert!(entries.len() > 1);
    assert_eq!(decode(&entries[..entries.len() - 1]), []);
    assert_eq!(decode(&entries), changes);
}

#[test]
fn acks_made_one_at_a_time_take_a_few_bytes_in_a_snapshot() {
    let (mut state, name) = (State::default(), "s".parse::<SubscriptionName>().unwrap());
    let subscription = SubscriptionState {
        name: name.clone(),
        replicated: true,
        cursor: Cursor::at(0),
        group: None,
        is_share_group: false,
    };
    state.apply(&Change::Acks(name.clone(), Some(AckChange::Began(Generation::default(), Some(0)))));
    state.apply(&Change::Subscribed(SubscriptionId(1), subscription));
    for offset in (0..10_000).step_by(2).chain((1..10_000).step_by(2)) {
        state.apply(&Change::Cursor(SubscriptionId(1), CursorChange::Acked((offset..offset + 1).into())));
    }
    state.shrink();
    assert_eq!(state.replicated_acks[&name].untranslated.len(), 10_000);
    assert!(encode(&[Change::Snapshot(Box::new(state))])[0].len() < 200);
}
