//! The node's actors. They hold no data: the log does, so any of them may die at any moment.

mod reclaimer;
mod scrubber;
mod writer;

use std::sync::Arc;

use geminga_runtime::server::Acceptor;
use geminga_runtime::{Actor, Cx, Failure, Rng};

use crate::log::Log;
use crate::registrar::Registrar;
use crate::service::Service;

/// The top of a storage node's actor tree.
pub(crate) struct StorageActor;

/// What a node's actors are made from, each time that they are.
pub(crate) struct Parts {
    pub(crate) log: Arc<Log>,
    pub(crate) rng: Rng,
    pub(crate) service: Option<Service>,
    pub(crate) registrar: Option<Arc<Registrar>>,
}

impl StorageActor {
    pub(crate) fn start(parts: &Parts, cx: &mut Cx<Self>) -> Self {
        let log = parts.log.clone();
        cx.supervise("log", move |cx| writer::Writer::start(log.clone(), cx));
        let log = parts.log.clone();
        cx.supervise("log", move |cx| reclaimer::Reclaimer::start(log.clone(), cx));
        let (log, rng) = (parts.log.clone(), parts.rng.clone());
        cx.supervise("log", move |cx| scrubber::Scrubber::start(log.clone(), rng.clone(), cx));
        if let Some(service) = &parts.service {
            Acceptor::supervise(vec![("storage", service.listener())], service.connections(), cx);
        }
        if let Some(registrar) = parts.registrar.clone() {
            cx.spawn(registrar.run());
        }
        Self
    }
}

impl Actor for StorageActor {
    type Msg = std::convert::Infallible;
    const KIND: &'static str = "storage";

    fn handle(&mut self, message: Self::Msg, _: &mut Cx<Self>) -> Result<(), Failure> {
        match message {}
    }
}
