//! Holds what the applications have told against what the regions have stored.

use std::collections::{BTreeMap, BTreeSet};

use super::applications::{
    Event, GROUPS, PRODUCERS, Place, READERS, STREAMS, SUBSCRIBERS, Told, Value, all_keys, library_of,
};

pub type Log = BTreeMap<Place, Value>;

/// A subscription had durably acked all of a partition below a place, before so many events had been told.
pub struct Acked {
    pub application: &'static str,
    pub below: Place,
    pub mark: usize,
}

pub fn check(told: &Told, events: &Log, counts: &Log, acked: &[Acked]) {
    let lengths =
        BTreeMap::from_iter(told.last_values().iter().map(|last| (last.key.as_str(), last.number + 1)));
    assert_eq!(lengths.len(), all_keys());
    let expect_all =
        |who: &str, values: Vec<&Value>| assert_eq!(count_in_order(who, &values), lengths, "{who}");
    let of = |name: &str, kind: &str| {
        Vec::from_iter(told.events.iter().filter(|event| event.application == name && event.kind == kind))
    };

    expect_all(super::EVENTS, events.values().collect());
    let as_set = |log: &Log| BTreeSet::from_iter(log.values().cloned());
    assert!(as_set(counts) == as_set(events), "Kafka Streams has miscounted");
    expect_all(super::COUNTS, counts.values().collect());
    for event in &told.events {
        let log = if event.application == STREAMS { counts } else { events };
        assert!(
            event.place.is_none_or(|place| log.get(&place) == Some(&event.value)),
            "the log differs: {event:?}"
        );
    }
    for name in PRODUCERS {
        let confirmed = BTreeSet::from_iter(of(name, "confirmed").iter().map(|event| &event.value));
        let own = events.values().filter(|value| value.key.starts_with(library_of(name)));
        assert!(confirmed == own.collect(), "{name} was not confirmed just what is stored");
    }
    for name in READERS.into_iter().chain([STREAMS]) {
        expect_all(name, of(name, "received").iter().map(|event| &event.value).collect());
    }
    // These get again what they had not committed or acked, and nothing else.
    for name in GROUPS.into_iter().chain(SUBSCRIBERS) {
        let mut seen = BTreeSet::new();
        expect_all(
            name,
            of(name, "received").iter().map(|it| &it.value).filter(|value| seen.insert(*value)).collect(),
        );
    }
    check_commits(&told.events);
    let places = BTreeMap::from_iter(events.iter().map(|(place, value)| (value, *place)));
    for Acked { application, below: (partition, floor), mark } in acked {
        for event in told.events[*mark..].iter().filter(|event| event.application == *application) {
            let place = places[&event.value];
            assert!(place.0 != *partition || place.1 >= *floor, "it had been acked: {event:?}");
        }
    }
}

/// How many values each key has, given that their numbers are 0, 1, 2 and so on.
fn count_in_order<'a>(who: &str, values: &[&'a Value]) -> BTreeMap<&'a str, u64> {
    let mut counts = BTreeMap::new();
    for value in values {
        let next = counts.entry(value.key.as_str()).or_default();
        assert_eq!(value.number, *next, "{who} has {value:?} out of turn");
        *next += 1;
    }
    counts
}

fn check_commits(events: &[Event]) {
    let mut committed = BTreeMap::new();
    for event in events {
        let Some((partition, offset)) = event.place else { continue };
        let key = (&event.application, partition);
        if event.kind == "committed" {
            committed.insert(key, offset);
        } else {
            assert!(
                committed.get(&key).is_none_or(|last| *last < offset),
                "it had been committed: {event:?}"
            );
        }
    }
}
