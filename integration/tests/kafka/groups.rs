//! Consumer groups.

use geminga_integration::{Process, passes};

use super::{python, server};

#[test]
fn every_version_of_every_group_api_has_its_layout() {
    let server = server();
    passes(Process::spawn(&mut python("groups_wire.Requests", &server)));
}
