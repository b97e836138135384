//! How many copies commit an entry.
//!
//! Recovering a ledger takes `replicas − quorum + 1` of its nodes. So with a quorum below a majority, losing fewer
//! than half of them can lose confirmed messages and keep a partition from loading. The quorum is therefore at
//! least a majority, unless a request chose a lower one for these very replicas.
//!
//! | Set | In force |
//! |---|---|
//! | `replicas` 3 and `min_ack_quorum` 1, which is Kafka's `min.insync.replicas` | 2 |
//! | `replicas` 5 alone, under a default or a namespace with a quorum of 2 | 3 |
//! | `replicas` 3 and `ack_quorum` 1 | 1 |
//! | the same, stored by a release that put `min.insync.replicas` into `ack_quorum` | 2 |

use geminga_protocol::policy::{EffectivePolicies, PolicyChange};

use crate::Definition;

/// The quorum in force. `policies` is what a line of definitions, tenant first, sets or inherits.
pub(crate) fn in_force<'a>(
    policies: &EffectivePolicies,
    lineage: impl IntoIterator<Item = &'a Definition>,
) -> u8 {
    let sets_copies = |level: &&Definition| level.policies.ack_quorum.or(level.policies.replicas).is_some();
    let nearest = lineage.into_iter().filter(sets_copies).last();
    let is_chosen =
        nearest.is_some_and(|level| level.quorum_is_chosen && level.policies.ack_quorum.is_some());
    let least = if is_chosen { 1 } else { policies.replicas / 2 + 1 };
    policies.ack_quorum.max(policies.min_ack_quorum).max(least).min(policies.replicas)
}

/// Notes whether the quorum of a definition, to which `change` has been applied, was chosen for its replicas.
pub(crate) fn note_choice(definition: &mut Definition, change: &PolicyChange) {
    if change.set.ack_quorum.is_some() {
        definition.quorum_is_chosen = true;
    } else if change.set.replicas.is_some() || definition.policies.ack_quorum.is_none() {
        definition.quorum_is_chosen = false;
    }
}
