//! Which subscriptions have acks to translate or to wait for, so that a round costs nothing for all the others.

use std::collections::BTreeSet;

use geminga_protocol::SubscriptionName;

use crate::state::{Change, State};

/// Either set may also have a name that has nothing left, until that subscription next changes.
#[derive(Default)]
pub(in crate::partition) struct Unsettled {
    /// Those with acks made here whose ids have not been looked up.
    pub untranslated: BTreeSet<SubscriptionName>,
    /// Those whose cursors lack something that another region has said.
    pub waiting: BTreeSet<SubscriptionName>,
}

impl Unsettled {
    pub fn of(state: &State) -> Self {
        let mut unsettled = Self::default();
        for name in state.replicated_acks.keys() {
            unsettled.look_at(name, state);
        }
        unsettled
    }

    /// Takes in a change that has been applied to the state.
    pub fn follow(&mut self, change: &Change, state: &State) {
        match change {
            Change::Acks(name, _) => self.look_at(name, state),
            Change::Cursor(id, _) | Change::Group(id, _) => {
                if let Some(subscription) = state.subscriptions.get(id) {
                    self.look_at(&subscription.name, state);
                }
            }
            _ => {}
        }
    }

    fn look_at(&mut self, name: &SubscriptionName, state: &State) {
        let known = state.replicated_acks.get(name).map(Box::as_ref);
        include(&mut self.untranslated, name, known.is_some_and(|known| !known.untranslated.is_empty()));
        include(&mut self.waiting, name, known.is_some_and(|known| known.is_waiting()));
    }
}

fn include(names: &mut BTreeSet<SubscriptionName>, name: &SubscriptionName, belongs: bool) {
    if !belongs {
        names.remove(name);
    } else if !names.contains(name) {
        names.insert(name.clone());
    }
}
