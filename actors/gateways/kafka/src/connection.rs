//! One connection: requests in, and their replies out in the same order.
//!
//! A Produce takes effect as it is read, so many can wait for their commits at once. Any other request starts
//! only when all before it have been answered, as in Kafka.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BufMut;
use futures::future::BoxFuture;
use futures::{FutureExt, poll};
use geminga_protocol::rpc::Socket;
use geminga_runtime::Share;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::api::{self, Api, Request};
use crate::session::Session;
use crate::wire::{Malformed, Output, Writer};
use crate::{groups, metadata};

/// The most requests that wait for their replies. Reading waits beyond it.
const IN_FLIGHT_MAX: usize = 1024;
/// Several entries of the largest size, so that one which is too large can be refused by name.
const PRODUCE_BYTES_MAX: usize = 32 << 20;
const REQUEST_BYTES_MAX: usize = 4 << 20;
/// What a request costs in memory apart from its bytes.
const REQUEST_BYTES: usize = 1 << 10;
/// About how much larger a request without batches is once decoded.
const REQUEST_GROWTH: usize = 8;
/// How long a peer may hold credit by sending one request slowly.
const FRAME_TIME_MAX: Duration = Duration::from_secs(30);
/// Kafka's own default, which clients stay below.
const IDLE_MAX: Duration = Duration::from_secs(600);
/// Replies that are ready together are written together, up to this size.
const UNWRITTEN_BYTES_MAX: usize = 64 << 10;

/// The work that is left of a request. It may have no reply, and an error closes the connection.
type Answer = BoxFuture<'static, io::Result<Option<Writer>>>;

pub(crate) async fn serve(session: Session, socket: Box<dyn Socket>) -> io::Result<()> {
    let (source, sink) = tokio::io::split(socket);
    let budget = session.broker.budget().clone();
    let requests = Requests {
        source: BufReader::with_capacity(16 << 10, source),
        payloads: budget.publish.part(2),
        control: budget.control.part(4),
    };
    let (answers, waiting) = mpsc::channel(IN_FLIGHT_MAX);
    let read = async {
        let Err(error) = read(Arc::new(session), requests, &answers).await else { return Ok(()) };
        // What came before the fault is answered first.
        drop(answers.send((0, async { Err(error) }.boxed())).await);
        pending().await
    };
    tokio::select! {
        biased;
        ended = write(sink, waiting, &budget.reads) => ended,
        ended = read => ended,
    }
}

async fn read(
    session: Arc<Session>,
    mut requests: Requests<impl AsyncRead + Unpin>,
    answers: &mpsc::Sender<(i32, Answer)>,
) -> io::Result<()> {
    while let Some(request) = requests.next().await? {
        let (correlation, session) = (request.correlation, session.clone());
        let answer = async move { dispatch(&session, request).await.map(Some) }.boxed();
        drop(answers.send((correlation, answer)).await);
    }
    Ok(())
}

async fn dispatch(session: &Session, request: Request) -> io::Result<Writer> {
    Ok(match request.api {
        Api::ApiVersions => api::versions(request.version),
        Api::Metadata => metadata::handle(session, request).await?,
        Api::OffsetCommit
        | Api::OffsetFetch
        | Api::FindCoordinator
        | Api::JoinGroup
        | Api::Heartbeat
        | Api::LeaveGroup
        | Api::SyncGroup
        | Api::DescribeGroups
        | Api::ListGroups
        | Api::DeleteGroups => groups::handle(session, request).await?,
        _ => return Err(Malformed("its API is not served").into()),
    })
}

async fn write(
    mut sink: impl AsyncWrite + Unpin,
    mut waiting: mpsc::Receiver<(i32, Answer)>,
    reads: &Share,
) -> io::Result<()> {
    let mut output = Output::default();
    loop {
        let mut next = pin!(async {
            let (correlation, answer) =
                timeout(IDLE_MAX, waiting.recv()).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            io::Result::Ok(answer.await?.map(|reply| (correlation, reply)))
        });
        let answered = match poll!(&mut next) {
            Poll::Ready(answered) => answered,
            Poll::Pending => {
                output.flush(&mut sink, reads).await?;
                next.await
            }
        };
        match answered {
            Ok(Some((correlation, reply))) => output.push(correlation, reply),
            Ok(None) => {}
            Err(error) => return output.flush(&mut sink, reads).await.and(Err(error)),
        }
        if output.bytes() > UNWRITTEN_BYTES_MAX {
            output.flush(&mut sink, reads).await?;
        }
    }
}

/// Reads frames, taking credit for each before it allocates.
struct Requests<R> {
    source: BufReader<R>,
    payloads: Share,
    control: Share,
}

impl<R: AsyncRead + Unpin> Requests<R> {
    /// The next request, or `None` if the peer closed the connection between two.
    async fn next(&mut self) -> io::Result<Option<Request>> {
        if self.source.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let size = (self.source.read_u32().await? as usize).checked_sub(2).ok_or(Malformed("it is empty"))?;
        let api = Api::with_key(self.source.read_i16().await?)?;
        let credit = match api {
            Api::Produce if size <= PRODUCE_BYTES_MAX => self.payloads.take(REQUEST_BYTES + size).await,
            _ if size <= REQUEST_BYTES_MAX => self.control.take(REQUEST_BYTES + REQUEST_GROWTH * size).await,
            _ => return Err(Malformed("it is over the size limit").into()),
        };
        let mut frame = Vec::with_capacity(size);
        let fill = async {
            while let missing @ 1.. = size - frame.len() {
                if self.source.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
            }
            Ok(())
        };
        timeout(FRAME_TIME_MAX, fill).await??;
        Ok(Some(Request::parse(api, frame.into(), credit)?))
    }
}
