//! Where mirrors' records and reports are.

use std::collections::BTreeMap;

use geminga_metadata::{Metadata, Revision, Versioned, View};
use geminga_protocol::{Error, NamespaceName, Result};

use crate::format::{Mirror, Report};

#[derive(Clone)]
pub(crate) struct Store {
    /// In the global store if there is one, so that a new home can go on.
    mirrors: Metadata,
    /// In the region's.
    reports: Metadata,
}

impl Store {
    pub fn new(region: &Metadata, global: Option<&Metadata>) -> Self {
        Self { mirrors: global.unwrap_or(region).scoped("mirrors"), reports: region.scoped("mirror-reports") }
    }

    /// All mirrors, by their namespaces.
    pub fn view(&self) -> View<Mirror> {
        View::new(self.mirrors.clone(), "")
    }

    pub async fn mirror(&self, namespace: &NamespaceName) -> Result<Option<Versioned<Mirror>>> {
        Ok(self.mirrors.get(namespace.as_str()).await?)
    }

    /// Replaces a record, unless it has changed since it was read.
    pub async fn put_mirror(
        &self,
        namespace: &NamespaceName,
        read: Option<Revision>,
        mirror: &Mirror,
    ) -> Result<()> {
        let key = namespace.as_str();
        // The deletion keeps any credentials that this version does not know from being carried over.
        let outcome = self.mirrors.txn().when_at(key, read).delete(key).put(key, mirror).commit().await?;
        let changed = || Error::unavailable(format!("the mirror of {namespace} was changed meanwhile"));
        outcome.committed().map(drop).ok_or_else(changed)
    }

    /// By broker, with those of brokers that are gone and of earlier runs.
    pub async fn reports(&self, namespace: &NamespaceName) -> Result<BTreeMap<String, Report>> {
        let listed = self.reports.list_all::<Report>(&format!("{namespace}/")).await?;
        Ok(listed.into_iter().map(|(broker, report)| (broker, report.value)).collect())
    }

    pub async fn set_report(
        &self,
        namespace: &NamespaceName,
        broker: &str,
        report: Option<&Report>,
    ) -> Result<()> {
        let key = format!("{namespace}/{broker}");
        let txn = match report {
            Some(report) => self.reports.txn().put(&key, report),
            None => self.reports.txn().delete(&key),
        };
        Ok(txn.commit().await.map(drop)?)
    }
}
