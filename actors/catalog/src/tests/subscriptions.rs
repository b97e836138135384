//! Registrations, and what deleting leaves for the janitor.

use geminga_metadata::Outcome;
use geminga_protocol::messaging::Position;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_registration_keeps_its_first_settings_until_it_is_deleted() {
    let (catalog, audit) = (catalog(), name("audit/all files"));
    let topic = catalog.topic_or_create(&orders()).await.unwrap();
    let ensure = async |start| catalog.ensure_subscription(&topic, &audit, start, true).await.unwrap();
    let (first, racing) = futures::join!(ensure(Position::Latest), ensure(Position::Earliest));
    catalog.update_topic(&orders(), Some(4), &Default::default()).await.unwrap();
    assert_eq!([&racing, &ensure(Position::Offset(7)).await], [&first; 2]);
    assert_eq!(first.partitions, 1);
    refused(
        catalog.create_subscription(&orders(), &audit, Position::Latest, true).await,
        ErrorCode::ALREADY_EXISTS,
        "audit",
    );
    assert_eq!(catalog.list_subscriptions(&orders(), None).await.unwrap(), std::slice::from_ref(&audit));
    assert_eq!(catalog.list_subscriptions(&orders(), Some(&audit)).await.unwrap(), []);

    catalog.delete_subscription(&orders(), &audit).await.unwrap();
    refused(catalog.delete_subscription(&orders(), &audit).await, ErrorCode::NOT_FOUND, "no subscription");
    assert_eq!(chores(&catalog).await, [ChoreKind::Review(Scope::Topic(orders()))]);
    let second = ensure(Position::Offset(7)).await;
    assert!(second.id != first.id && second.partitions == 4 && second.start == Position::Offset(7));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_takes_its_id_and_registrations_with_it() {
    let store = MemoryStore::new();
    let (catalog, metadata) = (broker(&store, 1), Metadata::new(store));
    let old = catalog.topic_or_create(&orders()).await.unwrap();
    let subscribe = async |topic, number| {
        catalog.ensure_subscription(topic, &name(&format!("s{number}")), Position::Latest, false).await
    };
    for number in 0..300 {
        subscribe(&old, number).await.unwrap();
    }
    let is_alive =
        async |id| metadata.txn().when(catalog.alive(id)).commit().await.unwrap() != Outcome::Conflict;
    assert!(is_alive(old.id).await);

    catalog.delete_topic(&orders()).await.unwrap();
    let new = catalog.topic_or_create(&orders()).await.unwrap();
    subscribe(&new, 0).await.unwrap();
    assert!(!is_alive(old.id).await && is_alive(new.id).await);
    assert_eq!(catalog.topic_by_id(old.id).await, Ok(None));
    refused(subscribe(&old, 300).await, ErrorCode::NOT_FOUND, "topic");

    catalog.trash().purge(&all_named(orders())).await.unwrap();
    assert_eq!(chores(&catalog).await, [ChoreKind::TopicDeleted { id: old.id }]);
    catalog.finish_chore(&catalog.chores(None).await.unwrap()[0]).await.unwrap();
    assert_eq!(chores(&catalog).await, []);
    assert_eq!(catalog.registrations(old.id).await.unwrap().len(), 0);
    assert_eq!(catalog.registrations(new.id).await.unwrap().len(), 1);
}

fn join(partition: u32, start: Position) -> crate::Join {
    crate::Join { partition, start, replicated: false, turns_replication_on: false, is_partition_only: true }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_every_partition_has_joined_is_the_whole_topic_s() {
    let (store, audit) = (MemoryStore::new(), name("audit"));
    let brokers = [broker(&store, 1), broker(&store, 2)];
    brokers[0].create_topic(&orders(), Some(500), Policies::default()).await.unwrap();
    let topic = brokers[0].topic(&orders()).await.unwrap();
    let attach = async |index: u32| {
        let catalog = &brokers[index as usize % 2];
        catalog.join_subscription(&topic, &audit, join(index, Position::Latest)).await.unwrap()
    };

    let partial = futures::future::join_all((1..500).map(&attach)).await;
    assert!((1..).zip(partial).all(|(index, found)| found.covers(index) && !found.covers(0)));
    let whole = attach(0).await;
    assert!(whole.covers(500) && whole.other_starts.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_subscription_lasts_until_every_partition_has_been_left() {
    let (store, audit) = (MemoryStore::new(), name("audit"));
    let brokers = [broker(&store, 1), broker(&store, 2)];
    let catalog = &brokers[0];
    catalog.create_topic(&orders(), Some(200), Policies::default()).await.unwrap();
    catalog.create_subscription(&orders(), &audit, Position::Latest, false).await.unwrap();
    let topic = catalog.topic(&orders()).await.unwrap();
    let id = topic.id;
    let leave = async |index: u32| {
        brokers[index as usize % 2].leave_partition(&orders(), &audit, index).await.unwrap()
    };

    assert!(!futures::future::join_all((1..200).map(&leave)).await.contains(&true));
    assert!(!leave(1).await);
    let rejoined = catalog.join_subscription(&topic, &audit, join(7, Position::Earliest)).await.unwrap();
    assert_eq!((rejoined.start_in(0), rejoined.start_in(7)), (&Position::Latest, &Position::Earliest));
    assert_eq!(rejoined.only, Some(vec![0..1, 7..8]));
    assert!(!leave(0).await && catalog.registration(id, &audit).await.unwrap().is_some());
    assert!(leave(7).await && catalog.registration(id, &audit).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn the_index_of_groups_follows_their_registrations_and_topics() {
    let (catalog, groups) = (catalog(), [name("a"), name("a/b")]);
    let mut topics = Vec::new();
    for topic in [orders(), name("refunds")] {
        topics.push(catalog.topic_or_create(&topic).await.unwrap());
    }
    for (topic, group) in [(0, 0), (1, 0), (0, 1)] {
        catalog.ensure_group(&topics[topic], &groups[group]).await.unwrap();
    }
    assert_eq!(catalog.group_topics(&public(), &groups[0]).await.unwrap().len(), 2);
    assert_eq!(catalog.groups(&public()).await.unwrap(), groups.clone().into());

    catalog.delete_topic(&orders()).await.unwrap();
    assert_eq!(catalog.group_topics(&public(), &groups[0]).await.unwrap(), topics[1..]);
    assert_eq!(catalog.groups(&public()).await.unwrap(), [groups[0].clone()].into());
    catalog.trash().purge(&all_named(orders())).await.unwrap();
    catalog.finish_chore(&catalog.chores(None).await.unwrap()[0]).await.unwrap();
    catalog.delete_subscription(&topics[1].name, &groups[0]).await.unwrap();
    assert_eq!(catalog.0.local.metadata.list_keys("groups/", None, 1).await.unwrap().items, []);
}

#[tokio::test(start_paused = true)]
async fn a_replicated_subscription_is_on_every_partition_and_ends_only_when_each_is_left() {
    let (catalog, new, old) = (catalog(), name("new"), name("old"));
    catalog.create_topic(&orders(), Some(2), Policies::default()).await.unwrap();
    let topic = catalog.topic(&orders()).await.unwrap();
    catalog.join_subscription(&topic, &old, join(0, Position::Latest)).await.unwrap();
    for name in [&new, &old] {
        let replicated =
            crate::Join { replicated: true, turns_replication_on: true, ..join(0, Position::Earliest) };
        let found = catalog.join_subscription(&topic, name, replicated).await.unwrap();
        assert_eq!((&found.only, found.start_in(1)), (&None, &Position::Earliest));
        assert!(!catalog.leave_partition(&orders(), name, 0).await.unwrap());
    }
    catalog.update_topic(&orders(), Some(3), &Default::default()).await.unwrap();
    assert!(!catalog.leave_partition(&orders(), &new, 1).await.unwrap());
    assert!(catalog.leave_partition(&orders(), &new, 2).await.unwrap());
}
