//! The outbound client: name the resource, admit, take a socket, send, stream the reply, record.

mod early_reply;
mod exchange;
mod failure;
mod headers;
mod inspect;
mod queued;
mod read_ahead;
mod repeat;
mod reply_body;
mod secrets;
mod splice;
mod stamp;
mod target;
mod tls;
mod tunnel;

use std::{pin::pin, sync::Arc, time::Duration};

pub use failure::Failure;
use futures_util::future::poll_immediate;
pub use headers::edit_values;
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
pub use reply_body::ReplyBody;
pub use secrets::Secrets;
pub use target::Target;

use self::{queued::Queued, reply_body::Held, tls::TlsConfigs};
use crate::{
    admission::{Engine, Limiter, Permit, Refusal},
    config::{Call, Identity, Scheme, Upstream},
    ids::Ids,
    limiter::Cause,
    metrics::Outcome,
    traffic::{About, AlertKind, CallRecord, Labels, Telemetry, UNROUTED},
    upstream::{Pool, Wanted},
};

pub struct Egress {
    engine: Arc<Engine>,
    pool: Arc<Pool>,
    ids: Arc<Ids>,
    telemetry: Arc<Telemetry>,
    secrets: Arc<Secrets>,
    tls: TlsConfigs,
    read_ahead: read_ahead::Memory,
    failures: failure::Log,
}

impl Egress {
    pub fn new(
        engine: Arc<Engine>,
        pool: Arc<Pool>,
        ids: Arc<Ids>,
        telemetry: Arc<Telemetry>,
        secrets: Arc<Secrets>,
    ) -> Self {
        Self {
            engine,
            pool,
            ids,
            telemetry,
            secrets,
            tls: TlsConfigs::default(),
            read_ahead: Default::default(),
            failures: failure::Log::default(),
        }
    }

    pub async fn send(
        &self,
        target: &mut Target<'_>,
        request: &mut Request<()>,
        body: Incoming,
    ) -> Result<Response<ReplyBody>, Failure> {
        let trusted = target.is_trusted();
        let resource = target.resource();
        let mut record = self.begin(target, &resource, trusted);
        let upgrade = headers::upgrade_wanted(request.headers())
            .map(|to| (to, hyper::upgrade::on(&mut *request)));
        let exchange = async {
            let mut upload = self.inspect(target, resource, request.headers(), body).await?;
            let protocols = upgrade.as_ref().map(|(to, _)| to);
            headers::prepare_request(request, target, protocols);
            if let Some(upstream) = target.upstream {
                headers::set_configured(request.headers_mut(), upstream, &self.secrets).await?;
            }
            upload.honour_expect(request);
            target.read_credential(request.headers());
            let settings = target.upstream.and_then(|upstream| upstream.tls.as_ref());
            let tls = match target.call.origin.scheme() {
                Scheme::Https => Some(self.tls.config(settings, &self.secrets).await?),
                Scheme::Http => None,
            };

            let mut wanted = Wanted { tls: tls.as_ref(), ..target.wanted(trusted) };
            self.exchange(target, &mut wanted, (request, &mut upload), &mut record).await
        };
        let (mut response, mut exchange) = match exchange.await {
            Ok(answered) => answered,
            Err(failure) => return Err(self.fail(target, record, failure)),
        };

        record.status = Some(response.status().as_u16());
        let silence =
            target.upstream.map_or(Upstream::DEFAULT_TIMEOUT, |u| u.read_timeout).duration();
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some((_, caller_side)) = upgrade else {
                return Err(self.fail(target, record, Failure::UnaskedUpgrade));
            };
            return Ok(tunnel::upgrade(response, caller_side, Held { exchange, record }, silence));
        }
        let must_close = !exchange.upload.is_whole()
            && early_reply::decide(&response, &mut exchange, target.client);
        headers::prepare_response(&mut response);
        if must_close {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let outcome = Outcome::of_status(response.status());
        Ok(response.map(|body| ReplyBody::new(body, Held { exchange, record }, outcome, silence)))
    }

    /// Counts a call that was refused before it had a resource, so that it cannot fill labels.
    pub fn count_unrouted(&self) {
        let labels = Labels {
            resource: UNROUTED,
            origin: UNROUTED,
            upstream: None,
            is_proxied: false,
            path: "",
            caller: "anonymous",
            known_origin: true,
            known_caller: true,
        };
        self.telemetry.begin_call(&labels, self.engine.now()).end(Outcome::Refused);
    }

    /// Counts a call that its upstream does not serve. Anyone can send one, so its path is no label.
    pub fn count_turned_away(&self, upstream: &Upstream, caller: &Identity) {
        let labels = Labels {
            resource: UNROUTED,
            origin: upstream.url.origin().as_str(),
            upstream: Some(upstream),
            is_proxied: false,
            path: "",
            caller: caller.label(),
            known_origin: true,
            known_caller: !matches!(caller, Identity::Declared(_)),
        };
        self.telemetry.begin_call(&labels, self.engine.now()).end(Outcome::Refused);
    }

    fn begin(&self, target: &Target<'_>, resource: &str, known_origin: bool) -> CallRecord {
        let Call { origin, caller, path, .. } = &target.call;
        let path = path.as_deref().unwrap_or_default();
        let above = match target.upstream {
            None if known_origin => target.rules.upstream_above(origin, path),
            _ => None,
        };
        let labels = Labels {
            resource,
            origin: origin.as_str(),
            upstream: target.upstream.or(above),
            is_proxied: above.is_some(),
            path,
            caller: caller.label(),
            known_origin,
            known_caller: !matches!(caller, Identity::Declared(_)),
        };
        self.telemetry.begin_call(&labels, target.arrived)
    }

    async fn admit(&self, target: &Target<'_>, record: &mut CallRecord) -> Result<Permit, Failure> {
        let mut admission = pin!(self.engine.admit(&target.call, &target.matched, None));
        let (decision, waited) = match poll_immediate(&mut admission).await {
            Some(decided) => decided,
            None => Queued::new(record).until(admission).await,
        };
        record.waited(waited);
        let mut permit = decision?;
        record.rule = permit.shadowed_by.take();
        if waited > Duration::ZERO && target.client.has_left() {
            return Err(Failure::CallerLeft);
        }
        Ok(permit)
    }

    fn fail(&self, target: &Target<'_>, mut record: CallRecord, failure: Failure) -> Failure {
        if let Failure::Refused(refusal) = &failure {
            record.rule = refusal.rule().cloned();
            record.is_over_vendor_budget =
                matches!(refusal, Refusal::Limited { by: Limiter::Vendor, .. });
            if let Refusal::Limited { by, cause: Cause::QueueFull, .. } = refusal {
                let about = match by {
                    Limiter::Flow(rule) => About::FlowRule(rule.name.clone()),
                    Limiter::Sockets(_) | Limiter::Vendor => {
                        About::Origin(target.call.origin.to_string())
                    }
                };
                let name = match target.upstream {
                    Some(upstream) => upstream.name.to_string(),
                    None => target.rules.origin_name(&target.call.origin),
                };
                let message = format!("Calls to {name} are refused: {refusal}");
                self.telemetry.alerts.raise(AlertKind::QueueOverflow, about, message);
            }
        }
        let caller_ended_it = failure.is_ended_by_caller();
        record.end(if caller_ended_it { Outcome::Aborted } else { failure.outcome() });
        if !caller_ended_it {
            self.failures.note(target, &failure);
        }
        failure
    }
}

impl Target<'_> {
    fn wanted(&self, trusted: bool) -> Wanted<'_> {
        Wanted {
            origin: &self.call.origin,
            tls: None,
            trusted,
            times: self.matched.socket_times(),
            fresh: false,
            owner: self.client.owner(),
            yields_to_logins: false,
        }
    }
}
