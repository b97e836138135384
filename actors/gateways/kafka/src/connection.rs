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

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt, poll};
use geminga_protocol::rpc::Socket;
use geminga_runtime::MemoryPool;
use geminga_runtime::server::{Arrival, during};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::error::Elapsed;
use tokio::time::{timeout, timeout_at};

use crate::messages::Api;
use crate::produce::{self, Producers};
use crate::requests::Requests;
use crate::session::Session;
use crate::sign_in::SignIn;
use crate::wire::{Output, Writer};
use crate::{Gateway, dispatch};

/// The most requests that wait for their replies. Reading waits beyond it.
const IN_FLIGHT_MAX: usize = 1024;
/// Kafka's own default, which clients stay below.
const IDLE_MAX: Duration = Duration::from_secs(600);
/// Replies that are ready together are written together, up to this size.
const UNWRITTEN_BYTES_MAX: usize = 64 << 10;

/// The work that is left of a request. It may have no reply, and an error closes the connection.
type Answer = BoxFuture<'static, io::Result<Option<Writer>>>;

pub(crate) async fn serve(gateway: Gateway, socket: Box<dyn Socket>, arrival: Arrival) -> io::Result<()> {
    let (source, mut sink) = tokio::io::split(socket);
    let broker = gateway.broker.clone();
    let (guard, reads) = (broker.guard(), &broker.budget().reads);
    let mut requests =
        Requests::new(source, arrival.clone(), broker.budget(), gateway.oversized_turn.clone());
    let sign_in = SignIn { guard, arrival: &arrival, requests: &mut requests, sink: &mut sink, reads };
    let (principal, namespace) =
        Box::pin(sign_in.run(IDLE_MAX)).await.map_err(|error| during("signing in", error))?;
    let session = Session::new(gateway, &arrival, principal.clone(), namespace);

    let (answers, waiting) = mpsc::channel(IN_FLIGHT_MAX);
    let read = async {
        let Err(error) = read(Arc::new(session), requests, &answers).await else { return Ok(()) };
        // What came before the fault is answered first.
        drop(answers.send((0, async { Err(error) }.boxed())).await);
        pending().await
    };
    tokio::select! {
        biased;
        lapse = guard.lapsed(&principal), if guard.is_on() => Err(io::Error::other(lapse)),
        ended = write(sink, waiting, reads) => ended,
        ended = read => ended,
    }
}

/// Clients leave connections open, so one that has been idle for too long is not at fault.
pub(crate) fn idle(_: Elapsed) -> io::Error {
    io::Error::other("the connection was idle")
}

async fn read(
    session: Arc<Session>,
    mut requests: Requests<impl AsyncRead + Unpin>,
    answers: &mpsc::Sender<(i32, Answer)>,
) -> io::Result<()> {
    let mut producers = Producers::new(session.env.rng.u64());
    // Polling it takes locks, so it is polled only when it has been woken.
    let mut dismissal = FuturesUnordered::from_iter([session.dismissal()]);
    loop {
        let has_more = async {
            while let Some(due) = producers.sweep()
                && timeout_at(due, requests.has_more()).await.is_err()
            {}
            requests.has_more().await
        };
        let has_more = tokio::select! {
            biased;
            Some(why) = dismissal.next() => return Err(io::Error::other(why)),
            has_more = has_more => has_more?,
        };
        if !has_more {
            return Ok(());
        }
        let request = requests.next().await?;
        let (correlation, name, session) = (request.correlation, request.name(), session.clone());
        let (answer, pause) = if request.api == Api::Produce {
            let started = produce::start(&session, &mut producers, request).await;
            let (answer, pause) = started.map_err(|malformed| during(name, malformed.into()))?;
            (answer.boxed(), pause)
        } else {
            let answer =
                async move { dispatch::answer(&session, request).await.map_err(|error| during(name, error)) };
            (answer.map_ok(Some).boxed(), None)
        };
        drop(answers.send((correlation, answer)).await);
        if let Some(pause) = pause {
            // The writer waits too, so that it does not take the connection for idle.
            drop(answers.send((correlation, pause.clone().wait().map(|()| Ok(None)).boxed())).await);
            pause.wait().await;
        }
    }
}

async fn write(
    mut sink: impl AsyncWrite + Unpin,
    mut waiting: mpsc::Receiver<(i32, Answer)>,
    reads: &MemoryPool,
) -> io::Result<()> {
    let mut output = Output::default();
    loop {
        let mut next = pin!(async {
            let (correlation, answer) =
                timeout(IDLE_MAX, waiting.recv()).await.map_err(idle)?.ok_or(io::ErrorKind::UnexpectedEof)?;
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
