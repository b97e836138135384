//! Taking in what a region that runs version 0.1 has done in the global store.
//!
//! Such a region writes no ancestry and no record of a deletion. Its changes would look like those of a store
//! that was restored, and be undone. But it leaves the second copy of each definition alone, and a restore would
//! have rewound that too. So where the two differ, an operator has made a change in that region.

use geminga_catalog::{Config, Definition, Deletion, Deletions, Incarnation, Scope, Settings, Tombstone};
use geminga_metadata::Versioned;
use geminga_protocol::Result;
use geminga_runtime::Rng;

/// Writes down such a change as this version would have. True if there was one, so the caller must read again.
pub(super) async fn catch_up(
    global: &Config,
    scope: &Scope,
    stored: Option<&Versioned<Definition>>,
    rng: &Rng,
) -> Result<bool> {
    if stored.is_some_and(|stored| !stored.value.ancestry.is_empty()) {
        return Ok(false);
    }
    let key = Config::stamped_key(scope);
    let Some(Versioned { value: before, revision }) = global.metadata().get::<Definition>(&key).await? else {
        return Ok(false);
    };
    let txn = match stored.filter(|stored| stored.value.incarnation() == before.incarnation()) {
        Some(stored) => global.put(scope, Some(stored), &rewritten(&before, &stored.value, rng.u64())),
        None => {
            let txn = global.touch(global.metadata().txn()).delete(&key);
            let txn = txn.when_at(&scope.key(), stored.map(|stored| stored.revision));
            if let (Scope::Topic(name), Some(id)) = (scope, before.incarnation()) {
                let of = Incarnation { topic: name.clone(), id };
                let known = global.deletions().get(&of).await?;
                let txn = txn.when_at(&Deletions::key(&of), known.as_ref().map(|known| known.revision));
                txn.put(&Deletions::key(&of), &known.map_or_else(Deletion::inferred, |known| known.value))
            } else {
                let mut last = before.clone();
                last.follow(&before, rng.u64());
                txn.put(
                    &Config::tombstone_key(scope),
                    &Tombstone { last: Some(last), ..Tombstone::default() },
                )
            }
        }
    };
    // After a conflict another broker has done it.
    let _ = txn.when_at(&key, revision).commit().await?;
    Ok(true)
}

/// `now` with all that version 0.1 has dropped from `before`.
fn rewritten(before: &Definition, now: &Definition, edit: u64) -> Definition {
    let (old, mut settings) = (before.settings(), now.settings());
    for name in old.differences(&settings).iter().filter(|name| !Settings::is_of_first_version(name)) {
        settings.set(name, old.get(name).cloned());
    }
    let mut whole = Definition { topic: now.topic, schemas: now.schemas.clone(), ..before.clone() };
    settings.store_in(&mut whole);
    whole.follow(before, edit);
    whole
}
