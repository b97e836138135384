//! The ledger actors under one partition.

use std::collections::BTreeMap;

use geminga_ledger::{Ledger, LedgerEvent, LedgerHandle, LedgerId, Ledgers, OpenLedger};
use geminga_runtime::{Cx, Exit};

use super::compaction::Progress;
use super::{PartitionActor, PartitionMsg};

/// An actor that only reads is stopped after this many upkeeps in which nobody borrowed it.
const IDLE_UPKEEPS_MAX: u8 = 30;

struct Child {
    handle: LedgerHandle,
    /// How long it has been idle, or `None` while it is being written or closed.
    idle_upkeeps: Option<u8>,
}

pub(super) struct LedgerActors {
    ledgers: Ledgers,
    children: BTreeMap<LedgerId, Child>,
}

impl LedgerActors {
    pub fn new(ledgers: Ledgers) -> Self {
        Self { ledgers, children: BTreeMap::new() }
    }

    pub fn writer(
        &mut self,
        open: OpenLedger,
        on_event: impl Fn(LedgerEvent) + Send + 'static,
        cx: &mut Cx<PartitionActor>,
    ) -> LedgerHandle {
        let (id, ledgers) = (open.id(), self.ledgers.clone());
        let make = move |cx: &mut Cx<Ledger>| Ledger::writer(ledgers, open, on_event, cx);
        let handle = LedgerHandle::from(
            cx.child(id.0.to_string(), make, move |exit| PartitionMsg::LedgerEnded(id, exit)),
        );
        self.children.insert(id, Child { handle: handle.clone(), idle_upkeeps: None });
        handle
    }

    /// A writer for a job, which follows it by `progress`.
    pub fn reporting_writer(
        &mut self,
        open: OpenLedger,
        progress: Progress,
        cx: &mut Cx<PartitionActor>,
    ) -> LedgerHandle {
        let on_event = move |event| match event {
            LedgerEvent::Committed(entries) => drop(progress.send_replace(Ok(entries))),
            LedgerEvent::Failed(error) => drop(progress.send_replace(Err(error.into()))),
        };
        self.writer(open, on_event, cx)
    }

    /// The actor of a ledger, started as a reader if it has none.
    pub fn borrow(&mut self, id: LedgerId, entries: u64, cx: &mut Cx<PartitionActor>) -> LedgerHandle {
        let child = self.children.entry(id).or_insert_with(|| {
            let ledgers = self.ledgers.clone();
            let make = move |cx: &mut Cx<Ledger>| Ledger::sealed(ledgers, id, entries, cx);
            let address = cx.child(id.0.to_string(), make, move |exit| PartitionMsg::LedgerEnded(id, exit));
            Child { handle: address.into(), idle_upkeeps: Some(0) }
        });
        child.idle_upkeeps = child.idle_upkeeps.map(|_| 0);
        child.handle.clone()
    }

    /// Notes that a ledger is closed, so that its actor may come and go.
    pub fn closed(&mut self, id: LedgerId) {
        self.children.entry(id).and_modify(|child| child.idle_upkeeps = Some(0));
    }

    /// The actor of a ledger that is being written or closed.
    pub fn writer_of(&self, id: LedgerId) -> Option<LedgerHandle> {
        self.children.get(&id).filter(|child| child.idle_upkeeps.is_none()).map(|child| child.handle.clone())
    }

    pub fn is_writing(&self, id: LedgerId) -> bool {
        self.children.get(&id).is_some_and(|child| child.idle_upkeeps.is_none())
    }

    pub fn stop(&mut self, id: LedgerId) {
        if let Some(child) = self.children.remove(&id) {
            child.handle.stop();
        }
    }

    /// A reader starts again when it is next borrowed. What a writer had in flight is known only by
    /// recovering its ledger, so its failure is the partition's.
    pub fn ended(&mut self, id: LedgerId, exit: Exit) -> Result<(), String> {
        match exit {
            Exit::Failed(reason)
                if self.children.remove(&id).is_some_and(|child| child.idle_upkeeps.is_none()) =>
            {
                Err(format!("the writer of ledger {} failed: {reason}", id.0))
            }
            _ => Ok(()),
        }
    }

    pub fn upkeep(&mut self) {
        self.children.retain(|_, child| {
            child.idle_upkeeps = child.idle_upkeeps.map(|idle| idle + 1);
            let expired = child.idle_upkeeps > Some(IDLE_UPKEEPS_MAX);
            if expired {
                child.handle.stop();
            }
            !expired
        });
    }
}
