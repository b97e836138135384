//! Routes requests and events to a partition's parts, and moves them all on until nothing more can be done.

use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::Topic;
use geminga_ledger::LedgerId;
use geminga_log::{CopyVersion, Snapshot, ids, moved};
use geminga_protocol::{Error, ErrorCode, Origin, Result};
use geminga_runtime::Time;

use super::acks::{Outboxes, Pruning, Rounds};
use super::appender::{Appender, Write};
use super::compaction::{self, Bounds, Compaction};
use super::context::Context;
use super::home::{Awaited, Duty, Following, Standbys};
use super::journal::Journal;
use super::pending::Pending;
use super::producers::{self, Producers};
use super::refresh::Refresh;
use super::remotes::Remotes;
use super::retention::{self, Retention};
use super::transactions::{self, Transactions};
use super::ttl::Ttl;
use super::{
    Answer, ClientUse, Closing, Effect, Event, Holder, Holds, LedgerEffect, Outline, Parting, Publication,
    Reading, Request, Role, Stale, SubscriptionEffect, Token, Upkeep, delays, deletion, groups,
    retention_rules, subscriptions,
};
use crate::PublishRate;
use crate::state::{
    Change, CursorChange, Durable, GroupChange, SharedLog, Standing, SubscriptionId, SubscriptionState,
};

const CHECKPOINT_EVERY_UPKEEPS: u64 = 30;
/// How many upkeeps a partition that no client has used stays loaded for.
const WOKEN_UPKEEPS: u64 = 3;
/// Retention is its home's work, so a standby wakes for it only in case it has become the home meanwhile.
const STANDBY_REST_MIN: Duration = Duration::from_secs(600);

/// What a load has found.
pub struct Loaded {
    pub topic: Arc<Topic>,
    pub durable: Durable,
    /// The origin to write under.
    pub origin: Origin,
    /// What its producers' sequences belong to.
    pub producer_scope: Origin,
    /// Whether it is new or was not given up in good order, and has not met every remote region since.
    pub may_be_restored: bool,
    /// The ledgers that are of no use once a new state ledger has a snapshot.
    pub superseded: Vec<LedgerId>,
    /// The subscriptions to add, if state was lost.
    pub forgotten: Option<Reading>,
    pub duty: Duty,
    /// Whom it waits for, if it is a home.
    pub awaited: Awaited,
}

enum Phase {
    /// Its subscriptions are not in place yet. These callers of [`Request::Ready`] wait for that.
    Starting(Vec<(Token, Box<Topic>)>),
    Serving,
    /// It takes no more requests, and only finishes what it is writing.
    Closing,
}

pub struct PartitionCore {
    phase: Phase,
    upkeeps: u64,
    cx: Context,
    /// Whether something has come in since the parts were last moved on.
    is_unsettled: bool,
    producers: Producers,
    appender: Appender,
    journal: Journal,
    refresh: Refresh,
    remotes: Remotes,
    outboxes: Outboxes,
    rounds: Rounds,
    pruning: Pruning,
    retention: Retention,
    ttl: Ttl,
    compaction: Compaction,
    transactions: Transactions,
    standbys: Standbys,
    following: Following,
}

impl PartitionCore {
    pub fn new(loaded: Loaded, time: Time) -> Self {
        let cx = Context::new(loaded.topic, loaded.origin, loaded.duty, loaded.durable, time);
        let mut core = Self {
            phase: Phase::Starting(Vec::new()),
            upkeeps: 0,
            is_unsettled: true,
            producers: Producers::new(loaded.producer_scope, &cx),
            appender: Appender::new(&cx),
            journal: Journal::new(loaded.superseded),
            refresh: Refresh::default(),
            remotes: Remotes::new(loaded.may_be_restored),
            outboxes: Outboxes::default(),
            rounds: Rounds::new(),
            pruning: Pruning::default(),
            retention: Retention::default(),
            ttl: Ttl::default(),
            compaction: Compaction::default(),
            transactions: Transactions::default(),
            standbys: Standbys::new(loaded.awaited, &cx),
            following: Following::default(),
            cx,
        };
        core.start(loaded.forgotten);
        core
    }

    fn start(&mut self, forgotten: Option<Reading>) {
        let cx = &mut self.cx;
        compaction::adopt_policies(cx);
        let unsealed: Vec<_> = cx.log().segments.iter().filter(|segment| !segment.sealed).cloned().collect();
        for summary in unsealed {
            cx.tell_ledgers(LedgerEffect::Seal(summary));
        }
        if cx.duty != Duty::Standby {
            for id in Vec::from_iter(cx.state().subscriptions.keys().copied()) {
                subscriptions::start(id, cx);
            }
        }
        // Both ledgers open now, so that an outage of the metadata store finds them open.
        if cx.is_persistent() {
            self.appender.roll_over_if_due(&[], cx);
            self.journal.roll_over_if_due(&[], cx);
        }
        // These must be in the first snapshot, after which nothing shows that the state was lost.
        if let Some(forgotten) = forgotten {
            self.reconcile(forgotten);
        }
        // A subscription that starts at the end must have that in writing before the end moves.
        self.refresh.after(Stale::All, Pending::RecordSubscriptions);
    }

    pub fn topic(&self) -> &Arc<Topic> {
        &self.cx.topic
    }

    /// The log as the core has it, which readers get by [`Effect::Publish`].
    pub fn log(&self) -> &Arc<Snapshot> {
        self.cx.index().log()
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing)
    }

    pub fn subscription(&self, id: SubscriptionId) -> Option<&SubscriptionState> {
        self.cx.state().subscriptions.get(&id)
    }

    /// The log that its copy is of, if its namespace has a home and the copy is whole.
    pub fn shared_log(&self) -> Option<&SharedLog> {
        self.cx.state().shared.as_deref().filter(|_| self.cx.state().repair.is_none())
    }

    /// Where each subscription stands, by the partition's copy of its cursor.
    pub fn standings(&self) -> Vec<Standing> {
        self.cx.state().subscriptions.values().filter_map(|state| state.standing(self.cx.log())).collect()
    }

    /// The time that it goes by, for its caller to bring up to date.
    pub fn time_mut(&mut self) -> &mut Time {
        &mut self.cx.time
    }

    /// Takes a producer's batch, and charges `rate` for it. It is answered with [`Answer::Published`].
    pub fn publish(&mut self, token: Token, mut publication: Publication, rate: &mut PublishRate) {
        self.is_unsettled = true;
        if self.is_closing() || self.cx.duty == Duty::Standby {
            return self.cx.answer(token, Err(moved()));
        }
        if let Ok(entry) = &publication.entry
            && let Err(error) = self
                .standbys
                .check_enough(&self.cx)
                .and(self.transactions.admit_batch(&entry.envelope, &self.cx))
        {
            publication.entry = Err(error);
        }
        let (producer, is_answered_early) = (publication.producer, publication.is_answered_early);
        match self.producers.admit(publication, rate, &self.remotes, &self.cx) {
            Ok(entry) => self.appender.push(Write::Publish { token, producer, entry, is_answered_early }),
            Err(error) => self.cx.answer(token, Err(error)),
        }
    }

    pub fn request(&mut self, token: Token, request: Request) {
        self.is_unsettled = true;
        // A home that is closing may have to bring a standby level first.
        if (self.is_closing() && !matches!(request, Request::Copy(_))) || !request.is_for(self.cx.duty) {
            return self.cx.answer(token, Err(moved()));
        }
        if let Err(error) = self.standbys.check_enough(&self.cx)
            && request.may_write()
        {
            return self.cx.answer(token, Err(error));
        }
        let cx = &mut self.cx;
        let done = Pending::Answer(token, Answer::Done);
        match request {
            Request::Ready(topic) => match &mut self.phase {
                Phase::Starting(waiters) => waiters.push((token, topic)),
                _ if *cx.topic == *topic => cx.answer(token, Ok(Answer::Done)),
                _ => self.refresh.after(Stale::All, Pending::AnswerAnyway(token, Answer::Done)),
            },
            Request::Refresh(name) => {
                self.refresh.after(Stale::one(name), Pending::Confirm(token, Answer::Done))
            }
            Request::Probe => cx.after_probe(done),
            Request::Sync => cx.after_durable(done),
            Request::Describe => self.refresh.after(Stale::All, Pending::Describe(token)),
            Request::OpenProducer(id, request) => self.producers.open(token, id, *request),
            Request::CheckRoom => match producers::check_room(&self.remotes, cx) {
                Ok(()) => self.appender.push(Write::CheckRoom(token)),
                Err(error) => cx.answer(token, Err(error)),
            },
            Request::Replicate(entries) => match producers::admit_replicated(&entries, cx) {
                Ok(()) => self.appender.push(Write::Replicate(token, entries)),
                Err(error) => cx.answer(token, Err(error)),
            },
            Request::FindSubscription(wanted) => {
                if !cx.is_persistent() {
                    subscriptions::ensure_ephemeral(&wanted, cx);
                }
                if !cx.is_persistent() || subscriptions::is_up_to_date(&wanted, cx) {
                    cx.resume([Pending::AwaitAcks(token, wanted.name)], &Ok(()));
                } else {
                    self.refresh
                        .after(Stale::one(wanted.name.clone()), Pending::AwaitAcks(token, wanted.name));
                }
            }
            Request::Commit { group, commit, is_from_outside } => {
                transactions::overtake(&group, cx);
                let committed = groups::commit(&group, commit, is_from_outside, &mut self.outboxes, cx);
                groups::answer(token, Ok(committed), cx);
            }
            Request::StageCommit { transaction, group, commit, is_from_outside } => {
                let staged = self.transactions.stage(transaction, &group, commit, is_from_outside, cx);
                groups::answer(token, staged, cx);
            }
            Request::CheckDecided(group) => {
                cx.answer(token, transactions::check_decided(&group, cx).map(|()| Answer::Done));
            }
            Request::Arrivals => cx.answer(token, Ok(Answer::Arrivals(cx.index().arrivals.to_vec()))),
            Request::EndTransaction(end) => {
                match self.transactions.end(end.id, end.outcome, &mut self.outboxes, cx) {
                    None => self.appender.push(Write::Marker(token, end)),
                    rewind => cx.answer(token, Ok(Answer::Ended(rewind))),
                }
            }
            Request::Position(group) => {
                self.rounds.after_caught_up(&group, Pending::Position(token, group.clone()), cx);
            }
            Request::StartMember(group, runs_elsewhere) => {
                self.rounds.after_caught_up(
                    &group,
                    Pending::StartMember(token, group.clone(), runs_elsewhere),
                    cx,
                );
            }
            Request::ForgetCommit(group) => {
                cx.record(Change::Group(group, GroupChange::Reset));
                cx.after_durable(done);
            }
            Request::Values(prefix) => {
                let later = cx.state().values.range(prefix.clone()..);
                let values = later.take_while(|(key, _)| key.starts_with(&prefix));
                let values = values.map(|(key, value)| (key.clone(), value.clone())).collect();
                cx.after_durable(Pending::Answer(token, Answer::Values(values)));
            }
            Request::ChangeValues(changes) => {
                for (key, value) in changes {
                    cx.record(Change::Value(key, value));
                }
                cx.after_durable(done);
            }
            Request::ChangeAcks(request) => self.rounds.request(token, request, cx),
            Request::TakeAcks(feed) => self.outboxes.take(token, feed, cx),
            Request::ResendAcks(remote) => {
                self.outboxes.resend(&remote, cx);
                cx.after_durable(done);
            }
            Request::Generations => {
                let all = cx.state().replicated_acks.iter();
                let generations = all.map(|(name, known)| (name.clone(), known.generation.clone())).collect();
                cx.answer(token, Ok(Answer::Generations(generations)));
            }
            Request::KafkaProducers => {
                let producers = cx.index().producers.kafka.clone();
                cx.answer(token, Ok(Answer::KafkaProducers(producers)));
            }
            Request::Compact => {
                self.compaction.request(token, cx);
                self.standbys.ask_to_compact(cx);
                self.compact_if_due();
            }
            Request::Supersede(offsets) => {
                self.compaction.supersede(offsets, cx);
                cx.after_durable(done);
            }
            Request::Delete(deletion) => match deletion::delete(&deletion, &mut self.outboxes, cx) {
                Ok(()) => cx.after_durable(done),
                Err(error) => cx.answer(token, Err(error)),
            },
            Request::Import(..) if cx.policies().mirror_of.is_empty() => {
                cx.answer(token, Err(Error::invalid("the namespace is no longer a mirror")));
            }
            Request::Import(entries, end) => self.appender.push(Write::Import { token, entries, end }),
            Request::Copy(with_index) => self.standbys.copy(token, with_index, cx),
            Request::Meet(offer) => self.following.meet(token, offer, &mut self.appender, cx),
            Request::Cut(session) => self.following.cut(token, session, cx),
            Request::Follow(shipment) => self.following.take(token, *shipment, &mut self.appender, cx),
        }
    }

    /// Takes in the end of a refresh. An error means that the partition has to be loaded again.
    pub fn refreshed(&mut self, reading: Result<Reading>) -> Result<()> {
        self.is_unsettled = true;
        let outcome = match (reading, &self.phase) {
            (_, Phase::Closing) => return Ok(()),
            // Serving without its subscriptions could lose what they are owed.
            (Err(error), Phase::Starting(_)) => return Err(error),
            (reading, _) => reading.map(|reading| self.reconcile(reading)),
        };
        self.refresh.finish(&outcome, &mut self.cx);
        Ok(())
    }

    pub fn handle(&mut self, event: Event) {
        self.is_unsettled = true;
        if self.is_closing() && !event.matters_while_closing() {
            return;
        }
        let cx = &mut self.cx;
        match event {
            Event::LedgerCreated(Role::Data, created) => {
                self.appender.ledger_created(created, &mut self.producers.access, cx);
            }
            Event::LedgerCreated(Role::State, created) => self.journal.ledger_created(created, cx),
            Event::LedgerCommitted(ledger, entries) => {
                if self.appender.ledger() == Some(ledger) {
                    self.appender.ledger_committed(entries, cx);
                } else if self.journal.ledger() == Some(ledger) {
                    self.journal.ledger_committed(entries, &mut self.standbys, cx);
                }
            }
            Event::LedgerSealed(ledger) => {
                retention::note_sealed(ledger, cx);
                self.compact_if_due();
            }
            Event::Reports(reports) => self.remotes.take_reports(reports),
            Event::Awaited(awaited) => self.standbys.await_these(awaited),
            Event::Standbys(stored) => self.standbys.take_reports(stored),
            Event::RetireProducer(id) => self.producers.retire(id, &mut self.appender),
            Event::CloseProducer(id) => self.producers.close(id, cx),
            Event::CursorChanged(id, changes) => {
                for change in changes {
                    let staged_in = if let CursorChange::Staged(of, _) = change { Some(of) } else { None };
                    subscriptions::change_cursor(id, change, &mut self.outboxes, cx);
                    if let Some(transaction) = staged_in {
                        self.transactions.note_staged_acks(transaction, &mut self.outboxes, cx);
                    }
                }
            }
            Event::Remotes(names) => self.adopt_remotes(names),
            Event::FeedRestarted(feed) => self.outboxes.restart(&feed, cx),
            Event::AcksConfirmed(feed, number) => self.outboxes.confirm(&feed, number),
            Event::Registered(ended) => {
                let stale =
                    ended.as_ref().map_or(Stale::All, |ended| Stale::Named(ended.keys().cloned().collect()));
                self.refresh.after(stale, Pending::MergeAcks(ended));
            }
            Event::Translated(translations) => self.rounds.translated(translations, &mut self.outboxes, cx),
            Event::CursorsMoved(outcome) => self.rounds.finish(outcome, &mut self.outboxes, cx),
            Event::Trimmed => {
                self.retention.end_trim();
                self.compact_if_due();
            }
            Event::Stale(stale) => self.refresh.request(stale),
            Event::Serving(remotes) => self.serve(remotes),
            Event::Upkeep(upkeep) => self.upkeep(&upkeep),
            Event::DelaysDue => delays::open(cx),
            Event::Expired(expired) => self.ttl.end_search(*expired, cx),
            Event::Marked(marks) => self.compaction.marked(marks, cx),
            Event::Rewritten(segment, written) => {
                self.compaction.rewritten(segment, written, cx);
                self.compact_if_due();
            }
            Event::RivalsFound(rivals) => self.appender.contests.found(rivals, cx),
            Event::CleanWanted(offset) => self.compaction.want_cleaned_to(offset),
            Event::KeepKeys => compaction::keep_keys(cx),
            // A standby's state is its home's.
            Event::ReaderBegan(..) if cx.duty == Duty::Standby => {}
            Event::ReaderBegan(reader, offset) => cx.record(Change::ReaderBegan(reader, offset)),
            Event::Arrived(transactions) => cx.index_mut().arrivals.forget(&transactions),
            Event::HandOver => self.close(Closing::HandOver),
        }
    }

    /// The next thing to do. Whatever has come in since the last call is dealt with together, so a burst of batches
    /// reaches the ledger as one append, and a burst of acks as one record.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        if self.is_unsettled {
            self.settle();
        }
        self.cx.next_effect()
    }

    /// The journal comes last, so that all which belongs together is in one record.
    fn settle(&mut self) {
        loop {
            while let Some((step, outcome)) = self.cx.next_due() {
                self.resume(step, outcome);
            }
            let decides = !self.is_closing() && self.cx.duty != Duty::Standby;
            if decides {
                self.producers.advance(&mut self.appender, &mut self.cx);
            }
            // The first lets a full ledger be left. The second is for writes that need no ledger, such as barriers.
            self.commit_writes();
            self.appender.place_waiting(&mut self.producers.access, &mut self.cx);
            self.commit_writes();
            if !self.is_closing() {
                self.refresh.advance(&mut self.cx);
            }
            if decides {
                self.rounds.advance(&mut self.outboxes, &mut self.cx);
                self.outboxes.advance(&mut self.cx);
            }
            self.remotes.advance(&mut self.outboxes, &mut self.cx);
            if !self.cx.has_due() {
                self.journal.advance(&mut self.standbys, &mut self.cx);
            }
            self.standbys.advance(&mut self.cx);
            if !self.cx.has_due() {
                self.is_unsettled = false;
                return;
            }
        }
    }

    /// Makes what the data ledger has committed readable, and answers its writers.
    fn commit_writes(&mut self) {
        let cx = &mut self.cx;
        let entries = self.appender.take_committed(self.standbys.may_commit_to());
        if let Some(first) = entries.first() {
            self.rounds.note_arrivals(&entries, cx);
            for entry in &entries {
                cx.commit(entry.clone());
            }
            if cx.log().watermarks.deleted_to > first.envelope.offset {
                deletion::skip_deleted(cx);
            }
            cx.tell_subscriptions(SubscriptionEffect::Grew);
            delays::set_alarm(cx);
            self.journal.note_data(entries.iter().map(|entry| entry.memory_bytes() as u64).sum(), cx);
        }
        self.appender.finish_committed(&entries, cx);
    }

    /// Takes the step that comes after a wait.
    fn resume(&mut self, step: Pending, outcome: Result<()>) {
        let is_closing = self.is_closing();
        let cx = &mut self.cx;
        match (step, outcome) {
            // These two speak of the subscriptions' actors, which a closing partition has stopped.
            (
                Pending::Answer(token, Answer::Subscription(_))
                | Pending::AnswerAnyway(token, Answer::Outline(_)),
                _,
            ) if is_closing => {
                cx.answer(token, Err(moved()));
            }
            (Pending::Answer(token, answer), outcome) => cx.answer(token, outcome.map(|()| answer)),
            (Pending::AnswerAnyway(token, answer), _) => cx.answer(token, Ok(answer)),
            (Pending::ConfirmSeek(token) | Pending::AnswerSeek(token), Err(error)) => {
                let message = format!("the seek is not done yet: {error}");
                cx.answer(token, Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, message)));
            }
            (
                Pending::Confirm(token, _)
                | Pending::ConfirmOwner(token, _)
                | Pending::Describe(token)
                | Pending::AwaitAcks(token, _)
                | Pending::FindSubscription(token, _)
                | Pending::Position(token, _)
                | Pending::StartMember(token, ..)
                | Pending::GrantProducer { token, .. }
                | Pending::Compare { token, .. }
                | Pending::Apply { token, .. },
                Err(error),
            ) => cx.answer(token, Err(error)),

            (Pending::Confirm(token, answer), Ok(())) => cx.after_durable(Pending::Answer(token, answer)),
            (Pending::ConfirmOwner(token, answer), Ok(())) => cx.after_probe(Pending::Answer(token, answer)),
            (Pending::ConfirmSeek(token), Ok(())) => cx.after_durable(Pending::AnswerSeek(token)),
            (Pending::AnswerSeek(token), Ok(())) => cx.answer(token, Ok(Answer::Done)),
            (Pending::Describe(token), Ok(())) => {
                let outline = Answer::Outline(Box::new(self.outline()));
                self.cx.after_durable(Pending::AnswerAnyway(token, outline));
            }
            // A consumer must not be given what another region is known to have acked.
            (Pending::AwaitAcks(token, name), Ok(())) => {
                self.rounds.after_caught_up(&name, Pending::FindSubscription(token, name.clone()), cx);
            }
            (Pending::FindSubscription(token, name), Ok(())) => {
                let id = cx.state().named(&name).map(|(id, _)| id);
                cx.after_durable(Pending::Answer(token, Answer::Subscription(id)));
            }
            (Pending::Position(token, name), Ok(())) => {
                match groups::position(&name, &self.rounds, &mut self.outboxes, cx) {
                    // An owner that has been replaced, and has not noticed, would give an old commit.
                    Ok(position) => cx.after_probe(Pending::Answer(token, Answer::Position(position))),
                    Err(error) => cx.answer(token, Err(error)),
                }
            }
            (Pending::StartMember(token, name, runs_elsewhere), Ok(())) => {
                match groups::start_member(&name, runs_elsewhere, &self.rounds, &mut self.outboxes, cx) {
                    Ok(started) => cx.after_probe(Pending::Answer(token, Answer::MemberStarted(started))),
                    Err(error) => cx.answer(token, Err(error)),
                }
            }
            (Pending::GrantProducer { token, name, epoch }, Ok(())) => {
                let opened = self.producers.grant(&name, epoch, cx);
                cx.after_durable(Pending::Answer(token, Answer::Opened(opened)));
            }
            (Pending::Compare { token, session, offer }, Ok(())) => {
                self.following.compare(token, session, &offer, cx);
            }
            (Pending::Apply { token, head, changes }, Ok(())) => {
                self.following.apply(token, head, changes, cx);
                self.compaction.want_cleaned_to(head.compact_to.min(cx.log().end()));
            }
            (Pending::RetireProducer(name), _) => {
                if cx.index().producers.named.contains_key(&name) {
                    cx.record(Change::ProducerRetired(name));
                }
            }

            (Pending::MergeAcks(_) | Pending::DeleteBelow(_) | Pending::Serve, _) if is_closing => {}
            (Pending::MergeAcks(ended), refreshed) => {
                self.rounds.merge(&refreshed.and(ended), &mut self.outboxes, cx)
            }
            (Pending::Compact, outcome) => {
                self.compaction.recorded(outcome, cx);
                self.compact_if_due();
            }
            (Pending::DeleteBelow(start), Ok(())) => self.retention.delete_below(start, cx),
            (Pending::DeleteBelow(_), Err(_)) => self.retention.end_trim(),
            (Pending::RecordSubscriptions, _) => cx.after_durable(Pending::Serve),
            // A home has yet to find out whether its standbys have all that it has loaded.
            (Pending::Serve, Err(_)) if cx.duty == Duty::Home => self.close(Closing::HandOver),
            // With no state ledger it still serves readers, and refuses whatever would have to be written.
            (Pending::Serve, _) => cx.emit(Effect::Serve),
            (Pending::LastCheckpoint(closing), _) => {
                self.remotes.record(cx);
                cx.after_checkpoint(Pending::Release(closing));
            }
            (Pending::Release(closing), _) => self.release(closing),
        }
    }

    /// Brings the partition in line with the metadata store.
    fn reconcile(&mut self, reading: Reading) {
        // The remote regions come first, since they are owed word of the subscriptions' changes.
        if matches!(self.phase, Phase::Starting(_)) || *self.cx.topic != reading.topic {
            if *self.cx.topic != reading.topic {
                self.cx.topic = Arc::new(reading.topic.clone());
            }
            self.cx.emit(Effect::Topic(self.cx.topic.clone()));
            compaction::adopt_policies(&mut self.cx);
            self.adopt_remotes(reading.remotes.clone());
        }
        if self.cx.duty != Duty::Standby {
            subscriptions::reconcile(reading, &mut self.outboxes, &mut self.rounds, &mut self.cx);
        }
    }

    fn adopt_remotes(&mut self, mut names: Vec<String>) {
        let cx = &mut self.cx;
        if cx.duty == Duty::Standby {
            return;
        }
        if !cx.is_persistent() || cx.duty == Duty::Home {
            names.clear();
        }
        self.outboxes.adopt(&names, cx);
        self.remotes.adopt(&names, cx);
        if matches!(self.phase, Phase::Serving) {
            self.remotes.review_quota(cx);
            // A replicator starts from the progress that it is shown.
            self.remotes.advance(&mut self.outboxes, cx);
            cx.emit(Effect::Replicate);
        } else {
            self.rounds.catch_up_waiting(cx);
        }
    }

    fn serve(&mut self, remotes: Vec<String>) {
        let Phase::Starting(waiters) = std::mem::replace(&mut self.phase, Phase::Serving) else {
            panic!("a partition began to serve twice")
        };
        self.adopt_remotes(remotes);
        for (token, topic) in waiters {
            self.request(token, Request::Ready(topic));
        }
    }

    fn upkeep(&mut self, upkeep: &Upkeep) {
        self.upkeeps += 1;
        self.cx.shrink_queues();
        self.producers.access.tick(self.cx.time.steady());
        delays::open(&mut self.cx);
        if self.upkeeps.is_multiple_of(CHECKPOINT_EVERY_UPKEEPS) {
            self.journal.checkpoint_if_worthwhile(&mut self.cx);
        }
        if self.cx.is_persistent() {
            self.tend_stored(upkeep);
        } else {
            subscriptions::remove_unused(&upkeep.subscriptions_in_use, &mut self.cx);
            let start = upkeep.cached_from.unwrap_or(self.cx.log().end());
            if start > self.cx.log().start() {
                self.cx.record(Change::Start(start));
            }
        }
        if upkeep.is_cut_off {
            // It cannot tell an outage of the store from being replaced, but its storage nodes can.
            self.cx.unwritten.wants_probe = true;
        }

        // What this upkeep has begun may hold the partition too.
        self.settle();
        self.check_invariants();
        let holds = self.holds_with(upkeep);
        if !upkeep.is_cut_off && holds.keeping_loaded().is_empty() {
            let (log, policies) = (self.cx.log(), self.cx.policies());
            let mut wake =
                retention_rules::wake_time(log, policies, holds.unread_from(log.end()), &self.cx.time);
            if self.cx.duty == Duty::Standby {
                wake = wake.map(|wake| wake.max(self.cx.now() + STANDBY_REST_MIN));
            }
            let wake = wake.into_iter().chain(compaction::wake_time(self.bounds(), &self.cx));
            let wake = wake.chain(upkeep.coordinator_wake).min();
            self.standbys.await_all();
            self.close(Closing::Idle { wake });
        }
    }

    /// The upkeep of a topic that stores its messages.
    fn tend_stored(&mut self, upkeep: &Upkeep) {
        if !self.compaction.is_running() {
            retention::restamp(&mut self.cx);
        }
        if self.cx.duty == Duty::Standby {
            self.following.upkeep();
        } else {
            self.expire_and_check();
        }
        let compacted = &self.cx.log().compacted;
        if self.cx.duty != Duty::Own && compacted.to < compacted.expired_to {
            // Until then, a reader that has missed a tombstone cannot be told from one that begins with nothing.
            self.compaction.want_cleaned_to(compacted.expired_to);
        }
        let cx = &mut self.cx;
        self.appender.roll_over_if_due(&upkeep.unfit_ledgers, cx);
        self.journal.roll_over_if_due(&upkeep.unfit_ledgers, cx);
        self.compaction.upkeep(&upkeep.abandoned, cx);
        self.compact_if_due();
    }

    /// The part of that which a standby leaves to its home.
    fn expire_and_check(&mut self) {
        self.ttl.expire(&mut self.cx);

        let needed_from = self.holds().needed_from(self.cx.log().end());
        let cx = &mut self.cx;
        // The progress that frees messages is durable first, or a crash would make them look like a gap.
        self.remotes.record(cx);
        let wanted = retention_rules::start(cx.log(), cx.policies(), needed_from, &cx.time);
        let start = self.remotes.allow_expiry(wanted, cx);
        retention::move_start(start, cx);

        self.remotes.review_quota(cx);
        self.pruning.upkeep(&self.outboxes, cx);
        self.rounds.forget_failure();
        self.remotes.forget_origins(cx);
        self.appender.contests.upkeep();
        self.transactions.upkeep(self.upkeeps, cx);
    }

    /// Compaction starts only once every hold is known. It and retention take turns at changing the chain.
    fn compact_if_due(&mut self) {
        if !matches!(self.phase, Phase::Serving) || self.compaction.is_running() {
            return;
        }
        self.retention.trim(&mut self.cx);
        if !self.retention.is_trimming() && self.compaction.advance(self.bounds(), &mut self.cx) {
            self.appender.roll_over(&mut self.cx);
        }
    }

    fn bounds(&self) -> Bounds {
        let (holds, end) = (self.holds(), self.cx.log().end());
        Bounds {
            shipped_to: holds.needed_by(|holder| matches!(holder, Holder::Unshipped | Holder::Acks), end),
            finished_to: holds.needed_by(|holder| holder == Holder::Subscription, end),
            unneeded_to: holds.unread_from(end),
            remotes_cleaned_to: self.remotes.cleaned_to(),
        }
    }

    /// What the partition's own parts hold.
    pub fn holds(&self) -> Holds {
        let cx = &self.cx;
        let mut holds = Holds::default();
        if let Some(floor) = cx.state().lowest_floor() {
            holds.keep_from(Holder::Subscription, floor);
        }
        self.producers.hold(&mut holds);
        self.appender.hold(&mut holds);
        self.journal.hold(&mut holds, cx);
        self.remotes.hold(&mut holds, cx);
        self.outboxes.hold(&mut holds, cx);
        self.rounds.hold(&mut holds);
        self.retention.hold(&mut holds, cx);
        self.ttl.hold(&mut holds);
        self.compaction.hold(&mut holds, cx);
        self.transactions.hold(&mut holds, cx);
        self.standbys.hold(&mut holds, cx);
        self.following.hold(&mut holds);
        holds
    }

    /// The same, and what its clients hold.
    fn holds_with(&self, upkeep: &Upkeep) -> Holds {
        let is_in_use = match upkeep.clients {
            ClientUse::Never => self.upkeeps < WOKEN_UPKEEPS,
            ClientUse::Recent => true,
            ClientUse::Past => false,
        };
        let mut holds = self.holds();
        holds.keep_loaded_if(Holder::Client, is_in_use);
        holds.keep_loaded_if(Holder::Reader, upkeep.has_waiting_reader);
        holds.keep_loaded_if(Holder::Coordinator, upkeep.is_coordinating);
        holds.keep_loaded_if(Holder::Consumer, !upkeep.subscriptions_in_use.is_empty());
        holds
    }

    /// Finishes what is in flight, and then gives the partition up.
    fn close(&mut self, closing: Closing) {
        self.is_unsettled = true;
        if let Phase::Starting(waiters) = std::mem::replace(&mut self.phase, Phase::Closing) {
            for (token, _) in waiters {
                self.cx.answer(token, Err(moved()));
            }
        }
        self.cx.emit(Effect::Withdraw);
        self.appender.refuse_waiting(&moved(), &mut self.producers.access, &mut self.cx);
        self.appender.push(Write::Barrier(Pending::LastCheckpoint(closing)));
    }

    fn release(&mut self, closing: Closing) {
        let next_sequence = ids::at(&self.cx.log().origins, &self.cx.origin);
        let parting = Parting {
            closing,
            standings: if closing == Closing::HandOver { Vec::new() } else { self.standings() },
            next_sequence: (self.appender.is_resumable() && self.cx.duty != Duty::Standby)
                .then_some(next_sequence),
            is_unchecked: self.remotes.is_unchecked(),
            version: self.shared_log().map(|shared| CopyVersion {
                writer: shared.writer,
                step: shared.step,
                end: self.cx.log().end(),
            }),
        };
        self.cx.emit(Effect::Release(Box::new(parting)));
    }

    fn outline(&self) -> Outline {
        Outline {
            data_ledger: self.appender.ledger(),
            state_ledger: self.journal.ledger(),
            is_compacting: self.compaction.is_running(),
            producers: self.producers.describe(&self.cx),
            groups: groups::describe(&self.cx),
        }
    }

    /// Panics unless the parts agree with each other. It holds whenever [`Self::poll_effect`] has returned `None`.
    pub fn check_invariants(&self) {
        self.appender.check_invariants(&self.cx);
        self.journal.check_invariants(&self.cx);
        assert!(
            self.remotes.names().eq(self.outboxes.names()),
            "the remote regions and their outboxes differ"
        );
    }
}
