//! Selectors that match none of the calls that their author meant.

use http::Method;
use percent_encoding::percent_decode_str;

use super::{
    Fault, GatewayAddress, Lint, Report,
    Severity::{Error, Warning},
    gateway_address::starts_with_upstream,
    key,
};
use crate::config::{Kind, Name, Origin, Scheme, Scope, Segment, Selector, Template};

const USUAL_METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];
/// Real HTTP methods that are one letter away from a common one.
const RARE_METHODS: [&str; 1] = ["TRACK"];

impl Lint<'_> {
    pub(super) fn check_selector(&self, field: &str, selector: &Selector, report: &mut Report) {
        let takes_names = report.item.kind() == Kind::FlowRule;
        let in_scope = match &selector.scope {
            Scope::Named(name) => self.check_bare_name(name),
            Scope::Origin(origin) => self.check_url(origin, selector, takes_names),
            Scope::Everything | Scope::Resource(_) | Scope::Subdomains(_) => None,
        };
        let in_method = selector.method.as_ref().and_then(check_method);
        for fault in [in_method, in_scope, check_path(&selector.path)].into_iter().flatten() {
            report.add(vec![key(field)], &selector.to_string(), fault);
        }
    }

    fn check_bare_name(&self, name: &Name) -> Option<Fault> {
        if self.config.upstream(name).is_some() {
            return None;
        }
        let as_resource = format!("for a name sent in Outweir-Resource, write resource:{name}");
        if let Some(upstream) = self.config.upstream_urls().on_host(&name.to_ascii_lowercase()) {
            let meant = &upstream.name;
            let origin = upstream.url.origin();
            let why = format!("{name} is the host of upstream {meant}, and no call has that name");
            return Some(Fault(Error, format!("{why}; write {meant}, or {origin}")));
        }
        if let Some(meant) = self.upstream_like(name) {
            let why = format!("no upstream is named {name}");
            return Some(Fault(Error, format!("{why}; write {meant} or, {as_resource}")));
        }
        let fix = match looks_like_host(name) {
            true => format!("for the host, write https://{name}"),
            false if self.knows_all_items() => "create the upstream".into(),
            false => return None,
        };
        let why = "so this matches only calls that send that name in Outweir-Resource";
        let message =
            format!("no upstream is named {name}, {why}; {fix}, or write resource:{name}");
        Some(Fault(Warning, message))
    }

    fn check_url(&self, origin: &Origin, selector: &Selector, takes_names: bool) -> Option<Fault> {
        let urls = self.config.upstream_urls();
        let path = selector.path.to_string();
        if let Some(first) = urls.on_origin(origin).filter(|_| !self.is_gateway(origin, &path)) {
            let name = &first.name;
            let url = &first.url;
            return (self.knows_all_items() && !urls.may_reach(origin, &selector.path)).then(
                || {
                    let why =
                        format!("lies outside upstream {name}, so only proxy calls can match");
                    Fault(Warning, format!("{why}; that upstream's URLs begin with {url}"))
                },
            );
        }
        let gateway = self.gateway.unwrap_or(&GatewayAddress::DEFAULT);
        if let Some(route) = gateway.route_of(origin, &path, self.config) {
            let fix = self.vendor_url_for(route, selector, takes_names);
            return Some(Fault(Error, format!("is the gateway's own address; {fix}")));
        }
        if !self.knows_all_items() {
            let may_be_gateway = origin.is_loopback() && starts_with_upstream(&path, self.config);
            return may_be_gateway.then(|| {
                let fix = self.vendor_url_for(&path, selector, takes_names);
                Fault(Warning, format!("looks like the gateway's own address; {fix}"))
            });
        }
        let other = if origin.scheme() == Scheme::Http { Scheme::Https } else { Scheme::Http };
        let spellings = [
            Origin::of_authority(other, origin.authority()),
            Origin::new(other, origin.host(), Some(origin.port())),
        ];
        let meant = spellings.iter().flatten().find_map(|origin| urls.on_origin(origin));
        let meant = meant.or_else(|| self.config.upstream(origin.host()).map(AsRef::as_ref))?;
        let name = &meant.name;
        let url = &meant.url;
        let why = format!("no upstream is at {origin}, so only proxy calls can match");
        Some(Fault(Warning, format!("{why}; upstream {name} is at {url}")))
    }

    /// Suggests a selector to replace a route such as `POST /payments/charges`, which is not one.
    pub fn url_for_route(&self, text: &str, takes_names: bool) -> Option<String> {
        let text = text.trim();
        let (method, route) = match text.split_once([' ', ':']) {
            Some((method, route)) if USUAL_METHODS.contains(&method) => {
                (Some(method), route.trim())
            }
            _ => (None, text),
        };
        let written = self.selector_for(method.filter(|_| takes_names), route, takes_names)?;
        (written != text).then_some(written)
    }

    /// `None` if the route names no upstream.
    fn selector_for(&self, method: Option<&str>, route: &str, takes_names: bool) -> Option<String> {
        let route = route.trim_start_matches('/');
        let (name, rest) = route.split_at(route.find('/').unwrap_or(route.len()));
        let url = &self.config.upstream(name)?.url;
        if rest.is_empty() && method.is_none() && takes_names {
            return Some(name.into());
        }
        let method = method.map(|method| format!("{method}:")).unwrap_or_default();
        Some(format!("{method}{}{}{rest}", url.origin(), url.prefix()))
    }

    fn vendor_url_for(&self, route: &str, selector: &Selector, takes_names: bool) -> String {
        let method = selector.method.as_ref().map(Method::as_str);
        let any = if takes_names {
            "an upstream's name, or the vendor's URL"
        } else {
            "the vendor's URL"
        };
        let written = self.selector_for(method, route, takes_names).unwrap_or_else(|| any.into());
        format!("a rule matches where a call goes, so write {written}")
    }
}

fn check_method(method: &Method) -> Option<Fault> {
    let written = method.as_str();
    if USUAL_METHODS.contains(&written) || RARE_METHODS.contains(&written) {
        return None;
    }
    if matches!(written, "ANY" | "ALL") {
        let message = format!("{written} is no method; to match every method, leave it out");
        return Some(Fault(Error, message));
    }
    let is_typo_of = |usual: &&str| {
        let allowed = if usual.len() >= 6 { 2 } else { 1 };
        strsim::damerau_levenshtein(written, usual) <= allowed
            || (written.len() >= 3 && usual.starts_with(written))
    };
    let meant = USUAL_METHODS.into_iter().find(is_typo_of)?;
    Some(Fault(Error, format!("{written} is no method; write {meant}")))
}

fn looks_like_host(name: &str) -> bool {
    const ENDINGS: [&str; 9] = ["com", "net", "org", "io", "ai", "dev", "co", "internal", "local"];
    let ending = name.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
    ending.is_some_and(|ending| ENDINGS.contains(&&*ending))
        || name.parse::<std::net::IpAddr>().is_ok()
}

/// Other tools write a parameter as `:id` or `<id>`.
fn check_path(path: &Template) -> Option<Fault> {
    path.segments().iter().find_map(|segment| {
        let Segment::Literal(text) = segment else { return None };
        let text = percent_decode_str(text).decode_utf8_lossy();
        let name = text.strip_prefix(':').or_else(|| text.strip_prefix('<')?.strip_suffix('>'))?;
        let name: Name = name.parse().ok()?;
        let message = format!("{text} matches only itself; for any one segment, write {{{name}}}");
        Some(Fault(Warning, message))
    })
}
