//! Those of Kafka's configs that stand for policies. [`geminga_catalog::kafka`] has the others.

use geminga_catalog::kafka::SPELLING;
use geminga_protocol::policy::{EffectivePolicies, Limit, Policies};

use super::{BOOLEAN, DOUBLE, INT, LIST, LONG, STRING};
use crate::api::KAFKA_RELEASE;

/// Sets a config's policies from its value, or says what the value must be.
type Set = fn(&mut Policies, &str) -> Result<(), &'static str>;

pub(super) struct Config {
    /// Its name on a topic. It is empty if only a broker has it.
    pub name: &'static str,
    /// Its name on a broker, where it is the namespace's default and cannot be changed.
    pub on_broker: &'static str,
    /// The type of its value.
    pub kind: i8,
    /// The policies that hold it.
    pub policies: &'static [&'static str],
    pub show: fn(&EffectivePolicies) -> String,
    /// Without this it can be given only the value that it has.
    pub set: Option<Set>,
}

impl Config {
    /// Its value as it was written, if that still means what is in force.
    pub fn value(&self, in_force: &EffectivePolicies) -> String {
        let shown = (self.show)(in_force);
        let means_the_same =
            |written: &&String| self.shown_after(in_force, written).is_ok_and(|it| it == shown);
        in_force.kafka_configs.get(&self.spelling()).filter(means_the_same).cloned().unwrap_or(shown)
    }

    /// The name under which the way that it was written is kept.
    pub fn spelling(&self) -> String {
        format!("{SPELLING}{}", self.name)
    }

    /// What its policies alone would show once it is set.
    pub fn shown_after(&self, present: &EffectivePolicies, value: &str) -> Result<String, &'static str> {
        let mut set = Policies::default();
        self.set.ok_or("left out")?(&mut set, value)?;
        Ok((self.show)(&present.clone().with(&set)))
    }
}

pub(super) fn on_topic() -> impl Iterator<Item = &'static Config> {
    CONFIGS.iter().filter(|config| !config.name.is_empty())
}

const fn fixed(
    name: &'static str,
    on_broker: &'static str,
    kind: i8,
    show: fn(&EffectivePolicies) -> String,
) -> Config {
    Config { name, on_broker, kind, policies: &[], show, set: None }
}

pub(super) const CONFIGS: &[Config] = &[
    Config {
        name: "cleanup.policy",
        on_broker: "log.cleanup.policy",
        kind: LIST,
        policies: &["compaction_in_place", "compaction_bytes", "compacted_expires"],
        show: |all| match (all.compacts(), all.compacted_expires) {
            (false, _) => "delete".into(),
            (true, false) => "compact".into(),
            (true, true) => "compact,delete".into(),
        },
        set: Some(set_cleanup),
    },
    Config {
        name: "delete.retention.ms",
        on_broker: "log.cleaner.delete.retention.ms",
        kind: LONG,
        policies: &["tombstone_retention_ms"],
        show: |all| all.tombstone_retention_ms.to_string(),
        set: Some(|set, text| whole(text).map(|time| set.tombstone_retention_ms = Some(time))),
    },
    Config {
        name: "max.compaction.lag.ms",
        on_broker: "log.cleaner.max.compaction.lag.ms",
        kind: LONG,
        policies: &["compaction_lag_max_ms"],
        show: |all| all.compaction_lag_max_ms.get().unwrap_or(FOR_EVER_MS).to_string(),
        set: Some(|set, text| {
            let lag = positive(text)?;
            set.compaction_lag_max_ms =
                Some(if lag < FOR_EVER_MS { Limit::Max(lag) } else { Limit::Unlimited });
            Ok(())
        }),
    },
    Config {
        name: "min.cleanable.dirty.ratio",
        on_broker: "log.cleaner.min.cleanable.ratio",
        kind: DOUBLE,
        policies: &["compaction_dirty_percent"],
        show: |all| format!("{:?}", f64::from(all.compaction_dirty_percent) / 100.0),
        set: Some(|set, text| {
            let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            set.compaction_dirty_percent = Some((ratio.ok_or("between 0 and 1")? * 100.0).round() as u8);
            Ok(())
        }),
    },
    Config {
        name: "min.compaction.lag.ms",
        on_broker: "log.cleaner.min.compaction.lag.ms",
        kind: LONG,
        policies: &["compaction_lag_min_ms"],
        show: |all| all.compaction_lag_min_ms.to_string(),
        set: Some(|set, text| whole(text).map(|lag| set.compaction_lag_min_ms = Some(lag))),
    },
    Config {
        name: "min.insync.replicas",
        on_broker: "min.insync.replicas",
        kind: INT,
        policies: &["min_ack_quorum"],
        // Tools compare what they read with what they set, so a floor is shown as it was given.
        show: |all| if all.min_ack_quorum > 0 { all.min_ack_quorum } else { all.ack_quorum }.to_string(),
        set: Some(|set, text| {
            let count = positive(text)?.try_into().map_err(|_| "at most 255")?;
            set.min_ack_quorum = Some(count);
            Ok(())
        }),
    },
    Config {
        name: "retention.bytes",
        on_broker: "log.retention.bytes",
        kind: LONG,
        policies: &["retention_bytes"],
        show: |all| show_limit(all.retention_bytes),
        set: Some(|set, text| {
            // Kafka takes any negative size for no limit.
            let size = text.parse::<i64>().map_err(|_| "a whole number, or -1 for no limit")?;
            set.retention_bytes = Some(size.try_into().map_or(Limit::Unlimited, Limit::Max));
            Ok(())
        }),
    },
    Config {
        name: "retention.ms",
        on_broker: "log.retention.ms",
        kind: LONG,
        policies: &["retention_ms"],
        show: |all| show_limit(all.retention_ms),
        set: Some(|set, text| limit(text).map(|limit| set.retention_ms = Some(limit))),
    },
    Config {
        name: "segment.bytes",
        on_broker: "log.segment.bytes",
        kind: INT,
        policies: &["ledger_bytes"],
        show: |all| all.ledger_bytes.to_string(),
        set: Some(|set, text| positive(text).map(|bytes| set.ledger_bytes = Some(bytes))),
    },
    Config {
        name: "segment.ms",
        on_broker: "log.roll.ms",
        kind: LONG,
        policies: &["ledger_age_ms"],
        show: |all| all.ledger_age_ms.to_string(),
        set: Some(|set, text| positive(text).map(|age| set.ledger_age_ms = Some(age))),
    },
    fixed("replication.factor", "default.replication.factor", INT, |all| all.replicas.to_string()),
    fixed("", "auto.create.topics.enable", BOOLEAN, |all| all.auto_create.to_string()),
    fixed("", "delete.topic.enable", BOOLEAN, |_| "true".into()),
    fixed("", "inter.broker.protocol.version", STRING, |_| KAFKA_RELEASE.0.into()),
    fixed("", "num.partitions", INT, |all| all.auto_create_partitions.to_string()),
];

/// How Kafka spells no limit on the lag.
const FOR_EVER_MS: u64 = i64::MAX as u64;

fn set_cleanup(set: &mut Policies, text: &str) -> Result<(), &'static str> {
    let words: Vec<_> = text.split(',').map(str::trim).collect();
    if words.iter().any(|word| !["compact", "delete"].contains(word)) {
        return Err("compact, delete or both");
    }
    set.compaction_in_place = Some(words.contains(&"compact"));
    set.compaction_bytes = Some(Limit::Unlimited);
    set.compacted_expires = Some(words.contains(&"delete"));
    Ok(())
}

fn limit(text: &str) -> Result<Limit, &'static str> {
    match text.parse::<i64>() {
        Ok(-1) => Ok(Limit::Unlimited),
        Ok(max @ 0..) => Ok(Limit::Max(max as u64)),
        _ => Err("a whole number, or -1 for no limit"),
    }
}

fn show_limit(limit: Limit) -> String {
    limit.get().map_or("-1".into(), |max| max.to_string())
}

fn whole(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "a whole number")
}

fn positive(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|number| *number > 0).ok_or("a whole number above 0")
}
