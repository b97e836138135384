//! `geminga config check`: all that a server would check before it touches its ports, disk or etcd.

use std::path::PathBuf;

use anyhow::Result;

use super::settings::{ConfigFile, Setting};
use crate::commands::{self, Command};
use crate::terminal::{note, print, printable};
use crate::usage::Usage;

#[derive(Debug, clap::Subcommand)]
pub enum ConfigCommand {
    /// Check a server's file, with the GEMINGA_* variables and the keys that it names. It starts nothing
    Check {
        /// The file
        file: PathBuf,
        /// The command that it is for
        #[arg(long = "for", value_name = "COMMAND", default_value = "serve", value_parser = commands::SERVERS)]
        command: String,
    },
}

impl ConfigCommand {
    pub async fn run(self) -> Result<()> {
        let Self::Check { file: path, command } = self;
        let file = ConfigFile::read(&path).map_err(|error| Usage(format!("{error:#}")))?;
        let grammar = commands::grammar();
        let mut server = grammar.find_subcommand(&command).cloned().unwrap_or_default();
        match &file.apply(&mut server, &grammar)[..] {
            [] => {}
            [fault] => return Err(Usage(fault.clone()).into()),
            faults => {
                faults.iter().for_each(note);
                return Err(Usage(format!("{} settings are wrong", faults.len())).into());
            }
        }
        let is_unset = |arg: &&clap::Arg| arg.get_env().and_then(std::env::var_os).is_none();
        if let Some(key) = server.get_arguments().filter(is_unset).find(|arg| arg.is_required_set()) {
            let key = key.get_long().unwrap_or_default();
            return Err(Usage(format!("{} sets no {key}: add a line {key} = \"...\"", path.display())).into());
        }

        let words = ["geminga".into(), command.into(), "--config".into(), path.clone().into()];
        let summary = match commands::parse(words.into()) {
            Ok(Command::Serve(serve)) => serve.check().await,
            Ok(Command::Dev(dev)) => dev.check(),
            Ok(_) => Err(anyhow::anyhow!("that is not a server's command")),
            Err(error) => Err(error),
        };
        let summary = summary.map_err(|error| {
            let why = format!("{error:#}");
            let place =
                culprit(&file, &why).map_or(path.display().to_string(), |setting| file.place(setting));
            Usage(format!("{place}: {why}"))
        })?;
        print((printable(&format!("{} is valid: {summary}", path.display())) + "\n").as_bytes())
    }
}

/// The setting that a message mentions first, by its flag or by its value.
fn culprit<'a>(file: &'a ConfigFile, message: &str) -> Option<&'a Setting> {
    let words = message.split(' ').map(|word| word.trim_matches([',', ':', ';', '"', '`', '\'']));
    let named =
        |word: &str| file.settings.iter().find(|setting| word.strip_prefix("--") == Some(&setting.key));
    let valued = |word: &str| {
        file.settings.iter().find(|setting| setting.values.iter().flatten().any(|value| value == word))
    };
    words.clone().find_map(named).or_else(|| words.clone().find_map(valued))
}
