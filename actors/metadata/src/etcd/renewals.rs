//! Renewing leases, each over one stream that stays open.
//!
//! etcd counts a stream that its client drops as a call that failed with `Unavailable`. With a stream for each
//! renewal, that would be most of its calls, and its stock alert on failed calls would always fire.

use std::collections::BTreeMap;
use std::time::Duration;

use etcd_client::{LeaseKeepAliveStream, LeaseKeeper};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::endpoints::{Connection, Failure};
use super::{client, is_lease_gone};
use crate::{Error, LeaseId, Result};

/// A stream is closed once its lease has not been renewed for this long, which bounds how many there are.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// How long etcd has to end its side of a stream that is being closed.
const CLOSE_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Renewals(Mutex<BTreeMap<u64, Stream>>);

struct Stream {
    connection: Connection,
    requests: LeaseKeeper,
    replies: LeaseKeepAliveStream,
    last_used: Instant,
}

impl Renewals {
    /// Renews a lease at one member. The inner error is that the lease has expired.
    ///
    /// The stream is out of the map meanwhile. So a renewal that is dropped takes its stream with it, and its late
    /// reply can never pass for that of a later one.
    pub async fn renew(&self, connection: Connection, lease: LeaseId) -> Result<Result<()>, Failure> {
        self.close_idle();
        let open = self.0.lock().remove(&lease.0);
        match open {
            Some(mut stream) if stream.is_on(&connection) => match stream.renew().await {
                Some(true) => {
                    self.keep(lease, stream);
                    return Ok(Ok(()));
                }
                Some(false) => {
                    stream.close();
                    return Ok(Err(Error::LeaseExpired));
                }
                // It broke, as when etcd restarts. A new one may work.
                None => {}
            },
            Some(elsewhere) => elsewhere.close(),
            None => {}
        }
        // Opening a stream renews the lease once, and the client checks the TTL in that first reply.
        match client(&connection).lease_keep_alive(lease.0 as i64).await {
            Ok((requests, replies)) => {
                self.keep(lease, Stream { connection, requests, replies, last_used: Instant::now() });
                Ok(Ok(()))
            }
            Err(error) if is_lease_gone(&error) => Ok(Err(Error::LeaseExpired)),
            Err(error) => Err(error.into()),
        }
    }

    /// Closes the stream of a lease that will not be renewed again.
    pub fn forget(&self, lease: LeaseId) {
        if let Some(stream) = self.0.lock().remove(&lease.0) {
            stream.close();
        }
    }

    fn keep(&self, lease: LeaseId, stream: Stream) {
        if let Some(other) = self.0.lock().insert(lease.0, stream) {
            other.close();
        }
    }

    fn close_idle(&self) {
        for (_, stream) in self.0.lock().extract_if(.., |_, stream| stream.last_used.elapsed() > IDLE_MAX) {
            stream.close();
        }
    }
}

impl Stream {
    /// Whether it is to this member, and the member's connection has not been replaced since.
    fn is_on(&self, connection: &Connection) -> bool {
        self.connection.same_channel(connection) && matches!(self.connection.has_changed(), Ok(false))
    }

    /// Whether the lease is alive, or `None` if the stream is broken.
    async fn renew(&mut self) -> Option<bool> {
        self.last_used = Instant::now();
        self.requests.keep_alive().await.ok()?;
        let reply = self.replies.message().await.ok()??;
        Some(reply.ttl() > 0)
    }

    /// Ends the requests and lets etcd end the replies, which it counts as a success.
    fn close(self) {
        let Self { requests, mut replies, .. } = self;
        drop(requests);
        tokio::spawn(timeout(CLOSE_WAIT, async move { while let Ok(Some(_)) = replies.message().await {} }));
    }
}
