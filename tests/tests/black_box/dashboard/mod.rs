//! The dashboard, in a real browser. Starting one is slow, so each test is a tour of several views.

mod access;
mod cluster;
mod dataflow;
mod event_source;
mod explorer;
mod health;
mod monitoring;
mod windows;

use std::path::Path;

use qstate_tests::{Browser, Launch, Server, assert_mentions, repository};
use serde_json::json;

use crate::fixtures::files_in;

/// It would make an element, and run a script, if it were ever taken for markup.
const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

pub fn browse(server: &Server, fragment: &str) -> Browser {
    Browser::open(&format!("http://{}/{fragment}", server.http.address()))
}

fn use_a_phone(browser: &Browser) {
    let screen = json!({"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": false});
    let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
    browser.command("/goog/cdp/execute", command);
}

fn fits_the_screen(browser: &Browser) -> bool {
    let page = "document.documentElement";
    browser.evaluate(&format!("{page}.scrollWidth <= {page}.clientWidth")) == true
}

#[test]
fn every_file_is_served_with_a_strict_policy_and_revalidated() {
    let server = Launch::run().start();
    let mut paths = vec![("/".to_owned(), "text/html")];
    let root = repository().join("server");
    for directory in ["", "css", "lib", "parts", "views"] {
        let directory = root.join("dashboard").join(directory);
        for (ending, kind) in [("js", "text/javascript"), ("css", "text/css"), ("svg", "image/")] {
            let path = |file: &Path| format!("/{}", file.strip_prefix(&root).unwrap().display());
            paths.extend(files_in(&directory, ending).iter().map(|file| (path(file), kind)));
        }
    }
    assert!(paths.len() > 30, "{paths:?}");
    for (path, kind) in paths {
        let reply = server.http.get(&path);
        assert_eq!(reply.status, 200, "{path} is not built in");
        let header = |name: &str| reply.headers[name].to_str().unwrap();
        assert_mentions!(header("content-type"), kind);
        let policy = header("content-security-policy");
        assert_mentions!(policy, "default-src 'none'", "frame-ancestors 'none'");
        assert_eq!(header("x-content-type-options"), "nosniff");
        assert_eq!(header("cache-control"), "no-cache");

        let again = |tag| server.http.request("GET", &path).header("If-None-Match", tag).send();
        assert_eq!(again(header("etag")).status, 304);
        assert_eq!(again("\"older\"").text, reply.text);
    }
    for path in ["/dashboard/tsconfig.json", "/dashboard/../Cargo.toml"] {
        assert_eq!(server.http.get(path).expect(404)["error"]["code"], "not_found");
    }
}
