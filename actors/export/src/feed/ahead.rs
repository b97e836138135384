//! Reads ahead in several lanes, and still yields the pages in order.
//!
//! A fetch must end before the offset of the next is known, so one partition alone would leave the disk idle while
//! a page crosses the network. The offsets are therefore cut into stripes, each of which a task reads into a queue.

use std::collections::VecDeque;

use geminga_client::scan::{Page, Scan, Slice};
use geminga_protocol::Result;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const LANES: usize = 4;
const PAGE_BYTES: u32 = 2 << 20;
/// Large, since a batch that straddles two stripes is fetched for both.
const STRIPE_BYTES: f64 = (12 << 20) as f64;
/// Room for a stripe of the intended size. One that turns out larger waits.
const PAGES_QUEUED_MAX: usize = 8;
/// The stripes that are cut before any size is known.
const FIRST_OFFSETS: u64 = 1024;

pub(super) struct Ahead {
    scan: Scan,
    /// What no lane has been given.
    slices: VecDeque<Slice>,
    lanes: VecDeque<Lane>,
    /// Lately, with older pages fading.
    seen: Option<(f64, f64)>,
}

struct Lane {
    pages: mpsc::Receiver<Page>,
    task: JoinHandle<Result<()>>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Ahead {
    pub fn new(scan: Scan, slices: VecDeque<Slice>) -> Self {
        Self { scan, slices, lanes: VecDeque::new(), seen: None }
    }

    pub async fn next(&mut self) -> Result<Option<Page>> {
        loop {
            while self.lanes.len() < LANES
                && let Some(stripe) = self.cut()
            {
                let (sender, pages) = mpsc::channel(PAGES_QUEUED_MAX);
                self.lanes
                    .push_back(Lane { pages, task: tokio::spawn(read(self.scan.clone(), stripe, sender)) });
            }
            let Some(lane) = self.lanes.front_mut() else { return Ok(None) };
            if let Some(page) = lane.pages.recv().await {
                let ((bytes, offsets), covered) = (self.seen.unwrap_or_default(), &page.slice.offsets);
                self.seen = Some((
                    bytes * 0.9 + page.bytes as f64,
                    offsets * 0.9 + (covered.end - covered.start) as f64,
                ));
                return Ok(Some(page));
            }
            (&mut lane.task).await.map_err(super::failed)??;
            self.lanes.pop_front();
        }
    }

    fn cut(&mut self) -> Option<Slice> {
        let offsets =
            self.seen.map_or(FIRST_OFFSETS, |(bytes, offsets)| (STRIPE_BYTES * offsets / bytes) as u64);
        let slice = self.slices.front_mut()?;
        let mut stripe = slice.clone();
        stripe.offsets.end = slice.offsets.end.min(slice.offsets.start.saturating_add(offsets.max(1)));
        slice.offsets.start = stripe.offsets.end;
        self.slices.pop_front_if(|slice| slice.offsets.is_empty());
        Some(stripe)
    }
}

async fn read(scan: Scan, mut stripe: Slice, pages: mpsc::Sender<Page>) -> Result<()> {
    let mut bytes_max = PAGE_BYTES;
    while !stripe.offsets.is_empty()
        && let Ok(room) = pages.reserve().await
    {
        let page = scan.page(&stripe, bytes_max).await?;
        let covered = page.slice.offsets.end - stripe.offsets.start;
        stripe.offsets.start = page.slice.offsets.end;
        // The last fetch asks for little more than is left, since the rest is another lane's.
        let left = (stripe.offsets.end - stripe.offsets.start) as f64 * page.bytes as f64 / covered as f64;
        bytes_max = ((left * 1.25) as u32).clamp(PAGE_BYTES / 8, PAGE_BYTES);
        room.send(page);
    }
    Ok(())
}
