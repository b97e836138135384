//! The rule that a partition has one writer at a time, as far as producers can tell.
//!
//! One writer gives out rising offsets. Say a deposed home went on at offset 90 while the new one had got to 120. Its 91 is
//! then confirmed for a message that was sent after 120 had been confirmed, and probably for a second message too.

use std::collections::BTreeMap;

use geminga_client::Offset;

use super::{Findings, Rule};
use crate::check::{Event, History, Label, Outcome};

/// What was confirmed in one partition at one site.
#[derive(Default)]
struct Confirmations {
    labels: BTreeMap<Offset, Label>,
    /// Each offset that was the highest so far, by the step at which it was confirmed.
    peaks: BTreeMap<usize, Offset>,
}

pub fn check(history: &History, findings: &mut Findings) {
    let mut first_sent = BTreeMap::new();
    let mut partitions = BTreeMap::<_, Confirmations>::new();
    for (step, event) in history.0.iter().enumerate() {
        let (label, site, partition, offset) = match event {
            Event::Sending { label, .. } => {
                first_sent.entry(*label).or_insert(step);
                continue;
            }
            Event::Sent { label, site, outcome: Outcome::Stored(id, offset), .. } => {
                (*label, site, id.partition, *offset)
            }
            Event::Sent { label, site, outcome: Outcome::Placed { partition, offset }, .. } => {
                (*label, site, *partition, *offset)
            }
            _ => continue,
        };
        let confirmed = partitions.entry((site, partition)).or_default();
        let place = || format!("{label} was confirmed at offset {offset} of partition {partition} at {site}");
        let before_it = confirmed.peaks.range(..first_sent.get(&label).copied().unwrap_or(0)).next_back();
        if let Some(other) = confirmed.labels.insert(offset, label).filter(|other| *other != label) {
            findings.add(Rule::OneWriter, format!("{}, and so was {other}", place()));
        } else if let Some((_, peak)) = before_it.filter(|(_, peak)| **peak > offset) {
            findings.add(Rule::OneWriter, format!("{}, and sent after offset {peak} had been", place()));
        }
        if confirmed.peaks.last_key_value().is_none_or(|(_, peak)| *peak < offset) {
            confirmed.peaks.insert(step, offset);
        }
    }
}
