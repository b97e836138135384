//! One connection to each broker, shared by all who need it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tarpc::client::RpcError;

use super::{Connection, handshake};
use crate::{Error, ErrorCode, Result};

/// A try at connecting, whose outcome all who wait for it share.
pub type Opening<C> = Shared<BoxFuture<'static, Result<Arc<Connection<C>>>>>;

/// The connections of one service, whose tarpc client is `C`, by address.
pub struct Pool<C>(Mutex<BTreeMap<Arc<str>, Opening<C>>>);

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C: Send + Sync + 'static> Pool<C> {
    /// The open connection to `address`, or else the outcome of one try at making it with `connect`.
    pub fn get<F>(&self, address: &str, connect: impl FnOnce(Arc<str>) -> F) -> Opening<C>
    where
        F: Future<Output = io::Result<Connection<C>>> + Send + 'static,
    {
        let mut openings = self.0.lock();
        if let Some(opening) = openings.get(address).filter(|opening| is_alive(opening)) {
            return opening.clone();
        }
        openings.retain(|_, opening| is_alive(opening));
        let address = Arc::<str>::from(address);
        let opening = open(address.clone(), connect(address.clone())).boxed().shared();
        openings.insert(address, opening.clone());
        // A caller may lose interest, and a handshake left half done would fail the next one.
        tokio::spawn(opening.clone().map(drop));
        opening
    }
}

fn is_alive<C>(opening: &Opening<C>) -> bool {
    opening.peek().is_none_or(|opened| opened.as_ref().is_ok_and(|connection| !connection.is_closed()))
}

async fn open<C>(
    address: Arc<str>,
    connecting: impl Future<Output = io::Result<Connection<C>>>,
) -> Result<Arc<Connection<C>>> {
    connecting.await.map(Arc::new).map_err(|error| {
        if let Some(refusal) = handshake::refusal(&error) {
            return Error::new(refusal.code(), format!("{address} turned the client away: {refusal}"));
        }
        let why = match error.kind() {
            io::ErrorKind::ConnectionRefused => "connection refused".into(),
            io::ErrorKind::TimedOut => "it does not answer".into(),
            io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
            _ => error.to_string(),
        };
        Error::unavailable(format!("cannot connect to {address} ({why})"))
    })
}

/// A broker's answer to a call. One that never came leaves the call's effect unknown.
pub fn answer<T>(reply: Result<Result<T>, RpcError>) -> Result<T> {
    reply.unwrap_or_else(|_| {
        Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, "the connection to the broker broke before it answered"))
    })
}
