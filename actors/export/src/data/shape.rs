//! The type of `data`, and the one rule by which two types become one.

use serde::{Deserialize, Serialize};

use super::numbers::{DIGITS_MAX, Numbers};

/// What lies deeper than this is kept as JSON text.
pub(super) const DEPTH_MAX: usize = 16;

/// Any value may also be null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shape {
    /// Nothing else has been seen.
    Null,
    Bool,
    Int32,
    Int64,
    UInt64,
    Float32,
    Float64,
    /// Precision and scale.
    Decimal(u8, u8),
    /// Inferred numbers, whose type may still widen.
    Numbers(Numbers),
    Text,
    Bytes,
    Date,
    Time(Unit),
    /// An instant, in UTC.
    Timestamp(Unit),
    /// A date and time with no zone.
    LocalTimestamp(Unit),
    /// Anything, as its JSON text.
    Json,
    List(Box<Shape>),
    /// From strings.
    Map(Box<Shape>),
    Struct(Vec<Member>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The field's name in Arrow. It differs from its neighbours' in more than case, which SQL folds.
    pub name: String,
    /// Its key in values, and then any others that it has had. A struct's [map](has_map) has none.
    pub keys: Vec<String>,
    pub shape: Shape,
    /// Whether a value that lacks it, or has null there, does not fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// The JSON that stands in where it is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Whether files have been written with it, so that its type may only widen.
    #[serde(skip)]
    pub settled: bool,
}

impl Member {
    pub(super) fn new(key: &str, shape: Shape) -> Self {
        Self {
            name: String::new(),
            keys: vec![key.into()],
            shape,
            required: false,
            default: None,
            settled: false,
        }
    }

    /// Names it and adds it.
    pub(super) fn join(mut self, members: &mut Vec<Self>) {
        self.name = free_name(&self.keys[0], members);
        members.push(self);
    }
}

fn free_name(key: &str, members: &[Member]) -> String {
    let stem = if key.is_empty() { "_".into() } else { key.replace('\0', "_") };
    let is_taken = |name: &str| members.iter().any(|member| member.name.eq_ignore_ascii_case(name));
    let (mut name, mut number) = (stem.clone(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}_{number}");
    }
    name
}

/// Whether the last member is a map of the whole object. A struct that is in files cannot become a map, since no
/// reader would take the old files with the new, so it gains this member instead, and no other after it.
pub(super) fn has_map(members: &[Member]) -> bool {
    members.last().is_some_and(|member| member.keys.is_empty())
}

/// The member with a key. It is looked for at `likely` first, since most values list their fields alike.
pub(super) fn find(members: &[Member], key: &str, likely: usize) -> Option<usize> {
    let is_own = |member: &Member| member.keys.first().is_some_and(|own| own == key);
    if members.get(likely).is_some_and(is_own) {
        return Some(likely);
    }
    let has = |member: &Member| member.keys.iter().any(|known| known == key);
    members.iter().position(is_own).or_else(|| members.iter().position(has))
}

impl Shape {
    /// Widens this to hold `new` too. Where no type holds both, it becomes JSON text. If it is `settled` it stays
    /// as it is there instead, and the first such field is returned.
    pub fn merge(&mut self, new: Self, settled: bool) -> Option<String> {
        use Shape::*;
        let wider = match (&mut *self, new) {
            (_, Null) | (Json, _) => return None,
            (Null, new) => Some(new),
            (List(old), List(new)) | (Map(old), Map(new)) => return old.merge(*new, settled),
            (Struct(old), Struct(new)) => return merge_members(old, new),
            (Numbers(old), Numbers(new)) => {
                let both = old.with(new);
                let is_readable_as_before = match (old.shape(), both.shape()) {
                    (before, Json) => before == Json,
                    (Float64, now) => now == Float64,
                    // DuckDB would round the new values to the old files' scale.
                    (Decimal(_, before), Decimal(_, now)) => before == now,
                    _ => true,
                };
                (!settled || is_readable_as_before).then_some(Numbers(both))
            }
            (old, new) if *old == new => return None,
            (Int64, Int32) | (Float64, Int32 | Int64 | Float32) => return None,
            (Int32, Int64) => Some(Int64),
            (Int32 | Int64 | Float32, Float64) | (Int32 | Int64, Float32) | (Float32, Int32 | Int64) => {
                Some(Float64)
            }
            // A version that only adds or drops the meaning of a number.
            (Date | Time(_) | Timestamp(_) | LocalTimestamp(_), Int32 | Int64) => return None,
            (Int32 | Int64, new @ (Date | Time(_) | Timestamp(_) | LocalTimestamp(_))) if !settled => {
                Some(new)
            }
            (Time(old), Time(new)) if !settled => Some(Time(new.max(*old))),
            (Timestamp(old), Timestamp(new)) if !settled => Some(Timestamp(new.max(*old))),
            (LocalTimestamp(old), LocalTimestamp(new)) if !settled => Some(LocalTimestamp(new.max(*old))),
            (Decimal(precision, scale), Decimal(new_precision, new_scale)) => {
                let whole = precision.saturating_sub(*scale).max(new_precision.saturating_sub(new_scale));
                let scale = new_scale.max(*scale);
                (whole + scale <= DIGITS_MAX).then_some(Decimal(whole + scale, scale))
            }
            _ => None,
        };
        if wider.is_none() && settled {
            return Some(String::new());
        }
        *self = wider.unwrap_or(Json);
        None
    }

    /// Marks what is here as written to files.
    pub fn settled(mut self) -> Self {
        self.each_member(&mut |member| member.settled = true);
        self
    }

    /// So that a row of one type of record does not get the defaults of another's fields.
    pub fn drop_defaults(&mut self) {
        self.each_member(&mut |member| member.default = None);
    }

    /// How many fields it has, at all levels.
    pub fn fields(&self) -> usize {
        match self {
            Self::List(inner) | Self::Map(inner) => inner.fields(),
            Self::Struct(members) => members.iter().map(|member| 1 + member.shape.fields()).sum(),
            _ => 0,
        }
    }

    pub(super) fn each_member(&mut self, visit: &mut impl FnMut(&mut Member)) {
        match self {
            Self::List(inner) | Self::Map(inner) => inner.each_member(visit),
            Self::Struct(members) => members.iter_mut().for_each(|member| {
                visit(member);
                member.shape.each_member(visit);
            }),
            _ => {}
        }
    }

    /// The paths at and below `path` that hold JSON text.
    pub fn json_fields(&self, path: &str) -> Vec<String> {
        match self {
            Self::Json => vec![path.into()],
            Self::Numbers(numbers) => numbers.shape().json_fields(path),
            Self::List(inner) | Self::Map(inner) => inner.json_fields(&format!("{path}[]")),
            Self::Struct(members) => members
                .iter()
                .flat_map(|member| member.shape.json_fields(&format!("{path}.{}", member.name)))
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// A member is required only if both sides require it. The newer side's name and default win.
fn merge_members(members: &mut Vec<Member>, new: Vec<Member>) -> Option<String> {
    let was_required: Vec<_> =
        members.iter_mut().map(|member| std::mem::take(&mut member.required)).collect();
    let own_keys: Vec<_> = new.iter().map(|member| member.keys[0].clone()).collect();
    let mut conflict = None;
    for (likely, mut new) in new.into_iter().enumerate() {
        // An alias that is also the key of a neighbour does not name this member's past.
        let aliases = new.keys.split_off(1);
        new.keys.extend(aliases.into_iter().filter(|alias| !own_keys.contains(alias)));
        let Some(at) = new.keys.iter().find_map(|key| find(&members[..was_required.len()], key, likely))
        else {
            Member { required: false, ..new }.join(members);
            continue;
        };
        if !members[at].settled && !members[at].keys.contains(&new.keys[0]) {
            members[at].name.clear();
            members[at].name = free_name(&new.keys[0], members);
        }
        let member = &mut members[at];
        new.keys.retain(|key| !member.keys.contains(key));
        member.keys.extend(new.keys);
        (member.required, member.default) =
            (was_required[at] && new.required, new.default.or(member.default.take()));
        if let Some(below) = member.shape.merge(new.shape, member.settled) {
            conflict.get_or_insert(format!(".{}{below}", member.name));
        }
    }
    conflict
}
