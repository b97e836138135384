//! Transactions by the client `magnetar`, which the program in `integration/magnetar` drives.

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;

use geminga_client::Client;
use geminga_client::admin::Policies;
use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Ended, Process, Server, eventually, within};
use geminga_metadata::testing::Etcd;

const PARTITIONS: u32 = 4;
const BEFORE_THE_KILL: Range<u32> = 0..800;
const AFTER_THE_KILL: Range<u32> = 800..1000;

fn program() -> Command {
    // It is not a `Process`, whose patience a first build would outlast.
    let built = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/magnetar/build")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    Command::new(String::from_utf8(built.stdout).unwrap().trim_end())
}

async fn publish(client: &Client, topic: &str, numbers: Range<u32>) {
    let producer = client.producer::<String>(topic).open().await.unwrap();
    for number in numbers {
        producer.message(&number.to_string()).partition(number % producer.partitions()).send().await.unwrap();
    }
    within(producer.close()).await.unwrap();
}

/// All that a topic holds, sorted.
async fn stored(client: &Client, topic: &str) -> Vec<String> {
    let mut reader = client.reader::<String>(topic).open().await.unwrap();
    let mut values = Vec::new();
    while let Some(message) = within(reader.receive()).await.unwrap() {
        values.push(message.value().unwrap().unwrap());
    }
    values.sort();
    values
}

async fn await_both_brokers_serving(client: &Client, topic: &str) {
    eventually("each broker had a partition", async || {
        let partitions = client.admin().describe_topic(topic).await.ok()?.partitions;
        (BTreeSet::from_iter(partitions.into_iter().map(|it| it.owner)).len() == 2).then_some(())
    })
    .await;
}

/// Passes on what the program says meanwhile, which tells why if this fails.
async fn await_no_backlog(client: &Client, program: &Process) {
    let mut shown = 0;
    eventually("every input was acked", async || {
        let said = program.stderr();
        eprint!("{}", said.get(shown..).unwrap_or_default());
        shown = said.len();
        (client.admin().describe_subscription("in", "processors").await.ok()?.backlog == 0).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn transactions_commit_abort_and_process_each_message_exactly_once_though_a_broker_is_killed() {
    let mut program = program();
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let client = cluster.client().await;
    let admin = client.admin();
    for topic in ["in", "out", "spanning"] {
        admin.create_topic(topic, Some(PARTITIONS), Policies::default()).await.unwrap();
        await_both_brokers_serving(&client, topic).await;
    }
    publish(&client, "few", 0..10).await;
    publish(&client, "in", BEFORE_THE_KILL).await;

    let mut program =
        Process::spawn(program.arg(format!("pulsar://{}", cluster.brokers[0].pulsar_address(0))));
    program.wait_for_stdout("please kill a broker");
    cluster.brokers[1].kill();
    program.write("done\n");
    expect_exact_results(&client, program).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn transactions_through_a_standby_process_each_message_exactly_once_though_the_home_is_killed() {
    let mut program = program();
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    us.run("namespace update public/default --regions us,eu --home us", "").ok();
    let client = Client::builder(&eu.url()).connect().await.unwrap();
    let admin = client.admin();
    eventually("eu was in sync", async || {
        admin.describe_namespace("public/default").await.ok()?.home.filter(|home| home.in_sync.len() == 2)
    })
    .await;
    for topic in ["in", "out", "spanning"] {
        admin.create_topic(topic, Some(PARTITIONS), Policies::default()).await.unwrap();
    }
    publish(&client, "few", 0..10).await;
    publish(&client, "in", BEFORE_THE_KILL).await;

    let mut program = Process::spawn(program.arg(format!("pulsar://{}", eu.pulsar_address(0))));
    program.wait_for_stdout("please kill a broker");
    us.kill();
    program.write("done\n");
    expect_exact_results(&client, program).await;
}

async fn expect_exact_results(client: &Client, program: Process) {
    publish(client, "in", AFTER_THE_KILL).await;
    await_no_backlog(client, &program).await;
    let Ended { code, stderr, .. } = program.wait();
    let admin = client.admin();
    assert!(code == Some(0) && stderr.contains("starts over"), "{stderr}");
    let have_ended = async || admin.list_transactions("public/default").await.ok()?.is_empty().then_some(());
    eventually("every transaction had ended", have_ended).await;

    let outputs = BTreeSet::from_iter((0..AFTER_THE_KILL.end).map(|number| format!("processed {number}")));
    assert_eq!(stored(client, "out").await, Vec::from_iter(outputs));
    assert_eq!(stored(client, "spanning").await, ["committed"; PARTITIONS as usize]);
    assert_eq!(stored(client, "contenders").await, ["winner"]);
    for (subscription, backlog) in [("contended", 9), ("committed", 4), ("aborted", 10)] {
        let report = admin.describe_subscription("few", subscription).await.unwrap();
        assert_eq!(report.backlog, backlog, "{subscription}");
    }
}
