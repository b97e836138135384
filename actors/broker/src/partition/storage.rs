//! Carries out what a partition's core asks of its ledgers.
//!
//! An open ledger gets its writer only when that has something to do. Most partitions of a large topic may be loaded just
//! to be read, and a writer is a quarter of their memory.

use futures::future::join_all;
use geminga_catalog::Topic;
use geminga_cluster::records::ChainEntry;
use geminga_cluster::{OwnedPartition, Removal};
use geminga_ledger::{LedgerHandle, LedgerId, OpenLedger, Placement};
use geminga_messaging::partition::{LedgerEffect, Role};

use super::ledgers::LedgerActors;
use super::{Cx, PartitionMsg};

/// One of the two ledgers that the partition appends to.
struct Open {
    id: LedgerId,
    role: Role,
    placement: Placement,
    /// One of these two is set.
    unstarted: Option<Box<OpenLedger>>,
    writer: Option<LedgerHandle>,
}

impl Open {
    /// Its writer, which is started if need be.
    fn writer(&mut self, actors: &mut LedgerActors, cx: &mut Cx) -> &LedgerHandle {
        if let Some(ledger) = self.unstarted.take() {
            let (id, address) = (self.id, cx.address().clone());
            let on_event = move |event| address.send(PartitionMsg::LedgerEvent(id, event));
            self.writer = Some(actors.writer(*ledger, on_event, cx));
        }
        self.writer.as_ref().expect("it has been started")
    }
}

pub(super) struct Storage {
    owned: OwnedPartition,
    pub actors: LedgerActors,
    /// The ledgers that have been created, and that the core has yet to open.
    created: Vec<(Role, OpenLedger)>,
    open: Vec<Open>,
    /// How often the storage nodes had changed before any of them was created.
    node_changes: u64,
}

impl Storage {
    pub fn new(owned: OwnedPartition, actors: LedgerActors) -> Self {
        let node_changes = owned.services.ledgers.node_changes();
        Self { owned, actors, created: Vec::new(), open: Vec::new(), node_changes }
    }

    pub fn upkeep(&mut self, cx: &mut Cx) {
        self.actors.upkeep();
        // Only its writer moves a ledger off a node that has failed or is leaving.
        if self.owned.services.ledgers.node_changes() != self.node_changes {
            self.start_writers(|_| true, cx);
        }
    }

    fn start_writers(&mut self, is_wanted: impl Fn(&Open) -> bool, cx: &mut Cx) {
        for open in self.open.iter_mut().filter(|open| is_wanted(open)) {
            open.writer(&mut self.actors, cx);
        }
    }

    /// Lends the actor of a ledger, which has this many entries unless it is open.
    pub fn lend(&mut self, id: LedgerId, entries: u64, cx: &mut Cx) -> LedgerHandle {
        self.start_writers(|open| open.id == id, cx);
        self.actors.borrow(id, entries, cx)
    }

    pub fn keep_created(&mut self, role: Role, ledger: OpenLedger) -> LedgerId {
        let id = ledger.id();
        self.created.push((role, ledger));
        id
    }

    /// The open ledgers that are damaged, or on storage nodes that they should leave.
    pub fn unfit(&self) -> Vec<LedgerId> {
        let ledgers = &self.owned.services.ledgers;
        let is_unfit = |open: &&Open| ledgers.is_damaged(open.id) || ledgers.is_outdated(open.placement);
        self.open.iter().filter(is_unfit).map(|open| open.id).collect()
    }

    /// Closes the open ledgers. Whatever fails, the next owner's recovery makes good.
    pub fn close(&mut self, cx: &mut Cx) -> impl Future<Output: Send> + Send + use<> {
        join_all(self.open.iter_mut().map(|open| open.writer(&mut self.actors, cx).close()))
    }

    pub fn carry_out(&mut self, effect: LedgerEffect, topic: &Topic, cx: &mut Cx) {
        match effect {
            LedgerEffect::Create(role, topic) => {
                let owned = self.owned.clone();
                let entry = match role {
                    Role::Data => ChainEntry::Data(None),
                    Role::State => ChainEntry::State,
                };
                cx.run(async move { PartitionMsg::Created(role, owned.create(&topic, entry).await) });
            }
            LedgerEffect::Open(id) => {
                let at = self.created.iter().position(|(_, ledger)| ledger.id() == id);
                let (role, ledger) = self.created.remove(at.expect("the core opens only what was created"));
                self.created.shrink_to_fit();
                // The one before it has yet to be closed.
                self.start_writers(|open| open.role == role, cx);
                self.open.retain(|open| open.role != role);
                let placement = ledger.placement();
                self.open.push(Open { id, role, placement, unstarted: Some(Box::new(ledger)), writer: None });
            }
            LedgerEffect::Append { ledger, entries, traces } => {
                let open = self.open.iter_mut().find(|open| open.id == ledger);
                let handle =
                    open.expect("the core appends only to an open ledger").writer(&mut self.actors, cx);
                if self.owned.services.env.tracer.is_on() {
                    for (entry, parent) in traces {
                        handle.trace(entry, parent);
                    }
                }
                handle.append(entries);
            }
            LedgerEffect::Seal(summary) => {
                let (owned, id) = (self.owned.clone(), summary.ledger);
                self.start_writers(|open| open.id == id, cx);
                let writer = self.actors.writer_of(id);
                let entry = ChainEntry::Data(Some(summary));
                cx.run(async move { PartitionMsg::Sealed(id, owned.seal(id, writer, entry).await) });
            }
            LedgerEffect::Delete(ledgers) => self.delete(ledgers, Removal::Lazy, PartitionMsg::Deleted, cx),
            LedgerEffect::Discard(ledgers) => {
                self.delete(ledgers, Removal::of_data(topic), PartitionMsg::Deleted, cx)
            }
            LedgerEffect::Trim(ledgers) => {
                self.delete(ledgers, Removal::of_data(topic), PartitionMsg::Trimmed, cx)
            }
        }
    }

    fn delete(
        &mut self,
        ledgers: Vec<LedgerId>,
        removal: Removal,
        then: fn(geminga_protocol::Result<()>) -> PartitionMsg,
        cx: &mut Cx,
    ) {
        // A writer that started afterwards would find its ledger gone, and fail the partition.
        self.start_writers(|open| ledgers.contains(&open.id), cx);
        for ledger in &ledgers {
            self.actors.stop(*ledger);
        }
        let owned = self.owned.clone();
        cx.run(async move { then(owned.delete(ledgers, removal).await) });
    }
}
