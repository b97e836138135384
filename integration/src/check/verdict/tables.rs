//! The rules about the table that a compacted topic stands for.
//!
//! Of two writes of a key in different regions, of which neither knew the other, either may win. So the checker does
//! not choose a winner. It demands the same one everywhere, and one that no write came after.

use std::collections::{BTreeMap, BTreeSet};

use geminga_client::Offset;

use super::facts::{Facts, Read};
use super::{Findings, Rule};
use crate::check::{Label, Reading};

/// A partition and a key. Clients choose partitions, so one key in two of them is two keys.
type Key = (u32, u32);
type Table = BTreeMap<Key, Label>;

/// What is known of one key's writes.
#[derive(Default)]
struct Writes {
    /// Those that must have taken effect.
    owed: BTreeSet<Label>,
    /// The tombstones that may have.
    tombstones: BTreeSet<Label>,
    /// For a write, an owed one that was made at a site which already had it.
    overwritten: BTreeMap<Label, Label>,
}

pub fn check(facts: &Facts<'_>, findings: &mut Findings) {
    let reads = facts.reads.iter().filter(|(_, read)| read.has_whole_table());
    let tables: Vec<_> = reads.map(|(client, read)| (describe(*client, read), fold(facts, read))).collect();
    let Some((first_reader, first)) = tables.first() else { return };
    let writes = writes(facts);
    for (reader, table) in &tables {
        for key in BTreeSet::from_iter(first.keys().chain(table.keys())) {
            if first.get(key) != table.get(key) {
                let (one, other) = (value(first.get(key)), value(table.get(key)));
                findings.add(
                    Rule::KeysAgree,
                    format!("key {key:?} is {one} for {first_reader}, and {other} for {reader}"),
                );
            }
        }
        for (key, writes) in &writes {
            if let Some(wrong) = writes.fault(facts, table.get(key)) {
                findings.add(Rule::LatestWins, format!("for {reader}, key {key:?} {wrong}"));
            }
        }
    }
    for read in facts.reads.values().filter(|read| read.reading == Reading::Compacted) {
        compacted(facts, read, findings);
    }
}

impl Writes {
    /// What is wrong with a table that has this for the key.
    fn fault(&self, facts: &Facts<'_>, value: Option<&Label>) -> Option<String> {
        if let Some(value) = value {
            let later = self.overwritten.get(value)?;
            let fate = if facts.sends[later].tombstone { "deleted" } else { "overwrote" };
            return Some(format!("is {value}, which {later} {fate}"));
        }
        let may_be_last = |label: &&Label| !self.overwritten.contains_key(label);
        let live = self.owed.iter().find(may_be_last)?;
        self.tombstones
            .iter()
            .find(may_be_last)
            .is_none()
            .then(|| format!("is gone, and nothing deleted {live}"))
    }
}

fn writes(facts: &Facts<'_>) -> BTreeMap<Key, Writes> {
    let seen = facts.logs.iter().flat_map(|(&(site, partition), log)| {
        log.iter().map(move |(&offset, held)| (site, partition, offset, held.label))
    });
    let told = facts.sends.iter().flat_map(|(&label, send)| {
        send.receipts.iter().map(move |told| (told.site, told.partition, told.offset, label))
    });
    let mut orders: BTreeMap<(Key, &str), BTreeMap<Offset, Label>> = BTreeMap::new();
    for (site, partition, offset, label) in seen.chain(told) {
        if let Some(key) = facts.sends[&label].key {
            orders.entry(((partition, key), site)).or_default().insert(offset, label);
        }
    }

    let (owed, mut all) = (facts.owed(), BTreeMap::<Key, Writes>::new());
    for (&(key, site), order) in &orders {
        let (writes, mut later) = (all.entry(key).or_default(), None);
        for &label in order.values().rev() {
            writes.overwritten.extend(later.map(|later| (label, later)));
            if facts.sends[&label].tombstone {
                writes.tombstones.insert(label);
            }
            if owed.contains_key(&label) {
                writes.owed.insert(label);
                // One that came from another site may be older than what lies before it.
                later = later.or((facts.sends[&label].site == site).then_some(label));
            }
        }
    }

    // A tombstone that nobody saw, or was told the place of, may be in any partition.
    let placed: BTreeSet<_> = orders.values().flat_map(BTreeMap::values).collect();
    for (label, send) in &facts.sends {
        if send.tombstone && send.unrefused > 0 && !placed.contains(label) {
            let of_its_key = all.iter_mut().filter(|((_, key), _)| send.key == Some(*key));
            of_its_key.for_each(|(_, writes)| _ = writes.tombstones.insert(*label));
        }
    }
    all
}

/// A read's messages that have a key, in the order that it got them.
fn keyed(facts: &Facts<'_>, read: &Read<'_>) -> impl Iterator<Item = (Key, Label)> {
    read.seen.iter().filter_map(|seen| {
        let label = seen.label?;
        Some(((seen.partition, facts.sends.get(&label)?.key?), label))
    })
}

fn fold(facts: &Facts<'_>, read: &Read<'_>) -> Table {
    let mut table = Table::new();
    for (key, label) in keyed(facts, read) {
        if facts.sends[&label].tombstone {
            table.remove(&key);
        } else {
            table.insert(key, label);
        }
    }
    table
}

fn compacted(facts: &Facts<'_>, read: &Read<'_>, findings: &mut Findings) {
    let mut table = Table::new();
    for (key, label) in keyed(facts, read) {
        if let Some(earlier) = table.insert(key, label) {
            findings.add(Rule::Compacted, format!("{earlier} is superseded, and {} keeps it", read.site));
        }
    }
}

fn describe(client: u32, read: &Read<'_>) -> String {
    format!("reader {client} ({:?}) at {}", read.reading, read.site)
}

fn value(label: Option<&Label>) -> String {
    label.map_or("absent".into(), Label::to_string)
}
