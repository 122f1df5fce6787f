use askama::Template;
use axum::response::Response;
use http::StatusCode;

use super::{
    link::link,
    page::{Chrome, render},
    words::counted,
};
use crate::{
    admin::{Shared, Web, guard::User},
    config::{Kind, Scope},
    traffic::{About, Alert, AlertKind},
};

#[derive(Template)]
#[template(path = "alerts.html")]
struct AlertsPage {
    chrome: Chrome,
    alerts: Vec<(Alert, String)>,
}

pub async fn show(web: Shared, user: User) -> Response {
    let chrome = Chrome::new(&web, &user, Some("alerts"));
    let alerts = with_details(&web, |_| true);
    render(StatusCode::OK, &AlertsPage { chrome, alerts })
}

/// The strip of active alerts above every page.
pub struct Banner {
    /// Newest first, each with the page that says more.
    pub alerts: Vec<(Alert, String)>,
    /// It tells script when the configuration has changed.
    pub revision: String,
}

impl Banner {
    pub fn new(web: &Web) -> Self {
        let revision = web.control.snapshot().revision.to_string();
        Self { alerts: with_details(web, Alert::is_active), revision }
    }

    pub fn count(&self) -> String {
        counted(self.alerts.len() as u64, "alert")
    }
}

#[derive(Template)]
#[template(path = "banner.html")]
struct BannerPart {
    banner: Banner,
}

/// The strip alone, for the pages that do not fetch themselves each second.
pub async fn banner(web: Shared) -> Response {
    render(StatusCode::OK, &BannerPart { banner: Banner::new(&web) })
}

/// Newest first, each with the page that says more.
fn with_details(web: &Web, wanted: impl Fn(&Alert) -> bool) -> Vec<(Alert, String)> {
    let detail = |alert: &Alert| match &alert.about {
        _ if alert.kind == AlertKind::BudgetPaused => "/budgets".into(),
        About::FlowRule(name) => {
            let config = web.control.snapshot().config;
            match config.flow_rule(name).map(|rule| &rule.selector.scope) {
                Some(Scope::Named(upstream)) if config.get(Kind::Upstream, upstream).is_some() => {
                    link("/", [("upstream", &**upstream)])
                }
                Some(Scope::Origin(origin)) => link("/", [("origin", origin.as_str())]),
                _ => link("/calls", [("rule", &**name)]),
            }
        }
        About::Origin(origin) => link("/", [("origin", &**origin)]),
        About::Allocator(name) => link("/allocators", [("q", &**name)]),
        About::Node(_) => "/nodes".into(),
        About::Database(_) => "/alerts".into(),
        About::Subscriber(_) => "/subscribers".into(),
    };
    let alerts = web.telemetry.alerts.all().into_iter().filter(wanted);
    alerts.map(|alert| (detail(&alert), alert)).map(|(url, alert)| (alert, url)).collect()
}
