//! Every policy as a flag, and as a row of a report.

use clap::builder::PossibleValuesParser;
use geminga_protocol::policy::{
    BacklogAction, EffectivePolicies, Limit, Policies, PolicyChange, UnshippedAction,
};
use geminga_protocol::schema::Compatibility;
use geminga_protocol::{Region, SubscriptionName};

use crate::terminal::{joined, table};
use crate::usage::{Usage, refuse_if};
use crate::values::{choice, count, limit, millis, show_choice, show_millis, show_size, size};

const UNSHIPPED: &[(&str, UnshippedAction)] =
    &[("hold", UnshippedAction::Hold), ("drop", UnshippedAction::Drop)];

macro_rules! flags {
    ($($(#[$doc:meta])* $field:ident $flag:literal $value:literal: $type:ty = $parse:expr, $show:expr;)*) => {
        #[derive(Clone, Debug, clap::Args)]
        #[command(next_help_heading = "Policies (a limit may be `unlimited`)")]
        pub struct PolicyFlags {
            $($(#[$doc])* #[arg(long = $flag, value_name = $value, value_parser = $parse)] $field: Option<$type>,)*
        }

        /// Each flag with its policy's name on the wire.
        const FLAGS: &[(&str, &str)] = &[$(($flag, stringify!($field))),*];

        impl PolicyFlags {
            pub fn policies(self) -> Policies {
                let mut policies = Policies::default();
                $(policies.$field = self.$field;)*
                policies
            }
        }

        /// The policies set at a level and, where known, those that it inherits.
        pub fn policy_table(set: &Policies, effective: Option<&EffectivePolicies>) -> String {
            let rows = [$({
                let source = if set.$field.is_some() { "set here" } else { "inherited" };
                let value = set.$field.clone().or_else(|| Some(effective?.$field.clone()));
                value.map(|value| [$flag.into(), $show(value), source.into()])
            }),*];
            table(["POLICY", "VALUE", "SOURCE"], rows.into_iter().flatten())
        }
    };
}

/// An alias, so that clap takes the list as one value.
pub type Regions = Vec<Region>;
type Groups = Vec<SubscriptionName>;
type Configs = std::collections::BTreeMap<String, String>;

flags! {
    /// The regions that hold the data, such as us,eu. With fewer than two nothing is replicated
    regions "regions" "LIST": Regions = regions, |list: Regions| joined(&list);
    /// Replicate only what is published in these, for replication one way [default: all]
    source_regions "source-regions" "LIST": Regions = regions, |list: Regions| joined(&list);
    /// How much a partition keeps past its retention for a region that lacks it
    unshipped_bytes "unshipped-size" "SIZE": Limit = limit(size), bounded(show_size);
    /// What happens beyond that: hold refuses producers, and drop records a gap
    unshipped_action "unshipped-action" "ACTION": UnshippedAction = choice(UNSHIPPED), |it| show_choice(UNSHIPPED, &it);
    /// The Kafka groups whose commits stay in their region, such as 'audit,cache-*', or '*' for all
    local_groups "local-groups" "LIST": Groups = groups, |list: Groups| joined(&list);
    /// How long a Kafka group that nobody uses keeps its commits, such as 7d or unlimited
    group_retention_ms "group-retention-time" "TIME": Limit = limit(millis), bounded(show_millis);
    /// How many storage nodes hold each entry
    replicas "replicas" "N": u8 = clap::value_parser!(u8).range(1..), plain;
    /// How many of them must sync an entry to commit it
    ack_quorum "ack-quorum" "N": u8 = clap::value_parser!(u8).range(1..), plain;
    /// A floor under the ack quorum, which Kafka calls min.insync.replicas. 0 is none
    min_ack_quorum "min-ack-quorum" "N": u8 = clap::value_parser!(u8), plain;
    /// How long to keep messages that no subscription needs, such as 7d. 0 makes a queue
    retention_ms "retention-time" "TIME": Limit = limit(millis), bounded(show_millis);
    /// How much a partition keeps of such messages, such as 10GiB
    retention_bytes "retention-size" "SIZE": Limit = limit(size), bounded(show_size);
    /// How long a deleted topic can be restored, such as 24h. 0 erases it at once
    trash_ms "trash-time" "TIME": Limit = limit(millis), bounded(show_millis);
    /// Seal a ledger at this size. Data is removed a ledger at a time
    ledger_bytes "ledger-size" "SIZE": u64 = size, show_size;
    /// Seal a ledger at this age
    ledger_age_ms "ledger-age" "TIME": u64 = millis, show_millis;
    /// Skip a message that is still unacked at this age
    ttl_ms "ttl" "TIME": Limit = limit(millis), bounded(show_millis);
    /// How far a subscription may be behind in one partition
    backlog_bytes "backlog-size" "SIZE": Limit = limit(size), bounded(show_size);
    /// What happens beyond that: refuse or drop-oldest
    backlog_action "backlog-action" "ACTION": BacklogAction = action, show_action;
    /// Messages a second that a partition accepts
    publish_messages_per_s "publish-rate" "N": Limit = limit(count), bounded(plain);
    /// Bytes a second that a partition accepts
    publish_bytes_per_s "publish-byte-rate" "SIZE": Limit = limit(size), bounded(show_size);
    /// Messages a second that a subscription delivers from a partition
    dispatch_messages_per_s "dispatch-rate" "N": Limit = limit(count), bounded(plain);
    /// Bytes a second that a subscription delivers from a partition
    dispatch_bytes_per_s "dispatch-byte-rate" "SIZE": Limit = limit(size), bounded(show_size);
    /// The most unacked messages that a shared or key-shared consumer holds from a partition
    unacked_messages "max-unacked" "N": Limit = limit(count), bounded(plain);
    /// How long a chunked message may stay incomplete
    chunk_expiry_ms "chunk-expiry" "TIME": u64 = millis, show_millis;
    /// Compact a partition each time this much has been written
    compaction_bytes "compaction-threshold" "SIZE": Limit = limit(size), bounded(show_size);
    /// Whether retention removes the latest message of a key too
    compacted_expires "compacted-expires" "BOOL": bool = clap::value_parser!(bool), plain;
    /// Whether the log itself is compacted, as in Kafka, so that no reader gets a superseded message
    compaction_in_place "compaction-in-place" "BOOL": bool = clap::value_parser!(bool), plain;
    /// Return space once this much of a partition is new since the last time
    compaction_dirty_percent "compaction-dirty-percent" "N": u8 = clap::value_parser!(u8).range(..=100), plain;
    /// How long a message is left alone where the log is compacted in place
    compaction_lag_min_ms "min-compaction-lag" "TIME": u64 = millis, show_millis;
    /// How long an overwritten or deleted value may stay on disk there
    compaction_lag_max_ms "max-compaction-lag" "TIME": Limit = limit(millis), bounded(show_millis);
    /// How long a tombstone stays once compaction has passed it
    tombstone_retention_ms "tombstone-time" "TIME": u64 = millis, show_millis;
    /// Whether a topic is created on first use
    auto_create "auto-create" "BOOL": bool = clap::value_parser!(bool), plain;
    /// The partitions of a topic created on first use
    auto_create_partitions "auto-create-partitions" "N": u32 = clap::value_parser!(u32).range(1..), plain;
    /// Whether a Pulsar producer's repeated sequence ids are dropped
    deduplication "deduplication" "BOOL": bool = clap::value_parser!(bool), plain;
    /// Which schemas may follow: always, never, or backward, forward or full, each also with -transitive
    schema_compatibility "schema-compatibility" "RULE": Compatibility = compatibility, plain;
    /// Whether clients may register schemas. Otherwise only an upload does
    schema_auto_update "schema-auto-update" "BOOL": bool = clap::value_parser!(bool), plain;
    /// Kafka's topic configs that have no flag, such as 'compression.type=zstd max.message.bytes=10485760'
    kafka_configs "kafka-configs" "LIST": Configs = configs, show_configs;
}

#[derive(Clone, Debug, clap::Args)]
pub struct ChangeFlags {
    /// Inherit these policies again, named as their flags are
    #[arg(long, value_name = "POLICY", value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(FLAGS.iter().map(|(flag, _)| flag)))]
    unset: Vec<String>,
    #[command(flatten)]
    set: PolicyFlags,
}

impl ChangeFlags {
    /// `more` says whether the command changes something besides policies.
    pub fn change(self, more: bool) -> Result<PolicyChange, Usage> {
        let mut change = PolicyChange::from(self.set.policies());
        let unset = FLAGS.iter().filter(|(flag, _)| self.unset.iter().any(|unset| unset == flag));
        change.unset = unset.map(|(_, name)| (*name).into()).collect();
        refuse_if(!more && change == PolicyChange::default(), "nothing to change: see --help for the flags")?;
        Ok(change)
    }
}

/// `us,eu`, or nothing for an empty list.
pub fn regions(text: &str) -> geminga_protocol::Result<Regions> {
    text.split_terminator(',').map(|name| name.trim().parse()).collect()
}

fn groups(text: &str) -> geminga_protocol::Result<Groups> {
    text.split_terminator(',').map(|name| name.trim().parse()).collect()
}

fn configs(text: &str) -> Result<Configs, &'static str> {
    let config = |pair: &str| pair.split_once('=').map(|(name, value)| (name.into(), value.into()));
    text.split_whitespace().map(config).collect::<Option<_>>().ok_or("write each as NAME=VALUE")
}

fn show_configs(configs: Configs) -> String {
    Vec::from_iter(configs.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

fn action(text: &str) -> Result<BacklogAction, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "use refuse or drop-oldest")
}

fn compatibility(text: &str) -> Result<Compatibility, &'static str> {
    serde_json::from_value(text.into())
        .map_err(|_| "use always, never, backward, forward or full, the last three also with -transitive")
}

fn show_action(action: BacklogAction) -> String {
    super::spelling(&action)
}

fn plain(value: impl ToString) -> String {
    value.to_string()
}

fn bounded(show: fn(u64) -> String) -> impl Fn(Limit) -> String {
    move |limit| limit.get().map_or_else(|| "unlimited".into(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_policy_has_a_flag() {
        // `geminga mirror` sets that one.
        let settable = Policies::NAMES.iter().filter(|name| **name != "mirror_of");
        assert_eq!(Vec::from_iter(FLAGS.iter().map(|(_, name)| name)), Vec::from_iter(settable));
    }
}
