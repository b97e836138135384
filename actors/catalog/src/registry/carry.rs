//! Keeps a registry's schemas where the values that name them come to be in another incarnation of a namespace.

use futures::TryStreamExt;
use geminga_metadata::retry_conflicts;
use geminga_protocol::{NamespaceName, Result};

use super::store::place;
use super::{Registry, Writer};
use crate::{Catalog, Config, Scope, Trashed};

impl Config {
    /// Joins the registry of one incarnation of a namespace into that of another. The second's name must exist.
    pub async fn carry_registry(&self, from: (&NamespaceName, u64), to: (&NamespaceName, u64)) -> Result<()> {
        let Some(from) = self.registry_at(to.0, place(from.0, from.1)).await? else { return Ok(()) };
        let prefix = from.subjects_prefix();
        let mut pages = from.subjects(&prefix);
        while let Some(page) = pages.try_next().await? {
            for (name, _) in page.items {
                let carry = || async {
                    let Some(to) = self.registry_at(to.0, place(to.0, to.1)).await? else {
                        return Ok(Some(()));
                    };
                    Ok(Writer::new(to).take_in(&name, &from).await?.then_some(()))
                };
                retry_conflicts(format!("the schema registry of {}", to.0), carry).await?;
            }
        }
        Ok(())
    }

    /// The records at any place, as those of a namespace that exists.
    async fn registry_at(&self, namespace: &NamespaceName, place: String) -> Result<Option<Registry>> {
        let Some(present) = self.registry(namespace).await? else { return Ok(None) };
        Registry { place, ..present }.reopened().await.map(Some)
    }
}

impl Catalog {
    /// Before a topic is restored into a namespace. If its own was deleted, that one's registry is erased once the
    /// topic has left the trash, and nothing could decode its values.
    pub(crate) async fn keep_registry_of(&self, entry: &Trashed, into: &NamespaceName) -> Result<()> {
        let (local, own, [_, incarnation]) = (&self.0.local, entry.topic.namespace(), entry.parents);
        let live = async |name: &NamespaceName| {
            let stored = local.get(&Scope::Namespace(name.clone())).await;
            stored.map(|stored| stored.map(|stored| stored.value.ancestry.incarnation))
        };
        if live(&own).await? == Some(incarnation) {
            return Ok(());
        }
        // One that the region lacks has just been brought back as it was.
        let Some(present) = live(into).await? else { return Ok(()) };
        local.carry_registry((&own, incarnation), (into, present)).await?;
        self.0.authority.reconcile_registry(into, None).await
    }
}
