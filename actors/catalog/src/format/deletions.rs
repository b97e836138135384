//! The records of what was deleted.

use geminga_metadata::Record;
use geminga_protocol::admin::SetAsidePart;
use geminga_protocol::policy::{Limit, Policies};
use geminga_protocol::{Region, Timestamp, TopicId, TopicName};
use serde::{Deserialize, Serialize};

use super::Definition;

/// One incarnation of a topic, with the name that it had.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Incarnation {
    /// The name.
    pub topic: TopicName,
    /// What all regions know it by.
    pub id: TopicId,
}

/// Says that one incarnation of a topic is over. It never comes back: restoring it makes another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Deletion {
    /// What became of its data.
    pub fate: Fate,
    /// How long each region keeps it in the trash. `None` is for good.
    pub trash_ms: Option<u64>,
    /// When it was deleted, if that is known.
    pub at: Option<Timestamp>,
    /// The region that was asked to delete it, if that is known.
    pub region: Option<Region>,
}

impl Record for Deletion {
    const KIND: &'static str = "deletion";
}

/// Of two that differ, the later one here holds. Only copies of the global store that ran side by side can
/// both purge and restore a topic, and it is then kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Each region keeps it for the trash time.
    Trashed,
    /// Each region erases it at once.
    Purged,
    /// It lives on as another incarnation.
    Restored(Incarnation),
}

/// The last deletion of a name. It stays if the name is used again.
///
/// That of a topic is there for regions that run version 0.1, which know no [`Deletion`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tombstone {
    /// For a topic, the incarnation that was deleted.
    pub incarnation: Option<TopicId>,
    /// For a topic, whether a [`Deletion`] was written with this. Version 0.1 wrote none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recorded: bool,
    /// For a tenant or a namespace, what was deleted. Version 0.1 did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Definition>,
}

impl Record for Tombstone {
    const KIND: &'static str = "tombstone";
}

/// The topic of a name that a region deleted last. It stays if the name is used again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastNamesake {
    /// The name.
    pub topic: TopicName,
    /// What the region kept its data under.
    pub id: TopicId,
    /// How many topics had the name before it.
    pub earlier: u64,
    /// [`NamesakeSweep::deletions`] as it was deleted.
    pub deletion: u64,
}

impl Record for LastNamesake {
    const KIND: &'static str = "namesake";
}

/// How far the forgetting of [`LastNamesake`]s has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NamesakeSweep {
    /// About how many topics the region has deleted.
    pub deletions: u64,
    /// The key after which it goes on.
    pub after: Option<String>,
}

impl Record for NamesakeSweep {
    const KIND: &'static str = "namesake sweep";
}

/// A deleted topic whose data this region still has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trashed {
    /// Its name.
    pub topic: TopicName,
    /// What this region keeps its data under.
    pub id: TopicId,
    /// What all regions knew it by.
    pub incarnation: TopicId,
    /// As it was last.
    pub definition: Definition,
    /// The policies that it had from its tenant and its namespace.
    pub inherited: Policies,
    /// The [`Ancestry::incarnation`](super::Ancestry::incarnation) of its tenant, and that of its namespace.
    pub parents: [u64; 2],
    /// How long it is kept.
    pub trash_ms: Limit,
    /// When it came into this region's trash.
    pub at: Timestamp,
    /// The region that was asked to delete it, if that is known.
    pub region: Option<Region>,
    /// Whether this region heard of the deletion late, and so may have confirmed messages after it.
    pub late: bool,
    /// When it was deleted, by the clock of the region that was asked to, if that is known.
    pub deleted: Option<Timestamp>,
    /// The catalog's version when it came in, which orders the trash whatever the clocks say.
    pub order: u64,
    /// When the broker that keeps the trash first saw it here, by the latest clock that may have been right.
    pub seen: Option<Timestamp>,
    /// What it takes up, once that has been measured.
    pub size: Option<TrashedSize>,
    /// If it was never a topic, where its messages were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<SetAsideFrom>,
}

/// Where messages were until a standby gave them up, since its new home had not got them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAsideFrom {
    /// Their topic.
    pub topic: TopicName,
    /// What each of its partitions gave up.
    pub partitions: Vec<SetAsidePart>,
}

impl Trashed {
    /// Whether it may hold messages that were confirmed after its deletion, and so are in no other region.
    pub fn may_hold_late_messages(&self) -> bool {
        self.late && self.size.is_none_or(|size| size.ledgers > 0)
    }

    /// Whether it may hold what nobody meant to delete: messages from after a deletion, or what a recovery has found.
    pub fn may_be_unmeant(&self) -> bool {
        self.late || self.region.is_none()
    }

    /// Whether a purge through another region leaves it here. Whoever purged it did not know of messages that
    /// were stored after the deletion, so it stays if it has any, and until that has been measured.
    pub fn outlasts_a_purge(&self) -> bool {
        self.may_be_unmeant() && self.size.is_none_or(|size| size.last_append > self.deleted)
    }
}

impl Record for Trashed {
    const KIND: &'static str = "trashed topic";
}

/// What a topic in the trash takes up, in one copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrashedSize {
    /// Its ledgers, of data and of state.
    pub ledgers: u64,
    /// The bytes of its messages.
    pub bytes: u64,
    /// The latest that the last of them may have been stored, if it has any.
    pub last_append: Option<Timestamp>,
}
