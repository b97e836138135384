//! A store behind a [`Gate`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::Gate;
use crate::record::encode;
use crate::{Changes, Error, LeaseId, MetadataStore, Op, Outcome, RawPage, Result, Transaction, Versioned};

pub(crate) struct Gated {
    pub(crate) gate: Gate,
    pub(crate) store: Arc<dyn MetadataStore>,
}

#[async_trait]
impl MetadataStore for Gated {
    /// It lists, because only a listing says at which revision the store was.
    async fn get(&self, key: &str) -> Result<Option<Versioned<Bytes>>> {
        let first = self.list(key, None, 1).await?.items.pop();
        Ok(first.filter(|(found, _)| found == key).map(|(_, stored)| stored))
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<RawPage> {
        self.gate.admit().await?;
        let page = self.store.list(prefix, after, limit).await?;
        self.gate.confirm_read(page.revision).await?;
        Ok(page)
    }

    async fn transact(&self, transaction: &Transaction) -> Result<Outcome> {
        // Keys under a lease say nothing that a restore could lose, and the embedded store needs no disk for them.
        let lasts = transaction.ops.values().any(|op| !matches!(op, Op::Put(_, Some(_))));
        loop {
            self.gate.admit().await?;
            let (proof, id) = self.gate.proof();
            let stamped = id.filter(|_| lasts);
            let mut proven = transaction.clone();
            if stamped.is_some() {
                proven.ops.insert(proof.key.clone(), Op::Put(encode(&()), None));
            }
            proven.conditions.push(proof);
            let outcome = self.store.transact(&proven).await?;
            if let Outcome::Committed(revision) = outcome {
                if let Some(id) = stamped {
                    self.gate.stamped(id, revision);
                }
                return Ok(outcome);
            }
            // The conflict is the caller's only if the proof held. It fails once when the store gains its id.
            self.gate.confirm().await?;
            if self.gate.proof().1 == id {
                return Ok(outcome);
            }
        }
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        self.gate.admit().await?;
        self.gate.confirm().await?;
        self.store.grant(ttl).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<()> {
        self.gate.admit().await?;
        let renewed = self.store.keep_alive(lease).await;
        if renewed == Err(Error::LeaseExpired) {
            // Another store has never heard of the lease, which may be alive in the right one.
            self.gate.confirm().await?;
        }
        renewed
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.gate.admit().await?;
        self.store.revoke(lease).await
    }

    async fn watch(&self, prefix: &str) -> Result<Changes> {
        self.gate.admit().await?;
        self.store.watch(prefix).await
    }

    async fn bytes(&self) -> Result<Option<u64>> {
        self.store.bytes().await
    }
}
