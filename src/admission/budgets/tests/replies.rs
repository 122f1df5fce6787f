//! Vendors' replies, and loops of calls, that several tests use.

use super::*;

pub const HOUR_PAUSE: &str = "429|retry-after: 3600";

pub fn counter(limit: u32, remaining: u32, reset: u32) -> String {
    format!(
        "200|x-ratelimit-limit: {limit}|x-ratelimit-remaining: {remaining}|x-ratelimit-reset: {reset}"
    )
}

impl Gateway {
    pub fn github(&self, status: u16, remaining: u32, resource: &str) -> String {
        let reset = (self.unix() + 3000.0).ceil();
        format!(
            "{status}|x-ratelimit-limit: 5000|x-ratelimit-remaining: {remaining}\
             |x-ratelimit-reset: {reset}|x-ratelimit-resource: {resource}"
        )
    }

    /// Calls ten times a second, and gives the whole seconds at which a call got through.
    pub async fn seconds_of_calls(&self, path: &str, reply: &str, until: f64) -> Vec<u32> {
        let mut sent = Vec::new();
        while self.elapsed() < until {
            if self.get(path, reply).await {
                sent.push(self.elapsed() as u32);
            }
            wait(0.1).await;
        }
        sent
    }

    pub fn labels(&self) -> Vec<String> {
        self.engine.budgets().iter().map(|it| it.bucket.as_deref().unwrap().to_owned()).collect()
    }
}
