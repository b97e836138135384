use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use geminga_integration::Process;
use geminga_integration::containers::{Host, Testbed};

/// Whether Docker knows a container, and whether it knows its network.
fn exists(container: &str) -> [bool; 2] {
    let network = container.strip_suffix("-node").unwrap();
    [["container", "inspect", container], ["network", "inspect", network]]
        .map(|arguments| Process::run(Command::new("docker").args(arguments), "").code == Some(0))
}

fn single_node() -> Option<(Testbed, Host)> {
    let mut bed = Testbed::new()?;
    let node = bed.add_node("node", "--region us");
    bed.start(&[node]);
    Some((bed, node))
}

#[test]
fn the_image_keeps_its_data_in_a_volume_and_stops_cleanly() {
    let _interfaces = geminga_integration::changing_interfaces();
    let Some((mut bed, node)) = single_node() else { return };
    bed.run(node, "produce t", "hello\n").ok();
    assert_eq!(bed.stop(node).code, Some(0));
    bed.start(&[node]);
    assert_eq!(bed.run(node, "read t", "").ok(), "hello\n");

    bed.kill(&[node]);
    bed.wipe(&[node]);
    bed.start(&[node]);
    assert_eq!(bed.run(node, "topic list", "").ok(), "");
}

#[test]
fn nothing_outlives_a_test_that_panics_or_is_killed() {
    let _interfaces = geminga_integration::changing_interfaces();
    let Some((killed, node)) = single_node() else { return };
    let (next, _) = single_node().unwrap();
    let (of_killed, of_next) = (killed.name(node).to_owned(), next.name(node).to_owned());
    assert_eq!(exists(&of_killed), [true, true]);

    killed.abandon();
    drop(Testbed::new());
    assert_eq!((exists(&of_killed), exists(&of_next)), ([false, false], [true, true]));

    let failing = move || {
        let _bed = next;
        panic!("the test fails");
    };
    catch_unwind(AssertUnwindSafe(failing)).unwrap_err();
    assert_eq!(exists(&of_next), [false, false]);
}
