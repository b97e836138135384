//! `geminga cluster recover`.

use anyhow::Result;
use geminga_client::admin::{Admin, RecoveryReport};

use super::spelling;
use crate::terminal::{fields, joined, report, table};

#[derive(Debug, clap::Args)]
pub struct Recover {
    /// Also if the store is in order or is another, and without the storage nodes that do not answer
    #[arg(long)]
    force: bool,
}

impl Recover {
    pub async fn run(self, admin: &Admin, json: bool) -> Result<()> {
        let recovery = admin.recover_cluster(self.force).await?;
        report(json, &recovery, || describe(&recovery))
    }
}

fn describe(recovery: &RecoveryReport) -> String {
    let region = &recovery.region;
    if !recovery.recovered {
        return format!("the metadata store of region {region} is in order, so nothing was changed\n");
    }
    let unplaced = match recovery.ledgers_unplaced {
        0 => String::new(),
        count => format!("; {count} name no topic, and stay on their storage nodes"),
    };
    let topics = recovery.topics.iter();
    let topics =
        topics.map(|it| [it.topic.to_string(), spelling(&it.outcome), it.outcome.advice().to_owned()]);
    [
        format!("region {region} is recovered\n\n"),
        fields([
            ("Storage nodes", joined(&recovery.storage_nodes)),
            ("Absent", joined(&recovery.absent_nodes)),
            ("Ledgers put back", format!("{}{unplaced}", recovery.ledgers_put_back)),
        ]),
        table(["TOPIC", "OUTCOME", "WHAT IT MEANS"], topics),
    ]
    .concat()
}
