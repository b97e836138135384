//! Validity, compatibility and values, kind by kind.

use base64::Engine;
use geminga_protocol::schema::SCHEMA_BYTES_MAX;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use serde_json::{Value, json};

use super::*;

fn avro(definition: &Value) -> Parsed {
    Parsed::new(&Schema::avro(definition.to_string())).unwrap()
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn holding(kind: Value) -> Value {
    record("R", json!([{"name": "f", "type": kind}]))
}

fn decode(parsed: &Parsed, bytes: &[u8]) -> Result<Option<Value>> {
    Ok(parsed.decode(bytes, usize::MAX)?.map(|text| serde_json::from_str(&text).unwrap()))
}

#[track_caller]
fn expect(verdict: Why, refusal: &str) {
    match verdict {
        Ok(()) => assert_eq!(refusal, "", "it was taken"),
        Err(why) => assert!(!refusal.is_empty() && why.contains(refusal), "{why}"),
    }
}

#[test]
fn avro_types_resolve_as_the_specification_says() {
    let colours = |symbols| json!({"type": "enum", "name": "Colour", "symbols": symbols});
    let fixed = |name, size| json!({"type": "fixed", "name": name, "size": size});
    let array = |items| json!({"type": "array", "items": items});
    let cases = [
        (json!("long"), json!("int"), ""),
        (json!("int"), json!("long"), "in field f of R, long cannot be read as int"),
        (json!("double"), json!("float"), ""),
        (json!("float"), json!("double"), "double cannot be read as float"),
        (json!("bytes"), json!("string"), ""),
        (json!("string"), json!("int"), "int cannot be read as string"),
        (json!(["null", "long"]), json!("int"), ""),
        (json!("int"), json!(["null", "int"]), "null cannot be read as int"),
        (json!(["null", "int"]), json!(["int", "string"]), "string cannot be read as null or int"),
        (json!({"type": "long", "logicalType": "timestamp-millis"}), json!("long"), ""),
        (array("long"), array("int"), ""),
        (array("int"), array("long"), "long cannot be read as int"),
        (
            json!({"type": "map", "values": "int"}),
            json!({"type": "map", "values": "string"}),
            "string cannot",
        ),
        (colours(json!(["B", "A"])), colours(json!(["A"])), ""),
        (colours(json!(["A"])), colours(json!(["A", "B"])), "lacks the symbol B"),
        (
            json!({"type": "enum", "name": "Colour", "symbols": ["A"], "default": "A"}),
            colours(json!(["B"])),
            "",
        ),
        (fixed("F", 4), fixed("F", 8), "written with 8 bytes"),
        (fixed("G", 4), fixed("F", 4), "fixed F cannot be read as fixed G"),
        (json!({"type": "fixed", "name": "G", "size": 4, "aliases": ["x.F"]}), fixed("F", 4), ""),
        (json!(["null", record("B", json!([]))]), record("A", json!([])), "record A cannot be read"),
    ];
    for (reader, writer, refusal) in cases {
        expect(avro(&holding(reader)).can_read(&avro(&holding(writer))), refusal);
    }
}

#[test]
fn a_record_may_be_renamed_and_gain_fields_that_have_defaults() {
    let old = avro(&record("User1", json!([{"name": "a", "type": "int"}])));
    let reads = |field: Value| avro(&record("User2", json!([field]))).can_read(&old);
    expect(reads(json!({"name": "b", "type": "int"})), "field b of User2 was not written");
    expect(reads(json!({"name": "b", "type": ["null", "int"]})), "has no default");
    expect(reads(json!({"name": "b", "type": ["null", "int"], "default": null})), "");
    expect(reads(json!({"name": "b", "type": "int", "aliases": ["a"]})), "");
    expect(reads(json!({"name": "b", "type": "string", "aliases": ["a"]})), "int cannot");
}

#[test]
fn a_named_type_is_followed_wherever_it_is_defined() {
    let inner = |kind| record("Inner", json!([{"name": "x", "type": kind}]));
    let pair = |first, second, kind| {
        avro(&record("R", json!([{"name": first, "type": inner(kind)}, {"name": second, "type": "Inner"}])))
    };
    expect(pair("a", "b", "long").can_read(&pair("b", "a", "int")), "");
    expect(pair("a", "b", "int").can_read(&pair("b", "a", "long")), "in field x of Inner");
    let list = |kind| {
        avro(&record("L", json!([{"name": "next", "type": ["null", "L"]}, {"name": "v", "type": kind}])))
    };
    expect(list("long").can_read(&list("int")), "");
    expect(list("int").can_read(&list("long")), "long cannot");
}

#[test]
fn what_class_reflection_writes_is_valid_and_nonsense_is_not() {
    let inner = json!({"type": "enum", "name": "Kind", "namespace": "a.Outer$", "symbols": ["É"]});
    let fields =
        json!([{"name": "k$", "type": inner}, {"name": "again", "type": "a.Outer$.Kind", "default": null}]);
    let reflected = avro(&record("a.Outer$Inner", fields));
    assert_eq!(*reflected.encode(r#"{"k$":"É","again":"É"}"#.as_bytes()).unwrap(), [0, 0]);

    let deep = |levels| r#"{"type":"array","items":"#.repeat(levels) + r#""int""# + &"}".repeat(levels);
    assert!(Parsed::new(&Schema::avro(deep(120))).is_ok());
    let cases = [
        (Schema::avro("{"), "not JSON"),
        (Schema::avro(deep(5_000)), "recursion limit"),
        (Schema::avro(holding(json!("Nowhere")).to_string()), "Nowhere"),
        (Schema::json(r#"{"type":"object"}"#), "JSON Schema"),
        (Schema::avro(" ".repeat(SCHEMA_BYTES_MAX + 1)), "at most"),
        (Schema::new(SchemaKind::Int32, "x"), "no definition"),
        (Schema::new(SchemaKind::KeyValue, vec![0, 0, 0, 9]), "cut short"),
        (
            Schema::new(SchemaKind::ProtobufNative, r#"{"fileDescriptorSet":"","rootMessageTypeName":"M"}"#),
            "no message M",
        ),
    ];
    for (schema, refusal) in cases {
        expect(Parsed::new(&schema).map(drop).map_err(|error| error.to_string()), refusal);
    }
}

#[test]
fn spelling_does_not_make_another_schema_and_a_default_or_the_kind_does() {
    let text = r#"{"type":"record","name":"R","fields":[{"name":"f","type":"int"}]}"#;
    let plain = Parsed::new(&Schema::avro(text)).unwrap();
    let respelled =
        avro(&json!({"fields": [{"doc": "", "type": "int", "name": "f"}], "name": "R", "type": "record"}));
    assert!(plain.is_same(&respelled) && plain.fingerprint() == respelled.fingerprint());
    assert!(!plain.is_same(&avro(&record("R", json!([{"name": "f", "type": "int", "default": 1}])))));
    let as_json = Parsed::new(&Schema::json(text)).unwrap();
    assert!(!plain.is_same(&as_json));
    expect(plain.can_read(&as_json), "json is not avro");
}

/// `p.Root`, whose field 1 is a `p.Root.Inner` with these fields.
fn protobuf(root: &str, fields: &[(i32, Label, Type)]) -> Parsed {
    let field = |&(number, label, kind): &(i32, Label, Type)| FieldDescriptorProto {
        name: Some(format!("f{number}")),
        number: Some(number),
        label: Some(label.into()),
        r#type: Some(kind.into()),
        type_name: (kind == Type::Message).then(|| format!(".p.{root}.Inner")),
        ..Default::default()
    };
    let message =
        |name: &str, field| DescriptorProto { name: Some(name.into()), field, ..Default::default() };
    let mut outer = message(root, vec![field(&(1, Label::Optional, Type::Message))]);
    outer.nested_type.push(message("Inner", fields.iter().map(field).collect()));
    let file =
        FileDescriptorProto { package: Some("p".into()), message_type: vec![outer], ..Default::default() };
    let set = base64::engine::general_purpose::STANDARD
        .encode(FileDescriptorSet { file: vec![file] }.encode_to_vec());
    let data = json!({"fileDescriptorSet": set, "rootMessageTypeName": format!("p.{root}")});
    Parsed::new(&Schema::new(SchemaKind::ProtobufNative, data.to_string())).unwrap()
}

#[test]
fn protobuf_fields_keep_their_wire_types() {
    let old = protobuf("Root", &[(1, Label::Optional, Type::Int32), (2, Label::Optional, Type::Message)]);
    let reads = |field| protobuf("Root", &[field]).can_read(&old);
    expect(reads((1, Label::Optional, Type::Uint64)), "");
    expect(reads((2, Label::Optional, Type::Message)), "");
    expect(reads((3, Label::Repeated, Type::String)), "");
    expect(
        reads((1, Label::Optional, Type::Sint32)),
        "field 1 of p.Root.Inner, f1, was written as TYPE_INT32",
    );
    expect(reads((1, Label::Repeated, Type::Int32)), "repeated");
    expect(reads((1, Label::Required, Type::Int32)), "required");
    expect(reads((3, Label::Required, Type::Int32)), "required");
    expect(protobuf("Other", &[]).can_read(&old), "p.Root is not p.Other");
}

#[test]
fn each_half_of_a_pair_is_checked() {
    let text = |value| json!({"key": "", "value": holding(json!(value))}).to_string();
    let schema = |key: &str, value| {
        let types = [("key.schema.type", key), ("value.schema.type", "AVRO")];
        from_text(
            SchemaKind::KeyValue,
            &text(value),
            types.map(|(name, kind)| (name.into(), kind.into())).into(),
        )
        .unwrap()
    };
    let pair = |key, value| Parsed::new(&schema(key, value)).unwrap();
    let old = pair("STRING", "int");
    expect(pair("STRING", "long").can_read(&old), "");
    expect(pair("STRING", "string").can_read(&old), "in the value, in field f");
    expect(pair("INT32", "int").can_read(&old), "in the key, string is not int32");
    let mut separated = schema("STRING", "int");
    separated.properties.insert("kv.encoding.type".into(), "SEPARATED".into());
    expect(Parsed::new(&separated).unwrap().can_read(&old), "written INLINE, and is read SEPARATED");
    assert!(!pair("INT32", "int").is_same(&old));
    assert_eq!(schema("INT8", "int").data[..9], *b"\0\0\0\0\0\0\0\x41{");
    assert_eq!(to_text(&schema("INT8", "int")).unwrap(), text("int"));
}

fn order() -> Value {
    let fields = json!([
        {"name": "id", "type": "long"},
        {"name": "note", "type": ["null", "string"]},
        {"name": "price", "type": "float", "default": 0.1},
        {"name": "raw", "type": "bytes", "default": ""},
        {"name": "tags", "type": {"type": "map", "values": ["double", "int"]}, "default": {}},
        {"name": "parts", "type": {"type": "array", "items": "Order"}, "default": []},
    ]);
    record("shop.Order", fields)
}

#[test]
fn values_have_the_encodings_of_avro_and_pulsar() {
    // The record of the specification's own example.
    let example =
        avro(&record("test", json!([{"name": "a", "type": "long"}, {"name": "b", "type": "string"}])));
    assert_eq!(*example.encode(br#"{"b":"foo","a":27}"#).unwrap(), *b"\x36\x06foo");
    let cases: [(_, _, &[u8]); 4] = [
        (SchemaKind::Int16, "-2", &[0xff, 0xfe]),
        (SchemaKind::Boolean, "true", &[1]),
        (SchemaKind::Float, "1.5", &[0x3f, 0xc0, 0, 0]),
        (SchemaKind::Timestamp, "258", &[0, 0, 0, 0, 0, 0, 1, 2]),
    ];
    for (kind, text, bytes) in cases {
        let parsed = Parsed::new(&kind.into()).unwrap();
        assert_eq!(&*parsed.encode(text.as_bytes()).unwrap(), bytes);
        assert_eq!(parsed.decode(bytes, 0).unwrap().unwrap(), text);
        assert!(decode(&parsed, &[0; 3]).is_err() && parsed.encode(b"x").is_err());
    }
    let order = avro(&order());
    let filled = decode(&order, &order.encode(br#"{"id":1}"#).unwrap()).unwrap();
    assert_eq!(
        filled,
        Some(json!({"id": 1, "note": null, "price": 0.1, "raw": "", "tags": {}, "parts": []}))
    );
}

#[test]
fn a_value_that_does_not_fit_is_refused_with_its_place() {
    let cases = [
        ("{}", "field id is missing"),
        (r#"{"id":1.5}"#, "in field id, 1.5 is not long"),
        (r#"{"id":1,"nope":2}"#, "Order has no field nope"),
        (r#"{"id":1,"price":1e300}"#, "is not float"),
        (r#"{"id":1,"parts":[{"id":2,"note":3}]}"#, "in field parts, in field note, 3 is not string"),
        ("id", "not JSON"),
    ];
    for schema in [Schema::avro(order().to_string()), Schema::json(order().to_string())] {
        for (text, refusal) in cases {
            let encoded = Parsed::new(&schema).unwrap().encode(text.as_bytes());
            expect(encoded.map(drop).map_err(|error| error.to_string()), refusal);
        }
    }
}

#[test]
fn a_value_that_is_cut_short_padded_or_bottomless_is_an_error() {
    let order = avro(&order());
    let whole = order.encode(br#"{"id":1,"note":"hello"}"#).unwrap();
    for length in 0..whole.len() {
        assert!(decode(&order, &whole[..length]).is_err(), "{length}");
    }
    let note = avro(&holding(json!(["null", "string"])));
    for bytes in [&b""[..], b"\x02", b"\x02\x0ahel", b"\0\0"] {
        assert!(decode(&note, bytes).is_err(), "{bytes:?}");
    }
    let list = avro(&record("L", json!([{"name": "next", "type": ["null", "L"]}])));
    assert!(decode(&list, &[2; 100_000]).is_err());
}

#[test]
fn a_small_value_cannot_become_a_large_one() {
    let array = |items: Value| json!({"type": "array", "items": items});
    let doubling = (0..30).fold(record("R0", json!([])), |inner, level| {
        let fields = json!([{"name": "a", "type": inner}, {"name": "b", "type": format!("R{level}")}]);
        record(&format!("R{}", level + 1), fields)
    });
    let millions = b"\x80\x80\x80\x04\0";
    let cases: [(_, &[u8]); 3] =
        [(array(json!("null")), millions), (array(record("E", json!([]))), millions), (doubling, b"")];
    for (schema, bytes) in cases {
        assert_eq!(decode(&avro(&schema), bytes).unwrap_err().code(), ErrorCode::TOO_LARGE);
    }
    let nulls = avro(&array(json!("null")));
    assert_eq!(nulls.decode(&[4, 0], 11).unwrap().unwrap(), "[null,null]");
    assert_eq!(
        nulls.decode(&[4, 0], 10).unwrap_err().to_string(),
        "the value needs more than 10 bytes as JSON"
    );
    assert_eq!(decode(&avro(&json!("bytes")), millions).unwrap_err().code(), ErrorCode::INVALID);
}

#[test]
fn a_map_may_come_in_sized_blocks_and_repeat_a_key() {
    let map = avro(&json!({"type": "map", "values": "int"}));
    let blocks = b"\x03\x0c\x02b\x02\x02a\x04\x02\x02b\x05\0";
    assert_eq!(map.decode(blocks, 1000).unwrap().unwrap(), r#"{"a":2,"b":-3}"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_give_json_or_an_error(bytes in prop::collection::vec(0..5u8, 0..24)) {
        let order = avro(&order());
        if let Ok(Some(json)) = decode(&order, &bytes) {
            let text = json.to_string();
            prop_assert_eq!(decode(&order, &order.encode(text.as_bytes()).unwrap()).unwrap(), Some(json));
        }
    }

    #[test]
    fn a_value_survives_encoding(id: i64, note: Option<String>, raw: Vec<u8>, tag: i32) {
        let raw: String = raw.into_iter().map(char::from).collect();
        let part = json!({"id": id, "note": note, "price": "NaN", "raw": raw, "tags": {"t": tag}, "parts": []});
        let mut value = part.clone();
        value["parts"] = json!([part]);
        let (order, text) = (avro(&order()), value.to_string());
        prop_assert_eq!(decode(&order, &order.encode(text.as_bytes()).unwrap()).unwrap(), Some(value));
    }
}
