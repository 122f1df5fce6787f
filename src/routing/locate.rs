//! From a route, or a call as people and recordings write it, to the call that rules see.

use std::sync::Arc;

use http::Method;
use url::Url;

use super::Rules;
use crate::config::{Call, Name, Origin, Scheme, Upstream, path};

/// Why a path on the gateway leads nowhere.
#[derive(Debug)]
pub enum Unroutable {
    /// With the name, if it is a valid one.
    UnknownUpstream(Option<Name>),
    ClimbsOut,
}

impl Rules {
    /// `target` is a URL, or a gateway route such as `/UPSTREAM/path`. A URL is a call to every
    /// upstream that it lies under, and takes its resource's name from the nearest.
    pub fn locate(&self, method: Method, target: &str) -> Result<Call, String> {
        let without_query = target.split(['?', '#']).next().unwrap_or_default();
        let call = match without_query.starts_with('/') {
            true => self.locate_route(without_query)?,
            false => self.locate_url(without_query)?,
        };
        Ok(match method {
            Method::CONNECT => Call::tunnel(call.origin),
            _ => Call { method, ..call },
        })
    }

    /// The upstream that `/NAME/rest` names, and the path to send it.
    pub fn route(&self, route: &str) -> Result<(&Arc<Upstream>, String), Unroutable> {
        let route = route.strip_prefix('/').unwrap_or(route);
        let (name, rest) = route.split_at(route.find('/').unwrap_or(route.len()));
        let upstream =
            self.upstream(name).ok_or_else(|| Unroutable::UnknownUpstream(name.parse().ok()))?;
        if path::climbs_out(rest) {
            return Err(Unroutable::ClimbsOut);
        }
        let sent = match rest {
            "" => upstream.url.path().to_owned(),
            rest => [upstream.url.prefix(), rest].concat(),
        };
        Ok((upstream, sent))
    }

    /// A host and port are taken for TLS, unless the configuration knows them only as plain HTTP.
    pub fn likelier_origin(&self, https: Origin, http: Origin) -> Origin {
        if self.mentions(&http) && !self.mentions(&https) { http } else { https }
    }

    fn locate_route(&self, route: &str) -> Result<Call, String> {
        let (upstream, sent) = self.route(route).map_err(|why| match why {
            Unroutable::UnknownUpstream(_) => "names no upstream",
            Unroutable::ClimbsOut => "climbs out of the upstream's url",
        })?;
        Ok(Call::of_path(upstream.url.origin().clone(), &sent, Some(upstream)))
    }

    fn locate_url(&self, text: &str) -> Result<Call, String> {
        let url = Url::parse(text)
            .map_err(|_| "must be a URL such as https://api.example.com/v1, or /UPSTREAM/path")?;
        let origin = Origin::of_url(&url)?;
        let path = path::canonical(url.path());
        // The parser has resolved the dots already, so the written path comes from the text.
        let written = text.match_indices('/').nth(2).map_or("", |(start, _)| &text[start..]);
        Ok(Call {
            upstream: self.upstream_above(&origin, &path).map(|upstream| upstream.name.clone()),
            path: Some(path),
            other_paths: path::other_readings(written),
            ..Call::tunnel(origin)
        })
    }

    /// The upstream with the longest `url` that a canonical path lies under.
    pub fn upstream_above(&self, origin: &Origin, path: &str) -> Option<&Upstream> {
        let on_origin = self.upstreams_by_origin.get(origin)?.iter().rev();
        let above = on_origin.filter(|upstream| upstream.url.is_above(path));
        above.max_by_key(|upstream| upstream.url.canonical_path().len()).map(AsRef::as_ref)
    }

    /// `METHOD:URL`, an upstream's name, or that of work that has no URL, bare or after `resource:`.
    pub fn locate_resource(&self, resource: &str) -> Result<Call, String> {
        if let Some((method, url)) = resource.split_once(':').filter(|(_, url)| url.contains("://"))
        {
            let method = method
                .to_ascii_uppercase()
                .parse()
                .map_err(|_| "must start with a method, such as GET:")?;
            return self.locate(method, url);
        }
        let marked = resource.strip_prefix("resource:");
        let name: Name = marked.unwrap_or(resource).parse().map_err(
            |_| "must be METHOD:URL, such as GET:https://api.example.com/v1, or a bare name",
        )?;
        match self.upstream(&name).filter(|_| marked.is_none()) {
            Some(_) => self.locate(Method::GET, &format!("/{name}")),
            None => Ok(Call {
                method: Method::GET,
                names: vec![name],
                ..Call::tunnel(Origin::new(Scheme::Http, "unnamed.invalid", None)?)
            }),
        }
    }
}
