//! Who may publish to a partition: access modes, the epoch, and the order of each producer's batches.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_protocol::messaging::{AccessMode, OpenProducer};
use geminga_protocol::{Error, ErrorCode, Result, Timestamp};

use crate::attachment::replaced_by;
use crate::state::{Epoch, Grant};

/// How long after a partition loads its exclusive producer has to come back before others are let in.
const RETURN_GRACE: Duration = Duration::from_secs(5);
/// The most producers on one partition.
const PRODUCERS_MAX: usize = 10_000;

/// One attachment of a producer. Later ones have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProducerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Waiting,
    /// It may publish, and this is the turn of its next batch.
    Ready(u64),
    /// One of its batches was refused, so no later one may be stored. It keeps its place until it
    /// attaches again or leaves.
    Halted,
    Fenced,
}

#[derive(Debug)]
struct Producer {
    request: OpenProducer,
    status: Status,
}

impl Producer {
    fn holds_access(&self) -> bool {
        matches!(self.status, Status::Ready(_) | Status::Halted)
    }
}

#[derive(Debug)]
pub(super) struct Access {
    producers: BTreeMap<ProducerId, Producer>,
    epoch: Epoch,
    /// Until when the epoch's holder, which was attached to the last owner, is waited for.
    reserved_until: Option<Timestamp>,
    /// The attachments that have been granted or refused since [`Access::take_answers`].
    answers: Vec<(ProducerId, Result<()>)>,
}

impl Access {
    pub fn new(epoch: Epoch, now: Timestamp) -> Self {
        let reserved_until = (epoch.grant == Grant::Held).then(|| now + RETURN_GRACE);
        Self { producers: BTreeMap::new(), epoch, reserved_until, answers: Vec::new() }
    }

    /// The epoch, which must be durable before a grant is answered.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn is_empty(&self) -> bool {
        self.producers.is_empty()
    }

    pub fn take_answers(&mut self) -> Vec<(ProducerId, Result<()>)> {
        std::mem::take(&mut self.answers)
    }

    /// Each producer's request, and whether it is waiting.
    pub fn list(&self) -> impl Iterator<Item = (&OpenProducer, bool)> {
        let present = self.producers.values().filter(|producer| producer.status != Status::Fenced);
        present.map(|producer| (&producer.request, producer.status == Status::Waiting))
    }

    /// Attaches a producer. Its answer comes from [`Access::take_answers`], later if it has to wait.
    pub fn open(&mut self, id: ProducerId, request: OpenProducer) {
        match self.admit(&request) {
            Ok(status) => {
                self.answers.extend((status != Status::Waiting).then_some((id, Ok(()))));
                self.producers.insert(id, Producer { request, status });
            }
            Err(error) => self.answers.push((id, Err(error))),
        }
        self.settle();
    }

    fn admit(&mut self, request: &OpenProducer) -> Result<Status> {
        let busy = |message: String| Err(Error::new(ErrorCode::BUSY, message));
        let attached = self.producers.iter().map(|(id, producer)| (*id, producer.request.instance));
        let mut returning = false;
        if let Some(id) = replaced_by(request.instance, attached, "producer")? {
            let earlier = &self.producers[&id];
            if earlier.status == Status::Fenced {
                return Err(fenced());
            }
            returning = earlier.holds_access();
            self.producers.remove(&id);
            self.answers.push((id, Err(detached())));
        }
        let exclusive = request.access != AccessMode::Shared;
        if exclusive && (returning || request.epoch.is_some()) {
            let current = request.epoch.is_none_or(|epoch| epoch == self.epoch.number);
            if !current || self.epoch.grant == Grant::Shared || self.holder().is_some() {
                return Err(fenced());
            }
            (self.epoch.grant, self.reserved_until) = (Grant::Held, None);
            return Ok(Status::Ready(0));
        }
        if self.producers.len() >= PRODUCERS_MAX {
            return busy(format!("the partition has {PRODUCERS_MAX} producers, which is the limit"));
        }
        match request.access {
            AccessMode::WaitForExclusive => return Ok(Status::Waiting),
            AccessMode::ExclusiveWithFencing => {
                for (id, producer) in &mut self.producers {
                    producer.status = Status::Fenced;
                    self.answers.push((*id, Err(fenced())));
                }
            }
            _ if self.reserved_until.is_some() => {
                return Err(Error::unavailable(
                    "the partition has just moved, and waits for its exclusive producer",
                ));
            }
            _ => {
                for (other, waiting) in self.list() {
                    if exclusive {
                        return busy(format!(
                            "producer {} is attached, so access cannot be exclusive",
                            other.name
                        ));
                    } else if other.access != AccessMode::Shared && !(waiting && returning) {
                        return busy(format!("producer {} has, or waits for, exclusive access", other.name));
                    } else if other.name == request.name {
                        return busy(format!("a producer named {} is attached already", other.name));
                    }
                }
            }
        }
        self.grant(if exclusive { Grant::Held } else { Grant::Shared });
        Ok(Status::Ready(0))
    }

    /// Any grant after an exclusive one starts an epoch, which fences that producer if it returns.
    fn grant(&mut self, grant: Grant) {
        let same = (self.epoch.grant, grant) == (Grant::Shared, Grant::Shared);
        self.epoch = Epoch { number: self.epoch.number + u64::from(!same), grant };
        self.reserved_until = None;
    }

    fn holder(&self) -> Option<&Producer> {
        self.producers.values().find(|producer| producer.holds_access())
    }

    pub fn close(&mut self, id: ProducerId) {
        self.producers.remove(&id);
        self.settle();
    }

    pub fn tick(&mut self, now: Timestamp) {
        if self.reserved_until.take_if(|until| *until <= now).is_some() {
            self.settle();
        }
    }

    /// Hands a partition that nobody holds to the producer that has waited longest.
    fn settle(&mut self) {
        if self.reserved_until.is_some() || self.holder().is_some() {
            return;
        }
        if let Some((id, next)) =
            self.producers.iter_mut().find(|(_, producer)| producer.status == Status::Waiting)
        {
            next.status = Status::Ready(0);
            self.answers.push((*id, Ok(())));
            self.grant(Grant::Held);
        } else if self.epoch.grant == Grant::Held {
            self.epoch.grant = Grant::Left;
        }
    }

    /// The request that a producer attached with.
    pub fn request(&self, id: ProducerId) -> Option<&OpenProducer> {
        self.producers.get(&id).map(|producer| &producer.request)
    }

    /// Lets a producer's batch in if it is the next one.
    pub fn take_turn(&mut self, id: ProducerId, turn: u64) -> Result<()> {
        let producer = self.producers.get_mut(&id).ok_or_else(detached)?;
        match producer.status {
            Status::Ready(next) if next == turn => producer.status = Status::Ready(next + 1),
            Status::Ready(_) => {
                producer.status = Status::Halted;
                return Err(detached());
            }
            Status::Fenced => return Err(fenced()),
            Status::Waiting | Status::Halted => return Err(detached()),
        }
        Ok(())
    }

    /// Refuses a producer's batches from now on.
    pub fn halt(&mut self, id: ProducerId) {
        if let Some(producer) = self.producers.get_mut(&id).filter(|producer| producer.holds_access()) {
            producer.status = Status::Halted;
        }
    }
}

pub(super) fn detached() -> Error {
    Error::new(
        ErrorCode::DETACHED,
        "the producer is no longer attached, or an earlier batch of its was refused",
    )
}

fn fenced() -> Error {
    Error::new(
        ErrorCode::FENCED,
        "another producer has taken the topic over, so this one may not publish again",
    )
}
