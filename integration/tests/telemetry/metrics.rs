//! `/metrics`, and the alerts, dashboard and manual that name its metrics.

use std::collections::BTreeSet;

use geminga_integration::{Server, Signal, TestRegion, eventually};

use super::{Regions, Scrape};

const ALERTS: &str = include_str!("../../../ops/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../ops/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[tokio::test]
async fn every_metric_that_is_named_exists_and_a_scrape_tells_of_outages() {
    let Regions { broker, storage, eu: _eu, mut etcd } = Regions::start(&Vec::new()).await;
    let run = |arguments: &str, input: &str| broker.server.run(arguments, input).ok();
    run("namespace create public/homed --regions us,eu --home us", "");
    run("geo pause eu", "");
    run("produce orders", "a\nb\nc\n");
    run("consume orders -s audit --from earliest -n 1", "");
    let surveyed = |scrape: &Scrape| {
        scrape.get("geo_topic_unshipped_messages", "") == Some(3.0)
            && scrape.get("home_is_home", r#"namespace="public/homed",of="us""#) == Some(1.0)
            && scrape.get("under_replicated_ledgers", "") == Some(0.0)
            && scrape.get("metadata_database_bytes", r#"store="region""#) > Some(0.0)
    };
    let of_broker =
        eventually("the region was surveyed", async || Some(broker.scrape()).filter(surveyed)).await;
    let of_storage = storage.scrape();
    assert!(of_storage.get("storage_sync_seconds_count", "") > Some(0.0));
    assert_eq!(
        (of_storage.get("messages_in_total", ""), of_broker.get("storage_used_bytes", "")),
        (None, None)
    );

    let found: BTreeSet<_> = of_broker.names().chain(of_storage.names()).collect();
    serde_json::from_str::<serde_json::Value>(DASHBOARD).unwrap();
    for text in [ALERTS, DASHBOARD] {
        let named: BTreeSet<_> = words(text).filter(|word| word.starts_with("geminga_")).collect();
        assert!(
            named.len() > 10 && named.is_subset(&found),
            "{:?}",
            Vec::from_iter(named.difference(&found))
        );
    }
    let metrics =
        found.iter().map(|name| name.trim_start_matches("geminga_")).filter(|it| !it.starts_with("geo_"));
    let metrics = metrics
        .map(|name| ["_bucket", "_sum", "_count"].iter().fold(name, |it, end| it.trim_end_matches(end)));
    let alerts = ALERTS.lines().filter_map(|line| line.split_once("- alert: Geminga")).map(|(_, name)| name);
    for name in metrics.map(|name| name.trim_start_matches("topic_")).chain(alerts) {
        assert!(words(MANUAL).any(|word| word == name), "the manual lacks {name}");
    }

    drop(storage);
    let short = async || broker.scrape().get("under_replicated_ledgers", "").filter(|count| *count > 0.0);
    eventually("the ledgers were short of copies", short).await;
    etcd.pause(0);
    let frozen = broker.scrape();
    etcd.kill(0);
    for scrape in [frozen, broker.scrape()] {
        assert_eq!(scrape.get("metadata_reachable", ""), Some(0.0));
        assert_eq!(scrape.get("topic_messages_in_total", "orders"), Some(3.0));
    }
}

#[tokio::test]
async fn a_backlog_stays_while_its_partitions_are_idle_and_scrapes_do_not_keep_them_loaded() {
    let mut server = Server::start("serve --region us --unload-after 1s");
    let address = server.http_address();
    let labels = r#"{region="us",topic="public/default/orders",subscription="a\"\\b"}"#;
    let idle_with = async |expected: Option<f64>, always: bool| {
        let check = async || {
            let scrape = Scrape::of(&address);
            let backlog = scrape.get("subscription_backlog_messages", labels);
            assert!(!always || backlog == expected, "{backlog:?}");
            Some(scrape)
                .filter(|scrape| backlog == expected && scrape.get("partitions_loaded", "") == Some(0.0))
        };
        eventually("the partitions were idle with that backlog", check).await
    };
    server.run("topic create orders --partitions 2", "").ok();
    server.run(r#"subscription create orders a"\b"#, "").ok();
    server.run("produce orders --batch-messages 1", "a\n".repeat(10)).ok();
    let scrape = idle_with(Some(10.0), true).await;
    assert!(scrape.get("subscription_backlog_age_seconds", labels) >= Some(1.0));
    assert_eq!(scrape.get("backlog_messages", ""), Some(10.0));

    server.stop(Signal::TERM).ok();
    server.restart();
    idle_with(Some(10.0), false).await;
    server.run(r#"consume orders -s a"\b -n 4"#, "").ok();
    idle_with(Some(6.0), true).await;
    server.run(r#"subscription delete orders a"\b"#, "").ok();
    idle_with(None, false).await;
}

#[tokio::test]
async fn traffic_connections_and_restarts_are_counted() {
    let region = TestRegion::start().await;
    let scrape = || Scrape::of(region.node().address("http").unwrap());
    let client = region.client().await;
    let producer = client.producer::<String>("orders").open().await.unwrap();
    let mut consumer = client.consumer::<String>("orders", "audit").open().await.unwrap();
    let context = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01".parse().unwrap();
    for _ in 0..3 {
        producer.message("paid").trace_context(context).send().await.unwrap().await.unwrap();
        assert_eq!(consumer.receive().await.unwrap().trace_context(), Some(context));
    }
    let counted = scrape();
    for name in ["messages_in_total", "topic_messages_out_total", "publish_seconds_count", "backlog_messages"]
    {
        assert_eq!(counted.get(name, ""), Some(3.0), "{name}");
    }
    assert!(counted.get("bytes_in_total", "") > Some(12.0));
    assert_eq!(counted.get("bytes_in_total", ""), counted.get("bytes_out_total", ""));
    assert!(counted.get("connections", r#"listener="native""#) >= Some(1.0));
    assert_eq!(
        (counted.get("publish_refusals_total", ""), counted.get("actor_restarts_total", "")),
        (Some(0.0), Some(0.0))
    );

    // The count of a subscription's failures outlives its parent.
    for kind in ["subscription", "partition"] {
        region.node().tree().walk().iter().find(|actor| actor.kind() == kind).unwrap().inject_panic();
        let restarted = async || scrape().get("actor_restarts_total", kind).filter(|count| *count >= 1.0);
        eventually("the restart was counted", restarted).await;
    }
    assert_eq!(scrape().get("actor_restarts_total", "subscription"), Some(1.0));
}

#[tokio::test]
async fn a_deleted_topic_counts_as_trash_and_no_longer_as_a_backlog() {
    let server = Server::start("serve --region us");
    server.run("produce t", "a\nb\n").ok();
    server.run("consume t -s s --from earliest -n 1", "").ok();
    server.run("topic delete t", "").ok();
    let scrape = || Scrape::of(&server.http_address());
    let is_measured = |scrape: &Scrape| scrape.get("trash_bytes", "") > Some(0.0);
    let measured = eventually("it was measured", async || Some(scrape()).filter(is_measured)).await;
    assert_eq!(measured.get("trash_topics", ""), Some(1.0));
    let has_backlog = || {
        scrape()
            .0
            .iter()
            .any(|(series, _)| series.contains(r#"subscription="s""#) && series.contains("backlog"))
    };
    eventually("its backlog was gone", async || (!has_backlog()).then_some(())).await;

    server.run("trash purge t", "").ok();
    assert_eq!(scrape().get("trash_topics", ""), Some(0.0));
}
