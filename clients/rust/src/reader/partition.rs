//! Fetches a reader's partitions ahead of the application, and joins their chunks.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_protocol::messaging::{Chunk, Delivery, Fetch, Fetched, MessagingClient, Resumed};
use geminga_protocol::rpc::context;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use super::span::Span;
use crate::chunks::{Assembler, Caps, Joined, Step};
use crate::cluster::{Link, Patience, Repeat, Topic, answer};
use crate::message::Arrival;
use crate::position::{Resolved, fetch, locate};
use crate::{Error, ErrorCode, Offset, Position, Result};

const FETCH_BYTES: u32 = 2 << 20;
/// How many partitions that have messages to give are fetched at once.
const FETCHES_MAX: u32 = 8;
const WAIT_MS: u32 = 10_000;

/// What a reader reads.
pub(super) struct Plan {
    pub topic: Arc<Topic>,
    /// `None` is all of them.
    pub partitions: Option<BTreeSet<u32>>,
    pub follow: bool,
    pub compacted: bool,
    pub caps: Caps,
}

impl Plan {
    /// The spans from `position` on, to the present ends if `bounded`.
    pub async fn locate(&self, position: &Position, bounded: bool) -> Result<Vec<Span>> {
        loop {
            let stay = self.topic.cluster.stay();
            match self.locate_in(&self.topic.pinned(), position, bounded).await {
                Err(_) if self.topic.cluster.stay() != stay => {}
                located => return located,
            }
        }
    }

    async fn locate_in(&self, topic: &Topic, position: &Position, bounded: bool) -> Result<Vec<Span>> {
        let position = &Resolved::new(topic, position).await?;
        let span = |partition| async move {
            let position = position.in_partition(partition);
            let is_fresh = matches!(position, Position::Earliest | Position::Offset(0));
            let from = match position {
                // A fetch moves on to the oldest that is kept.
                Position::Earliest if bounded => 0,
                position => locate(topic, partition, position).await?,
            };
            let end = if bounded { locate(topic, partition, Position::Latest).await? } else { Offset::MAX };
            let view_end = if is_fresh { Fetch::VIEW_FRESH } else { Fetch::VIEW_RESUMED };
            let span = Span { view_end, ..Span::new(partition, from, end) };
            if from == 0 && !topic.cluster.has_standby() {
                return Ok(span);
            }
            let call = |link: Link<MessagingClient>, partition| async move {
                answer(link.bookmark(context(), partition, from).await)
            };
            let (bookmark, origin) =
                topic.at_owner(partition, topic.cluster.patience(), Repeat::Safe, call).await?;
            Ok(Span { origin: Some(origin), bookmark, ..span })
        };
        Topic::fan_out(self.partitions.clone().unwrap_or_else(|| (0..topic.partitions()).collect()), span)
            .await
    }

    /// `DETACHED` means that the span's offsets are another region's, or from before this one was rebuilt.
    pub async fn fetch(&self, span: &Span, from: Offset, bytes_max: u32, wait_ms: u32) -> Result<Fetched> {
        self.fetch_with_link(span, from, bytes_max, wait_ms).await.map(|(fetched, _)| fetched)
    }

    async fn fetch_with_link(
        &self,
        span: &Span,
        from: Offset,
        bytes_max: u32,
        wait_ms: u32,
    ) -> Result<(Fetched, Link<MessagingClient>)> {
        let compacted = self.compacted.then_some(span.view_end);
        let request =
            |partition| Fetch { partition, from, bytes_max, wait_ms, compacted, origin: span.origin.clone() };
        let (fetched, link) = fetch(&self.topic, span.partition, self.patience(), request).await?;
        if span.origin.as_ref().is_some_and(|origin| *origin != fetched.origin) {
            return Err(Error::new(ErrorCode::DETACHED, "the partition has other offsets now"));
        }
        Ok((fetched, link))
    }

    fn patience(&self) -> Patience {
        if self.follow { Patience::Forever } else { self.topic.cluster.patience() }
    }

    /// Reads a message whose first chunks were let go or lie before the start, looking twice as far back
    /// each time.
    pub async fn look_back(&self, span: &Span, last: Chunk, offset: Offset) -> Result<Found> {
        let oldest = locate(&self.topic, span.partition, Position::Earliest).await?;
        let mut distance = u64::from(last.index).max(1);
        loop {
            let start = offset.saturating_sub(distance).max(oldest);
            let (mut from, mut chunks) = (start, Assembler::new(self.caps));
            while from <= offset {
                let fetched = self.fetch(span, from, FETCH_BYTES, 0).await?;
                for delivery in &fetched.deliveries {
                    if let Some(chunk) = delivery.chunk.filter(|chunk| chunk.message == last.message)
                        && let Step::Whole(value) =
                            chunks.push((), chunk, delivery.offset, &delivery.batch.0, Instant::now())
                    {
                        return Ok(if delivery.offset == offset {
                            Found::Whole(value)
                        } else {
                            Found::Repeat
                        });
                    }
                }
                from = fetched.next.max(from + 1);
            }
            if start == oldest {
                return Ok(Found::Expired);
            }
            distance = distance.saturating_mul(2);
        }
    }
}

/// What lies behind a last chunk.
pub(super) enum Found {
    Whole(Joined),
    /// The message has an earlier last chunk.
    Repeat,
    /// Its first chunks are no longer kept.
    Expired,
}

/// What the application's side of a reader is told.
pub(super) enum News {
    /// What one fetch brought.
    Batches(Vec<Arrival>),
    /// A span has been read to its end.
    Finished(Span),
    Failed(Error),
}

type Sender = mpsc::Sender<News>;

pub(super) async fn run(plan: Arc<Plan>, spans: Vec<Span>, sender: Sender) {
    let mut known = spans.len() as u32;
    let grows = plan.follow && plan.partitions.is_none();
    let turns = Semaphore::new(FETCHES_MAX as usize);
    let fetcher = Fetcher { chunks: Mutex::new(Assembler::new(plan.caps)), plan, sender, turns };
    let mut readings: FuturesUnordered<_> = spans.into_iter().map(|span| fetcher.read(span)).collect();
    loop {
        tokio::select! {
            biased;
            ended = readings.next() => match ended {
                Some(Ok(())) => {}
                Some(Err(error)) => return drop(fetcher.sender.send(News::Failed(error)).await),
                None => return,
            },
            partitions = fetcher.plan.topic.grown_past(known), if grows => {
                readings.extend((known..partitions).map(|partition| fetcher.read(Span::new(partition, 0, Offset::MAX))));
                known = partitions;
            }
        }
    }
}

struct Fetcher {
    plan: Arc<Plan>,
    sender: Sender,
    turns: Semaphore,
    chunks: Mutex<Assembler<u32>>,
}

impl Fetcher {
    async fn read(&self, mut span: Span) -> Result<()> {
        let mut behind = true;
        while span.from < span.end || self.extend(&mut span).await? {
            // At its end a partition may wait for long, so it takes no turn and asks for less instead.
            let _turn = if behind { self.turns.acquire().await.ok() } else { None };
            let mut arrivals = Vec::new();
            let stepped = self.step(&mut span, behind, &mut arrivals).await;
            if !arrivals.is_empty() && self.sender.send(News::Batches(arrivals)).await.is_err() {
                return Ok(());
            }
            behind = match stepped {
                Err(error) if error.code() == ErrorCode::DETACHED => {
                    self.resume(&mut span).await.map(|()| true)?
                }
                stepped => stepped?,
            };
        }
        self.chunks.lock().forget(&span.partition);
        drop(self.sender.send(News::Finished(span)).await);
        Ok(())
    }

    /// Moves the end of a table's span on, and says so, if a compaction has got past it during the read. That may have
    /// taken a key's value out of the span, for a later one.
    async fn extend(&self, span: &mut Span) -> Result<bool> {
        if span.origin.is_none() || !(self.plan.compacted || span.has_passed_a_hole) {
            return Ok(false);
        }
        if !self.plan.compacted && self.view_end_past(span, None).await?.is_none() {
            return Ok(false);
        }
        let compacted_to = self.view_end_past(span, Some(Fetch::VIEW_FRESH)).await?;
        let later = compacted_to.filter(|end| *end > span.end && *end != Fetch::VIEW_FRESH);
        if let Some(end) = later {
            (span.from, span.end) = (span.end, end);
        }
        Ok(later.is_some())
    }

    /// The [`Fetched::view_end`] of a fetch at a span's end, unless the log is another by now.
    async fn view_end_past(&self, span: &Span, compacted: Option<Offset>) -> Result<Option<Offset>> {
        let request = |partition| Fetch {
            partition,
            from: span.end,
            bytes_max: 1,
            wait_ms: 0,
            compacted,
            origin: span.origin.clone(),
        };
        let (fetched, _) = fetch(&self.plan.topic, span.partition, self.plan.patience(), request).await?;
        Ok(fetched.view_end.filter(|_| span.origin == Some(fetched.origin)))
    }

    /// Makes one fetch, and returns whether the partition has more.
    async fn step(&self, span: &mut Span, behind: bool, arrivals: &mut Vec<Arrival>) -> Result<bool> {
        let share = FETCH_BYTES.min(FETCHES_MAX * FETCH_BYTES / self.plan.topic.partitions());
        let (bytes_max, wait_ms) = if behind { (FETCH_BYTES, 0) } else { (share, WAIT_MS) };
        let (fetched, link) = self.plan.fetch_with_link(span, span.from, bytes_max, wait_ms).await?;
        if span.has_reconnected(&link) && self.rewind(span).await? {
            return Ok(true);
        }
        (span.origin, span.view_end) = (Some(fetched.origin), fetched.view_end.unwrap_or(span.view_end));
        let wanted = fetched.deliveries.iter().flat_map(|delivery| &delivery.wanted);
        span.has_passed_a_hole |=
            span.from + wanted.map(|run| run.end - run.start).sum::<u64>() < fetched.next;
        for mut delivery in fetched.deliveries {
            if !span.narrow(&mut delivery) {
                continue;
            }
            let joined = match delivery.chunk {
                Some(chunk) => self.join(span, chunk, &delivery).await?,
                None => None,
            };
            span.pass(&delivery);
            if delivery.chunk.is_none() || joined.is_some() {
                let (topic, partition) = (self.plan.topic.name.clone(), span.partition);
                let source = Some(self.plan.topic.clone());
                arrivals.push(Arrival { source, topic, partition, delivery, joined, receipt: None });
            }
        }
        span.from = span.from.max(fetched.next);
        Ok(fetched.next < fetched.end)
    }

    async fn resume(&self, span: &mut Span) -> Result<()> {
        self.chunks.lock().forget(&span.partition);
        let resumed = self.find_bookmark(span).await?;
        span.resume(resumed);
        Ok(())
    }

    /// Goes back, and says so, if a restore has put something before the span's offset that is not behind its bookmark.
    async fn rewind(&self, span: &mut Span) -> Result<bool> {
        let topic = &self.plan.topic;
        if !topic.name.is_persistent() {
            return Ok(false);
        }
        if let Some((landmark, log)) = span.landmark.as_ref().zip(span.origin.as_ref())
            && landmark.stands(topic, span.partition, log, self.plan.patience()).await?
        {
            return Ok(false);
        }
        let Resumed { offset, origin, .. } = self.find_bookmark(span).await?;
        let is_past = offset < span.from && span.origin == Some(origin);
        if is_past {
            self.chunks.lock().forget(&span.partition);
            span.from = offset;
            span.landmark = None;
        }
        Ok(is_past)
    }

    async fn find_bookmark(&self, span: &Span) -> Result<Resumed> {
        let call = |link: Link<MessagingClient>, partition| async move {
            answer(link.resume(context(), partition, span.bookmark.clone()).await)
        };
        self.plan.topic.at_owner(span.partition, self.plan.patience(), Repeat::Safe, call).await
    }

    /// The whole message, if `delivery` is the last chunk of a message whose other chunks are still kept.
    async fn join(&self, span: &Span, chunk: Chunk, delivery: &Delivery) -> Result<Option<Joined>> {
        let step = {
            let (mut chunks, now) = (self.chunks.lock(), Instant::now());
            let step = chunks.push(span.partition, chunk, delivery.offset, &delivery.batch.0, now);
            // Nothing is lost by this, since the message is read again when its last chunk comes.
            while chunks.overflow().or_else(|| chunks.expire(now)).is_some() {}
            step
        };
        match step {
            Step::Whole(value) => Ok(Some(value)),
            Step::Ignored if chunk.is_last() => {
                let found = self.plan.look_back(span, chunk, delivery.offset).await?;
                Ok(if let Found::Whole(value) = found { Some(value) } else { None })
            }
            Step::Ignored | Step::Held => Ok(None),
        }
    }
}
