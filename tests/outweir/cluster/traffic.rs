use std::{collections::HashSet, net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::*;

/// How long the capped vendor takes over a call.
const CALL_MS: u64 = 200;
/// Use is judged over spans this long.
const SPAN: Duration = Duration::from_secs(3);

/// One vendor that allows so many sockets, and one that allows so many calls a second.
pub struct Vendors {
    pub capped: Mock,
    pub rated: Mock,
    cap: usize,
    rate: usize,
}

/// Callers that never rest, until it is dropped.
pub struct Load {
    /// The status of each call that did not end in 200, or 0 if it had none.
    pub failures: Arc<Mutex<Vec<u16>>>,
    _callers: JoinSet<()>,
}

impl Vendors {
    pub async fn behind(cluster: &Cluster, cap: usize, rate: usize) -> Self {
        let capped = Mock::with(|mut socket| async move {
            while socket.request().await.is_some() {
                if tokio::time::timeout(Duration::from_millis(CALL_MS), socket.until_closed())
                    .await
                    .is_ok()
                {
                    return;
                }
                socket.reply(200, "", "ok").await;
            }
        });
        let vendors = Self { capped: capped.await, rated: Mock::start().await, cap, rate };
        cluster[0].put("allocators/trace", json!({"block_size": 5000})).await;
        for (name, mock) in [("capped", &vendors.capped), ("rated", &vendors.rated)] {
            let stamp = json!({"allocator": "trace", "header": "X-Trace"});
            let upstream = json!({"url": mock.url(), "stamp": stamp});
            cluster[0].put(&format!("upstreams/{name}"), upstream).await;
        }
        vendors.save_limits(&cluster[0], cap, rate, "20s").await;
        cluster.until_agreed().await;
        vendors
    }

    pub async fn save_limits(&self, node: &Api, cap: usize, rate: usize, max_wait: &str) {
        node.cap(&self.capped, json!({"max_connections": cap, "max_wait": max_wait})).await;
        let rule = json!({"match": "rated", "type": "rate", "limit": rate, "max_wait": max_wait});
        node.rule("rate", rule).await;
    }

    /// Fifteen callers of each vendor at each address.
    pub fn load(&self, gateways: &[SocketAddr]) -> Load {
        let (failures, mut callers) = (Arc::<Mutex<Vec<u16>>>::default(), JoinSet::new());
        let http = client().build().unwrap();
        for gateway in gateways {
            for upstream in ["capped", "rated"].repeat(15) {
                let (http, failures) = (http.clone(), failures.clone());
                let url = format!("http://{gateway}/{upstream}/pay");
                callers.spawn(async move {
                    loop {
                        let status = match http.post(&url).body("payment").send().await {
                            Ok(reply) => (reply.status().as_u16(), reply.bytes().await).0,
                            Err(_) => 0,
                        };
                        if status != 200 {
                            failures.lock().push(status);
                            pause(200).await;
                        }
                    }
                });
            }
        }
        Load { failures, _callers: callers }
    }

    /// Waits for a span, from now on, in which so many hundredths of both limits were used.
    pub async fn until_used(&self, percent: usize) {
        tokio::time::sleep(SPAN).await;
        let (start, seconds) = (Instant::now(), SPAN.as_secs() as usize);
        loop {
            let lately = |mock: &Mock| {
                100 * mock.requests().iter().filter(|call| call.at.elapsed() < SPAN).count()
            };
            let used = [
                lately(&self.capped) / (self.cap * seconds * 1000 / CALL_MS as usize),
                lately(&self.rated) / (self.rate * seconds),
            ];
            if used.iter().all(|used| *used >= percent) {
                return println!("used {used:?}% after {:?}", start.elapsed());
            }
            assert!(start.elapsed() < TEST_TIMEOUT, "only {used:?}% was used");
            pause(250).await;
        }
    }

    pub fn assert_limits_held(&self) {
        self.assert_at_most(self.cap, self.rate);
    }

    /// Also that no ID came twice.
    pub fn assert_at_most(&self, sockets: usize, calls: usize) {
        let most = (self.capped.most_open(), self.rated.most_in_a_second());
        println!("at most {most:?} sockets and calls a second");
        assert!(most.0 <= sockets && most.1 <= calls, "{most:?}");
        let calls = [self.capped.requests(), self.rated.requests()].concat();
        let ids: HashSet<_> = calls.iter().map(|call| call.header("x-trace").unwrap()).collect();
        assert_eq!(ids.len(), calls.len());
    }
}
