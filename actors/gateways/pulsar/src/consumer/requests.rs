//! What a client asks of its consumer and waits for: seeking, the last id, and figures.

use std::time::{Duration, UNIX_EPOCH};

use geminga_protocol::admin::CursorMove;
use geminga_protocol::messaging::{Position, SubscriptionType};
use geminga_protocol::{Error, Offset, Result, Timestamp};

use super::Consumer;
use super::outgoing::{is_batch_of_one, is_split};
use super::returns::Return;
use super::start::Start;
use crate::commands::{Command, LastIdResponse, MessageId, Seek, StatsResponse};
use crate::errors;

/// Where a consumer's subscription stands.
struct Standing {
    /// The first offset that is not acked.
    floor: Offset,
    backlog: u64,
    unacked: u64,
}

impl Consumer {
    async fn standing(&mut self) -> Result<Standing> {
        let info = self.attached.describe().await?;
        let own = info.consumers.iter().find(|consumer| consumer.name == self.request.consumer.name);
        Ok(Standing { floor: info.floor, backlog: info.backlog, unacked: own.map_or(0, |own| own.unacked) })
    }

    pub(super) async fn seek(&mut self, seek: &Seek) -> Result<()> {
        let partition = self.served().await?;
        let start = match (&seek.message_id, seek.publish_time) {
            (Some(id), _) => Start::at_id(&partition, id, &self.request.consumer).await?,
            // To Java's and Go's clients a time is signed.
            (None, Some(time)) if time > i64::MAX as u64 => {
                Start::at(&partition, &Position::Earliest).await?
            }
            (None, Some(time)) => Start::at(&partition, &Position::Time(Timestamp(time))).await?,
            (None, None) => return Err(Error::invalid("a seek needs a message id or a publish time")),
        };
        let is_reader = self.reader_start.is_some();
        if (is_reader || start.masked_batch.is_some())
            && !self.link.gateway.returns.keep(&self.request, Return::Sought(start))
        {
            return Err(Error::unavailable("too many consumers are in the middle of a seek"));
        }
        if !is_reader {
            let seek = CursorMove::Seek(Position::Offset(start.offset));
            partition.move_cursor(&self.request.subscription, seek).await?;
        }
        Ok(())
    }

    /// Clients compare both ids with those that they are sent, so each has the form that its message goes in.
    pub(super) async fn last_id(&mut self, request_id: u64) -> Result<Command> {
        let floor = self.standing().await?.floor;
        let entry = self.served().await?.last_entry(self.attached.scope()).await?;
        let last = entry.and_then(|entry| Some((entry.envelope.offsets_from(0).pop()?.end - 1, entry)));
        let (last, mark_delete) = match last {
            None => (MessageId::none(), MessageId::none()),
            Some((offset, entry)) => {
                let first = entry.envelope.offset;
                let is_begun = (first + 1..=offset).contains(&floor)
                    && self.sent.span(first) != Some(first..offset + 1)
                    && self.masked_batch != Some(first);
                let last = if is_begun || is_split(&entry, self.is_key_shared()) {
                    let is_batch =
                        is_batch_of_one(&entry, offset, self.link.gateway.broker.catalog().region());
                    MessageId { batch_index: is_batch.then_some(0), ..self.ids.at(offset) }
                } else if entry.is_pulsar_batch() {
                    MessageId { batch_index: Some((offset - first) as i32), ..self.ids.at(first) }
                } else {
                    self.ids.at(offset)
                };
                let done = if floor > offset { last.entry } else { last.entry.min(floor as i64) - 1 };
                (last, MessageId { entry: done, ..self.ids.at(0) })
            }
        };
        Ok(Command::LastIdResponse(LastIdResponse { request_id, last, mark_delete: Some(mark_delete) }))
    }

    pub(super) async fn stats(&mut self, request_id: u64) -> Command {
        let standing = self.standing().await;
        let (error, message) = errors::fields(&standing);
        let limit =
            self.served().await.ok().and_then(|partition| partition.topic().policies.unacked_messages.get());
        let Ok(Standing { backlog, unacked, .. }) = standing else {
            return Command::StatsResponse(StatsResponse {
                request_id,
                error,
                message,
                ..Default::default()
            });
        };
        let (totals, now) = (&self.totals, self.link.gateway.env.clock.now());
        let rate = |total: u64| Some(total as f64 / now.since(totals.since).as_secs_f64().max(1.0));
        let since = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(totals.since.0));
        let (kind, is_limited) = match self.kind() {
            SubscriptionType::Shared => ("Shared", true),
            SubscriptionType::KeyShared => ("Key_Shared", true),
            SubscriptionType::Failover => ("Failover", false),
            _ => ("Exclusive", false),
        };
        Command::StatsResponse(StatsResponse {
            request_id,
            error,
            message,
            messages_per_s: rate(totals.messages),
            bytes_per_s: rate(totals.bytes),
            redeliveries_per_s: rate(totals.redeliveries),
            name: Some(self.request.consumer.name.to_string()),
            permits: Some(self.permits.max(0) as u64),
            unacked: Some(unacked),
            blocked_on_unacked: Some(is_limited && limit.is_some_and(|limit| unacked >= limit)),
            connected_since: Some(since.to_string()),
            kind: Some(kind.into()),
            backlog: Some(backlog),
        })
    }
}
