//! `/namespaces`.

use geminga_catalog::Topic;
use geminga_catalog::pulsar::partition_names;
use geminga_protocol::{Error, ErrorCode, NamespaceName, SubscriptionName, TenantName};

use crate::policies::{self, Level};
use crate::reply::{Answer, done, no_content, ok};
use crate::request::{Request, malformed};
use crate::target::Target;
use crate::tenants::refuse_force;
use crate::{Api, all_pages};

impl Api {
    pub(crate) async fn namespaces(&self, request: &Request, path: &[&str]) -> Answer {
        let catalog = &self.catalog;
        let (name, rest): (NamespaceName, _) = match (request.method(), path) {
            ("GET", [tenant]) => {
                let tenant: &TenantName = &tenant.parse()?;
                return ok(all_pages(|last| self.guard.namespaces(&request.principal, tenant, last)).await?);
            }
            (_, [tenant, namespace, rest @ ..]) => (format!("{tenant}/{namespace}").parse()?, rest),
            _ => return Err(request.lacking()),
        };
        match (request.method(), rest) {
            ("GET", []) => {
                ok(policies::document(&catalog.describe_namespace(&name).await?, catalog.region()))
            }
            ("PUT", []) => {
                done(catalog.create_namespace(&name, policies::from_document(request.json()?)?).await)
            }
            ("DELETE", []) => {
                refuse_force(request)?;
                done(catalog.delete_namespace(&name).await)
            }
            ("GET", ["topics"]) => {
                let persistent = match request.parameter::<String>("mode")?.as_deref() {
                    None | Some("PERSISTENT") => Some(true),
                    Some("NON_PERSISTENT") => Some(false),
                    Some("ALL") => None,
                    Some(mode) => {
                        return Err(malformed(format!(
                            "mode is PERSISTENT, NON_PERSISTENT or ALL, not {mode}"
                        )));
                    }
                };
                ok(self
                    .topics_in(&name, persistent)
                    .await?
                    .iter()
                    .flat_map(partition_names)
                    .collect::<Vec<_>>())
            }
            ("PUT", ["unload"]) => {
                for topic in self.topics_in(&name, None).await? {
                    self.unload(&Target { topic, partition: None }).await?;
                }
                no_content()
            }
            ("POST", ["clearBacklog"]) => self.clear_backlogs(&name, None).await,
            ("POST", ["clearBacklog", subscription]) => {
                self.clear_backlogs(&name, Some(subscription.parse()?)).await
            }
            (_, ["permissions", rest @ ..]) => self.permissions(request, name, rest).await,
            (_, [policy]) => self.policy(request, Level::Namespace(name), policy).await,
            _ => Err(request.lacking()),
        }
    }

    /// A namespace's persistent topics, its others, or with `None` both.
    pub(crate) async fn topics_in(
        &self,
        namespace: &NamespaceName,
        persistent: Option<bool>,
    ) -> Answer<Vec<Topic>> {
        let names =
            all_pages(|last| async move { self.catalog.list_topics(namespace, last.as_ref()).await }).await?;
        let mut topics = Vec::new();
        for name in names.iter().filter(|name| persistent.is_none_or(|wanted| name.is_persistent() == wanted))
        {
            match self.catalog.topic(name).await {
                Err(error) if error.code() == ErrorCode::NOT_FOUND => {}
                topic => topics.push(topic?),
            }
        }
        Ok(topics)
    }

    async fn clear_backlogs(&self, namespace: &NamespaceName, only: Option<SubscriptionName>) -> Answer {
        let mut found = false;
        for topic in self.topics_in(namespace, Some(true)).await? {
            let names = self.catalog.registrations(topic.id).await?.into_keys();
            for name in names.filter(|name| only.as_ref().is_none_or(|only| only == name)) {
                self.admin.skip_messages(topic.name.as_str(), name.as_str(), u64::MAX).await?;
                found = true;
            }
        }
        if let Some(name) = only.filter(|_| !found) {
            let message = format!("no topic of {namespace} has a subscription {name}");
            return Err(Error::new(ErrorCode::NOT_FOUND, message).into());
        }
        no_content()
    }
}
