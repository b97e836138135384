//! Whether the tombstone of a tenant or a namespace is meant for a definition of that name.

use geminga_catalog::{Definition, Relation, Scope, Tombstone};
use geminga_protocol::NamespaceName;

/// Whether one store's tombstone deletes the other store's definition. `beside` is that other store's own
/// tombstone: a definition that stands beside a tombstone was made after it.
pub(super) fn deletes(
    tombstone: &Tombstone,
    scope: &Scope,
    definition: &Definition,
    beside: Option<&Tombstone>,
) -> bool {
    if beside == Some(tombstone) {
        return false;
    }
    // A new region's untouched built-ins are no reason to bring back what was deleted.
    let is_built_in = Scope::Namespace(NamespaceName::public_default()).lineage().contains(scope)
        && definition.ancestry.incarnation == 0;
    if is_built_in && definition.settings().is_empty() {
        return true;
    }
    // Version 0.1 says nothing of which is the later, and what is deleted holds no topic.
    if definition.ancestry.is_empty() {
        return definition.shared;
    }
    let is_covered = |last| matches!(Relation::of(definition, last), Relation::Older | Relation::Same);
    tombstone.last.as_ref().is_some_and(is_covered)
}

/// Whether a region's tombstone is of something that the instance had. Otherwise it concerns that region alone.
pub(super) fn is_shared(tombstone: &Tombstone) -> bool {
    tombstone.last.as_ref().is_none_or(|last| last.shared)
}

/// Whether a tombstone is of a later deletion than another, or than none.
pub(super) fn is_later(tombstone: &Tombstone, than: Option<&Tombstone>) -> bool {
    match (&tombstone.last, than.map(|other| &other.last)) {
        (_, None) | (Some(_), Some(None)) => true,
        (Some(last), Some(Some(other))) => Relation::of(other, last) == Relation::Older,
        (None, Some(_)) => false,
    }
}
