//! The members of a share group that wait on its subscription's actor.
//!
//! A member **pulls** to acquire what can go out now, and **watches** to hear when a pull would get something. Watching
//! locks nothing, so a member can wait on many partitions at once.

use std::collections::VecDeque;
use std::time::Duration;

use geminga_log::Snapshot;
use geminga_messaging::{Acquire, ConsumerId, Dispatched, Dispatcher};
use geminga_protocol::{Error, Result, Timestamp};
use geminga_runtime::Reply;

/// How long a patient pull waits for a read. Only upkeeps look, so it may be a second more.
const READ_WAIT: Duration = Duration::from_secs(1);
/// A watcher that has been woken may never pull, so the next is woken after this long.
const PULL_WAIT: Duration = Duration::from_millis(10);

pub(crate) struct Pull {
    pub id: ConsumerId,
    pub acquire: Acquire,
    /// Whether it waits for the log to be read.
    pub is_patient: bool,
    /// `None` says that the next messages are still being read.
    pub reply: Reply<Result<Option<Vec<Dispatched>>>>,
}

/// A member has one request at a time, so neither list outgrows the members.
#[derive(Default)]
pub(crate) struct Pulls {
    /// Each with when it came.
    pending: Vec<(Pull, Timestamp)>,
    watchers: VecDeque<(ConsumerId, Reply<Result<()>>)>,
    /// Whether a pull has waited in vain since a read last succeeded. Then none waits, and members go on to their other
    /// partitions.
    is_stuck: bool,
}

impl Pulls {
    pub fn push(&mut self, pull: Pull, now: Timestamp) {
        self.pending.push((pull, now));
    }

    pub fn watch(&mut self, id: ConsumerId, reply: Reply<Result<()>>) {
        self.watchers.push_back((id, reply));
    }

    /// The pulls to try now. Each comes back to [`Self::finish`].
    pub fn take(&mut self) -> Vec<(Pull, Timestamp)> {
        self.pending.retain(|(pull, _)| !pull.reply.is_closed());
        std::mem::take(&mut self.pending)
    }

    /// Answers a pull, or keeps it until the read has ended.
    pub fn finish(
        &mut self,
        pull: Pull,
        came: Timestamp,
        acquired: Result<Vec<Dispatched>>,
        is_reading: bool,
    ) {
        if !is_reading || self.is_stuck || !acquired.as_ref().is_ok_and(Vec::is_empty) {
            drop(pull.reply.send(acquired.map(Some)));
        } else if pull.is_patient {
            self.pending.push((pull, came));
        } else {
            drop(pull.reply.send(Ok(None)));
        }
    }

    /// Has all pulls answered at their next try, if one has waited long enough.
    pub fn lose_patience(&mut self, now: Timestamp) {
        for (pull, came) in &mut self.pending {
            pull.is_patient = now.since(*came) < READ_WAIT;
            self.is_stuck |= !pull.is_patient;
        }
    }

    pub fn note_read(&mut self) {
        self.is_stuck = false;
    }

    pub fn fail(&mut self, error: &Error) {
        for (pull, _) in self.pending.drain(..) {
            drop(pull.reply.send(Err(error.clone())));
        }
    }

    /// Wakes the member that has watched longest, if there is something for it, and says when to look again. Waking all
    /// would have every member pull for each message.
    pub fn wake_one(
        &mut self,
        dispatcher: &mut Dispatcher,
        log: &Snapshot,
        is_reading: bool,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.watchers.retain(|(id, reply)| !reply.is_closed() && dispatcher.is_attached(*id));
        if self.watchers.is_empty()
            || is_reading
            || !dispatcher.has_available(log.stable(), &log.delayed, now)
        {
            return None;
        }
        let first = self.watchers.iter().position(|(id, _)| !dispatcher.is_full(*id))?;
        let (_, reply) = self.watchers.remove(first)?;
        drop(reply.send(Ok(())));
        (!self.watchers.is_empty()).then(|| now + PULL_WAIT)
    }
}
