//! Records that nodes of different versions share.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::{Error, MemoryStore, MetadataStore, View};

/// Whatever another version wrote.
#[derive(Debug, Serialize, Deserialize)]
struct Any<const VERSION: u32>(Value);

impl<const VERSION: u32> Record for Any<VERSION> {
    const KIND: &'static str = "anything";
    const VERSION: u32 = VERSION;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Shelf {
    #[serde(alias = "former_label", skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    by_name: BTreeMap<String, Book>,
    pile: Vec<Book>,
    side: Side,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Book {
    pages: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Side {
    #[default]
    Left,
}

impl Record for Shelf {
    const KIND: &'static str = "shelf";
}

async fn holding<const VERSION: u32>(json: Value) -> Metadata {
    let metadata = Metadata::in_memory();
    metadata.txn().put("a/key", &Any::<VERSION>(json)).commit().await.unwrap().committed().unwrap();
    metadata
}

/// Writes a record back at the revision that was read, and returns what the store then has.
async fn replace(metadata: &Metadata, revision: Revision, shelf: &Shelf) -> Value {
    let txn = metadata.scoped("a").txn().put("key", shelf).when_at("key", revision);
    txn.commit().await.unwrap().committed().unwrap();
    metadata.get::<Any<1>>("a/key").await.unwrap().unwrap().value.0
}

#[tokio::test(start_paused = true)]
async fn unknown_fields_survive_a_change_at_any_depth_and_go_with_what_held_them() {
    let metadata = holding::<1>(json!({
        "label": "old", "colour": "red",
        "by_name": {"kept": {"pages": 1, "isbn": 11}, "removed": {"pages": 2, "isbn": 22}},
        "pile": [{"pages": 3, "isbn": 33}, {"pages": 4, "isbn": 44}],
    }))
    .await;
    let mut shelf = metadata.get::<Shelf>("a/key").await.unwrap().unwrap();
    shelf.value.label = None;
    shelf.value.by_name = [("kept".into(), Book { pages: 9 })].into();
    shelf.value.pile = vec![Book { pages: 4 }, Book { pages: 5 }];
    let expected = json!({
        "colour": "red", "side": "Left",
        "by_name": {"kept": {"pages": 9, "isbn": 11}},
        "pile": [{"pages": 4, "isbn": 44}, {"pages": 5}],
    });
    assert_eq!(replace(&metadata, shelf.revision, &shelf.value).await, expected);
}

#[tokio::test(start_paused = true)]
async fn they_survive_whichever_way_the_record_was_read_and_however_often_it_is_written() {
    for by_view in [false, true] {
        let metadata = holding::<1>(json!({"colour": "red"})).await;
        let read = match by_view {
            true => View::<Shelf>::new(metadata.clone(), "a/").refresh().await.unwrap()["key"].clone(),
            false => metadata.list_all::<Shelf>("a/").await.unwrap().remove(0).1,
        };
        let txn = metadata.txn().when_at("a/key", read.revision).put("a/key", &read.value);
        let revision = txn.commit().await.unwrap().committed().unwrap();
        assert_eq!(replace(&metadata, revision, &read.value).await["colour"], "red");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_deleted_or_overwritten_unread_leaves_no_fields_to_the_next() {
    for is_deleted in [false, true] {
        let metadata = holding::<1>(json!({"colour": "red"})).await;
        let read = metadata.get::<Shelf>("a/key").await.unwrap().unwrap();
        let mut txn = metadata.txn();
        if is_deleted {
            txn = txn.when_at("a/key", read.revision).delete("a/key");
        }
        txn.put("a/key", &Shelf::default()).commit().await.unwrap().committed().unwrap();
        assert_eq!(metadata.get::<Any<1>>("a/key").await.unwrap().unwrap().value.0.get("colour"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_known_field_under_its_former_name_is_not_carried() {
    let metadata = holding::<1>(json!({"colour": "red"})).await;
    metadata.get::<Shelf>("a/key").await.unwrap();
    let txn = metadata.txn().put("a/key", &Any::<1>(json!({"former_label": "old"})));
    let revision = txn.commit().await.unwrap().committed().unwrap();
    assert_eq!(replace(&metadata, revision, &Shelf::default()).await.get("former_label"), None);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_variant_is_refused_by_name_and_not_as_damage() {
    let refusal = holding::<1>(json!({"side": "Above"})).await.get::<Shelf>("a/key").await.unwrap_err();
    assert!(matches!(&refusal, Error::Unsupported(why) if why.contains("`Above`")), "{refusal:?}");
    let damage = holding::<1>(json!({"side": 7})).await.get::<Shelf>("a/key").await.unwrap_err();
    assert!(matches!(damage, Error::Damaged(_)), "{damage:?}");
}

/// Version 2 counted seconds, version 3 renamed that field, and version 4 counts milliseconds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wait {
    millis: u64,
}

impl Record for Wait {
    const KIND: &'static str = "wait";
    const VERSION: u32 = 4;

    fn upgrade(version: u32, mut json: Value) -> Option<Value> {
        let fields = json.as_object_mut()?;
        let (name, value) = match version {
            2 => ("seconds", fields.remove("time")?),
            3 => ("millis", (fields.remove("seconds")?.as_u64()? * 1000).into()),
            _ => return None,
        };
        fields.insert(name.into(), value);
        Some(json)
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_version_is_brought_up_step_by_step_and_written_as_todays() {
    let store = MemoryStore::new();
    let metadata = Metadata::new(store.clone());
    let old = Any::<2>(json!({"time": 7, "why": "x"}));
    metadata.txn().put("key", &old).commit().await.unwrap().committed().unwrap();
    let read = metadata.get::<Wait>("key").await.unwrap().unwrap();
    assert_eq!(read.value, Wait { millis: 7000 });
    let txn = metadata.txn().when_at("key", read.revision).put("key", &read.value);
    txn.commit().await.unwrap().committed().unwrap();
    assert_eq!(store.get("key").await.unwrap().unwrap().value, r#"4 {"millis":7000,"why":"x"}"#);

    let refusal = holding::<1>(json!({})).await.get::<Wait>("a/key").await.unwrap_err();
    assert!(matches!(&refusal, Error::Unsupported(why) if why.contains("has version 1")), "{refusal:?}");
}
