//! Where one signal goes, and how: the `OTEL_EXPORTER_OTLP_*` variables.

use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::Error;
use geminga_protocol::rpc::tls;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use super::{BadSetting, PAIRS, Result, Variable, Variables, pairs};

pub(super) struct Signal {
    name: &'static str,
    exporters: &'static [&'static str],
    http_path: &'static str,
    grpc_path: &'static str,
}

pub(super) const TRACES: Signal = Signal {
    name: "TRACES",
    exporters: &["none", "otlp"],
    http_path: "/v1/traces",
    grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
};

pub(super) const METRICS: Signal = Signal {
    name: "METRICS",
    // `/metrics` is always there.
    exporters: &["none", "otlp", "prometheus"],
    http_path: "/v1/metrics",
    grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
};

impl Signal {
    /// The signal's own variable if that is set, and else the one for all signals.
    fn option<'a>(&self, variables: &'a Variables<'_>, option: &str) -> Variable<'a> {
        let own = variables.get(&format!("OTEL_EXPORTER_OTLP_{}_{option}", self.name));
        if own.value.is_some() { own } else { variables.get(&format!("OTEL_EXPORTER_OTLP_{option}")) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub url: Uri,
    pub grpc: bool,
    pub gzip: bool,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Destination {
    pub(super) fn read(variables: &Variables<'_>, signal: &Signal) -> Result<Option<Self>> {
        let option = |name: &str| signal.option(variables, name);
        let (exporter, endpoint) =
            (variables.get(&format!("OTEL_{}_EXPORTER", signal.name)), option("ENDPOINT"));
        let mut wanted = exporter.value.is_none() && endpoint.value.is_some();
        for word in exporter.value.iter().flat_map(|list| list.split(',')) {
            let one = Variable { value: Some(word.trim().into()), ..exporter.clone() };
            wanted |= one.choice(signal.exporters) == "otlp";
        }
        if !wanted {
            return Ok(None);
        }
        let grpc = option("PROTOCOL").choice(&["http/protobuf", "grpc"]) == "grpc";
        let url = url(&endpoint, signal, grpc, option("INSECURE").is_true());
        let url =
            url.ok_or_else(|| endpoint.refuse("use http://HOST:PORT or https://HOST:PORT, with no user"))?;
        Ok(Some(Self {
            tls: (url.scheme_str() == Some("https")).then(|| tls(&option, grpc)).transpose()?,
            gzip: option("COMPRESSION").choice(&["none", "gzip"]) == "gzip",
            headers: headers(&option("HEADERS"))?,
            timeout: option("TIMEOUT").timeout(10_000),
            url,
            grpc,
        }))
    }
}

fn url(endpoint: &Variable<'_>, signal: &Signal, grpc: bool, insecure: bool) -> Option<Uri> {
    let default = if grpc { "http://localhost:4317" } else { "http://localhost:4318" };
    let given: Uri = endpoint.value.as_deref().unwrap_or(default).parse().ok()?;
    // Only gRPC's endpoint may leave its scheme out.
    let scheme = given.scheme_str().or(grpc.then_some(if insecure { "http" } else { "https" }))?;
    let authority = given.authority()?;
    let port = authority.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
    let is_plain =
        !authority.host().is_empty() && authority.as_str() == format!("{}{port}", authority.host());
    let path = match (grpc, endpoint.name.contains(signal.name)) {
        (true, _) => signal.grpc_path.into(),
        (false, true) => given.path_and_query()?.to_string(),
        (false, false) => format!("{}{}", given.path().trim_end_matches('/'), signal.http_path),
    };
    format!("{scheme}://{authority}{path}")
        .parse()
        .ok()
        .filter(|_| is_plain && matches!(scheme, "http" | "https"))
}

fn headers(variable: &Variable<'_>) -> Result<HeaderMap> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let pairs = pairs(variable.value.as_deref().unwrap_or_default()).ok_or_else(|| variable.refuse(PAIRS))?;
    let headers = pairs.into_iter().map(header).collect::<Option<_>>();
    headers.ok_or_else(|| variable.refuse("one of its names or values cannot be in an HTTP header"))
}

fn tls<'a>(option: &dyn Fn(&str) -> Variable<'a>, grpc: bool) -> Result<Arc<ClientConfig>> {
    let (authority, chain, key) = (option("CERTIFICATE"), option("CLIENT_CERTIFICATE"), option("CLIENT_KEY"));
    let unusable = |error: Error| BadSetting(error.to_string());
    let mut roots = RootCertStore::empty();
    if authority.value.is_some() {
        roots = tls::roots(&authority.name, &file(&authority)?).map_err(unusable)?;
    } else if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
        return Err(BadSetting(format!("this system trusts no authority: set {}", authority.name)));
    }
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("the provider has the default versions").with_root_certificates(roots);
    let mut config = if chain.value.is_some() || key.value.is_some() {
        let identity = tls::identity((&chain.name, &file(&chain)?), (&key.name, &file(&key)?));
        builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.map_err(unusable)?)))
    } else {
        builder.with_no_client_auth()
    };
    config.alpn_protocols = vec![if grpc { "h2" } else { "http/1.1" }.into()];
    Ok(Arc::new(config))
}

fn file(variable: &Variable<'_>) -> Result<Vec<u8>> {
    let read = std::fs::read(variable.value.as_deref().unwrap_or_default());
    read.map_err(|error| variable.refuse(format!("name a PEM file that can be read ({error})")))
}
