//! What to do when a region's definition and the instance's differ, and neither is deleted.
//!
//! The newer of two copies replaces the older, whichever store has it. That carries an operator's change to every
//! region, and mends a global store that has come back empty or old. Where neither is the newer they are merged,
//! setting by setting, and a merge takes the side on which nothing is lost.

use std::collections::BTreeSet;

use geminga_catalog::{Definition, Relation, Setting, Settings, Shape};

/// One step towards agreement.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Agreed,
    PutLocal(Outcome),
    PutGlobal(Outcome),
}

/// What both stores are to have.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub definition: Definition,
    /// The settings that a merge has decided and no operator. They must cost this region's topics nothing.
    pub merged: BTreeSet<String>,
}

/// What a merge depends on, apart from the two definitions.
#[derive(Debug, Default)]
pub(super) struct Circumstances {
    /// For a topic, the policies that it inherits.
    pub inherited: Settings,
    /// For a tenant or a namespace, whether there are topics below it in the region, and in the instance.
    pub we_have_topics: bool,
    pub they_have_topics: bool,
}

/// Whether there is nothing to do for the two, which is nearly always so.
pub(super) fn agree(ours: &Definition, theirs: &Definition) -> bool {
    if ours.schemas.clashes_with(&theirs.schemas) {
        return !ours.shared;
    }
    !theirs.ancestry.is_empty() && *ours == under_id_of(ours, theirs.clone())
}

/// Whether a joining region's tenant or namespace cannot be merged with the instance's of that name.
///
/// Rights hold for all the topics there. So if the two give different ones, any result would open the region's
/// topics to a role that could not reach them, or lock a role out that could. Only an operator can choose.
pub(super) fn stays_apart(ours: &Definition, theirs: &Definition, circumstances: &Circumstances) -> bool {
    let differ = ours.grants != theirs.grants || ours.allowed_regions != theirs.allowed_regions;
    differ && circumstances.we_have_topics && !is_unused(theirs, circumstances)
}

/// Whether the instance has neither topics nor rights in a tenant or a namespace.
fn is_unused(theirs: &Definition, circumstances: &Circumstances) -> bool {
    !circumstances.they_have_topics && !has_had_rights(theirs) && theirs.allowed_regions.is_none()
}

/// A region's definition, for a global store that has none. `edit` is a random number.
pub(super) fn offer(ours: &Definition, edit: u64) -> Definition {
    let topic = ours.topic.map(|shape| Shape { id: shape.incarnation, ..shape });
    let mut offered = Definition { topic, shared: true, ..ours.clone() };
    if offered.ancestry.is_empty() {
        offered.note_merge(BTreeSet::new(), edit);
    }
    offered
}

/// The two are one thing. The region keeps its data, and both keep every partition and schema.
pub(super) fn step(
    ours: &Definition,
    theirs: &Definition,
    relation: Relation,
    circumstances: &Circumstances,
    edit: u64,
) -> Step {
    // Messages name their schemas by number, so two topics that number them differently are not one.
    let Some(schemas) = ours.schemas.join(&theirs.schemas) else {
        let apart =
            Outcome { definition: Definition { shared: false, ..ours.clone() }, merged: BTreeSet::new() };
        return if ours.shared { Step::PutLocal(apart) } else { Step::Agreed };
    };
    let Outcome { mut definition, merged } = match relation {
        Relation::Same | Relation::Older => {
            Outcome { definition: theirs.clone(), merged: theirs.ancestry.merged_since(&ours.ancestry) }
        }
        Relation::Newer => Outcome { definition: ours.clone(), merged: BTreeSet::new() },
        Relation::Forked | Relation::Unrelated => merge(ours, theirs, relation, circumstances, edit),
    };
    definition.shared = true;
    definition.schemas = schemas;
    definition.topic = theirs.topic;
    // Version 0.1 drops this list from a record that it rewrites.
    if ours.incarnation() == theirs.incarnation() && theirs.restored_from.is_empty() {
        definition.restored_from.clone_from(&ours.restored_from);
    } else {
        definition.restored_from.clone_from(&theirs.restored_from);
    }
    if let (Some(ours), Some(shape)) = (ours.topic, &mut definition.topic) {
        shape.partitions = shape.partitions.max(ours.partitions);
        shape.partitioned |= ours.partitioned;
    }
    if definition != *theirs {
        return Step::PutGlobal(Outcome { definition, merged });
    }
    let definition = under_id_of(ours, definition);
    if definition == *ours { Step::Agreed } else { Step::PutLocal(Outcome { definition, merged }) }
}

fn under_id_of(ours: &Definition, mut definition: Definition) -> Definition {
    if let (Some(ours), Some(shape)) = (ours.topic, &mut definition.topic) {
        shape.id = ours.id;
    }
    definition
}

fn merge(
    ours: &Definition,
    theirs: &Definition,
    relation: Relation,
    circumstances: &Circumstances,
    edit: u64,
) -> Outcome {
    let (here, there) = (ours.settings(), theirs.settings());
    let changed_here = ours.ancestry.changed_since(&theirs.ancestry);
    let changed_there = theirs.ancestry.changed_since(&ours.ancestry);
    let contest = Contest { ours, theirs, relation, circumstances };
    let (mut settings, mut contested) = (there.clone(), BTreeSet::new());
    for name in here.differences(&there) {
        let (our_value, their_value) = (here.get(&name), there.get(&name));
        match (relation, changed_here.contains(&name), changed_there.contains(&name)) {
            (Relation::Forked, true, false) => settings.set(&name, our_value.cloned()),
            (Relation::Forked, false, true) => {}
            _ => {
                settings.set(&name, contest.decide(&name, our_value, their_value));
                contested.insert(name);
            }
        }
    }
    let mut definition = theirs.clone();
    settings.store_in(&mut definition);
    // Other regions may hold our edits too, and must find that the result has had them.
    let brings_edits = ours.shared && !ours.ancestry.is_empty();
    if brings_edits || relation == Relation::Forked {
        definition.ancestry.absorb(&ours.ancestry);
    }
    if definition != *theirs || definition.ancestry.is_empty() {
        let mut decided = contested.clone();
        if relation == Relation::Unrelated {
            decided.retain(|name| settings.get(name) != there.get(name));
        }
        definition.note_merge(decided, edit);
    }
    contested.extend(theirs.ancestry.merged_since(&ours.ancestry));
    Outcome { definition, merged: contested }
}

/// Two values of one setting, of which neither is known to be the later.
struct Contest<'a> {
    ours: &'a Definition,
    theirs: &'a Definition,
    relation: Relation,
    circumstances: &'a Circumstances,
}

impl Contest<'_> {
    fn decide(&self, name: &str, ours: Option<&Setting>, theirs: Option<&Setting>) -> Option<Setting> {
        if name.starts_with(Settings::GROUP) {
            return theirs.or(ours).cloned();
        }
        // A joining region gets here only if one side has no topics that rights could be changed for.
        if !Settings::is_policy(name) && self.relation == Relation::Unrelated && !self.ours.shared {
            return if is_unused(self.theirs, self.circumstances) { ours } else { theirs }.cloned();
        }
        if name == Settings::ALLOWED_REGIONS {
            return common_regions(ours, theirs);
        }
        if !Settings::is_policy(name) {
            return self.rights(ours, theirs);
        }
        // Above a topic a setting beats a default, and the topics that had the default are given it as their own.
        // A topic has nothing below it to do that with, so there the values in force are compared.
        let inherited = self.circumstances.inherited.get(name).filter(|_| self.ours.topic.is_some());
        let in_force = ours.or(inherited).zip(theirs.or(inherited));
        match in_force.and_then(|(ours, theirs)| Settings::keeping_most(name, ours, theirs)) {
            Some(most) if theirs.is_none() && Some(&most) == inherited && ours != inherited => None,
            Some(most) => Some(most),
            None if name == "kafka_configs" => configs_of_both(ours, theirs),
            None => theirs.or(ours).cloned(),
        }
    }

    /// A role keeps what both sides give it.
    fn rights(&self, ours: Option<&Setting>, theirs: Option<&Setting>) -> Option<Setting> {
        // A new region has put its untouched namespace in a global store that was lost.
        let is_untouched = !self.theirs.ancestry.is_empty() && !has_had_rights(self.theirs);
        if self.relation == Relation::Unrelated && is_untouched {
            return ours.cloned();
        }
        Settings::common_rights(ours, theirs)
    }
}

/// Each of Kafka's configs is a setting by itself, so one that only a single side has is kept.
fn configs_of_both(ours: Option<&Setting>, theirs: Option<&Setting>) -> Option<Setting> {
    let (Some(Setting::Object(here)), Some(Setting::Object(there))) = (ours, theirs) else {
        return theirs.or(ours).cloned();
    };
    Some(Setting::Object(here.clone().into_iter().chain(there.clone()).collect()))
}

fn common_regions(ours: Option<&Setting>, theirs: Option<&Setting>) -> Option<Setting> {
    let (Some(Setting::Array(here)), Some(Setting::Array(there))) = (ours, theirs) else {
        return theirs.or(ours).cloned();
    };
    let common: Vec<_> = there.iter().filter(|region| here.contains(region)).cloned().collect();
    if common.is_empty() { theirs.cloned() } else { Some(Setting::Array(common)) }
}

fn has_had_rights(definition: &Definition) -> bool {
    let changed = definition.ancestry.changed_since(&Default::default());
    !definition.grants.is_empty() || changed.iter().any(|name| name.starts_with(Settings::ROLE))
}
