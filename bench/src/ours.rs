//! stream-runtime, as a user would write it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::cmd;
use stream_runtime::{Builder, Json, Publisher, Runtime, stream_handler};
use tokio::sync::Notify;

use crate::common::*;

static METER: Mutex<Option<Meter>> = Mutex::new(None);
pub static ALL_HANDLED: Notify = Notify::const_new();
static WAITED_MICROS: AtomicU64 = AtomicU64::new(0);

pub fn start_meter(args: &Args) -> Result<()> {
    *METER.lock().expect("the meter's lock") = Some(Meter::start(args, "flat")?);
    Ok(())
}

pub fn start_meter_on_empty_server(args: &Args) -> Result<()> {
    *METER.lock().expect("the meter's lock") = Some(Meter::loaded(args)?);
    Ok(())
}

pub fn take_meter() -> Result<Meter> {
    METER.lock().expect("the meter's lock").take().context("no meter")
}

pub fn record(order: &Order) {
    if let Some(meter) = METER.lock().expect("the meter's lock").as_mut() {
        meter.handle_ref(order);
        if meter.done() {
            ALL_HANDLED.notify_one();
        }
    }
}

#[stream_handler(stream = STREAM, group = GROUP)]
async fn flat(order: Order) {
    record(&order);
}

#[stream_handler(stream = STREAM, group = GROUP, codec = Json::field("payload"))]
async fn json(document: Document) {
    record(&std::hint::black_box(document).order);
}

#[stream_handler(stream = STREAM, group = GROUP, dedupe = "24h", idempotency_key = "order_id")]
async fn once(order: Order) {
    record(&order);
}

#[stream_handler(stream = STREAM, group = GROUP, order_by = "order_id")]
async fn in_order(order: Order) {
    record(&order);
}

/// 10,000 keys come in turn, so that each has room.
fn in_turn(order: &Order) -> u64 {
    order.order_id % 10_000
}

/// Each key's 20 entries come together, so that nearly all wait.
fn together(order: &Order) -> u64 {
    order.order_id / 20
}

#[stream_handler(stream = STREAM, group = GROUP, key = in_turn, key_concurrency = 2)]
async fn keys_with_room(order: Order) {
    record(&order);
}

#[stream_handler(stream = STREAM, group = GROUP, key = together, key_concurrency = 2)]
async fn crowded_keys(order: Order) {
    record(&order);
}

#[stream_handler(stream = STREAM, group = GROUP, batch = 256)]
async fn batch(orders: Vec<Order>) {
    orders.iter().for_each(record);
}

#[stream_handler(stream = STREAM, group = GROUP, concurrency = 256)]
async fn waits(order: Order) {
    let started = Instant::now();
    tokio::time::sleep(Duration::from_millis(10)).await;
    WAITED_MICROS.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
    record(&order);
}

fn mount(args: &Args) -> Builder {
    let builder = Runtime::builder(args.via());
    match args.str("handler", args.str("format", "flat")) {
        "json" => builder.register(json),
        "batch" => builder.register(batch),
        "middleware" => {
            (0..3).fold(builder.register(flat), |builder, _| builder.middleware(|call, next| next.run(call)))
        }
        "noack" => builder.register_with(flat, |options| options.noack()),
        "cursor" => builder.register_with(flat, |options| options.cursor("c")),
        "dedupe" => builder.register(once),
        "cursor_dedupe" => builder.register_with(once, |options| options.cursor("c")),
        "ordered" => builder.register(in_order),
        "keys" => builder.register(keys_with_room),
        "crowded_keys" => builder.register(crowded_keys),
        "waits" => builder.register(waits),
        // The default would spend a minute in waiting for the entries to count as abandoned.
        "impatient" => builder.register_with(flat, |options| options.idle(Duration::from_secs(1))),
        // So that several sweeps fall into the run.
        "sweeping" => builder.register_with(flat, |options| options.idle(Duration::from_millis(400))),
        _ => builder.register(flat),
    }
}

pub async fn consume(args: &Args) -> Result<()> {
    let (runtime, waiting) = (mount(args).build()?, args.num("waiting", 0));
    start_meter(args)?;
    if waiting > 0 || args.num("latency", 0) == 1 {
        runtime.run_until(ALL_HANDLED.notified()).await?;
    } else {
        runtime.run_until_drained().await?;
    }
    let mut meter = take_meter()?;
    let mut redis = args.connect()?;
    let groups: redis::streams::StreamInfoGroupsReply = cmd("XINFO").arg("GROUPS").arg(STREAM).query(&mut redis)?;
    ensure!(groups.groups[0].pending as u64 == waiting, "not everything is acknowledged");
    meter.extra.push(("longest_command_ms", longest_command_ms(&mut redis)?));
    if let waited @ 1.. = WAITED_MICROS.load(Relaxed) {
        meter.extra.push(("ideal_msg_s", 256.0 * args.n as f64 * 1e6 / waited as f64));
    }
    meter.report()
}

pub async fn publish(args: &Args) -> Result<()> {
    let publisher = Publisher::connect(args.via()).await?;
    let publisher = if args.num("dedupe", 0) == 1 { publisher.dedupe(Duration::from_secs(3600)) } else { publisher };
    crate::load::timed_publishing(args, async |orders| Ok(publisher.publish_all(STREAM, orders).await?.len())).await
}

/// Measures `n` handlers on empty streams for 30 s, which covers their slowest rhythm.
pub async fn idle(args: &Args) -> Result<()> {
    let mut redis = args.connect()?;
    cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
    let mount = |builder: Builder, number| builder.register_with(flat, |options| options.stream(format!("s{number}")));
    let mut sample = || -> Result<(f64, f64)> {
        let stats: redis::InfoDict = cmd("INFO").arg("stats").query(&mut redis)?;
        Ok((client_cpu(), stats.get("total_commands_processed").context("no count of commands")?))
    };
    let runtime = (0..args.n).fold(Runtime::builder(args.via()), mount).build()?;
    let running = tokio::spawn(runtime.run_until(ALL_HANDLED.notified()));
    tokio::time::sleep(Duration::from_secs(2)).await;
    let before = sample()?;
    tokio::time::sleep(Duration::from_secs(30)).await;
    let after = sample()?;
    ALL_HANDLED.notify_one();
    running.await??;
    let (cpu, commands) = ((after.0 - before.0) / 30.0 * 100.0, (after.1 - before.1) / 30.0 / args.n as f64);
    println!("{}", serde_json::json!({ "cpu_percent": cpu, "commands_s_each": commands }));
    Ok(())
}
