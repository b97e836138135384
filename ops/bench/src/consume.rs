//! One consumer's part of the load.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use geminga_client::Consumer;
use tokio::time::timeout;

use crate::payload::sent_ns;
use crate::report::Tally;
use crate::run::Load;

/// How often a consumer with nothing to do looks whether the run is over.
const IDLE_CHECK: Duration = Duration::from_millis(50);
/// Messages that are at hand share a reading of the clock, taken after the last of them.
const RUN_MESSAGES_MAX: usize = 128;

/// Receives and acks until the consumers together have all that was published, and those acks are durable.
pub async fn consume(load: Arc<Load>, mut consumer: Consumer) -> Result<Tally> {
    let (progress, mut tally, mut stamps) = (&load.progress, Tally::default(), Vec::new());
    // The count over all consumers, and the time since which it has been awaited in vain.
    let mut stalled = None;
    while !progress.cancelled.load(Relaxed) {
        let (consumed, total) = (progress.consumed.load(Relaxed), load.total.get());
        if total.is_some_and(|total| consumed >= *total) {
            break;
        }
        let Ok(first) = timeout(IDLE_CHECK, consumer.receive()).await else {
            stalled =
                stalled.filter(|(count, _)| *count == consumed).or(total.map(|_| (consumed, load.now_ns())));
            if let Some(((_, since_ns), total)) = stalled.zip(total)
                && Duration::from_nanos(load.now_ns() - since_ns) > load.plan.timeout
            {
                bail!("only {consumed} of {total} confirmed messages reached the consumers");
            }
            continue;
        };
        let at_hand = std::iter::once(first?).chain(std::iter::from_fn(|| consumer.try_receive()));
        for delivery in at_hand.take(RUN_MESSAGES_MAX) {
            let value = delivery.bytes()?.filter(|value| value.len() == load.plan.message_bytes);
            stamps
                .push(value.and_then(sent_ns).context("a message arrived that the benchmark did not send")?);
            delivery.ack();
        }
        tally.last_ns = load.now_ns();
        progress.consumed.fetch_add(stamps.len() as u64, Relaxed);
        for same in stamps.chunk_by(u64::eq) {
            tally.latencies.record(same[0], tally.last_ns, same.len() as u64);
        }
        stamps.clear();
    }
    let closing_ns = load.now_ns();
    consumer.close().await?;
    if load.plan.backlog {
        tally.last_ns += load.now_ns() - closing_ns;
    }
    Ok(tally)
}
