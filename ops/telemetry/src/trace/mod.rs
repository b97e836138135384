//! The bounded queue of spans that have ended, and the task that exports it.

mod encode;
mod sampler;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use geminga_protocol::trace::TraceContext;
use geminga_runtime::Backoff;
use geminga_runtime::trace::{SpanData, SpanSink};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use self::sampler::Ids;
pub(crate) use self::sampler::Sampler;
use crate::exporter::{Exporter, Source};

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub sampler: Sampler,
    pub queued_max: usize,
    /// The most in one export. That many go at once, and fewer after `delay`.
    pub spans_max: usize,
    pub delay: Duration,
}

#[derive(Debug)]
pub(crate) struct Queue {
    batching: Batching,
    ids: Ids,
    spans: Mutex<VecDeque<Box<SpanData>>>,
    filled: Notify,
    dropped: AtomicU64,
}

impl Queue {
    pub fn new(batching: Batching) -> Self {
        Self {
            batching,
            ids: Ids::new(rand::random()),
            spans: Mutex::default(),
            filled: Notify::new(),
            dropped: 0.into(),
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// The next export, if there are at least so many spans.
    fn take(&self, at_least: usize) -> Option<Vec<SpanData>> {
        let mut spans = self.spans.lock();
        let count = spans.len().min(self.batching.spans_max);
        (count >= at_least).then(|| spans.drain(..count).map(|span| *span).collect())
    }
}

impl SpanSink for Queue {
    fn sample(&self, parent: Option<TraceContext>) -> Option<TraceContext> {
        self.batching.sampler.sample(parent, &self.ids)
    }

    fn record(&self, span: Box<SpanData>) {
        let mut spans = self.spans.lock();
        if spans.len() >= self.batching.queued_max {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        spans.push_back(span);
        if spans.len() == self.batching.spans_max {
            self.filled.notify_one();
        }
    }
}

/// While the collector is away, one export is kept for it, the queue fills, and later spans are dropped unencoded.
pub(crate) async fn export(
    queue: Arc<Queue>,
    mut exporter: Exporter,
    source: Source,
    mut closing: watch::Receiver<bool>,
) {
    while !*closing.borrow() {
        let mut at_least = tokio::select! {
            biased;
            _ = closing.changed() => break,
            () = queue.filled.notified() => queue.batching.spans_max,
            () = sleep(queue.batching.delay) => 1,
        };
        while let Some(spans) = queue.take(at_least) {
            let (count, request, mut backoff) = (spans.len(), encode::request(spans, &source), RETRY);
            while let Err(failure) = exporter.send(request.clone()).await {
                if *closing.borrow() {
                    return;
                }
                if !failure.passing {
                    queue.dropped.fetch_add(count as u64, Relaxed);
                    break;
                }
                drop(tokio::time::timeout(backoff.step(), closing.changed()).await);
            }
            at_least = queue.batching.spans_max;
        }
    }
    while let Some(spans) = queue.take(1)
        && exporter.send(encode::request(spans, &source)).await.is_ok()
    {}
}
