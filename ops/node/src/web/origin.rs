//! Keeps a page of another site from making a browser call this server.
//!
//! A browser says where a request comes from in `Sec-Fetch-Site`, or over plain HTTP in `Origin`, and a page can
//! forge neither. A page whose own name has been pointed at this server counts as the same origin, and only
//! `Host` gives it away. Other programs send none of a browser's headers, and are left alone.

use std::net::IpAddr;

use axum::http::{HeaderMap, Uri};
use geminga_protocol::{Error, ErrorCode, Result};

use crate::NodeConfig;

/// The names at which browsers may reach the node, beyond those that no other site can have.
pub struct Hosts(Vec<String>);

impl Hosts {
    pub fn of(config: &NodeConfig) -> Self {
        let advertised = config.advertised.values().map(|address| host_of(address));
        let named = config.http_hosts.iter().chain(&config.advertise).chain([&config.bind]);
        Self(named.map(String::as_str).chain(advertised).map(str::to_ascii_lowercase).collect())
    }

    /// `authenticates` says whether the `Authorization` header will be checked.
    pub fn check(&self, uri: &Uri, headers: &HeaderMap, is_tls: bool, authenticates: bool) -> Result<()> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?").to_ascii_lowercase());
        let refuse = |why: String| Err(Error::new(ErrorCode::FORBIDDEN, why));
        let cross_site =
            || refuse("a page of another origin cannot call this server: open its own console".into());
        let (host, origin) = (header("host").unwrap_or_default(), header("origin"));
        // Only a page on HTTPS or on loopback gets this header, and a name that was pointed here is neither.
        if let Some(site) = header("sec-fetch-site") {
            let is_link =
                uri.path() == "/" && header("sec-fetch-dest").is_some_and(|kind| kind == "document");
            return if is_link || site == "same-origin" || site == "none" { Ok(()) } else { cross_site() };
        }
        if let Some(origin) = &origin {
            // A proxy may have put its own idea of the host in `Host`.
            let is_proxied = |from: &str| {
                from.contains('.') && !from.contains(':') && self.is_named(from) && !is_local(from)
            };
            if !origin.split_once("://").is_some_and(|(_, from)| from == host || is_proxied(from)) {
                return cross_site();
            }
        }
        let is_browser = origin.is_some()
            || ["referer", "accept-language"].iter().any(|name| headers.contains_key(*name))
            || header("user-agent").is_some_and(|agent| agent.starts_with("mozilla/"));
        // Over plain HTTP an image's request names no origin, and a query can make the admin API create a topic.
        let is_query = uri.path().starts_with("/admin/") && uri.query().is_some();
        let is_referred = header("referer").is_some_and(|page| page.split('/').nth(2) == Some(&host));
        if is_browser && is_query && origin.is_none() && !is_referred {
            return cross_site();
        }
        // A browser sends credentials only to the name that they were given for.
        let is_signed = authenticates && headers.contains_key("authorization");
        let name = host_of(&host);
        if is_browser && !is_tls && !is_signed && !is_local(name) && !self.is_named(name) {
            return refuse(format!(
                "a browser cannot call this server as {name:?}: add that name to --http-hosts"
            ));
        }
        Ok(())
    }

    fn is_named(&self, name: &str) -> bool {
        self.0.iter().any(|known| known == name)
    }
}

/// An address, or a name that public DNS does not serve.
fn is_local(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok() || !name.contains('.') || name.ends_with(".localhost")
}

fn host_of(authority: &str) -> &str {
    match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next().unwrap_or_default(),
        None => authority.split(':').next().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(path: &str, headers: &'static str, authenticates: bool) -> bool {
        let pairs = headers.split(", ").map(|pair| pair.split_once('=').unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let hosts = Hosts(vec!["127.0.0.1".into(), "mq.example.com".into()]);
        hosts.check(&path.parse().unwrap(), &headers, false, authenticates).is_ok()
    }

    #[test]
    fn programs_proxies_and_the_nodes_own_pages_pass() {
        for headers in [
            "host=broker.apps.svc.cluster.local:8080, user-agent=curl/8",
            "host=localhost:8080, sec-fetch-site=none",
            "host=[::1]:8080, origin=http://[::1]:8080",
            "host=broker1:8080, user-agent=Mozilla/5.0",
            "host=MQ.example.com:8080, origin=http://mq.example.com:8080",
            "host=127.0.0.1:8080, origin=http://mq.example.com",
            "host=127.0.0.1:8080, origin=https://any.example.org, sec-fetch-site=same-origin",
        ] {
            assert!(passes("/admin/v2/tenants", headers, false), "{headers}");
        }
        assert!(passes("/", "host=localhost, sec-fetch-site=cross-site, sec-fetch-dest=document", false));
        assert!(passes("/metrics", "host=a.example.org, user-agent=Mozilla/5.0, authorization=x", true));
    }

    #[test]
    fn a_query_needs_a_sign_of_where_a_browser_has_it_from() {
        let passes = |headers| {
            passes("/admin/v2/persistent/a/b/t/partitions?checkAllowAutoCreation=true", headers, false)
        };
        assert!(passes("host=10.0.0.7:8080") && passes("host=10.0.0.7:8080, referer=http://10.0.0.7:8080/"));
        assert!(!passes("host=10.0.0.7:8080, user-agent=Mozilla/5.0"));
        assert!(!passes("host=10.0.0.7:8080, referer=http://other.example.org/10.0.0.7:8080"));
    }

    #[test]
    fn another_origin_and_a_rebound_name_do_not() {
        for headers in [
            "host=localhost:8080, sec-fetch-site=cross-site, sec-fetch-dest=document",
            "host=localhost:8080, sec-fetch-site=same-site, origin=http://localhost:3000",
            "host=127.0.0.1:8080, origin=http://127.0.0.1",
            "host=10.0.0.7:8080, origin=null",
            "host=mq.example.com:8080, origin=http://mq.example.com:3000",
            "host=other.example.org:8080, origin=http://other.example.org:8080",
            "host=other.example.org:8080, user-agent=curl/8, accept-language=en",
            "host=other.example.org:8080, user-agent=Mozilla/5.0, authorization=x",
        ] {
            assert!(!passes("/admin/v2/tenants", headers, false), "{headers}");
        }
    }
}
