//! From a call as people copy it, out of a log, a page or their code, to the call that rules see.

use http::Method;
use url::Url;

use super::Question;
use crate::{
    engine::{Rules, Unroutable},
    model::{Call, Config, Invalid, Origin, Scheme, Scope, Selector},
    pool::is_public,
    web::Web,
};

pub struct Spelled<'a> {
    pub call: Call,
    pub query: Option<&'a str>,
    /// Whether it is known only by a name in `Outweir-Resource`, and so has no URL.
    pub is_name: bool,
    /// Without one it is taken for a GET, but may be any.
    pub has_method: bool,
    pub notes: Vec<String>,
}

pub fn read_call<'a>(
    web: &Web,
    config: &Config,
    rules: &Rules,
    question: &'a Question,
) -> Result<Spelled<'a>, Invalid> {
    let text = question.url.trim().trim_matches(['"', '\'']).split('#').next().unwrap_or_default();
    let (text, query) = match text.split_once('?') {
        Some((text, query)) => (text, query.split(' ').next()),
        None => (text, None),
    };
    let (own_method, target) = split_method(text);
    let given = question.method.as_deref().map(str::trim).filter(|method| !method.is_empty());
    let has_method = own_method.or(given).is_some();
    let method: Method = (own_method.or(given).unwrap_or("GET").to_ascii_uppercase().parse())
        .map_err(|_| Invalid::field("method", "must be a word such as POST"))?;
    let mut notes = Vec::new();
    let wrong = |why: String| Invalid::field("url", why);
    let lint = web.control.lint(config);

    if is_resource_name(target, config) {
        let call = Call { method, ..rules.locate_resource(target).map_err(wrong)? };
        return Ok(Spelled { call, query, is_name: true, has_method, notes });
    }
    let target = match target.split('/').next().unwrap_or_default() {
        "" => target.to_owned(),
        first if config.upstream(first).is_some() => format!("/{target}"),
        _ if target.contains("://") => route_or_url(web, config, rules, target.into(), &mut notes),
        word if !word.contains(['.', ':']) && word != "localhost" => {
            let hint = lint.upstream_like(word).map(|meant| format!("; did you mean {meant}?"));
            let forms = "must be a URL, /UPSTREAM/path, or a name that an upstream or a rule has";
            return Err(wrong(format!("{forms}{}", hint.unwrap_or_default())));
        }
        host => route_or_url(
            web,
            config,
            rules,
            format!("{}://{target}", scheme_of(host, rules)),
            &mut notes,
        ),
    };
    if let Some(Err(Unroutable::UnknownUpstream(Some(name)))) =
        target.starts_with('/').then(|| rules.route(&target))
    {
        let hint = lint.upstream_like(&name).map(|meant| format!("; did you mean {meant}?"));
        let why =
            format!("names no upstream, so the gateway answers 404{}", hint.unwrap_or_default());
        return Err(wrong(why));
    }
    let call = rules.locate(method, &target).map_err(wrong)?;
    Ok(Spelled { call, query, is_name: false, has_method, notes })
}

/// `GET:https://…` as the console writes it, or `GET /path` as logs do.
fn split_method(text: &str) -> (Option<&str>, &str) {
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(0));
    let target = match rest.strip_prefix(':') {
        Some(url) if url.starts_with("//") => None,
        Some(url) => Some(url.trim()).filter(|it| it.starts_with('/') || it.contains("://")),
        None => rest.strip_prefix(' ').and_then(|rest| rest.split_whitespace().next()),
    };
    match target.filter(|_| !word.is_empty()) {
        Some(target) => (Some(word), target),
        None => (None, text),
    }
}

/// A bare name is one only if a rule names it and no upstream does.
fn is_resource_name(target: &str, config: &Config) -> bool {
    let names_it = |selector: &Selector| matches!(&selector.scope, Scope::Named(name) | Scope::Resource(name) if **name == *target);
    let is_in_rule = || config.flow_rules().any(|rule| names_it(&rule.selector));
    target.starts_with("resource:") || (config.upstream(target).is_none() && is_in_rule())
}

/// For a host that was given without one, by the gateway's own rule for tunnels.
fn scheme_of(authority: &str, rules: &Rules) -> &'static str {
    let [https, http] = [Scheme::Https, Scheme::Http].map(|it| Origin::of_authority(it, authority));
    match (https, http) {
        (Ok(https), Ok(http)) => rules.likelier_origin(https, http).scheme().as_str(),
        _ => "https",
    }
}

/// The route, if the URL is the gateway's own.
fn route_or_url(
    web: &Web,
    config: &Config,
    rules: &Rules,
    url: String,
    notes: &mut Vec<String>,
) -> String {
    let origin = Url::parse(&url).ok().and_then(|url| Origin::of_url(&url).ok());
    let Some(origin) = origin.filter(|origin| rules.upstreams_on(origin).is_empty()) else {
        return url;
    };
    // The parser would resolve dot segments, which the gateway judges as they are written.
    let path = url.match_indices('/').nth(2).map_or("/", |(start, _)| &url[start..]);
    if let Some(route) = web.control.gateway.route_of(&origin, path, config) {
        return format!("/{}", route.trim_start_matches('/'));
    }
    if rules.mentions(&origin) || rules.route(path).is_err() {
        return url;
    }
    // A mapped port, or a service's name, may lead to the gateway without its knowing.
    let is_public = origin.ip().map_or_else(|| origin.host().contains('.'), is_public);
    if is_public {
        notes
            .push(format!("{origin} is taken for a vendor; if it is this gateway, ask for {path}"));
        return url;
    }
    notes.push(format!("{origin} is taken for this gateway, since the path names an upstream"));
    path.to_owned()
}
