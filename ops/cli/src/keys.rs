//! `geminga auth` and `geminga tls`, which make keys, tokens, users and certificates. They call no server.

use std::io::{BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use geminga_client::{RoleName, Secret};
use geminga_runtime::WallClock;
use geminga_security::files::{self, Readers};
use geminga_security::tokens::{self, Signer};
use geminga_security::{Authority, Issued, users};

use crate::server::host;
use crate::terminal::{note, print};
use crate::usage::refuse_if;
use crate::values::duration;

const PASSWORD_BYTES_MAX: u64 = 1024;
const CA: &str = "ca";

#[derive(Debug, clap::Subcommand)]
pub enum AuthCommand {
    /// Make a key that both signs and checks tokens, for --token-secret-key
    SecretKey { file: PathBuf },
    /// Make a private key that signs tokens, and a public one for --token-public-key
    KeyPair { private_file: PathBuf, public_file: PathBuf },
    /// Print a token for a role
    #[command(
        after_help = "Example:\n  export GEMINGA_TOKEN=$(geminga auth token admin --secret-key token.key)"
    )]
    Token {
        role: RoleName,
        /// Sign with this secret key
        #[arg(long, value_name = "FILE", required_unless_present = "private_key")]
        secret_key: Option<PathBuf>,
        /// Sign with this private key
        #[arg(long, value_name = "FILE", conflicts_with = "secret_key")]
        private_key: Option<PathBuf>,
        /// How long it is valid [default: for ever]
        #[arg(long, value_name = "TIME", value_parser = duration)]
        expires_in: Option<Duration>,
        /// For servers that have --token-audience
        #[arg(long, value_name = "NAME")]
        audience: Option<String>,
    },
    /// Add a user or change its password, which is the first line of stdin. On a terminal, one is made and printed
    User {
        /// Its name, which is also its role
        name: RoleName,
        /// The file that servers get as --users
        #[arg(long, value_name = "FILE")]
        users: PathBuf,
        /// Remove the user instead
        #[arg(long)]
        remove: bool,
    },
}

impl AuthCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::SecretKey { file } => create(&[(&file, &tokens::new_secret_key(), Readers::Owner)]),
            Self::KeyPair { private_file, public_file } => {
                let (private, public) = tokens::new_key_pair()?;
                create(&[
                    (&private_file, private.expose().as_bytes(), Readers::Owner),
                    (&public_file, public.as_bytes(), Readers::All),
                ])
            }
            Self::Token { role, secret_key, private_key, expires_in, audience } => {
                let signer = match secret_key {
                    Some(path) => Signer::secret_key(&path)?,
                    None => Signer::private_key(&private_key.unwrap_or_default())?,
                };
                let expires = expires_in.map(|life| WallClock::System.now() + life);
                print_secret(&signer.sign(&role, expires, audience.as_deref())?)
            }
            Self::User { name, users, remove } => {
                if remove {
                    users::remove(&users, &name)?;
                } else if std::io::stdin().is_terminal() {
                    let password = users::new_password();
                    users::set(&users, &name, &password, users::ROUNDS)?;
                    print_secret(&password)?;
                } else {
                    users::set(&users, &name, &read_password()?, users::ROUNDS)?;
                }
                note(format!("wrote {}: send SIGHUP to the servers that run with it", users.display()));
                Ok(())
            }
        }
    }
}

fn read_password() -> Result<Secret> {
    let mut line = String::new();
    let read = std::io::stdin().lock().take(PASSWORD_BYTES_MAX + 2).read_line(&mut line);
    read.context("cannot read the password from stdin")?;
    let password = line.trim_end_matches(['\r', '\n']);
    anyhow::ensure!(
        password.len() as u64 <= PASSWORD_BYTES_MAX,
        "a password is at most {PASSWORD_BYTES_MAX} bytes"
    );
    Ok(password.into())
}

fn print_secret(secret: &Secret) -> Result<()> {
    print(format!("{}\n", secret.expose()).as_bytes())
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga tls ca
  geminga tls node broker1 --hosts broker1.example.com,10.0.0.7
  geminga tls client billing")]
pub struct Tls {
    #[command(subcommand)]
    command: TlsCommand,
    /// Where the CA is, and where NAME.pem and NAME.key are written
    #[arg(long, global = true, value_name = "DIR", default_value = ".", value_parser = crate::values::local_path())]
    dir: PathBuf,
    /// How long the certificate is valid [default: 10y for a CA, 1y otherwise]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration)]
    valid_for: Option<Duration>,
}

#[derive(Debug, clap::Subcommand)]
enum TlsCommand {
    /// Make a certificate authority, as ca.pem and ca.key. No server needs ca.key
    Ca,
    /// Make a node's certificate. Whoever has its key may do everything
    Node {
        name: String,
        /// The names and addresses at which clients reach it
        #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = host_pattern)]
        #[arg(default_value = "localhost,127.0.0.1,::1")]
        hosts: Vec<String>,
    },
    /// Make a client's certificate for a role
    Client { role: RoleName },
}

impl Tls {
    pub fn run(self) -> Result<()> {
        let (now, year) = (WallClock::System.now(), Duration::from_secs(365 * 86_400));
        let life =
            self.valid_for.unwrap_or(if matches!(self.command, TlsCommand::Ca) { 10 * year } else { year });
        let (name, Issued { certificate, key }) = match &self.command {
            TlsCommand::Ca => (CA, Authority::create(now, life)?),
            TlsCommand::Node { name, hosts } => {
                (&**name, self.authority()?.node(name, hosts.clone(), now, life)?)
            }
            TlsCommand::Client { role } => (role.as_str(), self.authority()?.client(role, now, life)?),
        };
        refuse_if(name.is_empty() || name.contains('/'), "the name is also a file's: give one with no /")?;
        std::fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {}", self.dir.display()))?;
        let [certificate_file, key_file] = self.files(name);
        create(&[
            (&certificate_file, certificate.as_bytes(), Readers::All),
            (&key_file, key.expose().as_bytes(), Readers::Owner),
        ])
    }

    fn files(&self, name: &str) -> [PathBuf; 2] {
        ["pem", "key"].map(|extension| self.dir.join(format!("{name}.{extension}")))
    }

    fn authority(&self) -> Result<Authority> {
        let read =
            |path| files::read(path).context("there is no CA: make one with `geminga tls ca`, or pass --dir");
        let [certificate, key] = &self.files(CA);
        let (certificate_pem, key_pem) = (read(certificate)?, read(key)?);
        Ok(Authority::open(
            (&certificate.to_string_lossy(), &certificate_pem),
            (&key.to_string_lossy(), &key_pem),
        )?)
    }
}

fn host_pattern(text: &str) -> Result<String, &'static str> {
    text.strip_prefix("*.").map_or_else(|| host(text), |domain| host(domain).map(|_| text.into()))
}

fn create(new: &[(&Path, &[u8], Readers)]) -> Result<()> {
    files::create(new)?;
    new.iter().for_each(|(path, ..)| note(format!("wrote {}", path.display())));
    Ok(())
}
