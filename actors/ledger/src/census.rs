//! Raising the problems of ledgers that no repair can mend: those that a small region keeps fewer copies of, and
//! those of which no copy answers. Nothing else would tell of the second while their partitions are idle.
//!
//! Counting reads every record, so a broker does it only while it has cause to expect some.

use std::time::Duration;

use geminga_runtime::{ProblemKind, Severity};
use geminga_storage::NodeId;
use tokio::time::sleep;

use crate::LedgerError;
use crate::ledgers::Shared;
use crate::record::Record;
use crate::roster::Standing;

const FEWER_COPIES: ProblemKind = ProblemKind { name: "fewer-copies", severity: Severity::Warning };
const UNREADABLE: ProblemKind = ProblemKind { name: "ledgers-unreadable", severity: Severity::Critical };

const COUNT_GAP_MIN: Duration = Duration::from_secs(2);
/// How often a problem is checked, since deleting a topic ends it too.
const RECOUNT_EVERY: Duration = Duration::from_secs(60);

/// Some ledgers, and the label of the first.
#[derive(Default)]
struct Count(u64, Option<String>);

impl Count {
    fn add(&mut self, record: &Record) {
        self.0 += 1;
        self.1.get_or_insert_with(|| record.spec.label.clone());
    }
}

/// Runs for as long as it is polled.
pub(crate) async fn run(shared: &Shared) {
    let (problems, mut changes) = (&shared.env.problems, 0);
    loop {
        let is_raised = problems.has(FEWER_COPIES) || problems.has(UNREADABLE);
        tokio::select! {
            biased;
            () = shared.census_wanted.notified() => {}
            () = shared.directory.changed(&mut changes) => {
                if !is_raised && !shared.directory.standings().into_values().any(is_gone) {
                    continue;
                }
            }
            () = sleep(RECOUNT_EVERY), if is_raised => {}
        }
        if count(shared).await.is_err() {
            shared.census_wanted.notify_one();
        }
        sleep(COUNT_GAP_MIN).await;
    }
}

/// Has the ledgers counted after one with fewer copies was seen, unless that problem is raised already.
pub(crate) fn note_fewer_copies(shared: &Shared) {
    if !shared.env.problems.has(FEWER_COPIES) {
        shared.census_wanted.notify_one();
    }
}

fn is_gone(standing: Standing) -> bool {
    standing.lost && !standing.serves_reads()
}

async fn count(shared: &Shared) -> Result<(), LedgerError> {
    let (mut reduced, mut unreadable) = (Count::default(), Count::default());
    let all_gone = |nodes: &[NodeId]| nodes.iter().all(|node| is_gone(shared.directory.standing(*node)));
    let visit = |_, record: &Record| {
        if record.wanted_replicas.is_some() {
            reduced.add(record);
        }
        if record.kept_on().any(all_gone) {
            unreadable.add(record);
        }
    };
    shared.records.scan(visit).await?;

    let problems = &shared.env.problems;
    match reduced {
        Count(count, Some(label)) => {
            let size = shared.directory.roster(|roster| roster.size());
            let message = format!(
                "{count} ledger(s), such as {label}, have fewer copies than their topics ask for, since this \
                 region has {size} storage node(s): add storage nodes here, and the copies are made"
            );
            problems.raise(FEWER_COPIES, "", message);
        }
        Count(_, None) => problems.clear(FEWER_COPIES, ""),
    }
    match unreadable {
        Count(count, Some(label)) => {
            let message = format!(
                "{count} ledger(s), such as {label}, are only on storage nodes that are gone: bring back the \
                 nodes that `geminga cluster status` shows as down, or if they are lost for good, see `geminga \
                 cluster give-up`"
            );
            problems.raise(UNREADABLE, "", message);
        }
        Count(_, None) => problems.clear(UNREADABLE, ""),
    }
    Ok(())
}
