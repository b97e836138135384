//! A region that was deposed by force, rebuilt or restored, or that has been away for long.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_client::admin::{FailoverCause, HomeSettings, Limit, Policies};
use geminga_integration::{eventually, within};
use geminga_metadata::Metadata;
use tokio::time::sleep;

use super::{NAMESPACE, await_home, expect_everywhere, start, status};
use crate::geo::instance::{Instance, TOPIC, numbered};

const BOTH: [&str; 2] = ["us", "eu"];

#[tokio::test(start_paused = true)]
async fn what_a_forced_promotion_lacked_is_reported_exactly_and_can_be_restored() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    let (shared, lost, later) = (numbered("shared", 4), numbered("lost", 3), numbered("later", 5));
    instance.send("us", &shared).await;
    instance.crash("eu-0").await;
    instance.send("us", &lost).await;
    instance.ack("us", 7, |_| true).await;
    instance.crash("us-0").await;
    instance.boot("eu-0").await;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(status(&instance, "eu").await.home.as_str(), "us");

    let refusal = instance.admin("eu").switch_home(NAMESPACE, "eu", false).await.unwrap_err();
    assert!(refusal.to_string().contains("--accept-loss"), "{refusal}");
    instance.admin("eu").switch_home(NAMESPACE, "eu", true).await.unwrap();
    instance.send("eu", &later).await;
    instance.boot("us-0").await;
    let status = await_home(&instance, "us", "eu", &BOTH).await;
    assert_eq!(status.last_failover.unwrap().cause, FailoverCause::Forced);
    expect_everywhere(&instance, &BOTH, &[shared, later].concat()).await;
    assert_eq!(instance.unacked("us").await.len(), 9);

    let admin = instance.admin("us");
    let [aside] = &admin.geo_status(None).await.unwrap().set_aside[..] else {
        panic!("one topic is set aside")
    };
    let [part] = &aside.partitions[..] else { panic!("it has one partition") };
    assert_eq!(
        (aside.trashed_as.as_str(), part.offsets.clone(), part.messages),
        ("public/default/t-set-aside-2", 4..7, 3)
    );
    // It outlasts the trash time, since nobody has asked for it to go.
    sleep(Duration::from_secs(60)).await;
    assert_eq!(admin.list_trash().await.unwrap()[0].expires, None);
    let refusal = admin.restore_topic(aside.trashed_as.as_str(), None, None).await.unwrap_err();
    assert!(refusal.to_string().contains("another namespace"), "{refusal}");
    admin.create_namespace("public/found", Policies::default()).await.unwrap();
    admin.restore_topic(aside.trashed_as.as_str(), None, Some("public/found/t")).await.unwrap();
    let found = instance.messages("us", "public/found/t").await;
    assert_eq!(Vec::from_iter(found.iter().map(|message| message.value().unwrap().unwrap())), lost);
    assert_eq!(found[0].id().to_string(), part.first);
    assert_eq!(admin.geo_status(None).await.unwrap().set_aside, []);
}

/// Has eu take over, and checks that it has just these values, of which the first `acked` are.
async fn expect_in_a_failover(instance: &mut Instance, values: &[String], acked: usize) {
    await_home(instance, "us", "us", &BOTH).await;
    instance.crash("us-0").await;
    await_home(instance, "eu", "eu", &["eu"]).await;
    assert_eq!(instance.read("eu").await, values);
    assert_eq!(instance.unacked("eu").await, values[acked..]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_rebuilt_empty_is_filled_again() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    let values = numbered("m", 10);
    instance.send("us", &values).await;
    instance.ack("us", 4, |_| true).await;
    instance.unloaded().await;
    instance.wipe("eu").await;
    instance.boot("eu-0").await;
    sleep(Duration::from_secs(10)).await;
    expect_in_a_failover(&mut instance, &values, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_restored_is_brought_level_again() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.unloaded().await;
    let backup = instance.back_up("eu");
    instance.send("us", &values[5..]).await;
    instance.ack("us", 7, |_| true).await;
    instance.unloaded().await;
    instance.restore(&backup).await;
    sleep(Duration::from_secs(10)).await;
    expect_in_a_failover(&mut instance, &values, 7).await;
}

#[tokio::test(start_paused = true)]
async fn a_home_that_comes_back_empty_or_older_hands_over_to_its_standby() {
    let never = HomeSettings { failover_after_ms: Some(Limit::Unlimited), ..HomeSettings::default() };
    for (is_wiped, is_idle) in [(true, true), (false, true), (false, false)] {
        let mut instance = start(&BOTH, never.clone()).await;
        let values = numbered("m", 10);
        instance.send("us", &values[..3]).await;
        if is_idle {
            instance.unloaded().await;
        }
        let backup = instance.back_up("us");
        instance.send("us", &values[3..7]).await;
        if is_wiped {
            instance.wipe("us").await;
            instance.boot("us-0").await;
        } else {
            instance.restore(&backup).await;
        }
        instance.send("us", &values[7..]).await;
        let status = await_home(&instance, "us", "eu", &BOTH).await;
        assert_eq!(status.last_failover.unwrap().cause, FailoverCause::DataLoss);
        expect_everywhere(&instance, &BOTH, &values).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_that_gives_up_a_disk_is_out_of_sync_until_it_has_its_idle_partitions_again() {
    for loser in BOTH {
        let mut instance = start(&BOTH, HomeSettings::default()).await;
        let values = numbered("m", 10);
        instance.send("us", &values).await;
        instance.ack("us", 4, |_| true).await;
        instance.unloaded().await;
        instance.lose_disk(loser).await;
        if loser == "us" {
            let status = await_home(&instance, "us", "eu", &BOTH).await;
            assert_eq!(status.last_failover.unwrap().cause, FailoverCause::DataLoss);
        }
        instance.admin(loser).switch_home(NAMESPACE, loser, false).await.unwrap();
        expect_everywhere(&instance, &BOTH, &values).await;
        assert_eq!(instance.unacked(loser).await, values[4..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_has_a_cursor_without_its_registration_is_given_that_again() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.ack("us", 4, |_| true).await;
    instance.unloaded().await;
    let store = Metadata::new(instance.store("eu-0").clone());
    let prefix = "catalog/subscriptions/";
    let [(key, _)] = &store.list_keys(prefix, None, 10).await.unwrap().items[..] else {
        panic!("there is one")
    };
    store.txn().delete(&format!("{prefix}{key}")).commit().await.unwrap().committed().unwrap();
    instance.send("us", &values[5..]).await;
    expect_in_a_failover(&mut instance, &values, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_deposed_home_with_a_slow_disk_still_sets_aside_all_that_it_has_to() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    instance.crash("eu-0").await;
    instance.send("us", &vec!["m".repeat(1 << 20); 20]).await;
    instance.crash("us-0").await;
    instance.boot("eu-0").await;
    instance.admin("eu").switch_home(NAMESPACE, "eu", true).await.unwrap();
    instance.boot("us-0").await;
    instance.disk("us").set_sync_time(Duration::from_secs(1));
    sleep(Duration::from_secs(300)).await;
    assert_eq!(instance.admin("us").geo_status(None).await.unwrap().set_aside[0].partitions[0].messages, 20);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_was_away_while_a_table_was_compacted_ends_with_the_same_table() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    let mut policies = Policies::default();
    policies.ledger_age_ms = Some(2000);
    policies.tombstone_retention_ms = Some(10_000);
    policies.compaction_in_place = Some(true);
    policies.compaction_dirty_percent = Some(0);
    instance.admin("us").create_topic(TOPIC, None, policies).await.unwrap();
    let write = async |instance: &Instance, writes: &[(&str, Option<&str>)]| {
        let producer =
            instance.client("us").producer::<String>(TOPIC).batch_messages(1).open().await.unwrap();
        for (key, value) in writes {
            let message = value.map_or_else(|| producer.null_message(), |value| producer.message(value));
            drop(message.key(*key).send().await.unwrap());
        }
        within(producer.close()).await.unwrap();
    };
    let table = async |instance: &Instance, region| {
        let messages = instance.messages(region, TOPIC).await;
        BTreeMap::from_iter(messages.iter().map(|it| (it.offset(), it.value().unwrap())))
    };
    write(&instance, &[("gone", Some("0")), ("kept", Some("1")), ("changed", Some("2"))]).await;
    instance.crash("eu-0").await;
    write(&instance, &[("changed", Some("3")), ("gone", None), ("changed", Some("5"))]).await;
    let expected = BTreeMap::from([(1, Some("1".to_owned())), (5, Some("5".to_owned()))]);
    sleep(Duration::from_secs(300)).await;
    assert_eq!(table(&instance, "us").await, expected);

    instance.boot("eu-0").await;
    await_home(&instance, "eu", "us", &BOTH).await;
    instance.crash("us-0").await;
    await_home(&instance, "eu", "eu", &["eu"]).await;
    eventually("eu had the table", async || (table(&instance, "eu").await == expected).then_some(())).await;
}

#[tokio::test(start_paused = true)]
async fn a_home_that_is_restored_to_when_it_was_alone_serves_nothing_of_that_state() {
    let mut instance = start(&BOTH, HomeSettings::default()).await;
    let values = numbered("m", 6);
    instance.crash("eu-0").await;
    instance.send("us", &values[..2]).await;
    let backup = instance.back_up("us");
    instance.boot("eu-0").await;
    await_home(&instance, "eu", "us", &BOTH).await;
    instance.send("us", &values[2..4]).await;
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    instance.crash("us-0").await;
    await_home(&instance, "eu", "eu", &["eu"]).await;

    let waiting = producer.message(&values[4]).send().await.unwrap();
    instance.copy(&backup, "us");
    instance.boot("us-0").await;
    within(waiting).await.unwrap();
    instance.send("us", &values[5..]).await;
    expect_everywhere(&instance, &BOTH, &values).await;
}
