//! JSON Web Tokens, as Pulsar has them: the role is `sub`, and `exp` is optional.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_protocol::{Error, Result, RoleName, Timestamp};
use jsonwebtoken::Algorithm::{self, *};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use x509_parser::oid_registry::{OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION, OID_SIG_ED25519};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use crate::{Secret, Settings, files, unauthenticated};

/// A shorter secret could be guessed from one token.
const SECRET_BYTES_MIN: usize = 32;
/// How far ahead of this machine's clock an issuer's may be.
const SKEW_MAX: Duration = Duration::from_secs(60);

/// What a valid token says.
pub(crate) struct Verified {
    pub role: RoleName,
    pub expires: Option<Timestamp>,
}

/// The keys that tokens are checked with. Each takes only the algorithms of its own kind.
pub(crate) struct Verifier(Vec<(DecodingKey, Validation)>);

impl Verifier {
    pub fn load(settings: &Settings) -> Result<Self> {
        let mut keys = Vec::new();
        for path in &settings.token_secret_keys {
            keys.push((DecodingKey::from_secret(&read_secret(path)?), &[HS256, HS384, HS512][..]));
        }
        for path in &settings.token_public_keys {
            keys.push(public_key(&files::read(path)?).ok_or_else(|| {
                let kinds = "RSA, P-256, P-384 or Ed25519, as PEM with BEGIN PUBLIC KEY or as DER";
                Error::invalid(format!("{} is not a public key: give one of {kinds}", path.display()))
            })?);
        }
        let validation = |algorithms: &[Algorithm]| {
            let mut validation = Validation::default();
            validation.algorithms = algorithms.into();
            // The times are checked against the node's clock.
            (validation.validate_exp, validation.validate_aud) = (false, settings.token_audience.is_some());
            validation.required_spec_claims = settings.token_audience.iter().map(|_| "aud".into()).collect();
            validation.aud = settings.token_audience.clone().map(|audience| [audience].into());
            validation
        };
        Ok(Self(keys.into_iter().map(|(key, algorithms)| (key, validation(algorithms))).collect()))
    }

    pub fn verify(&self, token: &Secret, now: Timestamp) -> Result<Verified> {
        #[derive(Deserialize)]
        struct Claims {
            sub: RoleName,
            exp: Option<f64>,
            nbf: Option<f64>,
        }
        let mut why = if self.0.is_empty() { "is of no use here" } else { "is malformed" };
        for (key, validation) in &self.0 {
            match jsonwebtoken::decode(token.expose().trim(), key, validation)
                .map_err(|error| error.into_kind())
            {
                Ok(jsonwebtoken::TokenData { claims: Claims { sub, exp, nbf }, .. }) => {
                    let time = |seconds: f64| Timestamp((seconds * 1e3) as u64);
                    if nbf.is_some_and(|start| time(start) > now + SKEW_MAX) {
                        return Err(unauthenticated("the token is not valid yet: check the clocks"));
                    }
                    return Ok(Verified { role: sub, expires: exp.map(time) });
                }
                Err(ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_)) => {
                    return Err(unauthenticated(
                        "the token is for another audience: get one for this server",
                    ));
                }
                Err(ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm) => {
                    why = "is not signed with a key that the server has";
                }
                Err(ErrorKind::Json(_)) => {
                    return Err(unauthenticated(
                        "the token is malformed, or has no role in `sub`: get another",
                    ));
                }
                Err(_) => {}
            }
        }
        Err(unauthenticated(format!("the token {why}: get other credentials")))
    }
}

fn read_secret(path: &Path) -> Result<Vec<u8>> {
    let (secret, name) = (files::read(path)?, path.display());
    // Whoever has a public key could sign with it if it were taken for a secret.
    if secret.trim_ascii().starts_with(b"-----BEGIN") || public_key(&secret).is_some() {
        return Err(Error::invalid(format!(
            "{name} is half of a key pair, not a secret key: use the flag for those"
        )));
    }
    if secret.len() < SECRET_BYTES_MIN {
        let advice = "make one with `geminga auth secret-key`";
        return Err(Error::invalid(format!("{name} is shorter than {SECRET_BYTES_MIN} bytes: {advice}")));
    }
    Ok(secret)
}

fn public_key(bytes: &[u8]) -> Option<(DecodingKey, &'static [Algorithm])> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(bytes).unwrap_or_else(|_| bytes.into());
    let (_, info) = SubjectPublicKeyInfo::from_der(&der).ok()?;
    let (kind, key) = (&info.algorithm.algorithm, &info.subject_public_key.data);
    Some(match key.len() {
        _ if *kind == OID_PKCS1_RSAENCRYPTION => {
            (DecodingKey::from_rsa_der(key), &[RS256, RS384, RS512, PS256, PS384, PS512])
        }
        65 if *kind == OID_KEY_TYPE_EC_PUBLIC_KEY => (DecodingKey::from_ec_der(key), &[ES256]),
        97 if *kind == OID_KEY_TYPE_EC_PUBLIC_KEY => (DecodingKey::from_ec_der(key), &[ES384]),
        32 if *kind == OID_SIG_ED25519 => (DecodingKey::from_ed_der(key), &[EdDSA]),
        _ => return None,
    })
}

/// The bytes of a new secret key.
pub fn new_secret_key() -> [u8; 64] {
    crate::random()
}

/// A new P-256 key pair in PEM: the private key, then the public.
pub fn new_key_pair() -> Result<(Secret, String)> {
    let pair =
        rcgen::KeyPair::generate().map_err(|error| Error::invalid(format!("cannot make a key: {error}")))?;
    Ok((pair.serialize_pem().into(), pair.public_key_pem()))
}

/// Makes tokens.
pub struct Signer(EncodingKey, Algorithm);

impl Signer {
    /// One that signs with the secret key in a file.
    pub fn secret_key(path: &Path) -> Result<Self> {
        Ok(Self(EncodingKey::from_secret(&read_secret(path)?), HS256))
    }

    /// One that signs with the private key in a file, which is PEM or PKCS #8 DER.
    pub fn private_key(path: &Path) -> Result<Self> {
        let mut pem = files::read(path)?;
        if str::from_utf8(&pem).is_err() {
            pem = format!(
                "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
                STANDARD.encode(&pem)
            )
            .into();
        }
        let readings = [
            (EncodingKey::from_rsa_pem(&pem), RS256),
            (EncodingKey::from_ec_pem(&pem), ES256),
            (EncodingKey::from_ec_pem(&pem), ES384),
            (EncodingKey::from_ed_pem(&pem), EdDSA),
        ];
        let mut signers =
            readings.into_iter().filter_map(|(key, algorithm)| Some(Self(key.ok()?, algorithm)));
        signers
            .find(|Self(key, algorithm)| jsonwebtoken::crypto::sign(b"", key, *algorithm).is_ok())
            .ok_or_else(|| {
                let kinds = "RSA, P-256, P-384 or Ed25519, in PKCS #8 and not encrypted";
                Error::invalid(format!("{} is not a private key: give one of {kinds}", path.display()))
            })
    }

    /// A token for a role.
    pub fn sign(
        &self,
        role: &RoleName,
        expires: Option<Timestamp>,
        audience: Option<&str>,
    ) -> Result<Secret> {
        #[derive(Serialize)]
        struct Claims<'a> {
            sub: &'a RoleName,
            #[serde(skip_serializing_if = "Option::is_none")]
            exp: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            aud: Option<&'a str>,
        }
        let claims = Claims { sub: role, exp: expires.map(|time| time.0.div_ceil(1000)), aud: audience };
        let token = jsonwebtoken::encode(&Header::new(self.1), &claims, &self.0);
        token.map(Secret::from).map_err(|error| Error::invalid(format!("cannot sign: {error}")))
    }
}
