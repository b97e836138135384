//! The rules about what a topic holds.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Facts, Log, Read};
use super::{Findings, Rule};
use crate::check::{Label, Reading};

pub fn check(facts: &Facts<'_>, findings: &mut Findings) {
    kept(facts, findings);
    placed(facts, findings);
    for (&(site, _), log) in &facts.logs {
        ordered(facts, site, log, findings);
    }
    for read in facts.reads.values() {
        match read.reading {
            Reading::Compacted | Reading::Table(_) => {}
            Reading::Live | Reading::Final => unbroken(facts, read, findings),
        }
    }
}

fn labels(read: &Read<'_>) -> BTreeSet<Label> {
    read.seen.iter().filter_map(|seen| seen.label).collect()
}

fn kept(facts: &Facts<'_>, findings: &mut Findings) {
    let owed = facts.owed();
    for read in facts.final_reads() {
        let present = labels(read);
        for (label, &rule) in &owed {
            if !present.contains(label) && !facts.may_be_trimmed(read.site, *label) {
                let why = if rule == Rule::Kept { "confirmed" } else { "seen" };
                findings.add(rule, format!("{label} was {why}, and {} does not have it", read.site));
            }
        }
    }
}

fn placed(facts: &Facts<'_>, findings: &mut Findings) {
    let (mut places, mut ids) = (BTreeMap::new(), BTreeMap::new());
    for (&(site, partition), log) in &facts.logs {
        for (&offset, held) in log {
            let (label, send, place) = (held.label, &facts.sends[&held.label], (partition, offset));
            if send.unrefused == 0 {
                findings.add(
                    Rule::RefusedIsAbsent,
                    format!("{label} was refused, and {site} has it at {place:?}"),
                );
            }
            if let Some(first) = places.insert((site, label), place) {
                findings.add(Rule::Once, format!("{site} has {label} at {first:?} and at {place:?}"));
            } else if let Some(id) = held.id
                && let Some(other) = ids.insert(label, id).filter(|other| *other != id)
            {
                findings.add(Rule::InPlace, format!("{label} is {id} at {site} and {other} elsewhere"));
            }
            for told in &send.receipts {
                if let Some((told, id)) = told.id.zip(held.id).filter(|(told, id)| told != id) {
                    findings.add(
                        Rule::InPlace,
                        format!("{label} was confirmed as {told}, and is {id} at {site}"),
                    );
                }
                if told.partition != partition || (told.site == site && told.offset != offset) {
                    let told = format!("{:?} of {}", (told.partition, told.offset), told.site);
                    let detail = format!("{label} was confirmed at {told}, and is at {place:?} of {site}");
                    findings.add(Rule::InPlace, detail);
                }
            }
        }
    }
}

fn ordered(facts: &Facts<'_>, site: &str, log: &Log<'_>, findings: &mut Findings) {
    let (mut numbers, mut sequences, mut holder) = (BTreeMap::new(), BTreeMap::new(), None);
    for held in log.values() {
        let label = held.label;
        let before = numbers.insert(label.producer, label.number);
        if let Some(before) = before.filter(|before| *before > label.number) {
            findings.add(Rule::InOrder, format!("{site} has {label} after that producer's {before}"));
        }
        if let Some(id) = held.id
            && let Some(before) =
                sequences.insert(&id.origin, id.sequence).filter(|before| *before >= id.sequence)
        {
            findings.add(Rule::InOrder, format!("{site} has {id} after that origin's {before}"));
        }
        if facts.exclusive.contains(&label.producer)
            && let Some(other) = holder.replace(label.producer).filter(|other| *other != label.producer)
            && before.is_some()
        {
            findings.add(Rule::Exclusive, format!("{site} has {label} after producer {other} took over"));
        }
    }
}

fn unbroken(facts: &Facts<'_>, read: &Read<'_>, findings: &mut Findings) {
    let (site, mut next) = (read.site, BTreeMap::new());
    for seen in &read.seen {
        let (partition, offset) = (seen.partition, seen.offset);
        let from = next.insert(partition, offset + 1).unwrap_or(0);
        if offset < from {
            findings.add(Rule::ReadersAgree, format!("a reader at {site} went back to {seen}"));
        } else if let Some(log) = facts.logs.get(&(site, partition))
            && let Some((_, held)) =
                log.range(from..offset).find(|(_, held)| !facts.may_be_trimmed(site, held.label))
        {
            findings.add(Rule::ReadersAgree, format!("a reader at {site} passed over {}", held.label));
        }
    }
}
