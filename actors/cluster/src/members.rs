//! This broker among the others: who is alive, and who should own what.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use geminga_catalog::{INTERNAL_PARTITIONS, Topic};
use geminga_metadata::{Metadata, Session, View};
use geminga_protocol::messaging::Route;
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, TopicId};
use parking_lot::Mutex;

use crate::assignment;
use crate::records::{MEMBERS, Member, Owner};
use crate::{BrokerList, Brokers, Homes};

/// How many topics' assignments are kept.
const ASSIGNMENTS_MAX: usize = 1024;

pub struct Cluster {
    pub me: Owner,
    pub session: Session,
    pub members: View<Member>,
    pub homes: Arc<Homes>,
    listeners: BTreeMap<String, String>,
    zone: Option<String>,
    draining: AtomicBool,
    assignments: Mutex<Assignments>,
    /// While this broker is cut off from the store, what another has said in place of `members`: each broker that takes
    /// partitions, with its listeners.
    pub(crate) told_by_peer: Mutex<Option<BTreeMap<String, BTreeMap<String, String>>>>,
}

/// By a topic's seed and its count of partitions: the brokers that they were shared among, and each one's owner. A standby
/// has two, of its own brokers and of its home's.
type Assignments = BTreeMap<(TopicId, u32), Vec<(Vec<String>, Arc<[u32]>)>>;

impl Cluster {
    pub fn join(
        metadata: &Metadata,
        me: Owner,
        listeners: BTreeMap<String, String>,
        zone: Option<String>,
        homes: Arc<Homes>,
    ) -> Self {
        let (session, members) = (Session::new(metadata.clone()), View::new(metadata.clone(), MEMBERS));
        let cluster = Self {
            me,
            session,
            members,
            homes,
            listeners,
            zone,
            draining: false.into(),
            assignments: Mutex::default(),
            told_by_peer: Mutex::default(),
        };
        cluster.announce();
        cluster
    }

    /// Gives up this broker's share. It stays a member, so that others wait for it to hand over.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.announce();
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    fn announce(&self) {
        self.session.hold(&format!("{MEMBERS}{}", self.me.address), &self.own_member());
    }

    fn own_member(&self) -> Member {
        Member {
            boot_id: self.me.boot_id,
            draining: self.is_draining(),
            listeners: self.listeners.clone(),
            zone: self.zone.clone(),
        }
    }

    pub fn listener_of(&self, broker: &str, listener: &str) -> Option<String> {
        if let Some(listeners) = self.told_by_peer.lock().as_ref().and_then(|told| told.get(broker)) {
            return listeners.get(listener).cloned();
        }
        match broker == self.me.address {
            true => self.listeners.get(listener).cloned(),
            false => self.members.current().get(broker)?.value.listeners.get(listener).cloned(),
        }
    }

    pub fn zone_of(&self, broker: &str) -> Option<String> {
        match broker == self.me.address {
            true => self.zone.clone(),
            false => self.members.current().get(broker)?.value.zone.clone(),
        }
    }

    /// Whether the metadata store is answering, as far as is known.
    pub fn is_in_touch(&self) -> bool {
        self.session.status().confirmed
    }

    /// The brokers that take partitions, in order. This one counts even while its lease is being replaced.
    pub fn brokers(&self) -> Vec<String> {
        if let Some(told) = &*self.told_by_peer.lock() {
            return told.keys().cloned().collect();
        }
        let members = self.members.current();
        let others =
            members.iter().filter(|(address, member)| !member.value.draining && **address != self.me.address);
        let mut brokers: Vec<_> = others.map(|(address, _)| address.clone()).collect();
        if !self.is_draining() {
            brokers
                .insert(brokers.partition_point(|other| *other < self.me.address), self.me.address.clone());
        }
        brokers
    }

    /// What other regions are told, so that they can send clients here.
    pub fn list_for_standbys(&self) -> Brokers {
        let member = |broker: String| {
            let listed = self.members.current().get(&broker).map(|stored| stored.value.clone());
            listed.or_else(|| (broker == self.me.address).then(|| self.own_member())).map(|it| (broker, it))
        };
        Arc::new(self.brokers().into_iter().filter_map(member).collect())
    }

    /// What a broker that is cut off from the store is told.
    pub fn list_for_peer(&self) -> BrokerList {
        if !self.is_in_touch() || !self.members.is_loaded() {
            return BrokerList::default();
        }
        let members = self.members.current();
        let taking = members.iter().filter(|(_, member)| !member.value.draining);
        let brokers = taking.map(|(address, member)| (address.clone(), member.value.listeners.clone()));
        BrokerList { in_touch: true, brokers: brokers.collect() }
    }

    fn owners(&self, topic: &Topic, brokers: &[String]) -> Arc<[u32]> {
        let seed = if topic.name.is_internal() {
            assignment::internal_seed(&topic.name.namespace())
        } else {
            self.homes.id_of(topic)
        };
        self.assign(seed, topic.partitions, brokers)
    }

    fn assign(&self, seed: TopicId, partitions: u32, brokers: &[String]) -> Arc<[u32]> {
        let mut kept = self.assignments.lock();
        if kept.len() >= ASSIGNMENTS_MAX {
            kept.clear();
        }
        let latest = kept.entry((seed, partitions)).or_default();
        if let Some((_, owners)) = latest.iter().find(|(among, _)| among == brokers) {
            return owners.clone();
        }
        let owners: Arc<[u32]> = assignment::assign(seed, partitions, brokers).into();
        latest.insert(0, (brokers.to_vec(), owners.clone()));
        latest.truncate(2);
        owners
    }

    /// Says who serves each partition's clients, in whichever region. `serves` is as for [`Self::route_here`].
    pub fn route(&self, topic: &Topic, serves: impl Fn(u32) -> bool) -> Result<Route> {
        let Some(brokers) = self.brokers_of_home(&topic.name.namespace())? else {
            return self.route_here(topic, serves);
        };
        let (topic_id, owners) = (self.homes.id_of(topic), self.owners(topic, &brokers).to_vec());
        Ok(Route { topic_id, brokers, owners, answered_by: Some(Route::ANOTHER_REGION) })
    }

    /// The brokers of a namespace's home, if that is another region.
    fn brokers_of_home(&self, namespace: &NamespaceName) -> Result<Option<Vec<String>>> {
        if self.homes.is_doubted(namespace) {
            return Err(Error::unavailable(format!(
                "this region is cut off, and cannot tell which is the home of {namespace}: connect to another"
            )));
        }
        let Some(home) = self.homes.elsewhere(namespace) else { return Ok(None) };
        let brokers = self.homes.brokers_of(&home);
        if brokers.is_empty() {
            return Err(Error::unavailable(format!(
                "{namespace} has its home in {home}, which has not been heard from"
            )));
        }
        Ok(Some(brokers))
    }

    /// Says who owns each partition in this region. `serves` tells whether one is serving on this broker.
    pub fn route_here(&self, topic: &Topic, serves: impl Fn(u32) -> bool) -> Result<Route> {
        let mut brokers = self.brokers();
        // Cut off from the store, it can load nothing, and does not see that others have taken its share.
        if !self.is_in_touch() && brokers.len() > 1 {
            let owners = self.owners(topic, &brokers);
            let is_own = |index: &u32| brokers[owners[*index as usize] as usize] == self.me.address;
            let mut own = (0..topic.partitions).filter(is_own).peekable();
            if own.peek().is_some() && !own.any(serves) {
                brokers.retain(|broker| *broker != self.me.address);
            }
        }
        if brokers.is_empty() || !self.members.is_loaded() {
            return Err(no_brokers());
        }
        let answered_by =
            brokers.iter().position(|address| *address == self.me.address).map(|index| index as u32);
        let topic_id = self.homes.id_of(topic);
        Ok(Route { topic_id, owners: self.owners(topic, &brokers).to_vec(), brokers, answered_by })
    }

    /// Whether this broker should own a partition.
    pub fn is_mine(&self, topic: &Topic, index: u32) -> bool {
        let brokers = self.brokers();
        let owners = self.owners(topic, &brokers);
        owners.get(index as usize).is_some_and(|owner| brokers[*owner as usize] == self.me.address)
    }

    /// The broker that should own a partition.
    pub fn owner(&self, topic: &Topic, index: u32) -> Result<String> {
        let brokers = self.known_brokers()?;
        let missing =
            || Error::new(ErrorCode::NOT_FOUND, format!("topic {} has no partition {index}", topic.name));
        let owner = *self.owners(topic, &brokers).get(index as usize).ok_or_else(missing)?;
        Ok(brokers[owner as usize].clone())
    }

    /// The broker that should run the coordinators of one of a namespace's internal partitions, in whichever region.
    pub fn coordinator(&self, namespace: &NamespaceName, index: u32) -> Result<String> {
        let brokers = self.brokers_of_home(namespace)?.map_or_else(|| self.known_brokers(), Ok)?;
        let owners = self.assign(assignment::internal_seed(namespace), INTERNAL_PARTITIONS, &brokers);
        Ok(brokers[owners[index as usize] as usize].clone())
    }

    fn known_brokers(&self) -> Result<Vec<String>> {
        Some(self.brokers())
            .filter(|brokers| !brokers.is_empty() && self.members.is_loaded())
            .ok_or_else(no_brokers)
    }

    /// Whether this is the one broker that does the region's chores.
    pub fn is_first(&self) -> bool {
        self.members.is_loaded() && self.brokers().first() == Some(&self.me.address)
    }
}

fn no_brokers() -> Error {
    Error::unavailable("the broker is starting or stopping, and knows of no other")
}
