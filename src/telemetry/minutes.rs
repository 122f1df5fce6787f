//! Hands traffic over from memory to the database, so that a survey of both counts each call once.

use std::{
    collections::{HashSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Slice, Survey, Telemetry};

const MINUTE_MS: u64 = 60_000;
/// While the database is away, this many minutes wait for it.
const MAX_UNSAVED: usize = 360;

/// This node's minutes that the database does not have yet.
#[derive(Default)]
pub struct Minutes {
    state: Mutex<State>,
    has_unsaved: Notify,
}

#[derive(Default)]
struct State {
    /// The seconds of the minute that is not over.
    open: Vec<Arc<Slice>>,
    /// The other nodes that have told of a second in it.
    heard: HashSet<u64>,
    unsaved: VecDeque<Arc<Minute>>,
}

/// A minute that is over, as it is stored.
pub struct Minute {
    pub start_ms: u64,
    pub bytes: Vec<u8>,
    was_tried: AtomicBool,
}

impl Minute {
    /// Says whether a write was begun before, which may have committed though it failed.
    pub fn begin_write(&self) -> bool {
        self.was_tried.swap(true, Relaxed)
    }
}

impl Minutes {
    pub(super) fn add_second(&self, second: Arc<Slice>) {
        let open_ms = self.state.lock().open.first().map(|first| minute_of(first.start_ms));
        if open_ms != Some(minute_of(second.start_ms)) {
            self.close();
        }
        self.state.lock().open.push(second);
    }

    pub(super) fn heard_from(&self, node: u64) {
        self.state.lock().heard.insert(node);
    }

    /// Ends the open minute.
    pub fn close(&self) {
        let State { open, heard, unsaved } = &mut *self.state.lock();
        let Some(start_ms) = open.first().map(|first| minute_of(first.start_ms)) else { return };
        let bytes = Slice::sum(start_ms, &std::mem::take(open)).into_stored();
        heard.clear();
        if unsaved.len() == MAX_UNSAVED {
            unsaved.pop_front();
        }
        unsaved.push_back(Minute { start_ms, bytes, was_tried: false.into() }.into());
        self.has_unsaved.notify_one();
    }

    pub async fn until_unsaved(&self) {
        self.has_unsaved.notified().await;
    }

    pub fn oldest_unsaved(&self) -> Option<Arc<Minute>> {
        self.state.lock().unsaved.front().cloned()
    }

    pub fn mark_saved(&self, minute: &Arc<Minute>) {
        self.state.lock().unsaved.retain(|unsaved| !Arc::ptr_eq(unsaved, minute));
    }
}

/// What a survey takes from memory, fixed before it reads the database.
pub struct Unstored<'a> {
    telemetry: &'a Telemetry,
    from_ms: u64,
    heard: HashSet<u64>,
    unsaved: VecDeque<Arc<Minute>>,
}

impl Telemetry {
    pub fn unstored(&self) -> Unstored<'_> {
        let State { open, heard, unsaved } = &*self.minutes.state.lock();
        Unstored {
            telemetry: self,
            from_ms: open.first().map_or(u64::MAX, |first| first.start_ms),
            heard: heard.clone(),
            unsaved: unsaved.clone(),
        }
    }
}

impl Unstored<'_> {
    /// Adds a stored minute, unless memory has its calls too.
    pub fn add_stored(&self, survey: &mut Survey, bytes: &[u8]) {
        let Some(minute) = Slice::from_stored(bytes) else { return };
        // Of the minute in which this node started, memory lacks what ended before that: its own
        // last run, and nodes that it has not heard from.
        let is_in_seconds = minute.start_ms >= minute_of(self.from_ms)
            && (minute.start_ms > self.telemetry.started_ms || self.heard.contains(&minute.node));
        if !is_in_seconds && self.unsaved.iter().all(|unsaved| unsaved.bytes != bytes) {
            survey.add(&minute);
        }
    }

    /// Adds what memory has from before `end_ms`.
    pub fn add_rest(self, survey: &mut Survey, end_ms: u64) {
        let unsaved = self.unsaved.iter().filter(|minute| minute.start_ms < end_ms);
        for minute in unsaved.filter_map(|minute| Slice::from_stored(&minute.bytes)) {
            survey.add(&minute);
        }
        self.telemetry.feed.survey(survey, self.from_ms, end_ms);
    }
}

fn minute_of(unix_ms: u64) -> u64 {
    unix_ms / MINUTE_MS * MINUTE_MS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::{Filter, Labels};

    const NOON: u64 = 1_800_014_400_000;
    type Database = Vec<Vec<u8>>;

    fn start(node: Option<u64>, now_ms: u64) -> Telemetry {
        let telemetry = Telemetry { started_ms: now_ms, ..Telemetry::new(node).unwrap() };
        tick(&telemetry, now_ms / 1000 * 1000);
        telemetry
    }

    fn call(telemetry: &Telemetry) {
        let [resource, origin, upstream, caller] =
            ["GET:https://a.test/", "https://a.test", "a", "b"];
        let labels =
            Labels { resource, origin, upstream, caller, known_origin: true, known_caller: true };
        drop(telemetry.begin_call(&labels, 0));
    }

    fn tick(telemetry: &Telemetry, end_ms: u64) -> Slice {
        let second = telemetry.close_second(end_ms, &mut []);
        telemetry.publish(second.clone(), Vec::new());
        second
    }

    fn save(telemetry: &Telemetry, database: &mut Database) {
        while let Some(minute) = telemetry.minutes.oldest_unsaved() {
            database.push(minute.bytes.clone());
            telemetry.minutes.mark_saved(&minute);
        }
    }

    fn stop(telemetry: Telemetry, now_ms: u64, database: &mut Database) {
        telemetry.close_second(now_ms.next_multiple_of(1000), &mut []);
        telemetry.minutes.close();
        save(&telemetry, database);
    }

    fn counted(unstored: Unstored, database: &Database, end_ms: u64) -> u64 {
        let mut survey = Survey::new(Filter::new([""; 4], None), end_ms, MINUTE_MS, 600);
        database.iter().for_each(|bytes| unstored.add_stored(&mut survey, bytes));
        unstored.add_rest(&mut survey, end_ms);
        survey.whole().tally.calls.all()
    }

    #[test]
    fn calls_before_and_after_a_restart_count_once_whenever_in_the_minute_it_comes() {
        for restart_ms in (NOON..NOON + MINUTE_MS).step_by(500) {
            let (old, mut database) = (start(None, restart_ms - 100), Database::new());
            call(&old);
            stop(old, restart_ms, &mut database);
            let new = start(None, restart_ms);
            for calls in 2..=63 {
                let end_ms = (restart_ms / 1000 + calls - 1) * 1000;
                call(&new);
                tick(&new, end_ms);
                save(&new, &mut database);
                assert_eq!(counted(new.unstored(), &database, end_ms), calls, "{restart_ms}");
            }
        }
    }

    #[test]
    fn a_minute_counts_once_before_during_and_after_its_write() {
        let (telemetry, mut database) = (start(None, NOON - 30_000), Database::new());
        tick(&telemetry, NOON + 1000);
        save(&telemetry, &mut database);
        call(&telemetry);
        tick(&telemetry, NOON + 2000);
        let (while_open, end_ms) = (telemetry.unstored(), NOON + 61_000);
        tick(&telemetry, end_ms);
        assert_eq!(counted(telemetry.unstored(), &database, end_ms), 1);
        let while_unsaved = telemetry.unstored();
        save(&telemetry, &mut database);
        for unstored in [while_open, while_unsaved, telemetry.unstored()] {
            assert_eq!(counted(unstored, &database, end_ms), 1);
        }
    }

    #[test]
    fn a_peer_that_stops_in_a_nodes_first_minute_counts_once() {
        let [peer, node] = [1, 2].map(|id| start(Some(id), NOON + 20_000));
        let mut database = Database::new();
        call(&peer);
        node.feed.add_peer(tick(&peer, NOON + 21_000), Vec::new());
        tick(&node, NOON + 21_000);
        stop(peer, NOON + 21_500, &mut database);
        for end_ms in [NOON + 22_000, NOON + 61_000] {
            tick(&node, end_ms);
            assert_eq!(counted(node.unstored(), &database, end_ms), 1);
        }
    }

    #[test]
    fn six_hours_wait_for_a_database_that_is_away() {
        let (telemetry, mut database) = (start(None, NOON), Database::new());
        let ends_ms = (0..=400).map(|minute| NOON + minute * MINUTE_MS + 1000);
        for end_ms in ends_ms {
            call(&telemetry);
            tick(&telemetry, end_ms);
        }
        save(&telemetry, &mut database);
        let oldest = Slice::from_stored(&database[0]).unwrap();
        assert_eq!((database.len(), oldest.start_ms), (360, NOON + 40 * MINUTE_MS));
    }
}
