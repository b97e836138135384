//! Consumer groups.

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Keys, PATIENCE, Process, Server, Signal, passes};
use geminga_metadata::testing::Etcd;

use super::{python, server};

/// Runs a class of many tests on one node. Each has its own patience, so together they may take longer.
#[track_caller]
fn pass_in_turn(name: &str) {
    let server = server();
    let tests = Process::spawn(&mut python(name, &server));
    tests.allow(2 * PATIENCE);
    passes(tests);
}

#[test]
fn every_version_of_every_group_api_has_its_layout() {
    pass_in_turn("groups_wire.Requests");
}

#[test]
fn members_come_and_go_under_load() {
    pass_in_turn("groups.Members");
}

#[test]
fn members_of_the_consumer_protocol_come_and_go_under_load() {
    pass_in_turn("groups_consumer.Members");
}

#[test]
fn the_command_line_lists_describes_resets_and_deletes_groups() {
    let server = server();
    passes(Process::spawn(&mut python("groups_commands.Commands", &server)));
}

#[tokio::test]
async fn a_rolling_restart_and_a_crash_under_groups_cause_no_rebalance_and_no_repeat() {
    let mut cluster = Cluster::start(Layout { brokers: 1, storage: 3, ..Layout::default() }).await;
    let mut test = Process::spawn(&mut python("groups_faults.Rolling", &cluster.brokers[0]));
    test.wait_for_stdout("please add a broker");
    cluster.add_broker();
    test.write("done\n");
    for (index, broker) in cluster.brokers.iter_mut().enumerate() {
        test.wait_for_stdout(&format!("please stop broker {index}"));
        broker.stop(Signal::TERM).ok();
        test.write("done\n");
        test.wait_for_stdout(&format!("please start broker {index}"));
        broker.restart();
        test.write("done\n");
    }
    test.wait_for_stdout("please kill broker 1");
    cluster.brokers[1].kill();
    test.write("done\n");
    // It has several more waits, and says which one fails.
    test.allow(2 * PATIENCE);
    passes(test);
}

#[test]
fn commits_are_stored_listed_reset_and_deleted() {
    pass_in_turn("groups.Commits");
}

#[test]
fn a_group_starts_on_many_partitions_and_goes_on_from_its_commits_after_a_crash() {
    let mut server = server();
    let mut test = Process::spawn(&mut python("groups_wide.Restart", &server));
    test.wait_for_stdout("please restart the server");
    server.restart();
    test.write("done\n");
    passes(test);
}

#[test]
fn a_group_takes_so_little_memory_for_each_partition_that_10000_fit_the_default_budget() {
    let server = Server::prepare("serve --region us --unload-after 10m");
    // Huge pages, and freed ones that the allocator keeps, would blur what a few partitions take.
    let process =
        Process::spawn(server.command().envs([("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "0")]));
    process.wait_for_stdout(" is ready");
    let mut command = python("groups_wide.Memory", &server);
    let test = Process::spawn(command.env("SERVER_PID", process.id().to_string()));
    test.allow(2 * PATIENCE);
    eprintln!("{}", passes(test));
}

#[tokio::test]
async fn a_member_has_its_heartbeats_answered_while_its_positions_are_slow_to_come() {
    let layout = Layout { brokers: 1, storage: 1, flags: "--default-replicas 1", ..Layout::default() };
    let cluster = Cluster::start(layout).await;
    let mut test = Process::spawn(&mut python("groups_wide.Slow", &cluster.brokers[0]));
    for (request, signal) in [("freeze", Signal::STOP), ("thaw", Signal::CONT)] {
        test.wait_for_stdout(&format!("please {request} the storage node"));
        cluster.storage[0].process().signal(signal);
        test.write("done\n");
    }
    passes(test);
}

#[test]
fn commits_outlast_a_crash() {
    let mut server = server();
    let mut test = Process::spawn(&mut python("groups_faults.Restart", &server));
    test.wait_for_stdout("please restart the server");
    server.restart();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_group_outlives_a_coordinator_that_owned_none_of_its_partitions() {
    // The clients have rights in their namespace alone, so the brokers call each other as nodes, over TLS.
    let keys = Keys::generate();
    let flags = format!("{} --anonymous-role anyone", keys.flags()).leak();
    let mut cluster = Cluster::start(Layout { storage: 3, flags, ..Layout::default() }).await;
    Process::run(
        &mut keys.command(&cluster.brokers[0], "root", "role grant anyone public/default --rights admin"),
        "",
    )
    .ok();
    let mut command = python("groups_faults.Cluster", &cluster.brokers[0]);
    let mut test = Process::spawn(command.env("OTHER_KAFKA_URL", cluster.brokers[1].kafka_address(0)));
    test.wait_for_stdout("please kill the other broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    passes(test);
}

#[track_caller]
pub(super) fn in_two_regions(name: &str) {
    let server = Server::start("dev --regions us,eu");
    let mut command = python(name, &server);
    command.env("EU_KAFKA_URL", server.kafka_address(1)).env("EU_NATIVE_URL", server.region_url(1));
    passes(Process::spawn(&mut command));
}

#[test]
fn a_group_that_fails_over_skips_nothing_where_it_has_no_commit() {
    in_two_regions("groups_regions.NoCommit");
}

#[test]
fn a_group_that_runs_in_two_regions_at_once_gets_every_message_in_each() {
    in_two_regions("groups_regions.AtOnce");
}

#[test]
fn neither_a_crashed_member_nor_a_lag_monitor_splits_a_group() {
    in_two_regions("groups_regions.NotRunning");
}

#[test]
fn groups_are_kept_local_by_name_and_by_prefix() {
    in_two_regions("groups_regions.Local");
}

#[tokio::test]
async fn a_group_fails_over_to_another_region_and_back() {
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    let mut command = python("groups_faults.Regions", &us);
    let mut test =
        Process::spawn(command.env("EU_KAFKA_URL", eu.kafka_address(0)).env("EU_NATIVE_URL", eu.url()));
    test.wait_for_stdout("please kill us");
    us.kill();
    test.write("done\n");
    test.wait_for_stdout("please start us");
    us.restart();
    test.write("done\n");
    passes(test);
}
