//! Decides what becomes of the ledgers that compaction wrote in place of others.
//!
//! One that is whole is kept, and the next load deletes what it replaces. One that was cut short is of no use while
//! those ledgers are there. Nor is one from after a fork, which may lack what only the other side had superseded. But
//! where those ledgers are gone, either is all that there is, and is kept.

use std::ops::Range;

use geminga_cluster::records::ChainEntry;
use geminga_ledger::Salvage;
use geminga_log::Segment;
use geminga_protocol::{Offset, Result};

use crate::chain::{Member, Plan, Step};
use crate::reader;

/// Returns the summaries of those that are kept. `appended` are the chain's other segments.
pub(crate) async fn plan<'a>(
    salvage: &Salvage,
    plan: &mut Plan<'a>,
    rewrites: &[&Member<'a>],
    appended: &[Segment],
    has_forked: bool,
) -> Result<Vec<Segment>> {
    let mut kept = Vec::new();
    let mut doubtful = Vec::new();
    for member in rewrites {
        let (summary, is_sure) = match &member.link {
            ChainEntry::Data(Some(summary)) => (summary.clone(), true),
            ChainEntry::Rewriting(rewrite) => {
                let entries =
                    reader::summary(salvage, member.found, rewrite.offsets.start, |_, _| false).await?;
                if entries.end == rewrite.last_end {
                    (rewrite.describe(entries), !has_forked || member.found.is_listed())
                } else {
                    (Segment { end: entries.end, ..rewrite.describe(entries) }, false)
                }
            }
            other => unreachable!("{other:?} was not written by compaction"),
        };
        if is_sure {
            keep(plan, member, &summary);
            kept.push(summary);
        } else {
            doubtful.push((member, summary));
        }
    }

    for (member, summary) in doubtful.into_iter().rev() {
        if summary.entries > 0 && !overlaps(summary.start..summary.end, appended.iter().chain(&kept)) {
            keep(plan, member, &summary);
            kept.push(summary);
        } else if let Some(other_side) = plan.displaced.first_mut().filter(|_| has_forked) {
            other_side.push((*member).clone());
        } else {
            plan.steps.push(((*member).clone(), Step::Delete));
        }
    }
    Ok(kept)
}

/// It is never left undecided: nothing is added to it, and its summary says how many of its entries count.
fn keep<'a>(plan: &mut Plan<'a>, member: &Member<'a>, summary: &Segment) {
    let link = ChainEntry::Data(Some(summary.clone()));
    if matches!(member.link, ChainEntry::Rewriting(_)) {
        plan.steps.push((member.clone(), Step::Close(summary.entries, link)));
    } else {
        plan.keep(member, link);
    }
}

fn overlaps<'a>(offsets: Range<Offset>, mut segments: impl Iterator<Item = &'a Segment>) -> bool {
    segments.any(|segment| segment.start < offsets.end && offsets.start < segment.end)
}
