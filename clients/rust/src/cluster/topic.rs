//! One life of a topic, and calls to its partitions wherever they move, in whichever region the client uses.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use geminga_protocol::messaging::{MessagingClient, PartitionRef, Route};
use geminga_protocol::rpc::context;
use parking_lot::Mutex;

use super::{Cluster, HEDGE, Link, Patience, RegionSession, Repeat, Service, answer, retry};
use crate::{Error, ErrorCode, Remedy, Result, TopicId, TopicName};

/// How many partitions one operation deals with at a time.
const FAN_OUT: usize = 32;

pub(crate) struct Topic {
    pub cluster: Arc<Cluster>,
    pub name: TopicName,
    pub schemas: crate::schemas::Fetched,
    /// Whether it is only read, which a standby lets a client do without going to the home.
    is_only_read: bool,
    /// If set, calls are made during this stay or not at all.
    pin: Option<RegionSession>,
    known: Mutex<Known>,
    /// Held during a lookup, so that a thousand partitions that lose their broker make only one.
    looking: tokio::sync::Mutex<()>,
}

/// What a lookup is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To use a topic that is made if there is none.
    Create,
    Use,
    Read,
}

#[derive(Clone)]
struct Known {
    /// When the rest was learnt.
    stay: RegionSession,
    id: TopicId,
    /// Each partition's broker. It never shrinks.
    owners: Vec<Arc<str>>,
    lookups: u64,
    last_lookup: Result<()>,
}

impl Topic {
    pub async fn open(cluster: &Arc<Cluster>, name: TopicName, create: bool) -> Result<Arc<Self>> {
        Self::open_for(cluster, name, if create { Purpose::Create } else { Purpose::Use }).await
    }

    pub async fn open_for_reading(cluster: &Arc<Cluster>, name: TopicName) -> Result<Arc<Self>> {
        Self::open_for(cluster, name, Purpose::Read).await
    }

    async fn open_for(cluster: &Arc<Cluster>, name: TopicName, purpose: Purpose) -> Result<Arc<Self>> {
        let attempt = |_| look_up(cluster, cluster.stay(), &name, purpose);
        let known = Mutex::new(retry(cluster.patience(), Repeat::Safe, attempt).await?);
        Ok(Arc::new(Self {
            cluster: cluster.clone(),
            name,
            is_only_read: purpose == Purpose::Read,
            pin: None,
            known,
            schemas: Default::default(),
            looking: Default::default(),
        }))
    }

    /// The topic in the present region alone, for calls that carry offsets. They fail once the client moves.
    pub fn pinned(&self) -> Self {
        let (cluster, name, known) = (self.cluster.clone(), self.name.clone(), self.known.lock().clone());
        Self {
            is_only_read: self.is_only_read,
            pin: Some(cluster.stay()),
            cluster,
            name,
            known: known.into(),
            schemas: Default::default(),
            looking: Default::default(),
        }
    }

    pub fn id(&self) -> TopicId {
        self.known.lock().id
    }

    pub fn partitions(&self) -> u32 {
        self.known.lock().owners.len() as u32
    }

    /// The error for a partition that the topic does not have.
    pub fn no_partition(&self, index: u32) -> Error {
        let message =
            format!("topic {} has no partition {index}: it has {}, from 0", self.name, self.partitions());
        Error::new(ErrorCode::NOT_FOUND, message)
    }

    /// Looks the topic up again. `NOT_FOUND` means that this life of it is over.
    pub async fn refresh(&self) -> Result<()> {
        let seen = self.known.lock().lookups;
        let _turn = self.looking.lock().await;
        if self.known.lock().lookups == seen {
            let stay = self.cluster.stay();
            let purpose = if self.is_only_read { Purpose::Read } else { Purpose::Use };
            let found = look_up(&self.cluster, stay, &self.name, purpose).await;
            let mut known = self.known.lock();
            known.lookups += 1;
            known.last_lookup = self.take_in(&mut known, stay, found);
        }
        self.known.lock().last_lookup.clone()
    }

    fn take_in(&self, known: &mut Known, stay: RegionSession, found: Result<Known>) -> Result<()> {
        let has_moved = known.stay != stay;
        let Known { id, owners, .. } = found.map_err(|error| {
            // A region may not have heard of the topic yet.
            let is_early = has_moved && stay.since.elapsed() < self.cluster.settings.timeout;
            match error.code() {
                ErrorCode::NOT_FOUND if is_early => Error::unavailable(error.to_string()),
                _ => error,
            }
        })?;
        if has_moved && owners.len() < known.owners.len() {
            return Err(Error::unavailable(format!("the region lacks some partitions of {}", self.name)));
        }
        if !has_moved && id != known.id {
            let message = format!("topic {} was deleted and made again: open it anew", self.name);
            return Err(Error::new(ErrorCode::NOT_FOUND, message));
        }
        (known.stay, known.id) = (stay, id);
        // A broker that is behind may know of fewer partitions.
        let replaced = ..owners.len().min(known.owners.len());
        known.owners.splice(replaced, owners);
        Ok(())
    }

    /// Waits until the topic has more than `known` partitions, and returns how many.
    pub async fn grown_past(&self, known: u32) -> u32 {
        loop {
            tokio::time::sleep(self.cluster.settings.discovery_interval).await;
            if self.refresh().await.is_ok() && self.partitions() > known {
                return self.partitions();
            }
        }
    }

    /// Makes a call that any broker answers, with the id that the present region has for the topic.
    pub async fn ask_any<S: Service, T, F>(&self, call: impl Fn(Link<S>, TopicId) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if self.known.lock().stay != self.cluster.stay() {
            self.refresh().await?;
        }
        let Known { stay, id, .. } = *self.known.lock();
        Ok(self.cluster.ask_during(stay, |link| call(link, id)).await?.1)
    }

    /// Makes a call at a partition's owner, and again wherever the partition goes.
    pub async fn at_owner<S: Service, T, F>(
        &self,
        index: u32,
        patience: Patience,
        repeat: Repeat,
        call: impl Fn(Link<S>, PartitionRef) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.attach(index, patience, repeat, |link, partition, _| call(link, partition)).await
    }

    /// Like [`Self::at_owner`], for a call that has to know during which stay it is made.
    pub async fn attach<S: Service, T, F>(
        &self,
        index: u32,
        patience: Patience,
        repeat: Repeat,
        call: impl Fn(Link<S>, PartitionRef, RegionSession) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let call = &call;
        let tries = retry(patience, repeat, |failed_before| {
            let stay = self.pin.unwrap_or_else(|| self.cluster.stay());
            self.cluster.during(stay, async move {
                if failed_before || self.known.lock().stay != stay {
                    self.refresh_unless_gone().await?;
                }
                let (link, partition) = self.link(index, stay).await?;
                call(link, partition, stay).await
            })
        });
        // Boxed, since the futures of all that opens or attaches would otherwise each hold several of these.
        let tries = Box::pin(tries);
        match self.pin {
            Some(stay) => self.cluster.during(stay, tries).await,
            None => tries.await,
        }
    }

    /// Runs `work` for each of `partitions`, several at a time, and returns the results in order.
    pub async fn fan_out<T, F>(
        partitions: impl IntoIterator<Item = u32>,
        work: impl FnMut(u32) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        futures::stream::iter(partitions).map(work).buffered(FAN_OUT).try_collect().await
    }

    /// After a lookup that got no answer, the owners last heard of are still worth a try.
    async fn refresh_unless_gone(&self) -> Result<()> {
        self.refresh()
            .await
            .or_else(|error| if error.code() == ErrorCode::NOT_FOUND { Err(error) } else { Ok(()) })
    }

    /// Connects to a partition's owner. A frozen one is left as soon as the partition has another.
    async fn link<S: Service>(&self, index: u32, stay: RegionSession) -> Result<(Link<S>, PartitionRef)> {
        let owner = || {
            let known = self.known.lock();
            if known.stay != stay {
                let failure = known.last_lookup.clone().err();
                return Err(failure.unwrap_or_else(|| Error::unavailable("the client is changing region")));
            }
            Ok(known.owners.get(index as usize).map(|address| (address.clone(), known.id)))
        };
        loop {
            let (address, topic_id) = owner()?.ok_or_else(|| self.no_partition(index))?;
            let moved = async {
                while owner()?.is_some_and(|(now, _)| now == address) {
                    tokio::time::sleep(HEDGE).await;
                    self.refresh_unless_gone().await?;
                }
                Result::<()>::Ok(())
            };
            tokio::select! {
                biased;
                link = self.cluster.link(&address) => {
                    return Ok((link?, PartitionRef { topic: self.name.clone(), topic_id, index }));
                }
                moved = moved => moved?,
            }
        }
    }
}

async fn look_up(
    cluster: &Cluster,
    stay: RegionSession,
    name: &TopicName,
    purpose: Purpose,
) -> Result<Known> {
    let call = |link: Link<MessagingClient>| async move {
        let route = answer(link.lookup(context(), name.clone(), purpose == Purpose::Create).await);
        let may_be_a_standby = match &route {
            Ok(route) => route.answered_by == Some(Route::ANOTHER_REGION),
            Err(error) => error.remedy() == Remedy::Retry,
        };
        if purpose == Purpose::Read && may_be_a_standby {
            return answer(link.lookup_for_reading(context(), name.clone()).await).or(route);
        }
        route
    };
    let (reached, Route { topic_id, brokers, owners, answered_by }) = cluster.ask_during(stay, call).await?;
    let mut brokers: Vec<Arc<str>> = brokers.into_iter().map(Into::into).collect();
    // The address that a broker advertises may not be the one that works from here.
    if let Some(address) = answered_by.and_then(|index| brokers.get_mut(index as usize)) {
        *address = reached;
    }
    // The home's brokers would answer for the client's other namespaces too, as another region.
    if answered_by != Some(Route::ANOTHER_REGION) {
        cluster.regions.addresses(stay.region).lock().learn(&brokers);
    }
    let owners: Option<Vec<_>> = owners.iter().map(|index| brokers.get(*index as usize).cloned()).collect();
    let ownerless = || Error::unavailable(format!("a partition of {name} has no broker"));
    let owners = owners.filter(|owners| !owners.is_empty()).ok_or_else(ownerless)?;
    Ok(Known { stay, id: topic_id, owners, lookups: 0, last_lookup: Ok(()) })
}
