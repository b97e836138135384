//! Feeds mutated schemas of the registry to all that reads one, and mutated values to their decoders.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_schema::registry::{FIRST_MESSAGE, Format, Linked, Sources};
use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorProto};
use rand::rngs::SmallRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use serde::de::IgnoredAny;
use serde_json::Value;

/// A valid schema, one that it refers to, and a value of it.
struct Sample {
    format: Format,
    text: &'static str,
    referenced: (&'static str, &'static str),
    value: &'static [u8],
}

const SAMPLES: [Sample; 4] = [
    Sample {
        format: Format::Avro,
        text: r#"{"type":"record","name":"n.R","aliases":["Old"],"doc":"d","fields":[
            {"name":"a","type":["null","R",{"type":"map","values":{"type":"enum","name":"E","symbols":["X","Y"]}}],"default":null},
            {"name":"b","type":{"type":"fixed","name":"F","namespace":"","size":2},"aliases":["c"],"order":"ignore"},
            {"name":"d","type":{"type":"array","items":"m.Money"}},
            {"name":"e","type":{"type":"long","logicalType":"timestamp-millis"},"default":1.5}]}"#,
        referenced: ("m.Money", r#"{"type":"record","name":"m.Money","fields":[{"name":"text","type":"string"}]}"#),
        value: b"\x04\x02\x02k\x02\0ab\x04\x02x\0\0\x09",
    },
    Sample {
        format: Format::Json,
        text: r##"{"$id":"a","type":["object","null"],"properties":{"a":{"oneOf":[{"$ref":"#"},{"enum":[1,"x"]}]},
            "b":{"items":[{"minimum":1.25}],"not":{"$ref":"#/properties/a"}},"c":{"allOf":[{"$ref":"m.json#k"}]}},
            "patternProperties":{"^x+":{"multipleOf":2}},"required":["a"],"additionalProperties":false,
            "dependencies":{"a":["b"]},"if":{"maxLength":3},"then":{"contains":true}}"##,
        referenced: ("m.json", r#"{"$defs":{"k":{"$anchor":"k","type":"array","items":{"type":"integer"}}}}"#),
        value: br#"{"a":1,"c":[2,"\u00e9"]}"#,
    },
    Sample {
        format: Format::Protobuf,
        text: r#"syntax = "proto3"; package shop; import "m.proto"; import "google/protobuf/timestamp.proto";
            import "google/protobuf/wrappers.proto"; option java_package = "a\n"; /* A comment. */
            message Order { reserved 20 to 22; reserved "gone"; int32 id = 1; repeated sint64 steps = 2;
              map<string, Line> lines = 3; optional bytes blob = 4 [json_name = "x", deprecated = true];
              oneof way { string post = 5; Kind kind = 6; } google.protobuf.Timestamp at = 7;
              google.protobuf.UInt64Value big = 8; float ratio = 9; m.Money total = 10;
              message Line { fixed32 count = 1; Line next = 2; } enum Kind { NONE = 0; FAST = 1; } }
            service Shop { rpc Put(stream Order) returns (Order.Line); }"#,
        referenced: ("m.proto", "package m; message Money { optional double amount = 1; }"),
        value: b"\0\x08\x7f\x12\x02\x01\x04\x1a\x0a\x0a\x01k\x12\x05\x0d\x07\0\0\0\x30\x01\x3a\x02\x08\x3c\x42\0\x52\0",
    },
    Sample {
        format: Format::Protobuf,
        text: r#"syntax = "proto2"; import public "m.proto"; option (o) = { tags: [{ key: "b" value: 2 }] next { s: 'q' } };
            message M { option deprecated = true; required bytes b = 1 [default = "\377"]; extensions 10 to max;
              optional float f = 2 [default = -0.1]; optional E e = 3 [default = B]; repeated E list = 4 [packed = true];
              enum E { option allow_alias = true; A = 0; B = -1; C = -1; reserved 5 to 6; } }
            extend M { optional string more = 10; }"#,
        referenced: (
            "m.proto",
            r#"import "google/protobuf/descriptor.proto"; extend google.protobuf.FileOptions { optional O o = 5000; }
               message O { map<string, int32> tags = 1; optional O next = 2; optional string s = 3; }"#,
        ),
        value: b"\x02\0\x0a\x01\xff\x15\0\0\xc0\x7f\x22\x02\0\x05",
    },
];

const JSON_WORDS: &str = r##"null true 0 -1 1e308 0.30000000000000004 18446744073709551616 [] {} "" "." "a." "#" "#/" "("
    "record" "enum" "fixed" "error" "array" "map" "bytes" "object" "number" "type" "name" "namespace" "fields" "items"
    "default" "doc" "$ref" "$id" "anyOf" "not" "const" "properties" {"type":"record"} {"$ref":"#"}"##;
const PROTO_WORDS: &str = r#"0 1 -1 19000 536870911 4294967296 1e999 inf nan true max "" "default" . ; { } [ ] < > , =
    message enum oneof extend option import public weak group map repeated required optional reserved extensions to
    bool double string bytes default map_entry packed key value google.protobuf.Any google.protobuf.FileOptions"#;

/// How many inputs got how far.
#[derive(Debug, Default)]
struct Reached {
    refused: u64,
    taken: u64,
    compatible: u64,
    incompatible: u64,
    decoded: u64,
    undecodable: u64,
}

struct Mutator(SmallRng);

impl Mutator {
    fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound.max(1))
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        words.split_whitespace().collect::<Vec<_>>().choose(&mut self.0).unwrap()
    }

    /// Removes, repeats or replaces a few items.
    fn splice<T: Clone>(&mut self, items: &mut Vec<T>, foreign: T) {
        let (at, from) = (self.below(items.len()), self.below(items.len()));
        let [removed, copied] = [(); 2].map(|()| [0, 1, 1, 1, 2, 5][self.below(6)]);
        let copy = items[from..].iter().take(copied).cloned();
        let new: Vec<_> = if self.below(2) == 0 { vec![foreign] } else { copy.collect() };
        items.splice(at..items.len().min(at + removed), new);
    }

    fn bytes(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (mut bytes, foreign) = (bytes.to_vec(), self.0.random::<u8>() >> self.below(8));
        self.splice(&mut bytes, foreign);
        bytes
    }

    fn proto_text(&mut self, text: &str) -> String {
        let spaced = "{}[]()<>;,="
            .chars()
            .fold(text.to_owned(), |text, mark| text.replace(mark, &format!(" {mark} ")));
        let (mut tokens, foreign) = (spaced.split_whitespace().collect(), self.word(PROTO_WORDS));
        self.splice(&mut tokens, foreign);
        tokens.join(" ")
    }

    fn descriptor(&mut self, encoded: &str) -> String {
        let bytes = STANDARD.decode(encoded).unwrap();
        if self.below(2) == 0 {
            return STANDARD.encode(self.bytes(&bytes));
        }
        let mut file = FileDescriptorProto::decode(&*bytes).unwrap();
        self.message(&mut file.message_type[0]);
        STANDARD.encode(file.encode_to_vec())
    }

    /// Makes it say what no text can.
    fn message(&mut self, message: &mut DescriptorProto) {
        if let Some(nested) = message.nested_type.choose_mut(&mut self.0).filter(|_| self.below(3) == 0) {
            return self.message(nested);
        }
        let number = [None, Some(0), Some(1), Some(2), Some(3), Some(11), Some(14), Some(-1), Some(i32::MAX)];
        let (number, field) = (*number.choose(&mut self.0).unwrap(), self.below(message.field.len()));
        let field = &mut message.field[field];
        match self.below(11) {
            0 => field.number = number,
            1 => field.label = number,
            2 => field.r#type = number,
            3 => field.oneof_index = number,
            4 => field.proto3_optional = Some(!field.proto3_optional()),
            5 => field.type_name = number.map(|_| ".shop.Order.LinesEntry".into()),
            6 => field.default_value = number.map(|number| number.to_string()),
            7 => message.options.get_or_insert_default().map_entry = Some(true),
            8 => message.enum_type.iter_mut().for_each(|known| known.value.clear()),
            9 => message.reserved_range.iter_mut().for_each(|range| range.end = number),
            _ => message.oneof_decl.clear(),
        }
    }

    fn json_text(&mut self, text: &str) -> String {
        let mut json: Value = serde_json::from_str(text).unwrap();
        for _ in 0..=self.below(2) {
            let foreign = match self.below(2) {
                0 => serde_json::from_str(self.word(JSON_WORDS)).unwrap(),
                _ => self.within(&mut json).clone(),
            };
            let (key, choice) = (self.word(JSON_WORDS).trim_matches('"'), self.below(4));
            match (self.within(&mut json), choice) {
                (Value::Array(items), 0..3) => self.splice(items, foreign),
                (Value::Object(fields), 0) => fields.retain(|_, _| self.below(4) > 0),
                (Value::Object(fields), 1 | 2) => drop(fields.insert(key.into(), foreign)),
                (other, _) => *other = foreign,
            }
        }
        json.to_string()
    }

    fn within<'a>(&mut self, json: &'a mut Value) -> &'a mut Value {
        let count =
            json.as_array().map(Vec::len).or(json.as_object().map(|fields| fields.len())).unwrap_or(0);
        if count == 0 || self.below(5) == 0 {
            return json;
        }
        let index = self.below(count);
        match json {
            Value::Array(items) => self.within(&mut items[index]),
            Value::Object(fields) => self.within(fields.values_mut().nth(index).unwrap()),
            other => other,
        }
    }

    fn text(&mut self, format: Format, text: &str) -> String {
        match format {
            _ if self.below(8) == 0 => String::from_utf8_lossy(&self.bytes(text.as_bytes())).into(),
            Format::Protobuf => self.proto_text(text),
            _ => self.json_text(text),
        }
    }
}

fn sources_of(Sample { format, text, referenced: (name, referenced), .. }: &Sample) -> Sources {
    Sources {
        format: *format,
        text: (*text).into(),
        referenced: vec![((*name).into(), (*referenced).into())],
    }
}

fn run(seed: u64, originals: &[Linked], reached: &mut Reached) {
    let mut mutator = Mutator(SmallRng::seed_from_u64(seed));
    let index = mutator.below(SAMPLES.len());
    let (sample, original) = (&SAMPLES[index], &originals[index]);
    check_values(original, sample.value, &mut mutator, reached);

    let (mut given, descriptor) =
        (sources_of(sample), original.descriptor().filter(|_| mutator.below(2) == 0));
    match &descriptor {
        Some(descriptor) => given.text = mutator.descriptor(descriptor),
        None if mutator.below(5) == 0 => {
            given.referenced[0].1 = mutator.text(sample.format, sample.referenced.1)
        }
        None => given.text = mutator.text(sample.format, sample.text),
    }
    let normalize = mutator.below(4) == 0;
    let text = match Linked::canonical(&given, normalize) {
        Ok(text) => text,
        Err(error) => {
            assert!(!error.to_string().contains("cannot be linked"), "a library has panicked on {given:?}");
            return reached.refused += 1;
        }
    };
    // The registry keeps the spelling, so that must be taken too, be its own spelling, and mean the same.
    let spelt = Sources { text, ..given.clone() };
    let schema = match Linked::new(&spelt) {
        Ok(schema) => schema,
        // A descriptor can say what text cannot, and is then refused for its text.
        Err(_) if descriptor.is_some() => return reached.refused += 1,
        Err(error) => panic!("{error}: {} became {}", given.text, spelt.text),
    };
    reached.taken += 1;
    assert_eq!(Linked::canonical(&spelt, normalize).unwrap(), spelt.text, "from {}", given.text);
    if descriptor.is_none() {
        let first = Linked::new(&given).unwrap();
        assert_eq!([schema.can_read(&first), first.can_read(&schema)], [Ok(()), Ok(())], "{given:?}");
    }
    for verdict in [schema.can_read(original), original.can_read(&schema)] {
        *if verdict.is_ok() { &mut reached.compatible } else { &mut reached.incompatible } += 1;
    }
    drop((schema.outline(FIRST_MESSAGE), schema.descriptor()));
    check_values(&schema, sample.value, &mut mutator, reached);
}

fn check_values(schema: &Linked, valid: &[u8], mutator: &mut Mutator, reached: &mut Reached) {
    let mut value = valid.to_vec();
    for _ in 0..8 {
        match schema.decode(&value, 1 << 16) {
            Ok(text) => {
                assert!(serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{value:?} became {text}");
                assert!(schema.outline(&schema.message_path(&value).unwrap()).is_some());
                reached.decoded += 1;
            }
            Err(_) => {
                value = valid.to_vec();
                reached.undecodable += 1;
            }
        }
        value = mutator.bytes(&value);
    }
}

/// Runs seeds while `go_on` says so, and names the one that fails.
fn run_seeds(first: u64, go_on: impl Fn(u64) -> bool) -> Reached {
    let originals = SAMPLES.each_ref().map(|sample| Linked::new(&sources_of(sample)).unwrap());
    for (original, sample) in originals.iter().zip(&SAMPLES) {
        original.decode(sample.value, 1 << 16).unwrap();
    }
    let mut reached = Reached::default();
    for seed in (first..).take_while(|seed| go_on(*seed)) {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed, &originals, &mut reached)));
        assert!(outcome.is_ok(), "to replay it: integration/fuzz 1 {seed}");
    }
    reached
}

#[test]
fn no_schema_or_value_panics_and_a_spelling_means_what_was_sent() {
    let reached = run_seeds(0, |seed| seed < 1500);
    let Reached { refused, taken, compatible, incompatible, decoded, undecodable } = reached;
    let counts = [refused, taken, compatible, incompatible, decoded, undecodable];
    assert!(counts.iter().all(|count| *count > 100), "{reached:?}");
}

#[test]
fn a_descriptor_of_an_unknown_syntax_is_refused_by_name() {
    // Its one field is `syntax: "editions"`.
    let given = Sources { format: Format::Protobuf, text: "YghlZGl0aW9ucw==".into(), referenced: Vec::new() };
    let refusal = Linked::canonical(&given, false).unwrap_err().to_string();
    assert!(refusal.contains("its syntax is editions"), "{refusal}");
}

#[test]
#[ignore = "run by integration/fuzz"]
#[expect(clippy::disallowed_methods, reason = "it has no runtime, and runs for real time")]
fn for_a_while() {
    let setting = |name| std::env::var(name).ok().and_then(|value| value.parse().ok());
    let (seconds, first) = (setting("FUZZ_SECONDS").unwrap_or(60), setting("FUZZ_SEED").unwrap_or(0));
    let end = Instant::now() + Duration::from_secs(seconds);
    println!("from seed {first}: {:?}", run_seeds(first, |_| Instant::now() < end));
}
