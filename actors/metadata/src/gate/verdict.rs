//! The rule: whether a store is the one that a node remembers, and no older.

use super::format::{Identity, Lineage, State};
use crate::{Error, Revision};

/// What a node knows of its store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remembered {
    /// Which store it is.
    pub lineage: Lineage,
    /// The highest revision that the node has seen its stamp at.
    pub revision: Revision,
}

/// Why a node does not use the store that answers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It has no id, and the node has used one that had.
    #[error(
        "the metadata store is empty, so this node has stopped writing: check --etcd, and bring the region's \
         own store back. The node then goes on by itself. Only if that store is lost, restore its newest backup \
         if there is one, and run `geminga cluster recover`"
    )]
    Empty,
    /// It has another id.
    #[error(
        "the metadata store is not the one that this node's data belongs to, so the node has stopped \
         writing: check --etcd and --data-dir, and bring the region's own store back. Only if that is lost, \
         run `geminga cluster recover --force`"
    )]
    Foreign,
    /// It is an earlier state of the right one.
    #[error(
        "the metadata store is older than the region's data ({0}), so this node has stopped writing: bring \
         the newest store back, and the node goes on by itself. If that is lost, run `geminga cluster recover`"
    )]
    Older(String),
    /// A recovery has begun and not finished.
    #[error(
        "the metadata store is being recovered, so this node has stopped writing: if \
         `geminga cluster recover` is no longer running, run it again"
    )]
    Recovering,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Unavailable(refusal.to_string())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Accept,
    /// It has been recovered from the store that the node remembers.
    Succeeded,
    /// It is older, and does not say so yet. The text is the evidence.
    NewlyOlder(String),
    Refuse(Refusal),
}

/// Judges a store by its identity and the revision of its stamp.
///
/// The stamp is a better measure than the store's own revision, which also rises when leases expire, when
/// another region shares the store, and when a restore is told to bump it.
pub(super) fn judge(
    remembered: Option<&Remembered>,
    identity: Option<&Identity>,
    stamp: Option<Revision>,
) -> Verdict {
    let Some(Identity { lineage, state }) = identity else {
        return remembered.map_or(Verdict::Accept, |_| Verdict::Refuse(Refusal::Empty));
    };
    let is_related = |known: &Lineage| {
        known.id == lineage.id || known.former.contains(&lineage.id) || lineage.former.contains(&known.id)
    };
    match (state, remembered) {
        (State::Adopting, _) => Verdict::Refuse(Refusal::Recovering),
        (_, Some(known)) if !is_related(&known.lineage) => Verdict::Refuse(Refusal::Foreign),
        (State::Recovering, _) => Verdict::Refuse(Refusal::Recovering),
        (State::Older(evidence), _) => Verdict::Refuse(Refusal::Older(evidence.clone())),
        (State::Open, _) if stamp.is_none() => Verdict::NewlyOlder("it has lost its stamp".into()),
        (State::Open, None) => Verdict::Accept,
        (State::Open, Some(known)) if known.lineage.former.contains(&lineage.id) => {
            Verdict::NewlyOlder("it is from before the last recovery".into())
        }
        (State::Open, Some(known)) if known.lineage.id != lineage.id => Verdict::Succeeded,
        (State::Open, Some(known)) => match stamp.filter(|stamp| *stamp < known.revision) {
            Some(stamp) => Verdict::NewlyOlder(format!(
                "its last write is at revision {}, and a node has seen {}",
                stamp.0, known.revision.0
            )),
            None => Verdict::Accept,
        },
    }
}
