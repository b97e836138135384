//! Mirrors: namespaces whose home is an outside Kafka cluster, until they are cut over.
//!
//! A mirror is a record that says how to reach the source, and its namespace's policy `mirror_of`, by which clients'
//! writes are refused. Each broker copies the messages and commits of the partitions that it owns, and goes on from
//! what those have stored. The region's first broker also copies topics, configs and schemas. Each writes a report,
//! from which any of them gives the status and decides a cut-over.

mod actor;
mod control;
mod cut_over;
mod dialer;
mod findings;
mod follow;
mod format;
mod kafka;
mod plan;
mod schemas;
mod source;
mod status;
mod store;
mod topics;

pub use control::Mirrors;
