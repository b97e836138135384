//! Keeps one standby level with one home partition.
//!
//! A session begins with a meeting, at which the standby compares its copy with the home's. It is then sent the entries that
//! it lacks and all of the state, and from there on each entry and each record as the home stores it. After any error a new
//! session begins.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use geminga_broker::home::{Offer, Record, Stored};
use geminga_broker::{LoadStamp, PartitionHandle, Post, Shippable, StandbyFeed};
use geminga_catalog::{Catalog, Home};
use geminga_metadata::Revision;
use geminga_protocol::admin::FailoverCause;
use geminga_protocol::rpc::{self, Json, Payload, Tagged, context};
use geminga_protocol::{Error, NamespaceName, Offset, Region, Result, SubscriptionName};
use geminga_runtime::Backoff;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::wire::{Compared, Cut, Follow, Meet, Met, Register, Session, Subject};
use super::{changes, records};
use crate::geo::Shared;
use crate::link::Link;
use crate::link::connections::{Lane, Peer, answer, promptly};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// A standby that hears nothing for three times this long may unload its partition.
const QUIET_MAX: Duration = Duration::from_secs(10);
/// The most that one session has sent and not had answered.
const WINDOW_BYTES: usize = 64 << 20;
const WINDOW_CALLS: usize = 4096;
const REGISTRATIONS_PER_CALL: usize = 256;
const READS_AT_ONCE: usize = 16;

pub(crate) struct Shipper {
    pub geo: Arc<Shared>,
    pub catalog: Catalog,
    pub partition: PartitionHandle,
    pub standby: Region,
}

impl Shipper {
    pub async fn run(self) {
        futures::join!(self.keep_level(), self.watch_for_stalls());
    }

    fn namespace(&self) -> NamespaceName {
        self.partition.topic().name.namespace()
    }

    /// The record, for as long as it is of the term in which the partition was loaded.
    fn home(&self) -> Result<Home> {
        let is_in_office = |home: &Home| self.partition.post() == Post::Home { id: home.id, term: home.term };
        self.geo
            .homes
            .of(&self.namespace())
            .filter(is_in_office)
            .ok_or_else(|| Error::unavailable("its term is over"))
    }

    async fn keep_level(&self) {
        let mut backoff = RETRIES;
        loop {
            let Err(error) = Box::pin(self.session(&mut backoff)).await;
            let (topic, index) = (self.partition.topic(), self.partition.index());
            tracing::debug!("partition {index} of {} will meet {} again: {error}", topic.name, self.standby);
            backoff.wait().await;
        }
    }

    /// Drops a standby that holds a write up for too long, whatever the cause. Writes go on once the global store has that.
    async fn watch_for_stalls(&self) {
        let progress = self.partition.standby(&self.standby);
        let (mut changes, namespace) = (self.geo.homes.watch(), self.namespace());
        loop {
            progress.behind().await;
            let patience = |home: &Home| home.awaits(&self.standby).then(|| home.patience());
            let Some(patience) = self.geo.homes.look_at(&namespace, patience).flatten() else {
                changes.changed().await;
                continue;
            };
            if timeout(patience, progress.caught_up()).await.is_err()
                && let Err(error) = Box::pin(self.drop_standby("has held a write up for too long")).await
            {
                tracing::debug!("{namespace} still waits for {}: {error}", self.standby);
            }
            // A busy partition need not look after each write.
            sleep(super::LOOK_EVERY).await;
        }
    }

    async fn drop_standby(&self, why: &str) -> Result<()> {
        let (home, topic) = (self.home()?, self.partition.topic());
        if home.awaits(&self.standby) {
            records::change_in_term(&self.geo, &self.namespace(), &home, |home| {
                changes::without(home, &self.standby)
            })
            .await?;
            tracing::warn!(
                "{} {why}, in partition {} of {}",
                self.standby,
                self.partition.index(),
                topic.name
            );
        }
        Ok(())
    }

    async fn session(&self, backoff: &mut Backoff) -> Result<Infallible> {
        let link = self.geo.link(&self.standby)?;
        let address = link.contact().await?;
        let feed = self.partition.feed(&self.standby);
        let home = self.home()?;
        let offer = feed.offer(&home).await?;
        let (address, control, met) = self.meet(&link, address, &home, &offer).await?;
        if met.needs_cut {
            self.have_cut(&feed, &control, &met, &offer).await?;
            return Err(Error::unavailable("it has gone back to where the logs agree"));
        }
        let has = Stored { end: met.end, step: 0 };
        feed.report(has);
        let copy = feed.copy(met.needs_index).await?;
        let mut flow = Flow {
            shipper: self,
            data: link.connection(&self.geo, &address, Lane::Data).await?,
            link: &link,
            control,
            offer,
            session: met.session,
            cursors: BTreeMap::from_iter(met.cursors),
            next: met.end,
            told_confirmed_to: 0,
            last_sent: Instant::now(),
            flights: Flights { feed, has, calls: FuturesOrdered::new(), sizes: VecDeque::new(), bytes: 0 },
        };
        flow.begin(&copy, met.needs_index).await?;
        backoff.reset();
        flow.follow().await
    }

    /// Finds the broker that has the standby's copy.
    async fn meet(
        &self,
        link: &Link,
        mut address: String,
        home: &Home,
        offer: &Offer,
    ) -> Result<(String, Peer, Compared)> {
        let topic = self.partition.topic();
        if topic.incarnation.is_none() && !topic.name.is_internal() {
            return Err(Error::unavailable("the global store has not adopted the topic yet"));
        }
        let subject =
            Subject { topic: topic.name.clone(), incarnation: topic.incarnation, home: home.clone() };
        let loaded = Some(self.partition.load_stamp().into());
        let meet = Meet { index: self.partition.index(), offer: Some(offer.into()), loaded };
        for _ in 0..2 {
            let control = link.connection(&self.geo, &address, Lane::Control).await?;
            match promptly(control.meet(context(), Json(subject.clone()), Tagged(meet.clone()))).await?.0 {
                Met::Elsewhere(owner) => address = owner,
                Met::Deposed(later) => {
                    self.geo.homes.adopt(&self.namespace(), &later).await?;
                    return Err(Error::unavailable("its term is over"));
                }
                Met::Here(met) => {
                    let (incarnation, start, revision) = met.loaded;
                    self.geo
                        .witness
                        .saw(&self.standby, LoadStamp { incarnation, start, revision: Revision(revision) });
                    return Ok((address, control, *met));
                }
            }
        }
        Err(Error::unavailable(format!("the brokers of {} do not agree yet on an owner", self.standby)))
    }

    /// Lets the standby give up what it has to, unless it is this region that lacks something.
    async fn have_cut(
        &self,
        feed: &StandbyFeed,
        control: &Peer,
        met: &Compared,
        offer: &Offer,
    ) -> Result<()> {
        // A broker that has been replaced lacks all that the next one has sent. That one's meeting would end this session.
        if !feed.is_owner().await? {
            return Err(Error::unavailable("another broker has taken the partition"));
        }
        let (geo, standby, namespace, home) = (&self.geo, &self.standby, self.namespace(), self.home()?);
        let abdicate = |home: &Home| match home.in_sync.get(standby).filter(|_| met.is_ahead) {
            Some(its) => changes::promoted(home, standby, *its, FailoverCause::DataLoss, geo.env.clock.now()),
            None => changes::without(home, standby),
        };
        if home.awaits(standby) || met.is_ahead {
            records::change_in_term(geo, &namespace, &home, abdicate).await?;
            self.home()?;
        }
        let (aside_from, aside_to) = met.to_set_aside.unwrap_or_default();
        let cut = Cut { session: met.session, offer: offer.into(), aside_from, aside_to };
        answer(control.cut(context(), Tagged(cut)).await)?;
        if let Some((from, to)) = met.to_drop {
            let (topic, index) = (self.partition.topic(), self.partition.index());
            tracing::info!(
                "{standby} has dropped offsets {from}..{to} of partition {index} of {}, which it had stored before the \
                 failover and never confirmed",
                topic.name
            );
        }
        Ok(())
    }
}

/// The calls that have been sent, in order, each with what the standby has once it is answered.
struct Flights {
    feed: StandbyFeed,
    has: Stored,
    calls: FuturesOrdered<BoxFuture<'static, Result<()>>>,
    sizes: VecDeque<(usize, Stored)>,
    bytes: usize,
}

impl Flights {
    fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES && self.calls.len() < WINDOW_CALLS
    }

    /// Waits for the oldest, for ever if there is none, and takes in all that have been answered.
    async fn land(&mut self) -> Result<()> {
        let Some(first) = self.calls.next().await else { return std::future::pending().await };
        self.take(first)?;
        self.land_ready(true)
    }

    fn land_ready(&mut self, mut has_news: bool) -> Result<()> {
        while let Some(Some(outcome)) = self.calls.next().now_or_never() {
            self.take(outcome)?;
            has_news = true;
        }
        if has_news {
            self.feed.report(self.has);
        }
        Ok(())
    }

    fn take(&mut self, outcome: Result<()>) -> Result<()> {
        outcome?;
        let (bytes, has) = self.sizes.pop_front().expect("each call has a size");
        self.bytes -= bytes;
        self.has = has;
        Ok(())
    }

    /// What the standby has once all are answered.
    fn will_have(&self) -> Stored {
        self.sizes.back().map_or(self.has, |(_, has)| *has)
    }
}

/// A session in which the standby takes what it is sent.
struct Flow<'a> {
    shipper: &'a Shipper,
    link: &'a Link,
    control: Peer,
    data: Peer,
    offer: Offer,
    session: Session,
    /// The cursors that the standby has, or is on its way to have.
    cursors: BTreeMap<u64, SubscriptionName>,
    /// The next offset to send.
    next: Offset,
    told_confirmed_to: Offset,
    last_sent: Instant,
    flights: Flights,
}

impl Flow<'_> {
    /// Sends all of the state. A checkpoint has to find the standby at just the offset that it was taken at.
    async fn begin(&mut self, copy: &Record, has_index: bool) -> Result<()> {
        let kept = BTreeMap::from_iter(copy.subscribed.iter().map(|(id, name)| (id.0, name.clone())));
        let lost = self.cursors.iter().filter(|(id, _)| !kept.contains_key(id));
        let gained = kept.iter().filter(|(id, _)| !self.cursors.contains_key(id));
        let changed = lost.chain(gained).map(|(id, name)| (*id, name.clone())).collect();
        self.cursors = kept;
        self.send_record(copy, changed).await?;
        while has_index && !self.flights.calls.is_empty() {
            self.flights.land().await?;
        }
        Ok(())
    }

    async fn follow(&mut self) -> Result<Infallible> {
        loop {
            self.flights.land_ready(false)?;
            let (end, confirmed_to) = self.flights.feed.ends();
            if let Some(record) = self.flights.feed.next_record()? {
                let mut changed =
                    Vec::from_iter(record.subscribed.iter().map(|(id, name)| (id.0, name.clone())));
                self.cursors.extend(changed.clone());
                changed.extend(record.unsubscribed.iter().filter_map(|id| self.cursors.remove_entry(&id.0)));
                self.send_record(&record, changed).await?;
            } else if self.next < end {
                self.send_entries(end).await?;
            } else {
                // While calls are on their way, the next is likely to follow and to tell the standby.
                let is_untold =
                    confirmed_to.min(self.next) > self.told_confirmed_to && self.flights.calls.is_empty();
                let due = if is_untold { self.last_sent } else { self.last_sent + QUIET_MAX };
                let Flights { feed, calls, .. } = &mut self.flights;
                tokio::select! {
                    biased;
                    Some(outcome) = calls.next() => {
                        self.flights.take(outcome)?;
                        self.flights.land_ready(true)?;
                    }
                    () = feed.changed() => {}
                    () = sleep_until(due) => self.send(self.next..self.next, None, Vec::new(), self.flights.will_have()),
                }
            }
        }
    }

    async fn make_room(&mut self) -> Result<()> {
        while !self.flights.has_room() {
            self.flights.land().await?;
        }
        Ok(())
    }

    /// Sends the next entries below an offset.
    async fn send_entries(&mut self, end: Offset) -> Result<()> {
        self.make_room().await?;
        let Shipper { geo, partition, standby, .. } = self.shipper;
        if geo.records.link(standby).paused || self.link.is_over() {
            return Err(Error::unavailable("the link is paused, or has started again"));
        }
        let turn = self.link.pacer.turn(partition.topic().id).await;
        let read = self.flights.feed.read(self.next..end, turn.bytes(), &self.link.credit, &self.offer);
        let Shippable { offsets, entries, credit } = read.await?;
        let encoded = entries.iter().map(|entry| entry.encode());
        let mut payloads = Vec::from_iter(encoded.map(|data| (Payload(data.head), Payload(data.body))));
        // The last body leaves for the socket last.
        if let Some((_, body)) = payloads.last_mut() {
            body.0 = credit.cover(body.0.clone());
        }
        turn.spend(bytes_of(&payloads) as u64);
        self.next = offsets.end;
        self.send(offsets, None, payloads, Stored { end: self.next, ..self.flights.will_have() });
        Ok(())
    }

    /// Sends a record after the entries that it speaks of, and after the registrations of the cursors that it `changed`.
    async fn send_record(&mut self, record: &Record, changed: Vec<(u64, SubscriptionName)>) -> Result<()> {
        while self.next < record.head.end {
            self.flights.land_ready(false)?;
            self.send_entries(record.head.end).await?;
        }
        for some in changed.chunks(REGISTRATIONS_PER_CALL) {
            self.register(some.to_vec()).await?;
        }
        for (index, part) in record.parts.iter().enumerate() {
            self.make_room().await?;
            let mut has = self.flights.will_have();
            if index + 1 == record.parts.len() {
                has.step = record.head.step;
            }
            let payloads = vec![(Payload(part.head.clone()), Payload(part.body.clone()))];
            self.send(self.next..self.next, Some(record), payloads, has);
        }
        Ok(())
    }

    async fn register(&mut self, cursors: Vec<(u64, SubscriptionName)>) -> Result<()> {
        let (Shipper { catalog, partition, .. }, session) = (self.shipper, self.session);
        let topic = partition.topic().id;
        let read = move |(cursor, name)| catalog.copy_registration(topic, name, cursor, session.term);
        let registrations = stream::iter(cursors).map(read).buffered(READS_AT_ONCE).try_collect().await?;
        promptly(self.control.register(context(), Json(Register { session, registrations }))).await.map(drop)
    }

    fn send(
        &mut self,
        offsets: std::ops::Range<Offset>,
        record: Option<&Record>,
        payloads: Vec<(Payload, Payload)>,
        has: Stored,
    ) {
        self.told_confirmed_to = self.flights.feed.confirmed_to().min(self.next);
        let follow = Follow {
            session: self.session,
            confirmed_to: self.told_confirmed_to,
            from: offsets.start,
            to: offsets.end,
            head: record.map(|record| record.head.into()),
        };
        self.last_sent = Instant::now();
        let bytes = bytes_of(&payloads);
        let peer = self.data.clone();
        let call = async move { answer(peer.follow(context(), Tagged(follow), payloads).await).map(drop) };
        self.flights.calls.push_back(rpc::start(call).boxed());
        self.flights.sizes.push_back((bytes, has));
        self.flights.bytes += bytes;
    }
}

fn bytes_of(payloads: &[(Payload, Payload)]) -> usize {
    payloads.iter().map(|(head, body)| head.0.len() + body.0.len()).sum()
}
