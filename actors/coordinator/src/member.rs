//! What a member of any kind of group has: an identity, and a time at which it was last heard from.

use std::time::Duration;

use geminga_protocol::Timestamp;
use geminga_runtime::Rng;

pub(crate) const MEMBERS_MAX: usize = 2000;
/// What a member costs apart from its names and bytes.
pub(crate) const MEMBER_BYTES: usize = 1024;
/// What a group with members costs apart from them.
pub(crate) const GROUP_BYTES: usize = 4096;
/// The most silence that comes of waiting for an answer or for a coordinator. A member cannot speak then, and may have
/// crashed or not.
pub const WAITING_SILENCE_MAX: Duration = Duration::from_secs(5);
/// How much of a client's name a member's id starts with.
const ID_PREFIX_CHARS: usize = 128;

/// Who asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The id that the group gave it, or nothing.
    pub member: String,
    /// A static member's own name, which outlasts its restarts.
    pub instance: Option<String>,
}

impl Identity {
    /// An id for a member that has none.
    pub(crate) fn new_id(&self, client_id: &str, rng: &Rng) -> String {
        let name = self.instance.as_deref().unwrap_or(client_id);
        let prefix: String = name.chars().take(ID_PREFIX_CHARS).collect();
        format!("{prefix}-{:016x}{:016x}", rng.u64(), rng.u64())
    }
}

/// A member's signs of life, in steady time. They are not stored: a new coordinator starts every session over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Presence {
    /// When its latest request came, if this coordinator has had one.
    asked: Option<Timestamp>,
    /// When its session was last renewed: by a request, or by the end of a wait.
    pub renewed: Timestamp,
}

impl Presence {
    pub fn heard(now: Timestamp) -> Self {
        Self { asked: Some(now), renewed: now }
    }

    /// That of a member which the coordinator knows only from its store.
    pub fn restored(now: Timestamp) -> Self {
        Self { asked: None, renewed: now }
    }

    /// For how long it has given no sign of life.
    pub fn silence(&self, is_waiting: bool, now: Timestamp) -> Duration {
        let free_to_speak = if is_waiting { Duration::ZERO } else { now.since(self.renewed) };
        let unheard = self.asked.map_or(Duration::MAX, |asked| now.since(asked));
        unheard.min(WAITING_SILENCE_MAX).max(free_to_speak)
    }
}
