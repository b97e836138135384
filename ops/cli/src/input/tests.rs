//! The messages and errors that each kind of input gives.

use std::io::{self, Read};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn options(format: Format) -> Options {
    Options {
        format,
        key_field: None,
        encoding: None,
        delimiter: None,
        header_line: None,
        no_header: false,
        columns: None,
        bytes_max: 1 << 20,
    }
}

fn keyed(format: Format, field: &str) -> Options {
    Options { key_field: Some(field.into()), ..options(format) }
}

#[derive(Debug, Default)]
struct Outcome {
    keys: Vec<Option<String>>,
    values: Vec<Vec<u8>>,
    notes: Vec<String>,
    error: Option<String>,
}

fn read(source: impl Read, options: &Options) -> Outcome {
    let mut outcome = Outcome::default();
    let ended = Input::open(source, options, |note| outcome.notes.push(note)).and_then(|mut input| {
        while let Some(item) = input.next()? {
            outcome.keys.push(item.key.map(|key| String::from_utf8(key.to_vec()).unwrap()));
            outcome.values.push(item.value.to_vec());
        }
        Ok(())
    });
    Outcome { error: ended.err().map(|error| error.to_string()), ..outcome }
}

#[track_caller]
fn values(input: impl AsRef<[u8]>, options: &Options) -> Vec<String> {
    let outcome = read(input.as_ref(), options);
    assert_eq!(outcome.error, None, "{:?}", String::from_utf8_lossy(input.as_ref()));
    outcome.values.into_iter().map(|value| String::from_utf8(value).unwrap()).collect()
}

#[track_caller]
fn assert_stops(input: impl AsRef<[u8]>, options: &Options, messages: usize, error: &str) {
    let outcome = read(input.as_ref(), options);
    assert!(outcome.error.as_ref().is_some_and(|line| line.starts_with(error)), "{outcome:?}");
    assert_eq!(outcome.values.len(), messages);
}

/// Gives a few bytes a read.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let room = out.len().min(self.1);
        self.0.read(&mut out[..room])
    }
}

/// Stands for a pipe that has nothing more yet.
struct Silent;

impl Read for Silent {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("waited"))
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// The same text as different programs save it.
fn savings(text: &str) -> Vec<Vec<u8>> {
    let crlf = text.replace('\n', "\r\n");
    vec![
        text.into(),
        crlf.clone().into(),
        format!("\u{feff}{text}").into(),
        utf16(&crlf, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
        text.trim_end_matches('\n').into(),
        format!("{crlf}\r\n\r\n\n").into(),
        format!("{}\r", crlf.trim_end_matches(['\r', '\n'])).into(),
    ]
}

const ORDERS: [&str; 2] = [r#"{"id":"1","name":"Zoë"}"#, r#"{"id":"2","name":"a\nb, \"c\""}"#];

#[test]
fn a_table_gives_the_same_objects_however_it_is_laid_out() {
    let layouts = [
        "id,name\n1,Zoë\n2,\"a\nb, \"\"c\"\"\"\n",
        "id;name\n1;Zoë\n2;\"a\nb, \"\"c\"\"\"\n",
        "id\tname\n1\tZoë\n2\t\"a\nb, \"\"c\"\"\"\n",
        "sep=;\n\"id\";\"name\"\n\"1\";\"Zoë\"\n2;\"a\nb, \"\"c\"\"\"\n",
        "\n,\nid,name\n\n1,Zoë\n,\n  \n2,\"a\nb, \"\"c\"\"\"\n,\n",
        "# Made: today\n# By: Ann\nid,name\n1,Zoë\n2,\"a\nb, \"\"c\"\"\"\n",
        "\"id\", \"name\"\n\"1\", \"Zoë\"\n\"2\", \"a\nb, \"\"c\"\"\"\n",
        "Orders\nid,name\n1,Zoë\n2,\"a\nb, \"\"c\"\"\"\n",
        "\"Q1\" orders\n\nid,name\n1,Zoë\n2,\"a\nb, \"\"c\"\"\"\n",
        "Orders, by day;\n;\nid;name\n1;Zoë\n2;\"a\nb, \"\"c\"\"\"\n",
        "id, name\n1, Zoë\n2, \"a\nb, \"\"c\"\"\"\n",
        ",id , name,\n,1,Zoë,\n,2,\"a\nb, \"\"c\"\"\",\n",
    ];
    for layout in layouts {
        for saved in savings(layout).into_iter().chain([layout.replace('\n', "\r").into()]) {
            assert_eq!(values(&saved, &options(Format::Csv)), ORDERS, "{layout:?}");
        }
    }
}

#[test]
fn a_title_is_reported_when_it_is_left_out() {
    let outcome = read(&b"Orders,,\nMade:,2024-01-05,\n,,\na,b,c\n1,2,3\n"[..], &options(Format::Csv));
    assert_eq!(outcome.values, [br#"{"a":"1","b":"2","c":"3"}"#]);
    let note = |line, title| format!("line {line} is left out as a title above the header: {title}");
    assert_eq!(outcome.notes, [note(1, "Orders"), note(2, "Made:,2024-01-05")]);
}

#[test]
fn a_break_inside_quotes_does_not_decide_how_lines_end() {
    for (input, name) in [("\"a\nx\",b\r1,2\r3,4\r", "a\\nx"), ("\"a\"\"\rx\",b\n1,2\n3,4\n", "a\\\"\\nx")] {
        let expected = [(1, 2), (3, 4)].map(|(a, b)| format!(r#"{{"{name}":"{a}","b":"{b}"}}"#).into_bytes());
        for step in [1, 100] {
            assert_eq!(read(Trickle(input.as_bytes(), step), &options(Format::Csv)).values, expected);
        }
    }
}

#[test]
fn a_first_row_is_kept_as_the_header_unless_something_speaks_against_it() {
    let outcome = read(&b"name,city\nann,rome\nbob,oslo\n"[..], &options(Format::Csv));
    assert_eq!(outcome.values[0], br#"{"name":"ann","city":"rome"}"#);
    assert_eq!(outcome.notes, ["line 1 is taken as the header, unless you pass --no-header: name, city"]);
    assert_eq!(values("name,age\nann,3\nbob,unknown\ncy,4\ndi,5\n", &options(Format::Csv)).len(), 4);
    assert_eq!(values("name,city\n\nann,rome\n\nbob,oslo\n\n", &options(Format::Csv)).len(), 2);
    assert_eq!(values("name,age\nann,N/A\nbob,3\ncy,4\n", &options(Format::Csv)).len(), 3);
}

#[test]
fn tables_of_one_column_or_with_an_unnamed_one_lose_nothing() {
    let csv = options(Format::Csv);
    assert_eq!(values("name\nann\n\"b,c\"\n", &csv), [r#"{"name":"ann"}"#, r#"{"name":"b,c"}"#]);
    assert_eq!(values(",a,b\n0,x,5\" disk\n", &csv), [r#"{"column_1":"0","a":"x","b":"5\" disk"}"#]);
    assert_eq!(values("a;b\n1,5;2,5\n", &csv), [r#"{"a":"1,5","b":"2,5"}"#]);
}

#[test]
fn a_table_as_pandas_r_or_a_spreadsheet_saves_it_gives_every_row() {
    let indexed = [r#"{"column_1":"1","fruit":"fig"}"#, r#"{"column_1":"2","fruit":"yam"}"#];
    let cases = [
        (",fruit\n1,fig\n2,yam\n", indexed),
        ("Stock;\n;fruit\n1;fig\n2;yam\n", indexed),
        ("\"\",\"fruit\"\n\"1\",\"fig\"\n\"2\",\"yam\"\n", indexed),
        ("\"fruit\"\n\"1\"\t\"fig\"\n\"2\"\t\"yam\"\n", indexed),
        (",n\nfig,3\nyam,\n", [r#"{"column_1":"fig","n":"3"}"#, r#"{"column_1":"yam","n":""}"#]),
        (",0\n0,7\n1,8\n", [r#"{"column_1":"0","0":"7"}"#, r#"{"column_1":"1","0":"8"}"#]),
        ("\"fruit\"\n\"1\",\"fig\"\n\"2\",\"yam\"\n", indexed),
        ("fruit,,\nfig,,\nyam,,\n", [r#"{"fruit":"fig"}"#, r#"{"fruit":"yam"}"#]),
        (
            "\"kg\"\t\"n\"\n\"fig\"\t1\t2\n\"yam\"\t3\t4\n",
            [r#"{"column_1":"fig","kg":"1","n":"2"}"#, r#"{"column_1":"yam","kg":"3","n":"4"}"#],
        ),
        (
            ",,Stock\nof,in,n\nfig,Graz,1\nyam,Bern,2\n",
            [r#"{"of":"fig","in":"Graz","n":"1"}"#, r#"{"of":"yam","in":"Bern","n":"2"}"#],
        ),
        ("id,note\n1,ok\n2,note\n", [r#"{"id":"1","note":"ok"}"#, r#"{"id":"2","note":"note"}"#]),
        ("0\nfig\nyam\n", [r#"{"0":"fig"}"#, r#"{"0":"yam"}"#]),
        ("fruit\n\"\"\nyam\n", [r#"{"fruit":""}"#, r#"{"fruit":"yam"}"#]),
        (
            "# Made: 2026-05-06\n# By: us\nto\na@b.org\nc@d.org\n",
            [r#"{"to":"a@b.org"}"#, r#"{"to":"c@d.org"}"#],
        ),
        ("#,fruit\n1,fig\n2,yam\n", [r##"{"#":"1","fruit":"fig"}"##, r##"{"#":"2","fruit":"yam"}"##]),
        (
            "of,2024,2025\nfig,1,2\nyam,3,4\n",
            [r#"{"of":"fig","2024":"1","2025":"2"}"#, r#"{"of":"yam","2024":"3","2025":"4"}"#],
        ),
    ];
    for (table, expected) in cases {
        for saved in savings(table) {
            assert_eq!(values(saved, &options(Format::Csv)), expected, "{table:?}");
        }
    }
}

#[test]
fn a_first_row_that_looks_like_data_is_never_taken_for_the_header() {
    let tables = [
        "7,Ida Roth,Graz,3.10\n8,Jo Lim,Bern,4.25\n9,Kai Oru,Riga,5.00\n",
        "ida,2026-05-06T07:08:09Z\njo,2026-05-07T07:08:09Z\nkai,2026-05-08T07:08:09Z\n",
        "ida@example.org\njo@example.org\nkai@example.org\n",
        "ida;TRUE\njo;FALSE\nkai;FALSE\n",
        "A-17x,ida\nA-18x,jo\nA-19x,kai\n",
        "ida,Graz\njo,Bern\nkai,Graz\n",
        "0,1\n1,0\n2,5\n",
        "ida,1e-05\njo,0.2\nkai,0.3\n",
        "ida,#N/A\njo,0.2\nkai,0.3\n",
        "ida,04-Mar-26\njo,05-Apr-26\nkai,06-May-26\n",
        "ida,12.50 EUR\njo,7 USD\nkai,3 CHF\n",
        "ida,2023,2024\njo,2019,2022\nkai,2001,2007\n",
    ];
    for table in tables {
        let outcome = read(table.as_bytes(), &options(Format::Csv));
        assert!(outcome.values.is_empty() && outcome.error.unwrap().contains("--no-header"), "{table:?}");
        assert_eq!(values(table, &Options { no_header: true, ..options(Format::Csv) }).len(), 3);
    }
}

#[test]
fn lines_that_may_be_notes_are_never_taken_for_the_header() {
    let cases = [
        ("Saved,2026-05-06\nwho,town\nida,Graz\njo,Bern\n", 2),
        ("Report,Sales\nOwner,Ann\nid,town\n1,Graz\n2,Bern\n", 3),
        ("Report:,Sales\nwho,town\nida,Graz\njo,Bern\n", 2),
        ("Report,Sales\n\nwho,town\nida,Graz\njo,Bern\n", 3),
        ("# From the shop, by hand\nwho,town\nida,Graz\njo,Bern\n", 2),
        ("Our customers\nto\na@b.org\nc@d.org\n", 2),
        ("Our customers\n\nwho\nida\njo\n", 3),
        ("tags\nred;big\nblue;small\n", 1),
        ("Saved,6 May 2026\nwho,town\nida,Graz\njo,Bern\n", 2),
        ("Account,Main\nFrom,2026-01-01\n\nwho,town\nida,Graz\njo,Bern\n", 4),
        (",Staff\nwho,town\nida,Graz\njo,Bern\n", 2),
        ("\"town\"\n\"ida\",\"Graz\"\n\"jo\",\"Bern\"\n", 1),
        ("# tag\nred\nblue\n", 1),
    ];
    for (table, line) in cases {
        let outcome = read(table.as_bytes(), &options(Format::Csv));
        assert!(outcome.values.is_empty() && outcome.error.unwrap().contains("--header-line"), "{table:?}");
        assert_eq!(values(table, &Options { header_line: Some(line), ..options(Format::Csv) }).len(), 2);
    }
}

#[test]
fn columns_are_named_by_their_place_or_by_the_user() {
    let unnamed = Options { no_header: true, ..keyed(Format::Csv, "column_2") };
    let outcome = read(&b"1;x;\n2;y;z\n"[..], &unnamed);
    assert_eq!(outcome.values[0], br#"{"column_1":"1","column_2":"x","column_3":""}"#);
    assert_eq!(outcome.keys, [Some("x".into()), Some("y".into())]);

    let named = Options { columns: Some(vec!["a".into(), "b".into()]), ..options(Format::Csv) };
    let expected = [r#"{"a":"1","b":"x"}"#];
    assert_eq!(values("1,x\n", &named), expected);
    assert_eq!(values("A,B\n1,x\n", &named), expected);
    assert_eq!(values("id,name\n1,x\n", &Options { header_line: Some(1), ..named.clone() }), expected);
    assert_stops("id,name\n1,x\n", &named, 0, "line 1: it looks like a header");
    assert_stops("1,x,y\n", &named, 0, "line 1: it has 3 fields but --columns has 2");
}

#[test]
fn a_mark_wins_over_the_named_encoding() {
    for saved in savings("é\n").into_iter().filter(|saved| saved[0] >= 0xef) {
        let named = Options { encoding: Some(encoding_rs::WINDOWS_1252), ..options(Format::Lines) };
        assert_eq!(values(saved, &named), ["é"]);
    }
}

#[test]
fn a_broken_or_ambiguous_table_names_its_line() {
    let cases: [(&[u8], _, _); 18] = [
        (b"who,\nida,\njo,see me\nkai,\nlu,\n", 0, "line 1: either this or line 3 is the header"),
        (b"id,note\n1,x\n2, \"y\"\n", 1, "line 3: a space comes before the quote of field 2"),
        (b"Made on March 3, 2026\nid,name\n1,x\n2,y\n", 0, "line 1: either this or line 2 is the header"),
        (b"Report\nid;name;x\n1;a\n2;b\n3;c;d\n", 0, "line 2: most rows from here hold ';'"),
        (b"Who,,What,\nid,name,item,n\n1,x,y,2\n", 0, "line 1: either this or line 2 is the header"),
        (b"a,b\n1,2\n3\n", 1, "line 3: it has 1 field but the header on line 1 has 2"),
        (b"a,b\nx,y,z\nu,v,w\n", 0, "line 2: it has 3 fields"),
        (b"name\nann\nb,c\n", 1, "line 3: it has 2 fields"),
        (b"a,b\n1,\"x\ny\"\n2,\"open\n3,4\n", 1, "line 4: a quote opens"),
        (b"a,b\n1,\"x\"y\n", 0, "line 2: text follows the closing quote of field 2"),
        (b"a,a\n1,2\n", 0, "line 1: two columns are named \"a\""),
        (b"a,b;c\n1,2;3\n", 0, "line 1: both ',' and ';'"),
        (b"1,2\n3,4\n", 0, "line 1: 1 looks like data"),
        (b"Orders, May\n\nid,name\n1,x\n", 0, "line 1: either this or line 3 is the header"),
        (b"Orders\n\nid\n1\n", 0, "line 1: either this or line 3 is the header"),
        (b"a,b\n1,2\na,b\n", 1, "line 3: it repeats the header"),
        (b"a,b\n1,2\n3,Zo\xeb\n", 1, "line 3: byte 0xeb is not UTF-8"),
        (b"a\0,\0b\0\n\0", 0, "line 1: it holds a zero byte"),
    ];
    for (input, messages, error) in cases {
        assert_stops(input, &options(Format::Csv), messages, error);
    }
}

#[test]
fn options_settle_what_is_ambiguous() {
    let csv = options(Format::Csv);
    assert_eq!(
        values("a,b;c\n1,2;3\n", &Options { delimiter: Some(b';'), ..csv.clone() }),
        [r#"{"a,b":"1,2","c":"3"}"#]
    );
    assert_eq!(
        values("x, y\n\na,b\n1,2\n", &Options { header_line: Some(3), ..csv.clone() }),
        [r#"{"a":"1","b":"2"}"#]
    );
    assert_eq!(
        values(b"a\nZo\xeb\n", &Options { encoding: Some(encoding_rs::WINDOWS_1252), ..csv }),
        [r#"{"a":"Zoë"}"#]
    );
}

#[test]
fn the_key_field_is_found_in_any_case_and_an_exact_spelling_wins() {
    let keys = |input: &str, format, field| read(input.as_bytes(), &keyed(format, field)).keys;
    assert_eq!(keys("Größe,b\nx,2\n", Format::Csv, "GRÖßE"), [Some("x".into())]);
    assert_eq!(keys("ID,id\nx,y\n", Format::Csv, "id"), [Some("y".into())]);
    assert_stops("ID,Id\nx,y\n", &keyed(Format::Csv, "id"), 0, "line 1: both \"ID\" and \"Id\"");
    assert_stops(
        "a,b\nx,y\n",
        &keyed(Format::Csv, "id"),
        0,
        "line 1: no column is named \"id\": use one of a, b",
    );
    let objects = "{\"Id\":\"a\\n\"}\n{\"ID\":1,\"id\":1.50}\n{\"id\":null}\n";
    assert_eq!(keys(objects, Format::Jsonl, "id"), [Some("a\n".into()), Some("1.50".into()), None]);
}

#[test]
fn a_json_line_without_a_usable_key_names_its_line() {
    for (line, error) in [
        (r#"{"a":{"id":1}}"#, "line 2: it has no field"),
        (r#"{"id":[1]}"#, "line 2: its field \"id\" is not a string"),
        (r#"{"id":1,"id":2}"#, "line 2: it has 2 fields"),
        ("[1]", "line 2: it is not an object"),
        (r#"{"id":1} x"#, "line 2: it is not JSON"),
    ] {
        assert_stops(format!("{{\"id\":0}}\n{line}\n"), &keyed(Format::Jsonl, "id"), 1, error);
    }
}

#[test]
fn json_lines_are_checked_and_not_rewritten() {
    for saved in savings("{\"a\": 1.0e3}\n \n\"é\"\n") {
        assert_eq!(values(saved, &options(Format::Jsonl)), ["{\"a\": 1.0e3}", "\"é\""]);
    }
    assert_stops("1\n\n{\"a\":\n1}\n", &options(Format::Jsonl), 1, "line 3: it is not JSON (EOF");
}

#[test]
fn lines_pass_other_bytes_through_and_raw_changes_none() {
    let input = b"\xef\xbb\xbf\xff\0a\rb \r\n\n \n";
    assert_eq!(read(&input[..], &options(Format::Lines)).values, [&b"\xff\0a\rb "[..], b" "]);
    assert_eq!(read(&input[..], &options(Format::Raw)).values, [input]);
    assert_eq!(values("", &options(Format::Raw)), [""]);
}

#[test]
fn damaged_utf16_stops_at_its_line_and_utf32_is_refused() {
    let mut cut = utf16("a\nb\nc", u16::to_le_bytes);
    cut.pop();
    assert_stops(cut, &options(Format::Lines), 2, "line 3: a character is damaged");
    for format in [Format::Csv, Format::Lines] {
        assert_stops(b"\xff\xfe\0\0a\0\0\0", &options(format), 0, "line 1: it holds a zero byte");
    }
}

#[test]
fn endless_input_with_no_end_of_message_stops_at_the_limit() {
    let error = |start: &'static [u8], byte, format| {
        read(start.chain(io::repeat(byte)), &Options { bytes_max: 1024, ..options(format) }).error.unwrap()
    };
    assert!(error(b"a\n", b'x', Format::Lines).starts_with("line 2: it is longer than 1.0 KiB"));
    assert!(error(b"", b'x', Format::Jsonl).starts_with("line 1: it is longer than 1.0 KiB"));
    assert!(error(b"a,b\n1,\"", b'\n', Format::Csv).starts_with("line 2: the row is longer than 1.0 KiB"));
    assert!(error(b"", b'x', Format::Raw).starts_with("it is over the limit of 1.0 KiB"));
}

#[test]
fn a_message_is_given_without_waiting_for_more_input() {
    for (format, text) in [(Format::Lines, "a\n"), (Format::Jsonl, "1\r"), (Format::Csv, "T\na,b\n1,2\n")] {
        for saved in [text.into(), utf16(text, u16::to_le_bytes)] {
            assert_eq!(
                read(Trickle(&saved, 1).chain(Silent), &options(format)).values.len(),
                1,
                "{format:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn lines_survive_any_saving_and_any_read_size(
        lines in prop::collection::vec("[ a-c\té😀]{1,12}", 0..8),
        step in 1..40usize,
    ) {
        let expected: Vec<&[u8]> = lines.iter().map(String::as_bytes).collect();
        for saved in savings(&(lines.join("\n") + "\n")) {
            let outcome = read(Trickle(&saved, step), &options(Format::Lines));
            prop_assert_eq!(outcome.error, None);
            prop_assert_eq!(&outcome.values, &expected);
        }
    }

    #[test]
    fn rows_written_by_the_csv_crate_come_back(
        rows in prop::collection::vec(("[0-9]{1,3}", "[a ,;\t\"\n\\\\é]{0,8}", "[a ,;|\"\n]{0,4}"), 1..6),
        delimiter in prop::sample::select(&b",;\t"[..]),
        step in 1..200usize,
    ) {
        let mut writer = ::csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["id", "b", "c"]).unwrap();
        rows.iter().for_each(|(id, b, c)| writer.write_record([id, b, c]).unwrap());
        let object = |(id, b, c): &(_, _, _)| serde_json::json!({"id": id, "b": b, "c": c}).to_string().into_bytes();
        let expected: Vec<_> = rows.iter().map(object).collect();
        for saved in savings(&String::from_utf8(writer.into_inner().unwrap()).unwrap()) {
            let outcome = read(Trickle(&saved, step), &options(Format::Csv));
            prop_assert_eq!(outcome.error, None);
            prop_assert_eq!(&outcome.values, &expected);
        }
    }

    #[test]
    fn any_bytes_give_json_objects_or_an_error_with_a_line(
        bytes in prop::collection::vec(prop::sample::select(&b"a1,,;\"\r\n\n \xff"[..]), 0..40),
    ) {
        let outcome = read(&bytes[..], &options(Format::Csv));
        prop_assert!(outcome.error.is_none_or(|error| error.starts_with("line ")));
        for value in outcome.values {
            prop_assert!(serde_json::from_slice::<serde_json::Value>(&value).unwrap().is_object());
        }
    }
}
