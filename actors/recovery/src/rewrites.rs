//! Decides what becomes of the ledgers that compaction wrote in place of others.
//!
//! One that is whole is kept, and the next load deletes what it replaces. One that was cut short is of no use while
//! those ledgers are there. Nor is one from after a fork, which may lack what only the other side had superseded. But
//! where those ledgers are gone, either is all that there is, and is kept.

use std::ops::Range;

use geminga_cluster::records::ChainEntry;
use geminga_ledger::Salvage;
use geminga_log::Segment;
use geminga_protocol::{Offset, Origin, Result};

use crate::chain::{Member, Plan, Step};
use crate::order::Span;
use crate::reader;

pub(crate) struct Rewritten<'a> {
    pub member: Member<'a>,
    pub summary: Segment,
    is_whole: bool,
}

impl<'a> Rewritten<'a> {
    pub async fn read(salvage: &Salvage, member: &Member<'a>) -> Result<Self> {
        let (summary, is_whole) = match &member.link {
            ChainEntry::Data(Some(summary)) => (summary.clone(), true),
            ChainEntry::Rewriting(rewrite) => {
                let entries =
                    reader::summary(salvage, member.found, rewrite.offsets.start, |_, _| false).await?;
                if entries.end == rewrite.last_end {
                    (rewrite.describe(entries), true)
                } else {
                    (Segment { end: entries.end, ..rewrite.describe(entries) }, false)
                }
            }
            other => unreachable!("{other:?} was not written by compaction"),
        };
        Ok(Self { member: member.clone(), summary, is_whole })
    }

    pub fn span(&self) -> Span {
        Span {
            start: self.summary.start,
            firm_end: self.summary.end,
            is_listed: self.member.found.is_listed(),
        }
    }

    /// Whether a ledger that begins at an offset, with a message of an origin, is of the other side of a fork. A
    /// rewrite keeps an entry of each origin that it replaces, and the two sides never write under the same one.
    pub fn contradicts(&self, start: Offset, origin: &Origin) -> bool {
        self.is_whole
            && (self.summary.start..self.summary.end).contains(&start)
            && self.summary.origins.iter().all(|(own, _)| own != origin)
    }

    /// It is never left undecided: nothing is added to it, and its summary says how many of its entries count.
    fn keep(self, plan: &mut Plan<'a>) -> Segment {
        let link = ChainEntry::Data(Some(self.summary.clone()));
        if matches!(self.member.link, ChainEntry::Rewriting(_)) {
            plan.steps.push((self.member, Step::Close(self.summary.entries, link)));
        } else {
            plan.keep(&self.member, link);
        }
        self.summary
    }
}

/// Returns the summaries of those that are kept. `appended` are the chain's other segments.
pub(crate) fn plan<'a>(
    plan: &mut Plan<'a>,
    rewrites: Vec<Rewritten<'a>>,
    appended: &[Segment],
    has_forked: bool,
) -> Vec<Segment> {
    let is_sure = |it: &Rewritten| it.is_whole && (!has_forked || it.member.found.is_listed());
    let (sure, doubtful): (Vec<_>, Vec<_>) = rewrites.into_iter().partition(is_sure);
    let mut kept: Vec<_> = sure.into_iter().map(|rewritten| rewritten.keep(plan)).collect();
    for rewritten in doubtful.into_iter().rev() {
        let Segment { start, end, entries, .. } = rewritten.summary;
        if entries > 0 && !overlaps(start..end, appended.iter().chain(&kept)) {
            kept.push(rewritten.keep(plan));
        } else if has_forked {
            plan.displace(rewritten.member);
        } else {
            plan.steps.push((rewritten.member, Step::Delete));
        }
    }
    kept
}

fn overlaps<'a>(offsets: Range<Offset>, mut segments: impl Iterator<Item = &'a Segment>) -> bool {
    segments.any(|segment| segment.start < offsets.end && offsets.start < segment.end)
}
