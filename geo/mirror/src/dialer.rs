//! Opens connections to the outside, with or without TLS.

use std::io;
use std::sync::Arc;

use geminga_protocol::admin::MirrorTls;
use geminga_protocol::rpc::{Network, Socket, tls};
use geminga_protocol::{Error, Result};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

pub(crate) struct Dialer {
    network: Arc<dyn Network>,
    tls: Option<Arc<ClientConfig>>,
}

impl Dialer {
    pub fn new(network: Arc<dyn Network>, tls: Option<&MirrorTls>) -> Result<Self> {
        Ok(Self { network, tls: tls.map(configure).transpose()? })
    }

    pub async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        match &self.tls {
            Some(config) => tls::connect(&*self.network, address, config.clone()).await,
            None => self.network.connect(address).await,
        }
    }
}

fn configure(MirrorTls { ca, identity }: &MirrorTls) -> Result<Arc<ClientConfig>> {
    let roots = match ca {
        Some(pem) => tls::roots("the source's CA file", pem.as_bytes())?,
        None => system_roots()?,
    };
    let builder = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::invalid(error.to_string()))?
        .with_root_certificates(roots);
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth().into()) };
    let identity =
        tls::identity(("the certificate file", chain.as_bytes()), ("the key file", key.expose().as_bytes()))?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))).into())
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(Error::invalid(
            "the broker's system trusts no certificate authority: name the source's CA",
        ));
    }
    Ok(roots)
}
