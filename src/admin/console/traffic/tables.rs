//! The drill-down tables of a traffic view. Each table sums to the view's total.

use std::cmp::Reverse;

use super::{
    limit::{Limits, Offer},
    view::View,
};
use crate::{
    admin::console::words::count,
    config::{Config, Item, Kind},
    metrics::OriginGauges,
    traffic::{RangeQuery, SeriesKey, Stats, destination_name, resource_name},
};

const USUAL_ROWS: u64 = 50;
const MOST_ROWS: u64 = 5000;

pub struct Table {
    pub id: &'static str,
    pub title: &'static str,
    pub noun: &'static str,
    /// The rows, busiest first. If some are not shown, the last row is their sum.
    pub rows: Vec<Row>,
    /// The link to the view with more rows.
    pub more_url: Option<String>,
}

#[derive(Default)]
pub struct Row {
    /// A key that is unique to this row.
    pub key: String,
    pub label: String,
    /// `None` for the sum of the rows that are not shown.
    pub url: Option<String>,
    pub offer: Option<Offer>,
    /// The statistics for the whole range.
    pub stats: Stats,
    /// The statistics for the range's last second.
    pub last: Option<Stats>,
    /// The number of open sockets, and the cap if there is one.
    pub sockets: Option<(u64, Option<u64>)>,
}

/// What the tables are made from.
pub struct Tables<'a> {
    pub view: &'a View,
    pub query: &'a RangeQuery,
    pub last_second: Option<&'a RangeQuery>,
    pub origins: &'a [OriginGauges],
    pub limits: &'a Limits,
    pub config: &'a Config,
}

/// The labels that a row's calls share, in the order of [`SeriesKey::labels`]. The others are empty.
type Key<'a> = [&'a str; 4];

impl Tables<'_> {
    pub fn all(&self) -> Vec<Table> {
        let View { origin, upstream, resource, caller, .. } = self.view;
        let mut tables = Vec::new();
        if upstream.is_empty() && resource.is_empty() {
            let places = self.table("places", "Upstreams and origins", "Upstream or origin", place);
            // If an origin has only one upstream, this table would repeat the page.
            if origin.is_empty() || places.rows.len() > 1 {
                tables.push(places);
            }
        }
        if caller.is_empty() {
            tables.push(self.table("callers", "Callers", "Caller", |it| ["", "", "", &it.caller]));
        }
        if resource.is_empty() {
            tables.push(self.table("resources", "Resources", "Resource", |series_key| {
                let [origin, upstream, ..] = place(series_key);
                [origin, upstream, &series_key.resource, ""]
            }));
        }
        tables
    }

    fn table(
        &self,
        id: &'static str,
        title: &'static str,
        noun: &'static str,
        key_of: fn(&SeriesKey) -> Key<'_>,
    ) -> Table {
        let most = self.view.rows.unwrap_or(USUAL_ROWS).clamp(1, MOST_ROWS);
        let mut sums = Vec::from_iter(self.query.by(key_of));
        sums.sort_by_key(|(_, stats)| Reverse(stats.calls.all()));
        let hidden = sums.split_off(sums.len().min(most as usize));
        let last_sums = self.last_second.map(|second| second.by(key_of));
        let last_of =
            |key: &Key<'_>| Some(last_sums.as_ref()?.get(key).cloned().unwrap_or_default());

        let row = |(key, stats)| Row { last: last_of(&key), ..self.row(key, stats) };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        if !hidden.is_empty() {
            let label = format!("{} more", count(hidden.len()));
            let last = last_sums.as_ref().map(|_| Stats::default());
            let mut rest = Row { key: "more".into(), label, last, ..Row::default() };
            for (key, stats) in &hidden {
                rest.stats.add(stats);
                if let (Some(sum), Some(last)) = (&mut rest.last, last_of(key)) {
                    sum.add(&last);
                }
            }
            rows.push(rest);
        }
        let more_url = (!hidden.is_empty() && most < MOST_ROWS).then(|| {
            let longer = self.view.changed(|view| view.rows = Some(most * 10));
            format!("{}#{id}", longer.url())
        });
        Table { id, title, noun, rows, more_url }
    }

    fn row(&self, key: Key<'_>, stats: Stats) -> Row {
        let [origin, upstream, resource, caller] = key;
        let mut below = self.view.changed(|view| view.rows = None);
        let mut sockets = None;
        let label = if !caller.is_empty() {
            below.caller = caller.into();
            caller.to_owned()
        } else if !resource.is_empty() {
            below.set_place(origin, upstream);
            below.resource = resource.into();
            resource_name(upstream, resource, self.config)
        } else {
            below.set_place(origin, upstream);
            sockets = self.sockets(origin, upstream);
            destination_name(origin, upstream)
        };
        let series_keys = self.query.series_keys().map(|(series_key, _)| series_key);
        let sent_per_second = self.query.each_second(stats.sent());
        Row {
            key: key.join(" "),
            label,
            url: Some(below.url()),
            offer: self.limits.offer(&below, series_keys, sent_per_second, &self.view.live().url()),
            stats,
            last: None,
            sockets,
        }
    }

    /// Socket counts have no history, so a frozen view has none.
    fn sockets(&self, origin: &str, upstream: &str) -> Option<(u64, Option<u64>)> {
        let origin = match self.config.get(Kind::Upstream, upstream) {
            Some(Item::Upstream(upstream)) => upstream.url.origin().as_str(),
            _ => origin,
        };
        let gauges = self.origins.iter().find(|gauges| gauges.origin == origin)?;
        self.view.at.is_none().then(|| (gauges.sockets(), gauges.cap()))
    }
}

/// An upstream is one row, even if its `url` has changed.
fn place(series_key: &SeriesKey) -> Key<'_> {
    [
        if series_key.upstream.is_empty() { &series_key.origin } else { "" },
        &series_key.upstream,
        "",
        "",
    ]
}
