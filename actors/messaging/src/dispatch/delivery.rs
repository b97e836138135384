//! What a consumer is given, and by whose rules.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geminga_entry::Entry;
use geminga_protocol::Offset;
use geminga_runtime::Credit;

/// Where a protocol's clients are built around other rules than the native ones, which are the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conventions {
    /// An Exclusive or Failover consumer gets a delayed message at once. Its client would drop one that came late.
    pub delays_only_when_shared: bool,
    /// Only asking for a message again raises its redelivery count. A lost connection does not.
    pub counts_only_nacks: bool,
    /// When a Failover consumer takes over from one that is still there, how long that one has to ack what it holds.
    pub takeover_wait: Duration,
    /// A subscription is only on the partitions that have been subscribed to.
    pub subscribes_by_partition: bool,
    /// Asking for a replicated subscription makes an existing one so.
    pub turns_replication_on: bool,
    /// A consumer whose key slots another has is refused with `ALREADY_EXISTS`, and not with `BUSY`.
    pub tells_slot_conflicts_apart: bool,
    /// An ack in a transaction is never sent again, so a second one means that its message was processed twice.
    pub sends_transactions_acks_once: bool,
}

/// An entry on its way to a consumer.
#[derive(Clone, Debug)]
pub struct Dispatched {
    /// The whole entry.
    pub entry: Arc<Entry>,
    /// The offsets in it that are for this consumer, ascending.
    pub wanted: Vec<Range<Offset>>,
    /// How often they were nacked, timed out, or held by a consumer that vanished.
    pub redeliveries: u32,
    /// Whether that is over the consumer's limit, so that they belong in its dead-letter topic.
    pub exhausted: bool,
    /// The credit for the entry's memory, to hold until it has been written out.
    pub credit: Arc<Credit>,
}

impl Dispatched {
    /// How many messages it has for the consumer.
    pub fn messages(&self) -> u64 {
        self.wanted.iter().map(|range| range.end - range.start).sum()
    }
}
