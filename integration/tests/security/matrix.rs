//! Every way in, with every kind of credentials, for every role and every deed, against one table of outcomes.

use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::LocalBoxFuture;
use geminga_integration::{Keys, Secured};
use geminga_protocol::rpc::{Network, Tcp};

use super::Tls;
use super::ways::WAYS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    /// Finds the topic `t`.
    Describe,
    /// Publishes to it.
    Produce,
    /// Reads it, or subscribes to it.
    Consume,
    CreateTopic,
    CreateNamespace,
    /// Sees the region's status.
    Monitor,
    CreateTenant,
}

/// Who may do each deed in `public/default`, and in `acme/private`.
const ALLOWED: [(Deed, &str, &str); 7] = [
    (Deed::Describe, "root watcher owner keeper writer reader", "root watcher"),
    (Deed::Produce, "root owner keeper writer", "root"),
    (Deed::Consume, "root owner keeper reader", "root"),
    (Deed::CreateTopic, "root owner keeper", "root"),
    (Deed::CreateNamespace, "root owner", "root"),
    (Deed::Monitor, "root watcher", "root watcher"),
    (Deed::CreateTenant, "root", "root"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Forbidden,
    Unauthenticated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    Nothing,
    Token,
    Password,
    Certificate,
}

/// One way in.
pub struct Way {
    /// The listener that it uses.
    pub listener: &'static str,
    pub deeds: &'static [Deed],
    /// It panics on any outcome but the three.
    pub attempt: for<'a> fn(&'a Attempt<'a>) -> LocalBoxFuture<'a, Outcome>,
}

/// One cell of the matrix.
pub struct Attempt<'a> {
    pub secured: &'a Secured,
    pub address: String,
    pub is_tls: bool,
    pub role: &'static str,
    pub proof: Proof,
    /// Where the proof comes from: the server's own keys, or others.
    pub keys: &'a Keys,
    pub deed: Deed,
    pub namespace: &'static str,
}

impl Attempt<'_> {
    pub fn tenant(&self) -> &str {
        self.namespace.split_once('/').unwrap().0
    }

    pub fn topic(&self) -> String {
        format!("{}/t", self.namespace)
    }

    /// A name that nothing has yet.
    pub fn new_name(&self) -> String {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        format!("new-{}", NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn token(&self) -> String {
        self.keys.token(self.role)
    }

    pub fn password(&self) -> String {
        Keys::password(if std::ptr::eq(self.keys, &self.secured.keys) { self.role } else { "another" })
    }

    /// It shows the certificate, if that is the proof.
    pub fn network(&self) -> Box<dyn Network> {
        let shown = (self.proof == Proof::Certificate).then_some((self.keys, self.role));
        if self.is_tls { Box::new(Tls::new(&self.secured.keys, shown)) } else { Box::new(Tcp) }
    }
}

/// `anonymous` is the role that a client with no credentials has.
async fn walk(secured: &Secured, roles: &[&'static str], anonymous: Option<&'static str>) {
    for topic in ["t", "acme/private/t"] {
        secured.run("root", &format!("produce {topic}"), "first\n").ok();
    }
    let (foreign, mut wrong, mut cells) = (Keys::generate(), Vec::new(), 0);
    for way in WAYS {
        let is_tls = way.listener.ends_with("tls") || ["https", "flight"].contains(&way.listener);
        let proofs = &[Proof::Token, Proof::Password, Proof::Certificate][..2 + usize::from(is_tls)];
        let mut logins = vec![("root", Proof::Nothing, &secured.keys, anonymous)];
        for proof in proofs {
            logins.extend(roles.iter().map(|role| (*role, *proof, &secured.keys, Some(*role))));
            logins.push(("root", *proof, &foreign, None));
        }
        for (role, proof, keys, known_as) in logins {
            for (deed, in_public, in_acme) in
                ALLOWED.into_iter().filter(|(deed, ..)| way.deeds.contains(deed))
            {
                for (namespace, allowed) in [("public/default", in_public), ("acme/private", in_acme)] {
                    let expected = match known_as {
                        None => Outcome::Unauthenticated,
                        Some(role) if allowed.split(' ').any(|allowed| allowed == role) => Outcome::Done,
                        Some(_) => Outcome::Forbidden,
                    };
                    let address = secured.server.address(way.listener, 0);
                    let attempt = Attempt { secured, address, is_tls, role, proof, keys, deed, namespace };
                    let found = geminga_integration::within((way.attempt)(&attempt)).await;
                    if found != expected {
                        let cell =
                            format!("{}: {known_as:?} by {proof:?}, {deed:?} in {namespace}", way.listener);
                        wrong.push(format!("{cell}: {found:?}, not {expected:?}"));
                    }
                    cells += 1;
                }
            }
        }
    }
    println!("{cells} cells");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn every_way_in_gives_each_role_exactly_its_rights() {
    walk(&Secured::start("serve --region us"), &Keys::ROLES, None).await;
}

#[tokio::test]
async fn no_credentials_are_the_anonymous_role_wrong_ones_are_not_and_none_reach_the_log() {
    let mut secured = Secured::start("serve --region us --anonymous-role reader --log trace,tarpc=trace");
    walk(&secured, &["writer"], Some("reader")).await;

    secured.server.process().signal(geminga_integration::Signal::HUP);
    secured.server.process().wait_for_stdout("reloaded");
    let ended = secured.server.stop(geminga_integration::Signal::TERM);
    let log = ended.stderr + &String::from_utf8_lossy(&ended.stdout);
    assert!(log.contains("TRACE") && log.contains("the user or the password is wrong"));
    let key_line =
        String::from_utf8(secured.keys.read("node.key")).unwrap().lines().nth(1).unwrap().to_owned();
    let user_line = String::from_utf8(secured.keys.read("users")).unwrap();
    let hash = user_line.trim().rsplit(':').next().unwrap();
    // How every token, password and Basic header begins, as text and as a list of bytes.
    for secret in ["eyJ0eXAi", "password-of", "d3JpdGVyOnBhc3N3", &key_line, hash] {
        let bytes = format!("{:?}", secret.as_bytes());
        for form in [secret, bytes.trim_matches(['[', ']'])] {
            assert_eq!(log.lines().find(|line| line.contains(form)), None);
        }
    }
}
