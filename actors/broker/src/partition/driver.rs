//! Feeds a loaded partition's core with its actor's messages, and carries out the effects.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use geminga_catalog::Home;
use geminga_cluster::records::{AWAKE, Resume};
use geminga_cluster::{Leaving, OwnedPartition, Post};
use geminga_entry::Entry;
use geminga_ledger::{LedgerError, LedgerEvent, LedgerId, OpenLedger};
use geminga_log::{LogReader, ReadAhead};
use geminga_messaging::PartitionCore;
use geminga_messaging::partition::home::Duty;
use geminga_messaging::partition::{
    ClientUse, Closing, Effect, Event, FindSubscription, LedgerEffect, Notice, Parting, Request, Role,
    SubscriptionEffect, Upkeep,
};
use geminga_messaging::state::SubscriptionId;
use geminga_protocol::Result;
use geminga_runtime::Failure;
use tokio::time::Instant;

use super::askers::{Asker, Askers};
use super::jobs::Jobs;
use super::ledgers::LedgerActors;
use super::load::Found;
use super::readers::ReaderActors;
use super::refresh::Refreshed;
use super::set_aside::set_aside;
use super::shippers::Shippers;
use super::storage::Storage;
use super::subscriptions::SubscriptionActors;
use super::{Cx, PartitionMsg, post};
use crate::PartitionHandle;
use crate::alarm::Alarm;
use crate::api::Shared;
use crate::api::health::partitions::PartitionProblems;
use crate::observe::traffic::Flow;
use crate::subscription::SubscriptionMsg;

const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// How long a hand-over may take. After that the next owner recovers the ledgers.
const CLOSE_WAIT: Duration = Duration::from_secs(4);
const TAKEN: &str = "another broker has taken it";

pub(super) struct Driver {
    core: PartitionCore,
    shared: Arc<Shared>,
    handle: PartitionHandle,
    owned: OwnedPartition,
    askers: Askers,
    storage: Storage,
    subscriptions: SubscriptionActors,
    readers: ReaderActors,
    jobs: Jobs,
    shippers: Shippers,
    /// Whether it is a home that has too few standbys to confirm anything.
    has_too_few: bool,
    /// The ledger that a running compaction writes.
    compacting_into: Option<LedgerId>,
    delay_alarm: Alarm,
    problems: PartitionProblems,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        found: Found,
        ledgers: LedgerActors,
        problems: PartitionProblems,
        cx: &mut Cx,
    ) -> Self {
        let Found { owned, loaded, post, names, garbage } = found;
        let lender = cx.address().clone();
        let log = LogReader::new(
            loaded.durable.index.log().clone(),
            loaded.origin.clone(),
            shared.cache.tail(),
            ReadAhead::new(shared.budget.read_ahead.clone()),
            Box::new(move |id, entries| {
                lender.ask(move |reply| PartitionMsg::Ledger(id, entries, reply)).boxed()
            }),
        );
        let handle =
            PartitionHandle::new(shared.clone(), &owned, &loaded, log, post, names, cx.address().clone());
        let mut driver = Self {
            has_too_few: loaded.awaited.are_too_few,
            core: PartitionCore::new(loaded, shared.services.env.clock.time()),
            askers: Askers::default(),
            storage: Storage::new(owned.clone(), ledgers),
            subscriptions: SubscriptionActors::new(handle.clone()),
            readers: ReaderActors::new(handle.clone()),
            jobs: Jobs::new(handle.clone(), owned.clone()),
            shippers: Shippers::default(),
            compacting_into: None,
            delay_alarm: Alarm::default(),
            shared,
            handle,
            owned,
            problems,
        };
        if !garbage.is_empty() {
            driver.carry_out(Effect::Ledger(LedgerEffect::Discard(garbage)), cx);
        }
        driver.follow_home(cx);
        driver.settle(cx);
        driver
    }

    pub fn handle(&mut self, message: PartitionMsg, cx: &mut Cx) -> Result<(), Failure> {
        self.shared.services.env.clock.refresh(self.core.time_mut());
        if let Some(reports) = self.handle.0.remotes.new_reports() {
            self.core.handle(Event::Reports(reports));
        }
        let comes_in_bursts = message.comes_in_bursts();
        self.take(message, cx)?;
        if comes_in_bursts {
            cx.settle_soon();
        } else {
            self.carry_out_effects(cx);
        }
        Ok(())
    }

    /// Does what a burst of messages has left.
    pub fn settle(&mut self, cx: &mut Cx) {
        self.shared.services.env.clock.refresh(self.core.time_mut());
        self.carry_out_effects(cx);
    }

    fn take(&mut self, message: PartitionMsg, cx: &mut Cx) -> Result<(), Failure> {
        match message {
            PartitionMsg::Publish(batches) => {
                let mut rate = self.handle.0.publish_rate.lock();
                for (publication, asker) in batches {
                    self.core.publish(self.askers.add(asker), publication, &mut rate);
                }
            }
            // Its ledgers are being closed.
            PartitionMsg::Request(Request::Copy(_), _) if self.shippers.have_ended() => {}
            PartitionMsg::Request(request, asker) => self.request(request, asker),
            PartitionMsg::Event(event) => self.core.handle(event),

            PartitionMsg::Ready(topic, reply) => self.request(Request::Ready(topic), Asker::Handle(reply)),
            PartitionMsg::MembersChanged => {
                self.follow_home(cx);
                self.hand_over_if_due();
            }
            PartitionMsg::StandbysReported => {
                let reports = self.handle.0.outbound.borrow().reports();
                self.core.handle(Event::Standbys(reports));
            }
            PartitionMsg::IsOwner(reply) => {
                let owned = self.owned.clone();
                cx.spawn(async move { drop(reply.send(owned.is_owner().await)) });
            }
            PartitionMsg::SetAside(offsets, offer, reply) => {
                let (handle, owned) = (self.handle.clone(), self.owned.clone());
                cx.spawn(async move { drop(reply.send(set_aside(&handle, &owned, offsets, &offer).await)) });
            }
            PartitionMsg::RemotesChanged => self.core.handle(Event::Remotes(self.remote_names())),
            PartitionMsg::Subscription(name, registration, reply) => {
                let spare_id = SubscriptionId(self.shared.next_id());
                let is_persistent = self.core.topic().name.is_persistent();
                let in_use = if is_persistent { Default::default() } else { self.subscriptions.in_use() };
                let wanted = FindSubscription { name, registration, spare_id, in_use };
                self.request(Request::FindSubscription(wanted), Asker::Subscription(reply));
            }
            PartitionMsg::OpenReader(_, reply) if self.core.is_closing() => {
                drop(reply.send(Err(crate::moved())))
            }
            PartitionMsg::OpenReader(reader, reply) => drop(reply.send(Ok(self.readers.open(*reader, cx)))),
            PartitionMsg::Standings(reply) => drop(reply.send(self.core.standings())),
            PartitionMsg::Ledger(id, entries, reply) => drop(reply.send(self.storage.lend(id, entries, cx))),

            // Its subscriptions have been stopped, and dropping their waiters tells those that they are detached.
            PartitionMsg::Persist(..) if self.core.is_closing() => {}
            PartitionMsg::Persist(id, changes, waiters) => {
                self.core.handle(Event::CursorChanged(id, changes));
                if !waiters.is_empty() {
                    self.request(Request::Sync, Asker::Consumers(waiters));
                }
            }
            PartitionMsg::SubscriptionEnded(id, exit) => self.subscriptions.ended(id, &exit, &self.core, cx),
            PartitionMsg::ReaderEnded(id) => self.readers.ended(id),
            PartitionMsg::LedgerEvent(id, LedgerEvent::Committed(entries)) => {
                self.core.handle(Event::LedgerCommitted(id, entries));
            }
            PartitionMsg::LedgerEvent(id, LedgerEvent::Failed(error)) => {
                // A state ledger that has been replaced and deleted is of no more concern.
                if self.storage.actors.is_writing(id) {
                    return Err(format!("ledger {} cannot be written: {error}", id.0).into());
                }
            }
            PartitionMsg::LedgerEnded(id, exit) => self.storage.actors.ended(id, exit)?,

            PartitionMsg::Loaded(_) => unreachable!("a partition is loaded once"),
            PartitionMsg::Created(role, created) => self.created(role, created)?,
            PartitionMsg::Sealed(id, sealed) => {
                sealed?;
                self.storage.actors.closed(id);
                self.core.handle(Event::LedgerSealed(id));
            }
            PartitionMsg::Deleted(deleted) => deleted?,
            PartitionMsg::Closed => cx.address().stop(),

            // Work that ends while the partition closes must not make the hand-over fail, or start more.
            PartitionMsg::Refreshed(_)
            | PartitionMsg::Trimmed(_)
            | PartitionMsg::WriteCompacted(..)
            | PartitionMsg::WriteAside(..)
            | PartitionMsg::Upkeep
                if self.core.is_closing() => {}
            PartitionMsg::Refreshed(refreshed) => self.refreshed(refreshed, cx)?,
            PartitionMsg::Trimmed(trimmed) => {
                trimmed?;
                self.core.handle(Event::Trimmed);
            }
            PartitionMsg::Translated(translator, translations) => {
                self.jobs.translator = Some(translator);
                self.core.handle(Event::Translated(translations));
            }
            PartitionMsg::WriteCompacted(ledger, progress, reply) => {
                self.compacting_into = Some(ledger.id());
                drop(reply.send(self.storage.actors.reporting_writer(ledger, progress, cx)));
            }
            PartitionMsg::WriteAside(ledger, progress, reply) => {
                drop(reply.send(self.storage.actors.reporting_writer(ledger, progress, cx)));
            }
            PartitionMsg::Rewritten(segment) => {
                if let Ok(segment) = &segment {
                    self.storage.actors.closed(segment.ledger);
                }
                self.core.handle(Event::Rewritten(segment, self.compacting_into.take()));
            }
            PartitionMsg::Upkeep => self.upkeep(cx),
            PartitionMsg::DelaysDue => {
                self.delay_alarm.rang();
                self.core.handle(Event::DelaysDue);
            }
        }
        Ok(())
    }

    fn request(&mut self, request: Request, asker: Asker) {
        self.core.request(self.askers.add(asker), request);
    }

    fn remote_names(&self) -> Vec<String> {
        self.shared.remotes.names(self.core.topic())
    }

    fn created(&mut self, role: Role, created: Result<OpenLedger, LedgerError>) -> Result<(), Failure> {
        let created = match created {
            Ok(ledger) => Ok(self.storage.keep_created(role, ledger)),
            Err(LedgerError::Fenced) => return Err(TAKEN.into()),
            Err(error) => Err(error.into()),
        };
        if role == Role::Data && created.is_ok() {
            self.problems.opened_data_ledger();
        }
        self.core.handle(Event::LedgerCreated(role, created));
        Ok(())
    }

    fn refreshed(&mut self, refreshed: Result<Refreshed>, cx: &mut Cx) -> Result<(), Failure> {
        let reading = match refreshed {
            Ok(Refreshed::Deleted) => {
                cx.address().stop();
                return Ok(());
            }
            Ok(Refreshed::Taken) => return Err(TAKEN.into()),
            // Its clients asked for the old name, and may have no right to the new one.
            Ok(Refreshed::Current(reading)) if reading.topic.name != self.core.topic().name => {
                return Err(format!("it has been deleted, and restored as {}", reading.topic.name).into());
            }
            Ok(Refreshed::Current(mut reading)) => {
                reading.remotes = self.shared.remotes.names(&reading.topic);
                Ok(*reading)
            }
            Err(error) => Err(error),
        };
        self.core.refreshed(reading)?;
        self.carry_out_effects(cx);
        self.follow_home(cx);
        self.hand_over_if_due();
        Ok(())
    }

    /// Takes in the namespace's home record. Another post needs another load.
    fn follow_home(&mut self, cx: &mut Cx) {
        let (homes, namespace) = (&self.shared.services.cluster.homes, self.core.topic().name.namespace());
        // Both are of one record, or else another look follows.
        let (home, post) = (homes.of(&namespace), homes.post(&namespace));
        let is_in_office = |home: &Home| self.handle.0.post == Post::Home { id: home.id, term: home.term };
        if self.handle.0.duty == Duty::Home {
            let Some(home) = home.filter(is_in_office).filter(|_| !homes.is_doubted(&namespace)) else {
                // What it has in flight can never be confirmed, and its clients must find the new home.
                return cx.address().stop();
            };
            let awaited = post::awaited(&home);
            if !std::mem::replace(&mut self.has_too_few, awaited.are_too_few) && awaited.are_too_few {
                // Nor can this. The next load serves readers, and refuses writers.
                return cx.address().stop();
            }
            self.core.handle(Event::Awaited(awaited));
            self.shippers.follow(&home, &self.handle, cx);
        }
        if post != self.handle.0.post {
            self.core.handle(Event::HandOver);
        }
    }

    fn hand_over_if_due(&mut self) {
        if !self.shared.services.cluster.is_mine(self.core.topic(), self.handle.index())
            || self.owned.is_outdated()
        {
            self.core.handle(Event::HandOver);
        }
    }

    fn upkeep(&mut self, cx: &mut Cx) {
        cx.after(UPKEEP_EVERY, PartitionMsg::Upkeep);
        let served = &self.handle.0;
        self.subscriptions.tell_all(|| SubscriptionMsg::Upkeep);
        self.readers.upkeep();
        self.storage.upkeep(cx);
        served.log.ahead.upkeep();
        self.askers.shrink();
        // A reader touches the partition as its wait ends, so the waits are looked at first.
        let has_waiting_reader = served.waiting_readers.any() || !self.readers.is_empty();
        let last_used = *served.last_used.lock();
        let idle_timeout = self.shared.idle_timeout(*served.last_reserved.lock());
        let (is_coordinating, coordinator_wake) = served.tenancy.needs();
        let clients = match last_used {
            None => ClientUse::Never,
            Some(used) if Instant::now() < used + idle_timeout => ClientUse::Recent,
            Some(_) => ClientUse::Past,
        };
        self.core.handle(Event::Upkeep(Upkeep {
            clients,
            has_waiting_reader,
            is_coordinating,
            coordinator_wake,
            subscriptions_in_use: self.subscriptions.in_use(),
            is_cut_off: !self.shared.services.cluster.is_in_touch(),
            unfit_ledgers: self.storage.unfit(),
            cached_from: served.log.cached_from(),
            abandoned: self.askers.abandoned(),
        }));
    }

    fn carry_out_effects(&mut self, cx: &mut Cx) {
        while let Some(effect) = self.core.poll_effect() {
            self.carry_out(effect, cx);
        }
        let served = &self.handle.0;
        if served.duty == Duty::Standby {
            let log = self.core.shared_log().map(|shared| &shared.log);
            served.has_other_log.store(log.is_some_and(|log| *log != served.names.id), Ordering::Release);
            let compacted = &self.core.log().compacted;
            let is_whole = log == Some(&served.names.id) && compacted.expired_to <= compacted.to;
            served.is_whole.store(is_whole, Ordering::Release);
        }
    }

    fn carry_out(&mut self, effect: Effect, cx: &mut Cx) {
        let served = &self.handle.0;
        match effect {
            Effect::Answer(token, answer) => {
                self.askers.answer(token, answer, &self.handle, &self.subscriptions)
            }
            Effect::Accepted(token) => self.askers.accept(token),
            Effect::Publish(snapshot, committed) => {
                self.count(&committed);
                let end = snapshot.end();
                served.log.publish(snapshot, committed);
                if served.duty == Duty::Home {
                    served.outbound.send_if_modified(|outbound| {
                        outbound.note_committed(end);
                        false
                    });
                }
            }
            Effect::Ledger(effect) => self.storage.carry_out(effect, self.core.topic(), cx),
            Effect::Subscription(effect) => {
                // The TTL and the backlog quota take nothing from a reader.
                if matches!(effect, SubscriptionEffect::Grew) {
                    self.readers.tell_all(|| SubscriptionMsg::Grew);
                }
                self.subscriptions.carry_out(effect, &self.core, cx);
            }
            Effect::Job(job) => self.jobs.start(job, cx),
            Effect::Topic(topic) => {
                let policies = || SubscriptionMsg::Policies(Box::new(topic.policies.clone()));
                self.subscriptions.tell_all(policies);
                self.readers.tell_all(policies);
                self.handle.set_topic(topic);
            }
            Effect::Remotes(progress) => served.remotes.show(progress),
            Effect::Replicate => self.shared.remotes.attach(&self.handle),
            Effect::Outgoing(outgoing) => served.outbound.send_modify(|outbound| outbound.add(outgoing)),
            Effect::ExpiryWanted(offset) => served.remotes.want_expiry(offset),
            Effect::CleanWanted(offset) => served.remotes.want_cleaned(offset),
            Effect::WakeForDelays(deadline) => {
                let now = self.shared.services.env.clock.steady();
                self.delay_alarm.set(Some(deadline), now, PartitionMsg::DelaysDue, cx);
            }
            Effect::Notice(notice) => self.report(notice, cx),
            Effect::Serve => self.serve(cx),
            Effect::Withdraw => {
                self.withdraw();
                self.subscriptions.stop_all();
                self.readers.stop_all();
                cx.after(CLOSE_WAIT, PartitionMsg::Closed);
            }
            Effect::Release(parting) => self.release(*parting, cx),
        }
    }

    fn count(&self, committed: &[Arc<Entry>]) {
        for entry in committed.iter().filter(|entry| !entry.envelope.is_emptied()) {
            let flow =
                if entry.envelope.origin == *self.handle.origin() { Flow::In } else { Flow::Replicated };
            self.handle.0.counters.add(flow, entry.envelope.count.into(), entry.body.len() as u64);
        }
    }

    fn report(&self, notice: Notice, cx: &Cx) {
        let me = cx.address();
        match notice {
            Notice::Restamped(offsets) => tracing::warn!(
                "{me:?} has offsets {offsets:?} stamped by a clock that was ahead: their age counts from now"
            ),
            Notice::Erased { offsets, bytes, may_be_by_deletion } => {
                let why = if may_be_by_deletion { "a deletion or retention" } else { "retention" };
                tracing::info!("{me:?} erases offsets {offsets:?}, {bytes} bytes, by {why}");
            }
            Notice::CannotOpenDataLedger(error) => self.problems.failed_to_open_ledger(&error),
            Notice::CannotCompact(error) => tracing::warn!("{me:?} could not be compacted: {error}"),
            Notice::AcksPostponed(error) => tracing::debug!("{me:?} will exchange its acks later: {error}"),
            Notice::GroupSplit(group) => tracing::warn!(
                "{me:?} keeps its own position for group {group}, which has run in two regions at once: if that is \
                 meant, add it to --local-groups. If not, stop it and run `geminga subscription reset`"
            ),
        }
    }

    /// What this causes joins the effects that are being carried out.
    fn serve(&mut self, cx: &mut Cx) {
        self.problems.loaded();
        if self.core.topic().name.is_internal() && self.handle.0.duty != Duty::Standby {
            self.shared.coordinators.start(&self.handle, cx);
        }
        self.shared.serving.lock().insert(self.owned.key, self.handle.clone());
        self.shared.loaded.lock().insert(self.owned.key, self.handle.clone());
        // From here on it is told of changes to its remote regions, and one may have come since its refresh.
        self.core.handle(Event::Serving(self.remote_names()));
        self.upkeep(cx);
    }

    /// Stops new requests from finding this load of the partition.
    fn withdraw(&self) {
        if self.core.topic().name.is_internal() {
            self.shared.coordinators.stop(&self.handle);
        }
        let mut serving = self.shared.serving.lock();
        if serving.get(&self.owned.key) == Some(&self.handle) {
            serving.remove(&self.owned.key);
        }
    }

    fn release(&mut self, parting: Parting, cx: &mut Cx) {
        let Parting { closing, standings, next_sequence, is_unchecked, version } = parting;
        self.shippers.end();
        let wake = match closing {
            Closing::HandOver => Some(AWAKE),
            Closing::Idle { wake } => wake,
        };
        let resume = next_sequence.map(|next_sequence| Resume {
            boot_id: self.shared.services.cluster.me.boot_id,
            origin: self.handle.origin().clone(),
            next_sequence,
        });
        let (closes, owned, handle) = (self.storage.close(cx), self.owned.clone(), self.handle.clone());
        cx.run(async move {
            closes.await;
            let backlogs = handle.backlogs(standings, Instant::now()).await.for_record();
            // If this fails, the next owner takes the partition as it would from a dead broker.
            drop(
                owned
                    .release(Leaving {
                        wake,
                        backlogs,
                        resume,
                        unchecked: is_unchecked,
                        bytes: handle.bytes_from(0),
                        version,
                    })
                    .await,
            );
            PartitionMsg::Closed
        });
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.withdraw();
        self.handle.0.log.ahead.clear();
        let mut loaded = self.shared.loaded.lock();
        if loaded.get(&self.owned.key) == Some(&self.handle) {
            loaded.remove(&self.owned.key);
        }
    }
}
