//! What the catalog keeps in the metadata stores. All of it is JSON, so a field's name is part of the format.
//!
//! | Key | Record | Store |
//! |---|---|---|
//! | `<scope's key>` | [`Definition`] | the global one, and each region's copy |
//! | `schemas/<topic id>/<version>-<fingerprint>` | [`StoredSchema`] | the same |
//! | `deletions/<topic's key>\t<incarnation>` | [`Deletion`] | the same |
//! | `tombstones/<scope's key>` | [`Tombstone`] | the same |
//! | `homes/<namespace>` | [`Home`] | the same |
//! | `registries/<namespace>/<incarnation>` | [`registry::Totals`] | each, of its own copy |
//! | `registry/<namespace>/<incarnation>/subjects/<name>` | [`registry::Subject`] | the global one, and each region's copy |
//! | `registry/.../schemas/<guid>` | [`registry::Schema`] | the same |
//! | `registry/.../ids/<id>/<guid>/<token>`, `registry/.../guids/<guid>/<token>` | [`registry::Use`] | each, of its own copy |
//! | `registry/.../referrers/<guid>/<the referrer's guid>`, `ended-registries/<namespace>/<incarnation>` | a marker | the same |
//! | `trash/<topic's key>\t<id>` | [`Trashed`] | a region's |
//! | `namesakes/<topic's key>` | [`LastNamesake`] | a region's |
//! | `namesake-sweep` | [`NamesakeSweep`] | a region's |
//! | `initialized` | [`Initialized`] | a region's |
//! | `ids/<topic id>` | [`Named`] | a region's |
//! | `internal/<namespace>`, `internal/$/region` | [`InternalTopic`] | a region's |
//! | `chores/...` | [`ChoreKind`] | a region's |
//! | `subscriptions/<topic id>/<name>` | [`Registration`] | a region's |
//! | `unsubscribed/<topic id>/<name>` | [`Ended`] | a region's |
//! | `groups/<namespace>/<name>\t<topic id>` | [`Indexed`] | a region's |

mod config;
mod deletions;
mod home;
mod initialized;
pub(crate) mod registry;
mod subscriptions;
#[cfg(test)]
mod tests;

pub use self::config::{Ancestry, ChoreKind, Definition, History, Shape};
pub(crate) use self::config::{Edit, InternalTopic, Named, StoredSchema};
pub use self::deletions::{Deletion, Fate, Incarnation, SetAsideFrom, Tombstone, Trashed, TrashedSize};
pub(crate) use self::deletions::{LastNamesake, NamesakeSweep};
pub use self::home::Home;
pub(crate) use self::initialized::Initialized;
pub(crate) use self::subscriptions::Indexed;
pub use self::subscriptions::{Ended, Registration};
