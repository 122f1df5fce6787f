use std::{process::Stdio, sync::Arc};

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::Redis;
use crate::{
    cluster::protocol::pages::{Call, Member, Page, Pages, Record, Reply, Write},
    limiter::Duration,
};

/// All that does not depend on the clock.
fn shown(reply: &Reply) -> Value {
    let page = |page: &Page| {
        json!([
            page.version,
            Vec::from_iter(page.records.iter().map(|(field, (_, it))| (field, it)))
        ])
    };
    let mut inbox = reply.inbox.clone();
    inbox.sort();
    json!([
        reply.mode,
        reply.epoch,
        reply.written,
        Vec::from_iter(reply.pages.iter().map(page)),
        inbox
    ])
}

/// The simulation rests on `Pages`, so the script must do just the same.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_script_in_redis_answers_as_the_simulated_coordinator_does() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let mut server = tokio::process::Command::new("redis-server");
    server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
    let _server =
        server.current_dir(&folder).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut redis =
        Redis::new(&format!("unix://{}", socket.display()), "test").unwrap().connection();
    for _ in 0..200 {
        if redis.probe().await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    let (mut dice, mut model) = (StdRng::seed_from_u64(1), Pages::default());
    let names: [Arc<str>; 3] = ["a", "b b", "inbox"].map(Into::into);
    let (mut epoch, mut outcomes) = (None, [0, 0]);
    for step in 0..2000 {
        let write = |dice: &mut StdRng| {
            let page = names[dice.random_range(0..3)].clone();
            let version = model.pages.get(&page).map_or(0, |page| page.version);
            let if_version = [None, Some(version), Some(version + 1)][dice.random_range(0..3)];
            // An inbox has no version.
            let if_version = if_version.filter(|_| page != names[2]);
            let record = Record::Member(Member {
                beat: u64::MAX - step,
                is_complete: true,
                last_reply_ms: Some(step),
            });
            let field = |_| {
                (
                    names[dice.random_range(0..2)].clone(),
                    dice.random_bool(0.6).then(|| record.clone()),
                )
            };
            Write {
                page,
                if_version,
                records: (0..2).map(field).collect(),
                keep: Duration::from_secs(600),
            }
        };
        let call = Call {
            mode: (step / 500 * 2).saturating_sub(2 * u64::from(dice.random_bool(0.1))),
            epoch: epoch.filter(|_| dice.random_bool(0.9)),
            resets: dice.random_bool(0.01),
            proposed_epoch: u64::MAX - step,
            writes: (0..dice.random_range(0..3)).map(|_| write(&mut dice)).collect(),
            reads: names[..dice.random_range(0..3)].to_vec(),
            inbox: names[2].clone(),
        };
        let expected = model.apply(&call, 0);
        assert_eq!(shown(&redis.call(&call).await.unwrap()), shown(&expected), "{call:?}");
        epoch = Some(expected.epoch);
        for is_written in expected.written {
            outcomes[usize::from(is_written)] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 300), "{outcomes:?}");
}
