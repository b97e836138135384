//! Subscriptions, stats, compaction and unloading.

use std::collections::BTreeSet;

use geminga_client::{Position, SubscriptionType};
use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Server, eventually, within};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_subscription_is_made_moved_and_deleted() {
    let region = TestRegion::start().await;
    let (rest, client) = (Rest::of(&region), region.client().await);
    rest.change("PUT ~/t/subscription/before", "");
    publish(&client, "t", 0, 10).await;
    rest.change(
        "PUT ~/t/subscription/a%2Fb?replicated=true",
        r#"{"ledgerId":-1,"entryId":-1,"partitionIndex":-1}"#,
    );
    rest.change("PUT ~/t/subscription/s", &format!(r#"{{"ledgerId":{0},"entryId":{0}}}"#, i64::MAX));
    rest.refuses(409, "PUT ~/t/subscription/s", "", "exists");
    assert_eq!(rest.get("~/t/subscriptions"), json!(["a/b", "before", "s"]));
    let stat = |name: &str, field: &str| rest.get("~/t/stats")["subscriptions"][name][field].clone();
    assert_eq!(["a/b", "before", "s"].map(|name| stat(name, "msgBacklog")), [10, 10, 0]);
    assert_eq!(["a/b", "s"].map(|name| stat(name, "isReplicated")), [true, false]);

    for (request, body, backlog) in [
        ("resetcursor/0", "", 10),
        ("skip/3", "", 7),
        ("resetcursor", r#"{"ledgerId":0,"entryId":8,"batchIndex":-1}"#, 2),
        ("resetcursor", r#"{"ledgerId":0,"entryId":4,"excluded":true}"#, 5),
        ("skip_all", "", 0),
    ] {
        rest.change(&format!("POST ~/t/subscription/s/{request}"), body);
        assert_eq!(stat("s", "msgBacklog"), backlog, "{request}");
    }
    let from_pulsar = r#"{"ledgerId":1234,"entryId":4}"#;
    rest.refuses(412, "POST ~/t/subscription/a%2Fb/resetcursor", from_pulsar, "not one of Geminga's");
    rest.refuses(412, "PUT ~/t/subscription/new", from_pulsar, "not one of Geminga's");
    rest.refuses(404, "POST ~/t/subscription/nobody/skip_all", "", "no subscription");
    rest.refuses(404, "POST namespaces/public/default/clearBacklog/nobody", "", "no topic of");
    rest.change("POST namespaces/public/default/clearBacklog/before", "");
    assert_eq!(["a/b", "before"].map(|name| stat(name, "msgBacklog")), [10, 0]);

    let builder = client.consumer::<String>("t", "a/b").kind(SubscriptionType::Failover);
    let mut consumer = builder.name("c").prefetch_messages(100).open().await.unwrap();
    for _ in 0..10 {
        within(consumer.receive()).await.unwrap();
    }
    let shown = ["type", "activeConsumerName", "unackedMessages"].map(|field| stat("a/b", field));
    assert_eq!(shown, [json!("Failover"), json!("c"), json!(10)]);
    rest.refuses(412, "DELETE ~/t/subscription/a%2Fb", "", "has consumers");
    rest.change("DELETE ~/t/subscription/a%2Fb?force=true", "");
    rest.change("DELETE ~/t/subscription/s", "");
    assert_eq!(rest.get("~/t/subscriptions"), json!(["before"]));
}

#[tokio::test]
async fn an_unload_ends_the_partition_and_its_clients_go_on() {
    let region = TestRegion::start().await;
    let (rest, client) = (Rest::of(&region), region.client().await);
    let mut consumer = client.consumer::<String>("t", "s").start(Position::Earliest).open().await.unwrap();
    let producer = client.producer::<String>("t").name("p").open().await.unwrap();
    assert_eq!(rest.get("~/t/stats")["publishers"], json!([{"producerName": "p", "accessMode": "Shared"}]));
    for path in ["~/t/unload", "namespaces/public/default/unload"] {
        producer.send("before").await.unwrap().await.unwrap();
        let serving = region.node().broker().unwrap().serving();
        rest.change(&format!("PUT {path}"), "");
        assert!(serving.len() == 1 && region.node().broker().unwrap().serving() != serving);
        producer.send(path).await.unwrap().await.unwrap();
        while within(consumer.receive()).await.unwrap().value().unwrap().unwrap() != path {}
    }
    assert_eq!(rest.get("~/t/stats")["msgInCounter"], 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_broker_answers_for_partitions_on_the_others() {
    let cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let [rest, other] = [0, 1].map(|index| Rest(cluster.brokers[index].http_address()));
    Rest(cluster.storage[0].http_address()).refuses(503, "GET tenants", "", "no broker");
    rest.change("PUT ~/t/partitions", "2");
    other.change("PUT ~/t/subscription/s", "");
    let client = cluster.client().await;
    publish(&client, "t", 0, 4).await;
    publish(&client, "t", 1, 6).await;

    let stats = rest.get("~/t/partitioned-stats");
    let each: Vec<_> = stats["partitions"].as_object().unwrap().values().collect();
    assert_eq!(each.iter().map(|one| one["ownerBroker"].as_str()).collect::<BTreeSet<_>>().len(), 2);
    assert_eq!([&stats["metadata"]["partitions"], &stats["subscriptions"]["s"]["msgBacklog"]], [2, 10]);
    let size = |stats: &Value| stats["storageSize"].as_u64().filter(|size| *size > 0).unwrap();
    assert_eq!(size(&stats), size(each[0]) + size(each[1]));
    assert_eq!(other.get("~/t/partitioned-stats?perPartition=false")["partitions"], json!({}));
    rest.refuses(404, "GET ~/t/stats", "", "partitioned-stats");
    rest.refuses(405, "POST ~/t/subscription/s/skip/1", "", "TOPIC-partition-N");

    rest.change("POST ~/t-partition-0/subscription/s/skip/1", "");
    rest.change("POST ~/t-partition-1/subscription/s/skip/2", "");
    rest.change("PUT ~/t/unload", "");
    let backlog = |index| {
        other.get(&format!("~/t-partition-{index}/stats"))["subscriptions"]["s"]["msgBacklog"].clone()
    };
    assert_eq!([0, 1].map(backlog), [3, 4]);

    assert_eq!(rest.get("~/t/compaction"), json!({"status": "NOT_RUN", "lastError": ""}));
    rest.change("PUT ~/t/compaction", "");
    let ended =
        async || Some(rest.get("~/t/compaction")["status"].clone()).filter(|status| status != "RUNNING");
    assert_eq!(eventually("compaction ended", ended).await, "SUCCESS");
    assert_eq!(other.get("~/t-partition-1/compaction")["status"], "SUCCESS");
    assert_eq!(cluster.run("read t --compacted --partition 1", "").ok(), "4\n5\n");
}

#[tokio::test]
async fn stats_show_what_another_region_lacks() {
    let server = Server::start("dev --regions us,eu");
    let (rest, client) = (Rest(server.http_address()), Client::connect(&server.url()).await.unwrap());
    let shows = async |connected: bool, backlog: u64| {
        let link = &rest.get("~/t/stats")["replication"]["eu"];
        (link["connected"] == connected && link["replicationBacklog"] == backlog).then_some(())
    };
    rest.change("PUT ~/t", "");
    client.admin().pause_link("eu").await.unwrap();
    eventually("the link was paused", async || shows(false, 0).await).await;
    publish(&client, "t", 0, 3).await;
    eventually("the backlog showed", async || shows(false, 3).await).await;
    client.admin().resume_link("eu").await.unwrap();
    eventually("the backlog was shipped", async || shows(true, 0).await).await;
}
