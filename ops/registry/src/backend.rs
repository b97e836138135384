//! The catalog as the routes use it: one change at a time, and work on schemas off the threads that serve.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use geminga_catalog::Catalog;
use geminga_catalog::registry::{BYTES_MAX, SUBJECTS_MAX, VERSIONS_IN_ALL_MAX};
use geminga_catalog::registry::{Registry, Schema, Stamp, Subject, Writer};
use geminga_metadata::retry_conflicts;
use geminga_protocol::{Error, Result};
use tokio::sync::{Mutex, Semaphore};

use crate::reply::{Answer, Code};
use crate::request::Request;

/// How many schemas are parsed or compared at once.
const WORKERS: usize = 2;
/// Namespaces share this many locks.
const LOCKS: usize = 16;

pub(crate) struct Backend {
    pub catalog: Catalog,
    workers: Arc<Semaphore>,
    /// Changes to one registry would only make each other start over.
    locks: [Mutex<()>; LOCKS],
}

/// A subject as it is in the store that decides, to be changed in place.
pub(crate) struct Draft {
    pub registry: Registry,
    pub subject: Subject,
    pub stamp: Stamp,
}

/// What a change has decided.
pub(crate) struct Decision<T> {
    pub subject: Subject,
    /// The schema of a version that it adds.
    pub schema: Option<Schema>,
    pub answer: T,
}

impl Draft {
    pub fn decided<T>(self, answer: T) -> Answer<Decision<T>> {
        Ok(Decision { subject: self.subject, schema: None, answer })
    }
}

impl Backend {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, workers: Arc::new(Semaphore::new(WORKERS)), locks: Default::default() }
    }

    /// The region's copy, brought up to date if that can be done.
    pub async fn registry(&self, request: &Request) -> Answer<Registry> {
        Ok(self.catalog.registry(&request.namespace).await?)
    }

    /// Does work that may take a second. It keeps its turn even if the client leaves.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Answer<T> {
        let turn = self.workers.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        Ok(done.await.map_err(|error| Error::invalid(format!("the schema cannot be read: {error}")))??)
    }

    /// Changes one subject. `decide` is asked again if anything in the registry has changed before it is written.
    pub async fn change<T, F>(&self, request: &Request, name: &str, decide: impl Fn(Draft) -> F) -> Answer<T>
    where
        F: Future<Output = Answer<Decision<T>>>,
    {
        let (namespace, mut hasher) = (&request.namespace, DefaultHasher::new());
        namespace.as_str().hash(&mut hasher);
        let _turn = self.locks[hasher.finish() as usize % LOCKS].lock().await;
        let attempt = || async {
            let mut writer = self.catalog.registry_writer(namespace).await?;
            let (registry, old) = (writer.registry().clone(), writer.registry().subject(name).await?);
            let draft = Draft { registry, subject: old.clone(), stamp: self.catalog.registry_stamp() };
            let decision = decide(draft).await;
            let Decision { subject, schema, answer } =
                match decision.and_then(|it| within_limits(&writer, &old, it)) {
                    Ok(decision) => decision,
                    Err(refusal) => return Ok(Some(Err(refusal))),
                };
            if let Some(schema) = &schema
                && !writer.put_schema(schema.guid(), schema).await?
            {
                return Ok(None);
            }
            Ok(writer.put_subject(name, &old, &subject).await?.then_some(Ok(answer)))
        };
        let answer = retry_conflicts(format!("the schema registry of {namespace}"), attempt).await??;
        self.catalog.take_in_subject(namespace, name).await?;
        Ok(answer)
    }
}

fn within_limits<T>(writer: &Writer, old: &Subject, decision: Decision<T>) -> Answer<Decision<T>> {
    let totals = writer.registry().totals();
    let is_over = match &decision.schema {
        Some(schema) => {
            totals.versions >= VERSIONS_IN_ALL_MAX || totals.bytes + schema.text.len() as u64 > BYTES_MAX
        }
        None => false,
    };
    if is_over || (totals.subjects >= SUBJECTS_MAX && decision.subject.is_in_use() && !old.is_in_use()) {
        return Err(Code::NotPermitted.because(format!(
            "a registry has at most {SUBJECTS_MAX} subjects, {VERSIONS_IN_ALL_MAX} versions and {BYTES_MAX} bytes of \
             schemas: delete some with permanent=true, or use another namespace"
        )));
    }
    Ok(decision)
}
