//! How far a reader is in one partition: as an offset for this region, and as a bookmark for any other.

use std::sync::{Arc, Weak};

use geminga_protocol::messaging::{Delivery, Fetch, Frontier, MessagingClient, Resumed};
use geminga_protocol::rpc::Connection;

use crate::cluster::Link;
use crate::landmark::Landmark;
use crate::{Offset, Origin};

/// What is read of one partition.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub partition: u32,
    pub from: Offset,
    /// `Offset::MAX` follows.
    pub end: Offset,
    /// The copy of the partition whose offsets those are, once it is known.
    pub origin: Option<Origin>,
    pub bookmark: Frontier,
    /// See [`Fetch::compacted`].
    pub view_end: Offset,
    /// Whether it has passed an offset that had no message.
    pub has_passed_a_hole: bool,
    /// The last message that was read from that copy.
    pub landmark: Option<Landmark>,
    /// The connection that last answered for it.
    pub link: Option<Weak<Connection<MessagingClient>>>,
}

impl Span {
    pub fn new(partition: u32, from: Offset, end: Offset) -> Self {
        Self {
            partition,
            from,
            end,
            origin: None,
            bookmark: Frontier::new(),
            view_end: Fetch::VIEW_FRESH,
            has_passed_a_hole: false,
            landmark: None,
            link: None,
        }
    }

    /// Notes the connection that has answered, and says whether another one did before.
    pub fn has_reconnected(&mut self, link: &Link<MessagingClient>) -> bool {
        let link = Arc::downgrade(link);
        self.link.replace(link.clone()).is_some_and(|before| !before.ptr_eq(&link))
    }

    /// Narrows a batch to its messages that are in the span and not behind the bookmark. Returns whether
    /// any is left.
    pub fn narrow(&self, delivery: &mut Delivery) -> bool {
        let next = self.bookmark.get(&delivery.origin).copied().unwrap_or(0);
        let from = self.from.max(delivery.offset.saturating_add(next.saturating_sub(delivery.sequence)));
        delivery.wanted.iter_mut().for_each(|range| *range = range.start.max(from)..range.end.min(self.end));
        delivery.wanted.retain(|range| !range.is_empty());
        !delivery.wanted.is_empty()
    }

    /// Puts a narrowed batch behind the bookmark.
    pub fn pass(&mut self, delivery: &Delivery) {
        let count = delivery.wanted.last().map_or(0, |range| range.end.saturating_sub(delivery.offset));
        self.bookmark.insert(delivery.origin.clone(), delivery.sequence.saturating_add(count));
        Landmark::advance(&mut self.landmark, delivery);
    }

    /// Takes up the offsets of another region. A span that has an end now ends where that region does.
    pub fn resume(&mut self, Resumed { offset, end, origin }: Resumed) {
        (self.from, self.origin) = (offset, Some(origin));
        self.landmark = None;
        self.view_end = if self.bookmark.is_empty() { Fetch::VIEW_FRESH } else { Fetch::VIEW_RESUMED };
        if self.end != Offset::MAX {
            self.end = end;
        }
    }
}
