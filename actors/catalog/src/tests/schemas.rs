//! The registry in one region.

use geminga_protocol::schema::{Compatibility, SCHEMA_BYTES_MAX, Schema, SchemaKind};

use super::*;

/// A record of these `int` fields. One that ends in `?` has a default.
fn record(fields: &str) -> Schema {
    let field = |name: &str| match name.strip_suffix('?') {
        Some(name) => format!(r#"{{"name":"{name}","type":"int","default":0}}"#),
        None => format!(r#"{{"name":"{name}","type":"int"}}"#),
    };
    let fields = fields.split_whitespace().map(field).collect::<Vec<_>>().join(",");
    Schema::avro(format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#))
}

async fn set_policy(catalog: &Catalog, rule: Compatibility) {
    let change = policies(|set| set.schema_compatibility = Some(rule)).into();
    catalog.update_namespace(&public(), &change).await.unwrap();
}

fn taken<T: std::fmt::Debug>(result: Result<T>) -> char {
    if result.is_ok() {
        return 'y';
    }
    refused(result, ErrorCode::INCOMPATIBLE_SCHEMA, "does not take this schema");
    '-'
}

#[tokio::test]
async fn each_inherited_policy_takes_what_its_name_says() {
    let catalog = catalog();
    set_policy(&catalog, Compatibility::Always).await;
    for fields in ["a", "a? b?"] {
        catalog.upload_schema(&orders(), &record(fields)).await.unwrap();
    }
    let mut schemas = ["a c?", "a c", "c?", "a b"].map(record).to_vec();
    schemas.push(Schema::avro(r#"{"type":"record","name":"R","fields":[{"name":"a","type":"long"}]}"#));
    schemas.push(SchemaKind::String.into());
    let expected = [
        (Compatibility::Always, "yyyyyy", "yyyyyy"),
        (Compatibility::Never, "------", "------"),
        (Compatibility::Backward, "y-yyy-", "y-yyy-"),
        (Compatibility::BackwardTransitive, "y-y-y-", "y-y-y-"),
        (Compatibility::Forward, "yyyy--", "y-yyy-"),
        (Compatibility::ForwardTransitive, "yy-y--", "y-yyy-"),
        (Compatibility::Full, "y-yy--", "y-yyy-"),
        (Compatibility::FullTransitive, "y-----", "y-y-y-"),
    ];
    for (rule, producers, consumers) in expected {
        set_policy(&catalog, rule).await;
        let mut found = (String::new(), String::new());
        for schema in &schemas {
            found.0.push(taken(catalog.check_schema(&orders(), schema).await));
            found.1.push(taken(catalog.consumer_schema(&orders(), schema).await));
        }
        assert_eq!((&*found.0, &*found.1), (producers, consumers), "{rule}");
        assert_eq!(catalog.producer_schema(&orders(), &record("a")).await, Ok(0));
        assert_eq!(catalog.consumer_schema(&orders(), &record("a? b?")).await, Ok(()));
    }
    assert_eq!(catalog.list_schemas(&orders(), None).await.unwrap().len(), 2);
}

#[tokio::test]
async fn brokers_that_race_give_each_schema_one_version() {
    let store = MemoryStore::new();
    let brokers = [broker(&store.client(1), 1), broker(&store.client(2), 2)];
    brokers[0].topic_or_create(&orders()).await.unwrap();
    let schemas: Vec<_> = (0..6).map(|index| record(&format!("f{index}?"))).collect();
    let topic = &orders();
    let tries =
        brokers.iter().flat_map(|broker| schemas.iter().map(|schema| broker.producer_schema(topic, schema)));
    let versions = futures::future::try_join_all(tries).await.unwrap();
    assert_eq!(versions[..6], versions[6..]);
    for (schema, version) in schemas.iter().zip(versions) {
        assert_eq!(brokers[1].schema(topic, Some(version)).await.unwrap().schema, *schema);
    }
    assert_eq!(brokers[0].schema(topic, None).await.unwrap().version, 5);
}

#[tokio::test]
async fn the_first_consumer_registers_unless_only_uploads_may() {
    let catalog = catalog();
    catalog.topic_or_create(&orders()).await.unwrap();
    refused(catalog.schema(&orders(), None).await, ErrorCode::NOT_FOUND, "has no schema");
    catalog.consumer_schema(&orders(), &record("a")).await.unwrap();
    assert_eq!(catalog.schema(&orders(), None).await.unwrap().version, 0);

    let (closed, off) = (name("closed"), policies(|set| set.schema_auto_update = Some(false)));
    catalog.create_topic(&closed, None, off).await.unwrap();
    catalog.consumer_schema(&closed, &record("b")).await.unwrap();
    refused(
        catalog.producer_schema(&closed, &record("a")).await,
        ErrorCode::INCOMPATIBLE_SCHEMA,
        "upload it",
    );
    assert_eq!(catalog.upload_schema(&closed, &record("a")).await, Ok(0));
    assert_eq!(catalog.producer_schema(&closed, &record("a")).await, Ok(0));
}

#[tokio::test]
async fn deleted_versions_stay_readable_until_their_topic_goes() {
    let catalog = catalog();
    catalog.upload_schema(&orders(), &record("a")).await.unwrap();
    assert_eq!(catalog.delete_schemas(&orders()).await, Ok(0));
    refused(catalog.delete_schemas(&orders()).await, ErrorCode::NOT_FOUND, "has no schema");
    assert_eq!(catalog.producer_schema(&orders(), &SchemaKind::String.into()).await, Ok(1));
    assert_eq!(catalog.schema(&orders(), Some(0)).await.unwrap().schema, record("a"));
    refused(catalog.schema(&orders(), Some(u64::MAX)).await, ErrorCode::NOT_FOUND, "no version");
    assert_eq!(catalog.list_schemas(&orders(), None).await.unwrap().len(), 1);

    let old = catalog.topic(&orders()).await.unwrap().id;
    catalog.delete_topic(&orders()).await.unwrap();
    catalog.trash().purge(&all_named(orders())).await.unwrap();
    for chore in catalog.chores(None).await.unwrap() {
        catalog.finish_chore(&chore).await.unwrap();
    }
    assert_eq!(catalog.0.local.metadata.list_keys("schemas/", None, 9).await.unwrap().items, []);
    assert_eq!(catalog.upload_schema(&orders(), &record("b")).await, Ok(0));
    refused(catalog.check_topic_id(&orders(), old).await, ErrorCode::NOT_FOUND, "was deleted");
}

#[tokio::test]
async fn the_largest_schemas_are_stored_and_listed_in_pages() {
    let catalog = catalog();
    for index in 0..3 {
        let text = String::from_utf8(record(&format!("f{index}?")).data.into()).unwrap();
        let padded = " ".repeat(SCHEMA_BYTES_MAX - text.len()) + &text;
        assert_eq!(catalog.upload_schema(&orders(), &Schema::avro(padded)).await, Ok(index));
    }
    for (after, count) in [(None, 2), (Some(1), 1), (Some(2), 0)] {
        assert_eq!(catalog.list_schemas(&orders(), after).await.unwrap().len(), count);
    }
}
