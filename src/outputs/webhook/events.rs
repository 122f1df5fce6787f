//! Turns the list of alerts into messages for their starts and ends.

use std::{collections::VecDeque, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::traffic::{About, Alert};

/// An alert about the webhook itself is not posted, since each failure would make another.
pub const OWN_OUTPUT: &str = "webhook";
/// A node that is not the sender keeps its messages for as long as the sender's death can go
/// unnoticed. A message may then come twice. One that a dying sender was still retrying is lost.
const KEEP_UNTAKEN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Events {
    active: Vec<Alert>,
    untaken: VecDeque<(Instant, Value)>,
}

impl Events {
    /// `alerts` are all that are remembered, newest first.
    pub fn observe(&mut self, mut alerts: Vec<Alert>, now: Instant) {
        alerts.retain(|alert| alert.is_active() && alert.about != About::Output(OWN_OUTPUT.into()));
        alerts.reverse();
        self.update(alerts, now);
    }

    fn update(&mut self, active: Vec<Alert>, now: Instant) {
        let is_in = |alerts: &[Alert], alert: &Alert| {
            alerts.iter().any(|it| it.kind == alert.kind && it.about == alert.about)
        };
        self.untaken.retain(|(at, _)| now < *at + KEEP_UNTAKEN);
        let ended = self.active.iter().filter(|alert| !is_in(&active, alert));
        let started = active.iter().filter(|alert| !is_in(&self.active, alert));
        self.untaken.extend(ended.map(|alert| (now, message(alert, true))));
        self.untaken.extend(started.map(|alert| (now, message(alert, false))));
        self.active = active;
    }

    pub fn take(&mut self) -> Vec<Value> {
        self.untaken.drain(..).map(|(_, message)| message).collect()
    }
}

fn message(alert: &Alert, has_ended: bool) -> Value {
    let (status, title) = if has_ended { ("resolved", "alert ended") } else { ("firing", "alert") };
    // Slack reads `<…>` as a link or a mention, and others read `@…` as one.
    let text = alert.message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = text.replace('@', "@\u{200b}");
    let mut message = json!(alert);
    message["text"] = format!("Outweir {title}: {text}").into();
    message["status"] = status.into();
    message["ended_ms"] = has_ended.then_some(alert.last_ms).into();
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alert(name: &str) -> Alert {
        let fields =
            json!({"kind": "subscriber_error", "subscriber": name, "message": name, "at_ms": 1});
        serde_json::from_value(fields).unwrap()
    }

    fn texts(events: &mut Events) -> Vec<Value> {
        events.take().into_iter().map(|message| message["text"].clone()).collect()
    }

    #[test]
    fn an_alert_is_announced_once_at_each_end_and_its_text_stays_text() {
        let (mut events, now) = (Events::default(), Instant::now());
        for active in [vec![alert("a")], vec![alert("a"), alert("<!here>")], vec![alert("<!here>")]]
        {
            events.update(active, now);
        }
        let expected =
            ["Outweir alert: a", "Outweir alert: &lt;!here&gt;", "Outweir alert ended: a"];
        assert_eq!(texts(&mut events), expected);
    }

    #[test]
    fn a_node_that_becomes_the_sender_posts_only_the_last_seconds() {
        let (mut events, now) = (Events::default(), Instant::now());
        events.update(vec![alert("old")], now);
        events.update(vec![alert("old"), alert("new")], now + Duration::from_secs(2));
        events.update(vec![alert("old"), alert("new")], now + KEEP_UNTAKEN);
        assert_eq!(texts(&mut events), ["Outweir alert: new"]);
    }
}
