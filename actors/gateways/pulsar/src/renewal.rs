//! Keeps a connection past the end of its token, by asking the client for the next.
//!
//! Closing it instead would repeat all that its consumers had not acked, and its producers' unconfirmed sends.

use std::time::Duration;

use geminga_protocol::{Error, Result};
use geminga_runtime::watch;
use geminga_security::{Guard, Principal};
use tokio::time::timeout;

use crate::caller::credentials;
use crate::commands::{AuthChallenge, AuthData, AuthResponse, Command};
use crate::outbox::Outbox;

/// How long a client has to answer. Meanwhile what is attached goes on, and nothing new is allowed.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// Waits until the connection's principal has lapsed for good. `challenges` is set if the client answers those.
pub(crate) async fn lapsed(
    guard: &Guard,
    mut principals: watch::Receiver<Principal>,
    challenges: Option<Outbox>,
) -> Error {
    loop {
        let principal = principals.borrow_and_update().clone();
        let why = guard.lapsed(&principal).await;
        let Some(outbox) = challenges.as_ref().filter(|_| guard.needs_new_token(&principal)) else {
            return why;
        };
        let renewed = async {
            // These words have Java's client ask its provider again.
            let challenge = AuthData { method: Some("token".into()), data: Some("PulsarAuthRefresh".into()) };
            outbox.send(Command::AuthChallenge(AuthChallenge { challenge: Some(challenge) })).await;
            principals.changed().await
        };
        if !matches!(timeout(ANSWER_WAIT, renewed).await, Ok(Ok(()))) {
            return why;
        }
    }
}

/// The principal that a client's answer makes of the present one.
pub(crate) fn renewed(guard: &Guard, present: &Principal, answer: AuthResponse) -> Result<Principal> {
    let shown = answer.response.unwrap_or_default();
    guard.renew(present, credentials(shown.method(), shown.data())?)
}
