//! `geminga transaction`.

use anyhow::Result;
use geminga_client::NamespaceName;
use geminga_client::admin::{Outcome, Stage, TransactionId, TransactionInfo};

use super::Context;
use crate::terminal::{joined, report, table};
use crate::values::{show_millis, show_time};

#[derive(Debug, clap::Subcommand)]
pub enum TransactionCommand {
    /// List a namespace's transactions that have not ended, oldest first
    List {
        #[arg(default_value = "public/default")]
        namespace: NamespaceName,
    },
    /// Abort an open transaction in all its partitions, and fence its producer
    Abort {
        /// Its id, as `list` shows it
        id: TransactionId,
        /// The namespace that it is in
        #[arg(long, default_value = "public/default")]
        namespace: NamespaceName,
    },
}

impl TransactionCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::List { namespace } => {
                let listed = admin.list_transactions(namespace.as_str()).await?;
                let headings = ["ID", "TRANSACTIONAL ID", "STATE", "BEGAN", "TIME-OUT", "TOPICS"];
                report(cx.json, &listed, || table(headings, listed.iter().map(row)))
            }
            Self::Abort { id, namespace } => {
                admin.abort_transaction(namespace.as_str(), id).await?;
                cx.done("aborted", "transaction", &id.to_string())
            }
        }
    }
}

fn row(transaction: &TransactionInfo) -> [String; 6] {
    let state = match transaction.stage {
        Stage::Open => "open",
        Stage::Ending(Outcome::Commit) | Stage::Ended(Outcome::Commit) => "committing",
        Stage::Ending(Outcome::Abort) | Stage::Ended(Outcome::Abort) => "aborting",
    };
    [
        transaction.id.to_string(),
        transaction.transactional_id.clone().unwrap_or_default(),
        state.into(),
        show_time(transaction.began),
        show_millis(transaction.timeout_ms),
        joined(&Vec::from_iter(transaction.partitions.keys().map(|topic| topic.local_name()))),
    ]
}
