//! Works out what one partition's records should say, from its ledgers. It writes nothing.

use std::sync::Arc;

use geminga_catalog::Subscribed;
use geminga_cluster::Description;
use geminga_cluster::positions::UNPOSITIONED;
use geminga_cluster::records::{ChainEntry, PartitionKey};
use geminga_ledger::{Found, Salvage};
use geminga_log::{Segment, SegmentKind, Snapshot};
use geminga_messaging::state::{Durable, State};
use geminga_protocol::{Offset, Origin, Remedy, Result};

use crate::order::{Order, Span, arrange};
use crate::reader;
use crate::rewrites::{self, Rewritten};

/// One ledger of a partition.
#[derive(Clone)]
pub(crate) struct Member<'a> {
    pub found: &'a Found,
    pub position: u64,
    /// As the store has it, or else with no summary.
    pub link: ChainEntry,
    /// What it says of itself, if the store does not list it.
    pub description: Option<Arc<Description>>,
}

/// What is to become of a ledger.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// It has this many entries.
    Close(u64, ChainEntry),
    /// Storage nodes that take no part may have more of it. Its partition waits for them, as after any crash.
    LeaveUndecided(ChainEntry),
    /// Its deletion is on record, or a later ledger has taken its place.
    Delete,
}

pub(crate) struct Plan<'a> {
    pub key: PartitionKey,
    /// The state ledgers come last.
    pub steps: Vec<(Member<'a>, Step)>,
    /// Chains of data that cannot be part of this one.
    pub displaced: Vec<Vec<Member<'a>>>,
    /// The subscriptions in a state that is newer than the store, and that state's position.
    pub subscriptions: Option<(u64, Vec<Subscribed>)>,
    /// Whether it has messages and no state to go with them.
    pub lacks_state: bool,
}

impl<'a> Plan<'a> {
    fn new(key: PartitionKey) -> Self {
        Self { key, steps: Vec::new(), displaced: Vec::new(), subscriptions: None, lacks_state: false }
    }

    pub fn of_one(key: PartitionKey, step: (Member<'a>, Step)) -> Self {
        Self { steps: vec![step], ..Self::new(key) }
    }

    pub fn is_incomplete(&self) -> bool {
        self.steps.iter().any(|(_, step)| matches!(step, Step::LeaveUndecided(_)))
    }

    /// Adds a rewrite to the other side of a fork. That may still have the ledgers which it was to replace.
    pub fn displace(&mut self, rewrite: Member<'a>) {
        match self.displaced.first_mut() {
            Some(other_side) => other_side.push(rewrite),
            None => self.displaced.push(vec![rewrite]),
        }
    }

    /// Keeps all that there is of a ledger.
    pub fn keep(&mut self, member: &Member<'a>, link: ChainEntry) {
        let found = member.found;
        if !found.is_as_listed() || link != member.link {
            let step =
                if found.is_whole { Step::Close(found.entries, link) } else { Step::LeaveUndecided(link) };
            self.steps.push((member.clone(), step));
        }
    }
}

/// Whether the store says all that there is to say of a partition, as it does of one that has been idle since.
pub(crate) fn is_as_listed(members: &[Member]) -> bool {
    let unsummarized =
        members.iter().filter(|member| member.link == ChainEntry::Data(None) && member.found.entries > 0);
    members.iter().all(|member| member.found.is_as_listed()) && unsummarized.count() <= 1
}

/// `members` are in the order of their positions.
pub(crate) async fn plan<'a>(
    salvage: &Salvage,
    key: PartitionKey,
    members: &[Member<'a>],
) -> Result<Plan<'a>> {
    let mut plan = Plan::new(key);
    let (mut data, mut rewrites, mut views, mut states) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for member in members {
        match &member.link {
            _ if member.found.is_deleted => plan.steps.push((member.clone(), Step::Delete)),
            ChainEntry::State => states.push(member),
            ChainEntry::Compacted(_) => views.push(member),
            ChainEntry::Data(summary)
                if summary.as_ref().is_none_or(|it| it.kind == SegmentKind::Appended) =>
            {
                match span(salvage, member.found, summary.as_ref()).await? {
                    Some((span, origin)) => data.push((member.clone(), span, origin)),
                    None => plan.keep(member, member.link.clone()),
                }
            }
            ChainEntry::Data(_) | ChainEntry::Rewriting(_) => {
                rewrites.push(Rewritten::read(salvage, member).await?)
            }
        }
    }
    let (data, spans) = with_forked_rewrites(data, &rewrites);
    let Order { mut chain, mut displaced, has_forked } = arrange(&spans);
    let is_at = |rewritten: &Rewritten, place: &usize| rewritten.member.found.id == data[*place].found.id;
    chain.retain(|place| !rewrites.iter().any(|rewritten| is_at(rewritten, place)));
    let is_displaced = |rewritten: &mut Rewritten| displaced.iter().any(|place| is_at(rewritten, place));
    let displaced_rewrites: Vec<_> = rewrites.extract_if(.., is_displaced).collect();
    displaced.retain(|place| !displaced_rewrites.iter().any(|rewritten| is_at(rewritten, place)));
    while !displaced.is_empty() {
        let rest = arrange(&displaced.iter().map(|place| spans[*place]).collect::<Vec<_>>());
        plan.displaced.push(rest.chain.iter().map(|place| data[displaced[*place]].clone()).collect());
        displaced = rest.displaced.iter().map(|place| displaced[*place]).collect();
    }
    for rewritten in displaced_rewrites {
        plan.displace(rewritten.member);
    }
    // After a fork, a state or a rewrite that the store does not list may be that of the other side.
    let is_trusted = |member: &Member| !has_forked || member.found.is_listed();

    let mut newest = None;
    for (place, member) in states.iter().enumerate().rev().filter(|(_, member)| is_trusted(member)) {
        if let Some(Durable { state, index }) = reader::state(salvage, member.found).await? {
            let checkpoint = Snapshot::clone(index.log());
            newest = Some((place, state, checkpoint));
            break;
        }
    }
    let chain: Vec<_> = chain.into_iter().map(|place| (&data[place], spans[place])).collect();
    let checkpoint = newest.as_ref().map(|(_, _, checkpoint)| checkpoint);
    let segments = plan_data(salvage, &mut plan, &chain, checkpoint).await?;
    let rewritten = rewrites::plan(&mut plan, rewrites, &segments, has_forked);
    // What an undecided ledger lacks is not lost yet.
    let newest = newest.filter(|(_, state, checkpoint)| {
        plan.is_incomplete() || fits(state, checkpoint, &segments, &rewritten)
    });
    // A load migrates the newest view of version 0.1, and deletes the rest.
    for view in views {
        plan.keep(view, view.link.clone());
    }

    for (place, member) in states.iter().enumerate() {
        let is_of_use = match &newest {
            Some((newest, ..)) => place >= *newest,
            None => !member.found.is_whole,
        };
        if is_of_use && is_trusted(member) {
            plan.keep(member, ChainEntry::State);
        } else {
            plan.steps.push(((*member).clone(), Step::Delete));
        }
    }
    plan.lacks_state = newest.is_none() && !(segments.is_empty() && rewritten.is_empty());
    let newer_than_store = newest.filter(|(place, ..)| !states[*place].found.is_as_listed());
    plan.subscriptions =
        newer_than_store.map(|(place, state, _)| (states[place].position, subscriptions(&state)));
    Ok(plan)
}

/// What makes a chain of a ledger that does not describe itself, as those of version 0.1 do not, if it holds messages.
pub(crate) async fn plan_nameless<'a>(
    salvage: &Salvage,
    found: &'a Found,
) -> Result<Option<(Member<'a>, Step)>> {
    if found.entries == 0 {
        return Ok(None);
    }
    let read = async {
        let start = reader::entry(salvage, found, 0).await?.envelope.offset;
        reader::summary(salvage, found, start, |so_far, offset| offset != so_far.end).await
    };
    let segment = match read.await {
        Ok(segment) if segment.entries == found.entries => segment,
        Err(error) if error.remedy() == Remedy::Retry => return Err(error),
        // It is a state ledger, or has gaps as the compacted view of version 0.1 does.
        _ => return Ok(None),
    };
    let member = Member { found, position: UNPOSITIONED, link: ChainEntry::Data(None), description: None };
    Ok(Some((member, Step::Close(found.entries, ChainEntry::Data(Some(segment))))))
}

/// A data ledger's span and the origin of its first message, if it has any.
async fn span(salvage: &Salvage, found: &Found, summary: Option<&Segment>) -> Result<Option<(Span, Origin)>> {
    let is_listed = found.is_listed();
    if let Some(summary) = summary {
        let span = Span { start: summary.start, firm_end: summary.end, is_listed };
        return Ok(summary.origins.first().map(|(origin, _)| (span, origin.clone())));
    }
    if found.entries == 0 {
        return Ok(None);
    }
    let first = reader::entry(salvage, found, 0).await?.envelope;
    let firm_end = match found.firm_entries.checked_sub(1) {
        Some(last) => reader::entry(salvage, found, last).await?.envelope.end(),
        None => first.offset,
    };
    Ok(Some((Span { start: first.offset, firm_end, is_listed }, first.origin)))
}

/// The ledgers that have to be put in order. One side of a fork may be left only as a rewrite, so a rewrite counts too
/// where it and another ledger contradict each other.
fn with_forked_rewrites<'a>(
    mut data: Vec<(Member<'a>, Span, Origin)>,
    rewrites: &[Rewritten<'a>],
) -> (Vec<Member<'a>>, Vec<Span>) {
    for rewritten in rewrites {
        let Some((origin, _)) = rewritten.summary.origins.first() else { continue };
        let own = rewritten.span();
        let contradicts_one = |other: &Rewritten| {
            let first = other.summary.origins.first();
            other.contradicts(own.start, origin)
                || first.is_some_and(|(its, _)| rewritten.contradicts(other.summary.start, its))
        };
        if data.iter().any(|(_, span, its)| rewritten.contradicts(span.start, its))
            || rewrites.iter().any(contradicts_one)
        {
            let place = data.iter().position(|(_, span, _)| span.start >= own.start).unwrap_or(data.len());
            data.insert(place, (rewritten.member.clone(), own, origin.clone()));
        }
    }
    data.into_iter().map(|(member, span, _)| (member, span)).unzip()
}

/// Ends each ledger where the next begins, or where a checkpoint shows that it was sealed.
async fn plan_data<'a>(
    salvage: &Salvage,
    plan: &mut Plan<'a>,
    chain: &[(&Member<'a>, Span)],
    checkpoint: Option<&Snapshot>,
) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for (place, (member, span)) in chain.iter().enumerate() {
        if let ChainEntry::Data(Some(summary)) = &member.link {
            plan.keep(member, member.link.clone());
            segments.push(summary.clone());
            continue;
        }
        let found = member.found;
        let sealed_by = checkpoint.filter(|it| is_sealed_before(it, found, span.start)).map(|it| it.end());
        let next_start = chain.get(place + 1).map(|(_, next)| next.start);
        let bounds = sealed_by.filter(|end| *end >= span.firm_end).into_iter().chain(next_start);
        let bound = bounds.min().unwrap_or(Offset::MAX);
        let segment = reader::summary(salvage, found, span.start, |_, offset| offset >= bound).await?;
        let step = match found.is_whole || segment.end >= bound {
            true => Step::Close(segment.entries, ChainEntry::Data(Some(segment.clone()))),
            false => Step::LeaveUndecided(ChainEntry::Data(None)),
        };
        plan.steps.push(((*member).clone(), step));
        segments.push(segment);
    }
    Ok(segments)
}

fn is_sealed_before(checkpoint: &Snapshot, found: &Found, start: Offset) -> bool {
    start < checkpoint.end() && checkpoint.segments.iter().all(|segment| segment.ledger != found.id)
}

/// Whether a state speaks only of messages that are there. Otherwise an old ack would hide a new message.
fn fits(state: &State, checkpoint: &Snapshot, segments: &[Segment], rewritten: &[Segment]) -> bool {
    let agrees = |segment: &Segment| match checkpoint.segments.iter().find(|it| it.ledger == segment.ledger) {
        Some(partial) => partial.entries <= segment.entries,
        None => !(segment.start + 1..segment.end).contains(&checkpoint.end()),
    };
    let end = segments.iter().chain(rewritten).map(|segment| segment.end).fold(checkpoint.end(), Offset::max);
    let beyond = end..Offset::MAX;
    segments.iter().all(agrees)
        && state.remotes.values().all(|progress| progress.offset <= end)
        && state
            .subscriptions
            .values()
            .all(|it| it.cursor.backlog(beyond.clone()) == beyond.end - beyond.start)
}

fn subscriptions(state: &State) -> Vec<Subscribed> {
    let subscriptions = state.subscriptions.iter().map(|(id, subscription)| Subscribed {
        name: subscription.name.clone(),
        id: id.0,
        replicated: subscription.replicated,
        deletions: state.replicated(*id).map_or(0, |(_, acks)| acks.generation.deletions),
        kind: subscription.kind(),
    });
    subscriptions.collect()
}
