use geminga_protocol::admin::{LinkState, ProducerInfo, StorageNodeInfo, StorageNodeState};
use geminga_protocol::messaging::AccessMode;
use serde_json::{from_value, json};

#[test]
fn a_later_servers_fields_and_states_do_not_fail_a_report() {
    let node = json!({"id": "1", "address": "a:1", "state": "warming", "ledgers": 2, "disks": 3});
    let node: StorageNodeInfo = from_value(node).unwrap();
    assert_eq!((node.state, node.ledgers), (StorageNodeState::Unknown, 2));
    assert_eq!(from_value::<LinkState>(json!("draining")).unwrap(), LinkState::Unknown);
}

#[test]
fn an_access_mode_is_spelled_as_its_flag_is() {
    let producer = json!({"name": "p", "access": "wait-for-exclusive", "waiting": true});
    assert_eq!(from_value::<ProducerInfo>(producer).unwrap().access, AccessMode::WaitForExclusive);
}
