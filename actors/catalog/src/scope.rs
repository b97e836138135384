//! The three levels of configuration, and their keys.

use std::fmt;

use geminga_protocol::{Error, ErrorCode, NamespaceName, TenantName, TopicName};
use serde::{Deserialize, Serialize};

/// A tenant, a namespace or a topic. Parents sort before their children.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// A tenant.
    Tenant(TenantName),
    /// A namespace.
    Namespace(NamespaceName),
    /// A topic.
    Topic(TopicName),
}

impl Scope {
    /// The prefixes of the keys of tenants, namespaces and topics.
    pub const LEVELS: [&str; 3] = ["tenants/", "namespaces/", "topics/"];

    /// What holds it.
    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Tenant(_) => None,
            Self::Namespace(name) => Some(Self::Tenant(name.tenant())),
            Self::Topic(name) => Some(Self::Namespace(name.namespace())),
        }
    }

    /// Its tenant and each level down to itself.
    pub fn lineage(&self) -> Vec<Self> {
        let mut lineage: Vec<_> = std::iter::successors(Some(self.clone()), Self::parent).collect();
        lineage.reverse();
        lineage
    }

    /// Its key. A topic's repeats the namespace, so that one namespace's keys sort as its topics' names do.
    pub fn key(&self) -> String {
        match self {
            Self::Tenant(name) => format!("tenants/{name}"),
            Self::Namespace(name) => format!("namespaces/{name}"),
            Self::Topic(name) => format!("topics/{}/{name}", name.namespace()),
        }
    }

    /// The reverse of [`Scope::key`].
    pub fn from_key(key: &str) -> Option<Self> {
        match key.split_once('/')? {
            ("tenants", name) => name.parse().ok().map(Self::Tenant),
            ("namespaces", name) => name.parse().ok().map(Self::Namespace),
            ("topics", path) => path.splitn(3, '/').nth(2)?.parse().ok().map(Self::Topic),
            _ => None,
        }
    }

    /// The prefix of its children's keys, if it can have any.
    pub(crate) fn children_prefix(&self) -> Option<String> {
        match self {
            Self::Tenant(name) => Some(format!("namespaces/{name}/")),
            Self::Namespace(name) => Some(format!("topics/{name}/")),
            Self::Topic(_) => None,
        }
    }

    pub(crate) fn already_exists(&self) -> Error {
        Error::new(ErrorCode::ALREADY_EXISTS, format!("{self} exists already: update it instead"))
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::new(ErrorCode::NOT_FOUND, format!("{self} does not exist: check the name, or create it"))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant(name) => write!(f, "tenant {name}"),
            Self::Namespace(name) => write!(f, "namespace {name}"),
            Self::Topic(name) => write!(f, "topic {name}"),
        }
    }
}
