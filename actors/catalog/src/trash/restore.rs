//! Restoring a topic from the trash.

use geminga_metadata::{Outcome, Txn, Versioned, retry_conflicts};
use geminga_protocol::{Error, ErrorCode, Result, TopicId, TopicName};

use super::bin::RESTORES_MAX;
use super::{Deletions, Selection, Trash, not_in_trash};
use crate::{Catalog, Config, Definition, Deletion, Fate, Incarnation, Scope, Settings, Shape, Trashed};

pub(super) async fn restore(trash: Trash<'_>, selection: &Selection, name: &TopicName) -> Result<()> {
    let (catalog, scope) = (trash.0, Scope::Topic(name.clone()));
    if name.is_persistent() != selection.topic.is_persistent() {
        let message = format!("{name} and {} must both be persistent, or neither", selection.topic);
        return Err(Error::invalid(message));
    }
    catalog.deciding(&Scope::Topic(selection.topic.clone())).await?;
    let config = catalog.deciding(&scope).await?;
    retry_conflicts(&scope, || async {
        let entry = trash.select(selection).await?.pop().ok_or_else(|| not_in_trash(selection))?;
        if config.get(&scope).await?.is_some() {
            let message = format!("{scope} exists: restore under another name, with --as");
            return Err(Error::new(ErrorCode::ALREADY_EXISTS, message));
        }
        // No other region has it, so a home elsewhere would have it set aside again.
        if entry.value.set_aside.is_some() && catalog.check_is_home(&name.namespace()).await.is_err() {
            return Err(Error::invalid(format!(
                "only this region has {}, and {} has its home elsewhere: restore it --as a topic of another namespace",
                entry.value.topic,
                name.namespace()
            )));
        }
        if name.namespace() == entry.value.topic.namespace() {
            restore_parents(catalog, config, &entry.value).await?;
        }
        let definition = successor(catalog, config, &entry.value, &config.above(&scope).await?);
        catalog.keep_registry_of(&entry.value, &name.namespace()).await?;
        let txn = match config.is_global() {
            true => announce(catalog, config, &entry, name, &definition).await?,
            false => Some(config.bin().revive(&entry, name, &definition)),
        };
        if let Some(txn) = txn
            && txn.commit().await? != Outcome::Conflict
        {
            let Trashed { topic, incarnation, .. } = &entry.value;
            tracing::info!("topic {topic} ({incarnation}) is restored as {name}");
            catalog.take_in_change(&scope).await?;
            // Its namespace may have come back with it.
            catalog.note_rights_change();
            return Ok(Some(()));
        }
        Ok(None)
    })
    .await
}

/// Brings back a topic's tenant and namespace if they are deleted, with their policies and rights.
async fn restore_parents(catalog: &Catalog, config: &Config, entry: &Trashed) -> Result<()> {
    let levels = Scope::Namespace(entry.topic.namespace()).lineage();
    for (level, incarnation) in levels.iter().zip(entry.parents) {
        if config.get(level).await?.is_some() {
            continue;
        }
        let last = config.tombstone(level).await?.and_then(|tombstone| tombstone.value.last);
        // If the name has had another owner since, that one's rights must not come back with this data.
        let own = last.clone().filter(|last| last.ancestry.incarnation == incarnation);
        let mut definition = Definition { shared: config.is_global(), ..own.unwrap_or_default() };
        definition.follow(&last.unwrap_or_default(), catalog.0.env.rng.u64());
        definition.ancestry.incarnation = incarnation;
        // After a conflict it exists, which is all that is wanted.
        let _ = config.put(level, None, &definition).commit().await?;
    }
    Ok(())
}

/// The new incarnation. It keeps at least what the old one did, whatever it now inherits from `above`.
fn successor(catalog: &Catalog, config: &Config, entry: &Trashed, above: &[Definition]) -> Definition {
    let (rng, old) = (&catalog.0.env.rng, &entry.definition);
    let defaults = Settings::from(catalog.defaults());
    let mut settings = old.settings();
    let before = defaults.with(&Settings::from(&entry.inherited)).with(&settings);
    let after = above.iter().fold(defaults, |sum, level| sum.with(&level.settings())).with(&settings);
    for (policy, value) in Settings::shortfall(&before, &after) {
        settings.set(&policy, Some(value));
    }
    let incarnation = TopicId(rng.u64());
    let id = if config.is_global() { incarnation } else { entry.id };
    let topic = old.topic.map(|shape| Shape { id, incarnation, ..shape });
    let mut new = Definition { topic, shared: config.is_global(), ..old.clone() };
    settings.store_in(&mut new);
    new.follow(old, rng.u64());
    new.restored_from.push(Incarnation { topic: entry.topic.clone(), id: entry.incarnation });
    new.restored_from.drain(..new.restored_from.len().saturating_sub(RESTORES_MAX));
    new
}

/// A transaction that tells the instance of a restore, or `None` if something has changed meanwhile.
async fn announce(
    catalog: &Catalog,
    global: &Config,
    Versioned { value: entry, .. }: &Versioned<Trashed>,
    name: &TopicName,
    new: &Definition,
) -> Result<Option<Txn>> {
    let scope = Scope::Topic(name.clone());
    let old = Incarnation { topic: entry.topic.clone(), id: entry.incarnation };
    let known = global.deletions().get(&old).await?;
    // This region has yet to take in a purge or a restore that has only just been made elsewhere.
    if let Some(known) = &known
        && catalog.0.local.deletions().get(&old).await?.is_none_or(|ours| ours.value != known.value)
    {
        return Ok(None);
    }
    if !global.copy_schemas(&scope, (&catalog.0.local, Some(&entry.definition)), None, new).await? {
        return Ok(None);
    }
    let key = Deletions::key(&old);
    let txn = global.put(&scope, None, new).when_at(&key, known.as_ref().map(|known| known.revision));
    // A topic that was deleted before its region joined has no record, and needs none.
    Ok(Some(match (known.map(|known| known.value), new.incarnation()) {
        (Some(deletion @ Deletion { fate: Fate::Trashed, .. }), Some(id)) => {
            let fate = Fate::Restored(Incarnation { topic: name.clone(), id });
            txn.put(&key, &Deletion { fate, ..deletion })
        }
        _ => txn,
    }))
}
