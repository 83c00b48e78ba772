//! Headless Chromium, driven through `chromedriver` by the W3C WebDriver protocol.

use std::process::Command;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use crate::{ClosedPort, Http, Process, eventually, eventually_eq};

/// A browser takes more of the machine than a server does, so tests take turns at having one.
static TURN: Mutex<()> = Mutex::new(());

const FLAGS: [&str; 10] = [
    "--headless",
    "--window-size=1280,1000",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    // With a pipe, it ends when its driver does.
    "--remote-debugging-pipe",
    // These keep it from calling home.
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// A browser with one tab and an empty profile. Elements are named by CSS selectors, and waited for.
pub struct Browser {
    driver: Http,
    session: String,
    _process: Process,
    _home: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    /// For [`Self::press`].
    pub const ENTER: char = '\u{e007}';
    /// For [`Self::press`].
    pub const TAB: char = '\u{e004}';

    /// Starts a browser at `url`, once no other test has one.
    #[track_caller]
    pub fn open(url: &str) -> Self {
        let (_turn, home) = (TURN.lock(), TempDir::with_prefix("qstate-browser-").unwrap());
        // Left to choose, it takes a port that is free for IPv6, and exits if that is in use for IPv4.
        let port = ClosedPort::any();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.address().port()));
        command.env("HOME", home.path()).env("TMPDIR", home.path());
        let mut process = Process::spawn(&mut command);
        eventually("chromedriver listens", || {
            assert!(process.is_running(), "chromedriver exited: {}", process.stdout());
            process.stdout().contains("started successfully")
        });
        let mut flags = FLAGS.to_vec();
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let options = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        }}});
        let driver = Http::new(port.address(), None);
        let created = post(&driver, "/session", options).unwrap();
        let session = format!("/session/{}", created["sessionId"].as_str().unwrap());
        let browser = Self { driver, session, _process: process, _home: home, _turn };
        browser.command("/url", json!({ "url": url }));
        browser
    }

    /// Sends any WebDriver command of the session, such as `/back`.
    #[track_caller]
    pub fn command(&self, path: &str, parameters: Value) -> Value {
        self.try_command(path, parameters).unwrap()
    }

    fn try_command(&self, path: &str, parameters: Value) -> Result<Value, String> {
        post(&self.driver, &format!("{}{path}", self.session), parameters)
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each element that matches now, as it is rendered.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        from_value(self.evaluate(&format!("{all}.map(element => element.innerText)"))).unwrap()
    }

    /// Waits until the elements that match have just these texts.
    #[track_caller]
    pub fn sees(&self, selector: &str, expected: &[&str]) {
        let expected = expected.iter().map(|text| (*text).to_owned()).collect();
        eventually_eq(|| self.texts(selector), expected);
    }

    /// Waits until the text of some element that matches contains `part`.
    #[track_caller]
    pub fn sees_mention(&self, selector: &str, part: &str) {
        eventually(&format!("{selector} mentions {part:?}"), || {
            let texts = self.texts(selector);
            if texts.iter().any(|text| text.contains(part)) { Ok(()) } else { Err(texts) }
        });
    }

    /// Clicks the first element that matches.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act("css selector", selector, "click", json!({}));
    }

    /// Clicks the first link whose text contains `part`.
    #[track_caller]
    pub fn follow(&self, part: &str) {
        self.act("partial link text", part, "click", json!({}));
    }

    /// Types over what a field holds, and presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        self.act("css selector", selector, "clear", json!({}));
        let text = format!("{text}{}", Self::ENTER);
        self.act("css selector", selector, "value", json!({ "text": text }));
    }

    #[track_caller]
    fn act(&self, using: &str, value: &str, action: &str, parameters: Value) {
        eventually(&format!("{value} takes a {action}"), || {
            let found = self.try_command("/element", json!({"using": using, "value": value}))?;
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str().unwrap_or_default();
            self.try_command(&format!("/element/{id}/{action}"), parameters.clone())
        });
    }

    /// Presses keys, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: impl ToString) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.to_string().chars().flat_map(stroke).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.command("/actions", json!({ "actions": [keyboard] }));
    }

    /// Asserts that since the last call the console has had no error or warning, but for those that
    /// mention one of `expected`. The browser itself logs each request that fails.
    #[track_caller]
    pub fn assert_clean_console(&self, expected: &[&str]) {
        let entries: Vec<Value> =
            from_value(self.command("/se/log", json!({"type": "browser"}))).unwrap();
        let mut messages: Vec<_> = entries.iter().map(|it| it["message"].to_string()).collect();
        messages.retain(|message| !expected.iter().any(|part| message.contains(part)));
        assert!(messages.is_empty(), "the console has {messages:#?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("--- page: {:?}", self.try_command("/execute/sync", script));
            eprintln!("--- console: {:?}", self.try_command("/se/log", json!({"type": "browser"})));
        }
        let _ = self.driver.request("DELETE", &self.session).try_send();
    }
}

fn post(driver: &Http, path: &str, parameters: Value) -> Result<Value, String> {
    let reply = driver.request("POST", path).body(parameters.to_string()).try_send();
    let reply = reply.map_err(|error| error.to_string())?;
    let mut answer: Value = serde_json::from_str(&reply.text).map_err(|_| reply.text.clone())?;
    let value = answer["value"].take();
    if reply.status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
}
