//! Clients that know only one region of a namespace with a home. `containers::homes` has those that know all.

use geminga_integration::{Process, Server, passes};
use geminga_metadata::testing::Etcd;

use super::python;

fn start(name: &str, etcd: &Etcd) -> (Process, Server, Server) {
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (us, eu) = (start("us"), start("eu"));
    let mut test = python(&format!("homes.Homes.{name}"), &us);
    test.env("STANDBY_KAFKA_URL", eu.kafka_address(0)).env("STANDBY_NATIVE_URL", eu.url());
    (Process::spawn(&mut test), us, eu)
}

#[tokio::test]
async fn clients_that_know_only_a_standby_are_sent_to_the_home() {
    let etcd = Etcd::start(1).await;
    let (test, _us, _eu) = start("test_standby", &etcd);
    passes(test);
}

#[tokio::test]
async fn producers_that_are_idle_as_their_namespace_gets_a_home_follow_it_when_it_refuses_connections() {
    let etcd = Etcd::start(1).await;
    let (mut test, mut us, _eu) = start("test_idle_producers", &etcd);
    test.wait_for_stdout("please kill the home");
    us.kill();
    test.write("done\n");
    passes(test);
}
