//! What a client shows to say who it is, and the rights that a role can be given.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, NamespaceName, Result, RoleName, TenantName};

/// A token or a password. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(Arc<str>);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// What a client shows when it connects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Credentials {
    /// Nothing, apart from any certificate that it showed to TLS.
    #[default]
    None,
    /// A JSON Web Token.
    Token(Secret),
    /// A user, who has the role of that name, and a password.
    Password(String, Secret),
}

impl Credentials {
    /// A token.
    pub fn token(token: impl Into<Secret>) -> Self {
        Self::Token(token.into())
    }

    /// A user and a password.
    pub fn password(user: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::Password(user.into(), password.into())
    }
}

/// What a role may do in a tenant or a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub enum Right {
    /// Publish.
    Produce,
    /// Read messages, and make, move and delete subscriptions.
    Consume,
    /// Both of those, and manage topics, policies and rights.
    Admin,
}

impl Right {
    /// Every right.
    pub const ALL: &[Self] = &[Self::Produce, Self::Consume, Self::Admin];
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Produce => "produce",
            Self::Consume => "consume",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Right {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|right| right.to_string() == text);
        found.ok_or_else(|| Error::invalid(format!("{text:?} is not a right: use produce, consume or admin")))
    }
}

/// The rights of each role that has some.
pub type Grants = BTreeMap<RoleName, BTreeSet<Right>>;

/// Where rights are given. Those on a tenant hold in all its namespaces.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Realm {
    /// A tenant.
    Tenant(TenantName),
    /// A namespace.
    Namespace(NamespaceName),
}

impl Realm {
    /// `tenant` or `tenant/namespace`.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Tenant(name) => name.as_str(),
            Self::Namespace(name) => name.as_str(),
        }
    }
}

impl FromStr for Realm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('/') { text.parse().map(Self::Namespace) } else { text.parse().map(Self::Tenant) }
    }
}

impl fmt::Display for Realm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant(name) => write!(f, "tenant {name}"),
            Self::Namespace(name) => write!(f, "namespace {name}"),
        }
    }
}
