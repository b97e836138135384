use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_entry::{Entry, Envelope};
use geminga_ledger::LedgerId;
use geminga_protocol::batch::{BatchBuilder, BatchHeader, Compression, Draft};
use geminga_protocol::messaging::Chunk;
use geminga_protocol::{Offset, Timestamp};
use proptest::prelude::*;

use super::*;
use crate::fixtures::{origin, seeded};
use crate::scope::Sieve;
use crate::{IdSet, OffsetSet, Scope, Segment, SegmentKind, Snapshot, View, arrange};

const REGIONS: [&str; 3] = ["ap", "eu", "us"];

/// A key, and whether the message deletes it.
type Message = (u8, bool);
/// For each key, the region and sequence of its value.
type Table = BTreeMap<u8, (String, u64)>;

fn entry(region: &str, sequence: u64, time: u64, messages: &[Message]) -> Entry {
    let mut builder = BatchBuilder::with_capacity(0);
    for (sequence, (key, deletes)) in (sequence..).zip(messages) {
        let value = (!deletes).then_some(&b"value"[..]);
        builder.push(&Draft { sequence, key: Some(&[*key]), value, ..Draft::default() });
    }
    let body = builder.finish(Compression::None);
    let mut envelope =
        Envelope::native(&BatchHeader::parse(&body).unwrap(), "p".parse().unwrap(), origin(region));
    envelope.origin_sequence = sequence;
    envelope.origin_time = Some(Timestamp(time));
    Entry { envelope, body }
}

fn placed(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut next = 0;
    for entry in &mut entries {
        entry.envelope.offset = next;
        next = entry.envelope.end();
    }
    entries
}

/// Marks a whole log, in passes that have room for 7 keys.
fn mark(entries: &[Entry]) -> Compacted {
    let mut compacted = Compacted::default();
    while compacted.to < entries.last().unwrap().envelope.end() {
        let mut marking = Marking::new(Arc::new(compacted.clone()), 0);
        let mut stretch = entries.iter().skip_while(|entry| entry.envelope.offset < compacted.to);
        while stretch.next().is_some_and(|entry| marking.learn(entry)) {}
        let end = marking.end();
        for entry in entries.iter().take_while(|entry| entry.envelope.offset < end) {
            marking.mark(entry);
        }
        compacted.add(&marking.finish(), 0, Timestamp(0));
    }
    compacted
}

fn rewrite(entries: &[Entry], garbage: OffsetSet) -> (Vec<Entry>, Segment) {
    let (mut source, mut ends) = (Segment::empty(LedgerId(1), 0), RunEnds::default());
    for entry in entries {
        source.add(entry);
        ends.note(&entry.envelope);
    }
    let mut rewriter = Rewriter::new(vec![source], garbage, ends);
    let left = entries.iter().filter_map(|entry| rewriter.rewrite(entry).unwrap());
    (left.map(|entry| Entry::decode(entry.encode()).unwrap()).collect(), rewriter.finish(LedgerId(2)))
}

fn apply<'a>(table: &mut Table, entries: impl IntoIterator<Item = &'a Entry>) {
    for entry in entries {
        let envelope = &entry.envelope;
        for message in entry.keys().unwrap() {
            let id = (
                envelope.origin.region.to_string(),
                envelope.origin_sequence + message.offset - envelope.offset,
            );
            let key = message.key.unwrap()[0];
            if message.tombstone {
                table.remove(&key)
            } else {
                table.insert(key, id)
            };
        }
    }
}

fn table_of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Table {
    let mut table = Table::new();
    apply(&mut table, entries);
    table
}

fn sifted(entries: &[Entry], compacted: &Compacted, scope: Scope) -> Vec<Entry> {
    let log = Snapshot {
        compacted: Arc::new(compacted.clone()),
        is_compacted_in_place: true,
        ..Snapshot::default()
    };
    let sieve = Sieve::new(&log, scope.fixed(&log));
    entries
        .iter()
        .filter_map(|entry| sieve.sift(Arc::new(entry.clone())).unwrap())
        .map(Arc::unwrap_or_clone)
        .collect()
}

/// Three regions' entries in one order of arrival, and the table that their order of writing gives.
fn arrivals() -> impl Strategy<Value = (Vec<Entry>, Table)> {
    let messages = prop::collection::vec((0..12u8, prop::bool::weighted(0.2)), 1..4);
    prop::collection::vec((0..3usize, 0..3u64, messages), 1..40).prop_map(|shapes| {
        let (mut next, mut entries) = ([(0, 0); 3], Vec::new());
        for (region, wait, messages) in shapes {
            let (sequence, time) = &mut next[region];
            *time += wait;
            entries.push(entry(REGIONS[region], *sequence, *time, &messages));
            *sequence += messages.len() as u64;
        }
        let mut as_written = entries.clone();
        as_written.sort_by_key(|entry| (entry.envelope.write_time(), entry.envelope.origin.clone()));
        (placed(entries), table_of(&as_written))
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_latest_write_of_each_key_wins_in_any_order_of_arrival((entries, expected) in arrivals()) {
        let compacted = mark(&entries);
        let fresh = sifted(&entries, &compacted, Scope::Table(View::FRESH));
        prop_assert_eq!(&table_of(&fresh), &expected);
        prop_assert_eq!(fresh.iter().map(|entry| entry.keys().unwrap().len()).sum::<usize>(), expected.len());
        prop_assert_eq!(table_of(&rewrite(&entries, compacted.superseded.to_set()).0), expected);
    }

    #[test]
    fn a_reader_ends_with_the_winners_wherever_compaction_interrupts_it(
        (mut entries, expected) in arrivals(),
        pause in any::<prop::sample::Index>(),
    ) {
        let (mut rivals, mut overruled) = (Rivals::new(Timestamp(0), 0), Compacted::default());
        for entry in &mut entries {
            entry.envelope.overruled = rivals.overruled(entry);
            rivals.note(entry);
            let offsets = entry.envelope.overruled.iter().map(|index| entry.envelope.offset + u64::from(*index));
            overruled.supersede(&offsets.map(|offset| offset..offset + 1).collect());
        }
        let (read, rest) = entries.split_at(pause.index(entries.len() + 1));
        let mut table = table_of(&sifted(read, &overruled, Scope::Log));
        apply(&mut table, &sifted(rest, &mark(&entries), Scope::Log));
        prop_assert_eq!(table, expected);
    }

    #[test]
    fn a_rewrite_accounts_for_exactly_the_ids_that_its_source_had(
        (entries, _) in arrivals(),
        absent in any::<prop::sample::Index>(),
    ) {
        let accounted = |entries: &[Entry]| {
            let mut ids = IdSet::default();
            for Entry { envelope, .. } in entries {
                ids.insert_range(&envelope.origin, envelope.origin_start()..envelope.origin_end());
            }
            ids
        };
        // One entry was never meant for this region.
        let mut entries = entries;
        if entries.len() > 1 {
            entries.remove(absent.index(entries.len()));
        }
        let entries = placed(entries);
        let compacted = mark(&entries);
        let (once, summary) = rewrite(&entries, compacted.superseded.to_set());
        let (twice, _) = rewrite(&once, compacted.tombstones.to_set());
        prop_assert_eq!(accounted(&twice), accounted(&entries));
        prop_assert_eq!(summary.end, twice.last().unwrap().envelope.end());

        let mut removed = IdSet::default();
        for entry in &twice {
            removed_ids(&entry.envelope, &mut removed);
        }
        let count: u64 = removed.iter().map(|(_, sequences)| sequences.len()).sum();
        prop_assert_eq!(count, summary.end - table_of(&twice).len() as u64);
    }
}

fn chunk(sequence: u64, message: u64, index: u32) -> Entry {
    let mut entry = entry("us", sequence, 0, &[(1, false)]);
    entry.envelope.chunk = Some(Chunk { message, index, count: 2, total_bytes: 10 });
    entry
}

fn superseded(entries: Vec<Entry>) -> Vec<Offset> {
    mark(&placed(entries)).superseded.to_set().iter().collect()
}

#[test]
fn a_chunked_message_goes_whole_and_supersedes_only_once_it_is_whole() {
    let plain = |sequence| entry("us", sequence, 0, &[(1, false)]);
    assert!(superseded(vec![plain(0), chunk(1, 7, 0)]).is_empty());
    assert_eq!(superseded(vec![chunk(0, 7, 0), plain(1), chunk(2, 7, 1)]), [1]);
    assert_eq!(superseded(vec![chunk(0, 7, 0), chunk(1, 8, 0), chunk(2, 7, 1), chunk(3, 8, 1)]), [0, 2]);
    // The end of message 7 is stored again.
    assert!(superseded(vec![chunk(0, 7, 0), chunk(1, 7, 1), chunk(2, 7, 1)]).is_empty());
    assert_eq!(superseded(vec![chunk(0, 7, 0), chunk(1, 7, 1), plain(2), chunk(3, 7, 1)]), [0, 1]);
}

#[test]
fn rivals_that_are_refused_memory_still_judge_the_arrivals() {
    let arrival = entry("us", 0, 5, &[(1, false), (2, false), (3, false)]);
    let mut rivals = Rivals::new(Timestamp(5), 0);
    for entry in placed(vec![entry("eu", 0, 6, &[(1, false), (9, false)]), entry("eu", 2, 7, &[(3, true)])]) {
        rivals.note(&entry);
        rivals.pay(std::slice::from_ref(&arrival), |_| None);
    }
    assert_eq!(rivals.overruled(&arrival), [0, 2]);
    assert!(!rivals.covers(Timestamp(9)));
}

#[test]
fn a_reader_is_told_when_a_tombstone_that_it_needs_has_expired() {
    let entries = placed(vec![entry("us", 0, 0, &[(1, false), (2, false), (1, true), (3, false)])]);
    let mut compacted = mark(&entries);
    compacted.forget(&compacted.superseded.to_set());
    compacted.expire_tombstones(4, Default::default());
    let log = Snapshot { compacted: Arc::new(compacted), ..Snapshot::default() };
    assert_eq!([1, 2, 3].map(|from| View::RESUMED.check(from, &log).is_ok()), [false, false, true]);
    assert!(View::FRESH.fixed(&log).check(1, &log).is_ok());
}

#[test]
fn a_rewritten_ledger_takes_the_place_of_those_that_it_covers() {
    let sealed = |id, start, end, kind| {
        (LedgerId(id), Some(Segment { end, kind, ..Segment::empty(LedgerId(id), start) }))
    };
    let (appended, rewritten) = (SegmentKind::Appended, SegmentKind::Rewritten);
    let (chain, replaced) = arrange(vec![
        sealed(1, 20, 30, appended),
        sealed(2, 30, 40, appended),
        sealed(3, 0, 10, rewritten),
        (LedgerId(4), None),
        sealed(5, 10, 20, rewritten),
        sealed(6, 10, 30, rewritten),
    ]);
    assert_eq!(chain.iter().map(|(id, _)| id.0).collect::<Vec<_>>(), [3, 6, 2, 4]);
    assert_eq!(replaced, [LedgerId(5), LedgerId(1)]);
}

#[test]
fn readers_neither_crowd_a_subscription_out_nor_hide_a_tombstone_from_their_namesakes() {
    let (mut compacted, subscription) = (Compacted::default(), ReaderKey::of_subscription(1, 0));
    compacted.note_reader(subscription, 7);
    for number in 0..2000 {
        compacted.note_reader(ReaderKey::of_reader(&number.to_string()), number);
    }
    compacted.note_reader(ReaderKey::of_reader("1999"), 5000);
    assert_eq!(compacted.tombstones_for(subscription), Some(7));
    assert_eq!(
        ["0", "1999"].map(|name| compacted.tombstones_for(ReaderKey::of_reader(name))),
        [None, Some(1999)]
    );
}
