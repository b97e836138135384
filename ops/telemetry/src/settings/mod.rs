//! Reads the standard `OTEL_*` variables. One that is empty counts as unset.
//!
//! They are often set for every program of a machine or cluster, so a word or number that cannot be used is warned of
//! and ignored, as the specification asks. Only what says where data goes, and as whom, is refused.

mod destination;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use percent_encoding::percent_decode_str;

pub(crate) use self::destination::Destination;
use self::destination::{METRICS, TRACES};
use crate::trace::{Batching, Sampler};

const MILLISECONDS_MAX: u64 = i32::MAX as u64;
const PAIRS: &str = "write key=value,key=value, with %2C for a comma in a value";

/// A variable whose value cannot be used. It never repeats the value, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(String);

type Result<T> = std::result::Result<T, BadSetting>;

/// What to export, and where. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub(crate) traces: Option<(Destination, Batching)>,
    /// With the time between exports.
    pub(crate) metrics: Option<(Destination, Duration)>,
    pub(crate) attributes: BTreeMap<String, String>,
}

impl Settings {
    /// Reads this process's variables, and logs those that it ignores.
    pub fn from_env() -> Result<Self> {
        let variables = Variables { values: &|name| std::env::var_os(name), ignored: RefCell::default() };
        let settings = Self::read(&variables);
        variables.ignored.into_inner().iter().for_each(|warning| tracing::warn!("{warning}"));
        settings
    }

    fn read(variables: &Variables<'_>) -> Result<Self> {
        let mut settings = Self::default();
        if variables.get("OTEL_SDK_DISABLED").is_true() {
            return Ok(settings);
        }
        if let Some(destination) = Destination::read(variables, &TRACES)? {
            let size = |name, default| variables.get(name).number(default, 1..=1 << 20, "spans") as usize;
            let queued_max = size("OTEL_BSP_MAX_QUEUE_SIZE", 2048);
            let spans_max = size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512).min(queued_max);
            let (delay, sampler) = (variables.get("OTEL_BSP_SCHEDULE_DELAY").pause(5000), sampler(variables));
            settings.traces = Some((destination, Batching { sampler, queued_max, spans_max, delay }));
        }
        if let Some(destination) = Destination::read(variables, &METRICS)? {
            let every = variables.get("OTEL_METRIC_EXPORT_INTERVAL").pause(60_000);
            settings.metrics = Some((destination, every));
        }
        if settings.traces.is_some() || settings.metrics.is_some() {
            let attributes = variables.get("OTEL_RESOURCE_ATTRIBUTES");
            settings.attributes.extend(attributes.parsed(pairs, PAIRS).unwrap_or_default());
            let name = variables.get("OTEL_SERVICE_NAME").value;
            settings.attributes.extend(name.map(|name| ("service.name".into(), name)));
        }
        Ok(settings)
    }
}

fn sampler(variables: &Variables<'_>) -> Sampler {
    let name = variables.get("OTEL_TRACES_SAMPLER").choice(&[
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
        "always_on",
        "always_off",
        "traceidratio",
    ]);
    let ratio = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    let ratio = match name.trim_start_matches("parentbased_") {
        "always_off" => Some(0.0),
        "always_on" => None,
        _ => variables.get("OTEL_TRACES_SAMPLER_ARG").parsed(ratio, "use a number from 0 to 1, such as 0.01"),
    };
    Sampler::new(ratio.unwrap_or(1.0), name.starts_with("parentbased_"))
}

struct Variables<'a> {
    values: &'a dyn Fn(&str) -> Option<OsString>,
    /// The warnings. Both signals may read one variable.
    ignored: RefCell<BTreeSet<String>>,
}

impl Variables<'_> {
    fn get(&self, name: &str) -> Variable<'_> {
        let value = (self.values)(name).map(|value| value.to_string_lossy().trim().to_owned());
        Variable { name: name.into(), value: value.filter(|value| !value.is_empty()), ignored: &self.ignored }
    }
}

#[derive(Clone)]
struct Variable<'a> {
    name: String,
    value: Option<String>,
    ignored: &'a RefCell<BTreeSet<String>>,
}

impl Variable<'_> {
    fn refuse(&self, advice: impl Display) -> BadSetting {
        BadSetting(format!("{} has a value that cannot be used: {advice}", self.name))
    }

    /// Its value, unless it has none or one that must be ignored.
    fn parsed<T>(&self, parse: impl FnOnce(&str) -> Option<T>, advice: impl Display) -> Option<T> {
        let parsed = parse(self.value.as_deref()?);
        if parsed.is_none() {
            self.ignored.borrow_mut().insert(format!("{} has a value that is ignored: {advice}", self.name));
        }
        parsed
    }

    /// One of some words, in any case. The first is the default.
    fn choice(&self, words: &[&'static str]) -> &'static str {
        let word = |value: &str| words.iter().copied().find(|word| value.eq_ignore_ascii_case(word));
        self.parsed(word, format!("use {}", words.join(" or "))).unwrap_or(words[0])
    }

    fn is_true(&self) -> bool {
        self.choice(&["false", "true"]) == "true"
    }

    fn number(&self, default: u64, range: RangeInclusive<u64>, unit: &str) -> u64 {
        let advice = format!("use a whole number of {unit} from {} to {}", range.start(), range.end());
        self.parsed(|text| text.parse().ok().filter(|number| range.contains(number)), advice)
            .unwrap_or(default)
    }

    fn pause(&self, default_ms: u64) -> Duration {
        Duration::from_millis(self.number(default_ms, 1..=MILLISECONDS_MAX, "milliseconds"))
    }

    /// 0 is the longest.
    fn timeout(&self, default_ms: u64) -> Duration {
        match self.number(default_ms, 0..=MILLISECONDS_MAX, "milliseconds") {
            0 => Duration::from_millis(MILLISECONDS_MAX),
            milliseconds => Duration::from_millis(milliseconds),
        }
    }
}

fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        decode(key).zip(decode(value))
    };
    list.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}
