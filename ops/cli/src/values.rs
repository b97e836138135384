//! Sizes, durations, times and positions as people write them.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use geminga_protocol::Timestamp;
use geminga_protocol::batch::Compression;
use geminga_protocol::messaging::{Acks, Position};
use geminga_protocol::policy::Limit;
use geminga_runtime::WallClock;

type Result<T> = std::result::Result<T, String>;

const UNLIMITED: &str = "unlimited";

/// A path that is written to. A URL would pass for one in a folder named `s3:`, also with one of its slashes lost.
pub fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        let is_url = path.to_string_lossy().split_once('/').is_some_and(|(first, _)| first.ends_with(':'));
        match is_url {
            true => Err("it is a URL, and only a local path is written: name one, or for a folder of this name start with ./"),
            false => Ok(path),
        }
    })
}

/// `512`, `10MB` or `1.5GiB`.
pub fn size(text: &str) -> Result<u64> {
    match text.parse() {
        Ok(ByteSize(bytes)) if bytes < u64::MAX => Ok(bytes),
        _ => Err("write a size such as 512, 10MB or 1.5GiB".into()),
    }
}

/// A size within bounds.
pub fn size_in(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64> + Clone {
    move |text| match size(text)? {
        bytes if bytes < *range.start() => Err(format!("use at least {}", show_size(*range.start()))),
        bytes if bytes > *range.end() => Err(format!("use at most {}", show_size(*range.end()))),
        bytes => Ok(bytes),
    }
}

/// `500ms`, `7d` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    match humantime::parse_duration(text) {
        Ok(span) if span > CENTURY => Err("it is over 100 years".into()),
        Ok(span) => Ok(span),
        Err(_) => Err("write a duration with its unit, such as 500ms, 30s, 1h30m or 7d".into()),
    }
}

/// A duration in whole milliseconds.
pub fn millis(text: &str) -> Result<u64> {
    let span = duration(text)?;
    match span.subsec_nanos() % 1_000_000 {
        0 => Ok(span.as_millis() as u64),
        _ => Err("write a whole number of milliseconds".into()),
    }
}

/// A whole number.
pub fn count(text: &str) -> Result<u64> {
    text.replace('_', "").parse().map_err(|_| "write a whole number".into())
}

/// What `parse` takes, or `unlimited`.
pub fn limit(parse: fn(&str) -> Result<u64>) -> impl Fn(&str) -> Result<Limit> + Clone {
    move |text| match text.eq_ignore_ascii_case(UNLIMITED) {
        true => Ok(Limit::Unlimited),
        false => parse(text).map(Limit::Max).map_err(|advice| format!("{advice}, or {UNLIMITED}")),
    }
}

/// An RFC 3339 time, or a duration before now. A time with no zone is refused, not guessed.
pub fn time(text: &str) -> Result<Timestamp> {
    if let Some(span) =
        text.strip_suffix("ago").and_then(|span| millis(span.trim_end_matches([' ', '-'])).ok())
    {
        return Ok(Timestamp(WallClock::System.now().0.saturating_sub(span)));
    }
    match text.parse::<jiff::Timestamp>() {
        Ok(time) => Ok(Timestamp(time.as_millisecond().max(0) as u64)),
        Err(_) => {
            Err("write a time with its zone, such as 2026-03-01T09:30:00Z, or such as '10m ago'".into())
        }
    }
}

/// `earliest`, `latest`, an offset, a message id or a time.
pub fn position(text: &str) -> Result<Position> {
    match text {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ if text.contains('/') && text.contains(':') => text.parse().map(Position::Id).map_err(|error| format!("{error}")),
        _ => text.parse().map(Position::Offset).or_else(|_| time(text).map(Position::Time)).map_err(|_| {
            "use earliest, latest, an offset, a message id, or a time such as 2026-03-01T09:30:00Z or '10m ago'".into()
        }),
    }
}

/// `none`, `leader`, `all` or `regions:N`.
pub fn acks(text: &str) -> Result<Acks> {
    match (text, text.strip_prefix("regions:").map(str::parse)) {
        ("none", _) => Ok(Acks::None),
        ("leader", _) => Ok(Acks::Leader),
        ("all", _) => Ok(Acks::All),
        (_, Some(Ok(regions @ 1..))) => Ok(Acks::Regions(regions)),
        _ => Err("use none, leader, all or regions:N".into()),
    }
}

pub fn threads() -> impl TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=1024)
}

/// `none`, `lz4` or `zstd`.
pub fn compression() -> impl TypedValueParser<Value = Compression> {
    choice(&[("none", Compression::None), ("lz4", Compression::Lz4), ("zstd", Compression::Zstd)])
}

/// One of the named values of a type that is not ours to derive clap's traits for.
pub fn choice<T: Copy + Send + Sync>(values: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|(name, _)| name))
        .map(|chosen| values.iter().find(|(name, _)| *name == chosen).expect("clap checked the name").1)
}

/// The name that [`choice`] takes for a value.
pub fn show_choice<T: PartialEq + Debug>(values: &[(&str, T)], value: &T) -> String {
    values
        .iter()
        .find(|(_, known)| known == value)
        .map_or_else(|| format!("{value:?}"), |(name, _)| (*name).into())
}

pub fn show_size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub fn show_millis(millis: u64) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    let mut rest = millis;
    let parts = units.into_iter().filter_map(|(unit, size)| {
        let count = rest / size;
        rest %= size;
        (count > 0).then(|| format!("{count}{unit}"))
    });
    Some(parts.collect::<String>()).filter(|text| !text.is_empty()).unwrap_or_else(|| "0s".into())
}

/// RFC 3339 in UTC. A time past the year 9999 shows as its milliseconds.
pub fn show_time(Timestamp(millis): Timestamp) -> String {
    let time = i64::try_from(millis).ok().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.map_or_else(|| millis.to_string(), |time| format!("{time:.3}"))
}

/// `1 message`, `2 messages`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_are_read_exactly_or_refused() {
        assert_eq!(["512", "10MB", "1.5 GiB"].map(size), [Ok(512), Ok(10_000_000), Ok(3 << 29)]);
        assert_eq!(["0", "7d", "1h30m"].map(millis), [Ok(0), Ok(604_800_000), Ok(5_400_000)]);
        assert_eq!(["unlimited", "1KiB"].map(limit(size)), [Ok(Limit::Unlimited), Ok(Limit::Max(1024))]);
        assert!(["", "-1", "1,5GB", "99999999999PiB"].map(size).iter().all(Result::is_err));
        assert!(["5", "1us", "999y"].map(millis).iter().all(Result::is_err));
        assert_eq!([0, 5_400_000, 604_800_001].map(show_millis), ["0s", "1h30m", "7d1ms"]);
    }

    #[test]
    fn a_position_is_an_offset_an_id_or_a_time_with_a_zone() {
        let id = "us:7f3a9c21d04be655/3/1042";
        assert_eq!(position("42"), Ok(Position::Offset(42)));
        assert_eq!(position(id), Ok(Position::Id(id.parse().unwrap())));
        assert_eq!(position("1970-01-01T01:00:01+01:00"), Ok(Position::Time(Timestamp(1000))));
        assert!(position("2026-03-01T09:30:00").is_err());
    }
}
