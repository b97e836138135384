//! The definitions that were used lately.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use geminga_metadata::{Error, Result};
use geminga_protocol::{TopicId, TopicName};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{Config, Definition, Scope};

/// The longest wait for a turn to read a key, behind reads that are timing out.
const TURN_WAIT_MAX: Duration = Duration::from_secs(3);

const READS_AT_ONCE: usize = 16;

/// A bounded cache. Its contents are never dropped for being old, only replaced, so it serves through an outage.
pub(crate) struct Cache {
    config: Config,
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: BTreeMap<Scope, Slot>,
    names: BTreeMap<TopicId, TopicName>,
    clock: u64,
}

/// A slot exists from before its first read, so that a hint that comes during that read is not ignored.
#[derive(Default)]
struct Slot {
    definition: Option<Arc<Definition>>,
    used: u64,
    /// When the read that gave `definition` began.
    read: u64,
    /// One key's reads take turns, so that an older answer never replaces a newer one.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Cache {
    pub(crate) fn new(config: Config, capacity: usize) -> Self {
        Self { config, capacity, state: Mutex::default() }
    }

    /// The cached definition, or else the stored one.
    pub(crate) async fn get(&self, scope: &Scope) -> Result<Option<Arc<Definition>>> {
        let cached = self.state.lock().touch(scope);
        if cached.is_some() { Ok(cached) } else { self.reload(scope).await }
    }

    /// The definition as of this call or later.
    pub(crate) async fn reload(&self, scope: &Scope) -> Result<Option<Arc<Definition>>> {
        let (turn, asked) = self.state.lock().enter(scope, self.capacity);
        let waited = |_| Error::Unavailable(format!("no answer about {scope}"));
        let _turn = timeout(TURN_WAIT_MAX, turn.lock()).await.map_err(waited)?;
        let began = {
            let mut state = self.state.lock();
            if let Some(slot) = state.slots.get(scope).filter(|slot| slot.read > asked) {
                return Ok(slot.definition.clone());
            }
            state.tick()
        };
        let definition = self.config.get(scope).await?.map(|stored| Arc::new(stored.value));
        if let Some(new) = &definition {
            self.reload_topics_first(scope, new).await?;
        }
        self.state.lock().install(scope, definition.clone(), began);
        Ok(definition)
    }

    /// Before a merge shortens what a tenant or a namespace keeps, it sets what they had on the topics below.
    /// No topic may be seen under the new policies without that, or a partition would apply them.
    fn reload_topics_first(&self, scope: &Scope, new: &Definition) -> BoxFuture<'_, Result<()>> {
        let state = self.state.lock();
        let old = state.slots.get(scope).and_then(|slot| slot.definition.as_ref());
        let is_merged = |old: &&Arc<Definition>| {
            old.policies != new.policies && !new.ancestry.is_deliberate_since(&old.ancestry)
        };
        let mut topics = Vec::new();
        if !matches!(scope, Scope::Topic(_)) && old.filter(is_merged).is_some() {
            let cached = state.names.values().map(|name| Scope::Topic(name.clone()));
            topics.extend(cached.filter(|topic| topic.lineage().contains(scope)));
        }
        let reload = move |topic: Scope| async move { self.reload(&topic).await.map(drop) };
        stream::iter(topics).map(reload).buffered(READS_AT_ONCE).try_collect().boxed()
    }

    pub(crate) fn holds(&self, scope: &Scope) -> bool {
        self.state.lock().slots.contains_key(scope)
    }

    pub(crate) fn scopes(&self) -> Vec<Scope> {
        self.state.lock().slots.keys().cloned().collect()
    }

    pub(crate) fn name_of(&self, id: TopicId) -> Option<TopicName> {
        self.state.lock().names.get(&id).cloned()
    }
}

impl Slot {
    fn topic_id(&self) -> Option<TopicId> {
        Some(self.definition.as_ref()?.topic?.id)
    }

    fn is_being_read(&self) -> bool {
        Arc::strong_count(&self.turn) > 1
    }
}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn touch(&mut self, scope: &Scope) -> Option<Arc<Definition>> {
        let now = self.tick();
        let slot = self.slots.get_mut(scope).filter(|slot| slot.definition.is_some())?;
        slot.used = now;
        slot.definition.clone()
    }

    fn enter(&mut self, scope: &Scope, capacity: usize) -> (Arc<tokio::sync::Mutex<()>>, u64) {
        if self.slots.len() >= capacity && !self.slots.contains_key(scope) {
            self.evict();
        }
        let now = self.tick();
        (self.slots.entry(scope.clone()).or_default().turn.clone(), now)
    }

    fn install(&mut self, scope: &Scope, definition: Option<Arc<Definition>>, began: u64) {
        let Some(slot) = self.slots.get_mut(scope) else { return };
        if let Some(id) = slot.topic_id() {
            forget_name(&mut self.names, id, scope);
        }
        // A name that does not exist counts as never used, so that bad lookups cannot push real ones out.
        slot.used = match (&slot.definition, &definition) {
            (_, None) => 0,
            (None, Some(_)) => began,
            (Some(_), Some(_)) => slot.used,
        };
        (slot.definition, slot.read) = (definition, began);
        if let (Some(id), Scope::Topic(name)) = (slot.topic_id(), scope) {
            self.names.insert(id, name.clone());
        }
    }

    /// Drops the least recently used eighth, which spreads the cost of finding it.
    fn evict(&mut self) {
        let mut uses: Vec<_> = self.slots.values().map(|slot| slot.used).collect();
        let threshold = *uses.select_nth_unstable(self.slots.len() / 8).1;
        for (scope, slot) in
            self.slots.extract_if(.., |_, slot| slot.used <= threshold && !slot.is_being_read())
        {
            if let Some(id) = slot.topic_id() {
                forget_name(&mut self.names, id, &scope);
            }
        }
    }
}

/// A topic that is restored keeps its id, which may therefore have another name by now.
fn forget_name(names: &mut BTreeMap<TopicId, TopicName>, id: TopicId, scope: &Scope) {
    if matches!(scope, Scope::Topic(name) if names.get(&id) == Some(name)) {
        names.remove(&id);
    }
}
