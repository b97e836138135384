//! The transport under every tarpc service, public or internal.
//!
//! A connection opens with a [handshake] and then carries [frames](frame). It differs from tarpc's stock
//! transport in that payloads are never copied, sizes are checked before anything is allocated, a silent
//! peer is noticed, and neither deadlines nor trace contexts cross the wire.

mod client;
pub mod frame;
pub mod handshake;
mod method;
mod network;
mod pool;
pub mod tls;
mod wrappers;

pub use client::{Connection, connect, connect_as, context, start};
pub use handshake::ServiceId;
pub use method::{Retired, UnknownMethod, methods};
pub use network::{Listener, Network, Opened, Socket, Tcp};
pub use pool::{Opening, Pool, answer};
#[cfg(feature = "tagged")]
pub use wrappers::Tagged;
pub use wrappers::{Json, Payload};
