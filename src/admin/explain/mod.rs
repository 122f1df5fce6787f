//! Answers "Why was this refused?" by listing everything that could govern a call, and what each
//! would do with it now.
//!
//! The gateway's own code resolves the call. Nothing is sent, reserved or counted.

mod access;
mod pauses;
mod rules;
mod spelling;
mod variants;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::spelling::{Spelled, read_call};
use super::Web;
use crate::{
    config::{Call, Config, Identity, Invalid, Kind, Name, Upstream, write_resource},
    routing::{Body, RequestValues, Rules},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// The vendor's URL, the gateway's under any of its names, `/UPSTREAM/…`, a resource such as
    /// `GET:https://…`, or a name. A URL meets the rules of every upstream that it lies under.
    pub url: String,
    /// `GET` if absent; `CONNECT` for a tunnel.
    pub method: Option<String>,
    pub caller: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Explanation {
    pub resource: String,
    pub upstream: Option<Name>,
    /// Every upstream that the call may be to.
    pub upstreams: Vec<Name>,
    /// The rule with the tightest cap, or null if no rule caps the call.
    pub connection_rule: Option<Name>,
    /// That rule's cap, or null.
    pub max_connections: Option<u64>,
    /// Those that match the call as it was given.
    pub flow_rules: Vec<Name>,
    /// All that could apply, with what would refuse the call first.
    pub checks: Vec<Check>,
    /// Doubts about the question itself.
    pub notes: Vec<String>,
}

/// One thing that the call has to pass.
#[derive(Serialize, ToSchema)]
pub struct Check {
    pub kind: CheckKind,
    /// Of the rule, the upstream or the allocator; a pause's budget `id`.
    pub name: String,
    pub now: Effect,
    /// What must also be so for it to apply, which the question does not say.
    pub condition: Option<String>,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    Gateway,
    Credential,
    FlowRule,
    Pause,
    ConnectionRule,
    Stamp,
    Journal,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Refuses,
    Waits,
    Passes,
}

/// The call to explain, and the state that it is evaluated against.
struct Inquiry<'a> {
    web: &'a Web,
    config: &'a Config,
    rules: &'a Arc<Rules>,
    call: &'a Call,
    query: Option<&'a str>,
    has_method: bool,
    /// The upstreams whose routes could carry the call.
    upstreams: Vec<&'a Upstream>,
}

pub fn answer(web: &Web, question: &Question) -> Result<Explanation, Invalid> {
    let config = web.control.snapshot().config;
    let rules = Arc::clone(&web.engine.rules());
    let Spelled { mut call, query, is_name, has_method, mut notes } =
        read_call(web, &config, &rules, question)?;
    if let Some(name) = question.caller.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
        call.caller = identify(web, &config, name, &mut notes);
    }
    let values = RequestValues { headers: &Default::default(), query, body: Body::Other };
    rules.matching_any_caller(&call).read_keys(&mut call, &values);

    let matched = rules.matching(&call);
    let upstream = call.upstream.as_ref().and_then(|name| rules.upstream(name)).map(AsRef::as_ref);
    let on_origin = rules.upstreams_on(&call.origin).iter().map(AsRef::as_ref);
    let upstreams = match call.is_routed {
        true => Vec::from_iter(upstream),
        false => on_origin.filter(|upstream: &&Upstream| upstream.url.covers(&call)).collect(),
    };
    let inquiry =
        Inquiry { web, config: &config, rules: &rules, call: &call, query, has_method, upstreams };
    let mut checks = inquiry.flow_rules();
    let mut resource = String::new();
    let connection_rule = matched.tightest_cap().filter(|_| !is_name);
    if is_name {
        resource.extend(call.names.iter().map(|name| format!("resource:{name}")));
    } else {
        write_resource(&mut resource, &call, upstream, matched.keyed_segments());
        checks.splice(0..0, inquiry.access());
        checks.extend(inquiry.pauses(&resource));
        checks.extend(inquiry.connection_rules(&matched));
    }
    checks.sort_by_key(|check| (check.now, check.condition.is_some()));
    Ok(Explanation {
        resource,
        upstream: call.upstream.clone(),
        upstreams: inquiry.upstreams.iter().map(|upstream| upstream.name.clone()).collect(),
        connection_rule: connection_rule.map(|rule| rule.name.clone()),
        max_connections: connection_rule.map(|rule| rule.max_connections),
        flow_rules: matched.flow_rules().map(|rule| rule.name.clone()).collect(),
        checks,
        notes,
    })
}

fn identify(web: &Web, config: &Config, name: &str, notes: &mut Vec<String>) -> Identity {
    if let Some(caller) = config.get(Kind::Caller, name) {
        return Identity::Known(caller.name().clone());
    }
    let meant = web.control.lint(config).caller_like(name);
    let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
    notes.push(format!(
        "no caller is named {name}, so it counts as a name that a call declares{hint}"
    ));
    Identity::Declared(name.into())
}

/// A wait of up to a second is given in milliseconds.
fn wait_in_words(wait: crate::limiter::Duration) -> String {
    let ms = wait.as_nanos().div_ceil(1_000_000);
    let rounded = if ms < 1000 { ms } else { ms.next_multiple_of(1000) };
    humantime::format_duration(std::time::Duration::from_millis(rounded)).to_string()
}
