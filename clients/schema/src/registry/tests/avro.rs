use serde_json::json;

use super::*;

const MONEY: &str = r#"{"type":"record","name":"shop.Money","fields":[{"name":"cents","type":"long"}]}"#;

fn order(money: &str) -> Sources {
    let fields = json!([{"name": "total", "type": "Money"}, {"name": "tip", "type": ["null", "shop.Money"]}]);
    let text = json!({"type": "record", "name": "Order", "namespace": "shop", "fields": fields});
    sources(Format::Avro, text, &[("shop.Money", money), ("shop.Again", money)])
}

#[test]
fn a_reference_gives_its_types_to_values_and_to_comparisons() {
    let first = Linked::new(&order(MONEY)).unwrap();
    assert_eq!(first.decode(&[2, 2, 4], 99).unwrap(), r#"{"total":{"cents":1},"tip":{"cents":2}}"#);
    let narrower = Linked::new(&order(&MONEY.replace("long", "int"))).unwrap();
    expect(first.can_read(&narrower), "");
    expect(narrower.can_read(&first), "in field cents of Money, long cannot be read as int");
    expect(Linked::new(&Sources { referenced: Vec::new(), ..order(MONEY) }), "Money");
    let union = sources(Format::Avro, r#"["null","shop.Money"]"#, &[("shop.Money", MONEY)]);
    assert_eq!(Linked::new(&union).unwrap().decode(&[2, 6], 99).unwrap(), r#"{"cents":3}"#);
}

#[test]
fn a_renamed_record_needs_an_alias() {
    let record = |name, aliases| {
        linked(Format::Avro, json!({"type": "record", "name": name, "aliases": aliases, "fields": []}))
    };
    expect(
        record("New", json!([])).can_read(&record("Old", json!([]))),
        "record Old cannot be read as record New",
    );
    expect(record("New", json!(["Old"])).can_read(&record("Old", json!([]))), "");
}

#[test]
fn a_default_of_the_wrong_type_does_not_stand_in_for_a_field() {
    let with = |fields| linked(Format::Avro, json!({"type": "record", "name": "R", "fields": fields}));
    for (kind, default, refusal) in [
        (json!("int"), json!("x"), "no default of its type"),
        (json!("string"), json!(null), "no default of its type"),
        (json!(["string", "null"]), json!(null), ""),
    ] {
        expect(
            with(json!([{"name": "n", "type": kind, "default": default}])).can_read(&with(json!([]))),
            refusal,
        );
    }
}

#[test]
fn spellings_of_one_schema_have_one_text() {
    let canonical =
        |text: &str, normalize| Linked::canonical(&sources(Format::Avro, text, &[]), normalize).unwrap();
    let loose = r#"{"z": 1, "a": 2, "fields": [
        {"default": "X", "type": {"symbols": ["X"], "type": "enum", "name": "E", "namespace": "n"}, "name": "e"},
        {"name": "f", "type": {"type": "array", "items": "n.E"}, "doc": "kept", "aliases": []},
        {"name": "g", "type": {"type": "string", "doc": null}, "order": "ascending"}], "name": "n.R", "type": "record",
        "aliases": ["n.Old", "m.Old"]}"#;
    let text = concat!(
        r#"{"type":"record","name":"R","namespace":"n","fields":["#,
        r#"{"name":"e","type":{"type":"enum","name":"E","symbols":["X"]},"default":"X"},"#,
        r#"{"name":"f","type":{"type":"array","items":"E"},"doc":"kept"},{"name":"g","type":"string"}],"#,
        r#""aliases":["Old","m.Old"],"z":1,"a":2}"#
    );
    assert_eq!((canonical(loose, false), canonical(text, false)), (text.into(), text.into()));
    assert_eq!(canonical(loose, true), text.replace(r#""z":1,"a":2"#, r#""a":2,"z":1"#));
}

#[test]
fn plain_bytes_have_no_length_and_other_values_must_end_where_their_schema_does() {
    assert_eq!(linked(Format::Avro, r#""bytes""#).decode(b"ab", 99).unwrap(), r#""ab""#);
    expect(linked(Format::Avro, r#""int""#).decode(&[2, 2], 99), "1 bytes are left over");
}

fn record(name: &str, types: impl IntoIterator<Item = Value>) -> Value {
    let fields =
        types.into_iter().zip(0..).map(|(kind, index)| json!({"name": format!("f{index}"), "type": kind}));
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

#[test]
fn what_the_library_would_copy_many_times_is_refused() {
    let wide = json!({"type": "int", "more": vec![0; 50_000]});
    for (levels, refusal) in [(2, ""), (30, "within many named types")] {
        let nested = (0..levels).fold(wide.clone(), |inner, index| record(&format!("R{index}"), [inner]));
        expect(crate::Parsed::new(&crate::Schema::avro(nested.to_string())), refusal);
        expect(Linked::new(&sources(Format::Avro, nested, &[])), refusal);
    }
}

#[test]
fn aliases_count_among_the_steps_of_a_comparison() {
    let names = || (0..500).map(|index| format!("R{index}"));
    let writer = linked(Format::Avro, Value::from_iter(names().map(|name| record(&name, []))));
    let mut reader = record("Any", []);
    reader["aliases"] = names().collect();
    expect(linked(Format::Avro, reader).can_read(&writer), "too intricate");
}
