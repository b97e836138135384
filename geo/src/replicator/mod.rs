//! The replicator actor: it feeds a [`Shipper`] from one partition, and makes its calls to one region.

mod acks;
pub(crate) mod note;
pub(crate) mod shipper;
mod subscriptions;
mod tombstones;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use geminga_broker::{Extent, Page, PartitionHandle, Read, Scope};
use geminga_protocol::rpc::{self, Payload, Tagged, context};
use geminga_protocol::{Error, ErrorCode, Origin, Region, Result, TopicId};
use geminga_runtime::{Actor, Backoff, Cx, Failure};
use tokio::task::AbortHandle;

use self::acks::AckSender;
use self::note::{Note, has_diverged, shipped_regions};
use self::shipper::{Block, Gap, Shipment, Shipper};
use self::subscriptions::SubscriptionCheck;
use self::tombstones::{TombstoneCheck, tell_removed};
use crate::gaps;
use crate::geo::Shared;
use crate::link::connections::{answer, promptly};
use crate::link::{Channel, Link, Meeting, Turn};
use crate::wire::{Missed, Ship};

/// How often a replicator that is blocked looks at what retention has done meanwhile.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// What holds a replicator up.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Blockers {
    /// The last failure, if nothing has succeeded since.
    pub error: Option<Error>,
    /// What was removed before it was confirmed. It is recorded once the other region says what it has.
    pub gap: Option<Gap>,
    /// Like `error`, for acks.
    pub acks: Option<Error>,
}

pub(crate) enum ReplicatorMsg {
    /// Something that decides what is shipped may have changed.
    Reconsider,
    /// The outcome of work that was started under this number of disconnections.
    Done(u64, Result<Done>),
    /// Acks have stopped crossing for this reason, or cross again.
    Acks(Option<Error>),
    PartitionEnded,
}

pub(crate) enum Done {
    Opened(Box<Meeting>),
    Waited,
    Read(Page, Box<Extent>, Turn),
    Recorded(Gap),
    Shipped(u64),
}

pub(crate) struct Replicator {
    geo: Arc<Shared>,
    link: Arc<Link>,
    partition: PartitionHandle,
    shipper: Shipper,
    channel: Option<Channel>,
    disconnections: u64,
    opening: Option<AbortHandle>,
    /// The one wait, read or recording that is under way.
    step: Option<AbortHandle>,
    /// The regions that the log had messages of when those to ship were chosen.
    regions_seen: BTreeSet<Region>,
    /// The other region's origins that were compared when the channel was opened.
    compared: BTreeSet<Origin>,
    paused: bool,
    backoff: Backoff,
    error: Option<Error>,
    /// The task that sends acks, and the incarnations of the topic and of the region that it was started for.
    ack_sender: Option<(AbortHandle, TopicId, Option<u64>)>,
    acks_error: Option<Error>,
    told: Blockers,
}

impl Replicator {
    pub fn start(geo: Arc<Shared>, link: Arc<Link>, partition: PartitionHandle, cx: &mut Cx<Self>) -> Self {
        let watched = partition.clone();
        cx.run(async move {
            watched.ended().await;
            ReplicatorMsg::PartitionEnded
        });
        cx.address().send(ReplicatorMsg::Reconsider);
        cx.spawn(
            SubscriptionCheck { geo: geo.clone(), link: link.clone(), partition: partition.clone() }.run(),
        );
        cx.spawn(TombstoneCheck { geo: geo.clone(), link: link.clone(), partition: partition.clone() }.run());
        // A note that cannot be read costs only a look at what the other region has.
        let (progress, note) = Note::read(&geo, &partition, &link.region).unwrap_or_else(|error| {
            tracing::warn!("{:?} starts from the beginning: {error}", cx.address());
            Default::default()
        });
        Self {
            shipper: Shipper::new(link.region.clone(), progress, note),
            channel: None,
            disconnections: 0,
            opening: None,
            step: None,
            regions_seen: BTreeSet::new(),
            compared: BTreeSet::new(),
            paused: false,
            backoff: Backoff::default(),
            error: None,
            ack_sender: None,
            acks_error: None,
            told: Blockers::default(),
            geo,
            link,
            partition,
        }
    }

    fn reconsider(&mut self) {
        let record = self.geo.records.link(&self.link.region);
        let (blank, note) = (Note::blank(&self.geo, &self.partition, &self.link.region), self.shipper.note());
        if (blank.incarnation, blank.topic) != (note.incarnation, note.topic) {
            self.shipper = Shipper::new(self.link.region.clone(), 0, blank);
            self.disconnect();
        }
        if std::mem::replace(&mut self.paused, record.paused) != record.paused {
            self.disconnect();
        }
        if self.partition.remote(self.link.region.as_str()).take_new_log() {
            self.disconnect();
        }
        let log = self.partition.extent();
        self.regions_seen = log.marks.keys().map(|origin| origin.region.clone()).collect();
        if self.shipper.set_regions(shipped_regions(&self.geo, &self.partition, &log), &log) {
            self.disconnect();
        }
    }

    /// The log as far as the shipper needs it, once that tracks every origin that it has to.
    fn follow_log(&mut self) -> Extent {
        loop {
            let log = self.partition.extent_of(self.shipper.progress(), self.shipper.note().settled.keys());
            if log.recent.iter().any(|origin| !self.regions_seen.contains(&origin.region)) {
                self.reconsider();
            } else if self.shipper.track(log.recent.iter().chain([self.partition.origin()])) {
                self.disconnect();
            } else {
                if self.channel.is_some() && log.recent.iter().any(|origin| self.is_uncompared(origin)) {
                    self.disconnect();
                }
                return log;
            }
        }
    }

    /// Whether an origin is the other region's and new. It may be that of a second copy, which the first lacks.
    fn is_uncompared(&self, origin: &Origin) -> bool {
        origin.region == self.link.region && !self.compared.contains(origin)
    }

    /// Starts or stops the sending of acks, after [`Self::reconsider`].
    fn send_acks(&mut self, cx: &mut Cx<Self>) {
        let region_incarnation = self.shipper.note().incarnation;
        let wanted =
            self.partition.topic().incarnation.filter(|_| !self.paused).map(|it| (it, region_incarnation));
        if wanted.is_some()
            && wanted
                == self
                    .ack_sender
                    .as_ref()
                    .map(|(_, incarnation, region_incarnation)| (*incarnation, *region_incarnation))
        {
            return;
        }
        self.ack_sender.take().inspect(|(task, ..)| task.abort());
        // Even a paused link has the partition learn what a new incarnation of the region lacks.
        let feed = self.partition.remote(self.link.region.as_str()).ack_feed(region_incarnation);
        self.ack_sender = wanted.map(|(incarnation, region_incarnation)| {
            let (geo, link, partition) = (self.geo.clone(), self.link.clone(), self.partition.clone());
            let sender = AckSender { geo, link, partition, feed, replicator: cx.address().clone() };
            (cx.spawn(sender.run()), incarnation, region_incarnation)
        });
    }

    fn disconnect(&mut self) {
        self.shipper.disconnect();
        self.channel = None;
        self.abandon_work();
    }

    fn abandon_work(&mut self) {
        self.disconnections += 1;
        [self.opening.take(), self.step.take()].iter().flatten().for_each(AbortHandle::abort);
    }

    fn run(
        &self,
        work: impl Future<Output = Result<Done>> + Send + 'static,
        cx: &mut Cx<Self>,
    ) -> AbortHandle {
        let disconnections = self.disconnections;
        cx.run(async move { ReplicatorMsg::Done(disconnections, work.await) })
    }

    fn done(&mut self, done: Done, cx: &mut Cx<Self>) {
        match done {
            Done::Opened(meeting) => {
                self.abandon_work();
                let Meeting { channel, remote } = *meeting;
                let diverged = has_diverged(&self.partition, &remote.holdings.marks);
                if diverged {
                    tracing::error!("{}", note::divergence(&self.partition, &self.link.region));
                }
                let origins = remote.held_before.keys().chain([&remote.origin]);
                self.compared = origins.filter(|origin| origin.region == self.link.region).cloned().collect();
                let log = self.partition.extent_past(self.shipper.progress());
                self.shipper.connect(remote, &log, self.partition.origin(), diverged);
                self.channel = Some(channel);
            }
            Done::Waited => self.step = None,
            Done::Read(page, log, turn) => {
                self.step = None;
                if let Some(shipment) = self.shipper.take(&page.entries, page.span.end, &log) {
                    turn.spend(shipment.bytes);
                    self.ship(shipment, &page, cx);
                }
            }
            Done::Recorded(gap) => {
                self.step = None;
                self.shipper.gap_recorded(&gap);
            }
            Done::Shipped(number) => {
                self.shipper.confirm(number);
                self.recovered();
            }
        }
    }

    fn recovered(&mut self) {
        self.error = None;
        self.backoff.reset();
    }

    fn failed(&mut self, error: Error, cx: &mut Cx<Self>) {
        tracing::debug!("{:?} to {} will try again: {error}", cx.address(), self.link.region);
        self.disconnect();
        let wait = self.backoff.step();
        // A partition that has moved or gone idle there is no fault, unless it keeps happening.
        self.error = Some(error).filter(|error| error.code() != ErrorCode::NOT_OWNER || wait >= LOOK_AGAIN);
        self.open(wait, cx);
        self.step = Some(self.run(sleep(wait), cx));
    }

    fn open(&mut self, wait: Duration, cx: &mut Cx<Self>) {
        if self.paused || self.partition.topic().incarnation.is_none() {
            return;
        }
        let (geo, link, partition) = (self.geo.clone(), self.link.clone(), self.partition.clone());
        let note = self.shipper.note().clone();
        let open = async move {
            tokio::time::sleep(wait).await;
            let meeting = link.open(&geo, &partition).await?;
            tell_removed(&partition, &note, &meeting).await?;
            Ok(Done::Opened(Box::new(meeting)))
        };
        self.opening = Some(self.run(open, cx));
    }

    fn ship(&mut self, Shipment { number, entries, .. }: Shipment, page: &Page, cx: &mut Cx<Self>) {
        let Some(Channel { target, data, .. }) = self.channel.clone() else { return };
        if let Some((_, own)) = entries.iter().rfind(|(_, it)| it.envelope.origin == *self.partition.origin())
        {
            self.partition.offer(own.envelope.origin_end());
        }
        let deleted = self.partition.deleted();
        let begins_deleted = entries.iter().any(|(_, entry)| {
            deleted.of(&entry.envelope.origin).is_some_and(|ids| ids.contains(entry.envelope.origin_sequence))
        });
        let deleted = begins_deleted.then(|| (&deleted).into());
        let start = self.partition.range().start;
        let is_kept_for_keys = entries.first().is_some_and(|(_, entry)| entry.envelope.end() <= start)
            && self.partition.readable_as(Scope::Stored).start < start;
        let mut spans = Vec::new();
        let encode = |(follows, entry): (u64, Arc<geminga_entry::Entry>)| {
            let to = self.link.region.as_str();
            let traced = entry.envelope.trace.and_then(|_| self.partition.trace_shipping(&entry, to));
            let stored = traced.as_ref().map_or(&*entry, |(_, entry)| entry).encode();
            spans.extend(traced.map(|(span, _)| span));
            (follows, (Payload(stored.head), Payload(stored.body)))
        };
        let (follows, mut entries): (Vec<_>, Vec<_>) = entries.into_iter().map(encode).unzip();
        // The last body leaves for the socket last.
        if let Some((_, body)) = entries.last_mut() {
            body.0 = page.credit.cover(body.0.clone());
        }
        let call = async move {
            let ship = Ship { target: Some(target), follows, deleted, is_kept_for_keys };
            let outcome = answer(data.ship(context(), Tagged(ship), entries).await).map(drop);
            spans.into_iter().for_each(|span| span.end_as(&outcome));
            outcome.map(|()| Done::Shipped(number))
        };
        self.run(rpc::start(call), cx);
    }

    /// Starts whatever is due.
    fn advance(&mut self, cx: &mut Cx<Self>) {
        let log = self.follow_log();
        if self.channel.is_none() && self.opening.is_none() {
            self.open(Duration::ZERO, cx);
        }
        if self.step.is_some() {
            return;
        }
        let partition = self.partition.clone();
        let wants_read =
            self.shipper.wants_read(&log, |origin, sequence| partition.offset_before(origin, sequence));
        let (from, in_flight) = (self.shipper.next(), self.shipper.in_flight());
        // Only what is decided is shipped, so a link that is cut holds up no reader in the other region.
        let is_held = (partition.range().end..log.offsets.end).contains(&from);
        self.step = if let Some((gap, channel)) = self.shipper.gap_to_record().zip(self.channel.as_ref()) {
            Some(self.run(self.record(gap.clone(), channel.clone()), cx))
        } else if self.shipper.block().is_some() {
            (in_flight == 0).then(|| self.run(sleep(LOOK_AGAIN), cx))
        } else if wants_read && !is_held {
            // After a failure, one call shows whether it has passed.
            (self.error.is_none() || in_flight == 0).then(|| self.run(self.read(from, log), cx))
        } else if from >= log.offsets.end || is_held {
            if self.channel.is_some() && in_flight == 0 {
                self.recovered();
            }
            let grown = async move {
                partition.grown(from).await;
                Ok(Done::Waited)
            };
            Some(self.run(grown, cx))
        } else {
            None
        };
    }

    /// Records a gap in both regions.
    fn record(&self, gap: Gap, channel: Channel) -> impl Future<Output = Result<Done>> + use<> {
        let (geo, link, partition) = (self.geo.clone(), self.link.clone(), self.partition.clone());
        async move {
            let missed = Missed {
                target: Some(channel.target),
                origin: Some((&gap.origin).into()),
                start: gap.sequences.start,
                end: gap.sequences.end,
            };
            promptly(channel.control.missed(context(), Tagged(missed))).await?;
            gaps::record(&geo, &partition, &link.region, &gap).await?;
            Ok(Done::Recorded(gap))
        }
    }

    fn read(&self, from: u64, log: Extent) -> impl Future<Output = Result<Done>> + use<> {
        let (link, partition) = (self.link.clone(), self.partition.clone());
        async move {
            let turn = link.pacer.turn(partition.topic().id).await;
            let read = Read { from, bytes_max: turn.bytes(), scope: Scope::Decided };
            let page = partition.read(read, Duration::ZERO, &link.credit).await?;
            Ok(Done::Read(page, Box::new(Extent { has_holes: partition.has_holes(), ..log }), turn))
        }
    }

    fn report(&mut self) {
        let region = self.link.region.as_str();
        self.partition.remote(region).report_progress(self.shipper.progress(), self.shipper.note().encode());
        let gap = if let Some(Block::Gap(gap)) = self.shipper.block() { Some(gap.clone()) } else { None };
        let blockers = Blockers { error: self.error.clone(), gap, acks: self.acks_error.clone() };
        if blockers != self.told {
            let key = (self.partition.topic().id, self.partition.index());
            self.link.hindrances.lock().insert(key, blockers.clone());
            self.told = blockers;
        }
    }
}

impl Actor for Replicator {
    type Msg = ReplicatorMsg;
    const KIND: &'static str = "replicator";

    fn handle(&mut self, message: ReplicatorMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        match message {
            ReplicatorMsg::Reconsider
                if self.partition.remote(self.link.region.as_str()).progress().is_some() =>
            {
                self.reconsider();
                self.send_acks(cx);
            }
            ReplicatorMsg::Acks(error) => self.acks_error = error,
            ReplicatorMsg::Reconsider | ReplicatorMsg::PartitionEnded => {
                cx.address().stop();
                return Ok(());
            }
            ReplicatorMsg::Done(disconnections, _) if disconnections != self.disconnections => return Ok(()),
            ReplicatorMsg::Done(_, Ok(done)) => self.done(done, cx),
            ReplicatorMsg::Done(_, Err(error)) => self.failed(error, cx),
        }
        self.advance(cx);
        self.report();
        Ok(())
    }
}

async fn sleep(wait: Duration) -> Result<Done> {
    tokio::time::sleep(wait).await;
    Ok(Done::Waited)
}
