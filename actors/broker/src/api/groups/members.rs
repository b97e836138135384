//! What a group's members call.

use bytes::Bytes;
use geminga_catalog::SubscriptionKind;
use geminga_coordinator::classic::{GATHER, Join, Joined};
use geminga_coordinator::consumer::{Beat, Heartbeat, JOIN};
use geminga_coordinator::{Answer, GroupError, Identity};
use tokio::time::{Instant, sleep_until};

use super::Group;

impl Group<'_> {
    /// Waits until its coordinator takes requests, and so counts the memory of one that waits there.
    pub async fn await_coordinator(&self) -> Answer<()> {
        self.ask(|_, _| Ok(())).await
    }

    /// Joins or rejoins by the classic protocol, and waits until the generation is formed.
    pub async fn join(&self, join: Join) -> Answer<Joined> {
        let (gathered, is_new) = (Instant::now() + GATHER, join.who.member.is_empty());
        let coordinator = self.local_coordinator().await?;
        if is_new && self.is_other_kind_than(SubscriptionKind::ConsumerGroup).await {
            return Err(GroupError::InconsistentProtocol);
        }
        let joined = coordinator.ask_later(&self.id.name, |group, reply, turn| group.join(join, reply, turn));
        let view = joined.await.map_err(|_| GroupError::NotCoordinator)??;
        // A client that has just started may not know its topics yet. One that led without them would begin a
        // rebalance on learning of them.
        if is_new && view.leader == view.member {
            sleep_until(gathered).await;
        }
        Ok(view)
    }

    /// Waits for a member's share of the generation's work. The leader brings everyone's.
    pub async fn sync(&self, who: &Identity, generation: i32, shares: Vec<(String, Bytes)>) -> Answer<Bytes> {
        let (who, coordinator) = (who.clone(), self.local_coordinator().await?);
        let synced = coordinator.ask_later(&self.id.name, move |group, reply, turn| {
            group.classic.sync(&who, generation, shares, reply, turn.room, turn.time.steady())
        });
        synced.await.map_err(|_| GroupError::NotCoordinator)?
    }

    /// Keeps a classic member's session, and says whether it has to rejoin.
    pub async fn heartbeat(&self, who: &Identity, generation: i32) -> Answer<()> {
        let who = who.clone();
        self.ask(move |group, turn| group.classic.heartbeat(&who, generation, turn.time.steady())).await
    }

    /// Takes a member of either protocol out.
    pub async fn leave(&self, who: &Identity) -> Answer<()> {
        let who = who.clone();
        self.ask(|group, turn| group.leave(who, turn)).await
    }

    /// The one call of a member of the consumer protocol, or of a share group.
    pub async fn consumer_heartbeat(&self, mut heartbeat: Heartbeat) -> Answer<Beat> {
        heartbeat.check()?;
        let kind = SubscriptionKind::of(true, heartbeat.is_sharing);
        if heartbeat.epoch == JOIN && self.is_other_kind_than(kind).await {
            return Err(GroupError::OtherKind);
        }
        heartbeat.timing = self.configs().await.ok().map(|configs| configs.timing(heartbeat.is_sharing));
        self.ask(|group, turn| group.consumer_heartbeat(heartbeat, turn)).await
    }
}
