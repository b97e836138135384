//! Ledgers' records in the metadata store. They are JSON, so a field's name is part of the format.

use std::collections::BTreeSet;
use std::ops::Range;

use geminga_storage::{EntryId, LedgerId, NodeId};
use serde::{Deserialize, Serialize};

/// What a new ledger is to be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerSpec {
    /// How many nodes get each entry.
    pub replicas: u8,
    /// How many must sync an entry to commit it.
    pub ack_quorum: u8,
    /// What it holds.
    pub class: LedgerClass,
    /// What it belongs to, for reports.
    pub label: String,
}

/// What a ledger holds, which decides whether a full disk refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LedgerClass {
    /// Messages.
    Data,
    /// Acks and other state. They free space, so they may use a full disk's reserve.
    State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Open,
    /// Its writer can no longer change the record.
    Recovering,
    /// It has this many entries, for good.
    Closed(u64),
}

/// The nodes that hold the entries from `first` up to the next fragment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fragment {
    pub first: EntryId,
    pub nodes: Vec<NodeId>,
}

/// A ledger's record.
///
/// Until it is closed, its last fragment is the *tail*, which only the writer or a recovery may change.
/// Every other fragment is *settled*: its entries are committed, and only repair changes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub spec: LedgerSpec,
    pub state: State,
    pub fragments: Vec<Fragment>,
    /// Nodes that may lack settled entries which they should hold, until repair has looked.
    pub doubted: BTreeSet<NodeId>,
    /// Every node that may ever have been sent an entry, and so must hear of the deletion.
    pub holders: BTreeSet<NodeId>,
    /// The replicas that were asked for, while `spec` has fewer because the region is too small.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted_replicas: Option<u8>,
    /// The entries that were written off, in order. If nobody could say where it ended, the last run has no end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<Range<EntryId>>,
}

impl geminga_metadata::Record for Record {
    const KIND: &'static str = "ledger";
}

/// The nodes that may have part of a ledger.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Holders(pub BTreeSet<NodeId>);

impl geminga_metadata::Record for Holders {
    const KIND: &'static str = "ledger holders";
}

/// Deleted ledgers that one node has yet to hear of.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note(pub Vec<LedgerId>);

impl geminga_metadata::Record for Note {
    const KIND: &'static str = "untold deletions";
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn records_keep_their_text() {
        for (class, state, more) in [
            ("Data", r#""Open""#, ""),
            ("State", r#""Recovering""#, ""),
            ("Data", r#"{"Closed":9}"#, r#","wanted_replicas":5,"lost":[{"start":1,"end":2}]"#),
        ] {
            let spec = format!(r#"{{"replicas":3,"ack_quorum":2,"class":"{class}","label":"l"}}"#);
            let nodes = r#""fragments":[{"first":0,"nodes":[2,1]}],"doubted":[1],"holders":[1,2]"#;
            pinned::<Record>(&format!(r#"1 {{"spec":{spec},"state":{state},{nodes}{more}}}"#));
        }
        pinned::<Holders>("1 [1,2]");
        pinned::<Note>("1 [1,2]");
    }
}
