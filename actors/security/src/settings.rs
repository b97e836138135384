//! What a process is told about security: the names of files, and of roles.

use std::collections::BTreeSet;
use std::path::PathBuf;

use geminga_protocol::{Error, Result, RoleName};

/// A certificate chain and its key, in PEM.
#[derive(Clone, Debug)]
pub struct IdentityFiles {
    /// The chain, from the holder's own certificate up.
    pub certificate: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

/// What an etcd with `https://` URLs is reached with.
#[derive(Clone, Debug)]
pub struct EtcdFiles {
    /// The authorities that sign its members.
    pub ca: PathBuf,
    /// What it is shown.
    pub identity: Option<IdentityFiles>,
}

/// The default has no TLS, and lets anyone do anything.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// What the node shows on its TLS ports and to other nodes.
    pub identity: Option<IdentityFiles>,
    /// The authorities that sign nodes.
    pub node_ca: Option<PathBuf>,
    /// The authorities whose certificates name a client's role.
    pub client_ca: Option<PathBuf>,
    /// Keys of tokens that are signed with HMAC.
    pub token_secret_keys: Vec<PathBuf>,
    /// Keys of tokens that are signed with a private key.
    pub token_public_keys: Vec<PathBuf>,
    /// What a token's `aud` must name.
    pub token_audience: Option<String>,
    /// Users and their passwords' hashes.
    pub users: Option<PathBuf>,
    /// The roles that may do everything.
    pub superusers: BTreeSet<RoleName>,
    /// The roles that may see everything but messages.
    pub monitors: BTreeSet<RoleName>,
    /// The role of a client that shows nothing.
    pub anonymous: Option<RoleName>,
    /// For the region's etcd.
    pub etcd: Option<EtcdFiles>,
    /// For the instance's.
    pub global_etcd: Option<EtcdFiles>,
    /// Whether the node calls, and is called by, nodes of other processes.
    pub has_peers: bool,
}

impl Settings {
    /// Whether clients are asked who they are.
    pub fn authenticates(&self) -> bool {
        self.takes_tokens() || self.users.is_some() || self.client_ca.is_some()
    }

    /// Whether a client that shows nothing may do everything.
    pub fn is_open(&self) -> bool {
        !self.authenticates() || self.anonymous.as_ref().is_some_and(|role| self.superusers.contains(role))
    }

    pub(crate) fn takes_tokens(&self) -> bool {
        !self.token_secret_keys.is_empty() || !self.token_public_keys.is_empty()
    }

    /// Refuses settings that would protect less than they seem to.
    pub fn check(&self) -> Result<()> {
        let names_roles =
            !self.superusers.is_empty() || !self.monitors.is_empty() || self.anonymous.is_some();
        let faults = [
            (
                self.identity.is_none() && (self.node_ca.is_some() || self.client_ca.is_some()),
                "--tls-ca and --client-ca need --tls-cert and --tls-key",
            ),
            (
                names_roles && !self.authenticates(),
                "roles mean nothing without authentication: add --token-secret-key, --token-public-key, --users or --client-ca",
            ),
            (
                self.token_audience.is_some() && !self.takes_tokens(),
                "--token-audience needs --token-secret-key or --token-public-key",
            ),
            (
                self.has_peers && self.node_ca.is_none() && (self.authenticates() || self.identity.is_some()),
                "the nodes of a secured cluster or instance know each other by certificate: give each --tls-cert, --tls-key and --tls-ca",
            ),
        ];
        faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, why)| Err(Error::invalid(why)))
    }
}
