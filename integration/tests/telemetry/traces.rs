//! Exports over OTLP: to the receiver beside this file, and to collectors that are dead or hang.

use std::net::TcpListener;
use std::process::Command;

use geminga_integration::{Ports, Process, Server, Signal, eventually, geminga, passes, python_test};

use super::{Node, Regions, Variables};

fn variables(protocol: &str, collector: &str) -> Variables {
    let all = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{collector}")),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=open%20sesame"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "500"),
    ];
    all.map(|(name, value)| (name, value.into())).into()
}

fn python(class: &str, us: &Server, variables: &Variables) -> Command {
    let mut command = python_test("telemetry", class);
    command.envs(variables.clone()).env("GEMINGA_URL", us.url()).env("HTTP", us.http_address());
    command.env("PULSAR", us.pulsar_address(0)).env("KAFKA", us.kafka_address(0));
    command
}

#[tokio::test]
async fn a_cluster_and_another_region_export_over_grpc() {
    let collector = Ports::claim();
    let variables = variables("grpc", &collector.address(0));
    let regions = Regions::start(&variables).await;
    let mut test = python("otlp.Nodes", &regions.broker.server, &variables);
    test.env("COLLECTOR", collector.port(0).to_string()).env("STORAGE_IS_REMOTE", "1");
    passes(Process::spawn(test.env("EU_URL", regions.eu.server.url())));
}

#[test]
fn regions_in_one_process_export_over_http() {
    let collector = Ports::claim();
    let variables = variables("http/protobuf", &collector.address(0));
    let dev = Node::start("dev --regions us,eu", &variables);
    let mut test = python("otlp.Nodes", &dev.server, &variables);
    passes(Process::spawn(
        test.env("COLLECTOR", collector.port(0).to_string()).env("EU_URL", dev.server.region_url(1)),
    ));
}

#[test]
fn exports_are_sampled_encrypted_and_repeated() {
    let server = Server::start("serve --region us");
    passes(Process::spawn(&mut python("otlp.Exporting", &server, &Vec::new())));
}

/// The exports' own time-out is far beyond the harness's patience, so whatever waited for one would fail this.
#[tokio::test]
async fn a_collector_that_is_dead_or_hangs_holds_nothing_up_and_is_logged_once() {
    let (dead, hanging) = (Ports::claim(), TcpListener::bind("127.0.0.1:0").unwrap());
    let hanging = hanging.local_addr().unwrap().to_string();
    for (protocol, collector) in [("grpc", &dead.address(0)), ("grpc", &hanging), ("http/protobuf", &hanging)]
    {
        let mut variables = variables(protocol, collector);
        variables.extend([
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".into()),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "100".into()),
        ]);
        let node = Node::start("serve --region us --log-format json", &variables);
        let mut produce = node.server.client("produce orders --batch-messages 1");
        Process::run(produce.envs(variables), "a\n".repeat(500)).ok();
        // Each batch has three spans, and at most a full queue and one export are kept.
        let dropped =
            async || node.scrape().get("otlp_dropped_spans_total", "").filter(|count| *count >= 1300.0);
        eventually("the spans were dropped", dropped).await;
        if *collector != hanging {
            let failed = async || node.scrape().get("otlp_failures_total", "").filter(|count| *count >= 5.0);
            eventually("exports failed again and again", failed).await;
        }

        node.process.signal(Signal::TERM);
        let ended = node.process.wait();
        let events =
            ended.stderr.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let messages: Vec<_> = events.map(|event| event["message"].to_string()).collect();
        assert!(
            (1..=2).contains(&messages.len()) && messages.iter().all(|it| it.contains("collector")),
            "{messages:?}"
        );
        assert_eq!(ended.code, Some(0));
    }
}

#[test]
fn a_bad_endpoint_stops_a_server_and_a_command_before_they_start() {
    let server = Server::prepare("dev");
    for mut command in [server.command(), server.client("produce a"), geminga("consume a -s b")] {
        command.env("GEMINGA_URL", server.url()).envs(variables("grpc", "127.0.0.1:99999"));
        Process::run(&mut command, "").fails(2, &["OTEL_EXPORTER_OTLP_ENDPOINT", "http://HOST:PORT"]);
    }
}

#[test]
fn an_exporter_that_is_meant_for_other_programs_is_warned_of_and_stops_nothing() {
    let variables = vec![("OTEL_TRACES_EXPORTER", "zipkin".to_owned())];
    let node = super::Node::start("serve --region us", &variables);
    let ended = Process::run(node.server.client("produce a").envs(variables), "b\n");
    assert!(ended.stderr.contains("OTEL_TRACES_EXPORTER has a value that is ignored"), "{}", ended.stderr);
    ended.ok();
}
