//! The trash of a region that stands alone.

use geminga_protocol::TopicId;

use super::*;

async fn make_and_delete(catalog: &Catalog, topic: &TopicName) -> TopicId {
    let id = catalog.topic_or_create(topic).await.unwrap().id;
    catalog.delete_topic(topic).await.unwrap();
    id
}

#[tokio::test]
async fn of_several_with_one_name_the_latest_or_the_chosen_one_is_restored() {
    let catalog = catalog();
    let trash = catalog.trash();
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(make_and_delete(&catalog, &orders()).await);
    }
    assert_eq!((trash.reports().await.unwrap().len(), chores(&catalog).await), (4, vec![]));

    trash.restore(&all_named(orders()), None).await.unwrap();
    assert_eq!(catalog.topic(&orders()).await.unwrap().id, ids[3]);
    refused(trash.restore(&all_named(orders()), None).await, ErrorCode::ALREADY_EXISTS, "--as");
    let first = Selection { id: Some(ids[0]), ..all_named(orders()) };
    refused(trash.restore(&first, Some(&name("non-persistent://a"))).await, ErrorCode::INVALID, "persistent");
    refused(trash.restore(&first, Some(&name("no/such/a"))).await, ErrorCode::NOT_FOUND, "tenant no");
    trash.restore(&first, Some(&name("first"))).await.unwrap();
    assert_eq!(catalog.topic_by_id(ids[0]).await.unwrap().unwrap().name, name("first"));

    refused(trash.purge(&all_named(orders())).await, ErrorCode::INVALID, "has 2 topics named");
    trash.purge(&Selection { id: Some(ids[1]), ..all_named(orders()) }).await.unwrap();
    trash.purge(&all_named(orders())).await.unwrap();
    for (at, id) in ids.into_iter().enumerate() {
        assert_eq!(chores(&catalog).await.contains(&ChoreKind::TopicDeleted { id }), at == 1 || at == 2);
    }
    refused(trash.purge(&all_named(orders())).await, ErrorCode::NOT_FOUND, "trash has no topic");
}

#[tokio::test]
async fn a_trash_time_of_zero_erases_at_once() {
    let catalog = catalog();
    let none = policies(|set| set.trash_ms = Some(Limit::Max(0)));
    catalog.create_topic(&orders(), None, none).await.unwrap();
    let id = make_and_delete(&catalog, &orders()).await;
    assert_eq!(chores(&catalog).await, [ChoreKind::TopicDeleted { id }]);
    assert_eq!(catalog.trash().reports().await.unwrap(), []);
}

#[tokio::test]
async fn a_topic_restored_into_another_namespace_keeps_its_retention_and_takes_its_groups_along() {
    let (catalog, other, group) = (catalog(), name::<NamespaceName>("public/other"), name("billing"));
    let forever = policies(|set| set.retention_ms = Some(Limit::Unlimited));
    catalog.update_namespace(&public(), &forever.into()).await.unwrap();
    catalog.create_namespace(&other, Policies::default()).await.unwrap();
    catalog.ensure_group(&catalog.topic_or_create(&orders()).await.unwrap(), &group).await.unwrap();
    catalog.delete_topic(&orders()).await.unwrap();

    catalog.trash().restore(&all_named(orders()), Some(&name("public/other/moved"))).await.unwrap();
    assert_eq!(catalog.group_topics(&public(), &group).await.unwrap(), []);
    for chore in catalog.chores(None).await.unwrap() {
        catalog.finish_chore(&chore).await.unwrap();
    }
    let topics = catalog.group_topics(&other, &group).await.unwrap();
    assert_eq!(topics[0].policies.retention_ms, Limit::Unlimited);
}

#[tokio::test]
async fn what_a_namespace_of_the_same_name_once_held_is_not_the_new_ones() {
    let (catalog, namespace, topic) =
        (catalog(), name("public/shop"), name::<TopicName>("public/shop/orders"));
    catalog.create_namespace(&namespace, Policies::default()).await.unwrap();
    make_and_delete(&catalog, &topic).await;
    catalog.delete_namespace(&namespace).await.unwrap();
    assert!(!catalog.trash().list(None).await.unwrap()[0].is_orphan);
    catalog.create_namespace(&namespace, Policies::default()).await.unwrap();

    assert!(catalog.trash().list(None).await.unwrap()[0].is_orphan);
    let as_its_admin = Selection { orphans: false, ..all_named(topic.clone()) };
    refused(catalog.trash().restore(&as_its_admin, None).await, ErrorCode::NOT_FOUND, "trash has no");
    refused(catalog.trash().purge(&as_its_admin).await, ErrorCode::NOT_FOUND, "trash has no");
    catalog.trash().restore(&all_named(topic), None).await.unwrap();
}
