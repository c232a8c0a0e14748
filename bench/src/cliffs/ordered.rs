//! `order_by` after failures and deaths.

use serde_json::{Value, json};

use super::*;

/// Produces `rate` entries a second over `keys` keys for `n` seconds. After the first second, each key fails once.
pub async fn catch_up(args: &Args, redis: &mut Connection) -> Result<Value> {
    let (keys, rate, fails, seconds) = (args.num("keys", 100), args.num("rate", 20_000), args.num("fail", 1), args.n);
    let stopped_for = args.num("stopped_for", 0);
    add(redis, 0..rate * stopped_for, |n| ("key", n % keys))?;
    start(in_order(args.via(), |options| options)).await?;
    let (started, mut added, mut most_behind) = (Instant::now(), 0, 0);
    let behind = |added: u64| (added + rate * stopped_for).saturating_sub(SUCCEEDED.load(Relaxed));
    tokio::task::block_in_place(|| {
        while started.elapsed().as_secs() < seconds {
            let due = (started.elapsed().as_secs_f64() * rate as f64) as u64;
            add(redis, added..due, |n| ("key", n % keys, "fail", fails * u64::from((rate..rate + keys).contains(&n))))?;
            added = due;
            std::thread::sleep(Duration::from_millis(2));
            most_behind = most_behind.max(behind(added));
        }
        anyhow::Ok(())
    })?;
    let waiting: u64 = cmd("ZCARD").arg("{orders}:g:lanes").query(redis)?;
    Ok(json!({ "behind": behind(added), "most_behind": most_behind, "waiting": waiting }))
}

/// A backlog over `keys` keys. The time runs from the first success, so it leaves out the wait for the retry.
pub async fn one_key(args: &Args, redis: &mut Connection) -> Result<Value> {
    let (keys, fails) = (args.num("keys", 1), args.num("fail", 0));
    add(redis, 0..args.n, |n| ("key", n % keys, "fail", fails * u64::from(n < keys)))?;
    start(in_order(args.via(), |options| options)).await?;
    until_succeeded(1).await;
    let seconds = until_succeeded(args.n).await;
    Ok(json!({ "msg_s": SUCCEEDED.load(Relaxed) as f64 / seconds, "rss_mb": peak_rss_mb()? }))
}

/// `n` dead consumers hold one entry each.
pub async fn takeover(args: &Args, redis: &mut Connection) -> Result<Value> {
    add(redis, 0..args.n, |n| ("key", n))?;
    let mut reads = redis::pipe();
    reads.cmd("XGROUP").arg(("CREATE", STREAM, GROUP, 0));
    (0..args.n).for_each(|n| _ = reads.cmd("XREADGROUP").arg(("GROUP", GROUP, n, "COUNT", 1, "STREAMS", STREAM, ">")));
    // Only what an earlier owner holds is taken at once. Any other consumer may still be running its entries.
    let info = format!("{{{STREAM}}}:{GROUP}:info");
    (0..args.n).for_each(|n| _ = reads.cmd("HSET").arg((&info, format!("terms:{n}"), "60000 0 ordered")));
    reads.exec(redis)?;
    start(in_order(args.via(), |options| options)).await?;
    Ok(json!({ "secs": until_succeeded(args.n).await }))
}
