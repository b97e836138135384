//! Making a region's configuration agree with the instance's.
//!
//! Every broker does this, with no leader. Each reads the region's store first and the global store second,
//! and writes on the condition that what it read is unchanged, so a slow one never undoes a newer copy.
//!
//! Either store can be the one that is behind, so all goes both ways: definitions, deletions, tombstones and subjects.
//! What one store merely lacks is put there. Only a deletion that names it removes anything.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use geminga_catalog::{Config, Definition, Deletion, Fate, Hearing, Incarnation, Relation, Scope};
use geminga_catalog::{Shape, Tombstone, Trashed};
use geminga_metadata::{Metadata, Revision, Txn, Versioned, retry_conflicts};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Region, Remedy, Result, TopicId, TopicName};
use geminga_runtime::{Env, ProblemKind, Severity};

use super::exchange::{Exchange, Joined, committed};
use super::{merge, tombstones, v1};
use crate::home;

const SCOPES_AT_ONCE: usize = 16;
/// A deletion that is older than this when it arrives is reported as heard late.
const LATE_AFTER: Duration = Duration::from_secs(5);

const NOT_JOINED: ProblemKind = ProblemKind { name: "not-joined", severity: Severity::Critical };

pub(super) struct Mirror {
    pub(super) local: Config,
    pub(super) global: Config,
    /// What applies in this region where no policy is set.
    pub(super) defaults: OnceLock<EffectivePolicies>,
    /// Whether changes may have been missed since the last whole sweep.
    pub(super) behind: AtomicBool,
    pub(super) env: Env,
    region: Region,
    initialized: AtomicBool,
}

type Stored = Option<Versioned<Definition>>;

fn value(stored: &Stored) -> Option<&Definition> {
    stored.as_ref().map(|stored| &stored.value)
}

impl Mirror {
    pub(super) fn new(local: &Metadata, global: &Metadata, env: Env, region: Region) -> Self {
        Self {
            local: Config::local(local),
            global: Config::global(global).keeping_to(env.levels.clone()),
            defaults: OnceLock::new(),
            behind: true.into(),
            initialized: false.into(),
            env,
            region,
        }
    }

    /// Makes the stores agree on a scope and those above it.
    pub(super) fn reconcile<'a>(&'a self, scope: &'a Scope) -> BoxFuture<'a, Result<()>> {
        async move {
            self.initialize().await?;
            let lineage = scope.lineage();
            retry_conflicts(scope, || async { Ok(self.pass(&lineage).await?.then_some(())) }).await
        }
        .boxed()
    }

    /// Reconciles each scope. One that never can be is logged, so that it does not hold up the others.
    pub(super) async fn reconcile_each(&self, mut scopes: Vec<Scope>) -> Result<()> {
        let apart = self.apart();
        scopes.retain(|scope| {
            scope.parent().is_none_or(|parent| !parent.lineage().iter().any(|it| apart.contains(it)))
        });
        let reconcile = |scope: Scope| async move { unless_lasting(&scope, self.reconcile(&scope).await) };
        stream::iter(scopes).map(reconcile).buffered(SCOPES_AT_ONCE).try_collect().await
    }

    /// Makes the stores agree on what became of each of some incarnations, and the region's trash follow that.
    pub(super) async fn reconcile_deletions(&self, deleted: Vec<Incarnation>) -> Result<()> {
        let reconcile = |of: Incarnation| async move {
            let reconciled = self.reconcile_deletion(&of).await;
            unless_lasting(&Scope::Topic(of.topic), reconciled)
        };
        stream::iter(deleted).map(reconcile).buffered(SCOPES_AT_ONCE).try_collect().await
    }

    /// Takes in what the instance has done with the topics of one name that are in the region's trash.
    pub(super) async fn reconcile_trash(&self, name: &TopicName) -> Result<()> {
        for entry in self.local.bin().of_name(name).await? {
            let of = Incarnation { topic: name.clone(), id: entry.value.incarnation };
            if let Some(Fate::Restored(next)) = self.reconcile_deletion(&of).await? {
                self.reconcile(&Scope::Topic(next.topic)).await?;
            }
        }
        Ok(())
    }

    /// Erases what was purged of one name.
    pub(super) async fn settle_trash(&self, name: &TopicName) -> Result<()> {
        let bin = self.local.bin();
        retry_conflicts(Scope::Topic(name.clone()), || async {
            let mut settled = true;
            for entry in bin.of_name(name).await? {
                settled &= bin.settle(&entry).await?;
            }
            Ok(settled.then_some(()))
        })
        .await
    }

    /// A value that differs after any change to either store.
    pub(super) async fn versions(&self) -> Result<[Option<Revision>; 2]> {
        Ok([self.local.version().await?, self.global.version().await?])
    }

    /// Compares the two stores whole, and reconciles whatever differs.
    pub(super) async fn sweep(&self) -> Result<()> {
        self.reconcile_each(self.apart()).await?;
        super::sweep::sweep(self).await?;
        self.behind.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// The built-ins are made before anything is copied, since making them requires their absence.
    pub(super) async fn initialize(&self) -> Result<()> {
        if !self.initialized.load(Ordering::Acquire) {
            self.local.initialize().await?;
            self.initialized.store(true, Ordering::Release);
        }
        Ok(())
    }

    async fn reconcile_deletion(&self, of: &Incarnation) -> Result<Option<Fate>> {
        retry_conflicts(Scope::Topic(of.topic.clone()), || async {
            let ours = self.local.deletions().get(of).await?.map(|stored| stored.value);
            let theirs = self.global.deletions().get(of).await?.map(|stored| stored.value);
            let Some(latest) = ours.as_ref().max(theirs.as_ref()) else { return Ok(Some(None)) };
            let mut agreed = true;
            for (config, known) in [(&self.local, &ours), (&self.global, &theirs)] {
                if known.as_ref() != Some(latest) {
                    agreed &= config.deletions().apply(of, latest, self.hearing(latest)).await?;
                }
            }
            if agreed {
                self.settle_trash(&of.topic).await?;
                return Ok(Some(Some(latest.fate.clone())));
            }
            Ok(None)
        })
        .await
    }

    /// The tenants and namespaces that this broker has found it cannot merge with the instance's.
    fn apart(&self) -> Vec<Scope> {
        let problems =
            self.env.problems.list().into_iter().filter(|problem| problem.kind.name == NOT_JOINED.name);
        problems.filter_map(|problem| Scope::from_key(&problem.subject)).collect()
    }

    /// Whether a tenant or a namespace stays this region's own, with all that is in it.
    async fn stays_apart(&self, scope: &Scope, ours: &Stored, theirs: &Stored) -> Result<bool> {
        if let Some((ours, theirs)) = value(ours).zip(value(theirs))
            && !ours.shared
            && Relation::of(ours, theirs) == Relation::Unrelated
            && merge::stays_apart(ours, theirs, &self.exchange(scope).circumstances().await?)
        {
            let message = format!(
                "{scope} has other rights or allowed regions in {} than in the instance, so it is not joined and \
                 nothing in it is replicated: make them the same, through either, with `geminga role` or \
                 `geminga tenant update`",
                self.region
            );
            self.env.problems.raise(NOT_JOINED, &scope.key(), message);
            return Ok(true);
        }
        self.env.problems.clear(NOT_JOINED, &scope.key());
        Ok(false)
    }

    fn hearing(&self, deletion: &Deletion) -> Hearing {
        let at = self.env.clock.now();
        let is_old = deletion.at.is_some_and(|deleted| at.since(deleted) > LATE_AFTER);
        let is_from_elsewhere = deletion.region.as_ref() != Some(&self.region);
        Hearing { at, late: is_old || (is_from_elsewhere && self.behind.load(Ordering::Relaxed)) }
    }

    /// Takes one step on each of some scopes, parents first. True if they all agree afterwards.
    fn pass<'a>(&'a self, scopes: &'a [Scope]) -> BoxFuture<'a, Result<bool>> {
        async move {
            let locals = try_join_all(scopes.iter().map(|scope| self.local.get(scope))).await?;
            let globals = try_join_all(scopes.iter().map(|scope| self.global.get(scope))).await?;
            for (scope, (ours, theirs)) in scopes.iter().zip(locals.iter().zip(&globals)) {
                if !matches!(scope, Scope::Topic(_)) && self.stays_apart(scope, ours, theirs).await? {
                    return Ok(true);
                }
                if value(ours).zip(value(theirs)).is_some_and(|(ours, theirs)| merge::agree(ours, theirs)) {
                    continue;
                }
                if v1::catch_up(&self.global, scope, theirs.as_ref(), &self.env.rng).await? {
                    return Ok(false);
                }
                let agreed = match scope {
                    Scope::Topic(name) => self.step_topic(name, ours, theirs).await?,
                    _ => self.step_parent(scope, ours, theirs).await?,
                };
                if !agreed {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        .boxed()
    }

    async fn step_topic(&self, name: &TopicName, ours: &Stored, theirs: &Stored) -> Result<bool> {
        let scope = &Scope::Topic(name.clone());
        let here = value(ours).and_then(Definition::incarnation);
        let there = value(theirs).and_then(Definition::incarnation);
        if here != there {
            for (id, holder, other) in [(here, &self.local, &self.global), (there, &self.global, &self.local)]
            {
                let Some(of) = id.map(|id| Incarnation { topic: name.clone(), id }) else { continue };
                if let Some(deletion) = other.deletions().find(&of).await? {
                    holder.deletions().apply(&of, &deletion, self.hearing(&deletion)).await?;
                    return Ok(false);
                }
            }
        }
        match (ours, theirs) {
            (None, None) => Ok(true),
            (Some(ours), None) => self.exchange(scope).offer(ours).await,
            (None, Some(theirs)) => self.take_topic(name, theirs).await,
            (Some(ours), Some(theirs)) => {
                if here != there && self.was_replaced_by_v1(scope, &ours.value).await? {
                    let deletion = Deletion::inferred();
                    let hearing = Hearing { late: true, ..self.hearing(&deletion) };
                    self.local.bin().set_aside(name, ours, &deletion, hearing).await?;
                    return Ok(false);
                }
                self.join(scope, ours, theirs, Relation::of(&ours.value, &theirs.value)).await
            }
        }
    }

    /// A tombstone of version 0.1 names only the last of several deletions that a region may have missed. Its
    /// topic is then most likely an earlier one, whose messages must not become the new one's.
    async fn was_replaced_by_v1(&self, scope: &Scope, ours: &Definition) -> Result<bool> {
        if !ours.shared || !ours.ancestry.is_empty() {
            return Ok(false);
        }
        let known = self.local.tombstone(scope).await?.map(|stored| stored.value);
        let theirs = self.global.tombstone(scope).await?.map(|stored| stored.value);
        Ok(theirs.is_some() && theirs != known)
    }

    /// Starts a topic that the region lacks, with the data that it has for it in the trash if there is any.
    async fn take_topic(&self, name: &TopicName, theirs: &Versioned<Definition>) -> Result<bool> {
        let (scope, bin) = (&Scope::Topic(name.clone()), self.local.bin());
        let Some(shape) = theirs.value.topic else { return Ok(true) };
        let own = Incarnation { topic: name.clone(), id: shape.incarnation };
        for former in theirs.value.restored_from.iter().chain([&own]).rev() {
            let live = self.local.get(&Scope::Topic(former.topic.clone())).await?;
            if value(&live).and_then(Definition::incarnation) == Some(former.id) {
                // The region has yet to hear of the deletion that came before the restore.
                if *former != own && self.reconcile_deletion(former).await?.is_none() {
                    continue;
                }
                return Ok(false);
            }
            let is_its = |entry: &Versioned<Trashed>| {
                entry.value.incarnation == former.id
                    && !entry.value.definition.schemas.clashes_with(&theirs.value.schemas)
            };
            if let Some(entry) = bin.of_name(&former.topic).await?.into_iter().rfind(is_its) {
                return self.exchange(scope).revive(name, &entry, theirs).await;
            }
        }
        let id = if bin.is_taken(name, shape.id).await? { TopicId(self.env.rng.u64()) } else { shape.id };
        let new = Definition { topic: Some(Shape { id, ..shape }), ..theirs.value.clone() };
        if !self.local.copy_schemas(scope, (&self.global, Some(&theirs.value)), None, &new).await? {
            return Ok(false);
        }
        committed(self.local.put(scope, None, &new)).await
    }

    async fn step_parent(&self, scope: &Scope, ours: &Stored, theirs: &Stored) -> Result<bool> {
        // A region that had the namespace before its home would take writes for it. One that has a home names its regions.
        let regions = |stored: &Stored| value(stored).and_then(|it| it.policies.regions.clone());
        if let Scope::Namespace(namespace) = scope
            && regions(ours) != regions(theirs)
        {
            home::records::reconcile(&self.local, &self.global, namespace).await?;
        }
        // In this order, a deletion that the reads of the definitions saw cannot be missed.
        let our_stone = self.local.tombstone(scope).await?;
        let their_stone = self.global.tombstone(scope).await?;
        let [here, there] = [&our_stone, &their_stone].map(|stone| stone.as_ref().map(|stone| &stone.value));
        let shared = here.filter(|stone| tombstones::is_shared(stone));
        let key = Config::tombstone_key(scope);
        // Keeps a write to an absent name from applying if the name has since been made and deleted again.
        let guard = |txn: Txn, stone: &Option<Versioned<Tombstone>>| {
            txn.when_absent(&scope.key()).when_at(&key, stone.as_ref().map(|stone| stone.revision))
        };
        match (ours, theirs) {
            (Some(ours), Some(theirs)) => {
                let mut relation = Relation::of(&ours.value, &theirs.value);
                let is_replaced =
                    |stone| ours.value.shared && tombstones::deletes(stone, scope, &ours.value, here);
                if relation == Relation::Unrelated
                    && !theirs.value.ancestry.is_empty()
                    && there.is_some_and(is_replaced)
                {
                    relation = Relation::Older;
                }
                self.join(scope, ours, theirs, relation).await
            }
            (Some(ours), None) => {
                match there.filter(|stone| tombstones::deletes(stone, scope, &ours.value, here)) {
                    Some(stone) => self.delete_parent(&self.local, scope, ours, stone).await,
                    None => self.exchange(scope).offer(ours).await,
                }
            }
            (None, Some(theirs)) => {
                match shared.filter(|stone| tombstones::deletes(stone, scope, &theirs.value, there)) {
                    Some(stone) => self.delete_parent(&self.global, scope, theirs, stone).await,
                    None => committed(guard(self.local.put(scope, None, &theirs.value), &our_stone)).await,
                }
            }
            (None, None) => {
                if let Some(stone) = there.filter(|stone| tombstones::is_later(stone, shared)) {
                    return committed(guard(self.local.metadata().txn(), &our_stone).put(&key, stone)).await;
                }
                if let Some(stone) = shared.filter(|stone| tombstones::is_later(stone, there)) {
                    let txn = self.global.touch(self.global.metadata().txn());
                    return committed(guard(txn, &their_stone).put(&key, stone)).await;
                }
                Ok(true)
            }
        }
    }

    /// Applies the other store's tombstone. Each child was either deleted too, or keeps the scope alive.
    async fn delete_parent(
        &self,
        config: &Config,
        scope: &Scope,
        stored: &Versioned<Definition>,
        tombstone: &Tombstone,
    ) -> Result<bool> {
        if let Some(txn) = config.delete(scope, stored, tombstone).await? {
            return committed(txn).await;
        }
        let children = config.children(scope, None).await?;
        for children in children.chunks(SCOPES_AT_ONCE) {
            try_join_all(children.iter().map(|child| self.pass(std::slice::from_ref(child)))).await?;
        }
        // A region's child has brought the scope back by being offered. The instance's needs it done here.
        if std::ptr::eq(config, &self.global) && config.children(scope, None).await? == children {
            let txn = config.put(
                scope,
                Some(stored),
                &self.exchange(scope).outliving(&stored.value, Some(tombstone)),
            );
            committed(txn.put(&Config::tombstone_key(scope), tombstone)).await?;
        }
        Ok(false)
    }

    async fn join(
        &self,
        scope: &Scope,
        ours: &Versioned<Definition>,
        theirs: &Versioned<Definition>,
        relation: Relation,
    ) -> Result<bool> {
        let Joined { agreed, protected } = self.exchange(scope).join(ours, theirs, relation).await?;
        self.reconcile_each(protected).await?;
        Ok(agreed)
    }

    fn exchange<'a>(&'a self, scope: &'a Scope) -> Exchange<'a> {
        let (local, global) = (&self.local, &self.global);
        Exchange { local, global, scope, defaults: self.defaults.get(), rng: &self.env.rng }
    }
}

/// Logs a failure that trying again would not mend.
pub(super) fn unless_lasting<T>(scope: &Scope, result: Result<T>) -> Result<()> {
    match result {
        Err(error) if error.remedy() == Remedy::Retry => return Err(error),
        Err(error) => tracing::error!("cannot mirror {scope}: {error}"),
        Ok(_) => {}
    }
    Ok(())
}
