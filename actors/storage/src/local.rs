//! A storage node in this process, called directly.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::ready;
use geminga_runtime::Latencies;
use geminga_runtime::trace::Tracer;
use geminga_runtime::{Clock, Env};
use tokio::sync::Semaphore;

use crate::api::check_deletion;
use crate::log::Log;
use crate::registrar::Registrar;
use crate::standing::Standing;
use crate::{
    Answer, Append, EntryId, Health, LEDGERS_MAX, LedgerId, NodeId, Read, ReadOutcome, Status, StorageError,
    StorageNode, trace,
};

/// The most reads that are on the disk at once.
const READS_MAX: usize = 8;
/// A read of this size is taken to be catching up, and gives way to writes.
const BULK_BYTES_MIN: usize = 512 << 10;

/// A [`StorageNode`] in this process. It stays valid while its actors fail and restart.
#[derive(Clone)]
pub struct LocalNode {
    log: Arc<Log>,
    reads: Arc<Semaphore>,
    registrar: Option<Arc<Registrar>>,
    tracer: Tracer,
    clock: Clock,
}

impl LocalNode {
    pub(crate) fn new(log: Arc<Log>, registrar: Option<Arc<Registrar>>, env: &Env) -> Self {
        Self {
            log,
            reads: Arc::new(Semaphore::new(READS_MAX)),
            registrar,
            tracer: env.tracer.clone(),
            clock: env.clock.clone(),
        }
    }

    /// Whether it takes writes.
    pub fn health(&self) -> Health {
        *self.log.health.borrow()
    }

    /// How long its groups took to write and sync.
    pub fn syncs(&self) -> Latencies {
        self.log.syncs.read()
    }

    /// Waits until brokers can find the node in the metadata store, if it was given one.
    pub async fn registered(&self) -> Result<(), crate::RunningTwice> {
        match &self.registrar {
            Some(registrar) => registrar.registered().await,
            None => Ok(()),
        }
    }

    /// Writes what is queued, seals the log, releases the directory and leaves the metadata store.
    ///
    /// Later calls fail as `Unreachable`. The actors go when their parent does.
    pub async fn shutdown(&self) -> Result<(), StorageError> {
        if let Some(registrar) = &self.registrar {
            registrar.witness_the_end().await;
        }
        let closed = self.log.job(|log| async move { log.close().await });
        if let Some(registrar) = &self.registrar {
            registrar.leave().await;
        }
        closed.await
    }

    fn answer<T: Send + 'static>(&self, ask: impl FnOnce(&Log) -> T) -> Answer<T> {
        let allowed = self.log.check_running().and_then(|()| self.check(Standing::check_vouches));
        ready(allowed.map(|()| ask(&self.log))).boxed()
    }

    fn check(&self, check: impl FnOnce(&Standing) -> Result<(), StorageError>) -> Result<(), StorageError> {
        self.registrar.as_ref().map_or(Ok(()), |registrar| check(&registrar.standing.borrow()))
    }
}

impl fmt::Debug for LocalNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "storage node {} on {:?}", self.log.node, self.log.disk())
    }
}

impl StorageNode for LocalNode {
    fn id(&self) -> NodeId {
        self.log.node
    }

    fn append(&self, append: Append) -> Answer<()> {
        if let Err(error) = self.check(|standing| standing.check_append(&append)) {
            return ready(Err(error)).boxed();
        }
        let class = append.class.into();
        if append.traces.is_empty() {
            return self.log.append(append, class);
        }
        let spans = trace::start(&self.tracer, self.id(), &append);
        trace::end_with(spans, self.log.append(append, class))
    }

    fn read(&self, read: Read) -> Answer<ReadOutcome> {
        let vouches = self.check(Standing::check_vouches);
        let fenced = read.fence.then(|| self.fence(read.ledger));
        let (log, reads) = (self.log.clone(), self.reads.clone());
        let reading = tokio::spawn(async move {
            if let Some(fenced) = fenced {
                fenced.await?;
            }
            log.check_running()?;
            if let Some(outcome) = log.lacks(&read)? {
                return vouches.map(|()| outcome);
            }
            if read.bytes_max >= BULK_BYTES_MIN && !read.fence {
                log.priority.give_way().await;
            }
            let _turn = reads.acquire().await;
            log.job(|log| async move { log.read(read).await }).await
        });
        reading.map(|result| result.map_err(|error| StorageError::Unreachable(error.to_string()))?).boxed()
    }

    fn fence(&self, ledger: LedgerId) -> Answer<Option<EntryId>> {
        if let Err(error) = self.check(Standing::check_vouches) {
            return ready(Err(error)).boxed();
        }
        let log = self.log.clone();
        self.log.fence(ledger).map(move |fenced| fenced.and_then(|()| log.committed(ledger))).boxed()
    }

    fn held(&self, ledger: LedgerId) -> Answer<Vec<Range<EntryId>>> {
        self.answer(|log| log.table.lock().held(ledger))
    }

    fn repaired(&self, ledger: LedgerId) -> Answer<()> {
        self.answer(|log| log.table.lock().repaired(ledger))
    }

    fn delete(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        match check_deletion(&ledgers).and_then(|()| self.check(Standing::check_writes)) {
            Ok(()) => self.log.delete(ledgers),
            Err(error) => ready(Err(error)).boxed(),
        }
    }

    fn erase(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        match check_deletion(&ledgers).and_then(|()| self.check(Standing::check_writes)) {
            Ok(()) => self.log.erase(ledgers),
            Err(error) => ready(Err(error)).boxed(),
        }
    }

    fn ledgers(&self, after: Option<LedgerId>, limit: usize) -> Answer<Vec<LedgerId>> {
        self.answer(|log| log.table.lock().ledgers_after(after).take(limit.min(LEDGERS_MAX)).collect())
    }

    fn status(&self) -> Answer<Status> {
        let witnessed = self.registrar.as_ref().and_then(|registrar| registrar.witnessed());
        self.answer(|log| Status { witnessed, ..log.status(self.clock.reading()) })
    }
}
