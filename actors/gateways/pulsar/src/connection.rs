//! One connection: the handshake, and the way from each frame to whatever answers it.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::try_unfold;
use futures::{FutureExt, TryStreamExt};
use geminga_entry::pulsar::MESSAGE_BYTES_MAX;
use geminga_protocol::rpc::Socket;
use geminga_protocol::{Error, ErrorCode};
use geminga_runtime::server::{Arrival, during, fault};
use geminga_runtime::{Credit, MemoryPool, watch};
use geminga_security::Principal;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::task::{JoinSet, unconstrained};
use tokio::time::timeout;

use crate::brake::Brake;
use crate::caller::{Caller, credentials};
use crate::commands::{Command, Connected, Empty, FeatureFlags};
use crate::errors::{AUTHENTICATION, LookupErrors, Refusal};
use crate::frame::{self, Frame, Reader};
use crate::holders::Liveness;
use crate::inbox::{Inbox, Inlet, answer_unattached};
use crate::outbox::Outbox;
use crate::{Gateway, consumer, producer, renewal, schemas, topics, transactions};

const PROTOCOL_VERSION: i32 = 21;
/// The most producers and consumers on one connection.
const HANDLES_MAX: usize = 100_000;
/// How long the frames that came before the end of a connection have to take effect.
pub(crate) const LAST_FRAMES_WAIT: Duration = Duration::from_secs(2);

/// What a connection's producers and consumers share.
#[derive(Clone)]
pub(crate) struct Link {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    is_tls: bool,
    /// Random, to tell this connection's ids from another's.
    pub id: u64,
    pub outbox: Outbox,
    pub reads: MemoryPool,
    pub liveness: Liveness,
    pub brake: Brake,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Handle {
    Producer(u64),
    Consumer(u64),
}

/// A task's end: whose it was, and the refusal that its producer is owed when it comes back.
type Ended = Option<(Handle, Option<Error>)>;

/// Why a producer was closed for want of room. It is refused once, and then for as long as there is none: the C++
/// client starts its sends' time-out again whenever it attaches.
struct NoRoom {
    error: Error,
    is_told: bool,
}

struct Connection {
    link: Link,
    lookup_errors: LookupErrors,
    /// It changes when the client renews its token.
    principal: watch::Sender<Principal>,
    handles: BTreeMap<Handle, Inlet>,
    refusals: BTreeMap<Handle, NoRoom>,
    tasks: JoinSet<Ended>,
}

pub(crate) async fn serve(
    gateway: Arc<Gateway>,
    socket: Box<dyn Socket>,
    arrival: Arrival,
) -> io::Result<()> {
    let (source, mut sink) = tokio::io::split(socket);
    let (budget, guard) = (gateway.broker.budget(), gateway.broker.guard().clone());
    let mut reader = Reader::new(source, budget.publish.part(2), budget.control.part(2));
    let reads = budget.reads.part(2);
    let first = reader.first(arrival.bytes_max(usize::MAX)).await;
    let connect = match first.map_err(|error| during("the handshake", error))?.map(|frame| frame.command) {
        Some(Command::Connect(connect)) => connect,
        Some(other) => return Err(fault(other.name(), "the first command must be Connect")),
        None => return Ok(()),
    };
    arrival.note_name(&connect.client_version);
    let shown = if guard.is_on() {
        credentials(connect.auth_method(), connect.auth_data())
    } else {
        Ok(Default::default())
    };
    let principal = match async { guard.authenticate(shown?, &arrival).await }.await {
        Ok(principal) => principal,
        Err(error) => {
            let refusal = match error.code() {
                ErrorCode::UNAUTHENTICATED => Refusal::new(AUTHENTICATION, &error),
                _ => error.clone().into(),
            };
            sink.write_all(&frame::encode(&refusal.answer(u64::MAX), 0)).await?;
            sink.shutdown().await?;
            return Err(during("Connect", frame::invalid(error)));
        }
    };
    let connected = Connected {
        server_version: concat!("Geminga ", env!("CARGO_PKG_VERSION")).into(),
        protocol_version: Some(connect.protocol_version().min(PROTOCOL_VERSION)),
        max_message_size: Some(MESSAGE_BYTES_MAX as i32),
        feature_flags: Some(FeatureFlags { partitions_without_creating: Some(true), auth_refresh: None }),
    };
    sink.write_all(&frame::encode(&Command::Connected(connected), 0)).await?;
    sink.flush().await?;

    let (outbox, write) = Outbox::new(sink, budget.reads.clone());
    let caller = Caller::new(gateway.broker.clone(), principal.clone());
    let challenges = connect.feature_flags.is_some_and(|flags| flags.auth_refresh()).then(|| outbox.clone());
    let (id, is_tls) = (gateway.env.rng.u64(), arrival.is_tls());
    let brake = Brake::default();
    let link =
        Link { id, caller, is_tls, gateway, outbox, reads, liveness: Liveness::new(), brake: brake.clone() };
    let (lookup_errors, (principal, principals)) =
        (LookupErrors::of(&connect.client_version), watch::channel(principal));
    let mut connection = Connection {
        link,
        lookup_errors,
        principal,
        handles: BTreeMap::new(),
        refusals: BTreeMap::new(),
        tasks: JoinSet::new(),
    };
    let ended = tokio::select! {
        biased;
        // A right is checked when a producer or consumer attaches, and this is what ends it if that is revoked.
        why = renewal::lapsed(&guard, principals, challenges, &brake) => return Err(io::Error::other(why)),
        ended = write => ended,
        ended = connection.read(reader) => ended,
    };
    connection.handles.clear();
    drop(timeout(LAST_FRAMES_WAIT, async { while connection.tasks.join_next().await.is_some() {} }).await);
    ended
}

impl Connection {
    async fn read(&mut self, reader: Reader<impl AsyncRead + Unpin>) -> io::Result<()> {
        let liveness = &self.link.liveness.clone();
        let brake = &self.link.brake.clone();
        let mut frames = pin!(try_unfold((reader, false), |(mut reader, mut is_behind)| async move {
            // After the brake, what is read may be old, until the socket has been found empty.
            if is_behind {
                is_behind = unconstrained(reader.heard()).now_or_never().transpose()?.is_some();
            }
            let has_more = tokio::select! {
                biased;
                heard = reader.heard() => heard?,
                () = liveness.overdue() => {
                    let why = "another wants the place of its producer or consumer, and it answers no ping";
                    return Err(io::Error::new(io::ErrorKind::TimedOut, why));
                }
            };
            if is_behind {
                liveness.note_backlog();
            } else {
                liveness.note_heard();
            }
            if has_more && brake.is_on() {
                brake.released().await;
                liveness.note_backlog();
                is_behind = true;
            }
            io::Result::Ok(reader.next().await?.map(|frame| (frame, (reader, is_behind))))
        }));
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => self.ended(ended?),
                frame = frames.try_next() => match frame.map_err(|error| during("reading a command", error))? {
                    Some(frame) => self.take(frame).await?,
                    None => return Ok(()),
                },
            }
        }
    }

    fn ended(&mut self, ended: Ended) {
        // The client may have used the id again already.
        if let Some((handle, owed)) = ended
            && self.handles.get(&handle).is_some_and(Inlet::is_closed)
        {
            self.handles.remove(&handle);
            if let Some(error) = owed.filter(|_| self.refusals.len() < HANDLES_MAX) {
                self.refusals.insert(handle, NoRoom { error, is_told: false });
            }
        }
    }

    async fn take(&mut self, frame: Frame) -> io::Result<()> {
        let handle = match &frame.command {
            Command::Send(send) => Handle::Producer(send.producer_id),
            Command::CloseProducer(close) => Handle::Producer(close.id),
            Command::CloseConsumer(close) => Handle::Consumer(close.id),
            Command::Ack(ack) => Handle::Consumer(ack.consumer_id),
            Command::Flow(flow) => Handle::Consumer(flow.consumer_id),
            Command::Redeliver(request) => Handle::Consumer(request.consumer_id),
            Command::Unsubscribe(request) => Handle::Consumer(request.consumer_id),
            Command::Seek(request) => Handle::Consumer(request.consumer_id),
            Command::LastId(request) => Handle::Consumer(request.consumer_id),
            Command::Stats(request) => Handle::Consumer(request.consumer_id),
            _ => return self.answer(frame.command, frame.credit).await,
        };
        // It has attached again since, or is closing.
        if self.refusals.get(&handle).is_some_and(|refusal| refusal.is_told) {
            self.refusals.remove(&handle);
        }
        let undelivered = match self.handles.get(&handle) {
            Some(inlet) => inlet.deliver(frame, &self.link.brake).await,
            None => Some(frame),
        };
        if let Some(frame) = undelivered {
            answer_unattached(&self.link.outbox, frame.command).await;
        }
        Ok(())
    }

    /// Deals with a command that is not for a producer or consumer that exists.
    async fn answer(&mut self, command: Command, credit: Credit) -> io::Result<()> {
        let (link, caller) = (self.link.clone(), self.link.caller.clone());
        match command {
            Command::Ping(_) => link.outbox.send(Command::Pong(Empty {})).await,
            Command::Pong(_) => {}
            Command::AuthResponse(answer) => {
                let renewed = renewal::renewed(link.gateway.broker.guard(), &caller.principal, answer);
                self.link.caller.principal =
                    renewed.map_err(|error| during("AuthResponse", io::Error::other(error)))?;
                self.principal.send_replace(self.link.caller.principal.clone());
            }
            Command::Producer(request) => {
                let handle = Handle::Producer(request.producer_id);
                if let Some(inbox) = self.open(handle, request.request_id).await {
                    let had_no_room = self.refusals.contains_key(&handle);
                    self.tasks.spawn(async move {
                        Some((handle, producer::run(link, request, had_no_room, inbox).await))
                    });
                }
            }
            Command::Subscribe(request) => {
                let handle = Handle::Consumer(request.consumer_id);
                if let Some(inbox) = self.open(handle, request.request_id).await {
                    self.tasks.spawn(async move {
                        consumer::run(link, request, inbox).await;
                        Some((handle, None))
                    });
                }
            }
            Command::Partitions(request) => {
                self.spawn(credit, topics::partitions(caller, request, self.lookup_errors))
            }
            Command::Lookup(request) => {
                self.spawn(credit, topics::lookup(caller, request, link.is_tls, self.lookup_errors))
            }
            Command::Topics(request) => self.spawn(credit, topics::list(caller, request)),
            Command::GetSchema(request) => self.spawn(credit, schemas::get(caller, request)),
            Command::AddSchema(request) => self.spawn(credit, schemas::add(caller, request)),
            Command::ConnectCoordinator(request) => link.outbox.send(transactions::connect(&request)).await,
            Command::NewTxn(request) => self.spawn(credit, transactions::begin(caller, request)),
            Command::AddPartitions(request) => {
                self.spawn(credit, transactions::add_partitions(caller, request))
            }
            Command::AddSubscriptions(request) => {
                self.spawn(credit, transactions::add_subscriptions(caller, request))
            }
            Command::EndTxn(request) => self.spawn(credit, transactions::end(caller, request)),
            Command::WatchTopics(request) => {
                let error = Error::new(ErrorCode::UNSUPPORTED, "topic lists cannot be watched: poll them");
                link.outbox.send(Refusal::from(error).answer(request.request_id)).await;
            }
            other => return Err(fault(other.name(), "a connected client does not send this command")),
        }
        Ok(())
    }

    /// Makes the inbox of a new attachment, which replaces any under the same id, or else refuses it.
    async fn open(&mut self, handle: Handle, request_id: u64) -> Option<Inbox> {
        let full = || {
            Error::invalid(format!("the connection has {HANDLES_MAX} producers and consumers: use another"))
        };
        let mut owed = None;
        if let Some(refusal) = self.refusals.get_mut(&handle).filter(|refusal| !refusal.is_told) {
            refusal.is_told = true;
            owed = Some(refusal.error.clone());
        }
        if let Some(error) = owed.or_else(|| (self.handles.len() >= HANDLES_MAX).then(full)) {
            self.link.outbox.send(Refusal::from(error).answer(request_id)).await;
            return None;
        }
        let (sender, inbox) = Inbox::new(self.link.outbox.clone());
        self.handles.insert(handle, sender);
        Some(inbox)
    }

    /// The request's credit is what bounds these tasks.
    fn spawn(&mut self, credit: Credit, answer: impl Future<Output = Command> + Send + 'static) {
        let outbox = self.link.outbox.clone();
        self.tasks.spawn(async move {
            outbox.send(answer.await).await;
            drop(credit);
            None
        });
    }
}
