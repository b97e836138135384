//! `geminga mirror`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use geminga_client::admin::{
    CutOver, MirrorProblem, MirrorRegistry, MirrorSasl, MirrorSource, MirrorStatus, MirrorTls, SaslMechanism,
};
use geminga_client::{ErrorCode, NamespaceName, Secret};
use geminga_security::files;
use tokio::time::{Instant, sleep};

use super::{Context, spelling};
use crate::terminal::{fields, note, printable, report, table};
use crate::usage::Usage;
use crate::values::{duration, millis, show_time};

const RETRY_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Subcommand)]
pub enum MirrorCommand {
    /// Have the brokers copy a Kafka cluster into a namespace that has no topics, and keep following it
    ///
    /// Until the cut-over, clients may read the namespace and may not write to it. On a namespace that is a mirror
    /// already, this replaces its settings, and it goes on from where it is.
    #[command(after_help = "Examples:
  geminga mirror start public/default --from-kafka kafka:9092
  geminga mirror start acme/shop --from-kafka kafka:9093 --topics 'orders|payments.*' \\
      --kafka-tls --kafka-sasl scram-sha-512 --kafka-user mirror --kafka-password-file password")]
    Start {
        namespace: NamespaceName,
        #[command(flatten)]
        source: Box<SourceFlags>,
    },
    /// Show how far behind a mirror is, and what is wrong with it
    Status { namespace: NamespaceName },
    /// Stop copying, and forget the credentials. The namespace still takes no writes, and `start` goes on
    Stop { namespace: NamespaceName },
    /// End a mirror and let clients write. Stop Kafka's producers and consumers first
    ///
    /// It is refused unless Kafka gets no writes, has no open transaction and no running group in the mirrored
    /// topics, and all its messages and commits are here.
    CutOver {
        namespace: NamespaceName,
        /// How long Kafka must be seen to get no write and no commit
        #[arg(long, value_name = "TIME", default_value = "5s", value_parser = millis)]
        quiet_for: u64,
        /// Keep trying for this long while it is refused
        #[arg(long, value_name = "TIME", value_parser = duration)]
        wait: Option<Duration>,
        /// Go on though Kafka removed messages before they were copied
        #[arg(long)]
        accept_loss: bool,
        /// Ask Kafka nothing, and go on with what is here: for a source that is gone, or to give a mirror up
        #[arg(long, conflicts_with_all = ["quiet_for", "wait", "accept_loss"])]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Source")]
pub struct SourceFlags {
    /// Some of Kafka's brokers
    #[arg(long, required = true, value_name = "HOST:PORT[,...]", value_delimiter = ',')]
    from_kafka: Vec<String>,
    /// Only the topics whose whole name matches [default: all but those that begin with __]
    #[arg(long, value_name = "REGEX")]
    topics: Option<String>,
    /// Connect to Kafka with TLS. Each of the next three implies it
    #[arg(long)]
    kafka_tls: bool,
    /// The CA that signs Kafka's certificates [default: that of the brokers' system]
    #[arg(long, value_name = "FILE")]
    kafka_ca_file: Option<PathBuf>,
    /// A client certificate for Kafka
    #[arg(long, value_name = "FILE", requires = "kafka_key_file")]
    kafka_cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "kafka_cert_file")]
    kafka_key_file: Option<PathBuf>,
    /// Sign in to Kafka with plain, scram-sha-256 or scram-sha-512
    #[arg(long, value_name = "MECHANISM", value_parser = mechanism, requires = "kafka_user")]
    kafka_sasl: Option<SaslMechanism>,
    /// Kafka's user
    #[arg(long, value_name = "NAME", requires = "kafka_sasl")]
    kafka_user: Option<Secret>,
    /// A file with its password [default: the variable GEMINGA_KAFKA_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "kafka_user")]
    kafka_password_file: Option<PathBuf>,
    /// Also copy the schemas of this registry, with their ids
    #[arg(long, value_name = "URL")]
    from_registry: Option<String>,
    /// The CA that signs the registry's certificate [default: that of the brokers' system]
    #[arg(long, value_name = "FILE", requires = "from_registry")]
    registry_ca_file: Option<PathBuf>,
    /// The registry's user
    #[arg(long, value_name = "NAME", requires = "from_registry")]
    registry_user: Option<Secret>,
    /// A file with its password [default: the variable GEMINGA_REGISTRY_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "registry_user")]
    registry_password_file: Option<PathBuf>,
}

impl MirrorCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        match self {
            Self::Start { namespace, source } => {
                let source = source.read()?;
                cx.admin().await?.start_mirror(namespace.as_str(), source).await?;
                cx.done("started", "mirror", namespace.as_str())
            }
            Self::Status { namespace } => {
                let status = cx.admin().await?.mirror_status(namespace.as_str()).await?;
                report(cx.json, &status, || describe(&status))
            }
            Self::Stop { namespace } => {
                cx.admin().await?.stop_mirror(namespace.as_str()).await?;
                cx.done("stopped", "mirror", namespace.as_str())
            }
            Self::CutOver { namespace, quiet_for, wait, accept_loss, force } => {
                let mut terms = CutOver::default();
                terms.quiet_ms = quiet_for;
                terms.accept_loss = accept_loss;
                terms.force = force;
                cut_over(&cx, &namespace, terms, wait.unwrap_or_default()).await?;
                cx.done("cut over", "mirror", namespace.as_str())
            }
        }
    }
}

async fn cut_over(cx: &Context, namespace: &NamespaceName, terms: CutOver, wait: Duration) -> Result<()> {
    let admin = cx.admin().await?;
    let began = Instant::now();
    let mut told = None;
    loop {
        match admin.cut_over_mirror(namespace.as_str(), terms).await {
            Err(refusal) if refusal.code() == ErrorCode::BUSY && began.elapsed() < wait => {
                if told.as_ref() != Some(&refusal) {
                    note(format!("waiting: {refusal}"));
                }
                told = Some(refusal);
                sleep(RETRY_WAIT).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

impl SourceFlags {
    fn read(self) -> Result<MirrorSource> {
        let mut source = MirrorSource::default();
        source.brokers = self.from_kafka;
        source.topics = self.topics;
        let mut tls = MirrorTls { ca: self.kafka_ca_file.as_deref().map(text).transpose()?, identity: None };
        if let Some((certificate, key)) = self.kafka_cert_file.zip(self.kafka_key_file) {
            tls.identity = Some((text(&certificate)?, text(&key)?.into()));
        }
        source.tls = Some(tls).filter(|tls| self.kafka_tls || *tls != MirrorTls::default());
        if let Some((mechanism, user)) = self.kafka_sasl.zip(self.kafka_user) {
            let password = password("kafka", self.kafka_password_file)?;
            source.sasl = Some(MirrorSasl { mechanism, user, password });
        }
        if let Some(url) = self.from_registry {
            let ca = self.registry_ca_file.as_deref().map(text).transpose()?;
            let basic_auth = match self.registry_user {
                Some(user) => Some((user, password("registry", self.registry_password_file)?)),
                None => None,
            };
            source.registry = Some(MirrorRegistry { url, tls: MirrorTls { ca, identity: None }, basic_auth });
        }
        Ok(source)
    }
}

fn mechanism(text: &str) -> Result<SaslMechanism, &'static str> {
    serde_json::from_value(text.to_uppercase().into())
        .map_err(|_| "use plain, scram-sha-256 or scram-sha-512")
}

fn text(path: &Path) -> Result<String> {
    String::from_utf8(files::read(path)?).ok().with_context(|| format!("{} is not text", path.display()))
}

/// No flag takes one, since other users of the machine can see flags.
fn password(of: &str, file: Option<PathBuf>) -> Result<Secret> {
    let variable = format!("GEMINGA_{}_PASSWORD", of.to_uppercase());
    let password = match file {
        Some(path) => text(&path)?.trim_end_matches(['\r', '\n']).to_owned(),
        None => std::env::var(&variable).unwrap_or_default(),
    };
    if password.is_empty() {
        return Err(
            Usage(format!("--{of}-user needs a password, in --{of}-password-file or {variable}")).into()
        );
    }
    Ok(password.into())
}

fn describe(status: &MirrorStatus) -> String {
    let head = fields([
        ("Namespace", status.namespace.to_string()),
        ("State", spelling(&status.state)),
        ("Kafka", status.source.clone()),
        ("Topic pattern", status.topic_pattern.clone().unwrap_or_default()),
        ("Registry", status.registry.clone().unwrap_or_default()),
        ("Topics", status.topics.to_string()),
        ("Partitions", status.partitions.to_string()),
        ("Groups", status.groups.to_string()),
        ("Schemas", status.schemas.to_string()),
        ("Lag in offsets", status.lag.map_or("unknown".into(), |lag| lag.to_string())),
        ("As of", status.as_of.map(show_time).unwrap_or_default()),
    ]);
    let behind = status.lag_by_topic.iter().map(|(topic, lag)| [topic.clone(), lag.to_string()]);
    let lines = |label: &str, all: &[MirrorProblem]| {
        String::from_iter(
            all.iter().map(|it| printable(&format!("{label} ({}): {}", it.kind, it.message)) + "\n"),
        )
    };
    head + &table(["TOPIC", "LAG"], behind)
        + &lines("Problem", &status.problems)
        + &lines("Note", &status.notes)
}
