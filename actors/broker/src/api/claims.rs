//! How a follower exchanges claims with a partition.

use geminga_protocol::Result;
use geminga_runtime::Credit;

use super::PartitionHandle;
use crate::ids;
use crate::log::Translator;
use crate::partition::{ClaimsMsg, Feed, PartitionMsg};
use crate::state::Claim;

/// About the most that one parcel holds.
const PARCEL_BYTES: usize = 256 << 10;
/// What a claim and each origin of its start take in a parcel, at most.
const FIXED_BYTES: usize = 512;

/// What a follower lacked at one moment.
#[derive(Debug)]
pub struct ClaimBatch {
    /// What to [confirm](ClaimFeed::confirm) once it has every parcel.
    pub number: u64,
    /// Each is small enough for one request.
    pub parcels: Vec<Vec<Claim>>,
    /// What it has to [merge](PartitionHandle::merge_deleted) as well.
    pub deleted: Option<ids::IdSet>,
}

/// The claims for one follower. A newer feed ends it, whatever its holder still does.
pub struct ClaimFeed {
    partition: PartitionHandle,
    feed: Feed,
}

impl ClaimFeed {
    fn send(&self, message: ClaimsMsg) {
        self.partition.0.address.send(PartitionMsg::Claims(message));
    }

    /// Says that whatever is not confirmed is lost. Call it after any failure.
    pub fn restart(&self) {
        self.send(ClaimsMsg::Restart(self.feed.clone()));
    }

    /// Waits until there are claims that the follower has not been given.
    pub async fn next(&self) -> Result<ClaimBatch> {
        let take = |reply| PartitionMsg::Claims(ClaimsMsg::Take(self.feed.clone(), reply));
        let ((number, taken, deleted), served) = (self.partition.ask(take).await?, &self.partition.0);
        let mut translator = Translator::new(served.log.clone(), served.shared.budget.reads.clone());
        let (mut parcels, mut room) = (Vec::<Vec<Claim>>::new(), 0);
        for (mut claim, start_offset) in taken {
            if let Some(start) = &mut claim.start {
                let here = translator.frontier_at(start_offset).await?;
                here.iter().for_each(|(origin, sequence)| ids::raise(start, origin, *sequence));
            }
            claim.acked.shrink();
            for acked in std::mem::take(&mut claim.acked).split(PARCEL_BYTES) {
                let bytes =
                    acked.bytes() + FIXED_BYTES * (1 + claim.start.as_ref().map_or(0, ids::Frontier::len));
                if bytes > room {
                    parcels.push(Vec::new());
                    room = PARCEL_BYTES;
                }
                room = room.saturating_sub(bytes);
                if let Some(parcel) = parcels.last_mut() {
                    parcel.push(Claim { acked, ..claim.clone() });
                }
            }
        }
        Ok(ClaimBatch { number, parcels, deleted })
    }

    /// Says that the follower has stored a batch.
    pub fn confirm(&self, number: u64) {
        self.send(ClaimsMsg::Confirm(self.feed.clone(), number));
    }
}

impl PartitionHandle {
    /// Begins with what a follower has not confirmed, which is everything if `life` is not what it was.
    pub fn claim_feed(&self, follower: &str, life: Option<u64>) -> ClaimFeed {
        let feed = Feed { follower: follower.into(), life, number: self.0.shared.next_id() };
        let feed = ClaimFeed { partition: self.clone(), feed };
        feed.restart();
        feed
    }

    /// Takes in a follower's claims, and ends once they are durable and the subscriptions here have moved.
    /// It is queued by the call itself. `credit` is held until the end.
    pub fn merge_claims(
        &self,
        follower: &str,
        claims: Vec<Claim>,
        credit: Credit,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.touch();
        let from = follower.to_owned();
        self.ask(|reply| PartitionMsg::Claims(ClaimsMsg::Merge(from, claims, credit, reply)))
    }
}
