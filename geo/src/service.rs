//! The peer service: other regions' calls in, calls on this broker's partitions out.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_broker::transactions::Reply;
use geminga_broker::{Broker, PartitionHandle, Replicated, tagged};
use geminga_catalog::Topic;
use geminga_entry::Entry;
use geminga_protocol::admin::GeoStatus;
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::{self, Json, Payload, ServiceId, Socket, Tagged, handshake};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, Result, TopicId, TopicName};
use geminga_runtime::Credit;
use geminga_runtime::clock::TaggedReading;
use geminga_runtime::server::{Admission, Arrival, serve_calls};
use geminga_storage::EntryData;
use tarpc::context::Context;
use tarpc::server::Serve;
use tokio::time::timeout;

use crate::geo::Shared;
use crate::home::receiver::Receiver;
use crate::home::{beats, control, levelling, wire as home};
use crate::replicator::note::{Holdings, Note, divergence};
use crate::replicator::shipper::Gap;
use crate::status::outline;
use crate::status::share::{BrokerStatus, share};
use crate::wire::{Acks, Empty, Group, Hello, Missed, Open, Opened, Peer, Ship, Silence, StatusScope};
use crate::wire::{AskCleaned, Cleaned, Removed, Subscription, Subscriptions, Target, Welcome};
use crate::{gaps, greeting};

/// How long a call waits for the link back. One that is further behind keeps tombstones from expiring.
const SHIPPING_WAIT: Duration = Duration::from_secs(10);
const DONE: Tagged<Empty> = Tagged(Empty {});

pub(crate) async fn serve(
    geo: Arc<Shared>,
    broker: Broker,
    mut socket: Box<dyn Socket>,
    arrival: Arrival,
) -> io::Result<()> {
    let agreed = handshake::answer(&mut socket, &[ServiceId::LINK, ServiceId::STRAND]).await?;
    // A port that has TLS lets only nodes get this far.
    arrival.admit();
    if agreed.service == ServiceId::STRAND {
        let Some(bond) = geo.bonds.join(socket).await? else { return Ok(()) };
        socket = bond;
        timeout(handshake::TIMEOUT, handshake::answer(&mut socket, &[ServiceId::LINK])).await??;
    }
    let control = broker.budget().control.clone();
    let admission = Admission { payloads: geo.incoming.clone(), replies: control.clone(), control };
    let (geo, broker, caller, context) = (&*geo, &broker, &OnceLock::new(), rpc::context());
    let mut incarnations = geo.lineage.watch();
    // The caller connects again, and so learns of the new incarnation.
    let outdated = async {
        while caller.get().is_none_or(|it: &Caller| Some(it.told) == geo.lineage.known()) {
            incarnations.changed().await;
        }
    };
    let calls = serve_calls(socket, &admission, |request, credit| {
        Call { geo, broker, caller, credit }.serve().serve(context, request)
    });
    tokio::select! {
        biased;
        () = outdated => Ok(()),
        ended = calls => ended,
    }
}

/// The other end, once it has said hello.
struct Caller {
    region: Region,
    /// The incarnation that it was told this region has.
    told: u64,
}

struct Call<'a> {
    geo: &'a Shared,
    broker: &'a Broker,
    caller: &'a OnceLock<Caller>,
    credit: Credit,
}

impl Call<'_> {
    fn caller(&self) -> Result<&Region> {
        let caller = self.caller.get().ok_or_else(|| Error::invalid("a peer must say hello first"))?;
        Ok(&caller.region)
    }

    fn receiver(&self) -> Result<Receiver<'_>> {
        Ok(Receiver { geo: self.geo, broker: self.broker, caller: self.caller()? })
    }

    /// Checks that the caller and this region both replicate this incarnation of the topic.
    fn admit(&self, topic: &Topic, incarnation: u64) -> Result<()> {
        let (here, name) = (&self.geo.region, &topic.name);
        let caller = self.caller()?;
        if topic.incarnation != Some(TopicId(incarnation)) {
            let message =
                format!("topic {name} is another of that name in {here}, until both hear of the change");
            return Err(Error::unavailable(message));
        }
        if !self.geo.peers(topic).contains(caller) {
            return Err(Error::unavailable(format!("{here} does not replicate topic {name} with {caller}")));
        }
        Ok(())
    }

    fn partition(&self, target: &Target) -> Result<PartitionHandle> {
        let serving = self.broker.serving_partition(TopicId(target.topic), target.index);
        let partition =
            serving.filter(|partition| partition.origin().epoch == target.epoch).ok_or_else(|| {
                Error::new(
                    ErrorCode::NOT_OWNER,
                    format!("the partition has moved or is idle in {}", self.geo.region),
                )
            })?;
        self.admit(&partition.topic(), target.incarnation).map(|()| partition)
    }

    /// Fails if the caller's ids name other messages than they do here.
    fn check_same_ids(&self, partition: &PartitionHandle) -> Result<()> {
        let caller = self.caller()?;
        if Note::read(self.geo, partition, caller).is_ok_and(|(_, note)| note.diverged) {
            return Err(divergence(partition, caller));
        }
        Ok(())
    }

    /// Like [`Self::partition`], and loads one that is idle. Sending the caller off to open it again would cost two
    /// more round trips.
    async fn loaded_partition(&self, target: &Target) -> Result<PartitionHandle> {
        self.caller()?;
        if self.broker.serving_partition(TopicId(target.topic), target.index).is_none()
            && let Some(topic) = self.broker.catalog().topic_by_id(TopicId(target.topic)).await?
        {
            self.broker
                .partition(&PartitionRef { topic: topic.name, topic_id: topic.id, index: target.index })
                .await?;
        }
        self.partition(target)
    }
}

impl Peer for Call<'_> {
    async fn hello(self, _: Context, Tagged(hello): Tagged<Hello>) -> Result<Tagged<Welcome>> {
        let (geo, here) = (self.geo, &self.geo.region);
        let (from, to): (Region, Region) = (hello.from.parse()?, hello.to.parse()?);
        if to != *here {
            return Err(Error::invalid(format!(
                "this is region {here}, not {to}: check what {to} advertises"
            )));
        }
        geo.sole.cleared().await;
        if !geo.regions.borrow().contains_key(&from) {
            return Err(Error::unavailable(format!(
                "{here} has not heard of region {from}: check --global-etcd"
            )));
        }
        if geo.is_retired(&from) {
            return Err(Error::invalid(format!("{from} is retired: run `geminga region reinstate {from}`")));
        }
        let is_consistent = |incarnation| (from == *here) == (hello.incarnation == incarnation);
        if !is_consistent(geo.lineage.incarnation().await?) {
            geo.lineage.refresh().await?;
        }
        if let Some(seen) = hello.witnessed {
            geo.lineage.confront(seen.into(), from.as_str()).await?;
        }
        let witnessed = geo.witness.latest(&from).await?.map(Into::into);
        let incarnation = geo.lineage.incarnation().await?;
        if !is_consistent(incarnation) {
            return Err(Error::invalid(format!(
                "regions {from} and {here} share a name or a store: rename one"
            )));
        }
        let caller = Caller { region: from, told: incarnation };
        self.caller.set(caller).map_err(|_| Error::invalid("a peer says hello once"))?;
        Ok(Tagged(Welcome { incarnation, peers: geo.global.brokers().into_values().collect(), witnessed }))
    }

    async fn hold(self, _: Context) -> Result<Tagged<Empty>> {
        std::future::pending().await
    }

    async fn open(self, _: Context, Tagged(open): Tagged<Open>) -> Result<Tagged<Opened>> {
        let Open { topic, incarnation, index, greeting } = open;
        let name: TopicName = topic.parse()?;
        let topic = self.broker.catalog().topic(&name).await?;
        self.admit(&topic, incarnation)?;
        let route = self.broker.lookup(&name, false).await?;
        let owner = route.owners.get(index as usize).map(|owner| &route.brokers[*owner as usize]);
        if let Some(owner) = owner.filter(|owner| *owner != self.broker.address()) {
            return Ok(Tagged(Opened {
                elsewhere: Some(self.geo.peer_address(owner)?),
                ..Opened::default()
            }));
        }
        let partition =
            self.broker.partition(&PartitionRef { topic: name, topic_id: topic.id, index }).await?;
        let caller = self.caller()?;
        greeting::hear(self.geo, &partition, caller, greeting.unwrap_or_default()).await?;
        let holdings = Holdings { log: partition.log_id().clone(), marks: partition.extent().marks };
        Ok(Tagged(Opened {
            elsewhere: None,
            target: Some(Target { topic: topic.id.0, incarnation, index, epoch: partition.origin().epoch }),
            holdings: Some((&holdings).into()),
            forgettable: partition.forgettable_origins().iter().map(Into::into).collect(),
            greeting: Some(greeting::answer(self.geo, &partition, caller)),
        }))
    }

    async fn ship(
        self,
        _: Context,
        Tagged(ship): Tagged<Ship>,
        entries: Vec<(Payload, Payload)>,
    ) -> Result<Tagged<Empty>> {
        // Nothing waits before `replicate`, so entries are queued in the order of the wire.
        let partition = self.partition(&tagged::required(ship.target, "target")?)?;
        if ship.follows.len() != entries.len() {
            return Err(Error::invalid("a shipment must say what each of its entries follows"));
        }
        let decode = |(follows, (head, body)): (u64, (Payload, Payload))| {
            Ok(Replicated { follows, entry: Entry::decode(EntryData { head: head.0, body: body.0 })? })
        };
        let entries = ship.follows.into_iter().zip(entries).map(decode).collect::<Result<_>>()?;
        if let Some(deleted) = ship.deleted
            && self.check_same_ids(&partition).is_ok()
        {
            // It is queued ahead of the entries. The acks bring it again, and wait for it or for its refusal.
            drop(partition.merge_deleted(self.caller()?.as_str(), deleted.try_into()?));
        }
        if ship.is_kept_for_keys {
            partition.tombstones().keep_keys();
        }
        partition.replicate(entries, self.credit).await.map(|()| DONE)
    }

    async fn ack(self, _: Context, Tagged(call): Tagged<Acks>) -> Result<Tagged<Empty>> {
        let acks = call.acks.into_iter().map(TryInto::try_into).collect::<Result<_>>()?;
        let partition = self.loaded_partition(&tagged::required(call.target, "target")?).await?;
        let caller = self.caller()?.clone();
        if let Some(deleted) = call.deleted {
            self.check_same_ids(&partition)?;
            partition.merge_deleted(caller.as_str(), deleted.try_into()?).await?;
        }
        partition.remote(caller.as_str()).merge_acks(acks, self.credit).await.map(|()| DONE)
    }

    async fn share(self, _: Context, Tagged(scope): Tagged<StatusScope>) -> Result<Json<BrokerStatus>> {
        if *self.caller()? != self.geo.region {
            return Err(Error::invalid("a broker reports only to its own region"));
        }
        let topic: Option<TopicName> = scope.topic.map(|topic| topic.parse()).transpose()?;
        Ok(Json(share(self.geo, self.broker, topic.as_ref()).await))
    }

    async fn outline(self, _: Context) -> Result<Json<GeoStatus>> {
        self.caller()?;
        outline::own(self.geo, self.broker).await.map(Json)
    }

    async fn subscriptions(
        self,
        _: Context,
        Tagged(target): Tagged<Target>,
    ) -> Result<Tagged<Subscriptions>> {
        let generations = self.loaded_partition(&target).await?.generations().await?;
        let keeping =
            generations.into_iter().filter(|(_, generation)| generation.alive && !generation.kind.is_group());
        let alive = keeping
            .map(|(name, it)| Subscription { name: name.to_string(), deletions: it.deletions })
            .collect();
        Ok(Tagged(Subscriptions { alive }))
    }

    async fn missed(self, _: Context, Tagged(missed): Tagged<Missed>) -> Result<Tagged<Empty>> {
        let partition = self.loaded_partition(&tagged::required(missed.target, "target")?).await?;
        let origin = tagged::required(missed.origin, "origin")?.try_into()?;
        if missed.start >= missed.end {
            return Err(Error::invalid("a gap has at least one message"));
        }
        let gap = Gap { origin, sequences: missed.start..missed.end };
        gaps::record(self.geo, &partition, &self.geo.region, &gap).await.map(|()| DONE)
    }

    async fn clock(self, _: Context) -> Result<Tagged<TaggedReading>> {
        self.caller()?;
        Ok(Tagged(self.geo.env.clock.reading().into()))
    }

    async fn silence(self, _: Context, Tagged(group): Tagged<Group>) -> Result<Tagged<Silence>> {
        self.caller()?;
        let activity = self.broker.group(&group.namespace.parse()?, group.name.parse()?).activity().await?;
        let (millis, idle_millis) = activity.to_millis();
        Ok(Tagged(Silence { millis, idle_millis }))
    }

    async fn await_acks(self, _: Context, Tagged(target): Tagged<Target>) -> Result<Tagged<Empty>> {
        let partition = self.loaded_partition(&target).await?;
        let confirmed = partition.remote(self.caller()?.as_str()).acks_confirmed(self.geo.env.clock.now());
        timeout(SHIPPING_WAIT, confirmed)
            .await
            .map_err(|_| Error::unavailable("the acks have not crossed"))?;
        Ok(DONE)
    }

    async fn has_cleaned(self, _: Context, Tagged(ask): Tagged<AskCleaned>) -> Result<Tagged<Cleaned>> {
        let partition = self.loaded_partition(&tagged::required(ask.target, "target")?).await?;
        let shipped = partition.remote(self.caller()?.as_str()).shipped_to(partition.range().end);
        let has_cleaned =
            partition.tombstones().has_cleaned(&ask.frontier.unwrap_or_default().try_into()?).await?
                && timeout(SHIPPING_WAIT, shipped).await.is_ok();
        Ok(Tagged(Cleaned { has_cleaned }))
    }

    async fn removed(self, _: Context, Tagged(removed): Tagged<Removed>) -> Result<Tagged<Empty>> {
        let partition = self.loaded_partition(&tagged::required(removed.target, "target")?).await?;
        self.check_same_ids(&partition)?;
        partition.tombstones().supersede(removed.ids.unwrap_or_default().try_into()?).await.map(|()| DONE)
    }

    async fn beat(self, _: Context, Json(beat): Json<home::Beat>) -> Result<Json<home::Pulse>> {
        self.caller()?;
        beats::answer(self.geo, self.broker, beat).await.map(Json)
    }

    async fn meet(
        self,
        _: Context,
        Json(subject): Json<home::Subject>,
        Tagged(meet): Tagged<home::Meet>,
    ) -> Result<Json<home::Met>> {
        Box::pin(self.receiver()?.meet(subject, meet)).await.map(Json)
    }

    async fn cut(self, _: Context, Tagged(cut): Tagged<home::Cut>) -> Result<Tagged<Empty>> {
        self.receiver()?.cut(cut).await.map(|()| DONE)
    }

    async fn follow(
        mut self,
        _: Context,
        Tagged(follow): Tagged<home::Follow>,
        payloads: Vec<(Payload, Payload)>,
    ) -> Result<Tagged<Empty>> {
        let credit = std::mem::take(&mut self.credit);
        self.receiver()?.follow(follow, payloads, credit).await.map(|()| DONE)
    }

    async fn register(self, _: Context, Json(register): Json<home::Register>) -> Result<Tagged<Empty>> {
        Box::pin(self.receiver()?.register(register)).await.map(|()| DONE)
    }

    async fn versions(self, _: Context, Json(subject): Json<home::Subject>) -> Result<Json<home::Versions>> {
        Box::pin(self.receiver()?.versions(subject)).await.map(Json)
    }

    async fn tend(self, _: Context, Json(tend): Json<home::Tend>) -> Result<Json<bool>> {
        match *self.caller()? == self.geo.region {
            true => Box::pin(levelling::tend_here(self.geo, self.broker, tend)).await.map(Json),
            false => Box::pin(levelling::tend(self.geo, self.broker, tend)).await.map(Json),
        }
    }

    async fn inspect(self, _: Context, Json(call): Json<home::Inspect>) -> Result<Json<home::Inspected>> {
        self.caller()?;
        Box::pin(control::inspect(self.geo, self.broker, call)).await.map(Json)
    }

    async fn coordinate(self, _: Context, Json(call): Json<home::Coordinate>) -> Result<Json<Reply>> {
        self.caller()?;
        let coordinators = self.broker.transactions(&NamespaceName::parse_stored(&call.namespace)?);
        Box::pin(coordinators.call_in_region(call.index, call.call)).await.map(Json)
    }
}
