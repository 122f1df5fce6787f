//! The store on both databases, and what only PostgreSQL can do.

mod both;
mod commands;
mod nodes;
mod outages;
mod services;

use crate::support::*;

/// A node without Redis.
async fn alone(url: String) -> Server {
    Server::with(|settings| settings.database = Some(url)).await
}

/// A node that may have company.
async fn node(url: String, redis: &Redis) -> Server {
    Server::with(|settings| {
        settings.database = Some(url);
        settings.redis = Some(redis.url());
    })
    .await
}

async fn with_cookie(api: &Api, cookie: &str) -> u16 {
    api.page(Method::GET, "/api/v1/config").header("cookie", cookie).reply().await.status
}

async fn with_token(api: &Api, token: &str) -> u16 {
    api.page(Method::GET, "/api/v1/config").bearer_auth(token).reply().await.status
}
