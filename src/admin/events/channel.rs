//! Streams with the same `match` share a channel, which builds each `change` event once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;

use super::filter::EventFilter;
use crate::{
    admin::{Problem, api::RevisionItem},
    config::{Change, Config, Selector},
    store::{Revised, Revision},
};

const MAX_CHANNELS: usize = 1000;
/// A channel keeps its newest event, and earlier ones up to this size.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Channels(Mutex<HashMap<Option<String>, Weak<Channel>>>);

pub struct Channel {
    pub selector: Option<Selector>,
    built: Mutex<BTreeMap<i64, Bytes>>,
}

impl Channels {
    pub(super) fn join(&self, selector: Option<Selector>) -> Result<Arc<Channel>, Problem> {
        let mut channels = self.0.lock();
        let key = selector.as_ref().map(Selector::to_string);
        if let Some(channel) = channels.get(&key).and_then(Weak::upgrade) {
            return Ok(channel);
        }
        channels.retain(|_, channel| channel.strong_count() > 0);
        if key.is_some() && channels.keys().flatten().count() >= MAX_CHANNELS {
            let detail = format!(
                "match: the limit of {MAX_CHANNELS} different filters is reached; share one, or leave it out"
            );
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
        let channel = Arc::new(Channel { selector, built: Mutex::default() });
        channels.insert(key, Arc::downgrade(&channel));
        Ok(channel)
    }
}

impl Channel {
    pub fn change(&self, revised: &Revised, config: &Config) -> Bytes {
        let mut built = self.built.lock();
        if let Some(event) = built.get(&revised.revision.number()) {
            return event.clone();
        }
        let event = self.build(revised, config);
        built.insert(revised.revision.number(), event.clone());
        let mut size: usize = built.values().map(Bytes::len).sum();
        while size > KEPT_BYTES && built.len() > 1 {
            size -= built.pop_first().map_or(0, |(_, oldest)| oldest.len());
        }
        event
    }

    fn build(&self, revised: &Revised, config: &Config) -> Bytes {
        let filter = self.selector.as_ref().map(|selector| EventFilter { selector, config });
        let is_wanted = |change: &&Change| filter.as_ref().is_none_or(|c| c.has_change(change));
        let item = RevisionItem::new(revised, revised.changes.iter().filter(is_wanted));
        if item.changes.is_empty() {
            return position(&revised.revision);
        }
        // JSON escapes line breaks, so user input cannot end the event early.
        format!("event: change\nid: {}\ndata: {}\n\n", revised.revision, json!(item)).into()
    }
}

/// Updates the ID from which a client resumes, without dispatching an event.
pub fn position(revision: &Revision) -> Bytes {
    format!("id: {revision}\n\n").into()
}

pub fn reset(revision: &Revision) -> Bytes {
    let data = json!({"revision": revision.to_string()});
    format!("event: reset\nid: {revision}\ndata: {data}\n\n").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_with_one_filter_share_one_frame() {
        let channels = Channels::default();
        let join = || channels.join("up".parse().ok()).unwrap();
        let revision = "abc-1".parse().unwrap();
        let revised = Revised { revision, author: String::new(), at_ms: 0, changes: Vec::new() };
        let both = [join(), join()];
        let [first, second] =
            both.each_ref().map(|channel| channel.change(&revised, &Config::default()));
        assert_eq!(first.as_ptr(), second.as_ptr());
    }

    #[test]
    fn filters_are_bounded_and_a_closed_one_makes_room() {
        let channels = Channels::default();
        let join = |number: usize| channels.join(number.to_string().parse().ok());
        let mut open: Vec<_> = (0..MAX_CHANNELS).map(|number| join(number).unwrap()).collect();
        assert!(join(MAX_CHANNELS).is_err() && join(0).is_ok() && channels.join(None).is_ok());
        open.pop();
        assert!(join(MAX_CHANNELS).is_ok());
    }
}
