//! One HTTP call, whichever client makes it: name the resource, admit or fall back, record.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode};

use super::{
    Refused,
    meters::Meter,
    resource::begin,
    weir::{Core, write_label},
};
use crate::{
    admission::{Permit, Refusal},
    config::{Call, Name},
    routing::{Body, Matched, RequestValues},
};

/// An HTTP call that is about to be judged, as an extractor or a fallback sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// The request's method.
    pub method: &'a Method,
    /// The whole URL, with its query.
    pub url: &'a str,
    /// The headers that it has so far.
    pub headers: &'a HeaderMap,
}

type Extractor = dyn Fn(&Outgoing<'_>) -> Option<String> + Send + Sync;
type Fallback = dyn Fn(&Outgoing<'_>, &Refused) -> Option<Response<Bytes>> + Send + Sync;

/// The user's code. It runs only while the call holds nothing, so its panic leaks nothing.
#[derive(Default)]
pub struct Hooks {
    pub extractor: Option<Box<Extractor>>,
    pub prefix: String,
    pub fallback: Option<Box<Fallback>>,
}

/// An admitted call. Dropping it gives everything back.
pub struct Exchange {
    permit: Permit,
    /// Taken when a failure is counted, so that a call counts as one at most.
    meter: Option<Arc<Meter>>,
}

impl Core {
    pub async fn admit(&self, request: &Outgoing<'_>, body: Body<'_>) -> Result<Exchange, Refused> {
        let (call, matched, meter) = self.resolve(request, body)?;
        let decision = self.decide(&call, &matched).await;
        Ok(Exchange { permit: meter.count(decision)?, meter: Some(meter) })
    }

    pub async fn decide(&self, call: &Call, matched: &Matched) -> Result<Permit, Refusal> {
        self.engine.authorise(call, matched)?;
        self.engine.admit(call, matched).await.0
    }

    /// The rule's fallback comes before the user's, so that an operator can overrule the code.
    pub fn fall_back(
        &self,
        request: &Outgoing<'_>,
        refused: Refused,
    ) -> Result<Response<Bytes>, Refused> {
        let users = || self.hooks.fallback.as_ref()?(request, &refused);
        match refused.fallback(request.method).or_else(users) {
            Some(reply) => Ok(refused.mark(reply)),
            None => Err(refused),
        }
    }

    fn resolve(
        &self,
        request: &Outgoing<'_>,
        body: Body<'_>,
    ) -> Result<(Call, Matched, Arc<Meter>), Refused> {
        let Outgoing { method, url, headers } = *request;
        let extracted = self.hooks.extractor.as_ref().and_then(|extractor| extractor(request));
        let rules = self.engine.rules();
        // A bare path would be taken for a gateway route.
        let located = (!url.starts_with('/')).then(|| rules.locate(method.clone(), url).ok());
        let mut call = located.flatten().ok_or_else(|| {
            Refused::unreadable("the request's URL must be whole, as in https://api.example.com/v1")
        })?;
        (call.caller, call.names) = (self.caller.clone(), rules.names_in(headers));
        let mut label = self.hooks.prefix.clone();
        if let Some(extracted) = &extracted {
            label.push_str(extracted);
            // An upstream's name would spend the budget of calls not made.
            call.names.extend(label.parse::<Name>().ok().filter(|it| rules.upstream(it).is_none()));
        }
        let matched = rules.matching(&call);
        if extracted.is_none() {
            write_label(&mut label, &rules, &call, &matched);
        }
        let meter = self.meters.resource(&label);

        let query = url.split('#').next().and_then(|url| Some(url.split_once('?')?.1));
        let values = RequestValues { headers, query, body };
        matched.read_keys(&mut call, &values);
        if let Err(bad) = matched.read_costs(&mut call, &values) {
            meter.refused.add();
            return Err(Refused::unreadable(bad));
        }
        Ok((call, matched, meter))
    }
}

impl Exchange {
    pub fn sending(&mut self) {
        begin(&mut self.permit);
    }

    pub fn answered(&mut self, status: StatusCode) {
        self.permit.answered(status.as_u16());
        if status.is_server_error() {
            self.count_failure();
        }
    }

    pub fn broke(mut self) {
        self.permit.broke();
        self.count_failure();
    }

    fn count_failure(&mut self) {
        self.meter.take().inspect(|meter| meter.failed.add());
    }
}
