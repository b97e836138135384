//! The typed Rust client of Geminga: producers, consumers, readers and administration.
//!
//! ```no_run
//! use geminga_client::{Client, Position};
//!
//! # async fn run() -> geminga_client::Result<()> {
//! let client = Client::connect("127.0.0.1:7650").await?;
//!
//! let producer = client.producer::<String>("greetings").open().await?;
//! producer.send("hello").await?;
//! producer.close().await?; // Every message is stored.
//!
//! let mut consumer = client.consumer::<String>("greetings", "audit").start(Position::Earliest).open().await?;
//! let message = consumer.receive().await?;
//! assert_eq!(message.value()?.as_deref(), Some("hello"));
//! message.ack();
//! consumer.close().await?; // Every ack is durable.
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | publish | [`Client::producer`] |
//! | consume through a subscription, with acks | [`Client::consumer`], [`Client::pattern_consumer`] |
//! | read with no subscription | [`Client::reader`] |
//! | keep the latest value of each key | [`Client::table`] |
//! | publish and ack all or nothing | [`Client::transaction`] |
//! | go on in another region when one fails | [`ClientBuilder::standby`] |
//! | manage topics, subscriptions and the cluster | [`Client::admin`] |
//!
//! Each is generic over a [`Codec`]: [`Bytes`], `String`, or [`Json`] of any serde type. All of them
//! reconnect and follow partitions by themselves, on the tokio runtime that opened them. An [`Error`] has a
//! stable [code](Error::code), and a [remedy](Error::remedy) that says what to do next.
//!
//! What these pages show is stable. Hidden items serve Geminga's own server and tests, and may change in any release.

pub mod admin;
mod chunks;
mod client;
mod cluster;
mod codec;
mod consumer;
mod landmark;
mod message;
mod position;
mod producer;
mod reader;
#[doc(hidden)]
pub mod registry;
mod schemas;
mod tasks;
#[cfg(test)]
mod tests;
mod transaction;

pub use bytes::Bytes;
pub use geminga_protocol::access::Secret;
pub use geminga_protocol::batch::Compression;
pub use geminga_protocol::messaging::{AccessMode, Acks, Position, SubscriptionType};
pub use geminga_protocol::schema::{Schema, SchemaInfo, SchemaKind, SchemaVersion};
pub use geminga_protocol::trace::TraceContext;
pub use geminga_protocol::{
    ClientName, Error, ErrorCode, MessageId, NamespaceName, Offset, Origin, Region, Remedy, Result, RoleName,
    SubscriptionName, TenantName, Timestamp, TopicId, TopicName,
};

pub use client::{Client, ClientBuilder, DEFAULT_PORT, DEFAULT_TLS_PORT};
pub use cluster::{InDoubt, Move};
pub use codec::{Codec, Json};
pub use consumer::{Activity, ChunkOverflow, Consumer, ConsumerBuilder, ConsumerStats, Delivery};
pub use message::Message;
pub use producer::{Confirmation, Outgoing, Producer, ProducerBuilder, Routing, SendError, Sent};
#[doc(hidden)]
pub use reader::scan;
pub use reader::{Reader, ReaderBuilder, Table};
pub use transaction::{Transaction, TransactionBuilder};

/// The sizes that clients and servers agree on.
pub mod limits {
    pub use geminga_protocol::limits::{ENTRY_BYTES_MAX, MESSAGE_BYTES_MAX, PARTITIONS_MAX};
}

/// Compiles the guide's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/client.md")]
struct Guide;
