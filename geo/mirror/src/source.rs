//! A mirror's settings, checked and ready for use on one broker.

use geminga_broker::Broker;
use geminga_protocol::admin::MirrorSource;
use geminga_protocol::{Error, NamespaceName, Result};
use geminga_runtime::Env;
use regex::Regex;

use crate::dialer::Dialer;
use crate::kafka::Kafka;
use crate::kafka::layout::{self, Layout};
use crate::schemas::Endpoint;

const BOOTSTRAP_MAX: usize = 16;
const PATTERN_BYTES_MAX: usize = 64 << 10;

pub(crate) struct Source {
    pub broker: Broker,
    pub env: Env,
    pub namespace: NamespaceName,
    pub kafka: Kafka,
    pub registry: Option<Endpoint>,
    pattern: Option<Regex>,
    /// The one that it must have, unless this is the mirror's first start.
    cluster_id: Option<String>,
}

impl Source {
    /// It connects to nothing yet.
    pub fn new(
        broker: Broker,
        env: Env,
        namespace: NamespaceName,
        settings: &MirrorSource,
        cluster_id: Option<String>,
    ) -> Result<Self> {
        check_brokers(&settings.brokers)?;
        let dialer = Dialer::new(env.network.clone(), settings.tls.as_ref())?;
        Ok(Self {
            kafka: Kafka::new(settings.brokers.clone(), dialer, settings.sasl.clone()),
            registry: settings
                .registry
                .as_ref()
                .map(|it| Endpoint::new(env.network.clone(), it))
                .transpose()?,
            pattern: settings.topics.as_deref().map(whole_names).transpose()?,
            broker,
            env,
            namespace,
            cluster_id,
        })
    }

    pub async fn layout(&self) -> Result<Layout> {
        let layout = layout::read(&self.kafka).await?;
        match &self.cluster_id {
            Some(known) if *known != layout.cluster_id => Err(Error::invalid(format!(
                "that Kafka's cluster id is {:.64}, and {} mirrors {known:.64}: check the address",
                layout.cluster_id, self.namespace
            ))),
            _ => Ok(layout),
        }
    }

    /// Whether a topic of the source is to be copied.
    pub fn wants(&self, topic: &str) -> bool {
        self.pattern.as_ref().map_or(!topic.starts_with("__"), |pattern| pattern.is_match(topic))
    }
}

fn check_brokers(brokers: &[String]) -> Result<()> {
    let is_address = |address: &String| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
            (1..=255).contains(&host.len()) && host.chars().all(is_allowed) && port.parse::<u16>().is_ok()
        })
    };
    // One that is wrong is not quoted, since it may be a URL with a password.
    if !(1..=BOOTSTRAP_MAX).contains(&brokers.len()) || !brokers.iter().all(is_address) {
        return Err(Error::invalid(format!(
            "name 1 to {BOOTSTRAP_MAX} of Kafka's brokers, each as HOST:PORT"
        )));
    }
    Ok(())
}

fn whole_names(pattern: &str) -> Result<Regex> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(Error::invalid(format!("the pattern of topics is over {PATTERN_BYTES_MAX} bytes long")));
    }
    // By itself first, or `a)|(b` would pass.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let error = error.to_string();
        let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::invalid(format!("the pattern of topics is not a regular expression: {why}"))
    })
}
