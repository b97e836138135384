//! The way back: a client's ids become offsets, to be acked or sent again.

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use geminga_protocol::limits::ACK_RANGES_MAX;
use geminga_protocol::messaging::Ack;
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Error, Offset, Result};
use geminga_runtime::Credit;

use super::Consumer;
use super::outgoing::is_split;
use crate::commands::{self, AckResponse, Command, Redeliver};
use crate::{errors, transactions};

impl Consumer {
    pub(super) async fn ack(&mut self, ack: commands::Ack, mut credit: Credit) {
        let prepare = async {
            let transaction = transactions::named(ack.txn_most, ack.txn_least)?;
            if let Some(id) = transaction {
                self.join(id, &ack).await?;
            }
            Ok((self.translate(&ack, transaction.is_some()).await?, transaction))
        };
        let (acks, transaction) = match prepare.await {
            Ok(prepared) => prepared,
            Err(error) => return self.answer(&ack, credit, std::future::ready(Err(error)).boxed()),
        };
        let mut durable = Vec::new();
        for step in acks {
            // An answer holds the credit if there is one. Otherwise the broker does.
            let credit =
                if ack.request_id.is_none() { std::mem::take(&mut credit) } else { Credit::default() };
            durable.push(match transaction {
                Some(id) => self.attached.ack_in(id, step, credit).left_future(),
                None => self.attached.ack(step, credit).right_future(),
            });
        }
        self.answer(&ack, credit, try_join_all(durable).map(|all| all.map(drop)).boxed());
    }

    async fn join(&mut self, id: TransactionId, ack: &commands::Ack) -> Result<()> {
        if ack.cumulative && ack.message_ids.len() != 1 {
            return Err(Error::invalid("a cumulative ack in a transaction names one message"));
        }
        self.membership.join(id, self.attached.partition(), &self.link.caller.principal).await
    }

    fn answer(&mut self, ack: &commands::Ack, credit: Credit, result: BoxFuture<'static, Result<()>>) {
        let (consumer_id, request_id @ Some(_)) = (self.id, ack.request_id) else { return };
        let commands::Ack { txn_least, txn_most, .. } = *ack;
        let answer = move |result| {
            drop(credit);
            let (error, message) = errors::fields(&result);
            Command::AckResponse(AckResponse { consumer_id, request_id, txn_least, txn_most, error, message })
        };
        self.answers.push(result.map(answer).boxed());
    }

    async fn translate(&mut self, ack: &commands::Ack, is_in_transaction: bool) -> Result<Vec<Ack>> {
        let (mut acks, mut ranges) = (Vec::new(), geminga_broker::OffsetSet::default());
        for id in &ack.message_ids {
            let span = match id.offset(self.ids.ledger) {
                Some(offset) => self.span(offset).await?,
                None => None,
            };
            let Some(span) = span else {
                if is_in_transaction {
                    return Err(Error::invalid(format!(
                        "the topic has no message {}:{}",
                        id.ledger, id.entry
                    )));
                }
                continue;
            };
            let acked = match is_in_transaction && !ack.cumulative {
                true => self.sent.acked_exactly(span.clone(), &id.ack_set)?,
                false => self.sent.acked(span.clone(), &id.ack_set),
            };
            let is_whole = id.ack_set.iter().all(|word| *word == 0);
            if ack.cumulative {
                // A transaction's leaves nothing out, or the rest of the transaction would commit without that.
                let end = match acked.last() {
                    Some(last) if is_in_transaction => last + 1,
                    _ => acked.first_absent(span.start),
                };
                acks.extend(end.checked_sub(1).map(Ack::Cumulative));
                self.sent.forget_below(span.start);
            }
            self.sent.give_back(&acked);
            ranges |= &acked;
            if is_whole {
                self.sent.forget_id(span);
            }
        }
        // A cumulative ack that the broker will refuse must have no effect. In a transaction it covers its own message.
        if !(ack.cumulative && (self.is_shared() || is_in_transaction)) {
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
            self.sent.give_back(&spans.iter().cloned().collect());
            drop(self.attached.nack(spans, Some(Duration::ZERO)));
            return Ok(());
        }
        // The client has dropped what it prefetched, so nothing that is on its way may go ahead of the repeat.
        self.epoch = request.epoch.or(self.epoch);
        self.feed = None;
        self.queue.clear();
        self.sent.give_all_back();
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
