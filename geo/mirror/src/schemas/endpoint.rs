//! Reads an outside schema registry over HTTP.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use geminga_protocol::admin::MirrorRegistry;
use geminga_protocol::rpc::Network;
use geminga_protocol::{Error, Result};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{ACCEPT, AUTHORIZATION, HOST};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::dialer::Dialer;

const CALL_TIME_MAX: Duration = Duration::from_secs(10);
const BODY_BYTES_MAX: usize = 16 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Endpoint {
    dialer: Dialer,
    /// As the URL has it, and as `host:port`.
    host: String,
    address: String,
    root: String,
    settings: MirrorRegistry,
    idle: Mutex<Option<SendRequest<Empty<Bytes>>>>,
}

impl Endpoint {
    pub fn new(network: Arc<dyn Network>, settings: &MirrorRegistry) -> Result<Self> {
        // The URL is not quoted, since it may have a password.
        let wrong = || {
            Error::invalid(
                "write the registry's URL as http[s]://HOST[:PORT][/PATH], and its credentials apart from it",
            )
        };
        let url = settings.url.parse::<Uri>().map_err(|_| wrong())?;
        let authority =
            url.authority().filter(|_| !settings.url.contains(['@', '?', '#'])).ok_or_else(wrong)?;
        let (tls, usual_port) = match url.scheme_str() {
            Some("http") => (None, 80),
            Some("https") => (Some(&settings.tls), 443),
            _ => return Err(wrong()),
        };
        Ok(Self {
            dialer: Dialer::new(network, tls)?,
            host: authority.to_string(),
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(usual_port)),
            root: url.path().trim_end_matches('/').into(),
            settings: settings.clone(),
            idle: Mutex::default(),
        })
    }

    /// `None` if there is no such thing. No error quotes a reply, which may name the user.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let at = format!("the registry at {}", self.settings.url);
        let answer =
            timeout(CALL_TIME_MAX, self.exchange(path)).await.unwrap_or_else(|late| Err(late.into()));
        let (status, body) = answer.map_err(|error| Error::unavailable(format!("{at}: {error}")))?;
        match status {
            StatusCode::OK => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| Error::invalid(format!("{at} does not answer {path} as Confluent's does"))),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::invalid(format!(
                "{at} answers {status} to {path}: check the user and the password"
            ))),
            _ => Err(Error::unavailable(format!("{at} answers {status} to {path}"))),
        }
    }

    async fn exchange(&self, path: &str) -> Result<(StatusCode, Bytes), Failure> {
        let kept = self.idle.lock().take();
        if let Some(sender) = kept
            && let Ok(answer) = self.exchange_on(sender, path).await
        {
            return Ok(answer);
        }
        let (sender, connection) =
            http1::handshake(TokioIo::new(self.dialer.connect(&self.address).await?)).await?;
        // It ends when the sender is dropped.
        tokio::spawn(connection);
        self.exchange_on(sender, path).await
    }

    async fn exchange_on(
        &self,
        mut sender: SendRequest<Empty<Bytes>>,
        path: &str,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let mut request = Request::get(format!("{}{path}", self.root))
            .header(HOST, &self.host)
            .header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        if let Some((user, password)) = &self.settings.basic_auth {
            let encoded = STANDARD.encode(format!("{}:{}", user.expose(), password.expose()));
            request = request.header(AUTHORIZATION, format!("Basic {encoded}"));
        }
        sender.ready().await?;
        let (head, body) = sender.send_request(request.body(Empty::new())?).await?.into_parts();
        let body = Limited::new(body, BODY_BYTES_MAX).collect().await?.to_bytes();
        *self.idle.lock() = Some(sender);
        Ok((head.status, body))
    }
}
