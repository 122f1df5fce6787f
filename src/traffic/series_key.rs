use std::{
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

use super::path_tree::PLACEHOLDER;
use crate::{
    config::{
        BaseUrl, Call, Config, Identity, Item, Kind, Origin, Scope, Segment, Selector,
        SelectorIndex,
    },
    metrics::OTHER,
};

/// What calls are counted under. Every view of the traffic is a sum over some series keys.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SeriesKey {
    pub origin: Box<str>,
    /// Empty for proxy requests and tunnels that lie under no upstream's `url`.
    pub upstream: Box<str>,
    pub resource: Box<str>,
    pub caller: Box<str>,
    /// Whether its calls came to `upstream` by proxy or tunnel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_proxied: bool,
    /// Whether an `{id}` in its resource stands for words that its calls' own resources have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_folded: bool,
    #[serde(skip)]
    call: OnceLock<Option<Call>>,
}

/// The resource of requests that never became a call, and their origin if they named no upstream.
pub const UNROUTED: &str = "none";
/// As a filter's upstream, it takes the calls that have none. It is not a valid name.
pub const NO_UPSTREAM: &str = "(none)";

/// A series key as the key of a map.
pub(super) struct ByLabels(pub Arc<SeriesKey>);

impl SeriesKey {
    pub fn new(origin: &str, upstream: &str, resource: &str, caller: &str) -> Self {
        let [origin, upstream, resource, caller] =
            [origin, upstream, resource, caller].map(Into::into);
        Self {
            origin,
            upstream,
            resource,
            caller,
            is_proxied: false,
            is_folded: false,
            call: OnceLock::new(),
        }
    }

    pub(super) fn relabelled(&self, [origin, upstream, resource, caller]: [&str; 4]) -> Self {
        Self { is_proxied: self.is_proxied, ..Self::new(origin, upstream, resource, caller) }
    }

    pub(super) fn without_resource(&self) -> Self {
        self.relabelled([&self.origin, &self.upstream, OTHER, &self.caller])
    }

    pub(super) fn without_caller(&self) -> Self {
        let series_key = self.relabelled([&self.origin, &self.upstream, &self.resource, OTHER]);
        Self { is_folded: self.is_folded, ..series_key }
    }

    /// Where what is too small or too various to keep apart is counted.
    pub fn other() -> Self {
        Self::new(OTHER, "", OTHER, OTHER)
    }

    pub fn labels(&self) -> [&str; 4] {
        [&self.origin, &self.upstream, &self.resource, &self.caller]
    }

    /// Its upstream, as a filter names it.
    pub fn upstream_label(&self) -> &str {
        if self.upstream.is_empty() { NO_UPSTREAM } else { &self.upstream }
    }

    pub fn caller_name(&self) -> Option<&str> {
        Some(&*self.caller).filter(|name| *name != Identity::Unnamed.label())
    }

    /// A call that has this resource, from nobody, with `{id}` where its path had an ID. Where
    /// the resource was given up it is a tunnel, which is the least that any call to the origin is.
    pub fn call(&self) -> Option<&Call> {
        self.request().filter(|_| &*self.resource != UNROUTED)
    }

    /// As [`Self::call`], but also for a request that its upstream turned away.
    fn request(&self) -> Option<&Call> {
        let rebuild = || {
            let [method, origin, path] =
                split_resource(&self.resource).unwrap_or(["CONNECT", &self.origin, ""]);
            Some(Call {
                method: method.parse().ok()?,
                path: (!path.is_empty()).then(|| path.trim_end_matches('/').to_owned()),
                upstream: self.upstream.parse().ok(),
                is_routed: !self.upstream.is_empty() && !self.is_proxied,
                ..Call::tunnel(Origin::of_url(&origin.parse().ok()?).ok()?)
            })
        };
        self.call.get_or_init(rebuild).as_ref()
    }
}

/// A resource's method, origin and path. A tunnel's path is empty.
pub(super) fn split_resource(resource: &str) -> Option<[&str; 3]> {
    let (method, url) = resource.split_once(':')?;
    let path_start = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
    let (origin, path) = url.split_at(path_start);
    Some([method, origin, path])
}

impl PartialEq for ByLabels {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.labels(), self.0.is_proxied, self.0.is_folded)
                == (other.0.labels(), other.0.is_proxied, other.0.is_folded)
    }
}

impl Eq for ByLabels {}

impl Hash for ByLabels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.labels().hash(state);
    }
}

/// Which series keys a view is about. An empty label takes any.
#[derive(Default)]
pub struct Filter {
    labels: [String; 4],
    selector: Option<SelectorIndex<()>>,
    /// The method and the path of that selector.
    selected_method: Option<http::Method>,
    selected_path: Vec<Segment>,
    /// Where the selector is an upstream's name, that upstream's `url`.
    upstream_url: Option<BaseUrl>,
}

impl Filter {
    /// The labels are in the order of [`SeriesKey::labels`].
    pub fn new(labels: [&str; 4]) -> Self {
        Self { labels: labels.map(Into::into), ..Self::default() }
    }

    /// Takes only the calls that a rule with this selector would match.
    pub fn matching(mut self, selector: Option<&Selector>, config: &Config) -> Self {
        let Some(selector) = selector.filter(|it| it.scope != Scope::Everything) else {
            return self;
        };
        self.selector.insert(SelectorIndex::default()).insert(selector, false, ());
        self.selected_method.clone_from(&selector.method);
        self.selected_path = selector.path.segments().to_vec();
        if let Scope::Named(name) = &selector.scope
            && let Some(Item::Upstream(upstream)) = config.get(Kind::Upstream, name)
        {
            self.upstream_url = Some(upstream.url.clone());
        }
        self
    }

    pub fn takes(&self, series_key: &SeriesKey) -> bool {
        self.labels.iter().zip(series_key.labels()).all(|(wanted, label)| fits(wanted, label))
            && (self.selector.is_none() || series_key.request().is_some_and(|it| self.selects(it)))
    }

    fn selects(&self, call: &Call) -> bool {
        let Some(index) = &self.selector else { return true };
        let mut found =
            !call.is_routed && self.upstream_url.as_ref().is_some_and(|url| url.covers(call));
        index.for_each_match(call, |(), _| found = true);
        found
    }

    /// Whether it would take the series key, if each label that was given up and each segment that
    /// was folded were the wanted one.
    pub(super) fn may_take(&self, series_key: &SeriesKey) -> bool {
        let may_fit = |(wanted, label): (&String, &str)| {
            label == OTHER
                || fits(wanted, label)
                || (series_key.is_folded && folds_to(wanted, label))
        };
        (series_key.is_folded || series_key.labels().contains(&OTHER))
            && self.labels.iter().zip(series_key.labels()).all(may_fit)
            && (self.selector.is_none() || self.may_select(series_key))
    }

    fn may_select(&self, series_key: &SeriesKey) -> bool {
        let Some(call) = series_key.request() else { return &*series_key.origin == OTHER };
        let wanted = |position| match self.selected_path.get(position) {
            Some(Segment::Literal(text)) => text,
            _ => PLACEHOLDER,
        };
        let segments: Vec<_> = match &call.path {
            _ if &*series_key.resource == OTHER => {
                (0..self.selected_path.len()).map(wanted).collect()
            }
            Some(path) if series_key.is_folded => {
                let unfolded = |(at, own)| if own == PLACEHOLDER { wanted(at) } else { own };
                path.split('/').skip(1).enumerate().map(unfolded).collect()
            }
            _ => return self.selects(call),
        };
        let path = segments.into_iter().flat_map(|segment| ["/", segment]).collect();
        let method = self.selected_method.clone().filter(|_| &*series_key.resource == OTHER);
        let method = method.unwrap_or_else(|| call.method.clone());
        self.selects(&Call { method, path: Some(path), ..call.clone() })
    }

    pub fn takes_all(&self) -> bool {
        self.selector.is_none() && self.labels.iter().all(String::is_empty)
    }
}

fn fits(wanted: &str, label: &str) -> bool {
    wanted.is_empty() || wanted == label || (wanted == NO_UPSTREAM && label.is_empty())
}

/// Whether the two resources differ only where the second has a placeholder.
fn folds_to(resource: &str, folded: &str) -> bool {
    let own = resource.split('/');
    let folded = folded.split('/');
    own.clone().count() == folded.clone().count()
        && own.zip(folded).all(|(own, folded)| own == folded || folded == PLACEHOLDER)
}
