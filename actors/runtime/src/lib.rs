//! What every actor is built on: supervision, the byte budget, the environment and the RPC server loop.

mod accept;
mod actor;
mod bucket;
mod budget;
pub mod clock;
mod env;
mod faults;
mod frame;
mod latency;
mod levels;
mod problems;
pub mod server;
#[cfg(test)]
mod tests;
pub mod trace;
mod tree;
pub mod watch;

pub use actor::{Actor, Address, Cx, Exit, Failure, Reply, Supervised, spawn_root};
pub use bucket::{LeakyBucket, time_at_rate};
pub use budget::{Budget, Credit, MemoryPool};
pub use clock::{Clock, Time, WallClock};
pub use env::{Env, Rng};
pub use frame::read_frame;
pub use geminga_protocol::Backoff;
pub use latency::{Latencies, Latency};
pub use levels::{Level, Levels};
pub use problems::{Problem, ProblemChanges, ProblemKind, Problems, Severity};
pub use tree::ActorTree;
