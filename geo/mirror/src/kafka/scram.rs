//! The client's side of SCRAM, by RFC 5802. As in Kafka, names and passwords are used as they are, with no SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_protocol::access::Secret;
use geminga_protocol::{Error, Result};
use ring::{digest, hmac, pbkdf2};

/// Fewer would make the password cheap to guess from the answer, and more would let a server hold a thread.
const ROUNDS: RangeInclusive<u32> = 4096..=1 << 20;
/// No channel binding, and no second identity.
const HEADER: &str = "n,,";

#[derive(Clone, Copy)]
pub(super) struct Hash(hmac::Algorithm, pbkdf2::Algorithm);

pub(super) static SHA_256: Hash = Hash(hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256);
pub(super) static SHA_512: Hash = Hash(hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512);

pub(super) struct Scram {
    hash: Hash,
    password: Secret,
    nonce: String,
    /// The first message, without its header.
    first: String,
}

/// How a server shows that it knows the password too.
pub(super) struct ServerProof {
    key: hmac::Key,
    transcript: String,
}

impl Scram {
    pub fn new(hash: Hash, user: &Secret, password: Secret, nonce: String) -> Self {
        let first = format!("n={},r={nonce}", user.expose().replace('=', "=3D").replace(',', "=2C"));
        Self { hash, password, nonce, first }
    }

    pub fn first_message(&self) -> String {
        format!("{HEADER}{}", self.first)
    }

    /// The last message, and what the server has to answer to it. It may take a second.
    pub fn answer(&self, challenge: &[u8]) -> Result<(String, ServerProof)> {
        let broken = || Error::invalid("its SCRAM challenge is broken");
        let challenge = str::from_utf8(challenge).map_err(|_| broken())?;
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next().and_then(|field| field.strip_prefix(name)).ok_or_else(broken);
        let (nonce, salt, rounds) = (field("r=")?, field("s=")?, field("i=")?);
        if !nonce.starts_with(&self.nonce) {
            return Err(broken());
        }
        let salt = STANDARD.decode(salt).map_err(|_| broken())?;
        let rounds = rounds.parse().ok().filter(|rounds: &NonZeroU32| ROUNDS.contains(&rounds.get()));
        let rounds =
            rounds.ok_or_else(|| Error::invalid(format!("its SCRAM iterations are not in {ROUNDS:?}")))?;

        let Hash(mac, derivation) = self.hash;
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, rounds, &salt, self.password.expose().as_bytes(), &mut salted);
        let last = format!("c={},r={nonce}", STANDARD.encode(HEADER));
        let transcript = format!("{},{challenge},{last}", self.first);
        let client_key = sign(&salted, "Client Key");
        let signature =
            sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof =
            Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask));
        let key = hmac::Key::new(mac, sign(&salted, "Server Key").as_ref());
        Ok((format!("{last},p={}", STANDARD.encode(proof)), ServerProof { key, transcript }))
    }
}

impl ServerProof {
    pub fn check(&self, message: &[u8]) -> Result<()> {
        let first_field = message.split(|byte| *byte == b',').next().unwrap_or_default();
        let shown = first_field.strip_prefix(b"v=").and_then(|shown| STANDARD.decode(shown).ok());
        hmac::verify(&self.key, self.transcript.as_bytes(), &shown.unwrap_or_default())
            .map_err(|_| Error::invalid("it does not prove that it knows the password"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const BOTH_NONCES: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    fn client(user: &str) -> Scram {
        Scram::new(SHA_256, &user.into(), "pencil".into(), NONCE.into())
    }

    #[test]
    fn the_exchange_is_that_of_rfc_7677() {
        assert_eq!(client("user").first_message(), format!("n,,n=user,r={NONCE}"));
        let challenge = format!("r={BOTH_NONCES},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let (answer, proof) = client("user").answer(challenge.as_bytes()).unwrap();
        assert_eq!(answer, format!("c=biws,r={BOTH_NONCES},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        proof.check(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        for wrong in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", "e=other-error", ""] {
            proof.check(wrong.as_bytes()).unwrap_err();
        }
    }

    #[test]
    fn a_name_is_escaped_and_a_weak_costly_or_foreign_challenge_gets_no_answer() {
        assert_eq!(client("a=b,c").first_message(), format!("n,,n=a=3Db=2Cc,r={NONCE}"));
        for (nonce, rounds) in [(BOTH_NONCES, "1"), (BOTH_NONCES, "4000000000"), ("another", "4096")] {
            assert!(client("user").answer(format!("r={nonce},s=AAAA,i={rounds}").as_bytes()).is_err());
        }
    }
}
