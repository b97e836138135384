//! What the region's own troubles add to the status of replication.

use geminga_protocol::admin::{GeoStatus, ProblemInfo};
use geminga_protocol::{Result, TopicName};
use tokio::time::timeout;

use super::{STORE_WAIT, partitions, stores};
use crate::Broker;

/// What replication itself raises, and nothing else in the status shows.
const INSTANCE_PROBLEMS: [&str; 3] = ["not-joined", "global-store-twice", "region-retired"];

impl Broker {
    /// What the other regions lack of this one, in one topic or in all, with what is stuck or was lost here.
    pub async fn geo_status(&self, topic: Option<TopicName>) -> Result<GeoStatus> {
        // A problem's subject and a ledger's label both start with `TOPIC/INDEX`.
        let wanted = topic.as_ref().map(ToString::to_string);
        let is_wanted = |partition: &str| {
            wanted.is_none() || partition.rsplit_once('/').map(|(topic, _)| topic) == wanted.as_deref()
        };
        let (status, problems, losses) = futures::join!(
            self.remotes().status(self, topic),
            self.region_problems(),
            timeout(STORE_WAIT, self.shared.services.ledgers.losses(&is_wanted)),
        );
        let mut status = status?;
        let is_among = |kinds: [geminga_runtime::ProblemKind; 2], problem: &ProblemInfo| {
            kinds.iter().any(|kind| kind.name == problem.kind)
        };
        let concerns_it = |problem: &ProblemInfo| {
            is_among([stores::REGION_STORE_REFUSES, stores::GLOBAL_STORE_REFUSES], problem)
                || INSTANCE_PROBLEMS.contains(&problem.kind.as_str())
                || (is_among([partitions::UNLOADABLE, partitions::UNWRITABLE], problem)
                    && is_wanted(&problem.subject))
        };
        status.problems = problems.into_iter().filter(concerns_it).collect();
        match losses {
            Ok(Ok(report)) => status.losses = report.losses,
            // Where it matters, an outage of the store is named already.
            _ if !status.unknown.is_empty() || status.links.is_empty() => {}
            _ => status.unknown.push("what was lost here: the metadata store does not answer".into()),
        }
        Ok(status)
    }
}
