//! What a partition's actor receives.

use std::ops::Range;

use geminga_catalog::{Registration, Topic};
use geminga_ledger::{LedgerError, LedgerEvent, LedgerHandle, LedgerId, OpenLedger};
use geminga_log::{Segment, Translator};
use geminga_messaging::partition::home::Offer;
use geminga_messaging::partition::{Event, Publication, Request, Role, Translation};
use geminga_messaging::state::{CursorChange, Standing, SubscriptionId};
use geminga_protocol::{Offset, Result, SubscriptionName};
use geminga_runtime::{Exit, Reply};

use super::askers::Asker;
use super::compaction::Progress;
use super::load::Found;
use super::readers::{NewReader, ReaderId};
use super::refresh::Refreshed;
use super::subscriptions::Attachable;
use crate::PartitionHandle;
use crate::subscription::Waiter;

pub(crate) enum PartitionMsg {
    // For the core, as they are.
    Publish(Vec<(Publication, Asker)>),
    Request(Request, Asker),
    Event(Event),

    // From the broker and from handles.
    /// Answers once the partition is serving, and has taken in this version of its topic or a later one.
    Ready(Box<Topic>, Reply<Result<PartitionHandle>>),
    /// The brokers, the region's incarnation or a namespace's home may have changed.
    MembersChanged,
    /// The topic's remote regions may have changed.
    RemotesChanged,
    /// Finds a subscription, given its registration if the caller has read that.
    Subscription(SubscriptionName, Option<Box<Registration>>, Reply<Result<Option<Attachable>>>),
    OpenReader(Box<NewReader>, Reply<Result<Attachable>>),
    /// Answered from memory, and even while it closes.
    Standings(Reply<Vec<Standing>>),
    /// Lends the actor of one of its ledgers, which has this many entries unless it is being written.
    Ledger(LedgerId, u64, Reply<LedgerHandle>),

    /// A home's standbys have stored more, or fewer are being sent to.
    StandbysReported,
    /// Answered from the metadata store.
    IsOwner(Reply<Result<bool>>),
    SetAside(Range<Offset>, Box<Offer>, Reply<Result<()>>),

    // From its children.
    Persist(SubscriptionId, Vec<CursorChange>, Vec<Waiter>),
    SubscriptionEnded(SubscriptionId, Exit),
    ReaderEnded(ReaderId),
    LedgerEvent(LedgerId, LedgerEvent),
    LedgerEnded(LedgerId, Exit),

    // From its own work and timers.
    Loaded(Result<Box<Found>>),
    Refreshed(Result<Refreshed>),
    Created(Role, Result<OpenLedger, LedgerError>),
    Sealed(LedgerId, Result<()>),
    Deleted(Result<()>),
    Trimmed(Result<()>),
    Translated(Box<Translator>, Result<Vec<Translation>>),
    WriteCompacted(OpenLedger, Progress, Reply<LedgerHandle>),
    WriteAside(OpenLedger, Progress, Reply<LedgerHandle>),
    Rewritten(Result<Segment>),
    Upkeep,
    DelaysDue,
    Closed,
}

impl PartitionMsg {
    /// Whether what it causes can wait for the messages behind it, and share their write.
    pub fn comes_in_bursts(&self) -> bool {
        matches!(
            self,
            Self::Publish(_)
                | Self::Persist(..)
                | Self::StandbysReported
                | Self::Request(Request::Follow(_), _)
        )
    }
}
