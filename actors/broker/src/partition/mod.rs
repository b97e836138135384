//! The partition actor: the one writer of a partition's ledgers, and the parent of its subscriptions.
//!
//! It loads the partition, and then only drives its `PartitionCore`. When a ledger fails under it, it fails too, and
//! is loaded again from what was committed.

mod askers;
mod compaction;
mod driver;
mod jobs;
mod ledgers;
mod load;
mod message;
mod old_view;
mod post;
mod readers;
mod refresh;
mod salvage;
mod set_aside;
mod shippers;
mod storage;
mod subscriptions;

use std::sync::Arc;

use futures::FutureExt;
use geminga_catalog::Topic;
use geminga_cluster::records::PartitionKey;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::{Actor, Failure, Reply};

pub(crate) use self::askers::Asker;
pub(crate) use self::compaction::Scan;
use self::driver::Driver;
use self::ledgers::LedgerActors;
pub(crate) use self::message::PartitionMsg;
pub(crate) use self::post::LogNames;
pub(crate) use self::readers::NewReader;
pub(crate) use self::subscriptions::Attachable;
use crate::PartitionHandle;
use crate::api::Shared;
use crate::api::health::partitions::PartitionProblems;

type Cx = geminga_runtime::Cx<PartitionActor>;

pub(crate) struct PartitionActor(Phase);

enum Phase {
    Loading(Loading),
    Loaded(Box<Driver>),
}

struct Loading {
    shared: Arc<Shared>,
    ledgers: LedgerActors,
    /// The callers of [`PartitionMsg::Ready`].
    askers: Vec<(Box<Topic>, Reply<Result<PartitionHandle>>)>,
    problems: PartitionProblems,
}

impl PartitionActor {
    pub fn start(shared: Arc<Shared>, key: PartitionKey, problems: PartitionProblems, cx: &mut Cx) -> Self {
        let (loader, address) = (shared.clone(), cx.address().clone());
        let loading = async move {
            loader.services.timekeeper.checked().await;
            load::load(&loader, key, address).await
        };
        cx.run(loading.map(|found| PartitionMsg::Loaded(found.map(Box::new))));
        let ledgers = LedgerActors::new(shared.services.ledgers.clone());
        Self(Phase::Loading(Loading { shared, ledgers, askers: Vec::new(), problems }))
    }
}

impl Loading {
    /// Returns the driver once the load is done.
    fn handle(&mut self, message: PartitionMsg, cx: &mut Cx) -> Result<Option<Box<Driver>>, Failure> {
        match message {
            PartitionMsg::Ready(topic, reply) => {
                self.askers.retain(|(_, reply)| !reply.is_closed());
                self.askers.push((topic, reply));
            }
            PartitionMsg::Ledger(id, entries, reply) => {
                drop(reply.send(self.ledgers.borrow(id, entries, cx)))
            }
            PartitionMsg::LedgerEnded(id, exit) => self.ledgers.ended(id, exit)?,
            PartitionMsg::MembersChanged if self.shared.services.cluster.is_draining() => cx.address().stop(),
            PartitionMsg::Loaded(Ok(found)) => {
                let none = LedgerActors::new(self.shared.services.ledgers.clone());
                let ledgers = std::mem::replace(&mut self.ledgers, none);
                let mut driver = Driver::new(self.shared.clone(), *found, ledgers, self.problems.clone(), cx);
                for (topic, reply) in self.askers.drain(..) {
                    driver.handle(PartitionMsg::Ready(topic, reply), cx)?;
                }
                return Ok(Some(Box::new(driver)));
            }
            PartitionMsg::Loaded(Err(error)) => self.fail(error, cx)?,
            // No handle exists yet, so the rest are hints, and loading ends with a refresh.
            _ => {}
        }
        Ok(None)
    }

    fn fail(&mut self, mut error: Error, cx: &mut Cx) -> Result<(), Failure> {
        // A producer or consumer that is following its partition waits for the store, as it does in an outage.
        if error.code() == ErrorCode::METADATA_REFUSED {
            error = Error::unavailable(error.to_string());
        }
        for (_, reply) in self.askers.drain(..) {
            drop(reply.send(Err(error.clone())));
        }
        if !matches!(error.code(), ErrorCode::NOT_OWNER | ErrorCode::NOT_FOUND) {
            self.problems.failed_to_load(&error);
            return Err(format!("it cannot be loaded: {error}").into());
        }
        cx.address().stop();
        Ok(())
    }
}

impl Actor for PartitionActor {
    type Msg = PartitionMsg;
    const KIND: &'static str = "partition";

    fn handle(&mut self, message: PartitionMsg, cx: &mut Cx) -> Result<(), Failure> {
        match &mut self.0 {
            Phase::Loaded(driver) => driver.handle(message, cx)?,
            Phase::Loading(loading) => {
                if let Some(driver) = loading.handle(message, cx)? {
                    self.0 = Phase::Loaded(driver);
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self, cx: &mut Cx) {
        if let Phase::Loaded(driver) = &mut self.0 {
            driver.settle(cx);
        }
    }
}
