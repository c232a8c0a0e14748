//! Durable steps, on a server that syncs every write. Publishing is part of each time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::cmd;
use stream_runtime::{Admin, Children, Error, HandlerError, Publisher, Runtime, Steps, TestServer, stream_handler};

use crate::common::*;
use crate::ours::{record, start_meter_on_empty_server, take_meter};

const DAY: Duration = Duration::from_secs(86_400);

/// Points the arguments at it.
pub async fn durable_server(args: &mut Args) -> TestServer {
    let settings = "--appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0";
    let server = TestServer::start_with(settings.split(' ')).await;
    args.url = server.url();
    server
}

#[stream_handler(stream = STREAM, group = GROUP, idempotency_key = "order_id")]
async fn three_steps(order: Order, steps: Steps) -> Result<(), HandlerError> {
    for (name, result) in [("a", 1), ("b", 2), ("c", 3)] {
        steps.run(name, async |_| Ok::<u32, Error>(result)).await?;
    }
    record(&order);
    Ok(())
}

#[stream_handler(stream = "imports", group = GROUP)]
async fn import(size: Order, steps: Steps) -> Result<(), HandlerError> {
    let list = async |_| Ok::<_, Error>(Vec::from_iter((0..size.order_id).map(Order::nth)));
    let tally = steps.fan_out("orders", Children::new(STREAM, GROUP, DAY), list).await?;
    if tally.succeeded() == size.order_id { Ok(()) } else { Err("the tally is wrong".into()) }
}

#[stream_handler(stream = STREAM, group = GROUP)]
async fn child(order: Order) {
    record(&order);
}

#[stream_handler(stream = STREAM, group = GROUP, concurrency = 256)]
async fn sleeper(_: Order, steps: Steps) -> Result<(), HandlerError> {
    steps.sleep("night", DAY).await
}

/// `of` is `steps` or `fan_out`.
pub async fn run(mut args: Args) -> Result<()> {
    let _server = if args.num("durable", 1) == 1 { Some(durable_server(&mut args).await) } else { None };
    let (builder, fans_out) = (Runtime::builder(&args.url), args.str("of", "steps") == "fan_out");
    let concurrency = args.num("concurrency", 1000) as usize;
    let runtime = match fans_out {
        true => builder.register(import).register_with(child, |options| options.concurrency(concurrency)),
        false => builder.register_with(three_steps, |options| options.concurrency(concurrency)),
    };
    let (runtime, publisher, mut redis) = (runtime.build()?, Publisher::connect(&args.url).await?, args.connect()?);
    cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
    let handle = runtime.handle();
    tokio::spawn(runtime.run());
    while !handle.is_ready() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    start_meter_on_empty_server(&args)?;
    if fans_out {
        publisher.publish("imports", &Order::nth(args.n)).await?;
    } else {
        for from in (0..args.n).step_by(1000) {
            publisher.publish_all(STREAM, (from..args.n.min(from + 1000)).map(Order::nth)).await?;
        }
    }
    crate::ours::ALL_HANDLED.notified().await;
    let has_ended = |redis: &mut redis::Connection| match fans_out {
        true => Ok(cmd("XPENDING").arg(("imports", GROUP, "-", "+", 1)).query::<Vec<redis::Value>>(redis)?.is_empty()),
        false => stream_drained(redis),
    };
    take_meter()?.finish(has_ended).await?;
    ensure!(cmd("EXISTS").arg(format!("{{imports}}:{GROUP}:dead")).query::<u8>(&mut redis)? == 0, "the parent is dead");
    Ok(())
}

/// Puts `n` entries to sleep, and then watches their worker for 10 s.
pub async fn sleeping(args: &Args) -> Result<()> {
    ensure!(args.child("load", args.n, "flat")?.wait()?.success(), "load failed");
    let trimming = stream_runtime::Retention::new().max_length(0);
    let runtime = Runtime::builder(&args.url).register_with(sleeper, |options| options.retention(trimming)).build()?;
    let (admin, mut redis, started) = (Admin::connect(&args.url).await?, args.connect()?, Instant::now());
    tokio::spawn(runtime.run());
    while admin.status(STREAM).await.map(|it| it.groups[0].waiting < args.n || it.length > 0)? {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let secs = started.elapsed().as_secs_f64();
    let mut sample = |name| anyhow::Ok(cmd("INFO").query::<redis::InfoDict>(&mut redis)?.get(name).unwrap_or(f64::NAN));
    let before = sample("total_commands_processed")?;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let (commands, memory) = (sample("total_commands_processed")? - before, sample("used_memory")?);
    let (commands, memory, own) = (commands / 10.0, memory / 1e6, peak_rss_mb()?);
    println!("{}", serde_json::json!({ "commands_s": commands, "rss_mb": own, "server_mb": memory, "secs": secs }));
    Ok(())
}
