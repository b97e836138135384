//! A topic's `/subscriptions` and `/subscription`.

use std::collections::BTreeSet;

use geminga_catalog::pulsar;
use geminga_client::admin::CursorMove;
use geminga_protocol::messaging::Position;
use geminga_protocol::{ErrorCode, SubscriptionName, Timestamp};

use crate::Api;
use crate::fields::Fields;
use crate::reply::{Answer, Refusal, done, ok};
use crate::request::{Request, parse};
use crate::target::{Named, Target};

impl Api {
    pub(crate) async fn list_subscriptions(&self, target: &Target) -> Answer {
        if target.topic.name.is_persistent() {
            let mut registered = self.catalog.registrations(target.topic.id).await?;
            registered.retain(|_, found| target.partition.is_none_or(|index| found.covers(index)));
            return ok(registered.into_keys().collect::<Vec<_>>());
        }
        let live = self.describe(target).await?.into_iter().flat_map(|partition| partition.subscriptions);
        ok(live.map(|subscription| subscription.name).collect::<BTreeSet<_>>())
    }

    pub(crate) async fn subscription(
        &self,
        request: &Request,
        named: &Named,
        name: &str,
        rest: &[&str],
    ) -> Answer {
        let name: SubscriptionName = pulsar::subscription_name(name)?;
        if !named.topic.is_persistent() {
            return Err(Refusal::not_allowed(
                "a non-persistent topic's subscriptions last only as long as their consumers",
            ));
        }
        let change = match (request.method(), rest) {
            ("PUT", []) => return self.create_subscription(request, named, &name).await,
            ("DELETE", []) => return self.delete_subscription(request, named, &name).await,
            ("POST", ["skip_all"]) => CursorMove::Skip(u64::MAX),
            ("POST", ["skip", count]) => CursorMove::Skip(parse("the number of messages", count)?),
            ("POST", ["resetcursor", time]) => {
                CursorMove::Seek(Position::Time(Timestamp(parse("the time", time)?)))
            }
            ("POST", ["resetcursor"]) => {
                let missing = || Refusal::precondition("give a message id in the body, or a time in the URL");
                CursorMove::Seek(position(request, self.ledger(named).await?)?.ok_or_else(missing)?)
            }
            _ => return Err(request.lacking()),
        };
        let target = self.target(named).await?;
        let is_placed =
            matches!(rest, ["skip", _]) || matches!(change, CursorMove::Seek(Position::Offset(_)));
        if is_placed && target.is_partitioned() {
            return Err(one_partition_only());
        }
        let (topic, name) = (target.name(), name.as_str());
        done(match (target.partition, change) {
            (Some(index), change) => self.admin.move_cursor(topic, index, name, change).await,
            (None, CursorMove::Seek(position)) => self.admin.reset_subscription(topic, name, position).await,
            (None, CursorMove::Skip(count)) => self.admin.skip_messages(topic, name, count).await,
        })
    }

    /// The ledger of a topic's message ids. One that does not exist yet has no message that an id could name.
    async fn ledger(&self, named: &Named) -> Answer<i64> {
        match self.catalog.topic_fresh(&named.topic).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => Ok(0),
            topic => Ok(pulsar::ledger(self.catalog.earlier_namesakes(&topic?).await?)),
        }
    }

    async fn create_subscription(&self, request: &Request, named: &Named, name: &SubscriptionName) -> Answer {
        let (start, replicated) = (
            position(request, self.ledger(named).await?)?.unwrap_or(Position::Latest),
            request.flag("replicated")?,
        );
        let topic = self.catalog.topic_or_create(named.whole()?).await?;
        if matches!(start, Position::Offset(_)) && topic.partitioned {
            return Err(one_partition_only());
        }
        done(self.admin.create_subscription(topic.name.as_str(), name.as_str(), start, replicated).await)
    }

    async fn delete_subscription(&self, request: &Request, named: &Named, name: &SubscriptionName) -> Answer {
        let topic = named.whole()?.as_str();
        if !request.flag("force")?
            && self.admin.describe_subscription(topic, name.as_str()).await?.consumers > 0
        {
            return Err(Refusal::precondition(format!(
                "subscription {name} has consumers: close them, or add force=true"
            )));
        }
        done(self.admin.delete_subscription(topic, name.as_str()).await)
    }
}

fn one_partition_only() -> Refusal {
    Refusal::not_allowed(
        "a count or a message id means nothing across partitions: name one, as TOPIC-partition-N",
    )
}

/// The message id in the body, if there is one. An entry's id is the offset of its first message.
fn position(request: &Request, own_ledger: i64) -> Answer<Option<Position>> {
    let mut fields = Fields::of(request.json()?)?;
    let Some(ledger) = fields.take::<i64>("ledgerId")? else { return fields.finish().map(|()| None) };
    let (entry, within) = (fields.require::<i64>("entryId")?, fields.take::<i64>("batchIndex")?.unwrap_or(0));
    let excluded = fields.take("excluded")?.or(fields.take("isExcluded")?).unwrap_or(false);
    // The URL names the partition, and the rest of a client's id object says nothing about the place.
    for name in ["partitionIndex", "batchSize", "ackSet", "firstChunkMessageId"] {
        fields.take::<serde_json::Value>(name)?;
    }
    fields.finish()?;
    Ok(Some(match pulsar::position(ledger, entry, own_ledger)? {
        Position::Offset(first) => Position::Offset(first + within.max(0) as u64 + u64::from(excluded)),
        end => end,
    }))
}
