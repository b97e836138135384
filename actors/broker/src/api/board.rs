//! Where a partition's replicators report on their remote regions, and where its core shows what it knows of those.
//!
//! The core is given the reports before it acts on them, so a report costs no message. Only what [`Progress`] holds is
//! stored, and each load asks the remote regions for the rest again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use geminga_messaging::partition::Report;
use geminga_messaging::state::Progress;
use geminga_protocol::{Offset, Origin};
use geminga_runtime::watch;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct RemoteBoard {
    /// The core says which regions are here.
    pub(super) progress: watch::Sender<BTreeMap<String, Progress>>,
    contacts: Mutex<BTreeMap<String, Contact>>,
    /// The offset up to which retention would like to remove messages.
    pub(super) expiry_wanted: watch::Sender<Offset>,
    /// The offset below which tombstones would expire.
    pub(super) clean_wanted: watch::Sender<Offset>,
    /// Whether the core may lack some report. It is set after the change that it tells of.
    has_news: AtomicBool,
}

#[derive(Clone, Default)]
pub(super) struct Contact {
    /// These three are as in [`Report`].
    pub forgettable: Option<Arc<BTreeSet<Origin>>>,
    pub subscriptions_known_to: Offset,
    pub cleaned_to: Offset,
    /// Whether its copy has begun a new log, and has yet to be asked what it has.
    pub has_new_log: bool,
}

impl RemoteBoard {
    pub(super) fn with_contact<T>(&self, remote: &str, act: impl FnOnce(&mut Contact) -> T) -> T {
        let outcome = act(self.contacts.lock().entry(remote.into()).or_default());
        self.has_news.store(true, Ordering::Release);
        outcome
    }

    /// Says that a region needs nothing below an offset, in a log that starts at `start`.
    pub(super) fn report_progress(&self, remote: &str, offset: Offset, note: Vec<u8>, start: Offset) {
        self.progress.send_if_modified(|all| {
            let Some(progress) = all.get_mut(remote) else { return false };
            let has_moved = progress.offset != offset;
            progress.note_start(start);
            progress.offset = offset;
            progress.note = note;
            progress.note_start(start);
            has_moved
        });
        self.has_news.store(true, Ordering::Release);
    }

    /// All reports, unless none has changed since the last call.
    pub fn new_reports(&self) -> Option<BTreeMap<String, Report>> {
        if !self.has_news.swap(false, Ordering::AcqRel) {
            return None;
        }
        let contacts = self.contacts.lock();
        let report = |(name, progress): (&String, &Progress)| {
            let Contact { forgettable, subscriptions_known_to, cleaned_to, .. } =
                contacts.get(name).cloned().unwrap_or_default();
            let Progress { offset, note, lost_below, .. } = progress.clone();
            (
                name.clone(),
                Report { offset, note, lost_below, forgettable, subscriptions_known_to, cleaned_to },
            )
        };
        Some(self.progress.borrow().iter().map(report).collect())
    }

    /// Takes in what the core knows. A region that is here already keeps its offset and note, which may be newer.
    pub fn show(&self, mut known: BTreeMap<String, Progress>) {
        self.progress.send_if_modified(|shown| {
            let mut matters_to_waiters = !shown.keys().eq(known.keys());
            // A region may have been met before it was one of the topic's.
            self.has_news.fetch_or(matters_to_waiters, Ordering::AcqRel);
            for (name, reported) in std::mem::take(shown) {
                if let Some(progress) = known.get_mut(&name) {
                    matters_to_waiters |= progress.lost_below > reported.lost_below;
                    progress.offset = reported.offset;
                    progress.note = reported.note;
                    progress.lost_below = progress.lost_below.max(reported.lost_below);
                }
            }
            *shown = known;
            matters_to_waiters
        });
    }

    pub fn want_cleaned(&self, offset: Offset) {
        self.clean_wanted.send_if_modified(|before| std::mem::replace(before, offset) < offset);
    }

    pub fn want_expiry(&self, offset: Offset) {
        self.expiry_wanted.send_if_modified(|before| std::mem::replace(before, offset) < offset);
    }
}
