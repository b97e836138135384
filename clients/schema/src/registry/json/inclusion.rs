//! Whether one JSON Schema takes every value that another does.
//!
//! That cannot be decided in general, so what cannot be shown is refused. An object is open unless it says otherwise:
//! `{"properties": {"a": ...}}` allows any `b`, so a version that gives `b` a type cannot read it.
//!
//! Two leniencies are Confluent's. A property may become required if it has a default, and `oneOf` may gain a branch
//! that overlaps another.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regex_lite::{Regex, RegexBuilder};

use super::*;
use crate::COMPARISONS_MAX;

/// How many choices among branches may be open at once. Each takes a frame of the stack.
const CHOICES_MAX: usize = 100;
/// The largest compiled pattern. Matching takes the product of this and the name's length.
const PATTERN_BYTES_MAX: usize = 16 << 10;
/// What compiling one counts for.
const PATTERN_WORK: usize = 200;

impl Graph {
    pub fn can_read(&self, writer: &Self, steps: &mut usize) -> Why {
        let mut proof = Proof {
            graphs: [self, writer],
            assumed: HashSet::new(),
            trail: Vec::new(),
            patterns: BTreeMap::new(),
            work: 0,
        };
        let claim = Claim { read: self.root, written: writer.root, types: EVERY_TYPE, is_reversed: false };
        let proven = proof.prove((claim, None), 0);
        *steps = proof.work;
        proof.charge(0).and(proven)
    }
}

/// That one node takes all the values of some types that another takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Claim {
    read: NodeId,
    written: NodeId,
    types: Types,
    /// Whether `read` is in the writer's graph, as it is beneath a `not`.
    is_reversed: bool,
}

impl Claim {
    /// The claim about two schemas of a value within this one's.
    fn inner(self, read: NodeId, written: NodeId) -> Self {
        Self { read, written, types: EVERY_TYPE, ..self }
    }

    fn reversed(self, read: NodeId, written: NodeId) -> Self {
        Self { read: written, written: read, types: EVERY_TYPE, is_reversed: !self.is_reversed }
    }
}

/// A claim, and the property that it is about.
type Goal<'a> = (Claim, Option<&'a str>);

struct Proof<'a> {
    graphs: [&'a Graph; 2],
    /// The claims that are proven or being proven. Meeting one again is how a schema that contains itself ends.
    assumed: HashSet<Claim>,
    /// The same in order, so that those of a branch that fails can be taken back.
    trail: Vec<Claim>,
    patterns: BTreeMap<&'a str, Option<Regex>>,
    work: usize,
}

impl<'a> Proof<'a> {
    fn charge(&mut self, work: usize) -> Why {
        self.work += work;
        if self.work > COMPARISONS_MAX { Err("the two are too intricate to compare".into()) } else { Ok(()) }
    }

    fn prove(&mut self, goal: Goal<'a>, choices: usize) -> Why {
        let mut due = vec![goal];
        while let Some(goal @ (claim, _)) = due.pop() {
            self.charge(if choices > CHOICES_MAX { COMPARISONS_MAX } else { 1 })?;
            if claim.read != ANYTHING && claim.written != NOTHING && self.assumed.insert(claim) {
                self.trail.push(claim);
                let before = due.len();
                self.step(goal, choices, &mut due)?;
                self.charge(due.len() - before)?;
            }
        }
        Ok(())
    }

    /// Checks the outermost level of a claim, and adds what else it takes to `due`.
    fn step(&mut self, (claim, place): Goal<'a>, choices: usize, due: &mut Vec<Goal<'a>>) -> Why {
        let [reader, writer] =
            [claim.is_reversed, !claim.is_reversed].map(|side| self.graphs[usize::from(side)]);
        let reading = move |read: &NodeId| (Claim { read: *read, ..claim }, place);
        let writing = move |written: &NodeId| (Claim { written: *written, ..claim }, place);
        let placed = |why: &str| match place {
            Some(name) => format!("in property {name:.100}, {why}"),
            None => why.into(),
        };
        match (&reader.nodes[claim.read], &writer.nodes[claim.written]) {
            (Node::All(parts), _) => due.extend(parts.iter().map(reading)),
            (_, Node::All(parts)) if parts.len() == 1 => due.extend(parts.iter().map(writing)),
            (Node::Either { is_exclusive: true, .. }, Node::Either { is_exclusive: false, branches })
                if branches.len() > 1 =>
            {
                return Err(placed("anyOf has become oneOf"));
            }
            (_, Node::Either { branches, .. }) => due.extend(branches.iter().map(writing)),
            (_, Node::Plain(written)) if written.types() & claim.types == 0 => {}
            (Node::Either { branches, .. }, Node::Plain(written)) => {
                let types = written.types() & claim.types;
                let chosen = self.choose(branches.iter().map(reading), choices);
                if chosen.is_err() && types.count_ones() > 1 {
                    // Each type may have a branch of its own.
                    let each = (0..Types::BITS).map(|bit| types & (1 << bit)).filter(|types| *types != 0);
                    due.extend(each.map(|types| (Claim { types, ..claim }, place)));
                } else {
                    chosen?;
                }
            }
            (Node::Either { branches, .. }, Node::All(parts)) => {
                self.choose(parts.iter().map(writing).chain(branches.iter().map(reading)), choices)?;
            }
            (Node::Either { branches, .. }, Node::Not(_)) => {
                self.choose(branches.iter().map(reading), choices)?
            }
            (_, Node::All(parts)) => self.choose(parts.iter().chain([&ANYTHING]).map(writing), choices)?,
            (Node::Not(read), Node::Not(written)) => due.push((claim.reversed(*read, *written), place)),
            (Node::Not(read), Node::Plain(written)) => match &reader.nodes[*read] {
                Node::Plain(refused) if refused.types() & written.types() & claim.types == 0 => {}
                _ => return Err(placed("`not` refuses what may have been written")),
            },
            (Node::Plain(_), Node::Not(_)) => due.push(writing(&ANYTHING)),
            (Node::Plain(read), Node::Plain(written)) => {
                self.charge(width(read) + width(written))?;
                let claim = Claim { types: written.types() & claim.types, ..claim };
                scalars(read, written, claim.types).map_err(|why| placed(&why))?;
                within((claim, place), read, written, due).map_err(|why| placed(&why))?;
                if claim.types & OBJECT != 0 {
                    self.properties(claim, [read, written], choices, due)?;
                }
            }
        }
        Ok(())
    }

    /// Proves one of some goals. If none holds, the reason is that of the one which got furthest.
    fn choose(&mut self, goals: impl Iterator<Item = Goal<'a>>, choices: usize) -> Why {
        let mut furthest = (0, "nothing is allowed".to_owned());
        for goal in goals {
            let (mark, before) = (self.trail.len(), self.work);
            let Err(why) = self.prove(goal, choices + 1) else { return Ok(()) };
            for claim in self.trail.drain(mark..) {
                self.assumed.remove(&claim);
            }
            self.charge(0)?;
            if self.work - before > furthest.0 {
                furthest = (self.work - before, why);
            }
        }
        Err(furthest.1)
    }

    fn properties(
        &mut self,
        claim: Claim,
        [read, written]: [&'a Plain; 2],
        choices: usize,
        due: &mut Vec<Goal<'a>>,
    ) -> Why {
        let names: BTreeSet<_> = read.properties.keys().chain(written.properties.keys()).collect();
        for name in names {
            // A pattern that cannot be compiled is taken to bind the reader, and not the writer.
            let was = self.schemas_of(written, name, false)?[0];
            let is_free = was == ANYTHING && !written.properties.contains_key(name);
            let mut binding = self.schemas_of(read, name, true)?;
            if read.properties.contains_key(name) {
                // Patterns bind a declared property too. One that both have is compared below, for every name.
                let is_new = |pattern: &str| !written.pattern_properties.contains_key(pattern);
                binding.extend(self.matching(read, name, is_new)?.into_iter().map(|(schema, _)| schema));
            }
            for now in binding {
                let goal = (claim.inner(now, was), Some(name.as_str()));
                if !is_free {
                    due.push(goal);
                } else if self.choose([goal].into_iter(), choices).is_err() {
                    return Err(format!(
                        "property {name:.100} is added to an open content model, where it may have been written as \
                         anything: only an object with \"additionalProperties\": false can gain one"
                    ));
                }
            }
        }
        let other = Some("(any other)");
        for (pattern, now) in &read.pattern_properties {
            if let Some(was) = written.pattern_properties.get(pattern) {
                due.push((claim.inner(*now, *was), Some(pattern)));
                continue;
            }
            self.charge(written.pattern_properties.len())?;
            let unnamed = written.pattern_properties.values().chain([&written.additional]);
            due.extend(unnamed.map(|was| (claim.inner(*now, *was), Some(pattern.as_str()))));
        }
        let dropped =
            written.pattern_properties.iter().filter(|(it, _)| !read.pattern_properties.contains_key(*it));
        due.extend(
            dropped.map(|(pattern, was)| (claim.inner(read.additional, *was), Some(pattern.as_str()))),
        );
        due.push((claim.inner(read.additional, written.additional), other));
        Ok(())
    }

    /// The schemas that bind one property, of which there is at least one.
    fn schemas_of(&mut self, object: &'a Plain, name: &str, in_doubt: bool) -> Why<Vec<NodeId>> {
        if let Some(declared) = object.properties.get(name) {
            return Ok(vec![*declared]);
        }
        let mut schemas = Vec::new();
        for (schema, is_sure) in self.matching(object, name, |_| true)? {
            if is_sure {
                schemas.push(schema);
            } else if in_doubt {
                schemas.extend([schema, object.additional]);
            }
        }
        if schemas.is_empty() {
            schemas.push(object.additional);
        }
        Ok(schemas)
    }

    /// The schemas of those wanted patterns that match a name, or with false that cannot be compiled.
    fn matching(
        &mut self,
        object: &'a Plain,
        name: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Why<Vec<(NodeId, bool)>> {
        self.charge(object.pattern_properties.len())?;
        let mut schemas = Vec::new();
        for (pattern, schema) in object.pattern_properties.iter().filter(|(pattern, _)| is_wanted(pattern)) {
            let is_new = !self.patterns.contains_key(pattern.as_str());
            self.charge(1 + name.len() + pattern.len() / 8 + if is_new { PATTERN_WORK } else { 0 })?;
            let compile = || RegexBuilder::new(pattern).size_limit(PATTERN_BYTES_MAX).build().ok();
            match self.patterns.entry(pattern).or_insert_with(compile) {
                Some(regex) if regex.is_match(name) => schemas.push((*schema, true)),
                Some(_) => {}
                None => schemas.push((*schema, false)),
            }
        }
        Ok(schemas)
    }
}

/// What comparing a schema's outermost level costs.
fn width(plain: &Plain) -> usize {
    let dependent = plain.dependent.iter().flat_map(|(name, names)| names.iter().chain([name]));
    let keys = plain.properties.keys().chain(plain.pattern_properties.keys());
    let conditional = plain.conditional.keys().map(|(_, name)| name);
    let texts = plain.values.iter().flatten().chain(&plain.required).chain(&plain.pattern).chain(dependent);
    plain.prefix.len() + texts.chain(keys).chain(conditional).map(|text| 1 + text.len() / 256).sum::<usize>()
}

/// Compares the demands that have no schema within them, on values of these types.
fn scalars(read: &Plain, written: &Plain, types: Types) -> Why {
    if read.excluded == EVERY_TYPE {
        return Err("it may have been written, and is no longer allowed".into());
    }
    if let Some((name, _)) = TYPE_NAMES.iter().find(|(_, bits)| bits & types & read.excluded != 0) {
        return Err(format!("a value of type {name} may have been written, and is not allowed"));
    }
    match (&read.values, &written.values) {
        (Some(known), Some(written)) => {
            if let Some(value) = written.difference(known).next() {
                return Err(format!("{value:.60} is no longer among the values"));
            }
        }
        (Some(_), None) if types != NULL => return Err("only some values are allowed".into()),
        _ => {}
    }
    let stricter = |keyword: &str| Err(format!("{keyword} is new or stricter"));
    if types & NUMBER != 0 {
        for (side, keyword) in ["minimum", "maximum"].into_iter().enumerate() {
            if read.bounds[side].is_some_and(|now| written.bounds[side].is_none_or(|was| now < was)) {
                return stricter(keyword);
            }
        }
        let step = written.multiple_of.or((types & FRACTION == 0).then_some(1.0));
        if read.multiple_of.is_some_and(|now| step.is_none_or(|was| !divides(now, was))) {
            return stricter("multipleOf");
        }
    }
    for (lower, upper, _) in COUNTS.iter().filter(|(.., applies)| applies & types != 0) {
        let least = |plain: &Plain| plain.counts.get(lower).copied().unwrap_or(0);
        let most = |plain: &Plain| plain.counts.get(upper).copied().unwrap_or(u64::MAX);
        if least(read) > least(written) {
            return stricter(lower);
        }
        if most(read) < most(written) {
            return stricter(upper);
        }
    }
    if types & STRING != 0 && read.pattern.is_some() && read.pattern != written.pattern {
        return Err("pattern is new or changed".into());
    }
    if types & ARRAY != 0 && read.is_unique && !written.is_unique {
        return stricter("uniqueItems");
    }
    if types & OBJECT != 0 {
        if let Some(name) =
            read.required.difference(&written.required).find(|name| !read.defaulted.contains(*name))
        {
            return Err(format!(
                "property {name:.100} is required, may not have been written, and has no default"
            ));
        }
        for (name, needed) in &read.dependent {
            if !needed.is_subset(written.dependent.get(name).unwrap_or(&BTreeSet::new())) {
                return Err(format!("property {name:.100} requires more others"));
            }
        }
    }
    Ok(())
}

/// Up to the rounding of decimal fractions.
fn divides(divisor: f64, number: f64) -> bool {
    let quotient = number / divisor;
    quotient.round() >= 1.0 && (quotient - quotient.round()).abs() <= quotient * 4.0 * f64::EPSILON
}

/// Adds the claims about items, and about the schemas that apply only in some cases.
fn within<'a>((claim, place): Goal<'a>, read: &Plain, written: &Plain, due: &mut Vec<Goal<'a>>) -> Why {
    if claim.types & ARRAY != 0 {
        let item = |plain: &Plain, index: usize| plain.prefix.get(index).copied().unwrap_or(plain.items);
        let indexes = 0..=read.prefix.len().max(written.prefix.len());
        due.extend(indexes.map(|index| (claim.inner(item(read, index), item(written, index)), place)));
    }
    match (read.condition, written.condition) {
        (Some(now), Some(was)) => {
            due.extend([(claim.inner(now, was), place), (claim.reversed(now, was), place)])
        }
        (Some(_), None) => return Err("`if` is new".into()),
        (None, _) => {}
    }
    for (key, now) in &read.conditional {
        match written.conditional.get(key) {
            Some(was) => due.push((claim.inner(*now, *was), place)),
            None => return Err(format!("{} is new", key.0)),
        }
    }
    Ok(())
}
