//! Names, ids, the native batch format and the wire protocol of Geminga.
//!
//! Applications use this crate through `geminga-client`. Types in [`messaging`] travel as postcard, which
//! cannot skip a field, so they never change: a new need gets a new method at the end of its service.
//! Types in [`admin`] and [`policy`] travel as JSON, so they may gain fields that have defaults.

pub mod access;
pub mod admin;
pub mod batch;
mod error;
mod ids;
pub mod keys;
pub mod limits;
pub mod messaging;
mod names;
pub mod policy;
pub mod rpc;
pub mod schema;
pub mod trace;
pub mod varint;

pub use error::{Error, ErrorCode, Remedy, Result};
pub use ids::{MessageId, Offset, Origin, Timestamp, TopicId};
pub use names::{ClientName, NamespaceName, Region, RoleName, SubscriptionName, TenantName, TopicName};
