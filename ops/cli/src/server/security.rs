//! A server's flags for TLS, authentication and roles, and reloading their files.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use geminga_client::RoleName;
use geminga_runtime::WallClock;
use geminga_security::{EtcdFiles, IdentityFiles, Security, Settings};
use tokio::time::timeout;

use super::flags::host;
use crate::terminal::print;
use crate::usage::{Usage, refuse_if};

const WARNING_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Security (SIGHUP reads the files again)")]
pub struct SecurityFlags {
    /// The node's certificate chain, in PEM. It opens the TLS ports
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The CA that signs the nodes of every region. Storage and peer ports then take only those nodes
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Close the ports that have no TLS
    #[arg(long)]
    pub tls_only: bool,
    /// Take tokens that are signed with one of these secret keys
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    token_secret_key: Vec<PathBuf>,
    /// Take tokens that are signed with the private half of one of these keys
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    token_public_key: Vec<PathBuf>,
    /// Take only tokens that name this audience
    #[arg(long, value_name = "NAME")]
    token_audience: Option<String>,
    /// Take the passwords of these users, from `geminga auth user`
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// Take client certificates from this CA. The common name is the role
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// The roles that may do everything
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',')]
    superusers: Vec<RoleName>,
    /// The roles that may see metrics, status and configuration, but no messages
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',')]
    monitors: Vec<RoleName>,
    /// The role of a client that shows no credentials [default: it is refused]
    #[arg(long, value_name = "ROLE")]
    anonymous_role: Option<RoleName>,
    /// Further names at which browsers reach the HTTP port, such as a proxy's
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = host)]
    pub http_hosts: Vec<String>,
    /// Listen beyond loopback though anyone who connects may do everything
    #[arg(long)]
    insecure: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "An etcd with https:// URLs")]
pub struct EtcdFlags {
    /// The CA that signs the members of --etcd [default: --tls-ca]
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// The certificate to show them [default: --tls-cert]
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,
    /// The CA that signs the members of --global-etcd [default: --tls-ca]
    #[arg(long, value_name = "FILE")]
    global_etcd_ca: Option<PathBuf>,
    /// The certificate to show them [default: --tls-cert]
    #[arg(long, value_name = "FILE")]
    global_etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    global_etcd_key: Option<PathBuf>,
}

impl SecurityFlags {
    /// The settings of a node that listens on `bind`, and has neither peers nor an etcd.
    pub fn settings(&self, bind: &str) -> Result<Settings, Usage> {
        let settings = Settings {
            identity: identity("tls", &self.tls_cert, &self.tls_key)?,
            node_ca: self.tls_ca.clone(),
            client_ca: self.client_ca.clone(),
            token_secret_keys: self.token_secret_key.clone(),
            token_public_keys: self.token_public_key.clone(),
            token_audience: self.token_audience.clone(),
            users: self.users.clone(),
            superusers: self.superusers.iter().cloned().collect(),
            monitors: self.monitors.iter().cloned().collect(),
            anonymous: self.anonymous_role.clone(),
            ..Settings::default()
        };
        refuse_if(self.tls_only && settings.identity.is_none(), "--tls-only needs --tls-cert and --tls-key")?;
        let is_loopback = bind == "localhost" || bind.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let exposed = format!(
            "--bind {bind} would let anyone who can reach it do everything: turn authentication on with \
             --token-secret-key, --token-public-key, --users or --client-ca, or pass --insecure"
        );
        refuse_if(!is_loopback && settings.is_open() && !self.insecure, &exposed)?;
        if !is_loopback && !settings.is_open() && !self.tls_only && !self.insecure {
            tracing::warn!(
                "tokens and passwords cross the plain ports unencrypted: use --tls-cert and --tls-only"
            );
        }
        Ok(settings)
    }
}

impl EtcdFlags {
    /// Adds what a node with these stores needs.
    pub fn extend(
        &self,
        settings: &mut Settings,
        etcd: &[String],
        global_etcd: &[String],
    ) -> Result<(), Usage> {
        let files = |name: &str, urls: &[String], ca: &Option<PathBuf>, certificate, key| {
            let (own, has_tls) =
                (identity(name, certificate, key)?, |url: &String| url.starts_with("https://"));
            let is_meant = ca.is_some() || own.is_some() || urls.iter().any(has_tls);
            if urls.is_empty() {
                return Ok(None);
            }
            if !is_meant {
                // With no CA for its nodes it is refused anyway.
                if settings.authenticates() && settings.node_ca.is_some() {
                    tracing::warn!(
                        "--{name} has no TLS, so whoever can reach it can take every right: use https:// URLs"
                    );
                }
                return Ok(None);
            }
            refuse_if(
                !urls.iter().all(has_tls),
                &format!("for TLS, write each URL of --{name} as https://HOST:PORT"),
            )?;
            let ca = ca.clone().or(settings.node_ca.clone());
            let ca = ca.ok_or_else(|| Usage(format!("an https:// URL in --{name} needs --{name}-ca")))?;
            Ok(Some(EtcdFiles { ca, identity: own.or(settings.identity.clone()) }))
        };
        (settings.etcd, settings.global_etcd) = (
            files("etcd", etcd, &self.etcd_ca, &self.etcd_cert, &self.etcd_key)?,
            files(
                "global-etcd",
                global_etcd,
                &self.global_etcd_ca,
                &self.global_etcd_cert,
                &self.global_etcd_key,
            )?,
        );
        settings.has_peers = !etcd.is_empty() || !global_etcd.is_empty();
        Ok(())
    }
}

fn identity(
    name: &str,
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> Result<Option<IdentityFiles>, Usage> {
    refuse_if(
        certificate.is_some() != key.is_some(),
        &format!("--{name}-cert and --{name}-key go together"),
    )?;
    Ok(certificate.clone().zip(key.clone()).map(|(certificate, key)| IdentityFiles { certificate, key }))
}

/// Settings that cannot be right are wrong usage, and a file that is wrong is a failure.
pub fn load(settings: Settings) -> Result<Security> {
    settings.check().map_err(|error| Usage(error.to_string()))?;
    Ok(Security::load(settings).inspect(warn)?)
}

fn warn(security: &Security) {
    security.warnings(WallClock::System.now()).iter().for_each(|warning| tracing::warn!("{warning}"));
}

/// From now on, SIGHUP reads the files again instead of ending the process, and warnings are repeated.
pub fn reload_at_hangup(security: Security) -> Result<()> {
    let mut hangups = crate::signals::hangups()?;
    tokio::spawn(async move {
        loop {
            match timeout(WARNING_INTERVAL, hangups.recv()).await {
                Ok(Some(())) => {
                    let security = security.clone();
                    drop(tokio::task::spawn_blocking(move || reload(&security)).await);
                }
                Ok(None) => return,
                Err(_) => {}
            }
            warn(&security);
        }
    });
    Ok(())
}

fn reload(security: &Security) {
    match security.reload() {
        Ok(()) => drop(print(b"reloaded the certificates, keys and users\n")),
        Err(error) => tracing::error!("kept the old certificates, keys and users: {error}"),
    }
}
