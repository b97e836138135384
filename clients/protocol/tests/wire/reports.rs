//! The replies that are JSON. A text here is what a release sent: it must still be read, and today's report must
//! have each of its fields. A new field goes into a text of its own.

use geminga_protocol::Result;
use geminga_protocol::admin::AdminResponse as Reply;
use geminga_protocol::rpc::Json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const GOLDEN: &str = include_str!("golden/reports.json");

#[track_caller]
fn assert_covers(found: &Value, golden: &Value, place: &str) {
    match (found, golden) {
        (Value::Object(found), Value::Object(fields)) => {
            for (name, field) in fields {
                let place = format!("{place}.{name}");
                assert_covers(found.get(name).unwrap_or_else(|| panic!("{place} is gone")), field, &place);
            }
        }
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            found.iter().zip(items).for_each(|(found, item)| assert_covers(found, item, place));
        }
        _ => assert_eq!(found, golden, "{place}"),
    }
}

/// Checks the texts of the method that is answered by `reply`, and returns its name.
fn check<T: Serialize + DeserializeOwned>(reply: fn(Result<Json<T>>) -> Reply) -> String {
    let described = format!("{:?}", reply(Err(geminga_protocol::Error::invalid(""))));
    let method = described.split('(').next().unwrap();
    let golden: Value = serde_json::from_str(GOLDEN).unwrap();
    for text in golden[method].as_array().unwrap_or_else(|| panic!("{method} has no golden text")) {
        let report = T::deserialize(text).unwrap_or_else(|error| panic!("{method}: {error}"));
        assert_covers(&serde_json::to_value(report).unwrap(), text, method);
    }
    method.into()
}

/// Checks every report, and returns the names of their methods in order.
pub fn check_all() -> Vec<String> {
    vec![
        check(Reply::ClusterStatus),
        check(Reply::DescribeTenant),
        check(Reply::DescribeNamespace),
        check(Reply::DescribeTopic),
        check(Reply::DescribePartition),
        check(Reply::ListRegions),
        check(Reply::GeoStatus),
        check(Reply::HealthReport),
        check(Reply::ListTrash),
        check(Reply::GiveUp),
        check(Reply::ListLosses),
        check(Reply::RecoverCluster),
        check(Reply::Upgrade),
        check(Reply::ListGroups),
        check(Reply::DescribeGroup),
        check(Reply::ListTransactions),
        check(Reply::MirrorStatus),
    ]
}
