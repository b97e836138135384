//! What members subscribe to, and the topics that this comes to.

use std::collections::{BTreeMap, BTreeSet};

use regex::{Regex, RegexBuilder};

use super::TopicUuid;
use crate::{Answer, GroupError};

const PATTERN_BYTES_MAX: usize = 16 << 10;
const COMPILED_BYTES_MAX: usize = 1 << 20;
/// What a name costs apart from its text.
const NAME_BYTES: usize = 64;
/// What a partition costs: a group has it in a target, in an assignment and among those that are held.
const PARTITION_BYTES: usize = 32;

/// A regular expression that a topic's whole name has to match.
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Answer<Self> {
        if text.len() > PATTERN_BYTES_MAX {
            return Err(GroupError::InvalidPattern(format!("it is over {PATTERN_BYTES_MAX} bytes")));
        }
        let compile = |text: &str| {
            let compiled = RegexBuilder::new(text).size_limit(COMPILED_BYTES_MAX).build();
            compiled.map_err(|error| GroupError::InvalidPattern(error.to_string()))
        };
        // `a)|(b` is no pattern, though it would be one between the brackets.
        compile(text)?;
        compile(&format!("^(?:{text})$")).map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// What one member reads. Names are those within the namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    pub names: BTreeSet<String>,
    pub pattern: Option<String>,
}

impl Subscription {
    pub fn bytes(&self) -> usize {
        self.names.iter().chain(&self.pattern).map(|name| NAME_BYTES + name.len()).sum()
    }
}

/// What has to be looked up for some subscriptions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub names: BTreeSet<String>,
    pub patterns: BTreeSet<String>,
}

impl<'a> FromIterator<&'a Subscription> for Wanted {
    fn from_iter<I: IntoIterator<Item = &'a Subscription>>(subscriptions: I) -> Self {
        let mut wanted = Self::default();
        for subscription in BTreeSet::from_iter(subscriptions) {
            wanted.names.extend(subscription.names.iter().cloned());
            wanted.patterns.extend(subscription.pattern.clone());
        }
        wanted
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicShape {
    pub uuid: TopicUuid,
    pub partitions: u32,
}

/// What a lookup of a [`Wanted`] has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topics {
    /// Each name that was wanted or matched, with its topic if there is one.
    pub by_name: BTreeMap<String, Option<TopicShape>>,
    /// The names that each pattern matches.
    pub matches: BTreeMap<String, BTreeSet<String>>,
}

impl Topics {
    /// Whether all of a subscription was looked up.
    pub fn covers(&self, subscription: &Subscription) -> bool {
        subscription.names.iter().all(|name| self.by_name.contains_key(name))
            && subscription.pattern.iter().all(|pattern| self.matches.contains_key(pattern))
    }

    /// The names that a subscription gives or matches. One may come twice.
    pub fn names_in<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = &'a String> {
        let matched = subscription.pattern.iter().filter_map(|pattern| self.matches.get(pattern));
        subscription.names.iter().chain(matched.flatten())
    }

    /// The topics of a subscription, each with its count of partitions.
    pub fn resolve(&self, subscription: &Subscription) -> BTreeMap<TopicUuid, u32> {
        let shapes = self.names_in(subscription).filter_map(|name| *self.by_name.get(name)?);
        shapes.map(|shape| (shape.uuid, shape.partitions)).collect()
    }

    pub fn names_by_uuid(&self) -> BTreeMap<TopicUuid, &str> {
        self.by_name.iter().filter_map(|(name, shape)| Some((shape.as_ref()?.uuid, name.as_str()))).collect()
    }

    /// What it costs, with the assignments of its partitions.
    pub fn bytes(&self) -> usize {
        let names = self.by_name.keys().chain(self.matches.keys()).chain(self.matches.values().flatten());
        let partitions: usize = self.by_name.values().flatten().map(|shape| shape.partitions as usize).sum();
        names.map(|name| NAME_BYTES + name.len()).sum::<usize>() + PARTITION_BYTES * partitions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        let matched =
            |pattern| ["ab", "abc", "cab", "c"].map(|name| Pattern::new(pattern).unwrap().matches(name));
        assert_eq!(matched("ab|c"), [true, false, false, true]);
        assert_eq!(matched("(^ab.*)"), [true, true, false, false]);
        for refused in ["a)|(b", "[", "(a{1000}){1000}", &"a".repeat(PATTERN_BYTES_MAX + 1)] {
            assert!(matches!(Pattern::new(refused), Err(GroupError::InvalidPattern(_))));
        }
    }
}
