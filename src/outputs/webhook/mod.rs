//! Posts each alert's start and end to a URL.

mod events;

use std::{sync::Arc, time::Duration};

use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use self::events::Events;
use super::{http_client, losses::Losses};
use crate::traffic::Telemetry;

const POLL: Duration = Duration::from_millis(250);
const MAX_QUEUED: usize = 400;
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
    Duration::from_secs(8),
];

/// Its URL is a secret in most chat tools, so no message holds it.
pub struct Webhook {
    url: Url,
    client: Client,
    telemetry: Arc<Telemetry>,
    losses: Losses,
}

struct PostError {
    why: String,
    is_final: bool,
}

impl Webhook {
    pub fn new(
        url: Url,
        proxy: Option<reqwest::Proxy>,
        telemetry: &Arc<Telemetry>,
    ) -> reqwest::Result<Self> {
        let client = http_client(url.as_str()).timeout(TIMEOUT);
        let client = proxy.into_iter().fold(client, reqwest::ClientBuilder::proxy).build()?;
        let losses = Losses::new(telemetry, events::OWN_OUTPUT, "Messages to the alert webhook");
        Ok(Self { url, client, telemetry: telemetry.clone(), losses })
    }

    /// Of several nodes, only the one for which `is_sender` holds posts.
    pub async fn run(&self, is_sender: impl Fn() -> bool) {
        let (queue, mut messages) = mpsc::channel(MAX_QUEUED);
        let watch = async {
            let mut events = Events::default();
            loop {
                events.observe(self.telemetry.alerts.all(), Instant::now());
                for message in is_sender().then(|| events.take()).into_iter().flatten() {
                    if queue.try_send(message).is_err() {
                        self.losses.add(1, "it does not take them as fast as alerts come");
                    }
                }
                sleep(POLL).await;
            }
        };
        let deliver = async {
            while let Some(message) = messages.recv().await {
                if let Err(why) = with_retries(|| self.post(&message)).await {
                    self.losses.add(1, why);
                }
            }
        };
        tokio::join!(watch, deliver);
    }

    async fn post(&self, message: &Value) -> Result<(), PostError> {
        let status = match self.client.post(self.url.clone()).json(message).send().await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) => reply.status(),
            Err(error) => {
                let why = if error.is_timeout() {
                    "it did not answer in time"
                } else {
                    "it cannot be reached"
                };
                return Err(PostError { why: why.into(), is_final: false });
            }
        };
        let is_transient = status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        Err(PostError { why: format!("it answered {status}"), is_final: !is_transient })
    }
}

async fn with_retries<F>(post: impl Fn() -> F) -> Result<(), String>
where
    F: Future<Output = Result<(), PostError>>,
{
    let mut delays = RETRY_DELAYS.into_iter();
    loop {
        let Err(PostError { why, is_final }) = post().await else { return Ok(()) };
        match delays.next().filter(|_| !is_final) {
            Some(delay) => sleep(delay).await,
            None => return Err(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_message_is_tried_five_times_unless_it_is_refused_for_good() {
        for (is_final, expected) in [(false, &[0, 1, 3, 7, 15][..]), (true, &[0])] {
            let began = Instant::now();
            let seconds = RefCell::new(Vec::new());
            let post = || async {
                seconds.borrow_mut().push(began.elapsed().as_secs());
                Err(PostError { why: "down".into(), is_final })
            };
            assert_eq!(with_retries(post).await, Err("down".into()));
            assert_eq!(*seconds.borrow(), expected);
        }
    }
}
