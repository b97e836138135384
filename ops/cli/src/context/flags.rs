//! Between a command line and a context. A context is applied by adding its flags to the command line, so one
//! parser checks both.

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::store::{Saved, Store, Value};
use crate::connect::Connection;
use crate::usage::{Usage, refuse_if};

const CONTEXT: &str = "context";
const URL: &str = "url";
/// Any of the first three on a command line replaces all four of a context.
const SIGN_INS: [&str; 4] = ["token", "token-file", "user", "password"];

fn connection() -> Command {
    Connection::augment_args(Command::new(""))
}

fn is_given(matches: &ArgMatches, arg: &Arg) -> bool {
    let id = arg.get_id().as_str();
    matches.try_contains_id(id).is_ok() && matches.value_source(id) == Some(ValueSource::CommandLine)
}

fn named<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_long() == Some(flag))
}

/// Gives `--context` to a command that connects.
pub fn offer(command: Command) -> Command {
    if named(&command, URL).is_none() {
        return command;
    }
    let help = "Use the connection flags that `geminga context set` saved, in place of their variables";
    let arg = Arg::new(CONTEXT).long(CONTEXT).env("GEMINGA_CONTEXT").value_name("NAME").help(help);
    command.arg(arg.global(true).help_heading("Connection").display_order(899))
}

/// The words that the command's context adds, if it has one. The variables of its flags then stop counting,
/// so that one region's credentials are never sent to another.
pub fn apply(command: &mut Command, matches: &ArgMatches) -> Result<Vec<OsString>> {
    let Some(name) = matches.try_get_one::<String>(CONTEXT).ok().flatten().filter(|name| !name.is_empty())
    else {
        return Ok(Vec::new());
    };
    let was_given = |flag: &str| named(command, flag).is_some_and(|arg| is_given(matches, arg));
    // For the same reason, the variable does not apply to a URL that it knows nothing of.
    if was_given(URL) && !was_given(CONTEXT) {
        return Ok(Vec::new());
    }
    let (store, connection, mut words) = (Store::locate()?, connection(), Vec::new());
    let signs_in = SIGN_INS[..3].iter().any(|flag| was_given(flag));
    for (flag, value) in store.take(&mut store.read()?, name)? {
        let unknown =
            || Usage(format!("context {name} in {store} sets {flag:?}, which is no connection flag"));
        named(&connection, &flag).ok_or_else(unknown)?;
        let Some(arg) = named(command, &flag) else { continue };
        if is_given(matches, arg) || (signs_in && SIGN_INS.contains(&flag.as_str())) {
            continue;
        }
        match value {
            Value::Switch(on) => words.extend(on.then(|| format!("--{flag}").into())),
            value => words.extend(value.values().iter().map(|value| format!("--{flag}={value}").into())),
        }
    }
    let is_connection = |arg: &Arg| arg.get_long().is_some_and(|flag| named(&connection, flag).is_some());
    *command = command.clone().mut_args(|arg| if is_connection(&arg) { arg.env(None) } else { arg });
    Ok(words)
}

/// The connection flags of a command line as they were typed.
pub struct Given(Vec<(Arg, Vec<OsString>)>);

impl Given {
    pub(super) fn into_saved(self) -> Result<Saved> {
        let has_url = self.0.iter().any(|(arg, _)| arg.get_long() == Some(URL));
        refuse_if(!has_url, "a context needs a --url")?;
        let save = |(arg, values): (Arg, Vec<OsString>)| {
            let flag = arg.get_long().unwrap_or_default().to_owned();
            let is_file = arg.get_value_names().is_some_and(|names| names.iter().any(|name| name == "FILE"));
            let text = |value: OsString| {
                // A context is used from any directory.
                let value = if is_file { std::path::absolute(value)?.into() } else { value };
                value
                    .into_string()
                    .ok()
                    .with_context(|| format!("--{flag} is not UTF-8, so it cannot be saved"))
            };
            let mut values = values.into_iter().map(text).collect::<Result<Vec<_>>>()?;
            let value = match values.len() {
                _ if !arg.get_action().takes_values() => Value::Switch(true),
                1 => Value::One(values.remove(0)),
                _ => Value::Many(values),
            };
            Ok((flag, value))
        };
        self.0.into_iter().map(save).collect()
    }
}

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        let about = command.get_about().cloned().unwrap_or_default();
        Connection::augment_args(command).mut_args(|arg| arg.env(None)).about(about)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |arg: &Arg| {
            let values = matches.get_raw(arg.get_id().as_str()).into_iter().flatten();
            (arg.clone(), values.map(Into::into).collect())
        };
        Ok(Self(connection().get_arguments().filter(|arg| is_given(matches, arg)).map(typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

/// Without the values, which may be secrets.
impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(arg, _)| arg.get_id())).finish()
    }
}
