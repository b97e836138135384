//! How a directory and its metadata store each notice that the other has gone back in time.
//!
//! Both keep the node's latest *witness*: a count, and a random token. Only this node writes it, at each start
//! and within a second of any change to its log. Say that both have count 40. If the node later starts and
//! finds 57 in the store, its directory is an old copy. If it finds 31, the store is. Nothing that other nodes
//! write can hide either, and a refused node writes no witness, so restarting it changes nothing.
//!
//! The next token goes to the disk before it goes to the store. So a crash between the two writes does not
//! look like an old directory.

use geminga_metadata::{Record, Remembered, StoreId};
use serde::{Deserialize, Serialize};

use crate::NodeId;

/// How far a node's directory had got when it last told the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    /// How many the node has written.
    pub count: u64,
    /// Tells two copies of a directory apart, which count alike.
    pub token: u64,
}

impl Witness {
    /// The key of a node's record. It is not under `storage/`, whose every change makes brokers list the nodes.
    pub fn key_of(id: NodeId) -> String {
        format!("witnesses/{id}")
    }
}

impl Record for Witness {
    const KIND: &'static str = "storage node witness";
}

/// What a directory remembers. One that has never met a store has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Memory {
    /// The store that has `confirmed`.
    pub store: Option<Remembered>,
    pub confirmed: Witness,
    /// The token of the next witness, which the store may or may not have.
    pub pending: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Level,
    OlderStore,
    OlderDirectory,
}

impl Memory {
    /// Compares this with the witness in the store whose id is `store`.
    pub(crate) fn compare(&self, stored: Witness, store: StoreId) -> Comparison {
        let is_same_store = self.store.as_ref().is_some_and(|known| known.lineage.id == store);
        if stored == self.confirmed || Some(stored.token) == self.pending {
            Comparison::Level
        } else if stored.count >= self.confirmed.count {
            Comparison::OlderDirectory
        } else if is_same_store {
            Comparison::OlderStore
        } else {
            // It has been recovered since, from what the directories held.
            Comparison::Level
        }
    }
}
