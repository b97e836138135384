//! Namespaces that have a home.

mod giving;
mod returning;
mod standing_by;
mod taking_over;
mod transactions;

use std::time::Duration;

use geminga_client::admin::{HomeSettings, HomeStatus};
use geminga_client::{Client, Message};
use geminga_integration::eventually;
use geminga_metadata::Reach;

use super::instance::{Instance, TOPIC};

const NAMESPACE: &str = "public/default";

fn at(home: &str) -> HomeSettings {
    HomeSettings { home: Some(home.parse().unwrap()), ..HomeSettings::default() }
}

/// Regions of which the first is the home, once as many are in sync as should be.
async fn start(regions: &[&str], settings: HomeSettings) -> Instance {
    let instance = Instance::start(regions).await;
    // The nearest standbys are the ones in sync.
    for (nearer, region) in regions.iter().enumerate().skip(2) {
        for other in &regions[..nearer] {
            instance.wan.both_ways(region, other, |way| way.delay = Duration::from_millis(10));
        }
    }
    let in_sync = settings.sync_regions.unwrap_or(2).into();
    instance
        .admin(regions[0])
        .set_home(NAMESPACE, HomeSettings { home: at(regions[0]).home, ..settings })
        .await
        .unwrap();
    for region in regions {
        await_home(&instance, region, regions[0], &regions[..in_sync]).await;
    }
    instance
}

async fn status(instance: &Instance, asked: &str) -> HomeStatus {
    instance.admin(asked).describe_namespace(NAMESPACE).await.unwrap().home.unwrap()
}

/// Waits until one region knows that the home is here, and that just these are in sync.
async fn await_home(instance: &Instance, asked: &str, home: &str, in_sync: &[&str]) -> HomeStatus {
    let holds = async || {
        let status = instance.admin(asked).describe_namespace(NAMESPACE).await.unwrap().home?;
        let has_all = in_sync.iter().all(|region| status.in_sync.iter().any(|it| it.as_str() == *region));
        (status.home.as_str() == home && has_all && status.in_sync.len() == in_sync.len()).then_some(status)
    };
    eventually(&format!("{asked} knew of the home {home}, with {in_sync:?} in sync"), holds).await
}

/// A client that has every region's address.
fn everywhere(instance: &Instance, regions: &[&str]) -> Client {
    let addresses = Vec::from_iter(regions.iter().map(|region| format!("{region}-0:7650")));
    instance.client_at(&addresses.join(",")).connect_lazily().unwrap()
}

/// Cuts a region of one host off from the others and from the global store, or undoes that. Clients still reach it.
fn isolate(instance: &Instance, region: &str, others: &[&str], is_cut: bool) {
    instance.uplink(&format!("{region}-0")).set_reach(if is_cut { Reach::CutOff } else { Reach::Connected });
    for other in others {
        if is_cut { instance.cut(region, other) } else { instance.heal(region, other) }
    }
}

/// Checks that each region comes to have these values from offset 0 on, under the same ids.
async fn expect_everywhere(instance: &Instance, regions: &[&str], values: &[String]) {
    let describe =
        |message: &Message<String>| (message.offset(), message.id(), message.value().unwrap().unwrap());
    let mut first = None;
    for region in regions {
        let has_all = async || {
            let held = Vec::from_iter(instance.messages(region, TOPIC).await.iter().map(describe));
            held.iter().map(|(.., value)| value).eq(values).then_some(held)
        };
        let held = eventually(&format!("{region} had {} messages", values.len()), has_all).await;
        assert_eq!(held, *first.get_or_insert_with(|| held.clone()), "in {region}");
    }
}
