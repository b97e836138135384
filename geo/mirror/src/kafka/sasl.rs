//! Signs in on a new connection. No error quotes what Kafka said, since that may name the user.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use geminga_gateway_kafka::Code;
use geminga_gateway_kafka::messages::connecting::{SaslAuthenticateRequest, SaslHandshakeRequest};
use geminga_protocol::admin::{MirrorSasl, SaslMechanism};
use geminga_protocol::{Error, Result};
use ring::rand::{SecureRandom, SystemRandom};

use super::connection::Connection;
use super::scram::{self, Scram};

pub(super) async fn sign_in(connection: &mut Connection, sasl: &MirrorSasl) -> Result<()> {
    let (name, hash) = match sasl.mechanism {
        SaslMechanism::Plain => ("PLAIN", None),
        SaslMechanism::ScramSha256 => ("SCRAM-SHA-256", Some(scram::SHA_256)),
        SaslMechanism::ScramSha512 => ("SCRAM-SHA-512", Some(scram::SHA_512)),
    };
    let (agreed, _) = connection.call(&SaslHandshakeRequest { mechanism: name.into() }, None).await?;
    if agreed.error_code != Code::None {
        let offered = if agreed.mechanisms.is_empty() { "none".into() } else { agreed.mechanisms.join(", ") };
        return Err(Error::invalid(format!(
            "it does not take SASL {name} on this port, and offers {offered:.200}"
        )));
    }
    let Some(hash) = hash else {
        let message = format!("\0{}\0{}", sasl.user.expose(), sasl.password.expose());
        return exchange(connection, message).await.map(drop);
    };

    let mut nonce = [0; 24];
    SystemRandom::new().fill(&mut nonce).map_err(|_| Error::unavailable("the system gives no randomness"))?;
    let scram = Scram::new(hash, &sasl.user, sasl.password.clone(), STANDARD.encode(nonce));
    let challenge = exchange(connection, scram.first_message()).await?;
    let answered = tokio::task::spawn_blocking(move || scram.answer(&challenge)).await;
    let (answer, expected) = answered.map_err(|_| Error::unavailable("the broker is stopping"))??;
    expected.check(&exchange(connection, answer).await?)
}

async fn exchange(connection: &mut Connection, message: String) -> Result<Bytes> {
    let (reply, _) = connection.call(&SaslAuthenticateRequest { auth_bytes: message.into() }, None).await?;
    match reply.error_code {
        Code::None => Ok(reply.auth_bytes),
        Code::SaslAuthenticationFailed => Err(Error::invalid("it refuses the user or the password")),
        code => Err(Error::unavailable(format!("it answers {code:?} to signing in"))),
    }
}
