//! `geminga role`.

use anyhow::Result;
use geminga_client::RoleName;
use geminga_client::admin::Right;
use geminga_protocol::access::Realm;

use super::Context;
use crate::terminal::{joined, report, table};

#[derive(Debug, clap::Subcommand)]
pub enum RoleCommand {
    /// Give a role rights on a tenant, and so on all its namespaces, or on one namespace
    #[command(after_help = "Example:\n  geminga role grant billing public/default --rights produce,consume")]
    Grant {
        role: RoleName,
        #[arg(value_name = "TENANT[/NAMESPACE]")]
        realm: Realm,
        /// Any of produce, consume and admin, which includes the other two
        #[arg(long, value_name = "LIST", value_delimiter = ',', required = true)]
        rights: Vec<Right>,
    },
    /// Take rights away, also from clients that are connected
    Revoke {
        role: RoleName,
        #[arg(value_name = "TENANT[/NAMESPACE]")]
        realm: Realm,
        /// Any of produce, consume and admin
        #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "produce,consume,admin")]
        rights: Vec<Right>,
    },
    /// List the rights that are given on a tenant or a namespace itself
    List {
        #[arg(value_name = "TENANT[/NAMESPACE]")]
        realm: Realm,
    },
}

impl RoleCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::Grant { role, realm, rights } => {
                admin.grant(role.as_str(), realm.as_str(), &rights).await?;
                cx.done("updated", "role", role.as_str())
            }
            Self::Revoke { role, realm, rights } => {
                // A mistyped name would otherwise look like a success, and leave the real role its rights.
                let held = admin.list_grants(realm.as_str()).await?.remove(&role).unwrap_or_default();
                let advice = format!("see `geminga role list {}`", realm.as_str());
                let is_held = rights.iter().any(|right| held.contains(right));
                anyhow::ensure!(is_held, "role {role:?} was not given that on {realm}: {advice}");
                admin.revoke(role.as_str(), realm.as_str(), &rights).await?;
                cx.done("updated", "role", role.as_str())
            }
            Self::List { realm } => {
                let grants = admin.list_grants(realm.as_str()).await?;
                let rows =
                    grants.iter().map(|(role, rights)| [role.to_string(), joined(&Vec::from_iter(rights))]);
                report(cx.json, &grants, || table(["ROLE", "RIGHTS"], rows))
            }
        }
    }
}
