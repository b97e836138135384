//! Groups' coordinators in a region of two brokers, through the broker's own calls.

use std::time::Duration;

use bytes::Bytes;
use geminga_broker::classic::Join;
use geminga_broker::{Group, GroupError, Identity};
use geminga_client::admin::Policies;
use geminga_integration::eventually;
use geminga_metadata::{Metadata, Reach};
use geminga_protocol::admin::Commit;
use geminga_protocol::{ErrorCode, NamespaceName, Result, TopicName};
use geminga_runtime::ActorTree;

use super::instance::{IDLE_TIMEOUT, Instance, TOPIC, numbered};

const HOSTS: [&str; 2] = ["us-0", "us-1"];

impl Instance {
    pub(super) fn group(&self, host: &str, name: &str) -> Group<'_> {
        self.node(host).broker().unwrap().group(&NamespaceName::public_default(), name.parse().unwrap())
    }

    pub(super) async fn name_coordinated_by_the_second_broker(&self) -> String {
        let are_known = async || {
            HOSTS.iter().all(|host| self.node(host).broker().unwrap().brokers().len() == 2).then_some(())
        };
        eventually("the brokers knew each other", are_known).await;
        let is_seconds = |name: &String| self.group("us-0", name).coordinator().unwrap() == "us-1:7650";
        (0..).map(|number| format!("g{number}")).find(is_seconds).unwrap()
    }

    fn coordinators(&self, host: &str) -> Vec<ActorTree> {
        self.node(host).tree().walk().into_iter().filter(|actor| actor.kind() == "coordinator").collect()
    }
}

/// Two brokers that each own a partition, and the name of a group that the second coordinates.
async fn two_brokers() -> (Instance, String) {
    let mut instance = Instance::start(&["us"]).await;
    instance.boot("us-1").await;
    let name = instance.name_coordinated_by_the_second_broker().await;
    instance.admin("us").create_topic(TOPIC, Some(2), Policies::default()).await.unwrap();
    (instance, name)
}

/// Makes a group of one, in its first generation.
pub(super) async fn join(group: &Group<'_>) -> Result<Identity, GroupError> {
    let join = Join {
        who: Identity::default(),
        client_id: "client".into(),
        host: "host".into(),
        session_timeout: Duration::from_secs(600),
        rebalance_timeout: Duration::from_secs(60),
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), Bytes::new())],
        takes_id_first: false,
    };
    let who = Identity { member: group.join(join).await?.member, instance: None };
    group.sync(&who, 1, Vec::new()).await.map(|_| who)
}

async fn commit(group: &Group<'_>, who: &Identity, offset: i64) -> Vec<Result<()>> {
    let each = |index| (TOPIC.parse().unwrap(), index, Commit { offset, metadata: String::new() });
    group.commit(who, 1, vec![each(0), each(1)]).await.unwrap()
}

/// The first answer to a heartbeat that does not send its member to another broker.
async fn heartbeat(group: &Group<'_>, who: &Identity) -> Result<(), GroupError> {
    let is_final =
        |answer: &_| !matches!(answer, Err(GroupError::NotCoordinator | GroupError::Unavailable(_)));
    eventually("the coordinator had answered", async || Some(group.heartbeat(who, 1).await).filter(is_final))
        .await
}

#[tokio::test(start_paused = true)]
async fn members_outlast_their_coordinators_actor_which_runs_only_while_there_are_any() {
    let (instance, name) = two_brokers().await;
    let (elsewhere, group) = (instance.group("us-0", &name), instance.group("us-1", &name));
    assert_eq!(join(&elsewhere).await, Err(GroupError::NotCoordinator));
    let who = join(&group).await.unwrap();
    assert_eq!(commit(&group, &who, 1).await, [Ok(()), Ok(())]);

    let store = Metadata::new(instance.store("us-0").clone());
    let revision = async || store.list_keys("", None, 1).await.unwrap().revision;
    let before = revision().await;
    for offset in 2..=50 {
        assert_eq!(commit(&group, &who, offset).await, [Ok(()), Ok(())]);
    }
    assert_eq!(revision().await, before, "a commit wrote to the metadata store");

    instance.coordinators("us-1")[0].inject_panic();
    assert_eq!(commit(&group, &who, 50).await, [Ok(()), Ok(())]);
    tokio::time::sleep(3 * IDLE_TIMEOUT).await;
    assert_eq!((instance.coordinators("us-1").len(), group.leave(&who).await), (1, Ok(())));
    instance.unloaded().await;
    for position in elsewhere.positions((0..2).map(|index| (TOPIC.parse().unwrap(), index)).collect()).await {
        assert_eq!(position.unwrap().unwrap().offset, 50);
    }
    assert_eq!(heartbeat(&group, &who).await, Err(GroupError::UnknownMember));
}

#[tokio::test(start_paused = true)]
async fn a_member_keeps_its_generation_when_its_coordinator_dies_and_when_that_returns() {
    let (mut instance, name) = two_brokers().await;
    let who = join(&instance.group("us-1", &name)).await.unwrap();
    instance.crash("us-1").await;
    let is_loaded = async || (instance.coordinators("us-0").len() == 1).then_some(());
    eventually("the other broker had taken the group over unasked", is_loaded).await;
    assert_eq!(heartbeat(&instance.group("us-0", &name), &who).await, Ok(()));
    assert_eq!(commit(&instance.group("us-0", &name), &who, 1).await, [Ok(()), Ok(())]);

    instance.boot("us-1").await;
    assert_eq!(heartbeat(&instance.group("us-1", &name), &who).await, Ok(()));
    assert_eq!(commit(&instance.group("us-1", &name), &who, 2).await, [Ok(()), Ok(())]);
    assert_eq!(instance.group("us-0", &name).heartbeat(&who, 1).await, Err(GroupError::NotCoordinator));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_is_cut_off_from_the_store_cannot_commit_once_it_is_replaced() {
    let (instance, name) = two_brokers().await;
    let (next, former) = (instance.group("us-0", &name), instance.group("us-1", &name));
    let who = join(&former).await.unwrap();
    assert_eq!(commit(&former, &who, 1).await, [Ok(()), Ok(())]);
    instance.store("us-1").set_reach(Reach::CutOff);
    assert_eq!(heartbeat(&next, &who).await, Ok(()));
    eventually("the partitions had moved", async || {
        (commit(&next, &who, 2).await == [Ok(()), Ok(())]).then_some(())
    })
    .await;

    let each = |index| (TOPIC.parse().unwrap(), index, Commit { offset: 3, metadata: String::new() });
    let stale = former.commit(&who, 1, vec![each(0), each(1)]).await;
    assert!(stale.iter().flatten().all(Result::is_err), "{stale:?}");
    assert!(former.leave(&who).await.is_err());
    instance.store("us-1").set_reach(Reach::default());
    assert_eq!(heartbeat(&former, &who).await, Ok(()));
    assert_eq!(next.heartbeat(&who, 1).await, Err(GroupError::NotCoordinator));
}

#[tokio::test(start_paused = true)]
async fn the_internal_topic_is_in_no_listing_and_goes_with_its_namespace() {
    let instance = Instance::start(&["us"]).await;
    let (admin, namespace) = (instance.admin("us"), NamespaceName::public_default());
    let group = instance.group("us-0", "g");
    let who = join(&group).await.unwrap();
    assert_eq!(admin.list_topics("public/default").await.unwrap(), []);
    let by_name = admin.topic_config(TopicName::internal(&namespace).as_str()).await;
    assert_eq!(by_name.unwrap_err().code(), ErrorCode::INVALID);

    let store = Metadata::new(instance.store("us-0").clone());
    let left = async || {
        let keys = store.list_keys("", None, Metadata::PAGE_MAX).await.unwrap().items.into_iter();
        let kinds = ["owners/", "chains/", "wake/", "ledgers/records/", "catalog/ids/", "catalog/internal/"];
        keys.filter(|(key, _)| kinds.iter().any(|kind| key.starts_with(kind))).count()
    };
    assert!(left().await > 0);
    admin.delete_namespace("public/default").await.unwrap();
    eventually("nothing was left", async || (left().await == 0).then_some(())).await;
    instance.unloaded().await;
    admin.create_namespace("public/default", Policies::default()).await.unwrap();
    assert_eq!(heartbeat(&group, &who).await, Err(GroupError::UnknownMember));
}

#[tokio::test(start_paused = true)]
async fn neither_a_listing_nor_a_tenant_that_is_not_allowed_here_makes_an_internal_topic() {
    let instance = Instance::start(&["us", "eu"]).await;
    let (admin, broker) = (instance.admin("us"), instance.node("us-0").broker().unwrap());
    assert_eq!(admin.list_groups("public/default").await.unwrap(), []);

    let foreign: NamespaceName = "acme/web".parse().unwrap();
    let (catalog, only_eu) = (broker.catalog(), Some(vec!["eu".parse().unwrap()]));
    catalog.create_tenant(&"acme".parse().unwrap(), only_eu, Policies::default()).await.unwrap();
    catalog.create_namespace(&foreign, Policies::default()).await.unwrap();
    let refused = join(&broker.group(&foreign, "g".parse().unwrap())).await;
    assert!(matches!(&refused, Err(GroupError::Unavailable(why)) if why.to_string().contains("not allowed")));
    for namespace in [NamespaceName::public_default(), foreign] {
        assert_eq!(catalog.has_internal_topic(&namespace).await, Ok(false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovery_puts_the_internal_topic_back_and_has_members_join_again() {
    let instance = Instance::start(&["us"]).await;
    let admin = instance.admin("us");
    admin.create_topic(TOPIC, Some(2), Policies::default()).await.unwrap();
    let before = instance.store("us-0").snapshot();
    let group = instance.group("us-0", "g");
    let who = join(&group).await.unwrap();
    let catalog = instance.node("us-0").broker().unwrap().catalog();
    let id = async || catalog.internal_topic(&NamespaceName::public_default()).await.unwrap().id;
    let former = id().await;
    instance.store("us-0").restore(&before);

    let report = admin.recover_cluster(true).await.unwrap();
    assert!(report.recovered && report.topics.is_empty(), "{report:?}");
    assert_eq!(heartbeat(&group, &who).await, Err(GroupError::UnknownMember));
    assert_eq!(commit(&group, &join(&group).await.unwrap(), 0).await, [Ok(()), Ok(())]);
    assert_eq!((id().await, admin.list_trash().await.unwrap()), (former, Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn a_member_from_before_a_restore_cannot_commit_what_it_had_read_since() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    let who = join(&instance.group("us-0", "g")).await.unwrap();
    tokio::time::sleep(3 * IDLE_TIMEOUT).await;
    let backup = instance.back_up("us");
    instance.send("us", &values[5..]).await;
    instance.level("us", "eu").await;

    instance.restore(&backup).await;
    instance.expect("us", &[&values]).await;
    let at_the_end = (TOPIC.parse().unwrap(), 0, Commit { offset: 10, metadata: String::new() });
    let committed = instance.group("us-0", "g").commit(&who, 1, vec![at_the_end]).await;
    assert_eq!(committed, Err(GroupError::UnknownMember));
}
