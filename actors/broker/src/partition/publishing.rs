//! Lets producers and their batches in: access, rate limits and the backlog quota.

use std::sync::Arc;

use geminga_entry::Entry;
use geminga_protocol::messaging::{AccessMode, OpenProducer, ProducerOpened, Receipt};
use geminga_protocol::policy::BacklogAction;
use geminga_protocol::{Error, ErrorCode, Result, SubscriptionName};
use geminga_runtime::{Credit, Reply};

use super::writer::Write;
use super::{Cx, Partition, ProducerId};
use crate::Replicated;
use crate::log::Index;
use crate::state::{Change, Cursor};

/// One batch of a call of [`crate::Producer::publish`].
pub(crate) struct Publication {
    pub producer: ProducerId,
    pub turn: u64,
    /// A batch that was found wrong still comes here, to halt its producer.
    pub entry: Result<Box<Entry>>,
    pub early: bool,
    /// Whether the publish rate has been charged for it already.
    pub is_paid_for: bool,
    pub credit: Arc<Credit>,
    pub reply: Reply<Result<Receipt>>,
}

impl Partition {
    pub(super) fn open_producer(
        &mut self,
        id: ProducerId,
        request: OpenProducer,
        reply: Reply<Result<ProducerOpened>>,
        cx: &mut Cx,
    ) {
        self.opening.insert(id, reply);
        self.access.open(id, request);
        self.settle_access(cx);
    }

    pub(super) fn close_producer(&mut self, id: ProducerId, cx: &mut Cx) {
        self.opening.remove(&id);
        self.access.close(id);
        self.settle_access(cx);
    }

    pub(super) fn retire_producer(&mut self, id: ProducerId, cx: &mut Cx) {
        if let Some(name) = self.access.request(id).map(|request| request.name.clone()) {
            self.after_writes(cx, move |partition, cx| {
                if partition.log.index.write().marks.producers.remove(&name).is_some() {
                    partition.record([Change::ProducerRetired(name)], None, cx);
                }
            });
        }
    }

    /// Makes the epoch durable, and answers the producers that have been let in or turned away.
    pub(super) fn settle_access(&mut self, cx: &mut Cx) {
        let epoch = self.access.epoch();
        if epoch != self.state.epoch {
            self.record([Change::Epoch(epoch)], None, cx);
        }
        for (id, answer) in self.access.take_answers() {
            let Some(reply) = self.opening.remove(&id) else { continue };
            let request =
                answer.and_then(|()| self.access.request(id).cloned().ok_or_else(super::access::detached));
            match request {
                Err(error) => drop(reply.send(Err(error))),
                Ok(request) => self.after_writes(cx, move |partition, cx| {
                    let mark = partition.log.index.read().marks.producers.get(&request.name).copied();
                    let opened = ProducerOpened {
                        last_sequence: mark.and_then(|mark| mark.sequence),
                        epoch: (request.access != AccessMode::Shared).then_some(epoch.number),
                        origin: partition.store.ownership.first_log().0.clone(),
                    };
                    let answer = move |durable: Result<()>| drop(reply.send(durable.map(|()| opened)));
                    partition.record([], Some(Box::new(answer)), cx);
                }),
            }
        }
    }

    pub(super) fn publish(&mut self, publication: Publication, cx: &mut Cx) {
        let Publication { producer, turn, entry, early, is_paid_for, credit, reply } = publication;
        let paid = entry.as_ref().ok().filter(|_| is_paid_for);
        let paid = paid.map(|entry| (u64::from(entry.envelope.count), entry.body.len() as u64));
        let admitted = self.access.take_turn(producer, turn).and(entry).and_then(|mut entry| {
            if !continues(&entry) {
                self.check_quota()?;
                self.held_up.clone().map_or(Ok(()), Err)?;
            }
            if !is_paid_for {
                self.charge(&entry)?;
            }
            entry.envelope.producer_epoch = self.access.epoch().number;
            Ok(entry)
        });
        match admitted {
            Ok(entry) => self.write_soon(Write::Publish { producer, entry, early, credit, reply }, cx),
            Err(error) => {
                if let Some((messages, bytes)) = paid {
                    self.handle.0.publish_rate.lock().limit.refund(messages, bytes);
                }
                self.access.halt(producer);
                drop(reply.send(Err(error)));
            }
        }
    }

    pub(super) fn replicate(
        &mut self,
        entries: Vec<Replicated>,
        credit: Credit,
        reply: Reply<Result<()>>,
        cx: &mut Cx,
    ) {
        let own = entries.iter().any(|replicated| replicated.entry.envelope.origin == self.log.origin);
        let begun = entries.iter().any(|replicated| continues(&replicated.entry));
        match if begun { Ok(()) } else { self.check_quota() } {
            Ok(()) if own => {
                drop(reply.send(Err(Error::invalid("a region cannot be sent its own messages"))))
            }
            Ok(()) => self.write(Write::Replicate(entries, credit, reply), cx),
            refused => drop(reply.send(refused)),
        }
    }

    fn check_quota(&self) -> Result<()> {
        let policies = &self.topic.policies;
        let Some(quota) =
            policies.backlog_bytes.get().filter(|_| policies.backlog_action == BacklogAction::Refuse)
        else {
            return Ok(());
        };
        match self.over_quota(&self.log.index.read(), quota) {
            None => Ok(()),
            Some(slowest) => Err(Error::new(
                ErrorCode::QUOTA_EXCEEDED,
                format!(
                    "subscription {} of {} is over its backlog quota of {quota} bytes: consume, or raise the quota",
                    slowest, self.topic.name
                ),
            )),
        }
    }

    /// A subscription with over `quota` bytes unacked, taking all messages from its floor on to be of one size.
    pub(super) fn over_quota(&self, index: &Index, quota: u64) -> Option<&SubscriptionName> {
        let is_over = |cursor: &Cursor| {
            let (span, bytes) = (cursor.floor()..index.marks.end, index.bytes_from(cursor.floor()));
            let messages = u128::from(span.end.saturating_sub(span.start));
            bytes > quota
                && u128::from(bytes) * u128::from(cursor.backlog(span)) > u128::from(quota) * messages
        };
        self.state.holding().find(|it| is_over(&it.cursor)).map(|it| &it.name)
    }

    fn charge(&self, entry: &Entry) -> Result<()> {
        let now = self.shared.env.clock.steady();
        if !self.handle.0.publish_rate.lock().admit(entry.envelope.count.into(), entry.body.len() as u64, now)
        {
            return Err(Error::new(
                ErrorCode::THROTTLED,
                format!("{} is over its publish rate", self.topic.name),
            ));
        }
        Ok(())
    }
}

/// Whether an entry is a later chunk. No quota refuses one, since nobody can ack a message that is not whole.
fn continues(entry: &Entry) -> bool {
    entry.envelope.chunk.is_some_and(|chunk| chunk.index > 0)
}
