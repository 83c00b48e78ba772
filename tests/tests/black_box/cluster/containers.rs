//! As much of the image and the manifests as can be tried with no container runtime.

use std::fs;
use std::os::unix::fs::symlink;

use qstate_tests::{Cluster, Launch, Process, Signal, eventually};
use regex::Regex;

use super::{assert_each_has, filled};

const DOCKERFILE: &str = include_str!("../../../../Dockerfile");
const MANIFESTS: &str = include_str!("../../../../packaging/kubernetes.yaml");

fn all(pattern: &str) -> Vec<String> {
    let found = Vec::from_iter(
        Regex::new(pattern)
            .unwrap()
            .captures_iter(&[DOCKERFILE, MANIFESTS].concat())
            .map(|it| it[1].to_owned()),
    );
    assert!(!found.is_empty(), "{pattern}");
    found
}

/// A secret's files are links through one link to a directory, which is replaced when they change.
fn mount(launch: &dyn Fn(&str) -> std::path::PathBuf, version: &str, tokens: &str) {
    fs::create_dir(launch(version)).unwrap();
    fs::write(launch(version).join("tokens.toml"), tokens).unwrap();
    symlink(version, launch("..next")).unwrap();
    fs::rename(launch("..next"), launch("..data")).unwrap();
}

#[test]
fn nodes_with_their_settings_pass_the_probes_follow_the_secret_and_stop_in_good_order() {
    let help = Process::run(&mut Launch::run().arg("--help").command()).success();
    for name in all(r"\b(QSTATE_[A-Z_]+)") {
        assert!(help.contains(&format!("[env: {name}")), "{name}");
    }
    let mut cluster = filled(Cluster::start_with(2, |mut launch| {
        mount(&|name| launch.path(name), "..1", "");
        symlink("..data/tokens.toml", launch.path("tokens.toml")).unwrap();
        // Flags stand in for the addresses, since they outrank variables.
        for setting in all(r"(?m)^  (QSTATE_\w+: .*)") {
            let (name, value) = setting.split_once(": ").unwrap();
            launch = launch.env(name, value.replace("/etc/qstate/", "").replace("json", "text"));
        }
        launch.tokens()
    }));
    let http = cluster[1].http.clone();
    all(r"httpGet: \{ path: (\S+),")
        .iter()
        .for_each(|path| drop(http.with_token(None).get(path).expect(200)));

    let manual = include_str!("../../../../docs/security.md").split("```toml").nth(1).unwrap();
    mount(&|name| cluster[1].path(name), "..2", manual.split("```").next().unwrap());
    eventually("the new token works", || {
        http.with_token(Some("test")).get("/v1/jobs").status == 200
    });

    cluster.wait_until_even();
    cluster[0].stop(Signal::TERM).success();
    assert_each_has(&cluster[1].job("clicks"), 1);
}
