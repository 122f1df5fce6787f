//! Vendor budgets through the real engine and the real header readers, on a paused clock.

mod cluster;
mod evidence;
mod nodes;
mod points;
mod probes;
mod replies;
mod shapes;
mod table;
mod vendor;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, Method, StatusCode};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::replies::{HOUR_PAUSE, counter};
use crate::{
    admission::{Deployment, Engine, Permit, Refusal},
    config::{Call, Config, ConfigDuration, Identity, VendorCall, write_resource},
    routing::Rules,
    vendors,
};

/// The Unix time at which each test begins.
const EPOCH: f64 = 1_800_000_000.37;

struct Gateway {
    engine: Arc<Engine>,
    began: Instant,
}

/// A call that has been written.
struct Sent(Call, Permit);

impl Gateway {
    fn start() -> Arc<Self> {
        Self::start_as(Deployment::Server)
    }

    fn start_as(deployment: Deployment) -> Arc<Self> {
        let engine = Arc::new(Engine::new(deployment, 0));
        let rules = Rules::compile(&Config::default(), Default::default(), |_| Arc::default());
        engine.install(rules.into());
        tokio::spawn(engine.clone().run_timers());
        Arc::new(Self { engine, began: Instant::now() })
    }

    fn elapsed(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    fn unix(&self) -> f64 {
        EPOCH + self.elapsed()
    }

    /// `target` is a path on one origin, or a URL. A call with a body is a POST.
    fn call(&self, target: &str, account: u64, body: Option<&Value>) -> Call {
        let url =
            if target.starts_with('/') { format!("http://a.test{target}") } else { target.into() };
        let rules = self.engine.rules();
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut call = rules.locate(method, &url).unwrap();
        let mut resource = String::new();
        write_resource(&mut resource, &call, None, 0);
        let mut sent = VendorCall {
            vendor: self.engine.known_of(&call.origin).vendor,
            origin: call.origin.clone(),
            caller: Identity::Unnamed,
            account,
            resource,
            uri: url.parse().unwrap(),
            is_conditional: false,
            model: body.and_then(|body| vendors::model_call(body.to_string().as_bytes())),
            may_hide_model: false,
            max_wait: ConfigDuration::seconds(5).duration(),
            route: Default::default(),
            keys: Default::default(),
        };
        rules.fingerprints.classify(&call, &mut sent);
        call.vendor = Some(sent.into());
        call
    }

    async fn admit(&self, call: &Call) -> Result<Permit, Duration> {
        let matched = self.engine.rules().matching(call);
        match self.engine.admit(call, &matched).await.0 {
            Ok(permit) => Ok(permit),
            Err(Refusal::Limited { retry_after, .. }) => Err(retry_after),
            Err(Refusal::Stopping) => unreachable!(),
        }
    }

    /// A refusal gives the time after which to retry.
    async fn send(&self, call: Call) -> Result<Sent, Duration> {
        let mut permit = self.admit(&call).await?;
        permit.take_reservations().unwrap().spend();
        Ok(Sent(call, permit))
    }

    /// `reply` is the status, then the headers, with `|` between.
    fn answer(&self, Sent(call, mut permit): Sent, reply: &str) {
        let mut lines = reply.split('|');
        let status: StatusCode = lines.next().unwrap().parse().unwrap();
        let header = |line: &str| {
            let (name, value) = line.split_once(": ").unwrap();
            (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
        };
        let headers: HeaderMap = lines.map(header).collect();
        let now = Timestamp::from_nanosecond((self.unix() * 1e9) as i128).unwrap();
        self.engine.handle_reply_at(&mut permit, &call, status, &headers, || now);
    }

    /// Whether the call was sent. If so, it gets `reply` after 10 ms.
    async fn exchange(&self, call: Call, reply: &str) -> bool {
        let Ok(sent) = self.send(call).await else { return false };
        wait(0.01).await;
        self.answer(sent, reply);
        true
    }

    async fn get(&self, target: &str, reply: &str) -> bool {
        self.exchange(self.call(target, 1, None), reply).await
    }
}

async fn wait(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}
