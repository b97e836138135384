//! Where consumers that were closed are to start when they subscribe again, which their clients do not say.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_protocol::messaging::Subscribe;
use geminga_protocol::{SubscriptionName, TopicId};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::start::Start;

/// How long a consumer has to come back.
const RETURN_WAIT: Duration = Duration::from_secs(120);
const RETURNS_MAX: usize = 100_000;

#[derive(Clone, Copy)]
pub(super) enum Return {
    /// After a seek, a client may still name its old start.
    Sought(Start),
    /// A reader that has been sent nothing names the latest message again, which would skip what came meanwhile.
    Unread(Start),
}

type Key = (TopicId, u32, SubscriptionName);

fn key(request: &Subscribe) -> Key {
    (request.partition.topic_id, request.partition.index, request.subscription.clone())
}

#[derive(Default)]
pub(crate) struct Returns(Mutex<BTreeMap<Key, (Return, Instant)>>);

impl Returns {
    /// False if too many consumers are away.
    pub(super) fn keep(&self, request: &Subscribe, start: Return) -> bool {
        let mut kept = self.0.lock();
        if kept.len() >= RETURNS_MAX {
            kept.retain(|_, (_, since)| since.elapsed() < RETURN_WAIT);
        }
        let has_room = kept.len() < RETURNS_MAX;
        if has_room {
            kept.insert(key(request), (start, Instant::now()));
        }
        has_room
    }

    /// It stays until the consumer [has attached](Self::forget), which may take several tries.
    pub(super) fn find(&self, request: &Subscribe) -> Option<Return> {
        let (start, since) = *self.0.lock().get(&key(request))?;
        (since.elapsed() < RETURN_WAIT).then_some(start)
    }

    pub(super) fn forget(&self, request: &Subscribe) {
        self.0.lock().remove(&key(request));
    }
}
