//! Indexes for the lint checks. Each is built on first use, and is reused for later versions of the
//! configuration until an item of its kind changes.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::{Arc, OnceLock},
};

use super::similar::SimilarNames;
use crate::config::{Config, Item, Kind, Origin, Segment, Template, Upstream};

#[derive(Clone, Debug, Default)]
pub struct Indexes {
    upstream_names: Arc<OnceLock<SimilarNames>>,
    upstream_urls: Arc<OnceLock<UpstreamUrls>>,
    caller_names: Arc<OnceLock<SimilarNames>>,
}

impl Indexes {
    pub fn forget(&mut self, changed: Kind) {
        match changed {
            Kind::Upstream => {
                self.upstream_names = Arc::default();
                self.upstream_urls = Arc::default();
            }
            Kind::Caller => self.caller_names = Arc::default(),
            Kind::ConnectionRule | Kind::FlowRule | Kind::Allocator => {}
        }
    }
}

impl Config {
    pub(super) fn upstream_names(&self) -> &SimilarNames {
        self.indexes.upstream_names.get_or_init(|| self.similar_names(Kind::Upstream))
    }

    pub(super) fn caller_names(&self) -> &SimilarNames {
        self.indexes.caller_names.get_or_init(|| self.similar_names(Kind::Caller))
    }

    pub(super) fn upstream_urls(&self) -> &UpstreamUrls {
        self.indexes.upstream_urls.get_or_init(|| {
            let mut urls = UpstreamUrls::default();
            for upstream in self.upstreams() {
                let origin = upstream.url.origin();
                let path = upstream.url.canonical_path();
                urls.by_host.entry(origin.host().into()).or_insert_with(|| upstream.clone());
                let paths = urls.by_origin.entry(origin.clone()).or_default();
                paths.entry(format!("{path}/")).or_insert_with(|| upstream.clone());
            }
            urls
        })
    }

    fn similar_names(&self, kind: Kind) -> SimilarNames {
        SimilarNames::new(self.list(kind).map(Item::name).cloned().collect())
    }
}

/// Where several upstreams share a key, the index holds the first by name.
#[derive(Debug, Default)]
pub(super) struct UpstreamUrls {
    by_host: HashMap<String, Arc<Upstream>>,
    /// Upstreams by origin and then by path, with a trailing slash.
    by_origin: HashMap<Origin, BTreeMap<String, Arc<Upstream>>>,
}

impl UpstreamUrls {
    pub fn on_host(&self, host: &str) -> Option<&Upstream> {
        self.by_host.get(host).map(AsRef::as_ref)
    }

    pub fn on_origin(&self, origin: &Origin) -> Option<&Upstream> {
        self.by_origin.get(origin)?.values().next().map(AsRef::as_ref)
    }

    /// Whether a call to some upstream could be under this path, compared up to its first `{name}`.
    pub fn may_reach(&self, origin: &Origin, path: &Template) -> bool {
        let Some(bases) = self.by_origin.get(origin) else { return false };
        let mut prefix = String::from("/");
        for segment in path.segments() {
            match segment {
                _ if bases.contains_key(&prefix) => return true,
                Segment::Literal(text) => prefix += &format!("{text}/"),
                Segment::Any(_) => break,
            }
        }
        let mut from_prefix = bases.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        from_prefix.next().is_some_and(|(base, _)| base.starts_with(&prefix))
    }
}
