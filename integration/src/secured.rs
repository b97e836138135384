//! A server with TLS and all three kinds of authentication, and a cast of roles.
//!
//! | Role | May |
//! |---|---|
//! | `root` | everything: it is a superuser |
//! | `watcher` | monitor |
//! | `owner` | administer the tenant `public` |
//! | `keeper` | administer `public/default` |
//! | `writer`, `reader` | produce, or consume, in `public/default` |
//! | `stranger` | nothing |
//!
//! The namespace `acme/private` exists, and none of them has a right on it.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use geminga_client::{Client, ClientBuilder};
use geminga_runtime::WallClock;
use geminga_security::tokens::{Signer, new_secret_key};
use geminga_security::{Authority, Issued, users};
use tempfile::TempDir;

use crate::{Ended, Process, Server, geminga};

const LIFE: Duration = Duration::from_secs(86_400);

/// A directory with a CA, a node's certificate, a token key, and a user and a certificate for each role.
pub struct Keys(TempDir);

impl Keys {
    /// Every role.
    pub const ROLES: [&str; 7] = ["root", "watcher", "owner", "keeper", "writer", "reader", "stranger"];

    /// Makes them all anew.
    pub fn generate() -> Self {
        let (keys, now) =
            (Self(TempDir::new().expect("the temporary directory can be written")), WallClock::System.now());
        let ca = Authority::create(now, LIFE).expect("a CA can be made");
        let authority =
            Authority::open(("ca.pem", ca.certificate.as_bytes()), ("ca.key", ca.key.expose().as_bytes()));
        let authority = authority.expect("the CA is sound");
        keys.keep("ca", Ok(ca));
        keys.keep("node", authority.node("node", vec!["localhost".into(), "127.0.0.1".into()], now, LIFE));
        keys.write("token.key", new_secret_key());
        for name in Self::ROLES {
            let role = name.parse().expect("it is a name");
            keys.keep(name, authority.client(&role, now, LIFE));
            // Few rounds, since a hash is slow on purpose.
            let rounds = NonZeroU32::new(100).expect("it is not zero");
            users::set(&keys.path("users"), &role, &Self::password(name).into(), rounds)
                .expect("a user can be added");
        }
        keys
    }

    /// A file in the directory: `ca.pem`, `node.pem`, `node.key`, `token.key`, `users`, `ROLE.pem` or `ROLE.key`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// All of such a file.
    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).expect("the file was made")
    }

    /// Makes or replaces such a file.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).expect("the directory can be written");
    }

    /// The CA, which signs both the node and the clients.
    pub fn ca(&self) -> PathBuf {
        self.path("ca.pem")
    }

    /// A role's certificate and its key.
    pub fn certificate(&self, role: &str) -> (PathBuf, PathBuf) {
        (self.path(&format!("{role}.pem")), self.path(&format!("{role}.key")))
    }

    /// The password of the user that has a role's name.
    pub fn password(role: &str) -> String {
        format!("password-of-{role}")
    }

    /// A token that does not expire.
    pub fn token(&self, role: &str) -> String {
        self.token_for(role, None)
    }

    /// A token that expires after `life`, rounded up to a second.
    pub fn token_for(&self, role: &str, life: Option<Duration>) -> String {
        let signer = Signer::secret_key(&self.path("token.key")).expect("the key was made");
        let expires = life.map(|life| WallClock::System.now() + life);
        let token = signer.sign(&role.parse().expect("it is a name"), expires, None);
        token.expect("the key signs").expose().into()
    }

    /// The flags of a server that uses all this.
    pub fn flags(&self) -> String {
        let files = [
            ("tls-cert", "node.pem"),
            ("tls-key", "node.key"),
            ("tls-ca", "ca.pem"),
            ("client-ca", "ca.pem"),
            ("token-secret-key", "token.key"),
            ("users", "users"),
        ];
        let files = files.map(|(flag, name)| format!("--{flag} {} ", self.path(name).display())).concat();
        files + "--superusers root --monitors watcher"
    }

    /// A client that reaches a server's first region over TLS, and has no credentials yet.
    pub fn builder(&self, server: &Server) -> ClientBuilder {
        Client::builder(&server.address("native-tls", 0)).tls_ca(self.read("ca.pem"))
    }

    /// A client command that does so with a role's token.
    pub fn command(&self, server: &Server, role: &str, arguments: &str) -> Command {
        let mut command = geminga(arguments);
        command.env("GEMINGA_URL", server.address("native-tls", 0));
        command.env("GEMINGA_CA_FILE", self.ca()).env("GEMINGA_TOKEN", self.token(role));
        command
    }

    fn keep(&self, name: &str, issued: geminga_client::Result<Issued>) {
        let Issued { certificate, key } = issued.expect("the CA signs");
        self.write(&format!("{name}.pem"), certificate);
        self.write(&format!("{name}.key"), key.expose());
    }
}

/// A server process with both its plain and its TLS ports open.
pub struct Secured {
    /// The process.
    pub server: Server,
    /// What it was started with.
    pub keys: Keys,
}

impl Secured {
    /// Starts `geminga ARGUMENTS` with [`Keys::flags`], and gives the roles their rights.
    pub fn start(arguments: &str) -> Self {
        let keys = Keys::generate();
        let secured = Self { server: Server::start(&format!("{arguments} {}", keys.flags())), keys };
        for command in [
            "role grant owner public --rights admin",
            "role grant keeper public/default --rights admin",
            "role grant writer public/default --rights produce",
            "role grant reader public/default --rights consume",
            "tenant create acme",
            "namespace create acme/private",
        ] {
            secured.run("root", command, "").ok();
        }
        secured
    }

    /// A new client that has a role's token, over TLS.
    pub async fn client(&self, role: &str) -> Client {
        let builder = self.keys.builder(&self.server).token(self.keys.token(role));
        builder.connect().await.expect("the server takes the token")
    }

    /// Runs a client command likewise, to its end.
    #[track_caller]
    pub fn run(&self, role: &str, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        Process::run(&mut self.keys.command(&self.server, role, arguments), input)
    }
}
