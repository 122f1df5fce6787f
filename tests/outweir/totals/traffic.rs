//! Seeded traffic, and a record of what its callers saw.

use futures_util::{StreamExt, stream};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::support::*;

const CALLERS: [&str; 4] = ["web", "checkout", "batch", "anonymous"];
pub const UNROUTED: &str = "No such upstream, or caller turned away";

pub struct Traffic {
    random: StdRng,
    /// Behind `people`, `files` and `pay`, and last one that is only reached by proxy.
    vendors: [Mock; 4],
    pub calls: Vec<Call>,
}

pub struct Call {
    /// The row that must count it: its upstream, or else its origin.
    pub place: String,
    pub path: String,
    pub caller: &'static str,
    /// As the API spells it.
    pub outcome: String,
    pub id: Option<String>,
    is_proxied: bool,
}

impl Call {
    pub fn is_sent(&self) -> bool {
        !["refused", "not-sent"].contains(&&*self.outcome)
    }
}

impl Traffic {
    pub async fn set_up(server: &Api, seed: u64) -> Self {
        let vendors = [vendor().await, vendor().await, vendor().await, vendor().await];
        let [people, files, pay, bare] = vendors.each_ref().map(Mock::url);
        server.put("allocators/trace", json!({})).await;
        let stamp = json!({"allocator": "trace", "header": "X-Trace"});
        let no_secret = json!({"x-key": {"secret": "absent"}});
        for (name, fields) in [
            ("people", json!({"url": people})),
            ("files", json!({"url": format!("{files}/v1")})),
            ("pay", json!({"url": pay, "stamp": stamp})),
            (
                "keyless",
                json!({"url": format!("{files}/v2"), "headers": no_secret, "anonymous": true}),
            ),
        ] {
            server.put(&format!("upstreams/{name}"), fields).await;
        }
        server.put("connection-rules/bare", json!({"match": bare, "max_connections": 50})).await;
        let closed = json!({"match": "pay", "callers": ["batch"], "type": "rate", "limit": 0});
        server.rule("closed", closed).await;
        Self { random: StdRng::seed_from_u64(seed), vendors, calls: Vec::new() }
    }

    /// Spreads so many calls over the nodes, and waits for them.
    pub async fn send(&mut self, nodes: &[&Api], count: usize) {
        let planned: Vec<_> = (0..count).map(|_| self.plan()).collect();
        let nodes: Vec<_> = nodes.iter().map(|node| (node, node.proxy())).collect();
        let pay = self.vendors[2].url();
        let send = |(mut call, (node, proxy)): (Call, &(&&Api, reqwest::Client))| {
            let request = match (&*call.place, call.is_proxied) {
                (UNROUTED, _) => node.call(Method::POST, "/nowhere/"),
                ("pay", true) => proxy.post(format!("{pay}{}", call.path)),
                (origin, true) => proxy.post(format!("{origin}{}", call.path)),
                (upstream, false) => node.call(Method::POST, &format!("/{upstream}{}", call.path)),
            };
            let request = match call.caller {
                "anonymous" => request,
                caller => request.header("outweir-caller", caller),
            };
            async move {
                let reply = request.body("x").reply().await;
                call.outcome = match reply.header("outweir-outcome") {
                    "" => format!("{}xx", reply.status / 100),
                    own => own.to_owned(),
                };
                call.id = Some(reply.header("outweir-id").to_owned()).filter(|id| !id.is_empty());
                call
            }
        };
        let calls = stream::iter(planned.into_iter().zip(nodes.iter().cycle())).map(send);
        self.calls.extend(calls.buffer_unordered(16).collect::<Vec<_>>().await);
        let received: usize = self.vendors.iter().map(Mock::count).sum();
        assert_eq!(received, self.calls.iter().filter(|call| call.is_sent()).count());
    }

    fn plan(&mut self) -> Call {
        let random = &mut self.random;
        let mut caller = *CALLERS.choose(random).unwrap();
        let (place, path, is_proxied) = match random.random_range(0..100) {
            0..45 => ("people".into(), format!("/users/{}", word(random, 100_000)), false),
            // No segment has so many values that it folds, and there are too many paths to keep.
            45..70 => {
                let path = [(); 3].map(|()| word(random, 30)).join("/");
                ("files".into(), format!("/{path}"), false)
            }
            70..80 => ("pay".into(), "/lost".into(), false),
            80..92 => {
                let path = ["/charges", "/declined", "/broken"].choose(random).unwrap();
                ("pay".into(), (*path).into(), random.random_bool(0.3))
            }
            92..96 => (self.vendors[3].url(), "/hook".into(), true),
            96..98 => ("keyless".into(), "/items".into(), false),
            _ => {
                caller = "anonymous";
                (UNROUTED.into(), String::new(), false)
            }
        };
        Call { place, path, caller, outcome: String::new(), id: None, is_proxied }
    }
}

/// One of so many words, of letters only, so that none is taken for an ID.
fn word(random: &mut StdRng, words: u32) -> String {
    let digits = random.random_range(0..words).to_string();
    digits.bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}

/// Unknown outcomes take various times, so that calls do not end in the order of their arrival.
async fn vendor() -> Mock {
    Mock::with(async |mut socket: Socket| {
        while let Some(request) = socket.request().await {
            match request.second_word() {
                "/lost" => return pause(socket.number as u64 * 37 % 90).await,
                "/declined" => socket.reply(402, "", "no").await,
                "/broken" => socket.reply(500, "", "no").await,
                _ => socket.reply(200, "", "ok").await,
            }
        }
    })
    .await
}
