use super::*;

/// `NAME=value` words, with `OTEL_` left out and `~` for `EXPORTER_OTLP_`.
fn read(words: &str) -> Result<Settings> {
    read_and_warn(words).0
}

fn read_and_warn(words: &str) -> (Result<Settings>, Vec<String>) {
    let words = words.replace('~', "EXPORTER_OTLP_");
    let all: BTreeMap<_, _> = words.split_whitespace().filter_map(|word| word.split_once('=')).collect();
    let values = &|name: &str| all.get(name.trim_start_matches("OTEL_")).map(Into::into);
    let variables = Variables { values, ignored: RefCell::default() };
    (Settings::read(&variables), Vec::from_iter(variables.ignored.take()))
}

/// The variable that the first word sets.
fn name(words: &str) -> String {
    format!("OTEL_{} ", words.split('=').next().unwrap().replace('~', "EXPORTER_OTLP_"))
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
        "~ENDPOINT=http://a TRACES_EXPORTER=zipkin METRICS_EXPORTER=console",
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
fn a_bad_destination_is_refused_by_its_variables_name_and_is_not_repeated() {
    for wrong in [
        "~TRACES_ENDPOINT=secret:4318",
        "~TRACES_ENDPOINT=ftp://secret",
        "~TRACES_ENDPOINT=http://user:secret@a",
        "~TRACES_ENDPOINT=http://secret:99999",
        "~HEADERS=secret",
        "~METRICS_HEADERS=a=secret%0A",
        "~CERTIFICATE=no-such-file ~TRACES_ENDPOINT=https://a",
    ] {
        let error = read(&format!("~ENDPOINT=http://a {wrong}")).expect_err(wrong).to_string();
        assert!(error.starts_with(&name(wrong)) && !error.contains("secret"), "{wrong}: {error}");
    }
}

#[test]
fn any_other_bad_value_is_warned_of_once_and_counts_as_unset() {
    let usual = format!("{:?}", read("~ENDPOINT=http://a"));
    for wrong in [
        "~PROTOCOL=http/json",
        "~TIMEOUT=10s",
        "~COMPRESSION=zstd",
        "SDK_DISABLED=1",
        "TRACES_EXPORTER=zipkin,otlp",
        "TRACES_SAMPLER=parentbased_jaeger_remote",
        "TRACES_SAMPLER_ARG=1.5 TRACES_SAMPLER=parentbased_traceidratio",
        "TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=parentbased_traceidratio",
        "BSP_MAX_QUEUE_SIZE=-1",
        "METRIC_EXPORT_INTERVAL=0",
        "RESOURCE_ATTRIBUTES=a=b,=c",
    ] {
        let (settings, warnings) = read_and_warn(&format!("~ENDPOINT=http://a {wrong}"));
        assert_eq!(format!("{settings:?}"), usual, "{wrong}");
        assert!(matches!(&warnings[..], [one] if one.starts_with(&name(wrong))), "{wrong}: {warnings:?}");
    }
}

#[test]
fn a_timeout_of_0_is_no_limit() {
    let (destination, _) = read("~ENDPOINT=http://a ~TIMEOUT=0").unwrap().traces.unwrap();
    assert!(destination.timeout > Duration::from_secs(86_400));
}
