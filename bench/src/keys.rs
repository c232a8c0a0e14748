//! Very many keys that wait.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis::cmd;
use stream_runtime::{Runtime, stream_handler};

use crate::common::*;
use crate::ours::{record, start_meter, take_meter};

#[stream_handler(stream = STREAM, group = GROUP, key = "order_id")]
async fn debounced(order: Order) {
    record(&order);
}

/// Every entry has a key of its own, and waits for `seconds`.
pub async fn waiting(args: &Args) -> Result<()> {
    let quiet = Duration::from_secs(args.num("seconds", 30));
    let runtime = || Runtime::builder(args.via()).register_with(debounced, |options| options.debounce(quiet)).build();
    let (mut redis, mut sampled) = (args.connect()?, args.connect()?);
    start_meter(args)?;
    let (draining, mut most) = (tokio::spawn(runtime()?.run_until_drained()), 0);
    while !draining.is_finished() {
        most = cmd("HLEN").arg(format!("{{{STREAM}}}:{GROUP}:key_states")).query::<u64>(&mut sampled)?.max(most);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    draining.await??;
    // A key is forgotten some seconds after its last run.
    runtime()?.run_until(tokio::time::sleep(Duration::from_secs(10))).await?;
    let mut left: Vec<String> = cmd("KEYS").arg(format!("{{{STREAM}}}:{GROUP}:*")).query(&mut redis)?;
    left.retain(|key| !key.ends_with(":info"));
    ensure!(most > 0, "no key has waited");
    let mut meter = take_meter()?;
    meter.extra.extend([("waiting", most as f64), ("records_left", left.len() as f64)]);
    meter.report()
}
