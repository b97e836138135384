//! The reclaimer: it paces the steps that write indexes and checkpoints and get space back.

use std::sync::Arc;
use std::time::Duration;

use geminga_runtime::{Actor, Cx, Failure};
use tokio::time::{sleep, timeout};

use crate::StorageError;
use crate::log::{Log, Reclaim};

/// How often an idle node looks at the disk's free space, and how soon a failed step is tried again.
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Reclaimer(Arc<Log>);

pub(super) enum Msg {
    Due(Reclaim),
    Stepped(Reclaim, Result<Option<Duration>, StorageError>),
}

impl Reclaimer {
    pub(super) fn start(log: Arc<Log>, cx: &mut Cx<Self>) -> Self {
        cx.address().send(Msg::Due(Reclaim::default()));
        Self(log)
    }
}

impl Actor for Reclaimer {
    type Msg = Msg;
    const KIND: &'static str = "reclaimer";

    fn handle(&mut self, message: Msg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        let log = self.0.clone();
        match message {
            Msg::Due(mut progress) => cx.run(log.job(|log| async move {
                let result = log.reclaim(&mut progress).await;
                Msg::Stepped(progress, result)
            })),
            Msg::Stepped(progress, result) => cx.run(async move {
                match result {
                    Ok(Some(Duration::ZERO)) => {}
                    Ok(Some(pause)) => sleep(pause).await,
                    Ok(None) => drop(timeout(POLL, log.wake.reclaimer.notified()).await),
                    Err(error) => {
                        tracing::debug!("{:?}: cannot reclaim space yet: {error}", log.disk());
                        drop(timeout(POLL, log.wake.reclaimer.notified()).await);
                    }
                }
                log.priority.give_way().await;
                Msg::Due(progress)
            }),
        };
        Ok(())
    }
}
