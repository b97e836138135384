//! One node under abuse: kills, panics, floods and bad frames.

mod frames;
mod kills;
mod memory;
mod panics;

use geminga_integration::Server;
use geminga_protocol::rpc::{ServiceId, handshake};
use tokio::net::TcpStream;

/// A connection that is ready for its first frame.
async fn greeted(server: &Server) -> TcpStream {
    let mut socket = TcpStream::connect(server.url()).await.unwrap();
    handshake::offer(&mut socket, ServiceId::MESSAGING).await.unwrap();
    handshake::sign_in(&mut socket, &Default::default()).await.unwrap();
    socket
}
