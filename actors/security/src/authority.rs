//! A small certificate authority, for a team that has none.

use std::time::Duration;

use geminga_protocol::rpc::tls;
use geminga_protocol::{Error, Result, RoleName, Timestamp};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};

use crate::Secret;
use crate::certificates::NODE_UNIT;

/// A certificate starts this long ago, for machines whose clocks are behind.
const BACKDATE: Duration = Duration::from_secs(3600);
const LIFE_MAX: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A new certificate and its P-256 key, in PEM.
#[derive(Debug)]
pub struct Issued {
    /// The certificate.
    pub certificate: String,
    /// The private key.
    pub key: Secret,
}

/// Signs the certificates of nodes and clients.
pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// A new authority's own certificate and key.
    pub fn create(now: Timestamp, life: Duration) -> Result<Issued> {
        // With names of their own, an old and a new authority can be trusted together.
        let name = format!("Geminga CA {:08x}", u32::from_be_bytes(crate::random()));
        let mut parameters = parameters(&name, Vec::new(), now, life)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyCertSign, CrlSign];
        issue(|key| parameters.self_signed(key))
    }

    /// The authority with this certificate and key, each as its name and its PEM text.
    pub fn open(certificate: (&str, &[u8]), key: (&str, &[u8])) -> Result<Self> {
        let identity = tls::identity(certificate, key)?;
        let pair = KeyPair::from_pem(&String::from_utf8_lossy(key.1))
            .map_err(|_| Error::invalid(format!("{} is not in PKCS #8: convert it", key.0)))?;
        Issuer::from_ca_cert_der(&identity.cert[0], pair).map(Self).map_err(failed)
    }

    /// A certificate for a node that clients reach at these names and addresses.
    pub fn node(&self, name: &str, hosts: Vec<String>, now: Timestamp, life: Duration) -> Result<Issued> {
        let mut parameters = parameters(name, hosts, now, life)?;
        parameters.distinguished_name.push(DnType::OrganizationalUnitName, NODE_UNIT);
        parameters.extended_key_usages = vec![ServerAuth, ClientAuth];
        issue(|key| parameters.signed_by(key, &self.0))
    }

    /// A certificate for a client.
    pub fn client(&self, role: &RoleName, now: Timestamp, life: Duration) -> Result<Issued> {
        let mut parameters = parameters(role.as_str(), Vec::new(), now, life)?;
        parameters.extended_key_usages = vec![ClientAuth];
        issue(|key| parameters.signed_by(key, &self.0))
    }
}

fn parameters(name: &str, hosts: Vec<String>, now: Timestamp, life: Duration) -> Result<CertificateParams> {
    if life > LIFE_MAX {
        return Err(Error::invalid("a certificate is valid for at most 100 years"));
    }
    let mut parameters = CertificateParams::new(hosts).map_err(failed)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.0 / 1000);
    (parameters.not_before, parameters.not_after) = (now - BACKDATE, now + life);
    (parameters.is_ca, parameters.key_usages) = (IsCa::ExplicitNoCa, vec![DigitalSignature]);
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}

fn issue(sign: impl FnOnce(&KeyPair) -> Result<rcgen::Certificate, rcgen::Error>) -> Result<Issued> {
    let key = KeyPair::generate().map_err(failed)?;
    Ok(Issued { certificate: sign(&key).map_err(failed)?.pem(), key: key.serialize_pem().into() })
}

fn failed(error: rcgen::Error) -> Error {
    Error::invalid(format!("cannot make a certificate: {error}"))
}
