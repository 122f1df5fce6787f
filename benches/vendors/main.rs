//! Forty greedy callers and no rule, against a mock of each vendor: through Outweir, and direct.
//! `docs/vendors.md` gives the method.

#[expect(dead_code, reason = "some of it serves only the tests")]
#[path = "../../tests/outweir/vendors/mock/mod.rs"]
mod mock;

use futures_util::future::join_all;
use outweir::app::{App, Settings};
use serde_json::json;

use self::mock::{Count, Scale, Scheme, Tally, Vendor, crowd};

const TOKEN: &str = "the-admin-token-of-the-bench";
const SCALE: Scale = Scale { span: 60.0, window: 5.0, saved: 1.0 };

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let mut settings = Settings::new(folder.path().to_owned());
    settings.token = Some(TOKEN.into());
    let app = App::start(settings).await.unwrap();
    let rows = join_all(Scheme::ALL.map(|scheme| compare(scheme, &app))).await;
    app.stop().await.unwrap();

    println!(
        "| Mock | Way | Allowance used | Calls over the limit | Over before the first reply |"
    );
    println!("| --- | --- | --- | --- | --- |");
    for (scheme, (through, direct)) in Scheme::ALL.iter().zip(rows) {
        for (way, tally) in [("Outweir", through), ("direct", direct)] {
            let Count { received, over } = tally.later;
            println!(
                "| {scheme:?} | {way} | {:.1}% | {:.2}% ({over} of {received}) | {} of {} |",
                100.0 * tally.least_used(),
                100.0 * f64::from(over) / f64::from(received),
                tally.early.over,
                tally.early.received,
            );
        }
    }
}

async fn compare(scheme: Scheme, app: &App) -> (Tally, Tally) {
    let (behind, alone) = (Vendor::start(scheme, SCALE).await, Vendor::start(scheme, SCALE).await);
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let save = client.put(format!("http://{}/api/v1/upstreams/{scheme:?}", app.admin));
    let saved = save.bearer_auth(TOKEN).json(&json!({"url": behind.url})).send().await;
    saved.unwrap().error_for_status().unwrap();
    let gateway = format!("http://{}/{scheme:?}", app.gateway);
    let (through, direct) = ([&*gateway], [&*alone.url]);
    tokio::join!(crowd::measure(scheme, &behind, &through), crowd::measure(scheme, &alone, &direct))
}
