//! `ops/compose/compose.yaml`, as a user brings it up.

use geminga_integration::containers::Compose;
use geminga_integration::{Process, geminga};

#[test]
fn three_regions_replicate_to_clients_outside_and_keep_their_data_across_a_restart() {
    let _interfaces = geminga_integration::changing_interfaces();
    let Some(compose) = Compose::new() else { return };
    let run = |region: u16, arguments: &str, input: &str| {
        let url = format!("{}:{}", compose.loopback(), 7650 + 10 * region);
        Process::run(&mut geminga(&format!("{arguments} --url {url} --timeout 50s")), input).ok()
    };
    compose.up();
    run(0, "namespace update public/default --regions us,eu,ap", "");
    run(0, "produce orders --acks regions:3", "one\ntwo\n");
    assert_eq!(run(1, "consume orders -s audit --from earliest --count 1", ""), "one\n");

    compose.run("down");
    compose.up();
    assert_eq!(run(2, "read orders", ""), "one\ntwo\n");
    assert_eq!(run(1, "consume orders -s audit --count 1", ""), "two\n");
    let log = compose.run("logs global-etcd us-etcd eu-etcd ap-etcd");
    assert_eq!(log.matches("ETCD_AUTO_COMPACTION_RETENTION=5m").count(), 4, "{log}");
}
