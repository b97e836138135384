//! `geminga cluster health`.

use anyhow::{Result, bail};
use geminga_client::admin::{Admin, HealthReport};

use super::spelling;
use crate::terminal::{report, table};

pub async fn run(admin: &Admin, json: bool) -> Result<()> {
    let health = admin.health().await?;
    report(json, &health, || describe(&health))?;
    let region = &health.region;
    match &health.cannot_store {
        Some(why) => bail!("region {region} cannot store: {why}"),
        None if !health.is_healthy() => bail!("region {region} has problems that need an operator"),
        None => Ok(()),
    }
}

fn describe(health: &HealthReport) -> String {
    let verdict = match health.cannot_store {
        Some(_) => String::new(),
        None if health.is_healthy() => format!("region {} can store\n\n", health.region),
        None => format!("region {} takes writes, but is not healthy\n\n", health.region),
    };
    let problems = health.problems.iter().map(|problem| {
        [problem.kind.clone(), spelling(&problem.severity), problem.node.clone(), problem.message.clone()]
    });
    verdict + &table(["PROBLEM", "SEVERITY", "NODE", "WHAT IS WRONG"], problems)
}
