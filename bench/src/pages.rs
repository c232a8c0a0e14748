//! How long the dashboard's pages take.

use std::time::Instant;

use anyhow::{Result, ensure};
use axum::body::Body;
use axum::http::Request;
use redis::cmd;
use stream_runtime::admin::Filter;
use stream_runtime::{Admin, Dashboard};
use tower_service::Service;

use crate::common::*;

pub async fn run(args: &Args) -> Result<()> {
    let mut redis = args.connect()?;
    cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
    cmd("XGROUP").arg(("CREATE", STREAM, GROUP, 0, "MKSTREAM")).exec(&mut redis)?;
    crate::load::add(&mut redis, "flat", args.n, Some(("_waiting", 86_400_000)))?;
    for from in (0..args.n).step_by(1000) {
        let mut page = redis::pipe();
        for n in from..from + 1000 {
            page.cmd("XADD").arg(("{orders}:g:dead", "*", "_dead.id", n, "_dead.error", n % 7));
            page.arg(("customer", format!("customer-{n}@example.com"), "note", "x".repeat(200)));
        }
        page.exec(&mut redis)?;
    }
    let (admin, mut times) = (Admin::connect(args.via()).await?, [Vec::new(), Vec::new()]);
    for _ in 0..21 {
        // A new one has nothing cached.
        let mut routes: axum::Router = Dashboard::new(admin.clone()).behind_own_authentication().router();
        for (page, times) in ["group", "dead"].into_iter().zip(&mut times) {
            let request =
                Request::get(format!("http://localhost/{page}?stream={STREAM}&group={GROUP}")).body(Body::empty())?;
            let started = Instant::now();
            ensure!(routes.call(request).await?.status() == 200, "the page {page} failed");
            times.push(started.elapsed());
        }
    }
    let [group, dead] = times.map(|mut times| times.select_nth_unstable(10).1.as_secs_f64() * 1e3);
    let (letters, started) = (admin.group(STREAM, GROUP).await?, Instant::now());
    ensure!(letters.count_dead_letters(&Filter::all().text("Customer-7@"), drop).await? == 1, "the search failed");
    let search = started.elapsed().as_secs_f64() * 1e3;
    println!("{}", serde_json::json!({ "dead_page_ms": dead, "group_page_ms": group, "search_ms": search }));
    Ok(())
}
