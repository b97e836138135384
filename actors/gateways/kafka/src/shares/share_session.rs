//! One member's session with this broker: the partitions that it fetches, and its attachment to each.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use geminga_broker::ShareMember;
use geminga_protocol::{ClientName, Error, ErrorCode, SubscriptionName, TopicName};
use geminga_runtime::Credit;
use tokio::time::Instant;

use super::{Place, for_member};
use crate::errors::{Code, Refusal};
use crate::session::Session;
use crate::topic_ids::{topic_id, topics_with_ids};

/// About what a partition of a session costs in memory, here and in its subscription.
const PARTITION_BYTES: usize = 1 << 10;
const ATTACHMENTS_AT_ONCE: usize = 64;
/// A fetch begins attachments for this long, and leaves the rest to the next.
const ATTACHING_TIME: Duration = Duration::from_secs(2);

struct Source {
    /// It is known once its id has been looked up.
    topic: Option<TopicName>,
    member: Option<ShareMember>,
    /// One that the client has forgotten stays while the member may hold messages, which it can still acknowledge.
    is_fetched: bool,
    may_hold_until: Instant,
    _credit: Credit,
}

pub(super) struct ShareSession {
    group: SubscriptionName,
    member: ClientName,
    sources: BTreeMap<Place, Source>,
    /// The partition that a fetch has last had its turn with.
    last_served: Option<Place>,
}

impl ShareSession {
    pub fn new(group: SubscriptionName, member: ClientName) -> Self {
        Self { group, member, sources: BTreeMap::new(), last_served: None }
    }

    /// Changes the partitions that it fetches. With `replaces`, only those that are `added` stay.
    pub fn update(
        &mut self,
        session: &Session,
        added: &BTreeSet<Place>,
        forgotten: &BTreeSet<Place>,
        replaces: bool,
    ) -> Result<(), Refusal> {
        let now = Instant::now();
        self.sources.retain(|place, source| {
            let is_named = added.contains(place) || (source.is_fetched && !replaces);
            source.is_fetched = is_named && !forgotten.contains(place);
            source.is_fetched || now < source.may_hold_until
        });
        let new =
            Vec::from_iter(added.difference(forgotten).filter(|place| !self.sources.contains_key(*place)));
        let mut credit = session.shares.reserve(new.len() * PARTITION_BYTES)?;
        for place in new {
            let credit = credit.split(PARTITION_BYTES);
            let source =
                Source { topic: None, member: None, is_fetched: true, may_hold_until: now, _credit: credit };
            self.sources.insert(*place, source);
        }
        Ok(())
    }

    /// Attaches the member to the partitions that it fetches, and says why not for those where it cannot.
    pub async fn attach(&mut self, session: &Session) -> Vec<(Place, Refusal)> {
        let deadline = Instant::now() + ATTACHING_TIME;
        let lacking = self.sources.iter().filter(|(_, source)| source.is_fetched && source.member.is_none());
        let lacking: Vec<_> = lacking.map(|(place, source)| (*place, source.topic.clone())).collect();
        let unnamed = lacking.iter().filter(|(_, topic)| topic.is_none()).map(|((id, _), _)| *id);
        let looked_up = &topics_with_ids(session, Vec::from_iter(unnamed)).await;

        let (group, member) = (&self.group, &self.member);
        let attach = |(place, known): (Place, Option<TopicName>)| async move {
            let found = || looked_up.as_ref().ok()?.get(&place.0).map(|topic| topic.name.clone());
            let name = known.or_else(found);
            let attached = match (&name, looked_up) {
                (Some(name), _) => join(session, name, place, group, member).await,
                (None, Err(error)) => Err(for_member(error.clone())),
                (None, Ok(_)) => Err(unknown_topic()),
            };
            (place, name, attached)
        };
        // The lookup may have taken all the time, and each fetch has to get on.
        let is_in_time =
            move |(rank, _): &(usize, _)| ready(*rank < ATTACHMENTS_AT_ONCE || Instant::now() < deadline);
        let attempts =
            stream::iter(lacking).enumerate().take_while(is_in_time).map(|(_, source)| attach(source));
        let attempts: Vec<_> = attempts.buffer_unordered(ATTACHMENTS_AT_ONCE).collect().await;

        let mut refusals = Vec::new();
        for (place, name, attached) in attempts {
            let source = self.sources.get_mut(&place).expect("it was just listed");
            source.topic = name;
            match attached {
                Ok(member) => source.member = Some(member),
                Err(refusal) => refusals.push((place, refusal)),
            }
        }
        refusals
    }

    pub fn member(&self, place: Place) -> Option<&ShareMember> {
        self.sources.get(&place)?.member.as_ref()
    }

    /// The partitions that it fetches and is attached to, beginning after the one that was last served.
    pub fn in_turn(&self) -> Vec<Place> {
        let later = self.sources.range((self.last_served.map_or(Unbounded, Excluded), Unbounded));
        let earlier =
            self.last_served.into_iter().flat_map(|last| self.sources.range((Unbounded, Included(last))));
        let ready = later.chain(earlier).filter(|(_, source)| source.is_fetched && source.member.is_some());
        ready.map(|(place, _)| *place).collect()
    }

    pub fn note_served(&mut self, place: Place) {
        self.last_served = Some(place);
    }

    /// Notes that the member has just locked messages of a partition.
    pub fn note_locked(&mut self, place: Place, lock_time: Duration) {
        if let Some(source) = self.sources.get_mut(&place) {
            // A lock may last a little longer than its time.
            source.may_hold_until = source.may_hold_until.max(Instant::now() + 2 * lock_time);
        }
    }

    /// Takes in a partition's error. Unless the attachment has outlived it, the next fetch makes another.
    pub fn fail(&mut self, place: Place, error: Error) -> Refusal {
        let has_ended =
            matches!(error.code(), ErrorCode::DETACHED | ErrorCode::NOT_FOUND | ErrorCode::NOT_OWNER);
        if let Some(source) = self.sources.get_mut(&place).filter(|_| has_ended) {
            source.member = None;
        }
        for_member(error)
    }

    /// Releases all that the member holds.
    pub async fn close(&mut self) {
        let members = std::mem::take(&mut self.sources).into_values().filter_map(|source| source.member);
        join_all(members.map(ShareMember::close)).await;
    }
}

async fn join(
    session: &Session,
    name: &TopicName,
    (id, index): Place,
    group: &SubscriptionName,
    member: &ClientName,
) -> Result<ShareMember, Refusal> {
    let topic = session.broker.catalog().topic(name).await.map_err(for_member)?;
    if topic_id(&topic) != id {
        return Err(unknown_topic());
    }
    let partition = session.broker.partition_of(&topic, index as u32).await.map_err(for_member)?;
    partition.join_share_group(group, member.clone()).await.map_err(for_member)
}

fn unknown_topic() -> Refusal {
    Refusal::new(Code::UnknownTopicId, "no topic has this id")
}
