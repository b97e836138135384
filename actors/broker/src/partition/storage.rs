//! Carries out what a partition's core asks of its ledgers.

use std::collections::BTreeMap;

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
    handle: LedgerHandle,
    placement: Placement,
}

pub(super) struct Storage {
    owned: OwnedPartition,
    pub actors: LedgerActors,
    /// The ledgers that have been created, and that the core has yet to open.
    created: BTreeMap<LedgerId, (Role, OpenLedger)>,
    open: Vec<Open>,
}

impl Storage {
    pub fn new(owned: OwnedPartition, actors: LedgerActors) -> Self {
        Self { owned, actors, created: BTreeMap::new(), open: Vec::new() }
    }

    pub fn keep_created(&mut self, role: Role, ledger: OpenLedger) -> LedgerId {
        let id = ledger.id();
        self.created.insert(id, (role, ledger));
        id
    }

    /// The open ledgers that are damaged, or on storage nodes that they should leave.
    pub fn unfit(&self) -> Vec<LedgerId> {
        let ledgers = &self.owned.services.ledgers;
        let is_unfit = |open: &&Open| ledgers.is_damaged(open.id) || ledgers.is_outdated(open.placement);
        self.open.iter().filter(is_unfit).map(|open| open.id).collect()
    }

    /// Closes the open ledgers. Whatever fails, the next owner's recovery makes good.
    pub fn close(&self) -> impl Future<Output: Send> + Send + use<> {
        join_all(self.open.iter().map(|open| open.handle.close()))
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
                let (role, ledger) = self.created.remove(&id).expect("the core opens only what was created");
                let (placement, address) = (ledger.placement(), cx.address().clone());
                let on_event = move |event| address.send(PartitionMsg::LedgerEvent(id, event));
                let handle = self.actors.writer(ledger, on_event, cx);
                self.open.retain(|open| open.role != role);
                self.open.push(Open { id, role, handle, placement });
            }
            LedgerEffect::Append { ledger, entries, traces } => {
                let open = self.open.iter().find(|open| open.id == ledger);
                let handle = &open.expect("the core appends only to an open ledger").handle;
                if self.owned.services.env.tracer.is_on() {
                    for (entry, parent) in traces {
                        handle.trace(entry, parent);
                    }
                }
                handle.append(entries);
            }
            LedgerEffect::Seal(summary) => {
                let (owned, id) = (self.owned.clone(), summary.ledger);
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
        for ledger in &ledgers {
            self.actors.stop(*ledger);
        }
        let owned = self.owned.clone();
        cx.run(async move { then(owned.delete(ledgers, removal).await) });
    }
}
