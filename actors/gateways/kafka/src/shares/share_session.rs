//! One member's session with this broker: the partitions that it fetches, and its attachment to each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use futures::future::join_all;
use geminga_broker::ShareMember;
use geminga_protocol::{ClientName, Error, ErrorCode, SubscriptionName};
use geminga_runtime::Credit;
use tokio::time::Instant;

use super::attachments::Attachments;
use super::{Place, for_member};
use crate::errors::Refusal;
use crate::session::Session;

/// About what a partition of a session costs in memory, here and in its subscription.
const PARTITION_BYTES: usize = 1 << 10;

struct Source {
    member: Option<ShareMember>,
    /// One that the client has forgotten stays while the member may hold messages, which it can still acknowledge.
    is_fetched: bool,
    may_hold_until: Instant,
    _credit: Credit,
}

pub(super) struct ShareSession {
    attachments: Attachments,
    sources: BTreeMap<Place, Source>,
    /// The partition that a fetch has last had its turn with.
    last_served: Option<Place>,
}

impl ShareSession {
    pub fn new(group: SubscriptionName, member: ClientName) -> Self {
        Self { attachments: Attachments::new(group, member), sources: BTreeMap::new(), last_served: None }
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
            let source = Source { member: None, is_fetched: true, may_hold_until: now, _credit: credit };
            self.sources.insert(*place, source);
        }
        Ok(())
    }

    /// Attaches the member to the partitions that it fetches, and says why not for those where it cannot.
    pub async fn attach(&mut self, session: &Session) -> Vec<(Place, Refusal)> {
        let lacking = self.sources.iter().filter(|(_, source)| source.is_fetched && source.member.is_none());
        let lacking = lacking.map(|(place, _)| *place).collect();
        let mut refusals = Vec::new();
        for (place, attached) in self.attachments.advance(session, lacking).await {
            // The client may have forgotten the partition meanwhile.
            let Some(source) = self.sources.get_mut(&place) else { continue };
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
