//! A process's certificates, keys and users: read all at once, and replaced all at once or not at all.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use geminga_metadata::EtcdTls;
use geminga_protocol::rpc::tls;
use geminga_protocol::{Error, Result, Timestamp};
use geminga_runtime::WallClock;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::certificates::{NODE_UNIT, Subject, Trust};
use crate::tls::{Configs, NodeKeys};
use crate::tokens::Verifier;
use crate::users::{self, Hasher, Users};
use crate::{Authority, EtcdFiles, IdentityFiles, Secret, Settings, files};

/// One of the two metadata stores.
#[derive(Clone, Copy, Debug)]
pub enum Store {
    /// The region's.
    Region,
    /// The instance's.
    Global,
}

/// One reading of the files.
pub(crate) struct Keys {
    /// How many readings came before it.
    pub number: u64,
    /// What clients are shown.
    pub identity: Option<Arc<CertifiedKey>>,
    pub tls: Configs,
    pub node: Option<Arc<NodeKeys>>,
    pub clients: Option<Trust>,
    pub tokens: Verifier,
    pub users: Users,
    pub etcd: [Option<EtcdTls>; 2],
}

/// What the nodes of one process share. The default has no TLS, and lets anyone do anything.
#[derive(Clone)]
pub struct Security(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub settings: Settings,
    pub keys: watch::Sender<Arc<Keys>>,
    pub hasher: Hasher,
    pub own_token: Secret,
    etcd: [watch::Sender<Option<EtcdTls>>; 2],
}

impl Security {
    /// Checks the settings, and reads the files that they name.
    pub fn load(settings: Settings) -> Result<Self> {
        settings.check()?;
        let keys = Keys::read(&settings, None)?;
        let (etcd, keys) = (keys.etcd.clone().map(watch::Sender::new), watch::Sender::new(keys.into()));
        let (hasher, own_token) = (Hasher::new(), users::new_password());
        Ok(Self(Arc::new(Shared { settings, keys, hasher, own_token, etcd })))
    }

    /// Reads the files again. If any is wrong, nothing changes. It blocks.
    pub fn reload(&self) -> Result<()> {
        let keys = Keys::read(&self.0.settings, Some(&self.keys()))?;
        for (told, new) in self.0.etcd.iter().zip(&keys.etcd) {
            told.send_if_modified(|told| std::mem::replace(told, new.clone()) != *new);
        }
        self.0.keys.send_replace(keys.into());
        Ok(())
    }

    /// What it was told.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// What a store's `https://` members are reached with, now and after each reload.
    pub fn etcd(&self, store: Store) -> watch::Receiver<Option<EtcdTls>> {
        self.0.etcd[store as usize].subscribe()
    }

    /// A token that makes its holder a node to this process alone, for its calls to itself.
    pub fn own_token(&self) -> &Secret {
        &self.0.own_token
    }

    pub(crate) fn keys(&self) -> Arc<Keys> {
        self.0.keys.borrow().clone()
    }
}

impl Default for Security {
    fn default() -> Self {
        Self::load(Settings::default()).expect("the default settings name no file")
    }
}

impl std::fmt::Debug for Security {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Security").field(&self.0.settings).finish()
    }
}

impl Keys {
    fn read(settings: &Settings, last: Option<&Self>) -> Result<Self> {
        // TLS checks certificates against the machine's clock, so this does too.
        let now = WallClock::System.now();
        let public = settings.identity.as_ref().map(|files| identity(files, now)).transpose()?;
        let node = match (&settings.node_ca, &settings.identity, &public) {
            (Some(ca), Some(files), Some(identity)) => {
                Some(node_keys(identity, &files.certificate, ca, now)?)
            }
            _ if !settings.authenticates() && public.is_none() => None,
            _ => Some(last.and_then(|last| last.node.clone()).map_or_else(|| private_node_keys(now), Ok)?),
        };
        let clients = settings.client_ca.as_deref().map(trust).transpose()?;
        let etcd = |files: &Option<EtcdFiles>| files.as_ref().map(|files| etcd(files, now)).transpose();
        Ok(Self {
            number: last.map_or(0, |last| last.number + 1),
            identity: public.clone(),
            tls: Configs::new(settings, public, node.as_deref(), clients.as_ref())?,
            tokens: Verifier::load(settings)?,
            users: settings.users.as_deref().map(Users::load).transpose()?.unwrap_or_default(),
            etcd: [etcd(&settings.etcd)?, etcd(&settings.global_etcd)?],
            node,
            clients,
        })
    }
}

fn trust(path: &Path) -> Result<Trust> {
    Trust::new(tls::roots(&path.to_string_lossy(), &files::read(path)?)?)
}

fn identity(names: &IdentityFiles, now: Timestamp) -> Result<Arc<CertifiedKey>> {
    checked_identity(names, &(files::read(&names.certificate)?, files::read(&names.key)?), now)
}

fn checked_identity(
    names: &IdentityFiles,
    pem: &(Vec<u8>, Vec<u8>),
    now: Timestamp,
) -> Result<Arc<CertifiedKey>> {
    let name = names.certificate.to_string_lossy();
    let identity = tls::identity((&name, &pem.0), (&names.key.to_string_lossy(), &pem.1))?;
    match Subject::of(&identity.cert[0]) {
        Some(subject) if subject.expires < now => {
            Err(Error::invalid(format!("{name} has expired: renew it")))
        }
        _ => Ok(identity),
    }
}

/// The others would refuse a certificate that fails here, and only their logs would say why.
fn node_keys(identity: &Arc<CertifiedKey>, name: &Path, ca: &Path, now: Timestamp) -> Result<Arc<NodeKeys>> {
    let trust = trust(ca)?;
    let why = match trust.subject(&identity.cert, now) {
        Ok(subject) if subject.claims_to_be_node => {
            return Ok(Arc::new(NodeKeys { identity: identity.clone(), trust }));
        }
        Ok(_) => format!("its subject lacks OU={NODE_UNIT}"),
        Err(error) => format!("{} does not vouch for it as a TLS client ({error})", ca.display()),
    };
    let advice = "make one with `geminga tls node`";
    Err(Error::invalid(format!("{} is not a node's certificate, since {why}: {advice}", name.display())))
}

/// An authority that lives only in memory, by which the regions of one process know each other.
fn private_node_keys(now: Timestamp) -> Result<Arc<NodeKeys>> {
    let (name, life) = ("this process's own key", Duration::from_secs(50 * 365 * 86_400));
    let ca = Authority::create(now, life)?;
    let authority = Authority::open((name, ca.certificate.as_bytes()), (name, ca.key.expose().as_bytes()))?;
    let node = authority.node("local", Vec::new(), now, life)?;
    let identity = tls::identity((name, node.certificate.as_bytes()), (name, node.key.expose().as_bytes()))?;
    Ok(Arc::new(NodeKeys { identity, trust: Trust::new(tls::roots(name, ca.certificate.as_bytes())?)? }))
}

fn etcd(names: &EtcdFiles, now: Timestamp) -> Result<EtcdTls> {
    let ca = files::read(&names.ca)?;
    tls::roots(&names.ca.to_string_lossy(), &ca)?;
    let identity = names.identity.as_ref().map(|names| {
        let pem = (files::read(&names.certificate)?, files::read(&names.key)?);
        checked_identity(names, &pem, now).map(|_| pem)
    });
    Ok(EtcdTls { ca, identity: identity.transpose()? })
}
