//! Erases the registries of namespaces that are deleted.
//!
//! A registry's keys name the namespace's incarnation, so it is out of sight with the deletion itself. The same
//! transaction leaves a note by which its records are erased afterwards.

use geminga_metadata::Txn;
use geminga_protocol::Result;

use super::Registry;
use super::store::{GUIDS, IDS, RECORDS, REFERRERS, SCHEMAS, SUBJECTS, place};
use crate::{Config, Definition, Scope};

const ENDED: &str = "ended-registries/";
/// A list carries the values, and a schema may be large.
const ERASED_AT_ONCE: usize = 32;

/// Adds to a transaction that it ends a definition's incarnation.
pub(crate) fn note_end(txn: Txn, scope: &Scope, old: &Definition) -> Txn {
    let Scope::Namespace(name) = scope else { return txn };
    txn.put(&format!("{ENDED}{}", place(name, old.ancestry.incarnation)), &())
}

impl Config {
    /// Erases them, apart from one whose namespace has a topic in the region's trash, which may need it again.
    pub async fn erase_ended_registries(&self) -> Result<()> {
        for (ended, _) in self.metadata.list_all::<()>(ENDED).await? {
            let Some(name) = Registry::namespace_of(&ended) else { continue };
            let scope = Scope::Namespace(name.clone());
            let live = self.get(&scope).await?;
            // A restore from the trash brings a namespace back as the incarnation that it was.
            let txn = || self.metadata.txn().when_at(&scope.key(), live.as_ref().map(|live| live.revision));
            let is_back =
                live.as_ref().is_some_and(|live| place(&name, live.value.ancestry.incarnation) == ended);
            let is_wanted = !is_back && self.bin().has_any_under(&format!("topics/{name}/")).await?;
            if is_back || (!is_wanted && self.erase_registry(&ended, &txn).await?) {
                // After a conflict the next pass looks again.
                let _ = txn().delete(&format!("{ENDED}{ended}")).commit().await?;
            }
        }
        Ok(())
    }

    /// What names a record goes before it, so that what is left is whole at any point.
    async fn erase_registry(&self, place: &str, txn: &(impl Fn() -> Txn + Sync)) -> Result<bool> {
        if txn().delete(&format!("{}{place}", Registry::TOTALS)).commit().await?.committed().is_none() {
            return Ok(false);
        }
        for kind in [SUBJECTS, IDS, GUIDS, SCHEMAS, REFERRERS] {
            let prefix = format!("{RECORDS}{place}/{kind}");
            loop {
                let page = self.metadata.list_keys(&prefix, None, ERASED_AT_ONCE).await?;
                if page.items.is_empty() {
                    break;
                }
                let erase =
                    page.items.iter().fold(txn(), |txn, (name, _)| txn.delete(&format!("{prefix}{name}")));
                if erase.commit().await?.committed().is_none() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
