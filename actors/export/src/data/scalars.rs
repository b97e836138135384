//! Reads one JSON value as a number, a time or bytes: exactly, or not at all.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use serde_json::value::RawValue;

use super::json::{self, Kind};
use super::numbers::{Digits, is_integer};
use super::shape::{Shape, Unit};
use crate::rows::READABLE_MILLIS;

const DAY_NANOS: i128 = 86_400_000_000_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

impl Unit {
    fn nanos(self) -> i128 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }
}

/// Also one that is written as `3.0` or `1e3`.
pub(super) fn integer(json: &RawValue) -> Option<i128> {
    json.get().parse().ok().or_else(|| Digits::of(json.get())?.scaled(0))
}

/// The nearest number of the column's width. An integer must come through unrounded.
pub(super) fn float<T: std::str::FromStr + Copy + Into<f64>>(json: &RawValue) -> Option<T> {
    let text = json.get();
    if text.starts_with('"') {
        let word: String = serde_json::from_str(text).ok()?;
        return word.parse().ok().filter(|_| json::NOT_FINITE.iter().any(|(bare, _)| *bare == word));
    }
    let number: T = text.parse().ok()?;
    let is_exact =
        || text.parse().is_ok_and(|integer: i128| number.into() as i128 == integer && integer < i128::MAX);
    (number.into().is_finite() && (!is_integer(text) || is_exact())).then_some(number)
}

/// Avro's JSON has bytes as the characters U+0000 to U+00FF.
pub(super) fn bytes(json: &RawValue) -> Option<Vec<u8>> {
    json::text(json)?.chars().map(|c| c.try_into().ok()).collect()
}

/// A string is Avro's two's complement if the value's own schema has a decimal here, and otherwise digits.
pub(super) fn decimal(json: &RawValue, precision: u8, scale: u8, written: Option<&Shape>) -> Option<i128> {
    let scaled = match (json::kind(json), written) {
        (Kind::Text, Some(Shape::Decimal(_, written_scale))) => {
            let bytes = bytes(json)?;
            let sign = if *bytes.first()? >= 0x80 { -1_i128 } else { 0 };
            let unscaled =
                bytes.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()))?;
            rescale(unscaled, 10_i128.pow(scale.into()), 10_i128.pow((*written_scale).into()))?
        }
        (Kind::Text, _) => Digits::of(&json::text(json)?)?.scaled(scale)?,
        _ => Digits::of(json.get())?.scaled(scale)?,
    };
    (scaled.unsigned_abs() < 10_u128.pow(precision.into())).then_some(scaled)
}

/// `number * times / over`, if that is whole. One of the two divides the other.
fn rescale(number: i128, times: i128, over: i128) -> Option<i128> {
    if times >= over {
        return number.checked_mul(times / over);
    }
    (number % (over / times) == 0).then(|| number / (over / times))
}

/// A date, time or timestamp, in its column's unit. It is given as ISO 8601 text, or as a count of the unit that
/// the value's own schema has, or else the column's. It must lie in the years that readers take.
pub(super) fn moment(json: &RawValue, shape: &Shape, written: Option<&Shape>) -> Option<i128> {
    let unit_nanos = |shape: &Shape| match shape {
        Shape::Date => Some(DAY_NANOS),
        Shape::Time(unit) | Shape::Timestamp(unit) | Shape::LocalTimestamp(unit) => Some(unit.nanos()),
        _ => None,
    };
    let nanos = match json::kind(json) {
        Kind::Text => parse_moment(&json::text(json)?, shape)?,
        _ => integer(json)?.checked_mul(written.and_then(unit_nanos).or(unit_nanos(shape))?)?,
    };
    match shape {
        Shape::Time(_) => rescale(nanos, 1, Unit::Micros.nanos()).filter(|_| (0..DAY_NANOS).contains(&nanos)),
        _ if !READABLE_MILLIS.contains(&nanos.div_euclid(Unit::Millis.nanos()).try_into().ok()?) => None,
        _ => rescale(nanos, 1, unit_nanos(shape)?),
    }
}

/// Nanoseconds since 1970, or since midnight. An instant needs its zone, and the others must have none.
fn parse_moment(text: &str, shape: &Shape) -> Option<i128> {
    let instant = text.parse::<jiff::Timestamp>().ok();
    let since: SignedDuration = match shape {
        Shape::Timestamp(_) => instant?.as_duration(),
        _ if instant.is_some() => return None,
        Shape::Time(_) if text.parse::<Date>().is_ok() => return None,
        Shape::Time(_) => text.parse::<Time>().ok()?.duration_since(Time::midnight()),
        _ => text.parse::<DateTime>().ok()?.duration_since(EPOCH),
    };
    Some(since.as_nanos())
}
