//! Kafka Streams, through the loss of a region and its return, and exactly once through the loss of a broker.

use std::path::Path;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Process, Server, skip};
use geminga_metadata::testing::Etcd;

use super::java::Java;

/// `Counting.java`, which says what it prints.
struct Counting(Java);

impl Counting {
    fn run(&self, command: &str, region: &Server, more: &str) -> String {
        let mut java = self.0.class("Counting");
        java.args([command, &region.kafka_address(0)]).args(more.split_whitespace());
        Process::run(&mut java, "").ok().trim_end().into()
    }

    fn count(&self, region: &Server, disk: &str, amounts: &str) -> String {
        self.run("count", region, &format!("{disk} {amounts}"))
    }

    fn changelog(&self, region: &Server) -> String {
        self.run("changelog", region, "")
    }
}

fn ship(from: &Server, to: &str) {
    from.run(&format!("geo status --wait-for {to}"), "").ok();
}

#[tokio::test]
async fn a_count_loses_nothing_when_a_lost_region_returns_with_what_it_had_not_shipped() {
    let app = match Java::find() {
        Ok(java) => Counting(java),
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    app.0.compile(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kafka/streams/Counting.java")]);
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    us.run("namespace update public/default --regions us,eu", "").ok();
    us.run("topic create events --partitions 1", "").ok();

    assert_eq!(app.count(&us, "first", "clicks=100 early=7"), "{clicks=100, early=7}");
    ship(&us, "eu");
    us.run("geo pause eu", "").ok();
    assert_eq!(app.count(&us, "first", "clicks=5"), "{clicks=105, early=7}");
    us.kill();
    assert_eq!(app.count(&eu, "second", "clicks=1000 late=3"), "{clicks=1100, early=7, late=3}");

    // Now eu gets the 5 clicks, the count of 105 and the commit after them. The count must lose to 1,100, and so the
    // commit must not count either.
    us.restart();
    us.run("geo resume eu", "").ok();
    ship(&us, "eu");
    ship(&eu, "us");
    assert_eq!([app.changelog(&us), app.changelog(&eu)], ["{clicks=1100, early=7, late=3}"; 2]);
    assert_eq!(app.count(&eu, "third", "clicks=1"), "{clicks=1106, early=7, late=3}");
    ship(&eu, "us");
    assert_eq!([app.changelog(&us), app.changelog(&eu)], ["{clicks=1106, early=7, late=3}"; 2]);

    for region in [&us, &eu] {
        region.run("topic compact counting-counts-changelog", "").ok();
    }
    assert_eq!(app.count(&us, "fourth", "clicks=1"), "{clicks=1107, early=7, late=3}");
}

#[tokio::test]
async fn exactly_once_counts_are_exact_when_the_coordinating_broker_is_killed_under_load() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    java.compile(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kafka/streams/ExactlyOnce.java")]);
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    for topic in ["words", "counts"] {
        cluster.run(&format!("topic create {topic} --partitions 4"), "").ok();
    }
    let addresses: Vec<_> = cluster.brokers.iter().map(|broker| broker.kafka_address(0)).collect();
    let mut app = Process::spawn(java.class("ExactlyOnce").arg(addresses.join(",")));

    let asked = app.wait_for_stdout(" now");
    let coordinator =
        addresses.iter().position(|address| asked.contains(&format!("please kill {address} now")));
    cluster.brokers[coordinator.expect("it names one of the brokers")].kill();
    app.write("done\n");
    let printed = app.wait().ok();
    assert!(printed.contains("are exact"), "{printed}");
}
