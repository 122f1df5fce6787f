//! The series keys that are being counted, and the bounds on how many there may be.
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
    Labels, SeriesKey, Stats, named_paths::NamedPaths, path_tree::PathTree,
    series_key::split_resource,
};
use crate::{
    config::has_template,
    metrics::{CallMetrics, CallerMetrics, OTHER, ResourceMetrics},
};

/// Origins that the configuration does not name.
const MAX_STRAY_ORIGINS: usize = 2000;
/// Callers of one upstream or origin that are not registered.
const MAX_DECLARED_CALLERS: usize = 1000;
const MAX_SERIES_OF_A_DESTINATION: usize = 5000;

/// How many series there may be in all before a new one gives up a label.
struct Capacity {
    for_resources: usize,
    for_callers: usize,
}

const CONFIGURED: Capacity = Capacity { for_resources: 20_000, for_callers: 30_000 };
/// Lower, so that stray traffic cannot crowd out what the configuration names.
const STRAY: Capacity = Capacity { for_resources: 5000, for_callers: 10_000 };

/// All that one series key's calls move.
pub(super) struct Series {
    pub series_key: Arc<SeriesKey>,
    pub resource: Arc<ResourceMetrics>,
    pub caller: Arc<CallerMetrics>,
    /// How many calls have ever arrived, and how many of those no longer wait for admission.
    pub arrived: AtomicU64,
    pub decided: AtomicU64,
    pub open: Mutex<OpenSecond>,
}

/// The second in which a call that ends now is counted.
pub(super) struct OpenSecond {
    pub start_ms: u64,
    pub stats: Stats,
    pub ever_ended: u64,
    used_ms: u64,
}

impl Series {
    fn new(
        series_key: SeriesKey,
        labels: &Labels<'_>,
        metrics: &CallMetrics,
        start_ms: u64,
    ) -> Self {
        let stats = Stats::default();
        let origin = metrics.origin_label(&series_key.origin, labels.known_origin);
        Self {
            resource: metrics.of_resource(&series_key.resource, labels.known_origin),
            caller: metrics.of_caller(
                origin,
                &series_key.caller,
                labels.known_origin && labels.known_caller,
            ),
            series_key: series_key.into(),
            arrived: 0.into(),
            decided: 0.into(),
            open: OpenSecond { start_ms, stats, ever_ended: 0, used_ms: start_ms }.into(),
        }
    }

    /// Closes the open second, and opens the one that starts at `next_ms`.
    pub fn close_second(&self, next_ms: u64) -> Stats {
        let mut open = self.open.lock();
        let decided = self.decided.load(Relaxed);
        let stats = Stats {
            in_flight: decided.saturating_sub(open.ever_ended),
            waiting: self.arrived.load(Relaxed).saturating_sub(decided),
            ..std::mem::take(&mut open.stats)
        };
        open.start_ms = next_ms;
        if stats.weight() > 0 {
            open.used_ms = next_ms;
        }
        stats
    }
}

#[derive(Default)]
pub(super) struct SeriesTable {
    /// By origin and upstream.
    destinations: HashMap<Box<str>, Destination>,
    stray_origins: usize,
    series: usize,
    /// The start of the open second.
    open_ms: u64,
    named: NamedPaths,
    has_relabelled: bool,
    /// Buffers for [`Self::find`].
    key: String,
    resource: String,
}

/// An upstream, or an origin's calls that belong to no upstream.
#[derive(Default)]
struct Destination {
    is_stray: bool,
    paths: PathTree,
    /// What `paths.changes` was when its series were last held against it.
    changes_seen: u64,
    declared_callers: HashSet<Box<str>>,
    series: HashMap<Box<str>, Arc<Series>>,
}

impl SeriesTable {
    pub fn new(open_ms: u64) -> Self {
        Self { open_ms, ..Self::default() }
    }

    /// The series that counts calls with these labels, which may be less exact than they are.
    /// Every call to a path that has a new name in it comes here, so finding one allocates nothing.
    pub fn find(&mut self, labels: &Labels<'_>, metrics: &CallMetrics) -> Arc<Series> {
        let Self { destinations, key, resource, named, .. } = self;
        let mut origin = labels.origin;
        set(key, [origin, " ", labels.upstream_name()]);
        if !labels.known_origin && !destinations.contains_key(&**key) {
            if self.stray_origins < MAX_STRAY_ORIGINS {
                self.stray_origins += 1;
            } else {
                origin = OTHER;
                set(key, [OTHER]);
            }
        }
        let new_destination =
            || Destination { is_stray: !labels.known_origin, ..Destination::default() };
        let destination = match destinations.get_mut(&**key) {
            Some(destination) => destination,
            None => destinations.entry(key.as_str().into()).or_insert_with(new_destination),
        };

        let capacity = if labels.known_origin { CONFIGURED } else { STRAY };
        let may_add_resource = self.series < capacity.for_resources
            && destination.series.len() < MAX_SERIES_OF_A_DESTINATION;
        let may_add_caller = self.series < capacity.for_callers;
        let changes = destination.paths.changes;
        let is_named = origin != OTHER
            && destination.write_resource(resource, labels, named, self.open_ms, may_add_resource);
        self.has_relabelled |= destination.paths.changes != changes;
        let resource = if is_named { resource } else { OTHER };
        let caller = destination.caller_label(labels, may_add_caller);

        let is_registered = labels.known_origin && labels.known_caller;
        let route = if labels.is_proxied { "proxy " } else { " " };
        let is_folded = |resource: &str| resource != OTHER && resource != labels.resource;
        let mut chosen = (OTHER, OTHER);
        for (resource, caller, may_add) in [
            (resource, caller, may_add_resource),
            (OTHER, caller, may_add_caller || is_registered),
            (OTHER, OTHER, true),
        ] {
            let fold = if is_folded(resource) { "folded " } else { "" };
            set(key, [fold, route, resource, " ", caller]);
            if let Some(series) = destination.series.get(&**key) {
                return series.clone();
            }
            if may_add {
                chosen = (resource, caller);
                break;
            }
        }
        let mut series_key = SeriesKey::new(origin, labels.upstream_name(), chosen.0, chosen.1);
        series_key.is_proxied = labels.is_proxied;
        series_key.is_folded = is_folded(chosen.0);
        let series = Arc::new(Series::new(series_key, labels, metrics, self.open_ms));
        destination.series.insert(key.as_str().into(), series.clone());
        self.series += 1;
        series
    }

    /// Starts the second at `next_ms` for series yet to be made. Gives the start of the second
    /// that was open, and the series that must now close it.
    pub fn advance(&mut self, next_ms: u64) -> (u64, Vec<Arc<Series>>) {
        let series = self.destinations.values().flat_map(|destination| destination.series.values());
        (std::mem::replace(&mut self.open_ms, next_ms), series.cloned().collect())
    }

    /// Gives whether they differ from those before.
    pub fn set_named(&mut self, named: NamedPaths) -> bool {
        let has_changed = self.named != named;
        self.named = named;
        has_changed
    }

    /// Counts calls that were folded, each given by its own series key.
    pub fn count_folded(&mut self, calls: &[Arc<SeriesKey>]) {
        for series_key in calls {
            set(&mut self.key, [&series_key.origin, " ", &series_key.upstream]);
            if let Some(destination) = self.destinations.get_mut(&*self.key)
                && let Some([_, _, path]) = split_resource(&series_key.resource)
            {
                let changes = destination.paths.changes;
                destination.paths.count_folded(path, self.open_ms);
                self.has_relabelled |= destination.paths.changes != changes;
            }
        }
    }

    /// Whether calls may now get other labels than they were given before the last time.
    pub fn take_has_relabelled(&mut self) -> bool {
        std::mem::take(&mut self.has_relabelled)
    }

    /// Takes out the series whose paths have folded, so that they leave room for the folded ones.
    pub fn drop_replaced(&mut self) -> Vec<Arc<Series>> {
        let mut replaced = Vec::new();
        for Destination { paths, changes_seen, series, .. } in self.destinations.values_mut() {
            if std::mem::replace(changes_seen, paths.changes) == paths.changes {
                continue;
            }
            let unused = series.extract_if(|_, series| {
                let resource = split_resource(&series.series_key.resource);
                resource.is_some_and(|[_, _, path]| !paths.has(path))
                    && Arc::strong_count(series) == 1
                    && series.open.lock().stats.weight() == 0
            });
            replaced.extend(unused.map(|(_, series)| series));
        }
        self.series -= replaced.len();
        replaced
    }

    /// Forgets what has had no call since `since_ms`. The series are given back, so that they are
    /// freed outside the table's lock.
    pub fn expire(&mut self, since_ms: u64) -> Vec<Arc<Series>> {
        let mut expired = Vec::new();
        self.destinations.retain(|_, destination| {
            // A series that something else refers to may be about to count a call.
            let idle = destination.series.extract_if(|_, series| {
                Arc::strong_count(series) == 1 && {
                    let open = series.open.lock();
                    open.used_ms < since_ms && open.stats.weight() == 0
                }
            });
            expired.extend(idle.map(|(_, series)| series));
            let callers: HashSet<_> =
                destination.series.values().map(|it| &it.series_key.caller).collect();
            destination.declared_callers.retain(|caller| callers.contains(caller));
            destination.paths.expire(since_ms);
            !destination.series.is_empty()
        });
        self.series -= expired.len();
        self.stray_origins =
            self.destinations.values().filter(|destination| destination.is_stray).count();
        expired
    }
}

impl Destination {
    /// Writes the resource with its names folded. False if it is new and there is no room for it.
    fn write_resource(
        &mut self,
        out: &mut String,
        labels: &Labels<'_>,
        named: &NamedPaths,
        now_ms: u64,
        may_grow: bool,
    ) -> bool {
        let is_named = labels.upstream.is_some_and(|upstream| has_template(upstream, labels.path));
        let Some([method, origin, path]) = split_resource(labels.resource).filter(|_| !is_named)
        else {
            set(out, [labels.resource]);
            return true;
        };
        let calls = self.series.values().filter_map(|series| {
            let [_, _, path] = split_resource(&series.series_key.resource)?;
            Some((path, series.arrived.load(Relaxed)))
        });
        set(out, [method, ":", origin]);
        let named = || named.segments_of(origin, path);
        self.paths.write_label(out, path, named, now_ms, may_grow, calls).is_some()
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

fn set<const N: usize>(buffer: &mut String, parts: [&str; N]) {
    buffer.clear();
    for part in parts {
        buffer.push_str(part);
    }
}
