//! The call that brokers make to each other for consumer groups.

use geminga_protocol::admin::{Commit, GroupCall};
use geminga_protocol::rpc::context;

use super::{Admin, AdminClient, Link};
use crate::Result;
use crate::cluster::answer;

impl Admin {
    /// Makes one try at one broker. It is for brokers, not for applications.
    #[doc(hidden)]
    pub async fn group_call(&self, broker: &str, call: GroupCall) -> Result<Option<Commit>> {
        let link: Link<AdminClient> = self.cluster.link(&broker.into()).await?;
        answer(link.group_call(context(), call).await)
    }
}
