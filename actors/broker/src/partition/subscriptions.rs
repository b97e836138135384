//! The subscription actors under one partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use geminga_messaging::partition::{CursorUpdate, Event, SubscriptionEffect};
use geminga_messaging::state::SubscriptionId;
use geminga_messaging::{Dispatcher, PartitionCore};
use geminga_protocol::SubscriptionName;
use geminga_runtime::{Address, Exit};

use super::{Cx, PartitionMsg};
use crate::PartitionHandle;
use crate::subscription::{Setup, Subscription, SubscriptionMsg};
use crate::table_reading::TableReading;
use crate::users::{Use, Users};

/// A subscription's actor, for a consumer to attach to. While one is out, the subscription is in use.
pub(crate) struct Attachable {
    pub address: Address<SubscriptionMsg>,
    pub deleted: Arc<AtomicBool>,
    pub name: SubscriptionName,
    pub is_of_a_reader: bool,
    /// Whether other regions have the same subscription, or once had.
    pub crosses_regions: bool,
    pub in_use: Use,
}

impl Attachable {
    pub fn another(&self) -> Self {
        Self {
            address: self.address.clone(),
            deleted: self.deleted.clone(),
            name: self.name.clone(),
            is_of_a_reader: self.is_of_a_reader,
            crosses_regions: self.crosses_regions,
            in_use: self.in_use.another(),
        }
    }
}

struct Child {
    address: Address<SubscriptionMsg>,
    deleted: Arc<AtomicBool>,
    name: SubscriptionName,
    users: Users,
}

pub(super) struct SubscriptionActors {
    partition: PartitionHandle,
    children: BTreeMap<SubscriptionId, Child>,
}

impl SubscriptionActors {
    pub fn new(partition: PartitionHandle) -> Self {
        Self { partition, children: BTreeMap::new() }
    }

    pub fn addresses(&self) -> Vec<Address<SubscriptionMsg>> {
        self.children.values().map(|child| child.address.clone()).collect()
    }

    pub fn attachable(&self, id: SubscriptionId) -> Option<Attachable> {
        let Child { address, deleted, name, users } = self.children.get(&id)?;
        Some(Attachable {
            address: address.clone(),
            deleted: deleted.clone(),
            name: name.clone(),
            is_of_a_reader: false,
            crosses_regions: false,
            in_use: users.enter(),
        })
    }

    pub fn in_use(&self) -> BTreeSet<SubscriptionId> {
        self.children.iter().filter(|(_, child)| child.users.any()).map(|(id, _)| *id).collect()
    }

    pub fn tell_all(&self, message: impl Fn() -> SubscriptionMsg) {
        for child in self.children.values() {
            child.address.send(message());
        }
    }

    pub fn stop_all(&mut self) {
        for child in std::mem::take(&mut self.children).into_values() {
            child.address.stop();
        }
    }

    pub fn carry_out(&mut self, effect: SubscriptionEffect, core: &PartitionCore, cx: &mut Cx) {
        match effect {
            SubscriptionEffect::Start(id) => self.start(id, core, cx),
            SubscriptionEffect::Delete(id) => {
                if let Some(child) = self.children.remove(&id) {
                    child.deleted.store(true, Ordering::Release);
                    child.address.stop();
                }
            }
            SubscriptionEffect::AckedElsewhere(id, done) => {
                if let Some(child) = self.children.get(&id) {
                    child.address.send(SubscriptionMsg::AckedElsewhere(done));
                }
            }
            SubscriptionEffect::EndTransaction(id, transaction, outcome) => {
                if let Some(child) = self.children.get(&id) {
                    child.address.send(SubscriptionMsg::EndTransaction(transaction, outcome));
                }
            }
            SubscriptionEffect::Move(updates) => self.move_cursors(updates, cx),
            SubscriptionEffect::Grew => {
                for child in self.children.values().filter(|child| child.users.any()) {
                    child.address.send(SubscriptionMsg::Grew);
                }
            }
            SubscriptionEffect::SkipTo(offset) => self.tell_all(|| SubscriptionMsg::SkipTo(offset)),
            SubscriptionEffect::Expire(end, spared) => {
                self.tell_all(|| SubscriptionMsg::Expire(end, spared.clone()))
            }
            SubscriptionEffect::Due(opened) => self.tell_all(|| SubscriptionMsg::Due(opened.clone())),
        }
    }

    /// One that has failed starts again, from the partition's copy of its cursor.
    pub fn ended(&mut self, id: SubscriptionId, exit: &Exit, core: &PartitionCore, cx: &mut Cx) {
        if *exit != Exit::Stopped && self.children.contains_key(&id) {
            self.start(id, core, cx);
        }
    }

    fn start(&mut self, id: SubscriptionId, core: &PartitionCore, cx: &mut Cx) {
        let Some(state) = core.subscription(id) else { return };
        let (served, partition) = (&self.partition.0, cx.address().clone());
        let new_dispatcher = if state.is_share_group { Dispatcher::for_share_group } else { Dispatcher::new };
        let setup = Setup {
            name: state.name.clone(),
            dispatcher: new_dispatcher(served.index, state.cursor.clone(), &core.topic().policies),
            table: TableReading::of_subscription(id, partition.clone()),
            log: served.log.clone(),
            reads: served.shared.budget.reads.clone(),
            clock: served.shared.services.env.clock.clone(),
            archived: served.shared.traffic.archived.clone(),
            persist: Box::new(move |changes, waiters| {
                partition.send(PartitionMsg::Persist(id, changes, waiters))
            }),
        };
        let on_exit = move |exit| PartitionMsg::SubscriptionEnded(id, exit);
        let address = cx.child(state.name.to_string(), move |_| Subscription::new(setup), on_exit);
        let child =
            Child { address, deleted: Arc::default(), name: state.name.clone(), users: Users::default() };
        self.children.insert(id, child);
    }

    fn move_cursors(&self, updates: Vec<CursorUpdate>, cx: &mut Cx) {
        let mut moves = Vec::new();
        for update in updates {
            if let Some(child) = self.children.get(&update.subscription) {
                let moved = child.address.ask(|reply| SubscriptionMsg::Update(update, reply));
                moves.push(async { moved.await.ok_or_else(crate::moved)? });
            }
        }
        cx.run(async { PartitionMsg::Event(Event::CursorsMoved(try_join_all(moves).await.map(drop))) });
    }
}
