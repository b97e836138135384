//! Reads one store's copy of a registry. No call but a listing costs more as the registry grows.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use geminga_metadata::{Metadata, Pages, Revision};
use geminga_protocol::registry::{SchemaId, Sources};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result};

use super::{Guid, Reference, Schema, Subject, Totals, Use, Version};
use crate::{Config, Scope};

/// The most schemas that one may refer to, directly or not.
pub const REFERENCES_MAX: usize = 100;
/// The largest that a schema and all of those may be together.
pub const SOURCES_BYTES_MAX: usize = 2 << 20;

pub(super) const SUBJECTS: &str = "subjects/";
pub(super) const IDS: &str = "ids/";
pub(super) const GUIDS: &str = "guids/";
pub(super) const SCHEMAS: &str = "schemas/";
pub(super) const REFERRERS: &str = "referrers/";
/// What the keys of all but the [`Totals`] start with.
pub(super) const RECORDS: &str = "registry/";

/// The registry of one incarnation of a namespace, in one store.
#[derive(Clone, Debug)]
pub struct Registry {
    pub(super) config: Config,
    pub(super) namespace: NamespaceName,
    /// Of the namespace's definition when this was opened.
    pub(super) defined_at: Revision,
    pub(super) is_shared: bool,
    /// The namespace and its incarnation, as keys have them.
    pub(super) place: String,
    pub(super) totals: Totals,
    /// Of the totals, if they are stored.
    pub(super) revision: Option<Revision>,
}

pub(super) fn place(namespace: &NamespaceName, incarnation: u64) -> String {
    format!("{namespace}/{incarnation:016x}")
}

impl Config {
    /// A namespace's registry, if the namespace exists.
    pub async fn registry(&self, namespace: &NamespaceName) -> Result<Option<Registry>> {
        let Some(stored) = self.get(&Scope::Namespace(namespace.clone())).await? else { return Ok(None) };
        let unread = Registry {
            config: self.clone(),
            namespace: namespace.clone(),
            defined_at: stored.revision,
            is_shared: stored.value.shared,
            place: place(namespace, stored.value.ancestry.incarnation),
            totals: Totals::default(),
            revision: None,
        };
        unread.reopened().await.map(Some)
    }
}

impl Registry {
    /// The prefix of the keys of every registry's [`Totals`].
    pub const TOTALS: &str = "registries/";

    /// The namespace of a key that has [`Registry::TOTALS`] taken off.
    pub fn namespace_of(key: &str) -> Option<NamespaceName> {
        key.rsplit_once('/')?.0.parse().ok()
    }

    /// The namespace and the name of the subject that is kept under a key.
    pub fn subject_of(key: &str) -> Option<(NamespaceName, String)> {
        let [tenant, namespace, _, rest] = key.strip_prefix(RECORDS)?.splitn(4, '/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((format!("{tenant}/{namespace}").parse().ok()?, rest.strip_prefix(SUBJECTS)?.into()))
    }

    /// The prefix of its subjects' keys.
    pub fn subjects_prefix(&self) -> String {
        self.key(SUBJECTS, "")
    }

    /// Whether this and another store's are copies of one registry.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.is_shared && other.is_shared && self.place == other.place
    }

    /// As of when it was opened.
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// One that was never used is empty.
    pub async fn subject(&self, name: &str) -> Result<Subject> {
        Ok(self
            .metadata()
            .get(&self.key(SUBJECTS, name))
            .await?
            .map(|stored| stored.value)
            .unwrap_or_default())
    }

    /// The subjects whose keys start with `prefix`, which is [`Registry::subjects_prefix`] or longer.
    pub fn subjects<'a>(&'a self, prefix: &'a str) -> Pages<'a, Subject> {
        self.metadata().pages(prefix, Metadata::PAGE_MAX)
    }

    /// A schema that a version or a reference names. `NOT_FOUND` if that has been deleted for good meanwhile.
    pub async fn schema(&self, guid: Guid) -> Result<Schema> {
        let missing =
            || Error::new(ErrorCode::NOT_FOUND, format!("the schema with the GUID {guid} has been deleted"));
        self.find_schema(guid).await?.ok_or_else(missing)
    }

    /// A schema's text with those of all that it refers to. Where two have one name, a direct reference counts, and
    /// otherwise the first. It fails with `TOO_LARGE` beyond [`REFERENCES_MAX`] or [`SOURCES_BYTES_MAX`].
    pub async fn sources(&self, schema: &Schema) -> Result<Sources> {
        enum Step {
            Read(Reference),
            Add(String, String),
        }
        let direct: BTreeMap<_, _> = schema.references.iter().map(|it| (it.name.clone(), it.guid)).collect();
        let mut due: Vec<_> = schema.references.iter().rev().cloned().map(Step::Read).collect();
        let (mut referenced, mut seen, mut bytes) = (Vec::new(), BTreeSet::new(), schema.text.len());
        while let Some(step) = due.pop() {
            match step {
                Step::Add(name, text) => referenced.push((name, text)),
                Step::Read(reference) if seen.insert(reference.name.clone()) => {
                    let found = self.schema(*direct.get(&reference.name).unwrap_or(&reference.guid)).await?;
                    bytes += found.text.len();
                    if seen.len() > REFERENCES_MAX || bytes > SOURCES_BYTES_MAX {
                        let message = format!(
                            "a schema refers to at most {REFERENCES_MAX} others, directly or not, and has at most \
                             {SOURCES_BYTES_MAX} bytes with them"
                        );
                        return Err(Error::new(ErrorCode::TOO_LARGE, message));
                    }
                    due.push(Step::Add(reference.name, found.text));
                    due.extend(found.references.into_iter().rev().map(Step::Read));
                }
                Step::Read(_) => {}
            }
        }
        Ok(Sources { format: schema.format, text: schema.text.clone(), referenced })
    }

    /// The number under which a reference's schema is found now. A [join](Subject::join) may have given the number
    /// that it names to another schema, and clients fetch a reference by its number.
    pub async fn present_number(&self, reference: &Reference) -> Result<u32> {
        let subject = self.subject(&reference.subject).await?;
        let with_it = subject.versions().iter().filter(|version| version.guid == reference.guid);
        let best = with_it.min_by_key(|version| (version.number != reference.version, version.deleted));
        Ok(best.map_or(reference.version, |version| version.number))
    }

    /// Every id, in order.
    pub(super) async fn ids(&self) -> Result<Vec<SchemaId>> {
        let (prefix, mut ids) = (self.key(IDS, ""), BTreeSet::new());
        let mut pages = self.metadata().pages::<Use>(&prefix, Metadata::PAGE_MAX);
        while let Some(page) = pages.try_next().await? {
            ids.extend(page.items.iter().map(|(_, stored)| stored.value.id));
        }
        Ok(ids.into_iter().collect())
    }

    /// The id of a schema that some subject has.
    pub async fn id_of(&self, guid: Guid) -> Result<Option<SchemaId>> {
        Ok(self.first_use(&self.key(GUIDS, format!("{guid}/")), None).await?.map(|found| found.id))
    }

    /// The id to register a schema under: the one that it has, or else a free one.
    pub async fn id_for(&self, guid: Guid) -> Result<SchemaId> {
        if let Some(id) = self.id_of(guid).await? {
            return Ok(id);
        }
        for id in guid.ids() {
            if self.meanings(id).await?.is_empty() {
                return Ok(id);
            }
        }
        Err(Error::invalid("every id is taken"))
    }

    /// The schemas that an id stands for, up to two. There are two only after a [clash](Totals::clashes).
    pub async fn meanings(&self, id: SchemaId) -> Result<Vec<Guid>> {
        let prefix = self.key(IDS, format!("{id}/"));
        let Some(first) = self.first_use(&prefix, None).await? else { return Ok(Vec::new()) };
        let second = self.first_use(&prefix, Some(&format!("{}/~", first.guid))).await?;
        Ok([first].into_iter().chain(second).map(|found| found.guid).collect())
    }

    /// The versions that have an id, with their subjects, in order.
    pub async fn versions_with(&self, id: SchemaId) -> Result<Vec<(String, Version)>> {
        let subjects = self.subjects_under(&self.key(IDS, format!("{id}/"))).await?;
        self.versions_of(subjects, |version| version.id == id).await
    }

    /// The versions whose schemas refer to one of a subject, with their own subjects.
    pub async fn referrers(&self, subject: &str, version: &Version) -> Result<Vec<(String, Version)>> {
        let prefix = self.key(REFERRERS, format!("{}/", version.guid));
        let (mut guids, mut subjects) = (BTreeSet::new(), BTreeSet::new());
        for (key, _) in self.metadata().list_all::<()>(&prefix).await? {
            let guid = key.parse()?;
            let is_meant =
                |reference: &Reference| reference.subject == subject && reference.guid == version.guid;
            if self.find_schema(guid).await?.is_some_and(|schema| schema.references.iter().any(is_meant)) {
                guids.insert(guid);
                subjects.extend(self.subjects_under(&self.key(GUIDS, format!("{guid}/"))).await?);
            }
        }
        self.versions_of(subjects, |version| guids.contains(&version.guid)).await
    }

    pub(super) async fn guid_of(&self, id: SchemaId, subject: Option<&str>) -> Result<Option<Guid>> {
        let meanings = self.meanings(id).await?;
        if meanings.len() < 2 {
            return Ok(meanings.first().copied());
        }
        let versions = if let Some(name) = subject { self.subject(name).await?.versions } else { Vec::new() };
        let within: BTreeSet<_> =
            versions.iter().filter(|version| version.id == id).map(|it| it.guid).collect();
        if within.len() == 1 {
            return Ok(within.first().copied());
        }
        let message = format!(
            "id {id} stands for two schemas in the registry of {}: name the subject, or delete one of them for good",
            self.namespace
        );
        Err(Error::new(ErrorCode::DAMAGED, message))
    }

    pub(super) async fn find_schema(&self, guid: Guid) -> Result<Option<Schema>> {
        Ok(self.metadata().get(&self.key(SCHEMAS, guid)).await?.map(|stored| stored.value))
    }

    /// Whether any version or schema names a schema.
    pub(super) async fn is_needed(&self, guid: Guid) -> Result<bool> {
        let referrers = self.metadata().list_keys(&self.key(REFERRERS, format!("{guid}/")), None, 1).await?;
        Ok(!referrers.items.is_empty() || self.id_of(guid).await?.is_some())
    }

    /// The same with its totals as they are now.
    pub(super) async fn reopened(self) -> Result<Self> {
        let stored = self.metadata().get::<Totals>(&self.totals_key()).await?;
        let revision = stored.as_ref().map(|stored| stored.revision);
        Ok(Self { totals: stored.map(|stored| stored.value).unwrap_or_default(), revision, ..self })
    }

    pub(super) fn totals_key(&self) -> String {
        format!("{}{}", Self::TOTALS, self.place)
    }

    pub(super) fn key(&self, kind: &str, name: impl std::fmt::Display) -> String {
        format!("{RECORDS}{}/{kind}{name}", self.place)
    }

    fn metadata(&self) -> &Metadata {
        self.config.metadata()
    }

    async fn first_use(&self, prefix: &str, after: Option<&str>) -> Result<Option<Use>> {
        Ok(self.metadata().list(prefix, after, 1).await?.items.pop().map(|(_, stored)| stored.value))
    }

    /// The subjects that a part of the index names.
    async fn subjects_under(&self, prefix: &str) -> Result<BTreeSet<String>> {
        let (mut names, mut pages) =
            (BTreeSet::new(), self.metadata().pages::<Use>(prefix, Metadata::PAGE_MAX));
        while let Some(page) = pages.try_next().await? {
            names.extend(page.items.into_iter().map(|(_, stored)| stored.value.subject));
        }
        Ok(names)
    }

    async fn versions_of(
        &self,
        names: BTreeSet<String>,
        is_meant: impl Fn(&Version) -> bool,
    ) -> Result<Vec<(String, Version)>> {
        let mut found = Vec::new();
        for name in names {
            let versions = self.subject(&name).await?.versions;
            found.extend(versions.into_iter().filter(&is_meant).map(|version| (name.clone(), version)));
        }
        Ok(found)
    }
}
