//! The client at the other end of a connection. Calls reach the broker only through a check of its rights.

use geminga_broker::{Broker, PartitionHandle};
use geminga_protocol::messaging::{PartitionRef, Route};
use geminga_protocol::{Error, ErrorCode, Result, TopicName};
use geminga_security::{Action, Principal, Resource};

pub(crate) struct Caller {
    broker: Broker,
    pub principal: Principal,
    /// The name of the port that it came in on.
    listener: &'static str,
}

impl Caller {
    pub fn new(broker: Broker, principal: Principal, listener: &'static str) -> Self {
        Self { broker, principal, listener }
    }

    pub async fn may(&self, action: Action, resource: impl Into<Resource>) -> Result<&Broker> {
        match self.broker.guard().check(&self.principal, action, resource).await {
            // The connection is about to close, and the client may have newer credentials for its next.
            Err(error) if error.code() == ErrorCode::UNAUTHENTICATED => {
                Err(Error::unavailable(error.to_string()))
            }
            checked => checked.map(|()| &self.broker),
        }
    }

    pub async fn partition(&self, action: Action, partition: &PartitionRef) -> Result<PartitionHandle> {
        self.may(action, &partition.topic).await?.partition(partition).await
    }

    /// A route that has each broker's address for the kind of port that the client uses.
    pub async fn lookup(&self, topic: &TopicName, create: bool) -> Result<Route> {
        let action = if create { Action::AutoCreate } else { Action::Describe };
        let mut route = self.may(action, topic).await?.lookup(topic, create).await?;
        for broker in &mut route.brokers {
            *broker = self.broker.listener_of(broker, self.listener).ok_or_else(|| {
                Error::unavailable(format!("broker {broker} has no {} port: give it one", self.listener))
            })?;
        }
        Ok(route)
    }

    /// A partition that the caller may consume from, which may be a standby's copy.
    pub async fn partition_for_reading(&self, wanted: &PartitionRef) -> Result<PartitionHandle> {
        self.may(Action::Consume, &wanted.topic).await?.copies().partition_for_reading(wanted).await
    }
}
