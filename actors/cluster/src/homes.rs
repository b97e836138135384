//! What a broker knows of the namespaces that have a home, and so which of their clients it serves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::{Config, Home, Topic};
use geminga_metadata::{Contents, Metadata, View};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, Result, TopicId};
use geminga_runtime::watch;
use tokio::time::timeout;

use crate::Lineage;
use crate::records::Member;

/// How long a deposed home goes on serving while its region's store has not taken the news.
const STORE_WAIT: Duration = Duration::from_secs(1);

/// The brokers of one region that take partitions, by name.
pub type Brokers = Arc<BTreeMap<String, Member>>;

/// What a region is to a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Post {
    /// The namespace has no home, so each region serves its own clients.
    Own,
    /// It is the home, by the record with this id and in this term.
    Home { id: u64, term: u64 },
    /// A copy is loaded again after each of the region's [losses](Lineage::losses), to find out whether it is whole.
    Standby { id: u64, losses: u32 },
    /// It is the home, and must not serve: it is draining, it has lost data, or it may have been deposed.
    Suspended,
}

pub struct Homes {
    region: Region,
    config: Config,
    lineage: Arc<Lineage>,
    /// The region's copies.
    records: View<Home>,
    doubts: watch::Sender<Doubts>,
    /// As each other region last listed them. Only a region's coming or going counts as a change.
    others: watch::Sender<BTreeMap<Region, Brokers>>,
}

/// Why a broker may not go by its region's records.
#[derive(Default)]
struct Doubts {
    /// Whether it has tried to learn of later records since it started. The region may have been deposed, or restored.
    has_asked: bool,
    /// The namespaces of which it cannot tell whether a standby has taken over.
    cut_off: BTreeSet<NamespaceName>,
    /// The terms that it has heard of, and that its region's store has failed to take.
    terms: BTreeMap<NamespaceName, u64>,
}

/// Tells when any namespace's record or [`Post`] may have changed, or the regions whose brokers are known.
pub struct HomesWatch {
    records: watch::Receiver<Contents<Home>>,
    doubts: watch::Receiver<Doubts>,
    others: watch::Receiver<BTreeMap<Region, Brokers>>,
}

impl HomesWatch {
    pub async fn changed(&mut self) {
        tokio::select! {
            biased;
            Ok(()) = self.records.changed() => {}
            Ok(()) = self.doubts.changed() => {}
            Ok(()) = self.others.changed() => {}
            else => std::future::pending().await,
        }
    }
}

impl Homes {
    /// Reads nothing yet.
    pub fn new(metadata: &Metadata, region: Region, lineage: Arc<Lineage>) -> Self {
        let config = Config::local(metadata);
        Self {
            records: View::new(config.metadata().clone(), Home::PREFIX),
            doubts: watch::Sender::default(),
            others: watch::Sender::default(),
            region,
            config,
            lineage,
        }
    }

    /// Follows the region's store for as long as it is polled.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        self.records.run()
    }

    pub fn watch(&self) -> HomesWatch {
        HomesWatch {
            records: self.records.watch(),
            doubts: self.doubts.subscribe(),
            others: self.others.subscribe(),
        }
    }

    pub async fn refresh(&self) -> Result<()> {
        Ok(self.records.refresh().await.map(drop)?)
    }

    /// Every record, those that are over too.
    pub fn records(&self) -> Vec<(NamespaceName, Home)> {
        let records = self.records.current();
        records.iter().filter_map(|(name, it)| Some((name.parse().ok()?, it.value.clone()))).collect()
    }

    /// The namespaces that have a home, in order.
    pub fn all(&self) -> Vec<(NamespaceName, Home)> {
        self.records().into_iter().filter(|(_, home)| !home.is_over).collect()
    }

    pub fn of(&self, namespace: &NamespaceName) -> Option<Home> {
        self.look_at(namespace, Home::clone)
    }

    /// Like [`Self::of`], with no copy made.
    pub fn look_at<T>(&self, namespace: &NamespaceName, look: impl FnOnce(&Home) -> T) -> Option<T> {
        let records = self.records.current();
        records.get(namespace.as_str()).map(|stored| &stored.value).filter(|home| !home.is_over).map(look)
    }

    /// Brings what is known of one namespace up to what the region's store has. It says whether that has a record.
    pub async fn read(&self, namespace: &NamespaceName) -> Result<bool> {
        let stored = self.config.home(namespace).await?;
        if stored.as_ref() != self.records.current().get(namespace.as_str()) {
            self.refresh().await?;
        }
        Ok(stored.is_some())
    }

    /// Takes in a record that the global store has had, unless a later one is known.
    pub async fn adopt(&self, namespace: &NamespaceName, home: &Home) -> Result<()> {
        if self.records.current().get(namespace.as_str()).is_some_and(|known| !home.supersedes(&known.value))
        {
            return Ok(());
        }
        let deposes = |known: &Home| known.region == self.region && known.term < home.term;
        let keep = || self.config.keep_home(namespace, home);
        if self.look_at(namespace, deposes) == Some(true)
            && !matches!(timeout(STORE_WAIT, keep()).await, Ok(Ok(_)))
        {
            self.doubts.send_modify(|doubts| _ = doubts.terms.insert(namespace.clone(), home.term));
        }
        keep().await?;
        self.refresh().await
    }

    pub fn doubt(&self, namespaces: BTreeSet<NamespaceName>) {
        self.doubts
            .send_if_modified(|doubts| std::mem::replace(&mut doubts.cut_off, namespaces) != doubts.cut_off);
    }

    /// Lets this broker serve the namespaces whose home its region is.
    pub fn note_asked(&self) {
        self.doubts.send_if_modified(|doubts| !std::mem::replace(&mut doubts.has_asked, true));
    }

    /// Whether the home may have moved, though this region's record does not say so.
    pub fn is_doubted(&self, namespace: &NamespaceName) -> bool {
        let doubts = self.doubts.borrow();
        let is_behind = |heard: &u64| self.look_at(namespace, |known| known.term < *heard) == Some(true);
        doubts.cut_off.contains(namespace) || doubts.terms.get(namespace).is_some_and(is_behind)
    }

    pub fn post(&self, namespace: &NamespaceName) -> Post {
        let post = |home: &Home| {
            if home.region != self.region {
                return Post::Standby { id: home.id, losses: self.lineage.losses() };
            }
            let has_it_all = home.in_sync.get(&self.region).copied() == self.lineage.known_holdings();
            let has_asked = self.doubts.borrow().has_asked;
            match has_it_all && has_asked && !home.is_draining && !self.is_doubted(namespace) {
                true => Post::Home { id: home.id, term: home.term },
                false => Post::Suspended,
            }
        };
        self.look_at(namespace, post).unwrap_or(Post::Own)
    }

    /// Fails, with an error that says to look again, unless this region serves a namespace's clients.
    pub fn check_serves(&self, namespace: &NamespaceName) -> Result<()> {
        let message = match self.post(namespace) {
            Post::Own | Post::Home { .. } => return Ok(()),
            Post::Standby { .. } => format!("this region is a standby of {namespace}: look the partition up"),
            Post::Suspended => format!("the home of {namespace} is changing: look the partition up"),
        };
        Err(Error::new(ErrorCode::NOT_OWNER, message))
    }

    /// The id by which clients and coordinators know a topic. With a home, that is the same in every region.
    pub fn id_of(&self, topic: &Topic) -> TopicId {
        topic
            .incarnation
            .filter(|it| *it != topic.id && self.of(&topic.name.namespace()).is_some())
            .unwrap_or(topic.id)
    }

    /// A namespace's home, if that is another region.
    pub fn elsewhere(&self, namespace: &NamespaceName) -> Option<Region> {
        self.look_at(namespace, |home| home.region.clone()).filter(|home| *home != self.region)
    }

    pub fn note_brokers(&self, region: &Region, brokers: Brokers) {
        // A region whose last broker is stopping will be back at the same addresses, if at any.
        if !brokers.is_empty() {
            self.others.send_if_modified(|others| others.insert(region.clone(), brokers).is_none());
        }
    }

    pub fn forget_brokers(&self, region: &Region) {
        self.others.send_if_modified(|others| others.remove(region).is_some());
    }

    /// The names of another region's brokers, in order.
    pub fn brokers_of(&self, region: &Region) -> Vec<String> {
        self.others.borrow().get(region).into_iter().flat_map(|brokers| brokers.keys().cloned()).collect()
    }

    /// A broker of another region.
    pub fn member(&self, broker: &str) -> Option<Member> {
        self.others.borrow().values().find_map(|brokers| brokers.get(broker).cloned())
    }
}
