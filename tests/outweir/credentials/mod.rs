//! Tokens, keys and cookies reach only the party that they are for.

mod api_keys;
mod aws;
mod cookies;
mod held;
mod oauth2;
mod real_clients;
mod redirects;

use crate::support::*;

/// Answers with the status and headers that a query asks for, as in `?302&location=/next`, with
/// `ORIGIN` for its own. Its body is the request's cookies, or `ok`.
pub async fn scripted() -> Mock {
    Mock::with(answer_as_asked).await
}

async fn answer_as_asked(mut socket: Socket) {
    while let Some(request) = socket.request().await {
        let origin = format!("http://{}", request.header("host").unwrap());
        let (_, query) = request.second_word().split_once('?').unwrap_or_default();
        let mut status = 200;
        let mut headers = String::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match name.parse() {
                Ok(asked) => status = asked,
                Err(_) => headers += &format!("{name}: {}\r\n", value.replace("ORIGIN", &origin)),
            }
        }
        let body = if request.line.starts_with("HEAD") {
            ""
        } else {
            request.header("cookie").unwrap_or("ok")
        };
        socket.reply(status, &headers, body).await;
    }
}

/// `path`, with the query that makes [`scripted`] answer so.
pub fn asking(path: &str, status: u16, headers: &[(&str, &str)]) -> String {
    let headers =
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(headers).finish();
    format!("{path}?{status}&{headers}")
}

/// The upstream `up` at the vendor's `/v1` with a held key, a third party, and a known caller.
struct Fixture {
    server: Server,
    vendor: Mock,
    cdn: Mock,
    token: String,
}

impl Fixture {
    async fn start() -> Self {
        Self::on(Server::start().await).await
    }

    async fn on(server: Server) -> Self {
        let vendor = scripted().await;
        let cdn = scripted().await;
        server.set_secret("KEY", "held-key");
        let headers = json!({"x-held-key": {"secret": "KEY"}});
        server
            .put("upstreams/up", json!({"url": format!("{}/v1", vendor.url()), "headers": headers}))
            .await;
        // Only an origin that the configuration names may be on loopback.
        server.cap(&cdn, json!({"max_connections": 10})).await;
        let token = server.caller_token("service").await;
        Self { server, vendor, cdn, token }
    }

    #[track_caller]
    fn assert_token_stayed(&self) {
        assert!(!format!("{:?}{:?}", self.vendor.requests(), self.cdn.requests()).contains("ow_"));
        assert!(!format!("{:?}", self.cdn.requests()).contains("held-key"));
    }
}
