use super::*;

/// `NAME=value` words, with `OTEL_` left out and `~` for `EXPORTER_OTLP_`.
fn read(words: &str) -> Result<Settings> {
    let words = words.replace('~', "EXPORTER_OTLP_");
    let all: BTreeMap<_, _> = words.split_whitespace().filter_map(|word| word.split_once('=')).collect();
    Settings::read(&Variables(&|name| all.get(name.trim_start_matches("OTEL_")).map(Into::into)))
}

/// Where traces go, and where metrics do.
fn urls(words: &str) -> [String; 2] {
    let Settings { traces, metrics, .. } = read(words).unwrap();
    [traces.map(|it| it.0), metrics.map(|it| it.0)].map(|to| to.map_or("off".into(), |to| to.url.to_string()))
}

#[test]
fn nothing_is_exported_unless_an_endpoint_or_an_exporter_asks() {
    for words in [
        "",
        "~ENDPOINT= SERVICE_NAME=a TRACES_SAMPLER=unknown",
        "~ENDPOINT=http://a SDK_DISABLED=TRUE",
        "~ENDPOINT=http://a TRACES_EXPORTER=none METRICS_EXPORTER=prometheus",
    ] {
        assert_eq!(urls(words), ["off", "off"], "{words}");
    }
    assert_eq!(urls("TRACES_EXPORTER=otlp"), ["http://localhost:4318/v1/traces", "off"]);
    assert!(
        urls("METRICS_EXPORTER=prometheus,otlp ~PROTOCOL=grpc")[1].starts_with("http://localhost:4317/open")
    );
}

#[test]
fn a_shared_endpoint_gains_each_signals_path_and_a_signals_own_is_used_as_it_is() {
    assert_eq!(urls("~ENDPOINT=http://a:1/b/"), ["http://a:1/b/v1/traces", "http://a:1/b/v1/metrics"]);
    let own = urls("~ENDPOINT=http://[::1]:1 ~TRACES_ENDPOINT=http://c/d?e");
    assert_eq!(own, ["http://c/d?e", "http://[::1]:1/v1/metrics"]);
    assert_eq!(urls("~METRICS_ENDPOINT=http://c"), ["off", "http://c/"]);
    assert!(urls("~ENDPOINT=a:1 ~PROTOCOL=grpc ~INSECURE=true")[0].starts_with("http://a:1/open"));
}

#[test]
fn lists_are_decoded_and_the_service_name_wins() {
    let words = "~ENDPOINT=http://a ~HEADERS=key=a%20secret== RESOURCE_ATTRIBUTES=service.name=a,b=c%2Cd, SERVICE_NAME=e";
    let settings = read(words).unwrap();
    assert!(!format!("{settings:?}").contains("secret"));
    assert_eq!([&settings.attributes["service.name"], &settings.attributes["b"]], ["e", "c,d"]);
    assert_eq!(settings.traces.unwrap().0.headers["key"], "a secret==");
}

#[test]
fn a_bad_value_is_refused_by_its_variables_name_and_is_not_repeated() {
    for wrong in [
        "~TRACES_ENDPOINT=secret:4318",
        "~TRACES_ENDPOINT=ftp://secret",
        "~TRACES_ENDPOINT=http://user:secret@a",
        "~TRACES_ENDPOINT=http://secret:99999",
        "~PROTOCOL=http/json",
        "~HEADERS=secret",
        "~METRICS_HEADERS=a=secret%0A",
        "~TIMEOUT=10s",
        "~COMPRESSION=zstd",
        "~CERTIFICATE=no-such-file ~TRACES_ENDPOINT=https://a",
        "SDK_DISABLED=1",
        "TRACES_EXPORTER=zipkin",
        "TRACES_SAMPLER=sometimes",
        "TRACES_SAMPLER_ARG=1.5 TRACES_SAMPLER=traceidratio",
        "TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=traceidratio",
        "METRIC_EXPORT_INTERVAL=0",
        "RESOURCE_ATTRIBUTES==b",
    ] {
        let error = read(&format!("~ENDPOINT=http://a {wrong}")).expect_err(wrong).to_string();
        let name = wrong.split('=').next().unwrap().replace('~', "EXPORTER_OTLP_");
        assert!(error.starts_with(&format!("OTEL_{name} ")) && !error.contains("secret"), "{wrong}: {error}");
    }
}
