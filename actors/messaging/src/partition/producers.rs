//! Lets producers and their batches in: access, the publish rate and the quotas.

use std::collections::BTreeMap;

use geminga_entry::Entry;
use geminga_protocol::admin::ProducerInfo;
use geminga_protocol::messaging::{AccessMode, OpenProducer, ProducerOpened};
use geminga_protocol::{ClientName, Error, ErrorCode, Origin, Result};

use super::access::{self, Access};
use super::appender::{Appender, Write};
use super::context::Context;
use super::holds::{Holder, Holds};
use super::pending::Pending;
use super::remotes::Remotes;
use super::{ProducerId, Publication, Replicated, Token, quota};
use crate::PublishRate;
use crate::state::Change;

pub(super) struct Producers {
    pub access: Access,
    /// The producers that wait for an answer to attaching.
    opening: BTreeMap<ProducerId, Token>,
    /// What the producers' sequences belong to: the partition's first log id in this region.
    scope: Origin,
}

impl Producers {
    pub fn new(scope: Origin, cx: &Context) -> Self {
        Self { access: Access::new(cx.state().epoch, cx.time.steady()), opening: BTreeMap::new(), scope }
    }

    pub fn hold(&self, holds: &mut Holds) {
        holds.keep_loaded_if(Holder::Producer, !self.access.is_empty());
    }

    pub fn open(&mut self, token: Token, id: ProducerId, request: OpenProducer) {
        self.opening.insert(id, token);
        self.access.open(id, request);
    }

    pub fn close(&mut self, id: ProducerId, cx: &mut Context) {
        if let Some(token) = self.opening.remove(&id) {
            cx.answer(token, Err(access::detached()));
        }
        self.access.close(id);
    }

    /// Has a producer's state dropped once its last batch is committed.
    pub fn retire(&self, id: ProducerId, appender: &mut Appender) {
        if let Some(request) = self.access.request(id) {
            appender.push(Write::Barrier(Pending::RetireProducer(request.name.clone())));
        }
    }

    /// Makes the epoch durable, and answers the producers that have been let in or turned away. One that is let in is
    /// told its last sequence, so it waits for the writes of its earlier attachment.
    pub fn advance(&mut self, appender: &mut Appender, cx: &mut Context) {
        let epoch = self.access.epoch();
        if epoch != cx.state().epoch {
            cx.record(Change::Epoch(epoch));
        }
        for (id, answer) in self.access.take_answers() {
            let Some(token) = self.opening.remove(&id) else { continue };
            match answer.and_then(|()| self.access.request(id).ok_or_else(access::detached)) {
                Ok(request) => {
                    let epoch = (request.access != AccessMode::Shared).then_some(epoch.number);
                    let grant = Pending::GrantProducer { token, name: request.name.clone(), epoch };
                    appender.push(Write::Barrier(grant));
                }
                Err(error) => cx.answer(token, Err(error)),
            }
        }
    }

    /// What a producer that is let in is told.
    pub fn grant(&self, name: &ClientName, epoch: Option<u64>, cx: &Context) -> ProducerOpened {
        ProducerOpened { last_sequence: last_sequence(name, cx), epoch, origin: self.scope.clone() }
    }

    /// Lets a batch in, or else halts its producer.
    pub fn admit(
        &mut self,
        publication: Publication,
        rate: &mut PublishRate,
        remotes: &Remotes,
        cx: &Context,
    ) -> Result<Box<Entry>> {
        let producer = publication.producer;
        let paid = match &publication.entry {
            Ok(entry) if publication.is_paid_for => Some(volume(entry)),
            _ => None,
        };
        let admitted = self.check(publication, rate, remotes, cx);
        if admitted.is_err() {
            if let Some((messages, bytes)) = paid {
                rate.limit.refund(messages, bytes);
            }
            self.access.halt(producer);
        }
        admitted
    }

    fn check(
        &mut self,
        publication: Publication,
        rate: &mut PublishRate,
        remotes: &Remotes,
        cx: &Context,
    ) -> Result<Box<Entry>> {
        self.access.take_turn(publication.producer, publication.turn)?;
        let mut entry = publication.entry?;
        if continues_a_message(&entry) {
            cx.topic.check_not_mirrored()?;
        } else {
            check_room(remotes, cx)?;
        }
        let (messages, bytes) = volume(&entry);
        if !publication.is_paid_for && !rate.admit(messages, bytes, cx.time.steady()) {
            return Err(Error::new(
                ErrorCode::THROTTLED,
                format!("{} is over its publish rate", cx.topic.name),
            ));
        }
        entry.envelope.producer_epoch = self.access.epoch().number;
        Ok(entry)
    }

    pub fn describe(&self, cx: &Context) -> Vec<ProducerInfo> {
        let describe = |(request, waiting): (&OpenProducer, bool)| ProducerInfo {
            name: request.name.clone(),
            access: request.access,
            waiting,
            last_sequence: last_sequence(&request.name, cx),
        };
        self.access.list().map(describe).collect()
    }
}

/// Fails if a quota refuses producers' new messages, or they belong in the Kafka that the topic mirrors.
pub(super) fn check_room(remotes: &Remotes, cx: &Context) -> Result<()> {
    cx.topic.check_not_mirrored()?;
    quota::check(cx)?;
    remotes.check_quota()
}

/// Fails if another region's entries cannot be taken.
pub(super) fn admit_replicated(entries: &[Replicated], cx: &Context) -> Result<()> {
    if !entries.iter().any(|replicated| continues_a_message(&replicated.entry)) {
        quota::check(cx)?;
    }
    if entries.iter().any(|replicated| replicated.entry.envelope.origin == cx.origin) {
        return Err(Error::invalid("a region cannot be sent its own messages"));
    }
    Ok(())
}

fn last_sequence(name: &ClientName, cx: &Context) -> Option<u64> {
    cx.index().producers.named.get(name)?.sequence
}

/// An entry's messages and bytes.
fn volume(entry: &Entry) -> (u64, u64) {
    (entry.envelope.count.into(), entry.body.len() as u64)
}

/// Whether an entry is a later chunk. No quota refuses one, since nobody can ack a message that is not whole.
fn continues_a_message(entry: &Entry) -> bool {
    entry.envelope.chunk.is_some_and(|chunk| chunk.index > 0)
}
