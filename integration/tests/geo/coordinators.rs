//! Groups' actors in a region of two brokers, through the broker's own calls.

use std::time::Duration;

use bytes::Bytes;
use geminga_broker::{Group, GroupError, Identity, Join};
use geminga_client::admin::Policies;
use geminga_integration::eventually;
use geminga_metadata::{Metadata, Reach};
use geminga_protocol::admin::Commit;
use geminga_protocol::{ErrorCode, NamespaceName, Result};
use geminga_runtime::ActorTree;

use super::instance::{Instance, TOPIC};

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

    fn group_actors(&self, host: &str) -> Vec<ActorTree> {
        self.node(host).tree().walk().into_iter().filter(|actor| actor.kind() == "group").collect()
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

#[tokio::test(start_paused = true)]
async fn a_group_has_an_actor_only_while_it_has_members_and_its_commits_outlast_that() {
    let (instance, name) = two_brokers().await;
    let (elsewhere, group) = (instance.group("us-0", &name), instance.group("us-1", &name));
    let no_actor = async || instance.group_actors("us-1").is_empty().then_some(());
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

    instance.group_actors("us-1")[0].inject_panic();
    eventually("the actor had ended", no_actor).await;
    assert_eq!(group.heartbeat(&who, 1).await, Err(GroupError::UnknownMember));
    let who = join(&group).await.unwrap();
    assert_eq!((instance.group_actors("us-1").len(), group.leave(&who).await), (1, Ok(())));
    eventually("the empty group had no actor", no_actor).await;
    instance.unloaded().await;
    for position in elsewhere.positions((0..2).map(|index| (TOPIC.parse().unwrap(), index)).collect()).await {
        assert_eq!(position.unwrap().unwrap().offset, 50);
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_is_cut_off_from_the_store_cannot_commit_once_it_is_replaced() {
    let (instance, name) = two_brokers().await;
    let (next, former) = (instance.group("us-0", &name), instance.group("us-1", &name));
    let stale = join(&former).await.unwrap();
    assert_eq!(commit(&former, &stale, 1).await, [Ok(()), Ok(())]);
    instance.store("us-1").set_reach(Reach::CutOff);
    let who = eventually("the group had moved", async || join(&next).await.ok()).await;
    eventually("the partitions had moved", async || {
        (commit(&next, &who, 2).await == [Ok(()), Ok(())]).then_some(())
    })
    .await;

    let refusals: Vec<_> =
        commit(&former, &stale, 3).await.into_iter().map(|it| it.unwrap_err().code()).collect();
    assert!(refusals.contains(&ErrorCode::FENCED), "{refusals:?}");
    instance.store("us-1").set_reach(Reach::default());
    eventually("the group had moved back", async || instance.group_actors("us-0").is_empty().then_some(()))
        .await;
    assert_eq!(next.heartbeat(&who, 1).await, Err(GroupError::NotCoordinator));
}
