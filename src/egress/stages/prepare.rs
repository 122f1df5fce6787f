//! Turns the caller's request into the one that the upstream gets, but for its secrets and stamp.

use super::{Context, inspect};
use crate::{
    config::Scheme,
    egress::{Failure, RequestBody, headers},
    upstream::Upload,
};

pub async fn prepare(cx: &mut Context<'_>, body: RequestBody) -> Result<(), Failure> {
    let protocols = headers::requested_upgrade(cx.request.headers());
    if protocols.is_some() {
        cx.upgrade = Some(hyper::upgrade::on(&mut cx.request));
    }
    headers::prepare_request(&mut cx.request, &cx.target, protocols);
    inspect::identify_account(cx);
    *cx.request.body_mut() = body.into_upload();
    Upload::honour_expect(&mut cx.request);
    if cx.target.call.origin.scheme() == Scheme::Https {
        let settings = cx.target.upstream.as_ref().and_then(|upstream| upstream.tls.as_ref());
        cx.tls = Some(cx.egress.tls.config(settings, &cx.egress.secrets).await?);
    }
    cx.session.until_connection_is_free().await;
    Ok(())
}
