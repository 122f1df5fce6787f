//! What admission needs to know of a request, noted in its call before its headers are changed.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, Method, header};
use hyper::body::{Body as _, Incoming};

use super::{Egress, Failure, Target, read_ahead::ReadAhead};
use crate::{
    admission::{Body, RequestValues},
    config::{ConfigDuration, Upstream, Vendor, VendorCall, headers::linear_get},
    limiter::Nanos,
    upstream::Upload,
    vendors,
};

const MAX_WAIT: HeaderName = HeaderName::from_static("outweir-max-wait");
const LONGEST_MAX_WAIT: ConfigDuration = ConfigDuration::minutes(60);
/// Where clients say how long they will wait, with the nanoseconds in their unit.
static DEADLINES: [(HeaderName, f64); 3] = [
    (HeaderName::from_static("x-stainless-read-timeout"), 1e9),
    (HeaderName::from_static("x-stainless-timeout"), 1e9),
    (HeaderName::from_static("x-envoy-expected-rq-timeout-ms"), 1e6),
];

impl Egress {
    /// The body is read ahead only if a rule or the vendor's budgets need it.
    pub(super) async fn inspect(
        &self,
        target: &mut Target<'_>,
        resource: String,
        headers: &HeaderMap,
        body: Incoming,
    ) -> Result<Upload, Failure> {
        let settings = target.vendor_settings();
        let known = self.engine.known_of(&target.call.origin);
        let vendor = match settings.map_or(Vendor::Auto, |upstream| upstream.vendor) {
            Vendor::Auto => known.vendor,
            chosen => chosen,
        };
        let has_body = !body.is_end_stream();
        let is_post = has_body && vendor != Vendor::None && target.call.method == Method::POST;
        let content_type = is_post.then(|| headers.get(header::CONTENT_TYPE)?.to_str().ok());
        let content_type = content_type.flatten().unwrap_or_default();
        let is_json = content_type.contains("json");
        let for_vendor = is_post
            && (vendors::wants_body(vendor, &target.call) || (is_json && known.pauses_by_model));
        let is_form = for_vendor
            && content_type.starts_with("multipart/form-data")
            && vendors::is_model_api(&target.call);
        let for_rule = has_body && target.matched.reads_body();
        let (upload, model) = if for_rule || for_vendor {
            let ahead = Box::pin(ReadAhead::read(body, headers, &self.read_ahead, is_form)).await?;
            if for_rule && ahead.is_crowded_out {
                return Err(Failure::NoMemory);
            }
            target.read_values(headers, ahead.body())?;
            let model = match ahead.body() {
                Body::Json(bytes) if is_form => vendors::model_in_form(bytes),
                Body::Json(bytes) if for_vendor => vendors::model_call(bytes),
                _ => None,
            };
            (ahead.into_upload(), model)
        } else {
            target.read_values(headers, Body::Other)?;
            (Upload::new(body), None)
        };
        if vendor == Vendor::None {
            return Ok(upload);
        }
        let budget_wait = settings.map_or(Upstream::DEFAULT_BUDGET_WAIT, |it| it.budget_wait);
        let conditions = [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];
        target.call.vendor = Some(Arc::new(VendorCall {
            vendor,
            origin: target.call.origin.clone(),
            caller: target.call.caller.clone(),
            account: 0,
            resource,
            uri: target.uri.clone(),
            is_conditional: headers.keys().any(|name| conditions.contains(name)),
            model,
            may_hide_model: is_json && !for_vendor,
            max_wait: (target.call.max_wait.unwrap_or(budget_wait.nanos()))
                .min(target.call.patience.unwrap_or(u64::MAX)),
            route: Default::default(),
            keys: Default::default(),
        }));
        Ok(upload)
    }
}

fn max_wait(headers: &HeaderMap) -> Result<Option<ConfigDuration>, Failure> {
    let Some(value) = linear_get(headers, &MAX_WAIT).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let wait = value.to_str().ok().and_then(|text| text.parse().ok());
    wait.filter(|wait| *wait <= LONGEST_MAX_WAIT).map(Some).ok_or(Failure::BadMaxWait)
}

impl<'a> Target<'a> {
    /// The upstream whose `vendor`, `budget_wait` and `account_headers` hold for the call.
    fn vendor_settings(&self) -> Option<&'a Upstream> {
        self.upstream.or_else(|| self.rules.upstream_for_budgets(&self.call))
    }

    pub(super) fn read_values(
        &mut self,
        headers: &HeaderMap,
        body: Body<'_>,
    ) -> Result<(), Failure> {
        let values = RequestValues { headers, query: self.uri.query(), body };
        self.matched.read_keys(&mut self.call, &values);
        self.call.patience = DEADLINES.iter().find_map(|(name, unit)| {
            let time = linear_get(headers, name)?
                .to_str()
                .ok()?
                .parse::<f64>()
                .ok()
                .filter(|time| *time > 0.0)?;
            Some((time * unit) as Nanos)
        });
        self.call.max_wait = max_wait(headers)?.map(ConfigDuration::nanos);
        Ok(self.matched.read_costs(&mut self.call, &values)?)
    }

    /// `headers` are those that the vendor will see.
    pub(super) fn read_credential(&mut self, headers: &HeaderMap) {
        let Some(mut sent) = self.call.vendor.take() else { return };
        let fingerprints = self.rules.fingerprints;
        let settings = self.vendor_settings();
        let call = Arc::make_mut(&mut sent);
        call.account = fingerprints.of_account(headers, self.uri.query(), self.upstream, settings);
        fingerprints.classify(&self.call, call);
        self.call.vendor = Some(sent);
    }
}
