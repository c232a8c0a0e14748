//! Publishing to a primary that has one replica.

use std::time::{Duration, Instant};

use anyhow::Result;
use redis::cmd;
use stream_runtime::{Publisher, TestServer};

use crate::common::*;

/// `of` is `all`, `tasks` or `relay`, and `replicas` is what the URL says.
pub async fn run(mut args: Args) -> Result<()> {
    let primary = TestServer::start_with(["--repl-diskless-sync-delay", "0"]).await;
    let _replica = TestServer::start_with(["--replicaof", "127.0.0.1", &primary.port().to_string()]).await;
    args.url = primary.url();
    while cmd("WAIT").arg((1, 100)).query::<u32>(&mut args.connect()?)? == 0 {}
    // A new replica gets no writes until it has answered once.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    args.set("via", format!("{}?replicas={}", args.url, args.str("replicas", "auto")));
    match args.str("of", "all") {
        "relay" => crate::sql::relay(&args).await,
        "tasks" => in_tasks(&args).await,
        _ => crate::ours::publish(&args).await,
    }
}

async fn in_tasks(args: &Args) -> Result<()> {
    let (publisher, count, started) = (Publisher::connect(args.via()).await?, args.n / 64, Instant::now());
    let publish = |publisher: Publisher| async move {
        for n in 0..count {
            publisher.publish(STREAM, &Order::nth(n)).await?;
        }
        anyhow::Ok(())
    };
    for task in Vec::from_iter((0..64).map(|_| tokio::spawn(publish(publisher.clone())))) {
        task.await??;
    }
    println!("{}", serde_json::json!({ "msg_s": 64.0 * count as f64 / started.elapsed().as_secs_f64() }));
    Ok(())
}
