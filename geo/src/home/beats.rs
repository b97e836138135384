//! How a broker knows that another region is alive: it answers on the link, or it holds a lease in the global store.
//!
//! Each answer also lists that region's brokers, for clients to be sent to, and has the home records if the two differ.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_broker::Broker;
use geminga_metadata::{Metadata, Record, Session};
use geminga_protocol::rpc::{Json, context};
use geminga_protocol::{Error, Region, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::for_each_current;
use super::wire::{Beat, Pulse};
use crate::geo::Shared;
use crate::link::connections::promptly;

const BEAT_EVERY: Duration = Duration::from_millis(250);
/// A region that has been silent for longer than this does not count as being in touch.
const IN_TOUCH: Duration = Duration::from_secs(2);
const DISTANCE_STEP: Duration = Duration::from_millis(10);
/// In the global store, followed by a region and one of its brokers.
const ALIVE: &str = "alive/";

#[derive(Serialize, Deserialize)]
struct Alive {}

impl Record for Alive {
    const KIND: &'static str = "live broker";
}

pub(crate) struct Beats {
    global: Metadata,
    lease: Session,
    heard: Mutex<BTreeMap<Region, Heard>>,
}

#[derive(Clone, Copy)]
struct Heard {
    /// When it last answered or, if it never has, was first asked.
    last: Instant,
    /// Its holdings, and since when it has been in touch with those.
    contact: Option<(u64, Instant)>,
    /// The shortest that an answer has taken since then.
    round_trip: Duration,
}

impl Beats {
    pub fn new(global: &Metadata) -> Self {
        Self { global: global.clone(), lease: Session::new(global.clone()), heard: Mutex::default() }
    }

    /// For how long a region has not answered.
    pub fn silence(&self, region: &Region) -> Duration {
        self.heard.lock().get(region).map_or(Duration::ZERO, |heard| heard.last.elapsed())
    }

    /// A region's holdings and since when it has been in touch, if it is.
    pub fn contact(&self, region: &Region) -> Option<(u64, Instant)> {
        self.heard.lock().get(region).filter(|heard| heard.last.elapsed() < IN_TOUCH)?.contact
    }

    /// Whether a region has yet to answer for the first time, and has not had long to.
    pub fn is_being_asked_first(&self, region: &Region) -> bool {
        self.heard
            .lock()
            .get(region)
            .is_none_or(|heard| heard.contact.is_none() && heard.last.elapsed() < IN_TOUCH)
    }

    /// How far away a region is that is in touch. Regions that are about as far have the same distance.
    pub fn distance(&self, region: &Region) -> Option<u128> {
        self.contact(region)?;
        Some(self.heard.lock().get(region)?.round_trip.as_millis() / DISTANCE_STEP.as_millis())
    }

    /// Whether this broker's lease in the global store is known to be alive.
    pub fn has_lease(&self) -> bool {
        self.lease.status().confirmed
    }

    /// Whether every broker of a region has lost its lease.
    pub async fn has_lapsed(&self, region: &Region) -> Result<bool> {
        Ok(self.global.list_keys(&format!("{ALIVE}{region}/"), None, 1).await?.items.is_empty())
    }

    fn note_answer(&self, region: &Region, holdings: u64, asked: Instant) {
        let unbroken = self.contact(region).filter(|(known, _)| *known == holdings);
        let (mut heard, last) = (self.heard.lock(), Instant::now());
        let shortest =
            heard.get(region).filter(|_| unbroken.is_some()).map_or(Duration::MAX, |it| it.round_trip);
        let contact = unbroken.or(Some((holdings, last)));
        heard.insert(region.clone(), Heard { last, contact, round_trip: shortest.min(last - asked) });
    }
}

pub(super) async fn run(geo: &Shared, broker: &Broker) {
    let beats = &geo.beats;
    beats.lease.hold(&format!("{ALIVE}{}/{}", geo.region, broker.address()), &Alive {});
    let others = || geo.regions.borrow().keys().filter(|region| **region != geo.region).cloned().collect();
    let listen = |region: Region| async move {
        beats.heard.lock().entry(region.clone()).or_insert(Heard {
            last: Instant::now(),
            contact: None,
            round_trip: Duration::MAX,
        });
        let is_a_home = || geo.homes.all().iter().any(|(_, home)| home.region == region);
        let (mut changes, mut was_a_home) = (geo.homes.watch(), false);
        loop {
            let Err(error) = beat(geo, &region).await else {
                was_a_home = is_a_home();
                sleep(BEAT_EVERY).await;
                continue;
            };
            tracing::trace!("{region} does not answer: {error}");
            // Kafka's clients ask any broker that they are told of, and each try at a lost one costs them a time-out. Any
            // other silent region stays listed, since it may be this one that is cut off.
            if was_a_home && !is_a_home() {
                geo.homes.forget_brokers(&region);
            }
            drop(timeout(BEAT_EVERY, changes.changed()).await);
        }
    };
    futures::join!(beats.lease.run(), for_each_current(others, listen));
}

/// Like [`beat`], for a caller that cannot wait long.
pub(super) async fn beat_within(geo: &Shared, region: &Region, wait: Duration) -> Result<Pulse> {
    timeout(wait, beat(geo, region))
        .await
        .map_err(|_| Error::unavailable(format!("{region} does not answer")))?
}

/// Asks a region once, and takes in what it says.
async fn beat(geo: &Shared, region: &Region) -> Result<Pulse> {
    let peer = geo.link(region)?.control(geo).await?;
    let asked = Instant::now();
    let Json(pulse) = promptly(peer.beat(context(), Json(Beat { homes: digest(geo) }))).await?;
    geo.beats.note_answer(region, pulse.holdings, asked);
    geo.homes.note_brokers(region, pulse.brokers.clone().into());
    for (namespace, home) in &pulse.homes {
        geo.homes.adopt(namespace, home).await?;
    }
    Ok(pulse)
}

pub(crate) async fn answer(geo: &Shared, broker: &Broker, beat: Beat) -> Result<Pulse> {
    Ok(Pulse {
        holdings: geo.lineage.holdings().await?,
        has_store: broker.is_in_touch(),
        brokers: BTreeMap::clone(&broker.members()),
        homes: if beat.homes == digest(geo) { Vec::new() } else { geo.homes.records() },
    })
}

fn digest(geo: &Shared) -> u64 {
    geo.homes.records().iter().fold(0, |sum, (_, home)| sum.wrapping_add(home.edit))
}
