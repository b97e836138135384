//! The subscriptions that are not durable, each of which one reader has to itself.
//!
//! They are the same actors as the durable ones, but the partition's core never hears of them. So they are in no
//! record, keep no message from retention, count towards no quota, and end with this load of the partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_messaging::Dispatcher;
use geminga_protocol::{Error, Offset, Result, SubscriptionName};
use geminga_runtime::{Address, MemoryPool};
use tokio::time::Instant;

use super::{Attachable, Cx, PartitionMsg};
use crate::PartitionHandle;
use crate::subscription::{Setup, Subscription, SubscriptionMsg};
use crate::users::{Use, Users};

/// How long a reader has to come back after a seek has detached it.
const RETURN_WAIT: Duration = Duration::from_secs(120);
/// The most subscriptions that wait for that. The others are bounded by their readers' connections.
const AWAITING_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReaderId(u64);

/// What a reader asks for.
pub(crate) struct NewReader {
    /// Readers may share a name. It only finds the subscription again after a seek.
    pub name: SubscriptionName,
    pub start: Offset,
    /// Where its reads take their credit.
    pub reads: MemoryPool,
}

struct Child {
    address: Address<SubscriptionMsg>,
    name: SubscriptionName,
    users: Users,
}

/// A subscription that has been sought, and waits for its reader.
struct Awaiting {
    id: ReaderId,
    until: Instant,
    _in_use: Use,
}

pub(super) struct ReaderActors {
    partition: PartitionHandle,
    children: BTreeMap<ReaderId, Child>,
    awaiting: BTreeMap<SubscriptionName, Awaiting>,
}

impl ReaderActors {
    pub fn new(partition: PartitionHandle) -> Self {
        Self { partition, children: BTreeMap::new(), awaiting: BTreeMap::new() }
    }

    /// The subscription that waits for a reader of this name, or else a new one.
    pub fn open(&mut self, reader: NewReader, cx: &mut Cx) -> Attachable {
        let awaiting = self.awaiting.remove(&reader.name).map(|awaiting| awaiting.id);
        let id = match awaiting.filter(|id| self.children.contains_key(id)) {
            Some(id) => id,
            None => self.start(reader, cx),
        };
        let Child { address, name, users } = &self.children[&id];
        Attachable {
            address: address.clone(),
            deleted: Arc::default(),
            name: name.clone(),
            reader: Some(id),
            in_use: users.enter(),
        }
    }

    fn start(&mut self, NewReader { name, start, reads }: NewReader, cx: &mut Cx) -> ReaderId {
        let served = &self.partition.0;
        let id = ReaderId(served.shared.next_id());
        let setup = Setup {
            name: name.clone(),
            dispatcher: Dispatcher::for_reader(served.index, start, &self.partition.topic().policies),
            log: served.log.clone(),
            reads,
            clock: served.shared.services.env.clock.clone(),
            persist: Box::new(|_, waiters| {
                for waiter in waiters {
                    waiter.answer(Ok(()));
                }
            }),
        };
        let on_exit = move |_| PartitionMsg::ReaderEnded(id);
        let address = cx.child(format!("reader {name}"), move |_| Subscription::new(setup), on_exit);
        self.children.insert(id, Child { address, name, users: Users::default() });
        id
    }

    /// Keeps a subscription for the next reader of its name.
    pub fn await_return(&mut self, id: ReaderId) -> Result<()> {
        let child = self.children.get(&id).ok_or_else(crate::moved)?;
        if self.awaiting.len() >= AWAITING_MAX {
            return Err(Error::unavailable("too many readers are in the middle of a seek"));
        }
        let awaiting = Awaiting { id, until: Instant::now() + RETURN_WAIT, _in_use: child.users.enter() };
        self.awaiting.insert(child.name.clone(), awaiting);
        Ok(())
    }

    /// One that has failed does not start again, since only its reader knows where it was.
    pub fn ended(&mut self, id: ReaderId) {
        self.children.remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    pub fn tell_all(&self, message: impl Fn() -> SubscriptionMsg) {
        for child in self.children.values() {
            child.address.send(message());
        }
    }

    /// Stops those whose readers have left.
    pub fn upkeep(&mut self) {
        let now = Instant::now();
        self.awaiting.retain(|_, awaiting| now < awaiting.until);
        for (_, child) in self.children.extract_if(.., |_, child| !child.users.any()) {
            child.address.stop();
        }
        self.tell_all(|| SubscriptionMsg::Upkeep);
    }

    pub fn stop_all(&mut self) {
        for child in std::mem::take(&mut self.children).into_values() {
            child.address.stop();
        }
    }
}
