use super::*;
use crate::{Definition, rules};

async fn quorum_after(catalog: &Catalog, set: impl FnOnce(&mut Policies)) -> u8 {
    catalog.update_topic(&orders(), None, &policies(set).into()).await.unwrap();
    catalog.topic_fresh(&orders()).await.unwrap().policies.ack_quorum
}

#[tokio::test(start_paused = true)]
async fn a_floor_raises_the_quorum_and_never_lowers_it() {
    let catalog = catalog();
    catalog.create_topic(&orders(), None, Policies::default()).await.unwrap();
    assert_eq!(quorum_after(&catalog, |set| set.min_ack_quorum = Some(1)).await, 2);
    assert_eq!(quorum_after(&catalog, |set| set.min_ack_quorum = Some(3)).await, 3);
    catalog.update_namespace(&public(), &policies(|set| set.ack_quorum = Some(3)).into()).await.unwrap();
    assert_eq!(quorum_after(&catalog, |set| set.min_ack_quorum = Some(1)).await, 3);
}

#[tokio::test(start_paused = true)]
async fn replicas_that_are_set_alone_commit_by_a_majority() {
    let catalog = catalog();
    let light = policies(|set| (set.replicas, set.ack_quorum) = (Some(2), Some(1)));
    catalog.update_namespace(&public(), &light.into()).await.unwrap();
    catalog.create_topic(&orders(), None, Policies::default()).await.unwrap();
    assert_eq!(quorum_after(&catalog, |set| set.auto_create = Some(true)).await, 1);
    assert_eq!(quorum_after(&catalog, |set| set.replicas = Some(3)).await, 2);
    assert_eq!(quorum_after(&catalog, |set| set.ack_quorum = Some(1)).await, 1);
    assert_eq!(quorum_after(&catalog, |set| set.replicas = Some(5)).await, 3);
}

#[test]
fn a_quorum_of_one_that_the_last_release_stored_is_a_majority() {
    let stored = r#"{"policies":{"replicas":3,"ack_quorum":1},"shared":false}"#;
    let topic: Definition = serde_json::from_str(stored).unwrap();
    assert_eq!(rules::effective(&Default::default(), [&topic]).ack_quorum, 2);
}
