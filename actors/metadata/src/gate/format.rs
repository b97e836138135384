//! The records that say which store this is.
//!
//! | Key | Record |
//! |---|---|
//! | `identity/record` | [`Identity`] |
//! | `identity/stamps/<id>` | nothing. It exists while the store is open, and every lasting write rewrites it |
//! | `recovery/running/<random>` | nothing. Every write of one recovery requires it |
//! | `recovery/members/<node>` | [`Member`]: a storage node has joined the recovery, and takes no writes |

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Record;

pub(super) const IDENTITY_PREFIX: &str = "identity/";
pub(super) const IDENTITY: &str = "identity/record";
pub(super) const RUNNING: &str = "recovery/running/";
pub(super) const MEMBERS: &str = "recovery/members/";

pub(super) fn stamp_key(id: StoreId) -> String {
    format!("{IDENTITY_PREFIX}stamps/{id}")
}

/// A store between two recoveries. It is random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreId(pub u64);

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A store's id, and those of the stores that it has replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Its present id.
    pub id: StoreId,
    /// The ids that recoveries have replaced, newest first.
    pub former: Vec<StoreId>,
    /// How many recoveries it has been through. Nodes carry this over a restore, so it never goes back.
    pub recoveries: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Member {
    /// The store that the node remembered.
    pub lineage: Option<Lineage>,
}

impl Record for Member {
    const KIND: &'static str = "recovery member";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub lineage: Lineage,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Open,
    /// A node has seen a later state of it. The text is that node's evidence.
    Older(String),
    Recovering,
    /// It is being recovered, and takes in the nodes of any other store too.
    Adopting,
}

impl Record for Identity {
    const KIND: &'static str = "store identity";
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::encode;

    #[test]
    fn an_identity_keeps_its_bytes() {
        let lineage = Lineage { id: StoreId(7), former: vec![StoreId(5)], recoveries: 1 };
        let states = [
            (State::Open, r#""open""#),
            (State::Older("why".into()), r#"{"older":"why"}"#),
            (State::Recovering, r#""recovering""#),
            (State::Adopting, r#""adopting""#),
        ];
        for (state, text) in states {
            let golden = format!(r#"1 {{"lineage":{{"id":7,"former":[5],"recoveries":1}},"state":{text}}}"#);
            assert_eq!(encode(&Identity { lineage: lineage.clone(), state }), golden);
        }
    }
}
