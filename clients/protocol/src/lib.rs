//! Names, ids, the native batch format and the wire protocol of Geminga.
//!
//! This crate is internal. What it puts on the wire is stable, and of its Rust API only what `geminga-client` and
//! `geminga-schema` export.
//!
//! Arguments and answers travel as postcard, which cannot skip a field, so their structs never change: a new need
//! gets a new method at the end of its service, or a new variant at the end of its enum. Those wrapped in
//! [`rpc::Json`], the reports and policies, may gain fields that have defaults. A variant that a client does not
//! know fails its call, so a server sends a new one only where there is an `Unknown` to read it as, or under a
//! later version of the [handshake](rpc::handshake).

pub mod access;
pub mod admin;
mod backoff;
pub mod batch;
mod entry;
mod error;
mod ids;
pub mod keys;
pub mod limits;
pub mod messaging;
mod names;
pub mod policy;
mod ranges;
pub mod registry;
pub mod rpc;
pub mod schema;
pub mod trace;
pub mod transaction;
pub mod varint;

pub use backoff::Backoff;
pub use entry::EntryData;
pub use error::{Error, ErrorCode, Remedy, Result};
pub use ids::{MessageId, Offset, Origin, Timestamp, TopicId};
pub use names::{ClientName, NamespaceName, Region, RoleName, SubscriptionName, TenantName, TopicName};
pub use ranges::RangeSet;
