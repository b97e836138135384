//! Closing a store to every node while it is rebuilt, and opening it again under a new id.

use std::collections::BTreeSet;

use super::Gate;
use super::format::{IDENTITY, Identity, Lineage, MEMBERS, Member, RUNNING, State, stamp_key};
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
    ///
    /// Storage nodes that belong to another store stay out of it, unless this one is empty or `adopts` is set.
    pub async fn begin(gate: &Gate, adopts: bool) -> Result<Self> {
        let unguarded = gate.unguarded();
        let running_key = format!("{RUNNING}{:016x}", gate.0.rng.u64());
        let stored = gate.read().await?.identity;
        let mut txn = unguarded.txn().when_at(IDENTITY, stored.as_ref().map(|stored| stored.revision));
        for (other, _) in unguarded.list_all::<()>(RUNNING).await? {
            txn = txn.delete(&format!("{RUNNING}{other}"));
        }
        let adopts = adopts || stored.as_ref().is_none_or(|stored| stored.value.state == State::Adopting);
        let state = if adopts { State::Adopting } else { State::Recovering };
        let lineage = stored.map_or_else(|| gate.new_lineage(), |stored| stored.value.lineage);
        let identity = Identity { lineage: lineage.clone(), state };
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
        let member = Member { lineage: gate.remembered().map(|known| known.lineage) };
        let txn = also.when_exists(&format!("{RUNNING}{}", running.0));
        let txn = txn.put(&format!("{MEMBERS}{node}"), &member);
        txn.commit().await?.committed().map(drop).ok_or_else(superseded)
    }

    /// The nodes that have joined the recovery that is running.
    pub async fn members(gate: &Gate) -> Result<BTreeSet<String>> {
        let running = gate.unguarded().list_keys(RUNNING, None, 1).await?.items.pop();
        let began = running.ok_or_else(superseded)?.1.revision;
        let members = gate.unguarded().list_all::<Member>(MEMBERS).await?;
        Ok(members.into_iter().filter(|(_, member)| member.revision > began).map(|(node, _)| node).collect())
    }

    /// The store, for as long as this is its recovery: after that, every transaction conflicts.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// How many recoveries the store itself knew of before this one.
    pub fn recoveries(&self) -> u32 {
        self.lineage.recoveries
    }

    /// Opens the store under a new id, together with `also`.
    pub async fn finish(self, also: Txn) -> Result<Lineage> {
        let members = self.metadata.list_all::<Member>(MEMBERS).await?;
        let mut replaced = vec![self.lineage];
        replaced.extend(self.gate.remembered().map(|known| known.lineage));
        replaced.extend(members.iter().filter_map(|(_, stored)| stored.value.lineage.clone()));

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
