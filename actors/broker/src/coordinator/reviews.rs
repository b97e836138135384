//! When a coordinator looks whether its idle groups can go.

use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_cluster::internal_partition;
use geminga_coordinator::Groups;
use geminga_protocol::Timestamp;
use geminga_runtime::{Cx, Time};

use super::groups::{GroupsActor, GroupsMsg};
use super::{GroupCoordinator, Store};
use crate::alarm::Alarm;

/// A scan goes through every group, so changes share one.
const SCAN_DELAY: Duration = Duration::from_secs(1);
/// The time of day can step, which no timer notices.
const SCAN_EVERY: Duration = Duration::from_secs(60);
const SEARCH_EVERY: Duration = Duration::from_secs(3600);
const REVIEWS_AT_ONCE: usize = 8;

pub(super) struct Reviews {
    store: Store,
    alarm: Alarm,
    /// The steady time of the last search of the catalog.
    searched: Timestamp,
    /// Whether a group may have come due sooner than the store has been told.
    is_scan_wanted: bool,
    is_running: bool,
}

impl Reviews {
    pub fn start(store: Store, time: &Time, cx: &mut Cx<GroupsActor>) -> Self {
        let (alarm, searched) = (Alarm::default(), time.steady());
        let mut reviews = Self { store, alarm, searched, is_scan_wanted: true, is_running: false };
        reviews.search(time, cx);
        reviews
    }

    /// Finds the groups that only the catalog knows, such as those of a topic that is back from the trash.
    fn search(&mut self, time: &Time, cx: &mut Cx<GroupsActor>) {
        let (catalog, coordinator) =
            (self.store.shared().services.catalog.clone(), GroupCoordinator::new(cx.address().clone()));
        let (namespace, index) = (self.store.topic().name.namespace(), self.store.index());
        (self.searched, self.is_running) = (time.steady(), true);
        cx.run(async move {
            // If this fails they are only kept for longer.
            let names = catalog.groups(&namespace).await.unwrap_or_default();
            for name in names.iter().filter(|name| internal_partition(name.as_str()) == index) {
                coordinator.tell(name, |group, turn| group.note_found(turn.time));
            }
            GroupsMsg::Reviewed
        });
    }

    /// Whether the partition has to stay loaded.
    pub fn is_busy(&self) -> bool {
        self.is_scan_wanted || self.is_running
    }

    pub fn scan_soon(&mut self, time: &Time, cx: &mut Cx<GroupsActor>) {
        self.is_scan_wanted = true;
        self.alarm.set(Some(time.steady() + SCAN_DELAY), time.steady(), GroupsMsg::ScanDue, cx);
    }

    pub fn finish(&mut self, time: &Time, cx: &mut Cx<GroupsActor>) {
        self.is_running = false;
        self.scan_soon(time, cx);
    }

    /// Reviews the groups that are due, and sees to it that the partition is loaded when the next is.
    pub fn scan(&mut self, groups: &Groups, time: &Time, cx: &mut Cx<GroupsActor>) {
        self.alarm.rang();
        self.is_scan_wanted = false;
        let internal = self.store.topic();
        let retention = internal.policies.group_retention_ms.get().map(Duration::from_millis);
        let next = groups.reviews(retention, time).map(|(at, ..)| at).min();
        self.store.wake_at(next);

        let is_due = next.is_some_and(|next| next <= time.now());
        let wait = next.filter(|_| !is_due).map_or(SCAN_EVERY, |next| next.since(time.now()).min(SCAN_EVERY));
        self.alarm.set(Some(time.steady() + wait), time.steady(), GroupsMsg::ScanDue, cx);
        if !self.is_running && time.steady() >= self.searched + SEARCH_EVERY {
            self.search(time, cx);
        }
        let Some(broker) = self.store.shared().broker().filter(|_| is_due && !self.is_running) else {
            return;
        };

        let due = groups.reviews(retention, time).filter(|(at, ..)| *at <= time.now());
        let due: Vec<_> = due.map(|(_, name, usage)| (name.clone(), usage.clone())).collect();
        let (store, coordinator) = (self.store.clone(), GroupCoordinator::new(cx.address().clone()));
        self.is_running = true;
        cx.run(async move {
            let (namespace, store, coordinator) = (internal.name.namespace(), &store, &coordinator);
            let review = |(name, usage)| {
                let group = broker.group(&namespace, name);
                async move { group.review(usage, retention, store, coordinator).await }
            };
            stream::iter(due).for_each_concurrent(REVIEWS_AT_ONCE, review).await;
            GroupsMsg::Reviewed
        });
    }
}
