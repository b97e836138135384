//! The stored records, pinned. A text here changes only by gaining a field.

use geminga_metadata::Record;
use geminga_metadata::testing::migrated;

use super::*;

/// Of a record of version 1.
#[track_caller]
fn pinned<T: Record>(json: &str) -> T {
    geminga_metadata::testing::pinned(&format!("1 {json}"))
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
            r#""parents":[0,4],"trash_ms":5,"at":6,"region":"us","late":true,"deleted":3,"order":7,"seen":8,"#,
            r#""size":{{"ledgers":2,"bytes":9,"last_append":4}}}}"#,
        ),
        DEFINITION
    ));
}

#[test]
fn the_digest_of_settings_covers_what_the_first_version_sees() {
    let digest = pinned::<Definition>(DEFINITION).settings().digest();
    assert_eq!(digest, crc_fast::crc32_iscsi(br#"[["retention_ms","unlimited"]]"#));
}

#[test]
fn configuration_of_the_first_release_is_written_as_it_was() {
    pinned::<Definition>(concat!(
        r#"{"policies":{"regions":["us"],"replicas":5},"allowed_regions":["us"],"#,
        r#""grants":{"r":["produce","consume","admin"]},"shared":false}"#
    ));
    pinned::<Definition>(concat!(
        r#"{"policies":{},"topic":{"id":1,"incarnation":2,"partitions":3,"partitioned":false},"#,
        r#""schemas":{"fingerprints":[4,5],"deleted":1},"shared":true}"#
    ));
    pinned::<Definition>(r#"{"policies":{},"has_unpartitioned_consumers":true,"shared":false}"#);
    pinned::<LastNamesake>(r#"{"topic":"public/default/t","id":1,"earlier":2,"deletion":3}"#);
    pinned::<NamesakeSweep>(r#"{"deletions":3,"after":"a"}"#);
    pinned::<Named>(r#""a/b/c""#);
    pinned::<Named>(r#""a/b/$coordinators""#);
    pinned::<InternalTopic>(r#"{"id":1}"#);
    pinned::<StoredSchema>(r#"{"kind":"key-value","base64":"AQ==","properties":{"k":"v"},"created":1}"#);
    pinned::<ChoreKind>(r#"{"topic_deleted":{"id":1}}"#);
    for scope in [r#"{"tenant":"a"}"#, r#"{"namespace":"a/b"}"#, r#"{"topic":"a/b/c"}"#] {
        pinned::<ChoreKind>(&format!(r#"{{"review":{scope}}}"#));
    }
}

#[test]
fn a_chosen_quorum_keeps_its_text() {
    pinned::<Definition>(r#"{"policies":{"ack_quorum":1},"quorum_is_chosen":true,"shared":true}"#);
}

#[test]
fn a_mirror_and_its_topics_keep_their_text() {
    pinned::<Definition>(r#"{"policies":{"mirror_of":"k:1"},"shared":true}"#);
    pinned::<Definition>(r#"{"policies":{},"shared":true,"mirrored_from":"id"}"#);
}

#[test]
fn subscriptions_keep_their_text() {
    for start in [r#""Earliest""#, r#""Latest""#, r#"{"Offset":2}"#, r#"{"Time":2}"#] {
        let rest = r#""partitions":3,"replicated":true,"life":4,"left":[5],"created":6,"group":"a/b""#;
        // 0.1.0 kept a cursor in each partition that was left, and a native consumer may be using it.
        let stored = format!(r#"1 {{"id":1,"start":{start},{rest}}}"#);
        assert!(migrated::<Registration>(&stored, &stored.replace(r#""left":[5],"#, "")).covers(5));
    }
    pinned::<Registration>(concat!(
        r#"{"id":1,"start":"Latest","partitions":3,"replicated":false,"life":0,"#,
        r#""only":[{"start":1,"end":3}],"other_starts":{"2":"Earliest"},"created":6}"#
    ));
    migrated::<Registration>(
        r#"1 {"id":1,"start":"Latest","partitions":3,"replicated":false}"#,
        r#"1 {"id":1,"start":"Latest","partitions":3,"replicated":false,"life":0,"created":0}"#,
    );
    pinned::<Ended>(r#"{"lives":1,"at":2}"#);
    pinned::<Indexed>("{}");
    pinned::<Registration>(concat!(
        r#"{"id":1,"start":"Latest","partitions":3,"replicated":true,"life":0,"created":6,"#,
        r#""group":"a/b","is_share_group":true}"#
    ));
    pinned::<Indexed>(r#"{"is_share_group":true}"#);
    pinned::<Definition>(r#"{"policies":{},"group_configs":{"g":{"a":"b"}},"shared":true}"#);
}

#[test]
fn the_first_start_has_a_version_that_the_first_release_refuses() {
    migrated::<Initialized>("1 null", r#"2 {"first_level":null}"#);
    geminga_metadata::testing::pinned::<Initialized>(r#"2 {"first_level":2}"#);
}

#[test]
fn a_registrys_records_and_ids_stay_as_they_were() {
    const GUID: &str = "00000001-0002-0003-0004-00000000000f";
    let schema = pinned::<registry::Schema>(&format!(
        r#"{{"format":"PROTOBUF","base64":"eA==","references":[{{"name":"n","subject":"s","version":2,"guid":"{GUID}"}}]}}"#
    ));
    assert_eq!(
        (schema.guid().to_string(), schema.guid().first_id()),
        ("7455c58b-716a-000e-2623-1edb3c0fd999".into(), 1_249_434_777)
    );
    pinned::<registry::Subject>(&format!(
        concat!(
            r#"{{"versions":[{{"number":1,"id":2,"guid":"{}","token":3,"created":4,"deleted":true}}],"purged":[[5,6]],"#,
            r#""compatibility":{{"stamp":[7,8],"value":"full-transitive"}},"normalize":{{"stamp":[7,8],"value":null}},"#,
            r#""mode":{{"stamp":[7,8],"value":"READONLY"}}}}"#,
        ),
        GUID
    ));
    pinned::<registry::Use>(&format!(r#"{{"subject":"s","id":1,"guid":"{GUID}"}}"#));
    pinned::<registry::Totals>(r#"{"subjects":1,"versions":2,"bytes":3,"digest":4,"clashes":[5]}"#);
}

#[test]
fn what_homes_store_keeps_its_text() {
    pinned::<Home>(concat!(
        r#"{"id":1,"incarnation":2,"is_over":false,"version":3,"edit":4,"region":"eu","term":5,"lossy_term":2,"#,
        r#""in_sync":{"eu":6},"joining":["us"],"moving_to":"us","is_draining":true,"#,
        r#""last_failover":{"from":"us","at":7,"cause":"data-loss"},"regions":["eu","us"],"sync_regions":2,"#,
        r#""min_sync_regions":1,"failover_after_ms":5000,"first_region":"us","first_era":8}"#
    ));
    pinned::<Registration>(
        r#"{"id":1,"start":"Latest","partitions":3,"replicated":true,"life":0,"created":6,"copied":[2,9]}"#,
    );
    let aside = r#"{"topic":"a/b/c","partitions":[{"partition":1,"offsets":{"start":2,"end":4},"messages":2,"first":"i"}]}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<SetAsideFrom>(aside).unwrap()).unwrap(), aside);
}
