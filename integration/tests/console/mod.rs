//! The web console in headless Chromium, driven by `browser.py`.

use std::path::Path;
use std::process::Command;

use geminga_integration::{Keys, Process, Secured, Server, passes, python_test, steady_interfaces};

fn python(name: &str, server: &Server) -> Command {
    let mut command = python_test("console", name);
    command.env("HTTP_URL", format!("http://{}", server.http_address())).env("NATIVE_URL", server.url());
    command.env("KAFKA_URL", server.address("kafka", 0));
    command.env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("console"));
    command
}

fn browse(test: &mut Command) {
    let _interfaces = steady_interfaces();
    passes(Process::spawn(test));
}

#[test]
fn the_picture_follows_each_region_s_links() {
    let server = Server::start("dev");
    browse(python("browser.Regions", &server).env("EU_URL", server.region_url(1)));
}

#[test]
fn many_regions_and_groups_are_shown_truly_and_a_refresh_loses_no_click() {
    browse(&mut python("browser.Details", &Server::start("serve --region us")));
}

#[test]
fn topics_subscriptions_nodes_and_actors_are_shown_live() {
    browse(&mut python("browser.Pages", &Server::start("serve --region us")));
}

#[test]
fn messages_are_browsed_as_text() {
    browse(&mut python("browser.Messages", &Server::start("serve --region us")));
}

#[test]
fn a_secured_console_asks_who_it_is_and_shows_what_that_role_may_see() {
    let secured = Secured::start("serve --region us");
    secured.run("root", "produce orders", "first order\n").ok();
    secured.run("root", "produce acme/private/plans", "the plan\n").ok();
    let mut test = python("browser.SigningIn", &secured.server);
    test.env("READER_PASSWORD", Keys::password("reader")).env("WATCHER_TOKEN", secured.keys.token("watcher"));
    browse(&mut test);
}
