//! Clusters, tenants, namespaces, topics' names, and what is refused.

use serde_json::json;

use super::*;

#[tokio::test]
async fn tenants_and_namespaces_come_and_go() {
    let region = TestRegion::start().await;
    let rest = Rest::of(&region);
    assert_eq!(rest.get("clusters"), json!(["us"]));
    assert_eq!(rest.get("clusters/us")["serviceUrl"], format!("http://{}", rest.0));
    rest.refuses(404, "GET clusters/eu", "", "no cluster eu");

    rest.refuses(412, "PUT tenants/acme", r#"{"allowedClusters":["eu"]}"#, "no region eu");
    rest.refuses(412, "PUT tenants/acme", r#"{"owners":["bob"],"allowedClusters":["us"]}"#, "owners");
    rest.change("PUT tenants/acme", r#"{"adminRoles":[],"allowedClusters":["us"]}"#);
    rest.refuses(409, "PUT tenants/acme", "", "exists");
    rest.refuses(412, "POST tenants/acme", r#"{"allowedClusters":[]}"#, "at least one");
    assert_eq!(rest.get("tenants"), json!(["acme", "public"]));
    assert_eq!(rest.get("tenants/acme"), json!({"adminRoles": [], "allowedClusters": ["us"]}));

    rest.refuses(404, "PUT namespaces/nobody/shop", "", "tenant nobody");
    rest.refuses(412, "PUT namespaces/acme/a%20b", "", "not a valid");
    rest.change("PUT namespaces/acme/shop", "");
    rest.refuses(409, "PUT namespaces/acme/shop", "", "exists");
    assert_eq!(rest.get("namespaces/acme"), json!(["acme/shop"]));
    rest.change("PUT persistent/acme/shop/t", "");
    rest.refuses(409, "DELETE tenants/acme", "", "still has namespaces");
    rest.refuses(409, "DELETE namespaces/acme/shop?force=false", "", "still has topics");
    rest.refuses(405, "DELETE namespaces/acme/shop?force=true", "", "force");
    for path in ["persistent/acme/shop/t", "namespaces/acme/shop", "tenants/acme"] {
        rest.change(&format!("DELETE {path}"), "");
        rest.refuses(404, &format!("DELETE {path}"), "", "does not exist");
    }
}

#[tokio::test]
async fn a_deleted_topic_is_restored_with_its_deleted_namespace_and_tenant() {
    let region = TestRegion::start().await;
    let (rest, client) = (Rest::of(&region), region.client().await);
    rest.change("PUT tenants/acme", r#"{"allowedClusters":["us"]}"#);
    rest.change("PUT namespaces/acme/shop", "");
    rest.change("POST namespaces/acme/shop/messageTTL", "7200");
    publish(&client, "acme/shop/t", 0, 5).await;
    for path in ["persistent/acme/shop/t?force=true", "namespaces/acme/shop", "tenants/acme"] {
        rest.change(&format!("DELETE {path}"), "");
    }

    client.admin().restore_topic("acme/shop/t", None, None).await.unwrap();
    assert_eq!(rest.get("tenants/acme")["allowedClusters"], json!(["us"]));
    assert_eq!(rest.get("namespaces/acme/shop/messageTTL"), json!(7200));
    let partition = client.admin().describe_partition("acme/shop/t", 0).await.unwrap();
    assert_eq!((partition.start_offset, partition.end_offset), (0, 5));
}

#[tokio::test]
async fn topics_are_named_and_counted_as_in_pulsar() {
    let region = TestRegion::start().await;
    let rest = Rest::of(&region);
    rest.change("PUT ~/plain", "{}");
    rest.change("PUT ~/wide/partitions?createLocalTopicOnly=false", "1");
    rest.change("PUT non-persistent/public/default/live/partitions", r#"{"partitions":1,"properties":null}"#);
    rest.refuses(409, "PUT ~/plain/partitions", "2", "exists");
    rest.refuses(406, "PUT ~/none/partitions", "0", "1 to 10000");
    rest.change("POST ~/wide/partitions", "2");
    rest.refuses(422, "POST ~/wide/partitions", "1", "only grow");
    rest.refuses(409, "POST ~/plain/partitions", "2", "not a partitioned");

    let full = |name| format!("persistent://public/default/{name}");
    let persistent = json!(["plain", "wide-partition-0", "wide-partition-1"].map(full));
    assert_eq!(
        (rest.get("~"), rest.get("namespaces/public/default/topics")),
        (persistent.clone(), persistent)
    );
    assert_eq!(rest.get("~/partitioned"), json!([full("wide")]));
    let live = json!(["non-persistent://public/default/live-partition-0"]);
    assert_eq!(rest.get("namespaces/public/default/topics?mode=NON_PERSISTENT"), live);
    assert_eq!(rest.get("namespaces/public/default/topics?mode=ALL").as_array().unwrap().len(), 4);

    let count =
        |name| rest.get(&format!("~/{name}/partitions?checkAllowAutoCreation=true"))["partitions"].clone();
    assert_eq!(["plain", "wide", "wide-partition-1", "new"].map(count), [0, 2, 0, 0]);
    rest.refuses(404, "GET ~/new/partitions", "", "does not exist");
    rest.refuses(404, "GET ~/wide-partition-2/partitions", "", "no partition 2");
    let three = r#"{"allowAutoTopicCreation":true,"topicType":"partitioned","defaultNumPartitions":3}"#;
    rest.change("POST namespaces/public/default/autoTopicCreation", three);
    assert_eq!(count("new"), 3);

    rest.refuses(404, "DELETE ~/wide", "", "is a partitioned");
    rest.refuses(405, "DELETE ~/wide-partition-0", "", "whole topic");
    let _producer = region.client().await.producer::<String>("wide").open().await.unwrap();
    rest.refuses(412, "DELETE ~/wide/partitions", "", "has producers");
    rest.change("DELETE ~/wide/partitions?force=true", "");
    assert_eq!(rest.get("~/partitioned"), json!([full("new")]));
}

#[tokio::test]
async fn what_is_lacking_or_malformed_is_refused_and_changes_nothing() {
    let region = TestRegion::start().await;
    let rest = Rest::of(&region);
    for request in [
        "GET brokers/us",
        "POST ~/t/permissions/bob",
        "POST namespaces/public/default/maxProducersPerTopic",
        "POST ~/t/terminate",
        "POST ~/t/subscription/s/expireMessages/5",
        "DELETE clusters/us",
    ] {
        rest.refuses(501, request, "", &request.replace('~', TOPICS).replace(' ', " /admin/v2/"));
    }
    rest.refuses(501, "PUT clusters/eu", "{}", "registers itself");
    rest.refuses(412, "PUT ~/t/partitions?createLocalTopicOnly=true", "2", "createLocalTopicOnly");
    rest.refuses(412, "PUT ~/t", r#"{"owner":"me"}"#, "properties");
    rest.refuses(412, "PUT namespaces/public/n", r#"{"encryption_required":true}"#, "encryption_required");
    rest.refuses(400, "PUT ~/t/partitions", "two", "not JSON");
    rest.refuses(400, "PUT ~/t/partitions", "", "number of partitions");
    rest.refuses(400, "PUT ~/t/partitions", &"[".repeat(100_000), "not JSON");
    rest.refuses(400, "PUT ~/%ff", "", "UTF-8");
    rest.refuses(413, "PUT ~/t", &" ".repeat((2 << 20) + 1), "at most");
    assert_eq!((rest.get("~"), rest.get("namespaces/public")), (json!([]), json!(["public/default"])));
}
