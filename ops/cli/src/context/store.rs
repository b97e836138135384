//! The file of contexts: a TOML table for each, whose keys are flags. It may hold secrets, so only its owner can read it.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::server::settings::syntax_fault;
use crate::usage::Usage;

/// One context's flags, without their dashes.
pub type Saved = BTreeMap<String, Value>;
type Contexts = BTreeMap<String, Saved>;

/// It has no `Debug`, since it may be a secret.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a value must be a string, a list of strings, true or false")]
pub enum Value {
    Switch(bool),
    One(String),
    Many(Vec<String>),
}

impl Value {
    pub fn values(self) -> Vec<String> {
        match self {
            Self::Switch(on) => vec![on.to_string()],
            Self::One(value) => vec![value],
            Self::Many(values) => values,
        }
    }
}

pub struct Store(PathBuf);

impl Store {
    pub fn locate() -> Result<Self> {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = || set("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
        let path = set("GEMINGA_CONTEXTS").or_else(|| Some(home()?.join("geminga/contexts.toml")));
        Ok(Self(std::path::absolute(
            path.context("there is no home directory: set GEMINGA_CONTEXTS to a file")?,
        )?))
    }

    pub fn read(&self) -> Result<Contexts> {
        let text = match std::fs::read_to_string(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.with_context(|| format!("cannot read {self}"))?,
        };
        // The error's own text would quote the line, and with it a secret.
        let text = text.trim_start_matches('\u{feff}');
        toml::from_str(text).map_err(|error| {
            let (line, fault) = syntax_fault(text, &error);
            let is_misplaced = error.message().starts_with("invalid type");
            let why = if is_misplaced { "a setting must come under a [name]" } else { &fault };
            anyhow!("{self}, line {line}: {why}")
        })
    }

    pub fn take(&self, contexts: &mut Contexts, name: &str) -> Result<Saved> {
        contexts.remove(name).ok_or_else(|| {
            let known = contexts.keys().map(|name| format!("{name}, ")).collect::<String>();
            let choice = if known.is_empty() { known } else { format!("use {known}or ") };
            Usage(format!("{self} has no context {name:?}: {choice}save it with `geminga context set`"))
                .into()
        })
    }

    /// Replaces the file whole, one process at a time.
    pub fn change(&self, change: impl FnOnce(&mut Contexts) -> Result<()>) -> Result<()> {
        let cannot = || format!("cannot write {self}");
        // Replacing a link would cut it from the file that it names.
        let path = self.0.canonicalize().unwrap_or_else(|_| self.0.clone());
        let folder = path.parent().with_context(cannot)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot)?;
        let lock = File::open(folder).with_context(cannot)?;
        lock.lock().with_context(cannot)?;
        let mut contexts = self.read()?;
        change(&mut contexts)?;
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(cannot)?;
        file.write_all(toml::to_string(&contexts)?.as_bytes()).with_context(cannot)?;
        file.as_file().sync_all().with_context(cannot)?;
        file.persist(&path).map(drop).with_context(cannot)
    }
}

impl std::fmt::Display for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}
