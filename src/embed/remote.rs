//! Requests to an Outweir server.

use std::{fmt, time::Duration};

use http::{HeaderValue, Method};
use reqwest::{Client, RequestBuilder, Response, redirect::Policy};
use serde_json::Value;
use url::Url;

use super::Error;
use crate::config::reading::Source;

/// One port of an Outweir server: the admin port for rules, or the gateway for IDs.
#[derive(Clone)]
pub struct Remote {
    base: String,
    token: Option<HeaderValue>,
    client: Client,
}

impl Remote {
    /// `url` is such as `http://127.0.0.1:7490`. The environment's proxy settings are not used.
    pub fn new(url: &str) -> Result<Self, Error> {
        let is_base = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && (url.query(), url.fragment(), url.password()) == (None, None, None)
        };
        let url = Url::parse(url).ok().filter(is_base).ok_or_else(|| {
            Error::invalid("the server's address", "must be a URL such as http://127.0.0.1:7490")
        })?;
        let mut client = Client::builder().no_proxy().redirect(Policy::none());
        if url.scheme() == "http" {
            // A host that has no root certificates can still speak plain HTTP.
            client = client.tls_certs_only([]);
        }
        let client = client.connect_timeout(Duration::from_secs(5)).build();
        let base = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self { base, token: None, client: client.map_err(Error::unreachable)? })
    }

    /// A token of any role for the admin port, or a caller's token for the gateway.
    pub fn token(mut self, token: &str) -> Result<Self, Error> {
        let mut token = HeaderValue::from_str(token.trim())
            .map_err(|_| Error::invalid("the token", "must be one line of text"))?;
        token.set_sensitive(true);
        self.token = Some(token);
        Ok(self)
    }

    /// Uses your own client, such as one that trusts a private CA. Give it no overall timeout,
    /// which would cut the event stream.
    pub fn client(self, client: Client) -> Self {
        Self { client, ..self }
    }

    pub(super) fn api(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}/api/v1/{path}", self.base));
        match &self.token {
            Some(token) => request.bearer_auth(String::from_utf8_lossy(token.as_bytes())),
            None => request,
        }
    }

    pub(super) fn ids(&self, path: &str) -> RequestBuilder {
        // The server itself gives up after 5 s, and its answer says more than a timeout.
        let request = self.client.post(format!("{}/_/ids/{path}", self.base));
        let request = request.timeout(Duration::from_secs(7));
        match &self.token {
            Some(token) => request.header("outweir-token", token),
            None => request,
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.base).finish()
    }
}

/// The response, if it is a 2xx or a 304.
pub async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await.map_err(Error::unreachable)?;
    let status = response.status();
    if status.is_success() || status == 304 {
        return Ok(response);
    }
    let problem = json(response).await.unwrap_or_default();
    let detail = problem["detail"].as_str().or(status.canonical_reason()).unwrap_or_default();
    Err(Error::Rejected { status: status.as_u16(), detail: detail.to_owned() })
}

pub async fn json(mut response: Response) -> Result<Value, Error> {
    // A server's document is the sum of many requests, so it may be larger than any one.
    const MOST: usize = 4 * Source::MAX_BYTES;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Error::unreachable)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MOST {
            return Err(strange_reply());
        }
    }
    serde_json::from_slice(&bytes).map_err(|_| strange_reply())
}

pub fn strange_reply() -> Error {
    Error::Unreachable("the reply is not Outweir's; check the address and its port".into())
}
