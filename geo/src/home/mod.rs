//! Namespaces that have a home: Kafka's set of in-sync replicas, with regions as the replicas and the global store as the
//! arbiter.
//!
//! | Module | Job |
//! |---|---|
//! | [`records`] | changes a namespace's record in the global store, and copies it to the region |
//! | [`changes`] | what each kind of change makes of a record |
//! | [`beats`] | hears from the other regions, and holds this one's lease |
//! | [`steward`] | decides on those changes: who is dropped, who takes over |
//! | [`levelling`] | brings a standby level in all of a namespace, and so into the set |
//! | [`shipper`], [`receiver`] | the two ends that keep one partition level |
//! | [`control`], [`status`] | what operators do, and see |

pub(crate) mod beats;
mod changes;
pub(crate) mod control;
pub(crate) mod levelling;
pub(crate) mod receiver;
pub(crate) mod records;
pub(crate) mod shipper;
pub(crate) mod status;
mod steward;
pub(crate) mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use geminga_broker::Broker;

use crate::geo::Shared;

/// How often a broker looks whether anything is due, apart from when a record changes.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// While the global store is away, how long a home that starts gives the other regions to tell it of later records.
const START_WAIT: Duration = Duration::from_secs(3);

/// Does a broker's part, for as long as it is polled. Until some namespace has a home, that is only to watch for one.
pub(crate) async fn run(geo: &Shared, broker: &Broker) {
    let tend = async {
        let mut changes = geo.homes.watch();
        while geo.homes.all().is_empty() {
            changes.changed().await;
        }
        futures::join!(beats::run(geo, broker), steward::run(geo, broker), status::report(geo));
    };
    let stop_asking = async {
        tokio::time::sleep(START_WAIT).await;
        geo.homes.note_asked();
    };
    futures::join!(records::follow(geo), tend, stop_asking);
}

/// Runs one task for each of a changing set of keys. A task ends when its key leaves the set.
async fn for_each_current<K: Ord + Clone, F: Future<Output = ()>>(
    current: impl Fn() -> Vec<K>,
    task: impl Fn(K) -> F,
) {
    let (mut tasks, mut running) = (FuturesUnordered::new(), BTreeMap::<K, AbortHandle>::new());
    loop {
        let keys = BTreeSet::from_iter(current());
        for (_, handle) in running.extract_if(.., |key, _| !keys.contains(key)) {
            handle.abort();
        }
        for key in keys {
            running.entry(key.clone()).or_insert_with(|| {
                let (task, handle) = abortable(task(key));
                tasks.push(task);
                handle
            });
        }
        let work = async {
            while tasks.next().await.is_some() {}
            std::future::pending::<()>().await
        };
        drop(tokio::time::timeout(LOOK_EVERY, work).await);
    }
}
