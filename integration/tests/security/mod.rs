//! TLS, authentication, rights and safe defaults, on real processes.

mod commands;
mod defaults;
mod live;
mod matrix;
mod nodes;
mod rights;
mod warnings;
mod ways;

use std::io;
use std::sync::Arc;

use geminga_client::{ErrorCode, Result};
use geminga_integration::{Keys, within};
use geminga_protocol::rpc::{Listener, Network, Socket, Tcp, tls};
use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Makes TLS connections that trust one CA, and may show a certificate.
#[derive(Debug)]
struct Tls(Arc<ClientConfig>);

impl Tls {
    /// `shown` is a set of keys, and the name of a certificate in it.
    fn new(trusted: &Keys, shown: Option<(&Keys, &str)>) -> Self {
        let builder =
            ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let builder =
            builder.unwrap().with_root_certificates(tls::roots("", &trusted.read("ca.pem")).unwrap());
        Self(Arc::new(match shown {
            Some((keys, name)) => {
                let [chain, key] = ["pem", "key"].map(|kind| keys.read(&format!("{name}.{kind}")));
                let identity = tls::identity(("", &chain), ("", &key)).unwrap();
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        }))
    }
}

impl Network for Tls {
    fn connect<'a>(
        &'a self,
        address: &'a str,
    ) -> futures::future::BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(tls::connect(&Tcp, address, self.0.clone()))
    }

    fn listen<'a>(
        &'a self,
        address: &'a str,
    ) -> futures::future::BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Tcp.listen(address)
    }
}

/// Sends `METHOD /path` with these header lines, and gives the status and all of the response. 0 is no response.
async fn http(
    network: &dyn Network,
    address: &str,
    request: &str,
    headers: &str,
    body: &str,
) -> (u16, String) {
    let (mut socket, mut response) = (network.connect(address).await.unwrap(), Vec::new());
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let sent = format!("{request} HTTP/1.0\r\n{host}{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    // A server that refuses a request may close before it has all of it.
    drop((socket.write_all(sent.as_bytes()).await, socket.flush().await));
    drop(within(socket.read_to_end(&mut response)).await);
    let response = String::from_utf8_lossy(&response).into_owned();
    (response.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()), response)
}

fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

#[track_caller]
fn fails_with<T>(code: ErrorCode, result: Result<T>) {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.code(), code, "{error}");
}
