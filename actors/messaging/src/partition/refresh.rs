//! When a partition reads the metadata store again.
//!
//! One refresh runs at a time, so an older reading is never applied over a newer one. All of a broker's partitions
//! can be told at once, so refreshes that nobody waits for take turns, or they would swamp the store.

use geminga_protocol::Result;

use super::Job;
use super::context::Context;
use super::pending::Pending;

/// Those who wait are requests in progress, which their connections bound.
#[derive(Default)]
pub(super) struct Refresh {
    running: Option<Vec<Pending>>,
    is_hurried: bool,
    next: Option<Vec<Pending>>,
}

impl Refresh {
    /// Asks for a refresh that starts no earlier than now.
    pub fn request(&mut self) {
        self.next.get_or_insert_default();
    }

    /// Likewise, and goes on after it.
    pub fn after(&mut self, next: Pending) {
        self.next.get_or_insert_default().push(next);
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if self.running.is_none() && self.next.is_some() {
            self.running = self.next.take();
            self.is_hurried = false;
            let subscriptions = cx.state().subscriptions.iter();
            let known =
                subscriptions.map(|(id, state)| (*id, (state.name.clone(), state.replicated))).collect();
            cx.start(Job::Refresh(known));
        }
        let is_awaited = self.running.iter().chain(&self.next).any(|waiters| !waiters.is_empty());
        if is_awaited && !self.is_hurried {
            self.is_hurried = true;
            cx.start(Job::HurryRefresh);
        }
    }

    pub fn finish(&mut self, outcome: &Result<()>, cx: &mut Context) {
        cx.resume(self.running.take().expect("a refresh is running"), outcome);
    }
}
