//! The rights of roles.

use geminga_protocol::access::Realm;
use geminga_protocol::rpc::context;

use super::catalog::call;
use super::{Admin, Grants, Right};
use crate::cluster::Repeat;
use crate::{Result, RoleName};

/// Rights. A `realm` is `tenant` or `tenant/namespace`, and the caller must administer it.
impl Admin {
    /// The rights that are given on a tenant or a namespace itself.
    pub async fn list_grants(&self, realm: &str) -> Result<Grants> {
        let realm: Realm = realm.parse()?;
        Ok(self.read(call!(list_grants(realm))).await?.0)
    }

    /// Adds to a role's rights.
    pub async fn grant(&self, role: &str, realm: &str, rights: &[Right]) -> Result<()> {
        self.change_rights(realm.parse()?, role.parse()?, rights.to_vec(), Vec::new()).await
    }

    /// Takes rights from a role. Its connections that have used them are closed.
    pub async fn revoke(&self, role: &str, realm: &str, rights: &[Right]) -> Result<()> {
        self.change_rights(realm.parse()?, role.parse()?, Vec::new(), rights.to_vec()).await
    }

    async fn change_rights(
        &self,
        realm: Realm,
        role: RoleName,
        granted: Vec<Right>,
        revoked: Vec<Right>,
    ) -> Result<()> {
        self.write(Repeat::Safe, call!(change_rights(realm, role, granted, revoked))).await
    }
}
