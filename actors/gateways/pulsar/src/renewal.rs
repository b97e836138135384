//! Keeps a connection past the end of its token, by asking the client for the next.
//!
//! Closing it instead would repeat all that its consumers had not acked, and its producers' unconfirmed sends.

use std::time::Duration;

use geminga_protocol::{Error, Result};
use geminga_runtime::watch;
use geminga_security::{Guard, Principal};
use tokio::time::sleep;

use crate::brake::Brake;
use crate::caller::credentials;
use crate::commands::{AuthChallenge, AuthData, AuthResponse, Command};
use crate::outbox::Outbox;

/// How long a client has to answer. Meanwhile what is attached goes on, and nothing new is allowed.
const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// An answer can wait behind sends that a publish rate holds up, and that time does not count. This is the limit with
/// it, or a client could outlive its token by staying over the rate.
const BRAKED_ANSWER_WAIT: Duration = Duration::from_secs(120);

/// Waits until the connection's principal has lapsed for good. `challenges` is set if the client answers those.
pub(crate) async fn lapsed(
    guard: &Guard,
    mut principals: watch::Receiver<Principal>,
    challenges: Option<Outbox>,
    brake: &Brake,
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
        let is_renewed = tokio::select! {
            biased;
            renewed = renewed => renewed.is_ok(),
            () = brake.sleep_while_released(ANSWER_WAIT) => false,
            () = sleep(BRAKED_ANSWER_WAIT) => false,
        };
        if !is_renewed {
            return why;
        }
    }
}

/// The principal that a client's answer makes of the present one.
pub(crate) fn renewed(guard: &Guard, present: &Principal, answer: AuthResponse) -> Result<Principal> {
    let shown = answer.response.unwrap_or_default();
    guard.renew(present, credentials(shown.method(), shown.data())?)
}
