use serde_json::json;

use super::*;

fn closed(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn requiring(mut object: Value, name: &str) -> Value {
    object["required"] = json!([name]);
    object
}

#[test]
fn a_reader_must_take_whatever_the_writer_may_write() {
    let (text, int) = (json!({"type": "string"}), json!({"type": "integer"}));
    let open = |properties| json!({"type": "object", "properties": properties});
    let (a, ab) = (json!({"a": int}), json!({"a": int, "b": text}));
    let cases = [
        (json!({"type": "number"}), int.clone(), ""),
        (int.clone(), json!({"type": "number"}), "type number"),
        (closed(ab.clone()), closed(a.clone()), ""),
        (closed(a.clone()), closed(ab.clone()), "in property b, it may have been written"),
        (open(a.clone()), open(ab.clone()), ""),
        (open(ab.clone()), open(a.clone()), "property b is added to an open content model"),
        (open(json!({"a": int, "b": {"title": "any"}})), open(a.clone()), ""),
        (closed(a.clone()), open(a.clone()), "no longer allowed"),
        (requiring(closed(ab.clone()), "b"), closed(a.clone()), "b is required"),
        (requiring(closed(json!({"a": {"default": 1}})), "a"), closed(a.clone()), ""),
        (closed(a.clone()), requiring(closed(a.clone()), "a"), ""),
        (json!({"patternProperties": {"^a": int}, "additionalProperties": false}), closed(a.clone()), ""),
        (json!({"properties": a, "patternProperties": {"^a": {"minimum": 1}}}), closed(a.clone()), "minimum"),
        (json!({"patternProperties": {"^a": text}}), closed(a), "in property a"),
        (json!({"enum": [1, 2]}), json!({"const": 1}), ""),
        (json!({"enum": [1]}), json!({"enum": [1, 2]}), "2 is no longer"),
        (text.clone(), json!({"enum": ["x"]}), ""),
        (json!({"maximum": 5}), json!({"exclusiveMaximum": 5}), ""),
        (
            json!({"maximum": 5, "exclusiveMaximum": true}),
            json!({"maximum": 5}),
            "maximum is new or stricter",
        ),
        (json!({"minimum": 1}), json!({"minimum": 0}), "minimum"),
        (json!({"multipleOf": 0.1}), json!({"multipleOf": 0.3}), ""),
        (json!({"multipleOf": 2}), json!({"multipleOf": 3}), "multipleOf"),
        (json!({"maxLength": 3}), json!({"maxLength": 4}), "maxLength"),
        (json!({"maxLength": 3}), int.clone(), ""),
        (json!({"pattern": "a"}), json!({"pattern": "b"}), "pattern"),
        (json!({"items": [int, text]}), json!({"prefixItems": [int], "items": false}), ""),
        (json!({"items": [int, text]}), json!({"items": [int]}), "type null"),
        (json!({"oneOf": [{"type": "null"}, text]}), json!({"type": ["string", "null"]}), ""),
        (text.clone(), json!({"oneOf": [{"type": "null"}, text]}), "type null"),
        (json!({"allOf": [text]}), json!({"allOf": [{"maxLength": 1}, text]}), ""),
        (json!({"not": int}), json!({"not": {"type": "number"}}), ""),
        (json!({"not": {"type": "number"}}), json!({"not": int}), "type number"),
        (json!({"dependentRequired": {"a": ["b"]}}), json!({}), "requires more"),
        (json!({"if": int, "then": {"minimum": 1}}), json!({"if": int, "then": {"minimum": 0}}), "minimum"),
    ];
    for (reader, writer, refusal) in cases {
        println!("{reader} reads {writer}");
        expect(linked(Format::Json, reader).can_read(&linked(Format::Json, writer)), refusal);
    }
}

#[test]
fn references_are_followed_within_a_schema_and_to_others_but_never_fetched() {
    let tree = |leaf: &str| {
        let node =
            closed(json!({"leaf": {"$ref": "../x/common.json#/$defs/a%20b"}, "next": {"$ref": "#node"}}));
        let text =
            json!({"$ref": "#/definitions/n", "definitions": {"n": {"$anchor": "node", "allOf": [node]}}});
        let common = json!({"$defs": {"a b": {"type": leaf}}}).to_string();
        Linked::new(&sources(Format::Json, text, &[("common.json", &common)])).unwrap()
    };
    expect(tree("number").can_read(&tree("integer")), "");
    expect(tree("integer").can_read(&tree("number")), "in property leaf");
    for (text, refusal) in [
        (json!({"$ref": "https://example.com/a.json"}), "names none of its references"),
        (json!({"$ref": "#/nowhere"}), "points to nothing"),
        (json!({"type": "record"}), "is not a type"),
        (json!({"properties": {"a": 1}}), "an object or a boolean"),
        (json!({"required": "a"}), "a list of names"),
        (json!({"$ref": "#"}), ""),
    ] {
        expect(Linked::new(&sources(Format::Json, text, &[])), refusal);
    }
}

#[test]
fn only_normalising_puts_keys_in_order() {
    let text = sources(Format::Json, r#"{ "type": "string", "title": "t" }"#, &[]);
    assert_eq!(Linked::canonical(&text, false).unwrap(), r#"{"type":"string","title":"t"}"#);
    assert_eq!(Linked::canonical(&text, true).unwrap(), r#"{"title":"t","type":"string"}"#);
}

#[test]
fn a_schema_that_doubles_or_chains_is_compared_and_outlined_within_bounds() {
    let chain = |keyword: &str, links: usize, last: &str| {
        let link = |index: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", index + 1)});
            (index.to_string(), json!({keyword: [next, {"type": "array", "items": next}]}))
        };
        let mut definitions: serde_json::Map<_, _> = (0..links).map(link).collect();
        definitions.insert(links.to_string(), json!({"type": last}));
        linked(Format::Json, json!({"$ref": "#/$defs/0", "$defs": definitions}))
    };
    expect(chain("anyOf", 60, "string").can_read(&chain("anyOf", 60, "integer")), "too intricate");
    let long = chain("anyOf", 3000, "string");
    expect(long.can_read(&chain("allOf", 3000, "integer")), "too intricate");
    assert!(long.outline(FIRST_MESSAGE).unwrap()[0].to_string().len() < 1 << 20);
}

#[test]
fn a_spelling_has_the_very_numbers_that_were_sent() {
    for step in 1..500 {
        let number = 1.0 / f64::from(step) + f64::from(step).sqrt() * 1e-3;
        for (format, kind) in [(Format::Json, "number"), (Format::Avro, "double")] {
            let text = json!({"type": kind, "default": [number]}).to_string();
            assert_eq!(Linked::canonical(&sources(format, &text, &[]), false).unwrap(), text);
        }
    }
}
