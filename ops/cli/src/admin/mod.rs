//! The commands that manage a region: each is a call of the admin client and a report.

mod cluster;
mod geo;
mod give_up;
mod group;
mod health;
pub mod home;
mod mirror;
pub mod policy;
mod recover;
mod role;
mod schema;
mod subscription;
mod tenant;
mod topic;
mod transaction;
mod trash;

use anyhow::Result;
use geminga_client::admin::Admin;
use serde::Serialize;

pub use cluster::ClusterCommand;
pub use geo::{GeoCommand, RegionCommand};
pub use group::GroupCommand;
pub use mirror::MirrorCommand;
pub use role::RoleCommand;
pub use schema::SchemaCommand;
pub use subscription::SubscriptionCommand;
pub use tenant::{NamespaceCommand, TenantCommand};
pub use topic::TopicCommand;
pub use transaction::TransactionCommand;
pub use trash::TrashCommand;

use crate::connect::Connection;
use crate::terminal::{note, report, table};

/// A group of commands with the flags that they share.
#[derive(Debug, clap::Args)]
pub struct Group<C: clap::Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub cx: Context,
}

#[derive(Debug, clap::Args)]
pub struct Context {
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Context {
    async fn admin(&self) -> Result<Admin> {
        Ok(self.connection.open().await?.admin())
    }

    /// Reports a change, such as `created topic public/default/orders`.
    fn done(&self, action: &str, kind: &str, name: &str) -> Result<()> {
        if !self.json {
            note(format!("{action} {kind} {name}"));
        }
        report(self.json, &serde_json::json!({"done": action, kind: name}), String::new)
    }

    fn names(&self, names: &[impl Serialize + ToString]) -> Result<()> {
        report(self.json, &names, || table([""], names.iter().map(|name| [name.to_string()])))
    }
}

/// An enum's value as it is spelled in JSON.
fn spelling(value: &impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}
