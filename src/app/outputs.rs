//! Opens the outputs that the settings ask for, and runs them.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::OptionFuture;

use super::{Services, Settings, StartError};
use crate::{
    config::{Name, Origin, ProxyUrl},
    egress::Secrets,
    outputs::{AccessLog, Spans, Webhook},
    traffic::Telemetry,
};

/// How long a stop waits for the last records to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Outputs {
    pub access_log: Option<AccessLog>,
    spans: Option<Spans>,
    pub webhook: Option<Webhook>,
}

impl Outputs {
    pub fn open(
        settings: &Settings,
        telemetry: &Arc<Telemetry>,
        secrets: &Secrets,
    ) -> Result<Self, StartError> {
        let access_log = settings.access_log.as_ref().map(|file| {
            let opened = AccessLog::open(file, telemetry);
            opened.map_err(|source| StartError::AccessLog { file: file.clone(), source })
        });
        let access_log = access_log.transpose()?;
        // These variables are often set for a whole host, so they must not keep Outweir from starting.
        let spans = match settings.reads_otel_variables.then(|| Spans::from_environment(telemetry))
        {
            Some(Ok(spans)) => spans,
            Some(Err(error)) => {
                tracing::warn!(%error, "no spans will be exported");
                None
            }
            None => None,
        };
        let webhook = settings.alert_webhook.clone().map(|url| {
            let proxy = Origin::of_url(&url).ok().and_then(|it| settings.proxy.for_origin(&it));
            Webhook::new(url, proxy.map(|proxy| with_login(proxy, secrets)).transpose()?, telemetry)
        });
        let webhook = webhook.transpose().map_err(StartError::Webhook)?;

        let queues =
            access_log.iter().map(|log| &log.queue).chain(spans.iter().map(|it| &it.queue));
        telemetry.recent.copy_to(queues.cloned().collect());
        telemetry.recent.begins_traces.store(spans.is_some(), Relaxed);
        Ok(Self { access_log, spans, webhook })
    }

    pub async fn flush(&self) {
        let access_log = OptionFuture::from(self.access_log.as_ref().map(AccessLog::flush));
        let spans = OptionFuture::from(self.spans.as_ref().map(Spans::flush));
        let _ =
            tokio::time::timeout(FLUSH_TIMEOUT, async { tokio::join!(access_log, spans) }).await;
    }
}

fn with_login(url: &ProxyUrl, secrets: &Secrets) -> reqwest::Result<reqwest::Proxy> {
    let proxy = reqwest::Proxy::all(url.origin.as_str())?;
    let secret =
        || Some(secrets.get(&Name::from_static(ProxyUrl::DEFAULT_SECRET)).ok()?.to_string());
    Ok(match url.user().zip(url.password().or_else(secret)) {
        Some((user, password)) => proxy.basic_auth(&user, &password),
        None => proxy,
    })
}

impl Services {
    pub async fn run_outputs(self: Arc<Self>) {
        let Outputs { access_log, spans, webhook } = &self.outputs;
        // Every node knows every alert, so the one with the lowest ID posts them.
        let is_sender = || {
            let peers = self.peers.current();
            !peers.iter().any(|peer| peer.has_alert_webhook && peer.node.id < self.node.id)
        };
        tokio::join!(
            OptionFuture::from(access_log.as_ref().map(AccessLog::run)),
            OptionFuture::from(spans.as_ref().map(Spans::run)),
            OptionFuture::from(webhook.as_ref().map(|webhook| webhook.run(is_sender))),
            std::future::pending::<()>(),
        );
    }
}
