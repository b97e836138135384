//! One connection to an OTLP collector. Either protocol is a POST of one protobuf message: gRPC puts five bytes in
//! front of it, uses HTTP/2, and gives its status in a trailer.

use std::error::Error;
use std::io::Write;

use bytes::Bytes;
use geminga_protocol::rpc::{self, Network, Socket, Tcp};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::percent_decode;
use tokio::task::JoinSet;

use crate::settings::Destination;

const REPLY_BYTES_MAX: usize = 64 << 10;
/// The gRPC codes after which OTLP allows another try.
const PASSING_CODES: [&str; 6] = ["1", "4", "10", "11", "14", "15"];

type Fault = Box<dyn Error + Send + Sync>;

/// Why an export was not taken.
pub(crate) struct Failure {
    pub why: String,
    /// Whether the same one may be taken later.
    pub passing: bool,
}

enum Sender {
    Http(http1::SendRequest<Full<Bytes>>),
    Grpc(http2::SendRequest<Full<Bytes>>),
}

/// Dropping it closes the socket.
struct Connection {
    sender: Sender,
    _driver: JoinSet<hyper::Result<()>>,
}

pub(crate) struct Collector {
    pub destination: Destination,
    idle: Option<Connection>,
}

impl Collector {
    pub fn new(destination: Destination) -> Self {
        Self { destination, idle: None }
    }

    pub async fn send(&mut self, message: Bytes) -> Result<(), Failure> {
        let time = self.destination.timeout;
        let why = match tokio::time::timeout(time, self.exchange(message)).await {
            Ok(Ok((status, fields))) => return verdict(self.destination.grpc, status, &fields),
            Ok(Err(fault)) => fault.source().map_or(fault.to_string(), |cause| format!("{fault} ({cause})")),
            Err(_) => format!("no answer came within {time:?}"),
        };
        Err(Failure { why, passing: true })
    }

    /// Returns the reply's status, and its headers and trailers.
    async fn exchange(&mut self, message: Bytes) -> Result<(StatusCode, HeaderMap), Fault> {
        let mut kept = self.idle.take();
        let (connection, response) = loop {
            let is_new = kept.is_none();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            match connection.call(self.request(message.clone())?).await {
                Ok(response) => break (connection, response),
                Err(error) if is_new => return Err(error.into()),
                // The collector may have closed it while it was idle.
                Err(_) => {}
            }
        };
        let (mut head, body) = response.into_parts();
        let body = Limited::new(body, REPLY_BYTES_MAX).collect().await?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        self.idle = Some(connection);
        Ok((head.status, head.headers))
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        let Destination { url, tls, grpc, .. } = &self.destination;
        let port = url.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
        let address = format!("{}:{port}", url.host().unwrap_or_default());
        let socket = match tls {
            Some(config) => rpc::tls::connect(&Tcp, &address, config.clone()).await?,
            None => Tcp.connect(&address).await?,
        };
        Connection::over(socket, *grpc).await
    }

    fn request(&self, mut message: Bytes) -> Result<Request<Full<Bytes>>, Fault> {
        let Destination { url, grpc, gzip, headers, .. } = &self.destination;
        let mut request = Request::builder().method("POST");
        request = request.header("user-agent", concat!("geminga/", env!("CARGO_PKG_VERSION")));
        if *gzip {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packer.write_all(&message)?;
            message = packer.finish()?.into();
            request = request.header(if *grpc { "grpc-encoding" } else { "content-encoding" }, "gzip");
        }
        request = if *grpc {
            message =
                [&[u8::from(*gzip)][..], &(message.len() as u32).to_be_bytes(), &message].concat().into();
            request.uri(url).header("content-type", "application/grpc").header("te", "trailers")
        } else {
            let request = request.uri(url.path_and_query().map_or("/", |path| path.as_str()));
            let host = url.authority().map_or("", |authority| authority.as_str());
            request.header("host", host).header("content-type", "application/x-protobuf")
        };
        let mut request = request.body(Full::new(message))?;
        request.headers_mut().extend(headers.clone());
        Ok(request)
    }
}

impl Connection {
    async fn over(socket: Box<dyn Socket>, grpc: bool) -> Result<Self, Fault> {
        let (socket, mut driver) = (TokioIo::new(socket), JoinSet::new());
        let sender = if grpc {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
            driver.spawn(connection);
            Sender::Grpc(sender)
        } else {
            let (sender, connection) = http1::handshake(socket).await?;
            driver.spawn(connection);
            Sender::Http(sender)
        };
        Ok(Self { sender, _driver: driver })
    }

    async fn call(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        match &mut self.sender {
            Sender::Http(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            Sender::Grpc(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
        }
    }
}

fn verdict(grpc: bool, status: StatusCode, fields: &HeaderMap) -> Result<(), Failure> {
    if !status.is_success() {
        let passing = matches!(status.as_u16(), 429 | 502 | 503 | 504);
        return Err(Failure { why: format!("it answered {status}"), passing });
    }
    let field = |name| fields.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy());
    match field("grpc-status").unwrap_or("none".into()) {
        code if !grpc || code == "0" => Ok(()),
        code => Err(Failure {
            why: format!(
                "it answered with gRPC status {code} ({})",
                field("grpc-message").unwrap_or_default()
            ),
            passing: PASSING_CODES.contains(&&*code),
        }),
    }
}
