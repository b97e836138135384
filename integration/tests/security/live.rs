//! What becomes of open connections when a right is revoked, a token expires or the keys are reloaded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use geminga_client::ErrorCode;
use geminga_client::admin::Right;
use geminga_client::{Client, Producer, SendError};
use geminga_gateway_pulsar::commands::{self, Command};
use geminga_integration::{Keys, Process, Secured, Signal, eventually, geminga, within};
use geminga_protocol::rpc::{Network, Tcp};

use super::ways::pulsar::{AUTHORIZATION, Wire};
use super::{Tls, fails_with, http};

async fn send(producer: &Producer<String>) -> Result<(), geminga_client::Error> {
    let sent = producer.send("x").await?.await;
    sent.map(drop).map_err(|error: SendError| error.into())
}

/// Sends until one fails.
async fn first_failure(producer: &Producer<String>) -> geminga_client::Error {
    eventually("a send failed", async || send(producer).await.err()).await
}

async fn pulsar(secured: &Secured, token: String) -> Wire {
    let socket = Tcp.connect(&secured.server.pulsar_address(0)).await.unwrap();
    Wire::connect(socket, "token", token).await.unwrap()
}

#[tokio::test]
async fn a_revoked_right_ends_what_was_opened_with_it_and_nothing_else() {
    let secured = Secured::start("serve --region us");
    let admin = secured.client("root").await.admin();
    admin.grant("writer", "acme", &[Right::Produce]).await.unwrap();
    let (writer, reader) = (secured.client("writer").await, secured.client("reader").await);
    let producer = writer.producer::<String>("t").open().await.unwrap();
    let bystander = writer.producer::<String>("acme/private/t").open().await.unwrap();
    let mut consumer = reader.consumer::<String>("t", "s").open().await.unwrap();
    let mut follower = reader.reader::<String>("t").follow(true).open().await.unwrap();
    let mut wire = pulsar(&secured, secured.keys.token("reader")).await;
    let subscribe = commands::Subscribe { topic: "t".into(), subscription: "p".into(), ..Default::default() };
    assert_eq!(wire.refusal(Command::Subscribe(subscribe.clone())).await, None);

    admin.revoke("reader", "public/default", &[Right::Consume]).await.unwrap();
    fails_with(ErrorCode::FORBIDDEN, within(consumer.receive()).await);
    fails_with(ErrorCode::FORBIDDEN, within(follower.receive()).await);
    assert_eq!(wire.next().await, None);
    let mut wire = pulsar(&secured, secured.keys.token("reader")).await;
    assert_eq!(wire.refusal(Command::Subscribe(subscribe)).await, Some(AUTHORIZATION));

    send(&producer).await.unwrap();
    admin.revoke("writer", "public/default", &[Right::Produce]).await.unwrap();
    assert!(first_failure(&producer).await.to_string().contains("role \"writer\" lacks"));
    send(&bystander).await.unwrap();
}

#[tokio::test]
async fn an_expired_token_ends_its_connections_unless_the_client_has_a_newer_one() {
    let secured = Arc::new(Secured::start("serve --region us"));
    secured.run("root", "topic create t", "").ok();
    let (asked, life) = (Arc::new(AtomicU64::new(0)), Some(Duration::from_secs(5)));
    let (source, count) = (secured.clone(), asked.clone());
    let renew = move || {
        count.fetch_add(1, Ordering::Relaxed);
        source.keys.token_for("writer", life)
    };
    let renewing = secured.keys.builder(&secured.server).token_source(renew).connect().await.unwrap();
    let lasting = renewing.producer::<String>("t").open().await.unwrap();
    let token = secured.keys.token_for("writer", life);
    let fixed = secured.keys.builder(&secured.server).token(token.clone()).connect().await.unwrap();
    let (mut wire, ending) =
        (pulsar(&secured, token).await, fixed.producer::<String>("t").open().await.unwrap());

    assert_eq!(wire.next().await, None);
    assert!(first_failure(&ending).await.to_string().contains("the token has expired"));
    fails_with(ErrorCode::UNAUTHENTICATED, fixed.admin().list_tenants().await);
    send(&lasting).await.unwrap();
    assert!(asked.load(Ordering::Relaxed) >= 2);
}

#[tokio::test]
async fn a_hangup_reloads_everything_or_nothing() {
    let secured = Secured::start("serve --region us");
    let (keys, server, new) = (&secured.keys, &secured.server, Keys::generate());
    let open = async |builder: geminga_client::ClientBuilder| {
        builder.connect().await?.producer::<String>("t").open().await
    };
    let plain = || Client::builder(&server.url());
    let old_token = keys.token("writer");
    let by_token = open(plain().token(old_token.clone())).await.unwrap();
    let by_password = open(plain().password("writer", Keys::password("writer"))).await.unwrap();
    let kept = open(plain().password("keeper", Keys::password("keeper"))).await.unwrap();
    let certified = keys.builder(server).tls_identity(keys.read("writer.pem"), keys.read("writer.key"));
    let by_certificate = open(certified).await.unwrap();
    let (trusts_old, trusts_new, https) =
        (Tls::new(keys, None), Tls::new(&new, None), server.address("https", 0));

    // The certificate is replaced, and its key not yet.
    for name in ["token.key", "ca.pem", "node.pem"] {
        keys.write(name, new.read(name));
    }
    Process::run(geminga("auth user writer --remove --users").arg(keys.path("users")), "").ok();
    server.process().signal(Signal::HUP);
    assert!(server.process().wait_for_stderr("kept the old").contains("node.key is not the key of"));
    assert_eq!(http(&trusts_old, &https, "GET /health", "", "").await.0, 200);
    open(plain().token(old_token.clone())).await.unwrap();
    send(&by_password).await.unwrap();

    keys.write("node.key", new.read("node.key"));
    server.process().signal(Signal::HUP);
    server.process().wait_for_stdout("reloaded");
    assert!(trusts_old.connect(&https).await.is_err());
    // This route goes through the node's own client, which must have the new certificate too.
    let stats = "GET /admin/v2/persistent/public/default/t/stats";
    assert_eq!(http(&trusts_new, &https, stats, &super::bearer(&new.token("reader")), "").await.0, 200);
    fails_with(ErrorCode::UNAUTHENTICATED, open(plain().token(old_token)).await);
    assert!(first_failure(&by_token).await.to_string().contains("not signed with a key"));
    assert!(first_failure(&by_password).await.to_string().contains("password is wrong"));
    send(&kept).await.unwrap();
    let admin = secured.client("root").await.admin();
    let producers = async || admin.describe_partition("t", 0).await.unwrap().producers.len();
    eventually("only one producer was left", async || (producers().await == 1).then_some(())).await;
    drop(by_certificate);
}
