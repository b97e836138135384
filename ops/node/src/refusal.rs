//! Says so, for as long as the node refuses its metadata store.

use geminga_metadata::{Gate, Refusal};
use geminga_runtime::{ProblemKind, Problems, Severity};

/// Keeps the gate checking, and its refusal among the node's problems, for as long as it is polled.
pub async fn follow(gate: Gate, problems: Problems) {
    let mut refusals = gate.watch();
    let report = async {
        let mut raised = None;
        loop {
            let refusal = refusals.borrow_and_update().clone();
            let kind = refusal.as_ref().map(kind_of);
            if let Some(refusal) = &refusal {
                problems.raise(kind_of(refusal), "", refusal.to_string());
            }
            if let Some(ended) = std::mem::replace(&mut raised, kind).filter(|was| Some(*was) != kind) {
                problems.clear(ended, "");
            }
            // The gate holds the sender.
            drop(refusals.changed().await);
        }
    };
    futures::join!(gate.clone().run(), report);
}

fn kind_of(refusal: &Refusal) -> ProblemKind {
    let name = match refusal {
        Refusal::Empty => "metadata-store-empty",
        Refusal::Foreign => "metadata-store-foreign",
        Refusal::Older(_) => "metadata-store-older",
        Refusal::Recovering => "metadata-store-recovering",
    };
    ProblemKind { name, severity: Severity::NotReady }
}
