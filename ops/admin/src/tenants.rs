//! `/clusters`, which are regions, and `/tenants`.

use axum::http::StatusCode;
use geminga_protocol::policy::{Policies, PolicyChange};
use geminga_protocol::{Region, RoleName, TenantName};
use serde_json::{Map, json};

use crate::fields::Fields;
use crate::reply::{Answer, Refusal, done, ok};
use crate::request::Request;
use crate::{Api, all_pages};

impl Api {
    pub(crate) fn clusters(&self, request: &Request, path: &[&str]) -> Answer {
        match (request.method(), path) {
            ("GET", []) => ok(self.catalog.regions()),
            ("GET", [name]) => {
                let region: Region = name.parse()?;
                if !self.catalog.regions().contains(&region) {
                    return Err(Refusal::new(StatusCode::NOT_FOUND, format!("there is no cluster {region}")));
                }
                // A region knows only its own addresses for clients.
                let own = self.addresses.iter().filter(|_| region == *self.catalog.region());
                let urls = own.filter_map(|(listener, address)| {
                    let (field, scheme) = match *listener {
                        "http" => ("serviceUrl", "http"),
                        "https" => ("serviceUrlTls", "https"),
                        "pulsar" => ("brokerServiceUrl", "pulsar"),
                        "pulsar-tls" => ("brokerServiceUrlTls", "pulsar+ssl"),
                        _ => return None,
                    };
                    Some((field.to_owned(), format!("{scheme}://{address}").into()))
                });
                ok(urls.collect::<Map<_, _>>())
            }
            ("PUT" | "POST", [_]) => Err(Refusal::new(
                StatusCode::NOT_IMPLEMENTED,
                "a cluster is a region, which registers itself: start it with --global-etcd",
            )),
            _ => Err(request.lacking()),
        }
    }

    pub(crate) async fn tenants(&self, request: &Request, path: &[&str]) -> Answer {
        let catalog = &self.catalog;
        let name: TenantName = match (request.method(), path) {
            ("GET", []) => {
                return ok(all_pages(|last| self.guard.tenants(&request.principal, last)).await?);
            }
            (_, [name]) => name.parse()?,
            _ => return Err(request.lacking()),
        };
        match request.method() {
            "GET" => {
                let allowed = catalog.describe_tenant(&name).await?.allowed_regions;
                ok(
                    json!({"adminRoles": self.admin_roles(&name).await?, "allowedClusters": allowed.unwrap_or_else(|| catalog.regions())}),
                )
            }
            "PUT" => {
                let Posted { allowed, admins } = posted(request)?;
                catalog.create_tenant(&name, allowed, Policies::default()).await?;
                done(self.set_admin_roles(name, admins.filter(|roles| !roles.is_empty())).await)
            }
            "POST" => {
                let Posted { allowed, admins } = posted(request)?;
                catalog.update_tenant(&name, allowed.map(Some), &PolicyChange::default()).await?;
                done(self.set_admin_roles(name, admins).await)
            }
            "DELETE" => {
                refuse_force(request)?;
                done(catalog.delete_tenant(&name).await)
            }
            _ => Err(request.lacking()),
        }
    }
}

struct Posted {
    allowed: Option<Vec<Region>>,
    admins: Option<Vec<RoleName>>,
}

fn posted(request: &Request) -> Answer<Posted> {
    let mut fields = Fields::of(request.json()?)?;
    let posted = Posted { allowed: fields.take("allowedClusters")?, admins: fields.take("adminRoles")? };
    fields.finish().map(|()| posted)
}

/// As Pulsar does with its default settings.
pub(crate) fn refuse_force(request: &Request) -> Answer<()> {
    if request.flag("force")? {
        return Err(Refusal::not_allowed(
            "force deletes only topics and subscriptions: delete what this holds first",
        ));
    }
    Ok(())
}
