//! `geminga config check`.

use geminga_integration::{Ended, Process, geminga};

fn check(text: &str, flags: &str) -> Ended {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("g.toml"), text).unwrap();
    let ended = Process::run(geminga(&format!("config check g.toml {flags}")).current_dir(&scratch), "");
    assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 1, "a check writes nothing");
    ended
}

#[test]
fn a_good_file_is_summed_up() {
    let said = check("region = 'us'\nrole = 'broker'\netcd = ['127.0.0.1:1']\n", "").ok();
    assert!(said.contains("region us") && said.contains("role broker"), "{said}");
    assert!(check("regions = ['a', 'b']\n", "--for dev").ok().contains("a,b"));
}

#[test]
fn every_wrong_line_is_named_with_its_fix() {
    let ended = check(
        "region = 'us'\nmemory-budget = '1MiB'\n\ndata_dir = 'x'\nrole = 'brokr'\nregions = ['a']\n",
        "",
    );
    assert_eq!(ended.code, Some(2));
    let lines: Vec<_> = ended.stderr.lines().collect();
    let expected = [
        ("line 2", "256"),
        ("line 4", "use data-dir"),
        ("line 5", "broker"),
        ("line 6", "--for dev"),
        ("4", "wrong"),
    ];
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, (place, fix)) in lines.iter().zip(expected) {
        assert!(line.contains(place) && line.contains(fix), "{line}");
    }
}

#[test]
fn a_line_that_is_not_toml_is_told_its_form() {
    for line in ["bind = 127.0.0.1", "memory-budget = 1GiB", "zone: a", "zone = “a”", "zone = \"a"] {
        check(&format!("region = 'us'\n{line}\n"), "").fails(2, &["line 2", "write key = \"value\""]);
    }
    check("region = 'us'\nregion = 'eu'\n", "").fails(2, &["line 2", "remove one"]);
}

#[test]
fn settings_that_do_not_fit_together_are_named_by_line() {
    for (text, words) in [
        ("region = 'us'\n\nrole = 'storage'\n", ["line 3", "--etcd"]),
        ("region = 'us'\nbind = '0.0.0.0'\n", ["line 2", "--insecure"]),
        ("region = 'us'\n\n\nusers = 'missing'\n", ["line 4", "missing"]),
        ("region = 'us'\nhttp-port = 7650\n", ["line 2", "--native-port"]),
        ("region = 'us'\netcd = ['ftp://a']\n", ["line 2", "ftp://a"]),
        ("region = 'us'\nlog = 'a=b=c'\n", ["line 2", "such as info"]),
        ("region = 'us'\n[storage]\nlimit = 1\n", ["line 2", "no sections"]),
        ("zone = 'a'\n", ["g.toml", "region = "]),
    ] {
        check(text, "").fails(2, &words);
    }
}
