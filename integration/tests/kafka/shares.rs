//! Share groups.

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Process, passes};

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
async fn a_killed_broker_loses_no_message_and_no_confirmed_acknowledgement() {
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut command = python("shares_faults.Cluster", &cluster.brokers[0]);
    let mut test = Process::spawn(command.env("OTHER_KAFKA_URL", cluster.brokers[1].kafka_address(0)));
    test.wait_for_stdout("please kill the other broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    passes(test);
}
