//! Large entries.

use serde_json::{Value, json};

use super::*;

fn padded(megabytes: usize, fail: u32) -> (&'static str, Vec<u8>, &'static str, u32) {
    ("padding", vec![b'x'; megabytes * 1_000_000], "fail", fail)
}

/// An entry of 8 MB and `n` small ones, all of which fail once. The large one crosses the link twice.
pub async fn slow_link(args: &Args, redis: &mut Connection) -> Result<Value> {
    add(redis, 0..args.n + 1, |n| padded(if n == 0 { 8 } else { 0 }, 1))?;
    start(plain(args.via(), |options| options)).await?;
    Ok(json!({ "secs": until_succeeded(args.n + 1).await }))
}

/// `n` tiny entries are due together, and each lies between entries of 2 MB.
pub async fn neighbours(args: &Args, redis: &mut Connection) -> Result<Value> {
    add(redis, 0..args.n * 2, |n| if n % 2 == 0 { padded(0, 1) } else { padded(2, 0) })?;
    cmd("SLOWLOG").arg("RESET").exec(redis)?;
    start(plain(args.via(), |options| options.retry(stream_runtime::Fixed::new(SECOND)))).await?;
    until_succeeded(args.n * 2).await;
    type SlowCommand = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let slow: Vec<SlowCommand> = cmd("SLOWLOG").arg("GET").arg(-1).query(redis)?;
    let longest = slow.iter().filter(|row| row.3[0].starts_with(b"EVAL")).map(|row| row.2).max().unwrap_or(0);
    Ok(json!({ "longest_command_ms": longest as f64 / 1e3 }))
}

/// One entry of 30 MB, 2,000 small ones, and then `n` of 30 MB. It reports the largest reply that the server held.
pub async fn large_reads(args: &Args, redis: &mut Connection) -> Result<Value> {
    add(redis, 0..2001, |n| padded(if n == 0 { 30 } else { 0 }, 0))?;
    (0..args.n).try_for_each(|_| add(redis, 0..1, |_| padded(30, 0)))?;
    let (stored, mut most) = (info(redis, "used_memory")?, 0.0f64);
    start(plain(args.via(), |options| options)).await?;
    while SUCCEEDED.load(Relaxed) < 2001 + args.n {
        most = most.max(tokio::task::block_in_place(|| info(redis, "used_memory"))? - stored);
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(json!({ "server_mb": most / 1e6, "rss_mb": peak_rss_mb()? }))
}
