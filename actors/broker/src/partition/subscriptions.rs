//! The subscription actors under one partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use geminga_catalog::Registration;
use geminga_protocol::{Result, SubscriptionName};
use geminga_runtime::{Address, Exit, Reply};

use super::{Cx, Partition, PartitionMsg};
use crate::observe::backlog::Standing;
use crate::state::{Change, Cursor, SubscriptionId, SubscriptionState};
use crate::subscription::{Setup, Subscription, SubscriptionMsg};

/// One life of a subscription's actor. While a clone is out, the subscription counts as in use.
#[derive(Clone)]
pub(crate) struct Attachable {
    pub address: Address<SubscriptionMsg>,
    pub deleted: Arc<AtomicBool>,
    pub name: SubscriptionName,
}

impl Attachable {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.deleted) > 1
    }
}

#[derive(Default)]
pub(super) struct Subscriptions(BTreeMap<SubscriptionId, Attachable>);

impl Subscriptions {
    pub fn addresses(&self) -> impl Iterator<Item = &Address<SubscriptionMsg>> {
        self.0.values().map(|child| &child.address)
    }

    pub fn address(&self, id: SubscriptionId) -> Option<&Address<SubscriptionMsg>> {
        self.0.get(&id).map(|child| &child.address)
    }

    pub fn tell_all(&self, message: impl Fn() -> SubscriptionMsg) {
        self.addresses().for_each(|address| address.send(message()));
    }

    /// Tells those that have consumers.
    pub fn tell_consumed(&self, message: impl Fn() -> SubscriptionMsg) {
        self.0.values().filter(|child| child.is_in_use()).for_each(|child| child.address.send(message()));
    }

    pub fn any_in_use(&self) -> bool {
        self.0.values().any(Attachable::is_in_use)
    }

    pub fn stop_all(&mut self) {
        std::mem::take(&mut self.0).values().for_each(|child| child.address.stop());
    }
}

impl Partition {
    /// Starts a subscription's actor from the partition's copy of its cursor. A group has none.
    pub(super) fn start_subscription(&mut self, id: SubscriptionId, cx: &mut Cx) {
        let Some(state) = self.state.subscriptions.get(&id).filter(|state| state.group.is_none()) else {
            return;
        };
        let partition = cx.address().clone();
        let setup = Setup {
            name: state.name.clone(),
            partition: self.handle.index(),
            cursor: state.cursor.clone(),
            policies: self.topic.policies.clone(),
            log: self.log.clone(),
            reads: self.shared.budget.reads.clone(),
            clock: self.shared.env.clock.clone(),
            persist: Box::new(move |changes, durable| {
                partition.send(PartitionMsg::Persist(id, changes, durable))
            }),
        };
        let on_exit = move |exit| PartitionMsg::SubscriptionEnded(id, exit);
        let address = cx.child(state.name.to_string(), move |_| Subscription::new(setup), on_exit);
        self.subscriptions
            .0
            .insert(id, Attachable { address, deleted: Arc::default(), name: state.name.clone() });
    }

    /// Where each subscription stands, by the partition's copy of its cursor.
    pub(super) fn standings(&self) -> Vec<Standing> {
        let index = self.log.index.read();
        self.state.subscriptions.values().filter_map(|state| state.standing(&index)).collect()
    }

    pub(super) fn subscription_ended(&mut self, id: SubscriptionId, exit: &Exit, cx: &mut Cx) {
        if *exit != Exit::Stopped && self.subscriptions.0.contains_key(&id) {
            self.start_subscription(id, cx);
        }
    }

    pub(super) fn add_subscription(&mut self, id: SubscriptionId, state: SubscriptionState, cx: &mut Cx) {
        self.record([Change::Subscribed(id, state)], None, cx);
        self.start_subscription(id, cx);
    }

    pub(super) fn remove_subscription(&mut self, id: SubscriptionId, cx: &mut Cx) {
        if let Some(child) = self.subscriptions.0.remove(&id) {
            child.deleted.store(true, Ordering::Release);
            child.address.stop();
        }
        self.record([Change::Unsubscribed(id)], None, cx);
    }

    /// A subscription of a non-persistent topic lasts as long as it has consumers.
    pub(super) fn remove_unused_subscriptions(&mut self, cx: &mut Cx) {
        let unused: Vec<_> =
            self.subscriptions.0.iter().filter(|(_, child)| !child.is_in_use()).map(|(id, _)| *id).collect();
        unused.into_iter().for_each(|id| self.remove_subscription(id, cx));
    }

    /// Answers with a subscription once its cursor is durable. `registered` is what the caller has read of it.
    pub(super) fn find_subscription(
        &mut self,
        name: SubscriptionName,
        registered: Option<Box<Registration>>,
        reply: Reply<Result<Option<Attachable>>>,
        cx: &mut Cx,
    ) {
        let id_of = |partition: &Self, name: &SubscriptionName| partition.state.named(name).map(|(id, _)| id);
        if !self.persistent {
            self.remove_unused_subscriptions(cx);
            if id_of(self, &name).is_none() {
                let cursor = Cursor::at(self.log.range().end);
                let state = SubscriptionState { name: name.clone(), replicated: false, cursor, group: None };
                self.add_subscription(SubscriptionId(self.shared.next_id()), state, cx);
            }
        }
        let is_taken_in = |registration: Box<Registration>| {
            let state = self.state.subscriptions.get(&SubscriptionId(registration.id));
            state.is_some_and(|state| state.replicated || !registration.replicated)
        };
        let known = !self.persistent || registered.is_none_or(is_taken_in);
        let answer = move |partition: &mut Self, refreshed: Result<()>, cx: &mut Cx| {
            // A consumer must not be given what another region is known to have acked.
            partition.after_claims(&name.clone(), cx, move |partition, applied, cx| {
                let found =
                    id_of(partition, &name).and_then(|id| partition.subscriptions.0.get(&id).cloned());
                let ready = refreshed.and(applied);
                let answer = move |durable: Result<()>| drop(reply.send(ready.and(durable).map(|()| found)));
                partition.record([], Some(Box::new(answer)), cx);
            });
        };
        if known { answer(self, Ok(()), cx) } else { self.after_refresh(cx, answer) }
    }
}
