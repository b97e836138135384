//! The connections to one region's brokers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::rpc::{self, Connection, ServiceId, Tagged, context};
use geminga_protocol::{Error, Region, Result};
use parking_lot::Mutex;
use tarpc::client::RpcError;
use tokio::time::{Instant, timeout};

use super::bond::Bonding;
use crate::geo::Shared;
use crate::wire::{Hello, PeerClient};

/// How long a call that moves no entries may take. It covers the loading of a partition.
const ANSWER_WAIT: Duration = Duration::from_secs(15);

pub(crate) type Peer = Arc<Connection<PeerClient>>;

/// Each has a connection of its own, so that an ack never waits behind entries. That of entries is a
/// [bond](super::bond).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Control,
    Data,
}

/// The last attempt to connect, and when it ended.
type Slot = Arc<tokio::sync::Mutex<Option<(Result<Peer>, Instant)>>>;

pub(crate) struct Connections {
    region: Region,
    slots: Mutex<BTreeMap<(String, Lane), Slot>>,
    /// The region's brokers, as one of them last listed them.
    told: Mutex<Vec<String>>,
}

impl Connections {
    pub fn new(region: Region) -> Self {
        Self { region, slots: Mutex::default(), told: Mutex::default() }
    }

    /// Where the region's brokers may be.
    pub fn addresses(&self, geo: &Shared) -> Vec<String> {
        let mut addresses = self.told.lock().clone();
        addresses
            .extend(geo.regions.borrow().get(&self.region).into_iter().flat_map(|info| info.peers.clone()));
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// A connection that has said hello. Those who ask during an attempt share its outcome.
    pub async fn get(&self, geo: &Shared, address: &str, lane: Lane) -> Result<Peer> {
        let (asked, slot) = (Instant::now(), self.slot(address, lane));
        let mut slot = slot.lock().await;
        match &*slot {
            Some((Ok(peer), _)) if !peer.is_closed() => Ok(peer.clone()),
            Some((Err(error), ended)) if *ended > asked => Err(error.clone()),
            _ => slot.insert((self.connect(geo, address, lane).await, Instant::now())).0.clone(),
        }
    }

    fn slot(&self, address: &str, lane: Lane) -> Slot {
        let mut slots = self.slots.lock();
        let is_open = |slot: &Slot| {
            slot.try_lock().is_ok_and(|last| matches!(&*last, Some((Ok(peer), _)) if !peer.is_closed()))
        };
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_open(slot));
        slots.entry((address.into(), lane)).or_default().clone()
    }

    async fn connect(&self, geo: &Shared, address: &str, lane: Lane) -> Result<Peer> {
        geo.sole.cleared().await;
        let hello = Hello {
            from: geo.region.to_string(),
            to: self.region.to_string(),
            incarnation: geo.lineage.incarnation().await?,
            witnessed: geo.witness.latest(&self.region).await?.map(Into::into),
        };
        let network = match lane {
            Lane::Control => geo.env.network.clone(),
            Lane::Data => Arc::new(Bonding(geo.env.network.clone(), geo.env.rng.u64())),
        };
        let peer: Connection<PeerClient> = rpc::connect(&*network, address, ServiceId::LINK)
            .await
            .map_err(|error| Error::unavailable(format!("cannot reach {address}: {error}")))?;
        let Tagged(welcome) = promptly(peer.hello(context(), Tagged(hello))).await.map_err(|error| {
            Error::new(error.code(), format!("{address} did not accept the link: {error}"))
        })?;
        if let Some(seen) = welcome.witnessed {
            geo.lineage.confront(seen.into(), self.region.as_str()).await?;
        }
        if self.region != geo.region {
            geo.records.meet(&self.region, welcome.incarnation).await?;
        }
        *self.told.lock() = welcome.peers;
        Ok(Arc::new(peer))
    }
}

/// A call's outcome, with a broken connection as one more error.
pub(crate) fn answer<T>(outcome: Result<Result<T>, RpcError>) -> Result<T> {
    outcome.map_err(|_| Error::unavailable("the connection broke"))?
}

/// Like [`answer`], for a call that must not take long.
pub(crate) async fn promptly<T>(call: impl Future<Output = Result<Result<T>, RpcError>>) -> Result<T> {
    let late = |_| Error::unavailable(format!("no answer came within {ANSWER_WAIT:?}"));
    answer(timeout(ANSWER_WAIT, call).await.map_err(late)?)
}
