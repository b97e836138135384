//! Wires the actors into a running node.
//!
//! A [`Node`] is given its clock, network, metadata store and disk, so a simulation starts the same one that
//! production does. A [`Host`] gives nodes the real ones: one node for `serve`, one per region for `dev`.

mod broker;
mod check;
mod client;
mod config;
pub mod delay;
mod directory;
mod host;
mod http;
mod levels;
mod listen;
mod monitor;
mod node;
mod ports;
mod problems;
mod refusal;
mod root;
mod switches;
mod web;

pub use config::{Disk, NodeConfig, Resources, Role};
pub use host::Host;
pub use node::Node;
pub use ports::{Endpoint, Ports};
pub use switches::RegionSwitch;

/// Why a node cannot start, or did not stop cleanly, in one line that says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NodeError(String);

impl NodeError {
    fn new(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}
