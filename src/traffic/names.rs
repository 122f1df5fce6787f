//! What pages call origins and resources: by their upstream, wherever there is one.

use super::{UNROUTED, series_key::split_resource};
use crate::{
    config::{Config, Item, Kind},
    metrics::OTHER,
};

const UNROUTED_NAME: &str = "No such upstream, or caller turned away";

/// The names of the upstreams on an origin, or else the origin.
pub fn origin_name(origin: &str, config: &Config) -> String {
    const MOST_NAMED: usize = 3;
    let upstreams = config.upstreams().filter(|it| it.url.origin().as_str() == origin);
    let names: Vec<&str> = upstreams.map(|upstream| &*upstream.name).collect();
    match names.len() {
        0 => destination_name(origin, ""),
        1..=MOST_NAMED => names.join(", "),
        all => format!("{} and {} more", names[..MOST_NAMED].join(", "), all - MOST_NAMED),
    }
}

/// The upstream's name or, for calls that have none, their origin.
pub fn destination_name(origin: &str, upstream: &str) -> String {
    match (origin, upstream) {
        (UNROUTED, "") => UNROUTED_NAME,
        (OTHER, "") => "Other origins",
        (origin, "") => origin,
        (_, upstream) => upstream,
    }
    .to_owned()
}

/// The method and the gateway's route, such as `GET /github/users/{id}`, or the URL of a resource
/// that has no upstream.
pub fn resource_name(upstream: &str, resource: &str, config: &Config) -> String {
    let Some([method, origin, path]) = split_resource(resource) else {
        return match (resource, upstream) {
            (UNROUTED, "") => UNROUTED_NAME.into(),
            (UNROUTED, upstream) => format!("Turned away from {upstream}"),
            (OTHER, "") => "Other resources".into(),
            (OTHER, upstream) => format!("Other resources of {upstream}"),
            _ => resource.into(),
        };
    };
    if upstream.is_empty() {
        return format!("{method} {origin}{path}");
    }
    if path.is_empty() {
        return format!("{method} {upstream}");
    }
    let below_url = match config.get(Kind::Upstream, upstream) {
        Some(Item::Upstream(it)) => strip_base(path, it.url.canonical_path()),
        _ => None,
    };
    format!("{method} /{upstream}{}", below_url.unwrap_or(path))
}

/// What follows `base` in a resource's path, where a placeholder may stand for any segment.
fn strip_base<'a>(path: &'a str, base: &str) -> Option<&'a str> {
    let mut rest = path;
    for wanted in base.split('/').skip(1) {
        let below = rest.strip_prefix('/')?;
        let (segment, after) = below.split_at(below.find('/').unwrap_or(below.len()));
        if segment != wanted && !segment.starts_with('{') {
            return None;
        }
        rest = after;
    }
    Some(rest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Upstream;

    #[test]
    fn things_are_named_by_their_upstream_and_only_otherwise_by_their_origin() {
        let upstream = Upstream::read(&json!({"name": "a", "url": "https://a.test/shops/4711"}));
        let config: Config = [Item::Upstream(upstream.unwrap().into())].into_iter().collect();
        for (upstream, resource, name) in [
            ("a", "GET:https://a.test/shops/{id}/items/{id}", "GET /a/items/{id}"),
            ("a", "GET:https://a.test/shops/{id}", "GET /a"),
            ("a", "GET:https://before.test/v1/items", "GET /a/v1/items"),
            ("deleted", "PUT:https://d.test/", "PUT /deleted/"),
            ("a", "CONNECT:https://a.test", "CONNECT a"),
            ("a", OTHER, "Other resources of a"),
            ("", "GET:http://b.test:81/x", "GET http://b.test:81/x"),
        ] {
            assert_eq!(resource_name(upstream, resource, &config), name);
        }
        let names = ["https://a.test", "https://b.test"].map(|it| origin_name(it, &config));
        assert_eq!(names, ["a", "https://b.test"]);
    }
}
