//! The group coordinator: the actor that drives an internal partition's [`Groups`], and its handle.
//!
//! A group changes in memory first. Whoever has had an answer of it then waits until the group is stored, so no client
//! learns what a new coordinator would not know.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use geminga_catalog::CatalogChange;
use geminga_coordinator::{Answer, Group, Groups, Room, Summary, Turn};
use geminga_protocol::{Result, SubscriptionName};
use geminga_runtime::{Actor, Address, Cx, Failure, Reply, Time};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::oneshot;

use super::reviews::Reviews;
use super::store::{Tally, in_time};
use super::{Store, lookups};
use crate::alarm::Alarm;
use crate::users::Use;

/// Changes to the catalog come in bursts, and each look at it is for all groups.
const CATALOG_PAUSE: Duration = Duration::from_millis(500);

type Visit = Box<dyn FnOnce(&mut Group, &Turn) + Send>;

pub(crate) enum GroupsMsg {
    Visit(SubscriptionName, Visit),
    /// Answered once all that a group has changed so far is durable.
    AwaitStored(SubscriptionName, Reply<()>),
    List(Reply<Vec<(SubscriptionName, Summary)>>),

    Read(Result<Vec<(String, Bytes)>>),
    Written(Result<()>),
    Deadline,
    CatalogChanged,
    LookedUp(Result<()>),
    ScanDue,
    Reviewed,
}

/// One life of the actor. Once that has ended, every call fails as if the partition had moved.
#[derive(Clone)]
pub(crate) struct GroupCoordinator(Address<GroupsMsg>);

impl GroupCoordinator {
    pub(super) fn new(address: Address<GroupsMsg>) -> Self {
        Self(address)
    }

    /// Gives a group a turn, and waits for nothing.
    pub fn tell(&self, name: &SubscriptionName, visit: impl FnOnce(&mut Group, &Turn) + Send + 'static) {
        self.0.send(GroupsMsg::Visit(name.clone(), Box::new(visit)));
    }

    /// Gives a group a turn, and waits until its outcome is durable.
    pub async fn ask<T: Send + 'static>(
        &self,
        name: &SubscriptionName,
        visit: impl FnOnce(&mut Group, &Turn) -> T + Send + 'static,
    ) -> Result<T> {
        self.ask_later(name, |group, reply, turn| drop(reply.send(visit(group, turn)))).await
    }

    /// Likewise for a request that the group may answer in a later turn.
    pub async fn ask_later<T: Send + 'static>(
        &self,
        name: &SubscriptionName,
        visit: impl FnOnce(&mut Group, Reply<T>, &Turn) + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(name, |group, turn| visit(group, reply, turn));
        let answer = answer.await.map_err(|_| crate::moved())?;
        self.stored(name).await.map(|()| answer)
    }

    async fn stored(&self, name: &SubscriptionName) -> Result<()> {
        self.0.ask(|reply| GroupsMsg::AwaitStored(name.clone(), reply)).await.ok_or_else(crate::moved)
    }

    /// The groups that it knows, some of which may be gone.
    pub async fn list(&self) -> Result<Vec<(SubscriptionName, Summary)>> {
        self.0.ask(GroupsMsg::List).await.ok_or_else(crate::moved)
    }

    /// Keeps everybody out of a group, if it is empty and `may_go`.
    pub async fn begin_deletion(
        &self,
        name: &SubscriptionName,
        may_go: impl FnOnce(&Group) -> Answer<()> + Send + 'static,
    ) -> Result<Answer<Deletion>> {
        let (coordinator, group_name) = (self.clone(), name.clone());
        let begin = move |group: &mut Group, _: &Turn| {
            may_go(group)?;
            group.begin_deletion()?;
            Ok(Deletion { coordinator, name: group_name, is_done: false })
        };
        self.ask(name, begin).await
    }
}

/// A deletion of a group's commits, which lasts until this is dropped.
pub(crate) struct Deletion {
    coordinator: GroupCoordinator,
    name: SubscriptionName,
    is_done: bool,
}

impl Deletion {
    /// Has the coordinator forget the group, whose commits are all gone.
    pub async fn finish(mut self) -> Result<()> {
        self.is_done = true;
        let (coordinator, name) = (self.coordinator.clone(), self.name.clone());
        drop(self);
        coordinator.stored(&name).await
    }
}

impl Drop for Deletion {
    fn drop(&mut self) {
        let is_done = self.is_done;
        self.coordinator.tell(&self.name, move |group, _| group.end_deletion(is_done));
    }
}

pub(super) enum GroupsActor {
    /// With the requests that have come meanwhile, which their connections and the read's time-out bound.
    Reading {
        store: Store,
        early: Vec<GroupsMsg>,
        _hold: Use,
    },
    Serving(Box<Serving>),
}

impl GroupsActor {
    pub fn start(store: Store, cx: &mut Cx<Self>) -> Self {
        // A member that went on from before would commit offsets that may be other messages' now.
        let reader = store.clone();
        cx.run(async move { GroupsMsg::Read(in_time(reader.read_of_this_log()).await) });
        let (mut changes, address) = (store.shared().services.catalog.changes(), cx.address().clone());
        cx.spawn(async move {
            loop {
                match changes.recv().await {
                    Ok(CatalogChange::Subscription(..) | CatalogChange::Chores) => {}
                    Ok(_) | Err(RecvError::Lagged(_)) => {
                        tokio::time::sleep(CATALOG_PAUSE).await;
                        changes = changes.resubscribe();
                        address.send(GroupsMsg::CatalogChanged);
                    }
                    Err(RecvError::Closed) => return,
                }
            }
        });
        Self::Reading { early: Vec::new(), _hold: store.hold(), store }
    }
}

impl Actor for GroupsActor {
    type Msg = GroupsMsg;
    const KIND: &'static str = "coordinator";

    fn handle(&mut self, message: GroupsMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        match (&mut *self, message) {
            (Self::Serving(serving), message) => serving.handle(message, cx)?,
            (Self::Reading { store, early, .. }, GroupsMsg::Read(values)) => {
                let mut serving = Serving::new(store.clone(), values?, cx)?;
                for message in early.drain(..) {
                    serving.handle(message, cx)?;
                }
                *self = Self::Serving(Box::new(serving));
            }
            (Self::Reading { early, .. }, message) => early.push(message),
        }
        cx.settle_soon();
        Ok(())
    }

    fn settle(&mut self, cx: &mut Cx<Self>) {
        if let Self::Serving(serving) = self {
            serving.settle(cx);
        }
    }
}

/// The write that is under way. There is one at a time, with all that changed during the last.
struct Write {
    groups: BTreeSet<SubscriptionName>,
    waiters: Vec<Reply<()>>,
}

pub(super) struct Serving {
    store: Store,
    groups: Groups,
    time: Time,
    write: Option<Write>,
    /// Those who wait for the next write.
    waiters: Vec<Reply<()>>,
    is_looking_up: bool,
    reviews: Reviews,
    alarm: Alarm,
    tally: Tally,
    hold: Option<Use>,
}

impl Serving {
    fn new(store: Store, values: Vec<(String, Bytes)>, cx: &mut Cx<GroupsActor>) -> Result<Self> {
        let env = &store.shared().services.env;
        let time = env.clock.time();
        Ok(Self {
            groups: Groups::restore(values, env.rng.clone(), &time)?,
            write: None,
            waiters: Vec::new(),
            is_looking_up: false,
            reviews: Reviews::start(store.clone(), &time, cx),
            time,
            alarm: Alarm::default(),
            tally: Tally::new(&store),
            hold: Some(store.hold()),
            store,
        })
    }

    fn handle(&mut self, message: GroupsMsg, cx: &mut Cx<GroupsActor>) -> Result<(), Failure> {
        self.store.shared().services.env.clock.refresh(&mut self.time);
        match message {
            GroupsMsg::Visit(name, visit) => self.groups.visit(&name, self.room(), &self.time, visit),
            GroupsMsg::AwaitStored(name, reply) => self.await_stored(&name, reply),
            GroupsMsg::List(reply) => drop(reply.send(self.groups.summaries())),
            GroupsMsg::Read(_) => unreachable!("the store is read once"),
            GroupsMsg::Written(written) => {
                written?;
                for waiter in self.write.take().expect("a write is under way").waiters {
                    let _ = waiter.send(());
                }
            }
            GroupsMsg::Deadline => {
                self.alarm.rang();
                self.groups.tick(&self.time);
            }
            GroupsMsg::CatalogChanged => {
                self.groups.note_topics_changed();
                self.reviews.scan_soon(&self.time, cx);
            }
            GroupsMsg::LookedUp(outcome) => {
                self.is_looking_up = false;
                if let Err(error) = outcome {
                    tracing::debug!("groups' topics will be looked up again: {error}");
                    self.groups.note_topics_changed();
                }
            }
            GroupsMsg::ScanDue => self.reviews.scan(&self.groups, &self.time, cx),
            GroupsMsg::Reviewed => self.reviews.finish(&self.time, cx),
        }
        self.tally.set(self.groups.bytes());
        Ok(())
    }

    fn await_stored(&mut self, name: &SubscriptionName, reply: Reply<()>) {
        let waiters = match &mut self.write {
            _ if self.groups.is_unstored(name) => &mut self.waiters,
            Some(write) if write.groups.contains(name) => &mut write.waiters,
            _ => {
                let _ = reply.send(());
                return;
            }
        };
        // While storage does not answer, callers give up and come again.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| !waiter.is_closed());
        }
        waiters.push(reply);
    }

    fn settle(&mut self, cx: &mut Cx<GroupsActor>) {
        if self.write.is_none() {
            let (groups, changes) = self.groups.take_changes();
            if !groups.is_empty() {
                cx.run(self.store.write(changes).map(GroupsMsg::Written));
                self.write = Some(Write { groups, waiters: std::mem::take(&mut self.waiters) });
                self.reviews.scan_soon(&self.time, cx);
            }
        }
        if !self.is_looking_up {
            let wanted = self.groups.take_lookups();
            if !wanted.is_empty() {
                self.is_looking_up = true;
                let coordinator = GroupCoordinator::new(cx.address().clone());
                let lookup = lookups::look_up(self.store.clone(), coordinator, wanted, self.room().group_max);
                cx.run(lookup.map(GroupsMsg::LookedUp));
            }
        }
        self.alarm.set(self.groups.next_deadline(), self.time.steady(), GroupsMsg::Deadline, cx);
        if self.groups.bytes() > 0 || self.write.is_some() || self.reviews.is_busy() {
            self.hold.get_or_insert_with(|| self.store.hold());
        } else {
            self.hold = None;
        }
    }

    /// One group gets at most a quarter of what all the broker's have.
    fn room(&self) -> Room {
        Room { free: self.tally.free(), group_max: self.store.shared().budget.group_bytes / 4 }
    }
}
