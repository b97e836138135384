//! Values go in as text, and must come out of the array as they were, or as a null with a reason.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use geminga_protocol::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::infer::FIELDS_MAX;
use super::*;

const ROOM: Room = Room { value_bytes: 1 << 20, can_grow: false };

fn infer(settled: Option<Shape>, values: &[impl AsRef<str>]) -> Typing {
    let mut inference = Inference::new(settled.map(Shape::settled));
    let decoder = Decoder::default();
    values
        .iter()
        .filter_map(|value| decoder.json(value.as_ref().as_bytes(), ROOM).ok())
        .for_each(|json| inference.observe(&json));
    Typing { shape: inference.finish(), source: Source::Inferred }
}

/// The column, and each row's reason.
fn build(typing: &Typing, values: &[impl AsRef<str>]) -> (ArrayRef, Vec<Option<String>>) {
    let mut typed = Typed::new(typing).unwrap();
    let mut reasons = Vec::new();
    for value in values {
        let why = typed.push(value.as_ref().as_bytes(), &Decoder::default(), ROOM).err();
        why.iter().for_each(|_| _ = typed.push_null());
        reasons.push(why.map(|why| why.to_string()));
    }
    let array = typed.take().unwrap();
    array.to_data().validate_full().unwrap();
    (array, reasons)
}

fn in_field(values: &[&str]) -> Vec<String> {
    values.iter().map(|value| format!(r#"{{"x":{value}}}"#)).collect()
}

fn field(array: &ArrayRef) -> &ArrayRef {
    array.as_struct().column(0)
}

fn given(field_type: Value) -> Typing {
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "x", "type": field_type}]});
    Typing::given(&schema.to_string(), false, None).unwrap()
}

#[test]
fn numbers_get_the_first_type_that_rounds_no_integer() {
    let cases: [(&[&str], DataType); 10] = [
        (&["1", "-9223372036854775808"], DataType::Int64),
        (&["1", "18446744073709551615"], DataType::UInt64),
        (&["-1", "18446744073709551615"], DataType::Decimal128(38, 0)),
        (&["123456789012345678901234567890"], DataType::Decimal128(38, 0)),
        (&["9007199254740992", "0.5", "1e300"], DataType::Float64),
        (&["9007199254740993", "0.250", "1e-3"], DataType::Decimal128(38, 3)),
        (&["9007199254740993", "1e-30"], DataType::Utf8),
        (&["1e999"], DataType::Utf8),
        (&["1e99999999999"], DataType::Utf8),
        (&["1", "\"1\""], DataType::Utf8),
    ];
    for (values, expected) in cases {
        let values = in_field(values);
        let (array, reasons) = build(&infer(None, &values), &values);
        assert_eq!((field(&array).data_type(), reasons), (&expected, vec![None; values.len()]), "{values:?}");
    }
    let values = in_field(&["9007199254740993", "-0.25", "1e2", "0.0"]);
    let (array, _) = build(&infer(None, &values), &values);
    assert_eq!(field(&array).as_primitive::<Decimal128Type>().values(), &[900719925474099300, -25, 10000, 0]);
}

#[test]
fn a_value_that_fails_half_way_leaves_nothing_behind() {
    let values =
        [r#"{"a":["x"],"b":{"c":1}}"#, r#"{"a":["y","z"],"b":{"c":2,"c":3}}"#, "[]", "{", r#"{"a":["w"]}"#];
    let (array, reasons) = build(&infer(None, &values), &values);
    assert_eq!(reasons[1].as_deref(), Some("in data.b, the key \"c\" comes twice"));
    assert_eq!(reasons.iter().map(Option::is_some).collect::<Vec<_>>(), [false, true, true, true, false]);
    let items = field(&array).as_list::<i32>().values().as_string::<i32>();
    assert_eq!((items.iter().flatten().collect::<Vec<_>>(), array.null_count()), (vec!["x", "w"], 3));
}

#[test]
fn a_list_takes_only_a_list_and_names_the_item_that_does_not_fit() {
    let typing = given(json!({"type": "array", "items": "int"}));
    let reasons = build(&typing, &in_field(&["[1,2]", "7", "[3,true,4]"])).1;
    let expected =
        [None, Some("in data.x, 7 is not a list"), Some("in data.x[1], true is not of the type int32")];
    assert_eq!(reasons.iter().map(Option::as_deref).collect::<Vec<_>>(), expected);
}

#[test]
fn keys_that_are_data_become_a_map_and_depth_becomes_text() {
    let deep = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
    let mut values: Vec<_> =
        (0..2 * FIELDS_MAX).map(|user| format!(r#"{{"by":{{"u{user}":{{"n":1}}}},"id":1}}"#)).collect();
    values.push(format!(r#"{{"deep":{deep}}}"#));
    let typing = infer(None, &values);
    let (array, reasons) = build(&typing, &values);
    assert!(reasons.iter().all(Option::is_none));
    assert_eq!(array.as_struct().column_names(), ["by", "id", "deep"]);
    assert_eq!(field(&array).as_map().values().as_struct().column_names(), ["n"]);
    assert_eq!(typing.shape.json_fields("data"), [format!("data.deep{}", "[]".repeat(15))]);
}

#[test]
fn a_settled_decimal_keeps_its_scale() {
    let settled = infer(None, &in_field(&["9007199254740993", "1.5"])).shape;
    let values = in_field(&["2.5", "1.255"]);
    let (array, reasons) = build(&infer(Some(settled), &values), &values);
    assert_eq!(field(&array).data_type(), &DataType::Decimal128(38, 1));
    assert_eq!(reasons.iter().map(Option::is_some).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_settled_field_widens_but_never_changes_kind() {
    let settled = infer(None, &in_field(&["1"])).shape;
    let values = [r#"{"x":"n/a","y":1}"#, r#"{"x":1.5,"y":"a"}"#, r#"{"x":9007199254740993}"#];
    let (array, reasons) = build(&infer(Some(settled), &values), &values);
    let types: Vec<_> = array.as_struct().columns().iter().map(|column| column.data_type().clone()).collect();
    assert_eq!(types, [DataType::Float64, DataType::Utf8]);
    assert_eq!(reasons.iter().map(Option::is_some).collect::<Vec<_>>(), [true, false, true]);
}

#[test]
fn an_object_that_files_have_as_a_struct_gains_a_map_when_its_keys_turn_out_to_be_data() {
    for wrap in [|object| object, |object| json!({"by": object}), |object| json!({"by": [{"in": object}]})] {
        let value = |user: usize| wrap(json!({format!("u{user}"): {"n": user}})).to_string();
        let mut shape = infer(None, &[value(0)]).shape;
        for users in [1..1500, 1500..3000] {
            let values: Vec<_> = users.map(value).chain([value(0), r#"{"late":{"n":1}}"#.into()]).collect();
            let typing = infer(Some(shape), &values);
            assert_eq!(build(&typing, &values).1, vec![None; values.len()]);
            shape = typing.shape;
        }
        let stored = serde_json::to_string(&shape).unwrap();
        assert!(stored.matches("_map").count() == 1 && !stored.contains("u1"), "{stored}");
    }
}

#[test]
fn numbers_that_are_not_finite_are_read_as_python_writes_them() {
    let values = [
        r#"{"x":NaN,"s":"\"NaN","mix":[NaN]}"#,
        r#"{"x":-Infinity,"s":"NaN","mix":1}"#,
        r#"{"x":2}"#,
        "{\"x\":NaNa}",
    ];
    let (array, reasons) = build(&infer(None, &values), &values);
    assert_eq!(reasons.iter().map(Option::is_some).collect::<Vec<_>>(), [false, false, false, true]);
    let numbers = field(&array).as_primitive::<Float64Type>().values();
    assert!(numbers[0].is_nan() && numbers[1..3] == [f64::NEG_INFINITY, 2.0]);
    let text =
        |column| array.as_struct().column(column).as_string::<i32>().iter().flatten().collect::<Vec<_>>();
    assert_eq!([text(1), text(2)], [["\"NaN", "NaN"], ["[NaN]", "1"]]);
}

#[test]
fn a_given_type_takes_a_value_exactly_or_not_at_all() {
    let logical =
        |kind: &str, name: &str| json!({"type": kind, "logicalType": name, "precision": 4, "scale": 2});
    let cases: [(Value, &[&str], &[&str]); 8] = [
        (json!("int"), &["2147483647", "3.0", "1e3"], &["2147483648", "1.5", "\"1\"", "null", "true"]),
        (json!("double"), &["0.1", "9007199254740992", "\"NaN\""], &["9007199254740993", "1e999", "\"1\""]),
        (json!(["null", "string"]), &["null", r#""\u00e9""#], &["1", r#""\ud800""#]),
        (logical("bytes", "decimal"), &["99.99", "\"-0.5\""], &["100", "0.001", "\"\""]),
        (logical("int", "date"), &["1", "\"2026-03-01\""], &["\"2026-03-01T10:00\"", "\"01/02/2026\""]),
        (logical("int", "time-millis"), &["0", "\"09:30:00\""], &["86400000", "-1", "\"2026-03-01T09:30\""]),
        (
            logical("long", "timestamp-millis"),
            &["-1", "\"2026-03-01T09:30:00+01:00\""],
            &["\"2026-03-01T09:30:00\"", "\"2026-03-01T09:30:00.0001Z\"", "1772452800000000000"],
        ),
        (
            logical("long", "local-timestamp-micros"),
            &["\"2026-03-01T09:30:00\""],
            &["\"2026-03-01T09:30:00+01:00\""],
        ),
    ];
    for (field_type, good, bad) in cases {
        let typing = given(field_type);
        assert_eq!(build(&typing, &in_field(good)).1, vec![None; good.len()]);
        assert!(build(&typing, &in_field(bad)).1.iter().all(Option::is_some), "{bad:?}");
    }
    assert_eq!(build(&given(json!("int")), &["{}"]).1, [Some("in data, the field x is missing".into())]);
}

#[test]
fn a_decimals_digits_may_be_spelt_loosely_and_are_never_guessed() {
    let data_type = |precision: Value, scale: Value| {
        let typing =
            given(json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}));
        field(&build(&typing, &["null"]).0).data_type().clone()
    };
    assert_eq!(data_type(json!(8.0), json!("2")), DataType::Decimal128(8, 2));
    assert_eq!(
        [data_type(json!(8), json!("n/a")), data_type(json!(39), json!(0))],
        [DataType::Binary, DataType::Binary]
    );
}

#[test]
fn each_version_is_read_in_its_own_unit_and_scale() {
    let version = |version, unit: &str, scale: u8| {
        let fields = json!([
            {"name": "at", "type": {"type": "long", "logicalType": unit}},
            {"name": "sum", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": scale}},
        ]);
        let schema = Schema::avro(json!({"type": "record", "name": "R", "fields": fields}).to_string());
        SchemaInfo { version, created: Timestamp(0), schema }
    };
    let versions = [version(0, "timestamp-millis", 3), version(1, "timestamp-micros", 1)];
    let mut typed = Typed::new(&Typing::registered(&versions, None, None).unwrap().unwrap()).unwrap();
    for info in &versions {
        // 5, and the one byte of -2.
        typed.push(&[10, 2, 0xfe], &Decoder::new(&info.schema).unwrap(), ROOM).unwrap();
    }
    let array = typed.take().unwrap();
    assert_eq!(field(&array).as_primitive::<TimestampMicrosecondType>().values(), &[5000, 5]);
    assert_eq!(array.as_struct().column(1).as_primitive::<Decimal128Type>().values(), &[-2, -200]);
}

#[test]
fn a_row_cannot_grow_without_bound() {
    let wide: serde_json::Map<_, _> = (0..900).map(|field| (format!("f{field}"), json!(1))).collect();
    let values = [json!({"x": [wide]}).to_string(), json!({"x": vec![json!({}); 2000]}).to_string()];
    let (array, reasons) = build(&infer(None, &values), &values);
    assert!(reasons[0].is_none() && reasons[1].as_ref().unwrap().contains("needs more than"), "{reasons:?}");
    assert_eq!(field(&array).as_list::<i32>().values().len(), 1);
}

/// Whether a cell holds `json`.
fn holds(array: &dyn Array, row: usize, shape: &Shape, json: &Value) -> bool {
    if *array.data_type() == DataType::Null || array.is_null(row) {
        return json.is_null();
    }
    let digits = || super::numbers::Digits::of(&json.to_string());
    match shape {
        Shape::Numbers(numbers) => holds(array, row, &numbers.shape(), json),
        Shape::Bool => *json == array.as_boolean().value(row),
        Shape::Int64 => *json == array.as_primitive::<Int64Type>().value(row),
        Shape::UInt64 => *json == array.as_primitive::<UInt64Type>().value(row),
        Shape::Float64 => json.as_f64() == Some(array.as_primitive::<Float64Type>().value(row)),
        Shape::Decimal(_, scale) => {
            digits().and_then(|digits| digits.scaled(*scale))
                == Some(array.as_primitive::<Decimal128Type>().value(row))
        }
        Shape::Text => *json == array.as_string::<i32>().value(row),
        Shape::Json => serde_json::to_string(json).unwrap() == array.as_string::<i32>().value(row),
        Shape::List(inner) => {
            let (cells, items) = (array.as_list::<i32>().value(row), json.as_array().unwrap());
            cells.len() == items.len()
                && items.iter().enumerate().all(|(at, item)| holds(&cells, at, inner, item))
        }
        Shape::Struct(members) => {
            let mut columns = members.iter().zip(array.as_struct().columns());
            json.as_object().unwrap().keys().all(|key| members.iter().any(|member| member.keys[0] == *key))
                && columns.all(|(member, column)| holds(column, row, &member.shape, &json[&member.keys[0]]))
        }
        _ => false,
    }
}

fn object(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::btree_map("[aAb]?", value, 0..4)
        .prop_map(|entries| Value::Object(entries.into_iter().collect()))
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i8>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        (-1e6..1e6).prop_map(|number: f64| json!(number)),
        ".{0,3}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_object_fits_the_shape_inferred_from_all_and_loses_nothing(objects in prop::collection::vec(object(any_json()), 1..5)) {
        let values: Vec<_> = objects.iter().map(Value::to_string).collect();
        let typing = infer(None, &values);
        let (array, reasons) = build(&typing, &values);
        for (row, object) in objects.iter().enumerate() {
            prop_assert_eq!(&reasons[row], &None);
            prop_assert!(holds(&array, row, &typing.shape, object), "{object} in {array:?}");
        }
    }
}
