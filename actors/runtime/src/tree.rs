//! A live view of the supervision tree.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ractor::{ActorCell, ActorId};

/// An actor and, through it, its descendants.
#[derive(Clone)]
pub struct ActorTree(Arc<Node>);

struct Node {
    kind: &'static str,
    name: String,
    cell: ActorCell,
    inject_panic: Box<dyn Fn() + Send + Sync>,
    children: Mutex<BTreeMap<ActorId, ActorTree>>,
    failures: AtomicU64,
    /// Shared by the whole tree, so that it outlives the actors that it counts.
    failed_kinds: Arc<Mutex<BTreeMap<&'static str, u64>>>,
}

impl ActorTree {
    pub(crate) fn new(
        kind: &'static str,
        name: String,
        cell: ActorCell,
        inject_panic: Box<dyn Fn() + Send + Sync>,
        parent: Option<&Self>,
    ) -> Self {
        Self(Arc::new(Node {
            kind,
            name,
            cell,
            inject_panic,
            children: Mutex::default(),
            failures: 0.into(),
            failed_kinds: parent.map(|parent| parent.0.failed_kinds.clone()).unwrap_or_default(),
        }))
    }

    pub(crate) fn adopt(&self, id: ActorId, child: Self) {
        self.0.children.lock().insert(id, child);
    }

    pub(crate) fn remove_child(&self, id: ActorId, failed: bool) -> Option<Self> {
        self.0.failures.fetch_add(failed.into(), Ordering::Relaxed);
        let child = self.0.children.lock().remove(&id)?;
        if failed {
            *self.0.failed_kinds.lock().entry(child.kind()).or_default() += 1;
        }
        Some(child)
    }

    /// `ractor` would kill them too, but in the order of a hash map, which no seed replays.
    pub(crate) fn kill_descendants(&self) {
        self.walk().iter().skip(1).for_each(|descendant| descendant.0.cell.kill());
    }

    /// The actor's [`crate::Actor::KIND`].
    pub fn kind(&self) -> &'static str {
        self.0.kind
    }

    /// Which one of its kind it is.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many of its children have failed.
    pub fn child_failures(&self) -> u64 {
        self.0.failures.load(Ordering::Relaxed)
    }

    /// How many actors of each kind have failed, anywhere in the tree that it is part of.
    pub fn failures(&self) -> BTreeMap<&'static str, u64> {
        self.0.failed_kinds.lock().clone()
    }

    /// Its children, oldest first.
    pub fn children(&self) -> Vec<Self> {
        self.0.children.lock().values().cloned().collect()
    }

    /// This actor and every one below it, parents first.
    pub fn walk(&self) -> Vec<Self> {
        std::iter::once(self.clone()).chain(self.children().iter().flat_map(Self::walk)).collect()
    }

    /// Makes the actor panic between two messages, to test what its parent does.
    pub fn inject_panic(&self) {
        (self.0.inject_panic)();
    }
}

/// Equal only to the same life of the same actor.
impl PartialEq for ActorTree {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for ActorTree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.0.kind, self.0.name)
    }
}
