//! Flight's calls. A descriptor is a request, and a ticket is the plan of one partition.

use std::sync::Arc;

use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
};
use arrow_flight::{HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, TopicName};
use geminga_runtime::server::Arrival;
use serde_json::Value;
use tokio::sync::Notify;
use tonic::{Response, Status, Streaming};

use super::{Caller, Shared, status};
use crate::feed::Pace;
use crate::format::{Issued, TICKET_VERSION};
use crate::plan::{Plan, Planner};
use crate::rows::{Rows, from_arrow};
use crate::{Parse, Progress, Request};

/// The most that one flight's tickets come to. Each carries the type of `data`.
const TICKETS_BYTES_MAX: usize = 16 << 20;

type Call<T> = tonic::Request<T>;
type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

/// The calls of one connection.
pub(super) struct Service {
    pub shared: Arc<Shared>,
    pub arrival: Arrival,
    /// Closes the connection.
    pub stalled: Arc<Notify>,
}

/// When a plan fixes its offsets, which loads the partitions.
#[derive(Clone, Copy)]
enum Locating {
    Always,
    /// Only if the columns may depend on the messages.
    ForColumns,
    Never,
}

impl Shared {
    fn pace(&self) -> Pace {
        Pace::Metered(self.meter.clone())
    }

    async fn plan(&self, caller: &Caller, request: &Request, locating: Locating) -> Result<Plan> {
        caller.may_read(&request.topic).await?;
        let planner = Planner::open(&self.client, request, self.pace()).await?;
        let is_located = match (locating, request.parse, &request.schema) {
            (Locating::Always, ..) | (Locating::ForColumns, Some(Parse::Json), None) => true,
            (Locating::ForColumns, None, None) => !planner.prefixed.registry.ids().await?.all.is_empty(),
            _ => false,
        };
        let slices = if is_located { planner.slices().await? } else { Vec::new() };
        planner.plan(slices, None, &Progress::default()).await
    }

    /// A flight with its schema and no endpoints.
    fn outline(&self, plan: &Plan) -> Result<FlightInfo> {
        let rows = Rows::new(Arc::new(plan.clone()), self.pace().limits())?;
        FlightInfo::new().try_with_schema(rows.schema()).map_err(from_arrow)
    }

    /// A listing must not load every idle partition, so its one ticket is the topic's name.
    async fn listed(&self, caller: &Caller, topic: TopicName) -> Result<Option<FlightInfo>> {
        let plan = match self.plan(caller, &Request::new(topic.clone()), Locating::Never).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => return Ok(None),
            plan => plan?,
        };
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(topic.to_string()));
        let descriptor = FlightDescriptor::new_path(vec![topic.to_string()]);
        Ok(Some(self.outline(&plan)?.with_descriptor(descriptor).with_endpoint(endpoint)))
    }

    /// The stored topics that the caller may read, and whose full or own name starts with `prefix`.
    async fn topics(&self, caller: &Caller, prefix: &str) -> Result<Vec<TopicName>> {
        let (guard, principal, mut topics) = (&caller.guard, &caller.principal, Vec::new());
        let mut namespaces: Vec<NamespaceName> = Vec::new();
        for tenant in all(|after| guard.tenants(principal, after)).await? {
            namespaces.extend(all(|after| guard.namespaces(principal, &tenant, after)).await?);
        }
        for namespace in &namespaces {
            if guard.allows(principal, geminga_security::Action::Consume, namespace).await? {
                let catalog = self.broker.catalog();
                let names =
                    all(|after| async move { catalog.list_topics(namespace, after.as_ref()).await }).await?;
                let is_wanted = |name: &TopicName| {
                    name.as_str().starts_with(prefix) || name.local_name().starts_with(prefix)
                };
                topics.extend(names.into_iter().filter(|name| name.is_persistent() && is_wanted(name)));
            }
        }
        Ok(topics)
    }
}

/// Every page of a listing. One whose parent has just been deleted is empty.
async fn all<T: Clone, F: Future<Output = Result<Vec<T>>>>(page: impl Fn(Option<T>) -> F) -> Result<Vec<T>> {
    let mut items = Vec::new();
    loop {
        match page(items.last().cloned()).await {
            Ok(page) if !page.is_empty() => items.extend(page),
            Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error),
            _ => return Ok(items),
        }
    }
}

impl Service {
    async fn flight_info(&self, call: Call<FlightDescriptor>) -> Result<FlightInfo> {
        let (shared, (caller, descriptor)) = (&self.shared, open(call));
        let mut plan = shared.plan(&caller, &request_of(&descriptor)?, Locating::Always).await?;
        let slices = std::mem::take(&mut plan.slices);
        let (mut info, route) = (shared.outline(&plan)?, shared.broker.lookup(&plan.topic, false).await?);
        let (scheme, mut bytes) = (if self.arrival.is_tls() { "grpc+tls" } else { "grpc" }, 0);
        for slice in slices {
            let owner =
                route.owners.get(slice.partition as usize).and_then(|at| route.brokers.get(*at as usize));
            // With no location, a client uses the connection that it has.
            let address = owner.and_then(|owner| shared.broker.listener_of(owner, self.arrival.listener()));
            let note = serde_json::json!({
                "partition": slice.partition, "start_offset": slice.offsets.start, "end_offset": slice.offsets.end,
            });
            let issued =
                Issued { ticket_version: TICKET_VERSION, plan: Plan { slices: vec![slice], ..plan.clone() } };
            let ticket = serde_json::to_vec(&issued).map_err(|error| Error::invalid(error.to_string()))?;
            bytes += ticket.len();
            if bytes > TICKETS_BYTES_MAX {
                return Err(Error::invalid(format!(
                    "the tickets are over {TICKETS_BYTES_MAX} bytes: ask for fewer partitions"
                )));
            }
            let endpoint =
                FlightEndpoint::new().with_ticket(Ticket::new(ticket)).with_app_metadata(note.to_string());
            info.endpoint.push(
                address
                    .iter()
                    .fold(endpoint, |endpoint, at| endpoint.with_location(format!("{scheme}://{at}"))),
            );
        }
        Ok(info.with_descriptor(descriptor))
    }

    /// A ticket that was issued, or else a topic's name or a command, for all of that in one stream.
    async fn plan_of(&self, caller: &Caller, ticket: &[u8]) -> Result<Plan> {
        let json: Value = serde_json::from_slice(ticket).unwrap_or_default();
        let Some(version) = json.get("ticket_version") else {
            return self.shared.plan(caller, &command(ticket)?, Locating::Always).await;
        };
        let unusable = |why: String| Error::invalid(format!("the ticket {why}: ask for the flight again"));
        if *version != TICKET_VERSION {
            return Err(unusable(format!("has version {version}, and this broker reads {TICKET_VERSION}")));
        }
        let Issued { plan, .. } =
            serde_json::from_value(json).map_err(|error| unusable(format!("is malformed ({error})")))?;
        caller.may_read(&plan.topic).await?;
        Ok(plan)
    }
}

fn open<T>(call: Call<T>) -> (Arc<Caller>, T) {
    let (_, mut extensions, message) = call.into_parts();
    (extensions.remove().expect("the connection admits each call"), message)
}

fn request_of(descriptor: &FlightDescriptor) -> Result<Request> {
    match descriptor.r#type() {
        DescriptorType::Cmd => command(&descriptor.cmd),
        _ => Ok(Request::new(descriptor.path.join("/").parse()?)),
    }
}

fn command(bytes: &[u8]) -> Result<Request> {
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Ok(Request::new(String::from_utf8_lossy(bytes).parse()?));
    }
    serde_json::from_slice(bytes)
        .map_err(|error| Error::invalid(format!("the command is not valid: {error}")))
}

fn read_only<T>() -> Answer<T> {
    Err(Status::unimplemented("Geminga's Flight service only reads: use GetFlightInfo and DoGet"))
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Many<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    async fn handshake(&self, call: Call<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        let (caller, requests) = open(call);
        let bearer =
            caller.bearer.parse().map_err(|_| Status::unauthenticated("the credentials are not ASCII"))?;
        // The client may still be writing, and fails if the call ends under it.
        let answers = requests.take(1).map_ok(|_| HandshakeResponse::default());
        let mut response = Response::new(answers.boxed());
        response.metadata_mut().insert("authorization", bearer);
        Ok(response)
    }

    async fn list_flights(&self, call: Call<Criteria>) -> Answer<Self::ListFlightsStream> {
        let (shared, (caller, criteria)) = (self.shared.clone(), open(call));
        let topics =
            shared.topics(&caller, &String::from_utf8_lossy(&criteria.expression)).await.map_err(status)?;
        let flights = stream::iter(topics).filter_map(move |topic| {
            let (shared, caller) = (shared.clone(), caller.clone());
            async move { shared.listed(&caller, topic).await.map_err(status).transpose() }
        });
        Ok(Response::new(flights.boxed()))
    }

    async fn get_flight_info(&self, call: Call<FlightDescriptor>) -> Answer<FlightInfo> {
        self.flight_info(call).await.map(Response::new).map_err(status)
    }

    async fn poll_flight_info(&self, call: Call<FlightDescriptor>) -> Answer<PollInfo> {
        Ok(Response::new(PollInfo::new().with_info(self.flight_info(call).await.map_err(status)?)))
    }

    async fn get_schema(&self, call: Call<FlightDescriptor>) -> Answer<SchemaResult> {
        let (caller, descriptor) = open(call);
        let outline = async {
            self.shared
                .outline(&self.shared.plan(&caller, &request_of(&descriptor)?, Locating::ForColumns).await?)
        };
        Ok(Response::new(SchemaResult { schema: outline.await.map_err(status)?.schema }))
    }

    async fn do_get(&self, call: Call<Ticket>) -> Answer<Self::DoGetStream> {
        let (caller, ticket) = open(call);
        let plan = self.plan_of(&caller, &ticket.ticket).await.map_err(status)?;
        let frames =
            super::stream::start(&self.shared, plan, caller, self.stalled.clone()).await.map_err(status)?;
        let mut response = Response::new(stream::empty().boxed());
        frames.attach(&mut response);
        Ok(response)
    }

    async fn list_actions(&self, _: Call<Empty>) -> Answer<Self::ListActionsStream> {
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn do_put(&self, _: Call<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        read_only()
    }

    async fn do_exchange(&self, _: Call<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        read_only()
    }

    async fn do_action(&self, _: Call<Action>) -> Answer<Self::DoActionStream> {
        read_only()
    }
}
