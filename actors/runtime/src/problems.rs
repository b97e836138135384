//! What is wrong with a node now. Any part raises and clears its own problems here, and the log, the metrics,
//! `/ready` and `cluster health` all tell of them.

use std::collections::BTreeMap;

use crate::watch;

/// How much a problem matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Everything is served, but an operator should look.
    Warning,
    /// Something is lost, stuck or not served.
    Critical,
    /// That, and clients should be kept away from this node.
    NotReady,
}

/// One kind of problem. The part that raises it declares it as a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProblemKind {
    /// What metrics, reports and the docs call it, such as `partition-unloadable`.
    pub name: &'static str,
    /// How much it matters.
    pub severity: Severity,
}

/// A problem that has been raised and not cleared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Its kind.
    pub kind: ProblemKind,
    /// What has the problem, such as a partition. It is empty where a node has at most one of the kind.
    pub subject: String,
    /// What is wrong, and what to do about it.
    pub message: String,
}

/// Each subject's message, by kind. A kind with no subject is not there.
type Raised = BTreeMap<ProblemKind, BTreeMap<String, String>>;

/// One node's present problems. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Problems(watch::Sender<Raised>);

/// Tells when a node's problems have changed.
#[derive(Debug)]
pub struct ProblemChanges(watch::Receiver<Raised>);

impl Problems {
    /// The most subjects that are kept of one kind. A further one is kept if it is raised again once there is room.
    pub const SUBJECTS_MAX: usize = 10_000;

    /// Notes a problem, and logs it if it is new. Raising it again only replaces its message.
    pub fn raise(&self, kind: ProblemKind, subject: &str, message: impl Into<String>) {
        let message = message.into();
        let mut is_new = false;
        self.0.send_if_modified(|raised| {
            let subjects = raised.entry(kind).or_default();
            match subjects.get(subject) {
                Some(known) if *known == message => return false,
                Some(_) => {}
                None if subjects.len() >= Self::SUBJECTS_MAX => return false,
                None => is_new = true,
            }
            subjects.insert(subject.to_owned(), message.clone());
            true
        });
        if is_new && kind.severity == Severity::Warning {
            tracing::warn!(problem = kind.name, "{message}");
        } else if is_new {
            tracing::error!(problem = kind.name, "{message}");
        }
    }

    /// Ends a problem, and logs that if it had been raised.
    pub fn clear(&self, kind: ProblemKind, subject: &str) {
        let was_raised = self.0.send_if_modified(|raised| {
            let Some(subjects) = raised.get_mut(&kind) else { return false };
            let removed = subjects.remove(subject);
            if subjects.is_empty() {
                raised.remove(&kind);
            }
            removed.is_some()
        });
        if was_raised && subject.is_empty() {
            tracing::info!(problem = kind.name, "the problem is over");
        } else if was_raised {
            tracing::info!(problem = kind.name, "the problem with {subject} is over");
        }
    }

    /// Ends every problem of a kind.
    pub fn clear_all(&self, kind: ProblemKind) {
        let subjects = self.0.borrow().get(&kind).cloned().unwrap_or_default();
        for subject in subjects.keys() {
            self.clear(kind, subject);
        }
    }

    /// What a problem says, if it is raised.
    pub fn message(&self, kind: ProblemKind, subject: &str) -> Option<String> {
        self.0.borrow().get(&kind)?.get(subject).cloned()
    }

    /// Whether any subject has a problem of this kind.
    pub fn has(&self, kind: ProblemKind) -> bool {
        self.0.borrow().contains_key(&kind)
    }

    /// Every problem, in order of kind and then of subject.
    pub fn list(&self) -> Vec<Problem> {
        let raised = self.0.borrow();
        let mut problems = Vec::new();
        for (kind, subjects) in raised.iter() {
            for (subject, message) in subjects {
                problems.push(Problem { kind: *kind, subject: subject.clone(), message: message.clone() });
            }
        }
        problems
    }

    /// How many subjects each kind has, for the kinds that have any.
    pub fn counts(&self) -> Vec<(ProblemKind, usize)> {
        self.0.borrow().iter().map(|(kind, subjects)| (*kind, subjects.len())).collect()
    }

    /// A problem for which clients should be kept away from this node, if there is one.
    pub fn not_ready(&self) -> Option<Problem> {
        let raised = self.0.borrow();
        let (kind, subjects) = raised.iter().find(|(kind, _)| kind.severity == Severity::NotReady)?;
        let (subject, message) = subjects.first_key_value()?;
        Some(Problem { kind: *kind, subject: subject.clone(), message: message.clone() })
    }

    /// Follows changes from now on.
    pub fn watch(&self) -> ProblemChanges {
        ProblemChanges(self.0.subscribe())
    }
}

impl ProblemChanges {
    /// Waits until a problem has been raised, reworded or cleared since the last wait.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            // The node is gone, so nothing will change again.
            std::future::pending().await
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const SLOW: ProblemKind = ProblemKind { name: "slow", severity: Severity::Warning };
    const CUT_OFF: ProblemKind = ProblemKind { name: "cut-off", severity: Severity::NotReady };

    #[tokio::test]
    async fn a_problem_lasts_until_its_own_subject_is_cleared() {
        let problems = Problems::default();
        problems.raise(SLOW, "a", "a is slow");
        problems.raise(SLOW, "b", "b is slow");
        problems.clear(SLOW, "a");
        problems.clear(CUT_OFF, "b");
        assert_eq!(
            problems.list(),
            [Problem { kind: SLOW, subject: "b".into(), message: "b is slow".into() }]
        );
        assert_eq!(problems.not_ready(), None);

        problems.raise(CUT_OFF, "", "no store");
        problems.clear(SLOW, "b");
        assert_eq!(problems.counts(), [(CUT_OFF, 1)]);
        assert_eq!(problems.not_ready().unwrap().message, "no store");
    }

    #[tokio::test]
    async fn only_a_change_wakes_a_watcher() {
        let problems = Problems::default();
        problems.raise(SLOW, "a", "a is slow");
        let mut changes = problems.watch();
        problems.raise(SLOW, "a", "a is slow");
        problems.clear(SLOW, "b");
        assert_eq!(changes.changed().now_or_never(), None);
        problems.raise(SLOW, "a", "a is slower");
        assert_eq!(changes.changed().now_or_never(), Some(()));
    }

    #[test]
    fn a_flood_of_one_kind_is_bounded_and_hides_no_other() {
        let problems = Problems::default();
        for subject in 0..Problems::SUBJECTS_MAX + 5 {
            problems.raise(SLOW, &subject.to_string(), "slow");
        }
        problems.raise(CUT_OFF, "", "no store");
        assert_eq!(problems.counts(), [(CUT_OFF, 1), (SLOW, Problems::SUBJECTS_MAX)]);
    }
}
