//! `geminga cluster give-up` and `geminga cluster losses`.

use anyhow::{Result, ensure};
use geminga_client::admin::{Admin, LossInfo, LossReport, LostOffsets};

use crate::terminal::{joined, note, report, table};
use crate::values::show_time;

#[derive(Debug, clap::Args)]
pub struct GiveUp {
    /// Each node's id or address, from `cluster status`
    #[arg(required = true)]
    nodes: Vec<String>,
    /// Do it. Without this, it only says what would be lost, and exits 1
    #[arg(long)]
    accept_loss: bool,
}

impl GiveUp {
    pub async fn run(self, admin: &Admin, json: bool) -> Result<()> {
        let nodes: Vec<_> = self.nodes.iter().map(String::as_str).collect();
        let cost = if self.accept_loss {
            admin.give_up(&nodes).await?
        } else {
            admin.cost_of_giving_up(&nodes).await?
        };
        report(json, &cost, || describe(&cost, self.accept_loss))?;
        ensure!(
            self.accept_loss,
            "nothing was changed: bring the nodes back if you can, or else repeat this with --accept-loss"
        );
        if !json && !cost.silent.is_empty() {
            note(format!("gave up storage node {}: start another in its place", joined(&cost.silent)));
        }
        Ok(())
    }
}

pub async fn list_losses(admin: &Admin, json: bool) -> Result<()> {
    let lost = admin.losses().await?;
    report(json, &lost, || match lost.ledgers {
        0 => "Nothing has been given up as lost.\n".to_owned(),
        _ => describe(&lost, true),
    })
}

fn describe(cost: &LossReport, is_done: bool) -> String {
    let mut text = match (cost.ledgers, is_done) {
        (0, _) => "No confirmed message or ack is only there.\n".to_owned(),
        (count, false) => format!("{count} ledger(s) may lose what was confirmed:\n\n"),
        (count, true) => format!("{count} ledger(s) have lost what was only there:\n\n"),
    };
    text += &loss_table(&cost.losses);
    if cost.ledgers > 0 {
        text += "An entry of data is a batch of messages, and readers pass over those that are lost.\n";
    }
    if cost.losses.iter().any(|loss| loss.label.ends_with(" state")) {
        text += "With its state, a partition loses acks and Kafka groups' commits. Subscriptions get messages again. A \
                 group with no commit left goes by its auto.offset.reset, so reset it before it reads on.\n";
    }
    if !cost.answering.is_empty() {
        text += &format!(
            "Storage node {} answers, so it stays in service and only what it has lost itself is given up. To remove \
             it, use `geminga cluster decommission`.\n",
            joined(&cost.answering)
        );
    }
    text
}

pub fn loss_table(losses: &[LossInfo]) -> String {
    let rows = losses.iter().map(|loss| {
        let lost = match (loss.entries_lost, loss.end_lost) {
            (count, false) => count.to_string(),
            (0, true) => "any after those kept".to_owned(),
            (count, true) => format!("{count}, and any after those kept"),
        };
        let offsets = joined(&loss.offsets.iter().map(show_offsets).collect::<Vec<_>>());
        let accepted = loss.accepted.map_or("not yet".into(), show_time);
        [loss.label.clone(), offsets, loss.entries_kept.to_string(), lost, accepted]
    });
    table(["LOSS IN", "OFFSETS", "ENTRIES KEPT", "ENTRIES LOST", "ACCEPTED"], rows)
}

fn show_offsets(lost: &LostOffsets) -> String {
    match lost.end {
        Some(end) => format!("{} to {}", lost.start, end.saturating_sub(1)),
        None => format!("from {}", lost.start),
    }
}
