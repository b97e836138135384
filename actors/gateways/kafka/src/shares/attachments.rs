//! Attaches a member to partitions in the background, so that one which is slow to load holds up none of its others.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::time::Duration;

use geminga_broker::{Broker, ShareMember};
use geminga_protocol::{ClientName, Result, SubscriptionName, TopicName};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::{Place, for_member};
use crate::errors::{Code, Refusal};
use crate::session::Session;
use crate::topic_ids::{topic_id, topics_with_ids};
use crate::wire::Uuid;

const AT_ONCE: usize = 64;
/// How long a fetch waits for the attachments that it has begun.
const WAIT: Duration = Duration::from_secs(2);

type Outcome = (Place, Result<ShareMember, Refusal>);

pub(super) struct Attachments {
    group: SubscriptionName,
    member: ClientName,
    tasks: JoinSet<Outcome>,
    under_way: BTreeSet<Place>,
    /// Those that a fetch has waited for in vain. No other waits for them, though they are tried again.
    slow: BTreeSet<Place>,
    /// The topics of the partitions that it lacks.
    names: BTreeMap<Uuid, TopicName>,
}

impl Attachments {
    pub fn new(group: SubscriptionName, member: ClientName) -> Self {
        let (tasks, under_way, slow, names) = Default::default();
        Self { group, member, tasks, under_way, slow, names }
    }

    /// Works on the partitions that the member lacks, and returns the attempts that have ended.
    pub async fn advance(&mut self, session: &Session, lacking: BTreeSet<Place>) -> Vec<Outcome> {
        self.slow.retain(|place| lacking.contains(place) || self.under_way.contains(place));
        let looked_up = self.look_up(session, lacking.iter().map(|(id, _)| *id).collect()).await;
        let unnamed = looked_up.map_or_else(for_member, |()| unknown_topic());
        let mut due = Vec::from_iter(lacking.difference(&self.under_way).copied());
        // The slow must not take the others' turns.
        due.sort_by_key(|place| self.slow.contains(place));

        let (mut due, mut ended, deadline) = (due.into_iter(), Vec::new(), Instant::now() + WAIT);
        loop {
            while self.under_way.difference(&self.slow).count() < AT_ONCE
                && let Some(place) = due.next()
            {
                match self.names.get(&place.0) {
                    Some(name) => self.begin(session, name.clone(), place),
                    None => ended.push((place, Err(unnamed.clone()))),
                }
            }
            let joined = if self.under_way.is_subset(&self.slow) {
                self.tasks.try_join_next()
            } else {
                timeout_at(deadline, self.tasks.join_next()).await.ok().flatten()
            };
            let outcome = match joined {
                Some(Ok(outcome)) => outcome,
                Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
                _ => break,
            };
            self.under_way.remove(&outcome.0);
            ended.push(outcome);
        }
        self.slow.extend(&self.under_way);
        ended
    }

    fn begin(&mut self, session: &Session, name: TopicName, place: Place) {
        let attachment = attach(session.broker.clone(), name, place, self.group.clone(), self.member.clone());
        self.tasks.spawn(async move { (place, attachment.await) });
        self.under_way.insert(place);
    }

    /// The loaded partitions are asked first. They go on while the metadata store is away, and spare it a listing.
    async fn look_up(&mut self, session: &Session, mut ids: BTreeSet<Uuid>) -> Result<()> {
        self.names.retain(|id, _| ids.remove(id));
        if ids.is_empty() {
            return Ok(());
        }
        for topic in session.broker.serving().iter().map(|partition| partition.topic()) {
            if topic.name.namespace() == session.namespace && ids.remove(&topic_id(&topic)) {
                self.names.insert(topic_id(&topic), topic.name.clone());
            }
        }
        let listed = topics_with_ids(session, ids).await?;
        self.names.extend(listed.into_iter().map(|(id, topic)| (id, topic.name.clone())));
        Ok(())
    }
}

async fn attach(
    broker: Broker,
    name: TopicName,
    (id, index): Place,
    group: SubscriptionName,
    member: ClientName,
) -> Result<ShareMember, Refusal> {
    let topic = broker.catalog().topic(&name).await.map_err(for_member)?;
    if topic_id(&topic) != id {
        return Err(unknown_topic());
    }
    let partition = broker.partition_of(&topic, index as u32).await.map_err(for_member)?;
    partition.join_share_group(&group, member).await.map_err(for_member)
}

fn unknown_topic() -> Refusal {
    Refusal::new(Code::UnknownTopicId, "no topic has this id")
}
