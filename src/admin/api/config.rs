//! The whole configuration as one document.

use axum::{
    Json,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{
    admin::{
        Problem, Shared, Web,
        events::Transport,
        extract::{Params, entity_tags, etag, expected_revision, parameter, parse_body},
        guard::{User, no_token},
    },
    config::{
        Action, Allocator, Caller, Change, ConfigDuration, ConnectionRule, Document, FlowRule,
        Invalid, Item, Role, Upstream, lint::Finding,
    },
    control::{Applied, Edit, Rejection, Snapshot},
    store::Revision,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Document)]
struct Lists<'a> {
    /// Opaque. It is ignored when a document is applied.
    #[schema(required = false)]
    revision: String,
    #[schema(required = false)]
    upstreams: Vec<&'a Upstream>,
    #[schema(required = false)]
    connection_rules: Vec<&'a ConnectionRule>,
    #[schema(required = false)]
    flow_rules: Vec<&'a FlowRule>,
    #[schema(required = false)]
    allocators: Vec<&'a Allocator>,
    #[schema(required = false)]
    callers: Vec<&'a Caller>,
}

/// Caches the serialised document, so that all requests at one revision share it.
#[derive(Default)]
pub struct DocumentCache(Mutex<Option<(Revision, Bytes)>>);

impl DocumentCache {
    fn get(&self, Snapshot { revision, config, .. }: &Snapshot) -> serde_json::Result<Bytes> {
        let mut cached = self.0.lock();
        if let Some((_, json)) = cached.as_ref().filter(|(of, _)| of == revision) {
            return Ok(json.clone());
        }
        let json = Bytes::from(serde_json::to_vec(&Lists {
            revision: revision.to_string(),
            upstreams: config.upstreams().map(AsRef::as_ref).collect(),
            connection_rules: config.connection_rules().map(AsRef::as_ref).collect(),
            flow_rules: config.flow_rules().map(AsRef::as_ref).collect(),
            allocators: config.allocators().map(AsRef::as_ref).collect(),
            callers: config.callers().map(AsRef::as_ref).collect(),
        })?);
        *cached = Some((revision.clone(), json.clone()));
        Ok(json)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LongPoll {
    /// Hold the request while this is the latest revision.
    after: Option<String>,
    /// For how long: 30s by default, and at most 5m.
    wait: Option<String>,
}

impl LongPoll {
    const WAIT: ConfigDuration = ConfigDuration::seconds(30);
    const MAX_WAIT: ConfigDuration = ConfigDuration::minutes(5);

    /// A follower that has no configuration yet sends an empty `after`.
    fn read(&self) -> Result<(Option<Revision>, ConfigDuration), Invalid> {
        let wait = self.wait.as_ref().map_or(Ok(Self::WAIT), |text| parameter("wait", text))?;
        if wait > Self::MAX_WAIT {
            return Err(Invalid::field("wait", format!("must be at most {}", Self::MAX_WAIT)));
        }
        if self.wait.is_some() && self.after.is_none() {
            return Err(Invalid::field("wait", "needs after=REVISION beside it"));
        }
        let after = self.after.as_ref().filter(|text| !text.is_empty());
        Ok((after.map(|text| parameter("after", text)).transpose()?, wait))
    }
}

/// Read the configuration, or wait for it to change. It holds no secrets.
#[utoipa::path(get, path = "/api/v1/config", tag = "config", operation_id = "read_config",
    params(LongPoll, ("If-None-Match" = Option<String>, Header, nullable = false)),
    responses((status = 200, description = "The document", body = Lists), (status = 304, description = "Unchanged")))]
pub async fn read(
    web: Shared,
    user: User,
    Params(poll): Params<LongPoll>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (after, wait) = poll.read()?;
    let cached = entity_tags(&headers, header::IF_NONE_MATCH);
    for seen in after.clone().into_iter().chain(cached.first().and_then(|tag| tag.parse().ok())) {
        web.control.reach(&seen).await?;
    }
    if let Some(after) = &after
        && wait > ConfigDuration::ZERO
        && *after == web.control.snapshot().revision
    {
        hold(&web, &user, after, wait).await?;
    }
    let snapshot = web.control.snapshot();
    let revision = &snapshot.revision;
    if after.as_ref() == Some(revision) || cached.contains(&revision.to_string()) {
        return Ok((StatusCode::NOT_MODIFIED, etag(revision)).into_response());
    }
    let json = web
        .document
        .get(&snapshot)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok((etag(revision), [(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// Waits until the revision changes, `wait` passes, the token is revoked or the server stops.
async fn hold(
    web: &Web,
    user: &User,
    after: &Revision,
    wait: ConfigDuration,
) -> Result<(), Problem> {
    let _permit = web.subscriber_limit.take(&web.telemetry, Transport::LongPoll)?;
    let has_ended = || web.auth.bearer(user.credential).is_none();
    let mut snapshots = web.control.subscribe();
    tokio::select! {
        _ = snapshots.wait_for(|snapshot| snapshot.revision != *after || has_ended()) => {}
        () = tokio::time::sleep(wait.duration()) => {}
        () = web.stopping() => {}
    }
    if has_ended() { Err(no_token()) } else { Ok(()) }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Also delete what the document leaves out.
    #[serde(default)]
    prune: bool,
    /// Change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// What applying a document, a rollback or a revert did, or would do.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub revision: String,
    pub changes: Vec<Changed>,
    /// What may not do what it seems to.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Warning {
    /// As in routes, such as `flow-rules`.
    pub kind: String,
    pub name: String,
    /// Within the item.
    pub field: String,
    pub message: String,
}

impl From<Finding> for Warning {
    fn from(Finding { kind, name, error, .. }: Finding) -> Self {
        let kind = kind.slug().into();
        let name = name.to_string();
        let field = error.field();
        Self { kind, name, field, message: error.message }
    }
}

impl From<Applied> for Difference {
    fn from(Applied { revision, changes, warnings }: Applied) -> Self {
        Self {
            revision: revision.to_string(),
            changes: changes.iter().map(Changed::from).collect(),
            warnings: warnings.into_iter().map(Warning::from).collect(),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Changed {
    pub action: Action,
    /// As in routes, such as `flow-rules`.
    pub kind: String,
    pub name: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl From<&Change> for Changed {
    fn from(change: &Change) -> Self {
        let [before, after] =
            [&change.before, &change.after].map(|item| item.as_ref().map(Item::to_json));
        Self {
            action: change.action(),
            kind: change.kind.slug().into(),
            name: change.name.to_string(),
            before,
            after,
        }
    }
}

/// Add and update items, all in one revision.
#[utoipa::path(post, path = "/api/v1/config", tag = "config", operation_id = "apply_config", 
    params(Options, ("If-Match" = Option<String>, Header, nullable = false, description = "The revision taken to be the latest")),
    request_body = Lists, responses((status = 200, description = "The difference", body = Difference)))]
pub async fn apply(
    web: Shared,
    user: User,
    Params(Options { prune, dry_run }): Params<Options>,
    request: Request,
) -> Result<Json<Difference>, Problem> {
    if user.author.role == Role::Viewer {
        return Err(Rejection::Forbidden { role: Role::Viewer, noun: "item" }.into());
    }
    let expect = expected_revision(request.headers());
    let document = parse_body(&web, request, |fields| Document::read(&fields)).await?;
    let edit = Edit::Apply { document, prune, expect, dry_run };
    Ok(Json(web.submit(&user.author, edit).await?.into()))
}
