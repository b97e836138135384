//! Brings each node's answers back to the writer in order, with one task per node and none per append.

use std::collections::BTreeMap;

use geminga_runtime::Cx;
use geminga_storage::{Answer, NodeId};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::WriterMsg;
use crate::Ledger;
use crate::quorum::RUNS_IN_FLIGHT_MAX;

/// Ends a task when it is dropped.
pub(crate) struct Task(pub AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One spell of a node in the ensemble. An answer from an earlier spell must not be taken for this one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaneId {
    pub node: NodeId,
    spell: u64,
}

struct Lane {
    id: LaneId,
    answers: mpsc::Sender<Answer<()>>,
    /// How many answers the writer has yet to get.
    owed: usize,
    _task: Task,
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: BTreeMap<NodeId, Lane>,
    spells: u64,
}

impl Lanes {
    pub fn push(&mut self, node: NodeId, answer: Answer<()>, cx: &mut Cx<Ledger>) {
        let lane = self.lanes.entry(node).or_insert_with(|| {
            self.spells += 1;
            let (id, writer) = (LaneId { node, spell: self.spells }, cx.address().clone());
            let (answers, mut queue) = mpsc::channel::<Answer<()>>(RUNS_IN_FLIGHT_MAX);
            let task = cx.spawn(async move {
                while let Some(answer) = queue.recv().await {
                    writer.send(WriterMsg::Answered(id, answer.await).into());
                }
            });
            Lane { id, answers, owed: 0, _task: Task(task) }
        });
        assert!(lane.answers.try_send(answer).is_ok(), "the quorum bounds the runs in flight");
        lane.owed += 1;
    }

    /// Counts an answer, and says whether it is of its node's present spell.
    pub fn take_answer(&mut self, id: LaneId) -> bool {
        let Some(lane) = self.lanes.get_mut(&id.node).filter(|lane| lane.id == id) else { return false };
        lane.owed -= 1;
        true
    }

    /// Frees all lanes if none owes an answer. A broker may have thousands of writers that are idle.
    pub fn close_if_idle(&mut self) {
        if self.lanes.values().all(|lane| lane.owed == 0) {
            self.lanes.clear();
        }
    }

    pub fn retain(&mut self, nodes: &[NodeId]) {
        self.lanes.retain(|node, _| nodes.contains(node));
    }
}
