//! Making a region's copy of each schema registry agree with the instance's.
//!
//! Each store takes in the other's copy of a subject, so whichever is behind is mended.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use futures::TryStreamExt;
use geminga_catalog::registry::{Registry, Subject, Totals, Writer};
use geminga_catalog::{Config, Definition, Scope};
use geminga_metadata::retry_conflicts;
use geminga_protocol::{NamespaceName, Result};
use geminga_runtime::{ProblemKind, Severity};

use super::mirror::{Mirror, unless_lasting};
use super::sweep::pairs;

const ID_CLASH: ProblemKind = ProblemKind { name: "schema-id-clash", severity: Severity::Critical };

pub(super) struct Registries<'a>(pub &'a Mirror);

impl Registries<'_> {
    /// Reconciles the subjects among some keys of the global store that have changed.
    pub async fn take_in(&self, keys: &[&String]) -> Result<()> {
        let subjects: BTreeSet<_> = keys.iter().filter_map(|key| Registry::subject_of(key)).collect();
        for (namespace, subject) in subjects {
            let reconciled = self.reconcile_subject(&namespace, &subject).await;
            unless_lasting(&Scope::Namespace(namespace), reconciled)?;
        }
        Ok(())
    }

    /// Reconciles every registry that differs, and erases those that have ended.
    pub async fn sweep(&self) -> Result<()> {
        let (mut clashes, mut all) =
            (BTreeMap::new(), pin!(pairs::<Totals>(self.0, Registry::TOTALS.into())));
        while let Some(page) = all.try_next().await? {
            for pair in page {
                let key = &pair.key[Registry::TOTALS.len()..];
                let Some(namespace) = Registry::namespace_of(key) else { continue };
                let [ours, theirs] = [pair.ours, pair.theirs].map(Option::unwrap_or_default);
                if ours.digest == theirs.digest && ours.clashes.is_empty() {
                    continue;
                }
                self.reconcile(&namespace).await?;
                let registry = self.0.local.registry(&namespace).await?;
                let first = registry.and_then(|registry| registry.totals().clashes.first().copied());
                clashes.extend(first.map(|id| (namespace.to_string(), id)));
            }
        }
        self.report(&clashes);
        self.0.local.erase_ended_registries().await?;
        self.0.global.erase_ended_registries().await
    }

    /// Reconciles the subjects that differ.
    pub async fn reconcile(&self, namespace: &NamespaceName) -> Result<()> {
        let copies = self.copies(namespace).await?;
        let Some([ours, _]) = copies.filter(|[ours, theirs]| ours.totals().digest != theirs.totals().digest)
        else {
            return Ok(());
        };
        let (prefix, scope) = (ours.subjects_prefix(), Scope::Namespace(namespace.clone()));
        let mut subjects = pin!(pairs::<Subject>(self.0, prefix.clone()));
        while let Some(page) = subjects.try_next().await? {
            for pair in page {
                if pair.ours != pair.theirs {
                    unless_lasting(
                        &scope,
                        self.reconcile_subject(namespace, &pair.key[prefix.len()..]).await,
                    )?;
                }
            }
        }
        Ok(())
    }

    pub async fn reconcile_subject(&self, namespace: &NamespaceName, subject: &str) -> Result<()> {
        retry_conflicts(format!("subject {subject}"), || async {
            let Some([ours, theirs]) = self.copies(namespace).await? else { return Ok(Some(())) };
            // The global store first, so that every region gets a merge as that has it.
            let agreed = Writer::new(theirs.clone()).take_in(subject, &ours).await?
                && Writer::new(ours).take_in(subject, &theirs).await?;
            Ok(agreed.then_some(()))
        })
        .await
    }

    /// The region's and the instance's, unless they do not have the namespace as one thing.
    async fn copies(&self, namespace: &NamespaceName) -> Result<Option<[Registry; 2]>> {
        let (ours, theirs) =
            (self.0.local.registry(namespace).await?, self.0.global.registry(namespace).await?);
        Ok(ours.zip(theirs).filter(|(ours, theirs)| ours.is_copy_of(theirs)).map(Into::into))
    }

    fn report(&self, clashes: &BTreeMap<String, u32>) {
        let problems = &self.0.env.problems;
        for problem in problems.list() {
            if problem.kind.name == ID_CLASH.name && !clashes.contains_key(&problem.subject) {
                problems.clear(ID_CLASH, &problem.subject);
            }
        }
        for (namespace, id) in clashes {
            let message = format!(
                "id {id} stands for two schemas in the registry of {namespace}, so it is served only to a client that \
                 names the subject: see /registry/{namespace}/schemas/ids/{id}/versions, and delete for good the one \
                 that no stored value needs"
            );
            problems.raise(ID_CLASH, namespace, message);
        }
    }
}

/// Keeps a region's registry where a merge is about to give its namespace another incarnation.
pub(super) async fn carry_over(
    local: &Config,
    scope: &Scope,
    old: &Definition,
    new: &Definition,
) -> Result<()> {
    let [before, after] = [old, new].map(|definition| definition.ancestry.incarnation);
    match scope {
        Scope::Namespace(name) if before != after => {
            local.carry_registry((name, before), (name, after)).await
        }
        _ => Ok(()),
    }
}
