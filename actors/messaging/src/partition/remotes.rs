//! The regions that a partition is replicated to, and what it keeps for them beyond its retention.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_log::origins;
use geminga_protocol::policy::UnshippedAction;
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Result};

use super::acks::Outboxes;
use super::context::Context;
use super::holds::{Holder, Holds};
use super::{Effect, Report, retention_rules};
use crate::state::{AckChange, Change, Progress};

/// A region that is retired or off the topic may return with the messages of any origin, so none is forgotten for its
/// sake until there are this many.
const ORIGINS_KEPT_FOR_ABSENT_MAX: usize = 4096;

#[derive(Default)]
struct Remote {
    progress: Progress,
    /// These three are as in [`Report`]. They are not stored, so each load asks again.
    forgettable: Option<Arc<BTreeSet<Origin>>>,
    subscriptions_known_to: Offset,
    cleaned_to: Offset,
}

pub(super) struct Remotes {
    all: BTreeMap<String, Remote>,
    /// Whether the partition is new or was not given up in good order. What a crash leaves looks just like a snapshot
    /// of a running region, and only a remote region can tell which this was.
    may_be_restored: bool,
    /// Why producers are refused until a remote region catches up.
    refusal: Option<Error>,
    /// Whether retention waits to hear of a remote region's subscriptions.
    awaits_subscriptions: bool,
    /// Whether anything has changed since the last [`Effect::Remotes`].
    has_news: bool,
}

impl Remotes {
    pub fn new(may_be_restored: bool) -> Self {
        Self {
            all: BTreeMap::new(),
            may_be_restored,
            refusal: None,
            awaits_subscriptions: false,
            has_news: false,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.all.keys()
    }

    /// Takes in which regions they are now.
    pub fn adopt(&mut self, names: &[String], cx: &mut Context) {
        self.all.retain(|name, _| names.contains(name));
        for name in names {
            self.all.entry(name.clone()).or_insert_with(|| {
                let progress = cx.state().remotes.get(name).cloned().unwrap_or_default();
                Remote { progress, ..Remote::default() }
            });
        }
        let former: Vec<_> =
            cx.state().remotes.keys().filter(|name| !names.contains(name)).cloned().collect();
        for name in former {
            cx.record(Change::Remote(name, None));
        }
        self.has_news = true;
    }

    pub fn take_reports(&mut self, reports: BTreeMap<String, Report>) {
        for (name, report) in reports {
            let Some(remote) = self.all.get_mut(&name) else { continue };
            remote.progress.offset = report.offset;
            remote.progress.note = report.note;
            remote.progress.lost_below = remote.progress.lost_below.max(report.lost_below);
            remote.forgettable = report.forgettable;
            remote.subscriptions_known_to = report.subscriptions_known_to;
            remote.cleaned_to = report.cleaned_to;
        }
    }

    /// Takes in which acks each lacks, and tells the replicators and the status whatever has changed.
    pub fn advance(&mut self, outboxes: &mut Outboxes, cx: &mut Context) {
        for (name, Remote { progress, .. }) in &mut self.all {
            let (acks_since, incarnation) = (outboxes.lacked_by(name), outboxes.incarnation_of(name));
            self.has_news |= (progress.acks_since, progress.incarnation) != (acks_since, incarnation);
            progress.acks_since = acks_since;
            progress.incarnation = incarnation;
        }
        // That a region lacks an ack must be durable no later than the ack itself.
        if outboxes.take_newly_owed() {
            self.record(cx);
        }
        if std::mem::take(&mut self.has_news) {
            let progress = self.all.iter().map(|(name, remote)| (name.clone(), remote.progress.clone()));
            cx.emit(Effect::Remotes(progress.collect()));
        }
    }

    /// Makes their progress durable.
    pub fn record(&self, cx: &mut Context) {
        for (name, Remote { progress, .. }) in &self.all {
            if cx.state().remotes.get(name) != Some(progress) {
                cx.record(Change::Remote(name.clone(), Some(progress.clone())));
            }
        }
    }

    /// Whether some region has yet to say if the partition has lost anything.
    pub fn is_unchecked(&self) -> bool {
        self.may_be_restored && self.all.values().any(|remote| remote.forgettable.is_none())
    }

    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        holds.keep_loaded_if(Holder::Unheard, self.is_unchecked() || self.awaits_subscriptions);
        let Some(slowest) = self.all.values().map(|remote| remote.progress.offset).min() else { return };
        holds.keep_loaded_if(Holder::Unshipped, slowest < cx.log().end());
        let kept_from = match cx.policies().unshipped_action {
            UnshippedAction::Drop => slowest.max(within_quota(cx)),
            _ => slowest,
        };
        holds.keep_from(Holder::Unshipped, kept_from);
    }

    /// The lowest [`Report::cleaned_to`].
    pub fn cleaned_to(&self) -> Offset {
        self.all.values().map(|remote| remote.cleaned_to).min().unwrap_or(Offset::MAX)
    }

    /// How far retention may go towards `wanted`. Within the quota, it waits until every subscription that a remote
    /// region has is known here, since one that is not would lose the messages.
    pub fn allow_expiry(&mut self, wanted: Offset, cx: &mut Context) -> Offset {
        let start = cx.log().start();
        let mut allowed = wanted;
        if wanted > start {
            cx.emit(Effect::ExpiryWanted(wanted));
            let known_to =
                self.all.values().map(|remote| remote.subscriptions_known_to).fold(wanted, Offset::min);
            if known_to < wanted {
                allowed = known_to.max(within_quota(cx)).clamp(start, wanted);
            }
        }
        self.awaits_subscriptions = allowed < wanted;
        allowed
    }

    /// Works out what each has lost to retention, and whether producers are refused until one catches up.
    pub fn review_quota(&mut self, cx: &Context) {
        let (allowed, start) = (within_quota(cx), cx.log().earliest());
        let holds_producers = cx.policies().unshipped_action == UnshippedAction::Hold;
        self.refusal = None;
        for (name, Remote { progress, .. }) in &mut self.all {
            let before = (progress.lost_below, progress.over_quota);
            progress.note_start(start);
            progress.over_quota = holds_producers && progress.offset.max(cx.log().start()) < allowed;
            self.has_news |= before != (progress.lost_below, progress.over_quota);
            if progress.over_quota {
                let (topic, quota) = (&cx.topic.name, cx.policies().unshipped_bytes.get().unwrap_or(0));
                let message = format!(
                    "{topic} holds over {quota} bytes past its retention for region {name}: see `geminga geo \
                     status`, and restore the link, retire the region or raise --unshipped-size"
                );
                self.refusal = Some(Error::new(ErrorCode::QUOTA_EXCEEDED, message));
            }
        }
    }

    /// Fails while so much is kept for a remote region that producers are refused.
    pub fn check_quota(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    /// Forgets the origins that no region keeps a message of, so that restarts do not pile them up. The next
    /// checkpoint makes that durable for the log. Until then they come back at a load, which does no harm.
    pub fn forget_origins(&self, cx: &mut Context) {
        let log = cx.log();
        // A standby that returns finds by the origins where its log parts from the home's.
        let has_absent = !cx.state().absent.is_empty() || cx.state().shared.is_some();
        if has_absent && log.origins.len() < ORIGINS_KEPT_FOR_ABSENT_MAX {
            return;
        }
        let mut forgotten = origins::forgettable(log, &cx.origin);
        for remote in self.all.values() {
            forgotten
                .retain(|origin| remote.forgettable.as_ref().is_some_and(|agreed| agreed.contains(origin)));
        }
        // A region that is behind the start of the log is owed a gap, which is told by the origins' sequences.
        if forgotten.is_empty() || self.all.values().any(|remote| remote.progress.offset < log.earliest()) {
            return;
        }
        Arc::make_mut(&mut cx.index_mut().edit().origins).retain(|origin, _| !forgotten.contains(origin));
        let names: Vec<_> = cx.state().replicated_acks.keys().cloned().collect();
        for name in names {
            cx.record(Change::Acks(name, Some(AckChange::OriginsForgotten(forgotten.clone()))));
        }
    }
}

/// The lowest offset that the quota lets a remote region keep from retention.
pub(super) fn within_quota(cx: &Context) -> Offset {
    let Some(quota) = cx.policies().unshipped_bytes.get() else { return 0 };
    let log = cx.log();
    let unwanted_to = retention_rules::unwanted_to(log, cx.policies(), &cx.time);
    log.offset_leaving(log.bytes_from(unwanted_to).saturating_add(quota)).min(unwanted_to)
}
