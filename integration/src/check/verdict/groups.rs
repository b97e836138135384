//! The rules about where Kafka's groups go on.
//!
//! One offset cannot describe holes, so a group may get in one region what it has committed in another. And a
//! region that switches a group over drops the commits that it has not heard of, so those hold only until one may have.

use std::collections::{BTreeMap, BTreeSet};

use geminga_client::Offset;

use super::facts::{Claim, Facts};
use super::{Findings, Rule};
use crate::check::{Event, History, Label};

/// How far a member has got in the partition that it was assigned.
#[derive(Default)]
struct Progress {
    /// The highest commit that its site had confirmed when it was assigned the partition.
    floor: Offset,
    /// Whether another site may have switched the group over since.
    is_superseded: bool,
    next: Offset,
    uncommitted: BTreeMap<Offset, Label>,
}

struct Replay<'a> {
    facts: &'a Facts<'a>,
    members: BTreeMap<u32, Progress>,
    /// What each group tried to commit at any site, whether or not that was confirmed.
    tried: BTreeSet<(&'a str, Label)>,
    confirmed: BTreeMap<Claim<'a>, Offset>,
    /// Where a member has been assigned a partition and not been told its position. It may switch the group over.
    starting: BTreeSet<Claim<'a>>,
}

pub fn check<'a>(history: &'a History, facts: &'a Facts<'a>, findings: &mut Findings) {
    let (members, tried, confirmed, starting) = Default::default();
    let mut replay = Replay { facts, members, tried, confirmed, starting };
    for event in &history.0 {
        replay.step(event, findings);
    }
    for (step, event) in history.0.iter().enumerate() {
        if let Event::GroupDraining { site, group } = event {
            replay.leftovers(step, site, group, findings);
        }
    }
}

fn is_at_another_site(one: Claim, other: Claim) -> bool {
    (one.group, one.partition) == (other.group, other.partition) && one.site != other.site
}

impl<'a> Replay<'a> {
    fn step(&mut self, event: &Event, findings: &mut Findings) {
        match *event {
            Event::Assigned { client, .. } => {
                let claim = self.facts.claims[&client];
                let floor = self.confirmed.get(&claim).copied().unwrap_or(0);
                let is_superseded = self.starting.iter().any(|other| is_at_another_site(claim, *other));
                self.members.insert(client, Progress { floor, is_superseded, ..Progress::default() });
                self.supersede_other_sites(claim);
                self.starting.insert(claim);
            }
            Event::Resumed { client, offset } => {
                let (claim, floor) = (self.facts.claims[&client], self.members[&client].floor);
                self.starting.remove(&claim);
                if offset < floor && !self.members[&client].is_superseded {
                    let detail = format!("{claim} committed offset {floor}, and then resumed at {offset}");
                    findings.add(Rule::CommitsHold, detail);
                }
                self.advance(client, offset, findings);
            }
            Event::Fetched { client, ref seen } => {
                self.advance(client, seen.offset, findings);
                let member = self.members.entry(client).or_default();
                member.next = seen.offset + 1;
                member.uncommitted.extend(seen.label.map(|label| (seen.offset, label)));
            }
            Event::OutOfRange { client, offset } => {
                let detail =
                    format!("{} was told that offset {offset} is out of range", self.facts.claims[&client]);
                findings.add(Rule::GroupSkipsNothing, detail);
            }
            Event::Committing { client, offset } => {
                let (group, member) =
                    (self.facts.claims[&client].group, self.members.entry(client).or_default());
                let covered = member.uncommitted.extract_if(..offset, |_, _| true);
                self.tried.extend(covered.map(|(_, label)| (group, label)));
            }
            Event::Committed { client, offset } if !self.members[&client].is_superseded => {
                let highest = self.confirmed.entry(self.facts.claims[&client]).or_default();
                *highest = offset.max(*highest);
            }
            _ => {}
        }
    }

    fn supersede_other_sites(&mut self, claim: Claim<'a>) {
        self.confirmed.retain(|other, _| !is_at_another_site(claim, *other));
        for (client, member) in &mut self.members {
            member.is_superseded |= is_at_another_site(claim, self.facts.claims[client]);
        }
    }

    fn is_owed(&self, site: &str, group: &str, label: Label) -> bool {
        !self.tried.contains(&(group, label)) && !self.facts.may_be_superseded(site, label)
    }

    /// Moves a member on to `offset`. Whatever it passes over must have been committed somewhere.
    fn advance(&mut self, client: u32, offset: Offset, findings: &mut Findings) {
        let claim = self.facts.claims[&client];
        let from = std::mem::replace(&mut self.members.entry(client).or_default().next, offset);
        if offset < from {
            return findings
                .add(Rule::ReadersAgree, format!("{claim} went back from offset {from} to {offset}"));
        }
        let log = self.facts.logs.get(&(claim.site, claim.partition));
        for (_, held) in log.into_iter().flat_map(|log| log.range(from..offset)) {
            if self.is_owed(claim.site, claim.group, held.label) {
                let detail =
                    format!("{claim} went on at offset {offset}, and had not committed {}", held.label);
                findings.add(Rule::GroupSkipsNothing, detail);
            }
        }
    }

    /// The last member commits all that it gets, so nothing that was there when it began may be left.
    fn leftovers(&self, began: usize, site: &str, group: &'a str, findings: &mut Findings) {
        let logs = self.facts.logs.iter().filter(|((at, _), _)| *at == site);
        for held in logs.flat_map(|(_, log)| log.values()).filter(|held| held.step < began) {
            if self.is_owed(site, group, held.label) {
                findings.add(Rule::GroupSkipsNothing, format!("{group} ended without {}", held.label));
            }
        }
    }
}
