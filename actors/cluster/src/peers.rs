//! Calls between the brokers of a region.

use futures::future::BoxFuture;
use geminga_protocol::Result;
use geminga_protocol::admin::{BrokerList, Commit, GroupCall};

/// The way to the region's other brokers.
pub trait Peers: Send + Sync + 'static {
    /// The name of the listener on which they are called.
    fn listener(&self) -> &str;

    /// Makes one try at having a broker serve a call.
    fn call<'a>(&'a self, address: &'a str, call: GroupCall) -> BoxFuture<'a, Result<Option<Commit>>>;

    /// Makes one try at having a broker list the region's brokers.
    fn list_brokers<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<BrokerList>>;
}
