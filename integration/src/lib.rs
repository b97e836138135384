//! The harness of the whole-system tests: a region in this process, or the real program as a process.
//!
//! | To | Use |
//! |---|---|
//! | test through the typed client, and reach the node's actors | [`TestRegion`] |
//! | test `geminga serve` or `dev` and the client commands | [`Server`] |
//! | do so with TLS, authentication and roles | [`Secured`] |
//! | run etcd, brokers and storage nodes as processes | [`cluster::Cluster`] |
//! | run them in containers, and cut links | [`containers::Testbed`] |
//! | drive another project's client from Python | [`python_test`] |
//! | run any other process | [`Process`], [`geminga`], [`Ports`] |
//! | load any of them, and judge what its clients were told | [`check`] |

pub mod check;
pub mod cluster;
pub mod containers;
mod host_network;
mod ports;
mod process;
mod python;
mod region;
mod secured;
mod server;
#[cfg(feature = "sim")]
pub mod sim;
mod skip;

use std::time::Duration;

pub use host_network::{changing_interfaces, steady_interfaces};
pub use ports::Ports;
pub use process::{Ended, Process, geminga, program, use_program};
pub use python::{passes, python_of, python_test};
pub use region::TestRegion;
pub use rustix::process::Signal;
pub use secured::{Keys, Secured};
pub use server::Server;
pub use skip::skip;

/// How long the harness waits for anything before it fails the test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Fails the test if `work` takes longer than [`PATIENCE`].
pub async fn within<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it should have ended by now")
}

/// Repeats `check` until it gives a value. Fails the test, naming `what`, after [`PATIENCE`].
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let repeat = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, repeat).await.unwrap_or_else(|_| panic!("it never happened that {what}"))
}
