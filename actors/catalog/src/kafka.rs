//! The topic configs of Kafka's that no policy stands for. They are kept as they were written, in `kafka_configs`.
//!
//! The first few say what becomes of the batches of Kafka's producers. The others tune files, replicas and tiers that
//! Geminga does not have, so no client can tell that they change nothing.

use geminga_protocol::limits::KAFKA_BATCH_BYTES_MAX;
use geminga_protocol::policy::EffectivePolicies;

/// This and the name of a config that a policy does stand for is how its value was written, where the policy alone
/// would give it back otherwise. Tools compare what they read with what they set.
pub const SPELLING: &str = "spelling.";
const SPELT: [&str; 3] = ["cleanup.policy", "min.cleanable.dirty.ratio", "retention.bytes"];
const VALUE_BYTES_MAX: usize = 16 << 10;

/// One config.
#[derive(Debug)]
pub struct Config {
    /// Its name on a topic.
    pub name: &'static str,
    /// Its name on a broker, or nothing.
    pub on_broker: &'static str,
    /// What it is where it is not set.
    pub default: &'static str,
    /// What it can be.
    pub values: Values,
}

/// The values that a config can have.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// `true` or `false`, in any case.
    Boolean,
    /// From the first to the second.
    Int(i32, i32),
    /// At least this.
    Long(i64),
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// A release of Kafka, such as `2.8` or `3.0-IV1`.
    Release,
    /// `*`, or a list of `PARTITION:BROKER`.
    Replicas,
}

const FOR_EVER: &str = "9223372036854775807";

const fn config(
    name: &'static str,
    on_broker: &'static str,
    default: &'static str,
    values: Values,
) -> Config {
    Config { name, on_broker, default, values }
}

/// The largest batch.
pub const MESSAGE_BYTES_MAX: Config =
    config("max.message.bytes", "message.max.bytes", "5242880", Values::Int(0, KAFKA_BATCH_BYTES_MAX as i32));
/// How batches are compressed as they are stored.
pub const COMPRESSION: Config = config(
    "compression.type",
    "compression.type",
    "producer",
    Values::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
);
/// Whether records keep their producer's timestamps, or get the broker's.
pub const TIMESTAMP_TYPE: Config = config(
    "message.timestamp.type",
    "log.message.timestamp.type",
    "CreateTime",
    Values::OneOf(&["CreateTime", "LogAppendTime"]),
);
/// How far a producer's timestamp may be behind the broker's clock.
pub const TIMESTAMP_BEFORE_MAX: Config = config(
    "message.timestamp.before.max.ms",
    "log.message.timestamp.before.max.ms",
    FOR_EVER,
    Values::Long(0),
);
/// How far it may be ahead.
pub const TIMESTAMP_AFTER_MAX: Config =
    config("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", FOR_EVER, Values::Long(0));
/// What Kafka 3 takes for either of those that is not set.
pub const TIMESTAMP_DIFFERENCE_MAX: Config = config(
    "message.timestamp.difference.max.ms",
    "log.message.timestamp.difference.max.ms",
    FOR_EVER,
    Values::Long(0),
);

/// All of them.
pub const CONFIGS: &[Config] = &[
    MESSAGE_BYTES_MAX,
    COMPRESSION,
    TIMESTAMP_TYPE,
    TIMESTAMP_BEFORE_MAX,
    TIMESTAMP_AFTER_MAX,
    TIMESTAMP_DIFFERENCE_MAX,
    config("compression.gzip.level", "compression.gzip.level", "-1", Values::Int(-1, 9)),
    config("compression.lz4.level", "compression.lz4.level", "9", Values::Int(1, 17)),
    config("compression.zstd.level", "compression.zstd.level", "3", Values::Int(-131_072, 22)),
    config("file.delete.delay.ms", "log.segment.delete.delay.ms", "60000", Values::Long(0)),
    config("flush.messages", "log.flush.interval.messages", FOR_EVER, Values::Long(1)),
    config("flush.ms", "log.flush.interval.ms", FOR_EVER, Values::Long(0)),
    config("follower.replication.throttled.replicas", "", "", Values::Replicas),
    config("index.interval.bytes", "log.index.interval.bytes", "4096", Values::Int(0, i32::MAX)),
    config("leader.replication.throttled.replicas", "", "", Values::Replicas),
    config("local.retention.bytes", "log.local.retention.bytes", "-2", Values::Long(-2)),
    config("local.retention.ms", "log.local.retention.ms", "-2", Values::Long(-2)),
    config("message.downconversion.enable", "log.message.downconversion.enable", "true", Values::Boolean),
    config("message.format.version", "log.message.format.version", "3.0-IV1", Values::Release),
    config("preallocate", "log.preallocate", "false", Values::Boolean),
    config("remote.log.copy.disable", "", "false", Values::Boolean),
    config("remote.log.delete.on.disable", "", "false", Values::Boolean),
    config("remote.storage.enable", "", "false", Values::Boolean),
    config("segment.index.bytes", "log.index.size.max.bytes", "10485760", Values::Int(4, i32::MAX)),
    config("segment.jitter.ms", "log.roll.jitter.ms", "0", Values::Long(0)),
    config("unclean.leader.election.enable", "unclean.leader.election.enable", "false", Values::Boolean),
];

impl Config {
    /// Its value under these policies.
    pub fn value<'a>(&self, policies: &'a EffectivePolicies) -> &'a str {
        policies.kafka_configs.get(self.name).map_or(self.default, String::as_str)
    }
}

/// Says what is wrong with a config, in words that follow its name.
pub fn check(name: &str, value: &str) -> Result<(), String> {
    if value.len() > VALUE_BYTES_MAX {
        return Err(format!("is over {VALUE_BYTES_MAX} bytes long"));
    }
    if name.strip_prefix(SPELLING).is_some_and(|name| SPELT.contains(&name)) {
        return Ok(());
    }
    let config = CONFIGS.iter().find(|config| config.name == name);
    let config = config.ok_or("is unknown, or is set by a policy of its own")?;
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let is_replica =
        |text: &str| text.trim().split_once(':').is_some_and(|(of, on)| is_number(of) && is_number(on));
    let (is_valid, valid) = match config.values {
        Values::Boolean => {
            (["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(value)), "true or false".into())
        }
        Values::Int(least, most) => (
            value.parse().is_ok_and(|number| (least..=most).contains(&number)),
            format!("from {least} to {most}"),
        ),
        Values::Long(least) => {
            (value.parse().is_ok_and(|number: i64| number >= least), format!("at least {least}"))
        }
        Values::OneOf(words) => (words.contains(&value), format!("one of {}", words.join(", "))),
        Values::Release => {
            let number = value.split_once("-IV").map_or(value, |(number, _)| number);
            (number.contains('.') && number.split('.').all(is_number), "a release, such as 2.8".into())
        }
        Values::Replicas => (
            ["", "*"].contains(&value) || value.split(',').all(is_replica),
            "*, or a list of PARTITION:BROKER".into(),
        ),
    };
    if is_valid { Ok(()) } else { Err(format!("must be {valid}, not {value:?}")) }
}
