//! Seeded properties: damaged schemas and values get an answer, and the verdict on two JSON Schemas is true of values.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::proto::RICH;
use super::*;

const AVRO: &str = r#"{"type":"record","name":"n.R","fields":[{"name":"a","type":["null","R",{"type":"map","values":
    {"type":"enum","name":"E","symbols":["X"]}}],"default":null},{"name":"b","type":{"type":"fixed","name":"F","size":2}}]}"#;
const JSON: &str = r##"{"$id":"a","properties":{"a":{"oneOf":[{"$ref":"#"},{"enum":[1,"x"]}]},"b":{"items":[{"minimum":1}],
    "not":{"$ref":"#/properties/a"}}},"patternProperties":{"^x+":{"multipleOf":2}},"required":["a"]}"##;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Each overwrites a byte with another of the same input, or with `None` removes it.
type Damage = Vec<(Index, Option<Index>)>;

fn damage() -> impl Strategy<Value = Damage> {
    prop::collection::vec(any::<(Index, Option<Index>)>(), 1..3)
}

fn damaged(mut bytes: Vec<u8>, damage: &Damage) -> Vec<u8> {
    for (at, from) in damage {
        let at = at.index(bytes.len());
        match from {
            Some(from) => bytes[at] = *from.get(&bytes),
            None => _ = bytes.remove(at),
        }
    }
    bytes
}

/// A schema that is taken has a spelling that is taken too, is its own spelling, and means the same.
fn check_taken(format: Format, text: String) {
    let given = sources(format, text, &[]);
    let (Ok(schema), Ok(text)) = (Linked::new(&given), Linked::canonical(&given, false)) else { return };
    let spelt = sources(format, &text, &[]);
    // A descriptor can say what text cannot, and is then refused for its text.
    let Ok(again) = Linked::new(&spelt) else { return assert_eq!(format, Format::Protobuf, "{text}") };
    assert_eq!((schema.can_read(&again), again.can_read(&schema)), (Ok(()), Ok(())), "{text}");
    assert_eq!(Linked::canonical(&spelt, false).unwrap(), text);
    drop(schema.outline(FIRST_MESSAGE));
}

fn small_schema() -> impl Strategy<Value = Value> {
    let leaves = [
        json!(true),
        json!(false),
        json!({"type": "integer"}),
        json!({"type": ["number", "null"]}),
        json!({"type": "string"}),
        json!({"minimum": 1}),
        json!({"enum": [0, "s"]}),
        json!({"required": ["a"]}),
    ];
    select(leaves.to_vec()).prop_recursive(2, 8, 2, |inner| {
        (inner.clone(), inner, 0..6).prop_map(|(one, other, form)| match form {
            0 => json!({"anyOf": [one, other]}),
            1 => json!({"allOf": [one, other]}),
            2 => json!({"not": one}),
            3 => json!({"type": "array", "items": one}),
            4 => json!({"properties": {"a": one}, "additionalProperties": other}),
            _ => json!({"type": "object", "properties": {"a": one, "b": other}}),
        })
    })
}

/// Validates against what [`small_schema`] makes.
fn allows(schema: &Value, value: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return *schema == true };
    let list = |json: &Value| json.as_array().cloned().unwrap_or_else(|| vec![json.clone()]);
    let is_of = |kind: &Value| match kind.as_str().unwrap() {
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => value.is_null(),
    };
    let fields = || value.as_object().into_iter().flatten();
    keywords.iter().all(|(keyword, demand)| match keyword.as_str() {
        "type" => list(demand).iter().any(is_of),
        "minimum" => value.as_f64().is_none_or(|number| number >= 1.0),
        "enum" => list(demand).contains(value),
        "required" => !value.is_object() || value.get("a").is_some(),
        "anyOf" => list(demand).iter().any(|branch| allows(branch, value)),
        "allOf" => list(demand).iter().all(|part| allows(part, value)),
        "not" => !allows(demand, value),
        "items" => value.as_array().into_iter().flatten().all(|item| allows(demand, item)),
        "properties" => fields().all(|(name, field)| demand.get(name).is_none_or(|it| allows(it, field))),
        _ => fields().all(|(name, field)| name == "a" || allows(demand, field)),
    })
}

fn small_values() -> Vec<Value> {
    let mut values =
        vec![json!(null), json!(true), json!(0), json!(1), json!(1.5), json!("s"), json!([]), json!({})];
    for _ in 0..2 {
        let wrapped =
            |value: &Value| [json!([value]), json!({"a": value}), json!({"b": value}), json!({"c": value})];
        values.extend(values.iter().flat_map(wrapped).collect::<Vec<_>>());
    }
    values
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn a_json_schema_that_is_said_to_read_another_takes_all_its_values(reader in small_schema(), writer in small_schema()) {
        let (read, written) = (linked(Format::Json, &reader), linked(Format::Json, &writer));
        prop_assert_eq!(read.can_read(&linked(Format::Json, &reader)), Ok(()));
        if read.can_read(&written).is_ok() {
            let lost = small_values().into_iter().find(|value| allows(&writer, value) && !allows(&reader, value));
            prop_assert_eq!(lost, None);
        }
    }

    #[test]
    fn damaged_avro_and_json_schemas_are_refused_or_whole(damage in damage()) {
        for (format, text) in [(Format::Avro, AVRO), (Format::Json, JSON)] {
            check_taken(format, String::from_utf8(damaged(text.into(), &damage)).unwrap());
        }
    }

    #[test]
    fn any_bytes_become_json_or_an_error(payload in prop::collection::vec(prop_oneof![0..8u8, 8..80u8, any::<u8>()], 0..12)) {
        static SCHEMAS: std::sync::LazyLock<[Linked; 3]> = std::sync::LazyLock::new(|| {
            [linked(Format::Avro, AVRO), linked(Format::Json, JSON), linked(Format::Protobuf, RICH)]
        });
        for (schema, path) in SCHEMAS.iter().zip([&[][..], &[], &[2, 2]]) {
            for payload in [payload.clone(), [path, &payload].concat()] {
                if let Ok(text) = schema.decode(&payload, 1 << 16) {
                    prop_assert!(serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{}", text);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn damaged_protobuf_text_and_descriptors_are_refused_or_whole(damage in damage()) {
        static DESCRIPTOR: std::sync::LazyLock<Vec<u8>> =
            std::sync::LazyLock::new(|| STANDARD.decode(linked(Format::Protobuf, RICH).descriptor().unwrap()).unwrap());
        check_taken(Format::Protobuf, String::from_utf8(damaged(RICH.into(), &damage)).unwrap());
        check_taken(Format::Protobuf, STANDARD.encode(damaged(DESCRIPTOR.clone(), &damage)));
    }
}
