//! What a load makes of a namespace's home: its duty, the names of its log, and a standby's cut.

use geminga_catalog::{Home, Topic};
use geminga_cluster::{Homes, OwnedPartition, Post, Removal};
use geminga_log::{Compacted, LogId};
use geminga_messaging::partition::home::{Awaited, Duty};
use geminga_messaging::state::{Cut, Durable, Repair, SharedLog};
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Result};

use crate::log_number;

/// What clients know a partition's offsets and their own sequences by.
#[derive(Clone)]
pub(crate) struct LogNames {
    pub id: LogId,
    pub number: i64,
    /// The number of the log before it, and the offset up to which the two agree.
    pub earlier: Option<(i64, Offset)>,
    pub earlier_namesakes: u64,
    pub producer_scope: Origin,
}

impl LogNames {
    /// Those of a log that is the region's own.
    pub fn own(owned: &OwnedPartition, earlier_namesakes: u64) -> Self {
        let (ownership, number) = (&owned.ownership, |era| log_number(earlier_namesakes, era));
        Self {
            id: ownership.log.clone(),
            number: number(ownership.log_era),
            earlier: ownership.earlier_log.and_then(|earlier| Some((number(earlier.era), earlier.end?))),
            earlier_namesakes,
            producer_scope: ownership.first_log().0.clone(),
        }
    }

    pub fn shared(shared: &SharedLog) -> Self {
        Self {
            id: shared.log.clone(),
            number: shared.number,
            earlier: shared.earlier,
            earlier_namesakes: shared.earlier_namesakes,
            producer_scope: shared.producer_scope.clone(),
        }
    }
}

/// A region's post for one load, with the record that it goes by.
pub(crate) struct Posting {
    pub post: Post,
    pub duty: Duty,
    home: Option<Home>,
    /// Whether the region has any record of a home for the namespace, if only one that is over.
    has_record: bool,
}

pub(super) fn awaited(home: &Home) -> Awaited {
    Awaited { regions: home.awaited(), are_too_few: home.awaits_too_few() }
}

impl Posting {
    /// It must be read after the partition is acquired. Whoever then changes the record, and finds the partition idle, knows
    /// that its next load goes by the new one.
    pub async fn read(homes: &Homes, topic: &Topic) -> Result<Self> {
        let namespace = topic.name.namespace();
        let has_record = homes.read(&namespace).await?;
        let (home, post) = (homes.of(&namespace), homes.post(&namespace));
        let duty = match (post, &home) {
            (Post::Own, None) => Duty::Own,
            (Post::Home { .. }, Some(_)) if !topic.name.is_persistent() => Duty::Own,
            (Post::Home { term, .. }, Some(home)) if home.term == term => Duty::Home,
            (Post::Standby { .. }, Some(_)) if topic.name.is_persistent() => Duty::Standby,
            _ => {
                return Err(Error::new(ErrorCode::NOT_OWNER, format!("the home of {namespace} is changing")));
            }
        };
        Ok(Self { post, duty, home, has_record })
    }

    pub fn awaited(&self) -> Awaited {
        self.home.as_ref().filter(|_| self.duty == Duty::Home).map(awaited).unwrap_or_default()
    }

    /// Drops what the state says of a home that the partition no longer has, as after a restore into another namespace.
    /// Returns whether there was any.
    pub fn leave_former_home(&self, topic: &Topic, Durable { state, .. }: &mut Durable) -> Result<bool> {
        let id = self.home.as_ref().map(|home| home.id);
        if let Some(shared) = &state.shared
            && shared.namespace == topic.name.namespace()
            && !self.has_record
        {
            return Err(Error::unavailable(format!(
                "{} has a home, and this region has yet to learn from the global store which",
                shared.namespace
            )));
        }
        let shared = state.shared.take_if(|shared| Some(shared.home) != id);
        let repair =
            state.repair.take_if(|repair| Some(repair.home) != id && (repair.home != 0 || id.is_none()));
        Ok(shared.is_some() || repair.is_some())
    }

    /// Readies a loaded copy for its duty, and says what its log is known by. `has_losses` is whether the load has found
    /// entries lost.
    pub fn take_up(
        &self,
        owned: &OwnedPartition,
        topic: &Topic,
        own: LogNames,
        has_losses: bool,
        durable: &mut Durable,
    ) -> LogNames {
        let Durable { state, index } = durable;
        match (self.duty, &self.home) {
            (Duty::Home, Some(home)) => {
                let is_whole = state.repair.take().is_none() && !has_losses;
                let shared =
                    succeed(home, owned, topic, own, state.shared.take(), is_whole, index.log().end());
                LogNames::shared(state.shared.insert(Box::new(shared)))
            }
            (Duty::Standby, _) => {
                if has_losses {
                    state.repair.get_or_insert_default().has_losses = true;
                }
                index.edit().confirmed_to =
                    Some(state.shared.as_ref().map_or(0, |shared| shared.confirmed_to));
                state.shared.as_deref().map_or(own, LogNames::shared)
            }
            _ => own,
        }
    }
}

/// The log that a home goes on with. It gets a new name if offsets that were confirmed may be given out again.
fn succeed(
    home: &Home,
    owned: &OwnedPartition,
    topic: &Topic,
    own: LogNames,
    before: Option<Box<SharedLog>>,
    is_whole: bool,
    end: Offset,
) -> SharedLog {
    let services = &owned.services;
    let has_names = before.is_some() || (home.region == home.first_region && owned.ownership.loads > 0);
    let is_lossy = !is_whole || before.as_ref().map_or(0, |before| before.term) < home.lossy_term;
    let mut names = before.as_deref().map_or(own, LogNames::shared);
    if !has_names || is_lossy {
        names.earlier = has_names.then_some((names.number, end));
        names.number = log_number(names.earlier_namesakes, home.era())
            .max(names.earlier.map_or(0, |(number, _)| number + 1));
        names.id = LogId::new(services.catalog.region(), &services.env.rng);
    }
    SharedLog {
        namespace: topic.name.namespace(),
        home: home.id,
        log: names.id,
        number: names.number,
        earlier: names.earlier,
        earlier_namesakes: names.earlier_namesakes,
        producer_scope: names.producer_scope,
        term: home.term,
        writer: services.env.rng.u64(),
        step: before.as_ref().map_or(0, |before| before.step),
        confirmed_to: before.map_or(0, |before| before.confirmed_to).min(end),
    }
}

/// Makes the cut that a standby has recorded. Until a new snapshot says otherwise, each load makes it again.
pub(super) async fn cut(owned: &OwnedPartition, topic: &Topic, durable: &mut Durable) -> Result<()> {
    let Durable { state, index } = durable;
    let Some(repair) = &mut state.repair else { return Ok(()) };
    let dropped = match repair.cut.take() {
        None => return Ok(()),
        Some(Cut::Back { end, earliest }) => {
            let dropped = index.cut(end);
            let watermarks = &mut index.edit().watermarks;
            watermarks.start = watermarks.start.min(earliest);
            watermarks.deleted_to = watermarks.deleted_to.min(earliest);
            let Compacted { keeps_from, .. } = index.edit_compacted();
            *keeps_from = keeps_from.map(|from| from.min(earliest));
            dropped
        }
        Some(Cut::Restart(start)) => {
            *repair = Repair { has_losses: false, ..repair.clone() };
            let dropped = std::mem::take(index).cut(0);
            let watermarks = &mut index.edit().watermarks;
            watermarks.start = start;
            watermarks.committed = start;
            dropped
        }
    };
    if let Some(shared) = &mut state.shared {
        shared.confirmed_to = shared.confirmed_to.min(index.log().end());
    }
    // Newest first, so that a crash leaves no hole.
    owned.delete(dropped.iter().rev().map(|segment| segment.ledger).collect(), Removal::of_data(topic)).await
}
