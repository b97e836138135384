//! The network, as a value that is passed in so that a simulation can supply its own.

use std::fmt::Debug;
use std::io;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// A reliable byte stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// Makes and accepts connections. Addresses are `host:port`.
pub trait Network: Debug + Send + Sync + 'static {
    /// Connects to a listener.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;

    /// Starts listening. Port 0 picks a free one.
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;
}

/// A connection that is ready for its protocol, and if it is TLS, the certificates that its peer showed in DER.
pub type Opened = (Box<dyn Socket>, Option<Vec<Vec<u8>>>);

/// A bound port.
pub trait Listener: Send + Sync + 'static {
    /// The port that was bound.
    fn port(&self) -> u16;

    /// Waits for a connection, and returns it with the peer's address. Dropping the future loses none.
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, String)>>;

    /// Does TLS's handshake on a connection that was accepted, if this port has TLS.
    fn open(&self, socket: Box<dyn Socket>) -> BoxFuture<'_, io::Result<Opened>> {
        Box::pin(async { Ok((socket, None)) })
    }
}

/// The operating system's TCP, without Nagle's delay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { prompt(TcpStream::connect(address).await?) })
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            let port = listener.local_addr()?.port();
            Ok(Box::new(TcpPort { listener, port }) as Box<dyn Listener>)
        })
    }
}

struct TcpPort {
    listener: TcpListener,
    port: u16,
}

impl Listener for TcpPort {
    fn port(&self) -> u16 {
        self.port
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, String)>> {
        Box::pin(async move {
            let (stream, peer) = self.listener.accept().await?;
            Ok((prompt(stream)?, peer.to_string()))
        })
    }
}

fn prompt(stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
