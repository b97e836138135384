//! The stored records, pinned. A text here changes only by gaining a field.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Definition, Deletion, Tombstone, Trashed};

#[track_caller]
fn pinned<T: Serialize + DeserializeOwned>(text: &str) -> T {
    let record: T = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::to_string(&record).unwrap(), text);
    record
}

const DEFINITION: &str = concat!(
    r#"{"policies":{"retention_ms":"unlimited","trash_ms":5},"#,
    r#""topic":{"id":1,"incarnation":2,"partitions":3,"partitioned":true},"shared":true,"#,
    r#""ancestry":{"incarnation":0,"roots":[7],"forgotten":0,"edits":[{"number":1,"id":7,"digest":9},"#,
    r#"{"number":2,"id":8,"digest":9,"changed":["trash_ms"],"merged":true}]},"#,
    r#""restored_from":[{"topic":"a/b/c","id":1}]}"#,
);

#[test]
fn records_are_read_and_written_as_they_were_stored() {
    pinned::<Definition>(DEFINITION);
    pinned::<Tombstone>(r#"{"incarnation":1}"#);
    pinned::<Tombstone>(r#"{"incarnation":1,"recorded":true}"#);
    pinned::<Tombstone>(r#"{"incarnation":null,"last":{"policies":{},"shared":true}}"#);
    for fate in [r#""trashed""#, r#""purged""#, r#"{"restored":{"topic":"a/b/c","id":2}}"#] {
        pinned::<Deletion>(&format!(r#"{{"fate":{fate},"trash_ms":5,"at":6,"region":"us"}}"#));
    }
    pinned::<Trashed>(&format!(
        concat!(
            r#"{{"topic":"a/b/c","id":1,"incarnation":2,"definition":{},"inherited":{{"replicas":5}},"#,
            r#""parents":[0,4],"trash_ms":5,"at":6,"region":"us","late":true,"order":7,"seen":8,"#,
            r#""size":{{"ledgers":2,"bytes":9}}}}"#,
        ),
        DEFINITION
    ));
}

#[test]
fn the_digest_of_settings_covers_what_the_first_version_sees() {
    let digest = pinned::<Definition>(DEFINITION).settings().digest();
    assert_eq!(digest, crc_fast::crc32_iscsi(br#"[["retention_ms","unlimited"]]"#));
}
