//! A node's guard, and how it finds out who a client is.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_catalog::Catalog;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::Clock;
use geminga_runtime::server::Arrival;
use ring::digest::{SHA256, digest};

use crate::principal::Proof;
use crate::users::TOKEN_USER;
use crate::{Credentials, Principal, Secret, Security, unauthenticated};

/// The clock may be stepped, so a wait for a time of day looks at it this often.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

/// Authenticates clients and checks their rights, for every way into a node. Clones share it.
#[derive(Clone)]
pub struct Guard {
    pub(crate) security: Security,
    pub(crate) catalog: Arc<OnceLock<Catalog>>,
    clock: Clock,
}

impl Guard {
    /// It knows of no rights on tenants and namespaces until it is [given a catalog](Guard::attach).
    pub fn new(security: Security, clock: Clock) -> Self {
        Self { security, catalog: Arc::default(), clock }
    }

    /// Takes rights from this catalog. Only the first call counts.
    pub fn attach(&self, catalog: &Catalog) {
        self.catalog.get_or_init(|| catalog.clone());
    }

    /// If not, any credentials pass and everything is allowed.
    pub fn is_on(&self) -> bool {
        self.security.settings().authenticates()
    }

    /// Finds out who a client is, and admits its connection.
    ///
    /// With no credentials it is who its certificate says, or else the anonymous role if there is one. Wrong
    /// credentials never fall back on either.
    pub async fn authenticate(&self, credentials: Credentials, arrival: &Arrival) -> Result<Principal> {
        let found = self.identify(credentials, arrival).await;
        match &found {
            Ok(principal) => {
                arrival.note_role(principal.role());
                arrival.admit();
            }
            Err(error) => {
                tracing::info!("refused {} on the {} port: {error}", arrival.peer(), arrival.listener())
            }
        }
        found
    }

    /// Like [`Guard::authenticate`], for a service between nodes. No role is let in, not even a superuser.
    pub async fn authenticate_node(&self, credentials: Credentials, arrival: &Arrival) -> Result<Principal> {
        let principal = self.authenticate(credentials, arrival).await?;
        if let Some(role) = &principal.0.role {
            let message = format!("this service is for nodes, and {role} is a client's role");
            tracing::info!("refused {} on the {} port: {message}", arrival.peer(), arrival.listener());
            return Err(Error::new(ErrorCode::FORBIDDEN, message));
        }
        Ok(principal)
    }

    async fn identify(&self, credentials: Credentials, arrival: &Arrival) -> Result<Principal> {
        let (settings, keys) = (self.security.settings(), self.security.keys());
        let prove = |proof| Principal::prove(proof, &keys, self.clock.now());
        match credentials {
            _ if !self.is_on() => Ok(Principal::given(None)),
            Credentials::Token(token) if self.is_own(&token) => Ok(Principal::given(None)),
            Credentials::Token(token) => prove(Proof::Token(token)),
            Credentials::Password(user, token) if user == TOKEN_USER => prove(Proof::Token(token)),
            Credentials::Password(user, password) => {
                let (name, hash) = self.security.0.hasher.verify(&keys.users, &user, password).await?;
                prove(Proof::Password(name, hash))
            }
            Credentials::None if !arrival.certificates().is_empty() => {
                prove(Proof::Certificate(arrival.certificates().into()))
            }
            Credentials::None if settings.anonymous.is_some() => {
                Ok(Principal::given(settings.anonymous.clone()))
            }
            Credentials::None => {
                let ways = [
                    (settings.takes_tokens(), "a token"),
                    (settings.users.is_some(), "a user and password"),
                    (settings.client_ca.is_some(), "a client certificate"),
                ];
                let ways: Vec<_> = ways.into_iter().filter_map(|(is_on, way)| is_on.then_some(way)).collect();
                Err(unauthenticated(format!("credentials are needed: give {}", ways.join(", or "))))
            }
        }
    }

    /// Digests are compared, so that the time taken tells nothing of the token.
    fn is_own(&self, token: &Secret) -> bool {
        let [shown, own] =
            [token, self.security.own_token()].map(|token| digest(&SHA256, token.expose().as_bytes()));
        shown.as_ref() == own.as_ref()
    }

    pub(crate) fn check_proof(&self, principal: &Principal) -> Result<()> {
        principal.check_proof(&self.security.keys(), self.clock.now())
    }

    /// Whether a principal's token has expired, so that [`Guard::renew`] could help it.
    pub fn needs_new_token(&self, principal: &Principal) -> bool {
        principal.has_expired_token(self.clock.now())
    }

    /// Lets a principal go on under a new token of its role.
    pub fn renew(&self, principal: &Principal, credentials: Credentials) -> Result<Principal> {
        match credentials {
            Credentials::Token(token) => principal.renewed(token, &self.security.keys(), self.clock.now()),
            _ => Err(unauthenticated("only a token can be renewed: connect again")),
        }
    }

    /// Waits until a principal's credentials expire, or a reload withdraws them.
    pub async fn expired(&self, principal: &Principal) -> Error {
        let mut reloads = self.security.0.keys.subscribe();
        loop {
            if let Err(error) = self.check_proof(principal) {
                return error;
            }
            let left = principal.0.expires.map(|expires| expires.since(self.clock.now()).min(CLOCK_CHECK));
            // The guard holds the sender, so the channel stays open.
            match left {
                Some(left) => drop(tokio::time::timeout(left, reloads.changed()).await),
                None => drop(reloads.changed().await),
            }
        }
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Guard").field(&self.security).finish()
    }
}
