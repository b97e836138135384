use super::*;

const RICH: &str = r#"syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
option java_package = "com.\"shop\"";
message Other {}
// A comment.
message Order {
  reserved 20 to 22; reserved "gone";
  int32 id = 1 [(confluent.field_meta) = { params: [{ key: "b" value: "2" }, { key: "a" value: "1" }] }];
  repeated sint64 steps = 2;
  map<string, Line> lines = 3;
  optional bytes blob = 4 [json_name = "x", deprecated = true];
  oneof way { string post = 5; Kind kind = 6; }
  google.protobuf.Timestamp at = 7;
  google.protobuf.UInt64Value big = 8;
  google.type.Date day = 10;
  float ratio = 9;
  message Line { fixed32 count = 1; Line next = 2; }
  enum Kind { NONE = 0; FAST = 1; }
}
service Shop { rpc Put(stream Order) returns (Other); }
"#;

fn canonical(text: &str, normalize: bool) -> String {
    Linked::canonical(&sources(Format::Protobuf, text, &[]), normalize).unwrap()
}

fn message(body: &str) -> Linked {
    linked(
        Format::Protobuf,
        format!(r#"syntax = "proto3"; message M {{ {body} }} message A {{}} message B {{}}"#),
    )
}

#[test]
fn text_and_its_descriptor_have_one_spelling() {
    let text = canonical(RICH, false);
    let expected = r#"syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "confluent/meta.proto";
option java_package = "com.\"shop\"";

message Other {
}

message Order {
  reserved 20 to 22;
  reserved "gone";
  int32 id = 1 [(confluent.field_meta) = { params: { key: "a" value: "1" }, params: { key: "b" value: "2" } }];
  repeated sint64 steps = 2;
  map<string, .shop.Order.Line> lines = 3;
  optional bytes blob = 4 [json_name = "x", deprecated = true];
  .google.protobuf.Timestamp at = 7;
  .google.protobuf.UInt64Value big = 8;
  .google.type.Date day = 10;
  float ratio = 9;
  oneof way {
    string post = 5;
    .shop.Order.Kind kind = 6;
  }
  message Line {
    fixed32 count = 1;
    .shop.Order.Line next = 2;
  }
  enum Kind {
    NONE = 0;
    FAST = 1;
  }
}

service Shop {
  rpc Put(stream .shop.Order) returns (.shop.Other) {
  }
}
"#;
    assert_eq!(text, expected);
    let second = r#"syntax = "proto2"; import "google/protobuf/descriptor.proto";
        extend google.protobuf.FieldOptions { repeated double weights = 5000; }
        message M { required bytes b = 1 [default = "\377\"", (weights) = -1.5, (weights) = 1e30];
                    optional float f = 2 [default = 0.1]; extensions 10 to max; }"#;
    for text in [text, canonical(second, false)] {
        assert_eq!(canonical(&text, false), text);
        assert_eq!(canonical(&linked(Format::Protobuf, &text).descriptor().unwrap(), false), text);
    }
    let normal = canonical(RICH, true);
    assert!(
        normal.find("ratio = 9") < normal.find("day = 10")
            && normal.find("meta.proto") < normal.find("google/")
    );
}

#[test]
fn a_map_that_a_descriptor_has_before_a_message_keeps_its_place_in_that_messages_path() {
    let spelt = message(
        "repeated TagsEntry tags = 1; message TagsEntry { option map_entry = true; string key = 1; string value = 2; }
         message Inner { bool b = 1; }",
    );
    let [kept, normal] = [false, true].map(|normalize| canonical(&spelt.descriptor().unwrap(), normalize));
    assert_eq!(linked(Format::Protobuf, kept).decode(&[4, 0, 2, 8, 1], 99).unwrap(), r#"{"b":true}"#);
    assert_eq!(linked(Format::Protobuf, normal).decode(&[4, 0, 0, 8, 1], 99).unwrap(), r#"{"b":true}"#);
}

#[test]
fn values_are_decoded_whole_or_not_at_all() {
    let rich = linked(Format::Protobuf, RICH);
    let value: &[&[u8]] = &[
        b"\x02\x02",
        b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"\x12\x02\x01\x04\x10\x05",
        b"\x1a\x0a\x0a\x01k\x12\x05\x0d\x07\0\0\0",
        b"\x2a\x01p\x30\x01",
        b"\x3a\x02\x08\x3c\x3a\x02\x10\x05",
        b"\x42\x00\x4d\0\0\xc0\x7f",
    ];
    let expected = concat!(
        r#"{"id":-1,"steps":[-1,2,-3],"lines":{"k":{"count":7,"next":null}},"blob":null,"post":null,"kind":"FAST","#,
        r#""at":"1970-01-01T00:01:00.000000005Z","big":0,"ratio":"NaN","day":null}"#
    );
    assert_eq!(rich.decode(&value.concat(), 9999).unwrap(), expected);
    assert_eq!(rich.decode(b"\0", 99).unwrap(), "{}");
    for (payload, refusal) in [
        (&b"\0\x08\x01"[..], "Other has no field 1"),
        (b"\x02\x04", "names no message"),
        (b"\x02\x02\x0a\x00", "id was written in another encoding"),
        (b"\x02\x02\x2a\x05p", "cut short"),
        (b"\x02\x02\x2a\x01\xff", "not UTF-8"),
    ] {
        expect(rich.decode(payload, 9999), refusal);
    }
    let deep = (0..60).fold(Vec::new(), |inner, _| [vec![0x12, inner.len() as u8], inner].concat());
    expect(rich.decode(&[&[4, 2, 0], &deep[..]].concat(), 9999), "nests more than");
    expect(rich.decode(&value.concat(), 50), "more than 50 bytes");
}

#[test]
fn a_schema_that_java_has_printed_anew_is_the_same() {
    let (public, plain) =
        (r#"import public "google/type/date.proto";"#, r#"import "google/type/money.proto";"#);
    let (oneof, field) = ("oneof o { int32 a = 1; }", "int32 b = 2;");
    let written = format!(r#"syntax = "proto3"; {public} {plain} message M {{ {oneof} {field} }}"#);
    let printed = format!(r#"syntax = "proto3"; {plain} {public} message M {{ {field} {oneof} }}"#);
    assert_eq!(canonical(&written, false), canonical(&printed, false));
}

#[test]
fn fields_go_by_number_and_encoding() {
    for (reader, writer, refusal) in [
        ("uint64 renamed = 1; string more = 2;", "int32 a = 1; bool gone = 3;", ""),
        ("sint32 a = 1;", "int32 a = 1;", "written as int32 and is read as sint32"),
        ("bytes a = 1;", "repeated string a = 1;", ""),
        ("int32 a = 1;", "repeated int32 a = 1;", "no longer repeated"),
        ("B a = 1;", "A a = 1;", "written as .A and is read as .B"),
        ("bytes a = 1;", "A a = 1;", "written as .A"),
        ("map<string, int64> b = 1;", "map<string, int32> a = 1;", ""),
        ("map<string, string> a = 1;", "map<string, int32> a = 1;", "written as int32"),
        ("", "message Inner {}", "message M.Inner is removed"),
        ("oneof o { int32 a = 1; int32 new = 3; }", "int32 a = 1;", ""),
        (
            "oneof o { int32 a = 1; int32 b = 2; }",
            "int32 a = 1; optional int32 b = 2;",
            "may both have been written",
        ),
        (
            "oneof o { int32 a = 1; }",
            "oneof o { int32 a = 1; int32 b = 2; }",
            "b is removed from the oneof o",
        ),
        ("", "oneof o { int32 a = 1; int32 b = 2; }", ""),
    ] {
        println!("{reader} reads {writer}");
        expect(message(reader).can_read(&message(writer)), refusal);
    }
    let [required, bare] =
        ["required int32 a = 1;", ""].map(|body| linked(Format::Protobuf, format!("message M {{ {body} }}")));
    expect(required.can_read(&bare), "is required");
    expect(bare.can_read(&required), "required field a is removed");
    expect(linked(Format::Protobuf, "package p; message M {}").can_read(&bare), "package");
    expect(bare.can_read(&linked(Format::Json, "{}")), "JSON is not PROTOBUF");
}

#[test]
fn a_change_within_an_import_is_compared_too() {
    let importing = |kind: &str| {
        let common = format!("package c; message Money {{ optional {kind} cents = 1; }}");
        let text = r#"import "c.proto"; message M { optional c.Money total = 1; }"#;
        Linked::new(&sources(Format::Protobuf, text, &[("c.proto", &common)])).unwrap()
    };
    expect(importing("int64").can_read(&importing("int32")), "");
    expect(importing("string").can_read(&importing("int32")), "in message c.Money, field 1");
}

#[test]
fn every_built_in_file_links() {
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng localized_text \
                  money month phone_number postal_address quaternion timeofday";
    let confluent =
        ["meta", "type/decimal", "types/decimal", "type/variant"].map(|file| format!("confluent/{file}"));
    let files = google.split(' ').map(|file| format!("google/type/{file}")).chain(confluent);
    linked(Format::Protobuf, files.map(|file| format!(r#"import "{file}.proto";"#)).collect::<String>());
}

#[test]
fn what_would_overflow_or_stall_the_linker_is_refused() {
    let recursive = r#"import "google/protobuf/descriptor.proto"; message R { optional R r = 1; }
        extend google.protobuf.FileOptions { optional R o = 5000; }"#;
    let many = |count: usize, each: fn(usize) -> String| (1..=count).map(each).collect::<String>();
    for (text, refusal) in [
        ("message M {\n int32 }".to_owned(), "in line 2"),
        ("message M { optional Missing m = 1; }".into(), "Missing"),
        (r#"import "nowhere.proto";"#.into(), "not among its references"),
        (r#"import public "default";"#.into(), "imports itself"),
        ("message M { ".repeat(9000), "nested messages"),
        (
            format!("{recursive} option (o) = {{ {}{} }};", "r <".repeat(9000), ">".repeat(9000)),
            "nests more than",
        ),
        (format!("{recursive} option (o){} = {{}};", ".r".repeat(9000)), "nests more than"),
        (format!("package {}; message M {{}}", "p".repeat(600)), "over 512 bytes"),
        (
            format!("message M {{ {} }}", many(1001, |number| format!("reserved {number};"))),
            "reserved names and",
        ),
        (many(20_001, |number| format!("message M{number} {{}}")), "declarations"),
        ("message E { option map_entry = true; }".into(), "entry of a map"),
        ("message M { optional group G = 1 {} }".into(), "is a group"),
        ("AAAA".into(), "decode"),
        // The parser would stop at the last mark, so these are refused before it runs.
        (format!("extend {} {{ }} }}", "a /* ; */ . ".repeat(300)), "over 512 bytes"),
        ("message M { extensions 1, /* ; */ 2 to max [a = 1]; } }".into(), "declare each apart"),
        (r#"option java_package = "\" extensions 1, 2 ["; message M { extensions 1, 2; }"#.into(), ""),
    ] {
        expect(Linked::new(&sources(Format::Protobuf, text, &[])), refusal);
    }
}

#[test]
fn a_long_token_takes_no_stack() {
    for (open, filler, close) in
        [("// ", "é", "\n"), ("/* ", "é*", " */"), ("option java_package = '", "é", "';"), ("", " \t", "")]
    {
        linked(Format::Protobuf, format!("{open}{}{close} message M {{}}", filler.repeat(100_000)));
    }
}

#[test]
fn options_that_would_grow_large_as_text_are_refused() {
    let text = format!(
        r#"import "google/protobuf/descriptor.proto"; message R {{ repeated int32 {name} = 1; }}
        extend google.protobuf.FileOptions {{ optional R o = 5000; }} option (o) = {{ {name}: [{}0] }};"#,
        "0,".repeat(20_000),
        name = "n".repeat(400),
    );
    expect(Linked::canonical(&sources(Format::Protobuf, text, &[]), false), "options are too large");
}
