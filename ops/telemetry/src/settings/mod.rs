//! Reads the standard `OTEL_*` variables. One that is empty counts as unset.

mod destination;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use percent_encoding::percent_decode_str;

pub(crate) use self::destination::Destination;
use self::destination::{METRICS, TRACES};
use crate::trace::{Batching, Sampler};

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
    /// Reads this process's variables.
    pub fn from_env() -> Result<Self> {
        Self::read(&Variables(&|name| std::env::var_os(name)))
    }

    fn read(variables: &Variables<'_>) -> Result<Self> {
        let mut settings = Self::default();
        if variables.get("OTEL_SDK_DISABLED").is_true()? {
            return Ok(settings);
        }
        if let Some(destination) = Destination::read(variables, &TRACES)? {
            let queued_max = variables.get("OTEL_BSP_MAX_QUEUE_SIZE").number(2048, 1..=1 << 20)? as usize;
            let spans_max =
                variables.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").number(512, 1..=1 << 20)? as usize;
            let delay = variables.get("OTEL_BSP_SCHEDULE_DELAY").milliseconds(5000)?;
            let (sampler, spans_max) = (sampler(variables)?, spans_max.min(queued_max));
            settings.traces = Some((destination, Batching { sampler, queued_max, spans_max, delay }));
        }
        if let Some(destination) = Destination::read(variables, &METRICS)? {
            let every = variables.get("OTEL_METRIC_EXPORT_INTERVAL").milliseconds(60_000)?;
            settings.metrics = Some((destination, every));
        }
        if settings.traces.is_some() || settings.metrics.is_some() {
            settings.attributes.extend(variables.get("OTEL_RESOURCE_ATTRIBUTES").pairs()?);
            let name = variables.get("OTEL_SERVICE_NAME").value;
            settings.attributes.extend(name.map(|name| ("service.name".into(), name)));
        }
        Ok(settings)
    }
}

fn sampler(variables: &Variables<'_>) -> Result<Sampler> {
    let name = variables.get("OTEL_TRACES_SAMPLER").choice(&[
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
        "always_on",
        "always_off",
        "traceidratio",
    ])?;
    let argument = variables.get("OTEL_TRACES_SAMPLER_ARG");
    let ratio = match (name.trim_start_matches("parentbased_"), &argument.value) {
        ("always_off", _) => 0.0,
        ("traceidratio", Some(text)) => {
            let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.ok_or_else(|| argument.refuse("use a number from 0 to 1, such as 0.01"))?
        }
        _ => 1.0,
    };
    Ok(Sampler::new(ratio, name.starts_with("parentbased_")))
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    fn get(&self, name: &str) -> Variable {
        let value = self.0(name).map(|value| value.to_string_lossy().trim().to_owned());
        Variable { name: name.into(), value: value.filter(|value| !value.is_empty()) }
    }
}

struct Variable {
    name: String,
    value: Option<String>,
}

impl Variable {
    fn refuse(&self, advice: impl Display) -> BadSetting {
        BadSetting(format!("{} has a value that cannot be used: {advice}", self.name))
    }

    /// One of some words, in any case. The first is the default.
    fn choice(&self, words: &[&'static str]) -> Result<&'static str> {
        let is_given = |word: &&str| self.value.as_ref().is_none_or(|value| value.eq_ignore_ascii_case(word));
        words.iter().copied().find(is_given).ok_or_else(|| self.refuse(format!("use {}", words.join(" or "))))
    }

    fn is_true(&self) -> Result<bool> {
        Ok(self.choice(&["false", "true"])? == "true")
    }

    fn number(&self, default: u64, range: RangeInclusive<u64>) -> Result<u64> {
        let number = self.value.as_ref().map_or(Some(default), |value| value.parse().ok());
        let advice = || self.refuse(format!("use a whole number from {} to {}", range.start(), range.end()));
        number.filter(|number| range.contains(number)).ok_or_else(advice)
    }

    fn milliseconds(&self, default: u64) -> Result<Duration> {
        let in_units = |BadSetting(advice)| BadSetting(advice + ", in milliseconds");
        self.number(default, 1..=i32::MAX as u64).map(Duration::from_millis).map_err(in_units)
    }

    fn pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
        let pair = |item: &str| {
            let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            decode(key).zip(decode(value))
        };
        let items = self.value.iter().flat_map(|list| list.split(',')).filter(|item| !item.trim().is_empty());
        let pairs = items.map(pair).collect::<Option<_>>();
        pairs.ok_or_else(|| self.refuse("write key=value,key=value, with %2C for a comma in a value"))
    }
}
