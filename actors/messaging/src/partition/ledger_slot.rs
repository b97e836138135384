//! The place of one of a partition's two open ledgers, and of the ledger that will follow it.

use geminga_ledger::LedgerId;
use geminga_protocol::policy::EffectivePolicies;

use super::LedgerEffect;
use super::context::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Data,
    State,
}

/// What the policies asked for when a ledger was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Copies {
    replicas: u8,
    ack_quorum: u8,
}

impl Copies {
    fn of(policies: &EffectivePolicies) -> Self {
        Self { replicas: policies.replicas, ack_quorum: policies.ack_quorum }
    }
}

/// A ledger that the partition is appending to.
#[derive(Debug)]
pub(super) struct Appending {
    pub id: LedgerId,
    pub entries: u64,
    pub bytes: u64,
    copies: Copies,
}

#[derive(Debug)]
enum Successor {
    None,
    Creating(Copies),
    /// Creating one failed, so the open ledger grows until the next upkeep.
    Refused,
    Ready(Appending),
}

#[derive(Debug)]
pub(super) struct LedgerSlot {
    role: Role,
    pub open: Option<Appending>,
    successor: Successor,
}

impl LedgerSlot {
    pub fn new(role: Role) -> Self {
        Self { role, open: None, successor: Successor::None }
    }

    pub fn open_id(&self) -> Option<LedgerId> {
        self.open.as_ref().map(|open| open.id)
    }

    pub fn is_creating(&self) -> bool {
        matches!(self.successor, Successor::Creating(_))
    }

    pub fn has_successor(&self) -> bool {
        matches!(self.successor, Successor::Ready(_))
    }

    /// Whether the open ledger should be replaced for how it is stored, or there is none.
    pub fn is_outdated(&self, unfit: &[LedgerId], cx: &Context) -> bool {
        self.open
            .as_ref()
            .is_none_or(|open| open.copies != Copies::of(cx.policies()) || unfit.contains(&open.id))
    }

    /// Starts making the next ledger, unless one is on its way or was just refused. It says whether it did.
    pub fn create_successor(&mut self, cx: &mut Context) -> bool {
        if !matches!(self.successor, Successor::None) {
            return false;
        }
        self.successor = Successor::Creating(Copies::of(cx.policies()));
        cx.tell_ledgers(LedgerEffect::Create(self.role, cx.topic.clone()));
        true
    }

    pub fn forget_refusal(&mut self) {
        if matches!(self.successor, Successor::Refused) {
            self.successor = Successor::None;
        }
    }

    /// Takes in the ledger that was being made, or `None` if that failed.
    pub fn created(&mut self, id: Option<LedgerId>) {
        let Successor::Creating(copies) = self.successor else {
            panic!("a {:?} ledger was created while the successor was {:?}", self.role, self.successor)
        };
        self.successor = match id {
            Some(id) => Successor::Ready(Appending { id, entries: 0, bytes: 0, copies }),
            None => Successor::Refused,
        };
    }

    /// Opens the successor, which must be [there](Self::has_successor), and returns the ledger that it replaces.
    pub fn switch(&mut self, cx: &mut Context) -> Option<LedgerId> {
        let Successor::Ready(next) = std::mem::replace(&mut self.successor, Successor::None) else {
            panic!("there is no {:?} ledger to switch to", self.role)
        };
        cx.tell_ledgers(LedgerEffect::Open(next.id));
        self.open.replace(next).map(|old| old.id)
    }
}
