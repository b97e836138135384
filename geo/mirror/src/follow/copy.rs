//! One load of a partition, as the copy of the source's.

use std::time::Duration;

use geminga_broker::{Mirrored, PartitionHandle};
use geminga_gateway_kafka::Code;
use geminga_gateway_kafka::messages::records::FetchedPartition;
use geminga_protocol::{Error, ErrorCode, Offset, Result, Timestamp};
use geminga_runtime::Credit;
use tokio::time::Instant;

use super::anchor::Anchor;
use crate::cut_over::end_digest;
use crate::findings::{Findings, Kind};
use crate::format::{History, decode_note, encode_note};
use crate::kafka::partitions::Place;
use crate::kafka::{batches, check};

const HISTORY: &str = "history";
/// After a longer silence, the source may have restarted with no call failing.
const SILENCE_MAX: Duration = Duration::from_secs(3);

pub(super) struct PartitionCopy {
    pub place: Place,
    partition: PartitionHandle,
    /// `None` until the source has first answered.
    history: Option<History>,
    /// Where to fetch. That is the log's end, unless the source's log starts later.
    next: Offset,
    /// Whether the leader of `place` has said that the epochs which were copied end no earlier than the copy.
    is_checked: bool,
    /// Until the source has shown that it has this too, nothing is copied.
    anchor: Option<Anchor>,
    /// When its leader last answered a fetch.
    pub last_answered: Option<Instant>,
    source_end: Option<Offset>,
    /// The log's start has been moved to here.
    start: Offset,
    /// When a fetch last had a batch for it.
    pub last_served: Option<Instant>,
    /// What has gone wrong in this round.
    pub failure: Option<Error>,
}

pub(super) struct Standing {
    pub end: Offset,
    pub lag: u64,
    pub digest: u64,
}

impl PartitionCopy {
    pub async fn load(partition: PartitionHandle, place: Place) -> Result<Self> {
        let stored = Mirrored(&partition).notes(HISTORY).await?.pop();
        let history = stored.map(|(_, note)| decode_note::<History>(&note)).transpose()?;
        Ok(Self {
            place,
            next: partition.high_watermark(),
            start: partition.readable().start,
            is_checked: false,
            anchor: Anchor::last_of(&partition).await?,
            last_answered: None,
            partition,
            history,
            source_end: None,
            last_served: None,
            failure: None,
        })
    }

    /// Itself for another round, unless it has to be loaded again. After a failure, only the partition knows what it has.
    pub fn go_on(self, partition: &PartitionHandle, place: &Place) -> Option<Self> {
        let is_same = self.partition == *partition && self.place == *place;
        let is_out_of_touch =
            self.is_active() && self.last_answered.is_some_and(|at| at.elapsed() > SILENCE_MAX);
        (is_same && self.failure.is_none() && !is_out_of_touch).then_some(self)
    }

    pub fn fetch_offset(&self) -> Offset {
        self.anchor.as_ref().map_or(self.next, |anchor| anchor.offset)
    }

    pub fn is_active(&self) -> bool {
        self.failure.is_none() && !self.history().is_truncated
    }

    fn history(&self) -> History {
        self.history.clone().unwrap_or_default()
    }

    /// The epoch whose end the leader has to be asked for, before it is fetched from.
    pub fn epoch_to_check(&self) -> Option<i32> {
        self.history().epoch.filter(|_| !self.is_checked)
    }

    /// Say 100 offsets were copied under epoch 3, and a replica that had only 80 became leader under epoch 4. However
    /// much has been written to it since, it says that epoch 3 ends at 80.
    pub async fn take_epoch_end(&mut self, end: Result<Offset>) {
        self.is_checked = end.is_ok();
        self.failure = match end {
            Ok(end) if end < self.partition.high_watermark() => self.note_truncation().await.err(),
            end => end.err(),
        };
    }

    /// Takes in that the source does not have the offset that was asked for, and where its log starts.
    pub async fn take_out_of_range(&mut self, start: Result<Offset>) {
        self.failure = match start {
            Ok(start) if self.anchor.take_if(|anchor| anchor.offset < start).is_some() => None,
            Ok(start) if start > self.next => self.skip_to(start).await.err(),
            Ok(_) => self.note_truncation().await.err(),
            Err(error) => Some(error),
        };
    }

    async fn note_truncation(&mut self) -> Result<()> {
        self.remember(History { is_truncated: true, ..self.history() }).await
    }

    async fn skip_to(&mut self, start: Offset) -> Result<()> {
        let mut history = self.history();
        let from = self.next.max(history.settled_to);
        let has_begun = self.history.is_some() || self.next > 0;
        if has_begun && from < start {
            history.missed = history.missed.saturating_add(start - from);
            history.last_missed = from..start;
        }
        history.settled_to = start;
        // All that was copied is below the source's start, so there is nothing left to differ from it.
        history.epoch = None;
        self.remember(history).await?;
        self.next = start;
        Ok(())
    }

    /// Whether a reply would change anything.
    pub fn is_news(&self, fetched: &FetchedPartition) -> bool {
        fetched.error_code != Code::None
            || self.anchor.is_some()
            || !fetched.records.0.is_empty()
            || fetched.log_start_offset > self.start as i64
            || fetched.last_stable_offset > self.partition.high_watermark() as i64
    }

    /// Stores what a fetch gave. `is_reply_empty` says that it gave no partition anything.
    pub async fn take(
        &mut self,
        fetched: FetchedPartition,
        is_reply_empty: bool,
        now: Timestamp,
        credit: Credit,
    ) {
        let taken = match check(fetched.error_code, "a fetch") {
            Ok(()) if self.anchor.is_some() => self.compare(&fetched, is_reply_empty, now).await,
            Ok(()) => self.store(fetched, is_reply_empty, now, credit).await,
            Err(error) => Err(error),
        };
        self.failure = taken.err();
    }

    async fn compare(
        &mut self,
        fetched: &FetchedPartition,
        is_reply_empty: bool,
        now: Timestamp,
    ) -> Result<()> {
        let Some(anchor) = &self.anchor else { return Ok(()) };
        if fetched.last_stable_offset <= anchor.offset as i64 {
            let message = format!(
                "Kafka has not committed offset {}, which it had when that was copied",
                anchor.offset
            );
            return Err(Error::unavailable(message));
        }
        let run = batches::read(fetched, anchor.offset, self.partition.origin(), now);
        let may_be_compacted_away = self.partition.topic().policies.compaction_in_place;
        match (run.end, run.refusal) {
            (None, Some(refusal)) => return Err(refusal),
            (None, None) if !(is_reply_empty && may_be_compacted_away) => return Ok(()),
            _ => {}
        }
        if !anchor.is_among(&run.entries).unwrap_or(may_be_compacted_away) {
            self.note_truncation().await?;
        }
        self.anchor = None;
        Ok(())
    }

    async fn store(
        &mut self,
        fetched: FetchedPartition,
        is_reply_empty: bool,
        now: Timestamp,
        credit: Credit,
    ) -> Result<()> {
        let offset = |offset: i64| Offset::try_from(offset).unwrap_or(0);
        let (source_end, stable) = (offset(fetched.high_watermark), offset(fetched.last_stable_offset));
        self.source_end = Some(source_end);
        self.is_checked = true;

        let run = batches::read(&fetched, self.next, self.partition.origin(), now);
        let mut history = self.history();
        history.epoch = history.epoch.max(Some(run.epoch).filter(|epoch| *epoch >= 0));
        let end = match run.end {
            Some(end) => {
                self.last_served = Some(Instant::now());
                end
            }
            // Compaction can remove a log's last batches. Only then is an empty reply taken to mean that there are none.
            None if is_reply_empty
                && stable > self.next
                && self.partition.topic().policies.compaction_in_place =>
            {
                history.epoch = history.epoch.max(Some(self.place.leader_epoch).filter(|epoch| *epoch >= 0));
                stable
            }
            // An empty log. Otherwise its start may be within a batch, which has to be stored whole.
            None if self.next == source_end => source_end,
            None => 0,
        };
        self.remember(history).await?;

        let stored_to = self.partition.high_watermark();
        if run
            .entries
            .iter()
            .any(|entry| (entry.envelope.offset + 1..entry.envelope.end()).contains(&stored_to))
        {
            let message = format!("the copy ends at {stored_to}, which is within one of Kafka's batches");
            return Err(Error::new(ErrorCode::DAMAGED, message));
        }
        if self.partition.topic().policies.mirror_of.is_empty() {
            return Err(Error::unavailable("its namespace is no longer a mirror"));
        }
        if end > stored_to {
            self.partition.import(run.entries, end, credit).await?;
        }
        self.next = self.next.max(end);
        let start = offset(fetched.log_start_offset).min(self.partition.high_watermark());
        if start > self.start {
            Mirrored(&self.partition).move_start(start).await?;
            self.start = start;
        }
        run.refusal.map_or(Ok(()), Err)
    }

    async fn remember(&mut self, history: History) -> Result<()> {
        if self.history.as_ref() != Some(&history) {
            Mirrored(&self.partition).set_note(HISTORY, Some(encode_note(&history))).await?;
            self.history = Some(history);
        }
        Ok(())
    }

    /// How far it has got, if it is following and the source's end is known.
    pub fn standing(&self) -> Option<Standing> {
        let end = self.partition.high_watermark();
        let lag = self.source_end.filter(|_| self.is_active())?.saturating_sub(end);
        Some(Standing { end, lag, digest: end_digest(self.partition.topic().id, &self.place, end) })
    }

    pub fn describe(&self, findings: &mut Findings) {
        let (place, history) = (&self.place, self.history());
        if history.is_truncated {
            let message = format!(
                "{place} has lost messages in Kafka that were copied, so nothing more is. To copy the topic anew, run \
                 `geminga topic delete {}`",
                self.partition.topic().name
            );
            findings.add(Kind::Truncated, message);
        }
        if history.missed > 0 {
            let message = format!(
                "Kafka removed {} offsets of {place} before they were copied, the last ones {} to {}. The copy goes on \
                 after them",
                history.missed,
                history.last_missed.start,
                history.last_missed.end.saturating_sub(1)
            );
            findings.add(Kind::Missed, message);
        }
        if let Some(error) = &self.failure {
            findings.fail(place, error);
        }
    }
}
