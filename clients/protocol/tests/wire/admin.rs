//! The admin service. The replies that are JSON may gain fields, so [`super::reports`] pins those.

use std::time::Duration;

use geminga_protocol::access::{Realm, Right};
use geminga_protocol::admin::*;
use geminga_protocol::messaging::Position;
use geminga_protocol::policy::{Policies, PolicyChange};
use geminga_protocol::rpc::Json;
use geminga_protocol::rpc::frame::FrameReader;
use geminga_protocol::schema::SchemaKind;
use geminga_protocol::{ErrorCode, TopicId};
use serde_json::json;

use super::{assert_pinned, name, partition, reports, schema, schema_info, topic, unpinned, value};

const CALLS: &str = include_str!("golden/admin-calls.txt");
const REPLIES: &str = include_str!("golden/admin-replies.txt");

fn policies() -> Json<Policies> {
    Json(value(json!({"replicas": 5})))
}

fn change() -> Json<PolicyChange> {
    Json(value(json!({"set": {"ttl_ms": "unlimited"}, "unset": ["replicas"]})))
}

#[tokio::test]
async fn calls_keep_their_bytes() {
    use AdminRequest as Call;
    let mut calls = vec![
        Call::ClusterStatus {},
        Call::Decommission { node: "n".into(), leaving: true },
        Call::CreateTenant { name: name("a"), allowed: Some(vec![name("us")]), policies: policies() },
        Call::UpdateTenant { name: name("a"), allowed: Some(Some(vec![name("us")])), change: change() },
        Call::DescribeTenant { name: name("a") },
        Call::ListTenants { after: Some(name("a")) },
        Call::DeleteTenant { name: name("a") },
        Call::CreateNamespace { name: name("a/b"), policies: policies() },
        Call::UpdateNamespace { name: name("a/b"), change: change() },
        Call::DescribeNamespace { name: name("a/b") },
        Call::ListNamespaces { tenant: name("a"), after: Some(name("a/b")) },
        Call::DeleteNamespace { name: name("a/b") },
        Call::CreateTopic { name: topic(), partitions: Some(1), policies: policies() },
        Call::UpdateTopic { name: topic(), partitions: Some(1), change: change() },
        Call::DescribeTopic { name: topic() },
        Call::ListTopics { namespace: name("a/b"), after: Some(topic()) },
        Call::DeleteTopic { name: topic() },
        Call::CreateSubscription {
            topic: topic(),
            name: name("s"),
            start: Position::Earliest,
            replicated: true,
        },
        Call::ListSubscriptions { topic: topic(), after: Some(name("s")) },
        Call::DeleteSubscription { topic: topic(), name: name("s") },
        Call::DescribePartition { partition: partition() },
        Call::MoveCursor {
            partition: partition(),
            name: name("s"),
            change: CursorMove::Seek(Position::Latest),
        },
        Call::MoveCursor { partition: partition(), name: name("s"), change: CursorMove::Skip(3) },
        Call::Compact { partition: partition() },
        Call::Unload { partition: partition() },
        Call::UploadSchema { topic: topic(), schema: schema(SchemaKind::Avro) },
        Call::CheckSchema { topic: topic(), schema: schema(SchemaKind::Avro) },
        Call::GetSchema { topic: topic(), version: Some(1) },
        Call::ListSchemas { topic: topic(), after: Some(1) },
        Call::DeleteSchemas { topic: topic() },
        Call::ListRegions {},
        Call::GeoStatus { topic: Some(topic()) },
        Call::CheckHealth {},
        Call::ListGrants { realm: Realm::Tenant(name("a")) },
        Call::ChangeRights {
            realm: Realm::Namespace(name("a/b")),
            role: name("r"),
            granted: vec![Right::Produce, Right::Consume],
            revoked: vec![Right::Admin],
        },
        Call::HealthReport {},
        Call::ListTrash { after: Some("t".into()) },
        Call::RestoreTopic { name: topic(), id: Some(TopicId(1)), new_name: Some(name("a/b/d")) },
        Call::PurgeTopic { name: topic(), id: Some(TopicId(1)) },
        Call::GiveUp { nodes: vec!["n".into()], accept_loss: true },
        Call::ListLosses {},
        Call::RecoverCluster { force: true },
        Call::Upgrade {},
        Call::ListGroups { namespace: name("a/b"), after: Some(name("g")) },
        Call::DescribeGroup { namespace: name("a/b"), name: name("g") },
        Call::DeleteGroup { namespace: name("a/b"), name: name("g") },
        Call::ListTransactions { namespace: name("a/b"), after: Some(name("0000000000000009")) },
        Call::AbortTransaction { namespace: name("a/b"), id: name("0000000000000009") },
        Call::StartMirror {
            namespace: name("a/b"),
            source: Json(value(json!({
                "brokers": ["k:1"],
                "topics": "t",
                "tls": {"ca": "a", "identity": ["c", "k"]},
                "sasl": {"mechanism": "PLAIN", "user": "u", "password": "p"},
                "registry": {"url": "r", "basic_auth": ["u", "p"]},
            }))),
        },
        Call::MirrorStatus { namespace: name("a/b") },
        Call::StopMirror { namespace: name("a/b") },
        Call::CutOverMirror { namespace: name("a/b"), terms: Json::default() },
    ];
    let home =
        value(json!({"home": "eu", "sync_regions": 3, "min_sync_regions": 2, "failover_after_ms": 1000}));
    for change in [
        GeoChange::Pause { region: name("eu"), paused: true },
        GeoChange::Limit { region: name("eu"), bytes_per_s: Some(1) },
        GeoChange::Retire { region: name("eu"), retired: true },
        GeoChange::Home { namespace: name("a/b"), settings: home },
        GeoChange::Switch { namespace: name("a/b"), to: name("eu"), accept_loss: true },
    ] {
        calls.push(Call::ChangeGeo { change: Json(change) });
    }
    assert_pinned(calls, CALLS).await;
}

#[tokio::test]
async fn replies_keep_their_bytes() {
    use AdminResponse as Reply;
    let mut replies = vec![
        Reply::ListTenants(Ok(vec![name("a")])),
        Reply::ListNamespaces(Ok(vec![name("a/b")])),
        Reply::ListTopics(Ok(vec![topic()])),
        Reply::ListSubscriptions(Ok(vec![name("s")])),
        Reply::UploadSchema(Ok(1)),
        Reply::CheckSchema(Ok(Some(1))),
        Reply::GetSchema(Ok(schema_info())),
        Reply::ListSchemas(Ok(vec![schema_info()])),
        Reply::DeleteSchemas(Ok(1)),
        Reply::CheckHealth(Ok(name("us"))),
        Reply::ListGrants(Ok(Json(value(json!({"r": ["produce", "consume", "admin"]}))))),
    ];
    let done = [
        Reply::Decommission,
        Reply::CreateTenant,
        Reply::UpdateTenant,
        Reply::DeleteTenant,
        Reply::CreateNamespace,
        Reply::UpdateNamespace,
        Reply::DeleteNamespace,
        Reply::CreateTopic,
        Reply::UpdateTopic,
        Reply::DeleteTopic,
        Reply::CreateSubscription,
        Reply::DeleteSubscription,
        Reply::MoveCursor,
        Reply::Compact,
        Reply::Unload,
        Reply::ChangeGeo,
        Reply::ChangeRights,
        Reply::RestoreTopic,
        Reply::PurgeTopic,
        Reply::DeleteGroup,
        Reply::AbortTransaction,
        Reply::StartMirror,
        Reply::StopMirror,
        Reply::CutOverMirror,
    ];
    replies.extend(done.map(|reply| reply(Ok(()))));
    assert_pinned(replies, REPLIES).await;
}

#[test]
fn every_method_is_pinned_and_reports_keep_their_fields() {
    assert_eq!(unpinned::<AdminRequest>(CALLS), [""; 0]);
    assert_eq!(unpinned::<AdminResponse>(REPLIES), reports::check_all());
}

#[tokio::test]
async fn a_call_of_a_retired_method_is_answered_as_unsupported() {
    let group_call = b"\0\0\0\x09\0\0\0\0\x07\x21\x03\x03a/b\x01g";
    let list_brokers = b"\0\0\0\x02\0\0\0\0\x07\x25";
    for frame in [&group_call[..], &list_brokers[..]] {
        let mut reader = FrameReader::new(frame, 1 << 10, Duration::from_secs(1));
        let prefix = reader.prefix().await.unwrap().unwrap();
        let (_, request) = reader.request::<AdminRequest>(prefix).await.unwrap();
        let reply = postcard::to_stdvec(&request.unwrap_err()).unwrap();
        match postcard::from_bytes(&reply).unwrap() {
            AdminResponse::RetiredGroupCall(Err(error)) | AdminResponse::RetiredListBrokers(Err(error)) => {
                assert_eq!(error.code(), ErrorCode::UNSUPPORTED);
            }
            other => panic!("{other:?}"),
        }
    }
}
