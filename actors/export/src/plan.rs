//! Turns a request into fixed offsets and columns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_client::Client;
use geminga_client::scan::{Scan, Slice};
use geminga_protocol::{Error, ErrorCode, Region, Result, Timestamp, TopicId, TopicName};
use serde::{Deserialize, Serialize};

use crate::data::{Decoder, Inference, Prefixed, Room, Shape, Source, Typing};
use crate::feed::{Feed, Pace, Walk, off_thread};
use crate::survey;
use crate::{Column, Parse, Progress, Request};

/// How many partitions are looked at together.
const LOCATES_MAX: usize = 8;

/// All that decides the rows and their schema. A Flight ticket is one of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub topic: TopicName,
    pub topic_id: TopicId,
    pub slices: Vec<Slice>,
    pub filter: Filter,
    pub columns: Vec<Column>,
    /// Set if `columns` has [`Column::Data`].
    pub typing: Option<Typing>,
    pub skip_expired: bool,
    /// Whether a message that cannot be read fails the export, though there is a column for the reason.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refuses_unreadable: bool,
}

/// What offsets alone cannot select.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub origins: Option<BTreeSet<Region>>,
}

impl Filter {
    #[inline]
    pub fn admits(&self, time: Timestamp) -> bool {
        self.admits_some(time, time)
    }

    /// Whether any time from `first` to `last` may pass.
    #[inline]
    pub fn admits_some(&self, first: Timestamp, last: Timestamp) -> bool {
        self.since.is_none_or(|since| last >= since) && self.until.is_none_or(|until| first < until)
    }
}

/// A request and its open topic.
pub(crate) struct Planner<'a> {
    pub client: &'a Client,
    pub request: &'a Request,
    pub scan: Scan,
    pub prefixed: Arc<Prefixed>,
    pub pace: Pace,
}

impl<'a> Planner<'a> {
    pub async fn open(client: &'a Client, request: &'a Request, pace: Pace) -> Result<Self> {
        request.check()?;
        let prefixed = Arc::new(Prefixed::new(client, &request.topic));
        Ok(Self { client, request, scan: client.scan(request.topic.as_str()).await?, prefixed, pace })
    }

    /// Fixes each partition's offsets.
    pub async fn slices(&self) -> Result<Vec<Slice>> {
        let all = || (0..self.scan.partitions()).collect();
        let slices = stream::iter(self.request.partitions.clone().unwrap_or_else(all));
        slices.map(|partition| self.slice(partition)).buffered(LOCATES_MAX).try_collect().await
    }

    async fn slice(&self, partition: u32) -> Result<Slice> {
        let (request, _credit) = (self.request, self.pace.page_credit().await);
        let mut slice = self.scan.extent(partition, request.compacted).await?;
        let (mut start, mut end) = (slice.offsets.start, slice.offsets.end);
        start = start.max(request.start_offset.unwrap_or(0));
        end = end.min(request.end_offset.unwrap_or(end));
        // The index of times covers only the log, and a compacted view may reach further back.
        if let Some(since) = request.since.filter(|_| slice.view_end.unwrap_or(0) == 0) {
            start = start.max(self.scan.published_from(partition, since).await?);
        }
        if let Some(until) = request.until {
            end = end.min(self.scan.published_until(partition, until).await?);
        }
        if let Some(horizon) = request.horizon() {
            end = end.min(self.scan.published_from(partition, horizon).await?);
        }
        slice.offsets = start.min(end)..end;
        slice.is_open_ended = request.end_offset.is_none() && request.until.is_none();
        Ok(slice)
    }

    /// Fixes the columns. `settled` is what earlier files have for `data`, which may only grow.
    pub async fn plan(
        &self,
        slices: Vec<Slice>,
        settled: Option<Shape>,
        progress: &Progress,
    ) -> Result<Plan> {
        let request = self.request;
        let mut plan = Plan {
            topic: request.topic.clone(),
            topic_id: self.scan.topic_id(),
            slices,
            filter: Filter { since: request.since, until: request.until, origins: request.origins.clone() },
            columns: request.columns.clone().unwrap_or_else(|| Column::ALL.into()),
            typing: None,
            skip_expired: request.skip_expired,
            refuses_unreadable: false,
        };
        plan.typing = match (request.parse, &request.schema) {
            _ if !plan.columns.contains(&Column::Data) => None,
            (Some(Parse::None), _) => None,
            (parse, Some(schema)) => Some(Typing::given(schema, parse == Some(Parse::Avro), settled)?),
            (Some(_), None) => Some(self.infer(&plan, settled, progress).await?),
            (None, None) => {
                let versions = self.client.admin().list_schemas(request.topic.as_str()).await?;
                let prefixed = survey::shape(self, &plan, settled.is_some(), progress).await?;
                Typing::registered(&versions, prefixed, settled)?
            }
        };
        if plan.typing.is_none() && request.columns.is_none() {
            plan.columns.retain(|column| *column != Column::Data);
            plan.refuses_unreadable = !request.keep_unreadable;
        } else if plan.typing.is_none() && plan.columns.contains(&Column::Data) {
            let advice = "parse its values as JSON, or give a schema";
            let message = format!("nothing types the column data of {}: {advice}", request.topic);
            return Err(Error::new(ErrorCode::INVALID, message));
        }
        if (request.keep_unreadable || plan.typing.is_some()) && !plan.columns.contains(&Column::Error) {
            plan.columns.push(Column::Error);
        }
        Ok(plan)
    }

    /// Reads every selected value, so that no field is missed for coming late.
    async fn infer(&self, plan: &Plan, settled: Option<Shape>, progress: &Progress) -> Result<Typing> {
        let observe = |inference: &mut Inference, decoder: &Decoder, value: &[u8], room| {
            decoder.json(value, room).map(|json| inference.observe(&json))
        };
        let inference = self.read_values(plan, Inference::new(settled), observe, progress).await?;
        Ok(Typing { shape: inference.finish(), source: Source::Inferred })
    }

    /// Shows `observe` each value that a plan selects. One that it fails on for want of room is shown again with more.
    pub async fn read_values<S: Send + 'static>(
        &self,
        plan: &Plan,
        mut state: S,
        observe: fn(&mut S, &Decoder, &[u8], Room) -> Result<()>,
        progress: &Progress,
    ) -> Result<S> {
        let plan =
            Plan { typing: Some(Typing { shape: Shape::Null, source: Source::Inferred }), ..plan.clone() };
        progress.begin(true, plan.offsets());
        let mut feed =
            Feed::new(self.scan.clone(), self.prefixed.clone(), Arc::new(plan), self.pace.clone())?;
        while let Some(mut parcel) = feed.next().await? {
            progress.done.fetch_add(parcel.offsets.end - parcel.offsets.start, Relaxed);
            // The rest of a parcel that pauses for room is read with a turn.
            let (mut walk, mut wants_turn) = (Walk::Pause, false);
            while walk == Walk::Pause {
                let turn = self.pace.turn(wants_turn).await;
                let room = self.pace.limits().room(turn.is_some());
                let read = move || {
                    let _turn = turn;
                    let walk = parcel.walk(|row| {
                        let observed =
                            row.value().map(|value| observe(&mut state, row.decoder(), value, room));
                        let is_short = matches!(observed, Some(Err(why)) if room.is_short_for(&why));
                        Ok::<_, Error>(if is_short { Walk::Pause } else { Walk::On })
                    })?;
                    Ok((state, parcel, walk))
                };
                (state, parcel, walk) = off_thread(read).await?;
                wants_turn |= !parcel.fetch_schema().await?;
            }
        }
        Ok(state)
    }
}

impl Plan {
    pub fn offsets(&self) -> u64 {
        self.slices.iter().map(|slice| slice.offsets.end.saturating_sub(slice.offsets.start)).sum()
    }
}
