//! What admission needs to know of a request, noted in its call before its headers are changed.

use http::{HeaderMap, HeaderName, header};
use hyper::body::{Body as _, Incoming};

use super::{Egress, Failure, Target, read_ahead::ReadAhead};
use crate::{
    engine::{Body, RequestValues},
    flow::Nanos,
    model::{HeaderSource, ModelCall, Upstream, Vendor, VendorCall, headers::seldom},
    pool::Upload,
    vendors,
};

/// Where clients say how long they will wait, with the nanoseconds in their unit.
static DEADLINES: [(HeaderName, f64); 3] = [
    (HeaderName::from_static("x-stainless-read-timeout"), 1e9),
    (HeaderName::from_static("x-stainless-timeout"), 1e9),
    (HeaderName::from_static("x-envoy-expected-rq-timeout-ms"), 1e6),
];
static CREDENTIALS: [HeaderName; 5] = [
    header::AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
    HeaderName::from_static("x-goog-api-key"),
    HeaderName::from_static("private-token"),
];
const CREDENTIALS_IN_QUERY: [&str; 5] = ["key", "api_key", "apikey", "access_token", "token"];

impl Egress {
    /// The body is read ahead only if a rule or the vendor's profile needs it.
    pub(super) async fn inspect(
        &self,
        target: &mut Target<'_>,
        headers: &HeaderMap,
        body: Incoming,
    ) -> Result<Upload, Failure> {
        let vendor = match target.upstream.map_or(Vendor::Auto, |upstream| upstream.vendor) {
            Vendor::Auto => self.engine.vendor_of(&target.call.origin),
            chosen => chosen,
        };
        let has_body = !body.is_end_stream();
        let (for_rule, for_vendor) = (
            has_body && target.matched.reads_body(),
            has_body && vendors::wants_body(vendor, &target.call),
        );
        let (upload, model) = if for_rule || for_vendor {
            let ahead = Box::pin(ReadAhead::read(body, headers, &self.read_ahead)).await?;
            if for_rule && ahead.is_crowded_out {
                return Err(Failure::NoMemory);
            }
            target.read_values(headers, ahead.body())?;
            let model = if let (true, Body::Json(bytes)) = (for_vendor, ahead.body()) {
                vendors::model_call(bytes)
            } else {
                None
            };
            (ahead.into_upload(), model)
        } else {
            target.read_values(headers, Body::Other)?;
            (Upload::new(body), None::<ModelCall>)
        };
        let max_wait =
            target.upstream.map_or(Upstream::DEFAULT_BUDGET_WAIT, |upstream| upstream.budget_wait);
        target.call.vendor = (vendor != Vendor::None).then_some(VendorCall {
            vendor,
            credential: 0,
            model,
            max_wait,
        });
        Ok(upload)
    }
}

impl Target<'_> {
    pub(super) fn read_values(
        &mut self,
        headers: &HeaderMap,
        body: Body<'_>,
    ) -> Result<(), Failure> {
        let values = RequestValues { headers, query: self.uri.query(), body };
        self.matched.read_keys(&mut self.call, &values);
        self.call.patience = DEADLINES.iter().find_map(|(name, unit)| {
            let time = seldom(headers, name)?
                .to_str()
                .ok()?
                .parse::<f64>()
                .ok()
                .filter(|time| *time > 0.0)?;
            Some((time * unit) as Nanos)
        });
        Ok(self.matched.read_costs(&mut self.call, &values)?)
    }

    /// `headers` are those that the vendor will see.
    pub(super) fn read_credential(&mut self, headers: &HeaderMap) {
        let Some(sent) = &mut self.call.vendor else { return };
        let from_secret = || {
            let (name, _) = self
                .upstream?
                .headers
                .iter()
                .find(|(_, source)| matches!(source, HeaderSource::Secret { .. }))?;
            headers.get(name)
        };
        let in_query = || {
            self.uri.query()?.split('&').find(|pair| {
                pair.split_once('=').is_some_and(|(name, _)| CREDENTIALS_IN_QUERY.contains(&name))
            })
        };
        let in_header =
            CREDENTIALS.iter().find_map(|name| seldom(headers, name)).or_else(from_secret);
        let credential =
            in_header.map(|value| value.as_bytes()).or_else(|| in_query().map(str::as_bytes));
        sent.credential = credential.map_or(0, |credential| self.rules.fingerprints.of(credential));
    }
}
