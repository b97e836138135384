//! The files in `ops/` agree with the program.

use geminga_integration::{Process, geminga, passes, python_test};

use super::file;

#[test]
fn the_commented_configuration_is_valid_and_has_every_setting() {
    let path = file("ops/geminga.toml");
    Process::run(geminga("config check").arg(&path), "").ok();
    let text = std::fs::read_to_string(path).unwrap();
    let mut keys: Vec<_> = text
        .lines()
        .filter(|line| !line.starts_with("# "))
        .filter_map(|line| line.split_once(" = "))
        .map(|(key, _)| key.trim_start_matches('#'))
        .collect();
    let help = Process::run(&mut geminga("serve -h"), "").ok();
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let mut flags: Vec<_> = flags.filter(|flag| *flag != "config").collect();
    keys.sort_unstable();
    flags.sort_unstable();
    assert_eq!(keys, flags);
}

#[test]
fn the_kubernetes_manifests_hold_settings_that_a_node_accepts() {
    passes(Process::spawn(&mut python_test("operating", "manifests")));
}
