//! The latest value of each key of a topic, kept in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Reader;
use super::partition::Plan;
use super::span::Span;
use crate::cluster::{Cluster, Topic};
use crate::tasks::{Task, until};
use crate::{Codec, Error, ErrorCode, Message, Offset, Position, Result};

/// The latest value of each key of a topic, from [`Client::table`](crate::Client::table).
///
/// It holds all that was published before it was opened, and follows the topic from there. A null value
/// deletes its key. Messages with no key, and malformed batches, are passed over.
///
/// ```no_run
/// # async fn run(client: geminga_client::Client) -> geminga_client::Result<()> {
/// let prices = client.table::<String>("prices").await?;
/// let tea = prices.wait_until(|prices| prices.get("tea").transpose()).await??;
/// # Ok(()) }
/// ```
pub struct Table<T = Bytes> {
    shared: Arc<Shared>,
    _follower: Task,
    codec: PhantomData<fn() -> T>,
}

#[derive(Default)]
struct Shared {
    rows: Mutex<BTreeMap<Bytes, Bytes>>,
    /// Why the table no longer follows its topic.
    ended: Mutex<Option<Error>>,
    changed: Notify,
}

impl<T: Codec> Table<T> {
    pub(crate) async fn open(cluster: Arc<Cluster>, topic: &str) -> Result<Self> {
        let topic = Topic::open_for_reading(&cluster, topic.parse()?).await?;
        let (rows, mut reader) = load(&topic).await?;
        let shared = Arc::new(Shared { rows, ..Shared::default() });
        let follower = shared.clone();
        let _follower = Task::spawn(async move {
            *follower.ended.lock() = follower.follow(&topic, &mut reader).await.err();
            follower.changed.notify_waiters();
        });
        Ok(Self { shared, _follower, codec: PhantomData })
    }

    /// A key's value. It fails if the value does not decode, or if the table can no longer follow its topic.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<T::Output>> {
        self.shared.check()?;
        let value = self.shared.rows.lock().get(key.as_ref()).cloned();
        value.map(|value| decode::<T>(key.as_ref(), value)).transpose()
    }

    /// Every key with its value, in order of key, as they stand now.
    pub fn entries(&self) -> Result<Vec<(Bytes, T::Output)>> {
        self.shared.check()?;
        let rows = self.shared.rows.lock().clone();
        rows.into_iter().map(|(key, value)| decode::<T>(&key, value).map(|value| (key, value))).collect()
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.shared.rows.lock().len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Calls `check` now and after changes, until it gives a value or the table can no longer follow.
    pub async fn wait_until<R>(&self, mut check: impl FnMut(&Self) -> Option<R>) -> Result<R> {
        until(&self.shared.changed, || self.shared.check().map(|()| check(self)).transpose()).await
    }
}

/// Reads a table up to its present end, and returns it with a reader of what follows.
async fn load(topic: &Arc<Topic>) -> Result<(Mutex<BTreeMap<Bytes, Bytes>>, Reader)> {
    let plan = |follow| {
        Arc::new(Plan {
            topic: topic.clone(),
            partitions: None,
            follow,
            compacted: true,
            caps: Default::default(),
        })
    };
    let loaded = Shared::default();
    let spans = plan(false).locate(&Position::Earliest, true).await?;
    let mut reader = Reader::start(plan(false), spans);
    loaded.apply_all(&mut reader).await?;
    let rest =
        reader.spans.into_iter().map(|span| Span { from: span.end, end: Offset::MAX, ..span }).collect();
    Ok((loaded.rows, Reader::start(plan(true), rest)))
}

impl Shared {
    /// A table that is told that it has missed a tombstone is read again, and keeps its rows meanwhile.
    async fn follow(&self, topic: &Arc<Topic>, reader: &mut Reader) -> Result<()> {
        loop {
            match self.apply_all(reader).await {
                Err(error) if error.code() == ErrorCode::INVALID => {
                    let (rows, rest) = load(topic).await?;
                    *self.rows.lock() = rows.into_inner();
                    *reader = rest;
                    self.changed.notify_waiters();
                }
                ended => return ended,
            }
        }
    }

    fn check(&self) -> Result<()> {
        self.ended.lock().clone().map_or(Ok(()), Err)
    }

    async fn apply_all(&self, reader: &mut Reader) -> Result<()> {
        while let Some(message) = reader.receive().await? {
            self.apply(&message);
            self.changed.notify_waiters();
        }
        Ok(())
    }

    fn apply(&self, message: &Message) {
        // Copies, so that a row does not keep its whole batch alive.
        match (message.key(), message.bytes()) {
            (Some(key), Ok(Some(value))) => {
                drop(self.rows.lock().insert(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)))
            }
            (Some(key), Ok(None)) => drop(self.rows.lock().remove(key)),
            (_, Err(error)) => tracing::warn!("a table passes over a message: {error}"),
            (None, _) => {}
        }
    }
}

fn decode<T: Codec>(key: &[u8], value: Bytes) -> Result<T::Output> {
    T::decode(value).map_err(|error| {
        Error::new(error.code(), format!("cannot read the value of key \"{}\": {error}", key.escape_ascii()))
    })
}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("keys", &self.shared.rows.lock().len()).finish_non_exhaustive()
    }
}
