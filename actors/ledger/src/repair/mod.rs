//! The repairer: a broker's background work on ledgers.
//!
//! Every broker's repairer follows the storage nodes. The one that has been running longest also repairs and
//! passes on deletions. That only saves effort: the work is safe when two do it at once.

mod audit;
mod decommission;
mod mend;
mod queue;
mod unlisted;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use geminga_metadata::{Session, View};
use geminga_runtime::{Actor, Address, Cx, Failure};
use geminga_storage::LedgerId;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

pub(crate) use self::audit::ledgers_on;
pub(crate) use self::decommission::decommission;
use self::mend::{Verdict, mend};
use self::queue::Queue;
use crate::give_up::losses;
use crate::ledgers::Shared;
use crate::writer::Task;
use crate::{Ledgers, census, deletion, vouch};

/// A key under each repairer's lease. The oldest leads.
const CANDIDATES: &str = "ledgers/repairers/";
const TICK: Duration = Duration::from_secs(1);

/// Follows the storage nodes, repairs ledgers, empties nodes that are leaving and passes on deletions.
pub struct Repairer {
    ledgers: Ledgers,
    lead: Option<Lead>,
}

struct Lead {
    queue: Queue,
    scan_wanted: Arc<Notify>,
    _duties: Task,
}

/// What a [`Repairer`] sends itself.
pub struct RepairerMsg(Msg);

enum Msg {
    Leading(bool),
    Found(LedgerId),
    Mended(LedgerId, Verdict),
    NodesChanged,
    Tick,
}

impl Repairer {
    /// Starts the work. A broker supervises one.
    pub fn start(ledgers: Ledgers, cx: &mut Cx<Self>) -> Self {
        let shared = ledgers.0.clone();
        cx.spawn(async move {
            futures::join!(
                shared.directory.follow(),
                census::run(&shared),
                losses::warn(&shared),
                vouch::keep_asking(&shared)
            );
        });

        let metadata = &ledgers.0.records.metadata;
        let name = format!("{:016x}", ledgers.0.env.rng.u64());
        let (session, candidates) =
            (Session::new(metadata.clone()), View::<()>::new(metadata.clone(), CANDIDATES));
        session.hold(&format!("{CANDIDATES}{name}"), &());
        cx.spawn(session.run());
        cx.spawn(candidates.run());
        let (mut contents, address) = (candidates.watch(), cx.address().clone());
        cx.spawn(async move {
            while contents.changed().await.is_ok() {
                let candidates = contents.borrow_and_update().clone();
                let oldest = candidates.iter().min_by_key(|(_, candidate)| candidate.revision);
                address.send(RepairerMsg(Msg::Leading(oldest.is_some_and(|(key, _)| *key == name))));
            }
        });
        Self { ledgers, lead: None }
    }
}

impl Actor for Repairer {
    type Msg = RepairerMsg;
    const KIND: &'static str = "repairer";

    fn handle(&mut self, RepairerMsg(message): RepairerMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        match (&message, &self.lead) {
            (Msg::Leading(true), None) => {
                let scan_wanted = Arc::new(Notify::new());
                let duties =
                    cx.spawn(duties(self.ledgers.0.clone(), scan_wanted.clone(), cx.address().clone()));
                self.lead = Some(Lead { queue: Queue::default(), scan_wanted, _duties: Task(duties) });
            }
            (Msg::Leading(false), _) => {
                self.lead = None;
                self.ledgers.0.env.problems.clear(unlisted::UNLISTED, "");
            }
            _ => {}
        }
        let Some(Lead { queue, scan_wanted, .. }) = &mut self.lead else { return Ok(()) };
        let now = Instant::now();
        match message {
            Msg::Leading(_) => {}
            Msg::Found(id) => queue.push(id, now),
            Msg::Mended(id, verdict) => queue.mended(id, verdict, now),
            Msg::NodesChanged => queue.hasten(now),
            Msg::Tick => {
                self.ledgers.0.directory.roster(|roster| {
                    for &id in roster.nodes.values().flat_map(|node| &node.damaged) {
                        if !queue.contains(id) {
                            queue.push(id, now);
                        }
                    }
                });
                if queue.take_overflow() {
                    scan_wanted.notify_one();
                }
            }
        }
        while let Some((id, abandoned)) = queue.pop(now) {
            let shared = self.ledgers.0.clone();
            cx.run(async move { RepairerMsg(Msg::Mended(id, mend(&shared, id, abandoned).await)) });
        }
        Ok(())
    }
}

async fn duties(shared: Arc<Shared>, scan_wanted: Arc<Notify>, address: Address<RepairerMsg>) {
    let found = |id| address.send(RepairerMsg(Msg::Found(id)));
    let ticks = async {
        let mut seen = 0;
        loop {
            sleep(TICK).await;
            if shared.directory.changed(&mut seen).now_or_never().is_some() {
                address.send(RepairerMsg(Msg::NodesChanged));
            }
            address.send(RepairerMsg(Msg::Tick));
        }
    };
    futures::join!(
        ticks,
        deletion::announce(&shared),
        audit::follow_markers(&shared.records.metadata, found),
        audit::follow_nodes(&shared, &scan_wanted, found),
    );
}
