//! The right that each call and route needs, and the side doors that must be no way round it.

use std::time::Duration;

use geminga_client::ErrorCode;
use geminga_client::admin::{Policies, Right};
use geminga_client::{Position, Schema, SchemaKind, SubscriptionType};
use geminga_gateway_pulsar::commands::{self, Command};
use geminga_integration::{Keys, Secured, eventually, within};
use geminga_protocol::TopicId;
use geminga_protocol::access::Credentials;
use geminga_protocol::admin::{AdminClient, CursorMove, GeoChange};
use geminga_protocol::messaging::{AwaitCopies, Fetch, MessagingClient, PartitionRef};
use geminga_protocol::rpc::{self, Connection, Json, Network, ServiceId, Tcp, context};
use serde_json::{Value, json};

use super::ways::pulsar::{AUTHORIZATION, Wire};
use super::{bearer, fails_with, http};

const ANY_RIGHT: &str = "root watcher owner keeper writer reader";
const PRODUCERS: &str = "root owner keeper writer";
const CONSUMERS: &str = "root owner keeper reader";
const KEEPERS: &str = "root owner keeper";
const OWNERS: &str = "root owner";

fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

#[track_caller]
fn judge(role: &str, allowed: &str, what: &str, was_forbidden: bool) {
    assert_eq!(was_forbidden, !allowed.split(' ').any(|allowed| allowed == role), "{role}: {what}");
}

/// The calls name what does not exist, so that the allowed ones change nothing, and the others show that a
/// refusal does not depend on existence.
#[tokio::test]
async fn each_native_call_needs_its_right() {
    let secured = Secured::start("serve --region us");
    secured.run("root", "namespace update public/default --auto-create false", "").ok();
    secured.run("root", "topic create keeps-the-namespace", "").ok();
    for role in Keys::ROLES {
        let (url, shown) = (secured.server.url(), Credentials::token(secured.keys.token(role)));
        let admin: Connection<AdminClient> =
            rpc::connect_as(&Tcp, &url, ServiceId::ADMIN, &shown).await.unwrap();
        let messaging: Connection<MessagingClient> =
            rpc::connect_as(&Tcp, &url, ServiceId::MESSAGING, &shown).await.unwrap();
        macro_rules! needs {
            ($($allowed:expr => $client:ident.$method:ident($($argument:expr),*);)*) => {$(
                let answer = $client.$method(context(), $($argument),*).await.unwrap();
                let was_forbidden = answer.is_err_and(|error| error.code() == ErrorCode::FORBIDDEN);
                judge(role, $allowed, stringify!($method($($argument),*)), was_forbidden);
            )*};
        }
        let (t, s, public, space) =
            (|| name("none"), || name("s"), || name("public"), || name("public/default"));
        let place = || PartitionRef { topic: t(), topic_id: TopicId(1), index: 0 };
        let schema = || Schema::new(SchemaKind::String, "");
        let fetch =
            Fetch { partition: place(), from: 0, bytes_max: 1, wait_ms: 0, compacted: None, origin: None };
        let pause = GeoChange::Pause { region: name("nowhere"), paused: true };
        needs! {
            "root watcher" => admin.cluster_status();
            "root watcher" => admin.geo_status(None);
            "root" => admin.upgrade();
            ANY_RIGHT => admin.list_groups(space(), None);
            ANY_RIGHT => admin.describe_group(space(), s());
            CONSUMERS => admin.delete_group(space(), s());
            ANY_RIGHT => admin.list_transactions(space(), None);
            KEEPERS => admin.abort_transaction(space(), name("0000000000000009"));
            "root" => admin.start_mirror(space(), Json::default());
            ANY_RIGHT => admin.mirror_status(space());
            KEEPERS => admin.stop_mirror(space());
            KEEPERS => admin.cut_over_mirror(space(), Json::default());
            "root" => admin.decommission("none".into(), true);
            "root" => admin.give_up(vec!["none".into()], false);
            "root watcher" => admin.list_losses();
            "root" => admin.recover_cluster(false);
            "root" => admin.change_geo(Json(pause));
            "root" => admin.change_geo(Json(GeoChange::Switch { namespace: space(), to: name("nowhere"), accept_loss: true }));
            "root" => admin.create_tenant(public(), None, Json::default());
            "root" => admin.update_tenant(public(), Some(None), Json::default());
            "root" => admin.delete_tenant(public());
            OWNERS => admin.update_tenant(public(), None, Json::default());
            OWNERS => admin.create_namespace(space(), Json::default());
            OWNERS => admin.delete_namespace(space());
            OWNERS => admin.list_grants(name("public"));
            OWNERS => admin.change_rights(name("public"), name("x"), vec![], vec![]);
            KEEPERS => admin.list_grants(name("public/default"));
            KEEPERS => admin.change_rights(name("public/default"), name("x"), vec![], vec![]);
            KEEPERS => admin.update_namespace(space(), Json::default());
            KEEPERS => admin.create_topic(t(), Some(0), Json::default());
            KEEPERS => admin.update_topic(t(), None, Json::default());
            KEEPERS => admin.delete_topic(t());
            KEEPERS => admin.restore_topic(t(), None, None);
            KEEPERS => admin.purge_topic(t(), None);
            OWNERS => admin.restore_topic(t(), None, Some(name("public/other/t")));
            KEEPERS => admin.compact(place());
            KEEPERS => admin.unload(place());
            KEEPERS => admin.upload_schema(t(), schema());
            KEEPERS => admin.delete_schemas(t());
            CONSUMERS => admin.create_subscription(t(), s(), Position::Latest, false);
            CONSUMERS => admin.delete_subscription(t(), s());
            CONSUMERS => admin.move_cursor(place(), s(), CursorMove::Skip(1));
            CONSUMERS => messaging.fetch(fetch);
            CONSUMERS => messaging.locate(place(), Position::Latest);
            CONSUMERS => messaging.bookmark(place(), 0);
            CONSUMERS => messaging.is_whole_from(place(), 0);
            CONSUMERS => messaging.resume(place(), Default::default());
            CONSUMERS => messaging.consumer_schema(t(), TopicId(1), schema());
            PRODUCERS => messaging.await_copies(AwaitCopies { partition: place(), acks: Default::default(), regions: None, offsets: None });
            PRODUCERS => messaging.producer_schema(t(), TopicId(1), schema());
            "root owner keeper writer reader" => messaging.lookup(t(), true);
            ANY_RIGHT => messaging.lookup(t(), false);
            ANY_RIGHT => messaging.lookup_for_reading(t());
            ANY_RIGHT => messaging.home_brokers(space());
            ANY_RIGHT => messaging.writer_schema(t(), TopicId(1), 0);
            ANY_RIGHT => messaging.registry_ids(t());
            ANY_RIGHT => messaging.registry_schema(t(), 1);
            ANY_RIGHT => admin.describe_tenant(public());
            ANY_RIGHT => admin.list_namespaces(public(), None);
            ANY_RIGHT => admin.describe_namespace(space());
            ANY_RIGHT => admin.list_topics(space(), None);
            ANY_RIGHT => admin.describe_topic(t());
            ANY_RIGHT => admin.describe_partition(place());
            ANY_RIGHT => admin.list_subscriptions(t(), None);
            ANY_RIGHT => admin.geo_status(Some(t()));
            ANY_RIGHT => admin.check_schema(t(), schema());
            ANY_RIGHT => admin.get_schema(t(), None);
            ANY_RIGHT => admin.list_schemas(t(), None);
        }
    }
}

#[tokio::test]
async fn only_the_role_that_began_a_transaction_can_go_on_with_it() {
    let secured = Secured::start("serve --region us");
    let (writer, keeper) = (secured.client("writer").await, secured.client("keeper").await);
    let transaction = writer.transaction().begin().await.unwrap();
    let (own, other) =
        (writer.producer::<String>("t").open().await, keeper.producer::<String>("t").open().await);
    within(own.unwrap().message("own").transaction(&transaction).send().await.unwrap()).await.unwrap();

    let shown = Credentials::token(secured.keys.token("keeper"));
    let link: Connection<MessagingClient> =
        rpc::connect_as(&Tcp, &secured.server.url(), ServiceId::MESSAGING, &shown).await.unwrap();
    let commit =
        link.end_transaction(context(), transaction.id(), geminga_protocol::transaction::Outcome::Commit);
    fails_with(ErrorCode::NOT_FOUND, commit.await.unwrap());
    let foreign = other.unwrap().message("foreign").transaction(&transaction).send().await.unwrap();
    assert_eq!(within(foreign).await.unwrap_err().reason().code(), ErrorCode::NOT_OPEN);
}

#[tokio::test]
async fn each_pulsar_command_and_admin_route_needs_its_right() {
    let secured = Secured::start("serve --region us");
    secured.run("root", "namespace update public/default --auto-create false", "").ok();
    secured.run("root", "topic create keeps-the-namespace", "").ok();
    let topic = || "none".to_owned();
    let with_subscription = Some("s".into());
    let commands = [
        (
            ANY_RIGHT,
            Command::Topics(commands::Topics { namespace: "public/default".into(), ..Default::default() }),
        ),
        (ANY_RIGHT, Command::GetSchema(commands::GetSchema { topic: topic(), ..Default::default() })),
        (
            PRODUCERS,
            Command::AddPartitions(commands::AddPartitions {
                txn_least: Some(16),
                topics: vec![topic()],
                ..Default::default()
            }),
        ),
        (
            CONSUMERS,
            Command::AddSubscriptions(commands::AddSubscriptions {
                txn_least: Some(16),
                subscriptions: vec![commands::Subscription { topic: topic(), subscription: "s".into() }],
                ..Default::default()
            }),
        ),
        (PRODUCERS, Command::AddSchema(commands::AddSchema { topic: topic(), ..Default::default() })),
        (
            "root owner keeper writer reader",
            Command::Partitions(commands::Partitions { topic: topic(), ..Default::default() }),
        ),
        (
            KEEPERS,
            Command::Producer(commands::Producer {
                topic: topic(),
                initial_subscription: with_subscription,
                ..Default::default()
            }),
        ),
    ];
    let routes = [
        ("root", "PUT clusters/x"),
        ("root", "POST tenants/public"),
        ("root", "DELETE tenants/public"),
        ("root", "GET brokers/us"),
        (OWNERS, "GET tenants/public"),
        (OWNERS, "DELETE namespaces/public/default"),
        (KEEPERS, "GET namespaces/public/default/permissions"),
        (KEEPERS, "DELETE namespaces/public/default/permissions/x"),
        (KEEPERS, "DELETE namespaces/public/default/retention"),
        (KEEPERS, "PUT namespaces/public/default/unload"),
        (KEEPERS, "DELETE persistent/public/default/none"),
        (KEEPERS, "DELETE persistent/public/default/subscription"),
        (KEEPERS, "PUT persistent/public/default/none/compaction"),
        (KEEPERS, "POST schemas/public/default/none/schema"),
        (CONSUMERS, "POST namespaces/public/default/clearBacklog"),
        (CONSUMERS, "POST persistent/public/default/none/subscription/s/skip_all"),
        (
            "root owner keeper writer reader",
            "GET persistent/public/default/none/partitions?checkAllowAutoCreation=true",
        ),
        (ANY_RIGHT, "GET namespaces/public"),
        (ANY_RIGHT, "GET namespaces/public/default/topics"),
        (ANY_RIGHT, "GET persistent/public/default"),
        (ANY_RIGHT, "GET persistent/public/default/none/stats"),
        (ANY_RIGHT, "POST schemas/public/default/none/compatibility"),
    ];
    for role in Keys::ROLES {
        let (socket, token) =
            (Tcp.connect(&secured.server.pulsar_address(0)).await.unwrap(), secured.keys.token(role));
        let mut wire = Wire::connect(socket, "token", token.clone()).await.unwrap();
        for (allowed, command) in &commands {
            judge(
                role,
                allowed,
                &format!("{command:?}"),
                wire.refusal(command.clone()).await == Some(AUTHORIZATION),
            );
        }
        for (allowed, route) in routes {
            let request = route.replace(' ', " /admin/v2/");
            judge(
                role,
                allowed,
                route,
                http(&Tcp, &secured.server.http_address(), &request, &bearer(&token), "").await.0 == 403,
            );
        }
    }
}

async fn rest(secured: &Secured, role: &str, route: &str, body: Value) -> (u16, Value) {
    let (request, header) = (route.replace(' ', " /admin/v2/"), bearer(&secured.keys.token(role)));
    let (status, response) =
        http(&Tcp, &secured.server.http_address(), &request, &header, &body.to_string()).await;
    (status, serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap_or_default())
}

#[tokio::test]
async fn listings_show_only_what_the_role_may_see() {
    let secured = Secured::start("serve --region us");
    secured.run("root", "namespace create public/other", "").ok();
    for (role, tenants, namespaces) in [
        ("watcher", json!(["acme", "public"]), json!(["acme/private", "public/default", "public/other"])),
        ("owner", json!(["public"]), json!(["public/default", "public/other"])),
        ("reader", json!(["public"]), json!(["public/default"])),
        ("stranger", json!([]), json!([])),
    ] {
        assert_eq!(secured.run(role, "tenant list --json", "").json(), tenants, "{role}");
        assert_eq!(rest(&secured, role, "GET tenants", Value::Null).await.1, tenants, "{role}");
        assert_eq!(secured.run(role, "namespace list --json", "").json(), namespaces, "{role}");
    }
    assert_eq!(
        rest(&secured, "reader", "GET namespaces/public", Value::Null).await.1,
        json!(["public/default"])
    );
}

#[tokio::test]
async fn pulsars_routes_and_the_commands_change_the_same_rights() {
    let secured = Secured::start("serve --region us");
    let (tenant, permissions) = ("tenants/new", "namespaces/new/space/permissions");
    let rights = |realm| secured.run("ann", &format!("role list {realm} --json"), "").json();
    assert_eq!(
        rest(&secured, "root", &format!("PUT {tenant}"), json!({"adminRoles": ["ann", "bob"]})).await.0,
        204
    );
    secured.run("ann", "role grant bob new --rights consume", "").ok();
    assert_eq!(
        rest(&secured, "root", &format!("POST {tenant}"), json!({"adminRoles": ["ann"]})).await.0,
        204
    );
    assert_eq!(
        rest(&secured, "ann", &format!("GET {tenant}"), Value::Null).await.1["adminRoles"],
        json!(["ann"])
    );
    assert_eq!(rights("new"), json!({"ann": ["admin"], "bob": ["consume"]}));

    secured.run("ann", "namespace create new/space", "").ok();
    for (actions, status) in
        [(json!(["consume"]), 204), (json!(["produce"]), 204), (json!(["functions"]), 412)]
    {
        assert_eq!(rest(&secured, "ann", &format!("POST {permissions}/cy"), actions).await.0, status);
    }
    assert_eq!(
        rest(&secured, "ann", &format!("GET {permissions}"), Value::Null).await.1,
        json!({"cy": ["produce"]})
    );
    secured.run("cy", "produce new/space/t", "x").ok();
    secured.run("bob", "read new/space/t", "").ok();
    assert_eq!(rest(&secured, "ann", &format!("DELETE {permissions}/cy"), Value::Null).await.0, 204);
    secured.run("cy", "produce new/space/t", "x").fails(1, &["\"cy\"", "new/space", "role grant"]);
    secured.run("ann", "role revoke cy new/space", "").fails(1, &["was not given"]);

    // Rights go with what they were given on.
    secured.run("ann", "role grant cy new/space --rights admin", "").ok();
    for command in ["topic delete new/space/t", "namespace delete new/space", "namespace create new/space"] {
        secured.run("ann", command, "").ok();
    }
    assert_eq!(rights("new/space"), json!({}));
}

#[tokio::test]
async fn first_use_patterns_and_dead_letters_are_no_way_round_a_right() {
    let secured = Secured::start("serve --region us --log geminga_security=info");
    let (root, reader) = (secured.client("root").await, secured.client("reader").await);
    for role in ["watcher", "stranger"] {
        let client = secured.client(role).await;
        fails_with(ErrorCode::FORBIDDEN, client.producer::<String>("unmade").open().await);
        fails_with(ErrorCode::FORBIDDEN, client.consumer::<String>("unmade", "s").open().await);
    }
    fails_with(ErrorCode::NOT_FOUND, root.admin().topic_config("unmade").await);

    root.admin().grant("reader", "acme", &[Right::Consume]).await.unwrap();
    root.admin().create_topic("acme/private/t", None, Policies::default()).await.unwrap();
    secured.run("writer", "produce t", "poison").ok();
    let writer = secured.client("writer").await;
    fails_with(
        ErrorCode::FORBIDDEN,
        writer.pattern_consumer::<String>("acme/private", ".*", "s").open().await,
    );
    fails_with(
        ErrorCode::FORBIDDEN,
        writer.pattern_consumer::<String>("public/default", ".*", "s").open().await,
    );

    let consumer =
        reader.consumer::<String>("t", "s").kind(SubscriptionType::Shared).start(Position::Earliest);
    let consumer = consumer.nack_backoff(Duration::ZERO, Duration::ZERO).dead_letter("acme/private/t", 0);
    let mut consumer = consumer.open().await.unwrap();
    within(consumer.receive()).await.unwrap().nack();
    let was_refused = || secured.server.process().stderr().contains("\"reader\" lacks the produce right");
    eventually("the dead letter was refused", async || was_refused().then_some(())).await;
    assert_eq!(secured.run("root", "read acme/private/t", "").ok(), "");
    assert_eq!(root.admin().describe_subscription("t", "s").await.unwrap().backlog, 1);
    reader.pattern_consumer::<String>("acme/private", ".*", "s").open().await.unwrap();
}
