//! The subscriptions that are not durable, each of which one reader has to itself.
//!
//! They are the same actors as the durable ones, but the partition's core never hears of them. So they are in no
//! record, keep no message from retention, count towards no quota, and end with this load of the partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_messaging::Dispatcher;
use geminga_protocol::{Offset, SubscriptionName};
use geminga_runtime::{Address, MemoryPool};

use super::{Attachable, Cx, PartitionMsg};
use crate::PartitionHandle;
use crate::subscription::{Setup, Subscription, SubscriptionMsg};
use crate::table_reading::TableReading;
use crate::users::Users;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReaderId(u64);

/// What a reader asks for.
pub(crate) struct NewReader {
    /// Readers may share a name.
    pub name: SubscriptionName,
    pub start: Offset,
    /// How far it may have read already, if it is one that resumes.
    pub had_to: Offset,
    /// Where its reads take their credit.
    pub reads: MemoryPool,
}

struct Child {
    address: Address<SubscriptionMsg>,
    users: Users,
}

pub(super) struct ReaderActors {
    partition: PartitionHandle,
    children: BTreeMap<ReaderId, Child>,
}

impl ReaderActors {
    pub fn new(partition: PartitionHandle) -> Self {
        Self { partition, children: BTreeMap::new() }
    }

    pub fn open(&mut self, NewReader { name, start, had_to, reads }: NewReader, cx: &mut Cx) -> Attachable {
        let served = &self.partition.0;
        let id = ReaderId(served.shared.next_id());
        let setup = Setup {
            name: name.clone(),
            dispatcher: Dispatcher::for_reader(served.index, start, &self.partition.topic().policies),
            table: TableReading::of_reader(&name, had_to, served.address.clone()),
            log: served.log.clone(),
            reads,
            clock: served.shared.services.env.clock.clone(),
            archived: served.shared.traffic.archived.clone(),
            persist: Box::new(|_, waiters| {
                for waiter in waiters {
                    waiter.answer(Ok(()));
                }
            }),
        };
        let on_exit = move |_| PartitionMsg::ReaderEnded(id);
        let address = cx.child(format!("reader {name}"), move |_| Subscription::new(setup), on_exit);
        let users = Users::default();
        let in_use = users.enter();
        self.children.insert(id, Child { address: address.clone(), users });
        Attachable {
            address,
            deleted: Arc::default(),
            name,
            is_of_a_reader: true,
            crosses_regions: false,
            in_use,
        }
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
