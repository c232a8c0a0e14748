//! Fills the server before a run, and produces during one.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{Cmd, Connection, cmd};

use crate::common::*;

const PAGE: u64 = 2000;

/// Puts the entries from an id on into the waiting room, as after one failure. Their due times have this jitter.
const ENTER_ROOM: &str = "for _, entry in ipairs(redis.call('XRANGE', KEYS[1], ARGV[3], '+')) do \
    local copy = cmsgpack.pack(unpack(entry[2])) \
    redis.call('ZADD', '{orders}:g:retry', 2 ^ 43 + ARGV[1] + math.floor(math.random() * ARGV[2]), entry[1]) \
    redis.call('HSET', '{orders}:g:records', entry[1], cmsgpack.pack(1, '', 'retry', '', #copy, '1 0 0 declined')) \
    redis.call('HSET', '{orders}:g:copies', entry[1], copy) end";

pub fn xadd(format: &str, order: &Order) -> Result<Cmd> {
    let mut add = cmd("XADD");
    add.arg(STREAM).arg("*");
    match format {
        "sea" => add.arg("msg").arg(serde_json::to_vec(order)?),
        "ruststream" => add.arg("_payload").arg(serde_json::to_vec(order)?),
        "json" => add.arg("payload").arg(serde_json::to_vec(&Document::nth(order.order_id))?),
        _ => add.arg((("order_id", order.order_id), ("sku", &order.sku), ("qty", order.qty), ("price", order.price))),
    };
    Ok(add)
}

/// Empties the database, and adds the entries. `waiting=n` puts that many before them that are due in a day.
/// `state=abandoned` or `state=due` leaves the entries themselves pending.
pub fn load(args: &Args) -> Result<()> {
    let (mut redis, format) = (args.connect()?, args.str("format", "flat"));
    cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
    cmd("XGROUP").arg(&["CREATE", STREAM, GROUP, "0", "MKSTREAM"]).exec(&mut redis)?;
    add(&mut redis, format, args.num("waiting", 0), Some(("_waiting", 86_400_000)))?;
    let holder = match args.str("state", "new") {
        "abandoned" => Some(("gone", 0)),
        "due" => Some(("_waiting", 0)),
        _ => None,
    };
    add(&mut redis, format, args.n, holder)?;
    Ok(cmd("SLOWLOG").arg("RESET").exec(&mut redis)?)
}

pub fn add(redis: &mut Connection, format: &str, count: u64, holder: Option<(&str, u64)>) -> Result<()> {
    for from in (0..count).step_by(PAGE as usize) {
        let mut page = redis::pipe();
        for number in from..count.min(from + PAGE) {
            page.add_command(xadd(format, &Order::nth(number))?);
        }
        let ids: Vec<String> = page.query(redis)?;
        let Some((consumer, delay)) = holder else { continue };
        cmd("XREADGROUP").arg(&["GROUP", GROUP, consumer, "STREAMS", STREAM, ">"]).exec(redis)?;
        if consumer == "_waiting" {
            let due = std::time::UNIX_EPOCH.elapsed()?.as_millis() as u64 + delay;
            cmd("EVAL").arg((ENTER_ROOM, 1, STREAM, due, delay / 2, &ids[0])).exec(redis)?;
        }
    }
    Ok(())
}

/// After 0.5 s, adds 1,000 entries a second. Each carries the monotonic clock in its `order_id`.
pub fn produce(args: &Args) -> Result<()> {
    let (mut redis, start) = (args.connect()?, Instant::now() + Duration::from_millis(500));
    for number in 0..args.n {
        std::thread::sleep((start + Duration::from_millis(number)).saturating_duration_since(Instant::now()));
        xadd(args.str("format", "flat"), &Order { order_id: monotonic_ns(), ..Order::nth(number) })?
            .exec(&mut redis)?;
    }
    Ok(())
}

/// Times a way to publish a page of orders, which gives how many ids it got.
pub async fn timed_publishing(args: &Args, mut publish: impl AsyncFnMut(&[Order]) -> Result<usize>) -> Result<()> {
    let (mut redis, orders) = (args.connect()?, (0..args.n).map(Order::nth).collect::<Vec<_>>());
    cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
    let started = Instant::now();
    for page in orders.chunks(PAGE as usize) {
        ensure!(publish(page).await? == page.len(), "ids are missing");
    }
    let rate = args.n as f64 / started.elapsed().as_secs_f64();
    ensure!(cmd("XLEN").arg(STREAM).query::<u64>(&mut redis)? == args.n, "entries are missing");
    println!("{}", serde_json::json!({ "msg_s": rate }));
    Ok(())
}
