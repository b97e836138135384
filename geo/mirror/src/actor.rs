//! The actor that runs one broker's part of each mirror.

use std::collections::BTreeMap;

use geminga_broker::Broker;
use geminga_metadata::{Contents, Revision};
use geminga_protocol::{ErrorCode, NamespaceName, Result};
use geminga_runtime::{Actor, Backoff, Cx, Env, Failure};
use tokio::task::AbortHandle;

use crate::follow::follow;
use crate::format::{Mirror, Phase};
use crate::store::Store;

pub(crate) struct MirrorsActor {
    broker: Broker,
    env: Env,
    store: Store,
    /// The task for each record, as of a revision.
    tasks: BTreeMap<String, (Revision, AbortHandle)>,
}

impl MirrorsActor {
    pub fn start(broker: Broker, env: Env, store: Store, cx: &mut Cx<Self>) -> Self {
        let view = store.view();
        let mut changes = view.watch();
        let address = cx.address().clone();
        cx.spawn(view.run());
        cx.spawn(async move {
            while changes.changed().await.is_ok() {
                address.send(changes.borrow_and_update().clone());
            }
        });
        Self { broker, env, store, tasks: BTreeMap::new() }
    }
}

impl Actor for MirrorsActor {
    type Msg = Contents<Mirror>;
    const KIND: &'static str = "mirrors";

    fn handle(&mut self, mirrors: Contents<Mirror>, cx: &mut Cx<Self>) -> Result<(), Failure> {
        self.tasks.retain(|name, (revision, task)| {
            let is_current = mirrors.get(name).is_some_and(|mirror| mirror.revision == *revision);
            if !is_current {
                task.abort();
            }
            is_current
        });
        for (name, stored) in mirrors.iter() {
            let (Ok(namespace), false) = (name.parse(), self.tasks.contains_key(name)) else { continue };
            let (broker, store) = (self.broker.clone(), self.store.clone());
            let task = match stored.value.phase {
                Phase::Following => {
                    cx.spawn(follow(broker, self.env.clone(), store, namespace, stored.value.clone()))
                }
                phase => cx.spawn(withdraw_report(broker, store, namespace, phase)),
            };
            self.tasks.insert(name.clone(), (stored.revision, task));
        }
        Ok(())
    }
}

/// After a cut-over, that tells whoever waits for it that this broker takes clients' writes.
async fn withdraw_report(broker: Broker, store: Store, namespace: NamespaceName, phase: Phase) {
    let attempt = async || {
        if !store.reports(&namespace).await?.contains_key(broker.address()) {
            return Ok(true);
        }
        let is_read_only = match broker.catalog().mirror_of(&namespace).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => false,
            source => source?.is_some(),
        };
        if phase == Phase::CutOver && is_read_only {
            return Ok(false);
        }
        store.set_report(&namespace, broker.address(), None).await.map(|()| true)
    };
    let mut backoff = Backoff::default();
    while attempt().await != Ok(true) {
        backoff.wait().await;
    }
}
