//! `bench`, on runs too small to measure anything.

use geminga_integration::{Process, Signal, eventually, geminga};
use serde_json::json;

use super::server;

#[test]
fn bench_runs_its_own_server_beside_the_disk_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command =
        geminga("bench --messages 1001 --size 100 --partitions 2 --producers 2 --consumers 2 --json");
    let report = Process::run(command.arg("--data-dir").arg(scratch.path()), "").json();
    assert_eq!(
        (&report["publish"]["messages"], &report["consume"]["messages"]),
        (&json!(1001), &json!(1001))
    );
    assert_eq!((&report["replicas"], &report["ack_quorum"]), (&json!(1), &json!(1)));
    let figure = |pointer| report.pointer(pointer).and_then(|value| value.as_f64()).unwrap();
    assert!((figure("/share_of_disk") * figure("/disk/mb_per_s") - figure("/publish/mb_per_s")).abs() < 1e-6);
    assert!(figure("/publish/latency_ms/p50") > 0.0);
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn bench_keeps_to_its_rate_and_deletes_its_topic() {
    let server = server();
    let report = server.run("bench --rate 200 --messages 101 --json", "").json();
    assert!(report["publish"]["seconds"].as_f64().unwrap() >= 0.5, "{report}");
    let text = server.run("bench --backlog --messages 100", "").ok();
    assert!(text.contains("Backlog read") && text.contains("fdatasync"), "{text}");
    assert_eq!(server.run("topic list", "").ok(), "");
}

#[test]
fn bench_spreads_keyed_messages_over_topics_and_keeps_only_named_ones() {
    let server = server();
    let load = "--topics 2 --idle-topics 3 --producers 3 --messages 60 --rate 1000";
    let report =
        server.run(&format!("bench {load} --keys 7 --consumers 2 --batch-messages 1 --json"), "").json();
    assert_eq!(report["consume"]["messages"], 60);
    assert_eq!(server.run("topic list", "").ok(), "");

    let stored = |topic: &str| server.run(&format!("read {topic} --format json"), "").ok().lines().count();
    server.run(&format!("bench {load} --topic t --consumers 0"), "").ok();
    assert_eq!(["t-0", "t-1", "t-idle-2"].map(stored), [30, 30, 1]);
    let report = server.run("bench --topic t-0 --one-at-a-time --messages 5 --consumers 0 --json", "").json();
    assert_eq!(stored("t-0"), 35);
    // Sends that overlapped would together have waited for longer than the run took.
    let figure = |pointer| report.pointer(pointer).and_then(|value| value.as_f64()).unwrap();
    assert!(3.0 * figure("/publish/latency_ms/p50") <= 1001.0 * figure("/publish/seconds"), "{report}");
}

#[tokio::test]
async fn an_interrupted_bench_cleans_up_and_a_killed_one_takes_its_server_along() {
    for (signal, code) in [(Signal::INT, Some(1)), (Signal::KILL, None)] {
        let scratch = tempfile::tempdir().unwrap();
        let bench = Process::spawn(geminga("bench --rate 10 --duration 10m --data-dir").arg(scratch.path()));
        let entry = || Some(std::fs::read_dir(&scratch).unwrap().next()?.unwrap().path());
        eventually("the server is up", async || entry().filter(|run| run.join("plain-writes").exists()))
            .await;
        bench.signal(signal);
        // The server shares the benchmark's stderr, so this also waits for the server.
        assert_eq!(bench.wait().code, code);
        assert!(signal == Signal::KILL || entry().is_none());
    }
}

#[test]
fn bench_measures_a_link_through_its_delay_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = geminga("bench --round-trip 150ms --messages 200 --partitions 2 --json");
    let report = Process::run(command.arg("--data-dir").arg(scratch.path()), "").json();
    let figure = |pointer| report.pointer(pointer).and_then(|value| value.as_f64()).unwrap();
    assert_eq!([figure("/undelayed/messages"), figure("/delayed/messages")], [200.0; 2]);
    assert!(
        (figure("/share_kept") * figure("/undelayed/mb_per_s") - figure("/delayed/mb_per_s")).abs() < 1e-6
    );
    assert!(figure("/readable_ms/p50") >= 75.0 && figure("/ack_ms/p50") >= 75.0, "{report}");
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}
