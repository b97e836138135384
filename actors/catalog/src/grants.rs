//! The rights that roles have on tenants and namespaces. They are stored, cached and mirrored as policies are.

use std::collections::BTreeSet;

use geminga_protocol::access::{Grants, Realm, Right};
use geminga_protocol::policy::PolicyChange;
use geminga_protocol::{Result, RoleName};
use tokio::sync::watch;

use crate::catalog::Read;
use crate::{Catalog, Definition, Scope};

impl From<&Realm> for Scope {
    fn from(realm: &Realm) -> Self {
        match realm.clone() {
            Realm::Tenant(name) => Self::Tenant(name),
            Realm::Namespace(name) => Self::Namespace(name),
        }
    }
}

impl Catalog {
    /// The rights that are given on a tenant or a namespace itself.
    pub async fn grants(&self, realm: &Realm) -> Result<Grants> {
        let lineage = self.lineage(&realm.into(), Read::Fresh).await?;
        Ok(lineage.last().map(|own| own.grants.clone()).unwrap_or_default())
    }

    /// Changes them.
    pub async fn edit_grants(&self, realm: &Realm, edit: impl Fn(&mut Grants)) -> Result<()> {
        let edit = |definition: &mut Definition| {
            edit(&mut definition.grants);
            definition.grants.retain(|_, rights| !rights.is_empty());
        };
        self.update(realm.into(), &PolicyChange::default(), edit).await
    }

    /// Takes the `revoked` rights from a role, and gives it the `granted`.
    pub async fn change_rights(
        &self,
        realm: &Realm,
        role: &RoleName,
        granted: &[Right],
        revoked: &[Right],
    ) -> Result<()> {
        let edit = |grants: &mut Grants| {
            let rights = grants.entry(role.clone()).or_default();
            rights.retain(|right| !revoked.contains(right));
            rights.extend(granted);
        };
        self.edit_grants(realm, edit).await
    }

    /// A role's rights there, with those from its tenant, from the cache. What does not exist gives none.
    pub async fn rights(&self, role: &RoleName, realm: &Realm) -> Result<BTreeSet<Right>> {
        Ok(rights_in(role, &self.local_lineage(&realm.into(), Read::Cached).await?))
    }

    /// Like [`Catalog::rights`], from the store.
    pub async fn rights_fresh(&self, role: &RoleName, realm: &Realm) -> Result<BTreeSet<Right>> {
        Ok(rights_in(role, &self.known_lineage(&realm.into(), Read::Fresh).await?))
    }

    /// A number that rises after [`Catalog::rights`] has come to give another answer, and at some other times.
    pub fn rights_version(&self) -> watch::Receiver<u64> {
        self.0.rights_version.subscribe()
    }

    pub(crate) fn note_rights_change(&self) {
        self.0.rights_version.send_modify(|version| *version += 1);
    }
}

fn rights_in(role: &RoleName, lineage: &[std::sync::Arc<Definition>]) -> BTreeSet<Right> {
    lineage.iter().filter_map(|level| level.grants.get(role)).flatten().copied().collect()
}
