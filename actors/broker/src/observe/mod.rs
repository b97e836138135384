//! What operators see of a broker: its traffic, its backlogs and its spans.

pub(crate) mod backlog;
pub(crate) mod format;
mod trace;
pub(crate) mod traffic;

use geminga_entry::Entry;
use geminga_protocol::trace::Parents;
use geminga_protocol::{Result, SubscriptionName};
use geminga_runtime::trace::Span;
use tokio::time::Instant;

use self::traffic::Flow;
use crate::PartitionHandle;

/// A publish between its arrival and its answer.
pub(crate) struct Publishing {
    partition: PartitionHandle,
    since: Instant,
    span: Option<Span>,
}

impl Publishing {
    pub fn end<T>(self, outcome: &Result<T>) {
        self.partition.0.shared.traffic.answered(outcome, self.since.elapsed());
        if let Some(span) = self.span {
            trace::stored(span, outcome);
        }
    }
}

impl PartitionHandle {
    /// Starts timing a publish, and puts its entry in a trace if one is sampled.
    pub(crate) fn publishing(&self, entry: &mut Result<Entry>, stated: &Parents) -> Publishing {
        let span = if self.is_tracing() { trace::store(self, entry.as_mut().ok(), stated) } else { None };
        Publishing { partition: self.clone(), since: Instant::now(), span }
    }

    /// Counts messages of an entry as sent to a client that reads with no subscription.
    pub fn delivered(&self, entry: &Entry, messages: u64) {
        self.delivered_to(None, entry, messages);
    }

    pub(crate) fn delivered_to(&self, subscription: Option<&SubscriptionName>, entry: &Entry, messages: u64) {
        // Consumers that share a batch share its bytes.
        let bytes = entry.body.len() as u64 * messages / u64::from(entry.envelope.count.max(1));
        self.0.counters.add(Flow::Out, messages, bytes);
        if entry.envelope.trace.is_some() {
            trace::deliver(self, subscription, entry, messages);
        }
    }

    /// Whether this node records spans.
    #[inline(always)]
    pub fn is_tracing(&self) -> bool {
        self.0.shared.services.env.tracer.is_on()
    }
}
