//! Ending an upgrade.

use geminga_protocol::rpc::context;

use super::{Admin, AdminClient, LevelChange, Link};
use crate::Result;
use crate::cluster::Repeat;

/// Format levels.
impl Admin {
    /// Raises the instance's format level, after which no earlier release can run in it.
    ///
    /// It fails with `BUSY`, and names them, while some nodes or regions do not read the new level.
    pub async fn upgrade(&self) -> Result<LevelChange> {
        let call = |link: Link<AdminClient>| async move { link.upgrade(context()).await };
        Ok(self.write(Repeat::Safe, call).await?.0)
    }
}
