use geminga_protocol::policy::PolicyChange;

use super::*;

#[tokio::test(start_paused = true)]
async fn only_a_mirror_makes_and_grows_its_topics_until_it_ends() {
    let catalog = catalog();
    let nothing = &PolicyChange::default();
    catalog.set_mirror_of(&public(), Some("kafka:9092")).await.unwrap();
    refused(catalog.create_topic(&orders(), None, Policies::default()).await, ErrorCode::BUSY, "kafka:9092");
    refused(catalog.topic_or_create(&orders()).await, ErrorCode::NOT_FOUND, "create it there");
    refused(catalog.delete_namespace(&public()).await, ErrorCode::BUSY, "cannot be deleted");

    for partitions in [1, 3, 2] {
        catalog.put_mirrored_topic(&orders(), "id", partitions, nothing).await.unwrap();
    }
    refused(
        catalog.put_mirrored_topic(&orders(), "other", 5, nothing).await,
        ErrorCode::ALREADY_EXISTS,
        "orders",
    );
    refused(catalog.update_topic(&orders(), Some(4), nothing).await, ErrorCode::BUSY, "partitions");
    let (topic, source) = catalog.mirrored_topic(&orders()).await.unwrap().unwrap();
    assert_eq!((topic.partitions, source.as_deref()), (3, Some("id")));
    refused(topic.check_not_mirrored(), ErrorCode::BUSY, "takes no writes");

    catalog.set_mirror_of(&public(), None).await.unwrap();
    catalog.update_topic(&orders(), Some(4), nothing).await.unwrap();
    catalog.topic(&orders()).await.unwrap().check_not_mirrored().unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_change_of_policies_starts_or_ends_a_mirror() {
    let catalog = catalog();
    let set = || policies(|set| set.mirror_of = Some(String::new()));
    let mut unset = PolicyChange::default();
    unset.unset.push("mirror_of".into());
    refused(catalog.create_topic(&orders(), None, set()).await, ErrorCode::INVALID, "geminga mirror");
    for change in [set().into(), unset] {
        refused(catalog.update_namespace(&public(), &change).await, ErrorCode::INVALID, "geminga mirror");
    }
}
