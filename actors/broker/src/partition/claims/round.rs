//! One round of claims: register, merge, translate, apply, answer.
//!
//! Rounds run one at a time, and a generation changes only as one merges. So a cursor is never given what
//! belongs to another generation, and whatever comes during a round shares the next.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use geminga_catalog::{Ended, Registration};
use geminga_protocol::admin::Commit;
use geminga_protocol::{Error, ErrorCode, Offset, Result, SubscriptionName, Timestamp};
use geminga_runtime::{Credit, Reply};

use super::ClaimsMsg;
use crate::ids::{self, Frontier, IdSet};
use crate::log::Translator;
use crate::offsets::OffsetSet;
use crate::partition::{Cx, Partition, PartitionMsg};
use crate::state::{Change, Claim, ClaimChange, Claimed, Generation, SubscriptionId};
use crate::subscription::SubscriptionMsg;

type Waiter = Box<dyn FnOnce(&mut Partition, Result<()>, &mut Cx) + Send>;

pub(super) enum Request {
    Nothing,
    Merge(String, Vec<Claim>),
    Seek(SubscriptionId, Offset),
    Reset(SubscriptionId, Commit, Frontier),
}

/// A request, and what to do at the end of its round.
pub(super) struct Input(Request, Waiter);

impl Input {
    pub fn merge(from: String, claims: Vec<Claim>, credit: Credit, reply: Reply<Result<()>>) -> Self {
        Self(Request::Merge(from, claims), once_durable(move |result| drop((credit, reply.send(result)))))
    }

    pub fn seek(request: Request, reply: Reply<Result<()>>) -> Self {
        let unknown =
            |error| Error::new(ErrorCode::OUTCOME_UNKNOWN, format!("the seek is not done yet: {error}"));
        Self(request, once_durable(move |result| drop(reply.send(result.map_err(unknown)))))
    }
}

fn once_durable(answer: impl FnOnce(Result<()>) + Send + 'static) -> Waiter {
    Box::new(|partition, result, cx| {
        partition.record([], Some(Box::new(|durable| answer(result.and(durable)))), cx);
    })
}

#[derive(Default)]
pub(super) struct Round {
    inputs: Vec<Input>,
    /// What it took from [`super::Claims`].
    behind: BTreeSet<SubscriptionName>,
    pub acked_since: Option<Timestamp>,
    /// What was claimed among the entries that came since it merged. A seek must not undo that.
    pub arrived: BTreeMap<SubscriptionId, OffsetSet>,
}

pub(crate) enum Step {
    /// How many lives of each name are over, now that the catalog has taken in what the claims say.
    Registered(Result<BTreeMap<SubscriptionName, Ended>>),
    Translated(Translator, Frontier, Result<Vec<Job>>),
    Applied(Frontier, Result<Vec<SubscriptionId>>),
}

/// One subscription's acks and claims, each as offsets and as ids.
pub(crate) struct Job {
    id: SubscriptionId,
    acked: (OffsetSet, IdSet),
    claimed: (OffsetSet, IdSet),
    /// The cursor's floor, once it is in this generation.
    floor: Offset,
    /// The stamp of the seek that brings it there, if one is due.
    seek: Option<u64>,
    /// For a group that has committed past the start of the log: that start, and the ids below it.
    passed: Option<(Offset, Frontier)>,
}

fn message(step: Step) -> PartitionMsg {
    PartitionMsg::Claims(ClaimsMsg::Step(Box::new(step)))
}

impl Partition {
    /// Calls `then` once a subscription's cursor has all that is claimed so far.
    pub(in crate::partition) fn after_claims(
        &mut self,
        name: &SubscriptionName,
        cx: &mut Cx,
        then: impl FnOnce(&mut Self, Result<()>, &mut Cx) + Send + 'static,
    ) {
        let claims = &mut self.claims;
        if claims.behind.contains(name)
            || claims.round.as_ref().is_some_and(|round| round.behind.contains(name))
        {
            claims.inputs.push(Input(Request::Nothing, Box::new(then)));
            self.advance_claims(cx);
        } else {
            then(self, Ok(()), cx);
        }
    }

    pub(super) fn start_round(&mut self, cx: &mut Cx) {
        let claims = &mut self.claims;
        let has_work = !claims.behind.is_empty() || claims.acked_since.is_some();
        if claims.round.is_some() || (claims.inputs.is_empty() && (claims.failed || !has_work)) {
            return;
        }
        let inputs = std::mem::take(&mut claims.inputs);
        let mut lives = BTreeMap::new();
        for claim in inputs.iter().flat_map(claims_of).filter(|claim| self.is_of_a_new_life(claim)) {
            let newest: &mut Generation = lives.entry(claim.subscription.clone()).or_default();
            *newest = claim.generation.clone().max(newest.clone());
        }
        self.claims.round = Some(Round { inputs, ..Round::default() });
        if lives.is_empty() {
            return self.merge(&Ok(BTreeMap::new()), cx);
        }
        let (catalog, topic) = (self.shared.catalog.clone(), self.topic.clone());
        let register = async move {
            let mut over = BTreeMap::new();
            for (name, Generation { life, alive, deleted, group, .. }) in lives {
                let deleted = (!alive).then_some(deleted);
                over.insert(
                    name.clone(),
                    catalog.follow_subscription(&topic, &name, life, deleted, group).await?,
                );
            }
            Ok(over)
        };
        cx.run(async { message(Step::Registered(register.await)) });
    }

    fn is_of_a_new_life(&self, claim: &Claim) -> bool {
        let life = |generation: &Generation| (generation.life, generation.alive);
        let known = self.state.claims.get(&claim.subscription);
        known.is_none_or(|known| life(&known.generation) < life(&claim.generation))
    }

    pub(super) fn step(&mut self, step: Step, cx: &mut Cx) {
        match step {
            Step::Registered(over) => {
                self.after_refresh(cx, |partition, refreshed, cx| partition.merge(&refreshed.and(over), cx))
            }
            Step::Translated(translator, marks, jobs) => {
                self.claims.translator = Some(translator);
                match jobs {
                    Ok(jobs) => self.apply(jobs, marks, cx),
                    Err(error) => self.end_round(Err(error), cx),
                }
            }
            Step::Applied(marks, applied) => {
                let name = |id: &SubscriptionId| self.state.claimed(*id).map(|(name, _)| name.clone());
                let change = |name| Change::Claims(name, Some(ClaimChange::Applied(marks.clone())));
                let changes: Vec<_> = applied.iter().flatten().filter_map(name).map(change).collect();
                self.record(changes, None, cx);
                self.end_round(applied.map(drop), cx);
            }
        }
    }

    fn merge(&mut self, over: &Result<BTreeMap<SubscriptionName, Ended>>, cx: &mut Cx) {
        let mut round = self.claims.round.take().unwrap_or_default();
        for Input(request, waiter) in std::mem::take(&mut round.inputs) {
            match (request, over) {
                (Request::Merge(_, claims), Err(error))
                    if claims.iter().any(|new| self.is_of_a_new_life(new)) =>
                {
                    waiter(self, Err(error.clone()), cx);
                    continue;
                }
                (Request::Merge(from, claims), _) => {
                    for claim in claims {
                        let over = over.as_ref().ok().and_then(|over| over.get(&claim.subscription));
                        self.merge_claim(&from, claim, over.copied().unwrap_or_default(), cx);
                    }
                }
                (Request::Seek(id, offset), _) => self.begin_seek(id, offset, cx),
                (Request::Reset(id, commit, undone), _) => self.begin_reset(id, commit, &undone, cx),
                (Request::Nothing, _) => {}
            }
            round.inputs.push(Input(Request::Nothing, waiter));
        }
        (round.behind, round.acked_since) =
            (std::mem::take(&mut self.claims.behind), self.claims.acked_since.take());
        round.arrived.clear();
        self.translate(&round, cx);
        self.claims.round = Some(round);
        self.advance_claims(cx);
    }

    fn merge_claim(&mut self, from: &str, mut claim: Claim, ended: Ended, cx: &mut Cx) {
        let (name, mut from) = (claim.subscription.clone(), Some(from));
        // It was deleted here before this partition had heard of it, so the tombstone is owed to the sender too.
        if claim.generation.life < ended.lives {
            let generation = Generation::tombstone(ended);
            (claim, from) = (Claim { generation, start: None, acked: IdSet::default(), ..claim }, None);
        }
        let is_group = claim.generation.group;
        let news = Claimed::news(self.state.claims.get(&name), claim);
        if !news.is_empty() {
            if is_group {
                self.claims.group_news = Some(self.shared.env.clock.now());
            }
            self.claim(&name, news, from, cx);
            self.claims.behind.insert(name);
        }
    }

    /// Has the next round tell what is below the floor of a subscription that is about to be replicated, if another
    /// region has begun its generation.
    ///
    /// A generation has one start. If us began it at 10 and the floor here is 100, what lies between can only be told
    /// as acks. After a seek there, they would undo it.
    pub(in crate::partition) fn claim_below_floor(
        &mut self,
        name: &SubscriptionName,
        registration: &Registration,
        cx: &mut Cx,
    ) {
        let unsought = Generation { life: registration.life, alive: true, ..Generation::default() };
        if self.state.claims.get(name).is_some_and(|known| known.generation == unsought)
            && let Some(subscription) = self.state.subscriptions.get(&SubscriptionId(registration.id))
        {
            let floor = subscription.cursor.floor();
            let done = OffsetSet::from(self.log.range().start.min(floor)..floor);
            self.claim(name, vec![ClaimChange::Committed(done)], None, cx);
        }
    }

    fn begin_seek(&mut self, id: SubscriptionId, offset: Offset, cx: &mut Cx) {
        let Some((name, generation)) = self.next_generation(id) else { return };
        self.claim(&name, vec![ClaimChange::Began(generation, Some(offset))], None, cx);
        self.claims.behind.insert(name);
    }

    pub(super) fn next_generation(&self, id: SubscriptionId) -> Option<(SubscriptionName, Generation)> {
        let (name, Claimed { generation: before, .. }) = self.state.claimed(id)?;
        // Of two seeks that knew nothing of each other, the later one wins.
        let next = before.seek.as_ref().map_or(0, |(counter, _)| counter.saturating_add(1));
        let seek = Some((next.max(self.shared.env.clock.now().0), self.log.origin.region.clone()));
        Some((name.clone(), Generation { seek, ..before.clone() }))
    }

    fn translate(&mut self, round: &Round, cx: &mut Cx) {
        let index = self.log.index.read();
        let (marks, mut jobs) = (index.marks.origins.clone(), Vec::new());
        for (id, subscription) in &self.state.subscriptions {
            let Some((name, known)) = self.state.claimed(*id) else { continue };
            let (acked, claimed) = Default::default();
            let floor = match known.seek_due {
                true => known.start_offset.max(index.earliest()),
                false => subscription.cursor.floor(),
            };
            let seek = known.generation.seek.as_ref().filter(|_| known.seek_due).map(|(stamp, _)| *stamp);
            let mut job = Job { id: *id, acked, claimed, floor, seek, passed: None };
            let (is_group, start) = (subscription.group.is_some(), index.marks.start);
            if round.acked_since.is_some() {
                job.acked.0.clone_from(&known.unclaimed);
                let reaches_back = is_group && known.unclaimed.first().is_some_and(|first| first < start);
                job.passed = reaches_back.then(|| (start, Frontier::new()));
            }
            if round.behind.contains(name) && known.skipping.is_empty() {
                job.claimed.1 = known.due(&marks, &marks);
            } else if round.behind.contains(name) {
                // A compacted view reaches back before the log, and a start is after all of that. A group's
                // start need not be, since the group does not keep the log from moving on.
                let kept = index.kept_from();
                let view_end = match index.segments.front().filter(|_| is_group) {
                    Some(_) if !ids::covers(&known.skipping, &kept) => 0,
                    Some(oldest) => oldest.start,
                    None => start,
                };
                job.claimed = ((index.earliest()..view_end).into(), known.due(&kept, &marks));
            }
            if !job.acked.0.is_empty() || round.behind.contains(name) {
                jobs.push(job);
            }
        }
        let new = || Translator::new(self.log.clone(), self.shared.budget.reads.clone());
        let mut translator = self.claims.translator.take().unwrap_or_else(new);
        cx.run(async move {
            let translate = async {
                for job in &mut jobs {
                    job.acked.1 = translator.ids_of(&job.acked.0).await?;
                    if let Some((start, passed)) = &mut job.passed {
                        *passed = translator.frontier_at(*start).await?;
                    }
                    job.claimed.0 |= &translator.offsets_of(&job.claimed.1, job.floor).await?;
                }
                Ok(jobs)
            };
            let jobs = translate.await;
            message(Step::Translated(translator, marks, jobs))
        });
    }

    fn apply(&mut self, jobs: Vec<Job>, marks: Frontier, cx: &mut Cx) {
        let (mut moves, mut groups) = (Vec::new(), Vec::new());
        for Job { id, acked: (offsets, mut ids), claimed: (mut done, _), floor, seek, passed } in jobs {
            let Some(name) = self.state.claimed(id).map(|(name, _)| name.clone()) else { continue };
            passed.into_iter().for_each(|(_, passed)| self.claim_passed(id, passed, cx));
            if !offsets.is_empty() {
                ids.shrink();
                self.claim(&name, vec![ClaimChange::Translated(offsets, ids)], None, cx);
            }
            let Some(round) = self.claims.round.as_mut().filter(|round| round.behind.contains(&name)) else {
                continue;
            };
            done |= &round.arrived.remove(&id).unwrap_or_default();
            if self.state.is_group(id) {
                self.apply_to_group(id, seek.is_some(), done, cx);
                groups.push(id);
                continue;
            }
            let Some(address) = self.subscriptions.address(id) else { continue };
            let moved = address.ask(move |reply| {
                SubscriptionMsg::Claimed(seek.map(|stamp| (floor, stamp)), done, Some(reply))
            });
            moves.push(async move { moved.await.ok_or_else(crate::moved)?.map(|()| id) });
        }
        self.claims.round.iter_mut().for_each(|round| round.acked_since = None);
        cx.run(async {
            let moved = try_join_all(moves).await.map(|moved| [moved, groups].concat());
            message(Step::Applied(marks, moved))
        });
    }

    fn end_round(&mut self, result: Result<()>, cx: &mut Cx) {
        let round = self.claims.round.take().unwrap_or_default();
        self.claims.failed = result.is_err();
        if let Err(error) = &result {
            tracing::debug!("{:?} will take its claims in later: {error}", cx.address());
            self.claims.behind.extend(round.behind);
            self.claims.acked_since = round.acked_since.or(self.claims.acked_since);
        }
        round.inputs.into_iter().for_each(|Input(_, waiter)| waiter(self, result.clone(), cx));
    }
}

fn claims_of(input: &Input) -> &[Claim] {
    if let Request::Merge(_, claims) = &input.0 { claims } else { &[] }
}
