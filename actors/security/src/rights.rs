//! The one check of what a principal may do.
//!
//! A principal remembers each right that it has used. That is the check's cache, and also what lets a
//! connection be closed when one is revoked, with no check on the path of each message.

use std::collections::BTreeSet;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_catalog::Catalog;
use geminga_protocol::access::{Realm, Right};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, RoleName, TenantName, TopicName};
use geminga_runtime::Backoff;

use crate::{Guard, Principal};

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Sees names, configuration, schemas and figures. Any right allows it. On the region, it is what all may see.
    Describe,
    /// Has a missing topic made on first use. Any right allows it.
    AutoCreate,
    /// Publishes.
    Produce,
    /// Reads messages, or makes, moves or deletes a subscription.
    Consume,
    /// Changes configuration. On the region, only a superuser may.
    Admin,
    /// Sees the region's metrics and status, which name every tenant's topics.
    Monitor,
}

impl Action {
    fn is_allowed_by(self, rights: &BTreeSet<Right>) -> bool {
        let has = |right| rights.contains(&right) || rights.contains(&Right::Admin);
        match self {
            Self::Describe | Self::AutoCreate => !rights.is_empty(),
            Self::Produce => has(Right::Produce),
            Self::Consume => has(Right::Consume),
            Self::Admin => has(Right::Admin),
            Self::Monitor => false,
        }
    }
}

/// What a request is about. A topic stands for its namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    /// The region, or the instance.
    Region,
    /// A tenant or a namespace.
    In(Realm),
}

impl From<&Realm> for Resource {
    fn from(realm: &Realm) -> Self {
        Self::In(realm.clone())
    }
}

impl From<&TenantName> for Resource {
    fn from(name: &TenantName) -> Self {
        Self::In(Realm::Tenant(name.clone()))
    }
}

impl From<&NamespaceName> for Resource {
    fn from(name: &NamespaceName) -> Self {
        Self::In(Realm::Namespace(name.clone()))
    }
}

impl From<&TopicName> for Resource {
    fn from(name: &TopicName) -> Self {
        Self::In(Realm::Namespace(name.namespace()))
    }
}

impl Guard {
    /// Fails with `FORBIDDEN` unless a principal may do this, or with `UNAUTHENTICATED` once it has expired.
    ///
    /// A right that it has used before costs no wait. The answer does not tell whether the resource exists.
    pub async fn check(
        &self,
        principal: &Principal,
        action: Action,
        resource: impl Into<Resource>,
    ) -> Result<()> {
        let resource = resource.into();
        if self.allows(principal, action, resource.clone()).await? {
            return Ok(());
        }
        // The right may have been given a moment ago, through another broker.
        if let (Some(role), Resource::In(realm)) = (&principal.0.role, &resource)
            && self
                .catalog()?
                .rights_fresh(role, realm)
                .await
                .is_ok_and(|rights| action.is_allowed_by(&rights))
            && self.allows(principal, action, resource.clone()).await?
        {
            return Ok(());
        }
        let error = forbidden(principal, action, &resource);
        tracing::info!("{error}");
        Err(error)
    }

    /// Like [`Guard::check`], from the cache alone, for leaving things out of a listing.
    pub async fn allows(
        &self,
        principal: &Principal,
        action: Action,
        resource: impl Into<Resource>,
    ) -> Result<bool> {
        if !self.is_on() {
            return Ok(true);
        }
        self.check_proof(principal)?;
        let settings = self.security.settings();
        let Some(role) = principal.0.role.as_ref().filter(|role| !settings.superusers.contains(role)) else {
            return Ok(true);
        };
        let right = match (action, resource.into()) {
            (Action::Describe | Action::Monitor, _) if settings.monitors.contains(role) => return Ok(true),
            (_, Resource::Region) => return Ok(action == Action::Describe),
            (_, Resource::In(realm)) => (realm, action),
        };
        let versions = self.catalog()?.rights_version();
        // It ends only with the right noted under the present version, so `lapsed` misses no later change.
        loop {
            let version = *versions.borrow();
            if principal.0.used.lock().rights.get(&right) == Some(&version) {
                return Ok(true);
            }
            if !self.has(role, &right).await? {
                return Ok(false);
            }
            principal.0.used.lock().note(right.clone(), version);
            if *versions.borrow() == version {
                return Ok(true);
            }
        }
    }

    async fn has(&self, role: &RoleName, (realm, action): &(Realm, Action)) -> Result<bool> {
        let catalog = self.catalog()?;
        if action.is_allowed_by(&catalog.rights(role, realm).await?) {
            return Ok(true);
        }
        // A tenant is seen by whoever has a right in one of its namespaces.
        let (Realm::Tenant(tenant), Action::Describe) = (realm, action) else { return Ok(false) };
        let mut after = None;
        loop {
            let page = match catalog.list_namespaces(tenant, after.as_ref()).await {
                Err(error) if error.code() == ErrorCode::NOT_FOUND => return Ok(false),
                page => page?,
            };
            let Some(last) = page.last() else { return Ok(false) };
            after = Some(last.clone());
            for namespace in page {
                if !catalog.rights(role, &Realm::Namespace(namespace)).await?.is_empty() {
                    return Ok(true);
                }
            }
        }
    }

    /// Waits until a principal has [expired](Guard::expired), or has lost a right that it has used.
    pub async fn lapsed(&self, principal: &Principal) -> Error {
        let lapse = async {
            tokio::select! {
                biased;
                error = self.expired(principal) => error,
                error = self.revoked(principal) => error,
            }
        };
        // In a set it has a waker of its own, so it is not polled for each of the connection's frames.
        FuturesUnordered::from_iter([lapse]).select_next_some().await
    }

    async fn revoked(&self, principal: &Principal) -> Error {
        let (Some(role), Some(catalog)) = (&principal.0.role, self.catalog.get()) else {
            return std::future::pending().await;
        };
        let mut versions = catalog.rights_version();
        loop {
            let version = *versions.borrow_and_update();
            if principal.0.used.lock().overflowed.is_some_and(|since| since != version) {
                return Error::unavailable("rights have changed, and the connection uses too many to check");
            }
            let used: Vec<_> = principal.0.used.lock().rights.keys().cloned().collect();
            for right in used {
                let mut backoff = Backoff::default();
                loop {
                    match self.has(role, &right).await {
                        Ok(true) => break,
                        Ok(false) => return forbidden(principal, right.1, &Resource::In(right.0)),
                        Err(_) => backoff.wait().await,
                    }
                }
            }
            // The catalog holds the sender, so the channel stays open.
            drop(versions.changed().await);
        }
    }

    /// One page of the tenants that a principal may see. An empty page is the end.
    pub async fn tenants(&self, principal: &Principal, after: Option<TenantName>) -> Result<Vec<TenantName>> {
        let catalog = self.catalog()?;
        self.visible(principal, after, |after| async move { catalog.list_tenants(after.as_ref()).await })
            .await
    }

    /// Likewise for a tenant's namespaces.
    pub async fn namespaces(
        &self,
        principal: &Principal,
        tenant: &TenantName,
        after: Option<NamespaceName>,
    ) -> Result<Vec<NamespaceName>> {
        self.check(principal, Action::Describe, tenant).await?;
        let catalog = self.catalog()?;
        let list = |after: Option<_>| async move { catalog.list_namespaces(tenant, after.as_ref()).await };
        self.visible(principal, after, list).await
    }

    async fn visible<T: Clone, F>(
        &self,
        principal: &Principal,
        mut after: Option<T>,
        list: impl Fn(Option<T>) -> F,
    ) -> Result<Vec<T>>
    where
        for<'a> &'a T: Into<Resource>,
        F: Future<Output = Result<Vec<T>>>,
    {
        self.check(principal, Action::Describe, Resource::Region).await?;
        let mut shown = Vec::new();
        loop {
            let page = list(after).await?;
            after = page.last().cloned();
            for name in page {
                let resource: Resource = (&name).into();
                if self.allows(principal, Action::Describe, resource).await? {
                    shown.push(name);
                }
            }
            if after.is_none() || !shown.is_empty() {
                return Ok(shown);
            }
        }
    }

    fn catalog(&self) -> Result<&Catalog> {
        self.catalog.get().ok_or_else(|| Error::unavailable("this node is starting, or has no broker"))
    }
}

fn forbidden(principal: &Principal, action: Action, resource: &Resource) -> Error {
    let needs = match (action, resource) {
        (Action::Monitor, _) => "is not among the --monitors or the --superusers".into(),
        (_, Resource::Region) => "is not among the --superusers".into(),
        (_, Resource::In(realm)) => {
            let right = match action {
                Action::Produce => "the produce right",
                Action::Consume => "the consume right",
                Action::Admin => "the admin right",
                _ => "any right",
            };
            format!("lacks {right} on {realm}: ask an administrator for `geminga role grant`")
        }
    };
    Error::new(ErrorCode::FORBIDDEN, format!("role {:?} {needs}", principal.role()))
}
