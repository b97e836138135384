//! Which connections hold a place on each partition, and whether they are still alive when another wants it.
//!
//! A client that has lost its connection comes back on a new one long before silence would end the old. To be told
//! then that its own place is taken is final for some clients. So whoever is in the way is pinged first, and one that
//! does not answer is closed. While the node is not reading a connection, it cannot tell, and the newcomer is told to
//! try again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Shared, join_all};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::{ClientName, Error, ErrorCode, Result, SubscriptionName, TopicId};
use geminga_runtime::watch;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use crate::commands::{Command, Empty};
use crate::connection::{LAST_FRAMES_WAIT, Link};
use crate::outbox::Outbox;

/// How long a client has to answer, as in Pulsar.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// What a connection holds on a partition.
#[derive(Clone)]
pub(crate) enum Place {
    Consumer(SubscriptionName),
    SharedProducer(ClientName),
    ExclusiveProducer,
}

impl Place {
    fn can_be_in_the_way_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Consumer(one), Self::Consumer(other)) => one == other,
            (Self::Consumer(_), _) | (_, Self::Consumer(_)) => false,
            (Self::SharedProducer(one), Self::SharedProducer(other)) => one == other,
            _ => true,
        }
    }
}

/// What has come of the last question to a connection's client.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    DueAt(Instant),
    Alive,
    /// Bytes were read that had waited in the socket. The client may have gone since it sent them.
    Unknown,
}

/// Whether a connection's client is still there.
#[derive(Clone)]
pub(crate) struct Liveness(watch::Sender<Answer>);

impl Liveness {
    pub fn new() -> Self {
        Self(watch::Sender::new(Answer::Unknown))
    }

    /// Notes bytes that have just come.
    pub fn note_heard(&self) {
        self.settle(Answer::Alive);
    }

    /// Notes bytes that the brake had kept waiting. The answer to a ping may be behind them, so it is not overdue.
    pub fn note_backlog(&self) {
        self.settle(Answer::Unknown);
    }

    fn settle(&self, outcome: Answer) {
        self.0.send_if_modified(|answer| {
            let was_due = matches!(answer, Answer::DueAt(_));
            if was_due {
                *answer = outcome;
            }
            was_due
        });
    }

    /// Ends once an answer is overdue. Poll it only while waiting for the client, who is not to blame otherwise.
    pub async fn overdue(&self) {
        // The sender is in `self`, so the wait cannot fail.
        let asked = self.0.subscribe().wait_for(|answer| matches!(answer, Answer::DueAt(_))).await;
        if let Ok(Answer::DueAt(due)) = asked {
            sleep_until(due).await;
        }
    }

    /// Ends once anything is read from the client, and says whether that shows it to be alive.
    async fn probe(&self, outbox: &Outbox) -> bool {
        let is_first = self.0.send_if_modified(|answer| {
            let is_first = !matches!(answer, Answer::DueAt(_));
            if is_first {
                *answer = Answer::DueAt(Instant::now() + ANSWER_WAIT);
            }
            is_first
        });
        if is_first {
            // The probe may be given up, and the client must still be asked.
            let outbox = outbox.clone();
            tokio::spawn(async move { outbox.send(Command::Ping(Empty {})).await });
        }
        let answer = self.0.subscribe().wait_for(|answer| !matches!(answer, Answer::DueAt(_))).await;
        matches!(answer, Ok(Answer::Alive))
    }
}

#[derive(Clone)]
struct Holder {
    place: Place,
    connection: u64,
    liveness: Liveness,
    outbox: Outbox,
    gone: Shared<oneshot::Receiver<()>>,
}

/// A partition, and a number for each attachment.
type Key = (TopicId, u32, u64);

/// Every producer and consumer that is attached through this gateway.
#[derive(Default)]
pub(crate) struct Holders(Mutex<BTreeMap<Key, Holder>>);

/// One entry of [`Holders`]. Drop it after the attachment that it stands for.
pub(crate) struct Hold {
    holders: Arc<Holders>,
    key: Key,
    _gone: oneshot::Sender<()>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.holders.0.lock().remove(&self.key);
    }
}

/// Attaches. If another is in the way, it tries once more when the dead among those have been closed.
pub(crate) async fn take_place<T, F: Future<Output = Result<T>>>(
    link: &Link,
    partition: &PartitionRef,
    place: Place,
    attach: impl Fn() -> F,
) -> Result<(T, Hold)> {
    let (holders, key) = (&link.gateway.holders, |number| (partition.topic_id, partition.index, number));
    let attached = match attach().await {
        Err(error) if is_taken(&error) => {
            let is_rival =
                |holder: &&Holder| holder.connection != link.id && holder.place.can_be_in_the_way_of(&place);
            let rivals: Vec<Holder> = {
                let all = holders.0.lock();
                all.range(key(0)..=key(u64::MAX))
                    .map(|(_, holder)| holder)
                    .filter(is_rival)
                    .cloned()
                    .collect()
            };
            let mut verdicts = Vec::new();
            for rival in rivals {
                verdicts.push(is_alive_or_gone(rival));
            }
            let verdicts = timeout(ANSWER_WAIT + 2 * LAST_FRAMES_WAIT, join_all(verdicts)).await;
            let is_certain = verdicts.is_ok_and(|verdicts| !verdicts.contains(&false));
            match attach().await {
                Err(error) if is_taken(&error) && !is_certain => {
                    let why =
                        "its place is held by a connection that is being slowed, and may be dead: try again";
                    return Err(Error::unavailable(why));
                }
                attached => attached?,
            }
        }
        attached => attached?,
    };
    let ((sender, gone), key) = (oneshot::channel(), key(link.gateway.next_attempt()));
    let (liveness, outbox) = (link.liveness.clone(), link.outbox.clone());
    holders
        .0
        .lock()
        .insert(key, Holder { place, connection: link.id, liveness, outbox, gone: gone.shared() });
    Ok((attached, Hold { holders: holders.clone(), key, _gone: sender }))
}

fn is_taken(error: &Error) -> bool {
    matches!(error.code(), ErrorCode::BUSY | ErrorCode::ALREADY_EXISTS | ErrorCode::FENCED)
}

/// False if it is not known which.
async fn is_alive_or_gone(Holder { liveness, outbox, gone, .. }: Holder) -> bool {
    tokio::select! {
        biased;
        _ = gone => true,
        is_alive = liveness.probe(&outbox) => is_alive,
    }
}
