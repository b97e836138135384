//! Finds out whether the region can store, by storing something.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_storage::{Append, AppendClass, EntryData, LedgerId};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::LedgerError;
use crate::directory::Directory;

/// How long an outcome serves, so that the writes do not grow with the number of clients.
const FRESH: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct HealthCheck(Mutex<Option<(Instant, Result<(), LedgerError>)>>);

impl HealthCheck {
    pub async fn run(&self, directory: &Directory, quorum: u8) -> Result<(), LedgerError> {
        let mut last = self.0.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(ended, _)| ended.elapsed() < FRESH) {
            return outcome.clone();
        }
        let outcome = write(directory, quorum).await;
        last.insert((Instant::now(), outcome)).1.clone()
    }
}

async fn write(directory: &Directory, quorum: u8) -> Result<(), LedgerError> {
    let (registered, replicas) = directory.roster(|roster| (roster.started(), roster.nodes_min));
    if registered < replicas.into() {
        return Err(LedgerError::TooFewNodes { registered, replicas });
    }
    let needed = usize::from(quorum);
    let entries = vec![EntryData { body: "health".into(), ..EntryData::default() }];
    let append = Append {
        ledger: LedgerId::PROBE,
        first: 0,
        entries,
        committed: None,
        class: AppendClass::Data,
        recoveries: None,
        traces: Vec::new(),
    };
    let staying = directory.ids().into_iter().filter(|id| !directory.standing(*id).leaving);
    let mut answers: FuturesUnordered<_> =
        staying.map(|id| directory.call(id, |node| node.append(append.clone()))).collect();
    let (mut synced, mut why) = (0, String::from("too few are staying"));
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(()) if synced + 1 >= needed => return Ok(()),
            Ok(()) => synced += 1,
            Err(error) => why = error.to_string(),
        }
    }
    Err(LedgerError::Unavailable(format!("{synced} storage nodes can write and it takes {needed}: {why}")))
}
