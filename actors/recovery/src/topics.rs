//! Gives every ledger that a recovery has found a topic: its own, or one in the trash.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use geminga_catalog::{Rebuild, Reinstated, Topic, Whereabouts};
use geminga_cluster::Description;
use geminga_cluster::RegionServices;
use geminga_cluster::positions;
use geminga_cluster::records::PartitionKey;
use geminga_ledger::LedgerId;
use geminga_metadata::StoreRecovery;
use geminga_protocol::admin::{RecoveredTopic, RecoveryOutcome};
use geminga_protocol::policy::Limit;
use geminga_protocol::{Result, TopicId, TopicName};

use crate::Partitions;
use crate::chain::{Member, Plan};

pub(crate) struct Topics<'a> {
    services: &'a RegionServices,
    catalog: Rebuild<'a>,
    /// How many recoveries the store knew of before this one.
    recoveries: u32,
    /// The topics that have a ledger left.
    with_data: BTreeSet<TopicId>,
    /// The topics that this recovery has found to be live later than the store knew.
    reinstated: BTreeSet<TopicId>,
    live: BTreeSet<TopicId>,
    outcomes: BTreeSet<RecoveredTopic>,
}

impl<'a> Topics<'a> {
    pub async fn new(
        services: &'a RegionServices,
        recovery: &StoreRecovery,
        partitions: &Partitions<'_>,
    ) -> Result<Self> {
        let surviving =
            partitions.iter().filter(|(_, members)| members.iter().any(|it| !it.found.is_deleted));
        Ok(Self {
            services,
            catalog: services.catalog.rebuild(recovery.metadata()).await?,
            recoveries: recovery.recoveries(),
            with_data: surviving.map(|(key, _)| key.topic).collect(),
            reinstated: BTreeSet::new(),
            live: BTreeSet::new(),
            outcomes: BTreeSet::new(),
        })
    }

    pub fn is_live(&self, key: PartitionKey) -> bool {
        self.live.contains(&key.topic)
    }

    pub fn into_outcomes(self) -> Vec<RecoveredTopic> {
        self.outcomes.into_iter().collect()
    }

    /// Puts back the topics that ledgers describe, and the subscriptions that their states have.
    pub async fn reinstate(&mut self, partitions: &Partitions<'_>, plans: &[Plan<'_>]) -> Result<()> {
        let (internal, ordinary): (Vec<_>, Vec<_>) =
            latest_descriptions(partitions).into_iter().partition(|it| it.topic.name.is_internal());
        for description in ordinary {
            self.reinstate_topic(&description).await?;
        }
        for Description { topic, position, .. } in internal {
            let is_after_store = positions::recoveries_at(position) >= self.recoveries;
            let is_later_than = |known| is_after_store && !self.reinstated.contains(&known);
            self.catalog.reinstate_internal(&topic, is_later_than).await?;
            self.reinstated.insert(topic.id);
        }
        for plans in plans.chunk_by(|one, next| one.key.topic == next.key.topic) {
            self.reinstate_subscriptions(plans[0].key.topic, plans).await?;
        }
        Ok(())
    }

    /// Makes a topic in the trash for the other side of a fork, and returns the partition that takes it.
    pub async fn make_room_in_trash(
        &mut self,
        key: PartitionKey,
        members: &[Member<'_>],
    ) -> Result<PartitionKey> {
        let description = members.iter().rev().find_map(|member| member.description.as_ref());
        let topic = description.expect("a ledger that the store lists is never displaced").topic.clone();
        let id = TopicId(self.services.env.rng.u64());
        self.put_in_trash(&Topic { id, incarnation: None, ..topic }, false).await?;
        Ok(PartitionKey { topic: id, ..key })
    }

    /// Likewise for a ledger that names no topic. It may be any tenant's, so only a superuser gets at it.
    pub async fn make_room_for_nameless(&mut self, ledger: LedgerId) -> Result<PartitionKey> {
        let mut policies = self.services.catalog.defaults().clone();
        policies.retention_ms = Limit::Unlimited;
        policies.retention_bytes = Limit::Unlimited;
        let topic = Topic {
            name: format!("recovered-ledger-{ledger}").parse()?,
            id: TopicId(self.services.env.rng.u64()),
            incarnation: None,
            partitions: 1,
            partitioned: false,
            policies,
        };
        self.put_in_trash(&topic, true).await?;
        Ok(PartitionKey { topic: topic.id, index: 0 })
    }

    async fn reinstate_topic(&mut self, description: &Description) -> Result<()> {
        let topic = &description.topic;
        // A storage node that missed an earlier recovery brings ledgers that are older than the store. If their topic
        // has been deleted since, it stays deleted.
        if positions::recoveries_at(description.position) < self.recoveries {
            if self.catalog.whereabouts(topic.id).await?.is_none() {
                self.put_in_trash(topic, false).await?;
            }
            return Ok(());
        }
        // A topic that the store has never known came after the one that it has under the name. If the store has it in
        // the trash, a recovery that was interrupted may have put it there.
        let is_unknown = self.catalog.whereabouts(topic.id).await?.is_none();
        let mut displaces = false;
        let keeps_name = |holder| {
            let has_data = self.with_data.contains(&holder);
            displaces = has_data && is_unknown && !self.reinstated.contains(&holder);
            has_data && !displaces
        };
        let reinstated = self.catalog.reinstate(topic, keeps_name).await?;
        self.reinstated.insert(topic.id);
        if displaces {
            self.note(&topic.name, RecoveryOutcome::Trashed);
        }
        match reinstated {
            Reinstated::Known => {}
            Reinstated::PoliciesRaised => self.note(&topic.name, RecoveryOutcome::PoliciesRaised),
            Reinstated::Recreated => self.note(&topic.name, RecoveryOutcome::Recreated),
            Reinstated::Trashed => self.note(&topic.name, RecoveryOutcome::Trashed),
        }
        Ok(())
    }

    async fn reinstate_subscriptions(&mut self, topic: TopicId, plans: &[Plan<'_>]) -> Result<()> {
        let name = match self.catalog.whereabouts(topic).await? {
            Some(Whereabouts::Live(name)) => {
                self.live.insert(topic);
                name
            }
            Some(Whereabouts::Trash(name)) => name,
            Some(Whereabouts::Purged) | None => return Ok(()),
        };
        // Partitions differ only on a name that was deleted and made again. Those that lose start at the earliest.
        let mut states: Vec<_> = plans.iter().filter_map(|plan| plan.subscriptions.as_ref()).collect();
        states.sort_by_key(|(position, _)| *position);
        let subscriptions = states.into_iter().flat_map(|(_, subscriptions)| subscriptions);
        let by_name: BTreeMap<_, _> =
            subscriptions.map(|subscribed| (&subscribed.name, subscribed)).collect();
        for subscribed in by_name.into_values() {
            self.catalog.register(topic, subscribed).await?;
        }
        if plans.iter().any(|plan| plan.lacks_state) {
            self.catalog.start_at_earliest(topic).await?;
            self.note(&name, RecoveryOutcome::AcksLost);
        }
        if plans.iter().any(Plan::is_incomplete) {
            self.note(&name, RecoveryOutcome::Incomplete);
        }
        Ok(())
    }

    async fn put_in_trash(&mut self, topic: &Topic, is_orphan: bool) -> Result<()> {
        self.catalog.put_in_trash(topic, is_orphan).await?;
        self.note(&topic.name, RecoveryOutcome::Trashed);
        Ok(())
    }

    fn note(&mut self, topic: &TopicName, outcome: RecoveryOutcome) {
        self.outcomes.insert(RecoveredTopic { outcome, topic: topic.clone() });
    }
}

/// What each topic's latest ledger says of it. The latest topic comes first, and so gets a name that several have had.
fn latest_descriptions(partitions: &Partitions) -> Vec<Description> {
    let recency =
        |description: &Description| (positions::recoveries_at(description.position), description.made);
    let mut latest = BTreeMap::<TopicId, Description>::new();
    // Within a partition the positions say which is the latest, whatever the clocks did.
    let described = partitions
        .values()
        .filter_map(|members| members.iter().rev().find_map(|it| it.description.as_deref()));
    for description in described {
        let known = latest.entry(description.key.topic).or_insert_with(|| description.clone());
        let partitions = known.topic.partitions.max(description.topic.partitions);
        if recency(description) > recency(known) {
            known.clone_from(description);
        }
        known.topic.partitions = partitions;
    }
    let mut latest: Vec<_> = latest.into_values().collect();
    latest.sort_by_key(|description| Reverse(recency(description)));
    latest
}
