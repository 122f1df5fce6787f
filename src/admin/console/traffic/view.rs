use serde::Deserialize;

use crate::{
    admin::console::link::link,
    config::Config,
    metrics::OTHER,
    traffic::{
        Filter, NO_UPSTREAM, SeriesKey, UNROUTED, destination_name, origin_name, resource_name,
    },
};

/// What a traffic page shows. All of it is in the URL, so that a view can be shared.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct View {
    pub origin: String,
    pub upstream: String,
    pub resource: String,
    pub caller: String,
    pub range: String,
    /// The Unix millisecond at which a frozen view ends.
    pub at: Option<u64>,
    /// The Unix millisecond in a frozen view whose calls are listed.
    pub moment: Option<u64>,
    /// How many rows each table shows, if not the usual number.
    pub rows: Option<u64>,
}

pub struct Range {
    pub name: &'static str,
    pub step_ms: u64,
    pub steps: usize,
}

pub static RANGES: [Range; 6] = [
    Range { name: "2m", step_ms: 1000, steps: 120 },
    Range { name: "10m", step_ms: 1000, steps: 600 },
    Range { name: "1h", step_ms: 6000, steps: 600 },
    Range { name: "6h", step_ms: 60_000, steps: 360 },
    Range { name: "24h", step_ms: 180_000, steps: 480 },
    Range { name: "7d", step_ms: 1_200_000, steps: 504 },
];

impl View {
    pub fn range(&self) -> &'static Range {
        RANGES.iter().find(|range| range.name == self.range).unwrap_or(&RANGES[0])
    }

    pub fn series_key(&self) -> [(&'static str, &str); 4] {
        [
            ("origin", &self.origin),
            ("upstream", &self.upstream),
            ("resource", &self.resource),
            ("caller", &self.caller),
        ]
    }

    /// The name is empty unless the view is about one upstream.
    pub fn upstream_name(&self) -> &str {
        if self.upstream == NO_UPSTREAM { "" } else { &self.upstream }
    }

    pub fn filter(&self) -> Filter {
        Filter::new(self.series_key().map(|(_, label)| label))
    }

    pub fn url(&self) -> String {
        self.url_at("/")
    }

    pub fn url_at(&self, path: &str) -> String {
        let [at, moment, rows] = [self.at, self.moment, self.rows]
            .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        let rest = [("range", &*self.range), ("at", &at), ("moment", &moment), ("rows", &rows)];
        link(path, self.series_key().into_iter().chain(rest))
    }

    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut view = self.clone();
        change(&mut view);
        view
    }

    /// The live view of the same calls.
    pub fn live(&self) -> Self {
        Self { at: None, moment: None, ..self.clone() }
    }

    /// Narrows the view to an upstream or, if `upstream` is empty, to an origin's calls that have
    /// none.
    pub fn set_place(&mut self, origin: &str, upstream: &str) {
        if upstream.is_empty() {
            self.origin = origin.into();
            self.upstream = NO_UPSTREAM.into();
        } else {
            self.upstream = upstream.into();
        }
    }

    /// The view of one series key over the same time.
    pub fn narrowed_to(&self, series_key: &SeriesKey) -> Self {
        let mut view = Self {
            resource: series_key.resource.to_string(),
            caller: series_key.caller.to_string(),
            range: self.range.clone(),
            at: self.at,
            ..Self::default()
        };
        view.set_place(&series_key.origin, &series_key.upstream);
        view
    }

    /// The selector for the view's calls, and whether it must match exactly. Returns `None` if the
    /// calls have nothing in common that a rule could match.
    pub fn selector(&self) -> Option<(&str, bool)> {
        match (&*self.resource, self.upstream_name(), &*self.origin) {
            (OTHER | UNROUTED, _, _) | ("", "", OTHER | UNROUTED) => None,
            ("", "", "") => Some(("*", false)),
            ("", "", origin) => Some((origin, false)),
            ("", upstream, _) => Some((upstream, false)),
            (resource, _, _) => Some(match resource.strip_suffix("/…") {
                Some(prefix) => (prefix, false),
                None => (resource, !resource.starts_with("CONNECT:")),
            }),
        }
    }

    /// The breadcrumbs: the name and URL of each view from the overview down to this one.
    pub fn trail(&self, config: &Config) -> Vec<(String, String)> {
        let mut above = Self { range: self.range.clone(), at: self.at, ..Self::default() };
        let mut trail = vec![("Overview".to_owned(), above.url())];
        above.origin.clone_from(&self.origin);
        above.upstream.clone_from(&self.upstream);
        match (&*self.origin, &*self.upstream) {
            ("", "") => {}
            ("", NO_UPSTREAM) => trail.push(("No upstream".into(), above.url())),
            (origin, "") => trail.push((origin_name(origin, config), above.url())),
            (origin, _) => {
                trail.push((destination_name(origin, self.upstream_name()), above.url()))
            }
        }
        if !self.resource.is_empty() {
            above.resource.clone_from(&self.resource);
            trail.push((resource_name(self.upstream_name(), &self.resource, config), above.url()));
        }
        if !self.caller.is_empty() {
            above.caller.clone_from(&self.caller);
            trail.push((self.caller.clone(), above.url()));
        }
        trail
    }
}
