//! When a partition reads the metadata store again, and how much of it.
//!
//! One refresh runs at a time, so an older reading is never applied over a newer one. All of a broker's partitions
//! can be told at once, so refreshes that nobody waits for take turns, or they would swamp the store. One that is about
//! some subscriptions reads only those, so a new subscription costs the same however many there are.

use std::collections::BTreeSet;

use geminga_protocol::{Result, SubscriptionName};

use super::Job;
use super::context::Context;
use super::pending::Pending;
use crate::state::{SubscriptionId, SubscriptionState};

/// Reading one registration by itself costs about as much as reading this many in a list.
const LISTED_PER_READ: usize = 16;

/// The subscriptions whose registrations a refresh reads.
#[derive(Debug, PartialEq, Eq)]
pub enum Stale {
    All,
    Named(BTreeSet<SubscriptionName>),
}

impl Stale {
    pub fn one(name: SubscriptionName) -> Self {
        Self::Named([name].into())
    }

    fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Named(names), Self::Named(more)) => names.extend(more),
            _ => *self = Self::All,
        }
    }
}

/// Those who wait are requests in progress, which their connections bound.
#[derive(Default)]
pub(super) struct Refresh {
    running: Option<Vec<Pending>>,
    is_hurried: bool,
    next: Option<(Stale, Vec<Pending>)>,
}

impl Refresh {
    /// Asks for a refresh that starts no earlier than now.
    pub fn request(&mut self, stale: Stale) {
        self.extend_next(stale);
    }

    /// Likewise, and goes on after it.
    pub fn after(&mut self, stale: Stale, next: Pending) {
        self.extend_next(stale).push(next);
    }

    fn extend_next(&mut self, more: Stale) -> &mut Vec<Pending> {
        let (stale, waiters) = self.next.get_or_insert((Stale::Named(BTreeSet::new()), Vec::new()));
        stale.add(more);
        waiters
    }

    pub fn advance(&mut self, cx: &mut Context) {
        let subscriptions = &cx.state().subscriptions;
        if let Some((stale, _)) = &mut self.next
            && matches!(stale, Stale::Named(names) if names.len() > 1 + subscriptions.len() / LISTED_PER_READ)
        {
            *stale = Stale::All;
        }
        if self.running.is_none()
            && let Some((stale, waiters)) = self.next.take()
        {
            self.running = Some(waiters);
            self.is_hurried = false;
            let outline = |(id, state): (SubscriptionId, &SubscriptionState)| {
                (id, (state.name.clone(), state.replicated))
            };
            let known = match &stale {
                Stale::All => subscriptions.iter().map(|(id, state)| outline((*id, state))).collect(),
                Stale::Named(names) => {
                    names.iter().flat_map(|name| subscriptions.named(name)).map(outline).collect()
                }
            };
            cx.start(Job::Refresh(stale, known));
        }
        let mut waiters = self.running.iter().chain(self.next.iter().map(|(_, waiters)| waiters));
        if waiters.any(|waiters| !waiters.is_empty()) && !self.is_hurried {
            self.is_hurried = true;
            cx.start(Job::HurryRefresh);
        }
    }

    pub fn finish(&mut self, outcome: &Result<()>, cx: &mut Context) {
        cx.resume(self.running.take().expect("a refresh is running"), outcome);
    }
}
