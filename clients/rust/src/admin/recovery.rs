//! Mending a region whose metadata store has come back empty or older.

use geminga_protocol::admin::RecoveryReport;
use geminga_protocol::rpc::context;

use super::{Admin, AdminClient, Link};
use crate::Result;
use crate::cluster::{Repeat, answer, retry};

/// Recovery.
impl Admin {
    /// Rebuilds the region's metadata from its storage nodes, if they refuse the store. It is safe to repeat.
    ///
    /// With `force` it also runs on a store that is in order or is another region's, and goes on without the storage
    /// nodes that do not answer. It reads the ledgers that the store lacks, so the client's time-out does not apply.
    pub async fn recover_cluster(&self, force: bool) -> Result<RecoveryReport> {
        // A broker answers this from memory.
        let probe =
            |link: Link<AdminClient>| async move { answer(link.list_regions(context()).await).map(|_| link) };
        let (_, link) = retry(self.cluster.patience(), Repeat::Safe, |_| self.cluster.ask_any(probe)).await?;
        Ok(answer(link.recover_cluster(context(), force).await)?.0)
    }
}
