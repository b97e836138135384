//! The policies of a topic that copies one of an outside Kafka.

use geminga_catalog::kafka;
use geminga_protocol::policy::{EffectivePolicies, PolicyChange};

use super::alter::all_policies;
use super::table::on_topic;
use super::{as_edits, change};
use crate::messages::configs::{ConfigToSet, DescribedConfig};

/// Where a config's value comes from.
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

/// What decides which messages are kept. Kafka's defaults for these are copied too, where the namespace has others.
const ERASING: [&str; 5] =
    ["cleanup.policy", "delete.retention.ms", "min.compaction.lag.ms", "retention.bytes", "retention.ms"];

/// The change that gives a topic the configs which an outside Kafka has described, in place of any that it has, and a
/// line for each config that cannot be copied. `inherited` are its namespace's policies.
pub fn policies_for(
    inherited: &EffectivePolicies,
    configs: &[DescribedConfig],
) -> (PolicyChange, Vec<String>) {
    let (mut policies, mut refused) = (PolicyChange::default(), Vec::new());
    for DescribedConfig { name, value, config_source, .. } in configs {
        let own = on_topic().find(|config| config.name == name).map(|config| config.value(inherited));
        let verbatim = kafka::CONFIGS.iter().find(|config| config.name == name);
        let here = own.or_else(|| Some(verbatim?.value(inherited).into()));
        let is_wanted = match *config_source {
            SET_ON_TOPIC => true,
            DEFAULT if !ERASING.contains(&name.as_str()) => false,
            _ => here.is_some() && here != *value,
        };
        if !is_wanted {
            continue;
        }
        let edit = as_edits(vec![ConfigToSet { name: name.clone(), value: value.clone() }]);
        match change(inherited, &edit) {
            Ok(one) if one.set.min_ack_quorum > Some(inherited.replicas) => {
                refused
                    .push(format!("topic config {name} is above the {} replicas here", inherited.replicas));
            }
            Ok(one) => policies.set.apply(&one.set.into()).expect("it unsets nothing"),
            Err(refusal) => refused.push(refusal.message),
        }
    }
    policies.unset = all_policies();
    (policies, refused)
}

#[cfg(test)]
mod tests {
    use geminga_protocol::policy::Limit;

    use super::*;

    #[test]
    fn what_was_set_and_what_would_erase_more_is_copied_and_the_rest_is_named() {
        const SET_ON_BROKER: i8 = 4;
        let mut inherited = EffectivePolicies::default();
        inherited.retention_ms = Limit::Max(1000);
        let configs = [
            ("retention.ms", "604800000", DEFAULT),
            ("retention.bytes", "-1", DEFAULT),
            ("segment.bytes", "1073741824", DEFAULT),
            ("compression.type", "zstd", SET_ON_BROKER),
            ("vendor.default", "1", SET_ON_BROKER),
            ("flush.ms", "7", SET_ON_TOPIC),
            ("min.insync.replicas", "4", SET_ON_TOPIC),
            ("vendor.tier", "cold", SET_ON_TOPIC),
        ];
        let described = configs.map(|(name, value, config_source)| DescribedConfig {
            name: name.into(),
            value: Some(value.into()),
            config_source,
            ..Default::default()
        });
        let (PolicyChange { set, .. }, refused) = policies_for(&inherited, &described);
        assert_eq!(set.retention_ms, Some(Limit::Max(604_800_000)));
        assert_eq!((set.retention_bytes, set.ledger_bytes, set.min_ack_quorum), (None, None, None));
        assert_eq!(Vec::from_iter(set.kafka_configs.unwrap().into_keys()), ["compression.type", "flush.ms"]);
        assert!(
            refused[0].contains("min.insync.replicas") && refused[1].contains("vendor.tier"),
            "{refused:?}"
        );
    }
}
