//! The images that tests run, built from this machine's files and named after their content.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::docker::{attempt, docker, insist};
use crate::program;

const LABEL: &str = "geminga-test-image";
const TOOLS: [&str; 2] = ["etcd", "nft"];

pub(super) struct Images {
    /// The product, as `ops/image/build` makes it.
    pub node: String,
    /// etcd and nft.
    pub tools: String,
}

pub(super) static IMAGES: LazyLock<Images> = LazyLock::new(|| {
    // Each build of the program leaves an image behind.
    drop(attempt(&mut docker(&format!(
        "image prune --all --force --filter label={LABEL} --filter until=2h"
    ))));
    Images { node: node_image(), tools: tools_image() }
});

/// etcd alone, as `ops/image/build-etcd` makes it.
pub(super) static ETCD_IMAGE: LazyLock<String> = LazyLock::new(|| {
    build_once("etcd", &[locate("etcd"), recipe("build-etcd"), recipe("gather")], |tag| {
        insist(Command::new(recipe("build-etcd")).args([tag, "--label", LABEL]));
    })
});

fn node_image() -> String {
    let sources = [program(), recipe("Dockerfile"), recipe("build"), recipe("gather")];
    build_once("node", &sources, |tag| {
        insist(Command::new(recipe("build")).arg(program()).args([tag, "--label", LABEL]));
    })
}

fn tools_image() -> String {
    let programs = TOOLS.map(locate);
    build_once("tools", &programs, |tag| {
        let context = TempDir::new().expect("the temporary directory can be written");
        for (program, name) in programs.iter().zip(TOOLS) {
            insist(Command::new(recipe("gather")).arg(context.path().join("root")).arg(program).arg(name));
        }
        std::fs::write(context.path().join("Dockerfile"), "FROM scratch\nCOPY root /\n")
            .expect("the temporary directory can be written");
        insist(docker(&format!("build --force-rm --tag {tag} --label {LABEL}")).arg(context.path()));
    })
}

fn build_once(name: &str, sources: &[PathBuf], build: impl FnOnce(&str)) -> String {
    let mut hasher = DefaultHasher::new();
    for source in sources {
        hasher.write(&std::fs::read(source).unwrap_or_else(|error| panic!("{}: {error}", source.display())));
    }
    let tag = format!("geminga-test-{name}:{:016x}", hasher.finish());
    if attempt(&mut docker(&format!("image inspect {tag}"))).is_err() {
        build(&tag);
    }
    tag
}

fn recipe(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../ops/image").join(file)
}

fn locate(program: &str) -> PathBuf {
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let found = std::env::split_paths(&path).map(|directory| directory.join(program)).find(|at| at.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on the path: integration/test installs it"))
}
