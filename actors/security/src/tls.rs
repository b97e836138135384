//! TLS on a node's ports, and on its connections to other nodes.
//!
//! A node is whoever holds a certificate of the nodes' authority with the nodes' unit in it. Its host name is
//! not checked, since every node is trusted alike, and the services check which one they have reached.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use geminga_protocol::rpc::tls::{self, provider};
use geminga_protocol::rpc::{Listener, Network, Opened, Socket};
use geminga_protocol::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio_rustls::TlsAcceptor;

use crate::certificates::{Subject, Trust};
use crate::{Security, Settings};

/// Whom a TLS port is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Clients, who may show a certificate.
    Clients,
    /// Pulsar's and Kafka's clients, who are never nodes.
    OtherProtocols,
    /// Like `Clients`, over HTTP/2.
    Grpc,
    /// Nodes, who must.
    Nodes,
}

/// What a node proves that it is one with, and knows the others by.
pub(crate) struct NodeKeys {
    pub identity: Arc<CertifiedKey>,
    pub trust: Trust,
}

/// One reading of the certificates, ready for use.
#[derive(Default)]
pub(crate) struct Configs {
    clients: Option<Arc<ServerConfig>>,
    other_protocols: Option<Arc<ServerConfig>>,
    grpc: Option<Arc<ServerConfig>>,
    nodes: Option<Arc<ServerConfig>>,
    outgoing: Option<Arc<ClientConfig>>,
}

impl Configs {
    /// `public` is what clients are shown, and `clients` signs theirs.
    pub fn new(
        settings: &Settings,
        public: Option<Arc<CertifiedKey>>,
        node: Option<&NodeKeys>,
        clients: Option<&Trust>,
    ) -> Result<Self> {
        let mut configs = Self::default();
        if let Some(identity) = &public {
            // The guard tells which of the two signed a certificate.
            let trusts = node.map(|node| &node.trust).into_iter().chain(clients);
            let roots: RootCertStore = trusts.flat_map(|trust| trust.roots.roots.clone()).collect();
            // A client that is asked for a certificate shows whichever it has, and one that is not trusted fails
            // the handshake. So a port asks only if a certificate can sign someone in.
            let asking = |is_asked: bool| {
                if !is_asked {
                    return server(identity, Arc::new(NoClientAuth));
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider());
                server(identity, verifier.allow_unauthenticated().build().map_err(unusable)?)
            };
            configs.other_protocols = Some(Arc::new(asking(clients.is_some())?));
            let mut config =
                asking(clients.is_some() || (settings.authenticates() && settings.node_ca.is_some()))?;
            configs.clients = Some(Arc::new(config.clone()));
            config.alpn_protocols = vec![b"h2".into()];
            configs.grpc = Some(Arc::new(config));
        }
        if let Some(node) = node {
            configs.nodes = Some(Arc::new(server(&node.identity, node.trust.verifier.clone())?));
        }
        if public.is_some() || node.is_some() {
            let verifier = NodeVerifier {
                own: public.and_then(|identity| identity.cert.first().cloned()),
                roots: node.map_or_else(|| RootCertStore::empty().into(), |node| node.trust.roots.clone()),
                algorithms: provider().signature_verification_algorithms,
            };
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(unusable)?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier));
            configs.outgoing = Some(Arc::new(match node {
                Some(node) => builder.with_client_cert_resolver(shown(&node.identity)),
                None => builder.with_no_client_auth(),
            }));
        }
        Ok(configs)
    }

    fn of(&self, audience: Audience) -> Option<Arc<ServerConfig>> {
        match audience {
            Audience::Clients => self.clients.clone(),
            Audience::OtherProtocols => self.other_protocols.clone(),
            Audience::Grpc => self.grpc.clone(),
            Audience::Nodes => self.nodes.clone(),
        }
    }
}

fn server(identity: &Arc<CertifiedKey>, verifier: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(unusable)?.with_client_cert_verifier(verifier).with_cert_resolver(shown(identity)))
}

fn shown(identity: &Arc<CertifiedKey>) -> Arc<SingleCertAndKey> {
    Arc::new(identity.clone().into())
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot set TLS up: {error}"))
}

fn is_marked(certificate: &[u8]) -> bool {
    Subject::of(certificate).is_some_and(|subject| subject.claims_to_be_node)
}

impl Security {
    /// Whether there are certificates for such a port.
    pub fn has_tls(&self, audience: Audience) -> bool {
        self.keys().tls.of(audience).is_some()
    }

    /// The same port, with TLS. Each connection gets the certificates that were loaded last.
    pub fn secure(&self, listener: Box<dyn Listener>, audience: Audience) -> Box<dyn Listener> {
        Box::new(TlsListener { security: self.clone(), listener, audience })
    }

    /// A network whose connections have TLS, and reach only nodes.
    pub fn between_nodes(&self, network: Arc<dyn Network>) -> Arc<dyn Network> {
        Arc::new(NodeNetwork { security: self.clone(), network })
    }
}

struct TlsListener {
    security: Security,
    listener: Box<dyn Listener>,
    audience: Audience,
}

impl Listener for TlsListener {
    fn port(&self) -> u16 {
        self.listener.port()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, String)>> {
        self.listener.accept()
    }

    fn open(&self, socket: Box<dyn Socket>) -> BoxFuture<'_, io::Result<Opened>> {
        Box::pin(async move {
            let config = self.security.keys().tls.of(self.audience).ok_or_else(no_certificate)?;
            let socket = TlsAcceptor::from(config).accept(socket).await.map_err(explained)?;
            let chain = socket.get_ref().1.peer_certificates().unwrap_or_default();
            let chain: Vec<_> = chain.iter().map(|der| der.to_vec()).collect();
            if self.audience == Audience::Nodes && !chain.first().is_some_and(|own| is_marked(own)) {
                let why = "the peer's certificate is not a node's";
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
            }
            Ok((Box::new(socket) as Box<dyn Socket>, Some(chain)))
        })
    }
}

/// Says what a certificate must be, in the error of a handshake that failed for one.
fn explained(error: io::Error) -> io::Error {
    let Some(rustls::Error::InvalidCertificate(why)) = error.get_ref().and_then(|inner| inner.downcast_ref())
    else {
        return error;
    };
    let message = format!(
        "its certificate is refused ({why:?}): it must be X.509 v3, in date, and from a CA that the port trusts"
    );
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

#[derive(Debug)]
struct NodeNetwork {
    security: Security,
    network: Arc<dyn Network>,
}

impl Network for NodeNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let config = self.security.keys().tls.outgoing.clone();
        Box::pin(async { tls::connect(&*self.network, address, config.ok_or_else(no_certificate)?).await })
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.network.listen(address)
    }
}

fn no_certificate() -> io::Error {
    io::Error::other("this node has no certificate")
}

/// Takes a server for a node, or for this very process.
#[derive(Debug)]
struct NodeVerifier {
    own: Option<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for NodeVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        above: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.own.as_ref() != Some(certificate) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, above, now, self.algorithms.all)?;
            if !is_marked(certificate) {
                return Err(CertificateError::InvalidPurpose.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
