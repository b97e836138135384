//! Giving up storage nodes that are lost for good.

use std::time::Duration;

use geminga_client::admin::{Admin, GeoStatus, Limit, LossReport, StorageNodeState};
use geminga_client::{ErrorCode, Position};
use geminga_integration::eventually;
use geminga_storage::{LedgerId, StorageNode};

use super::nodes::{Nodes, policies};

const BROKER: &str = "us-b0";

/// A region whose topic `t` has one copy of each entry, and a subscription that was made to start at the end.
async fn with_one_copy(hosts: &str, ledger_bytes: u64) -> (Nodes, Admin) {
    let nodes = Nodes::of(hosts).await;
    let admin = nodes.admin(BROKER);
    let set = policies(|set| {
        (set.replicas, set.ledger_bytes, set.retention_ms) =
            (Some(1), Some(ledger_bytes), Some(Limit::Unlimited));
    });
    admin.create_topic("t", None, set).await.unwrap();
    assert_eq!(nodes.consume(BROKER, "t").await, [0; 0]);
    (nodes, admin)
}

/// The host of the storage node with this id.
async fn host_of(admin: &Admin, id: &str) -> String {
    let nodes = admin.cluster_status().await.unwrap().storage_nodes;
    nodes.into_iter().find(|node| node.id == id).unwrap().address.replace(":7652", "")
}

/// The hosts of the open data ledger and of the state ledger.
async fn writing_to(admin: &Admin) -> (String, String) {
    let partition = admin.describe_partition("t", 0).await.unwrap();
    let data = host_of(admin, &partition.ledgers.last().unwrap().copies.in_sync[0]).await;
    (data, host_of(admin, &partition.state_ledger.unwrap().in_sync[0]).await)
}

async fn give_up(admin: &Admin, hosts: &[&str]) -> LossReport {
    let addresses: Vec<_> = hosts.iter().map(|host| format!("{host}:7652")).collect();
    admin.give_up(&addresses.iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap()
}

fn labels(report: &LossReport) -> Vec<&str> {
    report.losses.iter().map(|loss| loss.label.trim_start_matches("public/default/")).collect()
}

fn offsets(report: &LossReport) -> Vec<(u64, Option<u64>)> {
    report.losses.iter().flat_map(|loss| &loss.offsets).map(|lost| (lost.start, lost.end)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_lost_end_is_told_first_needs_consent_and_leaves_no_ack_to_hide_new_messages() {
    let (mut nodes, admin) = with_one_copy("us-s0 us-s1 us-s2 us-b0", 1 << 20).await;
    nodes.send(BROKER, "t", 0..10).await;
    assert_eq!(nodes.consume(BROKER, "t").await.len(), 10);
    let (data, state) = writing_to(&admin).await;
    assert_ne!(data, state);
    let ledger = LedgerId(admin.describe_partition("t", 0).await.unwrap().ledgers[0].copies.ledger);
    nodes.crash(&format!("{data} {BROKER}")).await;
    nodes.boot(BROKER).await;
    let stuck = admin.describe_partition("t", 0).await.unwrap_err();
    assert!(stuck.to_string().contains("cluster give-up"), "{stuck}");

    let cost = admin.cost_of_giving_up(&[&format!("{data}:7652")]).await.unwrap();
    assert_eq!(
        (labels(&cost), cost.losses[0].end_lost, cost.losses[0].accepted),
        (vec!["t/0 data"], true, None)
    );
    assert_eq!(offsets(&cost), [(0, None)]);
    assert!(admin.describe_partition("t", 0).await.is_err(), "asking changes nothing");

    let lost = give_up(&admin, &[&data]).await;
    assert_eq!(labels(&lost), ["t/0 data"]);
    nodes.send(BROKER, "t", 10..15).await;
    assert_eq!(nodes.consume(BROKER, "t").await, Vec::from_iter(10..15));
    assert_eq!(give_up(&admin, &[&data]).await, lost, "it may be repeated");
    assert_eq!(admin.losses().await.unwrap().losses, lost.losses);
    assert!(nodes.await_problems(BROKER, &["entries-lost"]).await.is_healthy());

    // The node returns after all. The region has deleted the ledger, and the node has its only copy.
    nodes.boot(&data).await;
    tokio::time::sleep(Duration::from_secs(120)).await;
    let held = nodes.node(&data).storage().unwrap().held(ledger).await.unwrap();
    assert_eq!(held.iter().map(|run| run.end - run.start).sum::<u64>(), 10);
    let status = admin.cluster_status().await.unwrap();
    let returned = status.storage_nodes.iter().find(|node| node.address.starts_with(&data)).unwrap();
    assert_eq!((returned.state, returned.ledgers), (StorageNodeState::GivenUp, 0));
    admin.unload_partition("t", 0).await.unwrap();
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(10..15));
}

#[tokio::test(start_paused = true)]
async fn a_lost_state_ledger_repeats_messages_and_skips_none() {
    let (mut nodes, admin) = with_one_copy("us-s0 us-s1 us-s2 us-b0", 1 << 20).await;
    nodes.send(BROKER, "t", 0..5).await;
    assert_eq!(nodes.consume(BROKER, "t").await.len(), 5);
    nodes.send(BROKER, "t", 5..10).await;
    let (_, state) = writing_to(&admin).await;
    nodes.crash(&format!("{state} {BROKER}")).await;
    nodes.boot(BROKER).await;

    assert_eq!(labels(&give_up(&admin, &[&state]).await), ["t/0 state"]);
    assert_eq!(nodes.consume(BROKER, "t").await, Vec::from_iter(0..10));
    nodes.send(BROKER, "t", 10..12).await;
    admin.unload_partition("t", 0).await.unwrap();
    assert_eq!(nodes.consume(BROKER, "t").await, [10, 11]);
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(0..12));
}

#[tokio::test(start_paused = true)]
async fn readers_pass_over_sealed_ledgers_that_are_gone_and_get_all_the_rest() {
    for (is_checkpointed, lose_state_too) in [(false, false), (true, false), (true, true)] {
        let (mut nodes, admin) = with_one_copy("us-s0 us-s1 us-s2 us-s3 us-b0", 1).await;
        for number in 0..12 {
            nodes.send(BROKER, "t", number..number + 1).await;
        }
        if is_checkpointed {
            // No load then looks at the ledgers, so it is a read that meets each hole.
            admin.unload_partition("t", 0).await.unwrap();
        }
        let partition = admin.describe_partition("t", 0).await.unwrap();
        let state = partition.state_ledger.unwrap().in_sync.remove(0);
        let mut holders = partition.ledgers.iter().map(|ledger| &ledger.copies.in_sync[0]);
        let victim = holders.find(|node| (**node == state) == lose_state_too).unwrap();
        let elsewhere = partition.ledgers.iter().filter(|ledger| ledger.copies.in_sync[0] != *victim);
        let mut kept: Vec<_> = elsewhere.flat_map(|ledger| ledger.start_offset..ledger.end_offset).collect();
        assert!((6..12).contains(&kept.len()), "{kept:?}");
        let host = host_of(&admin, victim).await;
        nodes.crash(&format!("{host} {BROKER}")).await;
        nodes.boot(BROKER).await;

        let lost = give_up(&admin, &[&host]).await;
        let data = lost.losses.iter().filter(|loss| loss.label.ends_with("data"));
        assert_eq!(data.map(|loss| loss.entries_lost).sum::<u64>(), 12 - kept.len() as u64);
        let named = offsets(&lost).into_iter().flat_map(|(start, end)| start..end.unwrap_or(12));
        assert!(named.eq((0..12).filter(|offset| !kept.contains(offset))), "{lost:?}");
        nodes.send(BROKER, "t", 12..13).await;
        kept.push(12);
        assert_eq!(nodes.read(BROKER, "t").await, kept);
        assert_eq!(nodes.consume(BROKER, "t").await, kept);
        let topic = admin.describe_topic("t").await.unwrap();
        assert_eq!(topic.subscriptions[0].backlog, 0);
        assert!(nodes.await_problems(BROKER, &["entries-lost"]).await.is_healthy());
        let repaired =
            async || admin.cluster_status().await.ok().filter(|it| it.under_replicated_ledgers == 0);
        eventually("repair had nothing left to do", repaired).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_loaded_partition_keeps_what_it_wrote_after_the_hole_and_saves_its_acks() {
    let (mut nodes, admin) = with_one_copy("us-s0 us-s1 us-s2 us-s3 us-b0", 1 << 20).await;
    nodes.send(BROKER, "t", 0..5).await;
    assert_eq!(nodes.consume(BROKER, "t").await.len(), 5);
    let (data, state) = writing_to(&admin).await;
    nodes.crash(&format!("{data} {state}")).await;
    // The writers take spares, so each ledger goes on after a part that is gone.
    nodes.send(BROKER, "t", 5..10).await;
    assert_eq!(nodes.consume(BROKER, "t").await, Vec::from_iter(5..10));

    let lost = give_up(&admin, &[&data, &state]).await;
    assert_eq!((lost.losses[0].entries_lost, lost.losses[0].end_lost), (5, false));
    assert_eq!(offsets(&lost), [(0, Some(5))]);
    tokio::time::sleep(Duration::from_secs(3)).await;
    nodes.crash(BROKER).await;
    nodes.boot(BROKER).await;
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(5..10));
    assert_eq!(nodes.consume(BROKER, "t").await, [0; 0]);
    assert!(admin.describe_partition("t", 0).await.unwrap().ledgers[0].copies.has_losses);
}

#[tokio::test(start_paused = true)]
async fn a_search_by_offset_or_time_lands_on_the_first_message_that_is_left() {
    let (mut nodes, admin) = with_one_copy("us-s0 us-s1 us-s2 us-s3 us-s4 us-s5 us-b0", 1 << 20).await;
    // One ledger moves from node to node, and the second and the last of those stay away.
    let (mut hosts, mut times) = (Vec::<String>::new(), Vec::new());
    for numbers in [0..7, 7..20, 20..24, 24..30] {
        if let Some(host) = hosts.last() {
            nodes.crash(host).await;
        }
        for number in numbers {
            tokio::time::sleep(Duration::from_millis(10)).await;
            times.push(nodes.now());
            nodes.send(BROKER, "t", number..number + 1).await;
        }
        // The broker must have noticed which node is down.
        tokio::time::sleep(Duration::from_secs(2)).await;
        hosts.push(writing_to(&admin).await.0);
    }
    nodes.boot(&format!("{} {}", hosts[0], hosts[2])).await;
    // The second load has it sealed.
    for _ in 0..2 {
        admin.unload_partition("t", 0).await.unwrap();
        admin.describe_partition("t", 0).await.unwrap();
    }
    nodes.crash(&hosts[3]).await;
    let lost = give_up(&admin, &[&hosts[1], &hosts[3]]).await;
    assert_eq!(offsets(&lost)[..2], [(7, Some(20)), (24, Some(30))]);
    nodes.send(BROKER, "t", 30..31).await;

    let kept = Vec::from_iter((0..7).chain(20..24).chain(30..31));
    for (offset, time) in (0..).zip(times) {
        let rest = &kept[kept.partition_point(|number| *number < offset)..];
        for start in [Position::Offset(offset), Position::Time(time)] {
            assert_eq!(nodes.read_from(BROKER, "t", start.clone()).await, rest, "{start:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_entry_that_one_node_still_has_is_kept_and_a_node_that_is_only_down_is_waited_for() {
    let mut nodes = Nodes::of("us-s0 us-s1 us-s2 us-b0").await;
    let admin = nodes.admin(BROKER);
    nodes.send(BROKER, "t", 0..20).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    nodes.crash("us-s0 us-s1 us-s2 us-b0").await;
    nodes.boot(BROKER).await;
    assert_eq!(admin.cost_of_giving_up(&["us-s0:7652"]).await.unwrap().ledgers, 0, "a quorum may return");
    let refusal = admin.give_up(&["us-s0:7652", "us-s1:7652"]).await.unwrap_err();
    assert!(
        refusal.code() == ErrorCode::INVALID && refusal.to_string().contains("bring it back"),
        "{refusal}"
    );

    nodes.boot("us-s2 us-s3 us-s4").await;
    let lost = give_up(&admin, &["us-s0", "us-s1"]).await;
    assert_eq!(labels(&lost), ["t/0 data", "t/0 state"]);
    assert_eq!((lost.losses[0].entries_kept, lost.losses[0].entries_lost), (20, 0));
    nodes.send(BROKER, "t", 20..25).await;
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(0..25));
    let repaired = async || admin.cluster_status().await.ok().filter(|it| it.under_replicated_ledgers == 0);
    eventually("every ledger had three copies", repaired).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_answers_stays_in_service_and_only_what_it_lost_is_given_up() {
    let mut nodes = Nodes::new();
    nodes.default_replicas.insert("us", 1);
    nodes.boot("us-s0 us-b0").await;
    let admin = nodes.admin(BROKER);
    for number in 0..10 {
        nodes.send(BROKER, "t", number..number + 1).await;
    }
    nodes.crash("us-s0 us-b0").await;
    let disk = nodes.disk("us-s0");
    let (segment, written) = disk.files().into_iter().find(|(name, _)| name.ends_with(".log")).unwrap();
    assert!(disk.truncate(&segment, written / 2));
    nodes.boot("us-s0 us-b0").await;
    assert!(admin.describe_partition("t", 0).await.is_err());

    let lost = give_up(&admin, &["us-s0"]).await;
    assert_eq!((lost.silent.len(), lost.answering.len()), (0, 1));
    let kept = lost.losses[0].entries_kept;
    assert!((1..10).contains(&kept), "{lost:?}");
    nodes.send(BROKER, "t", 10..12).await;
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter((0..kept).chain(10..12)));
}

#[tokio::test(start_paused = true)]
async fn a_quorum_of_one_waits_for_a_replaced_disk_until_that_is_given_up_and_then_loses_nothing() {
    let mut nodes = Nodes::of("us-s0 us-s1 us-s2 us-b0").await;
    let admin = nodes.admin(BROKER);
    admin.create_topic("t", None, policies(|set| set.ack_quorum = Some(1))).await.unwrap();
    nodes.send(BROKER, "t", 0..10).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    nodes.crash("us-s0 us-b0").await;
    nodes.replace_disk("us-s0");
    nodes.boot("us-s0 us-b0").await;
    nodes.await_problems(BROKER, &["partition-unloadable"]).await;

    let lost = give_up(&admin, &["us-s0"]).await;
    assert_eq!((lost.silent.len(), lost.answering.len(), offsets(&lost)), (1, 0, vec![(10, None)]));
    nodes.send(BROKER, "t", 10..12).await;
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(0..12));
}

#[tokio::test(start_paused = true)]
async fn giving_up_one_node_of_three_loses_nothing_and_stops_nothing() {
    let mut nodes = Nodes::of("us-s0 us-s1 us-s2 us-b0").await;
    nodes.send(BROKER, "t", 0..5).await;
    nodes.crash("us-s0").await;
    assert_eq!(give_up(&nodes.admin(BROKER), &["us-s0"]).await.ledgers, 0);
    nodes.send(BROKER, "t", 5..10).await;
    nodes.send(BROKER, "new", 0..1).await;
    assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(0..10));
    assert!(nodes.await_problems(BROKER, &[]).await.is_healthy());
}

/// Two regions with one copy of each entry of `t`, and the subscription in both.
async fn replicated() -> (Nodes, Admin) {
    let (nodes, admin) = with_one_copy("us-s0 us-s1 us-s2 us-s3 us-b0 eu-s0 eu-b0", 1 << 20).await;
    let regions = policies(|set| set.regions = Some(vec!["eu".parse().unwrap(), "us".parse().unwrap()]));
    admin.update_topic("t", None, regions).await.unwrap();
    (nodes, admin)
}

async fn level(admin: &Admin) -> GeoStatus {
    eventually("eu had all", async || admin.geo_status(None).await.ok().filter(GeoStatus::is_level)).await
}

#[tokio::test(start_paused = true)]
async fn another_region_sends_back_a_lost_end_and_its_acks_and_gets_what_follows() {
    for lose_state_too in [false, true] {
        let (mut nodes, admin) = replicated().await;
        nodes.send(BROKER, "t", 0..10).await;
        assert_eq!(nodes.consume(BROKER, "t").await.len(), 10);
        nodes.send(BROKER, "t", 10..15).await;
        level(&admin).await;
        // By now a checkpoint says that us has all 15.
        tokio::time::sleep(Duration::from_secs(35)).await;
        let (data, state) = writing_to(&admin).await;
        let lost = if lose_state_too { vec![&*data, &*state] } else { vec![&*data] };
        nodes.crash(&format!("{} {BROKER}", lost.join(" "))).await;
        nodes.boot(BROKER).await;

        give_up(&admin, &lost).await;
        eventually("us had them back", async || (nodes.read(BROKER, "t").await.len() == 15).then_some(()))
            .await;
        nodes.send(BROKER, "t", 15..20).await;
        level(&admin).await;
        level(&nodes.admin("eu-b0")).await;
        assert_eq!(nodes.read(BROKER, "t").await, Vec::from_iter(0..20));
        assert_eq!(nodes.read("eu-b0", "t").await, Vec::from_iter(0..20));
        assert_eq!(nodes.consume(BROKER, "t").await, Vec::from_iter(10..20), "{lose_state_too}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_lost_before_it_was_shipped_is_a_gap() {
    let (mut nodes, admin) = replicated().await;
    nodes.send(BROKER, "t", 0..3).await;
    level(&admin).await;
    admin.pause_link("eu").await.unwrap();
    nodes.send(BROKER, "t", 3..5).await;
    let (data, _) = writing_to(&admin).await;
    nodes.crash(&data).await;
    nodes.send(BROKER, "t", 5..10).await;
    let lost = give_up(&admin, &[&data]).await;
    // Its broker's cache would still have them.
    admin.unload_partition("t", 0).await.unwrap();
    admin.resume_link("eu").await.unwrap();

    let status = level(&admin).await;
    assert_eq!(status.gaps.iter().map(|gap| gap.messages).collect::<Vec<_>>(), [2]);
    assert_eq!((offsets(&lost), status.losses), (vec![(0, Some(5))], lost.losses));
    assert_eq!(nodes.read("eu-b0", "t").await, Vec::from_iter((0..3).chain(5..10)));
}
