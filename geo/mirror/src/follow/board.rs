//! Gathers what a broker's loops have to say of a mirror, and publishes it as its report and as a problem of the node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_broker::Broker;
use geminga_protocol::{NamespaceName, Result};
use geminga_runtime::{Env, ProblemKind, Severity};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::findings::{Findings, Kind};
use crate::format::Report;
use crate::store::Store;

const IMPAIRED: ProblemKind = ProblemKind { name: "mirror-impaired", severity: Severity::Warning };
const PUBLISH_EVERY: Duration = Duration::from_millis(500);
/// A report that differs only in its time is written this often.
const REPEAT_EVERY: Duration = Duration::from_secs(10);
/// A failure that passes sooner than this, as when a leader changes, is no problem.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Plan,
    Topics,
    Messages,
    Commits,
    Schemas,
}

pub(super) struct Board {
    broker: Broker,
    env: Env,
    store: Store,
    namespace: NamespaceName,
    run: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    report: Report,
    parts: BTreeMap<Part, Posted>,
}

#[derive(Default)]
struct Posted {
    findings: Findings,
    /// Why its last pass did not end. What the one before found still stands.
    failure: Findings,
    retrying_since: Option<Instant>,
}

impl Board {
    pub fn new(broker: Broker, env: Env, store: Store, namespace: NamespaceName, run: u64) -> Self {
        Self { broker, env, store, namespace, run, state: Mutex::default() }
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Report)) {
        edit(&mut self.state.lock().report);
    }

    /// Takes in how one loop's pass has ended.
    pub fn post(&self, part: Part, outcome: Result<Findings>) {
        let mut state = self.state.lock();
        let posted = state.parts.entry(part).or_default();
        posted.failure = Findings::default();
        match outcome {
            Ok(findings) => posted.findings = findings,
            Err(error) => {
                let what = match part {
                    Part::Plan => "the list of topics",
                    Part::Topics => "topics' configs",
                    Part::Messages => "messages",
                    Part::Commits => "commits",
                    Part::Schemas => "schemas",
                };
                posted.failure.fail(what, &error);
            }
        }
        let is_retrying =
            posted.findings.iter().chain(posted.failure.iter()).any(|it| Kind::Retrying.is_of(it));
        posted.retrying_since = is_retrying.then(|| posted.retrying_since.unwrap_or_else(Instant::now));
    }

    /// For a broker that has no part in the mirror now.
    pub fn clear(&self) {
        *self.state.lock() = State::default();
    }

    /// It never ends.
    pub async fn publish(&self) {
        let mut written = (Report { run: self.run, ..Report::default() }, Instant::now());
        loop {
            sleep(PUBLISH_EVERY).await;
            let report = self.report();
            let subject = self.namespace.as_str();
            match report.problems.first() {
                Some(first) => {
                    let message = format!("{}. See `geminga mirror status {subject}`", first.message);
                    self.env.problems.raise(IMPAIRED, subject, message);
                }
                None => self.env.problems.clear(IMPAIRED, subject),
            }
            let is_news = Report { as_of: written.0.as_of, ..report.clone() } != written.0;
            let is_due = report.as_of != written.0.as_of
                && (written.0.as_of.is_none() || written.1.elapsed() >= REPEAT_EVERY);
            if is_news || is_due {
                match self.store.set_report(&self.namespace, self.broker.address(), Some(&report)).await {
                    Ok(()) => written = (report, Instant::now()),
                    Err(error) => tracing::debug!("cannot report on the mirror of {subject}: {error}"),
                }
            }
        }
    }

    fn report(&self) -> Report {
        let state = self.state.lock();
        let mut shown = BTreeSet::new();
        for Posted { findings, failure, retrying_since } in state.parts.values() {
            let has_lasted = retrying_since.is_some_and(|since| since.elapsed() >= GRACE);
            shown.extend(
                findings.iter().chain(failure.iter()).filter(|it| has_lasted || !Kind::Retrying.is_of(it)),
            );
        }
        let (notes, problems) = shown.into_iter().cloned().partition(|it| Kind::LeftOut.is_of(it));
        Report { run: self.run, problems, notes, ..state.report.clone() }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.env.problems.clear(IMPAIRED, self.namespace.as_str());
    }
}
