//! Giving up storage nodes that are lost for good.

use geminga_protocol::admin::LossReport;
use geminga_protocol::rpc::context;

use super::Admin;
use super::catalog::call;
use crate::Result;
use crate::cluster::Repeat;

/// Lost storage nodes. Each is named by its id or address.
impl Admin {
    /// Says what [`Self::give_up`] would lose, and changes nothing.
    pub async fn cost_of_giving_up(&self, nodes: &[&str]) -> Result<LossReport> {
        self.ask_to_give_up(nodes, false).await
    }

    /// Writes off all that only these nodes have, so that the partitions which wait for them go on.
    pub async fn give_up(&self, nodes: &[&str]) -> Result<LossReport> {
        self.ask_to_give_up(nodes, true).await
    }

    /// Lists what the region has written off.
    pub async fn losses(&self) -> Result<LossReport> {
        Ok(self.read(call!(list_losses())).await?.0)
    }

    async fn ask_to_give_up(&self, nodes: &[&str], accept_loss: bool) -> Result<LossReport> {
        let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
        Ok(self.write(Repeat::Safe, call!(give_up(nodes, accept_loss))).await?.0)
    }
}
