//! A minute as the database holds it: a version byte, then postcard.
//!
//! Release 0.1.0 wrote no version. Its rows begin with a Unix time as a varint, whose first byte
//! has its high bit set, so a version must stay below 128.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Latencies, SeriesKey, SocketStats, Stats, TimeBucket, bucket::Bounds};
use crate::metrics::Counts;

const VERSION: u8 = 2;
/// Resources are given up until a minute has this size, as long as a few remain.
const USUAL_BYTES: usize = 16 << 10;
/// Resources may take this much however large the callers make a minute.
const BYTES_FOR_RESOURCES: usize = 8 << 10;
const FEW_RESOURCES: usize = 32;
/// Callers and origins are given up only to keep within this size.
const MAX_BYTES: usize = 64 << 10;
/// Stands for the row's origin in its resource, which has no space of its own.
const ORIGIN: &str = " ";
/// The numbers under which two more of [`Stats`]' counts are stored among the outcomes.
const RATE_LIMITED: usize = 429;
const REPLAYED: usize = 430;

#[derive(Serialize, Deserialize)]
struct Minute {
    start_ms: u64,
    seconds: u64,
    node: u64,
    /// Each label once.
    texts: Vec<String>,
    rows: Vec<Row>,
    sockets: Vec<(Arc<str>, SocketStats)>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    /// Indexes into [`Minute::texts`], in the order of [`SeriesKey::labels`].
    labels: [usize; 4],
    /// The lowest bit is [`SeriesKey::is_proxied`], and the next is [`SeriesKey::is_folded`].
    flags: u8,
    /// Each outcome that occurred, by its number, so that a new outcome needs no new version.
    calls: Vec<(usize, u64)>,
    aborted_unsent: u64,
    latencies: Latencies,
    in_flight: u64,
    waiting: u64,
}

#[derive(Deserialize)]
struct UnversionedMinute {
    start_ms: u64,
    seconds: u64,
    node: u64,
    rows: Vec<UnversionedRow>,
    sockets: Vec<(Arc<str>, SocketStats)>,
}

#[derive(Deserialize)]
struct UnversionedRow {
    labels: [String; 4],
    calls: [u64; 8],
    latencies: Latencies,
    in_flight: u64,
    waiting: u64,
}

impl TimeBucket {
    pub fn into_stored(mut self) -> Vec<u8> {
        let mut bounds = Bounds { resources: 1000, callers: 3000 };
        self.bound_text(USUAL_BYTES);
        let mut merged = self.clone();
        merged.bound(Bounds { resources: 0, ..bounds });
        let usual_bytes = USUAL_BYTES.max(merged.bytes().len() + BYTES_FOR_RESOURCES);
        loop {
            self.bound(bounds);
            let bytes = self.bytes();
            if bytes.len() > usual_bytes && bounds.resources > FEW_RESOURCES {
                bounds.resources = bounds.resources * 4 / 5;
            } else if bytes.len() > MAX_BYTES && bounds.callers > 0 {
                bounds.resources = bounds.resources * 4 / 5;
                bounds.callers = bounds.callers * 4 / 5;
            } else {
                return bytes;
            }
        }
    }

    fn bytes(&self) -> Vec<u8> {
        postcard::to_extend(&(self.ran, self.as_minute()), vec![VERSION]).unwrap_or_default()
    }

    /// `None` if it is damaged, or of a later version.
    pub fn from_stored(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [VERSION, rest @ ..] => {
                let (ran, minute) = postcard::from_bytes::<(u64, Minute)>(rest).ok()?;
                Some(Self { ran, ..minute.into_bucket()? })
            }
            [128..=255, ..] => postcard::from_bytes(bytes).ok().map(UnversionedMinute::into_bucket),
            _ => None,
        }
    }

    fn as_minute(&self) -> Minute {
        let mut texts = Vec::new();
        let mut indexes = HashMap::default();
        let mut index_of = |text: String| {
            *indexes.entry(text).or_insert_with_key(|text: &String| {
                texts.push(text.clone());
                texts.len() - 1
            })
        };
        let row = |(series_key, stats): &(Arc<SeriesKey>, Stats)| {
            let [origin, upstream, resource, caller] = series_key.labels();
            let resource = resource.replacen(origin, ORIGIN, 1);
            let calls = stats.calls.0.into_iter().enumerate();
            let calls =
                calls.chain([(RATE_LIMITED, stats.rate_limited), (REPLAYED, stats.replayed)]);
            Row {
                labels: [origin.into(), upstream.into(), resource, caller.into()]
                    .map(&mut index_of),
                flags: u8::from(series_key.is_proxied) | u8::from(series_key.is_folded) << 1,
                calls: calls.filter(|(_, calls)| *calls > 0).collect(),
                aborted_unsent: stats.aborted_unsent,
                latencies: stats.latencies.clone(),
                in_flight: stats.in_flight,
                waiting: stats.waiting,
            }
        };
        let rows = self.rows.iter().map(row).collect();
        let Self { start_ms, seconds, node, .. } = *self;
        Minute { start_ms, seconds, node, texts, rows, sockets: self.sockets.clone() }
    }
}

impl Minute {
    fn into_bucket(self) -> Option<TimeBucket> {
        let Self { start_ms, seconds, node, texts, rows, sockets } = self;
        let row = |row: Row| {
            let [origin, upstream, resource, caller] = row.labels.map(|index| texts.get(index));
            let resource = resource?.replacen(ORIGIN, origin?, 1);
            let mut series_key = SeriesKey::new(origin?, upstream?, &resource, caller?);
            series_key.is_proxied = row.flags & 1 != 0;
            series_key.is_folded = row.flags & 2 != 0;
            let [rate_limited, replayed] = [RATE_LIMITED, REPLAYED].map(|wanted| {
                let found = row.calls.iter().find(|(number, _)| *number == wanted);
                found.map_or(0, |(_, calls)| *calls)
            });
            let calls = Counts::from_numbered(row.calls);
            let Row { aborted_unsent, latencies, in_flight, waiting, .. } = row;
            Some((
                series_key.into(),
                Stats {
                    calls,
                    aborted_unsent,
                    rate_limited,
                    replayed,
                    latencies,
                    in_flight,
                    waiting,
                },
            ))
        };
        let rows = rows.into_iter().map(row).collect::<Option<_>>()?;
        Some(TimeBucket { start_ms, seconds, ran: 0, node, rows, sockets })
    }
}

impl UnversionedMinute {
    fn into_bucket(self) -> TimeBucket {
        let Self { start_ms, seconds, node, rows, sockets } = self;
        let row = |UnversionedRow { labels, calls, latencies, in_flight, waiting }| {
            let [origin, upstream, resource, caller] = &labels;
            let calls = Counts::from_numbered(calls.into_iter().enumerate());
            let stats = Stats { calls, latencies, in_flight, waiting, ..Stats::default() };
            (SeriesKey::new(origin, upstream, resource, caller).into(), stats)
        };
        TimeBucket {
            start_ms,
            seconds,
            ran: 0,
            node,
            rows: rows.into_iter().map(row).collect(),
            sockets,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::metrics::{OTHER, Outcome};

    fn row(upstream: &str, path: &str, caller: &str, calls: u64) -> (Arc<SeriesKey>, Stats) {
        let origin = format!("https://{upstream}.test");
        let series_key = SeriesKey::new(&origin, upstream, &format!("GET:{origin}{path}"), caller);
        (series_key.into(), Stats { calls: Counts([calls; 8]), ..Stats::default() })
    }

    fn totals<const N: usize>(
        bucket: &TimeBucket,
        labels: [usize; N],
    ) -> BTreeMap<[String; N], u64> {
        let mut totals = BTreeMap::new();
        for (series_key, stats) in &bucket.rows {
            let key = labels.map(|label| series_key.labels()[label].to_owned());
            *totals.entry(key).or_default() += stats.calls.all();
        }
        totals
    }

    #[test]
    fn a_minute_that_0_1_0_stored_is_read() {
        let stored = include_bytes!("../../tests/data/folder-0.1.0/minute.bin");
        let minute = TimeBucket::from_stored(stored).unwrap();
        let resource = |path| ([format!("POST:http://127.0.0.1:17555/{path}")], 1);
        assert_eq!(totals(&minute, [2]), [resource("lost"), resource("pay")].into());
        assert_eq!(totals(&minute, [1, 3]), [(["up".into(), "anonymous".into()], 2)].into());
    }

    #[test]
    fn a_row_of_this_version_keeps_its_outcomes_beside_one_that_is_not_known() {
        let head = [2, 1, 0, 60, 0];
        let texts = [1, 1, b'a'];
        let row_labels = [1, 0, 0, 0, 0, 0];
        let calls = [9, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 99, 9];
        let bytes = [&head[..], &texts, &row_labels, &calls, &[0; 5]].concat();
        let counts = TimeBucket::from_stored(&bytes).unwrap().rows[0].1.calls;
        let names = ["2xx", "3xx", "4xx", "5xx", "refused", "not-sent", "unknown", "aborted"];
        for (name, calls) in names.into_iter().zip(1..) {
            let outcome = Outcome::ALL.into_iter().find(|it| it.as_str() == name).unwrap();
            assert_eq!(counts.of(&[outcome]), calls, "{name}");
        }
    }

    #[test]
    fn a_minute_is_read_as_it_was_stored_and_a_damaged_or_later_one_is_skipped() {
        let mut proxied = SeriesKey::new("https://a.test", "a", "CONNECT:https://a.test", "b c");
        proxied.is_proxied = true;
        let mut folded = SeriesKey::new("https://a.test", "a", "GET:https://a.test/{id}", "b");
        folded.is_folded = true;
        let mut stats = Stats {
            aborted_unsent: 1,
            rate_limited: 4,
            replayed: 5,
            in_flight: 2,
            waiting: 3,
            ..Stats::default()
        };
        stats.latencies.observe(std::time::Duration::from_millis(4));
        let rows = vec![
            row("a", "/x", "b", 5),
            (proxied.into(), stats.clone()),
            (folded.into(), stats.clone()),
            (SeriesKey::other().into(), stats),
        ];
        let sockets = vec![("https://a.test".into(), SocketStats { busy: 6, idle: 7, cap: 8 })];
        let minute =
            TimeBucket { start_ms: 1_800_000_000_000, seconds: 2, ran: 5, node: 9, rows, sockets };
        let mut bytes = minute.clone().into_stored();
        assert_eq!(
            format!("{:?}", TimeBucket::from_stored(&bytes).unwrap()),
            format!("{minute:?}")
        );
        assert!((0..bytes.len()).all(|length| TimeBucket::from_stored(&bytes[..length]).is_none()));
        bytes[0] = VERSION + 1;
        assert!(TimeBucket::from_stored(&bytes).is_none());
    }

    #[test]
    fn a_crowded_minute_gives_up_only_resources_and_only_those_of_the_crowded_upstream() {
        let long = "x".repeat(400);
        let crowd =
            (0..3000).map(|n| row("a", &format!("/{n}{long}"), &format!("c{}", n % 300), 9));
        let rows = crowd.chain([row("b", "/quiet", "d", 1)]).collect();
        let minute = TimeBucket { rows, ..TimeBucket::default() };
        let bytes = minute.clone().into_stored();
        let stored = TimeBucket::from_stored(&bytes).unwrap();
        assert!(bytes.len() <= MAX_BYTES);
        assert_eq!(totals(&stored, [0, 1, 3]), totals(&minute, [0, 1, 3]));
        assert_eq!(totals(&stored, [2])[&["GET:https://b.test/quiet".to_owned()]], 8);
    }

    #[test]
    fn many_callers_of_one_path_cost_no_upstream_its_resources_in_a_second_or_a_minute() {
        for callers in [900, 5000] {
            let crowd = (0..callers).map(|n| row("one", "/send", &format!("tenant-{n}"), 1));
            let quiet = (0..40).map(|n| row("quiet", &format!("/path{n}"), "web", 1));
            let bucket = TimeBucket { rows: crowd.chain(quiet).collect(), ..TimeBucket::default() };
            let second = bucket.bounded();
            let bytes = bucket.clone().into_stored();
            assert!(second.rows.len() <= 1250 && bytes.len() <= MAX_BYTES);
            for kept in [second, TimeBucket::from_stored(&bytes).unwrap()] {
                assert_eq!(totals(&kept, [2]), totals(&bucket, [2]));
                assert_eq!(totals(&kept, [3]) == totals(&bucket, [3]), callers == 900);
            }
        }
    }

    #[test]
    fn callers_that_each_have_a_long_path_of_their_own_outlast_those_paths() {
        let long = "x".repeat(400);
        let rows = (0..900).map(|n| row("a", &format!("/{n}{long}"), &format!("c{n}"), 1));
        let minute = TimeBucket { rows: rows.collect(), ..TimeBucket::default() };
        let stored = TimeBucket::from_stored(&minute.clone().into_stored()).unwrap();
        assert_eq!(totals(&stored, [3]), totals(&minute, [3]));
    }

    #[test]
    fn a_minute_with_too_many_callers_keeps_within_its_size_and_keeps_each_upstream_whole() {
        let rows = (0..20_000).map(|n| row(["a", "b"][n % 2], "/", &format!("{n:064}"), 1));
        let minute = TimeBucket { rows: rows.collect(), ..TimeBucket::default() };
        let bytes = minute.clone().into_stored();
        let stored = TimeBucket::from_stored(&bytes).unwrap();
        assert!(bytes.len() <= MAX_BYTES && totals(&stored, [3]).contains_key(&[OTHER.to_owned()]));
        assert_eq!(totals(&stored, [0, 1]), totals(&minute, [0, 1]));
    }
}
