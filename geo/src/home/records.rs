//! Home records in the global store.
//!
//! Each was committed there once, so a region may take the latest from wherever it hears of it. A global store that was
//! restored, and has an older one, is given the region's before anything is changed.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use geminga_catalog::{Config, Home};
use geminga_metadata::{Change, Outcome, retry_conflicts};
use geminga_protocol::{Error, NamespaceName, Result};
use geminga_runtime::Backoff;
use tokio::time::timeout;

use crate::geo::Shared;

/// Watches are hints, so all records are also compared this often.
const COMPARE_EVERY: Duration = Duration::from_secs(30);

/// Gives each store the later of their records of a namespace.
pub(crate) async fn reconcile(local: &Config, global: &Config, namespace: &NamespaceName) -> Result<()> {
    let (ours, theirs) = (local.home(namespace).await?, global.home(namespace).await?);
    match (ours.map(|it| it.value), theirs.map(|it| it.value)) {
        (Some(ours), theirs) if theirs.as_ref().is_none_or(|theirs| ours.supersedes(theirs)) => {
            global.keep_home(namespace, &ours).await.map(drop)
        }
        (ours, Some(theirs)) if ours.as_ref() != Some(&theirs) => {
            local.keep_home(namespace, &theirs).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// Keeps the region's copies fresh, for as long as it is polled.
pub(super) async fn follow(geo: &Shared) {
    let (local, global) = geo.global.configs();
    let (mut hints, mut only) = (global.metadata().watch(Home::PREFIX), None);
    loop {
        let compare = async || {
            let mut namespaces = BTreeSet::from_iter(only.clone());
            if only.is_none() {
                let listed = global.metadata().list_all::<Home>(Home::PREFIX).await?;
                namespaces.extend(listed.iter().filter_map(|(name, _)| name.parse().ok()));
                namespaces.extend(geo.homes.records().into_iter().map(|(namespace, _)| namespace));
            }
            for namespace in &namespaces {
                reconcile(local, global, namespace).await?;
            }
            geo.homes.refresh().await
        };
        let mut backoff = Backoff::default();
        while let Err(error) = compare().await {
            tracing::debug!("cannot compare homes with the global store: {error}");
            backoff.wait().await;
        }
        geo.homes.note_asked();
        only = match timeout(COMPARE_EVERY, hints.next()).await {
            Ok(Some(Change::Key(namespace))) => namespace.parse().ok(),
            _ => None,
        };
    }
}

/// Replaces a namespace's record with what `decide` makes of it, unless that is `None`. Returns the record afterwards.
pub(super) async fn replace(
    geo: &Shared,
    namespace: &NamespaceName,
    decide: impl Fn(Option<&Home>) -> Result<Option<Home>>,
) -> Result<Option<Home>> {
    geo.global.twins().check_changeable()?;
    let ((local, global), key) = (geo.global.configs(), Home::key(namespace));
    let attempt = || async {
        reconcile(local, global, namespace).await?;
        let stored = global.home(namespace).await?;
        let old = stored.as_ref().map(|stored| &stored.value);
        let Some(mut new) = decide(old)?.filter(|new| Some(new) != old) else {
            return Ok(Some(old.cloned()));
        };
        new.version = old.map_or(0, |old| old.version) + 1;
        new.edit = geo.env.rng.u64();
        let txn = global.metadata().txn().when_at(&key, stored.as_ref().map(|stored| stored.revision));
        if txn.put(&key, &new).commit().await? == Outcome::Conflict {
            return Ok(None);
        }
        super::status::log_change(namespace, old, &new);
        Ok(Some(Some(new)))
    };
    let home = retry_conflicts(format!("the home of {namespace}"), attempt).await.map_err(
        |error: Error| match error.code() {
            code if geo.global.is_reachable() => Error::new(code, error.to_string()),
            code => Error::new(code, format!("homes are kept in the global store, and {error}")),
        },
    )?;
    if let Some(home) = &home {
        geo.homes.adopt(namespace, home).await?;
    }
    Ok(home)
}

/// Makes a change that was decided on by looking at `seen`, unless the record has changed since. It says whether it did.
pub(super) async fn swap(geo: &Shared, namespace: &NamespaceName, seen: &Home, new: Home) -> Result<bool> {
    let after = replace(geo, namespace, |old| Ok((old == Some(seen)).then(|| new.clone()))).await?;
    Ok(after.is_some_and(|after| after == Home { version: seen.version + 1, edit: after.edit, ..new }))
}

/// Makes a change that holds whatever else has changed during the term of `seen`.
pub(super) async fn change_in_term(
    geo: &Shared,
    namespace: &NamespaceName,
    seen: &Home,
    change: impl Fn(&Home) -> Home,
) -> Result<()> {
    let is_same_term = |home: &&Home| (home.id, home.term) == (seen.id, seen.term) && !home.is_over;
    replace(geo, namespace, |old| Ok(old.filter(is_same_term).map(&change))).await.map(drop)
}
