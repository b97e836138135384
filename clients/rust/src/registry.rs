//! Finds the schemas that values name by the schema registry's prefix.
//!
//! Any value may begin with a zero byte, so most of the ids that are asked for may be none. They are looked for in the
//! registry's list of ids, and a topic of binary values costs a few calls and not one for each value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::messaging::MessagingClient;
use geminga_protocol::registry::{SchemaId, SchemaIds, Sources};
use geminga_protocol::rpc::context;
use parking_lot::Mutex;
use tarpc::client::RpcError;
use tokio::time::Instant;

use crate::cluster::{Cluster, Link, Repeat, answer, retry};
use crate::{Error, ErrorCode, Remedy, Result, TopicName};

/// How often the list is fetched in vain before the fetches are spaced out.
const FREE_MISSES: u32 = 16;
const SPACING_MIN: Duration = Duration::from_secs(1);
/// How many times as long as a fetch took the next one waits.
const SPACING_FACTOR: u32 = 10;
/// How much text the schemas that are kept may have had. Beyond it they start over.
const KEPT_BYTES_MAX: usize = 8 << 20;
/// What a schema counts for apart from its text.
const OVERHEAD_BYTES: usize = 4096;

/// Makes something of a schema. It runs on a thread of its own.
pub type Parse<T> = fn(&Sources) -> Result<T>;

/// What an id stands for: `None` if the registry has no such id, or else its schema or why that cannot be had.
pub type Named<T> = Option<Result<Arc<T>>>;

/// One topic's view of its namespace's registry.
pub struct Registry<T> {
    cluster: Arc<Cluster>,
    topic: TopicName,
    parse: Parse<T>,
    known: Mutex<Known<T>>,
}

struct Known<T> {
    /// In order. `None` until they are fetched.
    ids: Option<Vec<SchemaId>>,
    misses: u32,
    next_fetch: Instant,
    schemas: BTreeMap<SchemaId, Result<Arc<T>>>,
    bytes: usize,
}

impl<T> Registry<T> {
    pub(crate) fn new(cluster: Arc<Cluster>, topic: TopicName, parse: Parse<T>) -> Self {
        let known =
            Known { ids: None, misses: 0, next_fetch: Instant::now(), schemas: BTreeMap::new(), bytes: 0 };
        Self { cluster, topic, parse, known: Mutex::new(known) }
    }
}

impl<T: Send + 'static> Registry<T> {
    /// Fetches the list of ids. A broker that has no registry has none.
    pub async fn ids(&self) -> Result<SchemaIds> {
        let ids = match self
            .ask(|link| async move { link.registry_ids(context(), self.topic.clone()).await })
            .await
        {
            Err(error) if error.code() == ErrorCode::UNSUPPORTED => SchemaIds::default(),
            ids => ids?,
        };
        self.known.lock().ids = Some(ids.all.clone());
        Ok(ids)
    }

    /// What [`Registry::listed`] would give, if that takes no call.
    pub fn at_hand(&self, id: SchemaId) -> Option<Named<T>> {
        let known = self.known.lock();
        match known.schemas.get(&id) {
            Some(schema) => Some(Some(schema.clone())),
            None => known.ids.as_ref()?.binary_search(&id).is_err().then_some(None),
        }
    }

    /// What an id stood for when the list was fetched, which is right for every value that was stored by then.
    pub async fn listed(&self, id: SchemaId) -> Result<Named<T>> {
        if self.known.lock().ids.is_none() {
            self.ids().await?;
        }
        if let Some(named) = self.at_hand(id) {
            return Ok(named);
        }
        let fetch = |link: Link<MessagingClient>| async move {
            link.registry_schema(context(), self.topic.clone(), id).await
        };
        let (schema, bytes) = match self.ask(fetch).await {
            Ok(sources) => {
                let (parse, bytes) = (self.parse, sources.bytes());
                let parsed = tokio::task::spawn_blocking(move || parse(&sources)).await;
                (parsed.unwrap_or_else(|error| Err(Error::invalid(error.to_string()))).map(Arc::new), bytes)
            }
            Err(error) if error.remedy() == Remedy::Retry => return Err(error),
            Err(error) => (Err(error), 0),
        };
        let mut known = self.known.lock();
        if known.bytes > KEPT_BYTES_MAX {
            (known.schemas, known.bytes) = (BTreeMap::new(), 0);
        }
        known.bytes += OVERHEAD_BYTES + bytes;
        known.schemas.insert(id, schema.clone());
        Ok(Some(schema))
    }

    /// Like [`Registry::listed`], for a value that may be newer than the list.
    pub async fn latest(&self, id: SchemaId) -> Result<Named<T>> {
        let began = Instant::now();
        let is_due = {
            let known = self.known.lock();
            let is_listed = known.ids.as_ref().is_some_and(|ids| ids.binary_search(&id).is_ok());
            !is_listed && (known.misses < FREE_MISSES || began >= known.next_fetch)
        };
        if is_due {
            let fetched = self.ids().await;
            let mut known = self.known.lock();
            known.next_fetch = Instant::now() + SPACING_MIN.max(SPACING_FACTOR * began.elapsed());
            match fetched {
                Ok(ids) => {
                    known.misses = known.misses.saturating_add(ids.all.binary_search(&id).is_err().into())
                }
                Err(error) => {
                    known.misses = FREE_MISSES;
                    known.ids.get_or_insert_default();
                    return Err(error);
                }
            }
        }
        self.listed(id).await
    }

    async fn ask<R, F>(&self, call: impl Fn(Link<MessagingClient>) -> F) -> Result<R>
    where
        F: Future<Output = Result<Result<R>, RpcError>>,
    {
        let call = &call;
        let attempt = |_| self.cluster.ask_any(move |link| async move { answer(call(link).await) });
        Ok(retry(self.cluster.patience(), Repeat::Safe, attempt).await?.1)
    }
}
