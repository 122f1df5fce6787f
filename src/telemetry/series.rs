//! The subjects that are being counted, and the bounds on how many there may be.
//!
//! Bounds are per upstream or origin, so that one vendor's paths never cost another its labels.
//! Past a bound the resource is given up first, then the caller, and last the origin.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::{
    Labels, OTHER, Subject, Tally,
    meters::{CallerMeters, Meters, ResourceMeters},
    path_tree::PathTree,
    subject::split_resource,
};
use crate::model::has_template;

/// Origins that the configuration does not name.
const MAX_STRAY_ORIGINS: usize = 2000;
/// Callers of one upstream or origin that are not registered.
const MAX_DECLARED_CALLERS: usize = 1000;
const MAX_SERIES_OF_A_PLACE: usize = 5000;

/// How many series there may be in all before a new one gives up a label.
struct Room {
    for_resources: usize,
    for_callers: usize,
}

const CONFIGURED: Room = Room { for_resources: 20_000, for_callers: 30_000 };
/// Lower, so that stray traffic cannot crowd out what the configuration names.
const STRAY: Room = Room { for_resources: 5000, for_callers: 10_000 };

/// All that one subject's calls move.
pub(super) struct Series {
    pub subject: Arc<Subject>,
    pub resource: Arc<ResourceMeters>,
    pub caller: Arc<CallerMeters>,
    /// How many calls have ever arrived, and how many of those no longer wait for admission.
    pub arrived: AtomicU64,
    pub decided: AtomicU64,
    pub open: Mutex<OpenSecond>,
}

/// The second in which a call that ends now is counted.
pub(super) struct OpenSecond {
    pub start_ms: u64,
    pub tally: Tally,
    pub ever_ended: u64,
    used_ms: u64,
}

impl Series {
    /// Closes the open second, and opens the one that starts at `next_ms`.
    pub fn close_second(&self, next_ms: u64) -> Tally {
        let mut open = self.open.lock();
        let decided = self.decided.load(Relaxed);
        let tally = Tally {
            in_flight: decided.saturating_sub(open.ever_ended),
            waiting: self.arrived.load(Relaxed).saturating_sub(decided),
            ..std::mem::take(&mut open.tally)
        };
        open.start_ms = next_ms;
        if tally.weight() > 0 {
            open.used_ms = next_ms;
        }
        tally
    }
}

pub(super) struct SeriesTable {
    /// By origin and upstream.
    places: HashMap<Box<str>, Place>,
    stray_origins: usize,
    series: usize,
    /// The start of the open second.
    open_ms: u64,
    has_folded: bool,
}

/// An upstream, or an origin's calls that belong to no upstream.
#[derive(Default)]
struct Place {
    is_stray: bool,
    paths: PathTree,
    declared_callers: HashSet<Box<str>>,
    series: HashMap<Box<str>, Arc<Series>>,
}

impl SeriesTable {
    pub fn new(open_ms: u64) -> Self {
        Self { places: HashMap::default(), stray_origins: 0, series: 0, open_ms, has_folded: false }
    }

    /// The series that counts calls with these labels, which may be less exact than they are.
    pub fn find(&mut self, labels: &Labels<'_>, meters: &Meters) -> Arc<Series> {
        let mut origin = labels.origin;
        let mut place_key = [origin, " ", labels.upstream_name()].concat();
        if !labels.known_origin && !self.places.contains_key(&*place_key) {
            if self.stray_origins < MAX_STRAY_ORIGINS {
                self.stray_origins += 1;
            } else {
                origin = OTHER;
                place_key = OTHER.into();
            }
        }
        let new_place = || Place { is_stray: !labels.known_origin, ..Place::default() };
        let place = self.places.entry(place_key.into()).or_insert_with(new_place);

        let room = if labels.known_origin { CONFIGURED } else { STRAY };
        let may_name_resource =
            self.series < room.for_resources && place.series.len() < MAX_SERIES_OF_A_PLACE;
        let folds = place.paths.folds;
        let resource = match origin {
            OTHER => None,
            _ => place.resource_label(labels, self.open_ms, may_name_resource),
        };
        self.has_folded |= place.paths.folds != folds;
        let resource = resource.as_deref().unwrap_or(OTHER);
        let caller = place.caller_label(labels, self.series < room.for_callers);

        let is_registered = labels.known_origin && labels.known_caller;
        let route = if labels.is_proxied { "proxy" } else { "" };
        let key_of = |resource: &str, caller: &str| [route, resource, caller].join(" ");
        let exists = |resource, caller| place.series.contains_key(&*key_of(resource, caller));
        let (resource, caller) = if may_name_resource || exists(resource, caller) {
            (resource, caller)
        } else if is_registered || self.series < room.for_callers || exists(OTHER, caller) {
            (OTHER, caller)
        } else {
            (OTHER, OTHER)
        };
        let series = place.series.entry(key_of(resource, caller).into()).or_insert_with(|| {
            self.series += 1;
            let mut subject = Subject::new(origin, labels.upstream_name(), resource, caller);
            subject.is_proxied = labels.is_proxied;
            let (start_ms, tally) = (self.open_ms, Tally::default());
            Arc::new(Series {
                resource: meters.of_resource(resource, labels.known_origin),
                caller: meters.of_caller(&subject, labels),
                subject: subject.into(),
                arrived: 0.into(),
                decided: 0.into(),
                open: OpenSecond { start_ms, tally, ever_ended: 0, used_ms: start_ms }.into(),
            })
        });
        series.clone()
    }

    /// Starts the second at `next_ms` for series yet to be made. Gives the start of the second
    /// that was open, and the series that must now close it.
    pub fn advance(&mut self, next_ms: u64) -> (u64, Vec<Arc<Series>>) {
        let series = self.places.values().flat_map(|place| place.series.values());
        (std::mem::replace(&mut self.open_ms, next_ms), series.cloned().collect())
    }

    /// Whether a path segment has folded since the last time.
    pub fn take_has_folded(&mut self) -> bool {
        std::mem::take(&mut self.has_folded)
    }

    /// Forgets what has had no call since `since_ms`. The series are given back, so that they are
    /// freed outside the table's lock.
    pub fn expire(&mut self, since_ms: u64) -> Vec<Arc<Series>> {
        let mut expired = Vec::new();
        self.places.retain(|_, place| {
            // A series that something else refers to may be about to count a call.
            let idle = place.series.extract_if(|_, series| {
                Arc::strong_count(series) == 1 && {
                    let open = series.open.lock();
                    open.used_ms < since_ms && open.tally.weight() == 0
                }
            });
            expired.extend(idle.map(|(_, series)| series));
            let callers: HashSet<_> = place.series.values().map(|it| &it.subject.caller).collect();
            place.declared_callers.retain(|caller| callers.contains(caller));
            place.paths.expire(since_ms);
            !place.series.is_empty()
        });
        self.series -= expired.len();
        self.stray_origins = self.places.values().filter(|place| place.is_stray).count();
        expired
    }
}

impl Place {
    /// `None` if the resource is new and there is no room for it.
    fn resource_label(&mut self, labels: &Labels<'_>, now_ms: u64, grows: bool) -> Option<String> {
        let upstream = labels.upstream.filter(|_| !labels.is_proxied);
        let is_named = upstream.is_some_and(|upstream| has_template(upstream, labels.path));
        let Some([method, origin, path]) = split_resource(labels.resource).filter(|_| !is_named)
        else {
            return Some(labels.resource.to_owned());
        };
        let calls = self.series.values().filter_map(|series| {
            let [_, _, path] = split_resource(&series.subject.resource)?;
            Some((path, series.arrived.load(Relaxed)))
        });
        let path = self.paths.label(path, now_ms, grows, calls)?;
        Some([method, ":", origin, &path].concat())
    }

    fn caller_label<'a>(&mut self, labels: &Labels<'a>, has_room: bool) -> &'a str {
        if labels.known_caller || self.declared_callers.contains(labels.caller) {
            return labels.caller;
        }
        if !has_room || self.declared_callers.len() >= MAX_DECLARED_CALLERS {
            return OTHER;
        }
        self.declared_callers.insert(labels.caller.into());
        labels.caller
    }
}
