//! A registry's id means the same schema in every region, whatever happens to the stores.

use geminga_catalog::Config;
use geminga_catalog::registry::{Mode, Reference, Schema, Subject};
use geminga_metadata::retry_conflicts;
use geminga_protocol::Result;
use geminga_protocol::registry::{Format, SchemaId};

use super::*;

const DEFAULT: &str = "public/default";

fn schema(text: &str) -> Schema {
    Schema { format: Format::Avro, text: text.into(), references: Vec::new() }
}

/// Adds a version, with the id that it brings or else its own.
async fn add(
    catalog: &Catalog,
    place: (&str, &str),
    schema: &Schema,
    id: Option<SchemaId>,
) -> Result<SchemaId> {
    let ((namespace, subject), guid) = ((name(place.0), place.1), schema.guid());
    let attempt = || async {
        let mut writer = catalog.registry_writer(&namespace).await?;
        let old = writer.registry().subject(subject).await?;
        let (mut new, id) = (old.clone(), id.unwrap_or(writer.registry().id_for(guid).await?));
        new.add(old.next_number(), id, guid, catalog.registry_stamp());
        Ok((writer.put_schema(guid, schema).await? && writer.put_subject(subject, &old, &new).await?)
            .then_some(id))
    };
    let id = retry_conflicts(subject, attempt).await?;
    catalog.take_in_subject(&namespace, subject).await.map(|()| id)
}

async fn register(node: &Node, text: &str) -> SchemaId {
    add(&node.catalog, (DEFAULT, "s"), &schema(text), None).await.unwrap()
}

async fn edit(node: &Node, subject: &str, edit: impl FnOnce(&mut Subject)) {
    let mut writer = node.catalog.registry_writer(&name(DEFAULT)).await.unwrap();
    let old = writer.registry().subject(subject).await.unwrap();
    let mut new = old.clone();
    edit(&mut new);
    assert!(writer.put_subject(subject, &old, &new).await.unwrap());
    node.catalog.take_in_subject(&name(DEFAULT), subject).await.unwrap();
}

fn config(node: &Node) -> Config {
    Config::local(&Metadata::new(node.local.clone()))
}

/// The number and id of each version of `s`, from the region's own store.
async fn versions(node: &Node, namespace: &str) -> Vec<(u32, SchemaId)> {
    let Some(registry) = config(node).registry(&name(namespace)).await.unwrap() else { return Vec::new() };
    registry
        .subject("s")
        .await
        .unwrap()
        .versions()
        .iter()
        .map(|version| (version.number, version.id))
        .collect()
}

async fn text_of(node: &Node, topic: &str, id: SchemaId) -> Result<String> {
    Ok(node.catalog.registry_sources(&name(topic), id).await?.text)
}

async fn keys(config: &Config, prefix: &str) -> Vec<String> {
    let page = config.metadata().list_keys(prefix, None, 500).await.unwrap();
    page.items.into_iter().map(|(key, _)| key).collect()
}

#[tokio::test(start_paused = true)]
async fn regions_that_register_at_once_agree_and_one_that_is_cut_off_reads_and_refuses() {
    let (_, us, eu) = instance().await;
    let (a, b, c) = tokio::join!(register(&us, "a"), register(&eu, "b"), register(&us, "c"));
    until(async || {
        versions(&eu, DEFAULT).await.len() == 3
            && versions(&us, DEFAULT).await == versions(&eu, DEFAULT).await
    })
    .await;

    eu.cut_off().await;
    let d = register(&us, "d").await;
    for (id, text) in [(a, "a"), (b, "b"), (c, "c")] {
        assert_eq!(text_of(&eu, "t", id).await.unwrap(), text);
    }
    let refused = add(&eu.catalog, (DEFAULT, "s"), &schema("e"), None).await.unwrap_err();
    for waiting in [refused, text_of(&eu, "t", d).await.unwrap_err()] {
        assert!(
            waiting.code() == ErrorCode::UNAVAILABLE && waiting.to_string().contains("is away"),
            "{waiting}"
        );
    }
    eu.reconnect();
    until(async || versions(&eu, DEFAULT).await.last() == Some(&(4, d))).await;
    assert_eq!(text_of(&eu, "t", 7).await.unwrap_err().code(), ErrorCode::NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn a_restored_global_store_that_gives_a_version_out_again_gives_no_id_out_again() {
    for is_empty in [false, true] {
        let (global, us, eu) = instance().await;
        let first = register(&us, "first").await;
        eu.global.sync().await.unwrap();
        let backup = if is_empty { MemoryStore::new().snapshot() } else { global.snapshot() };
        eu.cut_off().await;
        let second = register(&us, "second").await;
        edit(&us, "s", |subject| subject.set_mode(Some(Mode::Import), us.catalog.registry_stamp())).await;
        us.cut_off().await;

        global.restore(&backup);
        eu.reconnect();
        until(async || eu.global.is_reachable()).await;
        let rival = register(&eu, "rival").await;
        assert_eq!(versions(&eu, DEFAULT).await, [(1, first), (2, rival)]);
        us.reconnect();
        for node in [&us, &eu] {
            until(async || versions(node, DEFAULT).await == [(1, first), (2, second), (3, rival)]).await;
            assert_eq!(text_of(node, "t", second).await.unwrap(), "second");
            assert_eq!(text_of(node, "t", rival).await.unwrap(), "rival");
            let registry = node.catalog.registry(&name(DEFAULT)).await.unwrap();
            assert_eq!(registry.subject("s").await.unwrap().mode(), Some(Mode::Import));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_permanent_deletion_outlasts_restored_stores_and_leaves_no_schema_behind() {
    let (global, us, eu) = instance().await;
    // More than one transaction holds.
    for number in 0..70 {
        register(&us, &number.to_string()).await;
    }
    let reference = Reference { name: "n".into(), subject: "s".into(), version: 1, guid: schema("0").guid() };
    let referring = Schema { references: vec![reference], ..schema("r") };
    let id = add(&us.catalog, (DEFAULT, "referring"), &referring, None).await.unwrap();
    let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
    assert_eq!(versions(&ap, DEFAULT).await, versions(&us, DEFAULT).await);
    assert_eq!(
        ap.catalog.registry_sources(&name("t"), id).await.unwrap().referenced,
        [("n".into(), "0".into())]
    );

    let (backup, ap) = (global.snapshot(), { ap }.local);
    eu.global.sync().await.unwrap();
    edit(&us, "s", |subject| subject.purge(&Vec::from_iter(1..=70))).await;
    edit(&us, "referring", |subject| subject.purge(&[1])).await;
    global.restore(&backup);
    let ap = Node::start("ap", &ap, &global, 4).await;
    for node in [&us, &eu, &ap] {
        until(async || keys(&config(node), "registry/").await.iter().all(|key| key.contains("/subjects/")))
            .await;
        let totals = node.catalog.registry(&name(DEFAULT)).await.unwrap().totals().clone();
        assert_eq!((totals.subjects, totals.versions, totals.bytes), (0, 0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_made_again_has_an_empty_registry_even_where_its_deletion_was_missed() {
    let (global, us, eu) = instance().await;
    let space = &name("public/space");
    us.catalog.create_namespace(space, Policies::default()).await.unwrap();
    add(&us.catalog, ("public/space", "s"), &schema("a"), None).await.unwrap();
    until(async || versions(&eu, "public/space").await.len() == 1).await;
    eu.cut_off().await;
    us.catalog.delete_namespace(space).await.unwrap();
    us.catalog.create_namespace(space, Policies::default()).await.unwrap();
    eu.reconnect();
    eu.global.sync().await.unwrap();
    for config in [config(&us), config(&eu), Config::global(&Metadata::new(global))] {
        assert_eq!([keys(&config, "registr").await, keys(&config, "ended-").await].concat(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_restored_with_its_namespace_finds_its_schemas() {
    let (_, us, eu) = instance().await;
    let (space, topic) = (&name("public/space"), "public/space/t");
    us.catalog.create_namespace(space, Policies::default()).await.unwrap();
    us.catalog.topic_or_create(&name(topic)).await.unwrap();
    let id = add(&us.catalog, ("public/space", "s"), &schema("a"), None).await.unwrap();
    us.catalog.delete_topic(&name(topic)).await.unwrap();
    us.catalog.delete_namespace(space).await.unwrap();
    us.global.sync().await.unwrap();
    assert_eq!(text_of(&us, topic, id).await.unwrap_err().code(), ErrorCode::NOT_FOUND);
    us.catalog.trash().restore(&all_named(topic), None).await.unwrap();
    for node in [&us, &eu] {
        assert_eq!(text_of(node, topic, id).await.unwrap(), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_that_joins_brings_its_registry_and_an_id_that_both_imported_is_reported() {
    let (global, local) = (MemoryStore::new(), MemoryStore::new());
    let us = Node::start("us", &MemoryStore::new(), &global, 1).await;
    let env = Env::simulated(9, Arc::new(Tcp));
    let alone = Catalog::new(Metadata::new(local.clone()), env, name("eu"), EffectivePolicies::default());
    let mut ids = Vec::new();
    for (catalog, region) in [(&us.catalog, "us"), (&alone, "eu")] {
        catalog.create_namespace(&name("public/space"), Policies::default()).await.unwrap();
        for text in ["both", region] {
            ids.push(add(catalog, ("public/space", "s"), &schema(text), None).await.unwrap());
        }
        add(catalog, (DEFAULT, &format!("{region}-value")), &schema(region), Some(1)).await.unwrap();
    }
    let eu = Node::start("eu", &local, &global, 2).await;
    let is_reported = async |node: &Node| {
        node.global.sync().await.unwrap();
        node.global.0.env.problems.list().iter().any(|problem| problem.kind.name == "schema-id-clash")
    };
    for node in [&us, &eu] {
        assert!(is_reported(node).await);
        assert_eq!(versions(node, "public/space").await.len(), 3);
        for (id, text) in ids.iter().zip(["both", "us", "both", "eu"]) {
            assert_eq!(text_of(node, "public/space/t", *id).await.unwrap(), text);
        }
        assert_eq!(text_of(node, "eu", 1).await.unwrap(), "eu");
        assert_eq!(text_of(node, "other", 1).await.unwrap_err().code(), ErrorCode::DAMAGED);
    }
    edit(&us, "eu-value", |subject| subject.purge(&[1])).await;
    assert!(!is_reported(&eu).await && !is_reported(&us).await);
    assert_eq!(text_of(&eu, "other", 1).await.unwrap(), "us");
}

#[tokio::test(start_paused = true)]
async fn a_schema_whose_id_is_taken_gets_the_next() {
    let (_, us, _) = instance().await;
    let usual = register(&us, "a").await;
    edit(&us, "s", |subject| subject.purge(&[1])).await;
    add(&us.catalog, (DEFAULT, "imported"), &schema("b"), Some(usual)).await.unwrap();
    assert_eq!((register(&us, "a").await, register(&us, "b").await), (usual + 1, usual));
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_restored_into_a_namespace_that_was_made_again_finds_its_schemas() {
    let (_, us, eu) = instance().await;
    let (space, topic) = (&name("public/space"), "public/space/t");
    us.catalog.create_namespace(space, Policies::default()).await.unwrap();
    us.catalog.topic_or_create(&name(topic)).await.unwrap();
    let old = add(&us.catalog, ("public/space", "s"), &schema("a"), None).await.unwrap();
    us.catalog.delete_topic(&name(topic)).await.unwrap();
    us.catalog.delete_namespace(space).await.unwrap();
    us.catalog.create_namespace(space, Policies::default()).await.unwrap();
    let new = add(&us.catalog, ("public/space", "s"), &schema("b"), None).await.unwrap();
    assert_eq!(us.catalog.registry_ids(&name(topic)).await.unwrap().all, [new]);
    us.catalog.trash().restore(&all_named(topic), None).await.unwrap();
    for node in [&us, &eu] {
        node.global.sync().await.unwrap();
        assert_eq!(
            [text_of(node, topic, old).await.unwrap(), text_of(node, topic, new).await.unwrap()],
            ["a", "b"]
        );
        assert_eq!(node.catalog.registry_ids(&name(topic)).await.unwrap().all, [old.min(new), old.max(new)]);
        assert_eq!(keys(&config(node), "ended-").await, [""; 0]);
    }
}
