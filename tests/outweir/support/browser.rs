use std::process::{Child, Command, Stdio};

use super::*;

/// Headless Chromium, driven over WebDriver.
pub struct Browser {
    driver: Child,
    port: u16,
    session: String,
    http: reqwest::Client,
}

impl Browser {
    pub async fn start() -> Self {
        let port = free_address().port();
        let mut driver = Command::new("chromedriver");
        let driver = driver
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .spawn()
            .expect("chromedriver is on PATH");
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self {
            driver,
            port,
            session,
            http: client().timeout(2 * TEST_TIMEOUT).build().unwrap(),
        };
        eventually("chromedriver listens", async || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        })
        .await;
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--window-size=1280,1000",
        ];
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            // Chromium will not start as root with its sandbox.
            arguments.push("--no-sandbox");
        }
        let options = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"},
                             "timeouts": {"implicit": 10_000}});
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": options}})).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        self.http.post(format!("{}{path}", self.session)).json(&body).reply().await.is(200).json()["value"].take()
    }

    pub async fn logged_in(server: &Server) -> Self {
        let browser = Self::start().await;
        browser.open(&server.app.login_link()).await;
        browser
    }

    /// A window, not a tab, so that those before it stay visible.
    pub async fn switch_to_new_window(&self) {
        let window = self.command("/window/new", json!({"type": "window"})).await;
        self.command("/window", json!({"handle": window["handle"]})).await;
    }

    pub async fn devtools(&self, method: &str, parameters: Value) {
        self.command("/goog/cdp/execute", json!({"cmd": method, "params": parameters})).await;
    }

    /// Moves the mouse so many pixels to the right of an element's centre.
    pub async fn point(&self, css: &str, x: i32, clicks: bool) {
        let origin = self.command("/element", json!({"using": "css selector", "value": css})).await;
        let mut actions = vec![json!({"type": "pointerMove", "origin": origin, "x": x, "y": 0})];
        actions.extend(
            ["pointerDown", "pointerUp"]
                .map(|step| json!({"type": step, "button": 0}))
                .into_iter()
                .filter(|_| clicks),
        );
        self.command(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        )
        .await;
    }

    /// Presses the mouse button where the mouse is, holds it, and releases it so many pixels on.
    pub async fn press_and_hold(&self, ms: u64, x: i32) {
        let actions = json!([
            {"type": "pointerDown", "button": 0},
            {"type": "pause", "duration": ms},
            {"type": "pointerMove", "origin": "pointer", "x": x, "y": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": actions});
        self.command("/actions", json!({"actions": [mouse]})).await;
    }

    pub async fn open(&self, url: &str) {
        self.command("/url", json!({"url": url})).await;
    }

    pub async fn visit(&self, server: &Api, path: &str) {
        self.open(&format!("http://{}{path}", server.admin)).await;
    }

    pub async fn script(&self, body: &str) -> Value {
        self.command("/execute/sync", json!({"script": body, "args": []})).await
    }

    async fn element(&self, css: &str) -> String {
        let found = self.command("/element", json!({"using": "css selector", "value": css})).await;
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    pub async fn click(&self, css: &str) {
        self.command(&format!("{}/click", self.element(css).await), json!({})).await;
    }

    /// Clicks, and waits for the next page.
    pub async fn follow(&self, css: &str) {
        self.script("window.left = true").await;
        self.click(css).await;
        let arrived = json!({"script": "return !window.left && document.readyState == 'complete'", "args": []});
        // While a page is being replaced, the driver may answer with an error.
        let ask =
            || self.http.post(format!("{}/execute/sync", self.session)).json(&arrived).reply();
        eventually("the next page loads", async || ask().await.json()["value"] == true).await;
    }

    /// Types into the fields of these names.
    pub async fn fill(&self, fields: &[(&str, &str)]) {
        for (name, text) in fields {
            let field = self.element(&format!("[name='{name}']")).await;
            self.command(&format!("{field}/clear"), json!({})).await;
            self.command(&format!("{field}/value"), json!({"text": text})).await;
        }
    }

    pub async fn submit(&self, fields: &[(&str, &str)]) {
        self.fill(fields).await;
        self.follow("main form[method=post] button").await;
    }

    /// What a reader sees of an element, or what a field holds.
    pub async fn text(&self, css: &str) -> String {
        let script = format!(
            "const e = document.querySelector({}); return e?.value ?? e?.innerText ?? ''",
            json!(css)
        );
        self.script(&script).await.as_str().unwrap().to_owned()
    }

    pub async fn until_text(&self, css: &str, part: &str) {
        eventually(&format!("{css} says {part}"), async || self.text(css).await.contains(part))
            .await;
    }

    /// Script errors and breaches of the content policy.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({"type": "browser"})).await;
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        use std::io::{Read, Write};
        // Killing the driver would leave its browser running.
        if let Ok(mut driver) = std::net::TcpStream::connect(("127.0.0.1", self.port)) {
            let _ = driver.write_all(b"GET /shutdown HTTP/1.1\r\nhost: localhost\r\n\r\n");
            let _ = driver.read(&mut [0; 512]);
        }
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
