//! Which of the source's topics are copied, and into which topics here.

use std::collections::{BTreeMap, BTreeSet};

use geminga_catalog::Topic;
use geminga_protocol::{Error, Offset, Result, TopicName};

use crate::findings::{Findings, Kind};
use crate::kafka::layout::SourceTopic;
use crate::kafka::partitions::{self, Bound, Place};
use crate::source::Source;

/// The source as it was at one moment.
pub(crate) struct Plan {
    /// The source's.
    pub brokers: Vec<String>,
    /// Whether some of its groups have none.
    pub lacks_a_coordinator: bool,
    /// By their names at the source.
    pub topics: BTreeMap<String, Pair>,
    /// The names of all its topics, copied or not.
    pub listed: BTreeSet<String>,
    /// Why some are not copied.
    pub findings: Findings,
}

pub(crate) struct Pair {
    pub name: TopicName,
    pub there: SourceTopic,
    /// `None` until it has been made.
    pub here: Option<Topic>,
}

impl Plan {
    pub async fn read(source: &Source) -> Result<Self> {
        let layout = source.layout().await?;
        let listed = layout.topics.keys().cloned().collect();
        let mut plan = Self {
            brokers: layout.brokers,
            lacks_a_coordinator: layout.lacks_a_coordinator,
            topics: BTreeMap::new(),
            listed,
            findings: Findings::default(),
        };
        for (local_name, there) in layout.topics {
            if source.wants(&local_name) {
                plan.add(source, local_name, there).await?;
            }
        }
        Ok(plan)
    }

    async fn add(&mut self, source: &Source, local_name: String, there: Result<SourceTopic>) -> Result<()> {
        let name = format!("{}/{local_name}", source.namespace).parse::<TopicName>();
        let name = name.map_err(|error| Error::invalid(format!("{error}, or leave it out with --topics")));
        let (name, there) = match name.and_then(|name| Ok((name, there?))) {
            Ok(found) => found,
            Err(error) => {
                self.findings.fail(format_args!("topic {local_name}"), &error);
                return Ok(());
            }
        };
        match source.broker.catalog().mirrored_topic(&name).await? {
            Some((_, copied)) if copied.as_ref() != Some(&there.id) => self.findings.add(
                Kind::Remade,
                format_args!(
                    "Kafka's topic {local_name} is not the one that {name} holds, and is not copied. To copy it \
                     anew, run `geminga topic delete {name}`"
                ),
            ),
            here => drop(self.topics.insert(local_name, Pair { name, there, here: here.map(|(topic, _)| topic) })),
        }
        Ok(())
    }

    pub fn partitions(&self) -> u64 {
        self.topics.values().map(|pair| pair.there.leaders.len() as u64).sum()
    }

    pub fn has(&self, topic: &str, index: u32) -> bool {
        self.topics.get(topic).is_some_and(|pair| (index as usize) < pair.there.leaders.len())
    }

    /// Every partition.
    pub fn places(&self) -> Vec<Place> {
        let mut places = Vec::new();
        for (topic, pair) in &self.topics {
            for (index, leader) in (0..).zip(&pair.there.leaders) {
                places.push(Place { topic: topic.clone(), index, leader_epoch: leader.epoch });
            }
        }
        places
    }

    /// The partitions that exist here and are this broker's.
    pub async fn own_places(&self, source: &Source) -> Result<Vec<(Place, &Topic)>> {
        let mut own = Vec::new();
        for (name, pair) in &self.topics {
            let Some(topic) = &pair.here else { continue };
            let route = source.broker.lookup(&topic.name, false).await?;
            for (index, (leader, owner)) in
                (0..topic.partitions).zip(pair.there.leaders.iter().zip(route.owners))
            {
                if route.brokers[owner as usize] == source.broker.address() {
                    own.push((Place { topic: name.clone(), index, leader_epoch: leader.epoch }, topic));
                }
            }
        }
        Ok(own)
    }

    /// The address of one of its partitions' leader.
    pub fn leader(&self, place: &Place) -> Result<&str> {
        let leader = &self.topics[&place.topic].there.leaders[place.index as usize];
        leader.address.as_deref().ok_or_else(|| Error::unavailable(format!("{place} has no leader in Kafka")))
    }

    /// Asks the source for one bound of some of its partitions.
    pub async fn offsets(
        &self,
        source: &Source,
        places: Vec<Place>,
        bound: Bound,
    ) -> Result<BTreeMap<Place, Offset>> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for place in places {
            by_leader.entry(self.leader(&place)?).or_default().push(place);
        }
        let mut found = BTreeMap::new();
        for (leader, places) in by_leader {
            let offsets = partitions::offsets(&source.kafka, leader, &places, bound).await?;
            for (place, offset) in places.into_iter().zip(offsets) {
                found.insert(place, offset?);
            }
        }
        Ok(found)
    }
}
