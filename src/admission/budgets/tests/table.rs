//! The bounds of the table of budgets, and its expiry.

use super::*;
use crate::admission::budgets::expiry::{MAX_IN_ALL, MAX_PER_ORIGIN};

#[tokio::test(start_paused = true)]
async fn a_full_table_evicts_idle_budgets_of_its_own_origin_and_keeps_holds_apart() {
    let gateway = Gateway::start();
    let discord = |remaining: u32| {
        format!(
            "200|x-ratelimit-limit: 5|x-ratelimit-remaining: {remaining}\
             |x-ratelimit-reset: 1800000600|x-ratelimit-reset-after: 600|x-ratelimit-bucket: abcd"
        )
    };
    let interaction = |token: usize| format!("http://b.test/api/interactions/1/t{token}/callback");
    gateway.get(&interaction(0), &discord(0)).await;
    for token in 1..2 * MAX_PER_ORIGIN {
        let sent = gateway.send(gateway.call(&interaction(token), 1, None)).await.unwrap();
        gateway.answer(sent, &discord(4));
    }
    assert!(gateway.engine.budgets().len() <= MAX_PER_ORIGIN);
    assert!(!gateway.get(&interaction(0), "200").await);

    let spent = gateway.github(403, 0, "core");
    let user = |account| gateway.exchange(gateway.call("/user", account, None), &spent);
    assert_eq!([user(1).await, user(1).await, user(2).await], [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_table_full_of_pauses_drops_some_and_never_lends_one_to_another_account() {
    let gateway = Gateway::start();
    for account in 1..=MAX_PER_ORIGIN as u64 {
        let sent = gateway.send(gateway.call("/reports", account, None)).await.unwrap();
        gateway.answer(sent, HOUR_PAUSE);
    }
    assert!(gateway.engine.budgets().len() <= MAX_PER_ORIGIN / 2);
    assert!(gateway.send(gateway.call("/reports", MAX_PER_ORIGIN as u64, None)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn budgets_are_forgotten_once_they_no_longer_matter() {
    let gateway = Gateway::start();
    gateway.get("/items", &counter(100, 50, 1200)).await;
    for (seconds, budgets) in [(1100.0, 1), (200.0, 0)] {
        wait(seconds).await;
        gateway.get("http://b.test/", "200").await;
        assert_eq!(gateway.engine.budgets().len(), budgets);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_table_evicts_the_budgets_of_any_origin_that_have_been_idle_longest() {
    let gateway = Gateway::start();
    let hold = "http://held.test/reports";
    gateway.get(hold, HOUR_PAUSE).await;
    gateway.get("http://idle.test/", &counter(100, 50, 600)).await;
    let unanswered = gateway.send(gateway.call("http://busy.test/", 1, None)).await.unwrap();
    // An account, its counter and its link are three entries, and no origin is full by itself.
    let accounts = MAX_IN_ALL as u64 / 3 + 100;
    for account in 0..accounts {
        let call = gateway.call(&format!("http://o{}.test/", account % 10), account, None);
        gateway.answer(gateway.send(call).await.unwrap(), &counter(100, 50, 600));
    }
    gateway.answer(unanswered, &counter(100, 50, 600));
    let budgets = gateway.engine.budgets();
    assert!(
        (MAX_IN_ALL / 3 - 100..=MAX_IN_ALL / 3 + 2).contains(&budgets.len()),
        "{}",
        budgets.len()
    );
    let is_listed = |host: &str| budgets.iter().any(|budget| budget.origin.contains(host));
    assert_eq!(["held", "idle", "busy"].map(is_listed), [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn expiry_takes_a_batch_at_a_time_and_leaves_nothing_behind() {
    let gateway = Gateway::start();
    for account in 0..300 {
        let sent = gateway.send(gateway.call("/items", account, None)).await.unwrap();
        let replies = ["200".to_owned(), counter(100, 50, 60), "429|retry-after: 60".to_owned()];
        gateway.answer(sent, &replies[account as usize % 3]);
    }
    gateway.engine.update(|state, now| {
        let (scheduler, Some(table)) = state.gates.vendor_gates() else { panic!("no table") };
        let later = now + Duration::from_secs(700).into();
        assert!(!table.expire(scheduler, 10, now));
        assert_eq!(table.size, 600);
        assert!(table.expire(scheduler, 10, later));
        assert!((580..600).contains(&table.size), "{}", table.size);
        while table.expire(scheduler, 10, later) {}
        assert_eq!(
            [table.size, table.queue.len(), table.owners.len(), table.origins.0.len()],
            [0; 4]
        );
    });
}
