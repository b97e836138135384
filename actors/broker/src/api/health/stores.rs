//! Noticing a metadata store that answers and yet refuses writes, as etcd does when it is full.
//!
//! An idle region writes nothing, so it would otherwise learn of that only when a partition had to move.

use std::time::Duration;

use geminga_metadata::{Error, Metadata};
use geminga_runtime::{ProblemKind, Problems, Severity};
use tokio::time::sleep;

pub(super) const REGION_STORE_REFUSES: ProblemKind =
    ProblemKind { name: "metadata-refuses-writes", severity: Severity::Critical };
pub(super) const GLOBAL_STORE_REFUSES: ProblemKind =
    ProblemKind { name: "global-metadata-refuses-writes", severity: Severity::Critical };

const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Keeps a problem raised while a store refuses writes, for as long as it is polled.
pub(super) async fn watch(metadata: Metadata, problems: Problems, kind: ProblemKind) {
    loop {
        look(&metadata, &problems, kind).await;
        sleep(LOOK_EVERY).await;
    }
}

pub(super) async fn look(metadata: &Metadata, problems: &Problems, kind: ProblemKind) {
    match metadata.txn().put("probe", &()).rehearse().await {
        Ok(()) => problems.clear(kind, ""),
        Err(Error::Refused(why)) => problems.raise(kind, "", why),
        // A store that is away says nothing of whether it would take a write.
        Err(_) => {}
    }
}
