//! Other projects' clients follow a namespace's home through its loss and return, under load and with no restart.

mod applications;
mod verdict;

use geminga_client::Client;
use geminga_client::admin::HomeStatus;
use geminga_integration::containers::{Host, Testbed};
use geminga_integration::{eventually, skip, within};

use self::applications::{
    Applications, COUNTS, EVENTS, GROUPS, KAFKA_LIBRARIES, OTHER_LIBRARIES, PARTITIONS, SUBSCRIBERS, Value,
    library_of,
};
use self::verdict::{Acked, Log};
use crate::kafka::java::Java;

const NAMESPACE: &str = "public/default";
const REGIONS: [&str; 3] = ["us", "eu", "ap"];

/// In this order, the applications end before the network whose addresses they call.
struct Scene {
    applications: Applications,
    bed: Testbed,
    global: Host,
    nodes: [Host; 3],
    home: &'static str,
    acked: Vec<Acked>,
}

impl Scene {
    /// Three regions and the topics, which us has made. No application is started.
    async fn start(settings: &'static str, policies: &str) -> Option<Self> {
        let java = Java::find().inspect_err(|why| skip("Java and Kafka's jars", why)).ok()?;
        let mut bed = Testbed::new()?;
        let global = bed.add_etcd("global");
        let flags = format!("--global-etcd {}", bed.etcd_url(global));
        let nodes = REGIONS.map(|name| bed.add_node(name, &format!("--region {name} {flags}")));
        bed.start(&[&[global], &nodes[..]].concat());
        let admin = bed.client(&nodes[..1]).admin();
        eventually("every region had joined", async || {
            admin.list_regions().await.ok().filter(|all| all.len() == REGIONS.len())
        })
        .await;
        bed.run(nodes[0], &format!("namespace update {NAMESPACE} --deduplication true {policies}"), "").ok();
        for topic in [EVENTS, COUNTS] {
            bed.run(nodes[0], &format!("topic create {topic} --partitions {PARTITIONS}"), "").ok();
        }
        let applications = Applications::new(java, settings);
        Some(Self { applications, bed, global, nodes, home: "us", acked: Vec::new() })
    }

    /// Starts the applications of some libraries, with these regions as their bootstrap list.
    fn launch(&mut self, libraries: &[&'static str], known: &[&str]) {
        let hosts = Vec::from_iter(known.iter().map(|name| self.bed.address(self.node(name)).to_string()));
        self.applications.start(libraries, &hosts.join(","));
    }

    fn node(&self, region: &str) -> Host {
        self.nodes[index_of(region)]
    }

    fn client(&self, region: &str) -> Client {
        self.bed.client(&[self.node(region)])
    }

    async fn await_status(&self, asked: &str, what: &str, holds: impl Fn(&HomeStatus) -> bool) -> HomeStatus {
        let admin = self.client(asked).admin();
        eventually(what, async || admin.describe_namespace(NAMESPACE).await.ok()?.home.filter(&holds)).await
    }

    /// Waits until every region knows of the home and has the topics.
    async fn await_topics(&self) {
        for region in REGIONS {
            self.await_status(region, "every region knew of the home", |_| true).await;
            let admin = self.client(region).admin();
            eventually("every region had the topics", async || admin.topic_config(COUNTS).await.ok()).await;
        }
    }

    /// Waits until a standby is in sync, does something to the home, and waits until all have gone on in another region.
    async fn lose_home(&mut self, how: &str, fault: impl FnOnce(&mut Testbed, Host)) -> &'static str {
        self.note_acks().await;
        let status = self.await_status(self.home, "a standby was in sync", |it| it.in_sync.len() == 2).await;
        let is_heir =
            |name: &&str| *name != self.home && status.in_sync.iter().any(|it| it.as_str() == *name);
        let (heir, node) = (REGIONS.into_iter().find(is_heir).unwrap(), self.node(self.home));
        fault(&mut self.bed, node);
        self.applications.advance(&format!("after {} was {how}", self.home));
        self.await_status(heir, "the standby had taken over", |it| it.home.as_str() == heir).await;
        std::mem::replace(&mut self.home, heir)
    }

    async fn await_return(&self, region: &str) {
        self.await_status(region, "the old home was a standby", |it| it.home.as_str() == self.home).await;
        self.applications.advance(&format!("after {region} was back"));
    }

    async fn switch(&mut self, to: &'static str) {
        self.note_acks().await;
        self.bed.run(self.node(to), &format!("geo switch {NAMESPACE} --to {to}"), "").ok();
        self.home = to;
        self.applications.advance(&format!("after the switch to {to}"));
        self.await_status(to, "the switch had been made", |it| it.home.as_str() == to).await;
    }

    async fn note_acks(&mut self) {
        let (admin, mut floors) = (self.client(self.home).admin(), Vec::new());
        for partition in 0..PARTITIONS {
            let subscriptions = admin.describe_partition(EVENTS, partition).await.unwrap().subscriptions;
            for application in SUBSCRIBERS {
                let own = subscriptions.iter().find(|it| it.name.as_str() == library_of(application));
                floors.push((application, (partition, own.unwrap().floor)));
            }
        }
        // The acks that the home has shown are confirmed by then, and what was delivered before them has been told.
        self.applications.advance("undisturbed");
        let mark = self.applications.mark();
        self.acked.extend(floors.into_iter().map(|(application, below)| Acked { application, below, mark }));
    }

    async fn read(&self, region: &str, topic: &str) -> Log {
        let (mut reader, mut log) =
            (self.client(region).reader::<String>(topic).open().await.unwrap(), Log::new());
        while let Some(message) = within(reader.receive()).await.unwrap() {
            let value = Value::parse(&message.value().unwrap().unwrap()).unwrap();
            log.insert((message.partition(), message.offset()), value);
        }
        log
    }

    /// The log of a topic, once every region has as many messages. Each must have the same one at each offset.
    async fn agreed_log(&self, topic: &str) -> Log {
        let at_home = self.read(self.home, topic).await;
        for region in REGIONS {
            let is_level =
                async || Some(self.read(region, topic).await).filter(|log| log.len() >= at_home.len());
            assert!(
                eventually("a standby was level", is_level).await == at_home,
                "{topic} differs in {region}"
            );
        }
        at_home
    }

    async fn judge(mut self) {
        self.applications.drain();
        let (events, counts) = (self.agreed_log(EVENTS).await, self.agreed_log(COUNTS).await);
        verdict::check(&self.applications.told(), &events, &counts, &self.acked);
        let admin = self.client(self.home).admin();
        let groups = admin.list_groups(NAMESPACE).await.unwrap();
        assert!(groups.len() > GROUPS.len(), "{groups:?}");
        for group in groups {
            let report = admin.describe_group(NAMESPACE, group.name.as_str()).await.unwrap();
            assert!(
                !report.partitions.iter().any(|it| it.split),
                "it was taken to run in two regions: {report:?}"
            );
        }
        println!("{} messages were counted", events.len());
    }
}

fn index_of(region: &str) -> usize {
    REGIONS.iter().position(|name| *name == region).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_count_exactly_while_homes_are_killed_cut_off_switched_back_and_silenced() {
    let _interfaces = geminga_integration::changing_interfaces();
    // A dead container's address is silent too, which by default takes the clients minutes. The benchmark waits for that.
    let Some(mut scene) = Scene::start("short", "--regions us,eu,ap --home us").await else { return };
    scene.await_topics().await;
    scene.launch(&[&KAFKA_LIBRARIES[..], &OTHER_LIBRARIES].concat(), &REGIONS);
    scene.applications.advance("at the start");

    let killed = scene.lose_home("killed", |bed, home| bed.kill(&[home])).await;
    scene.bed.start(&[scene.node(killed)]);
    scene.await_return(killed).await;

    let all = [&scene.nodes[..], &[scene.global]].concat();
    let cut_off =
        |bed: &mut Testbed, home| bed.cut(&[home], &Vec::from_iter(all.into_iter().filter(|it| *it != home)));
    let deposed = scene.lose_home("cut off from all but its clients", cut_off).await;
    scene.bed.heal();
    scene.await_return(deposed).await;
    scene.switch(if scene.home == killed { deposed } else { killed }).await;

    let silenced = scene.lose_home("silenced", |bed, home| bed.silence(&[home])).await;
    scene.bed.heal();
    scene.await_return(silenced).await;
    scene.judge().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_clients_that_know_one_region_count_exactly_as_their_namespace_gets_a_home_which_moves() {
    let _interfaces = geminga_integration::changing_interfaces();
    let Some(mut scene) = Scene::start("default", "--regions us").await else { return };
    scene.launch(&KAFKA_LIBRARIES, &["us"]);
    scene.applications.advance("at the start");
    let give = format!("namespace update {NAMESPACE} --regions us,eu,ap --home us");
    scene.bed.run(scene.node("us"), &give, "").ok();
    scene.await_topics().await;
    scene.launch(&OTHER_LIBRARIES, &["ap"]);
    scene.applications.advance("with a home");
    scene.switch("eu").await;
    scene.judge().await;
}
