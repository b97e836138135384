//! Mirrors of an outside Kafka: how one is reached, how far it has got, and the terms of its cut-over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::access::Secret;
use crate::{NamespaceName, Timestamp};

/// What a mirror copies, and how the brokers reach that. They store it, credentials included, until the mirror stops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MirrorSource {
    /// Some of Kafka's brokers, as `host:port`.
    pub brokers: Vec<String>,
    /// A regular expression that a topic's whole name must match. `None` is all but those that begin with `__`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<String>,
    /// `None` connects without TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<MirrorTls>,
    /// `None` does not sign in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sasl: Option<MirrorSasl>,
    /// A schema registry to copy too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry: Option<MirrorRegistry>,
}

/// How a mirror's connections are secured. Each field is PEM text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MirrorTls {
    /// The CA that signs the servers' certificates. `None` is those that the brokers' system trusts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// A client's certificate chain, and its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<(String, Secret)>,
}

/// How a mirror signs in to Kafka.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorSasl {
    /// The mechanism.
    pub mechanism: SaslMechanism,
    /// The user.
    pub user: Secret,
    /// Its password.
    pub password: Secret,
}

/// A mechanism of SASL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub enum SaslMechanism {
    /// It sends the password itself.
    #[serde(rename = "PLAIN")]
    Plain,
    /// SCRAM with SHA-256.
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    /// SCRAM with SHA-512.
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

/// A schema registry with Confluent's API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MirrorRegistry {
    /// It begins with `http://` or `https://`, and has no credentials.
    pub url: String,
    /// For `https`.
    pub tls: MirrorTls,
    /// A user and a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<(Secret, Secret)>,
}

/// The terms of a cut-over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CutOver {
    /// For how long the source must be seen to get no write and no commit.
    pub quiet_ms: u64,
    /// Whether to go on though the source removed messages before they were copied.
    pub accept_loss: bool,
    /// Whether to go on with what has been copied, and ask the source nothing.
    pub force: bool,
}

impl CutOver {
    /// The longest [`CutOver::quiet_ms`].
    pub const QUIET_MS_MAX: u64 = 600_000;
}

impl Default for CutOver {
    fn default() -> Self {
        Self { quiet_ms: 5000, accept_loss: false, force: false }
    }
}

/// How a mirror stands. It never has credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct MirrorStatus {
    /// The namespace.
    pub namespace: NamespaceName,
    /// What it is doing.
    pub state: MirrorState,
    /// Kafka's brokers, as they were given.
    pub source: String,
    /// The expression that chooses its topics.
    pub topic_pattern: Option<String>,
    /// The schema registry that it copies.
    pub registry: Option<String>,
    /// How many topics it copies.
    pub topics: u64,
    /// How many partitions those have.
    pub partitions: u64,
    /// How many offsets the source has beyond those here. It is `None` while that is not known of every partition.
    pub lag: Option<u64>,
    /// The same for the topics that are furthest behind.
    pub lag_by_topic: BTreeMap<String, u64>,
    /// How many of the source's groups have commits in those topics.
    pub groups: u64,
    /// How many versions of schemas it has copied.
    pub schemas: u64,
    /// When the source was asked for the oldest of these figures.
    pub as_of: Option<Timestamp>,
    /// What is lost or not being copied.
    pub problems: Vec<MirrorProblem>,
    /// What differs from the source, and does not stand in the way of a cut-over.
    pub notes: Vec<MirrorProblem>,
}

/// What a mirror is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub enum MirrorState {
    /// Some of its partitions have yet to be heard of.
    Starting,
    /// It copies all that it should.
    Following,
    /// It has problems, and copies what it can.
    Impaired,
    /// It copies nothing, and the namespace takes no writes.
    Stopped,
    /// It is over, and the namespace takes writes.
    CutOver,
}

/// One thing that is wrong with a mirror.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct MirrorProblem {
    /// A word for scripts, such as `truncated`. `docs/mirror.md` lists them.
    pub kind: String,
    /// What is wrong, and what to do about it.
    pub message: String,
}
