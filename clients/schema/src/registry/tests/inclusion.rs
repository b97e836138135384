//! A seeded property: the verdict on two JSON Schemas is true of values.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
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
    #![proptest_config(config())]

    #[test]
    fn a_json_schema_that_is_said_to_read_another_takes_all_its_values(reader in small_schema(), writer in small_schema()) {
        let (read, written) = (linked(Format::Json, &reader), linked(Format::Json, &writer));
        prop_assert_eq!(read.can_read(&linked(Format::Json, &reader)), Ok(()));
        if read.can_read(&written).is_ok() {
            let lost = small_values().into_iter().find(|value| allows(&writer, value) && !allows(&reader, value));
            prop_assert_eq!(lost, None);
        }
    }
}
