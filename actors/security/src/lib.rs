//! Who a peer is, and what it may do.
//!
//! [`Security`] holds a process's certificates, keys and users, and puts TLS on its ports. Each node's [`Guard`]
//! turns credentials into a [`Principal`], and is the one check of rights that every way in calls.

mod authority;
mod certificates;
pub mod files;
mod guard;
mod header;
mod keys;
mod principal;
mod rights;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
pub mod tokens;
pub mod users;
mod warnings;

use geminga_protocol::{Error, ErrorCode};

pub use authority::{Authority, Issued};
pub use geminga_protocol::access::{Credentials, Secret};
pub use guard::Guard;
pub use header::from_authorization;
pub use keys::{Security, Store};
pub use principal::Principal;
pub use rights::{Action, Resource};
pub use settings::{EtcdFiles, IdentityFiles, Settings};
pub use tls::Audience;

fn unauthenticated(why: impl Into<String>) -> Error {
    Error::new(ErrorCode::UNAUTHENTICATED, why)
}

/// Bytes from the operating system. Secrets never come from a node's `Env`, whose numbers a seed may fix.
fn random<const N: usize>() -> [u8; N] {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    random.expect("the operating system gives random bytes").expose()
}
