//! A consumer group's position crosses regions. Commits are made here as a group's coordinator makes them.

use std::time::Duration;

use geminga_broker::Identity;
use geminga_client::admin::{Limit, Policies, PolicyChange};
use geminga_client::{ErrorCode, Position, Result, SubscriptionType};
use geminga_cluster::{GroupCommit, MemberStart, Peer, Peers};
use geminga_integration::eventually;
use geminga_protocol::access::Credentials;
use geminga_protocol::admin::Commit;
use geminga_protocol::messaging::PartitionRef;
use tokio::time::{Instant, sleep};

use super::coordinators::join;
use super::instance::{Instance, TOPIC, held_in, numbered};

const GROUP: &str = "g";
const MEMBER: bool = false;
const OUTSIDE: bool = true;

impl Instance {
    fn peers(&self) -> Peers {
        Peers::new("native", self.wan.host("client-0"), Credentials::None)
    }

    async fn first_partition(&self, region: &str) -> Result<PartitionRef> {
        let topic = self.admin(region).topic_config(TOPIC).await?;
        Ok(PartitionRef { topic: topic.name, topic_id: topic.id, index: 0 })
    }

    async fn commit(&self, region: &str, offset: i64, is_from_outside: bool) {
        let broker = format!("{region}-0:7650");
        let commit = GroupCommit {
            partition: self.first_partition(region).await.unwrap(),
            group: GROUP.parse().unwrap(),
            commit: Commit { offset, metadata: region.into() }.into(),
            is_from_outside,
            coordinator: broker.clone(),
            transaction: None,
        };
        self.peers().at(broker).commit(commit).await.unwrap();
    }

    /// Starts a member, whose group has stopped in the other regions.
    async fn start_member(&self, region: &str) -> Option<i64> {
        let partition = self.first_partition(region).await.unwrap();
        let group = GROUP.parse().unwrap();
        match self.peers().at(format!("{region}-0:7650")).start(&partition, &group, Some(false), false).await
        {
            Ok(MemberStart::At(commit)) => commit.map(|commit| commit.offset),
            other => panic!("the member was told {other:?}"),
        }
    }

    async fn try_position(&self, region: &str) -> Result<Option<i64>> {
        let partition = self.first_partition(region).await?;
        let group = GROUP.parse().unwrap();
        let commit = self.peers().at(format!("{region}-0:7650")).position(&partition, &group, false).await?;
        Ok(commit.map(|commit| commit.offset))
    }

    /// The position in `us` and in `eu`, once each has all of the other's commits.
    async fn positions(&self) -> [Option<i64>; 2] {
        self.level("us", "eu").await;
        self.level("eu", "us").await;
        [self.try_position("us").await.unwrap(), self.try_position("eu").await.unwrap()]
    }

    /// What a consumer that starts in a region gets.
    async fn unread(&self, region: &str) -> Vec<String> {
        let position = self.try_position(region).await.unwrap().unwrap() as u64;
        let messages = self.messages(region, TOPIC).await;
        let unread = messages.iter().filter(|message| message.offset() >= position);
        unread.map(|message| message.value().unwrap().unwrap()).collect()
    }

    async fn trimmed_to(&self, region: &str, offset: u64) {
        let start = async || self.admin(region).describe_partition(TOPIC, 0).await.unwrap().start_offset;
        eventually("the log was trimmed", async || (start().await == offset).then_some(())).await;
    }
}

async fn with_messages(count: usize) -> Instance {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.send("us", &numbered("m", count)).await;
    instance.level("us", "eu").await;
    instance
}

#[tokio::test(start_paused = true)]
async fn a_group_fails_over_and_back_with_no_gap_and_no_repeat() {
    let mut instance = with_messages(30).await;
    assert_eq!(instance.positions().await, [None, None]);
    instance.commit("us", 0, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(0), Some(0)]);
    instance.commit("us", 12, MEMBER).await;
    instance.level("us", "eu").await;
    instance.crash("us-0").await;
    instance.restart("eu-0").await;
    assert_eq!(instance.try_position("eu").await, Ok(Some(12)));
    let report = instance.admin("eu").describe_subscription(TOPIC, GROUP).await.unwrap();
    assert_eq!((report.kind, report.backlog), (Some(SubscriptionType::Group), 18));

    assert_eq!(instance.start_member("eu").await, Some(12));
    instance.send("eu", &numbered("n", 10)).await;
    instance.commit("eu", 35, MEMBER).await;
    instance.boot("us-0").await;
    assert_eq!(instance.positions().await, [Some(35), Some(35)]);
    // An idle group keeps nothing loaded, and a rebuilt region gets its position back.
    instance.unloaded().await;
    instance.wipe("us").await;
    instance.boot("us-0").await;
    instance.expect("us", &[&numbered("m", 30), &numbered("n", 10)]).await;
    instance.level("eu", "us").await;
    assert_eq!(instance.unread("us").await, numbered("n", 10)[5..]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_arrives_after_the_group_has_left_its_region_moves_it_nowhere() {
    let mut instance = with_messages(10).await;
    instance.commit("us", 10, MEMBER).await;
    instance.level("us", "eu").await;
    instance.cut("us", "eu");
    instance.send("us", &numbered("late", 5)).await;
    instance.commit("us", 15, MEMBER).await;
    instance.crash("us-0").await;

    assert_eq!(instance.start_member("eu").await, Some(10));
    instance.send("eu", &numbered("n", 20)).await;
    instance.commit("eu", 30, MEMBER).await;
    instance.restart("eu-0").await;
    instance.heal("us", "eu");
    instance.boot("us-0").await;
    instance.expect("eu", &[&numbered("m", 10), &numbered("late", 5), &numbered("n", 20)]).await;
    assert_eq!(instance.positions().await, [Some(10), Some(30)]);
    assert_eq!(instance.unread("eu").await, numbered("late", 5));
    // Once they are read there, the group can go back with no repeat.
    instance.commit("eu", 35, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(35), Some(35)]);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_goes_back_as_soon_as_its_region_returns_starts_from_what_it_committed_meanwhile() {
    let mut instance = with_messages(30).await;
    instance.commit("us", 10, MEMBER).await;
    instance.level("us", "eu").await;
    instance.crash("us-0").await;
    assert_eq!(instance.start_member("eu").await, Some(10));
    instance.commit("eu", 25, MEMBER).await;
    instance.wan.both_ways("us", "eu", |way| way.delay = Duration::from_millis(40));

    instance.boot("us-0").await;
    let started = instance.group("us-0", GROUP).start(vec![(TOPIC.parse().unwrap(), 0)]).await.remove(0);
    assert_eq!(started.unwrap().unwrap().offset, 25);
    instance.commit("us", 28, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(28), Some(28)]);
}

/// A group that has committed 6 of 10 in us and has a member there, whose coordinator is not the region's first broker.
async fn with_a_member_in_us() -> (Instance, String, Identity) {
    let mut instance = with_messages(10).await;
    instance.boot("us-1").await;
    let name = instance.name_coordinated_by_the_second_broker().await;
    let member = {
        let group = instance.group("us-1", &name);
        let member = join(&group).await.unwrap();
        let commit = (TOPIC.parse().unwrap(), 0, Commit { offset: 6, metadata: String::new() });
        assert_eq!(group.commit(&member, 1, vec![commit]).await, Ok(vec![Ok(())]));
        member
    };
    instance.level("us", "eu").await;
    (instance, name, member)
}

/// Where a member starts in eu, and how long it has had to ask.
async fn start_in_eu(instance: &Instance, name: &str) -> (i64, Duration) {
    let (group, began) = (instance.group("eu-0", name), Instant::now());
    let start = async || group.start(vec![(TOPIC.parse().unwrap(), 0)]).await.remove(0).ok();
    (eventually("the member had started", start).await.unwrap().offset, began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_coordinator_is_moving_is_not_taken_to_have_stopped() {
    for (is_running, start) in [(true, 0), (false, 6)] {
        let (mut instance, name, member) = with_a_member_in_us().await;
        instance.crash("us-1").await;
        let heartbeats = async {
            loop {
                sleep(Duration::from_secs(2)).await;
                if is_running {
                    drop(instance.group("us-0", &name).heartbeat(&member, 1).await);
                }
            }
        };
        tokio::select! {
            biased;
            (offset, _) = start_in_eu(&instance, &name) => assert_eq!(offset, start),
            _ = heartbeats => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_deleted_in_one_partition_skips_nothing_in_another_region() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.admin("us").create_topic(TOPIC, Some(2), Policies::default()).await.unwrap();
    instance.send("us", &numbered("m", 40)).await;
    let both = || Vec::from_iter((0..2).map(|index| (TOPIC.parse().unwrap(), index)));
    let commits = both()
        .into_iter()
        .map(|(topic, index)| (topic, index, Commit { offset: 1, metadata: String::new() }));
    let group = instance.group("us-0", GROUP);
    assert_eq!(group.commit(&Identity::default(), -1, commits.collect()).await, Ok(vec![Ok(()), Ok(())]));
    let offsets = async |region: &str| {
        instance.level("us", "eu").await;
        let positions = instance.group(&format!("{region}-0"), GROUP).positions(both()).await;
        Vec::from_iter(positions.into_iter().map(|position| position.unwrap().map(|commit| commit.offset)))
    };
    assert_eq!(offsets("eu").await, [Some(1), Some(1)]);

    assert_eq!(group.delete_offsets(both()[..1].to_vec()).await, Ok(vec![Ok(())]));
    assert_eq!([offsets("us").await, offsets("eu").await], [[None, Some(1)], [Some(0), Some(1)]]);
    assert_eq!(group.delete_offsets(both()[1..].to_vec()).await, Ok(vec![Ok(())]));
    assert_eq!([offsets("us").await, offsets("eu").await], [[None; 2]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_running_elsewhere_only_if_a_member_there_is_still_heard_from() {
    let (instance, name, member) = with_a_member_in_us().await;
    let heartbeat = async {
        sleep(Duration::from_secs(3)).await;
        instance.group("us-1", &name).heartbeat(&member, 1).await.unwrap();
    };
    assert_eq!(futures::join!(start_in_eu(&instance, &name), heartbeat).0.0, 0);
    instance.level("eu", "us").await;
    for region in ["us", "eu"] {
        let report = instance.admin(region).describe_subscription(TOPIC, &name).await.unwrap();
        assert!(report.partitions[0].info.split, "in {region}");
    }

    for (end, seconds_max) in [("leaves", 1), ("is cut off", 3), ("crashes", 11)] {
        let (instance, name, member) = with_a_member_in_us().await;
        instance.group("us-1", &name).heartbeat(&member, 1).await.unwrap();
        match end {
            "leaves" => instance.group("us-1", &name).leave(&member).await.unwrap(),
            "is cut off" => instance.cut("us", "eu"),
            _ => {}
        }
        let (offset, waited) = start_in_eu(&instance, &name).await;
        assert!(offset == 6 && waited.as_secs() < seconds_max, "it {end}: {offset} after {waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_group_is_moved_and_deleted_in_its_region_alone_and_a_subscription_still_crosses() {
    let instance = with_messages(10).await;
    let keep_local = async |names: &[&str]| {
        let mut policies = Policies::default();
        policies.local_groups = Some(names.iter().map(|name| name.parse().unwrap()).collect());
        instance.admin("us").update_namespace("public/default", policies).await.unwrap();
        for region in ["us", "eu"] {
            let local = async || instance.partition(region).await.topic().policies.local_groups.len();
            eventually("the policy had come", async || (local().await == names.len()).then_some(())).await;
        }
    };
    keep_local(&["*"]).await;
    instance.commit("us", 6, MEMBER).await;
    instance.ack("us", 10, |value| value != "m9").await;
    assert_eq!(instance.positions().await, [Some(6), None]);
    assert_eq!(instance.unacked("eu").await, ["m9"]);
    assert_eq!(instance.start_member("eu").await, None);
    instance.commit("eu", 2, MEMBER).await;
    instance.admin("us").reset_subscription(TOPIC, GROUP, Position::Offset(8)).await.unwrap();
    assert_eq!(instance.positions().await, [Some(8), Some(2)]);
    instance.admin("us").delete_subscription(TOPIC, GROUP).await.unwrap();
    assert_eq!(instance.positions().await, [None, Some(2)]);

    // Without the policy it is split, until it is reset.
    keep_local(&[]).await;
    instance.commit("us", 9, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(9), Some(2)]);
    instance.admin("eu").reset_subscription(TOPIC, GROUP, Position::Offset(3)).await.unwrap();
    instance.commit("eu", 5, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(5), Some(5)]);
}

#[tokio::test(start_paused = true)]
async fn with_writers_in_both_regions_the_position_is_the_first_message_that_was_not_committed() {
    let instance = with_messages(4).await;
    instance.cut("us", "eu");
    let (us, eu) = (numbered("us", 10), numbered("eu", 10));
    futures::join!(instance.send("us", &us), instance.send("eu", &eu));
    instance.heal("us", "eu");
    instance.level("eu", "us").await;
    for committed in [2, 9, 14, 17, 24] {
        instance.commit("us", committed, MEMBER).await;
        instance.level("us", "eu").await;
        let (open, there) = (instance.unread("us").await, instance.read("eu").await);
        let expected: Vec<_> = there.into_iter().skip_while(|value| !open.contains(value)).collect();
        assert_eq!(instance.unread("eu").await, expected, "at {committed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_the_committing_region_never_had_is_not_skipped() {
    let instance = with_messages(3).await;
    let producer = instance.client("eu").producer::<String>(TOPIC).open().await.unwrap();
    producer.message("local").regions(["eu"]).send().await.unwrap().await.unwrap();
    instance.send("eu", &numbered("n", 3)).await;
    instance.level("eu", "us").await;
    // Nor does a commit past the end cover what comes later.
    instance.commit("us", 1000, MEMBER).await;
    instance.send("us", &numbered("late", 1)).await;
    assert_eq!(instance.positions().await, [Some(1000), Some(3)]);
    instance.start_member("eu").await;
    instance.commit("eu", 4, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(6), Some(4)]);
    assert_eq!(instance.unread("us").await, ["late0"]);
    assert!(instance.unread("eu").await.contains(&"late0".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn going_back_resets_a_group_elsewhere_and_running_behind_does_not() {
    let instance = with_messages(30).await;
    instance.commit("us", 20, MEMBER).await;
    instance.commit("us", 15, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(15), Some(15)]);
    instance.commit("us", 10, OUTSIDE).await;
    instance.commit("us", 3, OUTSIDE).await;
    assert_eq!(instance.positions().await, [Some(3), Some(3)]);
    instance.commit("us", 4, OUTSIDE).await;
    assert_eq!(instance.positions().await, [Some(4), Some(4)]);

    // A consumer of no group goes on in eu, while the one that it replaced still commits where it was.
    instance.commit("eu", 18, OUTSIDE).await;
    assert_eq!(instance.positions().await, [Some(18), Some(18)]);
    instance.commit("us", 4, OUTSIDE).await;
    assert_eq!(instance.positions().await, [Some(4), Some(18)]);
    instance.commit("eu", 19, OUTSIDE).await;
    assert_eq!(instance.positions().await, [Some(4), Some(19)]);

    instance.admin("us").reset_subscription(TOPIC, GROUP, Position::Offset(7)).await.unwrap();
    assert_eq!(instance.positions().await, [Some(7), Some(7)]);
    instance.admin("eu").skip_messages(TOPIC, GROUP, 2).await.unwrap();
    assert_eq!(instance.positions().await, [Some(9), Some(9)]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_skips_no_message_that_its_region_never_had() {
    let instance = with_messages(3).await;
    let producer = instance.client("eu").producer::<String>(TOPIC).open().await.unwrap();
    producer.message("local").regions(["eu"]).send().await.unwrap().await.unwrap();
    instance.send("eu", &numbered("n", 5)).await;
    instance.level("eu", "us").await;
    instance.commit("us", 1, MEMBER).await;
    for (offset, there) in [(7, 3), (2, 2), (6, 3)] {
        instance.admin("us").reset_subscription(TOPIC, GROUP, Position::Offset(offset)).await.unwrap();
        assert_eq!(instance.positions().await, [Some(offset as i64), Some(there)]);
    }
    instance.commit("us", 5, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(5), Some(3)]);

    // Once it has been read there, it stays read.
    instance.start_member("eu").await;
    instance.commit("eu", 9, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(8), Some(9)]);
    instance.start_member("us").await;
    instance.commit("us", 8, MEMBER).await;
    instance.commit("us", 4, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(4), Some(5)]);
}

#[tokio::test(start_paused = true)]
async fn commits_that_go_to_and_fro_among_two_regions_messages_leave_nothing_out() {
    let mut instance = with_messages(4).await;
    for round in 0..4 {
        let (us, eu) = (numbered(&format!("us{round}-"), 3), numbered(&format!("eu{round}-"), 3));
        instance.cut("us", "eu");
        futures::join!(instance.send("us", &us), instance.send("eu", &eu));
        instance.heal("us", "eu");
        instance.positions().await;
    }
    for (step, offsets) in [[28, 20], [9, 17], [26, 25], [12, 2], [28, 27]].into_iter().enumerate() {
        // The second commit comes before the first has crossed.
        instance.cut("us", "eu");
        for offset in offsets {
            instance.commit("us", offset, MEMBER).await;
        }
        if step == 2 {
            instance.restart("us-0").await;
        }
        instance.heal("us", "eu");
        instance.level("us", "eu").await;
        let (open, there) = (instance.unread("us").await, instance.read("eu").await);
        let expected: Vec<_> = there.into_iter().skip_while(|value| !open.contains(value)).collect();
        assert_eq!((open.len() as i64, instance.unread("eu").await), (28 - offsets[1], expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_outruns_its_messages_holds_the_position_back_while_they_may_come() {
    for heals_in_time in [true, false] {
        let instance = Instance::start(&["us", "eu", "ap"]).await;
        instance.send("ap", &numbered("m", 5)).await;
        instance.level("ap", "eu").await;
        instance.cut("ap", "eu");
        instance.send("ap", &numbered("n", 5)).await;
        instance.level("ap", "us").await;
        instance.commit("us", 8, MEMBER).await;
        instance.level("us", "eu").await;
        assert_eq!(instance.try_position("eu").await.unwrap_err().code(), ErrorCode::UNAVAILABLE);
        if !heals_in_time {
            sleep(Duration::from_secs(6)).await;
            assert_eq!(instance.try_position("eu").await, Ok(Some(5)));
        }
        instance.heal("ap", "eu");
        instance.level("ap", "eu").await;
        assert_eq!(instance.try_position("eu").await, Ok(Some(8)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_keeps_no_message_and_a_commit_covers_those_that_have_expired() {
    let instance = Instance::start(&["us", "eu"]).await;
    let mut policies = held_in(&["us", "eu"]);
    (policies.retention_ms, policies.ledger_age_ms) = (Some(Limit::Max(0)), Some(1000));
    instance.admin("us").create_topic(TOPIC, None, policies).await.unwrap();
    // This keeps the messages in eu alone.
    instance.admin("eu").create_subscription(TOPIC, "s", Position::Earliest, false).await.unwrap();
    instance.commit("us", 0, MEMBER).await;
    instance.send("us", &numbered("m", 10)).await;
    instance.trimmed_to("us", 10).await;
    instance.commit("us", 6, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(6), Some(0)]);

    let mut longer = Policies::default();
    longer.retention_ms = Some(Limit::Unlimited);
    instance.admin("us").update_topic(TOPIC, None, PolicyChange::from(longer)).await.unwrap();
    instance.send("us", &numbered("n", 5)).await;
    instance.commit("us", 12, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(12), Some(12)]);
    instance.commit("us", 11, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(11), Some(11)]);
    // Going back below the log, as into a compacted view, passes over nothing.
    instance.commit("us", 3, OUTSIDE).await;
    assert_eq!(instance.positions().await, [Some(3), Some(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_is_added_gets_the_position_and_a_deletion_reaches_it() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.admin("us").create_topic(TOPIC, Some(2), held_in(&["us"])).await.unwrap();
    instance.send("us", &numbered("m", 20)).await;
    instance.commit("us", 6, MEMBER).await;
    instance.admin("us").update_topic(TOPIC, None, PolicyChange::from(held_in(&["us", "eu"]))).await.unwrap();
    eventually("eu had a position", async || {
        (instance.try_position("eu").await == Ok(Some(6))).then_some(())
    })
    .await;
    // In the partition in which it never committed, it has read nothing.
    let report = instance.admin("eu").describe_subscription(TOPIC, GROUP).await.unwrap();
    assert_eq!(report.partitions.iter().map(|partition| partition.info.floor).collect::<Vec<_>>(), [6, 0]);

    instance.admin("eu").delete_subscription(TOPIC, GROUP).await.unwrap();
    assert_eq!(instance.positions().await, [None, None]);
    assert_eq!(instance.admin("us").list_subscriptions(TOPIC).await.unwrap(), []);
    instance.commit("us", 2, MEMBER).await;
    assert_eq!(instance.positions().await, [Some(2), Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_group_and_a_subscription_that_took_one_name_in_two_regions_do_not_move_each_other() {
    let instance = with_messages(10).await;
    instance.cut("us", "eu");
    instance.commit("us", 3, MEMBER).await;
    instance.admin("eu").create_subscription(TOPIC, GROUP, Position::Earliest, true).await.unwrap();
    instance.admin("eu").skip_messages(TOPIC, GROUP, 6).await.unwrap();
    instance.heal("us", "eu");
    instance.level("eu", "us").await;
    assert_eq!(instance.try_position("us").await, Ok(Some(3)));
    instance.commit("us", 9, MEMBER).await;
    instance.level("us", "eu").await;
    assert_eq!(instance.admin("eu").describe_subscription(TOPIC, GROUP).await.unwrap().backlog, 4);
    assert_eq!(instance.try_position("eu").await.unwrap_err().code(), ErrorCode::BUSY);
}
