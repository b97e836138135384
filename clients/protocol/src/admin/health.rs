//! What is wrong with a region now.

use serde::{Deserialize, Serialize};

use crate::Region;

/// Whether a region can store, and the problems of all its nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct HealthReport {
    /// The region that answered.
    pub region: Region,
    /// Why it cannot store, if it cannot.
    pub cannot_store: Option<String>,
    /// The gravest first. Of one kind, each node lists a few and counts the rest in one more.
    pub problems: Vec<ProblemInfo>,
}

impl HealthReport {
    /// That of a region which can store.
    #[doc(hidden)]
    pub fn without_problems(region: Region) -> Self {
        Self { region, cannot_store: None, problems: Vec::new() }
    }

    /// Whether it can store, and has no problem worse than a warning.
    pub fn is_healthy(&self) -> bool {
        self.cannot_store.is_none()
            && self.problems.iter().all(|problem| problem.severity == ProblemSeverity::Warning)
    }
}

/// Something that a node says is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct ProblemInfo {
    /// The address of the node that says so.
    pub node: String,
    /// The name of its kind, such as `partition-unloadable`.
    pub kind: String,
    /// How much it matters.
    pub severity: ProblemSeverity,
    /// What has the problem, such as a partition. It may be empty.
    pub subject: String,
    /// What is wrong, and what to do about it.
    pub message: String,
}

/// How much a problem matters, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ProblemSeverity {
    /// Everything is served, but an operator should look.
    Warning,
    /// Something is lost, stuck or not served.
    Critical,
    /// That, and the node's `/ready` says to keep clients away from it.
    NotReady,
    /// One that a later server has and this build does not know.
    #[serde(other)]
    Unknown,
}
