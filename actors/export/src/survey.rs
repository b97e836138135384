//! Finds the type of the values that have the schema registry's prefix.
//!
//! Usually they were written with the versions of the subject `TOPIC-value`, and for Protobuf with each file's first
//! message. A look at the ends of a few partitions confirms that. If it shows anything else, every value is read.

use std::collections::BTreeSet;

use geminga_client::scan::Slice;
use geminga_protocol::Result;
use geminga_schema::registry::FIRST_MESSAGE;

use crate::Progress;
use crate::data::{Decoder, Room, Shape, Writing};
use crate::feed::off_thread;
use crate::plan::{Plan, Planner};

const SAMPLED_PARTITIONS: usize = 8;
/// At each end of a partition.
const SAMPLED_OFFSETS: u64 = 32;
/// The most types that make up one column.
const WRITINGS_MAX: usize = 1000;
/// With more fields than this the column is JSON text.
const FIELDS_MAX: usize = 10_000;

/// What the values that were read say in their prefixes, in the order in which each first came.
#[derive(Default)]
struct Seen {
    writings: Vec<Writing>,
    known: BTreeSet<Writing>,
}

impl Seen {
    /// A value counts only if it decodes, since any may begin as one with a prefix does.
    fn observe(&mut self, decoder: &Decoder, value: &[u8], room: Room) -> Result<()> {
        if let Some(writing) =
            decoder.writing().filter(|it| self.known.len() < WRITINGS_MAX && !self.known.contains(it))
        {
            decoder.json(value, room)?;
            self.known.insert(writing.clone());
            self.writings.push(writing.clone());
        }
        Ok(())
    }
}

/// `None` if the registry has nothing to do with the topic. With `is_settled`, earlier files have a type.
pub(crate) async fn shape(
    planner: &Planner<'_>,
    plan: &Plan,
    is_settled: bool,
    progress: &Progress,
) -> Result<Option<Shape>> {
    let (prefixed, sample) = (&planner.prefixed, Plan { slices: ends_of(&plan.slices), ..plan.clone() });
    let ids = prefixed.registry.ids().await?;
    if ids.all.is_empty() || (is_settled && sample.slices.is_empty()) {
        return Ok(None);
    }
    let usual = ids.of_topic.iter().map(|id| Writing { id: *id, message_path: FIRST_MESSAGE.into() });
    let mut writings: Vec<_> = usual.collect();
    let seen = planner.read_values(&sample, Seen::default(), Seen::observe, &Progress::default()).await?;
    if seen.writings.iter().any(|writing| !writings.contains(writing)) {
        writings = planner.read_values(plan, seen, Seen::observe, progress).await?.writings;
        // Of two versions, the later one's names and defaults count.
        writings.sort_by_key(|writing| ids.of_topic.iter().position(|id| *id == writing.id));
    }
    let is_of_topic = writings.iter().any(|writing| ids.of_topic.contains(&writing.id));
    let mut column = Column::default();
    for writing in writings {
        let Some(Ok(schema)) = prefixed.registry.listed(writing.id).await? else { continue };
        let prefixed = prefixed.clone();
        let widen = move || {
            if let Ok(decoder) = prefixed.decoder(writing, schema) {
                column.widen(&decoder);
            }
            Ok(column)
        };
        column = off_thread(widen).await?;
    }
    // A default stands in only for an earlier version of the same record. Subjects that are named for their records
    // are there to mix those, and the next incremental run may meet another.
    if let Some(shape) = column.shape.as_mut().filter(|_| !is_of_topic || column.type_names.len() > 1) {
        shape.drop_defaults();
    }
    Ok(column.shape)
}

/// The type that holds the values of some decoders.
#[derive(Default)]
struct Column {
    shape: Option<Shape>,
    type_names: BTreeSet<Option<String>>,
}

impl Column {
    fn widen(&mut self, decoder: &Decoder) {
        let Some(written) = decoder.shape() else { return };
        self.type_names.insert(decoder.type_name.clone());
        let shape = self.shape.get_or_insert(Shape::Null);
        shape.merge(written.clone(), false);
        if shape.fields() > FIELDS_MAX {
            *shape = Shape::Json;
        }
    }
}

fn ends_of(slices: &[Slice]) -> Vec<Slice> {
    let mut ends = Vec::new();
    for slice in slices.iter().filter(|slice| !slice.offsets.is_empty()).take(SAMPLED_PARTITIONS) {
        let (start, end) = (slice.offsets.start, slice.offsets.end);
        let head_end = end.min(start + SAMPLED_OFFSETS);
        for offsets in [start..head_end, head_end.max(end.saturating_sub(SAMPLED_OFFSETS))..end] {
            let mut part = slice.clone();
            (part.offsets, part.is_open_ended) = (offsets, false);
            ends.push(part);
        }
    }
    ends
}
