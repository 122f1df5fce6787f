//! Exports a span for each call, by OTLP over HTTP, as the standard `OTEL_` variables say.

mod span;

use std::{env, error::Error, sync::Arc, time::Duration};

use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{Config, SpanExporter as _},
};
use tokio::{sync::Mutex, time::Instant};

use super::{http_client, losses::Losses};
use crate::traffic::{RecordQueue, Telemetry};

const MAX_QUEUED: usize = 50_000;
const BATCH: usize = 512;
const DELAY_MS: usize = 1000;
const TIMEOUT_MS: usize = 10_000;
/// How often the queue is checked for a full batch, which does not wait for the delay.
const POLL: Duration = Duration::from_millis(25);

pub struct Spans {
    pub queue: Arc<RecordQueue>,
    /// It is held during an export, so that a flush also waits for one that has begun.
    exporter: Mutex<SpanExporter>,
    scope: InstrumentationScope,
    batch_size: usize,
    delay: Duration,
    losses: Losses,
}

impl Spans {
    /// `None` unless the variables name an endpoint, and leave traces on.
    pub fn from_environment(telemetry: &Arc<Telemetry>) -> Result<Option<Self>, Box<dyn Error>> {
        let is_off = variable("OTEL_SDK_DISABLED")
            .is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER")
                .is_some_and(|it| !it.to_lowercase().contains("otlp"));
        let Some(endpoint) = exporter_variable("ENDPOINT").filter(|_| !is_off) else {
            return Ok(None);
        };
        if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
            return Err(
                "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://collector:4318".into()
            );
        }
        let protocol = match exporter_variable("PROTOCOL").map(|it| it.to_lowercase()).as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(_) => {
                return Err("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or http/json; collectors take those on port 4318".into());
            }
        };
        let timeout_ms = number(exporter_variable("TIMEOUT"), TIMEOUT_MS);
        let mut client = http_client(&endpoint).timeout(Duration::from_millis(timeout_ms as u64));
        if let Some(file) = exporter_variable("CERTIFICATE") {
            let pem = std::fs::read(&file).map_err(|error| format!("{file}: {error}"))?;
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        let builder = SpanExporter::builder().with_http().with_http_client(client.build()?);
        // The library's own message may quote the URL, which may hold a token.
        let mut exporter = builder.with_protocol(protocol).build().map_err(|_| {
            "OTEL_EXPORTER_OTLP_ENDPOINT is no valid URL, or OTEL_EXPORTER_OTLP_COMPRESSION is not gzip"
        })?;
        exporter.set_resource(&resource());
        let version = env!("CARGO_PKG_VERSION");
        let sampler = Config::default().sampler;
        let queue = RecordQueue::new(number(variable("OTEL_BSP_MAX_QUEUE_SIZE"), MAX_QUEUED));
        Ok(Some(Self {
            queue: queue.only(move |call| span::is_sampled(call, &*sampler)).into(),
            exporter: exporter.into(),
            scope: InstrumentationScope::builder("outweir").with_version(version).build(),
            batch_size: number(variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), BATCH),
            delay: Duration::from_millis(
                number(variable("OTEL_BSP_SCHEDULE_DELAY"), DELAY_MS) as u64
            ),
            losses: Losses::new(telemetry, "spans", "Spans"),
        }))
    }

    pub async fn run(&self) {
        let export = async {
            loop {
                let began = Instant::now();
                while began.elapsed() < self.delay && !self.queue.has_batch(self.batch_size) {
                    tokio::time::sleep(POLL.min(self.delay)).await;
                }
                self.flush().await;
            }
        };
        tokio::join!(export, self.losses.watch(&self.queue));
    }

    /// Exports all that is queued.
    pub async fn flush(&self) {
        let exporter = self.exporter.lock().await;
        let mut calls = Vec::new();
        self.queue.take_into(&mut calls);
        let mut left = calls.len();
        for batch in calls.chunks(self.batch_size) {
            let spans = batch.iter().filter_map(|call| span::of(call, &self.scope)).collect();
            // The library has already retried, so the later batches would only wait in vain.
            if exporter.export(spans).await.is_err() {
                return self.losses.add(left, "the collector is down or slow, or refuses them");
            }
            left -= batch.len();
        }
    }
}

/// The standard takes an empty variable for one that is not set.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn exporter_variable(name: &str) -> Option<String> {
    let for_traces = variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
    for_traces.or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// The standard has an invalid number ignored.
fn number(text: Option<String>, default: usize) -> usize {
    text.and_then(|text| text.parse().ok()).filter(|number| *number > 0).unwrap_or(default)
}

fn resource() -> Resource {
    let detected = Resource::builder().build();
    let name = detected.get(&Key::from_static_str("service.name"));
    let is_named = name.is_some_and(|name| !name.as_str().starts_with("unknown_service"));
    let defaults = [
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("host.name", gethostname::gethostname().to_string_lossy().into_owned()),
    ];
    let missing = defaults.into_iter().filter(|it| detected.get(&it.key).is_none());
    let builder = Resource::builder().with_attributes(missing);
    if is_named { builder.build() } else { builder.with_service_name("outweir").build() }
}
