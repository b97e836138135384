//! Makes every flag of a server command a `GEMINGA_*` variable and a key of the `--config` file.
//!
//! The file's values become the flags' defaults. So one parser checks all three sources, and clap's own
//! order applies: the flag, then the variable, then the file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, Command};
use toml::de::{DeTable, DeValue};

/// How alike two names must be for one to be taken as the other misspelled.
const LIKENESS_MIN: f64 = 0.8;

pub fn with_variables(command: Command) -> Command {
    command.mut_args(|arg| match arg.get_long().filter(|_| !arg.is_hide_set()) {
        Some(flag) => {
            let variable = format!("GEMINGA_{}", flag.replace('-', "_").to_uppercase());
            arg.env(variable).hide_env_values(true)
        }
        None => arg,
    })
}

/// The number of the line that a byte is on.
fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// The line of a fault in TOML, and what to do. It quotes nothing, since the line may hold a secret.
pub fn syntax_fault(text: &str, error: &toml::de::Error) -> (usize, String) {
    let (line, fault) = (line_at(text, error.span().map_or(0, |span| span.start)), error.message());
    let fault = match fault.split_once(", expected ").map_or(fault, |(fault, _)| fault) {
        "duplicate key" => "this key is set twice: remove one of its lines".into(),
        fault => format!("{fault}: write key = \"value\", with straight quotes and a line for each key"),
    };
    (line, fault)
}

/// A configuration file that is TOML, whatever its keys.
pub struct ConfigFile {
    path: PathBuf,
    /// In the order of their lines.
    pub settings: Vec<Setting>,
}

pub struct Setting {
    pub line: usize,
    pub key: String,
    is_list: bool,
    /// Its values as they would be typed, or why it has none.
    pub values: Result<Vec<String>, String>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(&String::from_utf8_lossy(error.as_bytes()), error.utf8_error().valid_up_to());
            anyhow!("{}, line {line}: this is not UTF-8: save the file as that", path.display())
        })?;
        let text = text.trim_start_matches('\u{feff}');
        let table = DeTable::parse(text).map_err(|error| {
            let (line, fault) = syntax_fault(text, &error);
            anyhow!("{}, line {line}: {fault}", path.display())
        })?;
        let settings = table.get_ref().iter().map(|(key, value)| Setting {
            line: line_at(text, key.span().start),
            key: key.get_ref().to_string(),
            is_list: matches!(value.get_ref(), DeValue::Array(_)),
            values: match value.get_ref() {
                DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
                value => scalar(value).map(|value| vec![value]),
            },
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by_key(|setting| setting.line);
        Ok(Self { path: path.into(), settings })
    }

    /// Makes each setting its flag's default, and returns what is wrong with the rest.
    pub fn apply(&self, command: &mut Command, grammar: &Command) -> Vec<String> {
        let apply =
            |setting| Some(format!("{}: {:#}", self.place(setting), set(command, setting, grammar).err()?));
        self.settings.iter().filter_map(apply).collect()
    }

    pub fn place(&self, setting: &Setting) -> String {
        format!("{}, line {}", self.path.display(), setting.line)
    }
}

fn keys(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let is_setting = |arg: &&Arg| !arg.is_hide_set() && arg.get_env().is_some();
    let named = command.get_arguments().filter(is_setting).filter_map(|arg| Some((arg.get_long()?, arg)));
    named.filter(|(key, _)| *key != "config")
}

fn set(
    command: &mut Command,
    Setting { key, is_list, values, .. }: &Setting,
    grammar: &Command,
) -> Result<()> {
    let values = values.as_ref().map_err(|why| anyhow!("{key:?} {why}"))?;
    let Some((_, arg)) = keys(command).find(|(name, _)| name == key) else {
        bail!(
            "{key:?} is not a setting of `geminga {}`: {}",
            command.get_name(),
            instead(command, key, grammar)
        );
    };
    if *is_list && arg.get_value_delimiter().is_none() {
        bail!("{key} takes one value, and this is an array");
    }
    if arg.get_action().takes_values() {
        let alone = Command::new("").no_binary_name(true).arg(arg.clone().env(None).required(false));
        let words = values.iter().map(|value| format!("--{key}={value}"));
        alone.try_get_matches_from(words).map_err(|error| anyhow!(crate::usage::one_line(&error)))?;
    } else if values[0].parse::<bool>().is_err() {
        bail!("{key} is true or false");
    }
    let (id, required) = (arg.get_id().clone(), arg.is_required_set() && values.is_empty());
    *command =
        std::mem::take(command).mut_arg(id, |arg| arg.default_values(values.clone()).required(required));
    Ok(())
}

/// What to do about an unknown key.
fn instead(command: &Command, key: &str, grammar: &Command) -> String {
    let mut servers = grammar.get_subcommands().filter(|other| crate::commands::is_server(other));
    if let Some(other) = servers.find(|other| keys(other).any(|(name, _)| name == key)) {
        return format!(
            "remove it, or use the file with `{0}` and check it with --for {0}",
            other.get_name()
        );
    }
    let spelled = key.to_lowercase().replace('_', "-");
    let likeness = keys(command).map(|(name, _)| (strsim::jaro(name, &spelled), name));
    match likeness.max_by(|left, right| left.0.total_cmp(&right.0)) {
        Some((LIKENESS_MIN.., name)) => format!("use {name}"),
        _ => format!("`geminga {} --help` lists them", command.get_name()),
    }
}

fn scalar(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "is too large a number".into()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        DeValue::Table(_) => {
            Err("is a section, and the file has no sections: write each key at the top".into())
        }
        other => Err(format!("is of type {}: write a string in quotes, or a whole number", other.type_str())),
    }
}
