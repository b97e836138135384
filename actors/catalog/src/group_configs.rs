//! Kafka's configs of a group. They are part of its namespace's definition, so every region has the same.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_protocol::messaging::Position;
use geminga_protocol::{Error, NamespaceName, Result, SubscriptionName, Timestamp};
use jiff::{Span, SpanRelativeTo};

use crate::catalog::Read;
use crate::{Catalog, Definition, Scope};

/// What the configs of a namespace's groups may add to its record.
const STORED_BYTES_MAX: usize = 128 << 10;
/// What a name or a value takes there apart from its text.
const TEXT_BYTES: usize = 4;
const VALUE_BYTES_MAX: usize = 64;

/// One config that a group can have.
pub struct GroupConfig {
    /// Kafka's name for it.
    pub name: &'static str,
    /// Its value where it is not set.
    pub default: &'static str,
    /// What it can be set to.
    pub values: GroupValues,
}

/// What a [`GroupConfig`] can be set to.
#[derive(Clone, Copy)]
pub enum GroupValues {
    /// A number from the first to the second.
    Between(u32, u32),
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// `true` or `false`.
    Boolean,
    /// `earliest`, `latest`, or `by_duration:` and a duration of ISO 8601.
    Start,
}

macro_rules! configs {
    ($($constant:ident $name:literal = $default:literal, $values:expr;)*) => {
        $(const $constant: GroupConfig = GroupConfig { name: $name, default: $default, values: $values };)*

        /// All of them, in order.
        pub const GROUP_CONFIGS: &[GroupConfig] = &[$($constant),*];
    };
}

configs! {
    CONSUMER_HEARTBEAT "consumer.heartbeat.interval.ms" = "3000", GroupValues::Between(100, 15_000);
    CONSUMER_SESSION "consumer.session.timeout.ms" = "45000", GroupValues::Between(1000, 1_800_000);
    START "share.auto.offset.reset" = "latest", GroupValues::Start;
    DELIVERIES "share.delivery.count.limit" = "5", GroupValues::Between(1, 1000);
    SHARE_HEARTBEAT "share.heartbeat.interval.ms" = "3000", GroupValues::Between(100, 15_000);
    ISOLATION "share.isolation.level" = "read_uncommitted", GroupValues::OneOf(&["read_committed", "read_uncommitted"]);
    LOCKS "share.partition.max.record.locks" = "2000", GroupValues::Between(1, 100_000);
    LOCK "share.record.lock.duration.ms" = "30000", GroupValues::Between(1000, 3_600_000);
    RENEWS "share.renew.acknowledge.enable" = "true", GroupValues::Boolean;
    SHARE_SESSION "share.session.timeout.ms" = "45000", GroupValues::Between(1000, 1_800_000);
}

impl GroupValues {
    fn check(self, value: &str) -> Result<(), String> {
        let (is_valid, valid) = match self {
            Self::Between(min, max) => {
                (value.parse().is_ok_and(|number| (min..=max).contains(&number)), format!("{min} to {max}"))
            }
            Self::OneOf(words) => (words.contains(&value), words.join(" or ")),
            Self::Boolean => (value.to_ascii_lowercase().parse::<bool>().is_ok(), "true or false".into()),
            Self::Start => (
                start(value, Timestamp(0)).is_some(),
                "earliest, latest, or a duration such as by_duration:PT1H".into(),
            ),
        };
        if is_valid && value.len() <= VALUE_BYTES_MAX { Ok(()) } else { Err(valid) }
    }
}

fn start(value: &str, now: Timestamp) -> Option<Position> {
    match value {
        "earliest" => Some(Position::Earliest),
        "latest" => Some(Position::Latest),
        _ => {
            let text = value.strip_prefix("by_duration:").filter(|text| text.starts_with(['P', 'p']))?;
            let span = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
            Some(Position::Time(Timestamp(now.0.saturating_sub(span.as_millis().try_into().ok()?))))
        }
    }
}

/// What is set on one group, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupConfigs(pub BTreeMap<String, String>);

impl GroupConfigs {
    /// The value in force. One that a later version has stored, and that this one cannot use, gives way to the default.
    pub fn value(&self, config: &GroupConfig) -> &str {
        let set = self.0.get(config.name).filter(|value| config.values.check(value).is_ok());
        set.map_or(config.default, String::as_str)
    }

    fn number(&self, config: &GroupConfig) -> u32 {
        self.value(config).parse().expect("a value in force has been checked")
    }

    fn time(&self, config: &GroupConfig) -> Duration {
        Duration::from_millis(self.number(config).into())
    }

    /// Where a share group starts in a topic that it first reads `now`.
    pub fn share_start(&self, now: Timestamp) -> Position {
        start(self.value(&START), now).expect("a value in force has been checked")
    }

    /// How often a share group delivers a message.
    pub fn deliveries_max(&self) -> u32 {
        self.number(&DELIVERIES)
    }

    /// How many messages of a partition its members hold together.
    pub fn locks_max(&self) -> u32 {
        self.number(&LOCKS)
    }

    /// For how long a member holds one.
    pub fn lock_time(&self) -> Duration {
        self.time(&LOCK)
    }

    /// Whether it may have that time start again.
    pub fn allows_renewals(&self) -> bool {
        self.value(&RENEWS).eq_ignore_ascii_case("true")
    }

    /// The heartbeat interval and the session time-out of a share group, or else of the consumer protocol.
    pub fn timing(&self, is_share_group: bool) -> (Duration, Duration) {
        if is_share_group {
            (self.time(&SHARE_HEARTBEAT), self.time(&SHARE_SESSION))
        } else {
            (self.time(&CONSUMER_HEARTBEAT), self.time(&CONSUMER_SESSION))
        }
    }

    fn edit(&mut self, edits: &[(String, Option<String>)]) -> Result<()> {
        for (name, value) in edits {
            let refuse = |why: String| Error::invalid(format!("group config {name:.100} {why}"));
            let config = GROUP_CONFIGS.iter().find(|config| config.name == name);
            let config = config.ok_or_else(|| refuse("is unknown: check its spelling".into()))?;
            self.0.remove(name);
            if let Some(value) = value {
                config
                    .values
                    .check(value)
                    .map_err(|valid| refuse(format!("must be {valid}, not {value:.100}")))?;
                self.0.insert(name.clone(), value.clone());
            }
        }
        if [false, true].map(|kind| self.timing(kind)).iter().any(|(interval, session)| interval >= session) {
            return Err(Error::invalid("a group's heartbeat interval must be below its session time-out"));
        }
        Ok(())
    }
}

fn stored_bytes(namespace: &Definition) -> usize {
    let groups = namespace.group_configs.iter();
    let texts = groups.flat_map(|(group, set)| set.keys().chain(set.values()).chain([group]));
    texts.map(|text| text.len() + TEXT_BYTES).sum()
}

impl Catalog {
    /// A group's configs, whether or not it exists. They are served from the cache, even while the store is down.
    pub async fn group_configs(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
    ) -> Result<GroupConfigs> {
        self.read_group_configs(namespace, group, Read::Cached).await
    }

    /// The same, from the store.
    pub async fn group_configs_fresh(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
    ) -> Result<GroupConfigs> {
        self.read_group_configs(namespace, group, Read::Fresh).await
    }

    async fn read_group_configs(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
        read: Read,
    ) -> Result<GroupConfigs> {
        let lineage = self.lineage(&Scope::Namespace(namespace.clone()), read).await?;
        Ok(GroupConfigs(lineage[1].group_configs.get(group.as_str()).cloned().unwrap_or_default()))
    }

    /// Sets some of a group's configs, and unsets those that have no value: all of that or none.
    pub async fn edit_group_configs(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
        edits: &[(String, Option<String>)],
        only_check: bool,
    ) -> Result<()> {
        let scope = Scope::Namespace(namespace.clone());
        let decide = |old: Option<&Definition>| {
            let old = old.ok_or_else(|| scope.not_found())?;
            let mut new = old.clone();
            let mut configs = GroupConfigs(new.group_configs.remove(group.as_str()).unwrap_or_default());
            configs.edit(edits)?;
            if !configs.0.is_empty() {
                new.group_configs.insert(group.to_string(), configs.0);
            }
            if stored_bytes(&new) > stored_bytes(old).max(STORED_BYTES_MAX) {
                return Err(Error::invalid(format!(
                    "the groups of {scope} have {STORED_BYTES_MAX} bytes of configs, which is the limit: delete those \
                     of groups that are gone"
                )));
            }
            Ok(Some(new))
        };
        if only_check {
            return decide(Some(&self.lineage(&scope, Read::Fresh).await?[1])).map(drop);
        }
        self.change(&scope, decide).await
    }
}
