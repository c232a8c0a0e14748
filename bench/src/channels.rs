//! Pub/Sub. Another process publishes as fast as it can, and every message must arrive.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use stream_runtime::{Notice, Runtime, channel_handler};

use crate::common::*;
use crate::ours::{ALL_HANDLED, record, start_meter, take_meter};

pub fn broadcast(args: &Args) -> Result<()> {
    let mut redis = args.connect()?;
    for from in (0..args.n).step_by(2000) {
        let mut page = redis::pipe();
        for number in from..args.n.min(from + 2000) {
            page.publish(STREAM, serde_json::to_vec(&Order::nth(number))?).ignore();
        }
        page.exec(&mut redis)?;
    }
    Ok(())
}

async fn measure(args: &Args) -> Result<()> {
    start_meter(args)?;
    let mut publisher = args.child("broadcast", args.n, "flat")?;
    tokio::time::timeout(Duration::from_secs(30), ALL_HANDLED.notified()).await.context("messages were dropped")?;
    take_meter()?.report()?;
    ensure!(publisher.wait()?.success(), "the publisher failed");
    Ok(())
}

#[channel_handler(channel = STREAM)]
async fn hear(notice: Notice<Order>) {
    if let Notice::Message(order) = notice {
        record(&order);
    }
}

pub async fn ours(args: &Args) -> Result<()> {
    // The other subscriber's queue has no limit. The default buffer would overflow whenever the handler's thread gets
    // too little of the cores that it shares with the publisher and Redis.
    let burst = usize::try_from(args.n)?;
    let runtime = Runtime::builder(args.via()).register_with(hear, |options| options.buffer(burst)).build()?;
    let handle = runtime.handle();
    tokio::spawn(runtime.run_until(std::future::pending::<()>()));
    while !handle.is_ready() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    measure(args).await
}

pub async fn bare(args: &Args) -> Result<()> {
    let mut subscriber = redis::Client::open(args.via())?.get_async_pubsub().await?;
    subscriber.subscribe(STREAM).await?;
    let hear =
        async |message: redis::Msg| record(&serde_json::from_slice(message.get_payload_bytes()).expect("an order"));
    tokio::spawn(subscriber.into_on_message().for_each(hear));
    measure(args).await
}
