//! The right that each route needs, and the routes that give rights.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::access::{Grants, Realm, Right};
use geminga_protocol::{NamespaceName, RoleName, TenantName};
use geminga_security::{Action, Resource};

use crate::Api;
use crate::fields::typed;
use crate::reply::{Answer, Refusal, done, ok};
use crate::request::Request;

/// The rights that Pulsar has names for on a namespace.
const ACTIONS: [Right; 2] = [Right::Produce, Right::Consume];

/// `path` is what follows `/admin/v2`. Whatever is not named here needs the admin right.
pub(crate) fn need(request: &Request, path: &[&str]) -> Answer<(Action, Resource)> {
    let method = request.method();
    let of_tenant = |name: &str| name.parse::<TenantName>().map(|name| Resource::from(&name));
    let (family, tenant, namespace, rest) = match *path {
        ["clusters", ..] | ["tenants"] if method == "GET" => return Ok((Action::Describe, Resource::Region)),
        // The answer names its administrators.
        ["tenants", tenant] if method == "GET" => return Ok((Action::Admin, of_tenant(tenant)?)),
        ["namespaces", tenant] if method == "GET" => return Ok((Action::Describe, of_tenant(tenant)?)),
        ["namespaces", tenant, _] if method != "GET" => return Ok((Action::Admin, of_tenant(tenant)?)),
        [
            family @ ("namespaces" | "schemas" | "persistent" | "non-persistent"),
            tenant,
            namespace,
            ref rest @ ..,
        ] => (family, tenant, namespace, rest),
        _ => return Ok((Action::Admin, Resource::Region)),
    };
    let action = match (family, method, rest) {
        ("namespaces", _, ["permissions", ..]) => Action::Admin,
        ("namespaces", "POST", ["clearBacklog", ..]) => Action::Consume,
        ("schemas", "POST", [_, "compatibility" | "version"]) => Action::Describe,
        ("persistent" | "non-persistent", _, [_, "subscription", ..]) => Action::Consume,
        _ if method == "GET" && request.flag("checkAllowAutoCreation")? => Action::AutoCreate,
        _ if method == "GET" => Action::Describe,
        _ => Action::Admin,
    };
    Ok((action, Resource::from(&format!("{tenant}/{namespace}").parse::<NamespaceName>()?)))
}

impl Api {
    /// A namespace's `/permissions`.
    pub(crate) async fn permissions(&self, request: &Request, name: NamespaceName, path: &[&str]) -> Answer {
        let (catalog, realm) = (&self.catalog, &Realm::Namespace(name));
        match (request.method(), path) {
            ("GET", []) => {
                let shown = |rights: &BTreeSet<Right>| -> Vec<_> {
                    let has = |right: &Right| rights.contains(right) || rights.contains(&Right::Admin);
                    ACTIONS.into_iter().filter(has).collect()
                };
                let grants = catalog.grants(realm).await?;
                ok(grants.iter().map(|(role, rights)| (role, shown(rights))).collect::<BTreeMap<_, _>>())
            }
            ("POST", [role]) => {
                let right = |action: String| {
                    action.parse().ok().filter(|right| ACTIONS.contains(right)).ok_or_else(|| {
                        Refusal::precondition(format!(
                            "Geminga has no action {action:?}: use produce and consume"
                        ))
                    })
                };
                let actions: Vec<String> = typed("the list of actions", request.json()?)?;
                let granted = actions.into_iter().map(right).collect::<Answer<Vec<_>>>()?;
                done(catalog.change_rights(realm, &role.parse()?, &granted, &ACTIONS).await)
            }
            ("DELETE", [role]) => done(catalog.change_rights(realm, &role.parse()?, &[], Right::ALL).await),
            _ => Err(request.lacking()),
        }
    }

    /// A tenant's `adminRoles`.
    pub(crate) async fn admin_roles(&self, tenant: &TenantName) -> Answer<Vec<RoleName>> {
        let grants = self.catalog.grants(&Realm::Tenant(tenant.clone())).await?;
        Ok(grants
            .into_iter()
            .filter(|(_, rights)| rights.contains(&Right::Admin))
            .map(|(role, _)| role)
            .collect())
    }

    /// `None` leaves them as they are.
    pub(crate) async fn set_admin_roles(
        &self,
        tenant: TenantName,
        roles: Option<Vec<RoleName>>,
    ) -> Answer<()> {
        let Some(roles) = roles else { return Ok(()) };
        let edit = |grants: &mut Grants| {
            grants.values_mut().for_each(|rights| rights.retain(|right| *right != Right::Admin));
            roles.iter().for_each(|role| grants.entry(role.clone()).or_default().extend([Right::Admin]));
        };
        Ok(self.catalog.edit_grants(&Realm::Tenant(tenant), edit).await?)
    }
}
