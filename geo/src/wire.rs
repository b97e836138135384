//! The service that a broker offers to other brokers on its peer port.
//!
//! Its arguments and answers are tagged, so a field can be added. A new call is a new method at the end.

use geminga_broker::transactions::Reply;
use geminga_broker::{LoadStamp, LogId, tagged};
use geminga_metadata::Revision;
use geminga_protocol::Result;
use geminga_protocol::admin::GeoStatus;
use geminga_protocol::rpc::{Json, Payload, Tagged};
use geminga_runtime::clock::TaggedReading;
use prost::Message;

use crate::home::wire as home;
use crate::replicator::note::Holdings;
use crate::status::share::BrokerStatus;

#[tarpc::service]
pub(crate) trait Peer {
    /// Says who calls. Every other call is refused until this one has succeeded.
    async fn hello(hello: Tagged<Hello>) -> Result<Tagged<Welcome>>;
    /// Never answers, so that the caller learns when the connection breaks.
    async fn hold() -> Result<Tagged<Empty>>;
    /// Loads a partition, and says where each origin continues in it.
    async fn open(open: Tagged<Open>) -> Result<Tagged<Opened>>;
    /// Stores entries, in the order of the calls, given as each one's head and body. The answer comes once they are
    /// committed.
    async fn ship(ship: Tagged<Ship>, entries: Vec<(Payload, Payload)>) -> Result<Tagged<Empty>>;
    /// Merges acks, loading the partition if it is idle. The answer comes once they are durable and applied.
    async fn ack(acks: Tagged<Acks>) -> Result<Tagged<Empty>>;
    /// Tells another broker of the same region this one's share of the status.
    async fn share(scope: Tagged<StatusScope>) -> Result<Json<BrokerStatus>>;
    /// Tells how far behind this region's links are.
    async fn outline() -> Result<Json<GeoStatus>>;
    /// Lists the replicated subscriptions that keep messages in a partition.
    async fn subscriptions(target: Tagged<Target>) -> Result<Tagged<Subscriptions>>;
    /// Records that this region will not get some messages.
    async fn missed(missed: Tagged<Missed>) -> Result<Tagged<Empty>>;
    /// Tells the time, so that a region can find out that its clock is wrong.
    async fn clock() -> Result<Tagged<TaggedReading>>;
    /// Tells for how long no member of a consumer group has been heard from, or it has been idle.
    async fn silence(group: Tagged<Group>) -> Result<Tagged<Silence>>;
    /// Says whether this region has removed all that some messages supersede, and has shipped to the caller all that
    /// it had when it was asked.
    async fn has_cleaned(ask: Tagged<AskCleaned>) -> Result<Tagged<Cleaned>>;
    /// Gives up messages that the caller has compacted away. The answer comes once that is durable.
    async fn removed(removed: Tagged<Removed>) -> Result<Tagged<Empty>>;
    /// Answers once the caller has confirmed the acks that it lacked when it asked.
    async fn await_acks(target: Tagged<Target>) -> Result<Tagged<Empty>>;

    // The rest are for namespaces that have a home.
    /// Says that this region is alive, and which brokers it has.
    async fn beat(beat: Json<home::Beat>) -> Result<Json<home::Pulse>>;
    /// Loads a standby's partition, compares it with the home's, and begins a session.
    async fn meet(subject: Json<home::Subject>, meet: Tagged<home::Meet>) -> Result<Json<home::Met>>;
    /// Has it give up what the home lacks, which ends the session.
    async fn cut(cut: Tagged<home::Cut>) -> Result<Tagged<Empty>>;
    /// Stores entries or a part of a record, in the order of the calls. The answer comes once that is durable.
    async fn follow(follow: Tagged<home::Follow>, payloads: Vec<(Payload, Payload)>)
    -> Result<Tagged<Empty>>;
    /// Keeps copies of registrations.
    async fn register(register: Json<home::Register>) -> Result<Tagged<Empty>>;
    /// Tells the versions of a topic's partitions, and loads none.
    async fn versions(subject: Json<home::Subject>) -> Result<Json<home::Versions>>;
    /// Has a partition's owner do a task.
    async fn tend(tend: Json<home::Tend>) -> Result<Json<bool>>;
    /// Fails if this region stands in the way of giving a namespace a home.
    async fn inspect(inspect: Json<home::Inspect>) -> Result<Json<home::Inspected>>;
    /// Passes a call on to a coordinator of transactions.
    async fn coordinate(call: Json<home::Coordinate>) -> Result<Json<Reply>>;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Empty {}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Hello {
    #[prost(string, tag = "1")]
    pub from: String,
    /// The region that the caller believes it has reached.
    #[prost(string, tag = "2")]
    pub to: String,
    /// The incarnation of the caller's region.
    #[prost(fixed64, tag = "3")]
    pub incarnation: u64,
    /// The latest load that the caller's region has seen in the answering one.
    #[prost(message, optional, tag = "4")]
    pub witnessed: Option<Stamp>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Welcome {
    /// The incarnation of the answering region. It closes the connection when that changes.
    #[prost(fixed64, tag = "1")]
    pub incarnation: u64,
    /// The peer addresses of its live brokers, which the global store may be unable to tell.
    #[prost(string, repeated, tag = "2")]
    pub peers: Vec<String>,
    /// The latest load that it has seen in the caller's region.
    #[prost(message, optional, tag = "3")]
    pub witnessed: Option<Stamp>,
}

/// A [`LoadStamp`].
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Stamp {
    #[prost(fixed64, tag = "1")]
    incarnation: u64,
    #[prost(fixed64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    revision: u64,
}

impl From<LoadStamp> for Stamp {
    fn from(LoadStamp { incarnation, start, revision }: LoadStamp) -> Self {
        Self { incarnation, start, revision: revision.0 }
    }
}

impl From<Stamp> for LoadStamp {
    fn from(Stamp { incarnation, start, revision }: Stamp) -> Self {
        Self { incarnation, start, revision: Revision(revision) }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Open {
    #[prost(string, tag = "1")]
    pub topic: String,
    /// The topic's incarnation.
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    #[prost(uint32, tag = "3")]
    pub index: u32,
    #[prost(message, optional, tag = "4")]
    pub greeting: Option<Greeting>,
}

/// What two copies of a partition tell each other when one opens the other.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Greeting {
    /// When the speaker's copy was loaded.
    #[prost(message, optional, tag = "1")]
    pub loaded: Option<Stamp>,
    /// What the speaker knows that the listener's copy has had.
    #[prost(message, optional, tag = "2")]
    pub had: Option<Had>,
    /// Whether the speaker may have lost acks that it had confirmed.
    #[prost(bool, tag = "3")]
    pub wants_all_acks: bool,
    /// What the speaker's offsets belong to, if it is the one that opens.
    #[prost(message, optional, tag = "4")]
    pub log: Option<tagged::Origin>,
}

/// [`Holdings`].
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Had {
    #[prost(message, optional, tag = "1")]
    log: Option<tagged::Origin>,
    #[prost(message, optional, tag = "2")]
    marks: Option<tagged::Frontier>,
}

impl From<&Holdings> for Had {
    fn from(Holdings { log, marks }: &Holdings) -> Self {
        Self { log: Some((&log.0).into()), marks: Some(marks.into()) }
    }
}

impl TryFrom<Had> for Holdings {
    type Error = geminga_protocol::Error;

    fn try_from(Had { log, marks }: Had) -> Result<Self> {
        let log = LogId(tagged::required(log, "log")?.try_into()?);
        Ok(Self { log, marks: marks.unwrap_or_default().try_into()? })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Opened {
    /// The peer address of the broker that owns the partition, if that is another. The rest is then empty.
    #[prost(string, optional, tag = "1")]
    pub elsewhere: Option<String>,
    #[prost(message, optional, tag = "2")]
    pub target: Option<Target>,
    /// The copy, and for each origin the sequence after the last one that is committed in it.
    #[prost(message, optional, tag = "3")]
    pub holdings: Option<Had>,
    /// The origins whose marks it no longer needs.
    #[prost(message, repeated, tag = "4")]
    pub forgettable: Vec<tagged::Origin>,
    #[prost(message, optional, tag = "5")]
    pub greeting: Option<Greeting>,
}

/// One region's copy of a partition, for as long as it writes under one origin.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Target {
    /// What that region keeps the topic under.
    #[prost(fixed64, tag = "1")]
    pub topic: u64,
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    #[prost(uint32, tag = "3")]
    pub index: u32,
    /// The epoch of the origin that it writes under.
    #[prost(fixed64, tag = "4")]
    pub epoch: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Ship {
    #[prost(message, optional, tag = "1")]
    pub target: Option<Target>,
    /// For each entry, [`geminga_broker::Replicated::follows`].
    #[prost(uint64, repeated, tag = "2")]
    pub follows: Vec<u64>,
    /// The ids that are deleted, if an entry begins with some.
    #[prost(message, optional, tag = "3")]
    pub deleted: Option<tagged::IdSet>,
    /// Whether the sender has the first entry only because compaction keeps each key past the retention.
    #[prost(bool, tag = "4")]
    pub is_kept_for_keys: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AskCleaned {
    #[prost(message, optional, tag = "1")]
    pub target: Option<Target>,
    /// The messages are those behind this.
    #[prost(message, optional, tag = "2")]
    pub frontier: Option<tagged::Frontier>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Cleaned {
    #[prost(bool, tag = "1")]
    pub has_cleaned: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Removed {
    #[prost(message, optional, tag = "1")]
    pub target: Option<Target>,
    #[prost(message, optional, tag = "2")]
    pub ids: Option<tagged::IdSet>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Acks {
    #[prost(message, optional, tag = "1")]
    pub target: Option<Target>,
    #[prost(message, repeated, tag = "2")]
    pub acks: Vec<tagged::AckUpdate>,
    /// The ids that are deleted, if the other region may not know of all.
    #[prost(message, optional, tag = "3")]
    pub deleted: Option<tagged::IdSet>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StatusScope {
    /// The one topic to report on.
    #[prost(string, optional, tag = "1")]
    pub topic: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Subscriptions {
    #[prost(message, repeated, tag = "1")]
    pub alive: Vec<Subscription>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Subscription {
    #[prost(string, tag = "1")]
    pub name: String,
    /// How often a subscription of this name was deleted before it.
    #[prost(uint64, tag = "2")]
    pub deletions: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Missed {
    #[prost(message, optional, tag = "1")]
    pub target: Option<Target>,
    #[prost(message, optional, tag = "2")]
    pub origin: Option<tagged::Origin>,
    /// The first sequence, and the one after the last.
    #[prost(uint64, tag = "3")]
    pub start: u64,
    #[prost(uint64, tag = "4")]
    pub end: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Group {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Silence {
    /// It is absent if the group has no members.
    #[prost(uint64, optional, tag = "1")]
    pub millis: Option<u64>,
    /// For how long it is known to have had no members and no commit.
    #[prost(uint64, optional, tag = "2")]
    pub idle_millis: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(message: impl Message) -> String {
        message.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn methods_keep_their_order() {
        let golden = [
            "Hello",
            "Hold",
            "Open",
            "Ship",
            "Ack",
            "Share",
            "Outline",
            "Subscriptions",
            "Missed",
            "Clock",
            "Silence",
            "HasCleaned",
            "Removed",
            "AwaitAcks",
            "Beat",
            "Meet",
            "Cut",
            "Follow",
            "Register",
            "Versions",
            "Tend",
            "Inspect",
            "Coordinate",
        ];
        assert_eq!(geminga_protocol::rpc::methods::<PeerRequest>(), golden);
    }

    #[test]
    fn messages_keep_their_bytes() {
        let origin = geminga_protocol::Origin { region: "us".parse().unwrap(), epoch: 1 };
        let stamp = Some(Stamp { incarnation: 1, start: 2, revision: 3 });
        let had =
            Some(Had::from(&Holdings { log: LogId(origin.clone()), marks: [(origin.clone(), 4)].into() }));
        let greeting = Greeting { loaded: stamp, had: had.clone(), wants_all_acks: true, log: None };
        let target = Target { topic: 1, incarnation: 2, index: 3, epoch: 4 };
        let (some_target, some_greeting) = (Some(Target::default()), Some(Greeting::default()));
        let opened = Opened {
            elsewhere: Some("a".into()),
            target: some_target.clone(),
            holdings: Some(Had::default()),
            forgettable: vec![(&origin).into()],
            greeting: some_greeting.clone(),
        };
        let encoded = [
            hex(Hello { from: "us".into(), to: "eu".into(), incarnation: 1, witnessed: stamp }),
            hex(Welcome { incarnation: 1, peers: vec!["a".into()], witnessed: Some(Stamp::default()) }),
            hex(greeting),
            hex(target),
            hex(Open { topic: "t".into(), incarnation: 1, index: 2, greeting: some_greeting }),
            hex(opened),
            hex(Ship { target: some_target.clone(), follows: vec![1, 2], ..Ship::default() }),
            hex(Ship { deleted: Some(Default::default()), ..Ship::default() }),
            hex(Acks {
                target: some_target.clone(),
                acks: vec![tagged::AckUpdate::default()],
                deleted: None,
            }),
            hex(Acks { deleted: Some(Default::default()), ..Acks::default() }),
            hex(Ship { is_kept_for_keys: true, ..Ship::default() }),
            hex(AskCleaned { target: some_target.clone(), frontier: Some(Default::default()) }),
            hex(Cleaned { has_cleaned: true }),
            hex(Removed { target: some_target.clone(), ids: Some(Default::default()) }),
            hex(StatusScope { topic: Some("t".into()) }),
            hex(Subscriptions { alive: vec![Subscription { name: "s".into(), deletions: 1 }] }),
            hex(Missed { target: some_target, origin: Some((&origin).into()), start: 1, end: 2 }),
            hex(Group { namespace: "a/b".into(), name: "g".into() }),
            hex(Silence { millis: Some(0), idle_millis: Some(1) }),
        ];
        let golden = [
            "0a0275731202657519010000000000000022140901000000000000001102000000000000001803",
            "0901000000000000001201611a00",
            "0a140901000000000000001102000000000000001803\
             12240a0d0a02757311010000000000000012130a110a0d0a02757311010000000000000010041801",
            "0901000000000000001102000000000000001803210400000000000000",
            "0a017411010000000000000018022200",
            "0a016112001a00220d0a0275731101000000000000002a00",
            "0a0012020102",
            "1a00",
            "0a00120412002200",
            "1a00",
            "2001",
            "0a001200",
            "0801",
            "0a001200",
            "0a0174",
            "0a050a01731001",
            "0a00120d0a02757311010000000000000018012002",
            "0a03612f62120167",
            "08001001",
        ];
        assert_eq!(encoded, golden);
    }
}
