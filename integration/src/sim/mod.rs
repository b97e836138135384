//! The real nodes and the real client, on one thread, with simulated time, network, disks and metadata.
//!
//! A scenario and a seed fix a run entirely. `docs/testing.md` says what is simulated and how to replay it.

mod aftermath;
mod bank;
mod clocks;
mod faults;
mod forger;
mod homes;
mod layout;
mod machine;
mod mistakes;
mod network;
mod observer;
mod operator;
mod process;
mod regions;
mod restores;
mod rollback;
mod sabotage;
mod scenario;
mod store;
mod storm;
mod topics;
mod world;

use std::fmt;
use std::time::Duration;

pub use observer::log_to_stdout;
pub use sabotage::Sabotage;
pub use scenario::Scenario;

use crate::check::{History, Tally, Violation, verdict};

/// What came of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// What was run.
    pub scenario: Scenario,
    /// With which seed.
    pub seed: u64,
    /// The checker's verdict on each topic.
    pub violations: Vec<Violation>,
    /// What went wrong out of the clients' sight: a panic, a node that exited, a repair that never came.
    pub complaints: Vec<String>,
    /// What each topic's clients were told.
    pub histories: Vec<History>,
    /// How many faults struck.
    pub faults: usize,
    /// How much time was simulated.
    pub time: Duration,
    /// A hash of all the network's traffic and its timing.
    pub trace: u64,
}

/// Runs a scenario.
pub fn simulate(scenario: Scenario, seed: u64, sabotage: Option<Sabotage>) -> Report {
    let (report, panics) = observer::observe(|| {
        let mut world = world::World::new(seed);
        let (histories, faults) = scenario.play(&mut world, sabotage);
        (histories, faults, world.now(), world.network.trace(), std::mem::take(&mut world.complaints))
    });
    let (histories, faults, time, trace, complaints): (Vec<_>, _, _, _, _) = report.unwrap_or_default();
    let (violations, complaints) =
        (histories.iter().flat_map(verdict).collect(), [panics, complaints].concat());
    Report { scenario, seed, violations, complaints, histories, faults, time, trace }
}

impl Report {
    /// Whether nothing went wrong.
    pub fn is_clean(&self) -> bool {
        self.violations.is_empty() && self.complaints.is_empty()
    }

    /// Adds what the clients did to `tally`.
    pub fn count(&self, tally: &mut Tally) {
        self.histories.iter().for_each(|history| history.count(tally));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, seed, faults, time, trace, .. } = self;
        let result = if self.is_clean() { "passed" } else { "FAILED" };
        write!(f, "{scenario} seed {seed} {result}: {faults} faults in {time:.0?}, trace {trace:016x}")?;
        for problem in self.violations.iter().map(Violation::to_string).chain(self.complaints.iter().cloned())
        {
            write!(f, "\n  {problem}")?;
        }
        if !self.is_clean() {
            write!(f, "\n  Replay it: integration/simulate {scenario} {seed} --log info")?;
        }
        Ok(())
    }
}
