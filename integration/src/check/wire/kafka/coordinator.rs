//! The calls that go to a group's coordinator, in the classic protocol with eager rebalancing.

use std::time::Duration;

use bytes::{Buf, Bytes};
use geminga_client::Offset;

use super::{Api, Connection, CoordinatorKind, Fields, MEMBER_ID_REQUIRED, Reply};
use crate::check::wire::{Gateways, Result};

const OFFSET_COMMIT: Api = Api(8, 7);
const OFFSET_FETCH: Api = Api(9, 5);
const JOIN_GROUP: Api = Api(11, 5);
const HEARTBEAT: Api = Api(12, 3);
const LEAVE_GROUP: Api = Api(13, 1);
const SYNC_GROUP: Api = Api(14, 3);

/// The shortest that Kafka takes. It is the time allowed for a rebalance too.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

/// One member of a group that reads one topic. It lasts no longer than its connection.
pub struct Membership {
    connection: Connection,
    group: String,
    topic: String,
    id: String,
    generation: i32,
}

impl Membership {
    /// Connects to the coordinator.
    pub async fn open(gateways: &Gateways, group: &str, topic: &str) -> Result<Self> {
        let connection = Connection::to_coordinator(gateways, group, CoordinatorKind::Group).await?;
        Ok(Self { connection, group: group.into(), topic: topic.into(), id: String::new(), generation: -1 })
    }

    /// Takes part in the next generation, and returns this member's share of the topic's `partitions`.
    pub async fn rebalance(&mut self, partitions: u32) -> Result<Vec<u32>> {
        let members = match self.join().await {
            Err(failure) if failure == MEMBER_ID_REQUIRED => self.join().await?,
            joined => joined?,
        };
        // Only the leader is told the members. It deals the partitions out differently in each generation.
        let (count, turn) = (members.len() as u32, self.generation as u32);
        let request = self.identify().array(members.iter().enumerate(), |request, (at, member)| {
            let share: Vec<_> = (0..partitions).filter(|index| (index + turn) % count == at as u32).collect();
            let assignment = self.subscription().array(share.into_iter(), |out, index| out.i32(index as i32));
            request.string(member).bytes(&assignment.i32(-1).0)
        });
        let mut reply = self.wait_for(SYNC_GROUP, request).await?;
        reply.code()?;
        let mut assignment = reply.blob();
        let (_version, _topics, _topic) = (assignment.get_i16(), assignment.get_i32(), assignment.string());
        Ok(assignment.array(Buf::get_u32))
    }

    pub async fn heartbeat(&mut self) -> Result<()> {
        let request = self.identify();
        let mut reply = self.connection.call(HEARTBEAT, request).await?;
        reply.throttle();
        reply.code()
    }

    pub async fn commit(&mut self, partition: u32, offset: Offset) -> Result<()> {
        let request = self.identify().partition(&self.topic, partition).i64(offset as i64).i32(-1).string("");
        let mut reply = self.wait_for(OFFSET_COMMIT, request).await?;
        reply.partition(&self.topic, partition);
        reply.code()
    }

    /// Where the group goes on, if it has a position.
    pub async fn position(&mut self, partition: u32) -> Result<Option<Offset>> {
        let request = Fields::default().string(&self.group).partition(&self.topic, partition);
        let mut reply = self.wait_for(OFFSET_FETCH, request).await?;
        reply.split_off(reply.len() - 2).code()?;
        reply.partition(&self.topic, partition);
        let (offset, _leader_epoch, _metadata) = (reply.get_i64(), reply.get_i32(), reply.string());
        reply.code().map(|()| offset.try_into().ok())
    }

    pub async fn leave(mut self) -> Result<()> {
        let request = Fields::default().string(&self.group).string(&self.id);
        let mut reply = self.connection.call(LEAVE_GROUP, request).await?;
        reply.throttle();
        reply.code()
    }

    async fn join(&mut self) -> Result<Vec<String>> {
        let request = Fields::default().string(&self.group).millis(SESSION_TIMEOUT).millis(SESSION_TIMEOUT);
        let request = request.string(&self.id).null_string().string("consumer");
        let request = request.i32(1).string("roundrobin").bytes(&self.subscription().i32(-1).0);
        let mut reply = self.wait_for(JOIN_GROUP, request).await?;
        let joined = reply.code();
        self.generation = reply.get_i32();
        let (_protocol, _leader) = (reply.string(), reply.string());
        self.id = reply.string();
        joined?;
        Ok(reply.array(|member| {
            let (id, _instance, _subscription) = (member.string(), member.string(), member.blob());
            id
        }))
    }

    /// Makes a call that may wait for other members or for a partition, and passes its reply's throttle time.
    async fn wait_for(&mut self, api: Api, request: Fields) -> Result<Bytes> {
        self.connection.send(api, request).await?;
        let mut reply = self.connection.receive(SESSION_TIMEOUT).await?;
        reply.throttle();
        Ok(reply)
    }

    /// How a subscription and an assignment both begin: version 0, and the one topic.
    fn subscription(&self) -> Fields {
        Fields::default().i16(0).i32(1).string(&self.topic)
    }

    fn identify(&self) -> Fields {
        Fields::default().string(&self.group).i32(self.generation).string(&self.id).null_string()
    }
}
