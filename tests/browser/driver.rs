//! A browser, over the WebDriver protocol.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use stream_runtime_suite::wait::until;
use stream_runtime_suite::web::ask;

pub struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub fn phone() -> Self {
        Self::chromium(360, 740)
    }

    pub fn desktop() -> Self {
        Self::chromium(1280, 900)
    }

    fn chromium(width: u32, height: u32) -> Self {
        let flags = "--headless --disable-gpu --no-first-run --no-proxy-server --disable-dev-shm-usage --disable-sync \
                     --disable-background-networking --disable-component-update --disable-quic";
        // Chromium does not start as root with its sandbox.
        let flags = flags.split_whitespace().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let screen = json!({ "deviceMetrics": { "width": width, "height": height, "pixelRatio": 1, "touch": false, "mobile": false } });
        let options = json!({ "args": Vec::from_iter(flags), "mobileEmulation": screen });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "WARNING" } });
        Self::start(Command::new("chromedriver").arg("--port=0"), "successfully on port ", wanted)
    }

    pub fn firefox() -> Self {
        let preferences = json!({ "network.dns.disabled": true, "network.proxy.type": 0 });
        let wanted = json!({ "moz:firefoxOptions": { "args": ["-headless"], "prefs": preferences } });
        Self::start(
            Command::new("geckodriver").args(["--port=0", "--websocket-port=0"]),
            "Listening on 127.0.0.1:",
            wanted,
        )
    }

    fn start(driver: &mut Command, before_port: &str, wanted: Value) -> Self {
        let mut driver =
            driver.stdout(Stdio::piped()).spawn().expect("cannot run the driver; ./dev browser installs it");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| Some(line.split_once(before_port)?.1.replace('.', ""))).unwrap();
        std::thread::spawn(move || lines.for_each(drop));
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session") };
        let session = browser.send("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}")));
        browser
    }

    pub fn send(&self, command: &str, body: Value) -> Value {
        let url = format!("{}{command}", self.session);
        let answer = ask("POST", &url, &[("Content-Type", "application/json")], &body.to_string());
        serde_json::from_str::<Value>(&answer.text).unwrap()["value"].take()
    }

    #[track_caller]
    pub fn open(&self, url: &str, text: &str) {
        self.send("/url", json!({ "url": url }));
        self.shows(text);
    }

    pub fn value(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn press(&self, keys: &str) {
        self.send_keys(keys.chars().flat_map(|key| [("keyDown", key), ("keyUp", key)]));
    }

    fn send_keys(&self, strokes: impl IntoIterator<Item = (&'static str, char)>) {
        let strokes = strokes.into_iter().map(|(kind, key)| json!({ "type": kind, "value": key }));
        self.send(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    /// Moves the pointer onto this, and clicks so often.
    #[track_caller]
    pub fn click(&self, selector: &str, times: usize) {
        let element = self.value(&format!("document.querySelector({})", json!(selector)));
        assert!(element.is_object(), "there is no {selector}");
        self.send(
            "/execute/sync",
            json!({ "script": "arguments[0].scrollIntoView({block: 'nearest'})", "args": [element] }),
        );
        let clicks =
            ["pointerDown", "pointerUp"].repeat(times).into_iter().map(|kind| json!({ "type": kind, "button": 0 }));
        let steps = [json!({ "type": "pointerMove", "origin": element, "x": 0, "y": 0 })].into_iter().chain(clicks);
        self.send(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": Vec::from_iter(steps) }] }),
        );
    }

    /// Presses Tab until the focus is on this, with Shift if it lies behind. Past the page's end, Firefox's own toolbar
    /// would take the focus and keep it.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let (tab, shift) = ('\u{e004}', '\u{e008}');
        let lies_behind = format!(
            "(last => !!last && document.activeElement.compareDocumentPosition(last) == Node.DOCUMENT_POSITION_PRECEDING)\
             ([...document.querySelectorAll({})].pop())",
            json!(selector)
        );
        until(selector, || {
            match self.value(&lies_behind) == true {
                true => self.send_keys([("keyDown", shift), ("keyDown", tab), ("keyUp", tab), ("keyUp", shift)]),
                false => self.press(&tab.to_string()),
            }
            self.value(&format!("document.activeElement.matches({})", json!(selector))) == true
        });
    }

    #[track_caller]
    pub fn enter(&self, selector: &str, then: &str) {
        self.tab_to(selector);
        // If this page has the text already, that says nothing until the next page has come.
        self.value(&format!("document.isOld = {}", self.text().contains(then)));
        self.press("\u{e007}");
        until("the next page has come", || self.value("document.isOld") != true);
        self.shows(then);
    }

    pub fn text(&self) -> String {
        self.value("document.readyState == 'complete' && document.body.innerText")
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        until(text, || self.text().contains(text));
        let is_narrow = self.value("document.documentElement.scrollWidth <= document.documentElement.clientWidth");
        assert_eq!(is_narrow, true, "the page is wider than the screen");
    }

    /// The screen as a PNG image in Base64.
    pub fn screenshot(&self) -> String {
        let answer = ask("GET", &format!("{}/screenshot", self.session), &[], "");
        serde_json::from_str::<Value>(&answer.text).unwrap()["value"].as_str().unwrap().to_owned()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The page at {} says: {:.2000}", self.value("location.href"), self.text());
        }
        ask("DELETE", &self.session, &[], "");
        _ = (self.driver.kill(), self.driver.wait());
    }
}
