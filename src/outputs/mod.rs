//! Where records and alerts go besides the console: the access log, spans, and a webhook.
//!
//! No call waits for an output. One that is slow or down loses only its own output, which is counted.

mod access_log;
mod losses;
mod spans;
mod webhook;

pub use access_log::AccessLog;
pub use spans::Spans;
pub use webhook::Webhook;

/// A client for one URL. It ignores `HTTPS_PROXY`, which often points at Outweir itself.
fn http_client(url: &str) -> reqwest::ClientBuilder {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    // Plain HTTP must work on a host that has no root certificates.
    if url.starts_with("http:") { client.tls_certs_only([]) } else { client }
}
