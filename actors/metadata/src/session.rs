//! A lease that is kept alive, and the keys that announce a node under it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_runtime::{Backoff, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::record::encode;
use crate::{Error, LeaseId, Metadata, Record, Result, Revision};

/// Renewals per TTL, so that several in a row can fail before the lease does.
const RENEWALS_PER_TTL: u32 = 6;
const RETRY: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(250));

/// What a [`Session`] knows of its lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SessionStatus {
    /// The latest lease, unless it is known to have ended.
    pub lease: Option<LeaseId>,
    /// Whether the store renewed it less than a TTL ago. Otherwise it is in doubt, and may yet turn out alive.
    pub confirmed: bool,
    /// How many leases were lost, each with every key under it.
    pub losses: u64,
}

/// Keeps a lease alive and some keys under it. After an expiry it gets a new lease and puts them back.
///
/// Nothing happens unless [`Session::run`] is being polled. Clones share the lease.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    metadata: Metadata,
    ttl: Duration,
    status: watch::Sender<SessionStatus>,
    keys: watch::Sender<BTreeMap<String, Held>>,
    closed: watch::Sender<bool>,
}

#[derive(Clone, Default)]
struct Held {
    /// `None` once it is withdrawn.
    wanted: Option<Bytes>,
    /// What the store has under the present lease.
    written: Option<(Bytes, Revision)>,
}

impl Held {
    fn is_written(&self) -> bool {
        self.wanted.is_some() && self.wanted.as_ref() == self.written.as_ref().map(|(value, _)| value)
    }
}

impl Session {
    /// Short enough that a dead broker is replaced within 5 s.
    pub const TTL_DEFAULT: Duration = Duration::from_secs(3);

    /// A session with the default TTL.
    pub fn new(metadata: Metadata) -> Self {
        Self::with_ttl(metadata, Self::TTL_DEFAULT)
    }

    /// A session whose keys go this long after it stops renewing.
    pub fn with_ttl(metadata: Metadata, ttl: Duration) -> Self {
        let (status, keys, closed) = Default::default();
        Self(Arc::new(Shared { metadata, ttl, status, keys, closed }))
    }

    /// Holds a key with this record from now on, replacing whatever the store has there.
    pub fn hold<T: Record>(&self, key: &str, record: &T) {
        self.0.keys.send_modify(|keys| keys.entry(key.to_owned()).or_default().wanted = Some(encode(record)));
    }

    /// Stops holding a key, and deletes it unless someone else has written it since.
    pub fn withdraw(&self, key: &str) {
        self.0.keys.send_if_modified(|keys| keys.get_mut(key).and_then(|held| held.wanted.take()).is_some());
    }

    /// Waits until the lease is confirmed and the store reflects every `hold` and `withdraw` so far.
    pub async fn synced(&self) -> LeaseId {
        loop {
            // The senders live as long as `self`, so neither wait can fail.
            drop(self.watch().wait_for(|status| status.confirmed).await);
            drop(self.0.keys.subscribe().wait_for(|keys| keys.values().all(Held::is_written)).await);
            if let SessionStatus { lease: Some(lease), confirmed: true, .. } = self.status() {
                return lease;
            }
        }
    }

    /// The status now.
    pub fn status(&self) -> SessionStatus {
        *self.0.status.borrow()
    }

    /// The status, as it changes.
    pub fn watch(&self) -> watch::Receiver<SessionStatus> {
        self.0.status.subscribe()
    }

    /// Does the session's work until [`Session::close`]. If it is dropped, a new call takes the lease over.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        let shared = self.0.clone();
        async move {
            let _unconfirm = Unconfirm(&shared);
            let mut closed = shared.closed.subscribe();
            tokio::select! {
                biased;
                _ = closed.wait_for(|closed| *closed) => {}
                () = shared.keep_leases() => {}
            }
        }
    }

    /// Stops for good and revokes the lease, so that its keys go at once. On an error they go with the TTL.
    pub async fn close(&self) -> Result<()> {
        self.0.closed.send_replace(true);
        let lease = self.status().lease;
        self.0.update(|status| (status.lease, status.confirmed) = (None, false));
        match lease {
            Some(lease) => self.0.metadata.revoke(lease).await,
            None => Ok(()),
        }
    }
}

/// Nobody vouches for a lease once its renewals have stopped.
struct Unconfirm<'a>(&'a Shared);

impl Drop for Unconfirm<'_> {
    fn drop(&mut self) {
        self.0.update(|status| status.confirmed = false);
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut SessionStatus)) {
        self.status.send_if_modified(|status| {
            let before = *status;
            change(status);
            *status != before
        });
    }

    async fn keep_leases(&self) {
        loop {
            let lease = self.lease().await;
            tokio::select! {
                biased;
                () = self.renew(lease) => {}
                () = self.write_keys(lease) => {}
            }
            tracing::warn!("the metadata lease expired: taking a new one");
            self.update(|status| *status = SessionStatus { losses: status.losses + 1, ..Default::default() });
            self.keys.send_modify(|keys| keys.values_mut().for_each(|held| held.written = None));
        }
    }

    async fn lease(&self) -> LeaseId {
        let mut backoff = RETRY;
        loop {
            if let Some(lease) = self.status.borrow().lease {
                return lease;
            }
            match self.metadata.grant(self.ttl).await {
                Ok(lease) => self.update(|status| status.lease = Some(lease)),
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Returns once the lease has expired.
    async fn renew(&self, lease: LeaseId) {
        let mut good_until = Instant::now();
        loop {
            // The store starts the TTL no earlier than the request was sent.
            let sent = Instant::now();
            let mut renewal = std::pin::pin!(self.metadata.keep_alive(lease));
            let answer = match timeout_at(good_until, &mut renewal).await {
                Ok(answer) => answer,
                Err(_) => {
                    self.update(|status| status.confirmed = false);
                    renewal.await
                }
            };
            match answer {
                Ok(()) => good_until = sent + self.ttl,
                Err(Error::LeaseExpired) => return,
                Err(error) => tracing::debug!("cannot renew the metadata lease: {error}"),
            }
            let confirmed = Instant::now() < good_until;
            self.update(|status| status.confirmed = confirmed);
            let next = sent + self.ttl / RENEWALS_PER_TTL;
            sleep_until(if confirmed { next.min(good_until) } else { next }).await;
        }
    }

    /// Returns once the lease has expired.
    async fn write_keys(&self, lease: LeaseId) {
        let mut keys = self.keys.subscribe();
        let mut backoff = RETRY;
        loop {
            let unwritten = |(_, held): &(&String, &Held)| !held.is_written();
            let next = keys
                .borrow_and_update()
                .iter()
                .find(unwritten)
                .map(|(key, held)| (key.clone(), held.clone()));
            let Some((key, held)) = next else {
                drop(keys.changed().await);
                continue;
            };
            match self.write_key(&key, held, lease).await {
                Ok(written) => self.keys.send_modify(|keys| {
                    keys.entry(key).or_default().written = written;
                    keys.retain(|_, held| held.wanted.is_some() || held.written.is_some());
                }),
                Err(Error::LeaseExpired) => return,
                Err(error) => {
                    tracing::warn!("cannot write {key}: {error}");
                    backoff.wait().await;
                }
            }
        }
    }

    async fn write_key(&self, key: &str, held: Held, lease: LeaseId) -> Result<Option<(Bytes, Revision)>> {
        let txn = self.metadata.txn();
        match (held.wanted, held.written) {
            (Some(value), _) => {
                let outcome = txn.put_encoded(key, value.clone(), lease).commit_retrying().await?;
                // Its only condition is one that the handle adds, so trying again at once would not help.
                let fenced = || Error::Unavailable("it takes no more writes from this node".into());
                Ok(Some((value, outcome.committed().ok_or_else(fenced)?)))
            }
            (None, Some((_, revision))) => {
                txn.when_at(key, revision).delete(key).commit_retrying().await.map(|_| None)
            }
            (None, None) => Ok(None),
        }
    }
}
