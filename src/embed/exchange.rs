//! One HTTP call, whichever client makes it: name the resource, admit or fall back, record.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::{
    Outgoing, Refused,
    core::{Core, write_label},
    counters::ResourceCounters,
    resource::begin,
};
use crate::{
    admission::{Permit, Refusal},
    config::{Call, Name},
    routing::{Body, Matched, RequestValues},
};

/// An admitted call. Dropping it gives everything back.
pub struct Exchange {
    permit: Permit,
    /// Taken when a failure is counted, so that a call counts as one at most.
    counters: Option<Arc<ResourceCounters>>,
}

impl Core {
    pub async fn admit(&self, request: &Outgoing<'_>, body: Body<'_>) -> Result<Exchange, Refused> {
        let (call, matched, counters) = self.resolve(request, body)?;
        let decision = self.decide(&call, &matched).await;
        Ok(Exchange { permit: counters.count(decision)?, counters: Some(counters) })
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
    ) -> Result<(Call, Matched, Arc<ResourceCounters>), Refused> {
        let Outgoing { method, url, headers } = *request;
        let extracted = self.hooks.extractor.as_ref().and_then(|extractor| extractor(request));
        let rules = self.engine.rules();
        // A bare path would be taken for a gateway route.
        let located = (!url.starts_with('/')).then(|| rules.locate(method.clone(), url).ok());
        let mut call = located.flatten().ok_or_else(|| {
            Refused::unreadable("the request's URL must be whole, as in https://api.example.com/v1")
        })?;
        call.caller = self.caller.clone();
        call.names = rules.names_in(headers);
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
        let counters = self.counters.resource(&label);

        let query = url.split('#').next().and_then(|url| Some(url.split_once('?')?.1));
        let values = RequestValues { headers, query, body };
        matched.read_keys(&mut call, &values);
        if let Err(bad) = matched.read_costs(&mut call, &values) {
            counters.refused.add();
            return Err(Refused::unreadable(bad));
        }
        Ok((call, matched, counters))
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
        if let Some(counters) = self.counters.take() {
            counters.failed.add();
        }
    }
}
