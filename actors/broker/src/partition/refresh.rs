//! Brings a partition in line with the metadata store: its owner, its topic and its subscriptions.
//!
//! One refresh runs at a time, so an older reading is never applied over a newer one. All of a broker's
//! partitions can be told at once, so refreshes that nobody waits for take turns, or they would swamp the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_catalog::{Ended, Registration, Topic};
use geminga_protocol::{Offset, Result, SubscriptionName};
use geminga_runtime::Failure;
use tokio::sync::oneshot;

use super::store::Store;
use super::{Cx, Partition, PartitionMsg};
use crate::log::Log;
use crate::state::{Cursor, GroupState, SubscriptionId, SubscriptionState};
use crate::subscription::SubscriptionMsg;

type Waiter = Box<dyn FnOnce(&mut Partition, Result<()>, &mut Cx) + Send>;

/// Those who wait are requests in progress, which their connections bound.
#[derive(Default)]
pub(super) struct Refresh {
    running: Option<Vec<Waiter>>,
    next: Option<Vec<Waiter>>,
    /// Dropping this lets the running one go without a turn.
    unhurried: Option<oneshot::Sender<()>>,
}

pub(crate) enum Reading {
    Deleted,
    Taken,
    Current {
        topic: Box<Topic>,
        /// Each registration's life.
        registered: BTreeMap<SubscriptionId, u64>,
        /// The cursors that have no registration any more.
        gone: Vec<(SubscriptionId, Ended)>,
        /// The cursors whose registrations are only on other partitions now.
        left: Vec<SubscriptionId>,
        /// The registrations that are replicated, and whose cursors are not yet.
        newly_replicated: Vec<(SubscriptionName, Registration)>,
        /// The registrations that have no cursor yet, with the offsets that they start at.
        new: Vec<(SubscriptionName, Registration, Offset)>,
    },
}

impl Partition {
    pub(super) fn refresh(&mut self, cx: &mut Cx) {
        self.refresh.next.get_or_insert_default();
        if self.refresh.running.is_none() {
            self.refresh.running = self.refresh.next.take();
            let known = self
                .state
                .subscriptions
                .iter()
                .map(|(id, state)| (*id, (state.name.clone(), state.replicated)))
                .collect();
            let reading = read(self.store.clone(), self.log.clone(), known);
            let (shared, (unhurried, hurried)) = (self.shared.clone(), oneshot::channel());
            self.refresh.unhurried = Some(unhurried);
            cx.run(async move {
                let _turn = tokio::select! {
                    biased;
                    _ = hurried => None,
                    turn = shared.refreshes.acquire() => turn.ok(),
                };
                PartitionMsg::Refreshed(reading.await)
            });
        }
        if [&self.refresh.running, &self.refresh.next]
            .into_iter()
            .flatten()
            .any(|waiters| !waiters.is_empty())
        {
            self.refresh.unhurried = None;
        }
    }

    /// Calls `then` after a refresh that starts no earlier than now.
    pub(super) fn after_refresh(
        &mut self,
        cx: &mut Cx,
        then: impl FnOnce(&mut Self, Result<()>, &mut Cx) + Send + 'static,
    ) {
        self.refresh.next.get_or_insert_default().push(Box::new(then));
        self.refresh(cx);
    }

    pub(super) fn refreshed(&mut self, reading: Result<Reading>, cx: &mut Cx) -> Result<(), Failure> {
        let result = match reading {
            Ok(Reading::Deleted) => {
                cx.address().stop();
                return Ok(());
            }
            Ok(Reading::Taken) => return Err("another broker has claimed it".into()),
            // Its clients asked for the old name, and may have no right to the new one.
            Ok(Reading::Current { topic, .. }) if topic.name != self.topic.name => {
                return Err(format!("it has been deleted, and restored as {}", topic.name).into());
            }
            Ok(Reading::Current { topic, registered, gone, left, newly_replicated, new }) => {
                // The followers come first, since they are owed word of these changes.
                self.adopt(*topic, cx);
                for (id, ended) in gone {
                    self.end_claims(id, ended, cx);
                    self.remove_subscription(id, cx);
                }
                for id in left {
                    self.forget_claims(id, cx);
                    self.remove_subscription(id, cx);
                }
                for (name, registration) in newly_replicated {
                    self.claim_below_floor(&name, &registration, cx);
                    self.begin_replicating(&name, &registration, cx);
                }
                registered.into_iter().for_each(|(id, life)| self.renew_claims(id, life, cx));
                for (name, registration, start) in new {
                    if registration.replicated {
                        self.begin_claims(&name, &registration, start, cx);
                    }
                    let Registration { id, replicated, group, .. } = registration;
                    let (cursor, group) = (Cursor::at(start), group.map(|_| GroupState::default()));
                    self.add_subscription(
                        SubscriptionId(id),
                        SubscriptionState { name, replicated, cursor, group },
                        cx,
                    );
                }
                self.advance_claims(cx);
                Ok(())
            }
            // Serving without its subscriptions could lose what they are owed.
            Err(error) if !self.ready => return Err(error.into()),
            Err(error) => Err(error),
        };
        for waiter in self.refresh.running.take().into_iter().flatten() {
            waiter(self, result.clone(), cx);
        }
        if self.refresh.next.is_some() {
            self.refresh(cx);
        }
        self.hand_over_if_due(cx);
        Ok(())
    }

    /// Applies a topic's policies.
    fn adopt(&mut self, topic: Topic, cx: &mut Cx) {
        if self.ready && *self.topic == topic {
            return;
        }
        self.topic = Arc::new(topic);
        *self.handle.0.topic.write() = self.topic.clone();
        self.handle.0.partition_count.send_replace(self.topic.partitions);
        let policies = &self.topic.policies;
        self.handle
            .0
            .publish_rate
            .lock()
            .limit
            .set(policies.publish_messages_per_s, policies.publish_bytes_per_s);
        self.subscriptions.tell_all(|| SubscriptionMsg::Policies(Box::new(policies.clone())));
        self.adopt_followers(cx);
    }
}

async fn read(
    store: Store,
    log: Arc<Log>,
    known: BTreeMap<SubscriptionId, (SubscriptionName, bool)>,
) -> Result<Reading> {
    let (catalog, key) = (&store.shared.catalog, store.key);
    if !store.is_owner().await? {
        return Ok(catalog.topic_by_id_fresh(key.topic).await?.map_or(Reading::Deleted, |_| Reading::Taken));
    }
    let registrations = catalog.registrations(key.topic).await?;
    let Some(topic) = catalog.topic_by_id(key.topic).await? else { return Ok(Reading::Deleted) };
    let registered: BTreeMap<_, _> =
        registrations.values().map(|it| (SubscriptionId(it.id), it.life)).collect();
    let mut gone = Vec::new();
    for (id, (name, _)) in &known {
        if topic.name.is_persistent() && !registered.contains_key(id) {
            gone.push((*id, catalog.ended_lives(key.topic, name).await?));
        }
    }
    let (mut left, mut newly_replicated, mut new) = (Vec::new(), Vec::new(), Vec::new());
    for (name, registration) in registrations.into_iter().filter(|_| topic.name.is_persistent()) {
        let id = SubscriptionId(registration.id);
        match (known.get(&id), registration.covers(key.index)) {
            (Some(_), false) => left.push(id),
            (Some((_, false)), true) if registration.replicated => {
                newly_replicated.push((name, registration))
            }
            (None, true) => {
                let start = log.locate(registration.start_in(key.index)).await?;
                new.push((name, registration, start));
            }
            _ => {}
        }
    }
    Ok(Reading::Current { topic: Box::new(topic), registered, gone, left, newly_replicated, new })
}
