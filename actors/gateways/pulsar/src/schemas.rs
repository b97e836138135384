//! The catalog's schemas in Pulsar's encoding. A version is 8 big-endian bytes, and all partitions share them.

use bytes::Bytes;
use geminga_broker::Broker;
use geminga_catalog::Topic;
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaKind, SchemaVersion};
use geminga_protocol::{Error, ErrorCode, Result, TopicName};
use geminga_security::Action;

use crate::caller::Caller;
use crate::commands::{self, AddSchema, AddSchemaResponse, Command, GetSchema, GetSchemaResponse, KeyValue};
use crate::errors;
use crate::topics::Name;

/// The type of a consumer that takes whatever schema each message has.
const AUTO_CONSUME: i32 = 21;

/// The version that a producer puts in its messages, which is empty for raw bytes.
pub(crate) async fn of_producer(
    broker: &Broker,
    topic: &TopicName,
    schema: Option<&commands::Schema>,
) -> Result<Bytes> {
    let Some(schema) = incoming(schema)? else { return Ok(Bytes::new()) };
    broker.catalog().producer_schema(topic, &schema).await.map(version_bytes)
}

pub(crate) async fn of_consumer(
    broker: &Broker,
    topic: &Topic,
    schema: Option<&commands::Schema>,
) -> Result<()> {
    match incoming(schema)? {
        Some(schema) => broker.catalog().consumer_schema(&topic.name, &schema).await,
        None => Ok(()),
    }
}

pub(crate) async fn add(caller: Caller, request: AddSchema) -> Command {
    let add = async {
        let topic = Name::parse(&request.topic)?.topic;
        of_producer(caller.may(Action::Produce, &topic).await?, &topic, Some(&request.schema)).await
    };
    let version = add.await;
    let ((error, message), request_id) = (errors::fields(&version), request.request_id);
    Command::AddSchemaResponse(AddSchemaResponse { request_id, error, message, version: version.ok() })
}

pub(crate) async fn get(caller: Caller, request: GetSchema) -> Command {
    let found = async {
        let topic = Name::parse(&request.topic)?.topic;
        let broker = caller.may(Action::Describe, &topic).await?;
        let version = match request.version() {
            [] => None,
            bytes => Some(bytes.try_into().map_err(|_| Error::invalid("a schema version is 8 bytes"))?),
        };
        let SchemaInfo { version, schema, .. } =
            broker.catalog().schema(&topic, version.map(u64::from_be_bytes)).await?;
        let property = |(key, value): (String, String)| KeyValue { key: key.into(), value: value.into() };
        let schema = commands::Schema {
            name: topic.local_name().into(),
            kind: schema.kind.number(),
            data: schema.data,
            properties: schema.properties.into_iter().map(property).collect(),
        };
        Ok((schema, version_bytes(version)))
    };
    let found = found.await;
    let ((error, message), (schema, version)) = (errors::fields(&found), found.ok().unzip());
    Command::GetSchemaResponse(GetSchemaResponse {
        request_id: request.request_id,
        error,
        message,
        schema,
        version,
    })
}

fn version_bytes(version: SchemaVersion) -> Bytes {
    Bytes::copy_from_slice(&version.to_be_bytes())
}

fn incoming(schema: Option<&commands::Schema>) -> Result<Option<Schema>> {
    let Some(schema) = schema.filter(|schema| schema.kind > 0 && schema.kind != AUTO_CONSUME) else {
        return Ok(None);
    };
    let kind = SchemaKind::from_number(schema.kind).ok_or_else(|| {
        Error::new(ErrorCode::INCOMPATIBLE_SCHEMA, format!("schema type {} is not supported", schema.kind))
    })?;
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    let properties = schema.properties.iter().map(|property| (text(&property.key), text(&property.value)));
    // This is how the Python client writes that a primitive type has no definition.
    let data = if schema.data == "null" { Bytes::new() } else { Bytes::copy_from_slice(&schema.data) };
    Ok(Some(Schema::new(kind, data).with_properties(properties)))
}
