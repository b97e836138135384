//! A standby's end of the link: a home's calls in, calls on this broker's partitions out.

use geminga_broker::home::{Cargo, Shipment};
use geminga_broker::{Broker, PartitionHandle, tagged};
use geminga_catalog::{Home, Topic};
use geminga_entry::Entry;
use geminga_protocol::rpc::Payload;
use geminga_protocol::{Error, ErrorCode, Region, Result, SubscriptionName, TopicId};
use geminga_runtime::Credit;
use geminga_storage::EntryData;

use super::wire::{Compared, Cut, Follow, Meet, Met, Register, Session, Subject, Versions};
use crate::geo::Shared;

pub(crate) struct Receiver<'a> {
    pub geo: &'a Shared,
    pub broker: &'a Broker,
    pub caller: &'a Region,
}

impl Receiver<'_> {
    /// Takes in the caller's record. Returns this region's if that says that the caller is no longer the home.
    async fn later_than(&self, Subject { topic, home, .. }: &Subject) -> Result<Option<Home>> {
        let namespace = topic.namespace();
        if home.region != *self.caller {
            return Err(Error::invalid(format!("{} is not the home of {namespace}", self.caller)));
        }
        self.geo.homes.adopt(&namespace, home).await?;
        let own = self.geo.homes.records().into_iter().find(|(of, _)| *of == namespace).map(|(_, own)| own);
        Ok(own.filter(|own| {
            own.is_over || (own.id, own.term, &own.region) != (home.id, home.term, &home.region)
        }))
    }

    async fn topic(&self, subject: &Subject, index: u32) -> Result<Topic> {
        let mut topic = self.broker.copies().topic(&subject.topic, index).await?;
        if topic.incarnation != subject.incarnation {
            topic = self.broker.catalog().topic_fresh(&subject.topic).await?;
        }
        if topic.incarnation != subject.incarnation {
            let (name, here) = (&topic.name, &self.geo.region);
            return Err(Error::unavailable(format!(
                "topic {name} is another of that name in {here}, until both hear of the change"
            )));
        }
        Ok(topic)
    }

    /// The partition of a session. This is the check of the term: nothing is taken from a home that has been deposed.
    fn partition(&self, session: Session) -> Result<PartitionHandle> {
        let serving = self.broker.serving_partition(TopicId(session.topic), session.index);
        let moved = || {
            Error::new(
                ErrorCode::NOT_OWNER,
                format!("the partition has moved or is idle in {}", self.geo.region),
            )
        };
        let partition = serving
            .filter(|partition| partition.load_stamp().revision.0 == session.load)
            .ok_or_else(moved)?;
        let is_in_office = |home: &Home| home.term == session.term && home.region == *self.caller;
        if self.geo.homes.look_at(&partition.topic().name.namespace(), is_in_office) != Some(true) {
            return Err(Error::new(ErrorCode::FENCED, format!("term {} is over", session.term)));
        }
        Ok(partition)
    }

    pub async fn meet(&self, subject: Subject, Meet { index, offer, loaded }: Meet) -> Result<Met> {
        if let Some(later) = self.later_than(&subject).await? {
            return Ok(Met::Deposed(Box::new(later)));
        }
        let (topic, copies) = (self.topic(&subject, index).await?, self.broker.copies());
        let owner = copies.owner(&topic, index)?;
        if owner != self.broker.address() {
            return self.geo.peer_address(&owner).map(Met::Elsewhere);
        }
        self.geo.witness.saw(self.caller, tagged::required(loaded, "load")?.into());
        let partition = copies.load(&topic, index).await?;
        let meeting =
            partition.as_standby().meet(tagged::required(offer, "offer")?.by(&subject.home)?).await?;
        let (stamp, comparison) = (partition.load_stamp(), meeting.comparison);
        let own = Some((comparison.own.start, comparison.own.end)).filter(|_| !comparison.own.is_empty());
        if let Some(why) = comparison.why_restart.filter(|_| meeting.end > 0 && !comparison.is_ahead) {
            tracing::info!(
                "partition {index} of {} is to be copied again from {}: {why}",
                topic.name,
                self.caller
            );
        }
        // A cursor whose registration is missing, as after a restore, would be dropped if this region became the home.
        let registered = self.broker.catalog().registrations(topic.id).await?;
        let is_registered = |(id, name): &(u64, SubscriptionName)| {
            registered.get(name).is_some_and(|it| it.id == *id && it.covers(index))
        };
        let cursors = meeting.subscriptions.into_iter().map(|(id, name)| (id.0, name));
        let session = Session {
            topic: topic.id.0,
            index,
            load: stamp.revision.0,
            number: meeting.session,
            term: subject.home.term,
        };
        Ok(Met::Here(Box::new(Compared {
            session,
            loaded: (stamp.incarnation, stamp.start, stamp.revision.0),
            end: meeting.end,
            needs_cut: comparison.cut.is_some(),
            is_ahead: comparison.is_ahead,
            needs_index: comparison.needs_index,
            to_set_aside: own.filter(|_| comparison.may_be_confirmed),
            to_drop: own.filter(|_| !comparison.may_be_confirmed),
            cursors: cursors.filter(is_registered).collect(),
        })))
    }

    pub async fn cut(&self, Cut { session, offer, aside_from, aside_to }: Cut) -> Result<()> {
        let partition = self.partition(session)?;
        let home = self
            .geo
            .homes
            .of(&partition.topic().name.namespace())
            .ok_or_else(|| Error::unavailable("it has no home"))?;
        if aside_from < aside_to {
            partition.as_standby().set_aside(aside_from..aside_to, offer.by(&home)?).await?;
        }
        partition.as_standby().cut(session.number).await
    }

    pub async fn follow(
        &self,
        follow: Follow,
        payloads: Vec<(Payload, Payload)>,
        credit: Credit,
    ) -> Result<()> {
        let Follow { session, confirmed_to, from, to, head } = follow;
        let partition = self.partition(session)?;
        let mut data = payloads.into_iter().map(|(head, body)| EntryData { head: head.0, body: body.0 });
        let cargo = match head {
            Some(head) => Cargo::Part(head.into(), tagged::required(data.next(), "part")?),
            None => Cargo::Entries(from..to, data.map(Entry::decode).collect::<Result<_>>()?),
        };
        let shipment = Shipment { session: session.number, confirmed_to, cargo };
        // Nothing waits before this, so shipments are queued in the order of the wire.
        partition.as_standby().follow(shipment, credit).await
    }

    pub async fn register(&self, Register { session, registrations }: Register) -> Result<()> {
        let topic = self.partition(session)?.topic().id;
        for copy in &registrations {
            self.broker.catalog().keep_registration(topic, copy).await?;
        }
        Ok(())
    }

    pub async fn versions(&self, subject: Subject) -> Result<Versions> {
        if self.later_than(&subject).await?.is_some() {
            return Err(Error::new(ErrorCode::FENCED, format!("term {} is over", subject.home.term)));
        }
        self.broker.copies().versions(&self.topic(&subject, 0).await?).await
    }
}
