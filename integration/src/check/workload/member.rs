//! A member of a Kafka group. It commits most of what it fetches, and is often replaced, with or without a word.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::Offset;
use tokio::time::{Instant, sleep};

use super::{Consuming, PAUSE, Shared, Site, Worker, payload};
use crate::check::Event;
use crate::check::wire::Result;
use crate::check::wire::kafka::{self, Leader, Membership};

/// How often a member goes without leaving, so that the group waits for its session to end.
const VANISH_ONE_IN: u64 = 6;
const DRAIN_POLLS_MAX: usize = 1000;

struct Member<'a> {
    shared: &'a Shared,
    site: &'a Site,
    group: &'a str,
    membership: Membership,
    partitions: u32,
    /// `None` while the group rebalances.
    claims: Option<Vec<Claim>>,
}

/// One partition, for one generation.
struct Claim {
    client: u32,
    partition: u32,
    leader: Leader,
    next: Offset,
    committed: Offset,
    is_at_end: bool,
}

pub async fn run(shared: Arc<Shared>, worker: Arc<Worker>, group: String, how: Consuming) {
    while let Some(lived) = worker.unless_stopped(live(&shared, &worker.site, &group, &how)).await {
        lived.unwrap_or_else(|why| worker.fail(why));
        sleep(PAUSE + shared.around(how.absence)).await;
    }
}

/// Fetches and commits all that a group has left at a site.
pub async fn drain(shared: &Shared, site: &Site, group: &str) -> Option<()> {
    shared.record(Event::GroupDraining { site: site.name.clone(), group: group.into() });
    let mut running = None;
    // A long backlog takes many polls, and only each of those has to be prompt.
    for _ in 0..DRAIN_POLLS_MAX {
        let poll = async || {
            let mut member = match running.take() {
                Some(member) => member,
                None => Member::open(shared, site, group).await?,
            };
            member.poll(0).await?;
            if member.has_finished() {
                return member.membership.leave().await.map(|()| true);
            }
            running = Some(member);
            Ok(false)
        };
        if shared.insist(&format!("{group} reads and commits"), poll).await? {
            return Some(());
        }
    }
    shared.record(Event::Stalled(format!("{group} never committed the end of each partition")));
    None
}

/// A member ends with any call whose outcome it does not know, so that its generation fences what is still on its way.
async fn live(shared: &Shared, site: &Site, group: &str, how: &Consuming) -> Result<()> {
    let mut member = Member::open(shared, site, group).await?;
    member.poll(how.ignore_one_in).await?;
    let end = Instant::now() + Duration::from_secs(1) + shared.around(how.life);
    while Instant::now() < end {
        member.poll(how.ignore_one_in).await?;
        sleep(PAUSE).await;
    }
    if shared.one_in(VANISH_ONE_IN) { Ok(()) } else { member.membership.leave().await }
}

impl<'a> Member<'a> {
    async fn open(shared: &'a Shared, site: &'a Site, group: &'a str) -> Result<Self> {
        let partitions = kafka::leaders(site.gateways(), &shared.topic).await?.len() as u32;
        let membership = Membership::open(site.gateways(), group, &shared.topic).await?;
        Ok(Self { shared, site, group, membership, partitions, claims: None })
    }

    fn has_finished(&self) -> bool {
        let is_finished = |claim: &&Claim| claim.is_at_end && claim.committed == claim.next;
        self.claims.iter().flatten().filter(is_finished).count() == self.partitions as usize
    }

    async fn poll(&mut self, uncommitted_one_in: u64) -> Result<()> {
        match self.work(uncommitted_one_in).await {
            Err(failure) if failure == kafka::REBALANCE_IN_PROGRESS => Ok(()),
            worked => worked,
        }
    }

    async fn work(&mut self, uncommitted_one_in: u64) -> Result<()> {
        let mut claims = match self.claims.take() {
            Some(claims) => claims,
            None => self.rebalance().await?,
        };
        let shared = self.shared;
        join_all(claims.iter_mut().map(|claim| claim.fetch(shared))).await;
        for claim in &mut claims {
            if claim.committed < claim.next && !shared.one_in(uncommitted_one_in) {
                self.commit(claim).await?;
            }
        }
        self.membership.heartbeat().await?;
        self.claims = Some(claims);
        Ok(())
    }

    async fn rebalance(&mut self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for partition in self.membership.rebalance(self.partitions).await? {
            let (client, site, group) = (self.shared.new_id(), self.site.name.clone(), self.group.into());
            self.shared.record(Event::Assigned { client, site, group, partition });
            let mut leader = Leader::of(self.site.gateways(), &self.shared.topic, partition);
            let next = match self.position(partition).await? {
                Some(offset) => offset,
                None => leader.earliest().await?,
            };
            self.shared.record(Event::Resumed { client, offset: next });
            claims.push(Claim { client, partition, leader, next, committed: next, is_at_end: false });
        }
        Ok(claims)
    }

    async fn position(&mut self, partition: u32) -> Result<Option<Offset>> {
        loop {
            match self.membership.position(partition).await {
                Err(failure) if failure == kafka::COORDINATOR_LOAD_IN_PROGRESS => sleep(3 * PAUSE).await,
                found => return found,
            }
            self.membership.heartbeat().await?;
        }
    }

    async fn commit(&mut self, claim: &mut Claim) -> Result<()> {
        let (client, offset) = (claim.client, claim.next);
        self.shared.record(Event::Committing { client, offset });
        match self.membership.commit(claim.partition, offset).await {
            Err(failure) if failure == kafka::COORDINATOR_LOAD_IN_PROGRESS => return Ok(()),
            committed => committed?,
        }
        self.shared.record(Event::Committed { client, offset });
        claim.committed = offset;
        Ok(())
    }
}

impl Claim {
    async fn fetch(&mut self, shared: &Shared) {
        match self.leader.fetch(self.next).await {
            Ok(fetched) => {
                for (offset, record) in &fetched.records {
                    let seen = payload::record_sighting(self.partition, *offset, record);
                    shared.record(Event::Fetched { client: self.client, seen });
                }
                self.next = fetched.next;
                self.is_at_end = fetched.next >= fetched.end;
            }
            // A real client would start again, at one end of the log or the other.
            Err(failure) if failure == kafka::OFFSET_OUT_OF_RANGE => {
                shared.record(Event::OutOfRange { client: self.client, offset: self.next })
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}
