//! Comparing the two stores whole, since hints can be lost and a store can be replaced.

use std::pin::pin;

use futures::{Stream, TryStreamExt, stream};
use geminga_catalog::{Config, Definition, Deletion, Deletions, Scope, Tombstone};
use geminga_metadata::{Metadata, Record, Versioned};
use geminga_protocol::Result;

use super::merge;
use super::mirror::Mirror;
use super::registries::Registries;

/// Reconciles whatever differs.
pub(super) async fn sweep(mirror: &Mirror) -> Result<()> {
    mirror.initialize().await?;
    // Deletions come first, so that no later change to a namespace is applied to what belongs in the trash.
    let mut deletions = pin!(pairs::<Deletion>(mirror, Deletions::PREFIX.into()));
    while let Some(page) = deletions.try_next().await? {
        let differing = page.iter().filter(|pair| pair.ours != pair.theirs);
        mirror
            .reconcile_deletions(differing.filter_map(|pair| Deletions::from_key(&pair.key)).collect())
            .await?;
    }
    for level in Scope::LEVELS {
        let mut definitions = pin!(pairs::<Definition>(mirror, level.into()));
        while let Some(page) = definitions.try_next().await? {
            mirror.reconcile_each(page.iter().filter_map(differing_scope).collect()).await?;
        }
    }
    for level in &Scope::LEVELS[..2] {
        let mut tombstones = pin!(pairs::<Tombstone>(mirror, format!("{}{level}", Config::TOMBSTONES)));
        while let Some(page) = tombstones.try_next().await? {
            let differing = page.iter().filter(|pair| pair.ours != pair.theirs);
            let scopes =
                differing.filter_map(|pair| Scope::from_key(pair.key.strip_prefix(Config::TOMBSTONES)?));
            mirror.reconcile_each(scopes.collect()).await?;
        }
    }
    Registries(mirror).sweep().await?;
    let bin = mirror.local.bin();
    let mut pages = bin.pages();
    while let Some(page) = pages.try_next().await? {
        for (_, entry) in &page.items {
            if !bin.settle(entry).await? {
                mirror.settle_trash(&entry.value.topic).await?;
            }
        }
    }
    Ok(())
}

fn differing_scope(pair: &Pair<Definition>) -> Option<Scope> {
    let scope = Scope::from_key(&pair.key)?;
    let (Some(ours), Some(theirs)) = (&pair.ours, &pair.theirs) else { return Some(scope) };
    if ours.schemas.clashes_with(&theirs.schemas) {
        tracing::warn!(
            "{scope} is not replicated, as other regions number its schemas differently: \
             delete it in this region to take theirs"
        );
    }
    (!merge::agree(ours, theirs)).then_some(scope)
}

/// What the region's store and the global one have under one key.
pub(super) struct Pair<T> {
    pub key: String,
    pub ours: Option<T>,
    pub theirs: Option<T>,
}

/// Walks both stores side by side, and gives a page of keys at a time.
pub(super) fn pairs<T: Record>(mirror: &Mirror, prefix: String) -> impl Stream<Item = Result<Vec<Pair<T>>>> {
    stream::try_unfold(Some(None), move |after: Option<Option<String>>| {
        let prefix = prefix.clone();
        async move {
            let Some(after) = after else { return Result::<_>::Ok(None) };
            let ours = mirror.local.metadata().list(&prefix, after.as_deref(), Metadata::PAGE_MAX).await?;
            let theirs = mirror.global.metadata().list(&prefix, after.as_deref(), Metadata::PAGE_MAX).await?;
            // Past the end of the shorter page, what the other store has is not known yet.
            let next = ours.next.into_iter().chain(theirs.next).min();
            let mut page = std::collections::BTreeMap::<_, (Option<T>, Option<T>)>::new();
            for (key, Versioned { value, .. }) in ours.items {
                page.entry(key).or_default().0 = Some(value);
            }
            for (key, Versioned { value, .. }) in theirs.items {
                page.entry(key).or_default().1 = Some(value);
            }
            let known = page.into_iter().filter(|(key, _)| next.as_ref().is_none_or(|last| key <= last));
            let page =
                known.map(|(key, (ours, theirs))| Pair { key: format!("{prefix}{key}"), ours, theirs });
            Ok(Some((page.collect(), next.map(Some))))
        }
    })
}
