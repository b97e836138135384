//! The way back: a client's ids become offsets, to be acked or sent again.

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use geminga_protocol::limits::ACK_RANGES_MAX;
use geminga_protocol::messaging::Ack;
use geminga_protocol::{Offset, Result};
use geminga_runtime::Credit;

use super::Consumer;
use super::outgoing::is_split;
use crate::commands::{self, AckResponse, Command, Redeliver};
use crate::errors::{self, no_transactions};

impl Consumer {
    pub(super) async fn ack(&mut self, ack: commands::Ack, mut credit: Credit) {
        let acks = match self.translate(&ack).await {
            Ok(acks) => acks,
            Err(error) => return self.answer(&ack, credit, std::future::ready(Err(error)).boxed()),
        };
        let mut durable = Vec::new();
        for step in acks {
            // An answer holds the credit if there is one. Otherwise the broker does.
            let credit =
                if ack.request_id.is_none() { std::mem::take(&mut credit) } else { Credit::default() };
            durable.push(self.attached.ack(step, credit));
        }
        self.answer(&ack, credit, try_join_all(durable).map(|all| all.map(drop)).boxed());
    }

    fn answer(&mut self, ack: &commands::Ack, credit: Credit, result: BoxFuture<'static, Result<()>>) {
        let (consumer_id, request_id @ Some(_)) = (self.id, ack.request_id) else { return };
        let answer = move |result| {
            drop(credit);
            let (error, message) = errors::fields(&result);
            Command::AckResponse(AckResponse { consumer_id, request_id, error, message })
        };
        self.answers.push(result.map(answer).boxed());
    }

    async fn translate(&mut self, ack: &commands::Ack) -> Result<Vec<Ack>> {
        if ack.txn_least.is_some() || ack.txn_most.is_some() {
            return Err(no_transactions());
        }
        let (mut acks, mut ranges) = (Vec::new(), geminga_broker::OffsetSet::default());
        for id in &ack.message_ids {
            let Some(offset) = id.offset(self.ids.ledger) else { continue };
            let Some(span) = self.span(offset).await? else { continue };
            let acked = self.sent.acked(span.clone(), &id.ack_set);
            let is_whole = id.ack_set.iter().all(|word| *word == 0);
            if ack.cumulative {
                let end =
                    acked.first().filter(|run| run.start == span.start).map_or(span.start, |run| run.end);
                acks.extend(end.checked_sub(1).map(Ack::Cumulative));
                self.sent.forget(0..span.start);
            }
            acked.into_iter().for_each(|run| ranges.insert_range(run));
            if is_whole {
                self.sent.forget(span);
            }
        }
        // A cumulative ack that the broker will refuse must have no effect.
        if !(ack.cumulative && self.is_shared()) {
            let ranges: Vec<_> = ranges.ranges().collect();
            acks.extend(ranges.chunks(ACK_RANGES_MAX).map(|ranges| Ack::Individual(ranges.to_vec())));
        }
        Ok(acks)
    }

    /// The offsets that an id stands for, unless it is past the end. It need not have come over this connection.
    async fn span(&mut self, id: Offset) -> Result<Option<Range<Offset>>> {
        if let Some(span) = self.sent.span(id) {
            return Ok(Some(span));
        }
        let partition = self.served().await?;
        if id >= partition.range().end {
            return Ok(None);
        }
        let entry = partition.entry(id, self.attached.scope()).await?;
        let whole =
            entry.filter(|entry| entry.envelope.offset == id && !is_split(entry, self.is_key_shared()));
        Ok(Some(id..whole.map_or(id + 1, |entry| entry.envelope.end())))
    }

    pub(super) async fn redeliver(&mut self, request: Redeliver) -> Result<()> {
        if self.is_shared() && !request.message_ids.is_empty() {
            let mut spans = Vec::new();
            for id in &request.message_ids {
                let Some(offset) = id.offset(self.ids.ledger) else { continue };
                spans.extend(self.span(offset).await?);
            }
            drop(self.attached.nack(spans, Some(Duration::ZERO)));
            return Ok(());
        }
        // The client has dropped what it prefetched, so nothing that is on its way may go ahead of the repeat.
        self.epoch = request.epoch.or(self.epoch);
        self.feed = None;
        self.queue.clear();
        self.request.consumer.instance.attempt = self.link.gateway.next_attempt();
        self.attached.rewind(self.request.consumer.clone()).await?;
        self.attached.flow(self.permits.clamp(0, u32::MAX.into()) as u32, u32::MAX);
        // What the client still owes for a large batch is let off, as the broker has let it off.
        self.permits = self.permits.max(0);
        // The broker's new count is from `permits`, which has paid for the chunks already.
        self.chunk_permits = 0;
        self.announce_standing_by().await;
        Ok(())
    }
}
