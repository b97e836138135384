//! Keeps a node's records in the metadata store, for as long as the store and the directory belong together.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use geminga_metadata::{Gate, Metadata, Refusal, Remembered, Revision, Session, StoreId, StoreRecovery};
use geminga_runtime::{Backoff, Env, ProblemKind, Severity, watch};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::log::Log;
use crate::standing::Standing;
use crate::witness::{Comparison, Memory, Witness};
use crate::{LedgerId, NodeId, NodeLiveness, NodeRecord, RemoteNode, StorageError, StorageNode};

const RUNNING_TWICE: ProblemKind =
    ProblemKind { name: "storage-node-running-twice", severity: Severity::NotReady };

const RETRY: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(250));
/// The least time between two witnesses: after a ledger was opened, fenced or deleted, and after mere entries.
const GAP_AFTER_MARKS: Duration = Duration::from_millis(100);
const GAP_AFTER_ENTRIES: Duration = Duration::from_secs(1);
/// How often an idle node looks whether another copy has taken its place.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A lease that outlasts this is being renewed. It allows for a store that has just started its leases over.
const LEASE_PATIENCE: Duration = Duration::from_secs(15);
const TWIN_ANSWER_WAIT: Duration = Duration::from_secs(1);
const LAST_WITNESS_WAIT: Duration = Duration::from_secs(1);

/// Lists the ledgers that the metadata store says a node may have been sent part of.
pub type Assigned =
    Arc<dyn Fn(NodeId) -> BoxFuture<'static, geminga_metadata::Result<Vec<LedgerId>>> + Send + Sync>;

/// Another process runs on a copy of this node's directory.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "storage node {id} is already running at {address}, on a copy of this data directory: keep one of the \
     two stopped. To add a storage node, start it with an empty directory"
)]
pub struct RunningTwice {
    id: NodeId,
    address: String,
}

/// Why a step did not succeed.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Store(#[from] geminga_metadata::Error),
    #[error(transparent)]
    Disk(#[from] StorageError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Twice(#[from] RunningTwice),
    #[error("the store's record of this node is not the one that it wrote last")]
    Unlevel,
}

pub(crate) struct Registrar {
    log: Arc<Log>,
    env: Env,
    metadata: Metadata,
    gate: Gate,
    session: Session,
    record: NodeRecord,
    assigned: Option<Assigned>,
    pub(crate) standing: watch::Sender<Standing>,
    /// What the witness file has, once it has been read.
    memory: Arc<Mutex<Option<Memory>>>,
    /// Held while the witness file is written, by the job that writes it.
    saving: Arc<tokio::sync::Mutex<()>>,
    /// Held from reading the store's witness to confirming the next.
    witnessing: tokio::sync::Mutex<Witnessed>,
    /// How its first start ended.
    announced: watch::Sender<Option<Result<(), RunningTwice>>>,
}

#[derive(Default)]
struct Witnessed {
    /// How many groups the log had written before the last witness, if this process has written one.
    groups: Option<u64>,
    /// Whether another copy has written the witness while this one ran.
    contested: bool,
}

impl Registrar {
    pub(crate) fn new(
        log: Arc<Log>,
        env: Env,
        metadata: &Metadata,
        record: NodeRecord,
        assigned: Option<Assigned>,
    ) -> Self {
        let metadata = metadata.guarded(env.rng.clone());
        let gate = metadata.gate().expect("a guarded handle has a gate").clone();
        gate.hold();
        let starting = "it has yet to compare its directory with the metadata store".into();
        Self {
            session: Session::new(metadata.clone()),
            log,
            env,
            metadata,
            gate,
            record,
            assigned,
            standing: watch::Sender::new(Standing::Withdrawn(starting)),
            memory: Arc::default(),
            saving: Arc::default(),
            witnessing: Default::default(),
            announced: watch::Sender::new(None),
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        tokio::select! {
            biased;
            () = self.session.run() => {}
            () = self.keep_registered() => {}
        }
    }

    pub(crate) async fn registered(&self) -> Result<(), RunningTwice> {
        // The sender lives as long as `self`, so the wait cannot fail.
        drop(self.announced.subscribe().wait_for(Option::is_some).await);
        self.announced.borrow().clone().transpose()?;
        self.session.synced().await;
        Ok(())
    }

    /// The store that has its latest witness, and that witness's count.
    pub(crate) fn witnessed(&self) -> Option<(StoreId, u64)> {
        let memory = self.memory.lock();
        let memory = memory.as_ref()?;
        Some((memory.store.as_ref()?.lineage.id, memory.confirmed.count))
    }

    /// Takes no more writes, and records how far the directory and the store have got.
    pub(crate) async fn witness_the_end(&self) {
        let before = self.standing.send_replace(Standing::Withdrawn("it has stopped".into()));
        if !matches!(before, Standing::Serving(_)) {
            return;
        }
        let last = async {
            self.witness_if_changed().await?;
            let _turn = self.witnessing.lock().await;
            self.gate.check().await?;
            let memory = self.memory().await?;
            let id = |known: &Option<Remembered>| known.as_ref().map(|it| it.lineage.id);
            let store = self.gate.remembered();
            if id(&store) == id(&memory.store) {
                self.save(Memory { store, ..memory }).await?;
            }
            Ok::<_, Setback>(())
        };
        if let Ok(Err(setback)) = timeout(LAST_WITNESS_WAIT, last).await {
            tracing::debug!("storage node {} stops with no last witness: {setback}", self.record.id);
        }
    }

    pub(crate) async fn leave(&self) {
        if let Err(error) = self.session.close().await {
            tracing::warn!("storage node {} stays listed until its lease ends: {error}", self.record.id);
        }
    }

    async fn keep_registered(&self) {
        let id = self.record.id;
        let mut backoff = RETRY;
        loop {
            let setback = match self.verify().await {
                Ok(()) => self.serve().await,
                Err(setback) => setback,
            };
            match &setback {
                Setback::Store(_) | Setback::Disk(_) => {
                    tracing::debug!("storage node {id} cannot register yet: {setback}");
                }
                Setback::Refused(Refusal::Recovering) => {
                    if let Err(setback) = self.join_recovery().await {
                        tracing::debug!("storage node {id} cannot join the recovery yet: {setback}");
                    }
                }
                Setback::Refused(_) | Setback::Unlevel => self.withdraw(&setback),
                Setback::Twice(twice) => {
                    self.withdraw(&setback);
                    self.session.withdraw(&NodeLiveness::key_of(id));
                    self.env.problems.raise(RUNNING_TWICE, "", twice.to_string());
                    if self.announced.borrow().is_none() {
                        // Were it to wait, it would take over whenever the first is restarted.
                        self.announced.send_replace(Some(Err(twice.clone())));
                    }
                    if matches!(*self.announced.borrow(), Some(Err(_))) {
                        return;
                    }
                }
            }
            backoff.wait().await;
        }
    }

    fn withdraw(&self, why: &Setback) {
        self.standing.send_replace(Standing::Withdrawn(why.to_string()));
    }

    /// Checks that the store is the right one and no older, and that the directory is the only one and the latest.
    async fn verify(&self) -> Result<(), Setback> {
        let id = self.record.id;
        let memory = self.memory().await?;
        let is_new_here = memory.store.is_none() && self.announced.borrow().is_none();
        if is_new_here {
            self.gate.remember(None);
        }
        if let Some(refusal) = self.gate.check().await? {
            self.gate.release(None);
            return Err(refusal.into());
        }
        if is_new_here {
            self.check_former_store().await?;
            self.gate.establish().await?;
        }
        let mut witnessed = self.witnessing.lock().await;
        let (stored, revision) = read_witness(self.gate.unguarded(), id).await?;
        let comparison = self.compare(stored).await?;
        if comparison == Comparison::OlderStore {
            let evidence = format!("storage node {id} has written since");
            self.mark_older(&evidence, &Witness::key_of(id), revision).await?;
        }
        self.gate.release(None);

        let is_older = comparison == Comparison::OlderDirectory;
        witnessed.contested |= is_older && witnessed.groups.is_some();
        if is_older {
            self.withdraw(&Setback::Unlevel);
        }
        self.check_alone(witnessed.contested).await?;
        self.env.problems.clear(RUNNING_TWICE, "");
        if is_older {
            self.distrust_directory(stored).await?;
        }
        *witnessed = Witnessed::default();
        Ok(())
    }

    /// A directory from before stores had ids knows its store only by the node's record and its ledgers' ids,
    /// which were revisions of that store.
    async fn check_former_store(&self) -> Result<(), Setback> {
        let is_recovered = self.gate.remembered().is_some_and(|known| known.lineage.recoveries > 0);
        let Some(newest) = self.log.table.lock().newest().filter(|_| !is_recovered) else { return Ok(()) };
        let key = NodeRecord::key_of(self.record.id);
        let page = self.gate.unguarded().list_keys(&key, None, 1).await?;
        let Some((_, record)) = page.items.first() else {
            let refusal = if self.gate.remembered().is_some() { Refusal::Foreign } else { Refusal::Empty };
            self.gate.release(Some(refusal.clone()));
            return Err(refusal.into());
        };
        if !newest.is_random() && page.revision.0 < newest.0 {
            let evidence = format!("storage node {} holds ledger {newest}", self.record.id);
            self.mark_older(&evidence, &key, Some(record.revision)).await?;
        }
        Ok(())
    }

    /// It always fails: with the refusal, or with why the mark could not be made.
    async fn mark_older(&self, evidence: &str, key: &str, revision: Option<Revision>) -> Result<(), Setback> {
        let refusal = Refusal::Older(evidence.into());
        self.gate.release(Some(refusal.clone()));
        self.withdraw(&refusal.clone().into());
        self.gate.mark_older(evidence, self.metadata.condition(key, revision)).await?;
        Err(refusal.into())
    }

    /// Fails if the node that the store lists at another address is running there.
    async fn check_alone(&self, contested: bool) -> Result<(), Setback> {
        let id = self.record.id;
        let metadata = self.gate.unguarded();
        let listed = metadata.get::<NodeRecord>(&NodeRecord::key_of(id)).await?;
        // A process at the same address is taken for this one's own last life, so a restart need not wait.
        let is_rival = |address: &String| contested || Some(address) != self.record.address.as_ref();
        let Some(address) = listed.and_then(|listed| listed.value.address).filter(is_rival) else {
            return Ok(());
        };
        let rival = RemoteNode::new(id, &address, self.env.network.clone());
        let patience = Instant::now() + LEASE_PATIENCE;
        let mut backoff = RETRY;
        loop {
            let answers = matches!(timeout(TWIN_ANSWER_WAIT, rival.status()).await, Ok(Ok(_)));
            if !answers && metadata.get::<NodeLiveness>(&NodeLiveness::key_of(id)).await?.is_none() {
                return Ok(());
            }
            if answers || Instant::now() >= patience {
                return Err(RunningTwice { id, address }.into());
            }
            backoff.wait().await;
        }
    }

    async fn distrust_directory(&self, stored: Witness) -> Result<(), Setback> {
        let id = self.record.id;
        let assigned = match &self.assigned {
            Some(assigned) => assigned(id).await?,
            None => Vec::new(),
        };
        let count = assigned.len();
        self.log.job(|log| async move { log.distrust(&assigned).await }).await?;
        self.save(Memory { store: self.gate.remembered(), confirmed: stored, pending: None }).await?;
        tracing::error!(
            "{:?} is an older copy of storage node {id}: it serves what it has, and what it lacks of {count} \
             ledgers is copied to it again. If a topic with no other copy does not load, bring the newest \
             directory back, or see what is lost with `geminga cluster give-up {id}`",
            self.log.disk(),
        );
        Ok(())
    }

    /// Answers calls and keeps the node's records, until the store or the directory is in doubt.
    async fn serve(&self) -> Setback {
        if self.log.is_closed() {
            return std::future::pending().await;
        }
        self.standing.send_replace(Standing::Serving(self.gate.recoveries()));
        let mut refusals = self.gate.watch();
        tokio::select! {
            biased;
            Ok(Some(refusal)) = refusals.wait_for(Option::is_some) => refusal.into(),
            Err(setback) = self.announce() => setback,
        }
    }

    async fn announce(&self) -> Result<(), Setback> {
        let id = self.record.id;
        // No broker finds a new node until its directory remembers this store. A disk that cannot be written
        // is no reason to stay away, since the node can still serve reads.
        match self.witness_if_changed().await {
            Ok(()) | Err(Setback::Disk(_)) => {}
            Err(setback) => return Err(setback),
        }
        // The permanent record goes before the other, so that a live node always has an address.
        let _ = self.metadata.txn().put(&NodeRecord::key_of(id), &self.record).commit().await?;
        let mut health = self.log.health.subscribe();
        let report_health = async {
            loop {
                let liveness = NodeLiveness { id, health: *health.borrow_and_update() };
                self.session.hold(&NodeLiveness::key_of(id), &liveness);
                self.announced.send_replace(Some(Ok(())));
                // The log holds the sender.
                drop(health.changed().await);
            }
        };
        tokio::select! {
            biased;
            never = report_health => never,
            setback = self.keep_witnessing() => Err(setback),
        }
    }

    async fn keep_witnessing(&self) -> Setback {
        let wake = &self.log.wake;
        let mut session = self.session.watch();
        loop {
            sleep(GAP_AFTER_MARKS).await;
            let entries = async {
                sleep(GAP_AFTER_ENTRIES - GAP_AFTER_MARKS).await;
                wake.written.notified().await;
            };
            tokio::select! {
                biased;
                () = wake.marked.notified() => {}
                () = entries => {}
                _ = session.changed() => {}
                () = sleep(LOOK_EVERY) => {}
            }
            match self.witness_if_changed().await {
                Ok(()) => {}
                // The node goes on serving while the store is away.
                Err(Setback::Store(_) | Setback::Disk(_)) => wake.written.notify_one(),
                Err(setback) => return setback,
            }
        }
    }

    /// Checks that the store has this node's last witness, and writes the next if the log has changed since.
    async fn witness_if_changed(&self) -> Result<(), Setback> {
        let mut witnessed = self.witnessing.lock().await;
        let groups = self.log.groups();
        let (stored, revision) = read_witness(&self.metadata, self.record.id).await?;
        if self.compare(stored).await? != Comparison::Level {
            return Err(Setback::Unlevel);
        }
        if witnessed.groups == Some(groups) {
            return Ok(());
        }
        let mut memory = self.memory().await?;
        if memory.pending == Some(stored.token) {
            memory = Memory { store: self.gate.remembered(), confirmed: stored, pending: None };
        }
        // A write that was left in doubt may yet arrive, so its token is used again.
        let token = *memory.pending.get_or_insert_with(|| self.env.rng.u64());
        let next = Witness { count: stored.count.max(memory.confirmed.count) + 1, token };
        self.save(memory).await?;
        let key = Witness::key_of(self.record.id);
        let outcome = self.metadata.txn().when_at(&key, revision).put(&key, &next).commit().await?;
        if outcome.committed().is_none() {
            return Err(
                geminga_metadata::Error::Unavailable("the witness was written meanwhile".into()).into()
            );
        }
        self.save(Memory { store: self.gate.remembered(), confirmed: next, pending: None }).await?;
        witnessed.groups = Some(groups);
        Ok(())
    }

    /// Lets the recovery find this node and read it. The directory goes on remembering its old store meanwhile.
    async fn join_recovery(&self) -> Result<(), Setback> {
        let id = self.record.id;
        let has_joined = *self.standing.borrow() == Standing::Recovering;
        if has_joined && StoreRecovery::members(&self.gate).await?.contains(&id.to_string()) {
            return Ok(());
        }
        self.withdraw(&Refusal::Recovering.into());
        self.check_alone(false).await?;
        let also = self.gate.unguarded().txn().put(&NodeRecord::key_of(id), &self.record);
        StoreRecovery::join(&self.gate, &id.to_string(), also).await?;
        self.standing.send_replace(Standing::Recovering);
        Ok(())
    }

    async fn compare(&self, stored: Witness) -> Result<Comparison, Setback> {
        let unknown = || geminga_metadata::Error::Unavailable("it has no id yet".into());
        let store = self.gate.remembered().ok_or_else(unknown)?.lineage.id;
        Ok(self.memory().await?.compare(stored, store))
    }

    /// What the directory remembers. The first call reads the file, and tells the gate.
    async fn memory(&self) -> Result<Memory, StorageError> {
        // A save whose caller was dropped finishes first.
        let _turn = self.saving.lock().await;
        if let Some(memory) = self.memory.lock().clone() {
            return Ok(memory);
        }
        let memory = self.log.job(|log| async move { log.read_witness() }).await?;
        self.gate.remember(memory.store.clone());
        Ok(self.memory.lock().insert(memory).clone())
    }

    async fn save(&self, memory: Memory) -> Result<(), StorageError> {
        let turn = self.saving.clone().lock_owned().await;
        let saved = self.memory.clone();
        let save = |log: Arc<Log>| async move {
            log.write_witness(&memory).await?;
            *saved.lock() = Some(memory);
            drop(turn);
            Ok(())
        };
        self.log.job(save).await
    }
}

/// A node's witness in the store, which is the default if it has none, and its revision.
async fn read_witness(metadata: &Metadata, id: NodeId) -> Result<(Witness, Option<Revision>), Setback> {
    let stored = metadata.get::<Witness>(&Witness::key_of(id)).await?;
    Ok(stored.map_or_else(Default::default, |stored| (stored.value, Some(stored.revision))))
}
