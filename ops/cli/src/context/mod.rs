//! `geminga context`: connection flags saved under a name, so that `--context eu` stands for them.

pub mod flags;
mod store;

use anyhow::Result;
use geminga_client::Region;
use serde_json::json;

use self::flags::Given;
use self::store::Store;
use crate::terminal::{note, report, table};

#[derive(Debug, clap::Subcommand)]
pub enum ContextCommand {
    /// Save connection flags under a name, in place of any that it had
    #[command(after_help = "Example:
  geminga context set eu --url eu.example.net --ca-file ca.pem --token-file eu.token
  geminga topic list --context eu")]
    Set {
        /// What to call it. It is spelled as a region's name is
        name: Region,
        #[command(flatten)]
        flags: Given,
    },
    /// List the contexts, without their secrets
    List {
        /// Print the result as one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Forget a context
    Delete { name: String },
}

impl ContextCommand {
    pub fn run(self) -> Result<()> {
        let store = Store::locate()?;
        match self {
            Self::Set { name, flags } => {
                let saved = flags.into_saved()?;
                store.change(|contexts| {
                    contexts.insert(name.to_string(), saved);
                    Ok(())
                })?;
                note(format!("saved context {name} in {store}"));
                Ok(())
            }
            Self::Delete { name } => {
                store.change(|contexts| store.take(contexts, &name).map(drop))?;
                note(format!("deleted context {name}"));
                Ok(())
            }
            Self::List { json } => {
                let rows = store.read()?.into_iter().map(|(name, mut saved)| {
                    let url = saved.remove("url").map(|url| url.values().join(",")).unwrap_or_default();
                    (name, url, saved.into_keys().collect::<Vec<_>>())
                });
                let rows: Vec<_> = rows.collect();
                let document: Vec<_> = rows
                    .iter()
                    .map(|(name, url, sets)| json!({"name": name, "url": url, "sets": sets}))
                    .collect();
                let cells = rows.into_iter().map(|(name, url, sets)| [name, url, sets.join(", ")]);
                report(json, &document, || table(["NAME", "URL", "ALSO SETS"], cells))
            }
        }
    }
}
