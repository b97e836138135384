//! `geminga tenant` and `geminga namespace`.

use anyhow::{Context as _, Result};
use geminga_client::admin::{Admin, PolicyChange};
use geminga_client::{NamespaceName, Region, TenantName};

use super::Context;
use super::home::{self, HomeFlags};
use super::policy::{ChangeFlags, PolicyFlags, Regions, policy_table, regions};
use crate::terminal::{fields, joined, report};

#[derive(Debug, clap::Subcommand)]
pub enum TenantCommand {
    /// Create a tenant
    Create {
        tenant: TenantName,
        /// The regions that it may use [default: all]
        #[arg(long, value_name = "LIST", value_parser = regions)]
        allowed_regions: Option<Regions>,
        #[command(flatten)]
        policies: PolicyFlags,
    },
    /// List the tenants
    List,
    /// Show a tenant's regions and policies
    Describe { tenant: TenantName },
    /// Change a tenant's regions, or the policies that its namespaces inherit
    Update {
        tenant: TenantName,
        /// The regions that it may use
        #[arg(long, value_name = "LIST", value_parser = regions)]
        allowed_regions: Option<Regions>,
        /// Let it use every region
        #[arg(long, conflicts_with = "allowed_regions")]
        allow_all_regions: bool,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Delete a tenant that has no namespaces
    Delete { tenant: TenantName },
}

impl TenantCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        match self {
            Self::Create { tenant, allowed_regions, policies } => {
                let allowed = allowed_regions.as_deref().map(region_names);
                cx.admin()
                    .await?
                    .create_tenant(tenant.as_str(), allowed.as_deref(), policies.policies())
                    .await?;
                cx.done("created", "tenant", tenant.as_str())
            }
            Self::List => cx.names(&cx.admin().await?.list_tenants().await?),
            Self::Describe { tenant } => {
                let info = cx.admin().await?.describe_tenant(tenant.as_str()).await?;
                report(cx.json, &info, || {
                    let allowed = info.allowed_regions.as_deref().map_or_else(|| "all".into(), joined);
                    fields([("Tenant", info.name.to_string()), ("Allowed regions", allowed)])
                        + &policy_table(&info.policies, None)
                })
            }
            Self::Update { tenant, allowed_regions, allow_all_regions, change } => {
                let changes_regions = allow_all_regions || allowed_regions.is_some();
                let (change, admin) = (change.change(changes_regions)?, cx.admin().await?);
                if changes_regions {
                    admin
                        .allow_regions(
                            tenant.as_str(),
                            allowed_regions.as_deref().map(region_names).as_deref(),
                        )
                        .await?;
                }
                admin.update_tenant(tenant.as_str(), change).await?;
                cx.done("updated", "tenant", tenant.as_str())
            }
            Self::Delete { tenant } => {
                cx.admin().await?.delete_tenant(tenant.as_str()).await?;
                cx.done("deleted", "tenant", tenant.as_str())
            }
        }
    }
}

#[derive(Debug, clap::Subcommand)]
pub enum NamespaceCommand {
    /// Create a namespace, named tenant/namespace
    Create {
        namespace: NamespaceName,
        #[command(flatten)]
        policies: PolicyFlags,
        #[command(flatten)]
        home: HomeFlags,
    },
    /// List the namespaces of a tenant, or of all
    List { tenant: Option<TenantName> },
    /// Show the policies that a namespace's topics inherit
    Describe { namespace: NamespaceName },
    /// Change those policies
    #[command(after_help = "Examples:
  geminga namespace update public/default --regions us,eu
  geminga namespace update public/default --regions us,eu --home us")]
    Update {
        namespace: NamespaceName,
        #[command(flatten)]
        change: ChangeFlags,
        #[command(flatten)]
        home: HomeFlags,
    },
    /// Delete a namespace that has no topics
    Delete { namespace: NamespaceName },
}

impl NamespaceCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        match self {
            Self::Create { namespace, policies, home } => {
                let admin = cx.admin().await?;
                admin.create_namespace(namespace.as_str(), policies.policies()).await?;
                if let Some(settings) = home.settings() {
                    let set = admin.set_home(namespace.as_str(), settings).await;
                    set.with_context(|| format!("{namespace} is created, and has no home"))?;
                }
                cx.done("created", "namespace", namespace.as_str())
            }
            Self::List { tenant } => cx.names(&namespaces(&cx.admin().await?, tenant).await?),
            Self::Describe { namespace } => {
                let info = cx.admin().await?.describe_namespace(namespace.as_str()).await?;
                report(cx.json, &info, || {
                    fields(
                        [("Namespace", info.name.to_string())]
                            .into_iter()
                            .chain(info.home.iter().flat_map(home::fields)),
                    ) + &policy_table(&info.policies, Some(&info.effective))
                })
            }
            Self::Update { namespace, change, home } => {
                let settings = home.settings();
                let (change, admin) = (change.change(settings.is_some())?, cx.admin().await?);
                let has_policies = change != PolicyChange::default();
                if has_policies {
                    admin.update_namespace(namespace.as_str(), change).await?;
                }
                match settings {
                    Some(settings) if has_policies => {
                        let set = admin.set_home(namespace.as_str(), settings).await;
                        set.with_context(|| {
                            format!("the policies of {namespace} are changed, and its home is not")
                        })?;
                    }
                    Some(settings) => admin.set_home(namespace.as_str(), settings).await?,
                    None => {}
                }
                cx.done("updated", "namespace", namespace.as_str())
            }
            Self::Delete { namespace } => {
                cx.admin().await?.delete_namespace(namespace.as_str()).await?;
                cx.done("deleted", "namespace", namespace.as_str())
            }
        }
    }
}

/// The namespaces of one tenant, or of all.
pub async fn namespaces(admin: &Admin, tenant: Option<TenantName>) -> Result<Vec<NamespaceName>> {
    let tenants = match tenant {
        Some(tenant) => vec![tenant],
        None => admin.list_tenants().await?,
    };
    let mut namespaces = Vec::new();
    for tenant in tenants {
        namespaces.extend(admin.list_namespaces(tenant.as_str()).await?);
    }
    Ok(namespaces)
}

fn region_names(regions: &[Region]) -> Vec<&str> {
    regions.iter().map(Region::as_str).collect()
}
