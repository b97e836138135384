//! A definition's settings by name, and which of two values of a policy keeps more.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::access::Right;
use geminga_protocol::policy::{EffectivePolicies, Policies};
use serde::Serialize;
use serde_json::Value;

use crate::Definition;

/// The policies that version 0.1 knows. It drops any other from a record that it rewrites.
const FIRST_POLICIES: [&str; 26] = [
    "regions",
    "source_regions",
    "unshipped_bytes",
    "unshipped_action",
    "replicas",
    "ack_quorum",
    "retention_ms",
    "retention_bytes",
    "ledger_bytes",
    "ledger_age_ms",
    "ttl_ms",
    "backlog_bytes",
    "backlog_action",
    "publish_messages_per_s",
    "publish_bytes_per_s",
    "dispatch_messages_per_s",
    "dispatch_bytes_per_s",
    "unacked_messages",
    "chunk_expiry_ms",
    "compaction_bytes",
    "compacted_expires",
    "auto_create",
    "auto_create_partitions",
    "deduplication",
    "schema_compatibility",
    "schema_auto_update",
];

/// The threshold of a topic that is compacted beside its log because a merge left no other safe choice.
const COMPACTION_BYTES: u64 = 64 << 20;

/// The value of one setting.
pub type Setting = Value;

/// What is set at one level, or in force there: each policy under its name, each role's rights under
/// [`Settings::ROLE`] and its name, each group's configs under [`Settings::GROUP`] and its name, and
/// [`Settings::ALLOWED_REGIONS`]. The values are as in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    /// What the name of a role's rights starts with.
    pub const ROLE: &str = "role ";
    /// What the name of a group's configs starts with.
    pub const GROUP: &str = "group ";
    /// The name of the regions that a tenant may use.
    pub const ALLOWED_REGIONS: &str = "allowed_regions";

    pub(crate) fn of(definition: &Definition) -> Self {
        let mut settings = Self::from(&definition.policies);
        settings.set(Self::ALLOWED_REGIONS, definition.allowed_regions.as_ref().map(json));
        for (role, rights) in &definition.grants {
            settings.set(&format!("{}{role}", Self::ROLE), Some(json(rights)));
        }
        for (group, configs) in &definition.group_configs {
            settings.set(&format!("{}{group}", Self::GROUP), Some(json(configs)));
        }
        settings
    }

    /// Makes these a definition's settings.
    pub fn store_in(&self, definition: &mut Definition) {
        let roles = self.0.iter().filter_map(|(name, rights)| Some((name.strip_prefix(Self::ROLE)?, rights)));
        let policies = self.0.iter().filter(|(name, _)| Self::is_policy(name));
        let copies = (definition.policies.replicas, definition.policies.ack_quorum);
        definition.policies = typed(policies.map(|(name, value)| (name.as_str(), value.clone())).collect());
        // A quorum that comes about by a merge was chosen by nobody, so it is at least a majority.
        definition.quorum_is_chosen &=
            copies == (definition.policies.replicas, definition.policies.ack_quorum);
        definition.grants = typed(roles.map(|(role, rights)| (role, rights.clone())).collect());
        let groups = self.0.iter().filter_map(|(name, set)| Some((name.strip_prefix(Self::GROUP)?, set)));
        definition.group_configs = groups.map(|(group, set)| (group.into(), typed(set.clone()))).collect();
        definition.allowed_regions = self.get(Self::ALLOWED_REGIONS).cloned().map(typed);
    }

    /// Whether a name is a policy's.
    pub fn is_policy(name: &str) -> bool {
        name != Self::ALLOWED_REGIONS && !name.starts_with(Self::ROLE) && !name.starts_with(Self::GROUP)
    }

    /// Whether version 0.1 knows the setting of this name.
    pub fn is_of_first_version(name: &str) -> bool {
        name == Self::ALLOWED_REGIONS || name.starts_with(Self::ROLE) || FIRST_POLICIES.contains(&name)
    }

    /// Whether nothing is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One value, if it is set.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Sets a value that was read from other settings under the same name, or unsets it.
    pub fn set(&mut self, name: &str, value: Option<Value>) {
        match value {
            Some(value) => self.0.insert(name.into(), value),
            None => self.0.remove(name),
        };
    }

    /// These, overridden by what a nearer level sets.
    #[must_use]
    pub fn with(&self, nearer: &Self) -> Self {
        Self(self.0.iter().chain(&nearer.0).map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// The names under which the two differ.
    pub fn differences(&self, other: &Self) -> BTreeSet<String> {
        self.0
            .keys()
            .chain(other.0.keys())
            .filter(|name| self.get(name) != other.get(name))
            .cloned()
            .collect()
    }

    /// What must be set on a topic so that it keeps as much under the policies `after` as under those `before`.
    pub fn shortfall(before: &Self, after: &Self) -> BTreeMap<String, Value> {
        let needed = |name: String| {
            let now = after.get(&name)?;
            let most = Self::keeping_most(&name, before.get(&name)?, now)?;
            (most != *now).then_some((name, most))
        };
        let mut needed: BTreeMap<_, _> = before.differences(after).into_iter().filter_map(needed).collect();
        // Compacting in place erases old values, and not compacting lets keys expire. Compacting beside the log does
        // neither.
        let is_in_place =
            |settings: &Self| settings.get("compaction_in_place").is_some_and(|value| value == true);
        if is_in_place(before) != is_in_place(after)
            && !after.get("compaction_bytes").is_some_and(Value::is_u64)
        {
            needed.entry("compaction_bytes".into()).or_insert(COMPACTION_BYTES.into());
        }
        needed
    }

    /// The value of a policy that keeps all that either of two would, which is `second` if that does. It is
    /// `None` for a policy by which nothing is erased, skipped or copied less.
    pub fn keeping_most(name: &str, first: &Value, second: &Value) -> Option<Value> {
        let amount = |value: &Value| value.as_u64().unwrap_or(u64::MAX);
        let regions = |value: &Value| typed::<BTreeSet<String>>(value.clone());
        let first_keeps_more = match name {
            "retention_ms" | "retention_bytes" | "ttl_ms" | "backlog_bytes" | "unshipped_bytes"
            | "chunk_expiry_ms" | "trash_ms" | "replicas" | "ack_quorum" | "min_ack_quorum" => {
                amount(first) > amount(second)
            }
            "compaction_lag_min_ms" | "compaction_lag_max_ms" | "tombstone_retention_ms" => {
                amount(first) > amount(second)
            }
            "group_retention_ms" => amount(first) > amount(second),
            "backlog_action" => first == "refuse",
            "unshipped_action" => first == "hold",
            "compacted_expires" | "compaction_in_place" => first == false,
            // Compaction erases nothing. It is what keeps each key's latest value past the retention.
            "compaction_bytes" => first.is_u64() && !second.is_u64(),
            // No sources at all means that every region is one.
            "source_regions" if regions(first).is_empty() || regions(second).is_empty() => {
                regions(first).is_empty()
            }
            "regions" | "source_regions" => return Some(json(&(&regions(first) | &regions(second)))),
            _ => return None,
        };
        Some(if first_keeps_more { first } else { second }.clone())
    }

    /// The rights that both of two values give a role, if there are any.
    pub fn common_rights(first: Option<&Value>, second: Option<&Value>) -> Option<Value> {
        let given = |rights: Option<&Value>| {
            let rights: BTreeSet<Right> = rights.cloned().map(typed).unwrap_or_default();
            if rights.contains(&Right::Admin) { Right::ALL.iter().copied().collect() } else { rights }
        };
        let common = &given(first) & &given(second);
        (!common.is_empty()).then(|| json(&common))
    }

    /// A checksum of what version 0.1 sees of them.
    pub(crate) fn digest(&self) -> u32 {
        let seen: Vec<_> = self.0.iter().filter(|(name, _)| Self::is_of_first_version(name)).collect();
        crc_fast::crc32_iscsi(json(&seen).to_string().as_bytes())
    }
}

impl From<&Policies> for Settings {
    fn from(policies: &Policies) -> Self {
        Self(typed(json(policies)))
    }
}

impl From<&EffectivePolicies> for Settings {
    fn from(policies: &EffectivePolicies) -> Self {
        Self(typed(json(policies)))
    }
}

fn json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("settings can be written as JSON")
}

fn typed<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a setting holds only what was written from its own type")
}
