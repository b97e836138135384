//! A partition's subscriptions, by id and by name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use geminga_protocol::SubscriptionName;

use super::{SubscriptionId, SubscriptionState};

/// It reads as a map by id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscriptions {
    /// In boxes, since a map takes room for 11 values at once, and most partitions have one.
    by_id: BTreeMap<SubscriptionId, Box<SubscriptionState>>,
    /// After a loss of state, a name can be that of a deleted subscription and of its successor until the next refresh.
    by_name: BTreeSet<(SubscriptionName, SubscriptionId)>,
}

impl Subscriptions {
    pub(super) fn insert(&mut self, id: SubscriptionId, subscription: SubscriptionState) {
        self.remove(id);
        self.by_name.insert((subscription.name.clone(), id));
        self.by_id.insert(id, Box::new(subscription));
    }

    pub(super) fn remove(&mut self, id: SubscriptionId) {
        if let Some(removed) = self.by_id.remove(&id) {
            self.by_name.remove(&(removed.name, id));
        }
    }

    pub fn get(&self, id: &SubscriptionId) -> Option<&SubscriptionState> {
        self.by_id.get(id).map(Box::as_ref)
    }

    /// For changing anything but its name.
    pub(crate) fn get_mut(&mut self, id: &SubscriptionId) -> Option<&mut SubscriptionState> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }

    pub fn named(
        &self,
        name: &SubscriptionName,
    ) -> impl Iterator<Item = (SubscriptionId, &SubscriptionState)> + use<'_> {
        let all = (name.clone(), SubscriptionId(0))..=(name.clone(), SubscriptionId(u64::MAX));
        self.by_name.range(all).map(|(_, id)| (*id, &*self.by_id[id]))
    }
}

impl Deref for Subscriptions {
    type Target = BTreeMap<SubscriptionId, Box<SubscriptionState>>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl FromIterator<(SubscriptionId, SubscriptionState)> for Subscriptions {
    fn from_iter<I: IntoIterator<Item = (SubscriptionId, SubscriptionState)>>(all: I) -> Self {
        let by_id = BTreeMap::from_iter(all.into_iter().map(|(id, state)| (id, Box::new(state))));
        let by_name = by_id.iter().map(|(id, state)| (state.name.clone(), *id)).collect();
        Self { by_id, by_name }
    }
}
