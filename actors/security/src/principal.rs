//! Someone who has been authenticated, and what that rests on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use geminga_protocol::access::Realm;
use geminga_protocol::{Result, RoleName, Timestamp};
use parking_lot::Mutex;

use crate::keys::Keys;
use crate::users::Hash;
use crate::{Action, Secret, unauthenticated};

/// The most rights that are remembered for one principal.
const USED_MAX: usize = 4096;

/// Someone who has been authenticated. Clones share what it has been allowed.
#[derive(Clone)]
pub struct Principal(pub(crate) Arc<Known>);

pub(crate) struct Known {
    /// `None` for a node, and for anyone where there is no authentication. No role can pass for it.
    pub role: Option<RoleName>,
    pub expires: Option<Timestamp>,
    proof: Proof,
    /// The last reading of the keys that the proof was good under.
    reading: AtomicU64,
    pub used: Arc<Mutex<Used>>,
}

/// What was shown, kept so that it can be checked against keys that are loaded later.
pub(crate) enum Proof {
    Nothing,
    Token(Secret),
    Password(RoleName, Hash),
    Certificate(Vec<Vec<u8>>),
}

impl Proof {
    /// The role that it proves under these keys, and until when.
    fn judge(&self, keys: &Keys, now: Timestamp) -> Result<(Option<RoleName>, Option<Timestamp>)> {
        match self {
            Self::Nothing => Ok((None, None)),
            Self::Token(token) => {
                keys.tokens.verify(token, now).map(|token| (Some(token.role), token.expires))
            }
            Self::Password(name, hash) if keys.users.hash_of(name) == Some(hash) => {
                Ok((Some(name.clone()), None))
            }
            Self::Password(..) => Err(unauthenticated("the user was removed, or its password changed")),
            Self::Certificate(chain) => {
                let node = keys.node.as_ref().and_then(|node| node.trust.subject(chain, now).ok());
                if let Some(node) = node.filter(|subject| subject.claims_to_be_node) {
                    return Ok((None, Some(node.expires)));
                }
                let trust = keys.clients.as_ref().ok_or_else(|| {
                    unauthenticated("the server takes no client certificates: use a token or a password")
                })?;
                let client = (trust.subject(chain, now)).map_err(|error| {
                    unauthenticated(format!("the certificate is not a client's: {error}"))
                })?;
                let nameless = || unauthenticated("the certificate needs one common name, which is its role");
                Ok((Some(client.role.ok_or_else(nameless)?), Some(client.expires)))
            }
        }
    }
}

/// The rights that a principal has used, each with the version of the rights under which it last had it.
#[derive(Default)]
pub(crate) struct Used {
    pub rights: BTreeMap<(Realm, Action), u64>,
    /// The version under which it first used one that there was no room for.
    pub overflowed: Option<u64>,
}

impl Used {
    pub fn note(&mut self, right: (Realm, Action), version: u64) {
        if self.rights.len() < USED_MAX || self.rights.contains_key(&right) {
            self.rights.insert(right, version);
        } else {
            self.overflowed.get_or_insert(version);
        }
    }
}

impl Principal {
    /// One who needs no proof.
    pub(crate) fn given(role: Option<RoleName>) -> Self {
        let (reading, used) = Default::default();
        Self(Arc::new(Known { role, expires: None, proof: Proof::Nothing, reading, used }))
    }

    pub(crate) fn prove(proof: Proof, keys: &Keys, now: Timestamp) -> Result<Self> {
        let (role, expires) = proof.judge(keys, now)?;
        let known = Known { role, expires, proof, reading: keys.number.into(), used: Arc::default() };
        let principal = Self(Arc::new(known));
        principal.check_proof(keys, now).map(|()| principal)
    }

    /// The same role under a new token, with all that it has been allowed.
    pub(crate) fn renewed(&self, token: Secret, keys: &Keys, now: Timestamp) -> Result<Self> {
        let proof = Proof::Token(token);
        let (role, expires) = proof.judge(keys, now)?;
        if role != self.0.role {
            return Err(unauthenticated("the new token is another role's: connect again"));
        }
        let known = Known { role, expires, proof, reading: keys.number.into(), used: self.0.used.clone() };
        let principal = Self(Arc::new(known));
        principal.check_proof(keys, now).map(|()| principal)
    }

    pub(crate) fn has_expired_token(&self, now: Timestamp) -> bool {
        matches!(self.0.proof, Proof::Token(_)) && self.0.expires.is_some_and(|expires| expires <= now)
    }

    /// Fails once it has expired, or the keys no longer make it who it was.
    pub(crate) fn check_proof(&self, keys: &Keys, now: Timestamp) -> Result<()> {
        let Known { role, expires, proof, reading, .. } = &*self.0;
        if expires.is_some_and(|expires| expires <= now) {
            let what = if matches!(proof, Proof::Token(_)) { "token" } else { "certificate" };
            return Err(unauthenticated(format!("the {what} has expired: get a new one")));
        }
        if reading.load(Ordering::Relaxed) != keys.number && !matches!(proof, Proof::Nothing) {
            if proof.judge(keys, now)?.0 != *role {
                return Err(unauthenticated("the server's keys have changed: connect again"));
            }
            reading.store(keys.number, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Its role. That is empty for a node, and where there is no authentication.
    pub fn role(&self) -> &str {
        self.0.role.as_ref().map_or("", RoleName::as_str)
    }
}

impl std::fmt::Debug for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Principal").field(&self.role()).finish()
    }
}
