//! Parses a call that was pasted from a log, a page or source code into the call that rules see.

use http::Method;
use url::Url;

use super::Question;
use crate::{
    admin::Web,
    config::{Call, Config, Invalid, Origin, Scheme, Scope, Selector},
    routing::{Rules, Unroutable},
    upstream::is_public,
};

pub struct Spelled<'a> {
    pub call: Call,
    pub query: Option<&'a str>,
    /// Whether the call is known only by a name in `Outweir-Resource`, and so has no URL.
    pub is_name: bool,
    /// A call without a method is treated as a GET, but may have any method.
    pub has_method: bool,
    pub notes: Vec<String>,
}

pub fn read_call<'a>(
    web: &Web,
    config: &Config,
    rules: &Rules,
    question: &'a Question,
) -> Result<Spelled<'a>, Invalid> {
    let mut notes = Vec::new();
    let (own_method, text) = find_call(&question.url);
    let text = text.split('#').next().unwrap_or_default();
    let (text, query) = text.split_once('?').map_or((text, None), |(it, query)| (it, Some(query)));
    let is_rule = config.upstream(text).is_none() && !is_resource_name(text, config);
    let selector = config.flow_rule(text).filter(|_| is_rule).map(|rule| {
        notes.push(format!(
            "{text} is a rule, so this is a call to {}, which it matches",
            rule.selector
        ));
        rule.selector.to_string()
    });
    let (marked_method, target) = split_method(selector.as_deref().unwrap_or(text));
    let own_method = marked_method.or(own_method);
    let given = question.method.as_deref().map(str::trim).filter(|method| !method.is_empty());
    let has_method = own_method.or(given).is_some();
    let method: Method = (own_method.or(given).unwrap_or("GET").to_ascii_uppercase().parse())
        .map_err(|_| Invalid::field("method", "must be a word such as POST"))?;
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
            let forms =
                "must be a URL, /UPSTREAM/path, or the name of an upstream, a resource or a rule";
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

/// The method and the target in a request line, a log's line or a `curl` command.
fn find_call(pasted: &str) -> (Option<&str>, &str) {
    let words = pasted.split_whitespace().map(|word| word.trim_matches(['"', '\'', '<', '>', '`']));
    let words: Vec<_> = words.collect();
    let is_method = |word: &&str| {
        let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT"];
        methods.iter().any(|method| method.eq_ignore_ascii_case(word))
    };
    let sends_body = words
        .iter()
        .any(|word| ["-d", "-F", "--json"].contains(word) || word.starts_with("--data"));
    let method = words.iter().map(|word| word.trim_start_matches("-X")).find(is_method);
    let target = words.iter().find(|word| word.starts_with('/') || word.contains("://"));
    let other = words.iter().find(|word| !is_method(word) && **word != "curl");
    match words[..] {
        [only] => (None, only),
        _ => (method.or(sends_body.then_some("POST")), target.or(other).unwrap_or(&"")),
    }
}

/// Splits `GET:https://…`, which is how the console writes a resource.
fn split_method(text: &str) -> (Option<&str>, &str) {
    let is_target =
        |rest: &str| !rest.starts_with("//") && (rest.starts_with('/') || rest.contains("://"));
    match text.split_once(':') {
        Some((word, rest))
            if word.bytes().all(|it| it.is_ascii_alphabetic()) && is_target(rest) =>
        {
            (Some(word), rest)
        }
        _ => (None, text),
    }
}

/// A bare name is a resource name only if a rule uses it and no upstream has it.
fn is_resource_name(target: &str, config: &Config) -> bool {
    let names_it = |selector: &Selector| matches!(&selector.scope, Scope::Named(name) | Scope::Resource(name) if **name == *target);
    let is_in_rule = || config.flow_rules().any(|rule| names_it(&rule.selector));
    target.starts_with("resource:") || (config.upstream(target).is_none() && is_in_rule())
}

/// Chooses the scheme for a host given without one, as the gateway does for tunnels.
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
    // The URL parser would resolve dot segments, but the gateway evaluates them as written.
    let path = url.match_indices('/').nth(2).map_or("/", |(start, _)| &url[start..]);
    if let Some(route) = web.control.gateway.route_of(&origin, path, config) {
        return format!("/{}", route.trim_start_matches('/'));
    }
    if rules.mentions(&origin) || rules.route(path).is_err() {
        return url;
    }
    // A mapped port or a service name may lead to the gateway without the gateway knowing it.
    let is_public = origin.ip().map_or_else(|| origin.host().contains('.'), is_public);
    if is_public {
        notes
            .push(format!("{origin} is taken for a vendor; if it is this gateway, ask for {path}"));
        return url;
    }
    notes.push(format!("{origin} is taken for this gateway, since the path names an upstream"));
    path.to_owned()
}
