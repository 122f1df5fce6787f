//! The gateway port: who is calling, where the call goes, and Outweir's own replies.

mod id_routes;
mod links;
mod own_reply;
mod statuses;
mod target;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, Method, Request, Response, header};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use smallvec::SmallVec;

pub use self::links::PublicAddress;
use self::own_reply::{OwnReply, Rejected};
use crate::{
    auth::{Auth, Denial, Throttle, TrustedProxies},
    egress::{Egress, ReplyBody},
    engine::Engine,
    ids::Ids,
    listen::{Client, Handler},
};

type Body = Either<ReplyBody, Full<Bytes>>;

pub struct Gateway {
    pub auth: Arc<Auth>,
    pub engine: Arc<Engine>,
    pub egress: Egress,
    pub ids: Arc<Ids>,
    pub upstreams_only: bool,
    pub address: PublicAddress,
    pub proxies: TrustedProxies,
    pub throttle: Throttle,
}

impl Handler for Gateway {
    type Body = Body;

    async fn handle(
        &self,
        head: &mut Request<()>,
        body: Incoming,
        client: &Client,
    ) -> Response<Body> {
        let served = self.serve(head, body, client).await;
        served.unwrap_or_else(|reply| reply.into_response().map(Either::Right))
    }
}

impl Gateway {
    async fn serve(
        &self,
        request: &mut Request<()>,
        body: Incoming,
        client: &Client,
    ) -> Result<Response<Body>, OwnReply> {
        let proxied = request.uri().authority().is_some();
        let unrouted = |rejected: Rejected| {
            self.egress.count_unrouted();
            rejected.reply(proxied)
        };
        if proxied && self.upstreams_only {
            return Err(unrouted(Rejected::ProxyOff));
        }
        let caller = self.auth.identify(request.headers(), client.address, proxied);
        let caller = caller.map_err(|denial| unrouted(self.reject(denial, request, client)))?;
        self.proxies.remove_traces(client.address, request.headers_mut());
        if !proxied && request.uri().path().starts_with("/_/") {
            return Ok(id_routes::serve(&self.ids, request, &caller).await?.map(Either::Right));
        }

        let rules = Arc::clone(&self.engine.rules());
        let mut target = target::resolve(request, caller, &rules, client, self.engine.now())
            .map_err(unrouted)?;
        if request.method() == Method::CONNECT {
            let opened = Box::pin(self.egress.tunnel(&mut target, request)).await;
            opened.map_err(|failure| OwnReply::of_failure(failure, Some(&target.call)))?;
            return Ok(Response::new(Either::Right(Full::default())));
        }
        // A copy, so that it does not keep the request's buffer alive.
        let host = request.headers().get(header::HOST);
        let gateway_host = host.map(|host| SmallVec::<[u8; 32]>::from_slice(host.as_bytes()));
        let mut response = match self.egress.send(&mut target, request, body).await {
            Ok(mut response) => {
                links::point_at_gateway(
                    response.headers_mut(),
                    &target,
                    &self.address,
                    gateway_host.as_deref(),
                );
                response.map(Either::Left)
            }
            Err(failure) => {
                OwnReply::of_failure(failure, Some(&target.call)).into_response().map(Either::Right)
            }
        };
        if let Some(id) = target.stamp.into_inner() {
            response.headers_mut().insert(HeaderName::from_static("outweir-id"), id);
        }
        Ok(response)
    }

    /// Callers' tokens are all generated, so a good one is never held back.
    fn reject(&self, denial: Denial, request: &Request<()>, client: &Client) -> Rejected {
        if denial == Denial::WrongToken
            && let source = self.proxies.source(client.address, request.headers())
            && let Err(throttled) = self.throttle.fail(source, None)
        {
            return throttled.into();
        }
        denial.into()
    }
}
