//! A standby partition, as its home's calls reach it.

use std::ops::Range;

use geminga_messaging::partition::Request;
use geminga_messaging::partition::home::{Duty, Meeting, Offer, Shipment};
use geminga_protocol::{Offset, Result};
use geminga_runtime::Credit;

use crate::PartitionHandle;
use crate::partition::{Asker, PartitionMsg};

/// From [`PartitionHandle::as_standby`]. Its calls fail unless the partition is a standby's.
pub struct StandbySide<'a>(&'a PartitionHandle);

impl PartitionHandle {
    /// Whether it was loaded to follow a home in another region.
    pub fn is_standby(&self) -> bool {
        self.0.duty == Duty::Standby
    }

    /// What its home asks of it.
    pub fn as_standby(&self) -> StandbySide<'_> {
        StandbySide(self)
    }
}

impl StandbySide<'_> {
    /// Begins a session, and compares the copy with the home's.
    pub async fn meet(&self, offer: Offer) -> Result<Meeting> {
        self.0.request(Request::Meet(Box::new(offer)), Asker::Met).await
    }

    /// Puts the messages at some offsets that an offer lacks into the trash.
    pub async fn set_aside(&self, offsets: Range<Offset>, offer: Offer) -> Result<()> {
        self.0.ask(|reply| PartitionMsg::SetAside(offsets, Box::new(offer), reply)).await
    }

    /// Makes the cut that a session has found to be needed, which ends this load.
    pub async fn cut(&self, session: u64) -> Result<()> {
        let recorded = self.0.request(Request::Cut(session), Asker::done).await;
        self.0.unload().await;
        recorded
    }

    /// Stores a shipment. It is queued by the call itself, so calls may be pipelined.
    pub fn follow(&self, shipment: Shipment, credit: Credit) -> impl Future<Output = Result<()>> + use<> {
        self.0.request(Request::Follow(Box::new(shipment)), |reply| Asker::Done(reply, credit))
    }
}
