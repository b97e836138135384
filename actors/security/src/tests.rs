//! Tokens, passwords and certificates at a guard, with no network.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::FutureExt;
use geminga_catalog::Catalog;
use geminga_metadata::{MemoryStore, Metadata};
use geminga_protocol::access::Right;
use geminga_protocol::rpc::{Tcp, tls};
use geminga_protocol::{ErrorCode, NamespaceName, Result};
use geminga_runtime::server::Arrival;
use geminga_runtime::{Clock, Env, WallClock};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use crate::tokens::Signer;
use crate::*;

const SECRET: &[u8] = b"0123456789abcdef0123456789abcdef";
const DAY: Duration = Duration::from_secs(86_400);

fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn file(directory: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

fn guard(settings: Settings) -> Guard {
    Guard::new(Security::load(settings).unwrap(), Clock::starting_at(WallClock::System.now()))
}

fn token(secret: &[u8], claims: Value) -> Credentials {
    let token =
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &EncodingKey::from_secret(secret));
    Credentials::token(token.unwrap())
}

async fn sign_in(guard: &Guard, credentials: Credentials) -> Result<Principal> {
    guard.authenticate(credentials, &Arrival::detached("test", None)).await
}

async fn role_of(guard: &Guard, credentials: Credentials) -> Option<String> {
    sign_in(guard, credentials).await.ok().map(|principal| principal.role().into())
}

#[tokio::test]
async fn a_token_counts_only_when_signed_by_a_known_key_and_in_its_time() {
    let (directory, (_, public)) = (TempDir::new().unwrap(), tokens::new_key_pair().unwrap());
    let guard = guard(Settings {
        token_secret_keys: vec![file(&directory, "old", [7; 32]), file(&directory, "new", SECRET)],
        token_public_keys: vec![file(&directory, "public", &public)],
        anonymous: Some(name("anyone")),
        ..Settings::default()
    });
    let now = WallClock::System.now().0 / 1000;
    for claims in
        [json!({"sub": "ann"}), json!({"sub": "ann", "exp": now + 900, "nbf": now + 5, "aud": "any"})]
    {
        assert_eq!(role_of(&guard, token(SECRET, claims)).await.unwrap(), "ann");
    }
    let unsigned =
        [r#"{"alg":"none"}"#, r#"{"sub":"ann"}"#, ""].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    for refused in [
        token(SECRET, json!({"sub": "ann", "exp": now - 1})),
        token(SECRET, json!({"sub": "ann", "exp": -1})),
        token(SECRET, json!({"sub": "ann", "exp": "never"})),
        token(SECRET, json!({"sub": "ann", "nbf": now + 900})),
        token(SECRET, json!({"sub": ""})),
        token(SECRET, json!({})),
        token(&[8; 32], json!({"sub": "ann"})),
        token(public.as_bytes(), json!({"sub": "ann"})),
        Credentials::token(unsigned),
        Credentials::token(""),
    ] {
        assert_eq!(sign_in(&guard, refused).await.unwrap_err().code(), ErrorCode::UNAUTHENTICATED);
    }
}

#[tokio::test]
async fn each_kind_of_key_pair_works_as_pem_and_as_der() {
    let directory = TempDir::new().unwrap();
    for algorithm in [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519] {
        let pair = rcgen::KeyPair::generate_for(algorithm).unwrap();
        let der = (pair.serialize_der(), rcgen::PublicKeyData::subject_public_key_info(&pair));
        for (private, public) in [(pair.serialize_pem().into(), pair.public_key_pem().into()), der] {
            let keys = vec![file(&directory, "public", public)];
            let guard = guard(Settings { token_public_keys: keys, ..Settings::default() });
            let signed = Signer::private_key(&file(&directory, "private", private)).unwrap().sign(
                &name("ann"),
                None,
                None,
            );
            let as_password = Credentials::Password("token".into(), signed.unwrap());
            assert_eq!(role_of(&guard, as_password).await.unwrap(), "ann", "{algorithm:?}");
        }
    }
}

#[tokio::test]
async fn a_password_is_its_own_users_and_a_flood_of_them_is_turned_away() {
    let directory = TempDir::new().unwrap();
    let path = file(&directory, "users", "# people\n");
    for user in ["ann", "bob"] {
        users::set(&path, &name(user), &user.repeat(2).into(), NonZeroU32::MIN).unwrap();
    }
    let guard = guard(Settings { users: Some(path), ..Settings::default() });
    // The second round meets the passwords that the first has seen.
    for _ in 0..2 {
        assert_eq!(role_of(&guard, Credentials::password("ann", "annann")).await.unwrap(), "ann");
        for (user, password) in
            [("ann", "bobbob"), ("bob", "annann"), ("cy", "annann"), ("", "annann"), ("ann", "")]
        {
            assert_eq!(role_of(&guard, Credentials::password(user, password)).await, None);
        }
    }
    let mut flood: Vec<_> =
        (0..1000).map(|_| sign_in(&guard, Credentials::password("bob", "guess")).boxed()).collect();
    let codes = flood.iter_mut().filter_map(|waiting| tokio::task::unconstrained(waiting).now_or_never());
    assert!(codes.filter(|ended| ended.as_ref().unwrap_err().code() == ErrorCode::UNAVAILABLE).count() > 0);
    assert!(sign_in(&guard, Credentials::password("ann", "annann")).now_or_never().unwrap().is_ok());
}

#[tokio::test]
async fn only_the_nodes_authority_makes_a_node_and_only_the_clients_makes_a_role() {
    let (directory, now) = (TempDir::new().unwrap(), WallClock::System.now());
    let [(nodes, node_ca), (clients, client_ca)] = ["nodes", "clients"].map(|name| {
        let Issued { certificate, key } = Authority::create(now, DAY).unwrap();
        let authority = Authority::open(("", certificate.as_bytes()), ("", key.expose().as_bytes())).unwrap();
        (authority, Some(file(&directory, name, certificate)))
    });
    let own = nodes.node("own", Vec::new(), now, DAY).unwrap();
    let (certificate, key) =
        (file(&directory, "own", own.certificate), file(&directory, "key", own.key.expose()));
    let identity = Some(IdentityFiles { certificate, key });
    let guard = guard(Settings { identity, node_ca, client_ca, ..Settings::default() });
    for (issued, role, is_node) in [
        (nodes.node("n", Vec::new(), now, DAY), Some(""), true),
        (clients.node("n", Vec::new(), now, DAY), Some("n"), false),
        (clients.client(&name("geminga-node"), now, DAY), Some("geminga-node"), false),
        (nodes.client(&name("ann"), now, DAY), None, false),
    ] {
        let chain = tls::certificates("", issued.unwrap().certificate.as_bytes()).unwrap();
        let arrival = Arrival::detached("test", Some(vec![chain[0].to_vec()]));
        let principal = guard.authenticate(Credentials::None, &arrival).await.ok();
        assert_eq!((principal.as_ref().map(Principal::role), arrival.is_admitted()), (role, role.is_some()));
        if let Some(principal) = principal {
            assert_eq!(guard.check(&principal, Action::Admin, Resource::Region).await.is_ok(), is_node);
        }
    }
}

#[test]
fn it_warns_of_a_certificate_near_its_end_and_of_an_etcd_that_clients_can_open() {
    let (directory, now) = (TempDir::new().unwrap(), WallClock::System.now());
    let [(nodes, node_ca), (_, other_ca)] = ["nodes", "other"].map(|name| {
        let Issued { certificate, key } = Authority::create(now, 999 * DAY).unwrap();
        let authority = Authority::open(("", certificate.as_bytes()), ("", key.expose().as_bytes())).unwrap();
        (authority, file(&directory, name, certificate))
    });
    let own = nodes.node("own", Vec::new(), now, 100 * DAY).unwrap();
    let (certificate, key) =
        (file(&directory, "own.pem", own.certificate), file(&directory, "key", own.key.expose()));
    let identity = Some(IdentityFiles { certificate, key });
    let warnings = |client_ca: &PathBuf, after| {
        let global_etcd = Some(EtcdFiles { ca: node_ca.clone(), identity: identity.clone() });
        let (identity, client_ca) = (identity.clone(), Some(client_ca.clone()));
        let security = Security::load(Settings { identity, client_ca, global_etcd, ..Settings::default() });
        security.unwrap().warnings(now + after)
    };
    assert_eq!(warnings(&other_ca, 89 * DAY), [""; 0]);
    for (client_ca, after, words) in [
        (&node_ca, DAY, "--global-etcd"),
        (&other_ca, 90 * DAY + DAY / 2, "own.pem expires in 9 days"),
        (&other_ca, 99 * DAY, "own.pem expires within 2 days"),
        (&other_ca, 101 * DAY, "own.pem has expired"),
    ] {
        let warnings = warnings(client_ca, after);
        assert!(matches!(&warnings[..], [only] if only.contains(words)), "{warnings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_principal_lapses_when_it_expires_or_loses_a_right_that_it_has_used() {
    let directory = TempDir::new().unwrap();
    let guard =
        guard(Settings { token_secret_keys: vec![file(&directory, "key", SECRET)], ..Settings::default() });
    let (store, env) = (Metadata::new(MemoryStore::default()), Env::simulated(1, std::sync::Arc::new(Tcp)));
    let [here, there] =
        [(); 2].map(|()| Catalog::new(store.clone(), env.clone(), name("us"), Default::default()));
    guard.attach(&here);
    let (ann, realm, space) = (name("ann"), name("public"), NamespaceName::public_default());
    let (start, expires) = (Instant::now(), (WallClock::System.now() + DAY).0 / 1000);
    let shown = token(SECRET, json!({"sub": "ann", "exp": expires}));
    let (producer, consumer) =
        (sign_in(&guard, shown.clone()).await.unwrap(), sign_in(&guard, shown).await.unwrap());
    assert_eq!(
        guard.check(&producer, Action::Produce, &space).await.unwrap_err().code(),
        ErrorCode::FORBIDDEN
    );

    // This broker does not follow the store yet, and still finds a new right.
    there.change_rights(&realm, &ann, &[Right::Produce, Right::Consume], &[]).await.unwrap();
    guard.check(&producer, Action::Produce, &space).await.unwrap();
    guard.check(&consumer, Action::Consume, &space).await.unwrap();
    tokio::spawn(here.run());
    there.change_rights(&realm, &ann, &[], &[Right::Produce]).await.unwrap();
    assert_eq!(guard.lapsed(&producer).await.code(), ErrorCode::FORBIDDEN);
    assert!(guard.check(&producer, Action::Produce, &space).await.is_err() && start.elapsed() < DAY / 24);
    assert_eq!(here.rights(&ann, &realm).await.unwrap(), BTreeSet::from([Right::Consume]));

    assert_eq!(guard.lapsed(&consumer).await.code(), ErrorCode::UNAUTHENTICATED);
    assert!(start.elapsed().abs_diff(DAY) < DAY / 24);
    assert_eq!(
        guard.check(&consumer, Action::Consume, &space).await.unwrap_err().code(),
        ErrorCode::UNAUTHENTICATED
    );
}

#[test]
fn an_authorization_header_is_bearer_or_basic() {
    let read = |header: &str| from_authorization(Some(header.as_bytes())).ok();
    assert_eq!(read("bearer  a.b.c "), Some(Credentials::token("a.b.c")));
    for header in ["Basic YTpiOmNk", "BASIC YTpiOmNk=="] {
        assert_eq!(read(header), Some(Credentials::password("a", "b:cd")));
    }
    assert_eq!(["", "Bearer", "Digest x", "Basic !", "Basic YQ=="].map(read), [const { None }; 5]);
}
