//! How two copies of a partition find out that one of them has lost something.
//!
//! Whenever one opens the other, each says what it knows that the other has had. A copy that has less now was
//! restored from a backup. It renews its region's incarnation before anything more is shipped, so that its offsets
//! get a new name and every partition is compared afresh.

use geminga_broker::PartitionHandle;
use geminga_protocol::{Error, Region, Result};

use crate::geo::Shared;
use crate::replicator::note::{Holdings, Note};
use crate::wire::Greeting;

/// What a partition tells another region's copy when it opens that.
pub(crate) fn offer(geo: &Shared, partition: &PartitionHandle, to: &Region) -> Greeting {
    Greeting {
        wants_all_acks: partition.remote(to.as_str()).may_lack_its_acks(),
        log: Some((&partition.log_id().0).into()),
        ..answer(geo, partition, to)
    }
}

/// What it tells one that has opened it.
pub(crate) fn answer(geo: &Shared, partition: &PartitionHandle, to: &Region) -> Greeting {
    let had = Note::read(geo, partition, to).ok().and_then(|(progress, note)| {
        note.holdings(to, progress, &partition.extent_past(progress), &partition.forgettable_origins())
    });
    Greeting {
        loaded: Some(partition.load_stamp().into()),
        had: had.as_ref().map(Into::into),
        wants_all_acks: false,
        log: None,
    }
}

/// Takes in the other copy's greeting. It fails if this copy has lost messages, and is about to be loaded again.
pub(crate) async fn hear(
    geo: &Shared,
    partition: &PartitionHandle,
    from: &Region,
    greeting: Greeting,
) -> Result<()> {
    if let Some(loaded) = greeting.loaded {
        geo.witness.saw(from, loaded.into());
    }
    let had = greeting.had.map(Holdings::try_from).transpose()?;
    if had.is_some_and(|had| has_lost(partition, &had)) {
        // An owner that has been replaced, and has not noticed, also lacks what the next one has shipped.
        partition.confirm_owner().await?;
        let (index, topic) = (partition.index(), partition.topic());
        let evidence = format!("{from} has seen more messages in partition {index} of {}", topic.name);
        geo.lineage.renew(partition.load_stamp().incarnation, &evidence).await?;
        return Err(Error::unavailable(format!("{} is taking a new incarnation", geo.region)));
    }
    // One partition alone begins a new log when it has lost messages with a storage node.
    if let Some(log) = greeting.log
        && let Some(known) = Note::read(geo, partition, from).ok().and_then(|(_, note)| note.remote)
        && known.0 != log.try_into()?
    {
        partition.remote(from.as_str()).report_new_log();
        geo.reconsider(partition);
    }
    if greeting.wants_all_acks {
        partition.remote(from.as_str()).resend_acks().await?;
    }
    Ok(())
}

/// The origin that the partition writes under is left to [`crate::replicator::note::has_diverged`].
fn has_lost(partition: &PartitionHandle, had: &Holdings) -> bool {
    let marks = partition.extent().marks;
    let is_behind = |(origin, mark)| origin != partition.origin() && marks.get(origin).unwrap_or(&0) < mark;
    had.log == *partition.log_id() && had.marks.iter().any(is_behind)
}
