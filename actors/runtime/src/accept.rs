//! Accepting connections, for every protocol: an actor each, and the limits on those that are not admitted yet.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use geminga_protocol::limits::HANDSHAKE_BYTES_MAX;
use geminga_protocol::rpc::{Listener, Socket};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::faults::{Warnings, blame, during, fault};
use crate::{Actor, Cx, Failure};

/// The most connections on one listener. More are closed as they arrive.
const CONNECTIONS_MAX: usize = 10_000;
/// The most of them that are not admitted yet. The oldest makes room, so that stalled ones keep nobody out.
pub const WAITING_MAX: usize = 1024;
/// The longest time from accepting a connection to admitting it.
pub const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);
/// How much is logged of the name that a client gives itself.
const NAME_CHARS_MAX: usize = 100;

/// A listener, and the name that its address is advertised under.
pub type Port = (&'static str, Arc<dyn Listener>);

/// Serves one accepted connection to its end. It must [admit](Arrival::admit) the peer in time.
pub type ServeConnection =
    Arc<dyn Fn(Box<dyn Socket>, Arrival) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

/// The connections that are not admitted, oldest first. Dropping a sender closes its connection.
type Waiting = Arc<Mutex<BTreeMap<u64, oneshot::Sender<()>>>>;

/// How a connection came in.
#[derive(Clone)]
pub struct Arrival(Arc<Arrived>);

#[derive(Default)]
struct Arrived {
    listener: &'static str,
    peer: String,
    /// Set by TLS's handshake.
    certificates: OnceLock<Vec<Vec<u8>>>,
    number: u64,
    waiting: Waiting,
    is_admitted: AtomicBool,
    may_stay_silent: AtomicBool,
    name: OnceLock<String>,
    role: OnceLock<String>,
    warnings: Arc<Mutex<Warnings>>,
}

impl Arrival {
    /// One that came through no acceptor, and has no time limit. `certificates` are `None` without TLS.
    pub fn detached(listener: &'static str, certificates: Option<Vec<Vec<u8>>>) -> Self {
        let certificates = certificates.map(OnceLock::from).unwrap_or_default();
        Self(Arc::new(Arrived { listener, certificates, ..Arrived::default() }))
    }

    /// The name of its listener, such as `pulsar-tls`.
    pub fn listener(&self) -> &'static str {
        self.0.listener
    }

    /// The address that it came from.
    pub fn peer(&self) -> &str {
        &self.0.peer
    }

    /// Whether it is encrypted.
    pub fn is_tls(&self) -> bool {
        self.0.certificates.get().is_some()
    }

    /// The chain that the peer showed and has the key of, in DER. It may be empty.
    pub fn certificates(&self) -> &[Vec<u8>] {
        self.0.certificates.get().map_or(&[], Vec::as_slice)
    }

    /// The largest request to take from it now, where that is `usual` once it is admitted.
    pub fn bytes_max(&self, usual: usize) -> usize {
        if self.is_admitted() { usual } else { usual.min(HANDSHAKE_BYTES_MAX) }
    }

    /// Whether its handshake is over.
    pub fn is_admitted(&self) -> bool {
        self.0.is_admitted.load(Ordering::Relaxed)
    }

    /// Ends its handshake, and with that the limits on it.
    pub fn admit(&self) {
        if !self.0.is_admitted.swap(true, Ordering::Relaxed)
            && let Some(admitted) = self.0.waiting.lock().remove(&self.0.number)
        {
            admitted.send(()).ok();
        }
    }

    /// Notes what the client calls itself, for warnings. The first name that is not empty counts.
    pub fn note_name(&self, name: &str) {
        if !name.is_empty() {
            self.0.name.get_or_init(|| name.chars().take(NAME_CHARS_MAX).collect());
        }
    }

    /// Likewise for the role that it has proved.
    pub fn note_role(&self, role: &str) {
        if !role.is_empty() {
            self.0.role.get_or_init(|| role.into());
        }
    }

    /// Says that it is no fault to be closed for not being admitted in time. Browsers open connections to spare.
    pub fn excuse_silence(&self) {
        self.0.may_stay_silent.store(true, Ordering::Relaxed);
    }

    /// Warns of a refusal whose reason the protocol cannot tell the client. The connection goes on.
    pub fn warn_of_refusal(&self, request: impl Display, cause: impl Display) {
        self.warn("refused a request of", &format!("{request}: {cause}"));
    }

    fn warn(&self, deed: &str, cause: &str) {
        let Arrived { listener, peer, name, role, warnings, .. } = &*self.0;
        // Quoted, so that a name cannot pass for another part of the line.
        let quote = |label, text: &OnceLock<String>| text.get().map(|text| format!(", {label} {text:?}"));
        let client: String = [quote("client", name), quote("role", role)].into_iter().flatten().collect();
        let line = warnings.lock().line(deed, peer, &client, cause, Instant::now());
        if let Some(line) = line {
            tracing::warn!("the {listener} port {line}");
        }
    }

    fn warn_of_closing(&self, cause: &str) {
        self.warn("closed the connection of", cause);
    }
}

/// Accepts connections, and gives each an actor so that a failure costs only that one.
pub struct Acceptor {
    port: Port,
    serve: ServeConnection,
    waiting: Waiting,
    warnings: Arc<Mutex<Warnings>>,
    accepted: u64,
    connections: usize,
}

/// What an [`Acceptor`] receives.
pub enum AcceptorMsg {
    /// A connection, its peer's address, and the go-ahead to accept another.
    Accepted(Box<dyn Socket>, String, crate::Reply<()>),
    /// The connection of this number ended.
    Closed(u64),
}

impl Acceptor {
    /// Serves each port from a supervised child of the calling actor. A port stays bound across a restart.
    pub fn supervise<A: Actor>(ports: Vec<Port>, serve: ServeConnection, cx: &mut Cx<A>) {
        for port in ports {
            let serve = serve.clone();
            cx.supervise(port.0, move |cx| Self::start(port.clone(), serve.clone(), cx));
        }
    }

    fn start(port: Port, serve: ServeConnection, cx: &mut Cx<Self>) -> Self {
        let (address, listener) = (cx.address().clone(), port.1.clone());
        cx.spawn(async move {
            let mut backoff = crate::Backoff::default();
            loop {
                match listener.accept().await {
                    Ok((socket, peer)) => {
                        backoff.reset();
                        address.ask(|reply| AcceptorMsg::Accepted(socket, peer, reply)).await;
                    }
                    // Out of file descriptors, most likely, which passes as connections close.
                    Err(error) => {
                        tracing::warn!("cannot accept on port {}: {error}", listener.port());
                        backoff.wait().await;
                    }
                }
            }
        });
        Self {
            port,
            serve,
            waiting: Waiting::default(),
            warnings: Arc::default(),
            accepted: 0,
            connections: 0,
        }
    }

    fn arrival(&self, peer: String) -> Arrival {
        Arrival(Arc::new(Arrived {
            listener: self.port.0,
            peer,
            number: self.accepted,
            waiting: self.waiting.clone(),
            warnings: self.warnings.clone(),
            ..Arrived::default()
        }))
    }

    /// All of a connection's life, TLS's handshake included, so that a slow one holds up no other.
    fn life(&self, socket: Box<dyn Socket>, peer: String) -> impl Future<Output = io::Result<()>> + use<> {
        let (port, serve, arrival) = (self.port.1.clone(), self.serve.clone(), self.arrival(peer));
        let (admitted, admission) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            if waiting.len() >= WAITING_MAX {
                waiting.pop_first();
            }
            waiting.insert(self.accepted, admitted);
        }
        async move {
            let mut served = std::pin::pin!(async {
                let opened = port.open(socket).await;
                let (socket, certificates) = opened.map_err(|error| during("the TLS handshake", error))?;
                if let Some(certificates) = certificates {
                    arrival.0.certificates.get_or_init(|| certificates);
                }
                serve(socket, arrival.clone()).await
            });
            let ended = tokio::select! {
                biased;
                admission = timeout(HANDSHAKE_TIME_MAX, admission) => match admission {
                    Ok(Ok(())) => served.await,
                    _ if arrival.0.may_stay_silent.load(Ordering::Relaxed) => Ok(()),
                    _ => Err(fault("the handshake", "it took too long")),
                },
                ended = &mut served => ended,
            };
            if let Some(cause) = ended.as_ref().err().and_then(blame) {
                arrival.warn_of_closing(&cause);
            }
            ended
        }
    }
}

impl Actor for Acceptor {
    type Msg = AcceptorMsg;
    const KIND: &'static str = "listener";

    fn handle(&mut self, message: AcceptorMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        match message {
            AcceptorMsg::Accepted(_, peer, _) if self.connections >= CONNECTIONS_MAX => {
                self.arrival(peer).warn_of_closing(&format!("it has {CONNECTIONS_MAX} connections already"));
            }
            AcceptorMsg::Accepted(socket, peer, _) => {
                (self.connections, self.accepted) = (self.connections + 1, self.accepted + 1);
                let (life, number) = (self.life(socket, peer.clone()), self.accepted);
                let make = move |cx: &mut Cx<Connection>| {
                    cx.run(life);
                    Connection
                };
                cx.child(peer, make, move |_| AcceptorMsg::Closed(number));
            }
            AcceptorMsg::Closed(number) => {
                self.connections -= 1;
                self.waiting.lock().remove(&number);
            }
        }
        Ok(())
    }
}

/// Owns the task that serves one connection. It is not restarted: the peer reconnects.
struct Connection;

impl Actor for Connection {
    type Msg = io::Result<()>;
    const KIND: &'static str = "connection";

    fn handle(&mut self, ended: io::Result<()>, cx: &mut Cx<Self>) -> Result<(), Failure> {
        if let Err(error) = ended {
            tracing::debug!("{:?} ended: {error}", cx.address());
        }
        cx.address().stop();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::sync::mpsc;

    use super::*;
    use crate::spawn_root;

    struct Queue(tokio::sync::Mutex<mpsc::Receiver<DuplexStream>>);

    impl Listener for Queue {
        fn port(&self) -> u16 {
            1
        }

        fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, String)>> {
            Box::pin(async {
                let Some(socket) = self.0.lock().await.recv().await else {
                    return std::future::pending().await;
                };
                Ok((Box::new(socket) as Box<dyn Socket>, "peer".into()))
            })
        }
    }

    /// Admits a peer at its first byte, and answers each byte with whether large requests were allowed before it.
    fn server() -> mpsc::Sender<DuplexStream> {
        let serve = |mut socket: Box<dyn Socket>, arrival: Arrival| async move {
            loop {
                socket.read_u8().await?;
                let is_unlimited = arrival.bytes_max(usize::MAX) > HANDSHAKE_BYTES_MAX;
                arrival.admit();
                socket.write_u8(is_unlimited.into()).await?;
            }
        };
        let serve: ServeConnection = Arc::new(move |socket, arrival| serve(socket, arrival).boxed());
        let (sender, queue) = mpsc::channel(1);
        spawn_root("test", |cx| Acceptor::start(("test", Arc::new(Queue(queue.into()))), serve, cx));
        sender
    }

    async fn connect(server: &mpsc::Sender<DuplexStream>) -> DuplexStream {
        let (near, far) = duplex(8);
        server.send(far).await.unwrap();
        near
    }

    async fn ask(socket: &mut DuplexStream) -> Option<u8> {
        socket.write_u8(0).await.ok()?;
        socket.read_u8().await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_is_not_admitted_in_time_is_closed_and_one_that_is_stays() {
        let (server, start) = (server(), Instant::now());
        let (mut stalled, mut prompt) = (connect(&server).await, connect(&server).await);
        assert_eq!(ask(&mut prompt).await, Some(0));
        assert!(stalled.read_u8().await.is_err());
        assert_eq!(start.elapsed(), HANDSHAKE_TIME_MAX);
        assert_eq!(ask(&mut prompt).await, Some(1));
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stalled_handshake_makes_room_for_a_new_one() {
        let (server, start, mut stalled) = (server(), Instant::now(), Vec::new());
        for _ in 0..WAITING_MAX {
            stalled.push(connect(&server).await);
        }
        assert_eq!(ask(&mut connect(&server).await).await, Some(0));
        assert!(stalled[0].read_u8().await.is_err());
        assert_eq!((ask(&mut stalled[1]).await, start.elapsed()), (Some(0), Duration::ZERO));
    }
}
