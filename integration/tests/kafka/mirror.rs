//! Mirrors of real Kafka. `mirror.py` has the steps, and asks for the faults.

use std::fs::File;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Keys, PATIENCE, Ports, Process, Secured, Server, passes, skip};

use super::java::Java;
use super::{python, server};

fn java() -> Option<Java> {
    Java::find().inspect_err(|why| skip("Java and Kafka's jars", why)).ok()
}

/// Does something once the test has asked for it.
fn when_asked(test: &mut Process, what: &str, fault: impl FnOnce()) {
    test.wait_for_stdout(&format!("please {what}"));
    fault();
    test.write("done\n");
}

#[tokio::test]
async fn after_a_mirror_under_load_and_a_cut_over_a_group_and_a_stored_offset_resume_exactly() {
    let Some(java) = java() else { return };
    let ports = Ports::claim();
    let _kafka = java.start_kafka(&ports, "");
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut command = python("mirror.UnderLoad", &cluster.brokers[0]);
    let mut test = Process::spawn(command.env("SOURCE_URL", ports.address(0)));
    when_asked(&mut test, "kill and restart both brokers", || {
        cluster.brokers.iter_mut().for_each(Server::restart)
    });
    when_asked(&mut test, "kill a broker", || cluster.brokers[1].kill());
    passes(test);
}

/// Kafka's settings for a listener with SASL over TLS on the third port, and one that wants a certificate on the fourth.
fn secured_listeners(keys: &Keys, ports: &Ports) -> String {
    keys.write("kafka.pem", [keys.read("node.key"), keys.read("node.pem")].concat());
    let [plain, controller, sasl, mutual] = [0, 1, 2, 3].map(|index| ports.address(index));
    let (store, ca) = (keys.path("kafka.pem"), keys.ca());
    let scram = "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;";
    format!(
        "listeners=PLAINTEXT://{plain},CONTROLLER://{controller},SASL://{sasl},MUTUAL://{mutual}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL
ssl.keystore.type=PEM
ssl.keystore.location={}
ssl.truststore.type=PEM
ssl.truststore.location={}
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl.scram-sha-256.{scram}
listener.name.sasl.scram-sha-512.{scram}
listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    user_secretuser=\"secretword\";
broker.session.timeout.ms=1500
broker.heartbeat.interval.ms=300
",
        store.display(),
        ca.display()
    )
}

#[test]
fn a_mirror_signs_in_copies_schemas_and_names_what_the_source_has_lost() {
    let Some(java) = java() else { return };
    let (ports, registry) = (Ports::claim(), Secured::start("serve --region elsewhere"));
    let settings = secured_listeners(&registry.keys, &ports);
    let mut kafka = Some(java.start_kafka(&ports, &settings));
    let server = server();
    let mut command = python("mirror.Troubled", &server);
    command.arg("mirror.Secured").env("KEYS", registry.keys.path(""));
    for (index, name) in [(0, "SOURCE_URL"), (2, "SOURCE_SASL_URL"), (3, "SOURCE_MUTUAL_URL")] {
        command.env(name, ports.address(index));
    }
    command.env("REGISTRY_URL", format!("https://{}", registry.server.address("https", 0)));
    command.env("REGISTRY_PASSWORD", Keys::password("root"));
    let mut test = Process::spawn(&mut command);

    when_asked(&mut test, "kill Kafka", || kafka = None);
    when_asked(&mut test, "change its logs and restart Kafka", || {
        for partition in ["regrown-0", "shortened-0"] {
            let segment = java.directory.path().join(format!("data/{partition}/{:020}.log", 0));
            let segment = File::options().write(true).open(segment).unwrap();
            segment.set_len(segment.metadata().unwrap().len() / 2).unwrap();
        }
        let far = java.directory.path().join("data/far-0");
        for suffix in ["log", "index", "timeindex"] {
            std::fs::remove_file(far.join(format!("{:020}.{suffix}", 0))).ok();
        }
        File::create(far.join(format!("{:020}.log", 500_000_000_000u64))).unwrap();
        kafka = Some(java.start_kafka(&ports, &settings));
    });
    test.allow(3 * PATIENCE);
    passes(test);
    let memory = server.process().memory("VmHWM");
    assert!(memory < 400 << 20, "a log that starts far from 0 took {memory} bytes");
    let log = server.process().stderr();
    assert!(log.contains("mirror-impaired"), "{log}");
    assert!(["secretuser", "secretword", "password-of"].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn a_mirror_moves_with_its_home_and_several_regions_without_one_are_refused() {
    let Some(java) = java() else { return };
    let ports = Ports::claim();
    let _kafka = java.start_kafka(&ports, "");
    let server = Server::start("dev --regions us,eu");
    let mut test = python("mirror.WithAHome", &server);
    test.env("EU_KAFKA_URL", server.kafka_address(1));
    passes(Process::spawn(test.env("SOURCE_URL", ports.address(0))));
}
