//! Giving up storage nodes that are lost for good, and writing off the entries that only they had.
//!
//! Recovery and reading wait for such entries for ever, since silence is evidence of nothing. Only an operator knows
//! better. Each ledger's record then names the entries that are lost, and readers pass over them.
//!
//! Nothing is removed from any disk. Every entry that another node has is kept, also one that follows a hole. A node
//! that was given up is never told of a deletion, so if it returns after all, its copies stay as they were.

mod harm;
pub(crate) mod losses;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_protocol::admin::{LossInfo, LossReport, LostOffsets};
use geminga_storage::{EntryId, LedgerId};

pub use self::harm::Hole;
use self::harm::{Assessor, Harm};
use crate::LedgerError;
use crate::directory::{GIVEN_UP, LEAVING};
use crate::ledgers::Shared;
use crate::record::{Fragment, Record, State};

const LEDGERS_AT_ONCE: usize = 16;

/// Says which offsets a hole in a ledger stands for.
pub type Locate<'a> = &'a (dyn Fn(LedgerId, Hole) -> LostOffsets + Sync);

/// Says what giving up the nodes with these ids or addresses would lose, and with `accept_loss` does it.
///
/// It may be repeated, and goes on from where it stopped.
pub(crate) async fn give_up(
    shared: &Shared,
    names: &[String],
    accept_loss: bool,
    locate: Locate<'_>,
) -> Result<LossReport, LedgerError> {
    let giving_up = GivingUp { shared, assessor: Assessor::of(shared, names).await?, locate };
    // This refuses, before anything has changed, if a node that was not named may have what would be lost.
    let mut listed = giving_up.at_risk().await?;
    if accept_loss {
        // The marks come first. Once a ledger is written off its partition may delete it, and the node must not hear.
        giving_up.mark_nodes().await?;
        let ids: Vec<_> = listed.iter().map(|loss| LedgerId(loss.ledger)).collect();
        let written_off = stream::iter(ids).map(|id| giving_up.write_off(id));
        written_off.buffer_unordered(LEDGERS_AT_ONCE).try_collect::<()>().await?;
        shared.census_wanted.notify_one();

        // An earlier try, whose answer was lost, may have written some off already.
        let named = giving_up.assessor.named();
        listed = losses::list(shared).await?;
        listed.retain(|loss| loss.nodes.iter().any(|node| named.contains(node)));
    }
    let Assessor { silent, answering, .. } = &giving_up.assessor;
    Ok(LossReport {
        silent: silent.iter().map(ToString::to_string).collect(),
        answering: answering.iter().map(ToString::to_string).collect(),
        ..losses::report(listed)
    })
}

struct GivingUp<'a> {
    shared: &'a Shared,
    assessor: Assessor<'a>,
    locate: Locate<'a>,
}

impl GivingUp<'_> {
    async fn at_risk(&self) -> Result<Vec<LossInfo>, LedgerError> {
        let mut suspects = Vec::new();
        let note = |id, record: &Record| {
            if self.assessor.is_suspect(id, record) {
                suspects.push((id, record.clone()));
            }
        };
        self.shared.records.scan(note).await?;
        let assess = |(id, record): (LedgerId, Record)| async move {
            match self.assessor.assess(id, &record).await? {
                Some(harm) => self.describe(id, &record, &harm).await.map(Some),
                None => Ok(None),
            }
        };
        let found: Vec<_> =
            stream::iter(suspects).map(assess).buffered(LEDGERS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn describe(&self, id: LedgerId, record: &Record, harm: &Harm) -> Result<LossInfo, LedgerError> {
        let holes = self.assessor.holes(id, record, harm).await?;
        let entries_kept = harm.entries_kept();
        Ok(LossInfo {
            ledger: id.0,
            label: record.spec.label.clone(),
            offsets: holes.into_iter().map(|hole| (self.locate)(id, hole)).collect(),
            entries_lost: harm.end - entries_kept,
            entries_kept,
            end_lost: harm.lost.end() == EntryId::MAX,
            nodes: self.assessor.named(),
            accepted: None,
        })
    }

    async fn mark_nodes(&self) -> Result<(), LedgerError> {
        for node in &self.assessor.silent {
            if self.shared.directory.standing(*node).given_up {
                continue;
            }
            let txn = self.shared.records.metadata.txn();
            let txn = txn.put(&format!("{LEAVING}{node}"), &()).put(&format!("{GIVEN_UP}{node}"), &());
            // It has no conditions, so it cannot conflict.
            let _ = txn.commit().await?;
            tracing::warn!("storage node {node} has been given up");
        }
        self.shared.directory.list().await
    }

    async fn write_off(&self, id: LedgerId) -> Result<(), LedgerError> {
        match self.try_write_off(id).await {
            Err(LedgerError::Deleted) => Ok(()),
            result => result,
        }
    }

    async fn try_write_off(&self, id: LedgerId) -> Result<(), LedgerError> {
        let records = &self.shared.records;
        let mut record = records.load(id).await?;
        let Some(mut harm) = self.assessor.assess(id, &record).await? else { return Ok(()) };
        if let Some(tail) = &harm.cut_tail {
            record = self.stop_writer(id, tail).await?;
            harm = self.assessor.assess(id, &record).await?.ok_or_else(|| moved_on(id))?;
        }

        // The loss is on record before it takes effect, so that none goes unreported.
        losses::record(self.shared, self.describe(id, &record, &harm).await?).await?;
        let apply = |record: &mut Record| {
            if let Some(tail) = &harm.cut_tail {
                if record.tail() != Some(tail) {
                    return Err(moved_on(id));
                }
                record.close(harm.end, &tail.nodes);
            }
            let mut lost = harm.lost.clone();
            lost.extend(record.lost.iter().cloned());
            record.lost = lost.iter().collect();
            Ok(())
        };
        records.update(id, None, apply).await.map(drop)
    }

    /// As in a recovery, a writer that may still live is stopped before the end is looked for.
    async fn stop_writer(&self, id: LedgerId, tail: &Fragment) -> Result<Record, LedgerError> {
        let mark = |record: &mut Record| {
            if record.tail() != Some(tail) {
                return Err(moved_on(id));
            }
            record.state = State::Recovering;
            Ok(())
        };
        let record = self.shared.records.update(id, None, mark).await?;
        let survivors = tail.nodes.iter().filter(|node| !self.assessor.is_gone(**node));
        let fences = survivors.map(|node| self.shared.directory.call(*node, |it| it.fence(id)));
        let unfenced = |error| LedgerError::Unavailable(format!("cannot fence ledger {id}: {error}"));
        try_join_all(fences).await.map_err(unfenced)?;
        Ok(record)
    }
}

fn moved_on(id: LedgerId) -> LedgerError {
    LedgerError::Unavailable(format!("ledger {id} changed meanwhile: try again"))
}
