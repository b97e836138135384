//! What a mirror has found to be wrong, in a bounded list.

use std::collections::BTreeSet;
use std::fmt::Display;

use geminga_protocol::admin::MirrorProblem;
use geminga_protocol::{Error, Remedy};

/// Of each kind, so that a flood of one hides no other.
const KEPT_MAX: usize = 20;
const MESSAGE_CHARS_MAX: usize = 800;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// The source's topic is not the one that the topic here copies.
    Remade,
    /// The source has lost messages that were copied.
    Truncated,
    /// The source removed messages before they were copied.
    Missed,
    /// The source no longer has a topic.
    Deleted,
    /// Something cannot be copied until an operator acts.
    Stuck,
    /// Something has failed that may go better.
    Retrying,
    /// Something is not copied, and nothing is lost by that.
    LeftOut,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Remade => "remade",
            Self::Truncated => "truncated",
            Self::Missed => "missed",
            Self::Deleted => "deleted",
            Self::Stuck => "stuck",
            Self::Retrying => "retrying",
            Self::LeftOut => "left-out",
        }
    }

    pub fn problem(self, message: impl Display) -> MirrorProblem {
        MirrorProblem {
            kind: self.name().into(),
            message: message.to_string().chars().take(MESSAGE_CHARS_MAX).collect(),
        }
    }

    pub fn is_of(self, problem: &MirrorProblem) -> bool {
        problem.kind == self.name()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Findings(BTreeSet<MirrorProblem>);

impl Findings {
    pub fn add(&mut self, kind: Kind, message: impl Display) {
        if self.0.iter().filter(|known| kind.is_of(known)).count() < KEPT_MAX {
            self.0.insert(kind.problem(message));
        }
    }

    /// Takes in a failure. `what` could not be copied.
    pub fn fail(&mut self, what: impl Display, error: &Error) {
        let kind = if error.remedy() == Remedy::Retry { Kind::Retrying } else { Kind::Stuck };
        self.add(kind, format_args!("cannot copy {what}: {error}"));
    }

    pub fn iter(&self) -> impl Iterator<Item = &MirrorProblem> {
        self.0.iter()
    }
}
