//! The peer service: other regions' calls in, calls on this broker's partitions out.

use std::io;
use std::sync::{Arc, OnceLock};

use geminga_broker::{Broker, Claim, PartitionHandle, Replicated};
use geminga_catalog::Topic;
use geminga_entry::Entry;
use geminga_protocol::admin::GeoStatus;
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::{self, Json, ServiceId, Socket, handshake};
use geminga_protocol::{Error, ErrorCode, Region, Result, TopicId, TopicName};
use geminga_runtime::Credit;
use geminga_runtime::server::{Admission, Arrival, serve_calls};
use geminga_storage::EntryData;
use tarpc::context::Context;
use tarpc::server::Serve;

use crate::geo::Shared;
use crate::status::outline;
use crate::status::share::{Share, share};
use crate::wire::{Hello, Opened, Peer, Shipped, Target, Welcome};

pub(crate) async fn serve(
    geo: Arc<Shared>,
    broker: Broker,
    mut socket: Box<dyn Socket>,
    arrival: Arrival,
) -> io::Result<()> {
    handshake::answer(&mut socket, &[ServiceId::LINK]).await?;
    // A port that has TLS lets only nodes get this far.
    arrival.admit();
    let control = broker.budget().control.clone();
    let admission = Admission { payloads: geo.incoming.clone(), replies: control.clone(), control };
    let (geo, broker, caller, context) = (&*geo, &broker, &OnceLock::new(), rpc::context());
    serve_calls(socket, &admission, |request, credit| {
        Call { geo, broker, caller, credit }.serve().serve(context, request)
    })
    .await
}

struct Call<'a> {
    geo: &'a Shared,
    broker: &'a Broker,
    /// The region at the other end, once it has said hello.
    caller: &'a OnceLock<Region>,
    credit: Credit,
}

impl Call<'_> {
    fn caller(&self) -> Result<&Region> {
        self.caller.get().ok_or_else(|| Error::invalid("a peer must say hello first"))
    }

    /// Checks that the caller and this region both replicate this life of the topic.
    fn admit(&self, topic: &Topic, incarnation: TopicId) -> Result<()> {
        let (here, name) = (&self.geo.region, &topic.name);
        let caller = self.caller()?;
        if topic.incarnation != Some(incarnation) {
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
        let serving = self.broker.serving_partition(target.topic, target.index);
        let partition =
            serving.filter(|partition| *partition.origin() == target.origin).ok_or_else(|| {
                Error::new(
                    ErrorCode::NOT_OWNER,
                    format!("the partition has moved or is idle in {}", self.geo.region),
                )
            })?;
        self.admit(&partition.topic(), target.incarnation).map(|()| partition)
    }
}

impl Peer for Call<'_> {
    async fn hello(self, _: Context, Hello { from, to, life }: Hello) -> Result<Welcome> {
        let (geo, here) = (self.geo, &self.geo.region);
        if to != *here {
            return Err(Error::invalid(format!(
                "this is region {here}, not {to}: check what {to} advertises"
            )));
        }
        if !geo.regions.borrow().contains_key(&from) {
            return Err(Error::unavailable(format!(
                "{here} has not heard of region {from}: check --global-etcd"
            )));
        }
        if geo.is_retired(&from) {
            return Err(Error::invalid(format!("{from} is retired: run `geminga region reinstate {from}`")));
        }
        let own_life = geo.records.life().await?;
        if (from == *here) != (life == own_life) {
            return Err(Error::invalid(format!(
                "regions {from} and {here} share a name or a store: rename one"
            )));
        }
        if from != *here {
            geo.records.meet(&from, life).await?;
        }
        self.caller.set(from).map_err(|_| Error::invalid("a peer says hello once"))?;
        Ok(Welcome { life: own_life, peers: geo.global.brokers().into_values().collect() })
    }

    async fn hold(self, _: Context) {
        std::future::pending().await
    }

    async fn open(self, _: Context, name: TopicName, incarnation: TopicId, index: u32) -> Result<Opened> {
        let topic = self.broker.catalog().topic(&name).await?;
        self.admit(&topic, incarnation)?;
        let route = self.broker.lookup(&name, false).await?;
        let owner = route.owners.get(index as usize).map(|owner| &route.brokers[*owner as usize]);
        if let Some(owner) = owner.filter(|owner| *owner != self.broker.address()) {
            let unknown = || Error::unavailable(format!("broker {owner} has no peer address yet"));
            return self.geo.global.brokers().remove(owner).map(Opened::Elsewhere).ok_or_else(unknown);
        }
        let partition =
            self.broker.partition(&PartitionRef { topic: name, topic_id: topic.id, index }).await?;
        let target = Target { topic: topic.id, incarnation, index, origin: partition.origin().clone() };
        Ok(Opened::Here(target, partition.extent().marks))
    }

    async fn ship(self, _: Context, target: Target, entries: Vec<Shipped>) -> Result<()> {
        // Nothing waits before `replicate`, so entries are queued in the order of the wire.
        let partition = self.partition(&target)?;
        let decode = |Shipped { follows, head, body }| {
            Ok(Replicated { follows, entry: Entry::decode(EntryData { head: head.0, body: body.0 })? })
        };
        partition.replicate(entries.into_iter().map(decode).collect::<Result<_>>()?, self.credit).await
    }

    async fn claim(self, _: Context, target: Target, claims: Vec<Claim>) -> Result<()> {
        let caller = self.caller()?.clone();
        // Sending the caller off to open it again would cost an ack two more round trips.
        if self.broker.serving_partition(target.topic, target.index).is_none()
            && let Some(topic) = self.broker.catalog().topic_by_id(target.topic).await?
        {
            self.broker
                .partition(&PartitionRef { topic: topic.name, topic_id: topic.id, index: target.index })
                .await?;
        }
        self.partition(&target)?.merge_claims(caller.as_str(), claims, self.credit).await
    }

    async fn share(self, _: Context, topic: Option<TopicName>) -> Result<Json<Share>> {
        if *self.caller()? != self.geo.region {
            return Err(Error::invalid("a broker reports only to its own region"));
        }
        Ok(Json(share(self.geo, self.broker, topic.as_ref()).await))
    }

    async fn outline(self, _: Context) -> Result<Json<GeoStatus>> {
        self.caller()?;
        outline::own(self.geo, self.broker).await.map(Json)
    }
}
