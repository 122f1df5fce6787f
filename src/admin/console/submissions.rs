//! Deduplicates form submissions. A form that is sent twice, as by a double click, runs once, and
//! both requests get the same response.
//!
//! Each page's forms carry a unique value in `csrf`, so equal bodies are the same submission.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared as SharedFuture},
};
use http::{Method, StatusCode};
use parking_lot::Mutex;

use crate::{
    admin::{Problem, Shared, Web, extract::read_body, guard::User},
    config::{Digest, reading::Source},
    control::Rejection,
};

/// A new token's page contains its secret, so responses are kept only briefly.
const KEPT_FOR: Duration = Duration::from_secs(30);
const MOST_KEPT: usize = 1000;

type Answer = SharedFuture<BoxFuture<'static, Option<http::Response<Bytes>>>>;

/// The submissions in progress, and the recent ones that changed something.
#[derive(Default)]
pub struct Submissions(Mutex<HashMap<Digest, (Instant, Answer)>>);

pub async fn once(web: Shared, request: Request, next: Next) -> Result<Response, Problem> {
    let csrf = request.extensions().get::<User>().and_then(|user| user.csrf.clone());
    let Some(csrf) = csrf.filter(|_| request.method() == Method::POST) else {
        return Ok(next.run(request).await);
    };
    let (head, body) = request.into_parts();
    let body = read_body(Request::new(body), Source::MAX_BYTES).await?;
    let key = Digest::of(format!("{csrf} {} {}", head.uri.path(), Digest::of(&body)));
    let answer = {
        let mut recent = web.submissions.0.lock();
        if recent.len() >= MOST_KEPT {
            let oldest = recent.iter().min_by_key(|(_, (at, _))| *at).map(|(key, _)| *key);
            recent.retain(|key, _| Some(*key) != oldest);
        }
        let request = Request::from_parts(head, body.into());
        let start = || (Instant::now(), run(web.0.clone(), key, next.run(request).boxed()));
        recent.entry(key).or_insert_with(start).1.clone()
    };
    Ok(answer.await.ok_or(Rejection::Stopping)?.map(Body::from).into_response())
}

/// The handler gets its own task, since the browser aborts the first request on sending the second.
fn run(web: Arc<Web>, key: Digest, handler: BoxFuture<'static, Response>) -> Answer {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let (head, body) = handler.await.into_parts();
        let has_acted = matches!(head.status, StatusCode::SEE_OTHER | StatusCode::CREATED);
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        if !has_acted {
            web.submissions.0.lock().remove(&key);
        }
        let _ = sender.send(http::Response::from_parts(head, body));
        if has_acted {
            // The task must not keep a stopped server's state alive.
            let web = Arc::downgrade(&{ web });
            tokio::time::sleep(KEPT_FOR).await;
            if let Some(web) = web.upgrade() {
                web.submissions.0.lock().remove(&key);
            }
        }
    });
    receiver.map(Result::ok).boxed().shared()
}
