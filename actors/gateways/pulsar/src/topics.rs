//! Topics under Pulsar's names, and the broker that serves each. `T-partition-N` is partition N of `T`.

use geminga_broker::Broker;
use geminga_catalog::Topic;
use geminga_catalog::pulsar::{full_name, partition_names, split_name};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, TopicName};
use geminga_security::{Action, Resource};

use crate::caller::Caller;
use crate::commands::{
    Command, Lookup, LookupResponse, Partitions, PartitionsResponse, Topics, TopicsResponse,
};
use crate::errors::{LookupErrors, Refusal};

/// Clients take its partitions for the transactions' coordinators. It is no topic here.
const COORDINATORS: &str = "pulsar/system/transaction_coordinator_assign";

/// A topic, or one partition of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub topic: TopicName,
    pub partition: Option<u32>,
}

/// A broker's URLs, of which it has at least one.
pub(crate) struct Urls {
    pub plain: Option<String>,
    pub tls: Option<String>,
}

impl Name {
    pub fn parse(text: &str) -> Result<Self> {
        split_name(text).map(|(topic, partition)| Self { topic, partition })
    }

    fn is_of_coordinators(&self) -> bool {
        self.topic.as_str() == COORDINATORS
    }

    /// The topic and the partition that a producer or consumer of this name attaches to. A client that knew the
    /// topic before it had partitions names none, and keeps the first.
    pub async fn resolve(&self, broker: &Broker, create: bool) -> Result<(Topic, PartitionRef)> {
        let catalog = broker.catalog();
        let topic = match create && self.partition.is_none() {
            true => catalog.topic_or_create(&self.topic).await?,
            false => catalog.topic(&self.topic).await?,
        };
        let index = self.partition.unwrap_or(0);
        let partition = PartitionRef { topic: topic.name.clone(), topic_id: topic.id, index };
        Ok((topic, partition))
    }

    /// Where it is served. A topic that does not exist yet is served from here until it does.
    pub async fn urls(&self, caller: &Caller, listener: Option<&str>) -> Result<Urls> {
        let resource = if self.is_of_coordinators() { Resource::Region } else { Resource::from(&self.topic) };
        let broker = caller.may(Action::Describe, resource).await?;
        if let Some(listener) = listener.filter(|name| !name.is_empty()) {
            let message =
                format!("there is no advertised listener {listener:?}: leave the listener name out");
            return Err(Error::invalid(message));
        }
        let owner =
            if self.is_of_coordinators() { broker.address().to_owned() } else { self.owner(broker).await? };
        let url =
            |scheme, name| broker.listener_of(&owner, name).map(|address| format!("{scheme}://{address}"));
        match (url("pulsar", "pulsar"), url("pulsar+ssl", "pulsar-tls")) {
            (None, None) => Err(self.portless("pulsar")),
            (plain, tls) => Ok(Urls { plain, tls }),
        }
    }

    async fn owner(&self, broker: &Broker) -> Result<String> {
        let index = self.partition.unwrap_or(0) as usize;
        let mut route = broker.lookup(&self.topic, false).await;
        if route.as_ref().is_ok_and(|route| index >= route.owners.len()) {
            broker.catalog().topic_fresh(&self.topic).await?;
            route = broker.lookup(&self.topic, false).await;
        }
        match route {
            Ok(route) => {
                route.owners.get(index).map(|owner| route.brokers[*owner as usize].clone()).ok_or_else(|| {
                    Error::new(ErrorCode::NOT_FOUND, format!("topic {} has no partition {index}", self.topic))
                })
            }
            Err(error) if error.code() == ErrorCode::NOT_FOUND && self.partition.is_none() => {
                broker.catalog().describe_namespace(&self.topic.namespace()).await?;
                Ok(broker.address().to_owned())
            }
            Err(error) => Err(error),
        }
    }

    fn portless(&self, listener: &str) -> Error {
        Error::unavailable(format!("the broker that has {} has no {listener} port: give it one", self.topic))
    }

    /// How many partitions a client fans out to: 0 for a topic that is used as it is.
    async fn partitions(&self, caller: &Caller, create: bool) -> Result<u32> {
        if self.is_of_coordinators() {
            return Ok(self.partition.is_none().into());
        }
        let catalog = caller.may(Action::Describe, &self.topic).await?.catalog();
        let topic = match catalog.topic(&self.topic).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND && create && self.partition.is_none() => {
                caller.may(Action::AutoCreate, &self.topic).await?;
                let policies = catalog.describe_namespace(&self.topic.namespace()).await?.effective;
                // A plain topic is made only by a producer or consumer that wants that.
                if policies.auto_create && policies.auto_create_partitions <= 1 {
                    return Ok(0);
                }
                catalog.topic_or_create(&self.topic).await?
            }
            found => found?,
        };
        Ok(if topic.partitioned && self.partition.is_none() { topic.partitions } else { 0 })
    }
}

pub(crate) async fn partitions(caller: Caller, request: Partitions, errors: LookupErrors) -> Command {
    let found = async { Name::parse(&request.topic)?.partitions(&caller, request.auto_create()).await }.await;
    let ((error, message), request_id) = (errors.fields(&found), request.request_id);
    let response = Some(found.is_err().into());
    Command::PartitionsResponse(PartitionsResponse {
        request_id,
        response,
        partitions: found.ok(),
        error,
        message,
    })
}

pub(crate) async fn lookup(caller: Caller, request: Lookup, is_tls: bool, errors: LookupErrors) -> Command {
    const CONNECT: i32 = 1;
    const FAILED: i32 = 2;
    let find = async {
        let name = Name::parse(&request.topic)?;
        match name.urls(&caller, request.listener.as_deref()).await? {
            Urls { tls: None, .. } if is_tls => Err(name.portless("pulsar-tls")),
            Urls { plain: None, .. } if !is_tls => Err(name.portless("pulsar")),
            urls => Ok((urls.plain, urls.tls)),
        }
    };
    let found = find.await;
    let ((error, message), (url, tls_url)) = (errors.fields(&found), found.unwrap_or_default());
    Command::LookupResponse(LookupResponse {
        request_id: request.request_id,
        response: Some(if error.is_none() { CONNECT } else { FAILED }),
        authoritative: Some(true),
        url,
        tls_url,
        error,
        message,
    })
}

pub(crate) async fn list(caller: Caller, request: Topics) -> Command {
    let wanted = |topic: &TopicName| match request.mode() {
        0 => topic.is_persistent(),
        1 => !topic.is_persistent(),
        _ => true,
    };
    match async { names(&caller, request.namespace.parse()?, wanted).await }.await {
        Ok(topics) => Command::TopicsResponse(TopicsResponse { request_id: request.request_id, topics }),
        Err(error) => Refusal::from(error).answer(request.request_id),
    }
}

/// A namespace's topics in full, with each partition as one.
async fn names(
    caller: &Caller,
    namespace: NamespaceName,
    wanted: impl Fn(&TopicName) -> bool,
) -> Result<Vec<String>> {
    let broker = caller.may(Action::Describe, &namespace).await?;
    let (mut names, mut after, mut bytes) = (Vec::new(), None, 0);
    while let page @ [.., last] = &broker.catalog().list_topics(&namespace, after.as_ref()).await?[..] {
        for name in page.iter().filter(|name| wanted(name)) {
            let topic = match broker.catalog().topic(name).await {
                Err(error) if error.code() == ErrorCode::NOT_FOUND => continue,
                found => found?,
            };
            bytes += (full_name(name).len() + "-partition-10000".len() + 3) * topic.partitions as usize;
            if bytes > geminga_entry::pulsar::MESSAGE_BYTES_MAX {
                return Err(Error::invalid(format!(
                    "namespace {namespace} has too many topics to list in one reply"
                )));
            }
            names.extend(partition_names(&topic));
        }
        after = Some(last.clone());
    }
    Ok(names)
}
