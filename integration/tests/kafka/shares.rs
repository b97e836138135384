//! Share groups.

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Process, Signal, passes};

use super::groups::in_two_regions;
use super::{on_one_node, python, server};

#[test]
fn members_share_a_partition_and_settle_each_message() {
    on_one_node("shares.Members");
}

#[test]
fn sessions_acquisitions_and_acknowledgements_follow_the_protocol() {
    on_one_node("shares_wire.Sessions");
}

#[test]
fn share_groups_are_described_moved_and_deleted() {
    on_one_node("shares_wire.Administration");
}

#[test]
fn acknowledgements_cross_regions_one_by_one() {
    in_two_regions("shares_regions.Regions");
}

#[test]
fn acknowledgements_outlast_a_crash() {
    let mut server = server();
    let mut test = Process::spawn(&mut python("shares_faults.Restart", &server));
    test.wait_for_stdout("please restart the server");
    server.restart();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_broker_that_is_restarted_or_killed_loses_no_message_and_no_confirmed_acknowledgement() {
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut command = python("shares_faults.Cluster", &cluster.brokers[0]);
    let mut test = Process::spawn(command.env("OTHER_KAFKA_URL", cluster.brokers[1].kafka_address(0)));
    test.wait_for_stdout("please stop the other broker");
    cluster.brokers[1].stop(Signal::TERM).ok();
    test.write("done\n");
    test.wait_for_stdout("please start the other broker");
    cluster.brokers[1].restart();
    test.write("done\n");
    test.wait_for_stdout("please kill the other broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_member_goes_on_beside_a_partition_that_will_not_load_and_without_the_metadata_store() {
    let mut cluster = Cluster::start(Layout { brokers: 1, storage: 1, ..Layout::default() }).await;
    let mut test = Process::spawn(&mut python("shares_faults.Outages", &cluster.brokers[0]));
    test.wait_for_stdout("please lose the only copy");
    cluster.add_storage("");
    cluster.brokers[0].kill();
    cluster.storage[0].kill();
    cluster.brokers[0].restart();
    test.write("done\n");
    test.wait_for_stdout("please kill etcd");
    cluster.etcd.kill(0);
    test.write("done\n");
    passes(test);
}
