//! Choosing among etcd's members.
//!
//! The client's own balancer keeps sending a share of calls to a member that is frozen or cut off. Here all
//! calls go to one member, and move on when it fails or another answers first.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::EtcdTls;
use crate::{Error, OpenError, Result};

/// A call that is safe to repeat also goes to the next member after this long.
const HEDGE_AFTER: Duration = Duration::from_millis(400);
/// Below the handle's own limit, so that the silence is seen here and the connection replaced.
const ANSWER_TIME_MAX: Duration = Duration::from_millis(2500);
/// How long a write waits when there is another member to turn to. etcd drops proposals during an election.
const WRITE_TIME_MAX: Duration = Duration::from_millis(1200);
/// etcd closes a connection that pings more often than every 5 s.
const PING_EVERY: Duration = Duration::from_secs(6);

const HTTPS: &str = "https://";

/// etcd's words for its refusals, and what to do about each. Its codes are too coarse: a full database shares one
/// with a passing overload.
const REFUSALS: [(&str, &str); 3] = [
    (
        "database space exceeded",
        "it is full, so compact it and run `etcdctl defrag`, or raise its quota, and then run `etcdctl alarm disarm`",
    ),
    ("etcdserver: permission denied", GRANT),
    ("etcdserver: user name is empty", GRANT),
];
const GRANT: &str = "give the user that this node's certificate names readwrite on the prefix geminga/";

/// The client of one member. Replacing it ends the watches that use it.
pub(super) type Connection = watch::Receiver<Client>;

/// Why one member gave no answer.
pub(super) enum Failure {
    /// The request never left.
    NotSent(String),
    /// It may have arrived.
    Lost(String),
    /// It was refused, as it would be by every member. The text says why and what to do.
    Refused(String),
}

struct Member {
    url: String,
    client: watch::Sender<Client>,
    tls: Mutex<watch::Receiver<Option<EtcdTls>>>,
}

pub(super) struct Endpoints {
    members: Vec<Member>,
    preferred: AtomicUsize,
}

/// Connects lazily, so this fails only for a URL that is malformed.
async fn client(url: &str, tls: Option<EtcdTls>) -> Result<Client, etcd_client::Error> {
    let mut options = ConnectOptions::new()
        .with_connect_timeout(ANSWER_TIME_MAX)
        .with_keep_alive(PING_EVERY, ANSWER_TIME_MAX)
        .with_keep_alive_while_idle(false)
        // A member that is cut off from the others then refuses calls and ends watches, instead of stalling.
        .with_require_leader(true);
    if let Some(EtcdTls { ca, identity }) = tls.filter(|_| url.starts_with(HTTPS)) {
        let identity = identity.map(|(chain, key)| Identity::from_pem(chain, key));
        let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(ca));
        options = options.with_tls(identity.into_iter().fold(tls, TlsOptions::identity));
    }
    Client::connect([url], Some(options)).await
}

impl Endpoints {
    pub(super) async fn new(
        urls: impl IntoIterator<Item = String>,
        mut tls: watch::Receiver<Option<EtcdTls>>,
    ) -> Result<Self, OpenError> {
        let mut members = Vec::new();
        let first = tls.borrow_and_update().clone();
        for url in urls {
            if url.contains('@') {
                let advice = "write it as http://HOST:PORT, and show etcd a certificate instead";
                return Err(OpenError(format!("an etcd endpoint has a user or a password in it: {advice}")));
            }
            if url.starts_with(HTTPS) && first.is_none() {
                return Err(OpenError(format!(
                    "{url} needs a CA: name one, or write it as http://HOST:PORT"
                )));
            }
            let address =
                url.strip_prefix("http://").or(url.strip_prefix(HTTPS)).unwrap_or(&url).trim_end_matches('/');
            let is_plain = |(host, port): (&str, &str)| {
                !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
            };
            let refuse =
                || OpenError(format!("{url:?} is not an etcd endpoint: write it as http://HOST:PORT"));
            if !address.rsplit_once(':').is_some_and(is_plain) {
                return Err(refuse());
            }
            let client = client(&url, first.clone()).await.map_err(|_| refuse())?;
            members.push(Member { url, client: watch::Sender::new(client), tls: tls.clone().into() });
        }
        if members.is_empty() {
            return Err(OpenError("no etcd endpoint was given: name one as http://HOST:PORT".into()));
        }
        Ok(Self { members, preferred: 0.into() })
    }

    /// Makes a call that is safe to repeat, on as many members as it takes.
    pub(super) async fn any<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut untried = self.in_turn(first);
        let mut attempts = FuturesUnordered::new();
        let mut reason = String::new();
        loop {
            if let Some(index) = untried.next() {
                let attempt = self.attempt(index, ANSWER_TIME_MAX, &call);
                attempts.push(async move { (index, attempt.await) });
            }
            let finished = tokio::select! {
                biased;
                finished = attempts.next() => finished,
                () = sleep(HEDGE_AFTER), if untried.len() > 0 => continue,
            };
            match finished {
                Some((index, Ok(answer))) => {
                    self.prefer(first, index).await;
                    return Ok(answer);
                }
                Some((_, Err(Failure::Refused(why)))) => return Err(Error::Refused(why)),
                Some((_, Err(Failure::NotSent(why) | Failure::Lost(why)))) => reason = why,
                None => return Err(Error::Unavailable(reason)),
            }
        }
    }

    /// Makes a call that must reach at most one member.
    pub(super) async fn one<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let time_max = if self.members.len() > 1 { WRITE_TIME_MAX } else { ANSWER_TIME_MAX };
        let mut reason = String::new();
        for index in self.in_turn(self.preferred.load(Ordering::Relaxed)) {
            let failure = match self.attempt(index, time_max, &call).await {
                Ok(answer) => return Ok(answer),
                Err(Failure::Refused(why)) => return Err(Error::Refused(why)),
                Err(failure) => failure,
            };
            self.prefer(index, (index + 1) % self.members.len()).await;
            match failure {
                Failure::NotSent(why) => reason = why,
                Failure::Lost(why) | Failure::Refused(why) => return Err(Error::Unknown(why)),
            }
        }
        Err(Error::Unavailable(reason))
    }

    fn in_turn(&self, first: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let count = self.members.len();
        (0..count).map(move |step| (first + step) % count)
    }

    async fn attempt<T, F>(
        &self,
        index: usize,
        time_max: Duration,
        call: &impl Fn(Connection) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let member = &self.members[index];
        if member.tls.lock().has_changed().unwrap_or(false) {
            member.reconnect().await;
        }
        let connection = member.client.subscribe();
        let at = |why| format!("etcd at {}: {why}", member.url);
        match timeout(time_max, call(connection.clone())).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(Failure::NotSent(why))) => Err(Failure::NotSent(at(why))),
            Ok(Err(Failure::Lost(why))) => Err(Failure::Lost(at(why))),
            Ok(Err(Failure::Refused(why))) => Err(Failure::Refused(format!("etcd at {} {why}", member.url))),
            Err(_) => {
                // After a cut, TCP's back-off would keep the old connection silent long after the link is back.
                if !connection.has_changed().unwrap_or(true) {
                    member.reconnect().await;
                }
                Err(Failure::Lost(at(format!("no answer in {time_max:?}"))))
            }
        }
    }

    /// Moves calls, and with them watches, unless another caller has already.
    async fn prefer(&self, from: usize, to: usize) {
        if from != to
            && self.preferred.compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed).is_ok()
        {
            tracing::debug!("moving from etcd at {} to {}", self.members[from].url, self.members[to].url);
            self.members[from].reconnect().await;
        }
    }
}

impl Member {
    async fn reconnect(&self) {
        let tls = self.tls.lock().borrow_and_update().clone();
        if let Ok(client) = client(&self.url, tls).await {
            self.client.send_replace(client);
        }
    }
}

impl From<etcd_client::Error> for Failure {
    fn from(error: etcd_client::Error) -> Self {
        let etcd_client::Error::GRpcStatus(status) = &error else { return Self::Lost(error.to_string()) };
        if let Some((_, advice)) = REFUSALS.iter().find(|(words, _)| status.message().contains(words)) {
            return Self::Refused(format!("refuses the request ({}): {advice}", status.message()));
        }
        let causes = || std::iter::successors(std::error::Error::source(status), |cause| cause.source());
        let reason = causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        // Only these come from connecting and never from a connection that was made.
        let refused = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::ConnectionRefused;
        if causes().any(|cause| cause.downcast_ref().is_some_and(refused) || cause.to_string() == "dns error")
        {
            Self::NotSent(reason)
        } else {
            Self::Lost(reason)
        }
    }
}
