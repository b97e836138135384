//! The entry point: connecting, and opening everything else.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::access::Credentials;
use geminga_protocol::rpc::{Network, Tcp};

use crate::admin::Admin;
use crate::cluster::{Cluster, Settings, TlsSettings};
use crate::registry::{Parse, Registry};
use crate::tasks::FOREVER;
use crate::{Codec, ConsumerBuilder, InDoubt, Move, ProducerBuilder, ReaderBuilder};
use crate::{Region, Result, Secret, Table, Timestamp, TopicName, TransactionBuilder};

/// The port of an address that names none.
pub const DEFAULT_PORT: u16 = 7650;
/// The same, for a client that uses TLS.
pub const DEFAULT_TLS_PORT: u16 = 7651;

/// The way to one region at a time. Clones share one connection per broker.
#[derive(Clone)]
pub struct Client {
    cluster: Arc<Cluster>,
}

impl Client {
    /// Connects with the default settings to `host[:port]`, or to any of several separated by commas.
    pub async fn connect(addresses: &str) -> Result<Self> {
        Self::builder(addresses).connect().await
    }

    /// Starts on a client with other settings than the defaults.
    pub fn builder(addresses: &str) -> ClientBuilder {
        let settings = Settings {
            timeout: Duration::from_secs(30),
            discovery_interval: Duration::from_secs(5),
            failover_after: Duration::from_secs(5),
            failback_after: None,
            in_doubt: InDoubt::default(),
            on_move: None,
            network: Arc::new(Tcp),
            credentials: Arc::new(Credentials::default),
            seed: None,
            clock: Arc::new(system_time),
        };
        ClientBuilder { regions: vec![addresses.into()], tls: None, settings }
    }

    /// Starts on a producer. The topic is created if it is missing and its namespace allows that.
    pub fn producer<T: Codec>(&self, topic: &str) -> ProducerBuilder<T> {
        ProducerBuilder::new(self.cluster.clone(), topic)
    }

    /// Starts on a consumer. The subscription is created if it is missing, and so is the topic if its
    /// namespace allows that.
    pub fn consumer<T: Codec>(&self, topic: &str, subscription: &str) -> ConsumerBuilder<T> {
        ConsumerBuilder::new(self.cluster.clone(), None, subscription).topic(topic)
    }

    /// Starts on a consumer of every topic in `namespace`, present or future, whose whole name within the
    /// namespace matches the regular expression `pattern`.
    pub fn pattern_consumer<T: Codec>(
        &self,
        namespace: &str,
        pattern: &str,
        subscription: &str,
    ) -> ConsumerBuilder<T> {
        ConsumerBuilder::new(self.cluster.clone(), Some((namespace.into(), pattern.into())), subscription)
    }

    /// Starts on a reader, which needs no subscription and leaves no trace. The topic must exist.
    pub fn reader<T: Codec>(&self, topic: &str) -> ReaderBuilder<T> {
        ReaderBuilder::new(self.cluster.clone(), topic)
    }

    /// Opens a topic for reading fixed ranges in whole batches, and leaves no trace. The topic must exist.
    #[doc(hidden)]
    pub async fn scan(&self, topic: &str) -> Result<crate::scan::Scan> {
        crate::scan::Scan::open(&self.cluster, topic).await
    }

    /// Loads the latest value of each key of a topic, and keeps it up to date. The topic must exist.
    pub async fn table<T: Codec>(&self, topic: &str) -> Result<Table<T>> {
        Table::open(self.cluster.clone(), topic).await
    }

    /// Starts on a [`Transaction`](crate::Transaction), in which sends and acks take effect together or not at all.
    pub fn transaction(&self) -> TransactionBuilder {
        TransactionBuilder::new(self.cluster.clone())
    }

    /// The region in use, for a client that has a [standby](ClientBuilder::standby) and has heard from it.
    pub fn region(&self) -> Option<Region> {
        self.cluster.region()
    }

    /// The schemas that a topic's values can name by a prefix, each as `parse` makes it.
    #[doc(hidden)]
    pub fn registry<T>(&self, topic: TopicName, parse: Parse<T>) -> Registry<T> {
        Registry::new(self.cluster.clone(), topic, parse)
    }

    /// Administration.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.cluster).finish()
    }
}

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use = "a builder does nothing until `connect`"]
pub struct ClientBuilder {
    /// The addresses of each, in order of preference.
    regions: Vec<String>,
    tls: Option<TlsSettings>,
    settings: Settings,
}

impl ClientBuilder {
    /// Replaces the addresses, standbys included, so that one builder can serve for several regions.
    pub fn addresses(mut self, addresses: &str) -> Self {
        self.regions = vec![addresses.into()];
        self
    }

    /// How long opening, seeking, flushing acks and each admin call keep trying. 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How often to look for added partitions, and for topics that match a pattern. 5 s by default.
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.settings.discovery_interval = interval.max(Duration::from_millis(10));
        self
    }

    /// Adds a region to move to, with all producers, consumers and readers, while those before it cannot
    /// store. The topics in use must be replicated to it.
    pub fn standby(mut self, addresses: &str) -> Self {
        self.regions.push(addresses.into());
        self
    }

    /// How long the region in use must fail its health checks before the client leaves it. 5 s by default.
    pub fn failover_after(mut self, span: Duration) -> Self {
        self.settings.failover_after = span.min(FOREVER);
        self
    }

    /// Returns to a preferred region once it has passed its health checks for this long. By default the
    /// client stays where it is until that region fails.
    pub fn failback_after(mut self, span: Duration) -> Self {
        self.settings.failback_after = Some(span);
        self
    }

    /// What becomes of sends whose outcome is unknown when the client changes region. They are reported by
    /// default.
    pub fn in_doubt(mut self, in_doubt: InDoubt) -> Self {
        self.settings.in_doubt = in_doubt;
        self
    }

    /// Calls `listener` at each change of region. It must not block.
    pub fn on_move(mut self, listener: impl Fn(&Move) + Send + Sync + 'static) -> Self {
        self.settings.on_move = Some(Arc::new(listener));
        self
    }

    /// Signs in with a JSON Web Token, in place of any earlier token or password.
    pub fn token(self, token: impl Into<Secret>) -> Self {
        let token = token.into();
        self.token_source(move || token.clone())
    }

    /// Like [`ClientBuilder::token`], and asks `source` at each new connection. A broker closes a connection
    /// when its token expires, so this is how a client outlives one. It must not block.
    pub fn token_source<S: Into<Secret>>(mut self, source: impl Fn() -> S + Send + Sync + 'static) -> Self {
        self.settings.credentials = Arc::new(move || Credentials::token(source()));
        self
    }

    /// Signs in as a user, in place of any earlier token or password.
    pub fn password(mut self, user: &str, password: impl Into<Secret>) -> Self {
        let credentials = Credentials::password(user, password);
        self.settings.credentials = Arc::new(move || credentials.clone());
        self
    }

    /// Connects with TLS, and trusts the system's certificate authorities.
    pub fn tls(mut self) -> Self {
        self.tls.get_or_insert_default();
        self
    }

    /// Connects with TLS, and trusts only the certificate authorities in this PEM text.
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.get_or_insert_default().ca = Some(pem.into());
        self
    }

    /// Connects with TLS, and shows this certificate chain and its key, both in PEM. With no token or
    /// password, the client's role is the certificate's common name.
    pub fn tls_identity(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.get_or_insert_default().identity = Some((certificate.into(), key.into()));
        self
    }

    /// Makes connections through this in place of TCP.
    #[doc(hidden)]
    pub fn network(mut self, network: Arc<dyn Network>) -> Self {
        self.settings.network = network;
        self
    }

    /// Fixes every random choice, producers' identities included: no two clients may share a seed.
    #[doc(hidden)]
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Takes the time of day from this in place of the machine.
    #[doc(hidden)]
    pub fn clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.settings.clock = Arc::new(clock);
        self
    }

    /// Connects to the first address that answers, and fails as soon as each has failed once. With a
    /// standby, it starts in the first region that is healthy, and fails if none is.
    pub async fn connect(self) -> Result<Client> {
        let client = self.connect_lazily()?;
        client.cluster.reach().await?;
        Ok(client)
    }

    /// Only checks the form of the addresses and certificates, for an application that may start before its servers.
    pub fn connect_lazily(mut self) -> Result<Client> {
        let mut port = DEFAULT_PORT;
        if let Some(tls) = &self.tls {
            (self.settings.network, port) = (tls.over(self.settings.network)?, DEFAULT_TLS_PORT);
        }
        Ok(Client { cluster: Cluster::new(&self.regions, port, self.settings)? })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("regions", &self.regions).finish_non_exhaustive()
    }
}

#[allow(clippy::disallowed_methods)] // This is the default of the clock that a simulation replaces.
fn system_time() -> Timestamp {
    std::time::SystemTime::now().into()
}
