//! Policies in Pulsar's units, and what they come to in ours.

use serde_json::json;

use super::*;

const NAMESPACE: &str = "namespaces/public/default";

#[tokio::test]
async fn each_policy_is_set_read_back_inherited_and_removed() {
    let region = TestRegion::start().await;
    let (rest, admin) = (Rest::of(&region), region.client().await.admin());
    rest.change("PUT ~/t", "");
    let quota = json!({"limit": 9, "limitSize": 9, "limitTime": -1, "policy": "consumer_backlog_eviction"});
    let cases = [
        ("replication", "replication", json!(["us"]), json!({"regions": ["us"]})),
        (
            "retention",
            "retention",
            json!({"retentionTimeInMinutes": 2, "retentionSizeInMB": 3}),
            json!({"retention_ms": 120_000, "retention_bytes": 3 << 20}),
        ),
        (
            "retention",
            "retention",
            json!({"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}),
            json!({"retention_ms": "unlimited", "retention_bytes": "unlimited"}),
        ),
        ("messageTTL", "messageTTL", json!(5), json!({"ttl_ms": 5000})),
        ("messageTTL", "messageTTL", json!(0), json!({"ttl_ms": "unlimited"})),
        ("backlogQuota", "backlogQuota", quota, json!({"backlog_bytes": 9, "backlog_action": "drop-oldest"})),
        ("deduplication", "deduplicationEnabled", json!(true), json!({"deduplication": true})),
        (
            "schemaCompatibilityStrategy",
            "schemaCompatibilityStrategy",
            json!("FORWARD_TRANSITIVE"),
            json!({"schema_compatibility": "forward-transitive"}),
        ),
        ("compactionThreshold", "compactionThreshold", json!(7), json!({"compaction_bytes": 7})),
        (
            "maxUnackedMessagesPerConsumer",
            "maxUnackedMessagesOnConsumer",
            json!(8),
            json!({"unacked_messages": 8}),
        ),
        (
            "publishRate",
            "publishRate",
            json!({"publishThrottlingRateInMsg": 4, "publishThrottlingRateInByte": -1}),
            json!({"publish_messages_per_s": 4, "publish_bytes_per_s": "unlimited"}),
        ),
        (
            "subscriptionDispatchRate",
            "subscriptionDispatchRate",
            json!({"dispatchThrottlingRateInMsg": -1, "dispatchThrottlingRateInByte": 6, "ratePeriodInSecond": 1}),
            json!({"dispatch_messages_per_s": "unlimited", "dispatch_bytes_per_s": 6}),
        ),
        (
            "persistence",
            "persistence",
            json!({"bookkeeperEnsemble": 3, "bookkeeperWriteQuorum": 3, "bookkeeperAckQuorum": 2}),
            json!({"replicas": 3, "ack_quorum": 2}),
        ),
    ];
    for (on_namespace, on_topic, theirs, ours) in cases {
        let (on_namespace, on_topic) = (format!("{NAMESPACE}/{on_namespace}"), format!("~/t/{on_topic}"));
        let read = |path: &str, query: &str| match path.ends_with("backlogQuota") {
            true => rest.get(&format!("{path}Map{query}"))["destination_storage"].clone(),
            false => rest.send(&format!("GET {path}{query}"), "").1,
        };
        rest.change(&format!("POST {on_namespace}"), &theirs.to_string());
        assert_eq!(json!(admin.describe_namespace("public/default").await.unwrap().policies), ours);
        assert_eq!(
            [read(&on_namespace, ""), read(&on_topic, "?applied=true")],
            [theirs.clone(), theirs.clone()]
        );
        assert_eq!(read(&on_topic, ""), Value::Null, "{on_topic}");
        rest.change(&format!("DELETE {on_namespace}"), "");
        assert_eq!(json!(admin.describe_namespace("public/default").await.unwrap().policies), json!({}));

        rest.change(&format!("PUT {on_topic}"), &theirs.to_string());
        assert_eq!(
            (json!(admin.topic_config("t").await.unwrap().policies), read(&on_topic, "")),
            (ours, theirs)
        );
        rest.change(&format!("DELETE {on_topic}"), "");
    }
    rest.change("POST ~/t/messageTTL?messageTTL=3", "");
    assert_eq!(json!(admin.topic_config("t").await.unwrap().policies), json!({"ttl_ms": 3000}));
    assert_eq!(rest.get(&format!("{NAMESPACE}/schemaCompatibilityStrategy")), "UNDEFINED");
}

#[tokio::test]
async fn a_namespace_is_made_from_a_document_and_shown_as_one() {
    let region = TestRegion::start().await;
    let rest = Rest::of(&region);
    let wanted = json!({
        "replication_clusters": ["us"],
        "retention_policies": {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0},
        "message_ttl_in_seconds": 60,
        "backlog_quota_map": {
            "destination_storage": {"limit": 5, "limitSize": 5, "limitTime": -1, "policy": "producer_request_hold"},
        },
        "schema_compatibility_strategy": "BACKWARD",
        "is_allow_auto_update_schema": false,
    });
    let mut sent = wanted.clone();
    sent["auth_policies"] = json!({"namespace_auth": {}, "destination_auth": {}});
    sent["offload_threshold"] = json!(-1);
    sent["subscription_auth_mode"] = json!("None");
    rest.change("PUT namespaces/public/full", &sent.to_string());
    assert_eq!(rest.get("namespaces/public/full"), wanted);
}

#[tokio::test]
async fn a_setting_that_would_not_be_kept_is_refused_by_name() {
    let region = TestRegion::start().await;
    let rest = Rest::of(&region);
    let cases = [
        ("backlogQuota", r#"{"limitSize":1,"limitTime":60,"policy":"producer_exception"}"#, "limitTime"),
        ("backlogQuota", r#"{"limitSize":1,"policy":"producer_pause"}"#, "producer_pause"),
        ("backlogQuota?backlogQuotaType=message_age", "{}", "backlogQuotaType"),
        ("retention", r#"{"retentionTimeInMinutes":60,"retentionSizeInMB":0}"#, "both 0"),
        (
            "persistence",
            r#"{"bookkeeperEnsemble":5,"bookkeeperWriteQuorum":3,"bookkeeperAckQuorum":2}"#,
            "Ensemble",
        ),
        ("subscriptionDispatchRate", r#"{"ratePeriodInSecond":10}"#, "ratePeriodInSecond"),
        ("messageTTL", "-5", "-5"),
        ("replication", r#"["mars"]"#, "mars"),
    ];
    for (policy, body, words) in cases {
        rest.refuses(412, &format!("POST {NAMESPACE}/{policy}"), body, words);
    }
    rest.refuses(
        400,
        &format!("PUT {NAMESPACE}/schemaCompatibilityStrategy"),
        r#""SOME""#,
        "FULL_TRANSITIVE",
    );
    rest.refuses(400, &format!("POST {NAMESPACE}/retention"), "{}", "retentionTimeInMinutes");
    let namespace = region.client().await.admin().describe_namespace("public/default").await.unwrap();
    assert_eq!(json!(namespace.policies), json!({}));
}
