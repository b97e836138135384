//! The store on etcd, version 3.4 or later.

mod endpoints;
mod renewals;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{Client, Compare, CompareOp, GetOptions, KeyValue, PutOptions, ResponseHeader};
use etcd_client::{TxnOp, WatchOptions, WatchResponse};
use futures::StreamExt;
use tokio::sync::watch;

use self::endpoints::{Connection, Endpoints, Failure};
use self::renewals::Renewals;
use crate::{Change, Changes, Condition, Error, Expect, LeaseId, MetadataStore, Op, OpenError, Outcome};
use crate::{RawPage, Result, Revision, Transaction, Txn, Versioned};

/// The client refuses replies over 4 MiB by default. A page of the largest values must pass.
const REPLY_BYTES_MAX: usize = (crate::Metadata::PAGE_MAX + 1) * Txn::BYTES_MAX;
/// gRPC's code for "not found", which etcd's writes give only for a lease.
const NOT_FOUND: i32 = 5;

/// What a connection to an `https://` member is made with, as PEM text.
#[derive(Clone, PartialEq, Eq)]
pub struct EtcdTls {
    /// The authorities that sign the members' certificates.
    pub ca: Vec<u8>,
    /// The client's certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// An etcd cluster, reached through any of its members.
pub struct EtcdStore {
    endpoints: Endpoints,
    renewals: Renewals,
}

impl EtcdStore {
    /// A store on these members. It connects on first use, so it can be made while etcd is down.
    pub async fn new(urls: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, OpenError> {
        Self::with_tls(urls, watch::channel(None).1).await
    }

    /// Like [`EtcdStore::new`], for URLs that may be `https://`. When `tls` changes, it connects anew.
    pub async fn with_tls(
        urls: impl IntoIterator<Item = impl Into<String>>,
        tls: watch::Receiver<Option<EtcdTls>>,
    ) -> Result<Self, OpenError> {
        let urls: Vec<String> = urls.into_iter().map(Into::into).collect();
        Ok(Self { endpoints: Endpoints::new(urls, tls).await?, renewals: Renewals::default() })
    }

    /// Watches from a revision, or with 0 from now.
    pub(crate) async fn watch_from(&self, prefix: &str, revision: Revision) -> Result<Changes> {
        let watch = |mut connection: Connection| async move {
            let options = WatchOptions::new().with_prefix().with_start_revision(revision.0 as i64);
            let mut client = client(&connection).watch_client().max_decoding_message_size(REPLY_BYTES_MAX);
            let mut responses = client.watch(prefix, Some(options)).await?;
            // The watch is in force only from etcd's first message.
            if !responses.message().await?.is_some_and(|first| first.created() && !first.canceled()) {
                return Err(Failure::Lost("it refused a watch".into()));
            }
            // A watcher that falls behind a compaction is cancelled in a message that is not an error.
            let live = responses.map(|response| response.ok().filter(|response| !response.canceled()));
            let changes = live.take_while(|response| std::future::ready(response.is_some()));
            let changes = changes
                .flat_map(|response| futures::stream::iter(response.as_ref().map(hints).unwrap_or_default()));
            Ok(changes.take_until(async move { connection.changed().await }).boxed())
        };
        self.endpoints.any(watch).await
    }

    async fn range(&self, from: &[u8], options: GetOptions) -> Result<RawPage> {
        let options = &options;
        let read = |connection: Connection| async move {
            let mut client = client(&connection).kv_client().max_decoding_message_size(REPLY_BYTES_MAX);
            let mut reply = client.get(from, Some(options.clone())).await?;
            let items = reply.take_kvs().into_iter().map(item).collect();
            Ok(RawPage { items, more: reply.more(), revision: revision(reply.header()) })
        };
        self.endpoints.any(read).await
    }
}

#[async_trait]
impl MetadataStore for EtcdStore {
    async fn get(&self, key: &str) -> Result<Option<Versioned<Bytes>>> {
        Ok(self.range(key.as_bytes(), GetOptions::new()).await?.items.pop().map(|(_, stored)| stored))
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<RawPage> {
        let from = match after.filter(|after| *after >= prefix) {
            Some(after) => [after.as_bytes(), b"\0"].concat(),
            None if prefix.is_empty() => vec![0],
            None => prefix.into(),
        };
        // No UTF-8 text has the byte 255.
        let end = [prefix.as_bytes(), &[255]].concat();
        self.range(&from, GetOptions::new().with_range(end).with_limit(limit as i64)).await
    }

    async fn transact(&self, transaction: &Transaction) -> Result<Outcome> {
        let compares: Vec<_> = transaction.conditions.iter().map(compare).collect();
        let ops: Vec<_> = transaction.ops.iter().map(|(key, op)| txn_op(key, op)).collect();
        let txn = &etcd_client::Txn::new().when(compares).and_then(ops);
        let send = |connection: Connection| async move {
            match client(&connection).txn(txn.clone()).await {
                Ok(reply) if reply.succeeded() => Ok(Ok(Outcome::Committed(revision(reply.header())))),
                Ok(_) => Ok(Ok(Outcome::Conflict)),
                Err(error) if is_lease_gone(&error) => Ok(Err(Error::LeaseExpired)),
                Err(error) => Err(error.into()),
            }
        };
        self.endpoints.one(send).await?
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        // A repeat leaves a lease with no keys, which expires.
        let grant = |connection: Connection| async move {
            Ok(LeaseId(client(&connection).lease_grant(seconds, None).await?.id() as u64))
        };
        self.endpoints.any(grant).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<()> {
        self.endpoints.any(|connection| self.renewals.renew(connection, lease)).await?
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.renewals.forget(lease);
        let revoke = |connection: Connection| async move {
            match client(&connection).lease_revoke(lease.0 as i64).await {
                Err(error) if !is_lease_gone(&error) => Err(error.into()),
                _ => Ok(()),
            }
        };
        self.endpoints.any(revoke).await
    }

    async fn watch(&self, prefix: &str) -> Result<Changes> {
        self.watch_from(prefix, Revision(0)).await
    }

    async fn bytes(&self) -> Result<Option<u64>> {
        let ask = |connection: Connection| async move {
            Ok(Some(client(&connection).status().await?.db_size() as u64))
        };
        self.endpoints.any(ask).await
    }
}

fn client(connection: &Connection) -> Client {
    connection.borrow().clone()
}

fn is_lease_gone(error: &etcd_client::Error) -> bool {
    match error {
        etcd_client::Error::GRpcStatus(status) => status.code() as i32 == NOT_FOUND,
        etcd_client::Error::LeaseKeepAliveError(reason) => reason == "lease not found",
        _ => false,
    }
}

fn revision(header: Option<&ResponseHeader>) -> Revision {
    Revision(header.map_or(0, |header| header.revision() as u64))
}

fn item(stored: KeyValue) -> (String, Versioned<Bytes>) {
    let revision = Revision(stored.mod_revision() as u64);
    let (key, value) = stored.into_key_value();
    (String::from_utf8_lossy(&key).into_owned(), Versioned { value: value.into(), revision })
}

fn hints(response: &WatchResponse) -> Vec<Change> {
    let keys = response.events().iter().filter_map(|event| event.kv());
    keys.map(|stored| Change::Key(String::from_utf8_lossy(stored.key()).into_owned())).collect()
}

/// etcd compares an absent key as if its revision were 0.
fn compare(Condition { key, expect }: &Condition) -> Compare {
    let (op, revision) = match expect {
        Expect::At(Revision(0)) => (CompareOp::Less, 0),
        Expect::At(revision) => (CompareOp::Equal, revision.0 as i64),
        Expect::AtLeast(revision) => (CompareOp::Greater, revision.0.saturating_sub(1) as i64),
        Expect::Absent => (CompareOp::Equal, 0),
        Expect::Exists => (CompareOp::Greater, 0),
    };
    Compare::mod_revision(key.as_str(), op, revision)
}

fn txn_op(key: &str, op: &Op) -> TxnOp {
    match op {
        Op::Put(value, lease) => {
            TxnOp::put(key, value.to_vec(), lease.map(|lease| PutOptions::new().with_lease(lease.0 as i64)))
        }
        Op::Delete => TxnOp::delete(key, None),
    }
}
