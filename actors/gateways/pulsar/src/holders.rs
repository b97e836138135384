//! Which connections hold a place on each partition, and whether they are still alive when another wants it.
//!
//! A client that has lost its connection comes back on a new one long before silence would end the old. To be told
//! then that its own place is taken is final for some clients. So whoever is in the way is pinged first, and one that
//! does not answer is closed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Shared, join_all};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::{ClientName, ErrorCode, Result, SubscriptionName, TopicId};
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

/// By when a connection's client has to be heard from, if that has been asked.
#[derive(Clone)]
pub(crate) struct Liveness(watch::Sender<Option<Instant>>);

impl Liveness {
    pub fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    pub fn note_heard(&self) {
        self.0.send_if_modified(|due| due.take().is_some());
    }

    /// Ends once an answer is overdue. Poll it only while waiting for the client, who is not to blame otherwise.
    pub async fn overdue(&self) {
        // The sender is in `self`, so the wait cannot fail.
        if let Ok(Some(due)) = self.0.subscribe().wait_for(Option::is_some).await {
            sleep_until(due).await;
        }
    }

    /// Ends once the client is heard from.
    async fn probe(&self, outbox: &Outbox) {
        let is_first = self.0.send_if_modified(|due| {
            let is_first = due.is_none();
            due.get_or_insert(Instant::now() + ANSWER_WAIT);
            is_first
        });
        if is_first {
            // The probe may be given up, and the client must still be asked.
            let outbox = outbox.clone();
            tokio::spawn(async move { outbox.send(Command::Ping(Empty {})).await });
        }
        drop(self.0.subscribe().wait_for(Option::is_none).await);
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
        Err(error) if matches!(error.code(), ErrorCode::BUSY | ErrorCode::FENCED) => {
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
                verdicts.push(heard_or_gone(rival));
            }
            // One that the node itself is holding up gives no verdict, and keeps its place.
            drop(timeout(ANSWER_WAIT + 2 * LAST_FRAMES_WAIT, join_all(verdicts)).await);
            attach().await?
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

async fn heard_or_gone(Holder { liveness, outbox, gone, .. }: Holder) {
    tokio::select! {
        biased;
        _ = gone => {}
        () = liveness.probe(&outbox) => {}
    }
}
