//! Reading committed entries from whichever node has them and answers first.
//!
//! An entry id always carries the same bytes, so any node's copy is right, whatever the record says. What
//! keeps uncommitted entries from readers is the end that each read is given.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_storage::{
    EntryData, EntryId, LedgerId, NodeId, READ_BYTES_MAX, Read, ReadOutcome, StorageError,
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::directory::{Directory, RETRY};
use crate::format::Preface;
use crate::record::Record;
use crate::{LedgerError, Ledgers};

/// How long a node has before the next is asked as well.
const HEDGE_AFTER: Duration = Duration::from_millis(150);
/// How long a read keeps trying, which covers a restart of the only node.
const READ_TIME_MAX: Duration = Duration::from_secs(10);
/// How long a read that can do without the record waits for it.
const RECORD_WAIT: Duration = Duration::from_millis(250);
/// How long the node that last served a read is asked first, ahead of the local one.
const PREFERENCE: Duration = Duration::from_secs(5);

/// Where one ledger's entries are read from.
pub(crate) struct Source {
    ledgers: Ledgers,
    id: LedgerId,
    record: Mutex<Option<Arc<Record>>>,
    /// The node that last answered when the first choice did not.
    stand_in: Mutex<Option<(NodeId, Instant)>>,
}

impl Source {
    pub fn new(ledgers: Ledgers, id: LedgerId, record: Option<Record>) -> Arc<Self> {
        let record = record.or_else(|| ledgers.0.records.remembered(id)).map(Arc::new);
        Arc::new(Self { ledgers, id, record: Mutex::new(record), stand_in: Mutex::default() })
    }

    pub fn set_record(&self, record: Record) -> Arc<Record> {
        self.record.lock().insert(Arc::new(record)).clone()
    }

    /// Reads a run from `first`. The entries below `end` must be committed.
    pub async fn read(
        &self,
        first: EntryId,
        end: u64,
        bytes_max: usize,
    ) -> Result<Vec<EntryData>, LedgerError> {
        let id = self.id;
        if first >= end {
            return Err(LedgerError::Invalid(format!(
                "ledger {id} has no committed entry {first}, only {end}"
            )));
        }
        let (deadline, mut backoff) = (Instant::now() + READ_TIME_MAX, RETRY);
        if self.record().is_none() && self.stand_in().is_none() {
            self.try_reload().await?;
        }
        let mut record = self.record();
        loop {
            let end = record.as_deref().map_or(Ok(end), |record| kept_until(record, first, end))?;
            let read = Read { ledger: id, first, last: end - 1, bytes_max, fence: false };
            let nodes = self.order(record.as_deref(), first);
            let error = match fetch(&self.ledgers.0.directory, &nodes, read).await {
                Ok((node, mut entries)) => {
                    if first == 0 {
                        Preface::detach(id, &mut entries[0])?;
                    }
                    if record.is_none() || node != nodes[0] {
                        *self.stand_in.lock() = Some((node, Instant::now()));
                    }
                    return Ok(entries);
                }
                Err(LedgerError::Deleted) => return Err(LedgerError::Deleted),
                Err(error) => error,
            };
            // Repair may have moved the entries since the record was read. With no fresh one, ask every node.
            let tried = std::mem::replace(&mut record, self.try_reload().await?);
            let unmoved = record.is_some() && record == tried;
            if unmoved && matches!(error, LedgerError::Damaged(_)) {
                return Err(error);
            } else if Instant::now() >= deadline {
                return Err(LedgerError::Unavailable(error.to_string()));
            }
            backoff.wait().await;
        }
    }

    fn record(&self) -> Option<Arc<Record>> {
        self.record.lock().clone()
    }

    fn stand_in(&self) -> Option<NodeId> {
        self.stand_in.lock().filter(|(_, since)| since.elapsed() < PREFERENCE).map(|(node, _)| node)
    }

    async fn reload(&self) -> Result<Arc<Record>, LedgerError> {
        let record = self.ledgers.0.records.load(self.id).await?;
        self.ledgers.0.directory.learn(&record.holders).await?;
        Ok(self.set_record(record))
    }

    /// `None` if metadata is away.
    async fn try_reload(&self) -> Result<Option<Arc<Record>>, LedgerError> {
        match timeout(RECORD_WAIT, self.reload()).await {
            Err(_) | Ok(Err(LedgerError::Unavailable(_))) => Ok(None),
            Ok(result) => result.map(Some),
        }
    }

    /// The nodes to ask, likeliest first. With no record, that is every node of the region.
    fn order(&self, record: Option<&Record>, entry: EntryId) -> Vec<NodeId> {
        let (directory, stand_in) = (&self.ledgers.0.directory, self.stand_in());
        let mut nodes = record.map_or_else(|| directory.ids(), |it| it.holders.iter().copied().collect());
        nodes.extend(stand_in.filter(|node| !nodes.contains(node)));
        let placed = record.and_then(|it| it.spans().find(|(entries, _)| entries.contains(&entry)));
        // Each ledger starts at a node of its own, which spreads the reads.
        let start = self.id.0 as usize % nodes.len().max(1);
        nodes.rotate_left(start);
        nodes.sort_by_cached_key(|node| {
            let standing = directory.standing(*node);
            (
                !standing.serves_reads(),
                stand_in != Some(*node),
                placed.as_ref().is_some_and(|(_, nodes)| !nodes.contains(node)),
                standing.shunned || record.is_some_and(|it| it.doubted.contains(node)),
                !directory.is_local(*node),
            )
        });
        nodes
    }
}

/// Where the entries from `first` on stop being kept, if that is before `end`.
fn kept_until(record: &Record, first: EntryId, end: EntryId) -> Result<EntryId, LedgerError> {
    match record.lost.iter().find(|run| run.end > first) {
        Some(run) if run.start <= first => Err(LedgerError::Lost { until: run.end }),
        next => Ok(next.map_or(end, |run| run.start.min(end))),
    }
}

/// Asks the nodes in turn, moving on when one fails or is slow. `Damaged` means that all of them answered.
///
/// The run is never empty, and is as the nodes store it: entry 0 has the ledger's preface.
pub(crate) async fn fetch(
    directory: &Directory,
    nodes: &[NodeId],
    read: Read,
) -> Result<(NodeId, Vec<EntryData>), LedgerError> {
    let read = Read { bytes_max: read.bytes_max.min(READ_BYTES_MAX), ..read };
    let (mut waiting, mut answers, mut silence) = (nodes.iter().copied(), FuturesUnordered::new(), None);
    loop {
        let ask = |node| directory.call(node, |from| from.read(read)).map(move |answer| (node, answer));
        answers.extend(waiting.next().map(ask));
        let answer = match waiting.len() {
            0 => Ok(answers.next().await),
            _ => timeout(HEDGE_AFTER, answers.next()).await,
        };
        match answer {
            Ok(Some((node, Ok(ReadOutcome::Entries(entries))))) if !entries.is_empty() => {
                return Ok((node, entries));
            }
            Ok(Some((_, Err(StorageError::Deleted(_))))) => return Err(LedgerError::Deleted),
            Ok(Some((_, Ok(_) | Err(StorageError::WrongNode { .. })))) | Err(_) => {}
            Ok(Some((_, Err(error)))) => silence = Some(error),
            Ok(None) => break,
        }
    }
    let what = format!("entry {} of ledger {}", read.first, read.ledger);
    Err(match silence {
        Some(error) => LedgerError::Unavailable(format!("cannot read {what} ({error}): try again")),
        None => LedgerError::Damaged(format!(
            "no storage node has a good copy of {what}: bring back one that had it, or if none can \
             return, see `geminga cluster give-up`"
        )),
    })
}

/// Whether any of these nodes has recorded a ledger's deletion. If none has, all must answer.
pub(crate) async fn is_deleted_on(
    directory: &Directory,
    nodes: &[NodeId],
    ledger: LedgerId,
) -> Result<bool, LedgerError> {
    // No ledger has this entry, so the answer needs no disk.
    let read = Read { ledger, first: EntryId::MAX, last: EntryId::MAX, bytes_max: 0, fence: false };
    let answers = join_all(nodes.iter().map(|node| directory.call(*node, |from| from.read(read)))).await;
    if answers.iter().any(|answer| matches!(answer, Err(StorageError::Deleted(_)))) {
        return Ok(true);
    }
    let silence = answers.into_iter().find_map(Result::err);
    silence.map_or(Ok(false), |error| Err(LedgerError::Unavailable(error.to_string())))
}
