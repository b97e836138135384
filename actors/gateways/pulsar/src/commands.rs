//! The commands of Pulsar's binary protocol, with the protocol's field numbers.
//!
//! Fields that the gateway neither reads nor writes are left out. Enumerations are plain numbers.
#![allow(missing_docs)]

use bytes::Bytes;
pub use geminga_entry::pulsar::metadata::KeyValue;

macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty [$($how:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($how)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    MessageId {
        1 ledger: i64 [int64, required],
        2 entry: i64 [int64, required],
        3 partition: Option<i32> [int32, optional],
        4 batch_index: Option<i32> [int32, optional],
        5 ack_set: Vec<i64> [int64, repeated, packed = "false"],
    }
    Schema {
        1 name: String [string, required],
        3 data: Bytes [bytes = "bytes", required],
        4 kind: i32 [int32, required],
        5 properties: Vec<KeyValue> [message, repeated],
    }
    FeatureFlags {
        1 auth_refresh: Option<bool> [bool, optional],
        5 partitions_without_creating: Option<bool> [bool, optional],
    }
    KeySharedMeta {
        1 mode: i32 [int32, required],
        3 ranges: Vec<IntRange> [message, repeated],
    }
    IntRange {
        1 start: i32 [int32, required],
        2 end: i32 [int32, required],
    }
    Empty {}
    Request {
        1 request_id: u64 [uint64, required],
    }

    Connected {
        1 server_version: String [string, required],
        2 protocol_version: Option<i32> [int32, optional],
        3 max_message_size: Option<i32> [int32, optional],
        4 feature_flags: Option<FeatureFlags> [message, optional],
    }
    AuthChallenge {
        2 challenge: Option<AuthData> [message, optional],
    }
    AuthResponse {
        2 response: Option<AuthData> [message, optional],
    }
    Failure {
        1 request_id: u64 [uint64, required],
        2 error: i32 [int32, required],
        3 message: String [string, required],
    }

    Partitions {
        1 topic: String [string, required],
        2 request_id: u64 [uint64, required],
        6 auto_create: Option<bool> [bool, optional, default = "true"],
    }
    PartitionsResponse {
        1 partitions: Option<u32> [uint32, optional],
        2 request_id: u64 [uint64, required],
        3 response: Option<i32> [int32, optional],
        4 error: Option<i32> [int32, optional],
        5 message: Option<String> [string, optional],
    }
    Lookup {
        1 topic: String [string, required],
        2 request_id: u64 [uint64, required],
        7 listener: Option<String> [string, optional],
    }
    LookupResponse {
        1 url: Option<String> [string, optional],
        2 tls_url: Option<String> [string, optional],
        3 response: Option<i32> [int32, optional],
        4 request_id: u64 [uint64, required],
        5 authoritative: Option<bool> [bool, optional],
        6 error: Option<i32> [int32, optional],
        7 message: Option<String> [string, optional],
    }
    Topics {
        1 request_id: u64 [uint64, required],
        2 namespace: String [string, required],
        3 mode: Option<i32> [int32, optional],
    }
    TopicsResponse {
        1 request_id: u64 [uint64, required],
        2 topics: Vec<String> [string, repeated],
    }

    Producer {
        1 topic: String [string, required],
        2 producer_id: u64 [uint64, required],
        3 request_id: u64 [uint64, required],
        4 name: Option<String> [string, optional],
        7 schema: Option<Schema> [message, optional],
        9 user_provided_name: Option<bool> [bool, optional, default = "true"],
        10 access_mode: Option<i32> [int32, optional],
        11 topic_epoch: Option<u64> [uint64, optional],
        13 initial_subscription: Option<String> [string, optional],
    }
    ProducerSuccess {
        1 request_id: u64 [uint64, required],
        2 name: String [string, required],
        3 last_sequence_id: Option<i64> [int64, optional],
        4 schema_version: Option<Bytes> [bytes = "bytes", optional],
        5 topic_epoch: Option<u64> [uint64, optional],
        6 ready: Option<bool> [bool, optional],
    }
    Publish {
        1 producer_id: u64 [uint64, required],
        2 sequence_id: u64 [uint64, required],
        4 txn_least: Option<u64> [uint64, optional],
        5 txn_most: Option<u64> [uint64, optional],
        6 highest_sequence_id: Option<u64> [uint64, optional],
    }
    SendReceipt {
        1 producer_id: u64 [uint64, required],
        2 sequence_id: u64 [uint64, required],
        3 message_id: Option<MessageId> [message, optional],
        4 highest_sequence_id: Option<u64> [uint64, optional],
    }
    SendError {
        1 producer_id: u64 [uint64, required],
        2 sequence_id: u64 [uint64, required],
        3 error: i32 [int32, required],
        4 message: String [string, required],
    }
    Close {
        1 id: u64 [uint64, required],
        2 request_id: u64 [uint64, required],
    }

    Subscribe {
        1 topic: String [string, required],
        2 subscription: String [string, required],
        3 kind: i32 [int32, required],
        4 consumer_id: u64 [uint64, required],
        5 request_id: u64 [uint64, required],
        6 name: Option<String> [string, optional],
        7 priority: Option<i32> [int32, optional],
        8 durable: Option<bool> [bool, optional, default = "true"],
        9 start: Option<MessageId> [message, optional],
        11 read_compacted: Option<bool> [bool, optional],
        12 schema: Option<Schema> [message, optional],
        13 initial_position: Option<i32> [int32, optional],
        14 replicate_state: Option<bool> [bool, optional],
        15 create_topic: Option<bool> [bool, optional, default = "true"],
        16 rollback_s: Option<u64> [uint64, optional],
        17 key_shared: Option<KeySharedMeta> [message, optional],
        19 epoch: Option<u64> [uint64, optional],
    }
    Message {
        1 consumer_id: u64 [uint64, required],
        2 message_id: MessageId [message, required],
        3 redelivery_count: Option<u32> [uint32, optional],
        4 ack_set: Vec<i64> [int64, repeated, packed = "false"],
        5 epoch: Option<u64> [uint64, optional],
    }
    Ack {
        1 consumer_id: u64 [uint64, required],
        2 cumulative: bool [bool, required],
        3 message_ids: Vec<MessageId> [message, repeated],
        6 txn_least: Option<u64> [uint64, optional],
        7 txn_most: Option<u64> [uint64, optional],
        8 request_id: Option<u64> [uint64, optional],
    }
    AckResponse {
        1 consumer_id: u64 [uint64, required],
        2 txn_least: Option<u64> [uint64, optional],
        3 txn_most: Option<u64> [uint64, optional],
        4 error: Option<i32> [int32, optional],
        5 message: Option<String> [string, optional],
        6 request_id: Option<u64> [uint64, optional],
    }
    Flow {
        1 consumer_id: u64 [uint64, required],
        2 permits: u32 [uint32, required],
    }
    Unsubscribe {
        1 consumer_id: u64 [uint64, required],
        2 request_id: u64 [uint64, required],
        3 force: Option<bool> [bool, optional],
    }
    Redeliver {
        1 consumer_id: u64 [uint64, required],
        2 message_ids: Vec<MessageId> [message, repeated],
        3 epoch: Option<u64> [uint64, optional],
    }
    Stats {
        1 request_id: u64 [uint64, required],
        4 consumer_id: u64 [uint64, required],
    }
    StatsResponse {
        1 request_id: u64 [uint64, required],
        2 error: Option<i32> [int32, optional],
        3 message: Option<String> [string, optional],
        4 messages_per_s: Option<f64> [double, optional],
        5 bytes_per_s: Option<f64> [double, optional],
        6 redeliveries_per_s: Option<f64> [double, optional],
        7 name: Option<String> [string, optional],
        8 permits: Option<u64> [uint64, optional],
        9 unacked: Option<u64> [uint64, optional],
        10 blocked_on_unacked: Option<bool> [bool, optional],
        12 connected_since: Option<String> [string, optional],
        13 kind: Option<String> [string, optional],
        15 backlog: Option<u64> [uint64, optional],
    }
    Seek {
        1 consumer_id: u64 [uint64, required],
        2 request_id: u64 [uint64, required],
        3 message_id: Option<MessageId> [message, optional],
        4 publish_time: Option<u64> [uint64, optional],
    }
    LastId {
        1 consumer_id: u64 [uint64, required],
        2 request_id: u64 [uint64, required],
    }
    LastIdResponse {
        1 last: MessageId [message, required],
        2 request_id: u64 [uint64, required],
        3 mark_delete: Option<MessageId> [message, optional],
    }
    ActiveChange {
        1 consumer_id: u64 [uint64, required],
        2 active: Option<bool> [bool, optional],
    }

    GetSchema {
        1 request_id: u64 [uint64, required],
        2 topic: String [string, required],
        3 version: Option<Bytes> [bytes = "bytes", optional],
    }
    GetSchemaResponse {
        1 request_id: u64 [uint64, required],
        2 error: Option<i32> [int32, optional],
        3 message: Option<String> [string, optional],
        4 schema: Option<Schema> [message, optional],
        5 version: Option<Bytes> [bytes = "bytes", optional],
    }
    AddSchema {
        1 request_id: u64 [uint64, required],
        2 topic: String [string, required],
        3 schema: Schema [message, required],
    }
    AddSchemaResponse {
        1 request_id: u64 [uint64, required],
        2 error: Option<i32> [int32, optional],
        3 message: Option<String> [string, optional],
        4 version: Option<Bytes> [bytes = "bytes", optional],
    }

    ConnectCoordinator {
        1 request_id: u64 [uint64, required],
        2 coordinator: u64 [uint64, required],
    }
    ConnectCoordinatorResponse {
        1 request_id: u64 [uint64, required],
        2 error: Option<i32> [int32, optional],
        3 message: Option<String> [string, optional],
    }
    NewTxn {
        1 request_id: u64 [uint64, required],
        2 timeout_ms: Option<u64> [uint64, optional],
        4 scalable: Option<bool> [bool, optional],
    }
    AddPartitions {
        1 request_id: u64 [uint64, required],
        2 txn_least: Option<u64> [uint64, optional],
        3 txn_most: Option<u64> [uint64, optional],
        4 topics: Vec<String> [string, repeated],
    }
    AddSubscriptions {
        1 request_id: u64 [uint64, required],
        2 txn_least: Option<u64> [uint64, optional],
        3 txn_most: Option<u64> [uint64, optional],
        4 subscriptions: Vec<Subscription> [message, repeated],
    }
    Subscription {
        1 topic: String [string, required],
        2 subscription: String [string, required],
    }
    EndTxn {
        1 request_id: u64 [uint64, required],
        2 txn_least: Option<u64> [uint64, optional],
        3 txn_most: Option<u64> [uint64, optional],
        4 action: Option<i32> [int32, optional],
    }
    TxnResponse {
        1 request_id: u64 [uint64, required],
        2 txn_least: Option<u64> [uint64, optional],
        3 txn_most: Option<u64> [uint64, optional],
        4 error: Option<i32> [int32, optional],
        5 message: Option<String> [string, optional],
    }
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Connect {
    #[prost(string, required, tag = 1)]
    pub client_version: String,
    #[prost(bytes = "bytes", optional, tag = 3)]
    pub auth_data: Option<Bytes>,
    #[prost(int32, optional, tag = 4)]
    pub protocol_version: Option<i32>,
    #[prost(string, optional, tag = 5)]
    pub auth_method: Option<String>,
    #[prost(message, optional, tag = 10)]
    pub feature_flags: Option<FeatureFlags>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct AuthData {
    #[prost(string, optional, tag = 1)]
    pub method: Option<String>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub data: Option<Bytes>,
}

/// It leaves the credentials out.
impl std::fmt::Debug for AuthData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AuthData").field("method", &self.method).finish_non_exhaustive()
    }
}

/// It leaves the credentials out.
impl std::fmt::Debug for Connect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connect").field("client_version", &self.client_version).finish_non_exhaustive()
    }
}

macro_rules! commands {
    ($($number:tt $variant:ident($body:ident),)*) => {
        /// A command. Its number is both its type and the field that holds its body.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Command {
            $($variant($body),)*
        }

        impl Command {
            /// The number of every command.
            pub const NUMBERS: &[u32] = &[$($number),*];

            pub(crate) fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($variant),)*
                }
            }

            pub(crate) fn decode(number: u32, body: Bytes) -> geminga_protocol::Result<Self> {
                match number {
                    $($number => geminga_entry::pulsar::metadata::decode(body).map(Self::$variant).map_err(|error| {
                        geminga_protocol::Error::invalid(format!("in {}, {error}", stringify!($variant)))
                    }),)*
                    _ => Err(geminga_protocol::Error::invalid(format!("Pulsar command {number} is not supported"))),
                }
            }

            pub(crate) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(body) => {
                        prost::encoding::uint32::encode(1, &$number, out);
                        prost::encoding::message::encode($number, body, out);
                    })*
                }
            }
        }
    };
}

commands! {
    2 Connect(Connect),
    3 Connected(Connected),
    4 Subscribe(Subscribe),
    5 Producer(Producer),
    6 Send(Publish),
    7 SendReceipt(SendReceipt),
    8 SendError(SendError),
    9 Message(Message),
    10 Ack(Ack),
    11 Flow(Flow),
    12 Unsubscribe(Unsubscribe),
    13 Success(Request),
    14 Error(Failure),
    15 CloseProducer(Close),
    16 CloseConsumer(Close),
    17 ProducerSuccess(ProducerSuccess),
    18 Ping(Empty),
    19 Pong(Empty),
    20 Redeliver(Redeliver),
    21 Partitions(Partitions),
    22 PartitionsResponse(PartitionsResponse),
    23 Lookup(Lookup),
    24 LookupResponse(LookupResponse),
    25 Stats(Stats),
    26 StatsResponse(StatsResponse),
    28 Seek(Seek),
    29 LastId(LastId),
    30 LastIdResponse(LastIdResponse),
    31 ActiveChange(ActiveChange),
    32 Topics(Topics),
    33 TopicsResponse(TopicsResponse),
    34 GetSchema(GetSchema),
    35 GetSchemaResponse(GetSchemaResponse),
    36 AuthChallenge(AuthChallenge),
    37 AuthResponse(AuthResponse),
    38 AckResponse(AckResponse),
    39 AddSchema(AddSchema),
    40 AddSchemaResponse(AddSchemaResponse),
    50 NewTxn(NewTxn),
    51 NewTxnResponse(TxnResponse),
    52 AddPartitions(AddPartitions),
    53 AddPartitionsResponse(TxnResponse),
    54 AddSubscriptions(AddSubscriptions),
    55 AddSubscriptionsResponse(TxnResponse),
    56 EndTxn(EndTxn),
    57 EndTxnResponse(TxnResponse),
    62 ConnectCoordinator(ConnectCoordinator),
    63 ConnectCoordinatorResponse(ConnectCoordinatorResponse),
    64 WatchTopics(Request),
}

impl Command {
    pub(crate) fn success(request_id: u64) -> Self {
        Self::Success(Request { request_id })
    }
}

impl Close {
    /// From the broker, it means "look up and attach again". No request of the client's has this id.
    pub(crate) fn unasked(id: u64) -> Self {
        Self { id, request_id: u64::MAX }
    }
}

impl MessageId {
    pub(crate) fn at(ledger: i64, offset: u64) -> Self {
        Self { ledger, entry: offset as i64, ..Self::default() }
    }

    /// The id of no message, which comes before all others.
    pub(crate) fn none() -> Self {
        Self { ledger: -1, entry: -1, ..Self::default() }
    }

    /// Its offset, if it is of the topic that has this ledger.
    pub(crate) fn offset(&self, ledger: i64) -> Option<u64> {
        self.entry.try_into().ok().filter(|_| self.ledger == ledger)
    }
}
