//! The problems of one partition.

use geminga_protocol::{Error, TopicName};
use geminga_runtime::{ProblemKind, Problems, Severity};

pub(super) const UNLOADABLE: ProblemKind =
    ProblemKind { name: "partition-unloadable", severity: Severity::Critical };
pub(super) const UNWRITABLE: ProblemKind =
    ProblemKind { name: "partition-unwritable", severity: Severity::Critical };

/// Says what keeps one partition from serving. The broker keeps it while the partition's actor fails and is
/// started again, so a problem lasts until a try succeeds or the partition is no longer this broker's.
#[derive(Clone)]
pub(crate) struct PartitionProblems {
    problems: Problems,
    /// `TOPIC/INDEX`.
    subject: String,
}

impl PartitionProblems {
    pub fn new(problems: &Problems, topic: &TopicName, index: u32) -> Self {
        Self { problems: problems.clone(), subject: format!("{topic}/{index}") }
    }

    /// For a broker that starts over with no partitions.
    pub fn clear_all(problems: &Problems) {
        problems.clear_all(UNLOADABLE);
        problems.clear_all(UNWRITABLE);
    }

    pub fn failed_to_load(&self, error: &Error) {
        let subject = &self.subject;
        self.problems.raise(UNLOADABLE, subject, format!("partition {subject} cannot be loaded: {error}"));
    }

    pub fn loaded(&self) {
        self.problems.clear(UNLOADABLE, &self.subject);
    }

    /// It has no ledger for messages, and could not make one.
    pub fn failed_to_open_ledger(&self, error: &Error) {
        let subject = &self.subject;
        self.problems.raise(UNWRITABLE, subject, format!("partition {subject} cannot be written: {error}"));
    }

    pub fn opened_data_ledger(&self) {
        self.problems.clear(UNWRITABLE, &self.subject);
    }

    /// It was unloaded, deleted or handed over.
    pub fn left(&self) {
        self.problems.clear(UNLOADABLE, &self.subject);
        self.problems.clear(UNWRITABLE, &self.subject);
    }
}
