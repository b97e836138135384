//! Starting, describing, stopping and cutting over a mirror. Any broker of the region that runs it answers.
//!
//! Each change writes the record first and the namespace's policy second, and can be asked for again if it fails between.

use std::time::Duration;

use async_trait::async_trait;
use geminga_broker::{Broker, MirrorControl};
use geminga_metadata::{Metadata, Versioned};
use geminga_protocol::admin::{CutOver, MirrorRegistry, MirrorSource, MirrorState, MirrorStatus};
use geminga_protocol::policy::{EffectivePolicies, Policies};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, Result};
use geminga_runtime::{Actor, Backoff, Cx, Env};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::actor::MirrorsActor;
use crate::findings::Kind;
use crate::format::{Mirror, Phase};
use crate::source::Source;
use crate::store::Store;
use crate::{cut_over, schemas, status};

/// Each asks the source for its list of topics, which may be long.
const STATUSES_AT_ONCE: usize = 2;
const CUT_OVERS_AT_ONCE: usize = 4;
/// How long a cut-over waits for every broker to learn of it.
const NEWS_WAIT: Duration = Duration::from_secs(10);

/// One broker's way to the mirrors of its region.
pub struct Mirrors {
    broker: Broker,
    env: Env,
    store: Store,
    statuses: Semaphore,
    cut_overs: Semaphore,
}

impl Mirrors {
    /// Runs the broker's part of every mirror in a supervised child of the calling actor.
    pub fn supervise<A: Actor>(
        broker: Broker,
        env: Env,
        region: &Metadata,
        global: Option<&Metadata>,
        cx: &mut Cx<A>,
    ) -> Self {
        let store = Store::new(region, global);
        let parts = (broker.clone(), env.clone(), store.clone());
        cx.supervise("kafka", move |cx| {
            MirrorsActor::start(parts.0.clone(), parts.1.clone(), parts.2.clone(), cx)
        });
        Self {
            broker,
            env,
            store,
            statuses: Semaphore::new(STATUSES_AT_ONCE),
            cut_overs: Semaphore::new(CUT_OVERS_AT_ONCE),
        }
    }

    fn source(
        &self,
        namespace: &NamespaceName,
        settings: &MirrorSource,
        cluster_id: Option<&str>,
    ) -> Result<Source> {
        Source::new(
            self.broker.clone(),
            self.env.clone(),
            namespace.clone(),
            settings,
            cluster_id.map(String::from),
        )
    }

    /// The address that the namespace's policy names, and the mirror's record.
    async fn find(&self, namespace: &NamespaceName) -> Result<(Option<String>, Option<Versioned<Mirror>>)> {
        let policy = self.broker.catalog().describe_namespace(namespace).await?.policies.mirror_of;
        match (policy, self.store.mirror(namespace).await?) {
            (None, stored) if stored.as_ref().is_none_or(|it| it.value.phase != Phase::CutOver) => {
                let message =
                    format!("namespace {namespace} is not a mirror: see `geminga mirror start --help`");
                Err(Error::new(ErrorCode::NOT_FOUND, message))
            }
            found => Ok(found),
        }
    }

    /// Fails unless this region can give the namespace the source's offsets.
    fn check_region(&self, namespace: &NamespaceName, policies: &EffectivePolicies) -> Result<()> {
        let only = match (self.broker.home_of(namespace).map(|home| home.region), &policies.regions[..]) {
            (Some(home), _) => home,
            (None, []) => return Ok(()),
            (None, [only]) => only.clone(),
            (None, [first, ..]) => {
                return Err(Error::invalid(format!(
                    "namespace {namespace} is replicated with no home, so its offsets differ by region: give it one \
                     with `geminga namespace update {namespace} --home {first}`, or only one region"
                )));
            }
        };
        self.check_here(namespace, &only)
    }

    fn check_here(&self, namespace: &NamespaceName, region: &Region) -> Result<()> {
        if region != self.broker.catalog().region() {
            let code = if self.broker.home_of(namespace).is_some() {
                ErrorCode::NOT_HOME
            } else {
                ErrorCode::INVALID
            };
            return Err(Error::new(
                code,
                format!("a mirror of {namespace} runs in region {region}: connect to that one"),
            ));
        }
        Ok(())
    }

    /// Writes a phase in which the mirror is not followed, and so needs no credentials.
    async fn end(&self, namespace: &NamespaceName, stored: Versioned<Mirror>, phase: Phase) -> Result<()> {
        let mut mirror = Mirror { phase, ..stored.value };
        mirror.source.tls = None;
        mirror.source.sasl = None;
        mirror.source.registry =
            mirror.source.registry.map(|it| MirrorRegistry { url: it.url, ..Default::default() });
        self.store.put_mirror(namespace, Some(stored.revision), &mirror).await
    }

    /// Waits until each live broker has withdrawn its report, and removes those of the others.
    async fn await_brokers(&self, namespace: &NamespaceName) -> Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
        loop {
            let reports = self.store.reports(namespace).await?;
            if reports.is_empty() {
                return Ok(());
            }
            for broker in reports.keys() {
                if !self.broker.has_member(broker) {
                    self.store.set_report(namespace, broker, None).await?;
                }
            }
            backoff.wait().await;
        }
    }
}

#[async_trait]
impl MirrorControl for Mirrors {
    async fn start(&self, namespace: &NamespaceName, settings: MirrorSource) -> Result<()> {
        let catalog = self.broker.catalog();
        let existing = match catalog.describe_namespace(namespace).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => None,
            described => Some(described?),
        };
        let stored = self.store.mirror(namespace).await?;
        let is_mirror = existing.as_ref().is_some_and(|it| it.policies.mirror_of.is_some());
        if existing.is_some() && !is_mirror && !catalog.list_topics(namespace, None).await?.is_empty() {
            return Err(Error::invalid(format!(
                "namespace {namespace} has topics, and a mirror takes no writes: choose one that is empty or new"
            )));
        }
        let earlier = stored.as_ref().map(|stored| &stored.value).filter(|_| is_mirror);
        if let Some(earlier) = earlier {
            self.check_here(namespace, &running_region(&self.broker, namespace, earlier))?;
        }

        let source = self.source(namespace, &settings, earlier.map(|it| it.cluster_id.as_str()))?;
        // Whatever the reason, it is for the operator to look at and not for the client to repeat.
        let unreachable = |error| Error::invalid(format!("cannot start the mirror: {error}"));
        let cluster_id = source.layout().await.map_err(unreachable)?.cluster_id;
        if let Some(endpoint) = &source.registry {
            schemas::subjects(endpoint).await.map_err(unreachable)?;
        }

        if existing.is_none() {
            catalog.create_namespace(namespace, Policies::default()).await?;
        }
        self.check_region(namespace, &catalog.describe_namespace(namespace).await?.effective)?;
        let address = settings.brokers.join(",");
        let mirror = Mirror {
            run: self.env.rng.u64(),
            phase: Phase::Following,
            region: catalog.region().clone(),
            cluster_id,
            source: settings,
        };
        self.store.put_mirror(namespace, stored.map(|stored| stored.revision), &mirror).await?;
        catalog.set_mirror_of(namespace, Some(&address)).await?;
        tracing::info!("namespace {namespace} mirrors the Kafka at {address}");
        Ok(())
    }

    async fn status(&self, namespace: &NamespaceName) -> Result<MirrorStatus> {
        let impaired = |settings: &MirrorSource, message: String| MirrorStatus {
            problems: vec![Kind::Stuck.problem(message)],
            ..status::bare(namespace, MirrorState::Impaired, settings)
        };
        let (policy, stored) = self.find(namespace).await?;
        let Some(Versioned { value: mirror, .. }) = stored else {
            let mut settings = MirrorSource::default();
            settings.brokers.extend(policy);
            return Ok(impaired(
                &settings,
                format!("its settings are lost: run `geminga mirror start {namespace}` again"),
            ));
        };
        let settings = &mirror.source;
        match mirror.phase {
            Phase::Stopped => Ok(status::bare(namespace, MirrorState::Stopped, settings)),
            Phase::CutOver if policy.is_none() => Ok(status::bare(namespace, MirrorState::CutOver, settings)),
            Phase::CutOver => Ok(impaired(
                settings,
                format!("its cut-over has not ended: run `geminga mirror cut-over {namespace}`"),
            )),
            Phase::Following => {
                self.check_here(namespace, &running_region(&self.broker, namespace, &mirror))?;
                let _turn = self.statuses.acquire().await;
                let source = self.source(namespace, settings, Some(&mirror.cluster_id))?;
                let mut status = status::bare(namespace, MirrorState::Starting, settings);
                status::fill(&mut status, &source, &self.store, mirror.run).await?;
                Ok(status)
            }
        }
    }

    async fn stop(&self, namespace: &NamespaceName) -> Result<()> {
        match self.store.mirror(namespace).await? {
            // Also after a start that failed before it set the policy.
            Some(stored) if stored.value.phase == Phase::Following => {
                self.end(namespace, stored, Phase::Stopped).await?;
            }
            _ if self.find(namespace).await?.0.is_none() => {
                return Err(Error::invalid(format!("the mirror of {namespace} has been cut over")));
            }
            _ => {}
        }
        // It has stopped, whether or not every broker says so in time.
        drop(timeout(NEWS_WAIT, self.await_brokers(namespace)).await);
        Ok(())
    }

    async fn cut_over(&self, namespace: &NamespaceName, terms: CutOver) -> Result<()> {
        if terms.quiet_ms > CutOver::QUIET_MS_MAX {
            return Err(Error::invalid(format!(
                "a source is watched for {} ms at most",
                CutOver::QUIET_MS_MAX
            )));
        }
        match self.find(namespace).await? {
            (None, _) => return Ok(()),
            (_, Some(stored)) if stored.value.phase == Phase::CutOver => {}
            (_, Some(stored)) if terms.force => self.end(namespace, stored, Phase::CutOver).await?,
            (_, None) if terms.force => {}
            (_, Some(stored)) if stored.value.phase == Phase::Following => {
                let mirror = &stored.value;
                self.check_here(namespace, &running_region(&self.broker, namespace, mirror))?;
                let _turn = self.cut_overs.acquire().await;
                let source = self.source(namespace, &mirror.source, Some(&mirror.cluster_id))?;
                cut_over::check(&source, &self.store, mirror.run, terms).await?;
                self.end(namespace, stored, Phase::CutOver).await?;
            }
            _ => {
                return Err(Error::invalid(format!(
                    "the mirror of {namespace} is stopped, and may lack messages: start it again, or add --force"
                )));
            }
        }
        self.broker.catalog().set_mirror_of(namespace, None).await?;
        match terms.force {
            true => tracing::warn!("the mirror of {namespace} was cut over by force, with what it had"),
            false => tracing::info!("the mirror of {namespace} was cut over"),
        }
        // It is over, whether or not every broker says so in time.
        drop(timeout(NEWS_WAIT, self.await_brokers(namespace)).await);
        Ok(())
    }
}

/// The region whose brokers follow a mirror.
pub(crate) fn running_region(broker: &Broker, namespace: &NamespaceName, mirror: &Mirror) -> Region {
    broker.home_of(namespace).map_or_else(|| mirror.region.clone(), |home| home.region)
}
