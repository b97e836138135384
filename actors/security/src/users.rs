//! Users and passwords. A file has a line for each: `NAME:pbkdf2-sha256:ROUNDS:SALT:HASH`, the last two in base64.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use geminga_protocol::{Error, Result, RoleName};
use ring::{hmac, pbkdf2};
use tokio::sync::Semaphore;

use crate::{Secret, files, unauthenticated};

/// The rounds of a new hash.
pub const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
/// The user whose password is a token.
pub(crate) const TOKEN_USER: &str = "token";

const ROUNDS_MAX: u32 = 10_000_000;
const SCHEME: &str = "pbkdf2-sha256";
/// The most passwords that wait to be hashed.
const WAITING_MAX: usize = 256;

/// A salted hash of a password.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Hash {
    rounds: NonZeroU32,
    salt: Vec<u8>,
    bytes: [u8; 32],
}

impl Hash {
    fn of(password: &Secret, rounds: NonZeroU32) -> Self {
        let mut hash = Self { rounds, salt: crate::random::<16>().into(), bytes: [0; 32] };
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            rounds,
            &hash.salt,
            password.expose().as_bytes(),
            &mut hash.bytes,
        );
        hash
    }

    fn matches(&self, password: &Secret) -> bool {
        let password = password.expose().as_bytes();
        pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA256, self.rounds, &self.salt, password, &self.bytes).is_ok()
    }
}

fn parse(line: &str) -> Option<(RoleName, Hash)> {
    let [name, SCHEME, rounds, salt, hash] = line.split(':').collect::<Vec<_>>()[..] else { return None };
    let rounds = rounds.parse().ok().filter(|rounds: &NonZeroU32| rounds.get() <= ROUNDS_MAX)?;
    let (salt, bytes) =
        (STANDARD_NO_PAD.decode(salt).ok()?, STANDARD_NO_PAD.decode(hash).ok()?.try_into().ok()?);
    Some((name.parse().ok()?, Hash { rounds, salt, bytes }))
}

struct User {
    hash: Hash,
    /// A quick digest of the right password once it has been seen, since HTTP shows it with every request.
    seen: OnceLock<hmac::Tag>,
}

/// The users in a file.
#[derive(Default)]
pub(crate) struct Users(BTreeMap<RoleName, User>);

impl Users {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path)?)
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut users = BTreeMap::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            // The line itself may be a password that was put there by mistake.
            let refuse = |why| Error::invalid(format!("{}, line {number} {why}", path.display()));
            let (name, hash) =
                parse(line).ok_or_else(|| refuse("is not a user: remove it, and use `geminga auth user`"))?;
            if users.insert(name, User { hash, seen: OnceLock::new() }).is_some() {
                return Err(refuse("names a user again: remove one of the two"));
            }
        }
        Ok(Self(users))
    }

    pub(crate) fn hash_of(&self, name: &RoleName) -> Option<&Hash> {
        self.0.get(name).map(|user| &user.hash)
    }
}

/// Checks passwords off the I/O threads, on at most half of the cores.
pub(crate) struct Hasher {
    waiting: Semaphore,
    cores: Arc<Semaphore>,
    key: hmac::Key,
}

impl Hasher {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1));
        let key = hmac::Key::new(hmac::HMAC_SHA256, &crate::random::<32>());
        Self { waiting: Semaphore::new(WAITING_MAX), cores: Arc::new(Semaphore::new(cores)), key }
    }

    pub async fn verify(&self, users: &Users, name: &str, password: Secret) -> Result<(RoleName, Hash)> {
        let wrong = || unauthenticated("the user or the password is wrong");
        let found = name.parse::<RoleName>().ok().and_then(|name| users.0.get_key_value(&name));
        let passed = || found.map(|(name, user)| (name.clone(), user.hash.clone())).ok_or_else(wrong);
        let was_seen = || {
            let seen = found.and_then(|(_, user)| user.seen.get());
            seen.is_some_and(|seen| {
                hmac::verify(&self.key, password.expose().as_bytes(), seen.as_ref()).is_ok()
            })
        };
        if was_seen() {
            return passed();
        }
        let busy = |_| Error::unavailable("too many passwords are being checked: try again");
        let _place = self.waiting.try_acquire().map_err(busy)?;
        let core = self.cores.clone().acquire_owned().await;
        if was_seen() {
            return passed();
        }
        // An unknown user costs the same time as a known one.
        let (_, user) = found.or(users.0.first_key_value()).ok_or_else(wrong)?;
        let (hash, shown) = (user.hash.clone(), password.clone());
        let hashed = tokio::task::spawn_blocking(move || (hash.matches(&shown), core)).await;
        match hashed {
            Ok((true, _core)) if found.is_some() => {
                user.seen.get_or_init(|| hmac::sign(&self.key, password.expose().as_bytes()));
                passed()
            }
            Ok(_) => Err(wrong()),
            Err(_) => Err(Error::unavailable("the server is stopping")),
        }
    }
}

/// A password that nobody can guess.
pub fn new_password() -> Secret {
    URL_SAFE_NO_PAD.encode(crate::random::<18>()).replace('-', "x").into()
}

/// Adds a user to a file, which is made if need be, or changes its password.
pub fn set(path: &Path, name: &RoleName, password: &Secret, rounds: NonZeroU32) -> Result<()> {
    let text = name.as_str();
    if text.contains(':') || text.starts_with('#') || text.trim() != text || text == TOKEN_USER {
        let rule = "it has no colon, no # in front and no space at an end, and is not `token`";
        return Err(Error::invalid(format!("{name:?} cannot be a user's name: {rule}")));
    }
    if password.expose().is_empty() {
        return Err(Error::invalid("the password is empty: give one"));
    }
    let others = if path.exists() { without(path, name)?.0 } else { String::new() };
    let Hash { salt, bytes, .. } = Hash::of(password, rounds);
    let (salt, hash) = (STANDARD_NO_PAD.encode(salt), STANDARD_NO_PAD.encode(bytes));
    files::replace(path, format!("{others}{name}:{SCHEME}:{rounds}:{salt}:{hash}\n").as_bytes())
}

/// Removes a user from a file.
pub fn remove(path: &Path, name: &RoleName) -> Result<()> {
    match without(path, name)? {
        (others, true) => files::replace(path, others.as_bytes()),
        (_, false) => Err(Error::invalid(format!("{} has no user {name:?}", path.display()))),
    }
}

/// A valid file's other lines, and whether it has this user.
fn without(path: &Path, name: &RoleName) -> Result<(String, bool)> {
    let text = read_text(path)?;
    let has_user = Users::parse(path, &text)?.0.contains_key(name);
    let others = text.lines().filter(|line| parse(line.trim()).is_none_or(|(user, _)| user != *name));
    Ok((others.flat_map(|line| [line, "\n"]).collect(), has_user))
}

fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(files::read(path)?)
        .map_err(|_| Error::invalid(format!("{} is not text, so it is no file of users", path.display())))
}
