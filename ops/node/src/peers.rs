//! Gives the broker its way to the region's other brokers.

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_broker::Peers;
use geminga_client::admin::Admin;
use geminga_protocol::Result;
use geminga_protocol::admin::{BrokerList, Commit, GroupCall};

use crate::Endpoint;

pub struct ClientPeers {
    /// From the node's own client.
    pub admin: Admin,
    /// The kind of port that this client can call.
    pub endpoint: Endpoint,
}

impl Peers for ClientPeers {
    fn listener(&self) -> &str {
        self.endpoint.name()
    }

    fn call<'a>(&'a self, address: &'a str, call: GroupCall) -> BoxFuture<'a, Result<Option<Commit>>> {
        self.admin.group_call(address, call).boxed()
    }

    fn list_brokers<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<BrokerList>> {
        self.admin.list_brokers(address).boxed()
    }
}
