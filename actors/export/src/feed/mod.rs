//! Reads a plan's offsets in order, and hands them on in parcels that need no more waiting.

mod ahead;
mod meter;
mod parcel;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use geminga_client::scan::{Delivery, Page, Scan, Slice};
use geminga_protocol::batch::BatchHeader;
use geminga_protocol::limits::MESSAGE_BYTES_MAX;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::Credit;

use self::ahead::Ahead;
pub(crate) use self::meter::Meter;
use self::parcel::Entry;
pub(crate) use self::parcel::{Parcel, Row, Walk, first_of};
use crate::data::{Decoders, Prefixed, Room};
use crate::plan::Plan;

/// How reading is paced.
#[derive(Clone)]
pub(crate) enum Pace {
    /// Well ahead, for a process that does nothing else.
    Ahead,
    /// A page at a time under credit, for a broker.
    Metered(Arc<Meter>),
}

/// The sizes that go with a pace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// A record batch passes this only with a single row.
    pub batch_bytes: usize,
    /// The largest value that is read.
    pub value_bytes: u64,
    /// The largest value that is parsed.
    pub parsed_bytes: usize,
    /// The largest that is parsed without a [turn](Pace::turn).
    pub usual_bytes: usize,
}

impl Limits {
    /// What may be parsed, with a turn or without.
    pub fn room(&self, has_turn: bool) -> Room {
        let bytes = if has_turn { self.parsed_bytes } else { self.usual_bytes };
        Room { value_bytes: bytes, can_grow: bytes < self.parsed_bytes }
    }
}

impl Pace {
    pub fn limits(&self) -> Limits {
        match self {
            Self::Ahead => {
                let (value_bytes, parsed_bytes) = (MESSAGE_BYTES_MAX, 64 << 20);
                Limits { batch_bytes: 2 << 20, value_bytes, parsed_bytes, usual_bytes: parsed_bytes }
            }
            Self::Metered(meter) => meter.limits(),
        }
    }

    /// Waits for the right to parse unusually large values, if that is wanted.
    pub async fn turn(&self, is_wanted: bool) -> Option<Credit> {
        match self {
            Self::Metered(meter) if is_wanted => Some(meter.turn().await),
            _ => None,
        }
    }

    pub async fn page_credit(&self) -> Credit {
        match self {
            Self::Ahead => Credit::default(),
            Self::Metered(meter) => meter.for_page(0).await,
        }
    }
}

enum Pages {
    Ahead(Ahead),
    /// With what is left to read.
    Metered(Arc<Meter>, VecDeque<Slice>),
}

impl Pages {
    fn new(scan: &Scan, pace: &Pace, slices: VecDeque<Slice>) -> Self {
        match pace {
            Pace::Ahead => Self::Ahead(Ahead::new(scan.clone(), slices)),
            Pace::Metered(meter) => Self::Metered(meter.clone(), slices),
        }
    }
}

pub(crate) struct Feed {
    scan: Scan,
    plan: Arc<Plan>,
    pace: Pace,
    pages: Pages,
    /// The last page of each partition that may need a [sequel](Scan::sequel).
    open_ends: BTreeMap<u32, Slice>,
    decoders: Decoders,
    /// Set if values are parsed.
    prefixed: Option<Arc<Prefixed>>,
    /// What is left of the present page.
    page: Option<Page>,
    page_credit: Credit,
    joined_credit: Credit,
}

impl Feed {
    pub fn new(scan: Scan, prefixed: Arc<Prefixed>, plan: Arc<Plan>, pace: Pace) -> Result<Self> {
        let slices = plan.slices.iter().filter(|slice| !slice.offsets.is_empty()).cloned().collect();
        let (pages, open_ends) = (Pages::new(&scan, &pace, slices), BTreeMap::new());
        let (decoders, (page, page_credit, joined_credit)) =
            (Decoders::new(plan.typing.as_ref())?, Default::default());
        let prefixed = plan.typing.is_some().then_some(prefixed);
        Ok(Self { scan, plan, pace, pages, open_ends, decoders, prefixed, page, page_credit, joined_credit })
    }

    /// The next run of batches, or the next chunked message. The credit for the parcel before it returns.
    pub async fn next(&mut self) -> Result<Option<Parcel>> {
        self.joined_credit = Credit::default();
        let mut page = match self.page.take() {
            Some(page) => page,
            None => match self.next_page().await? {
                Some(page) => page,
                None => return Ok(None),
            },
        };
        let landmark = page.deliveries.last().and_then(|last| first_of(page.slice.partition, last));
        page.deliveries.retain(|delivery| self.may_hold_rows(delivery));
        let plain = page.deliveries.iter().take_while(|delivery| delivery.chunk.is_none()).count();
        let mut entries = VecDeque::new();
        for delivery in page.deliveries.drain(..plain.max(1).min(page.deliveries.len())) {
            let joined = match delivery.chunk {
                None => None,
                Some(_) => match self.join(&page.slice, &delivery).await? {
                    None => continue,
                    joined => joined,
                },
            };
            let decoder = self.decoders.of(&self.scan, delivery.schema).await?;
            entries.push_back(Entry::new(page.slice.partition, delivery, joined, decoder));
        }
        let end = page.deliveries.first().map_or(page.slice.offsets.end, |next| next.wanted[0].start);
        let offsets = std::mem::replace(&mut page.slice.offsets.start, end)..end;
        let expired = std::mem::take(&mut page.expired);
        let landmark = landmark.filter(|(offset, _)| *offset < end);
        let parcel = Parcel {
            plan: self.plan.clone(),
            partition: page.slice.partition,
            offsets,
            expired,
            landmark,
            entries,
            prefixed: self.prefixed.clone(),
            awaited: None,
        };
        self.page = Some(page).filter(|page| !page.deliveries.is_empty());
        Ok(Some(parcel))
    }

    /// Says that the last parcel is gone, and only this much that was made of it is still in memory.
    pub fn keep_only(&mut self, bytes: usize) {
        if self.page.is_none() {
            self.page_credit.shrink_to(bytes);
        }
    }

    async fn next_page(&mut self) -> Result<Option<Page>> {
        loop {
            if let Some(page) = self.next_page_of_slices().await? {
                if page.is_compacted && page.slice.is_open_ended {
                    self.open_ends.insert(page.slice.partition, page.slice.clone());
                }
                return Ok(Some(page));
            }
            let mut sequels = VecDeque::new();
            while let Some((_, last)) = self.open_ends.pop_first() {
                let _credit = self.pace.page_credit().await;
                sequels.extend(self.scan.sequel(&last).await?);
            }
            if sequels.is_empty() {
                return Ok(None);
            }
            self.pages = Pages::new(&self.scan, &self.pace, sequels);
        }
    }

    async fn next_page_of_slices(&mut self) -> Result<Option<Page>> {
        self.page_credit = Credit::default();
        let (meter, slices) = match &mut self.pages {
            Pages::Ahead(ahead) => return ahead.next().await,
            Pages::Metered(meter, slices) => (meter, slices),
        };
        let Some(slice) = slices.front_mut() else { return Ok(None) };
        let page;
        (page, self.page_credit) = meter.page(&self.scan, slice).await?;
        slice.offsets.start = page.slice.offsets.end;
        slices.pop_front_if(|slice| slice.offsets.is_empty());
        Ok(Some(page))
    }

    /// Spares opening a batch, or joining a message, that is not wanted.
    fn may_hold_rows(&self, delivery: &Delivery) -> bool {
        let filter = &self.plan.filter;
        let is_in_time = |header: BatchHeader| filter.admits_some(header.min_time(), header.max_time);
        filter.origins.as_ref().is_none_or(|origins| origins.contains(&delivery.origin.region))
            && BatchHeader::parse(&delivery.batch.0).map_or(true, is_in_time)
    }

    async fn join(
        &mut self,
        slice: &Slice,
        last: &Delivery,
    ) -> Result<Option<Result<geminga_client::Bytes>>> {
        let Pages::Metered(meter, _) = &self.pages else {
            return self.scan.join(slice, last, MESSAGE_BYTES_MAX).await;
        };
        // A value that was compressed before it was cut is larger than its chunks say.
        let bytes_max = meter.limits().value_bytes;
        let mut bytes = last.chunk.map_or(0, |chunk| chunk.total_bytes).min(bytes_max);
        loop {
            let credit = meter.for_joined(bytes).await;
            match self.scan.join(slice, last, bytes).await? {
                Some(Err(error)) if error.code() == ErrorCode::TOO_LARGE && bytes < bytes_max => {
                    bytes = bytes_max
                }
                joined => {
                    self.joined_credit = credit;
                    return Ok(joined);
                }
            }
        }
    }
}

/// Does work that takes milliseconds where it holds up no connection.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

/// The error for a task of the export that panicked or was ended.
pub(crate) fn failed(error: tokio::task::JoinError) -> Error {
    Error::unavailable(format!("the export broke off: {error}"))
}
