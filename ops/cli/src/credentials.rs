//! The flags by which a client command secures its connection and says who it is.

use std::path::{Path, PathBuf};

use geminga_client::{ClientBuilder, Error, Result, Secret};
use geminga_security::files;
use parking_lot::Mutex;

use crate::usage::Usage;

const SECRET_FLAGS: [&str; 2] = ["--token", "--password"];

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Credentials", next_display_order = 950)]
pub struct CredentialFlags {
    /// A token. Other users of the machine can see a flag, so prefer the variable or --token-file
    #[arg(long, global = true, env = "GEMINGA_TOKEN", value_name = "JWT")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub token: Option<Secret>,
    /// A file with a token, which is read again for each connection
    #[arg(long, global = true, env = "GEMINGA_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A user
    #[arg(long, global = true, env = "GEMINGA_USER", value_name = "NAME")]
    pub user: Option<String>,
    /// The user's password. Prefer the variable
    #[arg(long, global = true, env = "GEMINGA_PASSWORD", value_name = "TEXT")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub password: Option<Secret>,
    /// Connect with TLS, by default to port 7651. Each of the next three implies it
    #[arg(long, global = true, env = "GEMINGA_TLS")]
    pub tls: bool,
    /// The CA that signs the brokers' certificates [default: the system's]
    #[arg(long, global = true, env = "GEMINGA_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A client certificate, whose common name is the role
    #[arg(long, global = true, env = "GEMINGA_CERT_FILE", value_name = "FILE")]
    pub cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, env = "GEMINGA_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

impl CredentialFlags {
    pub fn apply(&self, builder: ClientBuilder) -> anyhow::Result<ClientBuilder> {
        let mut builder = match (&self.token, &self.token_file, &self.user, &self.password) {
            (None, None, None, None) => builder,
            (Some(token), None, None, None) => builder.token(token.clone()),
            (None, Some(path), None, None) => {
                let (last, path) = (Mutex::new(read_token(path)?), path.clone());
                builder.token_source(move || {
                    let mut last = last.lock();
                    // While the file is being replaced, the token that it had will do.
                    *last = read_token(&path).unwrap_or_else(|_| last.clone());
                    last.clone()
                })
            }
            (None, None, Some(user), Some(password)) => builder.password(user, password.clone()),
            (None, None, ..) => return Err(Usage("--user and --password go together".into()).into()),
            _ => {
                let flags = "--token, --token-file and --user";
                return Err(Usage(format!("give only one of {flags}, and check their variables")).into());
            }
        };
        if self.tls {
            builder = builder.tls();
        }
        if let Some(path) = &self.ca_file {
            builder = builder.tls_ca(files::read(path)?);
        }
        match (&self.cert_file, &self.key_file) {
            (Some(certificate), Some(key)) => {
                Ok(builder.tls_identity(files::read(certificate)?, files::read(key)?))
            }
            (None, None) => Ok(builder),
            _ => Err(Usage("--cert-file and --key-file go together".into()).into()),
        }
    }
}

fn read_token(path: &Path) -> Result<Secret> {
    let text = String::from_utf8(files::read(path)?).ok().filter(|text| !text.trim().is_empty());
    text.map(|text| text.trim().into())
        .ok_or_else(|| Error::invalid(format!("{} holds no token", path.display())))
}

/// This process's command line without its secrets, for a report.
pub fn command_line() -> String {
    let (mut line, mut is_secret) = (String::from("geminga"), false);
    for word in std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()) {
        line += &match word.split_once('=') {
            _ if is_secret => " ...".into(),
            Some((flag, _)) if SECRET_FLAGS.contains(&flag) => format!(" {flag}=..."),
            _ => format!(" {word}"),
        };
        is_secret = SECRET_FLAGS.contains(&word.as_str());
    }
    line
}
