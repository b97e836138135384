//! Numbers by their digits, and the one type that holds a set of them with no integer rounded.

use serde::{Deserialize, Serialize};

use super::Shape;
use super::json::NOT_FINITE;

/// The precision of a 128-bit decimal.
pub(super) const DIGITS_MAX: u8 = 38;
/// Up to here a double holds every integer.
const DOUBLE_EXACT_MAX: u128 = 1 << 53;

/// A decimal number, exactly.
pub(super) struct Digits {
    negative: bool,
    /// Without leading and trailing zeros, unless that is too long.
    significand: Option<i128>,
    length: i64,
    /// The power of ten that the significand is multiplied by.
    exponent: i64,
}

impl Digits {
    pub fn of(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = number.strip_prefix('-').unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if whole.is_empty() || !all().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let is_zero = |digit: &u8| *digit == b'0';
        let (leading, trailing) =
            (all().take_while(is_zero).count(), all().rev().take_while(is_zero).count());
        let length = (whole.len() + fraction.len()).saturating_sub(leading + trailing);
        let append = |sum: i128, digit: u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + trailing as i64;
        Some(Self {
            negative: unsigned.len() < number.len(),
            significand: all().skip(leading).take(length).try_fold(0, append),
            length: length as i64,
            exponent: if length == 0 { 0 } else { exponent },
        })
    }

    /// The number times ten to the `scale`, if that is whole and fits.
    pub fn scaled(&self, scale: u8) -> Option<i128> {
        let power = 10_i128.checked_pow(u32::try_from(self.exponent + i64::from(scale)).ok()?)?;
        self.significand?.checked_mul(if self.negative { -power } else { power })
    }
}

/// Whether a JSON number is written with no point and no exponent.
pub(super) fn is_integer(text: &str) -> bool {
    !text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E'))
}

/// What it takes to hold an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Width {
    #[default]
    Double,
    Signed,
    Unsigned,
    Wider,
}

/// What the numbers in one field have been like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Numbers {
    /// The most digits before the point, and after it.
    digits: (u16, u16),
    width: Width,
    has_negative: bool,
    has_float: bool,
}

impl Numbers {
    pub(super) fn of(text: &str) -> Self {
        let count = |digits: i64| digits.clamp(0, u16::MAX.into()) as u16;
        let digits = Digits::of(text).map_or((u16::MAX, 0), |number| {
            (count(number.length + number.exponent), count(-number.exponent))
        });
        let is_word = NOT_FINITE.iter().any(|(bare, _)| *bare == text);
        let has_float = is_word || !is_integer(text);
        let width = match text.parse::<i128>() {
            _ if is_word || has_float && text.parse().is_ok_and(f64::is_finite) => Width::Double,
            Ok(number) if number.unsigned_abs() <= DOUBLE_EXACT_MAX => Width::Double,
            Ok(number) if i64::try_from(number).is_ok() => Width::Signed,
            Ok(number) if u64::try_from(number).is_ok() => Width::Unsigned,
            _ => Width::Wider,
        };
        Self { digits, width, has_negative: text.starts_with('-'), has_float }
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self {
            digits: (self.digits.0.max(other.digits.0), self.digits.1.max(other.digits.1)),
            width: self.width.max(other.width),
            has_negative: self.has_negative || other.has_negative,
            has_float: self.has_float || other.has_float,
        }
    }

    pub(super) fn shape(self) -> Shape {
        let (whole, scale) = self.digits;
        match (self.has_float, self.width) {
            (false, Width::Double | Width::Signed) => Shape::Int64,
            (false, Width::Unsigned) if !self.has_negative => Shape::UInt64,
            (true, Width::Double) => Shape::Float64,
            _ if whole.saturating_add(scale) <= DIGITS_MAX.into() => Shape::Decimal(DIGITS_MAX, scale as u8),
            _ => Shape::Json,
        }
    }
}
