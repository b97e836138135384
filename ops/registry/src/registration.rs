//! Registering a schema under a subject, importing one, and looking one up.

use geminga_catalog::registry::{Mode, Registry, Subject, VERSIONS_MAX, Version};
use geminga_protocol::registry::SchemaId;
use serde_json::json;

use crate::backend::{Backend, Decision, Draft};
use crate::compatibility::Check;
use crate::listing;
use crate::proposal::Proposal;
use crate::reply::{Answer, Code, ok};
use crate::request::{Request, Which, subject_name};
use crate::settings::InForce;

pub(crate) async fn look_up(backend: &Backend, request: &Request, name: &str) -> Answer {
    let (name, registry) = (subject_name(name)?, &backend.registry(request).await?);
    let (subject, with_deleted) = (registry.subject(name).await?, request.flag("deleted"));
    Which::Latest.of(name, &subject, with_deleted)?;
    let proposal = Proposal::of(backend, request, registry, &InForce::of(registry, &subject).await?).await?;
    let is_it = |version: &&Version| version.guid == proposal.guid && (with_deleted || !version.deleted);
    let found =
        subject.versions().iter().rfind(is_it).ok_or_else(|| Code::NoSchema.because("Schema not found"))?;
    ok(listing::describe_version(backend, request, registry, name, found).await?)
}

/// One that the subject has already is found in the region's copy, in any mode and without the global store.
pub(crate) async fn register(backend: &Backend, request: &Request, name: &str) -> Answer {
    let (name, local) = (subject_name(name)?, &backend.registry(request).await?);
    let subject = local.subject(name).await?;
    let settings = InForce::of(local, &subject).await?;
    let proposal = &Proposal::of(backend, request, local, &settings).await?;
    let registration = Registration { name, proposal, check: Check::new(backend, proposal) };
    let version = match registration.known(&subject) {
        Some(version) => version,
        None => {
            // The long part comes first, in the region's copy, since other changes wait while this one is decided.
            if settings.mode == Mode::ReadWrite && proposal.id.is_none() {
                registration.check_compatibility(local, &subject, &settings).await?;
            }
            backend.change(request, name, |draft| registration.decide(draft)).await?
        }
    };
    // With no schema in the answer, a client keeps the form that it sent.
    if request.takes_new_fields {
        return ok(json!({"id": version.id, "version": version.number, "guid": version.guid}));
    }
    ok(json!({"id": version.id}))
}

struct Registration<'a> {
    name: &'a str,
    proposal: &'a Proposal,
    check: Check<'a>,
}

impl Registration<'_> {
    fn known(&self, subject: &Subject) -> Option<Version> {
        let Proposal { guid, id, number, .. } = self.proposal;
        let is_it = |version: &&Version| {
            version.guid == *guid
                && id.is_none_or(|id| id == version.id)
                && number.is_none_or(|it| it == version.number)
        };
        subject.live().rfind(is_it).cloned()
    }

    async fn decide(&self, mut draft: Draft) -> Answer<Decision<Version>> {
        if let Some(known) = self.known(&draft.subject) {
            return draft.decided(known);
        }
        let (name, Proposal { guid, schema, .. }) = (self.name, self.proposal);
        let settings = InForce::of(&draft.registry, &draft.subject).await?;
        settings.check_writable(name)?;
        let refuse = |why: &str| Err(Code::NotPermitted.because(format!("Subject {name} {why}")));
        let number = self.proposal.number.unwrap_or(draft.subject.next_number());
        self.check_references(&draft.registry, settings.mode).await?;
        let id = match (self.proposal.id, settings.mode) {
            (Some(id), Mode::Import) => self.check_import(&draft, id, number).await?,
            (Some(_), _) => return refuse("is not in import mode"),
            (None, Mode::Import) => {
                return refuse("is not in read-write mode: in import mode a schema brings its id");
            }
            (None, _) if number != draft.subject.next_number() => {
                return Err(Code::InvalidSchema.because("Version is not one more than previous version"));
            }
            (None, _) => {
                self.check_compatibility(&draft.registry, &draft.subject, &settings).await?;
                draft.registry.id_for(*guid).await?
            }
        };
        // A soft-deleted version gives way to its own schema, unless it is referred to.
        let mut replaced = Vec::new();
        for old in
            draft.subject.versions().iter().filter(|old| old.deleted && old.id == id && old.number <= number)
        {
            if old.number == number || draft.registry.referrers(name, old).await?.is_empty() {
                replaced.push(old.number);
            }
        }
        draft.subject.purge(&replaced);
        if draft.subject.versions().len() >= VERSIONS_MAX || i32::try_from(number).is_err() {
            return refuse(&format!(
                "has {VERSIONS_MAX} versions or the last number: delete some with permanent=true"
            ));
        }
        let answer = draft.subject.add(number, id, *guid, draft.stamp);
        Ok(Decision { subject: draft.subject, schema: Some(schema.clone()), answer })
    }

    /// They were resolved in the region's copy, and may have been deleted since.
    async fn check_references(&self, registry: &Registry, mode: Mode) -> Answer<()> {
        for reference in &self.proposal.schema.references {
            let subject = registry.subject(&reference.subject).await?;
            let found = Which::Number(reference.version).among(&subject, mode == Mode::Import);
            if found.is_none_or(|version| version.guid != reference.guid) {
                let message = format!("the reference {} names a version that is deleted", reference.name);
                return Err(Code::InvalidSchema.because(message));
            }
        }
        Ok(())
    }

    async fn check_import(&self, draft: &Draft, id: SchemaId, number: u32) -> Answer<SchemaId> {
        let guid = self.proposal.guid;
        if draft.registry.meanings(id).await?.iter().any(|meaning| *meaning != guid) {
            let message =
                format!("Overwrite new schema with id {id} is not permitted: it stands for another");
            return Err(Code::NotPermitted.because(message));
        }
        if draft.subject.version(number).is_some_and(|old| (old.id, old.guid) != (id, guid)) {
            let message = format!(
                "version {number} of {} has another schema or id: delete it for good first",
                self.name
            );
            return Err(Code::NotPermitted.because(message));
        }
        Ok(id)
    }

    async fn check_compatibility(
        &self,
        registry: &Registry,
        subject: &Subject,
        settings: &InForce,
    ) -> Answer<()> {
        match self.check.objection(registry, settings, subject.live().collect()).await? {
            None => Ok(()),
            Some(why) => Err(Code::Incompatible.because(format!(
                "Schema being registered is incompatible with an earlier schema for subject \"{}\", as {why}. The \
                 compatibility level is {}",
                self.name,
                settings.level_name()
            ))),
        }
    }
}
