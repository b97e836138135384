//! Whether the region can store, and what its nodes say is wrong.

mod board;
mod geo;
mod losses;
pub(crate) mod partitions;
mod stores;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::OptionFuture;
use geminga_metadata::Metadata;
use geminga_protocol::admin::{HealthReport, ProblemInfo, ProblemSeverity};
use geminga_protocol::{Error, Result};
use geminga_runtime::Problems;
use tokio::time::timeout;

use crate::Broker;

/// How long a report waits for the metadata store.
const STORE_WAIT: Duration = Duration::from_secs(2);

impl Broker {
    /// Tells the region's brokers of a node's problems, and raises one while a store refuses the node's writes.
    ///
    /// Every node polls this from its start, whether or not it has a broker. `node` is its address.
    pub async fn tend_problems(node: String, problems: Problems, region: Metadata, global: Option<Metadata>) {
        let global = global.map(|store| stores::watch(store, problems.clone(), stores::GLOBAL_STORE_REFUSES));
        futures::join!(
            board::publish_problems(region.clone(), problems.clone(), node),
            stores::watch(region, problems, stores::REGION_STORE_REFUSES),
            OptionFuture::from(global),
        );
    }

    /// Checks that the region can store: that its metadata store answers and takes writes, and that as many
    /// storage nodes as its default ack quorum sync a write.
    ///
    /// Clients that can fail over leave a region where this fails, so a problem of a few partitions does not fail it.
    pub async fn check_health(&self) -> Result<()> {
        let problems = &self.shared.services.env.problems;
        if let Some(refusal) = problems.message(stores::REGION_STORE_REFUSES, "") {
            return Err(Error::unavailable(refusal));
        }
        if let Some(problem) = problems.not_ready() {
            return Err(Error::unavailable(problem.message));
        }
        if !self.shared.services.cluster.is_in_touch() {
            return Err(Error::unavailable("its metadata store does not answer"));
        }
        Ok(self.shared.services.ledgers.check_health(self.catalog().defaults().ack_quorum).await?)
    }

    /// Checks that the region can store, and gathers the problems of all its nodes.
    pub async fn health_report(&self) -> HealthReport {
        let (metadata, own) = (&self.shared.services.metadata, &self.shared.services.env.problems);
        if self.is_in_touch() {
            // If the store is slow, the last look at it stands.
            drop(timeout(STORE_WAIT, stores::look(metadata, own, stores::REGION_STORE_REFUSES)).await);
        }
        let (stored, problems) = futures::join!(self.check_health(), self.region_problems());
        HealthReport {
            region: self.catalog().region().clone(),
            cannot_store: stored.err().map(|error| error.to_string()),
            problems,
        }
    }

    /// This node's problems and those that the others have published, the gravest first.
    pub async fn region_problems(&self) -> Vec<ProblemInfo> {
        let mut problems = board::summarize(&self.shared.services.env.problems, self.address());
        let unknown = |why: String| ProblemInfo {
            node: self.address().to_owned(),
            kind: "problems-unknown".into(),
            severity: ProblemSeverity::Critical,
            subject: String::new(),
            message: format!("the other nodes' problems cannot be read, so look at their logs: {why}"),
        };
        match timeout(STORE_WAIT, board::read_others(&self.shared.services.metadata, self.address())).await {
            Ok(Ok(others)) => problems.extend(others),
            Ok(Err(error)) => problems.push(unknown(error.to_string())),
            Err(_) => problems.push(unknown("the metadata store does not answer".into())),
        }
        // Every broker notices what is wrong with the region as a whole, and once is enough.
        let mut seen = BTreeSet::new();
        problems.retain(|it| seen.insert((it.kind.clone(), it.subject.clone(), it.message.clone())));
        problems.sort_by_key(|problem| Reverse(problem.severity));
        problems
    }
}
