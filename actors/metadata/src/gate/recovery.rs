//! Closing a store to every node while it is rebuilt, and opening it again under a new id.

use super::Gate;
use super::format::{IDENTITY, Identity, Lineage, MEMBERS, RUNNING, State, stamp_key};
use crate::{Error, Metadata, Result, Txn};

/// A node that has missed more recoveries than this takes the store for a foreign one.
const FORMER_MAX: usize = 32;

/// A recovery that has begun. If it is dropped the store stays closed, and a later one starts over.
pub struct StoreRecovery {
    gate: Gate,
    metadata: Metadata,
    running_key: String,
    lineage: Lineage,
}

impl StoreRecovery {
    /// Closes the store, whatever state it is in. A recovery that is running can then write no more.
    pub async fn begin(gate: &Gate) -> Result<Self> {
        let unguarded = gate.unguarded();
        let running_key = format!("{RUNNING}{:016x}", gate.0.rng.u64());
        let stored = gate.read().await?.identity;
        let mut txn = unguarded.txn().when_at(IDENTITY, stored.as_ref().map(|stored| stored.revision));
        for (other, _) in unguarded.list_all::<()>(RUNNING).await? {
            txn = txn.delete(&format!("{RUNNING}{other}"));
        }
        let lineage = stored.map_or_else(|| gate.new_lineage(), |stored| stored.value.lineage);
        let identity = Identity { lineage: lineage.clone(), state: State::Recovering };
        let txn = txn.put(IDENTITY, &identity).put(&running_key, &()).delete(&stamp_key(lineage.id));
        txn.commit().await?.committed().ok_or_else(superseded)?;
        let metadata = unguarded.requiring(unguarded.condition(&running_key, crate::Expect::Exists));
        Ok(Self { gate: gate.clone(), metadata, running_key, lineage })
    }

    /// Has the recovery that is running take in the store that a node remembers, so that the node accepts the
    /// result. `also` is committed with that, and only while the store is being recovered.
    pub async fn join(gate: &Gate, node: &str, also: Txn) -> Result<()> {
        let running =
            gate.unguarded().list_keys(RUNNING, None, 1).await?.items.pop().ok_or_else(superseded)?;
        let mut txn = also.when_exists(&format!("{RUNNING}{}", running.0));
        if let Some(known) = gate.remembered() {
            txn = txn.put(&format!("{MEMBERS}{node}"), &known.lineage);
        }
        txn.commit().await?.committed().map(drop).ok_or_else(superseded)
    }

    /// The store, for as long as this is its recovery: after that, every transaction conflicts.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Opens the store under a new id, together with `also`.
    pub async fn finish(self, also: Txn) -> Result<Lineage> {
        let members = self.metadata.list_all::<Lineage>(MEMBERS).await?;
        let mut replaced = vec![self.lineage];
        replaced.extend(self.gate.remembered().map(|known| known.lineage));
        replaced.extend(members.iter().map(|(_, stored)| stored.value.clone()));

        let mut lineage = self.gate.new_lineage();
        lineage.recoveries = replaced.iter().map(|old| old.recoveries).max().unwrap_or(0).saturating_add(1);
        let newest = replaced.iter().map(|old| old.id);
        for id in newest.chain(replaced.iter().flat_map(|old| old.former.iter().copied())) {
            if !lineage.former.contains(&id) && lineage.former.len() < FORMER_MAX {
                lineage.former.push(id);
            }
        }
        let identity = Identity { lineage: lineage.clone(), state: State::Open };
        let txn = also.when_exists(&self.running_key).delete(&self.running_key);
        let txn = txn.put(IDENTITY, &identity).put(&stamp_key(lineage.id), &());
        txn.commit().await?.committed().ok_or_else(superseded)?;

        for members in members.chunks(Txn::OPS_MAX) {
            let forget = |txn: Txn, (node, _): &(String, _)| txn.delete(&format!("{MEMBERS}{node}"));
            // A record that stays only names a store that has been replaced already.
            drop(members.iter().fold(self.gate.unguarded().txn(), forget).commit().await);
        }
        Ok(lineage)
    }
}

fn superseded() -> Error {
    Error::Unavailable("it was replaced, or another recovery has taken over".into())
}
